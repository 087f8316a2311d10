"""Reloads an exported file in LiteRT, and compares it with Keras."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core import graphs, ports
from tff_fedavg.core.noise import Noise
from tff_fedavg.core.pure_model import keras_reason
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.compiled import Compiled
from tff_fedavg.tasks.gradients import Batch
from tff_fedavg.tasks.multilabel import Multilabel
from tff_fedavg.tasks.regression import Regression
from tff_fedavg.tasks.survival import Survival
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import randomness
from tflite_client.bundle import Bundle
from tflite_client.errors import FedAvgError
from tflite_client.model import LiteModel
from tflite_client.trainer import Data, Trainer

_RATE, _NOISE_KEY = 0.1, randomness.noise_key(0, 1, "")
# Rounding can tip one ReLU or one pooling window the other way. A real fault shows every time.
_ATTEMPTS = 3
_NUDGE, _UNSTABLE = 1e-6, 1e-3
_LOGGER = logging.getLogger(__name__)


class Differences(NamedTuple):
    """The largest absolute differences from Keras."""

    inference: float
    training_step: float


def _random_examples(model: TaskModel, count: int, seed: int) -> Data:
    random, spec = np.random.default_rng(seed), model.spec
    x = model.random_inputs(count, seed)
    if spec.label_dtype == "float32":
        y = random.random((count, *spec.label_shape), np.float32)
        if spec.targets == "multilabel":
            return x, y.round()
        if spec.survival_times:
            return x, np.column_stack(
                [y[:, 0] * np.float32(spec.survival_times[-1]), y[:, 1].round()]
            )
        if isinstance(model.task, Compiled):
            return x, model.task.made_up(y)
        if isinstance(model.task, Regression) and spec.target_mean and spec.target_scale:
            y = (y * spec.target_scale + spec.target_mean).astype(np.float32)
        return x, y
    if spec.targets == "inputs":
        return x, np.zeros((count, *spec.label_shape), np.int32)
    return x, random.integers(spec.num_classes, size=(count, *spec.label_shape), dtype=np.int32)


def _check_inference(model: TaskModel, trainer: Trainer, x: np.ndarray) -> float:
    expected, logits = model.predict(x), trainer.infer(x)
    if not isinstance(model.task, Classification | Multilabel | Survival):
        expected = model.head(tf.nest.map_structure(tf.constant, expected))
    elif isinstance(expected, dict):
        expected = {field.name: expected[field.name] for field in model.spec.outputs or ()}
    expected, logits = (np.asarray(ports.join(values)) for values in (expected, logits))
    if isinstance(model.task, Multilabel):
        expected = expected.reshape(logits.shape)
    # Keras's outputs are the logits, or follow from them by the model's last activation.
    with np.errstate(over="ignore"):
        candidates = [
            logits,
            np.exp(logits),
            tf.nn.softmax(logits).numpy(),
            tf.sigmoid(logits).numpy(),
        ]
    difference = min(np.abs(c[..., -expected.shape[-1] :] - expected).max() for c in candidates)
    if not difference <= 1e-4 * max(np.abs(expected).max(), 1):
        raise FedAvgError(f"The exported model's outputs differ from Keras's by {difference:.1e}.")
    return float(difference)


def _begun(bundle: Bundle) -> LiteModel:
    """An interpreter keeps the memory of each signature that it has run, so checks share none."""
    model = LiteModel(bundle)
    model.set_noise(_NOISE_KEY)
    model.begin()
    return model


def _by_train(bundle: Bundle, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    model = _begun(bundle)
    (batch,) = model.chunks(x, y, np.arange(len(y)))
    model.call("train", learning_rate=np.array([_RATE], np.float32), **batch)
    return model.get_weights()


def _by_gradient(bundle: Bundle, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    model = _begun(bundle)
    gradient, _ = model.gradient(x, y, np.arange(len(y)))
    if not bundle.has_batch_statistics:  # Nothing has moved yet.
        del model
        model = _begun(bundle)
    model.call("apply_gradient", gradient=gradient, learning_rate=np.array([_RATE], np.float32))
    del gradient
    return model.get_weights()


def _reference(update: ClientUpdate, batch: Data) -> Callable[..., list[tf.Tensor]]:
    """One step. It has no padding and no rewriting, and runs TensorFlow's own gradients."""
    update = dataclasses.replace(update, batch_size=None, proximal_mu=0.0, chunk_size=None)

    def step(x: tf.Tensor, y: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
        exchanged = [tf.zeros(spec.shape) for spec in update.exchange.specs]
        state = update.begin(list(weights), *exchanged)
        state, _ = update.train(state, [], Batch(x, y), Noise(_NOISE_KEY, 0), tf.constant(_RATE))
        return state.weights

    specs = [tf.TensorSpec(one.shape, one.dtype) for one in batch]
    traced = graphs.trace(step, [*specs, *map(tf.TensorSpec, update.model.layout.shapes)])

    def on_the_cpu(*inputs: Any) -> list[tf.Tensor]:
        with tf.device("CPU"):  # GPUs multiply in lower precision.
            return traced(*map(tf.convert_to_tensor, inputs))

    return on_the_cpu


class _Miss(NamedTuple):
    """Of one weight: the export's largest error, and the largest step and value in Keras."""

    error: float
    step: float
    size: float
    squared_errors: float


def _miss(start: Any, expected: Any, *found: np.ndarray) -> _Miss:
    expected = np.asarray(expected)
    errors = functools.reduce(np.maximum, (np.abs(one - expected) for one in found))
    step, size = np.abs(expected - np.asarray(start)).max(), np.abs(expected).max()
    return _Miss(float(errors.max()), step, size, np.vdot(errors, errors))


def _wrong_tensors(model: TaskModel, misses: list[_Miss]) -> list[str]:
    longest = max(one.step for one in misses)
    return [
        name
        for name, one in zip(model.layout.names, misses, strict=True)
        if not one.error <= 1e-3 * one.step + 1e-5 * longest + 5e-7 * one.size
    ]


def _check_training(update: ClientUpdate, bundle: Bundle) -> float:
    model, size = update.model, bundle.batch_size
    count = size - 1 if size > 2 else size  # A short batch, to try the mask.
    batches = [_random_examples(model, count, seed) for seed in range(_ATTEMPTS)]
    weights = model.tensors()
    reference, squared_errors = _reference(update, batches[0]), []
    for batch in batches:
        found = [model.layout.parts(way(bundle, *batch)) for way in (_by_gradient, _by_train)]
        misses = list(map(_miss, weights, reference(*batch, *weights), *found))
        del found
        largest = float(np.max([one.error for one in misses]))
        if not (wrong := _wrong_tensors(model, misses)):
            return largest
        squared_errors.append(sum(one.squared_errors for one in misses))

    def step_from(start: list[tf.Tensor], batch: Data) -> np.ndarray:
        return model.layout.flatten(map(np.subtract, reference(*batch, *start), start))

    # A new, deep network with batch normalisation amplifies rounding, in Keras as much as here.
    random = np.random.default_rng(0)
    nudged = [one * (1 + _NUDGE * random.standard_normal(one.shape, np.float32)) for one in weights]
    shares = []
    for batch, squares in zip(batches, squared_errors, strict=True):
        step = step_from(weights, batch)
        wobble = np.linalg.norm(step_from(nudged, batch) - step)
        shares.append(np.array([math.sqrt(squares), wobble]) / np.linalg.norm(step))
    error, wobble = np.median(shares, 0)
    if _UNSTABLE < wobble < math.inf and error <= 3 * wobble:
        _LOGGER.warning(
            f"Changing the weights by a millionth moves this model's step by {wobble:.2%} in Keras "
            f"itself, so the export, which is {error:.2%} off, could be checked no more finely."
        )
        return largest
    raise FedAvgError(
        f"A training step of the exported model differs from Keras's by {largest:.1e}, in "
        f"{', '.join(wrong[-3:])}. Does a layer mix the examples of a batch?"
    )


def _check_weights(model: TaskModel, bundle: Bundle) -> None:
    """That the file holds them, and gives back others bit for bit."""
    weights, lite = model.get_weights(), LiteModel(bundle)
    if not np.isfinite(weights).all():
        raise FedAvgError("The model's weights hold NaN or infinity.")
    if not np.array_equal(lite.get_weights().view("u4"), weights.view("u4")):
        raise FedAvgError("The exported model does not hold the Keras model's weights.")
    weights += 1
    lite.set_weights(weights)
    if not np.array_equal(lite.get_weights().view("u4"), weights.view("u4")):
        raise FedAvgError("The exported model does not keep the weights that it is given.")


def verify(update: ClientUpdate, bundle: Bundle) -> Differences:
    model = update.model
    _check_weights(model, bundle)
    x, _ = _random_examples(model, bundle.batch_size, 0)
    try:
        inference = _check_inference(model, Trainer(bundle), x)
        return Differences(inference, _check_training(update, bundle))
    except tf.errors.OpError as error:
        raise FedAvgError(
            "TensorFlow cannot train this model on a CPU, so its export cannot be checked: "
            + keras_reason(error)
        ) from error
