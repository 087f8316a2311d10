"""Server optimisers from Reddi et al. (2021), "Adaptive Federated Optimization"."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tff_fedavg.config import TrainConfig

Slots = tuple[tf.Tensor, ...]


class ServerOptimizer(NamedTuple):
    initial_slots: Sequence[float]
    """The starting value of each vector that the optimiser keeps beside the weights."""
    step: Callable[[tf.Tensor, Slots], tuple[tf.Tensor, Slots]]
    """From the clients' mean change Δ and the slots, to the change to make and the new slots."""


def sgd(rate: float) -> ServerOptimizer:
    """w ← w + ηΔ. With η = 1 this is the paper's plain average."""
    return ServerOptimizer((), lambda delta, slots: (rate * delta, ()))


def momentum(rate: float, beta: float) -> ServerOptimizer:
    """FedAvgM: m ← βm + Δ; w ← w + ηm."""

    def step(delta: tf.Tensor, slots: Slots) -> tuple[tf.Tensor, Slots]:
        velocity = beta * slots[0] + delta
        return rate * velocity, (velocity,)

    return ServerOptimizer((0.0,), step)


def adaptive(
    rate: float, beta: float, tau: float, next_v: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
) -> ServerOptimizer:
    """m ← βm + (1 − β)Δ; v ← next_v(v, Δ²), from τ²; w ← w + ηm / (√v + τ)."""

    def step(delta: tf.Tensor, slots: Slots) -> tuple[tf.Tensor, Slots]:
        m = beta * slots[0] + (1 - beta) * delta
        v = next_v(slots[1], tf.square(delta))
        return rate * m / (tf.sqrt(v) + tau), (m, v)

    return ServerOptimizer((0.0, tau**2), step)


def from_config(config: TrainConfig) -> ServerOptimizer:
    name, rate, beta2 = config.server_optimizer, config.server_learning_rate, config.server_beta2
    beta = config.server_momentum
    if beta is None:
        beta = 0.0 if name == "fedadagrad" else 0.9
    if name == "sgd":
        return sgd(rate or 1.0)
    if name == "fedavgm":
        return momentum(rate or 1.0, beta)
    next_v = {
        "fedadagrad": lambda v, square: v + square,
        "fedadam": lambda v, square: beta2 * v + (1 - beta2) * square,
        "fedyogi": lambda v, square: v - (1 - beta2) * square * tf.sign(v - square),
    }[name]
    return adaptive(rate or 0.01, beta, config.server_tau, next_v)
