"""The default models for windows of a table's rows: one forecasts, and one labels."""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.optimizers.proximal_adam import LINEAR, OUTPUT
from tff_fedavg.tasks import forecasting
from tflite_client.examples import DataSpec
from tflite_client.tables.options import header_key
from tflite_client.tables.preprocessing import Preprocessing

_UNITS, _FILTERS, _LIMIT = 64, 16, 5.0
keras: Any = tf.keras


def _others(x: Any, spec: DataSpec, count: int) -> Any:
    """The first `count` inputs of each row, less the time itself, which only ever grows."""
    table = Preprocessing.of(spec)
    time = header_key(table.options.time_column or "")
    names = [*(spec.feature_names or ()), *[""] * table.carried][:count]
    kept = [place for place, name in enumerate(names) if header_key(name) != time]
    if not kept:
        return None
    return keras.ops.clip(keras.ops.take(x, np.array(kept, np.int32), axis=2), -_LIMIT, _LIMIT)


def _paths(parts: list[Any], outputs: int, has_network: bool) -> Any:
    features = keras.layers.Concatenate()(parts) if parts[1:] else parts[0]
    linear = keras.layers.Dense(outputs, kernel_initializer="zeros", name=LINEAR)(features)
    if not has_network:
        return linear
    hidden = keras.layers.Dense(_UNITS, "relu")(keras.layers.Dense(_UNITS, "relu")(features))
    return linear + keras.layers.Dense(outputs, None, False, "zeros", name=OUTPUT)(hidden)


def _forecast(x: Any, spec: DataSpec, has_network: bool) -> Any:
    """It starts as the last value, and learns the change from it in the window's own unit."""
    ops, past = keras.ops, forecasting.past_of(x, spec)
    unit, last = forecasting.unit_of(past, spec), past[:, -1]
    shape = (past - ops.mean(past, 1, keepdims=True)) / ops.expand_dims(unit, 1)
    steps = [shape[:, 1:] - shape[:, :-1]] if x.shape[1] > 1 else []
    parts = [keras.layers.Flatten()(one) for one in (shape, *steps)]
    parts.append(ops.clip(last, -_LIMIT, _LIMIT))
    if (others := _others(x, spec, x.shape[2] - spec.num_classes)) is not None:
        parts += [others[:, -1], ops.mean(others, 1)]
    change = _paths(parts, spec.num_classes, has_network)
    return keras.layers.Add(name=forecasting.NAME)([last, unit * change])


def _label(x: Any, spec: DataSpec, has_network: bool) -> Any:
    """From each input's level and spread, and from short patterns wherever they lie."""
    ops, rows = keras.ops, _others(x, spec, x.shape[2])
    rows = x if rows is None else rows
    middle = ops.mean(rows, 1, keepdims=True)
    parts = [rows[:, -1], middle[:, 0], ops.mean(ops.abs(rows - middle), 1)]
    if x.shape[1] > 1:
        parts.append(ops.mean(ops.abs(rows[:, 1:] - rows[:, :-1]), 1))
    if x.shape[1] > 1 and has_network:
        patterns = keras.layers.Conv1D(_FILTERS, min(x.shape[1], 5), activation="relu")
        parts.append(keras.layers.GlobalAveragePooling1D()(patterns(rows - middle)))
    return _paths(parts, spec.num_classes, has_network)


def build(spec: DataSpec, has_network: bool) -> tf.keras.Model:
    x = keras.Input(spec.input_shape)
    outputs = (_forecast if spec.forecasts else _label)(x, spec, has_network)
    return keras.Model(x, outputs, name="series")
