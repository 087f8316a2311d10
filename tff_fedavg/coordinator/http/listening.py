"""An HTTP server that refuses in the protocol's words, and reads bodies within limits."""

import asyncio
import contextlib
import io
import json
import logging
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import IO, Any

from aiohttp import web
from aiohttp.typedefs import Handler

from tff_fedavg.coordinator.attempt import Refusal
from tff_fedavg.coordinator.http import web_api
from tff_fedavg.coordinator.http.access import Access
from tflite_client.errors import FedAvgError

_IDLE_SECONDS, _JSON_SECONDS = 15, 10
_PROGRESS_BYTES = 2**12
_LOGGER = logging.getLogger(__name__)


@contextlib.contextmanager
def in_background(coroutine: Coroutine[Any, Any, None]) -> Iterator[Future[None]]:
    """Runs on a loop and thread of its own, so it works in a notebook. Leaving cancels it."""
    stop = threading.Event()

    async def until_stopped() -> None:
        task = asyncio.ensure_future(coroutine)
        while not task.done() and not stop.is_set():
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        await task

    def run() -> None:
        # On Windows's default loop, a socket could not pass from one server to the next.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(until_stopped())

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(run)
        finally:
            stop.set()


def first_result(*futures: Future[Any]) -> Any:
    while not (done := wait(futures, 0.1, FIRST_COMPLETED).done):
        pass  # A wait without end can miss an interrupt.
    return done.pop().result()


async def answer_ok(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@contextlib.asynccontextmanager
async def listening(
    access: Access, routes: list[web.RouteDef], on_refusal: Callable[[Refusal], None]
) -> AsyncIterator[str]:
    """Yields the URL. The reserved socket stays open, so that another server can follow on it."""
    loop, listener = asyncio.get_running_loop(), access.listener
    silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := silent.pop(request.protocol, None):
            timer.cancel()
            # asyncio would read 256 KB at a time, for each of hundreds of uploads.
            if hasattr(request.transport, "max_size"):
                request.transport.max_size = 2**16  # type: ignore[union-attr]
        if request.method == "OPTIONS" and web_api.sharing_headers(request, access.origins):
            return web.Response(status=204)  # A browser's preflight carries no token.
        try:
            access.check(request)
            return await handler(request)
        except Refusal as refusal:
            on_refusal(refusal)
            answer = {"status": "refused", "reason": refusal.reason, **refusal.details}
            return web.json_response(answer, status=refusal.status)
        except FedAvgError as error:  # As from a full disk. The device will try again.
            _LOGGER.warning(str(error))
            return web.json_response({"status": "refused", "reason": "no_space"}, status=503)

    def drop(protocol: web.RequestHandler) -> None:
        del silent[protocol]
        protocol.force_close()

    def accept() -> web.RequestHandler:
        """aiohttp times out an idle connection only after its first request."""
        assert runner.server
        protocol = runner.server()
        silent[protocol] = loop.call_later(_IDLE_SECONDS, drop, protocol)
        return protocol

    async def share(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(web_api.sharing_headers(request, access.origins))

    app = web.Application(middlewares=[guard])
    app.add_routes([*routes, *access.open_routes, web.get("/healthz", answer_ok)])
    app.on_response_prepare.append(share)
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=_IDLE_SECONDS,
        read_bufsize=2**14,
        shutdown_timeout=1,
    )
    await runner.setup()
    server = await loop.create_server(accept, sock=listener.dup(), ssl=access.tls, backlog=4096)
    try:
        host, port = listener.getsockname()[:2]
        yield f"http{'s' * bool(access.tls)}://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        server.close()
        await runner.cleanup()


class Turns:
    """Lets a few transfers move a block in each pass of the loop, so check-ins get through."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(4)

    async def wait(self) -> None:
        async with self._places:  # Never held while waiting for a client.
            await asyncio.sleep(0)


async def receive(
    request: web.Request, sink: IO[bytes], limit: int, seconds: float, turns: Turns | None = None
) -> None:
    """`seconds` limits a stall, not the whole. A trickle of bytes counts as one."""
    if (request.content_length or 0) > limit:
        raise Refusal(413, "too_large")
    try:
        renewed_at = 0
        async with asyncio.timeout(seconds) as stall:
            while block := await request.content.readany():
                if sink.tell() + len(block) > limit:
                    raise Refusal(413, "too_large")
                sink.write(block)
                del block
                if sink.tell() >= renewed_at + _PROGRESS_BYTES:
                    renewed_at = sink.tell()
                    stall.reschedule(asyncio.get_running_loop().time() + seconds)
                if turns:
                    await turns.wait()
    except TimeoutError:
        raise Refusal(408, "too_slow") from None
    except (ConnectionError, web.RequestPayloadError):
        raise Refusal(408, "interrupted") from None
    except OSError:
        raise Refusal(503, "no_space") from None


async def read_json(request: web.Request, limit: int) -> dict[str, Any]:
    # A web page cannot send this type to another origin.
    if request.content_type != "application/json":
        raise Refusal(415, "malformed")
    body = io.BytesIO()
    await receive(request, body, limit, _JSON_SECONDS)
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(body.getvalue()), dict):
            return message
    raise Refusal(400, "malformed")
