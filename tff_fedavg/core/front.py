"""A model's frozen, deterministic front, whose outputs are computed once for each example."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs, keras_versions, ports
from tff_fedavg.core.internals import cutting, keras_3, lookups
from tff_fedavg.core.internals.tensorflow import inlined_functions
from tff_fedavg.core.noise import Noise
from tff_fedavg.core.pure_model import PureModel
from tflite_client.errors import FedAvgError, first_line
from tflite_client.fields import Field, width_of

Model = TypeVar("Model", bound=PureModel)
_LOGGER = logging.getLogger(__name__)


class Front(Generic[Model]):
    """Calling it turns rows of the whole model's `x` into rows of the `rest`'s."""

    def __init__(self, model: Model, cut: cutting.Cut) -> None:
        keras, spec = model.keras, model.spec
        self.whole, self._keras_model = model, keras.Model(cut.inputs, cut.features)
        self._layers = keras_3.layers_of(self._keras_model)
        self._constants = [model.constants[id(one)] for one in self._keras_model.weights]
        given = ports.input_fields(spec)
        marks = model.inputs.arranged({field.name: field.name for field in given})
        names = dict(zip(map(id, tf.nest.flatten(cut.inputs)), tf.nest.flatten(marks), strict=True))
        inputs = {f"frozen_{place}": tensor for place, tensor in enumerate(cut.features)}
        fields = [Field(name, tuple(tensor.shape[1:])) for name, tensor in inputs.items()]
        inputs |= {names[id(tensor)]: tensor for tensor in cut.passed}
        starts = np.cumsum([0, *(field.width for field in given)]).tolist()
        self._passed = [
            slice(start, start + field.width)
            for start, field in zip(starts, given, strict=False)
            if field.name in inputs
        ]
        fields += [field for field in given if field.name in inputs]
        for name, tensor in inputs.items():
            tensor.name = name
        rest = keras.Model(inputs, ports.named_outputs(model.keras_model, cut.outputs))
        self._passed += [slice(-1, None)] * spec.is_weighted
        own = dataclasses.replace(spec, input_shape=(width_of(fields),), inputs=tuple(fields))
        self.rest = model.on_inputs(rest, own)

    def __call__(self, x: tf.Tensor, is_static: bool = False) -> tf.Tensor:
        weights = list(map(tf.convert_to_tensor, self._constants))
        rows = tf.ones(x.shape[0]) if is_static else None
        with inlined_functions(), lookups.without_tables(self._layers):
            features, _, _ = keras_3.call(
                self._keras_model, self._layers, weights, self.whole.inputs(x), False, rows
            )
        flat = [_as_rows(one) for one in tf.nest.flatten(features)]
        return tf.concat([*flat, *(_as_rows(x)[:, columns] for columns in self._passed)], 1)

    def is_exact(self) -> bool:
        """Whether a training pass gives the same with it as without, penalties included."""
        whole, x = self.whole, self.whole.random_inputs(2)

        def results(model: PureModel, rows: tf.Tensor, weights: Sequence[tf.Tensor]) -> list[Any]:
            found = model.apply(weights, rows, training=True, noise=Noise(1, 0))
            penalty = tf.constant(0.0) if found.penalty is None else found.penalty
            return [*tf.nest.flatten(found.outputs), penalty]

        def both(rows: tf.Tensor, flat: tf.Tensor) -> list[tf.Tensor]:
            weights = whole.layout.split(flat)
            return [*results(whole, rows, weights), *results(self.rest, self(rows), weights)]

        # A head that starts at zero would hide any difference.
        flat = whole.get_weights()
        flat += 0.01 * np.random.default_rng(0).random(flat.size, np.float32)
        with tf.device("CPU"):
            found = graphs.trace(both, [tf.TensorSpec(x.shape), tf.TensorSpec(flat.shape)])(x, flat)
        pairs = zip(found[: len(found) // 2], found[len(found) // 2 :], strict=True)
        return all(np.allclose(ours, theirs, 1e-4, 1e-5) for ours, theirs in pairs)


def _as_rows(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])])


def of(model: Model) -> Front[Model] | None:
    """None where there is no such front, or where Keras does not show the model's graph."""
    has_kernels = any(len(variable.shape) > 1 for variable in model.frozen)
    if not (has_kernels and keras_versions.is_keras_3(model.keras_model)):
        return None
    if model.spec.targets == "inputs":  # The loss reads `x` itself.
        return None
    try:
        front = (cut := cutting.cut(model.keras_model)) and Front(model, cut)
        return front if front and front.is_exact() else None
    except (FedAvgError, LookupError, TypeError, ValueError) as error:
        _LOGGER.info("The frozen layers run in every step. %s", first_line(error))
        return None
