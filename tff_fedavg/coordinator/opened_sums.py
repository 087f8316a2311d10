"""opened_sums.sqlite: whose reports were in each hidden sum that the server could read.

Devices that get the same weights again send the same updates. So two such sums must be of the
same devices, or have none in common: else their difference is a few devices' updates.
"""

import functools
import hashlib
from collections.abc import Collection
from pathlib import Path

from tflite_client.databases import Database
from tflite_client.files import writing

FILE_NAME = "opened_sums.sqlite"
FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE sums (question BLOB, devices BLOB);
    CREATE INDEX by_question ON sums (question);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_MARK_BYTES = 8


def mark_of(client_id: str) -> bytes:
    return hashlib.sha256(client_id.encode(errors="replace")).digest()[:_MARK_BYTES]


class OpenedSums:
    def __init__(self, folder: Path) -> None:
        self._open = functools.partial(Database, folder / FILE_NAME, FORMAT_VERSION, _SCHEMA)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._open().close()  # A file that cannot be used is refused before any round.

    def earlier(self, question: bytes) -> list[set[bytes]]:
        """The marks of each sum's devices, oldest first. `question` is a hash of what they got."""
        with self._open() as database:
            query = "SELECT devices FROM sums WHERE question = ? ORDER BY rowid"
            return [
                {marks[at : at + _MARK_BYTES] for at in range(0, len(marks), _MARK_BYTES)}
                for (marks,) in database.run(query, question)
            ]

    def enter(self, question: bytes, client_ids: Collection[str]) -> None:
        marks = b"".join(map(mark_of, client_ids))
        with self._open() as database:
            database.run("INSERT INTO sums VALUES (?, ?)", question, marks)
