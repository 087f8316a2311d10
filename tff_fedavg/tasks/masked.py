"""A task for one batch whose outputs have a Keras mask. As in Keras, masked steps do not count."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks.task import Head, Task
from tflite_client.errors import FedAvgError


def along_labels(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    for _ in range(values.shape.rank - weights.shape.rank):
        weights = tf.expand_dims(weights, -1)
    return weights * values


def steps_as_rows(values: tf.Tensor, rank: int) -> tf.Tensor:
    """Each place in a mask of this rank becomes a sequence of one step."""
    return tf.reshape(values, [-1, *[1] * (rank - 1), *values.shape[rank:]])


def _has_steps(task: Task, y: tf.Tensor, rank: int) -> bool:
    return bool(task.weights(y).shape.rank >= rank)


class Masked(Task):
    """A task that gives one value for each row is given each step as a row."""

    def __init__(self, task: Task, mask: tf.Tensor) -> None:
        self._task, self._mask, self.targets = task, tf.cast(mask, tf.float32), task.targets
        self._rank = mask.shape.rank

    def weights(self, y: tf.Tensor) -> tf.Tensor:
        pair = self._task.weights(y), self._mask
        return along_labels(*sorted(pair, key=lambda one: one.shape.rank))

    def _each_step(self, function: Callable[..., Any], outputs: tf.Tensor, y: tf.Tensor) -> Any:
        if _has_steps(self._task, y, self._rank):
            return function(outputs, y)
        steps = outputs.shape[1 : self._rank]
        return tf.nest.map_structure(
            lambda one: one if one is None else tf.reshape(one, [-1, *steps, *one.shape[1:]]),
            function(steps_as_rows(outputs, self._rank), steps_as_rows(y, self._rank)),
        )

    def loss(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self._each_step(self._task.loss, outputs, y)

    def objective(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
        return self._each_step(self._task.objective, outputs, y)

    def sums(self, outputs: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._each_step(self._task.sums, outputs, y)

    def batch_sums(
        self, outputs: tf.Tensor, y: tf.Tensor, counted: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        if _has_steps(self._task, y, self._rank):
            return self._task.batch_sums(outputs, y, counted)
        outputs, y = (steps_as_rows(one, self._rank) for one in (outputs, y))
        return self._task.batch_sums(outputs, y, tf.reshape(counted, [-1]))


def check(task: Task, model: PureModel, head: Head) -> None:
    """Steps can be left out only of a loss that is a mean over them."""
    if len(model.mask_ranks) > 1:
        raise FedAvgError(
            "The model has several outputs, and a mask on its steps. Compile it with a loss for "
            "each output, and give no --task."
        )
    spec, rank, random = model.spec, model.mask_ranks[""], np.random.default_rng(0)
    shape = spec.input_shape if task.targets == "inputs" else spec.label_shape
    dtype = "float32" if task.targets == "inputs" else spec.label_dtype
    y = tf.constant(random.integers(2, size=(3, *shape)), dtype)
    if _has_steps(task, y, rank):
        return
    sample = tf.constant(random.random(model.sample_outputs.shape, np.float32))
    by_step = Masked(task, tf.ones(sample.shape[:rank]))

    def means(one: Task) -> list[tf.Tensor]:
        outputs = head(tf.identity(sample))
        parts = one.loss(outputs, y), one.objective(outputs, y)
        return [tf.reduce_mean(part) for part in parts if part is not None]

    with contextlib.suppress(Exception):
        whole, stepwise = (graphs.trace(partial(means, one), [])() for one in (task, by_step))
        if np.allclose(whole, stepwise, 1e-3):
            return
    raise FedAvgError(
        f"The model masks some of its steps, but the loss of {type(task).__name__} is not a mean "
        "over steps, so they cannot be left out. Have `loss` and `weights` give a value for each."
    )
