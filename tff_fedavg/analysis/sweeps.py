"""`sweep`: the rounds that each setting needs to reach a target, each at its best rate."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.analysis import rate_search
from tff_fedavg.analysis.rounds_to_target import interpolated_rounds
from tff_fedavg.analysis.trials import OpenTrials
from tff_fedavg.config import TrainConfig, rules
from tff_fedavg.config.goals import format_value
from tff_fedavg.data.population import FederatedData
from tff_fedavg.evaluation.best import METHODS, among
from tff_fedavg.evaluation.client_scores import write_csv
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.privacy.budget import Budget
from tff_fedavg.run_folder import locking, run_config
from tff_fedavg.run_folder.metrics import VALIDATION
from tff_fedavg.training import defaults
from tff_fedavg.training.outcome import without_diagnoses
from tflite_client.errors import FedAvgError
from tflite_client.files import atomic_path, write_json

FORMAT_VERSION = 1
_COLUMNS = {
    "client_fraction": "C",
    "local_epochs": "E",
    "batch_size": "B",
    "seed": "seed",
    "updates_per_round": "u",
    "learning_rate": "best rate",
    "rounds_to_target": "rounds",
    "speed_up": "× FedSGD",
    "bytes_up": "bytes up",
    "best_accuracy": "best accuracy",
}


@dataclasses.dataclass(frozen=True)
class SweepRow:
    """One setting's result. docs/sweeps.md explains the fields."""

    client_fraction: float
    local_epochs: int
    batch_size: int | str
    seed: int
    updates_per_round: float
    learning_rate: float
    rounds_to_target: float | None
    speed_up: float | None
    bytes_up: int | None
    best_accuracy: float | None
    best_rate_on_edge: bool
    run_dir: str
    trials: list[dict[str, Any]]
    metric: str = "accuracy"
    best: float | None = None
    best_method: str | None = None


def summarise(config: TrainConfig, trials: list[rate_search.Trial], mean_size: float) -> SweepRow:
    best, size = trials[0], config.local_batch_size
    goal = next((trial.goal for trial in trials if trial.curve), best.goal)
    rounds = interpolated_rounds([trial.curve for trial in trials], goal.target or 0, goal.sign)
    value, _, method = among((row for trial in trials for row in trial.rows), goal)
    rates = [trial.learning_rate for trial in trials]
    batches = max(mean_size / size, 1) if size and config.algorithm != "sgd" else 1
    return SweepRow(
        config.client_fraction,
        config.local_epochs,
        size or "inf",
        config.seed,
        round(config.local_epochs * batches, 1),
        best.learning_rate,
        rounds,
        None,
        sum(best.bytes_up[: math.ceil(rounds)]) if rounds else None,
        (value or 0.0) if goal.metric == "accuracy" else None,
        best.learning_rate in (min(rates), max(rates)),
        "/".join(best.folder.parts[-2:]),
        [
            {
                "learning_rate": one.learning_rate,
                "rounds": len(one.bytes_up),
                "best_accuracy": one.best_accuracy,
                "best": one.best,
                "diverged": one.diverged,
                **({"dropped": True} if one.dropped else {}),
            }
            for one in sorted(trials, key=lambda one: one.learning_rate)
        ],
        goal.metric,
        value,
        method,
    )


def _with_speed_ups(rows: list[SweepRow]) -> list[SweepRow]:
    fedsgd = {
        (row.client_fraction, row.seed): row.rounds_to_target
        for row in rows
        if (row.local_epochs, row.batch_size) == (1, "inf")
    }
    return [
        dataclasses.replace(row, speed_up=baseline / row.rounds_to_target)
        if (baseline := fedsgd.get((row.client_fraction, row.seed))) and row.rounds_to_target
        else row
        for row in rows
    ]


def _columns(rows: Sequence[SweepRow]) -> dict[str, str]:
    metric = next((row.metric for row in rows if row.best is not None), "accuracy")
    if metric == "accuracy":
        return _COLUMNS
    return {k: v for k, v in _COLUMNS.items() if k != "best_accuracy"} | {"best": f"best {metric}"}


def markdown(rows: Sequence[SweepRow]) -> str:
    styles = {"rounds_to_target": ".1f", "speed_up": ".1f", "bytes_up": ",", "best_accuracy": ".2%"}

    def cell(row: SweepRow, name: str) -> str:
        if (value := getattr(row, name)) is None:
            return "not reached" if name == "rounds_to_target" else "-"
        if name == "best":
            return format_value(row.metric, value)
        on_edge = name == "learning_rate" and row.best_rate_on_edge
        return format(value, styles.get(name, "")) + " (edge)" * on_edge

    lines = ([cell(row, name) for name in _columns(rows)] for row in rows)
    table = markdown_table([list(_columns(rows).values()), *lines])
    if not (method := next(filter(None, (row.best_method for row in rows)), None)):
        return table
    rounds = (
        "on the validation examples" if method == VALIDATION else "as in the paper, on the test's"
    )
    return f"{table}\nRounds are counted {rounds}. The best value is {METHODS[method]}.\n"


