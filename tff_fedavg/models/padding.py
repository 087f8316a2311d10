"""Makes a model skip the zeros that pad its shorter sequences."""

from typing import Any

from tff_fedavg.core import keras_versions, ports
from tff_fedavg.core.internals import compiling
from tff_fedavg.core.pure_model import PureModel
from tflite_client.examples import DataSpec


def masked(model: Any, spec: DataSpec) -> Any:
    """The mask becomes part of the Keras model, so that the saved one has it too."""
    keras, layers = keras_versions.library_of(model), PureModel(model, spec).layers
    tables = [layer for layer in layers if isinstance(layer, keras.layers.Embedding)]
    if any(isinstance(one, keras.layers.Masking) for one in layers) or any(
        table.mask_zero for table in tables
    ):
        return model
    if tables:
        tables[0].mask_zero = tables[0].supports_masking = True
        return model
    if spec.inputs or len(spec.input_shape) < 2:
        return model
    steps = keras.Input(ports.Inputs(model, spec).shapes["x"])
    whole = keras.Model(steps, model(keras.layers.Masking()(steps)))
    compiling.compile_like(whole, model)
    return whole
