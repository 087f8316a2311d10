"""Finds the best learning rate for one setting of C, E, B and the seed."""

import csv
import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from tff_fedavg.analysis.rounds_to_target import Curve, interpolated_rounds
from tff_fedavg.config import TrainConfig
from tflite_client.errors import DivergedError

PAPER_FACTOR = 10 ** (1 / 3)
_MOST_ADDED_RATES = 8
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trial:
    learning_rate: float
    folder: Path
    curve: Curve
    bytes_up: list[int]
    """For each round that ran."""
    diverged: bool

    def rank(self, target: float) -> tuple[float, bool, float]:
        """Lower is better: the fewest rounds, or else the highest accuracy."""
        rounds = interpolated_rounds([self.curve], target)
        return rounds or math.inf, self.diverged, -max(self.curve.values(), default=0)


def significant(rate: float) -> float:
    return float(f"{rate:.3g}")


def around(rate: float) -> list[float]:
    """The rate, and its two neighbours on the paper's grid."""
    return [significant(rate * PAPER_FACTOR**step) for step in (-1, 0, 1)]


def _run_trial(
    train: Callable[[TrainConfig, Path], object], config: TrainConfig, folder: Path
) -> Trial:
    diverged = False
    try:
        train(config, folder)
    except DivergedError:
        diverged = True
    with (folder / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    curve = {int(row["round"]): float(row["test_accuracy"]) for row in rows if row["test_accuracy"]}
    return Trial(config.learning_rate, folder, curve, [int(r["bytes_up"]) for r in rows], diverged)


def search(
    train: Callable[[TrainConfig, Path], object],
    config: TrainConfig,
    rates: Sequence[float],
    folder: Path,
    widen: bool = True,
) -> list[Trial]:
    """Returns the trials, best first. `train` runs or resumes one of them."""
    target, grid = config.target_accuracy or 0.0, sorted(set(rates))
    factors = (grid[1] / grid[0], grid[-1] / grid[-2]) if len(grid) > 1 else (PAPER_FACTOR,) * 2
    # From the middle outwards, since an early winner cuts the others short.
    waiting = sorted(grid, key=lambda rate: (abs(2 * grid.index(rate) - len(grid) + 1), -rate))
    trials: list[Trial] = []
    while waiting:
        rate, limit = waiting.pop(0), config.rounds
        if trials and (fewest := trials[0].rank(target)[0]) < math.inf:
            limit = min(limit, math.ceil(fewest / config.eval_every) * config.eval_every)
        settings = dataclasses.replace(config, learning_rate=rate, rounds=limit)
        trial = _run_trial(train, settings, folder / f"rate={rate!r}")
        trials = sorted([*trials, trial], key=lambda one: one.rank(target))
        _LOGGER.info(
            "%s, rate %g: %s after %d rounds.",
            folder.name,
            rate,
            "diverged" if trial.diverged else f"at best {max(trial.curve.values(), default=0):.2%}",
            len(trial.bytes_up),
        )
        if widen and not waiting and len(trials) < len(grid) + _MOST_ADDED_RATES:
            tried, best = [one.learning_rate for one in trials], trials[0]
            if best.learning_rate == min(tried) or best.diverged:
                waiting.append(significant(min(tried) / factors[0]))
            elif best.learning_rate == max(tried):
                waiting.append(significant(max(tried) * factors[1]))
            waiting = [rate for rate in waiting if rate not in tried]
    return trials
