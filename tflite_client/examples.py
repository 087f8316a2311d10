"""What examples look like, and the checks that the simulator and devices both apply to them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflite_client import fields as named
from tflite_client import ragged, survival
from tflite_client.errors import FedAvgError
from tflite_client.fields import Arrays, Field, same_layout
from tflite_client.windows import Windows
from tflite_client.wire.protocol import from_known_keys

PADDING = -1
"""The label of a position in a sequence that counts in neither loss nor accuracy."""
TASK_HINT = (
    "For other targets give --task=regression, multilabel or compiled; in Python, also "
    "DataConfig(targets=…)."
)
WEIGHT = "sample_weight"
_FIELDS_OF_VERSION_1 = 7
_SOURCE = "The data's description"


def with_tuples(message: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: tuple(value) if isinstance(value, list) and name != "required" else value
        for name, value in message.items()
    }


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """One example's form. It is saved with a run and in a bundle's manifest.

    Where `feature_mean` is set, the model expects (raw − feature_mean) / feature_scale.
    """

    input_shape: tuple[int, ...]
    num_classes: int
    label_shape: tuple[int, ...] = ()
    class_names: tuple[str, ...] | None = None
    feature_names: tuple[str, ...] | None = None
    feature_mean: tuple[float, ...] | None = None
    feature_scale: tuple[float, ...] | None = None
    targets: str = "classes"
    """Or `numbers` or `multilabel`, which are float32 of `label_shape`; or `inputs`, where the
    model reconstructs `x`. For these, `num_classes` is how many outputs a model should have."""
    inputs: tuple[Field, ...] | None = None
    """Several inputs by name, which lie side by side in a row of `input_shape`."""
    outputs: tuple[Field, ...] | None = None
    """Likewise for the targets."""
    target_names: tuple[str, ...] | None = None
    """One for each number of a flat row of targets."""
    target_mean: tuple[float, ...] | None = None
    target_scale: tuple[float, ...] | None = None
    """Of numbers that are far from unit size. They stay in the user's units all the same."""
    is_weighted: bool = False
    """Whether a stored row of `x` is flat, and ends in the example's weight."""
    is_padded: bool = False
    """Whether shorter sequences end in zeros, which the model masks."""
    survival_times: tuple[float, ...] | None = None
    """Where `targets` is `survival`: the end of each interval that the model has a hazard for."""
    horizon: int | None = None
    """For windows of a table's rows: how many rows after a window's last its label lies."""
    encoder: Mapping[str, Any] | None = dataclasses.field(default=None, hash=False)
    """The pretrained one under the model: its name, revision and hash, and how it is used."""
    preprocessing: Mapping[str, Any] | None = dataclasses.field(
        default=None, compare=False, repr=False
    )
    """For a table, how its raw rows become `x` and `y`. It is stored beside the other fields."""

    @property
    def label_dtype(self) -> str:
        return "int32" if self.targets in ("classes", "inputs") else "float32"

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one example in `x`."""
        return (math.prod(self.input_shape) + 1,) if self.is_weighted else self.input_shape

    @property
    def forecasts(self) -> bool:
        return bool(self.horizon) and self.targets == "numbers"

    @property
    def is_embedded(self) -> bool:
        """Whether layers of ours turn the inputs into one row of numbers for the user's model."""
        return bool(self.encoder) or any(field.categories for field in self.inputs or ())

    @property
    def model_input_shape(self) -> Any:
        """What a model's function is given."""
        return {f.name: f.shape for f in self.inputs} if self.inputs else self.input_shape

    def to_json(self) -> dict[str, Any]:
        """Fields that version 1 of a bundle lacks are left out while they have their defaults."""
        values, later = dataclasses.asdict(self), dataclasses.fields(self)[_FIELDS_OF_VERSION_1:]
        unused = {field.name for field in later if values[field.name] == field.default}
        return {
            name: value for name, value in values.items() if name not in {*unused, "preprocessing"}
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], preprocessing: Any = None) -> "DataSpec":
        values = with_tuples(fields) | {"preprocessing": preprocessing}
        for name in ("inputs", "outputs"):
            if values.get(name):
                values[name] = tuple(
                    from_known_keys(Field, with_tuples(one), _SOURCE) for one in values[name]
                )
        return from_known_keys(cls, values, _SOURCE)

    def standardise(self, raw: np.ndarray) -> np.ndarray:
        """A table's raw columns, scaled as they were in training."""
        if self.feature_mean is None or self.feature_scale is None:
            return np.asarray(raw)
        centred = np.asarray(raw, np.float64) - np.array(self.feature_mean)
        return (centred / np.array(self.feature_scale)).astype(np.float32)


