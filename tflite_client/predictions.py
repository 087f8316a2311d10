"""A model's outputs in the user's terms: classes by name, probabilities, and numbers in units."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tflite_client import survival
from tflite_client.examples import DataSpec, as_features

Predictions = dict[str, np.ndarray]
"""Columns by name. The first is `prediction`."""
_MOST_COLUMNS = 1000


def as_probabilities(outputs: np.ndarray, kind: str) -> np.ndarray:
    """`kind` is a manifest's `output_kind`. Numbers stay as they are."""
    if kind == "logits" and outputs.shape[-1] > 1:
        powers = np.exp(outputs - outputs.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
    return (1 + np.tanh(outputs / 2)) / 2 if kind.endswith("logits") else outputs


def _joined(rows: Iterable[Iterable[Any]]) -> np.ndarray:
    return np.array([";".join(map(str, row)) for row in rows], object)


def _names(given: Any, width: int) -> np.ndarray:
    return np.array([*(given or ()), *map(str, range(len(given or ()), width))][:width], object)


def _each(prefix: str, names: np.ndarray, values: np.ndarray) -> Predictions:
    columns = zip(names, values.T, strict=True) if len(names) <= _MOST_COLUMNS else ()
    return {f"{prefix}_{name}": column for name, column in columns}


def _classes(chances: np.ndarray, spec: DataSpec) -> Predictions:
    if chances.shape[-1] == 1:
        chances = np.concatenate([1 - chances, chances], -1)
    names = _names(spec.class_names, chances.shape[-1])
    best = chances.argmax(-1)
    if chances.ndim > 2:
        return {"prediction": _joined(names[best.reshape(len(best), -1)])}
    return {
        "prediction": names[best] if spec.class_names else best,
        "probability": chances.max(-1),
        **_each("probability", names, chances),
    }


def in_users_terms(values: np.ndarray, kind: str, spec: DataSpec, x: np.ndarray) -> Predictions:
    """`values` are `as_probabilities` of the outputs for the prepared examples `x`."""
    if kind in ("logits", "probabilities"):
        return _classes(values, spec)
    if kind == "hazard_logits":
        risk, surviving = survival.curves(values)
        times = np.array([f"{time:g}" for time in spec.survival_times or ()])
        return {"prediction": risk, "risk": risk, **_each("survival", times, surviving)}
    values, more = values.reshape(len(values), -1), {}
    is_named = len(spec.target_names or ()) == values.shape[1]
    names = _names(spec.target_names if is_named else (), values.shape[1])
    if kind.startswith("label_"):
        chosen = (names[row > 0.5] for row in values)
        return {"prediction": _joined(chosen), **_each("probability", names, values)}
    if spec.targets == "inputs":
        scale = np.array(spec.feature_scale or 1, np.float32)
        errors = (values - as_features(x).reshape(len(x), -1)[:, : values.shape[1]]) * scale
        values = values * scale + np.array(spec.feature_mean or 0, np.float32)
        names = _names(spec.feature_names, values.shape[1])
        more = {"rmse": np.sqrt((errors**2).mean(1))}
    if values.shape[1] == 1:
        return {"prediction": values[:, 0], **more}
    return {"prediction": _joined(values), **more, **_each("prediction", names, values)}
