"""The parts of `fedavg.server_round`: what is broadcast, what a client sends, and the update."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.aggregation.uploads import Sent, Upload
from tff_fedavg.algorithm import fedavg
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.algorithm.server_update import all_finite, server_update
from tff_fedavg.config import TrainConfig
from tff_fedavg.core.packing import as_tensors
from tff_fedavg.imports.tff import tff
from tff_fedavg.optimizers.optimizer import Optimizer, RoundTotals

RATE = "first_learning_rate"
"""The one constant in which the rounds of two rates differ."""


class FederatedRound(NamedTuple):
    next: Any
    """(state at the server, data at the clients) -> (state, sums over the clients)."""
    initialize_aggregator: Any
    initial_slots: tuple[np.ndarray, ...]
    initial_broadcast: tuple[np.ndarray, ...] = ()
    """One vector, or none where the algorithm sends only the weights."""
    is_secret: bool = False
    """Whether the aggregator's state holds noise. It is then the end of the server's state."""


def _types(arrays: Sequence[np.ndarray]) -> tuple[Any, ...]:
    return tuple(tff.TensorType(np.float32, array.shape) for array in arrays)


def build_round(
    client: ClientUpdate,
    config: TrainConfig,
    aggregator: Any,
    optimizer: Optimizer,
    upload: Upload | None,
    epochs: int | None,
) -> FederatedRound:
    """With `epochs`, a client's data is its examples, and the round runs ClientUpdate on them.

    Without, clients train elsewhere, and their data is their change, n_k, their loss and any upload
    of the algorithm's. Either ends in the client's noise key. `aggregator` is a weighted
    `tff.aggregators` factory, and `upload` is what the change loses in transit.
    """
    model, exchange = client.model, client.exchange if client.exchange.sizes else None
    whole, real = tf.TensorSpec([], tf.int32), tf.TensorSpec([])
    own = [tf.TensorSpec([sizes.upload])] if (sizes := client.exchange.sizes) else []
    report_specs = [tf.TensorSpec([model.layout.size]), whole, real, *own, whole]
    data_specs = client.data_specs(epochs) if epochs else report_specs
    train = client.trace(epochs) if epochs else None
    with tf.device("CPU"):
        start = tf.constant(model.get_weights())
        named_slots = as_tensors(optimizer.init([start]), type(optimizer).__name__)
        initial_slots = tuple(slot.numpy() for slot in tf.nest.flatten(named_slots))
        initial_broadcast = (exchange.initial_broadcast(start).numpy(),) if exchange else ()
    if config.has_shared_grid:  # Its span, which `encodings.after_round` sets between rounds.
        initial_broadcast = (np.zeros(1, np.float32),)
    numbers = range(1, config.rounds + 2) if config.has_schedule else ()
    factors = np.array([config.schedule_factor(n, config.rounds) for n in numbers], np.float64)
    vector = tff.TensorType(np.float32, [model.layout.size])
    aggregation = aggregator.create(vector, tff.TensorType(np.float32))
    state_type = collections.OrderedDict(
        rounds_done=np.int32,
        weights=vector,
        slots=_types(initial_slots),
        aggregator=aggregation.state_type.member,
        broadcast=_types(initial_broadcast),
    )
    data_type = tuple(tff.TensorType(s.dtype.as_numpy_dtype, s.shape.as_list()) for s in data_specs)

    @tff.tensorflow.computation
    def prepare(state: Any) -> Any:
        decay = np.float64(config.learning_rate_decay) ** tf.cast(state["rounds_done"], tf.float64)
        if config.has_schedule:
            decay *= tf.gather(factors, tf.minimum(state["rounds_done"], config.rounds))
        first_rate = tf.constant(config.learning_rate, tf.float64, name=RATE)
        rate = tf.cast(first_rate * decay, tf.float32)
        return state["weights"], rate, *state["broadcast"]

    @tff.tensorflow.computation
    def run_client(message: Any, data: Any) -> Any:
        weights, rate, *broadcast = message
        delta, examples, loss, *own = train(weights, rate, *data) if train else data[:-1]
        sound = tf.reduce_all([examples >= 0, *map(all_finite, (delta, loss, *own))])
        examples = tf.where(sound, examples, 0)
        weight = tf.cast(examples, tf.float32)
        sums = collections.OrderedDict(
            clients=tf.cast(sound, tf.int32),
            rejected=tf.cast(~sound, tf.int32),
            examples=tf.cast(examples, tf.int64),
            loss=tf.cast(tf.where(sound, loss * weight, 0.0), tf.float64),
        )
        if exchange:
            sums["uploads"] = tf.where(sound, own[0], 0.0)
        delta = tf.where(sound, delta, 0.0)
        sent = delta
        if upload:
            span = [broadcast[0][0]] if config.has_shared_grid else []
            sent = upload(delta, examples, data[-1], *span)
        if isinstance(sent, Sent):
            sums["rounding"], sent = tf.stack([sent.cut, sent.squares]), sent.delta
        return collections.OrderedDict(delta=sent, weight=weight, sums=sums)

    @tff.tensorflow.computation
    def update(state: Any, mean_delta: Any, aggregator_state: Any, sums: Any) -> Any:
        # Under DP, skipping an empty round would reveal that it was empty.
        wanted = (sums["examples"] > 0) | config.is_private
        slots = tf.nest.pack_sequence_as(named_slots, state["slots"])
        if exchange and exchange.local:  # Compression spreads its error over them too.
            shared = [index not in exchange.local for index in range(len(model.variables))]
            parts = zip(model.layout.split(mean_delta), shared, strict=True)
            mean_delta = model.layout.join([part * float(counts) for part, counts in parts])
        examples, loss = (tf.cast(sums[name], tf.float32) for name in ("examples", "loss"))
        totals = (
            None if config.is_private else RoundTotals(examples, loss / tf.maximum(examples, 1))
        )
        weights, slots, applied = server_update(
            model,
            optimizer,
            state["weights"],
            slots,
            mean_delta,
            wanted,
            config.server_rate,
            totals,
        )
        broadcast = state["broadcast"]
        if exchange:
            new = exchange.next_broadcast(broadcast[0], sums.pop("uploads"))
            applied &= all_finite(new)
            broadcast = (tf.where(applied, new, broadcast[0]),)
        slots = tuple(tf.nest.flatten(slots))
        values = (state["rounds_done"] + 1, weights, slots, aggregator_state, broadcast)
        new_state = collections.OrderedDict(zip(state_type, values, strict=True))
        cut, squares = tf.unstack(sums.pop("rounding", tf.zeros(2, tf.float64)))
        return new_state, collections.OrderedDict(sums, applied=applied, cut=cut, squares=squares)

    types = tff.FederatedType(state_type, tff.SERVER), tff.FederatedType(data_type, tff.CLIENTS)
    run_round = fedavg.server_round(prepare, run_client, aggregation, update, types)
    return FederatedRound(
        run_round, aggregation.initialize, initial_slots, initial_broadcast, config.dp_ftrl
    )
