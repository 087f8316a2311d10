"""A trained convolution of stride 1, and its gradients, as matrix products. See products.py."""

import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.export import windows

_NARROW, _MOST_VALUES, _LEAST_WORK = 128, 2**24, 2**20


def _is_trained(kernel: tf.Tensor) -> bool:
    """A frozen kernel is a constant, with which XNNPACK convolves at full speed."""
    kernel = graphs.original(kernel)
    return kernel.op.type != "Const" and not any(
        kernel is inner for _, inner in kernel.graph.captures
    )


def _geometry(
    op: tf.Operation, image: tf.TensorShape, kernel: tf.TensorShape
) -> list[windows.Axis]:
    """Empty where products would not pay, or their patches would take too much memory."""
    is_plain = {*op.get_attr("strides"), *op.get_attr("dilations")} == {1}
    if not (is_plain and kernel[2] == image[3]):
        return []
    patches = image[:3].num_elements() * kernel[0] * kernel[1] * kernel[2]
    fits = patches <= _MOST_VALUES and patches * kernel[3] >= _LEAST_WORK
    return windows.axes(op, image, kernel[:2]) if fits else []


def _patches(padded: tf.Tensor, height: int, width: int) -> list[tf.Tensor]:
    """A matrix for each of the kernel's rows, or one for all of them if they are narrow."""
    rows, columns = padded.shape[1] - height + 1, padded.shape[2] - width + 1
    lines = tf.concat([padded[:, :, j : j + columns] for j in range(width)], 3)
    parts = [lines[:, i : i + rows] for i in range(height)]
    parts = [tf.concat(parts, 3)] if height * lines.shape[3] <= _NARROW else parts
    return [tf.reshape(part, [-1, part.shape[3]]) for part in parts]


def _convolved(padded: tf.Tensor, kernel: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    patches = _patches(padded, *kernel.shape[:2])
    matrices = tf.split(tf.reshape(kernel, [-1, kernel.shape[3]]), len(patches))
    first, *rest = map(tf.matmul, patches, matrices)
    return tf.reshape(sum(rest, first), shape)


@windows.where_supported
def forward(op: tf.Operation, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor | None:
    if not (_is_trained(kernel) and (geometry := _geometry(op, x.shape, kernel.shape))):
        return None
    return _convolved(windows.covered(x, geometry), kernel, op.outputs[0].shape)


def input_gradient(op: tf.Operation, flipped: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor | None:
    """`flipped` is the kernel turned by half a circle."""
    if not (geometry := _geometry(op, shape := op.outputs[0].shape, flipped.shape)):
        return None
    padded = windows.for_input_gradient(gradient, geometry)
    return _convolved(padded, tf.transpose(flipped, [0, 1, 3, 2]), shape)


def filter_gradient(op: tf.Operation, x: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor | None:
    if not (geometry := _geometry(op, x.shape, shape := op.outputs[0].shape)):
        return None
    errors = tf.transpose(tf.reshape(gradient, [-1, shape[3]]))
    parts = [errors @ part for part in _patches(windows.covered(x, geometry), *shape[:2])]
    return tf.reshape(tf.transpose(tf.concat(parts, 1)), shape)
