"""For browsers: the pages that tflite_client/web builds, and other origins' use of its library."""

from collections.abc import Collection
from importlib import resources
from pathlib import PurePath

import yarl
from aiohttp import hdrs, web

from tflite_client.errors import FedAvgError
from tflite_client.tables.options import listed
from tflite_client.wire.protocol import KEY_HEADER, PROCESS_HEADER

_BUILT = resources.files(__package__) / "web"
_ASSETS = "form.css join.min.js draw.min.js worker.min.js litert.min.js LICENSES.txt"
FILES = {
    "/join": _BUILT / "join.html",
    "/draw": _BUILT / "draw.html",
    "/web/litert.wasm": _BUILT / "litert.wasm.gz",
    "/web/page.css": resources.files("tff_fedavg.evaluation.pages") / "page.css",
    **{f"/web/{name}": _BUILT / name for name in _ASSETS.split()},
}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_TYPES |= {".gz": "application/wasm", ".txt": "text/plain"}
# A page may make no request at all. Only its worker may, and only to this server.
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; worker-src 'self'; style-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_WORKER_POLICY = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; connect-src 'self'"
_SENT_HEADERS = (
    *("Authorization", "Content-Type", "Range", KEY_HEADER, PROCESS_HEADER),
    *("X-Assignment", "X-Examples", "X-Loss", "X-Cause"),
)


async def _file(request: web.Request) -> web.FileResponse:
    path = PurePath(str(FILES[request.path]))
    headers = {
        "Content-Type": _TYPES[path.suffix],
        "Content-Security-Policy": _PAGE_POLICY if path.suffix == ".html" else _WORKER_POLICY,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
    packed = {"Content-Encoding": "gzip"} if path.suffix == ".gz" else {}
    return web.FileResponse(str(path), headers=headers | packed)


def routes() -> list[web.RouteDef]:
    return [web.get(path, _file) for path in FILES]


def origins_in(flag: str | None) -> list[str]:
    """As a browser spells them."""
    found = []
    for given in listed(flag):
        try:
            url = yarl.URL(given)
            if url.scheme not in ("http", "https") or url.path != "/" or "*" in given:
                raise ValueError(given)
            found.append(str(url.origin()))
        except ValueError:
            raise FedAvgError(
                f"--allow_origin takes origins such as https://app.example.org, not {given!r}."
            ) from None
    return found


def sharing_headers(request: web.Request, origins: Collection[str]) -> dict[str, str]:
    """CORS, for the devices' routes alone."""
    origin = request.headers.get(hdrs.ORIGIN, "")
    if origin not in origins or not request.path.startswith("/v1/"):
        return {}
    return {
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Allow-Methods": "GET, POST, PUT, DELETE",
        "Access-Control-Allow-Headers": ", ".join(_SENT_HEADERS),
        "Access-Control-Expose-Headers": "Content-Range, Retry-After",
        "Access-Control-Max-Age": "600",
        "Vary": "Origin",
    }
