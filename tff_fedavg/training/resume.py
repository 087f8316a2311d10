"""Opens a run for `train` and `serve` alike: its model, its folder and its clients' states."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.assembly import Recipe, describe_parts
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.data.population import Population
from tff_fedavg.models import frozen, identity
from tff_fedavg.models.loading import (
    ModelSource,
    build_task_model,
    load_saved_model,
    papers_default,
    seeded,
)
from tff_fedavg.run_folder import frozen_weights, results, run_config
from tff_fedavg.run_folder.folder import STATES_FILE, locked
from tff_fedavg.tasks import logits
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.client_states import ClientStates
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec

Record = dict[str, Any]
_LOGGER = logging.getLogger(__name__)


class Opened(NamedTuple):
    model: TaskModel
    record: Record
    path: Path


def _runs_in(folders: Iterable[Path]) -> Iterator[tuple[Path, Record]]:
    for folder in folders:
        with contextlib.suppress(FedAvgError):
            yield folder, run_config.read(folder)


def _runs_but_for_the_model(new: Opened, is_default: bool) -> Iterator[tuple[Path, Record]]:
    """Runs that the command would resume, but for the model's fingerprint."""
    folders = [new.path]
    if is_default and not new.path.exists():  # The default name ends in a hash of the fingerprint.
        folders = sorted(new.path.parent.glob(new.path.name.rpartition("-")[0] + "-*"))
    for folder, stored in _runs_in(folders):
        if run_config.differences(stored, new.record) == {run_config.MODEL_DIFFERS}:
            yield folder, stored


def _with_model(record: Record, **facts: Any) -> Record:
    return record | {"model": record["model"] | facts}


def judge_on(population: Population | None) -> logits.Judge:
    largest = population and (lambda: population.examples(int(population.sizes.argmax()))[0])
    return functools.partial(logits.gives_probabilities, examples=largest or None)


def find_run(
    recipe: Recipe,
    source: ModelSource,
    spec: DataSpec,
    describe: Callable[..., Record],
    output_dir: str | os.PathLike[str] | None,
    same_start: bool = False,
    examples: Population | None = None,
) -> Opened:
    """Builds the model. A run that began on Keras 2 stays on it, if `source` can be built there.

    `describe` is `run_config.describe`, with all but the model and the parts filled in.
    `examples` show what the model's outputs are, where its structure does not.
    """
    source, judge = papers_default(source, spec), judge_on(examples)
    first = recipe.config.initial_weights

    def build(keras_2: bool) -> Opened:
        with seeded(recipe.config.seed):
            model = build_task_model(
                source, spec, recipe.task, keras_2=keras_2, judge=judge, initial_weights=first
            )
        description = identity.describe(source, model, same_start, bool(first))
        record = describe(model=description, parts=describe_parts(recipe.config))
        path = run_config.default_folder(record) if output_dir is None else Path(output_dir)
        return Opened(model, record, path)

    new = build(keras_2=False)
    if run_config.keras_version(new.record) == 2:
        return new
    for folder, stored in _runs_but_for_the_model(new, output_dir is None):
        record = _with_model(new.record, fingerprint=stored["model"]["fingerprint"])
        if stored["model"]["fingerprint"] == new.record["model"]["other_fingerprint"]:
            return Opened(new.model, record, folder)
        if run_config.keras_version(stored) != 2:
            continue
        with contextlib.suppress(FedAvgError):
            if isinstance(source, str | os.PathLike):
                old = build(keras_2=True)
                if not run_config.differences(stored, old.record):
                    return old._replace(path=folder)
            elif identity.compute_alike(
                PureModel(load_saved_model(results.architecture_file(folder), trusted=False), spec),
                new.model,
            ):
                return Opened(new.model, _with_model(record, keras=2), folder)
    return new


def _goes_on_with(stored: Record, record: Record) -> bool:
    """Another target alone asks for other noise, and so for a run of its own."""
    old, new = stored["train"], record["train"]
    alike = run_config.with_settings(record, dp_noise_multiplier=old["dp_noise_multiplier"])
    obstacles = run_config.differences(stored, alike) - {run_config.MODEL_DIFFERS}
    if obstacles or not old["dp_target_epsilon"]:
        return False
    is_extended = (
        new["dp_target_epsilon"] > old["dp_target_epsilon"] and new["rounds"] > old["rounds"]
    )
    return bool(new["dp_target_epsilon"] == old["dp_target_epsilon"] or is_extended)


def find_private_run(
    recipe: Recipe, find: Callable[[Recipe], Opened], has_own_noise: bool, is_default: bool
) -> tuple[Recipe, Opened]:
    """`find` is `find_run`. A run keeps the noise that it found for its target, and its budget.

    That noise follows from --rounds, so more rounds would otherwise look like another run.
    """
    _, record, path = opened = find(recipe)
    if not recipe.config.is_private:
        return recipe, opened
    is_new = is_default and not path.exists()
    on_this_dataset = path.parent.glob(path.name.partition("-")[0] + "-*")
    runs = {
        folder: stored
        for folder, stored in _runs_in(sorted(on_this_dataset) if is_new else [path])
        if stored["train"]["dp_noise_multiplier"] is not None
    }
    target = recipe.config.dp_target_epsilon
    for folder in sorted(runs, key=lambda one: runs[one]["train"]["dp_target_epsilon"] != target):
        noise = runs[folder]["train"]["dp_noise_multiplier"]
        if noise == recipe.config.dp_noise_multiplier or has_own_noise:
            continue
        if folder == path or _goes_on_with(runs[folder], record):
            config = dataclasses.replace(recipe.config, dp_noise_multiplier=noise)
            if (found := find(kept := dataclasses.replace(recipe, config=config))).path == folder:
                return kept, found
    if is_new and runs:
        _LOGGER.warning(
            "These settings begin a new run, with a new privacy budget. For each user it adds to "
            "what was spent on the same data in %s.",
            ", ".join(map(str, runs)),
        )
    return recipe, opened


def with_frozen_weights(opened: Opened, bits: int | None) -> Opened:
    """A run goes on with its own. A new one rounds them, if it is to."""
    model, record, path = opened
    if not model.frozen:
        return opened
    if (stored := run_config.stored_in(path)) is None:
        if frozen.bits_for(model, bits) == 8:
            frozen.round_to_8_bits(model)
    elif not stored["model"].get("frozen_apart"):
        return Opened(model.holding_frozen(), _with_model(record, frozen_apart=0), path)
    elif not run_config.differences(stored, record):  # Else the folder is refused.
        frozen_weights.restore(path, model)
    return opened


@contextlib.contextmanager
def holding(opened: Opened, update: ClientUpdate) -> Iterator[ClientStates | None]:
    """Locks the folder, and opens what clients keep, if they keep anything."""
    with locked(opened.path, opened.record):
        if not run_config.stored_in(opened.path):
            frozen_weights.save(opened.path, opened.model)
        if not update.exchange.sizes:
            yield None
            return
        with contextlib.closing(ClientStates(opened.path / STATES_FILE)) as states:
            yield states
