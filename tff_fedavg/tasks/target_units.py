"""A last layer from unit size to the targets' own, so that one rate suits targets of any size.

It is part of the Keras model, so every saved or exported model predicts in the user's units.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core import ports
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks.logits import source_of

_NAME = "target_units"


def ends_in_new_linear_layers(model: PureModel) -> bool:
    """An activation, a layer of the user's own for this, or training has set the units already."""
    function = model.traced(training=False)
    weights = function.inputs[1:]
    zeros = {weights[i].op for i in model.trainable if not np.any(model.variables[i].numpy())}
    return all(
        last.type in ("BiasAdd", "AddV2") and source_of(last.inputs[1]) in zeros
        for last in map(source_of, function.outputs)
    )


def _by_output(model: PureModel, values: Any) -> dict[str, Any]:
    spec, sample = model.spec, model.sample_outputs
    if (len(values) == 1 or model.has_masked_outputs) and not isinstance(sample, dict):
        return {"": float(np.mean(values))}  # A step's place says nothing about its units.
    row = np.broadcast_to(values, (1, *spec.label_shape))
    if not isinstance(sample, dict):
        return {"": row.reshape(sample.shape[1:]).tolist()}
    parts = ports.split(tf.constant(row), spec.outputs or ())
    return {k: v.numpy().reshape(sample[k].shape[1:]).tolist() for k, v in parts.items()}


def appended_to(model: PureModel) -> tf.keras.Model:
    keras, inner, spec = model.keras, model.keras_model, model.spec
    if declared := ports.declared_inputs(inner):
        inputs = inner.input if len(declared) > 1 or spec.inputs else inner.inputs[0]
    else:
        whole = {field.name for field in spec.inputs or () if field.dtype == "int64"}
        inputs = {
            name: keras.Input(shape, name=name, dtype="int64" if name in whole else None)
            for name, shape in model.inputs.shapes.items()
        }
        inputs = inputs if spec.inputs else inputs["x"]
    has_graph = declared and len(inner.outputs) == 1
    outputs = ports.named_outputs(inner, inner.outputs[0] if has_graph else inner(inputs))
    means, scales = _by_output(model, spec.target_mean), _by_output(model, spec.target_scale)
    rescaled = {
        name: keras.layers.Rescaling(scales[name], means[name], name=f"{_NAME}_{place}")(
            outputs[name] if name else outputs
        )
        for place, name in enumerate(means)
    }
    return keras.Model(inputs, rescaled.get("", rescaled))


def scale_of(model: PureModel) -> np.ndarray | None:
    """Read from the model, since it may have been saved and loaded again."""
    layers = {layer.name: layer for layer in model.layers if layer.name.startswith(_NAME)}
    if not layers:
        return None
    scales = [np.ravel(layers[f"{_NAME}_{place}"].scale) for place in range(len(layers))]
    return np.concatenate(scales).astype(np.float32)
