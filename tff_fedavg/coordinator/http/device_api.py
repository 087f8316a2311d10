"""The HTTP routes by which devices check in and report. docs/protocol.md specifies them."""

import contextlib
import io
import logging
import math
import tempfile
import time
from collections.abc import Iterator
from typing import IO

from aiohttp import web

from tff_fedavg.coordinator import reasons
from tff_fedavg.coordinator.attempt import (
    ACCEPTED,
    DIVERGED,
    FAILED,
    UNFIT,
    Assignment,
    Message,
    Refusal,
)
from tff_fedavg.coordinator.http.access import Access
from tff_fedavg.coordinator.http.listening import Turns, read_json, receive
from tff_fedavg.coordinator.reports import Reports
from tff_fedavg.coordinator.sums.summing import Report
from tflite_client.wire.protocol import BASIC, POLL_SECONDS, PROCESS_HEADER

BLOCK = 2**16
_BUFFER_BYTES = 8 * 2**20
_MAX_LOSS = 1e30
_LOGGER = logging.getLogger(__name__)


def _process(request: web.Request) -> str:
    return request.headers.get(PROCESS_HEADER, "")[:64]


class DeviceApi:
    def __init__(self, coordinator: Reports, access: Access) -> None:
        self._coordinator, self._config, self._access = coordinator, coordinator.config, access
        self._buffered, self._turns = 0, Turns()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/terms", self._terms),
            web.post("/v1/checkin", self._check_in),
            web.put("/v1/decline", self._decline),
            web.get("/v1/report", self._report_status),
            web.put("/v1/report", self._report, expect_handler=self._answer_later),
            web.delete("/v1/report", self._withdraw),
            web.put("/v1/secure/{name:keys|shares|reveal}", self._put_stage),
            web.get("/v1/secure/{name:roster|inbox|survivors}", self._get_stage),
        ]

    def _assignment(self, request: web.Request) -> Assignment:
        return self._coordinator.find(request.headers.get("X-Assignment", ""))

    async def _terms(self, _: web.Request) -> web.Response:
        return web.json_response(self._coordinator.terms())

    async def _identified(self, request: web.Request, limit: int) -> tuple[str, list[str], Message]:
        """A device's id, its capabilities, and its whole message."""
        message = await read_json(request, limit)
        name, stated = message.get("client_id"), message.get("capabilities")
        if not (isinstance(name, str) and 0 < len(name) <= 128 and name.isprintable()):
            raise Refusal(400, "bad_client_id")
        if stated is None:
            stated = list(BASIC)
        if not (isinstance(stated, list) and all(isinstance(one, str) for one in stated)):
            raise Refusal(400, "malformed")
        try:
            await self._access.identify(request, name)
        except Refusal as refusal:
            if refusal.reason != reasons.REVOKED:  # That is noted whatever the route.
                self._note(name, refusal.reason)
            raise
        return name, stated, message

    async def _decline(self, request: web.Request) -> web.Response:
        name, _, message = await self._identified(request, 4096)
        reason, column = message.get("reason"), message.get("column")
        if reason not in (*reasons.UNFIT, reasons.TYPO) or not isinstance(column, str | None):
            raise Refusal(400, "malformed")
        self._coordinator.decline(name, reason, column and column[:128])
        return web.json_response({"status": "ok"})

    async def _check_in(self, request: web.Request) -> web.Response:
        name, stated, message = await self._identified(request, 4096)
        address, wish = self._access.address_of(request), message.get("wants_model")
        wants_model = wish is True or (wish == "if_ended" and self._coordinator.done)
        answer = self._coordinator.check_in(name, address, stated, wants_model)
        roster, is_done = self._coordinator.roster, answer["status"] == "done"
        roster.update(name, wants_model=wants_model, has_heard_the_end=is_done)
        if answer["status"] == "wait":
            roster.update(name, due=time.time() + answer["retry_after"][1])
        return web.json_response(answer)

    def _note(self, name: str, reason: str) -> None:
        if self._coordinator.note(name, reason):
            _LOGGER.warning("Refusing a device that calls itself %r: %s.", name, reason)

    def _outcome(self, request: web.Request, assignment: Assignment) -> web.Response:
        """A retry gets the first answer. A second process with the same id does not."""
        if assignment.outcome and assignment.outcome != ACCEPTED:
            raise Refusal(*assignment.outcome)
        if assignment.outcome and assignment.reporter != _process(request):
            self._note(assignment.client_id, "id_in_use")
            raise Refusal(409, "id_in_use")
        return web.json_response({"status": "accepted" if assignment.outcome else "open"})

    async def _report_status(self, request: web.Request) -> web.Response:
        assignment = self._assignment(request)
        if not assignment.outcome:
            self._coordinator.require_wanted(assignment)
        return self._outcome(request, assignment)

    async def _withdraw(self, request: web.Request) -> web.Response:
        # A client that gives no cause withdraws after fetching only if it has diverged.
        assignment = self._assignment(request)
        cause = request.headers.get("X-Cause", DIVERGED if assignment.has_fetched else "")
        self._coordinator.reject(
            assignment, 422, "withdrawn", cause if cause in (DIVERGED, UNFIT) else FAILED
        )
        self._coordinator.refusals["withdrawn"] += 1
        return web.json_response({"status": "withdrawn"})

    async def _answer_later(self, request: web.Request) -> None:
        """`Expect: 100-continue` is answered by `_report`, once the token has been checked."""

    def _claims(self, request: web.Request, assignment: Assignment) -> tuple[int, float]:
        summing, attempt = self._coordinator.summing, self._coordinator.attempt_of(assignment)
        if (request.content_length or 0) not in summing.report_sizes(attempt.sums):
            raise Refusal(400, "wrong_size")
        if summing.hidden or attempt.sums:
            return 0, 0.0
        try:
            examples, loss = int(request.headers["X-Examples"]), float(request.headers["X-Loss"])
        except (KeyError, ValueError):
            raise Refusal(400, "malformed") from None
        if not 0 <= examples <= self._config.max_examples:
            raise Refusal(422, "bad_example_count")
        if not math.fabs(loss) <= _MAX_LOSS:
            raise Refusal(422, "not_finite")
        return examples, loss

    @contextlib.contextmanager
    def _buffer(self, size: int) -> Iterator[IO[bytes]]:
        """Uploads under way share a fixed amount of memory. The rest use files without a name."""
        held = size if self._buffered + size <= _BUFFER_BYTES else 0
        self._buffered += held
        buffer = io.BytesIO() if held else tempfile.TemporaryFile()  # noqa: SIM115
        try:
            yield buffer
        finally:
            self._coordinator.soon_in_thread(buffer.close)  # Freeing a file takes its time.
            self._buffered -= held

    async def _report(self, request: web.Request) -> web.Response:
        coordinator, assignment = self._coordinator, self._assignment(request)
        if assignment.outcome:
            return self._outcome(request, assignment)
        coordinator.require_wanted(assignment)
        try:
            examples, loss = self._claims(request, assignment)
        except Refusal as refusal:
            coordinator.reject(assignment, refusal.status, refusal.reason)
            raise
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if assignment.abort_upload:  # One upload for each token: a retry replaces a stalled one.
            assignment.abort_upload()
        abort = assignment.abort_upload = request.transport.abort if request.transport else None
        with self._buffer(size := request.content_length or 0) as body:
            try:
                await receive(request, body, size, self._config.upload_seconds, self._turns)
            finally:
                if assignment.abort_upload is abort:
                    assignment.abort_upload = None
            await coordinator.report(assignment, Report(body, examples, loss), _process(request))
        return self._outcome(request, assignment)

    async def _put_stage(self, request: web.Request) -> web.Response:
        assignment, message = self._assignment(request), await read_json(request, BLOCK)
        attempt = self._coordinator.attempt_of(assignment)
        self._coordinator.summing.put(request.match_info["name"], assignment, message)
        assignment.has_fetched = True
        attempt.bytes_up += request.content_length or 0
        attempt.notify()
        return web.json_response({"status": "accepted"})

    async def _get_stage(self, request: web.Request) -> web.Response:
        assignment, name = self._assignment(request), request.match_info["name"]
        summing, attempt = self._coordinator.summing, self._coordinator.attempt_of(assignment)
        assignment.is_excused = True
        await attempt.until(
            lambda: not attempt.open or summing.get(name, assignment) is not None, POLL_SECONDS
        )
        self._coordinator.attempt_of(assignment)  # It may have closed since.
        if (message := summing.get(name, assignment)) is None:
            return web.json_response({"status": "wait"}, status=202)
        response, assignment.is_excused = web.json_response(message), False
        attempt.bytes_down += response.content_length or 0
        return response
