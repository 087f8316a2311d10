"""Small clients take their steps side by side, with their weights stacked."""

import dataclasses

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core import graphs
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.core.internals.vectorising import map_over_clients
from tff_fedavg.core.noise import Noise
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.together.groups import Group, Shuffler, Total
from tff_fedavg.tasks.gradients import Batch
from tflite_client.examples import as_features

_MOST_WEIGHTS, _MOST_ROWS, _GROUP_WEIGHTS = 20_000, 64, 2**19
_ONE_AT_A_TIME = ("Conv", "Depthwise", *graphs.LOOPS)
"""Operations that gain nothing from being stacked."""


def applies(update: ClientUpdate, shuffler: Shuffler) -> bool:
    if update.model.layout.size > _MOST_WEIGHTS or shuffler.largest_batch > _MOST_ROWS:
        return False
    operations = update.model.traced(training=True).graph.get_operations()
    return not any(one.type.startswith(_ONE_AT_A_TIME) for one in operations)


def _without_onednn(function: GraphFunction) -> GraphFunction:
    """Its products of tiny matrices take longer than Eigen's, and it leaves version 3 alone."""
    graph_def = function.graph_def()
    for node in graph_def.node:
        if node.op == "BatchMatMulV2":
            node.op, kind = "BatchMatMulV3", node.attr.pop("T").type
            node.attr["Ta"].type = node.attr["Tb"].type = node.attr["Tout"].type = kind
    return dataclasses.replace(function, serialized=graph_def.SerializeToString())


class StackedSteps:
    description = "many clients side by side"

    def __init__(self, update: ClientUpdate, shuffler: Shuffler) -> None:
        model, self._shuffler, self._width = update.model, shuffler, shuffler.largest_batch
        form, whole = [], tf.TensorSpec([model.layout.size])

        def begin(weights: tf.Tensor) -> list[tf.Tensor]:
            form.append(update.begin(model.layout.split(weights)))
            return tf.nest.flatten(form[0])

        self._begin = GraphRunner(GraphFunction.trace(begin, [whole]))
        parts = [tf.TensorSpec(one.shape, one.dtype) for one in tf.nest.flatten(form[0])]

        def step(
            weights: tf.Tensor, rate: tf.Tensor, number: tf.Tensor, *stacked: tf.Tensor
        ) -> list[tf.Tensor]:
            start = model.layout.split(weights)

            def of_one(own: list[tf.Tensor]) -> list[tf.Tensor]:
                key, x, y, mask, *flat = own
                state = tf.nest.pack_sequence_as(form[0], flat)
                after = update.train(state, start, Batch(x, y, mask), Noise(key, number), rate)
                return tf.nest.flatten(after)

            return map_over_clients(of_one, list(stacked))

        whole_number = tf.TensorSpec([], tf.int32)
        own = whole_number, *model.example_specs(self._width), tf.TensorSpec([self._width]), *parts
        specs = [tf.TensorSpec([None, *one.shape], one.dtype) for one in own]
        shared = whole, tf.TensorSpec([]), whole_number
        self._step = GraphRunner(_without_onednn(GraphFunction.trace(step, [*shared, *specs])))
        self._tensors = len(model.layout.shapes)
        clients = min(_GROUP_WEIGHTS // model.layout.size, 256)
        self.examples_at_once = int(clients * shuffler.population.sizes.mean()) + 1

    def __call__(self, weights: np.ndarray, rate: np.ndarray, group: Group) -> Total:
        (rows, firsts, sizes, steps, keys), width = self._shuffler(group), self._width
        population, batches = self._shuffler.population, np.maximum(-(-sizes // width), 1)
        states = [np.broadcast_to(one, (len(sizes), *one.shape)) for one in self._begin(weights)]
        changes = np.zeros((len(sizes), len(weights)), np.float32)
        losses, seen = np.zeros((2, len(sizes)))
        for step in range(steps.max()):
            now, later = (steps > step).sum(), (steps > step + 1).sum()  # The largest are first.
            epoch, batch = np.divmod(step, batches[:now])
            places, own = (batch * width)[:, None] + np.arange(width), sizes[:now, None]
            mask = (places < own).astype(np.float32)
            chosen = rows[(firsts[:now, None] + epoch[:, None] * own) + np.minimum(places, own - 1)]
            x, y = as_features(population.x.take(chosen, 0)), population.y[chosen]
            inputs = (
                np.array(step, np.int32),
                keys[:now],
                x,
                y,
                mask,
                *(one[:now] for one in states),
            )
            *states, loss = self._step(weights, rate, *inputs)
            losses[:now] += loss * (counts := mask.sum(1))
            seen[:now] += counts
            if done := now - later:
                ended = [one[later:].reshape(done, -1) for one in states[: self._tensors]]
                np.concatenate(ended, 1, out=changes[later:now])
                changes[later:now] -= weights
        return Total.of_clients(changes, losses / np.maximum(seen, 1), sizes)
