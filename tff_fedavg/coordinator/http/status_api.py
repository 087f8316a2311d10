"""The status page, and what it shows of the devices. It is up from before the first round."""

import asyncio
import time
from importlib import resources

from aiohttp import web

from tff_fedavg.coordinator import health, reasons
from tff_fedavg.coordinator.attempt import Message
from tff_fedavg.coordinator.reports import Reports
from tff_fedavg.coordinator.roster import Member

MOST_LISTED = 50
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_FILES = {
    "/": (__package__, "status.html", "text/html"),
    "/status.js": (__package__, "status.js", "text/javascript"),
    "/page.css": ("tff_fedavg.evaluation.pages", "page.css", "text/css"),
}
_POLL_SECONDS = 1


def page_response(text: str, kind: str = "text/html") -> web.Response:
    return web.Response(text=text, content_type=kind, headers=_HEADERS)


class StatusApi:
    def __init__(self, stage: Reports, activity: str = "") -> None:
        self._stage, self.activity, self._polled = stage, activity, 0.0

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.get(path, self._file) for path in _FILES),
            web.get("/status.json", self._poll),
        ]

    async def let_pages_catch_up(self) -> None:
        """So that one that is open has the run's end, and its report, before the server goes."""
        if time.monotonic() < self._polled + 3 * _POLL_SECONDS:
            await asyncio.sleep(2 * _POLL_SECONDS)

    async def _file(self, request: web.Request) -> web.Response:
        package, name, kind = _FILES[request.path]
        return page_response(resources.files(package).joinpath(name).read_text("utf-8"), kind)

    async def _poll(self, request: web.Request) -> web.Response:
        if "metric" in request.query:  # It is the page.
            self._polled = time.monotonic()
        if "wait" in request.query:
            await asyncio.sleep(_POLL_SECONDS)
        return web.json_response(self.status(request), headers=_HEADERS)

    def _health(self) -> health.Health:
        found = health.assess(self._stage, self._stage.attempt.problem)
        if found.state != health.HEALTHY:
            return found
        return health.Health(health.STARTING, "All have joined, and the run is starting", [])

    def _state_of(self, member: Member, now: float) -> str:
        if member.has_heard_the_end:
            return "wants the model" if member.wants_model else "done"
        return "silent" if member.is_silent(now) else "here"

    def _devices(self, part: str) -> Message:
        """Those in trouble come first."""
        now, members = time.time(), self._stage.roster.members()
        states = {name: self._state_of(one, now) for name, one in members.items()}
        states |= dict.fromkeys(health.troubles(self._stage).keys() & states.keys(), "in trouble")
        states |= dict.fromkeys(self._stage.barred().keys() & states.keys(), "kept out")
        names = [name for name in members if part.casefold() in name.casefold()]
        names.sort(key=lambda name: (states[name] == "silent", name))
        names.sort(key=lambda name: states[name] in ("here", "done"))
        count = max(len(members), len(self._stage.devices))
        return {
            "device_count": count,
            "devices": [
                {
                    "id": name,
                    "state": states[name],
                    "reports": members[name].reports,
                    "last_seen": f"{health.duration(now - members[name].last_seen)} ago",
                }
                for name in names[:MOST_LISTED]
            ],
        }

    def status(self, request: web.Request) -> Message:
        stage = self._stage
        # Lateness is routine, so it comes after all else.
        incidents = sorted(stage.roster.incidents(), key=lambda one: one.reason == reasons.LATE)
        return {
            **self._health()._asdict(),
            "activity": self.activity,
            "problems": [problem._asdict() for problem in health.problems(stage)],
            "refused": stage.refusals,
            "incidents": [
                {
                    "id": one.client_id or health.SOMEONE,
                    "reason": one.reason,
                    "cause": reasons.words(one.reason, one.column).cause,
                    "count": one.count,
                    "round": one.round,
                }
                for one in incidents[:MOST_LISTED]
            ],
            **self._devices(request.query.get("find", "")),
        }
