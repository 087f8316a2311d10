"""Which operations of a forward pass are replaced, before its gradient is taken."""

import functools
import math

import numpy as np
import tensorflow as tf

from tff_fedavg.core.graphs import Rule
from tff_fedavg.core.internals.tensorflow import copy_operation
from tff_fedavg.kernels import fourier, large_dense
from tff_fedavg.kernels.geometry import Geometry

_TINY_IMAGE = 4


def _as_one_product(images: tf.Tensor, kernel: tf.Tensor, shape: Geometry) -> tf.Tensor:
    """On so few pixels, oneDNN takes up to fifty times as long for the filter's gradient, and
    spends most of a 1×1 convolution on reordering the filter."""
    if shape.taps != (1, 1):  # A product picks the patches: the gradient of slices is far slower.
        pixels = math.prod(shape.image)
        places = np.pad(np.arange(pixels).reshape(shape.image), shape.padding, constant_values=-1)
        windows = np.lib.stride_tricks.sliding_window_view(places, shape.taps).reshape(-1, 1)
        picks = np.float32(windows == np.arange(pixels))
        images = tf.matmul(picks, tf.reshape(images, [-1, pixels, shape.channels]))
    matrix = tf.reshape(kernel, [-1, shape.filters])
    result = tf.reshape(images, [-1, matrix.shape[0]]) @ matrix
    return tf.reshape(result, [-1, *shape.output, shape.filters])


def _convolution(
    rows: float, operation: tf.Operation, images: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor | None:
    shape = Geometry.of(operation)
    if shape and max(shape.image) <= _TINY_IMAGE:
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
