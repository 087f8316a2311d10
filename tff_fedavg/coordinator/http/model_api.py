"""The HTTP routes from which devices fetch the bundle and the weights."""

import asyncio
import contextlib
import gzip
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from aiohttp import web

from tff_fedavg.coordinator.attempt import Refusal
from tff_fedavg.coordinator.http.access import Access
from tff_fedavg.coordinator.http.device_api import BLOCK, DeviceApi
from tff_fedavg.coordinator.rounds import Coordinator
from tflite_client.bundle import MANIFEST_FILE, MODEL_FILE

Content = bytes | memoryview


class ModelApi(DeviceApi):
    _coordinator: Coordinator

    def __init__(
        self,
        coordinator: Coordinator,
        bundle_folder: Path,
        access: Access,
        files: contextlib.AsyncExitStack,
    ) -> None:
        """`files` closes what it opens."""
        super().__init__(coordinator, access)
        self._files: dict[str, IO[bytes]] = {}
        for name in (MANIFEST_FILE, MODEL_FILE):
            self._files[name] = plain = files.enter_context((bundle_folder / name).open("rb"))
            self._files[f"{name}.gz"] = packed = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            # With no time in it, a download can go on after a restart.
            with gzip.GzipFile("", "wb", 1, packed, mtime=0) as packing:
                shutil.copyfileobj(plain, packing)

    def routes(self) -> list[web.RouteDef]:
        return [
            *super().routes(),
            web.put("/v1/survey", self._too_late),
            web.get("/v1/bundles/{name}/{file}", self._bundle, allow_head=False),
            web.get("/v1/weights", self._weights, allow_head=False),
            web.get("/v1/model", self._newest_model),
            web.get("/v1/model/weights", self._newest_weights, allow_head=False),
        ]

    async def _too_late(self, request: web.Request) -> web.Response:
        raise Refusal(410, "late")

    async def _stream(
        self, request: web.Request, response: web.StreamResponse, blocks: Iterable[Content]
    ) -> web.StreamResponse:
        """A block at a time, so that a slow reader holds no copy."""
        response.content_type, seconds = "application/octet-stream", self._config.upload_seconds
        try:
            async with asyncio.timeout(seconds) as stall:
                await response.prepare(request)
                for block in blocks:
                    await self._turns.wait()
                    await response.write(block)
                    stall.reschedule(asyncio.get_running_loop().time() + seconds)
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
        return response

    async def _send(self, request: web.Request, content: Content) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Length": str(len(content))})
        blocks = (content[first : first + BLOCK] for first in range(0, len(content), BLOCK))
        return await self._stream(request, response, blocks)

    async def _bundle(self, request: web.Request) -> web.StreamResponse:
        file = self._files.get(request.match_info["file"])
        if request.match_info["name"] != self._coordinator.bundle_name or file is None:
            raise Refusal(404, "unknown_bundle")
        size, wanted = file.seek(0, os.SEEK_END), range(0)
        with contextlib.suppress(ValueError):
            wanted = range(size)[request.http_range]
        if not wanted:
            raise web.HTTPRequestRangeNotSatisfiable(headers={"Content-Range": f"bytes */{size}"})
        response = web.StreamResponse(headers={"Accept-Ranges": "bytes"})
        response.content_length = len(wanted)
        if "Range" in request.headers:
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {wanted[0]}-{wanted[-1]}/{size}"

        def block(first: int) -> bytes:
            file.seek(first)  # Other downloads read it too.
            return file.read(min(BLOCK, wanted.stop - first))

        return await self._stream(request, response, map(block, wanted[::BLOCK]))

    async def _weights(self, request: web.Request) -> web.StreamResponse:
        assignment = self._assignment(request)
        attempt, assignment.has_fetched = self._coordinator.attempt_of(assignment), True
        attempt.bytes_down += len(weights := attempt.broadcasts[assignment.round].weights)
        return await self._send(request, weights)

    async def _newest_model(self, request: web.Request) -> web.Response:
        rounds = len(self._coordinator.model.run.history)
        return web.json_response({"bundle": self._coordinator.bundle_name, "rounds": rounds})

    async def _newest_weights(self, request: web.Request) -> web.StreamResponse:
        """Of those on disk. Any thread may read them."""
        weights = self._coordinator.model.run.folder.served_weights
        return await self._send(request, weights.astype("<f4", copy=False).data.cast("B"))
