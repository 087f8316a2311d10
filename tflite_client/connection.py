"""HTTP to a coordinator: how long to keep trying, and where secrets may go."""

import contextlib
import io
import ipaddress
import json
import logging
import os
import random
import re
import ssl
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

import urllib3
from urllib3.util import Url, parse_url

from tflite_client.errors import FedAvgError, first_line, reading
from tflite_client.wire.protocol import KEY_HEADER, POLL_SECONDS

TOKEN_VARIABLE, KEY_HOLDER_VARIABLE = "TFF_FEDAVG_TOKEN", "TFF_FEDAVG_KEY_HOLDER_TOKEN"
JITTER = random.SystemRandom()
"""Not the global generator: Keras draws first weights from that, perhaps in another thread."""
_JSON_LIMIT = 2**24
_MOST_REDIRECTS = 5
_LONGEST_RETRY_AFTER = 3600
_PATIENCE, _PATIENCE_ONCE_JOINED = 60, 7 * 86400
_BUFFERED_BYTES, _SLOWEST_LINK = 8 * 2**20, 20_000
_LOGGER = logging.getLogger(__name__)


class NoAnswerError(FedAvgError):
    """The server stayed silent for all of the client's patience."""


def longest_back_off(silent_seconds: float) -> float:
    """Between two tries, when the server has been away for that long."""
    return min(max(silent_seconds / 4, 8), 60)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def read_token(path: str | None, variable: str = TOKEN_VARIABLE) -> str | None:
    """From a file, or else the environment."""
    token = os.environ.get(variable)
    if path:
        with reading(path, "a token file"):
            content = Path(path).read_bytes()
        # A token is ASCII, to which Unicode's encodings add only a mark and zero bytes.
        token = content.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").decode("latin-1")
    return None if token is None else checked_token(token)


def checked_token(token: str) -> str:
    token = token.strip()
    if len(token) < 16 or not all("!" <= character <= "~" for character in token):
        raise FedAvgError("A token must be 16 or more ASCII characters, without spaces.")
    return token


class Response(NamedTuple):
    status: int
    body: bytes
    whole_size: int | None = None
    """Where the body is a range of a file."""

    def json(self) -> Any:
        with reading("the server's answer", "JSON (is it a tff-fedavg coordinator?)"):
            return json.loads(self.body)


def _retry_after(response: urllib3.BaseHTTPResponse) -> float | None:
    with contextlib.suppress(urllib3.exceptions.InvalidHeader):
        if (seconds := urllib3.Retry().get_retry_after(response)) is not None:
            return min(max(seconds, 1), _LONGEST_RETRY_AFTER)
    return None


def _whole_size(response: urllib3.BaseHTTPResponse) -> int | None:
    size = response.headers.get("Content-Range", "").rpartition("/")[2]
    return int(size) if response.status == 206 and size.isdecimal() else None


def _body(response: urllib3.BaseHTTPResponse, limit: int) -> bytes:
    """Up to a little over the limit. What came of a range is worth keeping though it was cut."""
    content = io.BytesIO()
    try:
        while content.tell() <= limit and (block := response.read1(2**20)):
            content.write(block)
    except urllib3.exceptions.HTTPError:
        if not (_whole_size(response) and content.tell()):
            raise
    return content.getvalue()


def _proxy_for(url: Url) -> Url | None:
    """From HTTPS_PROXY and its kin. A proxy on another machine cannot reach our loopback."""
    named = urllib.request.getproxies().get(url.scheme or "")
    if not named or urllib.request.proxy_bypass(url.netloc or ""):
        return None
    try:
        proxy = parse_url(named if "://" in named else f"http://{named}")
    except ValueError:  # Its message would show the password.
        proxy = Url()
    if is_loopback(url.host or "") and not is_loopback(proxy.host or ""):
        return None
    if proxy.scheme not in ("http", "https"):
        raise FedAvgError(f"{url.scheme}_proxy".upper() + " must look like http://HOST:PORT.")
    return proxy


