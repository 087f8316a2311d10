"""`evaluate`: a run's metrics for each client, on its own test data or on other rows."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from tff_fedavg.analysis.predicting import own_weights
from tff_fedavg.config import DataConfig, TrainConfig
from tff_fedavg.data import for_model, holding_out
from tff_fedavg.data.loading import load_quietly
from tff_fedavg.data.population import ArrayPopulation, FederatedData
from tff_fedavg.evaluation import client_scores
from tff_fedavg.evaluation.client_scores import Scores
from tff_fedavg.evaluation.evaluator import Evaluator
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.run_folder import history, migrations, run_config
from tff_fedavg.run_folder.folder import STATES_FILE
from tff_fedavg.runtimes import front_cache
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.training import checks, exporting
from tff_fedavg.training.loop import evaluator_for
from tflite_client.client_states import ClientStates
from tflite_client.datasets import Source
from tflite_client.errors import FedAvgError

_LOGGER = logging.getLogger(__name__)


def _training_data(folder: Path, record: dict[str, Any], given: Any) -> FederatedData | None:
    """The run's own data, from where it was or from `given`, if that is what it is."""
    if isinstance(given, FederatedData):
        is_private = record["train"]["dp_noise_multiplier"] is not None
        is_redrawn = is_private and record["format_version"] > 2
        return holding_out.held_out_by_each(given) if is_redrawn else given
    if record["serve"] or not (given is None or isinstance(given, str | os.PathLike)):
        return None
    names = {field.name for field in dataclasses.fields(DataConfig)}
    stored = {name: value for name, value in record["data"].items() if name in names}
    stored["dataset"] = given or stored["dataset"]
    data = load_quietly(migrations.data_config(DataConfig(**stored), folder, record))
    if record["data_fingerprint"] is None:  # Under DP there is none to compare.
        if data and record["format_version"] > 2:
            data = holding_out.held_out_by_each(data)
        return data if given is None else None
    return data if data and data.fingerprint == record["data_fingerprint"] else None


def evaluate(
    run_dir: str | os.PathLike[str],
    rows: Any = None,
    model: ModelSource | None = None,
    config: TrainConfig | None = None,
    *,
    round: int | str | None = None,
) -> Scores:
    """Without `rows`, or with the run's own data, it scores the run's test examples.

    Other `rows` are labelled, and given as for `predict` or as `(x, y)`. All of them count.
    """
    folder = Path(run_dir)
    record = run_config.read(folder)
    latest = history.load(folder, record, round)
    number = len(latest.history) if latest else 0
    if rows is None and (stored := Scores.load(folder, number)):
        return stored
    loaded, _ = exporting.load_run(folder, model, config, round=latest and number)
    recipe = exporting.recipe_of(folder, record, config)
    update = recipe.client_update(loaded)
    data = _training_data(folder, record, Source.of(rows).content)
    if (data is None and rows is None) or (data and data.test is None):
        raise FedAvgError(
            f"{folder} has no test data, or it has moved or changed. Give --dataset: the run's own "
            "data, or other labelled rows."
        )
    if data and str(round).strip().lower() == history.BEST and not data.validation:
        _LOGGER.warning(
            "These examples chose round %d as the best, so they flatter it. For a fair score see "
            "`best` in summary.json, or give other rows as --dataset.",
            number,
        )
    with contextlib.ExitStack() as stack:
        if data is None:
            test = ArrayPopulation.of_examples(for_model.read_examples(rows, loaded.spec))
            checks.check_examples(test, loaded)
            _LOGGER.info("Scoring all %d examples, without fine-tuning.", test.num_examples)
            other = stack.enter_context(contextlib.closing(Evaluator(loaded, test, usable_cores())))
            return client_scores.by_client(
                other, lambda name: own_weights(folder, update, name, latest and number)
            )
        if data.spec != loaded.spec and isinstance(rows, FederatedData):
            raise FedAvgError("The data was prepared in another way than the run's. Give raw rows.")
        states, (update, data) = None, front_cache.behind_front(update, data)
        if update.local:
            states = stack.enter_context(contextlib.closing(ClientStates(folder / STATES_FILE)))
        evaluator = evaluator_for(update, data, recipe.config, states)
        assert evaluator
        stack.callback(evaluator.close)
        return client_scores.by_client(
            evaluator, evaluator.own_weights(loaded.get_weights(), number)
        )
