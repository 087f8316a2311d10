"""Opens run folders of format versions 1 and 2, whose results must stay as they were."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.core import keras_versions
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data import schemas
from tff_fedavg.models import frozen, identity
from tff_fedavg.tasks import logits
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError

Record = dict[str, Any]


def judge_of(record: Record) -> logits.Judge:
    """What the run took its model's outputs for."""

    def judge(model: PureModel, output: int) -> bool:
        if known := record["model"].get("gives_probabilities"):
            return bool(known[output])
        # It is not on record, and outputs that were NaN on inputs below 1 passed for probabilities.
        sample = model.sample_outputs
        sample = list(sample.values())[output] if isinstance(sample, dict) else sample
        if record["train"].get("task") != "compiled" and not np.isfinite(sample).any():
            return True
        with contextlib.suppress(FedAvgError):
            return logits.gives_probabilities(model, output)
        return False

    return judge


def with_frozen_variables(
    model: TaskModel, record: Record, first: np.ndarray, last: np.ndarray
) -> TaskModel:
    """Its file does not say which were frozen. They never moved, and the fingerprint tells."""
    pairs = list(zip(*map(model.layout.unflatten, (first, last)), strict=True))
    still = [index for index in model.trainable if np.array_equal(*pairs[index])]
    if not (still and keras_versions.is_keras_3(model.keras_model)):
        return model
    moved = [index for index in model.trainable if index not in still]
    if record["model"]["fingerprint"] not in identity.fingerprints(model, moved):
        return model
    frozen.freeze(model.variables, still)
    return TaskModel(model.keras_model, model.spec, model.task, judge_of(record))


def state_like(state: ServerState, like: ServerState, record: Record) -> ServerState:
    """SCAFFOLD's c was a plain mean: that of clients with one example each, until they return."""
    is_scaffold = record["train"]["algorithm"] == "scaffold"
    if is_scaffold and state.broadcast.size == like.broadcast.size - 1:
        return state.with_broadcast(np.append(state.broadcast, state.broadcast[-1]))
    return state


def data_config(config: DataConfig, folder: Path, record: Record) -> DataConfig:
    """A run's weights fit its table as it was read when the run began."""
    table = record.get("preprocessing")
    if table and not table.get("checks_values") and not config.schema:
        return dataclasses.replace(config, schema=folder / schemas.FILE_NAME)
    return config
