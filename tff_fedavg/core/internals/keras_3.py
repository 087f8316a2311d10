"""Calls a Keras 3 model as a pure function. `keras_2` has the same two functions."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedavg.core import keras_versions, lstm, masking, recurrence
from tff_fedavg.core.internals.patching import in_this_thread, override
from tflite_client.errors import FedAvgError

keras: Any = keras_versions.keras_3()


def saving_through_disk() -> contextlib.AbstractContextManager[None]:
    """Keras would build the weights' file in memory first."""
    return in_this_thread(keras.src.saving.saving_lib, is_memory_sufficient=lambda *_: False)


def layers_of(model: Any) -> list[Any]:
    """The model and all that it holds, each before its own parts."""
    layers = list(model._flatten_layers())
    if any(layer.activity_regularizer for layer in layers) and not _averages_activity():
        raise FedAvgError(
            f"Keras {keras.__version__} sums an activity regulariser over the batch, where later "
            "releases average it. Upgrade Keras."
        )
    return layers


@functools.cache
def _averages_activity() -> bool:
    layer = keras.layers.ActivityRegularization(l1=1.0)
    layer(tf.ones([2, 1]))
    return float(layer.losses[0]) == 1


def _is_plain_lstm(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.LSTM
        and layer.cell.activation is keras.activations.tanh
        and layer.cell.recurrent_activation is keras.activations.sigmoid
        and layer.cell.use_bias
        and not (layer.cell.recurrent_dropout or layer.return_state)
        and not (layer.cell.dropout and layer.cell.implementation == 1)  # A mask for each gate.
    )


def _rearranged_call(layer: Any, is_fixed: bool) -> Callable[..., Any]:
    keras_call, cell = layer.call, layer.cell

    def call(
        sequences: Any, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        if mask is not None or initial_state is not None:
            return keras_call(sequences, initial_state, mask, training)
        dropout = cell.get_dropout_mask(sequences[:, 0])
        cell.reset_dropout_mask()
        if training and dropout is not None:
            sequences *= dropout[:, None]
        return lstm.outputs_of(layer, sequences, is_fixed)

    return call


def _scanned(
    layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> tuple[Any, Any, Any]:
    takes_training = getattr(layer.cell, "_call_has_training_arg", False)
    step = functools.partial(layer.cell, **{"training": training} if takes_training else {})
    options = layer.go_backwards, layer.zero_output_for_mask, layer.return_sequences
    return recurrence.rnn(step, sequences, initial_state, mask, *options)


def _moments(layer: Any, rows: tf.Tensor, inputs: tf.Tensor, mask: Any) -> list[tf.Tensor]:
    moments = masking.moments(inputs, layer._reduction_axes, rows, mask)[:2]
    return [tf.reshape(moment, [-1]) for moment in moments]


def _traceable(layer: Any, rows: tf.Tensor | None) -> contextlib.AbstractContextManager[None]:
    """Avoids cuDNN. With `rows`, it also avoids Keras's loops, whose gradients change shape."""
    changes: dict[str, Any] = {}
    if isinstance(layer, keras.layers.RNN):
        changes |= {"use_cudnn": False, "unroll": layer.unroll or rows is not None}
        is_keras_loop = type(layer).inner_loop.__module__.startswith("keras.")
        if recurrence.is_scanned() and is_keras_loop and not layer.unroll:
            changes["inner_loop"] = functools.partial(_scanned, layer)
        if (rows is None or "inner_loop" in changes) and _is_plain_lstm(layer):
            changes["call"] = _rearranged_call(layer, rows is not None)
    if rows is not None and isinstance(layer, keras.layers.BatchNormalization):
        changes["_moments"] = functools.partial(_moments, layer, rows)
    if rows is not None and layer.activity_regularizer:
        changes["activity_regularizer"] = functools.partial(
            masking.activity_penalty, keras, layer.activity_regularizer, rows
        )
    return override(layer, **changes)


def call(
    model: Any,
    layers: Sequence[Any],
    weights: Sequence[tf.Tensor],
    inputs: Any,
    training: bool,
    rows: tf.Tensor | None,
) -> tuple[Any, list[tf.Tensor], list[tf.Tensor]]:
    """The outputs, the extra losses, and the weights afterwards. `rows` masks a padded batch."""
    variables = model.weights
    given = [tf.cast(tensor, v.dtype) for v, tensor in zip(variables, weights, strict=True)]
    # A layer may update a metric, which nothing reads.
    metrics = [(v, tf.zeros(v.shape, v.dtype)) for v in model.metrics_variables]
    scope = keras.StatelessScope([*metrics, *zip(variables, given, strict=True)], True)
    with scope, contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(_traceable(layer, rows))
        stack.callback(model._clear_losses)
        outputs = model(inputs, training=training)
        losses = list(model.losses) if training else []
    after = map(scope.get_current_value, variables)
    values = [
        tensor if new is old else tf.cast(new, tf.float32)
        for tensor, old, new in zip(weights, given, after, strict=True)
    ]
    return outputs, losses, values
