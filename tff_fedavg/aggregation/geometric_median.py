"""The geometric median, unweighted, by smoothed Weiszfeld steps (Pillutla et al., 2022)."""

from typing import Any

import tensorflow as tf

from tff_fedavg.aggregation.krum import products
from tff_fedavg.aggregation.robust import MAJORITY, RobustAggregator
from tff_fedavg.config.training import ServerSettings

_STEPS = 1000
_SMALLEST_DISTANCE = 1e-8


def geometric_median(updates: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Each step's point is a mix of the updates, so the steps need only their dot products."""
    gram = products(updates)
    squares = tf.linalg.diag_part(gram)

    def step(shares: tf.Tensor) -> list[tf.Tensor]:
        along = tf.linalg.matvec(gram, shares)
        distances = squares - 2 * along + tf.reduce_sum(shares * along)
        nearness = tf.math.rsqrt(tf.maximum(distances, _SMALLEST_DISTANCE**2))
        return [nearness / tf.reduce_sum(nearness)]

    # From the shortest update, the steps do not depend on how large the worst one is.
    start = tf.nn.softmax(-tf.math.log(squares + 1e-30) / 2)
    (shares,) = tf.while_loop(lambda _: True, step, [start], maximum_iterations=_STEPS)
    return tf.linalg.matvec(updates, tf.cast(shares, tf.float32), transpose_a=True)


def create(config: ServerSettings) -> Any:
    return RobustAggregator(geometric_median, MAJORITY)
