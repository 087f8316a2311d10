"""ClientUpdate for a group of clients at once, as one XLA program."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientState, ClientUpdate, Tensors
from tff_fedavg.core import graphs
from tff_fedavg.core.internals.vectorising import map_over_clients
from tff_fedavg.core.noise import Noise
from tff_fedavg.data.population import ArrayPopulation
from tff_fedavg.tasks.gradients import Batch


class Plan(NamedTuple):
    """Every batch of every client in a group, padded to common sizes."""

    rows: np.ndarray
    """[steps, clients, batch]: places in the data on the device."""
    mask: np.ndarray
    keys: np.ndarray
    steps: np.ndarray
    """How many of the steps any client needs. It is an input, so it causes no compilation."""


def power_of_two(size: int) -> int:
    """Sizes are rounded up to these, so a run compiles only a few programs."""
    return 1 << max(size - 1, 0).bit_length()


def make_plan(
    orders: Sequence[np.ndarray],
    keys: Sequence[int],
    clients: int,
    width: int,
    steps: int | None = None,
) -> Plan:
    """`orders` hold each client's rows, epoch by epoch. `width` is the size of a batch."""
    counts = [len(order) * math.ceil(order.shape[1] / width) for order in orders]
    counts = [min(count, steps or count) for count in counts]
    rows = np.zeros((power_of_two(max(counts)), clients, width), np.int64)
    mask = np.zeros(rows.shape, np.float32)
    for client, (order, count) in enumerate(zip(orders, counts, strict=True)):
        if count:
            padding = [(0, 0), (0, -order.shape[1] % width)]
            rows[:count, client] = np.pad(order, padding, "edge").reshape(-1, width)[:count]
            mask[:count, client] = np.pad(np.ones(order.shape), padding).reshape(-1, width)[:count]
    padded_keys = np.pad(np.array(keys, np.int32), (0, clients - len(keys)))
    return Plan(rows, mask, padded_keys, np.array(max(counts), np.int32))


def device_arrays(pool: ArrayPopulation) -> list[np.ndarray]:
    """The step's x and y. TensorFlow would keep int32 tensors in the host's memory."""
    x = pool.x if pool.x.dtype == np.uint8 else np.asarray(pool.x, "f4")
    return [x, pool.y.astype("i8") if pool.y.dtype == np.int32 else pool.y]


def train_group(
    update: ClientUpdate,
    server_weights: tf.Tensor,
    learning_rate: tf.Tensor,
    x: tf.Tensor,
    y: tf.Tensor,
    plan: Plan,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each client's change in the weights, and its mean loss."""
    start, clients = update.model.layout.split(server_weights), plan.keys.shape[0]

    def all_take_a_step(step: tf.Tensor, states: ClientState, loss_sums: tf.Tensor) -> tuple:
        def one_takes_a_step(own: tuple) -> tuple[ClientState, tf.Tensor]:
            before, batch, key = own
            after, loss = update.train(before, start, batch, Noise(key, step), learning_rate)
            count = tf.reduce_sum(batch.mask)
            # A client that has run out of batches stands still.
            kept = tf.nest.map_structure(lambda *pair: tf.where(count > 0, *pair), after, before)
            return kept, tf.where(count > 0, loss * count, 0.0)

        rows = tf.gather(plan.rows, step)
        features = tf.cast(tf.gather(x, rows), tf.float32) / (255 if x.dtype == tf.uint8 else 1)
        labels = tf.cast(tf.gather(y, rows), update.model.spec.label_dtype)
        batch = Batch(features, labels, tf.gather(plan.mask, step))
        new, losses = map_over_clients(one_takes_a_step, (states, batch, plan.keys))
        new = tf.nest.map_structure(lambda a, b: tf.reshape(a, b.shape), new, states)
        return step + 1, new, loss_sums + tf.reshape(losses, [clients])

    copies = tf.nest.map_structure(
        lambda tensor: tf.broadcast_to(tensor, [clients, *tensor.shape]), update.begin(start)
    )
    _, states, loss_sums = tf.while_loop(
        lambda step, *_: step < plan.steps, all_take_a_step, (0, copies, tf.zeros(clients))
    )
    flat = tf.concat([tf.reshape(tensor, [clients, -1]) for tensor in states.weights], 1)
    return flat - server_weights, loss_sums / tf.maximum(tf.reduce_sum(plan.mask, [0, 2]), 1)


def program(update: ClientUpdate) -> Any:
    """`train_group` as a `tf.function` that XLA compiles."""
    tf.config.experimental.enable_tensor_float_32_execution(False)  # It keeps only 10 bits.
    return tf.function(functools.partial(train_group, update), jit_compile=True, autograph=False)


def bytes_per_client(update: ClientUpdate, width: int) -> int:
    """A generous estimate: every tensor of one step, as if none were fused or freed."""

    def step(x: tf.Tensor, y: tf.Tensor, *weights: tf.Tensor) -> Tensors:
        batch = Batch(x, y, tf.ones(width))
        state, rate = update.begin(list(weights)), tf.constant(1.0)
        return update.train(state, list(weights), batch, Noise(0, 0), rate)[0].weights

    specs = [*update.model.example_specs(width), *map(tf.TensorSpec, update.model.layout.shapes)]
    operations = graphs.needed_operations(graphs.trace(step, specs).outputs)
    return 4 * sum(out.shape.num_elements() or 0 for op in operations for out in op.outputs)
