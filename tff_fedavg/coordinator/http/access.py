"""Who may reach the coordinator: its address, TLS, the enrolment token and the keys."""

import asyncio
import contextlib
import hmac
import ipaddress
import logging
import re
import secrets
import socket
import ssl
import sys
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import HttpVersion10, web

from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator.attempt import Refusal
from tff_fedavg.coordinator.enrolment import Enrolment
from tff_fedavg.coordinator.http import credentials, web_api
from tflite_client.connection import TOKEN_VARIABLE, is_loopback, read_token
from tflite_client.errors import FedAvgError, first_line, reading
from tflite_client.files import write_secret
from tflite_client.wire import protocol

OPERATOR_KEY_FILE = "operator.key"
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP", "X-Forwarded-Proto", "Via")
_LOGGER = logging.getLogger(__name__)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return True


def _is_forwarded(request: web.Request) -> bool:
    """Left to itself nginx adds no header, but it speaks HTTP/1.0, as no browser does."""
    return request.version == HttpVersion10 or any(n in request.headers for n in _PROXY_HEADERS)


def _is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode("utf-8", "replace"), expected.encode())


class Access:
    def __init__(
        self,
        config: ServeConfig,
        open_paths: Collection[str] = (),
        variable: str = TOKEN_VARIABLE,
        own_credentials: Path | None = None,
    ) -> None:
        """`variable` may hold the token. What is needed and not given is made in that folder."""
        self.open_routes = web_api.routes() if config.web else []
        self.origins = web_api.origins_in(config.allow_origin)
        self._open_paths = {"/healthz", *open_paths, *(route.path for route in self.open_routes)}
        self._config, self._token = config, read_token(config.token_file, variable)
        self._pin = self._own_token = None
        certificate, key = config.tls_cert, config.tls_key
        if own_credentials and not (is_loopback(config.host) or config.allow_insecure):
            if not self._token:
                self._token = self._own_token = credentials.token_in(own_credentials)
            if not certificate:
                certificate = key = str(credentials.certificate_in(own_credentials))
                self._pin = credentials.pin_of(Path(certificate))
        self.tls, self._warnings = None, set[str]()
        self._enrolment: Enrolment | None = None
        self.operator_key, self._has_shown_link = secrets.token_urlsafe(24), False
        with reading("--proxy_address", "IP addresses or networks, separated by commas"):
            names = filter(None, map(str.strip, (config.proxy_address or "").split(",")))
            self._proxies = [ipaddress.ip_network(name, strict=False) for name in names]
        if certificate:
            self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            with reading(certificate, "a certificate with its key (see --tls_key)"):
                self.tls.load_cert_chain(certificate, key, password="")
        if not is_loopback(config.host) and not (self.tls and self._token):
            if not config.allow_insecure:
                raise FedAvgError(
                    f"Listening on {config.host} needs TLS (--tls_cert, --tls_key) and an "
                    f"enrolment token (--token_file or {variable}). "
                    "--allow_insecure waives both."
                )
            _LOGGER.warning(
                "Anyone who can reach this port may be able to read or poison the model."
            )

    @contextlib.contextmanager
    def reserve_port(self) -> Iterator[None]:
        """Bound at once, so that a port in use is reported before the model is exported."""
        host, port = self._config.host, self._config.port
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as self.listener:
            if sys.platform != "win32":  # There it would let two servers share the port.
                self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                self.listener.bind((host, port))
            except OSError as error:
                reason = first_line(error)
                raise FedAvgError(f"Cannot listen on {host}:{port}: {reason}.") from error
            yield

    @contextlib.contextmanager
    def keys_in(self, run_dir: Path) -> Iterator[None]:
        """Devices enrol in the run's folder, and the operator's key is there too."""
        write_secret(run_dir / OPERATOR_KEY_FILE, f"{self.operator_key}\n".encode())
        process = secrets.token_hex(4)
        with (
            contextlib.closing(Enrolment(run_dir, process)) as self._enrolment,
            contextlib.closing(Enrolment(run_dir, process)) as self._enrolling,
            ThreadPoolExecutor(1) as self._enrolling_thread,  # Writing may wait for the disk.
        ):
            yield

    def revoked(self) -> list[str]:
        return self._enrolment.revoked() if self._enrolment else []

    def show_links(self, url: str) -> None:
        """Once, though a survey's server comes before the rounds'."""
        if self._has_shown_link:
            return
        self._has_shown_link = True
        _LOGGER.info(
            "The status page, with the key to pause and roll back: %s/#key=%s",
            re.sub(r"//(0\.0\.0\.0|\[::\]):", "//localhost:", url),
            self.operator_key,
        )
        if self._pin or self._own_token:
            _LOGGER.info(
                "Each site runs this, with its own NAME and FILE, and the address by which it "
                "reaches this machine. Pass it on as you would a password:\n%s",
                credentials.site_command(url, self._pin, self._own_token),
            )
        if self._config.web:
            link = credentials.site_link(url, self._own_token)
            _LOGGER.info("A site can take part in a browser, at %s", link)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            _LOGGER.warning(text)

    def _has_token(self, request: web.Request) -> bool:
        return _is_same(request.headers.get("Authorization", ""), f"Bearer {self._token}")

    def check(self, request: web.Request) -> None:
        """Devices need the token or a key of their own. Ids are shown only to this machine."""
        if request.path in self._open_paths:
            return
        # A name in Host may be a web page that has pointed its own name at this machine.
        direct, forwarded = _is_address(request.url.host or ""), _is_forwarded(request)
        if not request.path.startswith("/v1/"):
            if direct and not forwarded and is_loopback(request.remote or ""):
                return self._check_operator(request)
            if request.path != "/metrics":
                raise Refusal(403, "operator_only")
        key = request.headers.get(protocol.KEY_HEADER, "")
        owner = self._enrolment.owner(key) if self._enrolment else None
        if owner and owner.revoked:
            raise Refusal(403, "revoked", client_id=owner.id)
        if self._token:
            if not (self._has_token(request) or (owner and request.path != "/metrics")):
                raise Refusal(401, "bad_token")
        elif not (direct or self._config.allow_insecure):
            raise Refusal(403, "bad_host")
        elif forwarded and not self._config.allow_insecure:
            self._warn_once(
                "Refusing requests that come through a proxy, since there is no enrolment token: "
                "whoever reaches the proxy could read and poison the model. Give --token_file."
            )
            raise Refusal(403, "needs_token")

    def _check_operator(self, request: web.Request) -> None:
        """Other users and hidden proxies are on this machine too, so a change needs the key."""
        if request.method in ("GET", "HEAD"):
            return
        origin = f"{request.scheme}://{request.host}"
        site = request.headers.get("Sec-Fetch-Site", "same-origin")
        if request.headers.get("Origin", origin) != origin or site != "same-origin":
            raise Refusal(403, "other_site")
        if not _is_same(request.headers.get("X-Operator-Key", ""), self.operator_key):
            raise Refusal(401, "bad_operator_key")

    async def identify(self, request: web.Request, client_id: str) -> None:
        """At a check-in. A device's own key vouches for its own id alone."""
        claim = client_id, request.headers.get(protocol.KEY_HEADER, ""), bool(self._token)
        if self._enrolment and not self._enrolment.is_known(*claim):
            await asyncio.wrap_future(self._enrolling_thread.submit(self._enrolling.enrol, *claim))

    def address_of(self, request: web.Request) -> str:
        """The device's own, or nothing where a proxy hides it."""
        peer = request.remote or ""
        address = ipaddress.ip_address(peer.removeprefix("::ffff:") or "::")
        is_listed = any(address in network for network in self._proxies)
        if not (is_listed or (address.is_loopback and _is_forwarded(request))):
            return peer
        # The proxy adds the last entry. Those before it are whatever the device claimed.
        passed = ",".join(request.headers.getall("X-Forwarded-For", ())).rpartition(",")[2].strip()
        if not passed and self._config.max_per_address:
            self._warn_once("The proxy sets no X-Forwarded-For, so --max_per_address does nothing.")
        return passed
