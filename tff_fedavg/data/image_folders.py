"""Images in folders: CLIENT/CLASS/IMAGE or CLASS/IMAGE, optionally under train/ and test/."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from tff_fedavg.config import DataConfig
from tff_fedavg.data import encoders, splits
from tff_fedavg.data.arrays import assemble
from tff_fedavg.data.holding_out import hold_out
from tff_fedavg.data.limits import require_memory
from tff_fedavg.data.population import FederatedData, HeldOut
from tflite_client import images
from tflite_client.errors import FedAvgError, reading
from tflite_client.tables import client_files
from tflite_client.tables.options import header_key

_GREY_MODES = {"1", "L", "LA", "I;16", "I;16B"}
_MOST_PIXELS = 2048**2


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    """Every file that far down. Above that, only an image is an error; a README is not."""
    for path in images.entries(folder):
        if depth and path.is_dir():
            yield from _walk(path, depth - 1)
        elif not depth and not path.is_dir():
            yield path
        elif not depth or images.is_image(path):
            raise FedAvgError(
                f"{path} is out of place: the layout is CLIENT/CLASS/IMAGE, or CLASS/IMAGE."
            )


def _files(root: Path) -> tuple[list[Path], np.ndarray | None]:
    """The images, and the client of each if the folders name one."""
    groups = [path for path in images.entries(root) if path.is_dir()]
    has_clients = any(path.is_dir() for group in groups for path in images.entries(group))
    paths = list(_walk(root, 1 + has_clients))
    return paths, np.array([path.parts[-3] for path in paths]) if has_clients else None


def _are_alike_and_small(paths: list[Path], most: int) -> bool:
    sizes = set[tuple[int, int]]()
    for path in paths:
        with reading(path, "an image"), Image.open(path) as image:
            sizes.add(image.size)
        if len(sizes) > 1 or min(image.size) > most:
            return False
    return True


def read_images(paths: list[Path], side: int | None, form: Mapping | None = None) -> np.ndarray:
    """`form` is how a pretrained encoder resizes them."""
    if form and not (side or _are_alike_and_small(paths, form["resized"])):
        side = form["resized"]
    mode, size, crops = "L", (side, side) if side else None, bool(form and form["crops"])
    for path in paths:
        with reading(path, "an image"), Image.open(path) as image:
            if not side and image.width * image.height > _MOST_PIXELS:
                raise FedAvgError(
                    f"{path} is {image.width}×{image.height}, which is too large to train on. Give "
                    "--image_size, such as 128."
                )
            if image.mode not in _GREY_MODES:
                mode = "RGB"
                break
    first = images.pixels(paths[0], mode, size, crops)
    require_memory(len(paths) * first.size, f"{len(paths):,} images (see --image_size)")
    x = np.empty((len(paths), *first.shape), np.uint8)
    for index, path in enumerate(paths):
        pixels = images.pixels(path, mode, size, crops)
        if pixels.shape != first.shape:
            raise FedAvgError(
                f"{path} is {pixels.shape[1]}×{pixels.shape[0]}, but {paths[0]} is "
                f"{first.shape[1]}×{first.shape[0]}. Give --image_size to resize them all."
            )
        x[index] = pixels
    return x


def read_image_folders(folder: Path, config: DataConfig) -> FederatedData:
    with reading(folder, "a folder of images"):
        train_root, test_root = splits.parts_of(folder)
        test_root = Path(config.test_dataset).expanduser() if config.test_dataset else test_root
        train, client = _files(train_root)
        test, client_test = _files(test_root) if test_root else ([], None)
    if not any(map(images.is_image, train)):
        raise FedAvgError(
            f"{folder} holds no data: expected CLIENT/CLASS/IMAGE, LEAF's train/*.json, plays as "
            ".txt, IDX files or CIFAR-10 batches. For tables, give --label_column."
        )
    if client is not None:
        roles = client_files.folder_roles(train_root, client.tolist())
        owners, parts = np.array([roles[name] for name in client]).T
        is_train, is_test = parts == client_files.TRAIN, parts == client_files.TEST
        if is_test.any() and not test:
            test, client_test = list(itertools.compress(train, is_test)), owners[is_test]
        train, client = list(itertools.compress(train, is_train)), owners[is_train]
    paths = train + test
    spellings: dict[str, Path] = {}
    for parent in dict.fromkeys(path.parent for path in paths):
        if (seen := spellings.setdefault(header_key(parent.name), parent)).name != parent.name:
            raise FedAvgError(f"Are {seen} and {parent} the same class? Name them alike.")
    x = read_images(paths, config.image_size, encoders.image_form(config))
    y, count = np.array([path.parent.name for path in paths]), len(train)
    if test:
        return assemble(
            str(folder), x[:count], y[:count], client, x[count:], y[count:], client_test
        )
    data = hold_out(assemble(str(folder), x, y, client), config)
    rows = sorted(data.test.in_memory().rows) if data.test else ()
    holders = ["all"] * len(paths) if client is None else client
    held = [HeldOut(str(paths[i].relative_to(folder)), None, None, holders[i]) for i in rows]
    return dataclasses.replace(data, held_out=held)
