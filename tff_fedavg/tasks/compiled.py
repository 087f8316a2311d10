"""The loss, the loss weights and the metrics that the model was compiled with."""

import contextlib
import copy
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.config.training import ClientSettings
from tff_fedavg.core import ports
from tff_fedavg.core.internals.patching import override
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.compiled_outputs import Output
from tff_fedavg.tasks.keras_losses import mixes_rows, name_of, row_sum
from tff_fedavg.tasks.regression import Regression
from tff_fedavg.tasks.task import Head, Metrics, Sums, Task, check_output_names
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.fields import pack, unpack

_SAMPLE_ROWS = 7


class Compiled(Task):
    targets = "any"
    takes_class_flags = True
    _with_own_metrics = True
    masks: Mapping[str, Any] = {}

    @property
    def has_own_metrics(self) -> bool:
        return any(output.own for output in self.outputs.values())

    def without_own_metrics(self) -> contextlib.AbstractContextManager[None]:
        """For an export, where TFLite cannot compute them."""
        return override(self, _with_own_metrics=False)

    def head(self, model: PureModel) -> Head:
        self._spec, sample = model.spec, model.predict(model.random_inputs(_SAMPLE_ROWS))
        names = check_output_names(model) if isinstance(sample, dict) else [""]
        if names == [""] and len(model.spec.outputs or ()) > 1:
            raise FedAvgError("The data has several targets by name, but the model has one output.")
        self.outputs = {n: Output(model, n, sample[n] if n else sample) for n in names}
        outputs = list(self.outputs.values())
        has_one_mask = len(outputs) == 1 or (
            model.has_one_mask and not any(output.ignores_labels for output in outputs)
        )
        self._counts_steps = has_one_mask and all(output.loss.has_steps for output in outputs)
        self.is_separable = all(
            output.loss.is_separable and (self._counts_steps or not output.is_masked)
            for output in outputs
        )
        described = [output.description for output in outputs]
        self.fingerprint = hashlib.sha256(repr(described).encode()).hexdigest()
        self._adapt_usual_task(model.spec)
        return lambda outputs: {name: outputs[name] for name in names} if all(names) else outputs

    def _adapt_usual_task(self, spec: DataSpec) -> None:
        only = self.outputs.get("")
        self.output_kind = only.output_kind if only else "numbers"
        if only and isinstance(only.usual, Classification):
            only.usual.class_weights = self.class_weights
            only.usual.positive_class = self.positive_class
            only.usual.name_classes(spec, max(only.width, 2))
        elif self.class_weights or self.positive_class:
            raise FedAvgError("--class_weights and --positive_class need one output, of classes.")
        elif only and isinstance(only.usual, Regression):
            only.usual.describe_targets(spec, only.is_masked)

    def with_masks(self, masks: Mapping[str, tf.Tensor | None]) -> "Compiled":
        """For one batch, whose outputs have these Keras masks."""
        task = copy.copy(self)
        task.masks = masks
        return task

    def _by_name(self, y: tf.Tensor) -> Mapping[str, tf.Tensor]:
        return {"": y} if "" in self.outputs else ports.split(y, self._spec.outputs or ())

    def _each_output(self, outputs: ports.Values, y: tf.Tensor) -> Iterator[tuple]:
        """With its values, its targets, and which of its steps count."""
        ys = self._by_name(y)
        for name, one in self.outputs.items():
            steps = one.steps(ys[name], self.masks.get(name))
            yield one, outputs[name] if name else outputs, one.targets(ys[name]), steps

    def weights(self, y: tf.Tensor) -> tf.Tensor:
        """A row's loss is the mean over its steps, so it counts once for each."""
        if not self._counts_steps:
            return super().weights(y)
        name, first = next(iter(self.outputs.items()))
        return row_sum(first.steps(self._by_name(y)[name], self.masks.get(name)))

    def loss(self, outputs: ports.Values, y: tf.Tensor) -> tf.Tensor:
        terms = []
        for one, found, targets, steps in self._each_output(outputs, y):
            values = one.weight * one.loss(targets, found, steps)
            if one.loss.has_steps and not self._counts_steps:  # It has a count of its own.
                if y.shape[0] is not None:
                    raise mixes_rows(one.loss.name)
                values *= row_sum(steps) / tf.maximum(tf.reduce_mean(row_sum(steps)), 1e-12)
            terms.append(values)
        return tf.add_n(terms)

    def objective(self, outputs: ports.Values, y: tf.Tensor) -> tf.Tensor | None:
        if not self.class_weights:
            return None
        only = self.outputs[""]
        assert isinstance(only.usual, Classification)
        emphasis = only.usual.emphasis(only.as_usual(outputs, only.targets(y))[1])
        if emphasis is None or emphasis.shape.rank > 1 or not self.is_separable:
            raise FedAvgError("--class_weights needs a loss with one value for each example.")
        return emphasis * self.loss(outputs, y)

    def _arrays(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"": y} if "" in self.outputs else unpack(y, self._spec.outputs or ())

    def check_labels(self, y: np.ndarray) -> None:
        for name, labels in self._arrays(y).items():
            self.outputs[name].check(labels, name)

    def made_up(self, uniform: np.ndarray) -> np.ndarray:
        """A `y` that the losses take, from numbers between 0 and 1."""
        arrays = {n: self.outputs[n].made_up(one) for n, one in self._arrays(uniform).items()}
        return arrays[""] if "" in arrays else pack(arrays, self._spec.outputs, "y", "The data")

    def batch_sums(
        self, outputs: ports.Values, y: tf.Tensor, counted: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        is_real, own = tf.minimum(counted, 1.0), self._with_own_metrics
        return {
            name if "" in self.outputs else f"{place}_{name}": value
            for place, (one, found, y, steps) in enumerate(self._each_output(outputs, y))
            for name, value in one.batch_sums(found, y, is_real, steps, own).items()
        }

    def _by_output(self, sums: Sums, is_baseline: bool) -> Metrics:
        found: dict[str, float] = {}
        for place, (name, output) in enumerate(self.outputs.items()):
            own = {key.removeprefix(f"{place}_"): value for key, value in sums.items()}
            own["count"] = own.get("steps", own["count"])
            metrics: Metrics = {} if is_baseline else output.own.results(own)
            if usual := output.usual:
                metrics = {**(usual.baseline if is_baseline else usual.metrics)(own), **metrics}
            found |= {f"{name_of(name)}_{k}" if name else k: v for k, v in metrics.items()}
        return found

    def metrics(self, sums: Sums) -> Metrics:
        return self._by_output(sums, is_baseline=False)

    def baseline(self, sums: Sums) -> Metrics:
        return self._by_output(sums, is_baseline=True)


def create(config: ClientSettings) -> Task:
    return Compiled()
