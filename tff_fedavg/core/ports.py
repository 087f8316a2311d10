"""Connects the data's rows to a Keras model's inputs and outputs, by name where it has several."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tff_fedavg.core.internals import compiling
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.fields import EXACT_LIMIT, Field, same_layout

Values: TypeAlias = tf.Tensor | dict[str, tf.Tensor]
"""One tensor, or several by name."""


def input_fields(spec: DataSpec) -> Sequence[Field]:
    """A lone input is called `x`."""
    return spec.inputs or [Field("x", spec.input_shape)]


def split(rows: tf.Tensor, fields: Sequence[Field]) -> dict[str, tf.Tensor]:
    """`fields.unpack`, in a graph."""
    parts, tensors = tf.split(rows, [field.width for field in fields], 1), {}
    for field, part in zip(fields, parts, strict=True):
        if field.dtype == "int64":
            low, high = (tf.cast(half, tf.int64) for half in tf.split(part, 2, 1))
            part = high * EXACT_LIMIT + low
        tensors[field.name] = tf.reshape(part, [-1, *field.shape])
    return tensors


def join(values: Values) -> tf.Tensor:
    if not isinstance(values, Mapping):
        return values
    return tf.concat([tf.reshape(v, [-1, math.prod(v.shape[1:])]) for v in values.values()], 1)


def declared_inputs(model: Any) -> dict[str, Any]:
    """The model's symbolic inputs by name. A subclassed model states none."""
    inputs = getattr(model, "inputs", None) or []
    form = getattr(model, "input", None) if inputs else None
    return dict(form) if isinstance(form, Mapping) else {one.name: one for one in inputs}


def named_outputs(model: Any, outputs: Any) -> Values:
    """An output without an axis of its own, such as a dot product, is given one."""
    if isinstance(outputs, list | tuple):
        names = getattr(model, "output_names", None) or range(len(outputs))
        outputs = dict(zip(map(str, names), outputs, strict=True))
    tensors = dict(outputs) if isinstance(outputs, Mapping) else {"": outputs}
    if not all(hasattr(one, "shape") and len(one.shape) for one in tensors.values()):
        raise FedAvgError("The model must return tensors with a row for each example.")
    flat = [name for name, one in tensors.items() if tf.is_tensor(one) and len(one.shape) == 1]
    tensors |= {name: tf.expand_dims(tensors[name], 1) for name in flat}
    return tensors if len(tensors) > 1 else next(iter(tensors.values()))


def masks_of(outputs: Values) -> dict[str, tf.Tensor | None]:
    """Each output's Keras mask, if that lies along its leading axes. A lone one has no name."""
    masks = {}
    for name, output in (outputs if isinstance(outputs, Mapping) else {"": outputs}).items():
        mask = compiling.mask_of(output)
        rank = 0 if mask is None else mask.shape.rank
        fits = 0 < rank < output.shape.rank and mask.shape.is_compatible_with(output.shape[:rank])
        masks[name] = mask if fits else None
    return masks


def _call_shape(declared: Any, given: tuple[int, ...], label: str) -> tuple[int, ...]:
    shape = None if declared is None else tuple(declared.shape[1:])
    if shape is None or tf.TensorShape(shape).is_compatible_with(given):
        return given
    if None in shape or not same_layout(shape, given):
        raise FedAvgError(
            f"The model takes {label} of shape {shape}, but the data's have shape {given}."
        )
    return shape


class Inputs:
    """From `x` to what the model is called with."""

    def __init__(self, model: Any, spec: DataSpec) -> None:
        self._spec, self._declared = spec, declared_inputs(model)
        given = {field.name: field.shape for field in input_fields(spec)}
        self._is_dict = isinstance(getattr(model, "input", None) if self._declared else {}, Mapping)
        self._names = {name: name for name in self._declared or given}
        """The model's name for each of the data's."""
        if len(self._declared) == len(given) == 1:
            self._names = dict(zip(given, self._declared, strict=True))
        elif self._names.keys() != given.keys():
            found = ", ".join(f"x.{name}" for name in given) if spec.inputs else "one array x"
            raise FedAvgError(
                f"The model's inputs are {', '.join(self._declared)}, but the data has {found}. "
                "Several inputs go by name: x.NAME in an .npz file, or a dict in Python."
            )
        self._is_dict &= bool(self._declared or spec.inputs)
        self.shapes = {
            name: _call_shape(
                self._declared.get(own),
                given[name],
                f"inputs '{name}'" if spec.inputs else "inputs",
            )
            for name, own in self._names.items()
        }
        self.dtypes = {
            name: tf.as_dtype(self._declared[own].dtype)
            for name, own in self._names.items()
            if self._declared
        }
        if tf.string in self.dtypes.values():
            raise FedAvgError("The model takes text. Inputs must be numbers: give it ids.")

    def apart(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The features, and the examples' weights if the rows end in any."""
        if not (self._spec.is_weighted and tuple(x.shape[1:]) == self._spec.row_shape):
            return x, None
        return tf.reshape(x[:, :-1], [-1, *self._spec.input_shape]), x[:, -1]

    def arranged(self, values: Mapping[str, Any]) -> Any:
        """From the data's names to the form of the model's argument."""
        tensors = {own: values[name] for name, own in self._names.items()}
        if self._is_dict:
            return tensors
        return list(tensors.values()) if len(tensors) > 1 else next(iter(tensors.values()))

    def __call__(self, x: tf.Tensor) -> Any:
        x, _ = self.apart(tf.convert_to_tensor(x))
        parts = split(x, self._spec.inputs) if self._spec.inputs else {"x": x}
        shaped = {name: tf.reshape(parts[name], [-1, *self.shapes[name]]) for name in self._names}
        return self.arranged(
            {name: tf.cast(one, self.dtypes.get(name, one.dtype)) for name, one in shaped.items()}
        )
