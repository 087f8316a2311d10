"""How the model does on a site's own held-out examples, from the bundle's sums."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tflite_client import survival
from tflite_client.holding_out import Rule, question


def describe(sums: Mapping[str, Any], rule: Rule) -> str:
    """Beside the best constant prediction, where the task's sums give that."""
    if not (sums and (count := sums["count"].item())):
        return "no example is held out here"
    score, constant = f"loss {sums['loss'].item() / count:.4g}", ""
    if "classes" in sums:
        actual, _, hits = sums["classes"].reshape(3, -1) / sums["classes"].reshape(3, -1)[0].sum()
        score, constant = f"accuracy {hits.sum():.2%}", f"{actual.max():.2%}"
    elif "labels" in sums:
        actual, predicted, hits, whole = sums["labels"].reshape(4, -1)
        score = f"accuracy {((whole - actual - predicted + 2 * hits) / whole).mean():.2%}"
        constant = f"{(np.maximum(actual, whole - actual) / whole).mean():.2%}"
    elif "errors" in sums:
        _, squared, mean, mean_square = sums["errors"].reshape(4, -1) / count
        score = f"rmse {np.sqrt(squared.mean()):.4g}"
        constant = f"{np.sqrt(max((mean_square - mean**2).mean(), 0)):.4g}"
    elif "concordance" in sums:
        score, constant = f"c_index {survival.c_index(sums['concordance'])[0]:.3f}", "0.5"
    beside = f"; a constant scores {constant}" * bool(constant)
    if "last_errors" in sums:
        beside = f"; the last value scores {np.sqrt(sums['last_errors'].mean() / count):.4g}"
    return f"{score} on {count:,.0f} held-out labels{beside}. They are {question(*rule[:2])}"
