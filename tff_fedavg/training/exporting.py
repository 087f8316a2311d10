"""From a run's folder to a bundle."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.assembly import CLIENT_PARTS, Recipe, describe_parts
from tff_fedavg.config import TrainConfig
from tff_fedavg.config.training import ClientSettings
from tff_fedavg.core import keras_versions
from tff_fedavg.evaluation.personalisation import with_local_layers
from tff_fedavg.export import ExportReport, export_update, reusing
from tff_fedavg.models import adapters, frozen, identity, pretrained
from tff_fedavg.models.loading import build_task_model, load_saved_model, seeded
from tff_fedavg.run_folder import frozen_weights, history, migrations, results, run_config
from tff_fedavg.run_folder.folder import MODEL_FILE, STATES_FILE
from tff_fedavg.tasks.compiled import Compiled
from tff_fedavg.tasks.task import Task
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.client_states import ClientStates
from tflite_client.errors import FedAvgError, first_line, reading
from tflite_client.examples import DataSpec

CHUNK_SIZE = 32
"""A bundle's batch size where B is infinite. The device adds gradients up over such chunks."""
_LOGGER = logging.getLogger(__name__)


def recipe_of(folder: Path, record: dict[str, Any], config: TrainConfig | None) -> Recipe:
    """The client's side of the run. Parts that were objects must come from `config`."""
    stored, own = record["train"], record.get("parts", {})
    chosen = {name: stored[name] for name in CLIENT_PARTS if name in stored}
    for name in own.keys() & chosen.keys():
        chosen[name] = own[name]["source"] if config is None else getattr(config, name)
        if chosen[name] is None:
            raise FedAvgError(
                f"The {name} of {folder} was a Python object. Give `export_run` the run's `config`."
            )
    names = ["seed", "rounds", *(field.name for field in dataclasses.fields(ClientSettings))]
    settings = {name: stored[name] for name in names if name in stored}
    settings["batch_size"] = float("inf") if stored["batch_size"] == "inf" else stored["batch_size"]
    if settings.get("learning_rate_schedule", "").startswith("own "):
        settings["learning_rate_schedule"] = config.learning_rate_schedule if config else "constant"
    recipe = Recipe.of(TrainConfig(**settings | chosen))
    found = {name: part["fingerprint"] for name, part in describe_parts(recipe.config).items()}
    for name in own.keys() & chosen.keys():
        if found.get(name) != own[name]["fingerprint"]:
            raise FedAvgError(f"The code of --{name} is not what {folder} was trained with.")
    return recipe


def _saved_model(folder: Path, record: dict[str, Any], spec: DataSpec, task: Task) -> TaskModel:
    model = load_saved_model(
        results.architecture_file(folder), trusted=False, compiled=isinstance(task, Compiled)
    )
    pretrained.adapt_within(model, spec)
    return TaskModel(model, spec, task, migrations.judge_of(record))


def _architecture(
    folder: Path, record: dict[str, Any], spec: DataSpec, model: Any, task: Task
) -> TaskModel:
    if model is None:
        try:
            return _saved_model(folder, record, spec, task)
        except FedAvgError:  # It is built in, or has code of its own.
            if (model := record["model"]["source"]) is None:
                raise
    version = run_config.keras_version(record)
    built = build_task_model(
        model, spec, task, keras_2=version == 2, judge=migrations.judge_of(record)
    )
    if keras_versions.version_of(built.keras_model) != version:  # Weights may be in another order.
        with contextlib.suppress(FedAvgError):
            saved = _saved_model(folder, record, spec, task)
            if identity.compute_alike(saved, built):
                return built
        raise FedAvgError(f"{folder} was trained on Keras {version}. Build the model with that.")
    return built


