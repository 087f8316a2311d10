"""Downloads a bundle once, and keeps it under the hash of its manifest."""

import contextlib
import gzip
import re
import zlib
from pathlib import Path
from typing import BinaryIO

import filelock

from tflite_client.bundle import MANIFEST_FILE, MODEL_FILE, Bundle, file_sha256
from tflite_client.connection import Connection
from tflite_client.errors import FedAvgError
from tflite_client.files import atomic_path, writing
from tflite_client.identity import Identified
from tflite_client.progress import Progress

_SIZE_LIMIT, _RANGE_BYTES = 2**31, 2**21


def _download(connection: Connection | Identified, url: str, part: Path) -> bool:
    """Goes on from what `part` holds. False if the server has no such file."""
    progress = Progress("Downloading the model")
    with part.open("ab") as file:
        while (done := file.tell()) < _SIZE_LIMIT:
            wanted = {"Range": f"bytes={done}-{done + _RANGE_BYTES - 1}"}
            response = connection.request("GET", url, headers=wanted, limit=_SIZE_LIMIT)
            if response.status not in (200, 206):
                return response.status == 416  # It has all of it already.
            if response.status == 200:
                file.truncate(file.seek(0))
            file.write(response.body)
            file.flush()
            if not (response.body and file.tell() < (size := response.whole_size or 0)):
                break
            progress(f"{file.tell() / size:.0%} of {size / 1e6:,.0f} MB")
    return True


def _fetch(connection: Connection | Identified, url: str, path: Path) -> None:
    packed, plain = (path.with_name(f"{path.name}{ending}.part") for ending in (".gz", ""))
    if _download(connection, f"{url}.gz", packed):
        try:
            with atomic_path(path) as partial, partial.open("wb") as file:
                _unpack(packed, file)
        finally:
            packed.unlink()
        return
    packed.unlink()
    if not _download(connection, url, plain):
        raise FedAvgError(f"The server does not have its {path.name}.")
    plain.replace(path)


def _unpack(packed: Path, file: BinaryIO) -> None:
    """What is damaged comes out short, and so fails the check of its hash."""
    with gzip.open(packed) as source, contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error):
        while file.tell() < _SIZE_LIMIT and (block := source.read(_RANGE_BYTES)):
            file.write(block)


def _opened(folder: Path) -> Bundle:
    if file_sha256(folder / MANIFEST_FILE) != folder.name:
        raise FedAvgError("The server's manifest does not have the hash that it announced.")
    return Bundle.open(folder)


def fetch_bundle(connection: Connection | Identified, name: str, cache: Path) -> Bundle:
    if not re.fullmatch("[0-9a-f]{64}", name):
        raise FedAvgError("The server names its bundle by something that is not a SHA-256 hash.")
    with writing(folder := cache / name):
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / f"{name}.lock"):  # Clients may share a cache.
            for _ in range(2):  # The first try may go on from a part that is damaged.
                with contextlib.suppress(FedAvgError, OSError):
                    return _opened(folder)
                for file in (MANIFEST_FILE, MODEL_FILE):
                    _fetch(connection, f"/v1/bundles/{name}/{file}", folder / file)
            return _opened(folder)
