"""`compare`: federated training beside pooled data, and beside each client on its own."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from tff_fedavg.analysis import baselines, comparison_files, verdict
from tff_fedavg.analysis.solo import Solo
from tff_fedavg.analysis.sweeps import require_new_models
from tff_fedavg.analysis.verdict import ALONE, FEDERATED, POOLED, UNSEEN
from tff_fedavg.config import DataConfig, TrainConfig, rules
from tff_fedavg.config.goals import usual_metric
from tff_fedavg.config.parts import USUAL_MODEL
from tff_fedavg.data.loading import load_data, load_quietly
from tff_fedavg.data.population import GIVEN, FederatedData, Split
from tff_fedavg.evaluation import client_scores, personalisation
from tff_fedavg.evaluation.client_scores import Row
from tff_fedavg.evaluation.evaluator import Evaluator, Piece, added
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.run_folder import locking, run_config
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.tasks.gradients import Batch
from tff_fedavg.tasks.sums import sums_of_outputs
from tff_fedavg.training import defaults
from tff_fedavg.training.loop import Simulation, evaluator_for, simulated
from tflite_client.errors import FedAvgError, quietly
from tflite_client.files import atomic_path
from tflite_client.wire import metric_reports

Pieces = Iterable[tuple[int, list[Piece]]]
_MOST_FOLDS = 4
_LOGGER = logging.getLogger(__name__)


def _tested_by_client(data: FederatedData) -> FederatedData:
    """With test examples for clients that train, and for no others."""
    test, known = personalisation.test_by_client(data), set(data.train.client_ids)
    units = data.split.units if test is data.test else None
    if not all(is_known := [name in known for name in test.client_ids]):
        strangers = is_known.count(False)
        _LOGGER.warning("%d test clients have no training data, and are left out.", strangers)
        units = None if units is None else units[np.repeat(is_known, test.sizes)]
        test = test.subset(np.flatnonzero(is_known).tolist())
    config = dataclasses.replace(data.config, partition="natural")
    return dataclasses.replace(
        data, test=test, config=config, split=data.split._replace(units=units)
    )


def _trained(opened: Simulation) -> np.ndarray:
    while opened.run.goes_on():
        opened.next_round()
    return opened.run.state.weights


def _without_each(
    data: FederatedData, model: ModelSource, config: TrainConfig
) -> dict[str, np.ndarray]:
    """For each client, the weights of a federation that lacks it and a few others."""
    count, found = len(data.train), dict[str, np.ndarray]()
    folds = np.random.RandomState([config.seed, 6]).permutation(count) % _MOST_FOLDS
    config = dataclasses.replace(config, finetune_epochs=0, population=None)
    flags = dataclasses.replace(data.config, partition="natural", validation_fraction=0.0)
    for fold in np.unique(folds):
        others = data.train.subset(np.flatnonzero(folds != fold).tolist())
        rest = FederatedData(others, None, data.spec, config=flags, split=Split())
        with (
            quietly(),
            tempfile.TemporaryDirectory() as folder,
            simulated(rest, model, config, folder) as opened,
        ):
            names = itertools.compress(data.train.client_ids, folds == fold)
            found |= dict.fromkeys(names, _trained(opened))
    return found


def _by_scikit_learn(kind: str, data: FederatedData, evaluator: Evaluator, seed: int) -> Pieces:
    predict = baselines.fit(kind, *data.train.pooled().examples(0), data.spec, seed)
    test = evaluator.test.in_memory()
    outputs = predict(test.x[test.rows]).astype(np.float32)
    for client in np.flatnonzero(test.sizes).tolist():
        places = np.arange(test.starts[client], test.starts[client + 1])
        x, y = test.examples(client)
        counts = np.sign(x[:, -1]) if data.spec.is_weighted else np.ones(len(y), np.float32)
        batch = Batch(*map(tf.constant, (np.asarray(x), y, counts)))
        rows, whole = sums_of_outputs(evaluator.model.task, tf.constant(outputs[places]), batch)
        each = {name: np.asarray(one, np.float64) for name, one in rows.items()}
        yield client, [Piece.of(places, each, whole)]


def _others(
    data: FederatedData,
    raw: FederatedData,
    model: ModelSource,
    opened: Simulation,
    evaluator: Evaluator,
) -> Iterator[tuple[str, Pieces]]:
    config, scored = opened.run.config, evaluator.pieces_by_client
    solo = Solo(opened.update, data, config)
    places = {name: place for place, name in enumerate(data.train.client_ids)}
    pooled = solo.train(data.train.pooled(), 0)
    yield POOLED, scored(lambda _: pooled)
    yield ALONE, scored(lambda name: solo.train(data.train, places[name]))
    has_rows = data.spec.preprocessing or (data.spec.encoder and data.spec.inputs)
    if has_rows and config.task in ("classification", "regression", "multilabel"):
        for kind in (baselines.LINEAR, baselines.BOOSTING):
            yield kind, _by_scikit_learn(kind, data, evaluator, config.seed)
    if len(data.train) > 1 and not config.local_layers:
        try:
            yield UNSEEN, scored(_without_each(raw, model, config).__getitem__)
        except FedAvgError as error:
            _LOGGER.warning("There is no score for clients that take no part. %s", error)


def _scored(evaluator: Evaluator, each: Pieces) -> tuple[list[Row], np.ndarray]:
    statistics = np.zeros((evaluator.test.num_examples, len(metric_reports.STATISTICS)))

    def sums() -> Iterator:
        for place, pieces in each:
            for piece in pieces:
                statistics[piece.places] = piece.statistics
            yield place, functools.reduce(added, (piece.sums for piece in pieces))

    return client_scores.of_sums(evaluator, sums()).rows, statistics


def _one_seed(
    data: FederatedData, model: ModelSource, config: TrainConfig, path: Path
) -> tuple[list[Row], verdict.Trial]:
    rules.check(command="compare", data=data.config, has_test_data=data.test is not None)
    with simulated(data, model, config, path) as opened:
        raw, run = defaults.for_privacy(data, config), opened.run
        data = _tested_by_client(opened.examples)
        assert data.test
        start = opened.update.model.get_weights()
        weights = _trained(opened)
        opened.finish()
        opened.update.model.set_weights(start)
        own = evaluator_for(opened.update, data, run.config, run.folder.states)
        assert own
        with contextlib.closing(own):
            each = own.pieces_by_client(own.own_weights(weights, len(run.history)))
            found = {FEDERATED: _scored(own, each)}
    model = defaults.model_of(model, run.folder.record["defaults"])
    with contextlib.closing(Evaluator(opened.update.model, data.test, usable_cores())) as plain:
        found |= {
            name: _scored(plain, each) for name, each in _others(data, raw, model, opened, plain)
        }
    rows = [
        {"setting": setting, "client": row["client"], "seed": config.seed, **row}
        for setting, (scores, _) in found.items()
        for row in scores
    ]
    clients = np.repeat(np.array(data.test.client_ids, object), data.test.sizes)
    units = np.arange(len(clients)) if data.split.units is None else data.split.units
    statistics = {setting: one for setting, (_, one) in found.items()}
    return rows, verdict.Trial(clients, units, statistics)


def compare(
    data: FederatedData | DataConfig,
    model: ModelSource | None,
    config: TrainConfig,
    seeds: Sequence[int],
    output_dir: str | os.PathLike[str],
) -> pd.DataFrame:
    """Returns the rows of comparison.csv, with the verdict as `attrs["verdict"]`.

    A `DataConfig` is split anew with each seed. A `model` of None is the default for the data.
    """
    model = USUAL_MODEL if model is None else model
    folder, rows, trials = Path(output_dir), list[Row](), list[verdict.Trial]()
    rules.check(train=config, command="compare")
    if not seeds:
        raise FedAvgError("`compare` needs --seeds.")
    require_new_models(model, folder)
    with locking.exclusive(folder):
        for seed in seeds:
            own, path = data, folder / f"seed={seed}"
            if isinstance(data, DataConfig):
                stored = run_config.stored_in(path)
                flags = defaults.with_stored_split(dataclasses.replace(data, seed=seed), stored)
                own = (load_quietly(flags) if rows else None) or load_data(flags)
            assert isinstance(own, FederatedData)
            own = defaults.within_clients(own, "a comparison")
            found, trial = _one_seed(own, model, dataclasses.replace(config, seed=seed), path)
            rows, trials = rows + found, [*trials, trial]
            _LOGGER.info("Seed %d is done.", seed)
        client_scores.write_records(folder / "comparison.csv", rows)
        assert isinstance(own, FederatedData)
        table, split = pd.DataFrame(rows), own.split
        is_redrawn = isinstance(data, DataConfig) and split.by not in (GIVEN, "time")
        overlap = own.config.test_fraction if is_redrawn else 1.0
        metric, usual = config.goal(table.columns).metric, usual_metric(table.columns)
        table.attrs["verdict"] = words = verdict.describe(trials, usual, overlap, split.question)
        with atomic_path(folder / "comparison.md") as partial:
            partial.write_text(f"{comparison_files.markdown(table, metric)}\n{words}", "utf-8")
        comparison_files.plot(table, metric, folder / "comparison.png")
    return table
