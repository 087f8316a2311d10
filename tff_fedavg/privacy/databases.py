"""The versioned SQLite files in which a run records what it has released."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from tflite_client.errors import FedAvgError, first_line


@contextlib.contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """For one transaction."""
    try:
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            yield database
    except sqlite3.Error as error:
        raise FedAvgError(f"Cannot use {path}: {first_line(error)}.") from error


def prepare(path: Path, format_version: int, schema: str) -> None:
    """Makes the file if it is new. `schema` sets its version."""
    with opened(path) as database:
        ((version,),) = database.execute("PRAGMA user_version")
        if version > format_version:
            raise FedAvgError(f"{path} is from a newer tff-fedavg. Upgrade to open it.")
        if not version:
            database.executescript(schema)
