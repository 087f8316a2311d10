"""The trimmed mean of each coordinate, unweighted (Yin et al., 2018)."""

import functools
from typing import Any

import tensorflow as tf

from tff_fedavg.aggregation.robust import MAJORITY, RobustAggregator
from tff_fedavg.config.training import ServerSettings


def faulty_count(fraction: float, count: tf.Tensor | int) -> tf.Tensor:
    """Never none, which would make the aggregate a plain mean."""
    return tf.maximum(tf.cast(tf.cast(count, tf.float64) * fraction + 1e-9, tf.int32), 1)


def trimmed_mean(fraction: float, updates: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    count = tf.shape(updates)[0]
    cut = tf.minimum(faulty_count(fraction, count), (count - 1) // 2)
    return tf.reduce_mean(tf.math.top_k(tf.transpose(updates), count - cut).values[:, cut:], 1)


def create(config: ServerSettings) -> Any:
    return RobustAggregator(functools.partial(trimmed_mean, config.byzantine_fraction), MAJORITY)
