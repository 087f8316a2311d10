"""A convolution through a Fourier transform of the image's height.

Along that axis it becomes about 1.6 products for each output, whatever the kernel's height. The
width stays direct: transforming it too saves more arithmetic, but loses as much in memory traffic.
The transforms are small matrix products, and as accurate as the direct sum.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tff_fedavg.kernels.geometry import Geometry

_CACHED_FLOATS = 2**19


def is_faster(shape: Geometry) -> bool:
    """By measurement. A 3×3 kernel, few channels or a large image gain nothing."""
    is_heavy = min(shape.taps) >= 5 and min(shape.channels, shape.filters) >= 32
    return is_heavy and min(shape.output) >= 8 and max(shape.image) <= 32


def transforms(shape: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices with a row for each product, such that y = Outputsᵀ·((Inputs·x) ∘ (Taps·k))."""
    period = shape.image[0] + max(shape.padding[0])  # What wraps around meets only padding.
    places = np.arange(shape.image[0]), np.arange(shape.taps[0]) - shape.padding[0][0]
    rows = []
    for frequency in range(period // 2 + 1):
        turn = 2j * np.pi * frequency / period
        x, k = np.exp(-turn * places[0]), np.exp(turn * places[1])
        y = np.exp(-turn * np.arange(shape.output[0])) / period
        if 2 * frequency % period == 0:
            rows.append((x.real, k.real, y.real))
        else:  # Gauss's complex product in three real ones. Its conjugate doubles it.
            rows.append((x.real + x.imag, k.real, 2 * (y.real + y.imag)))
            rows.append((x.real, k.imag - k.real, 2 * y.imag))
            rows.append((x.imag, k.real + k.imag, -2 * y.real))
    inputs, taps, outputs = (np.array(matrix, np.float32) for matrix in zip(*rows, strict=True))
    return inputs, taps, outputs


def _along_first(matrix: np.ndarray, tensor: tf.Tensor) -> tf.Tensor:
    return tf.matmul(matrix, tf.reshape(tensor, [matrix.shape[1], -1]))


def _spectrum(matrix: np.ndarray, images: tf.Tensor, padding: tuple[int, int]) -> tf.Tensor:
    """(products, examples, padded width, channels)."""
    lines = tf.transpose(images, [1, 0, 2, 3])
    lines = tf.pad(lines, [(0, 0), (0, 0), padding, (0, 0)]) if any(padding) else lines
    return tf.reshape(_along_first(matrix, lines), [len(matrix), -1, *lines.shape[2:]])


def _windows(spectrum: tf.Tensor, offsets: np.ndarray) -> tf.Tensor:
    """(products, examples × places, taps × channels)."""
    products, _, width, channels = spectrum.shape
    columns = np.arange(width - len(offsets) + 1)[:, None] + offsets
    windows = tf.gather(spectrum, columns.ravel().astype(np.int32), axis=2)
    return tf.reshape(windows, [products, -1, len(offsets) * channels])


def _images(matrix: np.ndarray, spectrum: tf.Tensor, width: int) -> tf.Tensor:
    lines = _along_first(matrix.T, spectrum)
    lines = tf.reshape(lines, [matrix.shape[1], -1, width, spectrum.shape[-1]])
    return tf.transpose(lines, [1, 0, 2, 3])


def _reach(shape: Geometry, axis: int) -> np.ndarray:
    """1 where an input (a row) is within the window of an output (a column)."""
    offsets = np.subtract.outer(np.arange(shape.image[axis]), np.arange(shape.output[axis]))
    return np.isin(offsets + shape.padding[axis][0], range(shape.taps[axis])).astype(np.float32)


def _sees_anything(images: tf.Tensor, shape: Geometry) -> tf.Tensor:
    """0 where a window holds only zeros. Rounding there would switch on a ReLU's gradient."""
    pixels = tf.reshape(tf.abs(images), [-1, shape.channels]) @ tf.ones([shape.channels, 1])
    lines = tf.reshape(pixels, [-1, shape.image[1]]) @ _reach(shape, 1)
    sums = tf.matmul(_reach(shape, 0).T, tf.reshape(lines, [-1, shape.image[0], shape.output[1]]))
    return tf.expand_dims(tf.sign(sums), -1)


def _in_parts(
    function: Callable[..., tuple[tf.Tensor, tf.Tensor]],
    batches: Sequence[tf.Tensor],
    size: int | None,
    start: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`function` takes `size` examples at a time, or all. Its first results are joined, and its
    second ones are added up from `start`."""
    if size is None:
        return function(*batches)
    count = tf.maximum((tf.shape(batches[0])[0] + size - 1) // size, 1)

    def add_part(index: tf.Tensor, parts: tf.TensorArray, total: tf.Tensor) -> tuple:
        rows, term = function(*(one[index * size : (index + 1) * size] for one in batches))
        return index + 1, parts.write(index, rows), total + term

    _, parts, total = tf.while_loop(
        lambda index, *_: index < count,
        add_part,
        (0, tf.TensorArray(tf.float32, count, infer_shape=False), start),
        parallel_iterations=1,
    )
    return parts.concat(), total


def convolve(images: tf.Tensor, kernel: tf.Tensor, shape: Geometry, rows: float) -> tf.Tensor:
    """`rows` is the most examples that a batch has."""
    inputs, taps, outputs = transforms(shape)
    products, width, channels, filters = len(taps), shape.taps[1], shape.channels, shape.filters
    offsets, (left, right) = np.arange(width), shape.padding[1]
    fitting = max(_CACHED_FLOATS // (products * shape.image[1] * width * max(channels, filters)), 1)
    part = fitting if rows > 2.5 * fitting else None

    @tf.custom_gradient
    def convolution(images: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        spectral = tf.reshape(_along_first(taps, kernel), [products, width * channels, filters])

        def forward(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            windows = _windows(_spectrum(inputs, images, (left, right)), offsets)
            result = _images(outputs, windows @ spectral, shape.output[1])
            return result * _sees_anything(images, shape), tf.zeros([])

        def gradients(errors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            swapped = tf.transpose(kernel, [0, 1, 3, 2])
            back = tf.reshape(_along_first(taps, swapped), [products, width * filters, channels])

            def backward(images: tf.Tensor, errors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                rest = width - 1 - left, width - 1 - right
                windows = _windows(_spectrum(outputs, errors, rest), offsets[::-1])
                seen = tf.reshape(_spectrum(inputs, images, (0, 0)), [products, -1, channels])
                d_images = _images(inputs, windows @ back, shape.image[1])
                return d_images, tf.matmul(seen, windows, transpose_a=True)

            batches = images, tf.convert_to_tensor(errors)
            d_images, d_back = _in_parts(
                backward, batches, part, tf.zeros([products, channels, width * filters])
            )
            d_kernel = tf.reshape(_along_first(taps.T, d_back), [-1, channels, width, filters])
            return d_images, tf.transpose(d_kernel, [0, 2, 1, 3])

        return _in_parts(forward, [images], part, tf.zeros([]))[0], gradients

    return convolution(images, kernel)
