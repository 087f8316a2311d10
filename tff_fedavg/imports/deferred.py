"""TensorFlow, Keras and dp-accounting load other libraries for functions that few runs call.

That is over a third of the time to round 1. These loaders put it off until such a function is used.
"""

import builtins
import functools
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

Execute = Callable[[ModuleType], None]
_SLOW = (
    *(f"scipy.{name}" for name in ("fft", "io.wavfile", "optimize", "signal", "special", "stats")),
    *("scipy.sparse.issparse", "scipy.stats.norm", "matplotlib.patches", "matplotlib.pyplot"),
    *("pandas", "pandas.DataFrame", "pandas.Series", "requests"),
)
_resolve = functools.cache(pkgutil.resolve_name)


class _Later:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # As `inspect` asks of everything.
            raise AttributeError(attribute)
        name = f"{self._name}.{attribute}"
        return _Later(name) if name in _SLOW else _resolve(name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return _resolve(self._name)(*arguments, **options)

    def __instancecheck__(self, instance: object) -> bool:
        is_loaded = self._name.partition(".")[0] in sys.modules
        return is_loaded and isinstance(instance, _resolve(self._name))


def _import(name: str, scope: Any, local: Any, names: Sequence[str] | None, level: int) -> Any:
    wanted, top = [f"{name}.{one}" for one in names] if names else [name], name.partition(".")[0]
    if not level and all(one in _SLOW for one in wanted) and importlib.util.find_spec(top):
        return _Later(name if names else top)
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
    keras.src.visualization.plot_image_gallery keras.src.callbacks.remote_monitor
    keras.src.trainers.data_adapters.array_slicing tensorflow.python.keras.callbacks
    tensorflow.python.keras.engine.training_arrays_v1 tensorflow.python.keras.engine.training_v1
    tensorflow.python.distribute.failure_handling.failure_handling_util
"""
LOADERS = {
    **dict.fromkeys(_WITH_SLOW_IMPORTS.split(), _load_without_slow_modules),
    "keras.wrappers": _load_on_first_use,
    "keras._tf_keras.keras.wrappers": _load_on_first_use,
}
