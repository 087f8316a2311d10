"""Images in folders: CLIENT/CLASS/IMAGE, optionally under train/ and test/."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tff_fedavg.config import DataConfig
from tff_fedavg.data.arrays import assemble
from tff_fedavg.data.limits import require_memory
from tff_fedavg.data.partitions import hold_out
from tff_fedavg.data.population import FederatedData
from tff_fedavg.data.table_rows import header_key
from tflite_client.errors import FedAvgError, reading

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
_GREY_MODES = {"1", "L", "LA", "I;16", "I;16B"}


def _entries(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES
    )


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in Image.registered_extensions() and path.suffix.lower() != ".pdf"


def _walk(folder: Path, depth: int = 2) -> Iterator[Path]:
    """Every file two folders down. Above that, only an image is an error; a README is not."""
    for path in _entries(folder):
        if depth and path.is_dir():
            yield from _walk(path, depth - 1)
        elif not depth and not path.is_dir():
            yield path
        elif not depth or _is_image(path):
            raise FedAvgError(f"{path} is out of place: the layout is CLIENT/CLASS/IMAGE.")


def _roots(folder: Path) -> list[Path]:
    names = {path.name for path in _entries(folder) if path.is_dir()}
    is_split = names == {"train", "test"} and any((folder / "train").glob("*/*/*"))
    return [folder / "train", folder / "test"] if is_split else [folder]


def _pixels(path: Path, mode: str, size: int | None) -> np.ndarray:
    with reading(path, "an image"), Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow would clip it to 255.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits; save the images as .npz")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert(mode)
        return np.atleast_3d(np.asarray(image.resize((size, size)) if size else image))


def _read_images(paths: list[Path], size: int | None) -> np.ndarray:
    mode = "L"
    for path in paths:
        with reading(path, "an image"), Image.open(path) as image:
            if image.mode not in _GREY_MODES:
                mode = "RGB"
                break
    first = _pixels(paths[0], mode, size)
    require_memory(len(paths) * first.size, f"{len(paths):,} images (see --image_size)")
    x = np.empty((len(paths), *first.shape), np.uint8)
    for index, path in enumerate(paths):
        pixels = _pixels(path, mode, size)
        if pixels.shape != first.shape:
            raise FedAvgError(
                f"{path} is {pixels.shape[1]}×{pixels.shape[0]}, but {paths[0]} is "
                f"{first.shape[1]}×{first.shape[0]}. Give --image_size to resize them all."
            )
        x[index] = pixels
    return x


def read_image_folders(folder: Path, config: DataConfig) -> FederatedData:
    with reading(folder, "a folder of images"):
        splits = [list(_walk(root)) for root in _roots(folder)]
    if not splits[0]:
        raise FedAvgError(
            f"{folder} holds no data: expected CLIENT/CLASS/IMAGE, LEAF's train/*.json, plays as "
            ".txt, IDX files or CIFAR-10 batches."
        )
    paths = [path for split in splits for path in split]
    spellings: dict[str, Path] = {}
    for parent in dict.fromkeys(path.parent for path in paths):
        if (seen := spellings.setdefault(header_key(parent.name), parent)).name != parent.name:
            raise FedAvgError(f"Are {seen} and {parent} the same class? Name them alike.")
    x, count = _read_images(paths, config.image_size), len(splits[0])
    y, client = (np.array([path.parts[level] for path in paths]) for level in (-2, -3))
    if count == len(paths):
        return hold_out(assemble(str(folder), x, y, client), config)
    columns = (x, y, client)
    return assemble(str(folder), *(a[:count] for a in columns), *(a[count:] for a in columns))
