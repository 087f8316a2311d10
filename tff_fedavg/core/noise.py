"""Dropout and augmentation noise that is the same in the simulator, under XLA and on a phone.

TensorFlow's generators differ between those and keep state. While a model is traced, its random
operations become a hash of (key, step, call site, row, position), made of builtin operators.
"""

from typing import NamedTuple

import tensorflow as tf


class Noise(NamedTuple):
    """Where a batch stands in a client's round, as int32 scalars.

    For rows of several clients, `key` and `first_row` are columns with an entry for each row.
    """

    key: tf.Tensor | int
    step: tf.Tensor | int
    first_row: tf.Tensor | int = 0
    """Where a chunk starts in its batch, so that noise does not depend on the chunk size."""


def _mix(value: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's 32-bit finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, None)):
        shifted = tf.bitwise.right_shift(value, tf.constant(shift, tf.uint32))
        value = tf.bitwise.bitwise_xor(value, shifted)
        if factor:
            value *= tf.constant(factor, tf.uint32)
    return value


def _absorb(state: tf.Tensor, value: tf.Tensor | int) -> tf.Tensor:
    spread = tf.cast(value + 1, tf.uint32) * tf.constant(0x9E3779B9, tf.uint32)
    return _mix(tf.bitwise.bitwise_xor(state, spread))


def uniform(noise: Noise, site: int, shape: tf.Tensor) -> tf.Tensor:
    """Values in (0, 1). A row's values do not depend on how many rows there are."""
    shape = tf.cast(shape, tf.int32)
    first_row = 0 if shape.shape == [0] else noise.first_row  # A scalar is for the whole batch.
    padded = tf.concat([shape, [1]], 0)
    state = _mix(tf.cast(tf.reshape(noise.key, [-1, 1]), tf.uint32))
    state = _absorb(_absorb(state, noise.step), site)
    state = _absorb(state, tf.range(padded[0])[:, None] + first_row)
    state = _absorb(state, tf.range(tf.reduce_prod(padded[1:]))[None, :])
    top_bits = tf.cast(tf.bitwise.right_shift(state, tf.constant(9, tf.uint32)), tf.int32)
    return tf.reshape((tf.cast(top_bits, tf.float32) + 0.5) * 2.0**-23, shape)
