"""Which operations of a forward pass are replaced, before its gradient is taken."""

import functools
import itertools

import tensorflow as tf

from tff_fedavg.core.graphs import Rule
from tff_fedavg.core.internals.tensorflow import copy_operation
from tff_fedavg.kernels import fourier, large_dense
from tff_fedavg.kernels.geometry import Geometry

_TINY_IMAGE = 4


def _as_one_product(images: tf.Tensor, kernel: tf.Tensor, shape: Geometry) -> tf.Tensor:
    """On so few pixels, oneDNN takes up to fifty times as long for the filter's gradient."""
    padded, (height, width) = tf.pad(images, [(0, 0), *shape.padding, (0, 0)]), shape.output
    taps = itertools.product(*map(range, shape.taps))
    patches = tf.concat([padded[:, i : i + height, j : j + width] for i, j in taps], 3)
    rows = tf.reshape(patches, [-1, patches.shape[3]])
    result = rows @ tf.reshape(kernel, [-1, shape.filters])
    return tf.reshape(result, [-1, height, width, shape.filters])


def _convolution(
    rows: float, operation: tf.Operation, images: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor | None:
    shape = Geometry.of(operation)
    if shape and max(shape.image) <= _TINY_IMAGE and shape.taps != (1, 1):
        return _as_one_product(images, kernel, shape)
    if shape and fourier.is_faster(shape):
        return fourier.convolve(images, kernel, shape, rows)
    return None


def pool_first(operation: tf.Operation, images: tf.Tensor) -> tf.Tensor | None:
    """A bias and a ReLU keep the order of values, so they can wait for the smaller image."""
    relu = images.op
    if relu.type != "Relu" or len(images.consumers()) > 1:
        return None
    (sums,) = relu.inputs
    has_bias = sums.op.type == "BiasAdd" and sums.op.get_attr("data_format") == b"NHWC"
    keeps_channels = operation.get_attr("ksize")[3] == operation.get_attr("strides")[3] == 1
    if not (has_bias and keeps_channels and operation.get_attr("data_format") == b"NHWC"):
        return tf.nn.relu(copy_operation(operation, [sums])[0])
    unbiased, bias = sums.op.inputs
    return tf.nn.relu(tf.nn.bias_add(copy_operation(operation, [unbiased])[0], bias))


def _product(operation: tf.Operation, rows: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor | None:
    return large_dense.product(rows, kernel) if large_dense.is_large(operation) else None


def for_batches_of(rows: float) -> dict[str, Rule]:
    rules: dict[str, Rule] = {
        "Conv2D": functools.partial(_convolution, rows),
        "MaxPool": pool_first,
    }
    # With many rows, the product takes far longer than a pass over its kernel.
    return rules | {"MatMul": _product} if rows <= 128 else rules
