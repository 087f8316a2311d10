"""Serves the routes for as long as there are rounds to run."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from tff_fedavg.coordinator.farewell import Farewell
from tff_fedavg.coordinator.http.access import Access
from tff_fedavg.coordinator.http.listening import listening
from tff_fedavg.coordinator.http.metrics_api import MetricsApi
from tff_fedavg.coordinator.http.model_api import ModelApi
from tff_fedavg.coordinator.http.operator_api import OperatorApi
from tff_fedavg.coordinator.rounds import Coordinator
from tff_fedavg.training.outcome import RunResult

_LOGGER = logging.getLogger(__name__)


async def run_server(
    coordinator: Coordinator,
    access: Access,
    bundle_folder: Path,
    on_ready: Callable[[str], None],
    finish: Callable[[], RunResult],
) -> None:
    page = OperatorApi(coordinator, farewell := Farewell(coordinator))
    async with contextlib.AsyncExitStack() as stack:
        model = ModelApi(coordinator, bundle_folder, access, stack)
        routes = [*model.routes(), *page.routes(), *MetricsApi(coordinator).routes()]
        url = await stack.enter_async_context(listening(access, routes, coordinator.refused))
        _LOGGER.info(
            "Listening on %s, for %d devices a round.", url, coordinator.config.clients_per_round
        )
        access.show_links(url)
        down, up = (tqdm.format_sizeof(n, "B") for n in coordinator.summing.traffic())
        _LOGGER.info("In a round, a device receives %s and sends %s.", down, up)
        on_ready(url)
        watching = asyncio.create_task(coordinator.watch_revocations())
        try:
            await coordinator.run_rounds()
        finally:
            watching.cancel()
        page.result = await coordinator.in_thread(finish)
        if absent := list(coordinator.kept_out.sites):
            _LOGGER.warning("The run ended without these sites: %s.", str(absent)[1:-1][:500])
        await farewell.wait()
        await page.let_pages_catch_up()
