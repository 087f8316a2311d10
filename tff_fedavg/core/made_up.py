"""Made-up inputs, for trying a model where no data is at hand.

Ids span each one's own table, and some sequences end in padding. Numbers from 0 to 1 would all be
the id 0, which proves nothing.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.core.ports import input_fields
from tflite_client.examples import DataSpec
from tflite_client.fields import pack

_FIRST_MARK = 2**20


def _arrays(values: np.ndarray, spec: DataSpec) -> dict[str, np.ndarray]:
    """Views of a matrix that has a column for each value of each input."""
    ends = np.cumsum([math.prod(field.shape) for field in input_fields(spec)])
    parts = zip(input_fields(spec), np.split(values, ends[:-1], 1), strict=True)
    return {field.name: part.reshape(-1, *field.shape) for field, part in parts}


def _as_x(arrays: dict[str, np.ndarray], spec: DataSpec) -> np.ndarray:
    return pack(arrays, spec.inputs, "x", "The data") if spec.inputs else arrays["x"].astype("f4")


def _lookups(function: Any) -> list[tuple[tf.Tensor, int]]:
    """Each tensor of ids that follows from the values of `x` alone, and how many ids there are."""
    x, *weights = (tensor.op for tensor in function.inputs)
    found, of_x, of_weights = [], {x}, set(weights)
    for op in function.graph.get_operations():
        read = {tensor.op for tensor in op.inputs}
        if op.type in ("GatherV2", "OneHot"):
            is_gather = op.type == "GatherV2"
            ids, stated = op.inputs[is_gather], tf.get_static_value(op.inputs[1 + is_gather])
            count = op.inputs[0].shape[int(stated)] if is_gather and stated is not None else stated
            if count and ids.op in of_x and ids.op not in of_weights:
                found.append((ids, int(count)))
        for known in (
            (of_x, of_weights) if op.type not in ("Shape", "ZerosLike", "OnesLike") else ()
        ):
            if read & known:
                known.add(op)
    return found


def _id_counts(function: Any, spec: DataSpec, width: int) -> tuple[np.ndarray, float]:
    """For each column that is an id, its table's size; and the least of the other tables' sizes.

    Each column is given a mark of its own, which shows up in the ids that are made of it.
    """
    counts, least = np.full(width, np.inf), np.inf
    if not (lookups := _lookups(function)):
        return counts, least

    def within_table(op: tf.Operation, table: tf.Tensor, ids: tf.Tensor, axis: Any) -> tf.Tensor:
        inside = tf.clip_by_value(ids, 0, tf.shape(table, ids.dtype)[axis] - 1)
        return tf.gather(table, inside, axis=axis, batch_dims=op.get_attr("batch_dims"))

    def ids_of(x: tf.Tensor) -> list[tf.Tensor]:
        given = {function.inputs[0].name: x}
        captures = function.graph.captures
        given |= {inner.name: tf.convert_to_tensor(outer) for outer, inner in captures}
        return graphs.rebuild([ids for ids, _ in lookups], given, {"GatherV2": within_table})

    traced = graphs.trace(ids_of, [tf.TensorSpec([1, *spec.input_shape])])
    with tf.device("CPU"):
        blank, marked = (
            [one.numpy().ravel().astype(np.int64) for one in traced(_as_x(_arrays(v, spec), spec))]
            for v in (np.zeros((1, width)), _FIRST_MARK + np.arange(width)[None])
        )
    for (_, count), offsets, ids in zip(lookups, blank, marked, strict=True):
        columns = ids - offsets - _FIRST_MARK if ids.shape == offsets.shape else np.zeros(0, int)
        if (is_mark := (columns >= 0) & (columns < width)).any():
            np.minimum.at(counts, columns[is_mark], count - offsets[is_mark])
        else:
            least = min(least, count)
    return counts, least


class MadeUpInputs:
    def __init__(self, model: Any) -> None:
        """`model` is a `PureModel`."""
        layers, self._spec = model.keras.layers, model.spec
        widths = [math.prod(field.shape) for field in input_fields(model.spec)]
        counts, least = _id_counts(model.traced(training=True), model.spec, sum(widths))
        tables = [one for one in model.layers if isinstance(one, layers.Embedding)]
        if np.isinf(counts).all():  # Arithmetic or a loop hides which column goes where.
            least = min([least, *(table.input_dim for table in tables)])
        is_whole = np.repeat(
            [
                field.dtype == "int64"
                or model.inputs.dtypes.get(field.name, tf.float32).is_integer
                or (not model.spec.inputs and bool(tables) and np.isinf(counts).all())
                for field in input_fields(model.spec)
            ],
            widths,
        )
        self._is_unplaced = is_whole & np.isinf(counts)
        self._counts = np.where(self._is_unplaced, 2 if np.isinf(least) else least, counts)
        lookups = [one for one in model.layers if isinstance(one, layers.IntegerLookup)]
        self._vocabulary = [int(key) for one in lookups for key in one.get_vocabulary()]
        self._first_id = int(any(table.mask_zero for table in tables))
        maskings = [one.mask_value for one in model.layers if isinstance(one, layers.Masking)]
        self._padding = next(iter(maskings), 0.0 if self._first_id else None)

    def __call__(self, count: int, seed: int) -> np.ndarray:
        random, is_id = np.random.default_rng(seed), np.isfinite(self._counts)
        values = random.random((count, len(is_id)), np.float32).astype(np.float64)
        first = np.minimum(self._first_id, self._counts[is_id] - 1)
        values[:, is_id] = first + np.floor(values[:, is_id] * (self._counts[is_id] - first))
        if self._vocabulary:
            known = [key for key in self._vocabulary if key >= 0]
            values[:, self._is_unplaced] = random.choice(known, (count, self._is_unplaced.sum()))
        arrays = _arrays(values, self._spec)
        for array in arrays.values() if self._padding is not None else ():
            if array.ndim > 1:
                array[1::2, -(-array.shape[1] * 2 // 3) :] = self._padding
        return _as_x(arrays, self._spec)
