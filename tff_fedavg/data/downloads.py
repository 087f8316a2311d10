"""Downloads that fail within seconds, and never leave a broken file in the cache."""

import logging
import lzma
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import requests

from tflite_client.errors import FedAvgError
from tflite_client.files import atomic_path, cache_folder

TIMEOUT_SECONDS = (3, 10)
"""To connect, and between two parts of the answer."""
_BLOCK = 2**20
_LOGGER = logging.getLogger(__name__)


def download_failed(what: str, error: BaseException) -> FedAvgError:
    response = getattr(error, "response", None)
    reason = type(error).__name__ if response is None else f"HTTP {response.status_code}"
    return FedAvgError(
        f"Cannot download {what} ({reason}). Check the network, or put the dataset's official "
        "files in a folder and give it as --data_dir."
    )


def _unpack(blocks: Iterable[bytes], target: Path, source: object) -> None:
    decompressor = lzma.LZMADecompressor()
    with atomic_path(target) as partial, partial.open("wb") as file:
        try:
            for block in blocks:
                file.write(decompressor.decompress(block))
        except requests.RequestException as error:
            raise download_failed(str(source), error) from error
        except (lzma.LZMAError, EOFError) as error:
            raise FedAvgError(f"{source} is damaged: {error}. Check --data_dir.") from error
        if not decompressor.eof:
            raise FedAvgError(f"{source} is truncated. Fetch it again, or check --data_dir.")


def fetch_lzma(url: str, data_dir: Path | None) -> Path:
    """The unpacked file: from `data_dir` if it is there, packed or not, or else downloaded."""
    folder = data_dir or cache_folder()
    packed = folder / Path(urlsplit(url).path).name
    target = packed.with_suffix("")
    if target.is_file():
        return target
    if packed.is_file():
        if not os.access(folder, os.W_OK):
            status = packed.stat()
            target = cache_folder() / f"{status.st_size}-{status.st_mtime_ns}" / target.name
        if not target.is_file():
            with packed.open("rb") as file:
                _unpack(iter(lambda: file.read(_BLOCK), b""), target, packed)
        return target
    _LOGGER.info("Downloading %s to %s.", url, folder)
    try:
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            _unpack(response.iter_content(_BLOCK), target, url)
    except requests.RequestException as error:
        raise download_failed(url, error) from error
    return target
