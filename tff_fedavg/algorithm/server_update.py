"""What the server does with the clients' mean change, in plain TensorFlow."""

import tensorflow as tf

from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.optimizers.optimizer import Optimizer, RoundTotals, State


def all_finite(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.math.is_finite(tensor))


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
    tensors, steps, deltas = (model.layout.split(flat) for flat in (weights, step, mean_delta))
    for index in model.trainable:
        tensors[index] += steps[index]
    # Statistics are averaged whatever the optimiser: momentum could make a variance negative.
    for index in set(model.statistics) - set(model.trainable):
        tensors[index] += deltas[index]
    for index in model.variances:  # Noise and compression may overshoot.
        tensors[index] = tf.maximum(tensors[index], 0.0)
    new = (model.layout.join(tensors), new_slots)
    applied = tf.reduce_all([wanted, *map(all_finite, tf.nest.flatten(new))])
    kept = tf.nest.map_structure(lambda *pair: tf.where(applied, *pair), new, (weights, slots))
    return kept[0], kept[1], applied
