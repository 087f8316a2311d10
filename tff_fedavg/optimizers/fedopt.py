"""The server's optimisers of Reddi et al. (2021), "Adaptive Federated Optimization"."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from tff_fedavg.config.training import ServerSettings
from tff_fedavg.optimizers.optimizer import Optimizer, State, Tensors
from tff_fedavg.optimizers.sgd import Sgd


@dataclasses.dataclass(frozen=True)
class Momentum(Optimizer):
    """m ← βm − g; w ← w + ηm."""

    beta: float

    def init(self, weights: Tensors) -> State:
        return {"m": [tf.zeros_like(weight) for weight in weights]}

    def update(
        self, gradients: Tensors, state: State, weights: Tensors, rate: tf.Tensor
    ) -> tuple[Tensors, State]:
        ms = [self.beta * m - g for m, g in zip(state["m"], gradients, strict=True)]
        return [rate * m for m in ms], {"m": ms}


@dataclasses.dataclass(frozen=True)
class Adaptive(Optimizer):
    """m ← βm − (1 − β)g; v ← next_v(v, g²), from τ²; w ← w + ηm / (√v + τ)."""

    beta: float
    tau: float
    next_v: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

    def init(self, weights: Tensors) -> State:
        zeros = [tf.zeros_like(weight) for weight in weights]
        return {"m": zeros, "v": [zero + self.tau**2 for zero in zeros]}

    def update(
        self, gradients: Tensors, state: State, weights: Tensors, rate: tf.Tensor
    ) -> tuple[Tensors, State]:
        beta = self.beta
        ms = [beta * m - (1 - beta) * g for m, g in zip(state["m"], gradients, strict=True)]
        vs = [self.next_v(v, tf.square(g)) for v, g in zip(state["v"], gradients, strict=True)]
        steps = [rate * m / (tf.sqrt(v) + self.tau) for m, v in zip(ms, vs, strict=True)]
        return steps, {"m": ms, "v": vs}


def built_in(config: ServerSettings) -> Optimizer:
    name, beta, beta2 = config.server_optimizer, config.server_momentum, config.server_beta2
    if beta is None:
        beta = 0.0 if name == "fedadagrad" else 0.9
    if name == "sgd":
        return Sgd()
    if name == "fedavgm":
        return Momentum(beta)
    next_v = {
        "fedadagrad": lambda v, square: v + square,
        "fedadam": lambda v, square: beta2 * v + (1 - beta2) * square,
        "fedyogi": lambda v, square: v - (1 - beta2) * square * tf.sign(v - square),
    }[name]
    return Adaptive(beta, config.server_tau, next_v)
