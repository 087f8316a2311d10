"""Makes TFF importable on today's Python and TensorFlow, and TensorFlow's import quiet.

`install` only adds a finder, so importing the package stays quick.
"""

import contextlib
import functools
import gc
import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from tff_fedavg.imports.deferred import LOADERS, Execute
from tflite_client.errors import FedAvgError, first_line
from tflite_client.native_logs import quiet_stderr

TFF_VERSION = "0.87.0"
BUNDLED = Path(__file__).parents[1] / "_bundled"
"""Where setup.py puts TFF and tensorflow-privacy. An installed copy comes first."""

_TFF = "tensorflow_federated"
_NEED_KERAS_2 = (
    "learning",
    "simulation.baselines",
    "simulation.iterative_process_compositions",
    "simulation.models",
)
_NEED_OTHER_LIBRARIES = (
    "aggregators.encoded",
    "analytics",
    "core.environments.jax",
    "learning.programs.vizier_program_logic",
)


class UnavailableError(FedAvgError, AttributeError):
    """Also an AttributeError, since pickle and inspect look for names in every module."""


class _Unavailable:
    """Stands for a name that TFF re-exports from a part that did not load."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise UnavailableError(self._message)

    __getattr__ = __call__


def _make_stand_in(module: ModuleType, reason: str) -> None:
    part = module.__name__.replace(f"{_TFF}.python", "tff")
    stand_in = _Unavailable(f"{part} cannot load here: {reason}.")

    def missing(name: str) -> Any:
        is_loading = _TFF in sys.modules and not hasattr(sys.modules[_TFF], "Computation")
        return stand_in if is_loading and not name.startswith("_") else stand_in()

    vars(module).update(__getattr__=missing, __path__=[])


def _load_if_it_can(execute: Execute, module: ModuleType) -> None:
    try:
        execute(module)
    except Exception as error:  # A library that is absent, or too new for TFF.
        _make_stand_in(module, first_line(error))


def _load_on_keras_2(execute: Execute, module: ModuleType) -> None:
    if hasattr(importlib.import_module("tensorflow").keras, "StatelessScope"):
        _make_stand_in(module, "it needs Keras 2, which TF_USE_LEGACY_KERAS=1 selects")
    else:
        _load_if_it_can(execute, module)


def _load_privacy_queries(execute: Execute, module: ModuleType) -> None:
    """tensorflow-privacy's top level needs Estimator. TFF uses only its queries, which do not."""
    try:
        execute(module)
    except ImportError as error:
        _make_top_level_of_queries(module, first_line(error))


def _make_top_level_of_queries(module: ModuleType, reason: str) -> None:
    package = importlib.import_module(f"{module.__name__}.privacy.dp_query")
    for found in pkgutil.iter_modules(package.__path__):
        if found.name.endswith(("_query", "_aggregation")):
            with contextlib.suppress(ImportError):  # Some need tensorflow-probability.
                queries = importlib.import_module(f"{package.__name__}.{found.name}")
                setattr(module, found.name, queries)
                vars(module).update({k: v for k, v in vars(queries).items() if k.endswith("Query")})

    def missing(name: str) -> NoReturn:
        raise UnavailableError(f"{module.__name__}.{name} cannot load here: {reason}.")

    vars(module)["__getattr__"] = missing


def _load_without_default_context(execute: Execute, module: ModuleType) -> None:
    """TFF's import looks for its executor's worker, which our copy lacks. That call is skipped."""
    execute(module)
    if BUNDLED in Path(module.__file__ or "").parents:
        name = "set_sync_local_cpp_execution_context"
        setattr(module, name, functools.partial(setattr, module, name, getattr(module, name)))


def _load_without_collecting(execute: Execute, module: ModuleType) -> None:
    """A large library makes many objects and no garbage, so sweeps only take time."""
    was_on = gc.isenabled()
    if gc.get_freeze_count():  # It is quick then, and what is frozen is never freed.
        gc.collect()
    gc.disable()
    try:
        execute(module)
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


def _load_quietly(execute: Execute, module: ModuleType) -> None:
    is_silenced = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"
    with quiet_stderr() if is_silenced else contextlib.nullcontext():
        _load_without_collecting(execute, module)


_LOADERS = {
    **LOADERS,
    "tensorflow": _load_quietly,
    **dict.fromkeys(("keras", _TFF), _load_without_collecting),
    "tensorflow_privacy": _load_privacy_queries,
    f"{_TFF}.python.core.backends.native": _load_without_default_context,
    **{f"{_TFF}.python.{part}": _load_on_keras_2 for part in _NEED_KERAS_2},
    **{f"{_TFF}.python.{part}": _load_if_it_can for part in _NEED_OTHER_LIBRARIES},
}


def installed_tff_version() -> str | None:
    try:
        return importlib.metadata.version("tensorflow-federated")
    except importlib.metadata.PackageNotFoundError:
        return None


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name == _TFF and installed_tff_version() != TFF_VERSION:
            path = [str(BUNDLED)]
        elif name == "tensorflow_privacy":
            path = [*sys.path, str(BUNDLED)]
        elif name not in _LOADERS:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.loader and name in _LOADERS:
            spec.loader.exec_module = functools.partial(_LOADERS[name], spec.loader.exec_module)
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
