"""Whether a classifier's probabilities can be believed, from the histogram behind its AUC."""

from typing import Any

import numpy as np
import scipy

from tff_fedavg.tasks import class_scores
from tff_fedavg.tasks.task import Sums

SURE = 0.99
_BINS = 10


def _constant_loss(sums: Sums) -> float:
    """The log loss of always giving each class's share."""
    if "classes" in sums:
        actual = sums["classes"].reshape(3, -1)[0]
        return float(scipy.special.entr(actual / actual.sum()).sum())
    actual, *_, count = sums["labels"].reshape(4, -1)
    return float(
        (scipy.special.entr(actual / count) + scipy.special.entr(1 - actual / count)).mean()
    )


def of(sums: Sums) -> dict[str, Any] | None:
    """For summary.json. With more than two classes, every class's probability counts."""
    if "ranks" not in sums or sums.keys().isdisjoint({"classes", "labels"}):
        return None
    negative, positive = sums["ranks"].sum(0)
    count = negative + positive
    claimed = scipy.special.expit(class_scores.odds_of_bins(len(positive)))
    if not count.any():
        return None
    places = np.minimum((claimed * _BINS).astype(int), _BINS - 1)
    sizes, expected, seen = (np.bincount(places, one) for one in (count, claimed * count, positive))
    has_one_side = "classes" in sums and len(sums["ranks"]) > 1
    predictions = positive.sum() if has_one_side else count.sum()
    is_high, is_low = claimed > SURE, (claimed < 1 - SURE) & (not has_one_side)
    return {
        "error": float(np.abs(expected - seen).sum() / predictions / (1 + has_one_side)),
        "constant_loss": _constant_loss(sums),
        "predictions": round(predictions),
        "sure": round(count[is_high | is_low].sum()),
        "sure_and_wrong": round(negative[is_high].sum() + positive[is_low].sum()),
        "bins": [
            {"claimed": float(e / n), "observed": float(s / n), "count": round(n)}
            for n, e, s in zip(sizes, expected, seen, strict=True)
            if n > 0
        ],
    }
