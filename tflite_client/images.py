"""Image files as arrays of bytes. It needs Pillow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client.errors import reading
from tflite_client.tables.file_formats import optional

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}


def _pillow(module: str = "Image") -> Any:
    return optional(f"PIL.{module}", "Reading images")


def entries(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES
    )


def is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in _pillow().registered_extensions() and suffix not in (".pdf", ".h5")


def all_images(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for entry in entries(path):
            yield from all_images(entry)
    elif is_image(path):
        yield path


def pixels(path: Path, mode: str, size: tuple[int, int] | None, crops: bool = False) -> np.ndarray:
    """`mode` is L or RGB, and `size` the width and the height. It squashes, unless it `crops`."""
    pillow = _pillow()
    with reading(path, "an image"), pillow.open(path) as stored:
        image = _pillow("ImageOps").exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow would clip it to 255.
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits; save the images as .npz")
        if image.has_transparency_data:
            white = pillow.new("RGBA", image.size, "white")
            image = pillow.alpha_composite(white, image.convert("RGBA"))
        image = image.convert(mode)
        if size:
            image = _pillow("ImageOps").fit(image, size) if crops else image.resize(size)
        return np.atleast_3d(np.asarray(image))
