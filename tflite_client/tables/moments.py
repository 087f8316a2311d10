"""Counts, means, variances and quantiles."""

from typing import Any

import numpy as np

from tflite_client.tables.options import LEAST_ROWS

BINS = 32
_MOST_SORTED = 50_000


def of_columns(values: np.ndarray, least: int = 1) -> list[dict[str, Any]]:
    counts = (~np.isnan(values)).sum(0)
    values = np.where(counts > 0, values, 0)
    found = zip(counts.tolist(), np.nanmean(values, 0), np.nanvar(values, 0), strict=True)
    return [
        {"count": count, "mean": float(mean), "variance": float(variance)} if count >= least else {}
        for count, mean, variance in found
    ]


def in_row_order(values: np.ndarray, least: int) -> dict[str, Any]:
    """The bits that `of_columns` gives one of several columns, without a copy of them all."""
    known = values[~np.isnan(values)]
    if len(known) < max(least, 1):
        return {}
    mean = np.cumsum(known)[-1] / len(known)
    variance = np.cumsum(np.square(known - mean))[-1] / len(known)
    return {"count": len(known), "mean": float(mean), "variance": float(variance)}


def quantiles(values: np.ndarray) -> np.ndarray:
    """Edges of bins, of which no one value fills more than one. Each is a mean of five rows."""
    known = values[~np.isnan(values)]
    ordered = np.sort(known[:: len(known) // _MOST_SORTED + 1])
    if len(ordered) < 2 * LEAST_ROWS:
        return np.zeros(0)
    _, starts, counts = np.unique(ordered, return_index=True, return_counts=True)
    middles, weights = starts + counts // 2, counts.astype(float)
    if len(counts) > BINS + 1:
        for _ in range(20):
            weights = np.minimum(counts, weights.sum() / BINS)
        shares = np.linspace(0.002, 0.998, BINS + 1)
        middles = middles[np.searchsorted(np.cumsum(weights) / weights.sum(), shares)]
    firsts = np.clip(middles - LEAST_ROWS // 2, 0, len(ordered) - LEAST_ROWS)
    return ordered[firsts[:, None] + np.arange(LEAST_ROWS)].mean(1)
