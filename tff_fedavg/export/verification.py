"""Reloads an exported file in LiteRT, and compares it with Keras."""

import dataclasses
import logging
import math
from typing import NamedTuple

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
from tflite_client.trainer import Data, Trainer

_RATE = 0.1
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


def _missed_by(
    bundle: Bundle, start: np.ndarray | None, data: Data, mu: float, expected: np.ndarray
) -> np.ndarray:
    """On a new interpreter, since one keeps the memory of every signature that it has run."""
    trainer = Trainer(bundle)
    trainer.client_update(start, data, 1, bundle.batch_size, _RATE, proximal_mu=mu)
    errors = trainer.get_weights()
    errors -= expected
    return np.abs(errors, out=errors)


def _check_training(update: ClientUpdate, bundle: Bundle, weights: np.ndarray) -> float:
    """The reference has no padding and no rewriting: it runs TensorFlow's own gradients."""
    model, key = update.model, randomness.noise_key(0, 1, "")
    update = dataclasses.replace(update, batch_size=None, proximal_mu=0.0, chunk_size=None)
    sizes = update.exchange.sizes

    def step(flat: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> list[tf.Tensor]:
        exchanged = [tf.zeros(sizes.broadcast), tf.zeros(sizes.kept)] if sizes else []
        state = update.begin(model.layout.split(flat), *exchanged)
        state, _ = update.train(state, [], Batch(x, y), Noise(key, 0), tf.constant(_RATE))
        return [model.layout.join(state.weights)]

    size = bundle.batch_size
    count = size - 1 if size > 2 else size  # A short batch, to try the mask.
    batches = [_random_examples(model, count, seed) for seed in range(_ATTEMPTS)]
    reference = graphs.trace(
        step, [tf.TensorSpec(a.shape, a.dtype) for a in (weights, *batches[0])]
    )
    order = randomness.batch_order(0, 1, "", 0, count)

    def expected_from(start: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        with tf.device("CPU"):  # GPUs multiply in lower precision.
            return reference(*map(tf.constant, (start, x[order], y[order])))[0].numpy()

    missed = []
    for x, y in batches:
        expected = expected_from(weights, x, y)
        # A vanishing proximal term sends the step through `gradient` and `apply_gradient`.
        errors = _missed_by(bundle, None, (x, y), 1e-30, expected)
        np.maximum(errors, _missed_by(bundle, weights, (x, y), 0.0, expected), out=errors)
        wrong = _wrong_tensors(model, errors, np.abs(expected - weights), np.abs(expected))
        if not wrong:
            return float(errors.max())
        missed.append((x, y, expected, errors))

    # A new, deep network with batch normalisation amplifies rounding, in Keras as much as here.
    nudge = 1 + _NUDGE * np.random.default_rng(0).standard_normal(weights.size, np.float32)
    shares = []
    for x, y, expected, missed_by in missed:
        wobble = expected_from(weights * nudge, x, y) - weights * nudge - (expected - weights)
        shares.append(
            np.linalg.norm([missed_by, wobble], axis=1) / np.linalg.norm(expected - weights)
        )
    error, wobble = np.median(shares, 0)
    if _UNSTABLE < wobble < math.inf and error <= 3 * wobble:
        _LOGGER.warning(
            f"Changing the weights by a millionth moves this model's step by {wobble:.2%} in Keras "
            f"itself, so the export, which is {error:.2%} off, could be checked no more finely."
        )
        return float(errors.max())
    raise FedAvgError(
        f"A training step of the exported model differs from Keras's by {errors.max():.1e}, in "
        f"{', '.join(wrong[-3:])}. Does a layer mix the examples of a batch?"
    )


def _wrong_tensors(
    model: TaskModel, errors: np.ndarray, steps: np.ndarray, sizes: np.ndarray
) -> list[str]:
    parts = [np.split(flat, np.cumsum(model.layout.sizes)[:-1]) for flat in (errors, steps, sizes)]
    return [
        name
        for name, error, step, size in zip(model.layout.names, *parts, strict=True)
        if not error.max() <= 1e-3 * step.max() + 1e-5 * steps.max() + 5e-7 * size.max()
    ]


def verify(model: TaskModel, bundle: Bundle, update: ClientUpdate | None = None) -> Differences:
    update = update or ClientUpdate(model, None)
    trainer, weights = Trainer(bundle), model.get_weights()
    if not np.isfinite(weights).all():
        raise FedAvgError("The model's weights hold NaN or infinity.")
    if not np.array_equal(trainer.get_weights().view("u4"), weights.view("u4")):
        raise FedAvgError("The exported model does not hold the Keras model's weights.")
    x, _ = _random_examples(model, bundle.batch_size, 0)
    try:
        inference = _check_inference(model, trainer, x)
        del trainer
        return Differences(inference, _check_training(update, bundle, weights))
    except tf.errors.OpError as error:
        raise FedAvgError(
            "TensorFlow cannot train this model on a CPU, so its export cannot be checked: "
            + keras_reason(error)
        ) from error
