"""The workloads' models in Keras. The table's is not built in, so it stands for a user's own."""

import tensorflow as tf

from tff_fedavg.models.paper import MODELS

from .workload import TABLE_UNITS


def build(name: str, input_shape: tuple[int, ...], classes: int) -> tf.keras.Model:
    if name in MODELS:
        return MODELS[name](input_shape, classes)
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [layers.Input(input_shape), layers.Dense(TABLE_UNITS, "relu"), layers.Dense(classes)]
    )
