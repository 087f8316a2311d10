"""Turns what --model names into a Keras model, of Keras 3 or of Keras 2."""

import contextlib
import dataclasses
import functools
import gc
import json
import logging
import os
import random
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import h5py
import numpy as np
import tensorflow as tf

from tff_fedavg.config import parts
from tff_fedavg.core import keras_versions
from tff_fedavg.core.internals import lambdas
from tff_fedavg.core.internals.keras_2 import files as keras_2_files
from tff_fedavg.core.keras_versions import DEFAULT_IS_KERAS_3
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.models import adapters, frozen, image_layers, padding, tabular, user_code
from tff_fedavg.models.embedded_columns import built_for
from tff_fedavg.models.paper import MODELS
from tff_fedavg.tasks import target_units
from tff_fedavg.tasks.compiled import Compiled
from tff_fedavg.tasks.compiled_outputs import WrongWidthError
from tff_fedavg.tasks.logits import Judge
from tff_fedavg.tasks.regression import Regression
from tff_fedavg.tasks.task import Task
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import DataSpec

Builder = Callable[[tuple[int, ...], int], tf.keras.Model]
ModelSource: TypeAlias = str | os.PathLike[str] | Builder | tf.keras.Model
Checked = TypeVar("Checked", bound=PureModel)
_LOGGER = logging.getLogger(__name__)


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds Keras's initialisers, and gives the caller's own generators back afterwards."""
    with _generators_kept():
        for keras in keras_versions.loaded():
            keras.utils.set_random_seed(seed)
        try:
            yield
        finally:
            tf.random.set_seed(None)


def _load_keras_2() -> ModuleType:
    with _generators_kept():  # The first weights must not depend on whether it was loaded before.
        return keras_versions.keras_2()


def papers_default(source: ModelSource, spec: DataSpec) -> ModelSource:
    """For text the default is linear, over the words' embeddings (Joulin et al., 2017)."""
    columns = (spec.preprocessing or {}).get("columns", ())
    has_text = any(column["kind"] == "text" for column in columns)
    if source is not parts.USUAL_MODEL:
        return source
    if len(spec.label_shape) == 2 and spec.targets == "classes":
        return "fcn"
    return "linear" if has_text or spec.encoder else "2nn"


def is_built_in(source: ModelSource) -> bool:
    return isinstance(source, str) and (source in MODELS or source in tabular.MODELS)


def is_saved_model(source: ModelSource) -> bool:
    return (
        isinstance(source, str | os.PathLike) and not is_built_in(source) and Path(source).exists()
    )


def _function_in_file(source: ModelSource) -> tuple[Path, str] | None:
    return parts.in_file(os.fspath(source)) if isinstance(source, str | os.PathLike) else None


def build_task_model(
    source: ModelSource,
    spec: DataSpec,
    task: Task | None = None,
    *,
    keras_2: bool = False,
    judge: Judge | None = None,
    initial_weights: str | os.PathLike[str] | None = None,
) -> TaskModel:
    """`keras_2` is for a run that began on it. It applies to the paper's models and to files."""
    source = papers_default(source, spec)
    if _function_in_file(source) or is_saved_model(source):
        gc.collect()  # Copies that were built only to be looked at hold their weights in cycles.
    try:
        model = _task_model(source, spec, task, keras_2, judge)
    except WrongWidthError:
        if spec.num_classes == 1 or spec.targets == "classes" or is_built(source):
            raise
        model = _task_model(source, dataclasses.replace(spec, num_classes=1), task, keras_2, judge)
    if initial_weights:
        _load_weights(model, Path(initial_weights).expanduser())
    adapters.revive(model)
    # The caller's own object must end up predicting in the targets' units, so it gains no layer.
    may_scale = isinstance(task, Regression) and not hasattr(source, "get_weights")
    if (
        may_scale
        and spec.target_mean
        and (is_built_in(source) or target_units.ends_in_new_linear_layers(model))
    ):
        scaled = TaskModel(target_units.appended_to(model), spec, task)
        scaled.own_steps = model.own_steps
        return scaled
    return model


def _load_weights(model: PureModel, path: Path) -> None:
    with reading(path, "weights that fit this model"):
        model.keras_model.load_weights(os.fspath(path.resolve(strict=True)))
    model.hold(model.variables)  # The frozen ones have changed too.


def is_built(source: ModelSource) -> bool:
    """Whether the model's shapes are fixed already, whatever the data."""
    return hasattr(source, "get_weights") or is_saved_model(source)


