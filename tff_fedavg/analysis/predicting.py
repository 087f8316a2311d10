"""`predict`: a run's predictions for new rows, in the user's terms."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.config import TrainConfig
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.data import for_model
from tff_fedavg.export.inference import outputs_of
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.runtimes import front_cache
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.training import exporting
from tflite_client.errors import FedAvgError
from tflite_client.examples import as_features
from tflite_client.predictions import as_probabilities, in_users_terms

_CHUNK_SIZE = 250
_LOGGER = logging.getLogger(__name__)


def own_weights(folder: Path, update: ClientUpdate, client: str, number: int | None) -> np.ndarray:
    """The run's weights, with the client's local layers if the run has any."""
    if not update.local:
        return update.model.get_weights()
    if (weights := exporting.personal_weights(folder, update, client, number)) is None:
        raise FedAvgError(
            f"{folder} has --local_layers, but none of a client '{client}'. Name one that has "
            "trained, in the client column or with --client."
        )
    return weights


def predict(
    run_dir: str | os.PathLike[str],
    rows: Any,
    model: ModelSource | None = None,
    config: TrainConfig | None = None,
    *,
    client: str | None = None,
    round: int | str | None = None,
) -> pd.DataFrame:
    """A row of predictions for each of `rows`, in order.

    `rows` is a path, or for a model of a table a DataFrame: the run's preprocessing is applied to
    these. An array counts as prepared. `model`, `config` and `round` are as for `export_run`, and
    `client` says whose local layers to use for every row.
    """
    folder = Path(run_dir)
    loaded, record = exporting.load_run(folder, model, config, round=round)
    recipe = exporting.recipe_of(folder, record, config)
    update, spec, kind = recipe.client_update(loaded), loaded.spec, loaded.task.output_kind
    if client is not None and not update.local:
        raise FedAvgError(f"{folder} has no --local_layers, so its clients all share one model.")
    if recipe.config.finetune_epochs:
        _LOGGER.warning("These predictions are without fine-tuning, which needs a client's data.")
    x, _, owners, files, kept, _, places = for_model.read_examples(rows, spec, labelled=False)
    if not len(x):
        raise FedAvgError("There are no examples to predict for.")
    specs = [tf.TensorSpec([loaded.layout.size]), loaded.example_specs(None)[0]]
    function = GraphFunction.trace(
        lambda w, x: [outputs_of(loaded, loaded.layout.split(w), x)], specs
    )
    run = GraphRunner(function, usable_cores(), fuse=True)
    names = np.array(
        owners if owners and update.local and not client else [client or ""] * len(x), object
    )
    size = front_cache.CHUNK_SIZE if spec.encoder else _CHUNK_SIZE
    order, parts = np.argsort(names, kind="stable"), []
    for name in np.unique(names):
        weights = own_weights(folder, update, name, record["round"])
        own = np.flatnonzero(names == name)
        chunks = np.split(own, range(size, len(own), size))
        parts += [run(weights, as_features(x[chunk]))[0] for chunk in chunks]
    outputs = np.concatenate(parts)[np.argsort(order)]
    columns = in_users_terms(as_probabilities(outputs, kind), kind, spec, x)
    index = rows.index if isinstance(rows, pd.DataFrame) else None
    index = index if index is None or kept is None else index[kept]
    return pd.DataFrame({**columns, **places, **({"file": files} if files else {})}, index)
