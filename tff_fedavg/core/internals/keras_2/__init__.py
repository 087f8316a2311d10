"""Calls a Keras 2 model as a pure function. `keras_3` has the same two functions."""

import contextlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tff_fedavg.core.internals.keras_2 import masking, recurrent, variables
from tff_fedavg.core.internals.patching import Changes, override
from tff_fedavg.core.keras_versions import keras_2


def layers_of(model: Any) -> list[Any]:
    """The model and all that it holds, each before its own parts."""
    return list(model._flatten_layers())


def _traceable(layer: Any, rows: tf.Tensor | None) -> Changes:
    """Steers Keras away from device-specific kernels and generator state.

    With `rows`, it also avoids loops and fused normalisation, which TFLite cannot differentiate.
    """
    yield from recurrent.portable(layer, unroll=rows is not None)
    if generator := getattr(layer, "_random_generator", None):
        stateless = {"_built": True, "_generator": None, "_seed": None}
        yield generator, {"_rng_type": "legacy_stateful", **stateless}
    if rows is not None:
        yield from masking.masked_rows(layer, rows)
        if isinstance(layer, keras_2().layers.LayerNormalization):
            yield layer, {"_fused": False}


def call(
    model: Any,
    layers: Sequence[Any],
    weights: Sequence[tf.Tensor],
    inputs: Any,
    training: bool,
    rows: tf.Tensor | None,
) -> tuple[Any, list[tf.Tensor], list[tf.Tensor]]:
    """The outputs, the extra losses, and the weights afterwards. `rows` masks a padded batch."""
    with contextlib.ExitStack() as stack:
        values = stack.enter_context(variables.substituted(model.weights, weights))
        for layer in layers:
            for target, attributes in _traceable(layer, rows):
                stack.enter_context(override(target, **attributes))
        stack.callback(model._clear_losses)
        outputs = model(inputs, training=training)
        return outputs, list(model.losses) if training else [], values
