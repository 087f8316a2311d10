"""Runs Keras 2's recurrent layers on their portable code path, with their usual dropout."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_fedavg.core import lstm, recurrence
from tff_fedavg.core.internals.patching import Changes, in_this_thread
from tff_fedavg.core.keras_versions import keras_2


def is_plain(layer: Any) -> bool:
    """Keras's test for cuDNN is ours too: tanh, sigmoid, a bias and no recurrent dropout."""
    return (
        type(layer) is keras_2().layers.LSTM
        and layer._could_use_gpu_kernel
        and not (layer.return_state or layer.time_major)
    )


def rearranged_call(layer: Any) -> Callable[..., Any]:
    """For a layer that `is_plain`, without its dropout. Masks and initial states go to Keras."""
    keras_call = layer.call

    def call(inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None) -> Any:
        if not isinstance(inputs, tf.Tensor) or mask is not None or initial_state is not None:
            return keras_call(inputs, mask=mask, training=training, initial_state=initial_state)
        return lstm.outputs_of(layer, inputs)

    return call


def _with_input_dropout(layer: Any) -> Callable[..., Any]:
    """On the cuDNN-compatible path, Keras draws a mask for every time step of the input."""
    call, rate = layer.call, layer.cell.dropout

    def dropped(
        inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None
    ) -> Any:
        if training:
            first, *states = tf.nest.flatten(inputs)
            inputs = tf.nest.pack_sequence_as(inputs, [tf.nn.dropout(first, rate), *states])
        return call(inputs, mask=mask, training=training, initial_state=initial_state)

    return dropped


def _one_mask_per_sequence(cell: Any, kind: str) -> dict[str, Any]:
    """Keras means to reuse a cell's mask over time, but draws it again inside a graph's loop."""
    draw = getattr(cell, f"_create_{kind}_mask")
    drawn: list[Any] = []

    def get(inputs: tf.Tensor, training: Any, count: int = 1) -> Any:
        if not drawn:
            drawn.append(draw(inputs, training, count))
        return drawn[0]

    return {f"get_{kind}_mask_for_cell": get, f"reset_{kind}_mask": drawn.clear}


def _scanned(original: Any, step: Any, inputs: Any, states: Any, **options: Any) -> Any:
    if options.get("unroll") or options.get("time_major"):
        return original(step, inputs, states, **options | {"unroll": True})
    constants = tuple(options.get("constants") or ())
    return recurrence.rnn(
        lambda now, carried: step(now, carried + constants),
        inputs,
        states,
        options.get("mask"),
        options.get("go_backwards", False),
        options.get("zero_output_for_mask", False),
        options.get("return_all_outputs", True),
    )


def _scanned_call(layer: Any) -> Callable[..., Any]:
    call, backend = layer.call, sys.modules[keras_2().layers.RNN.__module__].backend

    @functools.wraps(call)
    def scanned(*arguments: Any, **keywords: Any) -> Any:
        with in_this_thread(backend, rnn=_scanned):
            return call(*arguments, **keywords)

    return scanned


def portable(layer: Any, unroll: bool) -> Changes:
    """Takes any layer; it changes only recurrent ones and their cells."""
    if isinstance(layer, keras_2().layers.RNN):
        if not unroll and is_plain(layer):
            yield layer, {"call": rearranged_call(layer)}
        if getattr(layer, "_could_use_gpu_kernel", False) and layer.cell.dropout:
            yield layer, {"call": _with_input_dropout(layer)}
            yield layer.cell, {"dropout": 0.0}
        if unroll and recurrence.is_scanned():
            yield layer, {"call": _scanned_call(layer)}
        unroll = layer.unroll or (unroll and not recurrence.is_scanned())
        yield layer, {"_could_use_gpu_kernel": False, "unroll": unroll}
    elif hasattr(layer, "_create_dropout_mask"):
        for kind in ("dropout", "recurrent_dropout"):
            yield layer, _one_mask_per_sequence(layer, kind)
