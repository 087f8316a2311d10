"""Runs cells of the paper, and estimates what they cost."""

import dataclasses
import functools
import itertools
import tempfile
from pathlib import Path

import tff_fedavg as fedavg
from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.analysis import sweeps
from tff_fedavg.analysis.rounds_to_target import running_best

from .paper_cells import Cell
from .paper_results import Result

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
def _seconds_per_example(
    data: fedavg.DataConfig, model: str, batch_size: float | None, workers: int | None
) -> float:
    population = load(data)
    share = min(4 / len(population.train), 1)
    config = fedavg.TrainConfig(
        client_fraction=share, batch_size=batch_size, rounds=3, workers=workers
    )
    with tempfile.TemporaryDirectory() as folder:
        untested = dataclasses.replace(population, test=None)
        timed = fedavg.train(untested, model, config, folder).history[1:]
    return sum(m.train_seconds or 0 for m in timed) / sum(m.examples or 0 for m in timed)


def estimate_seconds(cell: Cell) -> float:
    """From a few timed rounds, if each trial runs as long as the paper's best did."""
    data, config = load(cell.data), cell.config
    share = cohort_size(config.client_fraction, len(data.train)) / len(data.train)
    examples = config.local_epochs * share * data.train.num_examples
    if config.algorithm == "sgd":
        examples = config.local_batch_size or data.train.num_examples
    # An evaluation is a forward pass, about a third of a step.
    examples += (0 if data.test is None else data.test.num_examples) / 3 / config.eval_every
    rounds = min(cell.paper_rounds or config.rounds, config.rounds)
    unit = _seconds_per_example(cell.data, cell.model, config.batch_size, config.workers)
    return unit * examples * rounds * len(cell.rates) * len(cell.seeds)


def _corners(curve: dict[int, float]) -> dict[int, float]:
    """Leaves out the points inside a level stretch."""
    return {
        number: curve[number]
        for _, stretch in itertools.groupby(curve, curve.get)
        for numbers in [list(stretch)]
        for number in (numbers[0], numbers[-1])
    }


def run(cell: Cell, seed: int, folder: Path) -> Result:
    """Cells that differ only in their target, or stand in two tables, share their runs."""
    data = load(dataclasses.replace(cell.data, seed=seed))
    config = dataclasses.replace(cell.config, seed=seed)
    place = folder / "trials" / f"{cell.task}_{config.algorithm}"
    trials = sweeps.run_trials(data, cell.model, config, cell.rates, place, cell.is_searched)
    row = sweeps.summarise(config, trials, float(data.train.sizes.mean()))
    curve = trials[0].curve
    if config.target_accuracy:
        curve = _corners(running_best(trial.curve for trial in trials))
    return Result(
        seed,
        row.learning_rate,
        row.rounds_to_target if config.target_accuracy else None,
        row.best_rate_on_edge,
        row.trials,
        [(number, round(accuracy, 5)) for number, accuracy in curve.items()],
    )
