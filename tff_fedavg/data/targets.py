"""Reads `y` as the task needs it: as classes, numbers, or labels that are on or off."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tff_fedavg.data.limits import MAX_CLASSES
from tff_fedavg.data.population import FederatedData
from tflite_client import fields
from tflite_client.errors import FedAvgError
from tflite_client.examples import (
    TASK_HINT,
    DataSpec,
    check_examples,
    check_numbers,
    conform,
    is_one_hot,
    with_survival_times,
)
from tflite_client.fields import Field

Splits = list[np.ndarray]
_FEW_CLASSES = 20
_LOGGER = logging.getLogger(__name__)


def as_text(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)


def is_quantity(values: np.ndarray) -> bool:
    """Whether numbers look measured or counted. Classes are few, or are numbered without gaps."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _FEW_CLASSES:
        return False
    is_numbering = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    return not is_numbering or np.mean(counts == 1) > 0.5


def _number_labels(splits: Splits, source: str) -> tuple[Splits, tuple[str, ...] | None]:
    """Maps text labels to classes, in sorted order."""
    if splits[0].dtype.kind not in "USO":
        return splits, None
    for index, value in enumerate(v for split in splits for v in split.ravel().tolist()):
        if not isinstance(value, str | bytes) or not value:
            raise FedAvgError(f"{source}: the label of example {index} is {value!r}, not text.")
    splits = [as_text(split) for split in splits]
    names = np.unique(np.concatenate([split.ravel() for split in splits]))
    return [np.searchsorted(names, split) for split in splits], tuple(names.tolist())


def _may_be_steps(x: np.ndarray, y: np.ndarray) -> bool:
    """A sequence of 0s and 1s, one for each step of `x`, can look one-hot."""
    return x.shape[1:2] == y.shape[1:] and (x.ndim > 2 or x.dtype.kind in "iu")


def _classes(
    spec: DataSpec, xs: Splits, ys: Splits, sources: Sequence[str], wanted: str | None
) -> tuple[DataSpec, Splits]:
    stated, least = spec.num_classes, len(spec.class_names or ())
    looks_one_hot = all(map(is_one_hot, ys)) and len({y.shape[1] for y in ys}) == 1
    if wanted == "one_hot" and not looks_one_hot:
        raise FedAvgError(f"{sources[0]}: for --targets=one_hot, each row of y needs a single 1.")
    if wanted == "one_hot" or (not wanted and looks_one_hot and not _may_be_steps(xs[0], ys[0])):
        least, ys = ys[0].shape[1], [y.argmax(1) for y in ys]
    ys, text_names = _number_labels(ys, sources[0])
    ys = [check_examples(*one, stated or MAX_CLASSES) for one in zip(xs, ys, sources, strict=False)]
    highest = max(int(y.max(initial=1)) for y in ys)
    return dataclasses.replace(
        spec,
        num_classes=stated or max(least, highest + 1),
        label_shape=ys[0].shape[1:],
        class_names=text_names or spec.class_names,
    ), ys


def _numbers(
    spec: DataSpec, xs: Splits, ys: list[Any], sources: Sequence[str], wanted: str
) -> tuple[DataSpec, Splits]:
    first, outputs, names = ys[0], None, None
    if isinstance(first, Mapping):
        outputs = tuple(Field(name, first[name].shape[1:]) for name in sorted(first))
        first = fields.pack(first, outputs, "y", sources[0])
        names = tuple(
            field.name + f"_{place}" * (field.width > 1)
            for field in outputs
            for place in range(min(field.width, _FEW_CLASSES + 1))
        )
    shape = check_numbers(xs[0], first, sources[0]).shape[1:]
    spec = dataclasses.replace(
        spec,
        num_classes=spec.num_classes or outputs_for(first, wanted) or math.prod(shape),
        label_shape=shape,
        targets=wanted if wanted in ("multilabel", "survival") else "numbers",
        outputs=outputs,
        target_names=names if len(names or ()) == shape[0] else None,
    )
    return spec, [conform(x, y, spec, name)[1] for x, y, name in zip(xs, ys, sources, strict=False)]


