"""A loop over time whose tensors all have fixed shapes, as TFLite needs. It has no gradient."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

Tensors = list[tf.Tensor]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""From the carried tensors and one time's inputs to new carried tensors and that time's outputs."""
_LONGEST_PLAIN_LOOP = 48


def specs(carried: Tensors, inputs: Tensors) -> list[tf.TensorSpec]:
    specs = [tf.TensorSpec(one.shape, one.dtype) for one in carried]
    return specs + [tf.TensorSpec(one.shape[1:], one.dtype) for one in inputs]


def zeros(shape: Sequence[int], dtype: tf.DType, anchor: tf.Tensor) -> tf.Tensor:
    """They depend on `anchor` in form, or the converter would write them into the file."""
    never = tf.cast(tf.reshape(anchor, [-1])[:1], tf.float32) > math.inf
    return tf.fill(shape, tf.cast(never[0], dtype))


def backwards(series: tf.Tensor) -> tf.Tensor:
    return tf.gather(series, tf.range(series.shape[0] - 1, -1, -1))


def _plain_loop(
    step: Step, carried: Tensors, inputs: Tensors, outputs: Sequence[tf.TensorSpec], steps: Any
) -> tuple[Tensors, Tensors]:
    """Each output is pushed onto the end of a queue that is as long as the inputs."""
    length = inputs[0].shape[0]

    def body(time: tf.Tensor, carried: Tensors, queues: Tensors) -> tuple:
        carried, values = step(carried, [tf.gather(one, time) for one in inputs])
        pairs = zip(queues, values, strict=True)
        queues = [tf.concat([q[1:], tf.reshape(value, [1, -1])], 0) for q, value in pairs]
        return time + 1, list(carried), queues

    empty = [zeros([length, math.prod(one.shape)], one.dtype, inputs[0]) for one in outputs]
    _, carried, queues = tf.while_loop(lambda time, *_: time < steps, body, (0, carried, empty))
    pairs = zip(queues, outputs, strict=True)
    return carried, [tf.reshape(queue, [length, *one.shape]) for queue, one in pairs]


def loop(
    step: Step, carried: Tensors, inputs: Tensors, outputs: Sequence[tf.TensorSpec]
) -> tuple[Tensors, Tensors]:
    """TFLite copies a queue at each step. In blocks, that costs T^1.5 and not T²."""
    length = inputs[0].shape[0]
    if length == 1:
        carried, values = step(carried, [one[0] for one in inputs])
        return carried, [tf.expand_dims(value, 0) for value in values]
    if length <= _LONGEST_PLAIN_LOOP:
        return _plain_loop(step, carried, inputs, outputs, length)
    size, shapes = math.isqrt(length), [one.shape[1:] for one in inputs]
    lengths = [min(size, length - first) for first in range(0, length, size)]
    spare = size - lengths[-1]

    def block(carried: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        parts = [tf.reshape(rows[index], [size, *shape]) for index, shape in enumerate(shapes)]
        return _plain_loop(step, carried, parts, outputs, rows[-1])

    rows = [tf.pad(tf.reshape(one, [length, -1]), [(0, spare), (0, 0)]) for one in inputs]
    blocks = [*(tf.reshape(one, [len(lengths), -1]) for one in rows), tf.constant(lengths)]
    wider = [tf.TensorSpec([size, *one.shape], one.dtype) for one in outputs]
    carried, values = _plain_loop(block, carried, blocks, wider, len(lengths))
    # A short last block has its outputs at the end of its queue.
    filled = [time + spare * (time >= length - lengths[-1]) for time in range(length)]
    values = [tf.reshape(value, [length + spare, *value.shape[2:]]) for value in values]
    return carried, [tf.gather(value, filled) if spare else value for value in values]
