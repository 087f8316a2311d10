"""SCAFFOLD, option II (Karimireddy et al., 2020).

The paper's new cᵢ, cᵢ − c + (x − yᵢ)/(Kη), is the mean of the round's K gradients. Taken as that
mean, it stays right under any optimiser, and under constraints.

The server's c is the mean of the cᵢ weighted by n_k, as the models' mean is. Under the paper's
plain mean, clients of unequal size would converge to another objective's optimum than FedAvg's.
"""

import dataclasses

import tensorflow as tf

from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
from tff_fedavg.config.training import ClientSettings
from tff_fedavg.optimizers.optimizer import State, Tensors


@dataclasses.dataclass(frozen=True)
class Scaffold(ClientAlgorithm):
    population: int = 1
    """N. Once more clients than this have counted, N is their number."""

    def initial_broadcast(self, weights: Tensors) -> State:
        return {**self.initial_kept(weights), "seen": 0.0}

    def initial_kept(self, weights: Tensors) -> State:
        return {"c": [tf.zeros_like(weight) for weight in weights], "examples": 0.0}

    def begin(self, weights: Tensors, broadcast: State, kept: State) -> State:
        total = [tf.zeros_like(weight) for weight in weights]
        return {"c": broadcast["c"], "own": kept, "total": total, "steps": 0.0}

    def step(self, gradients: Tensors, state: State, weights: Tensors) -> tuple[Tensors, State]:
        controls = zip(gradients, state["c"], state["own"]["c"], strict=True)
        total = [so_far + g for so_far, g in zip(state["total"], gradients, strict=True)]
        corrected = [g + (c - own) for g, c, own in controls]
        return corrected, {**state, "total": total, "steps": state["steps"] + 1}

    def finish_weighted(
        self, state: State, weights: Tensors, rate: tf.Tensor, examples: tf.Tensor
    ) -> tuple[State, State]:
        """It uploads changes of n_k·cᵢ, so the sum stays right when a device gains examples."""
        steps = tf.maximum(state["steps"], 1.0)  # A client without examples takes none.
        new, old = [total / steps for total in state["total"]], state["own"]
        before = old["examples"]
        upload = {
            "c": [examples * c - before * own for c, own in zip(new, old["c"], strict=True)],
            "examples": examples - before,
            "seen": tf.minimum(examples, 1.0) - tf.minimum(before, 1.0),
        }
        return upload, {"c": new, "examples": examples}

    def next_broadcast(self, broadcast: State, uploads: State) -> State:
        counts = {name: broadcast[name] + uploads[name] for name in ("examples", "seen")}
        before, now = self._all_examples(broadcast), self._all_examples(counts)
        changes = zip(broadcast["c"], uploads["c"], strict=True)
        return {"c": [c * (before / now) + change / now for c, change in changes], **counts}

    def _all_examples(self, counts: State) -> tf.Tensor:
        """Clients that have not yet counted are taken to be of the others' mean size."""
        share_seen = tf.clip_by_value(counts["seen"], 1.0, self.population) / self.population
        return tf.maximum(counts["examples"] / share_seen, 1.0)


def create(config: ClientSettings) -> ClientAlgorithm:
    return Scaffold(config.population or 1)
