"""opened_sums.sqlite: whose reports were in each hidden sum that the server could read.

Devices that get the same weights again send the same updates. So two such sums must be of the
same devices, or have none in common: else their difference is a few devices' updates.
"""

import hashlib
from collections.abc import Collection
from pathlib import Path

from tff_fedavg.privacy import databases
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
        self._path = folder / FILE_NAME
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        databases.prepare(self._path, FORMAT_VERSION, _SCHEMA)

    def earlier(self, question: bytes) -> list[set[bytes]]:
        """The marks of each sum's devices, oldest first. `question` is a hash of what they got."""
        with databases.opened(self._path) as database:
            query = "SELECT devices FROM sums WHERE question = ? ORDER BY rowid"
            return [
                {marks[at : at + _MARK_BYTES] for at in range(0, len(marks), _MARK_BYTES)}
                for (marks,) in database.execute(query, (question,))
            ]

    def enter(self, question: bytes, client_ids: Collection[str]) -> None:
        marks = b"".join(map(mark_of, client_ids))
        with databases.opened(self._path) as database:
            database.execute("INSERT INTO sums VALUES (?, ?)", (question, marks))
