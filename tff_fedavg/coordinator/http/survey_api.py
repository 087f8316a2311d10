"""Serves a survey or a census, then has devices wait until the rounds' server takes over."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from aiohttp import web

from tff_fedavg.coordinator.census import Census
from tff_fedavg.coordinator.http.access import Access
from tff_fedavg.coordinator.http.device_api import DeviceApi
from tff_fedavg.coordinator.http.listening import first_result, in_background, listening
from tff_fedavg.coordinator.http.status_api import StatusApi
from tff_fedavg.coordinator.survey import Survey

_LARGEST_FORM = 2**22
_LOGGER = logging.getLogger(__name__)


class SurveyApi(DeviceApi):
    _coordinator: Survey

    def routes(self) -> list[web.RouteDef]:
        return [*super().routes(), web.put("/v1/survey", self._describe)]

    async def _describe(self, request: web.Request) -> web.Response:
        name, _, message = await self._identified(request, _LARGEST_FORM)
        self._coordinator.describe(name, message.get("form", {}))
        return web.json_response({"status": "accepted"})


@contextlib.contextmanager
def surveying(
    survey: Survey | Census, access: Access, on_ready: Callable[[str], None]
) -> Iterator[Any]:
    """Yields what its `run` returns."""
    fitted = Future[Any]()

    async def answer() -> None:
        routes = (SurveyApi if isinstance(survey, Survey) else DeviceApi)(survey, access).routes()
        routes += (page := StatusApi(survey, f"Waiting for devices {survey.purpose}.")).routes()
        async with listening(access, routes, survey.refused) as url:
            _LOGGER.info("Listening on %s, for %d devices %s.", url, survey.goal, survey.purpose)
            access.show_links(url)
            on_ready(url)
            fitted.set_result(await survey.run())
            page.activity = "Preparing the model."
            await asyncio.Event().wait()

    with contextlib.closing(survey), in_background(answer()) as server:
        yield first_result(fitted, server)
