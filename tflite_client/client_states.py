"""What clients keep between rounds, in one SQLite file, by client and by round.

A state is never overwritten, only followed by a later one. So a round that is abandoned, or lost
in a crash, leaves the state before it in place.
"""

import secrets
from collections.abc import Sequence
from pathlib import Path

from tflite_client.databases import Database

FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE states (client TEXT, round INTEGER, state BLOB, PRIMARY KEY (client, round));
    CREATE TABLE run (id TEXT, rounds INTEGER);
    INSERT INTO run VALUES ('{{}}', 0);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class ClientStates:
    """Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, FORMAT_VERSION, _SCHEMA.format(secrets.token_hex(16)))
        self._run = self._database.run
        ((self.run_id, self.rounds),) = self._run("SELECT id, rounds FROM run")

    def get(self, client: str, up_to: int) -> tuple[int, bytes]:
        """The client's last round that is not after `up_to`, and its state. Or 0 and nothing."""
        query = "SELECT round, state FROM states WHERE client = ? AND round <= ?"
        found = self._run(f"{query} ORDER BY round DESC LIMIT 1", client, up_to)
        return found[0] if found else (0, b"")

    def put(self, client: str, round_number: int, state: bytes) -> None:
        self._run("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", client, round_number, state)

    def commit(self, round_number: int) -> None:
        """Puts a round's states on disk."""
        self._run("UPDATE run SET rounds = ?", round_number)
        self._database.commit()
        self.rounds = round_number

    def forget_after(self, round_number: int) -> None:
        self._run("DELETE FROM states WHERE round > ?", round_number)
        self.commit(round_number)

    def forget_before(self, round_number: int, spared: Sequence[int] = ()) -> None:
        """Keeps all that `get` can return for this round, later ones and the `spared`."""
        last = "(SELECT MAX(round) FROM states WHERE client = old.client AND round <= ?)"
        others = f" AND round IS NOT {last}" * len(spared)
        self._run(f"DELETE FROM states AS old WHERE round < {last}{others}", round_number, *spared)

    def close(self) -> None:
        self._database.close()
