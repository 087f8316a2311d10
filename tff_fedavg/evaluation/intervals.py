"""95% intervals for the headline metrics, by the delta method over independent units.

A unit is a row, a group, a block of time or a client, as the split has it. The variances are the
cluster-robust ones, so rows that depend on each other do not pass for more evidence.
"""

import math

import numpy as np
import scipy

from tff_fedavg.evaluation.evaluator import Evaluation
from tff_fedavg.tasks.task import Sums
from tflite_client import survival
from tflite_client.wire.metric_reports import STATISTICS

Interval = tuple[float, float]
_COUNT = STATISTICS.index("count")


def multiplier(units: float) -> float:
    """Student's, for 95%."""
    return float(scipy.special.stdtrit(units - 1, 0.975))


class _Means:
    def __init__(self, products: np.ndarray) -> None:
        self.units, self.count = products[0, 0], products[0, _COUNT]
        means = products[0] / self.count
        self.of = dict(zip(STATISTICS, means.tolist(), strict=True))
        centring = np.eye(len(means)) - np.outer(means, np.eye(len(means))[_COUNT])
        self._covariance = centring @ products @ centring.T / self.count**2
        self._covariance *= self.units / (self.units - 1)

    def variance(self, **slopes: float) -> float:
        """Of a function of the means with these slopes."""
        gradient = np.array([slopes.get(name, 0.0) for name in STATISTICS])
        return max(float(gradient @ self._covariance @ gradient), 0.0)

    def around(self, value: float, **log_slopes: float) -> Interval:
        """For a positive value, on the logarithmic scale."""
        width = min(multiplier(self.units) * math.sqrt(self.variance(**log_slopes)), 30)
        return value * math.exp(-width), value * math.exp(width)


def _wilson(share: float, variance: float, least_count: float, times: float) -> Interval:
    """With the number of trials that gives this variance (Korn and Graubard, 1998)."""
    trials = share * (1 - share) / variance if 0 < share < 1 and variance > 1e-12 else least_count
    pull = times**2 / trials
    half = times * math.sqrt(max(share * (1 - share), 0) / trials + pull / (4 * trials))
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return max(min(low, share), 0.0), min(max(high, share), 1.0)


def _auc_variance(ranks: np.ndarray) -> tuple[float, float]:
    """DeLong's, and the size of the smaller class. Several classes' errors are taken to add up."""
    deviations, sizes = [], []
    for negative, positive in (pair for pair in ranks if pair.sum(1).all()):
        variance = 0.0
        for own, other in ((positive, negative), (negative, positive)):
            placement = (other.cumsum() - other / 2) / other.sum()
            mean = own @ placement / own.sum()
            variance += own @ np.square(placement - mean) / own.sum() / max(own.sum() - 1, 1)
        deviations.append(math.sqrt(variance))
        sizes.append(min(negative.sum(), positive.sum()))
    return float(np.mean(deviations)) ** 2, min(sizes)


def _of_classes(test: Evaluation, means: _Means, accuracy: float) -> dict[str, Interval]:
    """The others' variances are those of independent rows, times the accuracy's design effect."""
    sums: Sums = test.sums
    variance, times = means.variance(correct=1), multiplier(means.units)
    independent = means.count if test.split.by == "rows" else means.units
    found = {"accuracy": _wilson(accuracy, variance, independent, times)}
    effect = means.count / independent
    if 0 < accuracy < 1:
        effect = max(variance * means.count / (accuracy * (1 - accuracy)), 1)
    if "classes" in sums and (balanced := test.metrics.get("balanced_accuracy")) is not None:
        actual, _, hits = sums["classes"].reshape(3, -1)[:, sums["classes"].reshape(3, -1)[0] > 0]
        recalls = (hits + 0.5) / (actual + 1)
        variance = effect * (recalls * (1 - recalls) / actual).sum() / len(actual) ** 2
        found["balanced_accuracy"] = _wilson(balanced, variance, actual.min() / effect, times)
    if "ranks" in sums and (auc := test.metrics.get("auc")) is not None:
        variance, smaller = _auc_variance(sums["ranks"])
        # Ranks are more alike within a group than hits are.
        effect = max(min(effect**1.25, means.count / independent), effect)
        found["auc"] = _wilson(auc, effect * variance, smaller / effect, times)
    return found


def _of_numbers(test: Evaluation, means: _Means) -> dict[str, Interval]:
    mean, found = means.of, dict[str, Interval]()
    if rmse := test.metrics.get("rmse"):
        found["rmse"] = means.around(rmse, squared=0.5 / mean["squared"])
    if mae := test.metrics.get("mae"):
        found["mae"] = means.around(mae, absolute=1 / mean["absolute"])
    spread, r2 = mean["y_squared"] - mean["y"] ** 2, test.metrics.get("r2")
    if r2 is not None and spread > 0:
        slopes = {"y": 2 * mean["y"] / spread, "y_squared": -1 / spread}
        low, high = means.around(1 - r2, squared=1 / mean["squared"], **slopes)
        found["r2"] = 1 - high, 1 - low
    return found


def of(test: Evaluation) -> dict[str, Interval]:
    """Nothing where there are fewer than two units, or the scores carry DP's noise."""
    if (products := test.products) is None or products[0, 0] < 2 or not np.isfinite(products).all():
        return {}
    means, found = _Means(products), dict[str, Interval]()
    if test.accuracy is not None and math.isclose(test.accuracy, means.of["correct"], abs_tol=1e-4):
        found |= _of_classes(test, means, test.accuracy)
    if means.of["squared"] > 0:
        found |= _of_numbers(test, means)
    if "concordance" in test.sums and (value := test.metrics.get("c_index")) is not None:
        # At worst, a unit's rows are all alike.
        effect = means.count / means.units if test.split.by in ("group", "client") else 1
        variance = effect * survival.c_index(test.sums["concordance"])[1]
        found["c_index"] = _wilson(value, variance, means.units, multiplier(means.units))
    if test.loss > 0 and means.of["loss"] > 0:
        found["loss"] = means.around(test.loss, loss=1 / means.of["loss"])
    return {name: (float(low), float(high)) for name, (low, high) in found.items()}
