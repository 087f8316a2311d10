"""Each window's own level and size, so that one model serves any scale (Kim et al., 2022)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core.pure_model import PureModel
from tflite_client.examples import DataSpec

NAME = "forecaster"
"""Of the default model's last layer. Its errors count in each window's own unit."""
_SHARE_OF_THE_LEVEL, _LEAST = 0.01, 1e-5


def has_own_units(model: PureModel) -> bool:
    return any(layer.name == NAME for layer in model.layers)


def past_of(x: Any, spec: DataSpec) -> Any:
    """The targets at each step, as scaled for the model."""
    return x[:, :, -spec.num_classes :]


def unit_of(past: Any, spec: DataSpec) -> Any:
    """For each target: its deviation within the window, and a little more for one that is flat."""
    ops = tf.keras.ops
    zero = np.float32(-np.array(spec.target_mean or 0) / np.array(spec.target_scale or 1))
    middle = ops.mean(past, 1, keepdims=True)
    level = (middle[:, 0] - zero) * _SHARE_OF_THE_LEVEL
    return ops.sqrt(ops.mean(ops.square(past - middle), 1) + ops.square(level) + _LEAST**2)
