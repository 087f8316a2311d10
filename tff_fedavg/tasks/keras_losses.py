"""Keras's losses and metrics, in the form that a task needs: values for rows, and sums."""

import contextlib
import logging
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.core.internals import compiling
from tff_fedavg.tasks.masked import steps_as_rows
from tff_fedavg.tasks.number_scores import row_mean
from tff_fedavg.tasks.task import Metrics, Sums
from tflite_client.errors import FedAvgError

Sample = tuple[tf.Tensor, tf.Tensor]
"""A few rows of targets and of outputs, on which to try the user's code."""
_LOGGER = logging.getLogger(__name__)


def name_of(thing: Any) -> str:
    """Of a loss or a metric, without the number that Keras adds to a second one."""
    name = getattr(thing, "name", None) or getattr(thing, "__name__", None) or thing
    name = name if isinstance(name, str) else type(thing).__name__
    return re.sub(r"\W+", "_", re.sub(r"_\d+$", "", name), flags=re.ASCII).strip("_")


def _each_row(function: Callable[..., Any], y: tf.Tensor, outputs: tf.Tensor) -> list[Any]:
    return [function(y[row : row + 1], outputs[row : row + 1]) for row in range(y.shape[0])]


def _close(first: Any, second: Any) -> bool:
    """NaN is close to nothing, since it shows nothing."""
    return np.allclose(first, second, 1e-3, 1e-6)


def row_sum(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values, list(range(1, values.shape.rank)))


def mixes_rows(name: str) -> FedAvgError:
    return FedAvgError(
        f"The loss '{name}' is not a mean over examples, so it cannot train on the padded batches "
        "of devices and GPUs. Make it give a value for each example, or each step of one mask."
    )


