"""Data as arrays, in Python or in an .npz file."""

import dataclasses
import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.data import targets as labelling
from tff_fedavg.data.limits import require_memory
from tff_fedavg.data.population import ArrayPopulation, FederatedData
from tflite_client import fields, ragged
from tflite_client.datasets import archive_keys, arrays_in, names_in
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import WEIGHT, DataSpec, conform, with_weight_column
from tflite_client.fields import Field

_NPZ_KEYS = ("x", "y", "client", "x_test", "y_test", "client_test", WEIGHT, f"{WEIGHT}_test")
_LOGGER = logging.getLogger(__name__)


def _owners(ids: np.ndarray | None, count: int, source: str) -> np.ndarray | None:
    if ids is None:
        return None
    if ids.shape not in ((count,), (count, 1)):
        raise FedAvgError(f"{source}: {count} examples need as many client ids, not {ids.shape}.")
    ids = ids.ravel()
    if ids.dtype.kind in "fO":
        for index, value in enumerate(ids.tolist()):
            if value is None or value != value:
                raise FedAvgError(f"{source}: example {index} has no client id.")
    return labelling.as_text(ids) if ids.dtype.kind in "SO" else ids


def _is_ragged(given: Any) -> bool:
    return any(map(ragged.is_ragged, given.values() if isinstance(given, Mapping) else [given]))


def _padded(splits: list[Any], fill: int, source: str, marks_padding: bool = False) -> list[Any]:
    """All splits get one length. What is no sequences of unequal length stays as it is."""
    if isinstance(splits[0], Mapping):
        each = {
            k: _padded([one[k] for one in splits], fill, source, marks_padding) for k in splits[0]
        }
        return [{name: own[place] for name, own in each.items()} for place in range(len(splits))]
    if splits[0] is None or not any(map(ragged.is_ragged, splits)):
        return splits
    rows = [np.asarray(row) for split in splits for row in split]
    if marks_padding and any(r.ndim == 1 and r.dtype.kind in "iu" and not r.all() for r in rows):
        raise FedAvgError(f"{source}: 0 pads the shorter sequences, so number the tokens from 1.")
    return [ragged.padded(split, max(map(len, rows)), fill, source) for split in splits]


def assemble(
    source: str,
    x: Any,
    y: Any,
    client: np.ndarray | None = None,
    x_test: Any = None,
    y_test: Any = None,
    client_test: np.ndarray | None = None,
    weights: Any = None,
    weights_test: Any = None,
    *,
    num_classes: int | None = None,
    class_names: tuple[str, ...] | None = None,
    targets: str | None = None,
) -> FederatedData:
    """Checks arrays and groups them by client. Each `x` and `y` may be several arrays by name."""
    if targets != "inputs" and (x_test is None) != (y_test is None):
        raise FedAvgError(f"{source}: x_test and y_test must be given together.")
    sources, inputs = (source, f"{source} (test data)"), None
    xs, ys = ([x], [y]) if x_test is None else ([x, x_test], [y, y_test])
    if is_padded := any(map(_is_ragged, xs)):
        is_classes = targets in (None, "classes")
        xs, ys = _padded(xs, 0, source, marks_padding=True), _padded(ys, -is_classes, source)
    if isinstance(x := xs[0], Mapping):
        inputs = tuple(Field.of(name, x[name]) for name in sorted(x))
    for split, (one, name) in enumerate(zip(xs, sources, strict=False)):
        if inputs or isinstance(one, Mapping):
            xs[split] = fields.pack(one if isinstance(one, Mapping) else {}, inputs, "x", name)
    if len({one.dtype == np.uint8 for one in xs}) > 1:
        raise FedAvgError(
            f"{source}: x is {x.dtype} and x_test is {x_test.dtype}, so only one of them "
            "would be divided by 255."
        )
    blank = DataSpec(xs[0].shape[1:], num_classes or 0, class_names=class_names, inputs=inputs)
    spec, ys = labelling.read(blank, xs, ys, sources, targets)
    splits, is_weighted = [], weights is not None or weights_test is not None
    each = zip(xs, ys, (client, client_test), (weights, weights_test), sources, strict=False)
    for one, labels, ids, own, name in each:
        one = conform(one, labels, spec, name)[0]
        one = with_weight_column(one, own, name) if is_weighted else one
        splits.append(ArrayPopulation.grouped(one, labels, _owners(ids, len(one), name)))
    spec = dataclasses.replace(spec, is_weighted=is_weighted, is_padded=is_padded)
    return FederatedData(splits[0], splits[1] if splits[1:] else None, spec, client is not None)


def read_npz(path: Path, test_alone: bool = False, targets: str | None = None) -> FederatedData:
    with reading(path, "an .npz file"):
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(entry.file_size for entry in archive.infolist()), path)
            keys = archive_keys(names := names_in(archive))
            known = arrays_in(
                archive, {k: n for k, n in keys.items() if k.split(".")[0] in _NPZ_KEYS}
            )
        found = {key: fields.from_archive(known, key) for key in _NPZ_KEYS}
        if test_alone and found["x"] is None and found["x_test"] is not None:
            return assemble(str(path), found["x_test"], found["y_test"], targets=targets)
        if found["x"] is None or (found["y"] is None and targets != "inputs"):
            raise FedAvgError(f"{path} must hold the arrays x and y, but holds {names}.")
        if unknown := sorted(keys[key] for key in keys.keys() - known.keys()):
            if weights := [name for name in unknown if "weight" in name.lower()]:
                raise FedAvgError(
                    f"{path} holds {weights[0]}. Name the examples' weights {WEIGHT}. For classes "
                    "see --class_weights."
                )
            _LOGGER.warning("%s: ignoring %s; the names are %s.", path, unknown, _NPZ_KEYS)
        return assemble(str(path), *found.values(), targets=targets)  # type: ignore[arg-type]
