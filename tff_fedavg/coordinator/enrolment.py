"""devices.sqlite: the hash of each device's own key, and who is revoked.

A server and the `devices` command may use it at once, so a revocation holds from the next request.
"""

import datetime
import hashlib
from pathlib import Path
from typing import NamedTuple

from tff_fedavg.coordinator.attempt import Refusal
from tflite_client.databases import Database
from tflite_client.errors import FedAvgError

FILE_NAME = "devices.sqlite"
FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS devices (
        id TEXT PRIMARY KEY, key BLOB UNIQUE, enrolled TEXT, revoked TEXT, process TEXT
    ) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class Enrolled(NamedTuple):
    id: str
    enrolled: str | None
    revoked: str | None
    """Times, in UTC."""


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _hashed(key: str) -> bytes | None:
    return hashlib.sha256(key.encode("utf-8", "replace")).digest() if key else None


class Enrolment:
    def __init__(self, run_dir: Path, process: str = "") -> None:
        """`process` tells one start of a server from another."""
        self._folder, self._process = run_dir, process
        self._database = Database(
            run_dir / FILE_NAME, FORMAT_VERSION, _SCHEMA, isolation_level=None
        )
        self._run = self._database.run
        self._run("PRAGMA journal_mode = WAL")
        self._run("PRAGMA synchronous = NORMAL")

    def owner(self, key: str) -> Enrolled | None:
        found = key and self._run(
            "SELECT id, enrolled, revoked FROM devices WHERE key = ?", _hashed(key)
        )
        return Enrolled(*found[0]) if found else None

    def is_known(self, client_id: str, key: str, is_lasting: bool) -> bool:
        """False if the device has yet to `enrol`. One that brings no key never has to.

        Unless a binding `is_lasting`, it holds only in the process that last saw its device.
        """
        rows = self._run("SELECT key, revoked, process FROM devices WHERE id = ?", client_id)
        (known, revoked, process), given = rows[0] if rows else (None, None, None), _hashed(key)
        if revoked:
            raise Refusal(403, "revoked", client_id=client_id)
        holds = is_lasting or process == self._process
        if known and known != given and holds:
            raise Refusal(409, "id_in_use")
        return not given or (known == given and holds)

    def enrol(self, client_id: str, key: str, is_lasting: bool) -> None:
        """Binds an id to the first key that comes with it."""
        if self.is_known(client_id, key, is_lasting):
            return
        if (owner := self.owner(key)) and owner.id != client_id:
            raise Refusal(403, "bad_key")
        row = client_id, _hashed(key), owner.enrolled if owner else _now(), self._process
        self._run(
            "INSERT INTO devices VALUES (?1, ?2, ?3, NULL, ?4) "
            "ON CONFLICT (id) DO UPDATE SET key = ?2, enrolled = ?3, process = ?4",
            *row,
        )

    def listed(self) -> list[Enrolled]:
        return [Enrolled(*row) for row in self._run("SELECT id, enrolled, revoked FROM devices")]

    def revoked(self) -> list[str]:
        return [name for (name,) in self._run("SELECT id FROM devices WHERE revoked NOT NULL")]

    def revoke(self, client_id: str) -> bool:
        """Returns whether the id had a key. It is shut out either way."""
        self._run("INSERT OR IGNORE INTO devices (id) VALUES (?)", client_id)
        self._run("UPDATE devices SET revoked = ? WHERE id = ?", _now(), client_id)
        return self._run("SELECT key FROM devices WHERE id = ?", client_id) != [(None,)]

    def forget(self, client_id: str) -> None:
        """The id may enrol anew, even if it was revoked."""
        if not self._run("SELECT 1 FROM devices WHERE id = ?", client_id):
            raise FedAvgError(f"{self._folder} knows no device {client_id!r}.")
        self._run("DELETE FROM devices WHERE id = ?", client_id)

    def forget_unrevoked(self) -> None:
        self._run("DELETE FROM devices WHERE revoked IS NULL")

    def close(self) -> None:
        self._database.close()
