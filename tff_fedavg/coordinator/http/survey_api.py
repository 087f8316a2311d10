"""Serves a survey or a census, then has devices wait until the rounds' server takes over."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from aiohttp import web

from tff_fedavg.coordinator.census import Census
from tff_fedavg.coordinator.http.access import Access
from tff_fedavg.coordinator.http.device_api import DeviceApi
from tff_fedavg.coordinator.http.listening import listening, read_json, run_loop
from tff_fedavg.coordinator.http.status_api import StatusApi
from tff_fedavg.coordinator.survey import Survey

_LARGEST_FORM = 2**22
_LOGGER = logging.getLogger(__name__)


class SurveyApi(DeviceApi):
    _coordinator: Survey

    def routes(self) -> list[web.RouteDef]:
        return [*super().routes(), web.put("/v1/survey", self._describe)]

    async def _describe(self, request: web.Request) -> web.Response:
        name, _ = await self._identified(
            request, message := await read_json(request, _LARGEST_FORM)
        )
        self._coordinator.describe(name, message.get("form", {}))
        return web.json_response({"status": "accepted"})


@contextlib.contextmanager
def surveying(
    survey: Survey | Census,
    access: Access,
    listener: socket.socket,
    on_ready: Callable[[str], None],
) -> Iterator[Any]:
    """Yields what its `run` returns."""
    stop, fitted = threading.Event(), Future[Any]()

    async def answer() -> None:
        routes = (SurveyApi if isinstance(survey, Survey) else DeviceApi)(survey, access).routes()
        routes += (page := StatusApi(survey, f"Waiting for devices {survey.purpose}.")).routes()
        async with listening(access, listener, routes, survey.refused) as url:
            _LOGGER.info("Listening on %s, for %d devices %s.", url, survey.goal, survey.purpose)
            access.show_links(url)
            on_ready(url)
            running = asyncio.create_task(survey.run())
            while not stop.is_set():
                if running.done() and not fitted.done():
                    fitted.set_result(running.result())
                    page.activity = "Preparing the model."
                await asyncio.sleep(0.05)
            running.cancel()

    with contextlib.closing(survey), ThreadPoolExecutor(1) as thread:
        try:
            server = thread.submit(run_loop, answer())
            while not wait([fitted, server], 0.1, FIRST_COMPLETED).done:
                pass  # A wait without end can miss an interrupt.
            if server.done():
                server.result()
            yield fitted.result()
        finally:
            stop.set()
