"""Examples for a model that exists: from a table, an .npz file, images or arrays."""

import dataclasses
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tflite_client import fields, images
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import DataSpec, conform, conform_features
from tflite_client.tables.cells import as_text
from tflite_client.tables.grids import is_columns
from tflite_client.tables.preprocessing import Preprocessing

_KERAS_NAMES = {"x_train": "x", "y_train": "y", "client_train": "client"}
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """A path or a DataFrame, and how its spelling differs from that of the model's own data."""

    content: Any
    label_column: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    read_other: "Callable[[Any, DataSpec], Examples | None] | None" = None
    """For the formats that only tff_fedavg reads. It gives None for the rest."""

    @classmethod
    def of(cls, content: Any) -> "Source":
        return content if isinstance(content, cls) else cls(content)

    def spelling(self) -> dict[str, Any]:
        """What it changes of a table's options."""
        labels = (self.label_column,) if self.label_column else None
        given = {"header": self.header, "decimal": self.decimal, "date_order": self.date_order}
        return {k: v for k, v in {**given, "label_columns": labels}.items() if v is not None}


class Examples(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    """Empty unless labels were asked for."""
    owners: list[str] | None = None
    files: list[str] | None = None

    def of_client(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Its own, if the data names it among others. Else all."""
        if name not in (self.owners or ()) or len(set(self.owners or ())) == 1:
            return self.x, self.y
        own = np.array(self.owners) == name
        _LOGGER.info("Using the %d of %d examples that belong to '%s'.", own.sum(), len(own), name)
        return self.x[own], self.y[own]


def archive_keys(names: list[str]) -> dict[str, str]:
    """Our name for each of an .npz file's arrays. Keras's `x_train` is `x`."""
    keys: dict[str, str] = {}
    for name in names:
        head, dot, rest = name.partition(".")
        key = _KERAS_NAMES.get(head.lower(), head.lower()) + dot + rest
        if keys.setdefault(key, name) != name:
            raise FedAvgError(f"The file holds both {keys[key]} and {name}. Keep one.")
    return keys


def read_archive(path: Path, prefer_test: bool = False) -> tuple[Any, Any, Any]:
    """Its x, y and client."""
    with reading(path, "an .npz file"), np.load(path) as file:
        keys = archive_keys(file.files)
        heads = {key.partition(".")[0] for key in keys}
        end = "_test" if "x_test" in heads and (prefer_test or "x" not in heads) else ""
        if {"x", "x_test"} <= heads:
            _LOGGER.info("%s holds x and x_test. Reading x%s.", path, end)
        wanted = [name + end for name in ("x", "y", "client")]
        arrays = {key: file[name] for key, name in keys.items() if key.partition(".")[0] in wanted}
        x, y, client = (fields.from_archive(arrays, key) for key in wanted)
        if x is None:
            raise KeyError("x")
    return x, y, client


def check_prepared(x: np.ndarray, spec: DataSpec, source: str) -> None:
    """Arrays count as scaled already. Refuses those that are plainly in the table's own units."""
    if not spec.feature_mean or spec.inputs or not len(x):
        return
    given, scaled = np.asarray(x, np.float64), spec.standardise(x)
    sizes = [np.median(np.abs(one), 0) for one in (given, scaled)]
    fits = [
        (size < 3) & (one.std(0) > 0.2) & (one.std(0) < 5)
        for size, one in zip(sizes, (given, scaled), strict=True)
    ]
    only_raw, only_prepared = fits[1] & ~fits[0], fits[0] & ~fits[1]
    is_far = (sizes[0] > 15) & (sizes[1] < 4)
    if is_far.any() or (len(x) >= 10 and only_raw.sum() > max(only_prepared.sum(), x.shape[1] / 3)):
        place = int((is_far if is_far.any() else only_raw).argmax())
        middle = np.median(given[:, place])
        name = (spec.feature_names or range(x.shape[1]))[place]
        raise FedAvgError(
            f"{source} is in the table's own units: '{name}' is near {middle:g}, "
            "but arrays count as scaled already. Give the table itself, or scale them with the "
            "bundle's `spec.standardise`."
        )


def _from_arrays(x: Any, y: Any, spec: DataSpec, labelled: bool, source: str) -> Examples:
    x, y = (
        conform(x, y, spec, source)
        if labelled
        else (conform_features(x, spec, source), np.zeros(0))
    )
    check_prepared(x, spec, source)
    return Examples(x, y)


def _from_images(path: Path, spec: DataSpec, labelled: bool) -> Examples:
    shape = (*spec.input_shape, 1)[:3] if len(spec.input_shape) == 2 else spec.input_shape
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise FedAvgError(
            f"The model takes arrays of shape {spec.input_shape}. Give {path} as .npz."
        )
    with reading(path, "a folder of images"):
        paths = list(images.all_images(path))
    if not paths:
        raise FedAvgError(f"{path} holds no images, and the model takes images.")
    x = np.array(
        [images.pixels(one, "L" if shape[2] == 1 else "RGB", (shape[1], shape[0])) for one in paths]
    )
    named = dataclasses.replace(
        spec, class_names=spec.class_names or tuple(map(str, range(spec.num_classes)))
    )
    y = np.array([one.absolute().parent.name for one in paths])
    parts = [one.relative_to(path).parts for one in paths]
    owners = [one[0] for one in parts] if {len(one) for one in parts} == {3} else None
    files = ["/".join(one) or path.name for one in parts]
    return _from_arrays(x, y, named, labelled, str(path))._replace(owners=owners, files=files)


def read_examples(
    given: Any, spec: DataSpec, labelled: bool = True, prefer_test: bool = False
) -> Examples:
    """`given` is a `Source`, what one holds, an array, or a pair of `x` and `y`."""
    source = Source.of(given)
    content = source.content
    if source.read_other and (found := source.read_other(content, spec)):
        return found
    is_path = isinstance(content, str | os.PathLike)
    path = Path(content).expanduser() if is_path else Path()
    if is_path and not path.exists():
        raise FedAvgError(f"{path} does not exist.")
    if is_path and path.suffix.lower() == ".npz":
        x, y, ids = read_archive(path, prefer_test)
        examples = _from_arrays(x, y, spec, labelled, str(path))
        is_owned = ids is not None and np.size(ids) == len(examples.x)
        owners = (
            [as_text(i) if isinstance(i, bytes) else str(i) for i in ids.ravel().tolist()]
            if is_owned
            else None
        )
        return examples._replace(owners=owners)
    is_tabular = bool(spec.preprocessing or spec.feature_names)
    if is_path and not is_tabular:
        return _from_images(path, spec, labelled)
    if not (is_path or (is_tabular and is_columns(content))):
        x, y = content if isinstance(content, tuple) or labelled else (content, None)
        return _from_arrays(
            x if isinstance(x, Mapping) else np.asarray(x), y, spec, labelled, "The data"
        )
    preprocessing = Preprocessing.of(spec).with_options(**source.spelling())
    rows = preprocessing.read(path if is_path else content, labelled)
    y = preprocessing.labels(rows) if labelled else np.zeros(0)
    files = (
        [sheet.table.path.name for sheet, _ in rows.places()] if is_path and path.is_dir() else None
    )
    return Examples(preprocessing.features(rows), y, rows.owners(strict=labelled), files)
