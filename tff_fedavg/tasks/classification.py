"""Classes, of examples or of each step of a sequence, under cross-entropy."""

import numpy as np
import tensorflow as tf

from tff_fedavg.config.training import ClientSettings
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks import class_scores, class_weights, logits
from tff_fedavg.tasks.task import Head, Metrics, Sums, Task
from tflite_client.errors import FedAvgError
from tflite_client.examples import PADDING, TASK_HINT, DataSpec


class Classification(Task):
    """Its `outputs` are logits of two or more classes, whatever the model ends in."""

    targets = "classes"
    output_kind = "logits"
    takes_class_flags = True
    _class_weights: np.ndarray | None = None
    _positive, _has_pixels = 1, False

    def loss(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(tf.one_hot(y, outputs.shape[-1]) * tf.nn.log_softmax(outputs), -1)

    def emphasis(self, y: tf.Tensor) -> tf.Tensor | None:
        """Each label's class weight. As in Keras, a batch's mean is over labels, not weights."""
        weights = self._class_weights
        return None if weights is None else tf.gather(weights, tf.maximum(y, 0))

    def objective(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
        emphasis = self.emphasis(y)
        return None if emphasis is None else emphasis * self.loss(outputs, y)

    def weights(self, y: tf.Tensor) -> tf.Tensor:
        return tf.cast(y > PADDING, tf.float32)

    def sums(self, outputs: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"correct": tf.cast(tf.equal(tf.argmax(outputs, -1, tf.int32), y), tf.float32)}

    def batch_sums(
        self, outputs: tf.Tensor, y: tf.Tensor, counted: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return class_scores.class_sums(outputs, y, counted)

    def metrics(self, sums: Sums) -> Metrics:
        overlap = class_scores.overlap_metrics(sums) if self._has_pixels else {}
        return {**class_scores.class_metrics(sums, self._positive), **overlap}

    def baseline(self, sums: Sums) -> Metrics:
        return class_scores.class_baseline(sums)

    def name_classes(self, spec: DataSpec, width: int) -> None:
        names = class_weights.names_of(spec, width)
        if self.class_weights:
            known = class_weights.parse(self.class_weights, names[: max(spec.num_classes, 2)])
            self._class_weights = np.pad(known, (0, max(width - len(known), 0)), constant_values=1)
        if self.positive_class:
            if width != 2:
                raise FedAvgError(f"--positive_class is for two classes, and there are {width}.")
            self._positive = class_weights.index_of(self.positive_class, names, "positive_class")

    def head(self, model: PureModel) -> Head:
        if isinstance(model.sample_outputs, dict):
            raise FedAvgError(f"A classifier has one output, and this has several. {TASK_HINT}")
        spec, (_, *labels, width) = model.spec, model.sample_outputs.shape
        if tuple(labels) != spec.label_shape:
            raise FedAvgError(
                f"The model's outputs have shape {(*labels, width)}, but the labels need "
                f"{(*spec.label_shape, spec.num_classes)}."
                + (
                    " They were read as a class for each step. For one-hot rows give "
                    f"--targets=one_hot. {TASK_HINT}"
                )
                * bool(spec.label_shape)
            )
        if max(width, 2) < spec.num_classes:
            raise FedAvgError(
                f"The model has {width} outputs, but the labels run up to {spec.num_classes - 1}."
                + f" {TASK_HINT}" * (width == 1)
            )
        self.name_classes(spec, max(width, 2))
        self._has_pixels = len(spec.label_shape) > 1
        return logits.head_of(model)


def create(config: ClientSettings) -> Task:
    return Classification()
