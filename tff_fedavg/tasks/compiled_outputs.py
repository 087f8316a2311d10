"""One output of a compiled model: its loss, its metrics, and the built-in task it resembles."""

import contextlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core.internals import compiling
from tff_fedavg.core.keras_versions import is_keras_3
from tff_fedavg.core.pure_model import PureModel, keras_reason
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.keras_losses import OwnMetrics, RowValues, name_of, row_sum
from tff_fedavg.tasks.masked import along_labels, steps_as_rows
from tff_fedavg.tasks.multilabel import Multilabel
from tff_fedavg.tasks.regression import Regression
from tff_fedavg.tasks.task import Task
from tflite_client.errors import FedAvgError
from tflite_client.examples import PADDING, DataSpec
from tflite_client.fields import same_layout

_KINDS = {
    "sparse": r"sparsecategorical(focal)?crossentropy",
    "one_hot": r"categorical(focal)?crossentropy",
    "binary": r"binary(focal)?crossentropy|bce",
    "numbers": r"mean(squared|absolute)\w*error|ms?[sla]p?e|huber\w*|logcosh|poisson",
}


class WrongWidthError(FedAvgError):
    """Whole-number targets were taken for classes, and the loss shows that they are not."""


def _for_output(given: Any, name: str, model: PureModel, is_metrics: bool = False) -> Any:
    """`compile` takes one value for all outputs, a dict by name, or a list in their order."""
    sample = model.sample_outputs
    if isinstance(given, Mapping):
        return given.get(name) if isinstance(sample, dict) else next(iter(given.values()))
    if not isinstance(given, list | tuple):
        return given
    names = list(sample) if isinstance(sample, dict) else [name]
    is_one_each = len(given) == len(names) and (
        not is_metrics
        or all(isinstance(one, list | tuple) for one in given)
        or is_keras_3(model.keras_model)
    )
    return given[names.index(name)] if is_one_each else given


def _loss_of(model: PureModel, name: str) -> Any:
    compilation = compiling.compilation_of(model.keras_model)
    if not compilation:
        raise FedAvgError("--task=compiled needs a model that was compiled with a loss.")
    given = _for_output(compilation.loss, name, model)
    if given is None:
        raise FedAvgError(f"The model was compiled without a loss for its output '{name}'.")
    loss = model.keras.losses.get(given) if isinstance(given, str) else given
    return loss() if isinstance(loss, type) else loss


def _known_kind(loss: Any) -> str | None:
    word = (name_of(loss) if inspect.isfunction(loss) else type(loss).__name__).lower()
    return next((k for k, p in _KINDS.items() if re.fullmatch(p, word.replace("_", ""))), None)


def takes_ids(model: PureModel, output: str) -> bool:
    return _known_kind(_loss_of(model, output)) == "sparse"


def _settings(loss: Any) -> dict[str, Any]:
    return loss.get_config() if hasattr(loss, "get_config") else {}


def _description(loss: Any) -> str:
    settings = {k: v for k, v in _settings(loss).items() if k != "name"}
    text = name_of(loss) + repr({k: v for k, v in settings.items() if isinstance(v, int | float)})
    code = loss if inspect.isfunction(loss) else type(loss)
    if not re.match(r"(tf_)?keras\.", code.__module__):
        with contextlib.suppress(OSError, TypeError):
            text += "".join(inspect.getsource(code).split())
    return text