def with_survival_times(spec: DataSpec) -> DataSpec:
    mean, deviation = (spec.target_mean or (1,))[0], (spec.target_scale or (1,))[0]
    times = survival.interval_ends(mean, deviation)
    return dataclasses.replace(spec, num_classes=len(times), survival_times=times)


def as_features(x: np.ndarray) -> np.ndarray:
    """Model inputs as float32: uint8 is divided by 255, other numbers keep their values."""
    if x.dtype == np.uint8:
        features = x.astype(np.float32, order="C")  # Faster than a division that converts.
        return np.divide(features, np.float32(255), out=features)
    return np.ascontiguousarray(x, np.float32)


def check_features(x: np.ndarray | Windows, source: str) -> None:
    x = x.rows if isinstance(x, Windows) else x
    if x.dtype.kind not in "fiub" or x.ndim < 2 or 0 in x.shape[1:]:
        raise FedAvgError(
            f"{source}: x must hold one array of numbers per example, but is {x.dtype} {x.shape}."
        )
    if x.dtype.kind == "f" and x.size:
        limit = np.finfo(np.float32).max
        if not (-limit <= x.min() and x.max() <= limit):
            example = np.argwhere(~(np.abs(x) <= limit))[0][0]
            raise FedAvgError(f"{source}: example {example} of x holds NaN or infinity.")


def check_examples(
    x: np.ndarray, y: np.ndarray, source: str, num_classes: int = 2**31 - 1
) -> np.ndarray:
    """Checks features and labels, and returns the labels as int32."""
    check_features(x, source)
    if y.ndim == 0 or len(x) != len(y):
        raise FedAvgError(f"{source}: x has {len(x)} examples, but y has shape {y.shape}.")
    if y.ndim > 1 and y.shape[-1] == 1:
        y = y[..., 0]
    if y.dtype.kind not in "fiub" or (y.dtype.kind == "f" and (y != y.round()).any()):
        raise FedAvgError(
            f"{source}: y must hold whole class numbers, one per example, step or pixel. "
            + TASK_HINT
        )
    wrong = (y < (PADDING if y.ndim > 1 else 0)) | (y >= num_classes)
    if wrong.any():
        allowed = "from 0" if num_classes == 2**31 - 1 else f"from 0 to {num_classes - 1}"
        raise FedAvgError(
            f"{source}: example {np.argwhere(wrong)[0][0]} has the label {y[wrong][0]}; "
            f"labels run {allowed}. {TASK_HINT}"
        )
    return y.astype(np.int32, copy=False)


def check_numbers(
    x: np.ndarray, y: np.ndarray, source: str, multilabel: bool = False
) -> np.ndarray:
    """Checks features and numeric targets, and returns the targets as float32 rows."""
    check_features(x, source)
    if y.dtype.kind not in "fiub" or not y.ndim or len(x) != len(y) or 0 in y.shape[1:]:
        raise FedAvgError(
            f"{source}: y must hold numbers for each of {len(x)} examples, not {y.dtype} {y.shape}."
        )
    if len(wrong := np.argwhere(~(np.abs(y) <= np.finfo(np.float32).max))):
        raise FedAvgError(f"{source}: example {wrong[0][0]} of y holds NaN or infinity.")
    if multilabel and len(wrong := np.argwhere((y != 0) & (y != 1))):
        raise FedAvgError(
            f"{source}: example {wrong[0][0]} has the label {y[tuple(wrong[0])]}, but for "
            "--task=multilabel each must be 0 or 1."
        )
    return (y if y.ndim > 1 else y[:, None]).astype(np.float32)


