"""The seam for tasks: a loss, and metrics that merge from sums."""

import abc
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tff_fedavg.core import ports
from tff_fedavg.core.pure_model import PureModel
from tflite_client.errors import FedAvgError
from tflite_client.fields import same_layout

Head = Callable[[ports.Values], ports.Values]
Sums = Mapping[str, np.ndarray]
Metrics = Mapping[str, float]


class Task(abc.ABC):
    """Its tensors have one row for each example. It sees neither padding nor gradients."""

    targets = "numbers"
    """What `y` holds: `numbers` or `multilabel`, as float32; `classes`, as int32; `inputs`, which
    is `x` again; `survival`; or `any` of the first three."""
    output_kind = "numbers"
    """What predictions are made of: that, or `logits` or `probabilities` of classes, or
    `label_logits` or `label_probabilities`."""
    is_separable = True
    """Whether an example's loss is the same in any batch."""
    reports_objective = False
    """Whether the clients' training loss is the `objective`, and not the `loss`."""
    takes_class_flags = False
    class_weights: str | None = None
    positive_class: str | None = None
    """The flags of these names, for a task that takes them."""
    fingerprint = ""
    """What else a resumed run must find unchanged."""

    @abc.abstractmethod
    def loss(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """One value for each label, in the shape of `weights(y)`."""

    def objective(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
        """What training minimises, where that is not the `loss` that is reported."""
        return None

    def weights(self, y: tf.Tensor) -> tf.Tensor:
        """How much each label counts in the loss and the sums. By default each row is one."""
        return tf.ones_like(y[(slice(None), *[0] * (y.shape.rank - 1))], tf.float32)

    def sums(self, outputs: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
        """Values for each label that the metrics need added up. They may have further axes."""
        return {}

    def batch_sums(
        self, outputs: tf.Tensor, y: tf.Tensor, counted: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """More sums, already added over the batch with the weights `counted`."""
        return {}

    def metrics(self, sums: Sums) -> Metrics:
        """From the added `sums`, which also hold `loss` and `count`."""
        return {}

    def baseline(self, sums: Sums) -> Metrics:
        """The metrics of the best prediction that ignores the inputs."""
        return {}

    def for_inputs(self, x: tf.Tensor) -> "Task":
        """The task for one batch, where it must know more than the outputs and the labels."""
        return self

    def head(self, model: PureModel) -> Head:
        """Checks the model's outputs, and returns what is applied to them before the loss.

        It is called once, on a copy of the task, which may remember what it needs of the model.
        """
        if self.targets == "classes":
            return lambda outputs: outputs
        spec, sample = model.spec, model.sample_outputs
        shape = spec.input_shape if self.targets == "inputs" else spec.label_shape
        if isinstance(sample, dict):
            names = check_output_names(model)
            for field in spec.outputs or ():
                _check_shape(sample[field.name].shape[1:], field.shape, f" '{field.name}'")
            return lambda outputs: ports.join({name: outputs[name] for name in names})
        _check_shape(sample.shape[1:], shape)
        is_shaped = sample.shape[1:] == shape
        return lambda outputs: outputs if is_shaped else tf.reshape(outputs, [-1, *shape])


def _check_shape(found: tuple[int, ...], wanted: tuple[int, ...], name: str = "") -> None:
    if not same_layout(found, wanted):
        raise FedAvgError(
            f"The model's outputs{name} have shape {found}, but the targets have {wanted}."
        )


def check_output_names(model: PureModel) -> list[str]:
    """For a model with several outputs. Returns their names in the data's order."""
    names = [field.name for field in model.spec.outputs or ()]
    if set(names) != set(model.sample_outputs):
        found = ", ".join(f"y.{name}" for name in names) or "one array y"
        raise FedAvgError(
            f"The model's outputs are {', '.join(model.sample_outputs)}, but the data has {found}. "
            "Several targets go by name: y.NAME in an .npz file, or a dict in Python."
        )
    return names
