"""Numbers, one or several an example, under the mean squared error."""

import copy
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.config.training import ClientSettings
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks import forecasting, number_scores, target_units
from tff_fedavg.tasks.number_scores import row_mean
from tff_fedavg.tasks.task import Head, Metrics, Sums, Task
from tflite_client.examples import DataSpec

_ROBUST = 3.0


class Regression(Task):
    """`outputs` and `y` are in the user's units, and so is every figure."""

    _scale: np.ndarray | None = None
    _centre: Any = 0.0
    _names: tuple[str, ...] | None = None
    _pooled = False
    _series: DataSpec | None = None
    last: tf.Tensor | None = None
    unit: tf.Tensor | None = None
    """For a batch of forecasts: each window's last value, and the unit of its error."""

    def loss(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return row_mean(tf.square(outputs - y))

    def objective(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
        if self.unit is not None:  # A sudden change after a flat window must not outweigh all.
            errors = tf.square((outputs - y) / self.unit)
            return row_mean(2 * _ROBUST**2 * (tf.sqrt(1 + errors / _ROBUST**2) - 1))
        if self._scale is None:
            return None
        return self.loss((outputs - self._centre) / self._scale, (y - self._centre) / self._scale)

    def sums(self, outputs: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
        sums = number_scores.error_sums(outputs - y, y - self._centre)
        return sums if self.last is None else sums | {"last_errors": tf.square(self.last - y)}

    def for_inputs(self, x: tf.Tensor) -> Task:
        if (spec := self._series) is None:
            return self
        task, past = copy.copy(self), forecasting.past_of(x, spec)
        scale = np.array(spec.target_scale or 1, np.float32)
        task.last = past[:, -1] * scale + self._centre
        task.unit = forecasting.unit_of(past, spec) * scale if self.reports_objective else None
        return task

    def metrics(self, sums: Sums) -> Metrics:
        return number_scores.error_metrics(sums, self._names, self._pooled)

    def baseline(self, sums: Sums) -> Metrics:
        return number_scores.error_baseline(sums)

    def describe_targets(self, spec: DataSpec, is_masked: bool = False) -> None:
        """Masked steps are all one quantity, whatever the shape of `y`."""
        self._names, self._pooled = spec.target_names, is_masked or len(spec.label_shape) > 1
        centre = np.array(spec.target_mean or 0, np.float32)
        self._centre = centre.mean() if is_masked else centre

    def head(self, model: PureModel) -> Head:
        self.describe_targets(model.spec, model.has_masked_outputs)
        self._series = model.spec if model.spec.forecasts else None
        self.reports_objective = forecasting.has_own_units(model)
        scale = target_units.scale_of(model)
        self._scale = scale.mean() if model.has_masked_outputs and scale is not None else scale
        return super().head(model)


def create(config: ClientSettings) -> Task:
    return Regression()