def _task_model(
    source: ModelSource, spec: DataSpec, task: Task | None, keras_2: bool, judge: Judge | None
) -> TaskModel:
    def with_task(model: Any) -> TaskModel:
        model = padding.masked(model, spec) if spec.is_padded else model
        return TaskModel(model, spec, task, judge)

    if place := _function_in_file(source):
        return _from_file(*place, spec, keras_2, with_task)
    if keras_2 and DEFAULT_IS_KERAS_3 and isinstance(source, str) and source in MODELS:
        return with_task(built_for(spec, functools.partial(MODELS[source], keras=_load_keras_2())))
    return with_task(build_model(source, spec, isinstance(task, Compiled)))


def build_model(source: ModelSource, spec: DataSpec, compiled: bool = False) -> tf.keras.Model:
    if not isinstance(source, str | os.PathLike):
        is_model = hasattr(source, "get_weights") or not callable(source)
        return source if is_model else built_for(spec, source)
    name = os.fspath(source)
    if name in tabular.MODELS:
        return tabular.MODELS[name](spec)
    if name in MODELS and spec.inputs and not spec.is_embedded:
        raise FedAvgError(
            f"--model={name} takes one input, and the data has several. Give FILE.py:FUNCTION."
        )
    if name in MODELS:
        return built_for(spec, MODELS[name])
    if place := _function_in_file(name):
        return _from_file(*place, spec, False, lambda model: PureModel(model, spec)).keras_model
    if name.endswith(".py"):
        raise FedAvgError(f"Name the function too: --model={name}:FUNCTION.")
    if is_saved_model(name):
        return load_saved_model(name, compiled=compiled)
    raise FedAvgError(
        f"--model={name} is not one of {', '.join(MODELS | tabular.MODELS)}, a saved Keras model, "
        "or FILE.py:FUNCTION."
    )


def _from_file(
    path: Path, function: str, spec: DataSpec, keras_2: bool, check: Callable[[Any], Checked]
) -> Checked:
    """Nothing in a file says which Keras it is for, so Keras 2 gets what Keras 3 fails on."""

    def build(on_keras_2: bool) -> Checked:
        if on_keras_2:
            _load_keras_2()
        with user_code.imported(path, function, on_keras_2=on_keras_2) as builder:
            model = built_for(spec, builder)
        return check(model)

    if keras_2 and DEFAULT_IS_KERAS_3:
        return build(on_keras_2=True)
    try:
        with _generators_kept():
            return build(on_keras_2=False)
    except FedAvgError as error:
        first = error
    if isinstance(first, WrongWidthError) or not DEFAULT_IS_KERAS_3:
        raise first
    try:
        model = build(on_keras_2=True)
    except FedAvgError as second:
        if isinstance(second, WrongWidthError):
            raise
        if str(second) == str(first):
            raise first from first.__cause__
        raise FedAvgError(f"With Keras 3: {first}\nWith Keras 2: {second}") from first
    _LOGGER.info("%s runs on Keras 2, since on Keras 3 it fails. %s", path.name, first)
    return model


def load_saved_model(
    path: str | os.PathLike[str], *, trusted: bool = True, compiled: bool = False
) -> tf.keras.Model:
    """Loads a file with the Keras that saved it. A `trusted` one's Lambda layers run their code."""
    with reading(path, "a Keras model (one with custom code needs FILE.py:FUNCTION)"):
        version = _keras_version(Path(path))
        is_old = version.startswith(("1.", "2."))
        keras = keras_versions.keras_2() if is_old else keras_versions.keras_3()
        image_layers.layers_for(keras)
        load = keras_2_files.load_model if is_old else keras.models.load_model
        with lambdas.only_this_pythons(keras):
            model = load(os.fspath(path), compile=compiled, safe_mode=not trusted)
        frozen.restore_from(Path(path), model)
        return model


def was_saved_compiled(path: Path) -> bool:
    """Without loading the loss, which may be code that is not at hand."""
    with reading(path, "a Keras model"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                compilation = json.loads(archive.read("config.json")).get("compile_config")
            return bool(compilation and compilation.get("loss"))
        if path.is_dir():
            files = [path / "keras_metadata.pb", path / "config.json"]
            return any(re.search(rb'"loss": [^n]', f.read_bytes()) for f in files if f.is_file())
        with h5py.File(path) as file:
            return "training_config" in file.attrs


def _keras_version(path: Path) -> str:
    if (path / "metadata.json").is_file():  # Keras 3 can save without zipping.
        return str(json.loads((path / "metadata.json").read_bytes())["keras_version"])
    if path.is_dir():
        if (path / "saved_model.pb").exists() and not (path / "keras_metadata.pb").exists():
            raise FedAvgError(
                f"{path} was exported for inference, and has no Keras layers to train. "
                "Save the model as a .keras file."
            )
        return "2."
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            version = file.attrs.get("keras_version", "2.")
        return version.decode() if isinstance(version, bytes) else str(version)
    with zipfile.ZipFile(path) as archive:
        return str(json.loads(archive.read("metadata.json"))["keras_version"])
