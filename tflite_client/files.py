"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import json
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import platformdirs
import platformdirs.unix

from tflite_client.errors import FedAvgError, first_line, reading, refuse_newer

PARTIAL_PREFIX = ".partial-"
_REPLACING_SECONDS = 5


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file when the system refuses to write it."""
    try:
        yield
    except OSError as error:
        raise FedAvgError(f"Cannot write {path}: {first_line(error)}.") from error


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` once it is whole and on disk."""
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            _sync(partial, os.O_RDWR)
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


@contextlib.contextmanager
def reading_json(path: Path, kind: str, newest: int) -> Iterator[dict[str, Any]]:
    """Yields a stored record. A failure to make sense of it, within the block, names the file."""
    with reading(path, kind):
        record = json.loads(path.read_bytes())
        refuse_newer(path, record["format_version"], newest)
        yield record


def write_secret(path: Path, content: bytes) -> None:
    """Only this user can read it. On Windows, those can whom its folder lets."""
    with atomic_path(path) as partial:
        partial.touch(0o600)
        partial.write_bytes(content)


def secret_in(path: Path) -> bytes:
    """Random bytes, which are made when first asked for."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock"):
            if not (path.exists() and path.stat().st_size):
                write_secret(path, secrets.token_hex(32).encode())
            return path.read_bytes()


def as_cell(value: Any) -> Any:
    """For a CSV file. A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and re.match(r"[=+\-@\t\r]", value)
    if is_formula and not re.fullmatch(r"[+-]([0-9.][0-9.,;e+-]*)?", value):
        return f"'{value}"
    return value


def cache_folder() -> Path:
    """On a Mac too it is ~/.cache. Its own cache folder gets purged, and a device's key is here."""
    system = platformdirs.PlatformDirs if sys.platform == "win32" else platformdirs.unix.Unix
    return system("tff-fedavg", appauthor=False).user_cache_path


def _replace(partial: Path, path: Path) -> None:
    if sys.platform != "win32":
        partial.replace(path)
        return _sync(path.parent, os.O_RDONLY)
    # Windows refuses while another program, such as a virus scanner, has either file open.
    deadline = time.monotonic() + _REPLACING_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return os.replace(partial, path)
        time.sleep(0.05)
    partial.replace(path)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