class RowValues:
    """A Keras loss, or a metric that is a function, as one value for each row.

    Only batches of a fixed size are padded. In others, a loss that mixes rows gives each of them
    the batch's value, so that the mean is Keras's own. `steps` is 1 where a step counts, else 0.
    """

    def __init__(
        self, keras: ModuleType, given: Any, sample: Sample, steps: tf.Tensor | None
    ) -> None:
        self.name, self._given = name_of(given), given
        self._unreduced = given
        if isinstance(given, keras.losses.Loss):
            # copy.copy goes through get_config, which loses settings such as Huber's delta.
            self._unreduced = object.__new__(type(given))
            vars(self._unreduced).update(vars(given))
            self._unreduced.reduction = "none"
        whole, values = self._mean(*sample), tf.convert_to_tensor(self._unreduced(*sample))
        self.has_steps = steps is not None and values.shape[: steps.shape.rank] == steps.shape
        if self.has_steps:
            alone = tf.concat(_each_row(self._unreduced, *sample), 0)
            means = self._step_means(*sample, steps)
            is_mean = self._unreduced is given or _close(
                whole, np.average(means, weights=row_sum(steps))
            )
            self.is_separable = is_mean and _close(values, alone)
        else:
            rows = np.mean(_each_row(self._mean, *sample))
            self.is_separable = steps is None and _close(whole, rows)
        self._has_rows = values.shape[:1] == sample[0].shape[:1] and self.is_separable

    def _mean(self, y: tf.Tensor, outputs: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.cast(self._given(y, outputs, *weights), tf.float32))

    def _step_means(self, y: tf.Tensor, outputs: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        values = tf.cast(self._unreduced(y, outputs), tf.float32)
        values = tf.reduce_mean(values, list(range(steps.shape.rank, values.shape.rank)))
        return row_sum(values * steps) / tf.maximum(row_sum(steps), 1.0)

    def __call__(self, y: tf.Tensor, outputs: tf.Tensor, steps: tf.Tensor | None) -> tf.Tensor:
        if y.shape[0] is not None and not self.is_separable:
            raise mixes_rows(self.name)
        if self.has_steps and (self.is_separable or self._unreduced is self._given):
            return self._step_means(y, outputs, steps)
        if self._has_rows:
            return row_mean(tf.cast(self._unreduced(y, outputs), tf.float32))
        if y.shape[0] is None:
            return tf.fill(tf.shape(y)[:1], self._mean(y, outputs, *[steps] * self.has_steps))
        return tf.stack(_each_row(self._mean, y, outputs))


class StatefulMetric:
    """A `keras.metrics.Metric`, whose variables are the sums."""

    def __init__(self, metric: Any, sample: Sample, steps: tf.Tensor | None) -> None:
        self._metric = metric
        rows = sample if steps is None else [steps_as_rows(a, steps.shape.rank) for a in sample]
        metric.update_state(*rows)  # Some make their variables only now.
        metric.reset_state()

        def both_ways(y: tf.Tensor, outputs: tf.Tensor) -> list[tf.Tensor]:
            if steps is None:
                return [self._state(y, outputs), self.sums(y, outputs, tf.ones(y.shape[0]), None)]
            first = tf.one_hot(0, steps.shape.num_elements())
            alone = self._state(rows[0][:1], rows[1][:1], sample_weight=None)
            rest, whole = (
                self.sums(y, outputs, None, tf.reshape(weights, steps.shape))
                for weights in (1 - first, tf.ones_like(first))
            )
            return [whole, alone + rest]

        with contextlib.suppress(Exception):
            specs = [tf.TensorSpec(one.shape, one.dtype) for one in sample]
            if _close(*graphs.trace(both_ways, specs)(*sample)):
                return
        raise ValueError("its state is not a sum over examples")

    def _state(self, y: tf.Tensor, outputs: tf.Tensor, **weights: Any) -> tf.Tensor:
        state = compiling.state_after(self._metric, y, outputs, **weights)
        return tf.concat([tf.reshape(value, [-1]) for value in state], 0)

    def sums(self, y: tf.Tensor, outputs: tf.Tensor, counted: Any, steps: Any) -> tf.Tensor:
        """Row by row where there may be padding, since many metrics ignore sample weights."""
        if steps is not None:
            y, outputs, weights = (steps_as_rows(a, steps.shape.rank) for a in (y, outputs, steps))
            return self._state(y, outputs, sample_weight=weights)
        if y.shape[0] is None:
            return self._state(y, outputs)
        return tf.reduce_sum(tf.stack(_each_row(self._state, y, outputs)) * counted[:, None], 0)

    def result(self, sums: np.ndarray) -> Any:
        sizes = [int(np.prod(variable.shape)) for variable in self._metric.variables]
        return compiling.result_from(self._metric, np.split(sums, np.cumsum(sizes)[:-1]))


class OwnMetrics:
    """Those that `compile` was given for one output."""

    def __init__(
        self, keras: ModuleType, given: list[Any], sample: Sample, steps: tf.Tensor | None
    ) -> None:
        self._metrics: dict[str, RowValues | StatefulMetric] = {}
        for one in given:
            name = name_of(one)
            name += f"_{len(self._metrics)}" * (name in self._metrics or name == "loss")
            try:
                metric = keras.metrics.get(one) if isinstance(one, str) else one
                metric = metric() if isinstance(metric, type) else metric
                self._metrics[name] = (
                    StatefulMetric(metric, sample, steps)
                    if isinstance(metric, keras.metrics.Metric)
                    else RowValues(keras, metric, sample, steps)
                )
            except Exception as error:
                reason = " ".join(str(error).split())[:200]
                _LOGGER.warning("The compiled metric '%s' is left out: %s.", name, reason)

    def __len__(self) -> int:
        return len(self._metrics)

    def sums(
        self, y: tf.Tensor, outputs: tf.Tensor, counted: tf.Tensor, steps: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        sums = {}
        for name, metric in self._metrics.items():
            if isinstance(metric, StatefulMetric):
                sums[f"own_{name}"] = metric.sums(y, outputs, counted, steps)
            elif metric.is_separable or y.shape[0] is None:
                sums[f"own_{name}"] = tf.reduce_sum(metric(y, outputs, steps) * counted)
        return sums

    def results(self, sums: Sums) -> Metrics:
        found = {}
        for name, metric in self._metrics.items():
            if (own := sums.get(f"own_{name}")) is None:
                continue
            value = (
                metric.result(own) if isinstance(metric, StatefulMetric) else own / sums["count"]
            )
            named = value if isinstance(value, dict) else {name: value}
            for key, values in named.items():
                for place, one in enumerate(flat := np.ravel(values)):
                    found[name_of(key) + f"_{place}" * (len(flat) > 1)] = one
        return found
