"""Settings that follow from the model or the data. They are resolved once, and stored filled in."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tff_fedavg.assembly import part_of
from tff_fedavg.config import DataConfig, ServeConfig, TrainConfig
from tff_fedavg.config.parts import USUAL_MODEL, USUAL_TASK
from tff_fedavg.config.settings import is_open
from tff_fedavg.data import holding_out
from tff_fedavg.data.loading import load_data, load_quietly
from tff_fedavg.data.population import FederatedData, Population
from tff_fedavg.export.bundling import spec_of, with_outputs_of
from tff_fedavg.models import compiled_loss, hub, loading
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.privacy.budget import Budget
from tff_fedavg.run_folder import migrations, results, run_config
from tff_fedavg.tasks import class_weights
from tff_fedavg.training import table_recipe
from tflite_client import survival
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec

Folder = str | os.PathLike[str] | None
Config = TypeVar("Config", TrainConfig, ServeConfig)
_SOME_WIDTH = 16
_FEW_CLIENTS = 20
"""Of fewer, the paper's C picks only one."""
_LOGGER = logging.getLogger(__name__)


def _task_is_open(config: TrainConfig, output_dir: Folder) -> bool:
    """A run goes on with the task that it began with, whatever its model was compiled with."""
    stored = run_config.stored_in(output_dir)
    is_kept = stored and stored["train"].get("task", USUAL_TASK) == "classification"
    return config.task is USUAL_TASK and not is_kept


def _spec_to_try(data: DataConfig) -> tuple[DataSpec | None, bool]:
    """One that the model can be built for, and whether the labels can be read as classes.

    Of all formats, only a table's and an .npz file's labels may be something else.
    """
    if data.label_column or data.schema:
        return DataSpec((_SOME_WIDTH,), 2), True
    if Path(data.dataset).suffix.lower() != ".npz":
        return None, True
    as_classes = load_quietly(data)
    found = as_classes or load_quietly(dataclasses.replace(data, targets="any"))
    return found.spec if found else None, bool(as_classes)


def _wants_its_own_targets(source: ModelSource, data: DataConfig, shapes: DataSpec | None) -> bool:
    """Whether the model was compiled with a loss that does not take classes."""
    spec, has_classes = (shapes, shapes.num_classes > 1) if shapes else _spec_to_try(data)
    if not (spec or loading.is_saved_model(source)):
        return False
    if (model := compiled_loss.compiled_model(source, spec or DataSpec((1,), 2))) is None:
        return False
    with contextlib.suppress(FedAvgError):
        spec = spec_of(model)
    return bool(spec and not (has_classes and compiled_loss.takes_classes(model, spec)))


def for_reading(
    data: DataConfig,
    config: TrainConfig,
    model: ModelSource,
    output_dir: Folder,
    shapes: DataSpec | None = None,
) -> DataConfig:
    """Labels are read as the task needs them, and a resumed run's table as it was at first."""
    if not (data.targets or data.event_column) and config.task != "classification":
        data = dataclasses.replace(data, targets=part_of(config, "task").targets)
    is_unknown = (
        not (data.targets or data.event_column)
        and model is not USUAL_MODEL
        and _task_is_open(config, output_dir)
    )
    if is_unknown and _wants_its_own_targets(model, data, shapes):
        data = dataclasses.replace(data, targets="any")
    if not (output_dir and (stored := run_config.stored_in(output_dir))):
        return data
    for flag in ("text_encoder", "image_encoder"):  # It needs no network, whatever is cached.
        is_same = getattr(data, flag) and getattr(data, flag) == stored["data"].get(flag)
        if is_same and results.architecture_file(Path(output_dir)).exists():
            hub.find_in_run(str(getattr(data, flag)), Path(output_dir))
    if data.label_column and data.dataset != DataConfig.dataset:
        data = migrations.data_config(data, Path(output_dir), stored)
    return with_stored_split(data, stored)


def with_stored_split(data: DataConfig, stored: dict[str, Any] | None) -> DataConfig:
    if not stored or data.split_by != "auto" or data.group_column or data.time_column:
        return data
    return dataclasses.replace(data, split_by=stored["data"].get("split_by", "auto"))


def within_clients(data: FederatedData, purpose: str) -> FederatedData:
    """Read again, if whole clients were held out unasked, where each needs test rows of its own."""
    if data.split.by != "client" or data.config.split_by != "auto":
        return data
    if not Path(data.config.dataset).expanduser().exists():
        raise FedAvgError(f"Whole clients are held out. For {purpose}, give split_by='rows'.")
    _LOGGER.info("For %s, each client needs test rows of its own. Reading again.", purpose)
    return load_data(dataclasses.replace(data.config, split_by="rows", num_clients=None))


