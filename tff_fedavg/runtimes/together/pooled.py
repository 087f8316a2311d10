"""Where each client takes one step of SGD, their weighted mean is one step on all their rows."""

import math

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.core.noise import Noise
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.together.groups import Group, Shuffler, Total
from tff_fedavg.tasks.gradients import Batch, counted_labels, gradient
from tflite_client.examples import as_features

_CHUNK_VALUES, _MOST_ROWS = 2**19, 4096


def applies(update: ClientUpdate, shuffler: Shuffler) -> bool:
    model, sizes = update.model, shuffler.population.sizes
    is_one_step = shuffler.steps(sizes).max() == 1 and sizes.max() <= (update.batch_size or np.inf)
    is_linear = not (model.statistics or any(one.constraint for one in model.variables))
    return bool(is_one_step) and update.is_plain and is_linear and not model.has_masked_outputs


class PooledStep:
    description = "one step on the pooled rows"

    def __init__(self, update: ClientUpdate, shuffler: Shuffler) -> None:
        model, self._shuffler = update.model, shuffler

        def step(
            weights: tf.Tensor, rate: tf.Tensor, x: tf.Tensor, y: tf.Tensor, *noise: tf.Tensor
        ) -> list[tf.Tensor]:
            batch, (keys, offsets) = Batch(x, y), noise
            start = model.layout.split(weights)
            found = gradient(model, start, batch, Noise(keys, 0, offsets), scale=-rate)
            # Where some labels do not count, a client's mean is not its share of the pooled one.
            are_whole = tf.reduce_all(counted_labels(batch, model.task) == 1)
            self._has_noise = bool(keys.consumers())
            return [model.layout.join(found.tensors), found.loss, are_whole]

        column = tf.TensorSpec([None, 1], tf.int32)
        specs = tf.TensorSpec([model.layout.size]), tf.TensorSpec([]), *model.example_specs(None)
        self._step = GraphRunner(GraphFunction.trace(step, [*specs, column, column]))
        width = max(
            math.prod(model.spec.row_shape), *(max(s, default=1) for s in model.layout.shapes)
        )
        self.examples_at_once = int(np.clip(_CHUNK_VALUES // width, 256, _MOST_ROWS))

    def __call__(self, weights: np.ndarray, rate: np.ndarray, group: Group) -> Total | None:
        population, size = self._shuffler.population, 2 * self.examples_at_once
        if self._has_noise:
            rows, firsts, sizes, _, keys = self._shuffler(group)
            keys, firsts = np.repeat(keys, sizes), np.repeat(firsts, sizes)
        else:
            keys = firsts = np.zeros_like(rows := self._shuffler.unshuffled(group.clients))
        parts = []
        for first in range(0, len(rows), size):
            chosen = rows[own := slice(first, first + size)]
            noise = (one.astype(np.int32)[:, None] for one in (keys[own], first - firsts[own]))
            x, y = as_features(population.x.take(chosen, 0)), population.y[chosen]
            change, loss, are_whole = self._step(weights, rate, x, y, *noise)
            if not (are_whole and np.isfinite(loss) and np.isfinite(change).all()):
                return None
            parts.append(Total(change * len(chosen), float(loss) * len(chosen), len(chosen)))
        return Total.of(parts) if parts else None
