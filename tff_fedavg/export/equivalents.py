"""Operators that TFLite lacks or cannot differentiate, said in terms of ones that it can.

Each is written once, forwards. Its gradients are those of the equivalent.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.core.graphs import Rule
from tff_fedavg.export import windows

Equivalent = Callable[..., tf.Tensor]
"""From an operation, or that of one of its gradients, and the forward inputs to the output."""


def _conv2d(x: tf.Tensor, kernel: tf.Tensor, **options: Any) -> tf.Tensor:
    groups = x.shape[-1] // kernel.shape[2]
    if groups == 1:
        return tf.nn.conv2d(x, kernel, **options)
    pairs = zip(tf.split(x, groups, 3), tf.split(kernel, groups, 3), strict=True)
    return tf.concat([tf.nn.conv2d(*pair, **options) for pair in pairs], 3)


def _grouped(op: tf.Operation, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    strides, dilations, padding = map(op.get_attr, ("strides", "dilations", "padding"))
    return _conv2d(x, kernel, strides=strides, dilations=dilations, padding=padding.decode())


def _mixed(x: tf.Tensor, axis: int, matrix: np.ndarray) -> tf.Tensor:
    """Each new place along the axis is a row of `matrix` times the old ones."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    lines = tf.transpose(tf.reshape(x, [math.prod(before), x.shape[axis], -1]), [0, 2, 1])
    mixed = tf.matmul(
        tf.reshape(lines, [-1, x.shape[axis]]), matrix.astype(np.float32), transpose_b=True
    )
    mixed = tf.transpose(tf.reshape(mixed, [math.prod(before), -1, len(matrix)]), [0, 2, 1])
    return tf.reshape(mixed, [*before, len(matrix), *after])


