"""What a simulated client's update loses on its way up: the devices' encodings, there and back."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tff_fedavg.core.noise import Noise, uniform
from tflite_client.randomness import UPLOAD_STEP
from tflite_client.wire import compression as wire
from tflite_client.wire.compression import BLOCK, Compression
from tflite_client.wire.quantization import Grid


class Sent(NamedTuple):
    delta: tf.Tensor
    cut: tf.Tensor
    squares: tf.Tensor


Upload = Callable[..., tf.Tensor | Sent]
"""From (change, n_k, the client's noise key, any grid's span) to what the server gets."""
_GARBAGE = 100


def _rows(values: tf.Tensor, width: int, fill: tf.Tensor | float = 0.0) -> tf.Tensor:
    padding = [(0, -values.shape[0] % width)]
    return tf.reshape(tf.pad(values, padding, constant_values=fill), [-1, width])


def _flat(values: tf.Tensor, count: int) -> tf.Tensor:
    return tf.reshape(values, [-1])[:count]


def _hadamard(values: tf.Tensor) -> tf.Tensor:
    for _ in range(2):
        product = tf.reshape(values, [-1, 32]) @ wire.HADAMARD_32
        values = tf.transpose(tf.reshape(product, [-1, 32, 32]), [0, 2, 1])
    return tf.reshape(values, [-1]) / 32


def _quantised(values: tf.Tensor, bits: int, noise: tf.Tensor) -> tf.Tensor:
    blocks, top = _rows(values, BLOCK, values[-1]), 2.0**bits - 1
    low, high = tf.reduce_min(blocks, 1, keepdims=True), tf.reduce_max(blocks, 1, keepdims=True)
    levels = tf.math.divide_no_nan(blocks - low, high - low) * top + _rows(noise, BLOCK)
    return _flat(low + tf.minimum(tf.floor(levels), top) * ((high - low) / top), values.shape[0])


def _noise(key: tf.Tensor | int, stream: int, count: int) -> tf.Tensor:
    return tf.reshape(uniform(Noise(key, UPLOAD_STEP), stream, [1, count]), [count])


def _signs(key: tf.Tensor | int, count: int) -> tf.Tensor:
    return tf.where(_noise(key, wire.SIGNS, count) < 0.5, -1.0, 1.0)


def compressed(compression: Compression) -> Upload:
    def round_trip(delta: tf.Tensor, examples: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        size, stride, values = delta.shape[0], compression.subsampling, delta
        rotated, kept = compression.rotated_count(size), compression.kept_count(size)
        if compression.rotation:
            signs = _signs(key, rotated)
            values = _hadamard(_flat(_rows(values, BLOCK), rotated) * signs)
        if stride > 1:
            chosen = tf.one_hot(tf.cast(_noise(key, wire.CHOICES, kept) * stride, tf.int32), stride)
            values = tf.reduce_sum(_rows(values, stride) * chosen, 1)
        if compression.bits:
            values = _quantised(values, compression.bits, _noise(key, wire.ROUNDING, kept))
        if stride > 1:
            values = _flat(values[:, None] * chosen * stride, rotated)
        return (_hadamard(values) * signs)[:size] if compression.rotation else values

    return round_trip


def with_garbage(upload: Upload | None) -> Upload:
    """A client whose noise key is negative sends noise from −10 to 10 in place of its change."""

    def send(
        delta: tf.Tensor, examples: tf.Tensor, key: tf.Tensor, *span: tf.Tensor
    ) -> tf.Tensor | Sent:
        garbage = 20 * _noise(key, _GARBAGE, delta.shape[0]) - 10
        delta = tf.where((key < 0) & (examples > 0), garbage, delta)
        return upload(delta, examples, key, *span) if upload else delta

    return send


def _on_grid(
    grid: Grid, scale: tf.Tensor, delta: tf.Tensor, examples: tf.Tensor, key: tf.Tensor
) -> Sent:
    size, count, values = delta.shape[0], grid.count(delta.shape[0]), delta
    if grid.rotation_key is not None:
        signs = _signs(grid.rotation_key, count)
        values = _hadamard(_flat(_rows(values, BLOCK), count) * signs)
    values, weight = tf.cast(values, tf.float64), tf.cast(1 if grid.clip else examples, tf.float64)
    if grid.clip:
        values = tf.clip_by_norm(values, tf.constant(grid.clip, tf.float64))
    exact = values * weight * scale + grid.offset
    low, high = (tf.constant(float(end), tf.float64) for end in (grid.low, grid.high))
    levels = tf.floor(exact + tf.cast(_noise(key, wire.ROUNDING, count), tf.float64))
    levels = tf.clip_by_value(levels, low, high) - grid.offset
    received = tf.cast(tf.math.divide_no_nan(levels, scale * weight), tf.float32)
    if grid.rotation_key is not None:
        received = (_hadamard(received) * signs)[:size]
    cut = tf.reduce_sum(tf.cast((exact < low) | (exact > high), tf.float64))
    return Sent(received, cut, tf.reduce_sum(tf.square(values * weight)))


def on_grid(fine: Grid, coarse: Grid | None = None) -> Upload:
    """What a hidden sum's integers lose. No cryptography runs in a simulation.

    `coarse` is for a span of 1. It takes over once the round's span is known, and so above 0.
    """

    def round_trip(delta: tf.Tensor, examples: tf.Tensor, key: tf.Tensor, *span: tf.Tensor) -> Sent:
        def finely() -> Sent:
            return _on_grid(fine, tf.constant(fine.scale, tf.float64), delta, examples, key)

        if coarse is None:
            return finely()
        scale = coarse.scale / tf.cast(span[0], tf.float64)
        return tf.cond(span[0] > 0, lambda: _on_grid(coarse, scale, delta, examples, key), finely)

    return round_trip
