"""Keeps the padding rows of a fixed-size batch out of what Keras 2 computes across a batch."""

import functools
from typing import Any

import tensorflow as tf

from tff_fedavg.core.internals.patching import Changes
from tff_fedavg.core.keras_versions import keras_2
from tff_fedavg.core.masking import activity_penalty, moments
from tflite_client.errors import FedAvgError


def _batch_normalisation(
    layer: Any,
    rows: tf.Tensor,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    """Keras's BatchNormalization, with statistics over the real rows alone."""
    if layer.renorm or layer.virtual_batch_size or layer.adjustment:
        raise FedAvgError(
            f"Layer '{layer.name}' cannot train on padded batches: renorm, virtual_batch_size and "
            "adjustment are not supported."
        )
    reduced = [axis for axis in range(inputs.shape.rank) if axis not in layer.axis]
    shape = [1 if axis in reduced else size for axis, size in enumerate(inputs.shape)]
    mean, variance = tf.reshape(layer.moving_mean, shape), tf.reshape(layer.moving_variance, shape)
    if layer._get_training_value(training):
        # Keras's fused path ignores a sequence mask.
        mean, variance, count = moments(inputs, reduced, rows, None if layer.fused else mask)
        # Only the fused path stores the unbiased variance.
        stored = variance * (count / tf.maximum(count - 1, 1.0)) if layer.fused else variance
        for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, stored)):
            moving.assign_sub((moving - tf.reshape(value, moving.shape)) * (1 - layer.momentum))
    outputs = (inputs - mean) * tf.math.rsqrt(variance + layer.epsilon)
    if layer.scale:
        outputs *= tf.reshape(layer.gamma, shape)
    return outputs + tf.reshape(layer.beta, shape) if layer.center else outputs


def masked_rows(layer: Any, rows: tf.Tensor) -> Changes:
    """With these, the layer ignores rows where `rows` is 0."""
    if type(layer).call is keras_2().layers.BatchNormalization.call:
        yield layer, {"call": functools.partial(_batch_normalisation, layer, rows)}
    if regulariser := layer.activity_regularizer:
        penalty = functools.partial(activity_penalty, keras_2(), regulariser, rows)
        yield layer, {"_activity_regularizer": penalty}
