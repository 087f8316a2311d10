"""Regressors' metrics, from sums that add up over batches and devices."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tff_fedavg.tasks.class_scores import by_name
from tff_fedavg.tasks.task import Metrics, Sums


def row_mean(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, list(range(1, values.shape.rank)))


def error_sums(errors: tf.Tensor, centred: tf.Tensor) -> dict[str, tf.Tensor]:
    """`centred` is the targets less any constant near their mean, which saves digits."""
    shape = [-1, errors.shape[1:].num_elements()]
    errors, centred = tf.reshape(errors, shape), tf.reshape(centred, shape)
    return {"errors": tf.stack([tf.abs(errors), errors * errors, centred, centred * centred], 1)}


def _moments(sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    absolute, squared, mean, mean_square = sums["errors"].reshape(4, -1) / sums["count"]
    variance = mean_square - mean**2
    return absolute, squared, np.where(variance > 1e-6 * mean_square, variance, 0)


def error_metrics(sums: Sums, names: Sequence[str] | None = None, pooled: bool = False) -> Metrics:
    """R² is the mean over the targets that vary. `pooled` weighs them by their variance."""
    absolute, squared, variance = _moments(sums)
    each, varies = 1 - squared / np.where(variance > 0, variance, np.nan), variance > 0
    overall = {"rmse": np.sqrt(squared.mean()), "mae": absolute.mean(), "r2": np.nan}
    if varies.any():
        overall["r2"] = 1 - squared.sum() / variance.sum() if pooled else each[varies].mean()
    if pooled:
        return overall
    return {**overall, **by_name("rmse", np.sqrt(squared), names), **by_name("r2", each, names)}


def error_baseline(sums: Sums) -> Metrics:
    """Of the targets' mean, or for a forecast of repeating the last value."""
    variance = _moments(sums)[2]
    if "last_errors" not in sums:
        return {"rmse": np.sqrt(variance.mean()), "r2": 0.0}
    squared = sums["last_errors"].ravel() / sums["count"]
    return {
        "rmse": np.sqrt(squared.mean()),
        "r2": (1 - squared / variance)[variance > 0].sum() / (variance > 0).sum(),
    }
