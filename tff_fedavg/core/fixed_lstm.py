"""lstm.py's recurrence for a device: in fixed shapes, with only the recurrent product in its loops.

Within a loop the units come before the batch. The kernel is then on the left of the product, where
XNNPACK need not pack it anew at each step.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_fedavg.core.fixed_loop import Tensors, backwards, loop, zeros


def _gates(sums: tf.Tensor, axis: int) -> Tensors:
    enter, forget, candidate, leave = tf.split(sums, 4, axis)
    return [tf.sigmoid(enter), tf.sigmoid(forget), tf.tanh(candidate), tf.sigmoid(leave)]


def _turned(tensor: tf.Tensor) -> tf.Tensor:
    return tf.transpose(tensor, [0, 2, 1])


@tf.custom_gradient
def recur(driven: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """The outputs from a state of zeros. `driven` is the inputs' part of the gates' sums."""
    (_, batch, width), units, transposed = driven.shape, kernel.shape[0], tf.transpose(kernel)
    nothing, both = zeros([units, batch], tf.float32, driven), [tf.TensorSpec([units, batch])] * 2

    def forward(before: Tensors, now: Tensors) -> tuple[Tensors, Tensors]:
        enter, forget, candidate, leave = _gates(now[0] + transposed @ before[0], 0)
        cell = forget * before[1] + enter * candidate
        return (state := [leave * tf.tanh(cell), cell]), state

    outputs, cells = map(_turned, loop(forward, [nothing] * 2, [_turned(driven)], both)[1])

    def gradients(d_outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        earlier, last_cells = (
            tf.pad(one[:-1], [(1, 0), (0, 0), (0, 0)]) for one in (outputs, cells)
        )
        earlier, squashed = tf.reshape(earlier, [-1, units]), tf.tanh(cells)
        enter, forget, candidate, leave = _gates(
            driven + tf.reshape(earlier @ kernel, driven.shape), 2
        )
        slopes = [
            candidate * enter * (1 - enter),
            last_cells * forget * (1 - forget),
            enter * (1 - candidate * candidate),
            squashed * leave * (1 - leave),
        ]
        slope = tf.concat(slopes, 2)

        def backward(later: Tensors, now: Tensors) -> tuple[Tensors, Tensors]:
            d_output = later[0] + now[0]
            d_cell = later[1] + d_output * now[1]
            d_sums = tf.concat([d_cell, d_cell, d_cell, d_output], 0) * now[3]
            return [kernel @ d_sums, d_cell * now[2]], [d_output, d_cell]

        series = tf.convert_to_tensor(d_outputs), leave * (1 - squashed * squashed), forget, slope
        found = loop(backward, [nothing] * 2, [backwards(_turned(one)) for one in series], both)[1]
        d_output, d_cell = (_turned(backwards(one)) for one in found)
        d_driven = tf.concat([d_cell, d_cell, d_cell, d_output], 2) * slope
        return d_driven, tf.transpose(earlier) @ tf.reshape(d_driven, [-1, width])

    return outputs, gradients
