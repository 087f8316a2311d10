"""participation.sqlite: how often each client has counted, where privacy rests on a limit."""

import functools
from collections.abc import Iterable
from pathlib import Path

from tff_fedavg.config.training import PrivacySettings
from tflite_client.databases import Database
from tflite_client.errors import FedAvgError

FILE_NAME = "participation.sqlite"
FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE clients (id BLOB PRIMARY KEY, count INTEGER, last INTEGER) WITHOUT ROWID;
    CREATE TABLE run (releases INTEGER);
    INSERT INTO run VALUES (0);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


def _key(client_id: str) -> bytes:
    return client_id.encode("utf-8", "surrogateescape")


class Participation:
    """It counts in the ledger's releases, which no rollback undoes."""

    def __init__(self, folder: Path, config: PrivacySettings, releases: int) -> None:
        self._config = config
        self._open = functools.partial(Database, folder / FILE_NAME, FORMAT_VERSION, _SCHEMA)
        with self._open() as database:
            ((known,),) = database.run("SELECT releases FROM run")
            rows = database.run("SELECT id, count, last FROM clients")
            self._clients = {name: (count, last) for name, count, last in rows}
        if known < releases:
            raise FedAvgError(f"{folder} cannot resume: its {FILE_NAME} is missing or too old.")

    def allows(self, client_id: str, release: int) -> bool:
        count, last = self._clients.get(_key(client_id), (0, 0))
        is_rested = not count or release - last >= (self._config.dp_min_separation or 1)
        return is_rested and count != self._config.dp_max_participation

    def enter(self, client_ids: Iterable[str], release: int) -> None:
        new = {
            key: (self._clients.get(key, (0, 0))[0] + 1, release) for key in map(_key, client_ids)
        }
        with self._open() as database:
            for key, entry in new.items():
                database.run("INSERT OR REPLACE INTO clients VALUES (?, ?, ?)", key, *entry)
            database.run("UPDATE run SET releases = ?", release)
        self._clients.update(new)
