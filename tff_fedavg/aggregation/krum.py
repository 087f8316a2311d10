"""Krum (Blanchard et al., 2017): the update that is closest to its n − f − 2 nearest others."""

import functools
from typing import Any

import tensorflow as tf

from tff_fedavg.aggregation.robust import RobustAggregator
from tff_fedavg.aggregation.trimmed_mean import faulty_count
from tff_fedavg.config.training import ServerSettings


def products(updates: tf.Tensor) -> tf.Tensor:
    """Every pair's dot product. Distances are differences of these, so they need float64."""
    exact = tf.cast(updates, tf.float64)
    return tf.matmul(exact, exact, transpose_b=True)


def krum(fraction: float, updates: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    gram, count = products(updates), tf.shape(updates)[0]
    squares = tf.linalg.diag_part(gram)
    distances = squares[:, None] + squares[None, :] - 2 * gram
    neighbours = tf.maximum(count - faulty_count(fraction, count) - 2, 1)
    scores = tf.reduce_sum(tf.sort(distances, 1)[:, : neighbours + 1], 1)  # The first is itself.
    # Two updates that are each other's nearest tie. The order of arrival must not decide.
    is_best = scores <= tf.reduce_min(scores)
    return updates[tf.argmin(tf.where(is_best, squares, tf.float64.max))]


def _least_updates(fraction: float) -> int:
    """The count from which n > 2f + 2 always holds. Beyond 2/(1 − 2·fraction) it does for any f."""
    counts = tf.range(1, int(2 / max(1 - 2 * fraction, 1e-5)) + 5)
    return int(tf.reduce_max(counts[counts <= 2 * faulty_count(fraction, counts) + 2])) + 1


def create(config: ServerSettings) -> Any:
    fraction = config.byzantine_fraction
    return RobustAggregator(functools.partial(krum, fraction), _least_updates(fraction))
