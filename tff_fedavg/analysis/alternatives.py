"""`compare`: federated training beside pooled data, and beside each client on its own."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.analysis.scoring import evaluate
from tff_fedavg.analysis.sweeps import markdown_table, require_new_models
from tff_fedavg.assembly import Recipe
from tff_fedavg.config import DataConfig, TrainConfig
from tff_fedavg.config.goals import format_value, is_percentage
from tff_fedavg.data.loading import load_data, load_quietly
from tff_fedavg.data.population import FederatedData, Population
from tff_fedavg.models.loading import ModelSource, build_task_model, seeded
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.simulation import for_the_cpu
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.training import client_scores, defaults, personal, run_folder, sampling
from tff_fedavg.training.client_scores import ALL, Row
from tff_fedavg.training.evaluation import Evaluator
from tff_fedavg.training.loop import train
from tflite_client.errors import FedAvgError
from tflite_client.files import atomic_path

SETTINGS = ("federated", "pooled", "alone")
_MOST_SHOWN = 20
_LOGGER = logging.getLogger(__name__)


class _Solo:
    """Trains one holder of data by itself, with the run's own first weights and client steps."""

    def __init__(self, update: ClientUpdate, data: FederatedData, config: TrainConfig) -> None:
        self._config, self._start = config, update.model.get_weights()
        plain = dataclasses.replace(update, algorithm=ClientAlgorithm(), local=(), proximal_mu=0.0)
        pool = ClientFeed(data.train.pooled(), config.seed, config.local_epochs)
        self._step = GraphRunner(for_the_cpu(plain, pool).trace(config.local_epochs))
        # As many passes as a client makes in the federation. With B=inf, as many steps.
        share = sampling.cohort_size(config.client_fraction, len(data.train)) / len(data.train)
        self._passes = max(round(config.rounds * (share if update.batch_size else 1)), 1)

    def train(self, population: Population, client: int) -> np.ndarray:
        config, weights = self._config, self._start
        feed = ClientFeed(population, config.seed, config.local_epochs)
        for done in range(self._passes):
            rate = np.array(config.rate_of_round(1 + done * config.rounds // self._passes), "f4")
            weights = weights + self._step(weights, rate, *feed.inputs(done + 1, client))[0]
        if not np.isfinite(weights).all():
            _LOGGER.warning("Training on '%s' alone diverged.", population.client_ids[client])
        return weights


def _one_seed(
    data: FederatedData, model: ModelSource, config: TrainConfig, path: Path
) -> list[Row]:
    if data.test is None:
        raise FedAvgError("`compare` needs test data, and this dataset has none.")
    train(data, model, config, path)
    data, filled = defaults.filled_in(data, config)
    recipe, test = Recipe.of(filled), personal.test_by_client(data)
    with seeded(config.seed):
        built = build_task_model(model, data.spec, recipe.task)
    solo, places = (
        _Solo(recipe.client_update(built), data, filled),
        {n: k for k, n in enumerate(data.train.client_ids)},
    )
    if strangers := [name for name in test.client_ids if name not in places]:
        _LOGGER.warning("%d test clients have no training data, and are left out.", len(strangers))
        test = test.subset([k for k, name in enumerate(test.client_ids) if name in places])
    scored = dataclasses.replace(
        data, test=test, config=dataclasses.replace(data.config, partition="natural")
    )
    pooled = solo.train(data.train.pooled(), 0)
    with contextlib.closing(Evaluator(built, test, usable_cores())) as evaluator:
        found = {
            "federated": evaluate(path, scored, model, config),
            "pooled": client_scores.by_client(evaluator, lambda _: pooled),
            "alone": client_scores.by_client(
                evaluator, lambda name: solo.train(data.train, places[name])
            ),
        }
    return [
        {"setting": setting, "client": row["client"], "seed": config.seed, **row}
        for setting, scores in found.items()
        for row in scores.rows
    ]


def _shown(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The mean and the deviation over seeds, for all and for the largest clients."""
    sizes = table[table["client"] != ALL].groupby("client")["examples"].sum()
    names = [*sorted(sizes.nlargest(_MOST_SHOWN).index), ALL]
    values = table[metric].astype(float).groupby([table["client"], table["setting"]])
    return values.agg(["mean", "std"]).fillna({"std": 0}).unstack().loc[names]


def markdown(table: pd.DataFrame, metric: str) -> str:
    lines = [[f"test {metric}", *SETTINGS]]
    for name, row in _shown(table, metric).iterrows():
        pairs = ((row["mean", one], row["std", one]) for one in SETTINGS)
        cells = (
            "-" if np.isnan(m) else f"{format_value(metric, m)} ± {format_value(metric, s)}"
            for m, s in pairs
        )
        lines.append([str(name).replace("|", "\\|"), *cells])
    return markdown_table(lines)


def _plot(table: pd.DataFrame, metric: str, path: Path) -> None:
    shown = _shown(table, metric)
    figure = Figure(figsize=(6.5, 1.4 + 0.5 * len(shown)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(shown))
    for shift, setting, marker in zip((-0.22, 0, 0.22), SETTINGS, "osD", strict=True):
        axes.errorbar(
            shown["mean", setting],
            places + shift,
            xerr=shown["std", setting],
            fmt=marker,
            label=setting,
        )
    axes.set_yticks(places, [name[:30] for name in shown.index], parse_math=False)
    axes.set(xlabel=f"Test {metric}, mean ± deviation over seeds", ylim=(len(shown) - 0.5, -0.5))
    if is_percentage(metric):
        axes.xaxis.set_major_formatter(PercentFormatter(1.0))
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=150)


def compare(
    data: FederatedData | DataConfig,
    model: ModelSource,
    config: TrainConfig,
    seeds: Sequence[int],
    output_dir: str | os.PathLike[str],
) -> pd.DataFrame:
    """Returns the rows of comparison.csv. A `DataConfig` is split anew with each seed."""
    folder, rows = Path(output_dir), list[Row]()
    if not seeds or not config.rounds or config.algorithm == "sgd" or config.has_target:
        raise FedAvgError(
            "`compare` needs --seeds and --rounds, without a target or --algorithm=sgd."
        )
    require_new_models(model, folder)
    with run_folder.exclusive(folder):
        for seed in seeds:
            own = data
            if isinstance(data, DataConfig):
                settings = dataclasses.replace(data, seed=seed)
                own = (load_quietly(settings) if rows else None) or load_data(settings)
            assert isinstance(own, FederatedData)
            rows += _one_seed(
                own, model, dataclasses.replace(config, seed=seed), folder / f"seed={seed}"
            )
            _LOGGER.info("Seed %d is done.", seed)
        client_scores.write_records(folder / "comparison.csv", rows)
        table = pd.DataFrame(rows)
        metric = config.goal(table.columns).metric
        with atomic_path(folder / "comparison.md") as partial:
            partial.write_text(markdown(table, metric), "utf-8")
        _plot(table, metric, folder / "comparison.png")
    return table
