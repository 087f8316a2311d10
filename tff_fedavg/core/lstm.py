"""Keras's LSTM, rearranged so that a time step has one matrix product each way, not six in all.

The inputs' product and both kernels' gradients do not feed the next step, so they are taken for
all steps at once. On a small batch, those large products run much faster than many small ones.
Tensors here have time as their first axis, and Keras's order of gates.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedavg.core import fixed_lstm

_CACHE_LINE = 16  # Numbers.


def _spread(weights: tf.Tensor, units: int) -> tf.Tensor:
    """Adds idle columns to the gates where rows would lie a multiple of 2 kB apart. Such rows
    compete for the same few places in the cache, which can halve a product's speed."""
    if units % 128:
        return tf.convert_to_tensor(weights)
    return tf.concat([weights, tf.zeros([*weights.shape[:-1], _CACHE_LINE])], -1)


def _scan(
    step: Callable[..., tuple], length: tf.Tensor, carried: Sequence[tf.Tensor], kept: int
) -> list[tf.TensorArray]:
    """`step(index, *carried)` returns a place, new carried tensors and `kept` more to put there."""

    def body(index: tf.Tensor, carried: list[tf.Tensor], arrays: list[tf.TensorArray]) -> tuple:
        place, carried, values = step(index, *carried)
        arrays = [array.write(place, value) for array, value in zip(arrays, values, strict=True)]
        return index + 1, carried, arrays

    empty = [tf.TensorArray(tf.float32, length) for _ in range(kept)]
    _, _, arrays = tf.while_loop(
        lambda index, *_: index < length, body, (0, list(carried), empty), parallel_iterations=1
    )
    return arrays


@tf.custom_gradient
def _recur(driven: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """The outputs from a state of zeros. `driven` is the inputs' part of the gates' sums."""
    length, (units, width) = tf.shape(driven)[0], kernel.shape
    zeros = tf.zeros([tf.shape(driven)[1], units])
    idle = [width - 4 * units] if width > 4 * units else []

    def forward(time: tf.Tensor, output: tf.Tensor, cell: tf.Tensor) -> tuple:
        sums = driven[time] + output @ kernel
        enter, forget, candidate, leave, *_ = tf.split(sums, [units] * 4 + idle, 1)
        enter, forget, leave = map(tf.sigmoid, (enter, forget, leave))
        candidate = tf.tanh(candidate)
        new_cell = forget * cell + enter * candidate
        squashed = tf.tanh(new_cell)
        output = leave * squashed
        return time, [output, new_cell], [output, enter, forget, candidate, leave, cell, squashed]

    written, *remembered = _scan(forward, length, [zeros, zeros], 7)
    outputs = written.stack()

    def gradients(d_outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        d_outputs = tf.convert_to_tensor(d_outputs)
        transposed, d_idle = tf.transpose(kernel), [zeros[:, :count] for count in idle]

        def backward(index: tf.Tensor, d_output: tf.Tensor, d_cell: tf.Tensor) -> tuple:
            time = length - 1 - index
            enter, forget, candidate, leave, cell, squashed = (one.read(time) for one in remembered)
            d_output += d_outputs[time]
            d_cell += tf.raw_ops.TanhGrad(y=squashed, dy=d_output * leave)
            d_sums = tf.concat(
                [
                    tf.raw_ops.SigmoidGrad(y=enter, dy=d_cell * candidate),
                    tf.raw_ops.SigmoidGrad(y=forget, dy=d_cell * cell),
                    tf.raw_ops.TanhGrad(y=candidate, dy=d_cell * enter),
                    tf.raw_ops.SigmoidGrad(y=leave, dy=d_output * squashed),
                    *d_idle,
                ],
                1,
            )
            return time, [d_sums @ transposed, d_cell * forget], [d_sums]

        d_driven = _scan(backward, length, [zeros, zeros], 1)[0].stack()
        earlier, later = tf.reshape(outputs[:-1], [-1, units]), d_driven[1:]
        return d_driven, tf.matmul(earlier, tf.reshape(later, [-1, width]), transpose_a=True)

    return outputs, gradients


def outputs_of(layer: Any, inputs: tf.Tensor, is_fixed: bool = False) -> tf.Tensor:
    """For a layer with tanh, sigmoid and a bias, from a state of zeros and without a mask."""
    cell = layer.cell
    steps = tf.transpose(inputs[:, ::-1] if layer.go_backwards else inputs, [1, 0, 2])
    rows = tf.reshape(steps, [-1, cell.kernel.shape[0]])
    kernel, recurrent, bias = (
        tf.convert_to_tensor(weights) if is_fixed else _spread(weights, cell.units)
        for weights in (cell.kernel, cell.recurrent_kernel, cell.bias)
    )
    driven = tf.nn.bias_add(tf.matmul(rows, kernel), bias)
    driven = tf.reshape(driven, [tf.shape(steps)[0], tf.shape(steps)[1], bias.shape[0]])
    outputs = (fixed_lstm.recur if is_fixed else _recur)(driven, recurrent)
    outputs.set_shape([*steps.shape[:2], cell.units])
    return tf.transpose(outputs, [1, 0, 2]) if layer.return_sequences else outputs[-1]
