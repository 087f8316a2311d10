"""Before a run starts: what would be misread or ignored is refused, or said."""

import logging
from pathlib import Path

import numpy as np

from tff_fedavg.config import TrainConfig, parts
from tff_fedavg.core.internals import compiling
from tff_fedavg.data import targets
from tff_fedavg.data.population import ArrayPopulation, FederatedData, Population
from tff_fedavg.models import compiled_loss, loading, pretrained
from tff_fedavg.run_folder import run_config
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.compiled import Compiled
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError
from tflite_client.fields import EXACT_LIMIT
from tflite_client.windows import Windows

_MOST_EMPTY_CLASSES = 1000
_REMEDY = "For a quantity give --task=regression. If they are classes, give --targets=classes."
_LOGGER = logging.getLogger(__name__)


def check_labels(data: FederatedData, source: loading.ModelSource) -> None:
    """Whether the classes are classes. Call it before a model is built with an output for each."""
    spec, train = data.spec, data.train
    is_stated = data.config.targets is not None
    if spec.targets != "classes" or spec.label_shape or not isinstance(train, ArrayPopulation):
        return
    try:
        values = (
            np.char.replace(spec.class_names, ",", ".").astype(float) if spec.class_names else None
        )
    except ValueError:
        return
    y = train.y[train.rows]
    labels, used = y if values is None else values[y.astype(np.intp)], len(np.unique(y))
    empty = 0 if spec.class_names else int(y.max()) + 1 - used
    if not is_stated and (labels != labels.round()).any() and targets.is_quantity(labels):
        raise FedAvgError(f"The labels are {used:,} different numbers with fractions. {_REMEDY}")
    gaps = f"The labels run up to {y.max():,}, but only {used:,} of those classes occur"
    if empty > max(_MOST_EMPTY_CLASSES, 10 * used) and not (is_stated or loading.is_built(source)):
        raise FedAvgError(
            f"{gaps}. Number the classes from 0, or save them as text. For a quantity give "
            "--task=regression. To have an output for each all the same, give --targets=classes."
        )
    # Numbered classes may have a few gaps, as where a sample lacks the rarest.
    is_rare = np.unique(labels, return_counts=True)[1] == 1
    is_numbering = labels.min() in (0, 1) and labels.max() < 2 * used and is_rare.mean() <= 0.5
    if not (is_stated or is_numbering or loading.is_built(source)) and targets.is_quantity(labels):
        raise FedAvgError(f"The labels are {used:,} different numbers. {_REMEDY}")
    if not is_stated and empty > used:
        _LOGGER.warning("%s. The model has an output for each.", gaps)


def check_model(
    source: loading.ModelSource, model: TaskModel, config: TrainConfig, folder: Path | None = None
) -> None:
    """A run that its `folder` holds already goes on as it began."""
    if not run_config.stored_in(folder):
        compiled_loss.refuse_own_steps(model)
    if model.spec.encoder and pretrained.NAME not in (layer.name for layer in model.layers):
        raise FedAvgError(
            "A pretrained encoder goes under a model that is built for its outputs. Give no "
            "--model, or FILE.py:FUNCTION."
        )
    was_compiled = compiling.compilation_of(model.keras_model) or (
        loading.is_saved_model(source) and loading.was_saved_compiled(Path(str(source)))
    )
    if was_compiled:
        _LOGGER.info(
            "The loss is that of --task=%s. In place of the compiled optimiser, clients follow "
            "--client_optimizer and --learning_rate.",
            parts.name_of(config.task),
        )
    if isinstance(model.task, Classification) and model.spec.num_classes == 2:
        names = model.spec.class_names or ("0", "1")
        _LOGGER.info(
            "Precision and recall are of the class '%s'.", config.positive_class or names[1]
        )


def _check_ids(x: np.ndarray, model: TaskModel) -> None:
    """Ids that were rounded or scaled on the way would still index something."""
    embeddings = [a for a in model.layers if isinstance(a, model.keras.layers.Embedding)]
    first = model.keras_model.weights[0]
    starts_with_one = any(first is w for layer in embeddings for w in layer.weights)
    whole = {name for name, dtype in model.inputs.dtypes.items() if dtype.is_integer}
    for field in model.spec.inputs or ():
        if field.name in whole and field.dtype == "uint8":
            raise FedAvgError(
                f"uint8 features are divided by 255, so save x.{field.name} as int32."
            )
    if model.spec.inputs:
        return
    if (whole or starts_with_one) and x.dtype == np.uint8:
        raise FedAvgError("uint8 features are divided by 255, so save token ids as int32.")
    if whole and (x != x.round()).any():
        raise FedAvgError(
            "The model takes whole numbers, but the features have fractions. For a table, give "
            "--nostandardise."
        )
    if whole and x.size and np.abs(x).max() > EXACT_LIMIT:
        raise FedAvgError("Ids above 2**24 stay exact only in an input by name, such as x.id.")


def check_examples(population: Population, model: TaskModel) -> None:
    """All of them where they are in memory, else the first client's."""
    is_held = isinstance(population, ArrayPopulation)
    x, y = (population.x, population.y) if is_held else population.examples(0)  # type: ignore[attr-defined]
    if not isinstance(x, Windows):
        _check_ids(x[:, :-1] if model.spec.is_weighted else x, model)
    if isinstance(model.task, Compiled):
        model.task.check_labels(y)


def check_data(data: FederatedData, model: TaskModel, config: TrainConfig) -> None:
    for population in filter(None, (data.train, data.test)):
        check_examples(population, model)
    if config.is_private and config.dp_delta * len(data.train) >= 1:
        _LOGGER.warning("--dp_delta should be well below one over the number of clients.")
    if (
        config.is_private
        and data.test
        and not config.is_personal
        and getattr(data.test, "x", 0) is getattr(data.train, "x", 1)
    ):
        _LOGGER.warning(
            "The test examples are taken from the clients. Epsilon does not cover the scores on "
            "them. For a release, give a --test_dataset, or --test_fraction=0."
        )
    if config.is_private and config.local_layers:
        _LOGGER.info(
            "clients.sqlite stands for the devices' own storage. Epsilon does not cover it, so "
            "leave it out of anything that you release."
        )
