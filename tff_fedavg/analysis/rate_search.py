"""Finds the best learning rate for one setting of C, E, B and the seed."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tff_fedavg.analysis import early_stopping
from tff_fedavg.analysis.rounds_to_target import Curve, interpolated_rounds
from tff_fedavg.config import TrainConfig
from tff_fedavg.config.goals import Goal, format_value
from tff_fedavg.run_folder.metrics import VALIDATION, Cells, metrics_in, read_cells
from tflite_client.errors import DivergedError, FedAvgError

PAPER_FACTOR = 10 ** (1 / 3)
_MOST_ADDED_RATES = 8
_FIRST_STAGE = 32
_LOGGER = logging.getLogger(__name__)

Train = Callable[[TrainConfig, Path], object]
Map = Callable[[Callable[[float], None], Sequence[float]], Iterable[None]]


@dataclasses.dataclass(frozen=True)
class Trial:
    learning_rate: float
    folder: Path
    curve: Curve
    bytes_up: list[int]
    """For each round that ran."""
    diverged: bool
    goal: Goal = Goal()
    dropped: bool = False
    """Whether it was stopped before the others, as hopeless."""
    rows: Sequence[Cells] = ()
    """Its metrics.csv."""

    @property
    def best(self) -> float | None:
        return self.goal.best(self.curve.values())

    @property
    def best_accuracy(self) -> float | None:
        return self.best or 0.0 if self.goal.metric == "accuracy" else None

    def rank(self, target: float) -> tuple[float, bool, float]:
        """Lower is better: the fewest rounds, or else the best value."""
        rounds = interpolated_rounds([self.curve], target, self.goal.sign)
        shortfall = math.inf if self.best is None else -self.goal.sign * self.best
        return rounds or math.inf, self.diverged, shortfall


def significant(rate: float) -> float:
    """Three digits. A step from a rounded rate still lands on the paper's grid, if it is near."""
    nearest = PAPER_FACTOR ** round(math.log(rate, PAPER_FACTOR)) if rate else rate
    return float(f"{nearest if math.isclose(rate, nearest, rel_tol=0.007) else rate:.3g}")


def around(rate: float) -> list[float]:
    """The rate, and its two neighbours on the paper's grid."""
    return [significant(rate * PAPER_FACTOR**step) for step in (-1, 0, 1)]


def check_rates(rates: Sequence[float]) -> None:
    if not rates or not all(0 < rate < 1e38 for rate in rates):
        raise FedAvgError("--learning_rates must be numbers above 0.")


def _run_trial(train: Train, config: TrainConfig, folder: Path) -> Trial:
    diverged = False
    try:
        train(config, folder)
    except DivergedError:
        diverged = True
    recorded = metrics_in(folder)
    goal = config.goal(recorded or ["accuracy"])
    rows = read_cells(folder)
    values = (
        row.get(f"{VALIDATION}_{goal.metric}", row.get(f"test_{goal.metric}")) for row in rows
    )
    curve = {number: value for number, value in enumerate(values, 1) if value is not None}
    sent = [int(row["bytes_up"] or 0) for row in rows]
    return Trial(config.learning_rate, folder, curve, sent, diverged, goal, rows=rows)


class _Race:
    """The trials of one setting. None is advanced past a round that has reached the target."""

    def __init__(self, train: Train, config: TrainConfig, folder: Path, drop: bool) -> None:
        self._train, self._config, self._folder, self._drop = train, config, folder, drop
        self._target = config.goal(()).target or 0.0
        self._trials: dict[float, Trial] = {}

    def standings(self) -> list[Trial]:
        return sorted(self._trials.copy().values(), key=lambda trial: trial.rank(self._target))

    def _evaluated(self, rounds: float) -> int:
        every = self._config.eval_every
        return min(self._config.rounds, math.ceil(rounds / every) * every)

    def _next_stop(self, rate: float, rounds: float) -> int | None:
        trials, known = self.standings(), self._trials.get(rate)
        limit = self._evaluated(min([rounds, *(one.rank(self._target)[0] for one in trials)]))
        done, dropped = len(known.bytes_up) if known else 0, False
        if known:
            is_over = known.diverged or done >= limit
            if self._drop and not is_over:
                others = [one.curve for one in trials if one is not known]
                dropped = early_stopping.is_hopeless(known.curve, others, known.goal, limit)
            self._trials[rate] = dataclasses.replace(known, dropped=dropped)
            if is_over or dropped:
                return None
        verdict = max(early_stopping.FIRST_VERDICT, early_stopping.LEAST_SHARE * limit, 1.25 * done)
        return min(limit, self._evaluated(verdict)) if self._drop else limit

    def advance(self, rate: float, rounds: float) -> None:
        before = self._trials.get(rate)
        while stop := self._next_stop(rate, rounds):
            settings = dataclasses.replace(self._config, learning_rate=rate, rounds=stop)
            trial = _run_trial(self._train, settings, self._folder / f"rate={rate!r}")
            self._trials[rate] = trial
            if len(trial.bytes_up) < stop:  # At the target, diverged, or out of privacy budget.
                break
        trial = self._trials[rate]
        if not before or (before.bytes_up, before.diverged) != (trial.bytes_up, trial.diverged):
            best = f"at best {format_value(trial.goal.metric, trial.best)}"
            _LOGGER.info(
                "%s, rate %g: %s after %d rounds%s.",
                *(self._folder.name, rate, "diverged" if trial.diverged else best),
                *(len(trial.bytes_up), ", and too far behind to go on" * trial.dropped),
            )


def search(
    train: Train,
    config: TrainConfig,
    rates: Sequence[float],
    folder: Path,
    widen: bool = True,
    *,
    drop: bool = False,
    each: Map = map,
) -> list[Trial]:
    """Returns the trials, best first. `train` runs or resumes one of them.

    All rates advance in stages of doubling length, the leader first, so that a poor rate cannot
    run to the limit before a good one has been tried. `each` may advance several at once.
    """
    race, grid = _Race(train, config, folder, drop), sorted(set(rates))
    order = sorted(grid, key=lambda rate: (abs(2 * grid.index(rate) - len(grid) + 1), -rate))
    stage = _FIRST_STAGE if len(grid) > 1 else config.rounds
    while True:
        list(each(functools.partial(race.advance, rounds=stage), order))
        if stage >= config.rounds:
            break
        order, stage = [trial.learning_rate for trial in race.standings()], 2 * stage

    down, up = (grid[1] / grid[0], grid[-1] / grid[-2]) if len(grid) > 1 else (PAPER_FACTOR,) * 2
    for _ in range(_MOST_ADDED_RATES * widen):
        best = race.standings()[0]
        tried = [trial.learning_rate for trial in race.standings()]
        if best.learning_rate == min(tried) or best.diverged:
            race.advance(significant(min(tried) / down), config.rounds)
        elif best.learning_rate == max(tried):
            race.advance(significant(max(tried) * up), config.rounds)
    return race.standings()
