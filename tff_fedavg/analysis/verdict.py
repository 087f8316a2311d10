"""Who gains from federating, by how much, and whether that is within the noise."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tff_fedavg.analysis.baselines import BOOSTING, LINEAR
from tff_fedavg.config.goals import format_value
from tff_fedavg.evaluation.intervals import multiplier
from tflite_client.wire.metric_reports import STATISTICS

FEDERATED, POOLED, ALONE, UNSEEN = "federated", "pooled", "alone", "unseen"
_POOLED = {POOLED: "the same model", LINEAR: "the linear model", BOOSTING: "boosted trees"}
_COLUMNS = {"accuracy": "correct", "rmse": "squared", "loss": "loss"}
_MOST_NAMED = 8


class Trial(NamedTuple):
    """One seed's test examples."""

    clients: np.ndarray
    units: np.ndarray
    statistics: Mapping[str, np.ndarray]
    """By setting, each example's `STATISTICS`."""


class Gain(NamedTuple):
    """Of the federated model over another. More is better, whichever way the metric goes."""

    other: float
    value: float
    margin: float
    """At 95%. It is infinite where there is only one unit."""

    @property
    def sign(self) -> int:
        return (self.value > self.margin) - (self.value < -self.margin)


def _linearised(statistics: np.ndarray, metric: str) -> tuple[float, np.ndarray]:
    """The metric, and each example's part in its error."""
    values, counts = (statistics[:, STATISTICS.index(n)] for n in (_COLUMNS[metric], "count"))
    mean = values.sum() / counts.sum()
    errors = (values - mean * counts) / counts.sum()
    if metric != "rmse":
        return float(mean), errors
    return math.sqrt(mean), errors / max(2 * math.sqrt(mean), 1e-30)


def gain(
    trials: Sequence[Trial], other: str, metric: str, overlap: float, client: str | None = None
) -> Gain:
    """Paired, example by example. Two seeds' test sets have the share `overlap` in common."""
    found, sign = [], 1 if metric == "accuracy" else -1
    for trial in trials:
        if (own := (trial.clients == client) | (client is None)).any():
            (ours, errors), (theirs, others) = (
                _linearised(trial.statistics[name][own], metric) for name in (FEDERATED, other)
            )
            sums = np.bincount(np.unique(trial.units[own], return_inverse=True)[1], errors - others)
            variance = sums @ sums * len(sums) / max(len(sums) - 1, 1)
            found.append((theirs, sign * (ours - theirs), variance, len(sums)))
    theirs, gains, variances, units = np.array(found).T
    worth = 1 / (overlap + (1 - overlap) / len(found))
    variance = max(variances.mean() / worth, gains.var() / max(len(found) - 1, 1))
    margin = multiplier(units.mean()) * math.sqrt(variance) if units.mean() >= 2 else math.inf
    return Gain(float(theirs.mean()), float(gains.mean()), margin)


def _size(found: Gain, metric: str) -> str:
    value, margin = (
        f"{100 * one:.1f}" if metric == "accuracy" else f"{one:.3g}"
        for one in (abs(found.value), found.margin)
    )
    return value + f" ± {margin}" * (found.margin < math.inf) + " points" * (metric == "accuracy")


def _against(found: Gain, metric: str) -> str:
    if not math.isfinite(found.value):
        return "which diverged"
    noise = "beyond" if found.sign else "within"
    return (
        f"{format_value(metric, found.other)}: federating is {_size(found, metric)} "
        f"{'better' if found.value >= 0 else 'worse'}, which is {noise} the noise"
    )


def _listed(gains: Mapping[str, Gain], metric: str) -> str:
    names = sorted(gains, key=lambda name: -abs(gains[name].value))
    shown = [
        f"{name[:40]} ({'−' if gains[name].value < 0 else '+'}{_size(gains[name], metric)})"
        for name in names[:_MOST_NAMED]
    ]
    return ", ".join(shown) + f" and {len(names) - len(shown):,} more" * (len(names) > len(shown))


def describe(trials: Sequence[Trial], metric: str, overlap: float, question: str) -> str:
    """`metric` is accuracy, rmse or loss. Where a task does not add it up by row, it is loss."""
    if not trials[0].statistics[FEDERATED][:, STATISTICS.index(_COLUMNS[metric])].any():
        metric = "loss"
    settings = set.intersection(*(set(trial.statistics) for trial in trials)) - {FEDERATED}
    whole = {name: gain(trials, name, metric, overlap) for name in settings}
    values = [_linearised(trial.statistics[FEDERATED], metric)[0] for trial in trials]
    ours = format_value(metric, float(np.mean(values)))
    verdict = {1: "is worth it", 0: "shows no clear gain", -1: "does harm"}[whole[ALONE].sign]
    lines = [
        f"Verdict: federating {verdict}. On {question}, its {metric} is {ours}.",
        f"- Each client alone scores {_against(whole[ALONE], metric)}.",
    ]
    names = np.unique(np.concatenate([trial.clients for trial in trials])).tolist()
    each = {name: gain(trials, ALONE, metric, overlap, name) for name in names}
    for sign, words in ((1, "Gain"), (-1, "Do better alone"), (0, "Within the noise")):
        if chosen := {n: one for n, one in each.items() if one.sign == sign}:
            lines.append(f"- {words}, {len(chosen):,} of {len(each):,}: {_listed(chosen, metric)}.")
    best = min(
        (name for name in _POOLED if name in whole),
        key=lambda name: np.nan_to_num(whole[name].value, nan=math.inf),
    )
    lines.append(
        f"- The best on pooled rows, {_POOLED[best]}, scores {_against(whole[best], metric)}."
    )
    if UNSEEN in whole:
        lines.append(f"- A client that takes no part gets {_against(whole[UNSEEN], metric)}.")
    return "\n".join(lines) + "\n"
