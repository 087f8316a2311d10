"""What the server does with the clients' mean change, in plain TensorFlow."""

import tensorflow as tf

from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.optimizers.optimizer import Optimizer, RoundTotals, State


def all_finite(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.math.is_finite(tensor))


def _moved(model: PureModel, weights: tf.Tensor, step: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    """It mends the few places that are not trainable, since each split would copy all."""
    layout, moved = model.layout, weights + step
    if others := set(range(len(model.variables))) - set(model.trainable):
        at = layout.places(others)
        moved = tf.tensor_scatter_nd_update(moved, at, tf.gather_nd(weights, at))
    # Statistics are averaged whatever the optimiser: momentum could make a variance negative.
    if statistics := others & set(model.statistics):
        at = layout.places(statistics)
        moved = tf.tensor_scatter_nd_add(moved, at, tf.gather_nd(delta, at))
    if model.variances:  # Noise and compression may overshoot.
        at = layout.places(model.variances)
        moved = tf.tensor_scatter_nd_update(moved, at, tf.maximum(tf.gather_nd(moved, at), 0.0))
    return moved


def server_update(
    model: PureModel,
    optimizer: Optimizer,
    weights: tf.Tensor,
    slots: State,
    mean_delta: tf.Tensor,
    wanted: tf.Tensor,
    rate: float = 1.0,
    totals: RoundTotals | None = None,
) -> tuple[tf.Tensor, State, tf.Tensor]:
    """Returns the new weights and slots, and whether they changed.

    They do not unless the change is `wanted`, or if the result is not finite.
    """
    (step,), new_slots = optimizer.after_round([-mean_delta], slots, [weights], rate, totals)
    new = (_moved(model, weights, step, mean_delta), new_slots)
    applied = tf.reduce_all([wanted, *map(all_finite, tf.nest.flatten(new))])
    kept = tf.nest.map_structure(lambda *pair: tf.where(applied, *pair), new, (weights, slots))
    return kept[0], kept[1], applied