def for_few_clients(config: TrainConfig, clients: int) -> dict[str, Any]:
    is_few = 1 < clients < _FEW_CLIENTS and config.algorithm != "sgd"
    return {"client_fraction": 1.0} if is_few and is_open(config.client_fraction) else {}


def for_optimizer(config: TrainConfig) -> dict[str, Any]:
    """Keras's rate for Adam, which SGD's would make diverge."""
    is_adam = config.client_optimizer == "adam" and is_open(config.learning_rate)
    return {"learning_rate": 0.001} if is_adam else {}


def for_many_users(config: TrainConfig, users: int) -> dict[str, Any]:
    """A δ of one over their number would allow publishing one user's data outright."""
    is_loose = config.is_private and is_open(config.dp_delta) and config.dp_delta * users >= 1
    return {"dp_delta": float(f"1e-{len(str(users))}")} if is_loose else {}


def with_defaults(config: Config, values: Mapping[str, Any]) -> Config:
    """Of the `values`, those for settings that nobody gave."""
    taken = {name: one for name, one in values.items() if is_open(getattr(config, name, ""))}
    return dataclasses.replace(config, **taken)


def model_of(model: ModelSource, values: Mapping[str, Any]) -> ModelSource:
    return values.get("model", model) if model is USUAL_MODEL else model


def announce(values: Mapping[str, Any], *configs: TrainConfig | ServeConfig) -> None:
    """Call it before they are filled in."""
    shown = [
        f"--{name}={value}"
        for name, value in values.items()
        if name == "model" or any(is_open(getattr(config, name, "")) for config in configs)
    ]
    if shown:
        start = "With no model, algorithm or optimiser named, this data gets"
        _LOGGER.info("%s %s.", start if "model" in values else "This run gets", " ".join(shown))


def for_simulation(
    model: ModelSource, config: TrainConfig, data: FederatedData, output_dir: Folder
) -> tuple[ModelSource, TrainConfig, dict[str, Any]]:
    """With the defaults that suit the data, and those. A stored run keeps its own."""
    clients = len(data.train)
    if stored := run_config.stored_in(output_dir):
        values = stored.get("defaults", {})
    elif table_recipe.applies(model, config, data.spec):
        values = table_recipe.for_simulation(config, data.spec, clients)
    else:
        values = for_few_clients(config, clients) | for_optimizer(config)
    if not stored:
        values |= for_many_users(config, clients)
    announce(values, config)
    return model_of(model, values), with_defaults(config, values), values


def spec_without_data(
    model: ModelSource, data: DataConfig, shapes: DataSpec | None, has_dataset: int
) -> DataSpec | None:
    """The examples' form from --input_shape and --num_classes, or else a saved model's own."""
    targets = data.targets
    if shapes and targets in (None, "classes", "one_hot") and shapes.num_classes < 2:
        raise FedAvgError("--num_classes must be 2 or more.")
    if shapes:
        built = loading.build_model(model, shapes, targets == "any")
        return with_outputs_of(built, shapes, targets)
    if loading.is_saved_model(model) and not has_dataset:
        return spec_of(loading.load_saved_model(str(model), compiled=targets == "any"), targets)
    return None


def resolved(
    config: TrainConfig,
    model: ModelSource,
    spec: DataSpec,
    output_dir: Folder = None,
    counted: Population | None = None,
    budget: Budget | None = None,
    clients: int | None = None,
    **changes: Any,
) -> TrainConfig:
    """`counted` has the labels that balance classes. Only a simulation knows its `clients`."""
    if _task_is_open(config, output_dir):
        changes["task"] = compiled_loss.task_for(model, spec)
    if config.algorithm == "scaffold":
        changes["population"] = config.population or clients
    if config.class_weights == "balanced" and counted is not None:
        labels = np.concatenate([counted.labels(client) for client in range(len(counted))])
        changes["class_weights"] = class_weights.balanced(labels, spec)
        _LOGGER.info("The class weights are %s.", changes["class_weights"][:200])
    noise = (budget or Budget()).noise(config)
    return dataclasses.replace(config, dp_noise_multiplier=noise, **changes)


def for_privacy(data: FederatedData, config: TrainConfig) -> FederatedData:
    """Under DP, nothing about one client's training may depend on another's data."""
    if not config.is_private:
        return data
    data = holding_out.held_out_by_each(data)
    if not data.spec.target_mean or data.config.schema or config.public_start:
        return data
    _LOGGER.warning(
        "The targets' mean and deviation are not private, so they are not used. Scale the "
        "targets to about unit size by public constants."
    )
    unknown: dict[str, Any] = {"target_mean": None, "target_scale": None}
    table = data.spec.preprocessing
    table = table and {key: value for key, value in table.items() if key not in unknown}
    times = data.spec.survival_times and survival.interval_ends(1, 1)
    spec = dataclasses.replace(data.spec, preprocessing=table, survival_times=times, **unknown)
    return dataclasses.replace(data, spec=spec)
