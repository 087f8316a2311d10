"""A classifier's logits, whether the model gives them or probabilities."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks.task import Head
from tflite_client.errors import FedAvgError
from tflite_client.examples import as_features

Judge = Callable[[PureModel, int], bool]
"""Whether a model's output of this number holds probabilities."""
_RESHAPING = {"Identity", "Reshape", "Squeeze", "ExpandDims", "EnsureShape"}
_SQUASHING = {"Softmax", "Sigmoid"}
_LINEAR = {"BiasAdd", "AddV2", "MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D"}
_EPSILON = 1e-7
_TRIED = 16


def source_of(tensor: tf.Tensor) -> tf.Operation:
    """The operation that made the values, however they were reshaped since."""
    last = tensor.op
    while last.type in _RESHAPING:
        last = last.inputs[0].op
    return last


def _before_activation(outputs: tf.Tensor) -> tf.Tensor | None:
    """The exact logits, where only reshaping follows a softmax or a sigmoid."""
    last = source_of(outputs)
    if last.type not in _SQUASHING:
        return None
    inputs = last.inputs[0]
    if inputs.shape[1:] == outputs.shape[1:]:
        return inputs
    if last.type == "Softmax" and inputs.shape[-1] != outputs.shape[-1]:
        return None
    return tf.ensure_shape(tf.reshape(inputs, tf.shape(outputs)), outputs.shape)


def _is_unbounded(model: PureModel, function: Any, output: int) -> bool:
    """Whether the last step is linear in a weight that training may take anywhere."""
    last = source_of(function.outputs[output])
    free = {function.inputs[1 + i].op for i in model.trainable if not model.variables[i].constraint}
    is_linear = last.type in _LINEAR and not free.isdisjoint(map(source_of, last.inputs))
    return is_linear or last.type == "LogSoftmax"


def _is_squashed(model: PureModel, function: Any, output: int) -> bool:
    """Whether every path from a trainable weight to the output passes a softmax or a sigmoid."""
    trainable = {function.inputs[1 + index].op for index in model.trainable}
    reached = graphs.ancestors([function.outputs[output]], stops={*_SQUASHING, "Shape"})
    return reached.isdisjoint(trainable)


def _tried(model: PureModel, output: int, x: np.ndarray) -> Iterator[np.ndarray]:
    """The output's finite rows: under the model's weights, and then ever further from them."""
    random, function = np.random.default_rng(0), model.traced(training=False)
    x = np.asarray(model.inputs.apart(x)[0])
    for scale in (0, 0.03, 0.3, 3.0, 30.0):
        weights = [np.array(variable.numpy(), np.float32) for variable in model.variables]
        for index in model.trainable:
            weights[index] += scale * random.standard_normal(weights[index].shape, np.float32)
            if constraint := model.variables[index].constraint:
                weights[index] = np.asarray(constraint(tf.constant(weights[index])))
        try:
            with tf.device("CPU"):
                values = function(*map(tf.constant, (x, *weights)))[output].numpy()
        except tf.errors.OpError as error:
            raise FedAvgError(f"The model fails on the examples: {error.message[-300:]}") from error
        rows = values.reshape(-1, values.shape[-1])
        yield rows[np.isfinite(rows).all(1)]


def gives_probabilities(
    model: PureModel, output: int, examples: Callable[[], np.ndarray] | None = None
) -> bool:
    """By the model's structure where that shows it, and else by its outputs for the `examples`.

    Logits can lie within 0 to 1 by chance, but not under every change of the weights.
    """
    training = model.traced(training=True)
    if source_of(training.outputs[output]).type in _SQUASHING:
        return True
    if _is_unbounded(model, training, output):
        return False
    if source_of(model.traced(training=False).outputs[output]).type in _SQUASHING:
        return _is_squashed(model, training, output)  # Some add the softmax for inference alone.
    x = as_features(examples()[:_TRIED]) if examples else model.random_inputs(_TRIED)
    values = np.concatenate(list(_tried(model, output, x)))
    if not values.size:
        raise FedAvgError(
            "The model's outputs are NaN or infinite for every example tried, so they do not show "
            "whether they are logits or probabilities. End it in a Dense layer or a softmax."
        )
    if values.min() < -1e-5 or values.max() <= 1 + 1e-5:
        return bool(values.min() >= -1e-5)
    if _is_squashed(model, training, output):
        raise FedAvgError(
            "The model scales its last softmax or sigmoid beyond 1, so its outputs are neither "
            "probabilities nor logits. Take that step out, or compile the model with its own loss."
        )
    return False


def _is_softmax(model: PureModel, output: int) -> bool:
    if (last := source_of(model.traced(training=True).outputs[output])).type in _SQUASHING:
        return last.type == "Softmax"
    rows = next(_tried(model, output, model.random_inputs(_TRIED)))
    return rows.size > len(rows) and np.allclose(rows.sum(1), 1, atol=1e-4)


def of_each_label(model: Any) -> Head:
    """For a `TaskModel` of labels that are independent, in one output or in several."""
    squashed = list(map(model.gives_probabilities, range(len(model.mask_ranks))))
    if any(is_squashed and _is_softmax(model, i) for i, is_squashed in enumerate(squashed)):
        raise FedAvgError(
            "The model ends in a softmax, which allows one label at a time. For "
            "--task=multilabel, end it in a sigmoid or without an activation."
        )

    def one(outputs: tf.Tensor, is_squashed: bool) -> tf.Tensor:
        if (logits := _before_activation(outputs)) is not None or not is_squashed:
            return outputs if logits is None else logits
        return tf.math.log(tf.maximum(outputs, _EPSILON) / tf.maximum(1 - outputs, _EPSILON))

    form = tf.nest.pack_sequence_as(model.sample_outputs, squashed)
    return lambda outputs: tf.nest.map_structure(one, outputs, form)


def head_of(model: Any) -> Head:
    """For a `TaskModel` of classes."""
    are_probabilities = model.gives_probabilities(0)

    def head(outputs: tf.Tensor) -> tf.Tensor:
        logits = _before_activation(outputs)
        if logits is None and are_probabilities:
            logits = tf.math.log(tf.maximum(outputs, _EPSILON))
            if outputs.shape[-1] == 1:
                logits -= tf.math.log(tf.maximum(1 - outputs, _EPSILON))
        logits = outputs if logits is None else logits
        if logits.shape[-1] == 1:  # One unit scores class 1 against class 0.
            logits = tf.concat([tf.zeros_like(logits), logits], -1)
        return logits

    return head