def markdown_table(lines: Sequence[Sequence[str]]) -> str:
    ruled = [lines[0], ["---"] * len(lines[0]), *lines[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in ruled)


def save_table(stem: Path, table: Iterable[Iterable[Any]], text: str) -> None:
    """Writes STEM.csv and STEM.md."""
    write_csv(stem.with_suffix(".csv"), table)
    with atomic_path(stem.with_suffix(".md")) as partial:
        partial.write_text(text, "utf-8")


def _save(folder: Path, rows: list[SweepRow], config: TrainConfig, planned: int) -> None:
    values = ([getattr(row, name) for name in _columns(rows)] for row in rows)
    save_table(folder / "table", [_columns(rows), *values], markdown(rows))
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "target_accuracy": config.target_accuracy,
        "metric": rows[0].metric,
        "target": config.goal(()).target,
    }
    if planned == 1:
        summary |= {key: getattr(rows[0], key) for key in ("rounds_to_target", "learning_rate")}
    summary["settings"] = list(map(dataclasses.asdict, rows))
    write_json(folder / "summary.json", summary)


def _name(config: TrainConfig) -> str:
    return (
        f"C={config.client_fraction!r}_E={config.local_epochs}_"
        f"B={config.local_batch_size or 'inf'}_seed={config.seed}"
    )


def _with_noise(config: TrainConfig, clients: int, folder: Path) -> TrainConfig:
    """Every trial gets the noise for all of --rounds. Those that are resumed keep theirs."""
    if config.dp_target_epsilon is None or config.dp_noise_multiplier is not None:
        return config
    cohort, paths = cohort_size(config.client_fraction, clients), folder.glob("*/config.json")
    stored = (run_config.read(one.parent)["train"]["dp_noise_multiplier"] for one in sorted(paths))
    budget = Budget(cohort / clients, cohort, charges_evaluation=config.is_personal)
    noise = next(stored, None) or budget.noise(config)
    return dataclasses.replace(config, dp_noise_multiplier=noise)


def run_trials(
    data: FederatedData,
    model: ModelSource,
    config: TrainConfig,
    learning_rates: Sequence[float],
    folder: Path,
    widen: bool,
    drop: bool = False,
) -> list[rate_search.Trial]:
    """One setting's trials, best first."""
    rate_search.check_rates(learning_rates)
    place = folder / _name(config)
    config = _with_noise(config, len(data.train), place)
    with without_diagnoses(), OpenTrials(data, model, config, len(learning_rates)) as runs:
        trials = rate_search.search(
            runs.advance, config, learning_rates, place, widen, drop=drop, each=runs.each
        )
        runs.finish()
    return trials


def require_new_models(model: ModelSource, folder: Path) -> None:
    """For a folder of many runs."""
    if hasattr(model, "get_weights"):
        raise FedAvgError("Each trial needs a new model, so give a name, a file or a function.")
    if (folder / "config.json").exists():
        raise FedAvgError(f"{folder} is a run's folder. Choose another --output_dir.")


def sweep(
    data: FederatedData,
    model: ModelSource,
    settings: Sequence[TrainConfig],
    learning_rates: Sequence[float],
    output_dir: str | os.PathLike[str],
    *,
    widen: bool = True,
    drop: bool = False,
) -> list[SweepRow]:
    """Searches the rates for each of `settings`, which differ in C, E, B or the seed.

    Each trial is a run folder under `output_dir`, so calling this again resumes it. A trial stops
    once it cannot win. With `drop` it stops once it is unlikely to, which can change the answer.
    """
    folder = Path(output_dir)
    rows: list[SweepRow] = []
    if not settings or len(set(map(_name, settings))) < len(settings):
        raise FedAvgError("A sweep needs settings that differ in C, E, B or the seed.")
    for config in settings:
        rules.check(train=config, command="sweep")
    require_new_models(model, folder)
    with locking.exclusive(folder):
        for given in settings:
            is_begun = (folder / _name(given)).exists()
            few = {} if is_begun else defaults.for_few_clients(given, len(data.train))
            config = dataclasses.replace(given, **few)
            trials = run_trials(data, model, config, learning_rates, folder, widen, drop)
            row = summarise(config, trials, float(data.train.sizes.mean()))
            rows = _with_speed_ups([*rows, row])
            _save(folder, rows, config, len(settings))
    return rows
