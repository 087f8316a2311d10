"""Runs cells of the paper, and sets the results beside the published ones."""

import contextlib
import dataclasses
import functools
import json
import tempfile
from pathlib import Path
from typing import Any

import tff_fedavg as fedavg
from tff_fedavg.analysis import comparison, rate_search, sweeps
from tff_fedavg.training.sampling import cohort_size
from tflite_client.errors import reading
from tflite_client.files import write_json

from .paper_cells import Cell

_PAPER_CLIENTS = 100


@functools.lru_cache(maxsize=2)
def load(config: fedavg.DataConfig) -> fedavg.FederatedData:
    """IID data has as many clients as the paper's: 100, or for plays one for each role."""
    if config.dataset == "shakespeare" and config.partition == "iid":
        roles = fedavg.load_data(dataclasses.replace(config, partition="natural"))
        return fedavg.load_data(dataclasses.replace(config, num_clients=len(roles.train)))
    clients = None if config.partition == "natural" else _PAPER_CLIENTS
    return fedavg.load_data(dataclasses.replace(config, num_clients=clients))


@functools.cache
def _seconds_per_example(data: fedavg.DataConfig, model: str, batch_size: float | None) -> float:
    population = load(data)
    config = fedavg.TrainConfig(
        client_fraction=min(4 / len(population.train), 1), batch_size=batch_size, rounds=3
    )
    with tempfile.TemporaryDirectory() as folder:
        untested = dataclasses.replace(population, test=None)
        timed = fedavg.train(untested, model, config, folder).history[1:]
    return sum(m.train_seconds for m in timed) / sum(m.examples or 0 for m in timed)


def estimate_seconds(cell: Cell) -> float:
    """From a few timed rounds, if each of three rates runs as long as the paper's best did."""
    data, config = load(cell.data), cell.config
    share = cohort_size(config.client_fraction, len(data.train)) / len(data.train)
    examples = config.local_epochs * share * data.train.num_examples
    if config.algorithm == "sgd":
        examples = config.local_batch_size or data.train.num_examples
    # An evaluation is a forward pass, about a third of a step.
    examples += (0 if data.test is None else data.test.num_examples) / 3 / config.eval_every
    rounds = min(cell.paper_rounds or config.rounds, config.rounds)
    unit = _seconds_per_example(cell.data, cell.model, config.batch_size)
    return unit * examples * rounds * (3 if config.target_accuracy else 1)


def _result_path(cell: Cell, folder: Path) -> Path:
    return folder / "cells" / f"{'_'.join(cell.words)}_seed={cell.config.seed}.json"


def run(cell: Cell, folder: Path) -> None:
    """Cells that differ only in their target, or stand in two tables, share their runs."""
    data, config = load(cell.data), cell.config
    place = Path("trials", f"{cell.task}_{config.algorithm}")
    result: dict[str, Any] = {"format_version": sweeps.FORMAT_VERSION}
    if config.target_accuracy:
        rates = rate_search.around(config.learning_rate)
        (row,) = fedavg.sweep(data, cell.model, [config], rates, folder / place)
        result |= {**dataclasses.asdict(row), "run_dir": str(place / row.run_dir)}
    else:
        place /= _result_path(cell, folder).stem
        with contextlib.suppress(fedavg.DivergedError):  # The curve then ends where it diverged.
            fedavg.train(data, cell.model, config, folder / place)
        best = float(comparison.read_curve(folder / place, "rounds")[1].max())
        result |= {
            "learning_rate": config.learning_rate,
            "best_accuracy": best,
            "run_dir": str(place),
        }
    write_json(_result_path(cell, folder), {**result, "round_limit": config.rounds})


def _result(cell: Cell, folder: Path) -> dict[str, Any] | None:
    path = _result_path(cell, folder)
    with reading(path, "a cell's result"):
        return json.loads(path.read_bytes()) if path.exists() else None


def _line(cell: Cell, result: dict[str, Any] | None) -> list[str]:
    paper = str(cell.paper_rounds or ("not reached" if cell.config.target_accuracy else "-"))
    if result is None:
        return [cell.name, paper, "not run", "-"]
    if rounds := result.get("rounds_to_target"):
        ours = f"{rounds:.1f}"
    else:
        ours = f"{result['best_accuracy']:.2%} at best, cut off at round {result['round_limit']}"
    edge = " (edge)" * result.get("best_rate_on_edge", False)
    return [cell.name, paper, ours, f"{result['learning_rate']}{edge}"]


def report(name: str, cells: list[Cell], folder: Path) -> str:
    """Writes NAME.csv, NAME.md and each task's curves. Returns the Markdown."""
    results = {cell: _result(cell, folder) for cell in cells}
    table = [["cell", "paper", "ours", "rate"], *(_line(*pair) for pair in results.items())]
    text = sweeps.markdown_table(table)
    sweeps.save_table(folder / name, table, text)
    for task in dict.fromkeys(cell.task for cell, result in results.items() if result):
        runs = {
            folder / result["run_dir"]: " ".join([*cell.words[2:6], f"η={result['learning_rate']}"])
            for cell, result in results.items()
            if result and cell.task == task
        }
        comparison.plot_runs(list(runs), folder / f"{name}_{task}.png", labels=list(runs.values()))
    return text
