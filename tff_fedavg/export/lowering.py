"""Rewrites TensorFlow's gradient operators, which TFLite has only through Flex, as builtins.

Each rule gets an operation and its inputs, whose shapes are static. A rule that returns None
leaves the operation as it is; the converter then takes it, or export refuses the layer.
"""

import itertools
import math
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tff_fedavg.core.graphs import Rule
from tff_fedavg.export import convolutions, equivalents, image_lowering, windows

Tensor: TypeAlias = tf.Tensor
Operation: TypeAlias = tf.Operation
_LARGEST = 2.0**126
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
# With more channels than its buffer holds, LiteRT's depthwise kernel loops for ever.
_MOST_DEPTHWISE_CHANNELS = 4832


def _where(condition: Tensor) -> Tensor:
    return tf.cast(condition, tf.float32)


def _is_positive(x: Tensor) -> Tensor:
    """As `_where(x > 0)`, in operators that XNNPACK has. A comparison would split its graph."""
    return tf.clip_by_value(x * _LARGEST, 0.0, 1.0)


@windows.where_supported
def _conv_filter_gradient(op: Operation, x: Tensor, _: Tensor, gradient: Tensor) -> Tensor | None:
    """A convolution of the input with the gradient, with batch and channel swapped."""
    shape = op.outputs[0].shape
    if (result := convolutions.filter_gradient(op, x, gradient)) is not None:
        return result
    if shape[2] != x.shape[3]:
        return None
    geometry = windows.axes(op, x.shape, shape[:2])
    result = tf.nn.conv2d(
        tf.transpose(windows.covered(x, geometry), [3, 1, 2, 0]),
        tf.transpose(gradient, [1, 2, 0, 3]),
        strides=[axis.dilation for axis in geometry],
        padding="VALID",
        dilations=[axis.stride for axis in geometry],
    )
    return tf.transpose(result, [1, 2, 0, 3])


@windows.where_supported
def _conv_input_gradient(
    op: Operation, _: Tensor, kernel: Tensor, gradient: Tensor
) -> Tensor | None:
    """TFLite's own TRANSPOSE_CONV serves, except with dilation."""
    if (result := convolutions.input_gradient(op, _flip(kernel), gradient)) is not None:
        return result
    if set(op.get_attr("dilations")) == {1}:
        return None
    geometry = windows.axes(op, op.outputs[0].shape, kernel.shape[:2])
    flipped = tf.transpose(_flip(kernel), [0, 1, 3, 2])
    padded = windows.for_input_gradient(gradient, geometry)
    return tf.nn.conv2d(padded, flipped, 1, "VALID", dilations=op.get_attr("dilations"))


def _flip(kernel: Tensor) -> Tensor:
    flat = tf.reshape(kernel, [kernel.shape[0] * kernel.shape[1], -1])
    return tf.reshape(tf.reverse(flat, [0]), kernel.shape)


