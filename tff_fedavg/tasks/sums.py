"""A task's metric sums on one batch, and its metrics from such sums."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.tasks.gradients import Batch, checked, counted_labels, targets_of
from tff_fedavg.tasks.masked import along_labels
from tff_fedavg.tasks.task import Metrics, Sums, Task
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError, first_line


class BatchSums(NamedTuple):
    rows: dict[str, tf.Tensor]
    """For each example: its `loss`, the task's `sums`, and the `count` of its labels."""
    whole: dict[str, tf.Tensor]
    """The task's `batch_sums`."""


def metric_sums(model: TaskModel, weights: Sequence[tf.Tensor], batch: Batch) -> BatchSums:
    outputs, _, _, task, emphasis = model(weights, batch.x, training=False, mask=batch.mask)
    if emphasis is not None:  # An example of weight 0 counts nowhere, and all others alike.
        counts = tf.cast(emphasis > 0, tf.float32)
        batch = batch._replace(mask=counts if batch.mask is None else counts * batch.mask)
    return sums_of_outputs(task, outputs, batch)


def sums_of_outputs(task: Task, outputs: tf.Tensor, batch: Batch) -> BatchSums:
    counted, y = counted_labels(batch, task), targets_of(batch, task)
    values = {**task.sums(outputs, y), "loss": task.loss(outputs, y)}
    sums = {
        name: along_labels(counted, checked(value, counted.shape, task, name))
        for name, value in values.items()
    }
    label_axes = list(range(1, counted.shape.rank))
    rows = {
        name: tf.reduce_sum(value, label_axes) if label_axes else value
        for name, value in {**sums, "count": counted}.items()
    }
    return BatchSums(rows, task.batch_sums(outputs, y, counted))


def _finite(function: Callable[[Sums], Metrics], sums: Sums) -> dict[str, float | None]:
    owner = function.__qualname__
    try:
        with np.errstate(all="ignore"):
            found = {
                name: float(np.asarray(value).item()) for name, value in function(sums).items()
            }
    except Exception as error:
        raise FedAvgError(f"{owner} fails: {first_line(error)}") from error
    if wrong := [name for name in found if name == "loss" or not f"_{name}".isidentifier()]:
        raise FedAvgError(f"{owner} names a metric {wrong[0]!r}. Use one word other than loss.")
    return {name: value if math.isfinite(value) else None for name, value in found.items()}


def metrics_of(task: Task, sums: Sums) -> dict[str, float | None]:
    """One that is not finite is None."""
    return _finite(task.metrics, sums)


def baseline_of(task: Task, sums: Sums) -> dict[str, float | None]:
    return _finite(task.baseline, sums)
