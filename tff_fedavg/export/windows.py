"""The geometry of sliding windows on NHWC tensors, in operators of at most four dimensions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tff_fedavg.core.graphs import Rule


class Axis(NamedTuple):
    """How a window slides along the height or the width."""

    size: int
    kernel: int
    stride: int
    dilation: int
    outputs: int
    before: int
    """The padding in front."""

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """From the first window's start to the last one's, inclusive."""
        return (self.outputs - 1) * self.stride + 1

    @property
    def after(self) -> int:
        """The padding behind. It is negative where the last inputs are in no window."""
        return self.span + self.reach - 1 - self.before - self.size


def axes(op: tf.Operation, input_shape: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    strides = op.get_attr("strides")[1:3]
    dilations = op.get_attr("dilations")[1:3] if "dilations" in op.node_def.attr else [1, 1]
    result = []
    for size, length, stride, dilation in zip(
        input_shape[1:3], kernel, strides, dilations, strict=True
    ):
        reach = (length - 1) * dilation + 1
        outputs = -(-(size if op.get_attr("padding") == b"SAME" else size - reach + 1) // stride)
        before = max((outputs - 1) * stride + reach - size, 0) // 2
        result.append(Axis(size, length, stride, dilation, outputs, before))
    return result


def is_supported(op: tf.Operation) -> bool:
    has_channels_last = op.get_attr("data_format") in (b"NHWC", b"NDHWC")
    return has_channels_last and op.get_attr("padding") != b"EXPLICIT"


def where_supported(rule: Rule) -> Rule:
    """It leaves any other operation as it is."""
    return lambda op, *inputs: rule(op, *inputs) if is_supported(op) else None


def pad(x: tf.Tensor, amounts: Sequence[tuple[int, int]], value: float = 0.0) -> tf.Tensor:
    """Pads the height and the width. A negative amount crops."""
    if any(amount > 0 for pair in amounts for amount in pair):
        padding = [(0, 0), *((max(a, 0), max(b, 0)) for a, b in amounts), (0, 0)]
        x = tf.pad(x, padding, constant_values=value)
    if any(amount < 0 for pair in amounts for amount in pair):
        rows, columns = (
            slice(max(-a, 0), size + min(b, 0))
            for size, (a, b) in zip(x.shape[1:3], amounts, strict=True)
        )
        x = x[:, rows, columns]
    return x


def covered(x: tf.Tensor, geometry: Sequence[Axis], value: float = 0.0) -> tf.Tensor:
    """Exactly the region that the windows cover, padding included."""
    return pad(x, [(axis.before, axis.after) for axis in geometry], value)


def spread(x: tf.Tensor, geometry: Sequence[Axis]) -> tf.Tensor:
    """Puts each window's value at the window's start, with zeros between."""
    for index, axis in enumerate(geometry, 1):
        if axis.stride > 1:
            shape = x.shape.as_list()
            inner = math.prod(shape[index + 1 :])
            x = tf.pad(tf.reshape(x, [-1, inner]), [(0, 0), (0, (axis.stride - 1) * inner)])
            shape[index] *= axis.stride
            x = tf.reshape(x, shape)
    return pad(x, [(0, 1 - axis.stride) for axis in geometry])


def for_input_gradient(gradient: tf.Tensor, geometry: Sequence[Axis]) -> tf.Tensor:
    """Prepares an output's gradient for a VALID convolution with the flipped filter."""
    amounts = [(axis.reach - 1 - axis.before, axis.reach - 1 - axis.after) for axis in geometry]
    return pad(spread(gradient, geometry), amounts)