class Output:
    """Beside its own metrics, it has those of the built-in task that its loss resembles."""

    def __init__(self, model: Any, name: str, sample: np.ndarray) -> None:
        """`model` is a `TaskModel`."""
        keras, spec, loss = model.keras, model.spec, _loss_of(model, name)
        compilation = compiling.compilation_of(model.keras_model)
        assert compilation
        weight = _for_output(compilation.loss_weights, name, model)
        self.weight = 1.0 if weight is None else float(weight)
        self.description = f"{name} {self.weight} {_description(loss)}"
        self._shape, self.width = sample.shape[1:], sample.shape[-1]
        self._are_logits = _settings(loss).get("from_logits", False)
        self._given = {f.name: f.shape for f in spec.outputs or ()}.get(name, spec.label_shape)
        self._kind = self._kind_of(loss, spec)
        self._has_class_names = any(n != str(i) for i, n in enumerate(spec.class_names or ()))
        if self._kind in ("own_sparse", "binary") and not _known_kind(loss):
            self._are_logits = not model.gives_probabilities(0)
        self._ignored = _settings(loss).get("ignore_class")
        has_step_labels = self._kind in ("sparse", "to_one_hot") and len(self._shape) > 1
        if self._ignored is None and has_step_labels and not name:
            self._ignored = PADDING
        rank = model.mask_ranks[name]
        self.ignores_labels = self._ignored is not None
        self.is_masked = bool(rank) or self.ignores_labels
        mask = tf.ones(sample.shape[:rank]) if rank else None
        self.loss, rows, steps = self._fit_loss(model, loss, tf.constant(sample), mask)
        self.usual = self._usual_task()
        listed = tf.nest.flatten([_for_output(m, name, model, True) for m in compilation.metrics])
        is_covered = ("accuracy", "acc") if self.usual and self._kind != "numbers" else ()
        own = [one for one in listed if one is not None and one not in is_covered]
        self.own = OwnMetrics(keras, own, rows, steps)

    def _kind_of(self, loss: Any, spec: DataSpec) -> str | None:
        kind = _known_kind(loss)
        fits = same_layout(self._given, self._shape)
        has_one_less = same_layout(self._given or (1,), self._shape[:-1] or (1,))
        if kind in ("numbers", "binary") and not fits:
            error = WrongWidthError if has_one_less else FedAvgError
            raise error(
                f"The loss '{name_of(loss)}' needs outputs of the targets' shape, {self._given}, "
                f"but the model's have {self._shape}."
            )
        if kind in ("sparse", "one_hot") and self.width < 2:
            raise FedAvgError(
                f"The loss '{name_of(loss)}' needs an output for each class, and the model has "
                "one. If its function was told so, give --targets=classes."
            )
        is_classifier = self.width == spec.num_classes or (self.width, spec.num_classes) == (1, 2)
        if not (kind or spec.outputs) and spec.num_classes > 1 and has_one_less and is_classifier:
            return "own_sparse" if self.width > 1 else "binary"
        if kind == "one_hot" and not fits:
            return "to_one_hot"
        return kind or ("numbers" if fits else None)

    @property
    def output_kind(self) -> str:
        kind = self.usual.output_kind if self.usual else "numbers"
        return kind if self._are_logits else kind.replace("logits", "probabilities")

    @property
    def takes_classes(self) -> bool:
        return self._kind in ("sparse", "own_sparse", "to_one_hot")

    def made_up(self, uniform: np.ndarray) -> np.ndarray:
        """Targets that the loss takes, from numbers between 0 and 1."""
        return np.floor(uniform * self.width) if self.takes_classes else uniform

    def check(self, y: np.ndarray, name: str) -> None:
        """Keras takes a label that is out of range without a word."""
        output = f"The model's output{f' {name}' * bool(name)}"
        if self._kind == "numbers" and self._has_class_names:
            raise FedAvgError(
                f"The loss '{self.loss.name}' takes numbers, but the labels were read as classes. "
                "In Python, read the data with DataConfig(targets='any')."
            )
        wrong = (y != np.round(y)) | (y >= self.width) | (y < -(y.shape[1:] > (1,)))
        if self.takes_classes and (wrong := wrong & (y != self._ignored)).any():
            raise FedAvgError(
                f"{output} has {self.width} classes, numbered from 0, but a label is "
                f"{y[wrong][0]:g}."
            )
        if self._kind == "binary" and not self.is_masked and (wrong := (y < 0) | (y > 1)).any():
            raise FedAvgError(
                f"{output} takes labels from 0 to 1, but one is {y[wrong][0]:g}. For two classes "
                "by any name, give --targets=classes."
            )

    def _fit_loss(self, model: PureModel, loss: Any, outputs: tf.Tensor, mask: Any) -> tuple:
        """A single target may be meant as [rows, 1] or as [rows]. The wrong one mixes the rows."""
        y = self.made_up(np.random.default_rng(0).random((len(outputs), *self._given), np.float32))
        shapes = [(1,), ()] if same_layout(self._given, ()) else [self._given]
        if same_layout(self._given, self._shape):
            shapes = [self._shape]
        elif self._kind in ("sparse", "to_one_hot"):
            shapes = [self._shape[:-1]]
        fitting, errors = [], []
        for self._y_shape in shapes:
            try:
                sample, steps = (self.targets(tf.constant(y)), outputs), self.steps(y, mask)
                values = RowValues(model.keras, loss, sample, steps)
                fitting.append((values, sample, steps, self._y_shape))
            except Exception as error:
                errors.append(error)
        if not fitting:
            raise FedAvgError(
                f"The loss '{name_of(loss)}' fails on targets of shape {self._given} and outputs "
                f"of shape {self._shape}: {keras_reason(errors[0])}"
            ) from errors[0]
        *best, self._y_shape = max(fitting, key=lambda one: one[0].is_separable)
        return tuple(best)

    def _usual_task(self) -> Task | None:
        if self._kind in (None, "numbers"):
            return Regression() if self._kind else None
        is_multilabel = self._kind == "binary" and self._shape != (1,)
        return Multilabel() if is_multilabel else Classification()

    def targets(self, y: tf.Tensor) -> tf.Tensor:
        """As the loss takes them."""
        y = tf.reshape(tf.cast(y, tf.float32), [-1, *self._y_shape])
        if self._ignored == PADDING:  # Keras would look such a class up.
            y = tf.maximum(y, 0.0)
        return tf.one_hot(tf.cast(y, tf.int32), self.width) if self._kind == "to_one_hot" else y

    def steps(self, y: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor | None:
        """1 for each step that counts, by the Keras mask and the label. None if all do."""
        steps = None if mask is None else tf.cast(mask, tf.float32)
        if self._ignored is None:
            return steps
        y = tf.reshape(tf.cast(y, tf.float32), [-1, *self._y_shape])
        labelled = tf.cast(tf.not_equal(y, self._ignored), tf.float32)
        return labelled if steps is None else along_labels(steps, labelled)

    def as_usual(self, outputs: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The outputs and the `targets` as the usual task takes them."""
        if self._kind == "numbers":
            return outputs, y
        if not self._are_logits:
            odds = outputs / tf.maximum(1 - outputs, 1e-7) if self._kind == "binary" else outputs
            outputs = tf.math.log(tf.maximum(odds, 1e-30))
        if isinstance(self.usual, Multilabel):
            return outputs, y
        if self._kind == "binary":
            return tf.concat([tf.zeros_like(outputs), outputs], 1), tf.cast(y[:, 0] > 0.5, tf.int32)
        if self._kind in ("one_hot", "to_one_hot"):
            return outputs, tf.argmax(y, -1, tf.int32)
        return outputs, tf.cast(tf.reshape(y, [-1, *self._shape[:-1]]), tf.int32)

    def batch_sums(
        self, outputs: tf.Tensor, y: tf.Tensor, counted: tf.Tensor, steps: Any, own: bool
    ) -> dict:
        """`counted` is 0 for a row of padding, else 1."""
        sums = {}
        if steps is not None:
            steps = along_labels(counted, steps)
            counted, sums["steps"] = row_sum(steps), tf.reduce_sum(steps)
        sums |= self.own.sums(y, outputs, counted, steps) if own else {}
        if not self.usual:
            return sums
        outputs, y = self.as_usual(outputs, y)
        if isinstance(self.usual, Classification):
            counted = along_labels(counted if steps is None else steps, self.usual.weights(y))
        elif steps is not None:
            outputs, y = (steps_as_rows(one, steps.shape.rank) for one in (outputs, y))
            counted = tf.reshape(steps, [-1])
        if isinstance(self.usual, Regression):
            errors = self.usual.sums(outputs, y)["errors"]
            return sums | {"errors": tf.reduce_sum(errors * counted[:, None, None], 0)}
        return sums | self.usual.batch_sums(outputs, y, counted)


def is_for_classes(model: PureModel) -> bool:
    """Whether the compiled loss takes one class for each example or step."""
    if isinstance(model.sample_outputs, dict):
        return False
    kind = _known_kind(_loss_of(model, ""))
    return kind in ("sparse", "one_hot") or (kind, model.sample_outputs.shape[-1]) == ("binary", 1)


def is_plain_classifier(model: PureModel) -> bool:
    """Whether it was compiled with just the loss and the accuracy that classification has."""
    if not is_for_classes(model):
        return False
    loss, compilation = _loss_of(model, ""), compiling.compilation_of(model.keras_model)
    assert compilation
    if not re.match(r"(tf_)?keras\.", loss.__module__) or "focal" in _description(loss).lower():
        return False
    usual = {} if inspect.isfunction(loss) else _settings(type(loss)())
    changed = {key for key, value in _settings(loss).items() if usual.get(key) != value}
    metrics = map(name_of, filter(None, tf.nest.flatten(compilation.metrics)))
    return (
        changed <= {"name", "from_logits"}
        and compilation.loss_weights is None
        and all(re.fullmatch(r"((sparse_)?categorical_|binary_)?acc(uracy)?", m) for m in metrics)
    )