def outputs_for(y: np.ndarray, wanted: str) -> int | None:
    """A compiled model may be a classifier, which needs an output for each class."""
    if wanted != "any" or not y.size or y.size != len(y) or (y != np.round(y)).any():
        return None
    highest = int(y.max())
    is_classes = y.min() >= 0 and highest < 2 * len(np.unique(y)) + 2 and not is_quantity(y)
    return max(highest + 1, 2) if is_classes else None


def read(
    spec: DataSpec, xs: Splits, ys: list[Any], sources: Sequence[str], wanted: str | None
) -> tuple[DataSpec, Splits]:
    """Completes a spec of the inputs. `wanted` is --targets, and the lists are of the splits."""
    if wanted == "inputs":
        return _for_reconstruction(spec, xs, ys, sources)
    is_text = getattr(ys[0], "dtype", np.dtype("f")).kind in "USO"
    if wanted in ("numbers", "multilabel", "survival") or (wanted == "any" and not is_text):
        return _numbers(spec, xs, ys, sources, wanted)
    if any(isinstance(y, Mapping) for y in ys):
        raise FedAvgError(
            f"{sources[0]} has several targets, and a classifier has one. {TASK_HINT}"
        )
    return _classes(spec, xs, ys, sources, wanted)


def _for_reconstruction(
    spec: DataSpec, xs: Splits, ys: list[Any], sources: Sequence[str]
) -> tuple[DataSpec, Splits]:
    """Classes are kept, since a partition may go by them."""
    if all(getattr(y, "ndim", 0) == 1 and y.dtype.kind in "iuUS" for y in ys):
        return _classes(spec, xs, ys, sources, "classes")
    if ys[0] is not None and not np.array_equal(ys[0], xs[0]):
        _LOGGER.warning(
            "%s: a reconstruction does not use y. To predict y from x, as a denoiser does, give "
            "--task=regression.",
            sources[0],
        )
    return dataclasses.replace(spec, num_classes=2), [np.zeros(len(x), np.int32) for x in xs]


def for_task(data: FederatedData, wanted: str | None, scale: bool) -> FederatedData:
    """What follows from the training examples, whichever reader gave them."""
    spec = data.spec
    if wanted == "inputs":
        spec = dataclasses.replace(
            spec, targets=wanted, num_classes=math.prod(spec.input_shape), class_names=None
        )
    elif wanted not in (None, "any", "one_hot", spec.targets):
        raise FedAvgError(f"The labels of this dataset are {spec.targets}, not {wanted}.")
    elif spec.targets == "survival" and not spec.preprocessing:
        train = data.train.in_memory()
        times = train.y[train.rows, 0].astype(np.float64)
        spec = with_survival_times(
            dataclasses.replace(spec, **size_of_times(times.mean(), times.std()))
        )
    elif spec.targets == "numbers" and scale and not spec.preprocessing:
        train = data.train.in_memory()
        axis = 0 if len(spec.label_shape) == 1 and spec.label_shape[0] <= 1000 else None
        y = train.y[train.rows].astype(np.float64)
        spec = dataclasses.replace(spec, **size_of(np.ravel(y.mean(axis)), np.ravel(y.std(axis))))
    return dataclasses.replace(data, spec=spec)


def size_of_times(mean: float, deviation: float) -> dict[str, Any]:
    """Of survival's times. The event has no size."""
    return {"target_mean": (float(mean), 0.0), "target_scale": (float(deviation) or 1.0, 1.0)}


def size_of(mean: np.ndarray, deviation: np.ndarray) -> dict[str, Any]:
    """Targets that are near unit size already are left alone."""
    deviation = np.where(deviation > 1e-6 * np.abs(mean), deviation, 1.0)
    if ((np.abs(mean) <= 1) & (deviation >= 0.2) & (deviation <= 1.5)).all():
        return {}
    centre, scale = (tuple(a.astype(np.float32).tolist()) for a in (mean, deviation))
    return {"target_mean": centre, "target_scale": scale}
