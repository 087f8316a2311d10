"""One process to a folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from tflite_client.errors import FedAvgError
from tflite_client.files import writing


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Makes a folder and locks it. The kernel frees the lock if the process dies."""
    lock = filelock.FileLock(path / ".lock", timeout=0, thread_local=False)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FedAvgError(f"Another run is using {path}; its lock is held.") from None
    try:
        yield
    finally:
        lock.release()
