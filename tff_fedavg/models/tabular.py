"""The default model for tables: a linear path, plus a small network on piecewise-linear bins.

The bins (Gorishniy et al., 2022) let it find thresholds, as trees do. They are fixed stock layers,
so the saved model needs no code of ours, and a device no more preprocessing.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
import tensorflow as tf

from tff_fedavg.models import embedded_columns, series
from tff_fedavg.optimizers.proximal_adam import LINEAR, OUTPUT, SELECTING, WORDS
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.tables.columns import Number
from tflite_client.tables.moments import BINS
from tflite_client.tables.preprocessing import DENSE, Preprocessing

_LIMIT, _UNITS = 5.0, 64
_FEWEST_BINS, _MOST_BINS, _MOST_VALUES = 256, 1024, 2e7
_USUAL_ROWS = 2000
layers = tf.keras.layers
ops: Any = getattr(tf.keras, "ops", None)


def _edges(column: Number, bins: int) -> np.ndarray:
    """In deviations from the mean. Without quantiles, those of a normal or a log-normal column."""
    if quantiles := column.quantiles:
        places = np.linspace(0, len(quantiles) - 1, bins + 1).round().astype(int)
        return np.array(quantiles)[np.unique(places)]
    normal = 1.25 * scipy.special.ndtri(np.linspace(0.005, 0.995, bins + 1))
    if not 0.01 < (ratio := (column.mean or 0) / (column.scale or 1)) < 100:
        return normal
    spread = math.sqrt(math.log1p(ratio**-2))
    return ratio * np.expm1(spread * normal - spread**2 / 2)


def _numbers(table: Preprocessing) -> dict[int, Number]:
    """By their places among the inputs."""
    starts = np.cumsum([0, *(len(column.feature_names()) for column in table.columns)]).tolist()
    return {at: c for at, c in zip(starts, table.columns, strict=False) if isinstance(c, Number)}


def _bounded(x: Any, table: Preprocessing) -> Any:
    """An outlier counts as five deviations. A column that has no scale is taken on a log scale."""
    is_raw = np.zeros(x.shape[1], bool)
    is_raw[[at for at, column in _numbers(table).items() if not column.scale]] = True
    clipped = layers.Rescaling(1.0, -_LIMIT)(
        layers.ReLU(2 * _LIMIT)(layers.Rescaling(1.0, _LIMIT)(x))
    )
    if not is_raw.any():
        return clipped
    math_ops = ops or tf.math
    logs = math_ops.sign(x) * math_ops.log(math_ops.abs(x) + 1)
    parts = ((clipped, ~is_raw), (logs, is_raw))
    return layers.Add()([layers.Rescaling((1.0 * mask).tolist())(one) for one, mask in parts])


def _binned(x: Any, table: Preprocessing, height: float) -> list[Any]:
    """Each rises from 0 to `height` across its bin, and is about centred."""
    numbers = {at: column for at, column in _numbers(table).items() if column.scale}
    room = np.clip(_MOST_VALUES / (table.fitted_rows or _USUAL_ROWS), _FEWEST_BINS, _MOST_BINS)
    bins, found = min(BINS, int(room) // max(len(numbers), 1)), []
    for at, column in numbers.items() if bins > 1 else ():
        if (count := len(edges := _edges(column, bins)) - 1) > 1:
            means = 1 - (np.arange(count) + 0.5) / count
            found.append([[at] * count, edges[:-1], np.diff(edges), means])
    if not found:
        return []
    places, starts, widths, means = map(np.concatenate, zip(*found, strict=True))
    repeated = (ops.take if ops else tf.gather)(x, places.astype(np.int32), axis=1)
    ramps = layers.Rescaling((1 / widths).tolist(), (-starts / widths).tolist())(repeated)
    return [layers.Rescaling(height, (-height * means).tolist())(layers.ReLU(1.0)(ramps))]


def _network(x: Any, bounded: Any, table: Preprocessing, spec: DataSpec, outputs: int) -> Any:
    is_regression = spec.targets == "numbers"
    inputs = [bounded, *_binned(x, table, 0.25 if is_regression else 0.5)]
    hidden = layers.Concatenate()(inputs) if inputs[1:] else bounded
    # Dropout stops it learning rows by heart, which it can where there are few rows to an input.
    crowding = hidden.shape[1] * table.design_effect / (table.fitted_rows or _USUAL_ROWS)
    rate = min(0.2 * crowding, 0.15) if is_regression else min(crowding, 0.3)
    if rate >= 0.025:
        hidden = layers.Dropout(round(rate, 2))(hidden)
    hidden = layers.Dense(_UNITS, "relu", name=SELECTING)(hidden)
    hidden = layers.Dense(_UNITS, "relu")(hidden)
    return layers.Dense(outputs, None, False, "zeros", name=OUTPUT)(hidden)


def build(spec: DataSpec, has_network: bool = True) -> tf.keras.Model:
    """Text and columns of many categories have a weight for each word or category, and output."""
    if not spec.preprocessing:
        raise FedAvgError("--model=tabular is for tables. For arrays and images, try --model=2nn.")
    if spec.horizon is not None:
        return series.build(spec, has_network)
    # For survival, one score moves the odds of every interval alike.
    table, outputs = Preprocessing.of(spec), 1 if spec.survival_times else spec.num_classes
    shapes = spec.model_input_shape if spec.inputs else {DENSE: spec.input_shape}
    inputs = {name: tf.keras.Input(shape, name=name) for name, shape in shapes.items()}
    paths, vectors = [], embedded_columns.encoded(spec, inputs)
    for place, column in enumerate(table.columns):
        fields = column.fields(place)
        shares: Any = inputs[fields[1].name] if fields else None
        if place in vectors:
            linear = layers.Dense(outputs, None, False, "zeros", name=f"{LINEAR}_{place}")
            paths.append(linear(vectors[place]))
        elif fields:
            name = f"{WORDS if column.kind == 'text' else LINEAR}_{place}"
            weights = layers.Embedding(fields[0].categories, outputs, "zeros", name=name)
            paths.append(layers.Dot(1)([shares, weights(inputs[fields[0].name])]))
    if (x := inputs.get(DENSE)) is None:  # The linear path still has the bias.
        bounded = layers.Rescaling(0.0)(vectors.get(place, shares)[:, :1])
    else:
        bounded = _bounded(x, table)
        paths += [_network(x, bounded, table, spec, outputs)] if has_network else []
    paths.append(layers.Dense(outputs, kernel_initializer="zeros", name=LINEAR)(bounded))
    total = layers.Add()(paths) if paths[1:] else paths[0]
    if spec.survival_times:
        usual = tf.keras.initializers.Constant(-math.log(spec.num_classes))
        baseline = layers.Dense(spec.num_classes, None, True, "zeros", usual, name="baseline")
        total = layers.Add()([total, baseline(layers.Rescaling(0.0)(total))])
    return tf.keras.Model(inputs if spec.inputs else x, total, name="tabular")


MODELS: dict[str, Callable[[DataSpec], tf.keras.Model]] = {
    "tabular": build,
    "tabular_linear": functools.partial(build, has_network=False),
}