def _conv3d(op: tf.Operation, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A convolution in two dimensions for each of the kernel's planes."""
    strides, dilations, padding = map(op.get_attr, ("strides", "dilations", "padding"))
    depth, _ = windows.axes(op, x.shape, kernel.shape[:2])
    starts = np.arange(depth.outputs) * depth.stride - depth.before
    options = {"strides": strides[2:4], "dilations": dilations[2:4], "padding": padding.decode()}
    planes = tf.split(tf.reshape(kernel, [-1, *kernel.shape[2:]]), kernel.shape[0])
    parts = []
    for index, plane in enumerate(planes):
        chosen = (starts + index * depth.dilation)[:, None] == np.arange(depth.size)
        parts.append(
            _conv2d(tf.reshape(_mixed(x, 1, chosen), [-1, *x.shape[2:]]), plane, **options)
        )
    return tf.reshape(sum(parts[1:], parts[0]), [x.shape[0], depth.outputs, *parts[0].shape[1:]])


def _pool3d(pool: Callable[..., tf.Tensor]) -> Equivalent:
    """Within each plane, then across them."""

    def equivalent(op: tf.Operation, x: tf.Tensor) -> tf.Tensor:
        size, strides, padding = map(op.get_attr, ("ksize", "strides", "padding"))
        planes = pool(tf.reshape(x, [-1, *x.shape[2:]]), size[2:4], strides[2:4], padding.decode())
        stacks = tf.reshape(planes, [*x.shape[:2], -1, x.shape[4]])
        pooled = pool(stacks, [size[1], 1], [strides[1], 1], padding.decode())
        return tf.reshape(pooled, [*pooled.shape[:2], *planes.shape[1:]])

    return equivalent


def _space_to_batch(op: tf.Operation, x: tf.Tensor, *terms: tf.Tensor) -> tf.Tensor | None:
    """A dilated Conv3D is wrapped in this and its inverse, which TFLite has for images alone."""
    blocks, margins = map(tf.get_static_value, terms)
    if blocks is None or margins is None or len(blocks) < 3:
        return None
    for axis in range(len(blocks), 0, -1):
        block, shape = int(blocks[axis - 1]), x.shape.as_list()
        lines = tf.reshape(x, [math.prod(shape[:axis]), shape[axis], -1])
        lines = tf.pad(lines, [(0, 0), margins[axis - 1].tolist(), (0, 0)])
        parts = tf.reshape(lines, [lines.shape[0], -1, block, lines.shape[2]])
        shape[0], shape[axis] = shape[0] * block, parts.shape[1]
        x = tf.reshape(tf.transpose(parts, [2, 0, 1, 3]), shape)
    return x


def _batch_to_space(op: tf.Operation, x: tf.Tensor, *terms: tf.Tensor) -> tf.Tensor | None:
    blocks, margins = map(tf.get_static_value, terms)
    if blocks is None or margins is None or len(blocks) < 3:
        return None
    for axis, (block, (first, last)) in enumerate(zip(blocks, margins, strict=True), 1):
        shape = x.shape.as_list()
        parts = tf.reshape(x, [block, math.prod(shape[:axis]) // block, shape[axis], -1])
        lines = tf.reshape(tf.transpose(parts, [1, 2, 0, 3]), [parts.shape[1], -1, parts.shape[3]])
        lines = lines[:, first : lines.shape[1] - last]
        shape[0], shape[axis] = shape[0] // block, lines.shape[1]
        x = tf.reshape(lines, shape)
    return x


def _resize_gradient(resize: Callable[..., tf.Tensor]) -> Rule:
    """Resizing is a matrix on each axis, which resizing the identity shows."""

    def rule(op: tf.Operation, gradient: tf.Tensor, _: tf.Tensor) -> tf.Tensor | None:
        options = {name: op.get_attr(name) for name in ("align_corners", "half_pixel_centers")}
        for axis, size in enumerate(op.outputs[0].shape[1:3], 1):
            if size is None:
                return None
            with tf.init_scope():
                identity = np.eye(size, dtype=np.float32)[None, :, :, None]
                matrix = resize(images=identity, size=[gradient.shape[axis], size], **options)
            gradient = _mixed(gradient, axis, matrix.numpy()[0, :, :, 0].T)
        return gradient

    return rule


def rules(lowering: Mapping[str, Rule]) -> dict[str, Rule]:
    """`lowering` has the rules for the equivalents' own operators."""

    def backward(equivalent: Equivalent, place: int, arity: int) -> Rule:
        """For the gradient of the input at `place`, which the operation may give as a shape."""

        def rule(op: tf.Operation, *given: tf.Tensor) -> tf.Tensor:
            def gradient(*inputs: tf.Tensor) -> list[tf.Tensor]:
                return tf.gradients(equivalent(op, *inputs), inputs[place], given[-1])

            inputs = list(given[:arity])
            if inputs[place].dtype.is_integer:  # It is linear there, so any value serves.
                inputs[place] = tf.broadcast_to(0.0, op.outputs[0].shape)
            traced = graphs.trace(gradient, [tf.TensorSpec(one.shape, one.dtype) for one in inputs])
            return graphs.replay(traced, inputs, lowering)[0]

        return windows.where_supported(rule)

    def if_grouped(name: str, place: int) -> Rule:
        def rule(op: tf.Operation, *given: tf.Tensor) -> Any:
            shapes = [op.outputs[0].shape if i == place else given[i].shape for i in range(2)]
            is_grouped = shapes[0][-1] != shapes[1][2] and windows.is_supported(op)
            return (backward(_grouped, place, 2) if is_grouped else lowering[name])(op, *given)

        return rule

    largest, mean = _pool3d(tf.nn.max_pool2d), _pool3d(tf.nn.avg_pool2d)
    return {
        "AvgPool3D": windows.where_supported(mean),
        "AvgPool3DGrad": backward(mean, 0, 1),
        "BatchToSpaceND": _batch_to_space,
        "SpaceToBatchND": _space_to_batch,
        "Conv2DBackpropFilter": if_grouped("Conv2DBackpropFilter", 1),
        "Conv2DBackpropInput": if_grouped("Conv2DBackpropInput", 0),
        "Conv3D": windows.where_supported(_conv3d),
        "Conv3DBackpropFilterV2": backward(_conv3d, 1, 2),
        "Conv3DBackpropInputV2": backward(_conv3d, 0, 2),
        "MaxPool3D": windows.where_supported(largest),
        "MaxPool3DGrad": backward(largest, 0, 1),
        "ResizeBilinearGrad": _resize_gradient(tf.raw_ops.ResizeBilinear),
        "ResizeNearestNeighborGrad": _resize_gradient(tf.raw_ops.ResizeNearestNeighbor),
    }
