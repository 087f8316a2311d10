"""The seam for optimisers, after optax's."""

import abc
from typing import Any, NamedTuple

import tensorflow as tf

Tensors = list[tf.Tensor]
State = Any
"""A dict of float32 tensors, or of lists of them, whose shapes never change."""


class RoundTotals(NamedTuple):
    examples: tf.Tensor
    mean_loss: tf.Tensor


class Optimizer(abc.ABC):
    """A client's state is new in each round. The server's lasts, and its gradient is minus the
    clients' mean change, as one vector."""

    def init(self, weights: Tensors) -> State:
        return {}

    @abc.abstractmethod
    def update(
        self, gradients: Tensors, state: State, weights: Tensors, rate: tf.Tensor
    ) -> tuple[Tensors, State]:
        """What to add to each weight, and the new state."""

    def after_round(
        self,
        gradients: Tensors,
        state: State,
        weights: Tensors,
        rate: tf.Tensor,
        totals: RoundTotals | None,
    ) -> tuple[Tensors, State]:
        """At the server, in place of `update`. Under DP there are no `totals`."""
        return self.update(gradients, state, weights, rate)
