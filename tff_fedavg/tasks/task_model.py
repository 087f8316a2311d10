"""A model together with its task, which is what every later layer trains and evaluates."""

import copy
import types
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tff_fedavg.core import graphs, ports
from tff_fedavg.core.noise import Noise
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.task import Task
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec


class Forward(NamedTuple):
    logits: ports.Values
    """The model's outputs after the task's head."""
    penalty: tf.Tensor | None
    weights: list[tf.Tensor]


class TaskModel(PureModel):
    rules: Mapping[str, graphs.Rule] = types.MappingProxyType({})

    def __init__(
        self, keras_model: tf.keras.Model, spec: DataSpec, task: Task | None = None
    ) -> None:
        self.task = copy.copy(task) if task else Classification()
        if self.task.targets not in (spec.targets, "any" * (spec.targets != "inputs")):
            raise FedAvgError(
                f"The task {type(self.task).__name__} takes {self.task.targets}, but the data was "
                f"read as {spec.targets}. See --task and --targets; in Python, read the data with "
                f"DataConfig(targets='{self.task.targets}')."
            )
        super().__init__(keras_model, spec)
        self.head = self.task.head(self)
        least = 2 if isinstance(self.task, Classification) else 1
        self.num_outputs = max(tf.nest.flatten(self.sample_outputs)[-1].shape[-1], least)

    def __call__(
        self,
        weights: Sequence[tf.Tensor],
        x: tf.Tensor,
        *,
        training: bool,
        noise: Noise | None = None,
        mask: tf.Tensor | None = None,
    ) -> Forward:
        with graphs.rewriting(self.rules):
            outputs, penalty, moved = self.apply(
                weights, x, training=training, noise=noise, mask=mask
            )
            if self.rules:  # Only what an operation reads can be rerouted.
                outputs = tf.nest.map_structure(tf.identity, outputs)
        return Forward(self.head(outputs), penalty, moved)

    def with_rules(self, rules: Mapping[str, graphs.Rule]) -> "TaskModel":
        """The same model, whose calls in a graph have these operations replaced."""
        model = copy.copy(self)
        model.rules = rules
        return model

    def example_specs(self, rows: int | None) -> list[tf.TensorSpec]:
        """Of `x` and `y`."""
        return [
            tf.TensorSpec([rows, *self.spec.input_shape], name="x"),
            tf.TensorSpec([rows, *self.spec.label_shape], self.spec.label_dtype, "y"),
        ]
