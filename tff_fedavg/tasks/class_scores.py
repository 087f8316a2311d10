"""Classifiers' metrics, from counts that add up over batches and devices.

They follow scikit-learn. AUC comes from a histogram of the log-odds, as if a bin's scores tied.
"""

import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tff_fedavg.tasks.task import Metrics, Sums

_MOST_RANKED = 100
MOST_NAMED = 20
"""Up to this many targets each get metrics of their own."""


def tally(ids: tf.Tensor, weights: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    size = int(np.prod(shape))
    ids = tf.clip_by_value(tf.reshape(ids, [-1]), 0, size - 1)  # Padding weighs nothing.
    return tf.reshape(tf.math.unsorted_segment_sum(tf.reshape(weights, [-1]), ids, size), shape)


def _ranks(odds: tf.Tensor, truth: tf.Tensor, counted: tf.Tensor) -> dict[str, tf.Tensor]:
    """For each column, a histogram of its negatives' scores and one of its positives'."""
    columns = odds.shape[1]
    bins = max(256, 4096 // columns)
    place = tf.cast((odds / (2 + tf.abs(odds)) + 1) * (bins / 2), tf.int32)
    rows = 2 * tf.range(columns) + tf.cast(truth, tf.int32)
    weights = counted[:, None] * tf.ones(columns)
    return {"ranks": tally(rows * bins + tf.minimum(place, bins - 1), weights, [columns, 2, bins])}


def odds_of_bins(bins: int) -> np.ndarray:
    """The log-odds in the middle of each bin of `ranks`."""
    middles = (np.arange(bins) + 0.5) / (bins / 2) - 1
    return 2 * middles / (1 - np.abs(middles))


def class_sums(logits: tf.Tensor, y: tf.Tensor, counted: tf.Tensor) -> dict[str, tf.Tensor]:
    """`classes` counts each class's labels, predictions and hits."""
    width, guess = logits.shape[-1], tf.argmax(logits, -1, tf.int32)
    hit = counted * tf.cast(tf.equal(guess, y), tf.float32)
    ids, weights = (
        tf.stack([y, guess + width, guess + 2 * width]),
        tf.stack([counted, counted, hit]),
    )
    sums = {"classes": tally(ids, weights, [3, width])}
    if width <= _MOST_RANKED:
        sums["confusion"] = tally(y * width + guess, counted, [width, width])
    if width == 2:
        odds = tf.reshape(logits[..., 1] - logits[..., 0], [-1, 1])
        return sums | _ranks(odds, tf.reshape(y > 0, [-1, 1]), tf.reshape(counted, [-1]))
    if width > _MOST_RANKED or y.shape.rank > 1:
        return sums
    logs = tf.nn.log_softmax(logits)
    odds = logs - tf.math.log(tf.maximum(1 - tf.exp(logs), 1e-8))
    return sums | _ranks(odds, tf.equal(y[:, None], tf.range(width)), counted)


def label_sums(logits: tf.Tensor, y: tf.Tensor, counted: tf.Tensor) -> dict[str, tf.Tensor]:
    """The same for labels that are each on or off. Axes before the last count as more examples."""
    width, places = logits.shape[-1], logits.shape[1:-1].num_elements()
    counted = tf.reshape(counted[:, None] * tf.ones(places), [-1])
    logits, truth = tf.reshape(logits, [-1, width]), tf.reshape(y, [-1, width]) > 0.5
    on, guess = tf.cast(truth, tf.float32), tf.cast(logits > 0, tf.float32)
    counts = tf.stack([on, guess, on * guess, tf.ones_like(on)], 1)
    sums = {"labels": tf.reduce_sum(counts * counted[:, None, None], 0)}
    return sums | _ranks(logits, truth, counted) if width <= _MOST_RANKED else sums


def _auc(sums: Sums, columns: int) -> Metrics:
    if "ranks" not in sums:
        return {}
    negative, positive = sums["ranks"].reshape(columns, 2, -1).transpose(1, 0, 2)
    pairs = negative.sum(1) * positive.sum(1)
    ordered = (positive * (negative.cumsum(1) - negative / 2)).sum(1)
    return {"auc": (ordered[pairs > 0] / pairs[pairs > 0]).mean() if pairs.any() else np.nan}


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)


def _retrieval(actual: np.ndarray, predicted: np.ndarray, hits: np.ndarray) -> Metrics:
    return {
        "precision": _share(hits, predicted).mean(),
        "recall": _share(hits, actual).mean(),
        "f1": _share(2 * hits, actual + predicted).mean(),
    }


def class_metrics(sums: Sums, positive: int = 1) -> Metrics:
    actual, predicted, hits = counts = sums["classes"].reshape(3, -1)
    is_binary = len(actual) == 2
    return {
        "accuracy": hits.sum() / actual.sum(),
        "balanced_accuracy": (hits[actual > 0] / actual[actual > 0]).mean(),
        **_auc(sums, 1 if is_binary else len(actual)),
        **_retrieval(*counts[:, [positive] if is_binary else actual + predicted > 0]),
    }


def overlap_metrics(sums: Sums) -> Metrics:
    """For a class at each pixel: means over the classes that occur or are predicted."""
    actual, predicted, hits = sums["classes"].reshape(3, -1)
    both = (actual + predicted)[actual + predicted > 0]
    hits = hits[actual + predicted > 0]
    return {"iou": (hits / (both - hits)).mean(), "dice": (2 * hits / both).mean()}


def class_baseline(sums: Sums) -> Metrics:
    actual = sums["classes"].reshape(3, -1)[0]
    return {"accuracy": actual.max() / actual.sum(), "balanced_accuracy": 1 / (actual > 0).sum()}


def by_name(metric: str, values: np.ndarray, names: Sequence[str] | None) -> Metrics:
    """A metric for each of several targets."""
    if not 1 < len(values) <= MOST_NAMED:
        return {}
    words = [re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") for name in names or ()]
    if len(set(filter(None, words))) != len(values):
        words = list(map(str, range(len(values))))
    return {f"{metric}_{word}": value for word, value in zip(words, values, strict=True)}


def label_metrics(sums: Sums, names: Sequence[str] | None = None) -> Metrics:
    actual, predicted, hits, count = sums["labels"].reshape(4, -1)
    rejections = count - actual - predicted + hits
    sides = (actual > 0).astype(int) + (actual < count)
    balanced = (_share(hits, actual) + _share(rejections, count - actual)) / sides
    return {
        "accuracy": ((hits + rejections) / count).mean(),
        "balanced_accuracy": balanced.mean(),
        **_auc(sums, len(actual)),
        **_retrieval(actual, predicted, hits),
        **by_name("accuracy", (hits + rejections) / count, names),
    }


def label_baseline(sums: Sums) -> Metrics:
    actual, _, _, count = sums["labels"].reshape(4, -1)
    return {
        "accuracy": (np.maximum(actual, count - actual) / count).mean(),
        "balanced_accuracy": np.where((actual > 0) & (actual < count), 0.5, 1).mean(),
    }
