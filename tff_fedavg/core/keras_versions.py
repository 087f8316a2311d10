"""Keras 3 and Keras 2 side by side. Keras 2 is `tf_keras`."""

import importlib
import sys
from types import ModuleType
from typing import Any

import tensorflow as tf

from tflite_client.errors import FedAvgError

DEFAULT_IS_KERAS_3 = hasattr(tf.keras, "StatelessScope")
"""Whether `tf.keras`, which builds the paper's models, is Keras 3. TF_USE_LEGACY_KERAS says."""


def keras_2() -> ModuleType:
    """It takes seconds to load, so ask only for a model that needs it."""
    return importlib.import_module("tf_keras")


def keras_3() -> ModuleType:
    return importlib.import_module("keras")


def loaded() -> list[ModuleType]:
    found = (tf.keras, sys.modules.get("tf_keras"), keras_3())
    return list({keras.Model: keras for keras in found if keras}.values())


def is_keras_3(model: Any) -> bool:
    return hasattr(model, "stateless_call")


def library_of(model: Any) -> ModuleType:
    """The Keras that a model was made with."""
    for keras in loaded():
        if isinstance(model, keras.Model):
            if (backend := keras.backend.backend()) != "tensorflow":
                raise FedAvgError(f"Keras runs on {backend} here. Set KERAS_BACKEND=tensorflow.")
            return keras
    raise FedAvgError(f"Expected a tf.keras.Model, but got {type(model).__name__}.")


def version_of(model: Any) -> int:
    return 3 if is_keras_3(model) else 2
