"""A model together with its task, which is what every later layer trains and evaluates."""

import copy
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.core import front as frozen_front
from tff_fedavg.core import graphs, ports
from tff_fedavg.core.internals import compiling
from tff_fedavg.core.noise import Noise
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks import logits, masked
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.compiled import Compiled
from tff_fedavg.tasks.task import Task
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec, with_weight_column

_STEPS = ("train_step", "test_step", "compute_loss")


class Forward(NamedTuple):
    logits: ports.Values
    """The model's outputs after the task's head."""
    penalty: tf.Tensor | None
    weights: list[tf.Tensor]
    task: Task
    """The model's task, which leaves out what this batch's Keras masks hide."""
    emphasis: tf.Tensor | None = None
    """The examples' own weights."""


class TaskModel(PureModel):
    rules: Mapping[str, graphs.Rule] = types.MappingProxyType({})

    def __init__(
        self,
        keras_model: tf.keras.Model,
        spec: DataSpec,
        task: Task | None = None,
        judge: logits.Judge | None = None,
    ) -> None:
        """`judge` tells probabilities from logits. By default it tries made-up examples."""
        self.task = copy.copy(task) if task else Classification()
        if self.task.targets not in (spec.targets, "any" * (spec.targets != "inputs")):
            raise FedAvgError(
                f"The task {type(self.task).__name__} takes {self.task.targets}, but the data was "
                f"read as {spec.targets}. See --task and --targets; in Python, read the data with "
                f"DataConfig(targets='{self.task.targets}')."
            )
        if spec.is_weighted and spec.targets == "inputs":
            raise FedAvgError("A reconstruction takes no weights for its examples.")
        super().__init__(keras_model, spec)
        self._judge, self.verdicts = judge or logits.gives_probabilities, dict[int, bool]()
        own = [keras_model, *keras_model.layers[-1:] * spec.is_embedded]
        own = [one for one in own if isinstance(one, self.keras.Model)]
        self.own_steps = [n for n in _STEPS if any(compiling.overrides(one, n) for one in own)]
        """The methods of `fit` that the user's model overrides."""
        self.head = self.task.head(self)
        if spec.is_weighted and not self.task.is_separable:
            raise FedAvgError("Weights for examples need a loss with one value for each example.")
        if self.has_masked_outputs and not isinstance(self.task, Compiled):
            masked.check(self.task, self, self.head)
        least = 2 if isinstance(self.task, Classification) else 1
        self.num_outputs = max(tf.nest.flatten(self.sample_outputs)[-1].shape[-1], least)

    def hold(self, variables: Sequence[Any]) -> None:
        super().hold(variables)
        vars(self).pop("front", None)

    @functools.cached_property
    def front(self) -> "frozen_front.Front[TaskModel] | None":
        return frozen_front.of(self)

    def gives_probabilities(self, output: int) -> bool:
        if output not in self.verdicts:
            self.verdicts[output] = self._judge(self, output)
        return self.verdicts[output]

    def _task_under(self, masks: Mapping[str, tf.Tensor | None]) -> Task:
        if isinstance(self.task, Compiled):
            return self.task.with_masks(masks)
        return self.task if masks.get("") is None else masked.Masked(self.task, masks[""])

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
            masks = ports.masks_of(outputs)
            # Only what an operation reads can be rerouted. A copy also sheds Keras's mask.
            if self.rules or self.has_masked_outputs:
                outputs = tf.nest.map_structure(tf.identity, outputs)
        task, emphasis = self._task_under(masks).for_inputs(x), self.inputs.apart(x)[1]
        return Forward(self.head(outputs), penalty, moved, task, emphasis)

    def with_rules(self, rules: Mapping[str, graphs.Rule]) -> "TaskModel":
        """The same model, whose calls in a graph have these operations replaced."""
        model = copy.copy(self)
        model.rules = rules
        return model

    def random_inputs(self, count: int, seed: int = 0) -> np.ndarray:
        x = super().random_inputs(count, seed)
        weights = 0.5 + np.random.default_rng(seed).random(count)
        return with_weight_column(x, weights, "") if self.spec.is_weighted else x

    def example_specs(self, rows: int | None) -> list[tf.TensorSpec]:
        """Of `x` and `y`."""
        return [
            tf.TensorSpec([rows, *self.spec.row_shape], name="x"),
            tf.TensorSpec([rows, *self.spec.label_shape], self.spec.label_dtype, "y"),
        ]
