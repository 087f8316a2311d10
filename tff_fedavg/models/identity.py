"""Describes a model, so that a resumed run can tell whether it is the same one."""

import hashlib
import inspect
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs, keras_versions
from tff_fedavg.core.layout import WeightLayout
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.models.loading import ModelSource, is_built_in, is_saved_model

# These differ between two builds of the same model, or hold the layers that are listed anyway.
_UNSTABLE_KEYS = {"name", "module", "function", "layer", "layers", "input_layers", "output_layers"}
_SINCE_2_14 = {"optional": False, "robust_masking": False, "softmax_robust_masking": False}
"""What Keras 2 has gained since, with the value that keeps a layer as it was."""


def _stable(value: Any) -> Any:
    if isinstance(value, dict):
        hidden = _UNSTABLE_KEYS | {"shared_object_id", "backward_layer"}
        return {str(k): _stable(v) for k, v in value.items() if k not in hidden}
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    return value if isinstance(value, str | int | float) else None


def _defaults(layer: Any) -> dict[str, Any]:
    signatures = (
        inspect.signature(vars(base)["__init__"])
        for base in reversed(type(layer).mro())
        if "__init__" in vars(base)
    )
    return {name: one.default for s in signatures for name, one in s.parameters.items()}


def _settings(layer: Any, is_keras_3: bool) -> Any:
    """Keras gains settings from release to release. Those must not tell two models apart."""
    try:
        config = dict(layer.get_config())
    except NotImplementedError:
        return None
    if not is_keras_3:
        config.pop("rng_type", None)  # Noise comes from the run's seed, whatever this says.
        return _stable({k: v for k, v in config.items() if _SINCE_2_14.get(k, ...) is not v})
    defaults = _defaults(layer) | {"dtype": config.get("dtype")}  # Weights are always float32.
    return _stable(
        {k: v for k, v in config.items() if v is not None and repr(v) != repr(defaults.get(k))}
    )


def fingerprints(model: PureModel, trainable: list[int], start: bytes = b"") -> list[str]:
    """Its own; then that of release 0.2.0, on a Keras that repeats the input's shape."""
    is_keras_3 = keras_versions.is_keras_3(model.keras_model)
    layers = [(type(layer).__name__, _settings(layer, is_keras_3)) for layer in model.layers]
    shapes, places = WeightLayout(model.keras_model.weights).shapes, model.places
    plain = [
        (kind, settings and {k: v for k, v in settings.items() if k != "build_input_shape"})
        if is_keras_3
        else (kind, settings)
        for kind, settings in layers
    ]
    rest = [shapes, [places[i] for i in trainable]]
    task = getattr(getattr(model, "task", None), "fingerprint", "").encode()
    forms = (json.dumps([one, *rest], sort_keys=True).encode() for one in (plain, layers))
    return [hashlib.sha256(form + start + task).hexdigest() for form in forms]


def describe(
    source: ModelSource, model: PureModel, with_start: bool = False, is_loaded: bool = False
) -> dict[str, Any]:
    every, start = WeightLayout(model.keras_model.weights), b""
    is_loaded |= is_saved_model(source)
    if with_start or is_loaded:
        start = every.flatten(one.numpy() for one in model.keras_model.weights).tobytes()
    name = None
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source) if is_built_in(source) else str(Path(source).absolute())
    # Weights from a file are the run's starting point.
    own, other = fingerprints(model, model.trainable, start * is_loaded)
    record: dict[str, Any] = {
        "source": name,
        "parameters": every.size,
        "frozen_apart": every.size - model.layout.size,
        "fingerprint": own,
        "other_fingerprint": other,
        "keras": keras_versions.version_of(model.keras_model),
    }
    if verdicts := getattr(model, "verdicts", None):
        record["gives_probabilities"] = [verdicts.get(i) for i in range(max(verdicts) + 1)]
    if with_start:
        record["start"] = hashlib.sha256(start).hexdigest()
    return record


def compute_alike(first: PureModel, second: PureModel) -> bool:
    """For models of different Keras versions, whose fingerprints cannot be compared."""
    first, second = first.holding_frozen(), second.holding_frozen()
    if (first.layout.shapes, first.trainable) != (second.layout.shapes, second.trainable):
        return False
    x, flat = first.random_inputs(8), first.get_weights()

    def results(model: PureModel) -> list[tf.Tensor]:
        weights = model.layout.split(tf.constant(flat))
        outputs, penalty, _ = model.apply(weights, tf.constant(x), training=True)
        return [*tf.nest.flatten(outputs), tf.constant(0.0) if penalty is None else penalty]

    pairs = zip(*(graphs.trace(lambda m=m: results(m), [])() for m in (first, second)), strict=True)
    return all(np.allclose(ours, theirs, 1e-4, 1e-5) for ours, theirs in pairs)
