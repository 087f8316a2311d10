"""A Keras model for a table's raw rows, with the preprocessing as its first layers."""

import numpy as np
import tensorflow as tf

from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.export.inference import RawNumbers


def for_raw_rows(model: PureModel) -> tf.keras.Model | None:
    """Only for numbers, with NaN for a missing one. Keras cannot read other cells as we do."""
    if (raw := RawNumbers.of(model.spec)) is None:
        return None
    keras, layers = model.keras, model.keras.layers
    ops = getattr(keras, "ops", None)
    is_nan, where, cast, take = (
        (ops.isnan, ops.where, ops.cast, ops.take)
        if ops
        else (tf.math.is_nan, tf.where, tf.cast, tf.gather)
    )
    rows = keras.Input((len(raw.fill),), name="raw_rows")
    is_missing = is_nan(rows)
    marks = cast(is_missing, "float32")
    filled = layers.Add()(
        [where(is_missing, 0.0, rows), layers.Rescaling(raw.fill.tolist())(marks)]
    )
    centred = layers.Rescaling(1.0, (-raw.centre).tolist())(filled)
    scaled = layers.Rescaling((1 / raw.scale).tolist())(centred)
    x = take(layers.Concatenate()([scaled, marks]), np.array(raw.order, np.int32), axis=1)
    return keras.Model(rows, model.keras_model(layers.Reshape(model.inputs.shapes["x"])(x)))