def is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind not in "fiub":
        return False
    return bool(((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all())


def weighted(x: Any, weights: Any = None) -> Any:
    """Weights travel with the features, by name."""
    if weights is None:
        return x
    return {**(x if isinstance(x, Mapping) else {"x": x}), WEIGHT: weights}


def with_weight_column(x: np.ndarray, weights: Any, source: str) -> np.ndarray:
    """Rows of a spec that `is_weighted`. Without `weights`, each counts once."""
    weights = np.ones(len(x)) if weights is None else np.asarray(weights)
    if weights.dtype.kind not in "fiub" or weights.shape not in ((len(x),), (len(x), 1)):
        raise FedAvgError(f"{source}: {WEIGHT} needs a number for each of {len(x)} examples.")
    if len(wrong := np.flatnonzero(~((weights >= 0) & (weights < 1e38)))):
        raise FedAvgError(f"{source}: example {wrong[0]} has the weight {weights.flat[wrong[0]]}.")
    flat = as_features(x).reshape(len(x), math.prod(x.shape[1:]))
    return np.column_stack([flat, weights.astype(np.float32)])


def conform_features(x: Any, spec: DataSpec, source: str) -> Any:
    if isinstance(x, Windows) and x.shape[1:] == spec.input_shape:
        return x
    if isinstance(x, Mapping) and WEIGHT in x and not spec.is_weighted:
        raise FedAvgError(f"{source} has a {WEIGHT}, and the model was made without weights.")
    if not spec.is_weighted:
        return _in_shape(x, spec, source)
    if not isinstance(x, Mapping):
        if getattr(x, "shape", ())[1:] == spec.row_shape:
            return with_weight_column(x[:, :-1], x[:, -1], source)
        x = {"x": x}
    given = {name: one for name, one in x.items() if name != WEIGHT}
    is_lone_array = given.keys() == {"x"} and [field.name for field in spec.inputs or ()] != ["x"]
    features = _in_shape(given["x"] if is_lone_array else given, spec, source)
    return with_weight_column(features, x.get(WEIGHT), source)


def _in_shape(x: Any, spec: DataSpec, source: str) -> np.ndarray:
    if isinstance(x, Mapping):
        if spec.is_padded:
            lengths = {field.name: field.shape[0] for field in spec.inputs or () if field.shape}
            x = {n: ragged.padded(one, lengths.get(n), source=source) for n, one in x.items()}
        x = named.pack(x, spec.inputs, "x", source)
    elif spec.is_padded and not spec.inputs:
        x = ragged.padded(x, spec.input_shape[0], source=source)
    elif ragged.is_ragged(x):
        raise FedAvgError(f"{source}: the examples differ in length, and the model's do not.")
    check_features(x := np.asarray(x), source)
    if not same_layout(x.shape[1:], spec.input_shape):
        wanted = [f"x.{field.name}" for field in spec.inputs] if spec.inputs else spec.input_shape
        raise FedAvgError(f"{source}: examples have shape {x.shape[1:]}, but {wanted} is expected.")
    return x.reshape(len(x), *spec.input_shape)


def _class_numbers(y: np.ndarray, classes: tuple[str, ...], source: str) -> np.ndarray:
    from tflite_client.tables import cells, labels

    names = list(map(cells.as_text, y.ravel().tolist()))
    if ((numbers := labels.class_numbers(names, classes)) < 0).any():
        raise FedAvgError(f"{source}: {labels.unknown_class(names[numbers.argmin()], classes)}.")
    return numbers.reshape(y.shape)


def conform(
    x: Arrays, y: Arrays | None, spec: DataSpec, source: str
) -> tuple[np.ndarray, np.ndarray]:
    """Checks examples against a spec, and returns them in its shapes."""
    x = conform_features(x, spec, source)
    if spec.targets == "inputs":
        return x, np.zeros((len(x), *spec.label_shape), np.int32)
    if y is None:
        raise FedAvgError(f"{source} has no labels y.")
    if spec.is_padded and spec.label_shape[:1] == spec.input_shape[:1] and spec.label_shape[0] > 1:
        fill = PADDING if spec.targets == "classes" else 0
        y = y if isinstance(y, Mapping) else ragged.padded(y, spec.label_shape[0], fill, source)
    y = named.pack(y, spec.outputs, "y", source) if isinstance(y, Mapping) else np.asarray(y)
    if spec.targets == "classes":
        if y.dtype.kind in "USO" and spec.class_names:
            y = _class_numbers(y, spec.class_names, source)
        if not spec.label_shape and y.shape[1:] == (spec.num_classes,) and is_one_hot(y):
            y = y.argmax(1)
        y = check_examples(x, y, source, spec.num_classes)
    else:
        y = check_numbers(x, y, source, spec.targets == "multilabel")
        if same_layout(y.shape[1:], spec.label_shape):
            y = y.reshape(len(y), *spec.label_shape)
        if spec.targets == "survival":
            survival.check(y, source)
    if y.shape[1:] != spec.label_shape:
        raise FedAvgError(
            f"{source}: labels have shape {y.shape[1:]}, but {spec.label_shape} is expected."
        )
    return x, y
