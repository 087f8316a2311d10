"""A Keras model as a pure function of its weights. The simulator and the export both train it."""

import copy
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs, keras_versions, ports
from tff_fedavg.core.internals import keras_2, keras_3, lookups
from tff_fedavg.core.internals.random_ops import hashed_random_ops
from tff_fedavg.core.internals.tensorflow import inlined_functions, is_stateful
from tff_fedavg.core.layout import WeightLayout
from tff_fedavg.core.made_up import MadeUpInputs
from tff_fedavg.core.noise import Noise
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec

_HARMLESS_STATEFUL_OPS = {"Assert", "PrintV2", "If", "While", "StatefulPartitionedCall", "Empty"}


class Outputs(NamedTuple):
    outputs: ports.Values
    penalty: tf.Tensor | None
    """The sum of the regularisation losses, if there are any."""
    weights: list[tf.Tensor]
    """The weights after the call, in which moving statistics have moved."""


def keras_reason(error: Exception) -> str:
    """Keras's message on one line. It names the layer, and ends in a dump of its arguments."""
    text = re.sub(r"\x1b\[\d+m", "", re.split("Call arguments|Arguments received", str(error))[0])
    return " ".join(text.split())[:600]


class PureModel:
    """Checks a model against the data's spec, and calls it without touching its variables.

    Its weights are those that training moves. The frozen ones are constants of its graphs, so no
    later layer stores, sends or noises them.
    """

    def __init__(self, keras_model: tf.keras.Model, spec: DataSpec) -> None:
        self.keras = keras_versions.library_of(keras_model)
        self._internals = keras_3 if keras_versions.is_keras_3(keras_model) else keras_2
        self.keras_model, self.spec = keras_model, spec
        self.inputs = ports.Inputs(keras_model, spec)
        self.layers = self._internals.layers_of(keras_model)
        self._use_float32()
        self.sample_outputs: Any = self._probe()
        """Three rows, whose shapes alone have a meaning: an array, or several by name."""
        self.layers = self._internals.layers_of(keras_model)
        self._updated = set[int]()
        self.hold(keras_model.weights)
        self._check_layers()
        self.mask_ranks: dict[str, int] = {}
        """The rank of each output's Keras mask, or 0. A lone output has an empty name."""
        self.has_one_mask = False
        """Whether all outputs have the very same mask."""
        self._trace_once()
        moving = [self.variables[index] for index in sorted({*self.trainable, *self.statistics})]
        if len(moving) < len(self.variables):
            self.hold(moving)

    def hold(self, variables: Sequence[Any]) -> None:
        """Makes these the weights, and all others constants."""
        self.variables, self.layout = list(variables), WeightLayout(variables)
        every, held = self.keras_model.weights, set(map(id, variables))
        places = {id(variable): place for place, variable in enumerate(every)}
        self.places = [places[id(variable)] for variable in variables]
        """Of each among Keras's own."""
        trainable = set(map(id, self.keras_model.trainable_weights))
        self.trainable = [i for i, variable in enumerate(variables) if id(variable) in trainable]
        self.frozen = [variable for variable in every if id(variable) not in held]
        self.constants = {id(v): tf.cast(tf.convert_to_tensor(v), tf.float32) for v in self.frozen}
        self._traces: dict[bool, tf.types.experimental.ConcreteFunction] = {}
        vars(self).pop("_made_up", None)

    def holding_frozen(self) -> Self:
        """With the frozen weights among the others, as the runs of release 0.2.0 store them."""
        model = copy.copy(self)
        model.hold(self.keras_model.weights)
        return model

    def on_inputs(self, keras_model: tf.keras.Model, spec: DataSpec) -> Self:
        """For a part of the Keras model that has the same outputs, and all the weights."""
        model = copy.copy(self)
        model.keras_model, model.spec = keras_model, spec
        model.inputs = ports.Inputs(keras_model, spec)
        model.layers = self._internals.layers_of(keras_model)
        model.hold(self.variables)
        return model

    @property
    def statistics(self) -> list[int]:
        """Indices of the weights that a forward pass updates, such as BatchNorm's."""
        return [i for i, variable in enumerate(self.variables) if id(variable) in self._updated]

    @property
    def variances(self) -> list[int]:
        variances = {id(getattr(layer, "moving_variance", None)) for layer in self.layers}
        return [index for index in self.statistics if id(self.variables[index]) in variances]

    def tensors(self) -> list[tf.Tensor]:
        """The weights as `apply` takes them. They share the variables' memory."""
        return [tf.cast(tf.convert_to_tensor(one), tf.float32) for one in self.variables]

    def get_weights(self) -> np.ndarray:
        return self.layout.flatten(variable.numpy() for variable in self.variables)

    def set_weights(self, flat: np.ndarray) -> None:
        for variable, value in zip(self.variables, self.layout.unflatten(flat), strict=True):
            variable.assign(value)

    def set_frozen(self, values: Iterable[np.ndarray]) -> None:
        """Graphs that were traced before keep the old ones."""
        for variable, value in zip(self.frozen, values, strict=True):
            variable.assign(value)
        self.hold(self.variables)

    def keras_weights(self, flat: np.ndarray) -> list[np.ndarray]:
        """With the frozen ones, as Keras's `get_weights` has them."""
        given = dict(zip(self.places, self.layout.unflatten(flat), strict=True))
        every = enumerate(self.keras_model.weights)
        return [given[place] if place in given else one.numpy() for place, one in every]

    def predict(self, x: np.ndarray) -> Any:
        """The Keras model's own outputs, with its own variables."""
        with tf.device("CPU"):
            outputs = self.keras_model(self.inputs(x), training=False)
            named = ports.named_outputs(self.keras_model, outputs)
        return tf.nest.map_structure(lambda output: output.numpy(), named)

    @functools.cached_property
    def _made_up(self) -> MadeUpInputs:
        return MadeUpInputs(self)

    def random_inputs(self, count: int, seed: int = 0) -> np.ndarray:
        """Rows of `x` that the model can take."""
        return self._made_up(count, seed)

    @property
    def has_masked_outputs(self) -> bool:
        return any(self.mask_ranks.values())

    def trainable_of(self, weights: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [weights[index] for index in self.trainable]

    def stepped(self, weights: Sequence[tf.Tensor], steps: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Adds a step to each trainable weight, then applies its constraint, as Keras does."""
        updated = list(weights)
        for index, step in zip(self.trainable, steps, strict=True):
            updated[index] += step
            if constraint := self.variables[index].constraint:
                updated[index] = constraint(updated[index])
        return updated

    def apply(
        self,
        weights: Sequence[tf.Tensor],
        x: tf.Tensor,
        *,
        training: bool,
        noise: Noise | None = None,
        mask: tf.Tensor | None = None,
    ) -> Outputs:
        """Adds a forward pass to the graph. With a `mask`, all shapes must be static."""
        given = self.constants | dict(zip(map(id, self.variables), weights, strict=True))
        every = [tf.convert_to_tensor(given[id(one)]) for one in self.keras_model.weights]
        with (
            inlined_functions(),
            hashed_random_ops(noise or Noise(0, 0)),
            lookups.without_tables(self.layers),
        ):
            outputs, losses, values = self._internals.call(
                self.keras_model, self.layers, every, self.inputs(x), training, mask
            )
        outputs = ports.named_outputs(self.keras_model, outputs)
        penalty = tf.add_n([tf.reduce_sum(loss) for loss in losses]) if losses else None
        return Outputs(outputs, penalty, [values[place] for place in self.places])

    def traced(self, training: bool) -> tf.types.experimental.ConcreteFunction:
        """From `x` and each weight to the outputs."""

        def forward(x: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
            result = self.apply(weights, x, training=training)
            if training:
                after = zip(self.variables, result.weights, weights, strict=True)
                self._updated = {id(variable) for variable, new, old in after if new is not old}
                masks = ports.masks_of(result.outputs)
                self.mask_ranks = {n: 0 if m is None else m.shape.rank for n, m in masks.items()}
                self.has_one_mask = (
                    self.has_masked_outputs and len(set(map(id, masks.values()))) < 2
                )
            return tf.nest.flatten(result.outputs)

        if training not in self._traces:
            shapes = [(None, *self.spec.input_shape), *self.layout.shapes]
            self._traces[training] = graphs.trace(forward, list(map(tf.TensorSpec, shapes)))
        return self._traces[training]

    def _probe(self) -> Any:
        """Builds the model, if it is not built yet."""
        x = np.random.default_rng(0).random((3, *self.spec.input_shape), np.float32)
        try:
            with lookups.without_tables(self.layers):
                return self.predict(x)
        except FedAvgError:
            raise
        except Exception as error:
            shape = self.inputs.shapes if self.spec.inputs else self.inputs.shapes["x"]
            raise FedAvgError(
                f"The model fails on inputs of shape {shape}: {keras_reason(error)}"
            ) from error

    def _use_float32(self) -> None:
        """Mixed precision only saves time on a GPU. TFLite lacks it, and devices must agree."""
        for layer in self.layers if self._internals is keras_3 else ():
            if layer.dtype_policy.name.startswith("mixed_"):
                layer.dtype_policy = "float32"

    def _check_layers(self) -> None:
        if not self.trainable:
            raise FedAvgError("The model has no trainable weights.")
        for layer in self.layers:
            if layer.weights and layer.compute_dtype not in ("float32", None):
                raise FedAvgError(f"Layer '{layer.name}' is {layer.compute_dtype}; use float32.")
            if isinstance(layer, self.keras.layers.RNN) and layer.stateful:
                raise FedAvgError(
                    f"Layer '{layer.name}' is stateful, but a client's batches are shuffled."
                )

    def _trace_once(self) -> None:
        """Finds the moving statistics, and refuses state that would escape the weights."""
        try:
            concrete = self.traced(training=True)
        except Exception as error:
            raise FedAvgError(
                f"The model cannot be traced for training: {keras_reason(error)} If it came from a "
                "SavedModel with custom layers, give it as FILE.py:FUNCTION instead."
            ) from error
        for node in graphs.all_nodes(concrete.graph.as_graph_def()):
            if is_stateful(node.op) and node.op not in _HARMLESS_STATEFUL_OPS:
                raise FedAvgError(
                    f"'{node.name}' uses {node.op}, which keeps state outside the model's weights "
                    "or runs Python, so clients cannot repeat it."
                )
