"""What a model says about its own training: a compiled loss is used, and an own step is refused."""

from pathlib import Path
from typing import Any

from tff_fedavg.core.internals import compiling
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.models import loading
from tff_fedavg.tasks import compiled_outputs
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError, quietly
from tflite_client.examples import DataSpec


def compiled_model(source: loading.ModelSource, spec: DataSpec) -> Any:
    """The model if it was compiled, else None. A function's faults show when the run calls it."""
    if loading.is_built_in(source):
        return None
    if loading.is_saved_model(source):
        if not loading.was_saved_compiled(Path(str(source))):
            return None
        try:
            model = loading.load_saved_model(str(source), compiled=True)
        except FedAvgError as error:
            raise FedAvgError(
                f"{error} To train without its compiled loss, give --task."
            ) from error
    else:
        try:
            with quietly(), loading.seeded(0):
                model = loading.build_model(source, spec)
        except FedAvgError:
            return None
    return model if compiling.compilation_of(model) else None


def takes_classes(model: Any, spec: DataSpec) -> bool:
    return compiled_outputs.is_for_classes(PureModel(model, spec))


def task_for(source: loading.ModelSource, spec: DataSpec) -> str:
    """Where no --task is given. Plain cross-entropy is `classification`, which is faster."""
    if spec.targets == "survival":
        return "survival"
    if (model := compiled_model(source, spec)) is None:
        return (
            "regression" if spec.preprocessing and spec.targets == "numbers" else "classification"
        )
    with loading.seeded(0):
        is_plain = compiled_outputs.is_plain_classifier(PureModel(model, spec))
    return "classification" if is_plain and spec.targets == "classes" else "compiled"


def refuse_own_steps(model: TaskModel) -> None:
    if model.own_steps:
        raise FedAvgError(
            f"The model has its own {model.own_steps[0]}, which clients cannot run. Put its loss "
            "in `compile`, `add_loss` or a --task, and any other change to the step in a "
            "--client_optimizer or an --algorithm. Then take the method out, or wrap the model as "
            "keras.Model(model.inputs, model.outputs)."
        )