def load_run(
    run_dir: str | os.PathLike[str],
    model: Any = None,
    config: TrainConfig | None = None,
    *,
    round: int | str | None = None,
) -> tuple[TaskModel, dict[str, Any]]:
    """A run's model after a round, by default its last, and its settings.

    `model` overrides the saved one. The settings gain `round`, the round's number.
    """
    folder = Path(run_dir)
    record = run_config.read(folder)
    with reading(folder / run_config.FILE_NAME, "a run's settings"):
        spec = DataSpec.from_json(record["data_spec"], record.get("preprocessing"))
    task = recipe_of(folder, record, config).task
    checkpoint = history.load(folder, record, round)
    record["round"] = checkpoint and len(checkpoint.history)
    if checkpoint is None and (model is not None or not (folder / MODEL_FILE).exists()):
        raise FedAvgError(f"{folder} has no checkpoint.")
    if checkpoint is None:
        return _saved_model(folder, record, spec, task), record
    loaded, weights = _architecture(folder, record, spec, model, task), checkpoint.state.weights
    if record["model"].get("frozen_apart"):
        frozen_weights.restore(folder, loaded)
    else:
        loaded = loaded.holding_frozen()
    if loaded.layout.size != weights.size:
        raise FedAvgError(
            f"The model has {loaded.layout.size:,} weights, but {folder} has {weights.size:,}."
        )
    loaded.set_weights(weights)
    with seeded(record["train"]["seed"]):
        adapters.revive(loaded)
    if record["format_version"] < 3 and 0 in (past := history.History(folder)).rounds:
        first, last = (past.state(number).weights for number in (0, past.rounds[-1]))
        loaded = migrations.with_frozen_variables(loaded, record, first, last).holding_frozen()
    return loaded, record


def personal_weights(
    folder: Path, update: ClientUpdate, client: str, number: int | None
) -> np.ndarray | None:
    """The model's weights with the client's local layers, or None if it has trained none."""
    if not update.local:
        raise FedAvgError(f"{folder} has no --local_layers, so its clients all share one model.")
    if not (folder / STATES_FILE).is_file():
        raise FedAvgError(f"{folder} lacks its {STATES_FILE}, which holds the local layers.")
    with contextlib.closing(ClientStates(folder / STATES_FILE)) as states:
        _, kept = states.get(client, states.rounds if number is None else number)
    return with_local_layers(update, update.model.get_weights(), kept) if kept else None


def export_run(
    run_dir: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    batch_size: int | None = None,
    model: Any = None,
    config: TrainConfig | None = None,
    *,
    client: str | None = None,
    inference: bool = False,
    quantize: bool = False,
    round: int | str | None = None,
    frozen_bits: int | None = None,
    keras: bool = False,
) -> ExportReport:
    """Exports a run's model: its latest, or that of `round`, a number or "best".

    The batch size defaults to the run's B.

    Give `model` where Keras cannot load the run's own, as with custom layers made in a notebook,
    and `config` where the task, the algorithm or the client optimiser was an object. With
    `client`, the bundle has that client's local layers. `inference` adds a plain model, and
    `keras` adds model.keras. `frozen_bits=8` rounds frozen weights that the run did not.
    """
    loaded, record = load_run(run_dir, model, config, round=round)
    if frozen_bits == 8:
        frozen.round_to_8_bits(loaded)
    if batch_size is None:
        run_batch_size = record["train"]["batch_size"]
        batch_size = CHUNK_SIZE if run_batch_size == "inf" else run_batch_size
    update = recipe_of(Path(run_dir), record, config).client_update(loaded)
    update = dataclasses.replace(update, proximal_mu=0.0)  # A device adds that term itself.
    if client is not None:
        if (weights := personal_weights(Path(run_dir), update, client, record["round"])) is None:
            raise FedAvgError(f"{run_dir} holds no local layers of a client '{client}'.")
        loaded.set_weights(weights)
    elif update.local:
        _LOGGER.warning("The --local_layers are untrained. For a client's own, give --client.")
    cache = reusing.folder_for(Path(run_dir))
    report = export_update(
        update, output_dir, batch_size, inference=inference, quantize=quantize, cache=cache
    )
    if keras:
        try:
            results.save_model(loaded.keras_model, Path(output_dir, MODEL_FILE))
        except results.UNSAVABLE as error:
            raise FedAvgError(f"Keras cannot save this model: {first_line(error)}") from error
    return report
