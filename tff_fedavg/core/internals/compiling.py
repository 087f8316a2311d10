"""What a model's `compile` was given, and a Keras metric as a pure function of its state."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tff_fedavg.core.internals.keras_2 import variables
from tff_fedavg.core.keras_versions import is_keras_3


class Compilation(NamedTuple):
    loss: Any
    loss_weights: Any
    metrics: list[Any]
    """The arguments `metrics` and `weighted_metrics`, which are alike without sample weights."""


def compilation_of(model: Any) -> Compilation | None:
    if not getattr(model, "loss", None):
        return None
    losses = model._compile_loss if is_keras_3(model) else model.compiled_loss
    metrics = model._compile_metrics if is_keras_3(model) else model.compiled_metrics
    given = [metrics._user_metrics, metrics._user_weighted_metrics] if metrics else []
    return Compilation(model.loss, losses._user_loss_weights, [one for one in given if one])


def keep_loss_settings(model: Any) -> None:
    """Before saving. Keras up to 3.15 leaves Huber's delta out, and loads it as 1."""
    for loss in tf.nest.flatten(getattr(model, "loss", None)):
        if type(loss).__name__ == "Huber" and "delta" in getattr(loss, "_fn_kwargs", ()):
            loss.get_config = (loss.get_config() | loss._fn_kwargs).copy


def overrides(model: Any, method: str) -> bool:
    """Whether the model has a `train_step`, say, other than Keras's."""
    return not re.match(r"(tf_)?keras\.", getattr(model, method).__module__ or "")


def mask_of(tensor: tf.Tensor) -> Any:
    """Its Keras mask, or None."""
    return getattr(tensor, "_keras_mask", None)


def state_after(metric: Any, y: tf.Tensor, outputs: tf.Tensor, **weights: Any) -> list[tf.Tensor]:
    """The metric's variables after one update from zero. It must be built."""
    zeros = [tf.zeros(variable.shape) for variable in metric.variables]
    if hasattr(metric, "stateless_update_state"):
        start = [tf.cast(zero, v.dtype) for zero, v in zip(zeros, metric.variables, strict=True)]
        state = metric.stateless_update_state(start, y, outputs, **weights)
        return [tf.cast(value, tf.float32) for value in state]
    with variables.substituted(metric.variables, zeros) as values:
        type(metric).update_state(metric, y, outputs, **weights)
    return values


def result_from(metric: Any, state: Sequence[Any]) -> Any:
    """Eagerly. The metric keeps no trace of it."""
    for variable, value in zip(metric.variables, state, strict=True):
        variable.assign(tf.cast(tf.reshape(value, variable.shape), variable.dtype))
    try:
        return tf.nest.map_structure(lambda value: tf.identity(value).numpy(), metric.result())
    finally:
        metric.reset_state()


def compile_like(whole: Any, inner: Any) -> None:
    """For a model that only adds layers in front of another."""
    if compiled := compilation_of(inner):
        plain, *_ = compiled.metrics or [None]
        whole.compile(loss=compiled.loss, loss_weights=compiled.loss_weights, metrics=plain)
