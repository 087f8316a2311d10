"""A device's own key, which it makes itself and enrols at its first check-in."""

import contextlib
import hashlib
import hmac
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import filelock

from tflite_client.audit import AuditLog, Entry
from tflite_client.connection import Connection, Response
from tflite_client.errors import FedAvgError
from tflite_client.files import secret_in, writing
from tflite_client.wire import protocol

FOLDER, SECRET_FILE = "identity", "secret"


class Identified:
    """A connection whose requests say which device, and which of its processes, they are from.

    All but a GET, which only fetches, are entered in the audit log.
    """

    def __init__(self, connection: Connection, headers: Mapping[str, str], audit: AuditLog) -> None:
        self._connection, self._headers, self.audit = connection, headers, audit

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        entry: Entry | None = None,
        **more: Any,
    ) -> Response:
        if method != "GET":
            readable = body if isinstance(body, Mapping) else None
            self.audit.add(entry or Entry(path.removeprefix("/v1/"), readable), body)
        return self._connection.request(
            method, path, body, {**self._headers, **(headers or {})}, **more
        )


@contextlib.contextmanager
def identified(connection: Connection, client_id: str, cache: Path) -> Iterator[Identified]:
    """The key differs from host to host, so that no server can pose as the device to another."""
    url, name = getattr(connection, "url", ""), client_id.encode("utf-8", "replace")
    folder = cache / FOLDER
    lock_path = folder / f"{hashlib.sha256(url.encode() + bytes(1) + name).hexdigest()[:32]}.lock"
    with writing(folder):
        host = (urlsplit(url).hostname or "").encode()
        key = hmac.new(
            secret_in(folder / SECRET_FILE), host + bytes(1) + name, "sha256"
        ).hexdigest()
        try:
            held = filelock.FileLock(lock_path, timeout=0, thread_local=False).acquire()
        except filelock.Timeout:
            raise FedAvgError(
                f"The id {client_id!r} is already in use, by another client on this machine. Each "
                "device needs a --client_id of its own."
            ) from None
    with held:
        headers = {protocol.KEY_HEADER: key, protocol.PROCESS_HEADER: secrets.token_hex(8)}
        yield Identified(connection, headers, AuditLog(cache, url, client_id))
