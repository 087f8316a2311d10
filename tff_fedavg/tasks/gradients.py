"""A task's masked loss and its gradient, on one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.core.noise import Noise
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.masked import along_labels
from tff_fedavg.tasks.task import Task
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError


class Batch(NamedTuple):
    x: tf.Tensor
    y: tf.Tensor
    mask: tf.Tensor | None = None
    """1 for a real row and 0 for padding, where batches have a fixed size."""


class Totals(NamedTuple):
    """The size of a whole batch, as float32. A sequence is one row with many labels."""

    rows: tf.Tensor
    labels: tf.Tensor


class Gradient(NamedTuple):
    tensors: list[tf.Tensor]
    """One for each trainable weight."""
    loss: tf.Tensor
    weights: list[tf.Tensor]
    """The weights with their moving statistics updated."""


def counted_labels(batch: Batch, task: Task) -> tf.Tensor:
    """How much each label counts, with 0 for padding."""
    counted = task.weights(batch.y)
    return counted if batch.mask is None else along_labels(batch.mask, counted)


def targets_of(batch: Batch, task: Task) -> tf.Tensor:
    """For a reconstruction, `y` only counts the rows."""
    return batch.x if task.targets == "inputs" else batch.y


def _totals(batch: Batch, task: Task) -> Totals:
    rows = tf.shape(batch.y)[0] if batch.mask is None else tf.reduce_sum(batch.mask)
    return Totals(tf.cast(rows, tf.float32), tf.reduce_sum(counted_labels(batch, task)))


def totals(model: TaskModel, weights: Sequence[tf.Tensor], batch: Batch) -> Totals:
    """Of the forward pass, only what makes the masks is ever run."""
    if not model.has_masked_outputs:
        return _totals(batch, model.task)
    return _totals(batch, model(weights, batch.x[:], training=False, mask=batch.mask).task)


def checked(values: tf.Tensor, shape: tf.TensorShape, task: Task, name: str) -> tf.Tensor:
    """Broadcasting would accept a batch's mean, or a stray axis, and give a wrong result."""
    found = values.shape if name == "loss" else values.shape[: shape.rank]
    if not found.is_compatible_with(shape):
        raise FedAvgError(
            f"{type(task).__name__} gives '{name}' the shape {values.shape}. It must have one "
            f"value for each label: {shape}."
        )
    return tf.cast(values, tf.float32)


def gradient(
    model: TaskModel,
    weights: Sequence[tf.Tensor],
    batch: Batch,
    noise: Noise,
    *,
    scale: tf.Tensor | float = 1.0,
    whole: Totals | None = None,
) -> Gradient:
    """`scale` times the gradient of the batch's mean loss, regularisers included.

    If the batch is a chunk of a `whole`, the result is its share, and the chunks' shares add up.
    """
    weights = [tf.identity(tensor) for tensor in weights]
    forward = model(weights, batch.x, training=True, noise=noise, mask=batch.mask)
    task, own = forward.task, _totals(batch, forward.task)
    whole = whole or own
    share = counted_labels(batch, task) / tf.maximum(whole.labels, 1e-12)
    y = targets_of(batch, task)
    if forward.emphasis is not None:  # As in Keras, the mean is over labels and not over weights.
        share = along_labels(forward.emphasis, share)

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(checked(values, share.shape, task, "loss") * share)

    loss, objective = mean(task.loss(forward.logits, y)), task.objective(forward.logits, y)
    # Cross-entropy's derivative takes fewer operations by hand.
    if type(task).loss is Classification.loss and objective is None:
        chances = tf.exp(tf.nn.log_softmax(forward.logits))  # The loss has taken the logarithm.
        errors = chances - tf.one_hot(y, model.num_outputs)
        outputs, seeds = [forward.logits], [errors * tf.expand_dims(share * scale, -1)]
    else:
        outputs = [loss if objective is None else mean(objective)]
        seeds = [tf.convert_to_tensor(scale)]
        loss = outputs[0] if task.reports_objective else loss
    if forward.penalty is not None:
        row_share = own.rows / tf.maximum(whole.rows, 1.0)
        loss += forward.penalty * row_share
        outputs.append(forward.penalty)
        seeds.append(row_share * scale)
    trainable = model.trainable_of(weights)
    tensors = tf.gradients(outputs, trainable, seeds)
    if all(tensor is None for tensor in tensors):
        raise FedAvgError("The loss has no gradient: no trainable weight could change.")
    return Gradient(
        [graphs.dense(t, w) for t, w in zip(tensors, trainable, strict=True)], loss, forward.weights
    )


def chunked_gradient(
    model: TaskModel,
    weights: Sequence[tf.Tensor],
    batch: Batch,
    noise: Noise,
    chunk_size: int,
    *,
    scale: tf.Tensor | float = 1.0,
) -> Gradient:
    """`gradient`, in bounded memory, for a model without batch statistics."""
    whole = totals(model, weights, batch)

    def add_chunk(first: tf.Tensor, sums: list[tf.Tensor], loss: tf.Tensor) -> tuple:
        chunk = Batch(batch.x[first : first + chunk_size], batch.y[first : first + chunk_size])
        part = gradient(
            model, weights, chunk, noise._replace(first_row=first), scale=scale, whole=whole
        )
        sums = [total + tensor for total, tensor in zip(sums, part.tensors, strict=True)]
        return first + chunk_size, sums, loss + part.loss

    zeros = [tf.zeros_like(weights[index]) for index in model.trainable]
    _, sums, loss = tf.while_loop(
        lambda first, *_: first < tf.shape(batch.y)[0],
        add_chunk,
        (0, zeros, 0.0),
        parallel_iterations=1,
    )
    return Gradient(sums, loss, list(weights))
