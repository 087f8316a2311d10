"""Federated Averaging: Algorithm 1 of McMahan et al. (2017). FedSGD is E = 1 and B = ∞.

    Server, in each round:                          ClientUpdate(k, w):
        m ← max(C·K, 1)                                 for each of E epochs:
        S ← m of the K clients, at random                   for each batch b of B examples:
        for each k in S, in parallel:                           w ← w − η∇loss(w; b)
            w_k ← ClientUpdate(k, w)                    return w
        w ← Σ n_k·w_k / Σ n_k, over S

Clients return w_k − w, so that the same round can compress, hide or clip what they send.
"""

import math
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
from tff_fedavg.config.training import ClientSettings
from tff_fedavg.core.noise import Noise

if TYPE_CHECKING:
    from tff_fedavg.algorithm.client_update import ClientState, ClientUpdate


def cohort_size(client_fraction: float, num_clients: int) -> int:
    """m. In floating point, 0.29 × 100 is 28.99…"""
    return max(math.floor(client_fraction * num_clients + 1e-9), 1)


def server_round(prepare: Any, on_client: Any, mean: Any, update: Any, types: tuple) -> Any:
    """One round over the clients S, in TFF. `federated_round.py` supplies the parts."""
    from tff_fedavg.imports.tff import tff  # An export needs only ClientUpdate, and TFF is slow.

    @tff.federated_computation(*types)
    def run_round(state: Any, client_data: Any) -> Any:
        weights_and_rate = tff.federated_broadcast(tff.federated_map(prepare, state))
        results = tff.federated_map(on_client, (weights_and_rate, client_data))
        change = mean.next(state.aggregator, results.delta, results.weight)
        sums = tff.federated_sum(results.sums)
        outcome = tff.federated_map(update, (state, change.result, change.state, sums))
        return outcome[0], outcome[1]

    return run_round


def client_update(
    client: "ClientUpdate",
    server_weights: tf.Tensor,
    learning_rate: tf.Tensor,
    x: tf.Tensor,
    y: tf.Tensor,
    order: tf.Tensor,
    noise_key: tf.Tensor,
    *exchanged: tf.Tensor,
) -> list[tf.Tensor]:
    """Returns w_k − w, n_k, the mean loss, and whatever else another algorithm sends and keeps.

    `order` has a row for each of the E epochs: a permutation of the n_k examples.
    """
    layout, (batches, seen) = client.model.layout, client.batches(order)
    start, steps = layout.split(server_weights), batches.size()

    def train_on_batch(step: tf.Tensor, state: "ClientState", loss_sum: tf.Tensor) -> tuple:
        batch = client.batch(x, y, rows := batches.read(step))
        state, loss = client.train(state, start, batch, Noise(noise_key, step), learning_rate)
        return step + 1, state, loss_sum + loss * tf.cast(tf.size(rows), tf.float32)

    first = 0, client.begin(start, *exchanged), 0.0
    _, state, loss_sum = tf.while_loop(
        lambda step, *_: step < steps, train_on_batch, first, parallel_iterations=1
    )
    state, examples = client.settled(state), tf.shape(order)[1]
    change = layout.join(client.shared(state.weights, start)) - server_weights
    mean_loss = tf.math.divide_no_nan(loss_sum, tf.cast(seen, tf.float32))
    return [change, examples, mean_loss, *client.finish(state, learning_rate, examples)]


def create(config: ClientSettings) -> ClientAlgorithm:
    return ClientAlgorithm()