def _depthwise(x: Tensor, kernel: Tensor, strides: list[int], dilations: list[int]) -> Tensor:
    channels, multiplier = kernel.shape[2:]
    if channels * multiplier > _MOST_DEPTHWISE_CHANNELS and channels > 1:
        halves = (slice(channels // 2), slice(channels // 2, None))
        return tf.concat(
            [_depthwise(x[..., h], kernel[:, :, h], strides, dilations) for h in halves], 3
        )
    return tf.raw_ops.DepthwiseConv2dNative(
        input=x,
        filter=kernel,
        strides=[1, *strides, 1],
        padding="VALID",
        dilations=[1, *dilations, 1],
    )


@windows.where_supported
def _depthwise_input_gradient(op: Operation, _: Tensor, kernel: Tensor, gradient: Tensor) -> Tensor:
    shape = op.outputs[0].shape
    geometry = windows.axes(op, shape, kernel.shape[:2])
    flipped = tf.reshape(_flip(kernel), [*kernel.shape[:2], -1, 1])
    padded = windows.for_input_gradient(gradient, geometry)
    result = _depthwise(padded, flipped, [1, 1], [axis.dilation for axis in geometry])
    return tf.reshape(tf.reduce_sum(tf.reshape(result, [-1, kernel.shape[3]]), 1), shape)


@windows.where_supported
def _depthwise_filter_gradient(op: Operation, x: Tensor, _: Tensor, gradient: Tensor) -> Tensor:
    """Each example's gradient is a depthwise convolution, with the batch folded into channels."""
    shape, batch = op.outputs[0].shape, x.shape[0]
    geometry = windows.axes(op, x.shape, shape[:2])
    x, gradient = (tf.transpose(t, [1, 2, 0, 3]) for t in (windows.covered(x, geometry), gradient))
    result = _depthwise(
        tf.reshape(x, [1, *x.shape[:2], -1]),
        tf.reshape(gradient, [*gradient.shape[:2], -1, shape[3]]),
        [axis.dilation for axis in geometry],
        [axis.stride for axis in geometry],
    )
    return tf.reshape(tf.reduce_sum(tf.reshape(result, [shape[0] * shape[1], batch, -1]), 1), shape)


@windows.where_supported
def _max_pool_gradient(op: Operation, x: Tensor, pooled: Tensor, gradient: Tensor) -> Tensor:
    """A window's gradient goes to its first maximum in row-major order, as in TensorFlow."""
    rows, columns = geometry = windows.axes(op, x.shape, op.get_attr("ksize")[1:3])
    x = windows.covered(x, geometry, float(np.finfo(np.float32).min))
    parts = {}
    for i, j in itertools.product(range(rows.kernel), range(columns.kernel)):
        seen = x[:, i : i + rows.span : rows.stride, j : j + columns.span : columns.stride]
        left = gradient * _is_positive(pooled - seen)
        parts[i, j], gradient = gradient - left, left
    # Places that lie a stride apart are summed at the pooled size, and then interleaved.
    spare = [(axis.kernel - 1) // axis.stride for axis in geometry]
    phases: list[tf.Tensor] = []
    for phase in itertools.product(range(rows.stride), range(columns.stride)):
        terms = [
            windows.pad(part, [(n, most - n) for n, most in zip(shifts, spare, strict=True)])
            for (i, j), part in parts.items()
            if (i % rows.stride, j % columns.stride) == phase
            and (shifts := (i // rows.stride, j // columns.stride))
        ]
        phases.append(sum(terms[1:], terms[0]) if terms else 0 * phases[0])
    batch, height, width, channels = phases[0].shape
    tiles = tf.reshape(tf.concat(phases, 3), [batch * height, width, rows.stride, -1])
    whole = [batch, height * rows.stride, width * columns.stride, channels]
    total = tf.reshape(tf.transpose(tiles, [0, 2, 1, 3]), whole)
    ends = (axis.size + axis.before - n for axis, n in zip(geometry, whole[1:], strict=False))
    return windows.pad(total, [(-axis.before, next(ends)) for axis in geometry])


@windows.where_supported
def _average_pool_gradient(op: Operation, _: Tensor, gradient: Tensor) -> Tensor:
    shape, kernel = op.outputs[0].shape, op.get_attr("ksize")[1:3]
    geometry = windows.axes(op, shape, kernel)
    counts = []  # Padding does not count towards an average.
    for axis in geometry:
        starts = np.arange(axis.outputs) * axis.stride - axis.before
        counts.append(np.minimum(starts + axis.kernel, axis.size) - np.maximum(starts, 0))
    shared = gradient / np.outer(*counts)[None, :, :, None].astype(np.float32)
    ones = tf.ones([*kernel, shape[3], 1])
    return _depthwise(windows.for_input_gradient(shared, geometry), ones, [1, 1], [1, 1])


def _response_norm(op: Operation, x: Tensor) -> tuple[Tensor, Tensor, np.ndarray]:
    """n = bias + αΣx², n^−β, and the matrix that sums over each channel's window."""
    radius, bias, alpha, beta = map(op.get_attr, ("depth_radius", "bias", "alpha", "beta"))
    places = np.arange(x.shape[3])
    band = (abs(places[:, None] - places) <= radius).astype(np.float32)
    norm = bias + alpha * ((x * x) @ band)
    root = tf.math.rsqrt(norm)  # POW takes ten times as long.
    return norm, {0.5: root, 0.75: root * tf.sqrt(root)}.get(beta, norm**-beta), band


def _response_normalisation_gradient(
    op: Operation, gradient: Tensor, x: Tensor, y: Tensor
) -> Tensor:
    """With y = x·n^−β: dx = g·n^−β − 2αβ·x·Σ(g·y/n)."""
    (norm, power, band), factor = _response_norm(op, x), op.get_attr("alpha") * op.get_attr("beta")
    return gradient * power - 2 * factor * x * ((gradient * y / norm) @ band)


def _slice_gradient(op: Operation, *inputs: Tensor) -> Tensor | None:
    """Finds where the slice came from by slicing the positions."""
    shape, begin, end, strides = (tf.get_static_value(tensor) for tensor in inputs[:4])
    if any(value is None for value in (shape, begin, end, strides)):
        return None
    masks = {name: op.get_attr(name) for name in op.node_def.attr if name.endswith("_mask")}
    with tf.init_scope():
        everything = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        places = tf.strided_slice(everything, begin, end, strides, **masks).numpy().ravel()
    first, last = (np.array(np.unravel_index(place, shape)) for place in places[[0, -1]])
    if (np.diff(places) > 0).all() and math.prod(last - first + 1) == len(places):
        block = tf.reshape(inputs[4], last - first + 1)
        return tf.pad(block, np.stack([first, shape - 1 - last], 1).astype(np.int32))
    scattered = tf.scatter_nd(places[:, None], tf.reshape(inputs[4], [-1]), [everything.size])
    return tf.reshape(scattered, shape)


def _segment_sum(op: Operation, values: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    """An embedding's gradient."""
    shape = op.outputs[0].shape
    rows = tf.reshape(values, [-1, math.prod(shape[1:])])
    places = tf.reshape(tf.cast(ids, tf.int32), [-1, 1])
    return tf.reshape(tf.scatter_nd(places, rows, [shape[0], rows.shape[1]]), shape)


def _half_sum_of_squares(op: Operation, x: Tensor) -> Tensor | None:
    """TFLite adds from left to right, which loses digits over a million terms. So rows go first."""
    if x.shape.rank < 2:
        return None
    rows = tf.reshape(x * x, [-1, x.shape[-1]])
    return tf.reduce_sum(tf.matmul(rows, tf.fill([x.shape[-1], 1], 0.5)))


def _sum(op: Operation, x: Tensor, axes: Tensor) -> Tensor | None:
    """Repeating's gradient sums over twice the axes, which can be more than XNNPACK takes."""
    if x.shape.rank <= 5 or (chosen := tf.get_static_value(axes)) is None:
        return None
    shape = x.shape.as_list()
    for axis in np.ravel(chosen) % len(shape):
        if shape[axis] > 1:
            x = tf.reduce_sum(tf.reshape(x, [math.prod(shape[:axis]), shape[axis], -1]), 1)
            shape[axis] = 1
    return tf.reshape(x, op.outputs[0].shape)


def _cross_entropy(op: Operation, logits: Tensor, labels: Tensor) -> list[Tensor]:
    """The loss and its derivative. A class number out of range gives NaN, as on a GPU."""
    if labels.dtype.is_integer:
        labels = tf.one_hot(tf.cast(labels, tf.int32), logits.shape[-1])
        labels /= tf.reduce_sum(labels, -1, keepdims=True)
    return [-tf.reduce_sum(labels * tf.nn.log_softmax(logits), -1), tf.nn.softmax(logits) - labels]


def _fixed_length(size: Tensor) -> Any:
    """`tf.math.bincount` takes min(maxlength, max(minlength, …)): a constant, if they agree."""
    if size.op.type != "Minimum" or size.op.inputs[1].op.type != "Maximum":
        return tf.get_static_value(size)
    most, least = (tf.get_static_value(t.op.inputs[0]) for t in (size, size.op.inputs[1]))
    return most if most == least else None


def _bincount(op: Operation, ids: Tensor, size: Tensor, weights: Tensor) -> Tensor | None:
    """A lookup's counts, or its multi-hot rows."""
    if (width := _fixed_length(op.inputs[1])) is None or weights.shape.num_elements():
        return None
    rows = tf.reshape(tf.cast(ids, tf.int32), [-1, ids.shape[-1]])
    places = tf.reshape(rows + int(width) * tf.range(rows.shape[0])[:, None], [-1, 1])
    counts = tf.scatter_nd(places, tf.ones(places.shape[0]), [rows.shape[0] * int(width)])
    counts = tf.minimum(counts, 1.0) if op.get_attr("binary_output") else counts
    return tf.cast(tf.reshape(counts, [*ids.shape[:-1], int(width)]), weights.dtype)


def _erf(x: Tensor) -> Tensor:
    """For GELU. Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7."""
    t = 1 / (1 + 0.3275911 * tf.abs(x))
    series = tf.math.polyval(
        [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0], t
    )
    return tf.sign(x) * (1 - series * tf.exp(-x * x))


RULES: dict[str, Rule] = {
    **image_lowering.RULES,
    "AvgPoolGrad": _average_pool_gradient,
    "Conv2D": convolutions.forward,
    "Conv2DBackpropFilter": _conv_filter_gradient,
    "Conv2DBackpropInput": _conv_input_gradient,
    "DepthwiseConv2dNativeBackpropFilter": _depthwise_filter_gradient,
    "DepthwiseConv2dNativeBackpropInput": _depthwise_input_gradient,
    "DenseBincount": _bincount,
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
    "L2Loss": _half_sum_of_squares,
    "LRN": lambda op, x: x * _response_norm(op, x)[1],
    "LRNGrad": _response_normalisation_gradient,
    "MaxPoolGrad": _max_pool_gradient,
    "StridedSliceGrad": _slice_gradient,
    "Sum": _sum,
    "UnsortedSegmentSum": _segment_sum,
    "EluGrad": lambda op, g, y: g * (tf.minimum(y, 0.0) + 1),
    "Erf": lambda op, x: _erf(x),
    "Erfc": lambda op, x: 1 - _erf(x),
    "LeakyReluGrad": lambda op, g, x: tf.where(x > 0, g, g * op.get_attr("alpha")),
    "ReluGrad": lambda op, g, x: g * _is_positive(x),
    "Relu6Grad": lambda op, g, x: g * _where((x > 0) & (x < 6)),
    "SeluGrad": lambda op, g, y: g * tf.where(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
    "SoftplusGrad": lambda op, g, x: g * tf.sigmoid(x),
    "SoftsignGrad": lambda op, g, x: g / tf.square(1 + tf.abs(x)),
}
RULES |= equivalents.rules(dict(RULES))
