"""A SQLite file whose format has a version, and whose errors name it."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tflite_client.errors import FedAvgError, first_line, refuse_newer


class Database:
    """Any thread may use it. As a context, it is one transaction, and then closes."""

    def __init__(self, path: Path, format_version: int, schema: str, **options: Any) -> None:
        """`schema` makes a new file, and sets its version. `options` are sqlite3's."""
        self.path, self._lock = path, threading.Lock()
        with self._guarded():
            self._connection = sqlite3.connect(path, check_same_thread=False, **options)
        ((version,),) = self.run("PRAGMA user_version")
        refuse_newer(path, version, format_version)
        if not version:
            with self._guarded():
                self._connection.executescript(schema)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise FedAvgError(f"Cannot use {self.path}: {first_line(error)}.") from error

    def run(self, statement: str, *values: Any) -> list[Any]:
        with self._guarded():
            return self._connection.execute(statement, values).fetchall()

    def commit(self) -> None:
        with self._guarded():
            self._connection.commit()

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Database":  # Python 3.10 has no Self.
        return self

    def __exit__(self, error: type[BaseException] | None, *_: Any) -> None:
        with contextlib.closing(self):
            if error is None:
                self.commit()
