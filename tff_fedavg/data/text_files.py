"""Opens text in the encodings that people's programs save it in."""

import codecs
from pathlib import Path
from typing import TextIO

from tff_fedavg.data.limits import require_text_size
from tflite_client.errors import FedAvgError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def _is_utf8(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8") as file:
            while file.read(2**20):
                pass
    except UnicodeDecodeError:
        return False
    return True


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FedAvgError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    # UTF-16 without a mark has a zero byte beside each digit and separator.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8" if _is_utf8(path) else "cp1252"


def open_text(path: Path, newline: str | None = None) -> TextIO:
    require_text_size(path, path.stat().st_size)
    return path.open(encoding=_encoding(path), newline=newline)
