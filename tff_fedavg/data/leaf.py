"""LEAF's JSON folders (Caldas et al., 2018): train/ and test/, plain or gzipped."""

import dataclasses
import gzip
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.data import characters, emnist, image_folders, tables
from tff_fedavg.data.arrays import assemble
from tff_fedavg.data.limits import require_memory
from tff_fedavg.data.population import Examples, FederatedData
from tflite_client import images
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import PADDING
from tflite_client.tables.text_files import MAX_TEXT_BYTES, require_text_size

Split = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Features, labels and each example's user."""
_TWEET_FIELDS = 5
_FACE_SIZE = 84
_LOGGER = logging.getLogger(__name__)


def _files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("[!.]*.json"), *folder.glob("[!.]*.json.gz")])


def is_leaf(folder: Path) -> bool:
    return bool(_files(folder / "train"))


def _load(path: Path) -> Any:
    require_text_size(path, path.stat().st_size)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    require_text_size(path, len(content))
    return json.loads(content)


def _examples(x: list[Any], y: list[Any]) -> Examples:
    if isinstance(x[0], str) and images.is_image(Path(x[0])):  # CelebA names its files.
        return np.array(x), np.array(y)
    if not isinstance(x[0], str):
        return np.array(x, np.float32), np.array(y)
    if not all(isinstance(label, str) and len(label) == 1 for label in y):
        raise ValueError("text inputs need the next character as their label")
    codes = np.array([characters.encode(text) for text in x], np.int16)
    labels = np.full(codes.shape, PADDING)
    labels[:, -1] = characters.encode("".join(y))
    return codes, labels


def _records(folder: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each user's place, for messages, with their id and their `x` and `y`."""
    for path in _files(folder):
        with reading(path, "LEAF's JSON"):
            content = _load(path)
            records = content["user_data"]
            stated = dict(zip(content["users"], content.get("num_samples", ()), strict=False))
            if {str(user) for user in content["users"]} != set(records):
                raise ValueError("its `users` and `user_data` name different users")
        miscounted = 0
        for user, record in records.items():
            with reading(place := f"user {user} of {path}", "LEAF's JSON"):
                if (count := len(record["x"])) != len(record["y"]):
                    raise ValueError(f"it has {count} inputs and {len(record['y'])} labels")
            miscounted += stated.get(user, count) != count
            if count:
                yield place, user, record
            else:
                _LOGGER.info("Leaving out %s, who has no examples.", place)
        if miscounted:  # As in LEAF's own Shakespeare.
            _LOGGER.warning(
                "%s: `num_samples` is wrong for %d users. Every example is read.", path, miscounted
            )


def text_columns(folder: Path) -> dict[str, list[Any]]:
    """Sent140, as a table. Its inputs are a tweet's id, date, query, user and text."""
    rows = [
        (user, tweet[_TWEET_FIELDS - 1], label)
        for _, user, record in _records(folder)
        for tweet, label in zip(record["x"], record["y"], strict=True)
    ]
    return dict(zip(("user", "text", "label"), map(list, zip(*rows, strict=True)), strict=False))


class _TweetsFound(Exception):
    pass


def _read_split(folder: Path) -> Split | None:
    users: dict[str, list[Examples]] = {}
    size = 0
    for place, user, record in _records(folder):
        first = record["x"][0]
        if isinstance(first, list) and len(first) >= _TWEET_FIELDS and isinstance(first[4], str):
            raise _TweetsFound
        with reading(place, "LEAF's JSON"):
            users.setdefault(user, []).append(_examples(record["x"], record["y"]))
        size += users[user][-1][0].nbytes
        require_memory(size, folder)
    if not users:
        return None
    parts = [part for own in users.values() for part in own]
    with reading(folder, "LEAF's JSON"):
        x, y = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return x, y, np.repeat(list(users), [sum(len(y) for _, y in own) for own in users.values()])


def _is_emnist(x: np.ndarray, y: np.ndarray) -> bool:
    is_image = x.shape[1:] == (784,) and x.min() >= 0 and x.max() <= 1
    return is_image and y.dtype.kind == "i" and y.max() < 62 and x.mean() > 0.5


def _faces(folder: Path, names: np.ndarray, side: int) -> np.ndarray:
    places = [
        folder / "raw/img_align_celeba",
        folder / "img_align_celeba",
        folder / "images",
        folder,
    ]
    found = next((place for place in places if (place / Path(names[0]).name).is_file()), None)
    if found is None:
        raise FedAvgError(f"{folder} names images such as {names[0]}. Put them in {places[0]}.")
    return image_folders.read_images([found / Path(name).name for name in names], side)


def read_leaf(folder: Path, emnist_classes: int, config: DataConfig | None = None) -> FederatedData:
    config = config or DataConfig()
    try:
        train, test = _read_split(folder / "train"), _read_split(folder / "test")
    except _TweetsFound:
        named = dataclasses.replace(
            config, label_column="label", client_column="user", text_columns="text"
        )
        tweets = config.test_dataset or text_columns(folder / "test") or None
        return tables.read_table(text_columns(folder / "train"), named, tweets)
    if train is None:
        raise FedAvgError(f"{folder / 'train'} holds no examples.")
    splits = [train, test] if test else [train]
    names = None
    if train[0].dtype.kind == "U":
        splits = [
            (_faces(folder, x, config.image_size or _FACE_SIZE), y, users) for x, y, users in splits
        ]
    elif _is_emnist(train[0], train[1]):
        _LOGGER.info("Reading %d classes of EMNIST, with the background at 0.", emnist_classes)
        names = emnist.spec(emnist_classes).class_names
        if emnist_classes == 10:
            splits = [(x[y < 10], y[y < 10], users[y < 10]) for x, y, users in splits]
        splits = [(emnist.ink_high(x), y, users) for x, y, users in splits]
    elif train[0].dtype == np.int16:
        names = characters.VOCABULARY
    arrays = [array for split in splits for array in split]
    return assemble(str(folder), *arrays, class_names=names)