class Connection:
    def __init__(
        self,
        url: str,
        token: str | None = None,
        ca_file: str | None = None,
        patience: float | None = None,
        allow_insecure: bool = False,
        flag: str = "--server",
        *,
        pin: str | None = None,
    ) -> None:
        """`patience` is how many seconds to keep retrying a server that does not answer. The
        default is a minute, and a week while the device `has_joined` a run.

        `flag` names the URL in messages. With a `pin`, only the certificate of that SHA-256 hash
        is trusted, whatever names it holds.
        """
        with reading(flag, "a URL"):
            parts = parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host or parts.auth:
            raise FedAvgError(f"{flag} must look like https://HOST:PORT or http://127.0.0.1:PORT.")
        if parts.scheme == "http" and not (is_loopback(parts.host) or allow_insecure):
            raise FedAvgError(
                "Plain http would expose the token and the updates. Use https, or --allow_insecure."
            )
        self.url, self._parts, self._given_patience = url, parts, patience
        self.has_joined = False
        self._allow_insecure, self._flag = allow_insecure, flag
        self._tls, self._pin = None, pin and pin.replace(":", "").lower()
        if pin is not None and not (
            parts.scheme == "https" and re.fullmatch("[0-9a-f]{64}", self._pin or "")
        ):
            raise FedAvgError("--pin takes the 64 hex digits that serve printed, and an https URL.")
        if ca_file:
            with reading(ca_file, "certificates"):
                self._tls = ssl.create_default_context(cafile=ca_file)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def request(
        self,
        method: str,
        path: str,
        body: bytes | Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        limit: int = _JSON_LIMIT,
    ) -> Response:
        """Every request of the protocol is safe to repeat."""
        headers = {**self._headers, **(headers or {})}
        if isinstance(body, Mapping):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        url = self._parts._replace(path=(self._parts.path or "").rstrip("/") + path, query=None)
        deadline, delay, remind_at = None, 0.25, -1.0
        while True:
            started, asked = time.monotonic(), None
            try:
                response, asked = self._follow(method, url, body, headers, max(limit, 2**16))
                if response.status < 500 and response.status not in (408, 429):
                    return self._unless_refused(response, body)
                problem = f"HTTP {response.status}"
            except urllib3.exceptions.HTTPError as error:
                problem = self._unless_fatal(error)
            if asked and self._patience:  # That is an answer, so patience begins anew.
                _LOGGER.info("%s asks for a wait of %.0f s (%s).", self.url, asked, problem)
                time.sleep(asked * JITTER.uniform(1, 1.1))
                deadline = None
                continue
            # The time that a transfer was making progress does not count.
            silent_since = max(started, time.monotonic() - self._stall_seconds)
            deadline = deadline or silent_since + self._patience
            if (left := deadline - time.monotonic()) <= 0:
                raise NoAnswerError(
                    f"No answer from {self.url} in {self._patience:g} s: {problem}."
                )
            if (silent := self._patience - left) >= remind_at:
                _LOGGER.info("No answer from %s (%s). Trying again.", self.url, problem)
                remind_at = 2 * silent + _PATIENCE
            time.sleep(min(JITTER.uniform(delay / 2, delay), left))
            delay = min(2 * delay, longest_back_off(silent))

    @property
    def _patience(self) -> float:
        if self._given_patience is not None:
            return self._given_patience
        return _PATIENCE_ONCE_JOINED if self.has_joined else _PATIENCE

    @property
    def _stall_seconds(self) -> float:
        """The server may hold a request for a secure stage, so even little patience allows that."""
        return min(max(self._patience, 2 * POLL_SECONDS), 30)

    def _unless_fatal(self, error: BaseException) -> str:
        """The cause, in a few words."""
        proxy = "the proxy: " * isinstance(error, urllib3.exceptions.ProxyError)
        while cause := error.__cause__ or error.__context__:
            error = cause
        if isinstance(error, ssl.SSLCertVerificationError):
            raise FedAvgError(
                f"The certificate of {self.url} is not trusted ({error.verify_message}). "
                "See --pin and --ca_file."
            ) from error
        if isinstance(error, urllib3.exceptions.SSLError) and "Fingerprints" in str(error):
            raise FedAvgError(
                f"The certificate of {self.url} is not that of --pin, so nothing was sent. Ask the "
                "operator for the line that serve prints."
            ) from error
        return proxy + first_line(error)

    def _unless_refused(self, response: Response, body: bytes | None) -> Response:
        if response.status == 401 and self._flag != "--server":
            raise FedAvgError(f"{self.url} refused the token. Give {self._flag}_token_file.")
        if response.status == 401:
            raise FedAvgError(
                "The server refused the enrolment token. Give --token_file, or set "
                f"{TOKEN_VARIABLE}."
            )
        if response.status == 413 and not response.body.startswith(b"{"):
            raise FedAvgError(
                f"A proxy in front of {self.url} refuses an upload of {len(body or b''):,} bytes "
                "(HTTP 413). Its operator must raise its limit: in nginx, client_max_body_size."
            )
        return response

    def _follow(
        self, method: str, url: Url, body: bytes | None, headers: dict[str, str], limit: int
    ) -> tuple[Response, float | None]:
        """The answer after any redirects, and its Retry-After. Secrets go to no other host."""
        stays_here = url.scheme == "http" and is_loopback(url.host or "")
        for _ in range(_MOST_REDIRECTS + 1):
            with self._pool_for(url) as pool:
                response = self._send(pool, method, url, body, headers)
                content = _body(response, limit)
            if len(content) > limit:
                raise FedAvgError(f"The server's answer to {url.path} is over {limit:,} bytes.")
            if response.status == 401 and url.host != self._parts.host:
                raise FedAvgError(
                    f"{self.url} redirects to {url}, and the token is sent to no other host. If "
                    "the server has moved, change --server."
                )
            if not (location := response.get_redirect_location()):
                answer = Response(response.status, content, _whole_size(response))
                return answer, _retry_after(response)
            with reading("the server's redirect", "a URL"):
                url = parse_url(urljoin(url.url, location))
            stays_here &= url.scheme == "http" and is_loopback(url.host or "")
            may_be_plain = stays_here or (self._allow_insecure and url.scheme == "http")
            if not url.host or not (url.scheme == "https" or may_be_plain):
                raise FedAvgError(f"{self.url} redirects to {url}, which is not https.")
            if url.host != self._parts.host:
                secrets = "Authorization", KEY_HEADER
                headers = {name: value for name, value in headers.items() if name not in secrets}
            if response.status == 303:
                method, body = "GET", None
        raise FedAvgError(f"{self.url} redirects more than {_MOST_REDIRECTS} times.")

    def _pool_for(self, url: Url) -> urllib3.PoolManager:
        """New for each request, so that a waiting fleet holds no connections to the server."""
        trust: dict[str, Any] = {}
        if self._pin:
            trust = {"assert_fingerprint": self._pin, "cert_reqs": "CERT_NONE"}
        elif url.scheme == "https":
            trust["ssl_context"] = self._tls = self._tls or ssl.create_default_context()
        if (proxy := _proxy_for(url)) is None:
            return urllib3.PoolManager(**trust)
        login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
        address = proxy._replace(auth=None).url
        return urllib3.ProxyManager(address, proxy_headers=login, **trust)

    def _send(
        self, pool: urllib3.PoolManager, method: str, url: Url, body: bytes | None, headers: Any
    ) -> urllib3.BaseHTTPResponse:
        # What was sent may still lie in buffers along the way, where its progress is unseen.
        draining = min(len(body or b""), _BUFFERED_BYTES) / _SLOWEST_LINK
        return pool.urlopen(
            method,
            url.url,
            # A file goes a block at a time, and a socket's time-out covers all of one write.
            body=io.BytesIO(body) if body else None,
            headers=headers | ({"Content-Length": str(len(body))} if body else {}),
            timeout=urllib3.Timeout(None, self._stall_seconds, self._stall_seconds + draining),
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
