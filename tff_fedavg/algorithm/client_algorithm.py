"""The seam for algorithms that change what a client does, sends or remembers."""

import tensorflow as tf

from tff_fedavg.optimizers.optimizer import State, Tensors


class ClientAlgorithm:
    """As it stands this is FedAvg. `weights` are the trainable ones."""

    def initial_broadcast(self, weights: Tensors) -> State:
        """What the server sends beside the weights, in round 1."""
        return {}

    def initial_kept(self, weights: Tensors) -> State:
        """What a client keeps between its rounds, before its first."""
        return {}

    def begin(self, weights: Tensors, broadcast: State, kept: State) -> State:
        """The state for one round's steps."""
        return {}

    def step(self, gradients: Tensors, state: State, weights: Tensors) -> tuple[Tensors, State]:
        """The gradients for the optimiser to follow, and the new state."""
        return gradients, state

    def finish(self, state: State, weights: Tensors, rate: tf.Tensor) -> tuple[State, State]:
        """What to upload beside the change in the weights, and what to keep."""
        return {}, {}

    def finish_weighted(
        self, state: State, weights: Tensors, rate: tf.Tensor, examples: tf.Tensor
    ) -> tuple[State, State]:
        """In place of `finish`, for an algorithm that needs the client's n_k."""
        return self.finish(state, weights, rate)

    def next_broadcast(self, broadcast: State, uploads: State) -> State:
        """At the server. `uploads` is the plain sum over the clients that counted."""
        return broadcast
