"""Keras and dp-accounting load SciPy, Matplotlib and scikit-learn for functions that few runs call.

That is a third of the time to round 1. These loaders put it off until such a function is used.
"""

import builtins
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

Execute = Callable[[ModuleType], None]
_SLOW_MODULES = (
    *(f"scipy.{name}" for name in ("fft", "io.wavfile", "optimize", "signal", "special", "stats")),
    "matplotlib.patches",
    "matplotlib.pyplot",
)


class _Later:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # As `inspect` asks of everything.
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


def _import(name: str, scope: Any, local: Any, names: Sequence[str] | None, level: int) -> Any:
    if name in _SLOW_MODULES and name.startswith("scipy.") and not names:
        name = "scipy"  # It imports its own parts on first use.
    wanted = [f"{name}.{one}" for one in names] if names else [name]
    is_slow = not level and all(one in _SLOW_MODULES for one in wanted)
    if is_slow and importlib.util.find_spec(name.partition(".")[0]):
        return SimpleNamespace(**{one.rpartition(".")[2]: _Later(one) for one in wanted})
    return builtins.__import__(name, scope, local, names or (), level)


def _load_without_slow_modules(execute: Execute, module: ModuleType) -> None:
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    execute(module)


def _load_on_first_use(execute: Execute, module: ModuleType) -> None:
    def load() -> dict[str, Any]:
        del vars(module)["__getattr__"], vars(module)["__dir__"]
        execute(module)
        return vars(module)

    def missing(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            load()
        return object.__getattribute__(module, name)

    vars(module).update(__getattr__=missing, __dir__=load)


_WITH_SLOW_IMPORTS = """
    dp_accounting.gaussian_mechanism dp_accounting.mechanism_calibration
    dp_accounting.pld.accountant dp_accounting.pld.common
    dp_accounting.pld.pld_pmf dp_accounting.pld.privacy_loss_distribution
    dp_accounting.pld.privacy_loss_mechanism dp_accounting.rdp.rdp_privacy_accountant
    keras.src.utils.audio_dataset_utils keras.src.visualization.plot_bounding_box_gallery
    keras.src.visualization.plot_image_gallery
"""
LOADERS = {
    **dict.fromkeys(_WITH_SLOW_IMPORTS.split(), _load_without_slow_modules),
    "keras.wrappers": _load_on_first_use,
    "keras._tf_keras.keras.wrappers": _load_on_first_use,
}
