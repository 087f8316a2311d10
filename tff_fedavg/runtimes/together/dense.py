"""Finds a stack of dense layers in a model's graph, and trains it with the vector kernel."""

import importlib.util
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core import graphs
from tff_fedavg.runtimes.together.groups import Group, Shuffler, Total
from tff_fedavg.tasks import target_units
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.regression import Regression
from tff_fedavg.tasks.task_model import TaskModel

_ACTIVATIONS = ("", "Relu", "Tanh", "Sigmoid")
_MOST_WEIGHTS, _MOST_ROWS, _GROUP_WORK = 500_000, 64, 2**24


class _Layer(NamedTuple):
    kernel: int
    bias: int | None
    """Places among the model's weights."""
    activation: str


class Stack(NamedTuple):
    layers: list[_Layer]
    scale: np.ndarray
    offset: np.ndarray
    """Of a regression's outputs."""


def _stack_in(model: TaskModel) -> Stack | None:
    traced = model.traced(training=True)
    x, *weights = (one.name for one in traced.inputs[: len(model.variables) + 1])
    tensor, layers = graphs.original(traced.outputs[0]), list[_Layer]()
    scale, offset = np.ones(tensor.shape[-1]), np.zeros(tensor.shape[-1])

    def taken(*types: str) -> tf.Operation | None:
        nonlocal tensor
        if (operation := tensor.op).type not in types:
            return None
        tensor = graphs.original(operation.inputs[0])
        return operation

    if isinstance(model.task, Classification):
        taken("Softmax" if tensor.shape[-1] > 1 else "Sigmoid")
    while isinstance(model.task, Regression) and tensor.op.type in ("Mul", "AddV2"):
        if (value := tf.get_static_value(tensor.op.inputs[1])) is None:
            break
        is_product = tensor.op.type == "Mul"
        scale, offset = (scale * value, offset) if is_product else (scale, offset + scale * value)
        taken("Mul", "AddV2")
    while tensor.name != x and tensor.op.type != "Reshape":
        activation = taken(*_ACTIVATIONS) if layers else None
        bias, product = taken("BiasAdd", "AddV2"), taken("MatMul")
        names = [graphs.original(one.inputs[1]).name for one in (product, bias) if one]
        if not product or product.get_attr("transpose_b") or not set(names) <= set(weights):
            return None
        kernel, *rest = map(weights.index, names)
        layers.insert(0, _Layer(kernel, rest[0] if rest else None, getattr(activation, "type", "")))
    while taken("Reshape"):
        pass
    used = sorted(place for one in layers for place in one[:2] if place is not None)
    is_whole = tensor.name == x and used == model.trainable == list(range(len(weights)))
    return Stack(layers, scale, offset) if is_whole else None


def _has_plain_loss(model: TaskModel) -> bool:
    task, spec = model.task, model.spec
    if spec.is_weighted or spec.horizon is not None or task.class_weights:
        return False
    if any(one.constraint or getattr(one, "regularizer", None) for one in model.variables):
        return False
    has_penalty = model.keras_model.losses or any(one.activity_regularizer for one in model.layers)
    shapes = {Classification: 0, Regression: 1}
    return not has_penalty and shapes.get(type(task)) == len(spec.label_shape)


def find(update: ClientUpdate, shuffler: Shuffler) -> Stack | None:
    model = update.model
    is_small = model.layout.size <= _MOST_WEIGHTS and shuffler.largest_batch <= _MOST_ROWS
    is_plain = update.is_plain and not update.proximal_mu and _has_plain_loss(model)
    has_one_output = not isinstance(model.sample_outputs, dict)
    if not (is_small and is_plain and has_one_output and importlib.util.find_spec("numba")):
        return None
    return _stack_in(model)


class DenseKernel:
    description = "a vector kernel for dense layers"

    def __init__(self, update: ClientUpdate, shuffler: Shuffler, stack: Stack) -> None:
        from tff_fedavg.kernels import dense_stack

        model, population = update.model, shuffler.population
        self._train, self._shuffler = dense_stack.train_clients, shuffler
        self._layout, self._stack, table = model.layout, stack, []
        self._shapes: list[tuple[int, int]] = []
        for kernel, bias, activation in stack.layers:
            inputs, outputs = model.layout.shapes[kernel]
            first, kind = sum(map(math.prod, self._shapes)), _ACTIVATIONS.index(activation)
            table.append([first, inputs, outputs, kind, bias is not None])
            width = dense_stack.rounded_up(outputs, dense_stack.LANES)
            self._shapes.append((inputs + 1 + dense_stack.ROWS, width))
        self._layers = np.array(table, np.int64)
        self._units = np.zeros((3, 0), np.float32)
        if isinstance(model.task, Regression):
            unit = target_units.scale_of(model)
            weight = np.ones_like(stack.scale) / (1 if unit is None else unit) ** 2
            self._units = np.array([stack.scale, stack.offset, weight], np.float32)
        x = population.x.reshape(len(population.x), -1)
        is_bytes, y = x.dtype == np.uint8, population.y.reshape(len(x), -1).astype(np.float32)
        self._data: Any = x if is_bytes else np.asarray(x, np.float32), y, np.float32(255**is_bytes)
        self.examples_at_once = int(np.clip(_GROUP_WORK // model.layout.size, 1, 4096))

    def _parts(self, padded: np.ndarray) -> list[np.ndarray]:
        """A view of each weight within the kernel's matrices, in the model's order."""
        views, matrices = dict[int | None, np.ndarray](), np.split(padded, self._layers[1:, 0])
        for layer, flat, shape in zip(self._stack.layers, matrices, self._shapes, strict=True):
            inputs, outputs = self._layout.shapes[layer.kernel]
            matrix = flat.reshape(shape)[:, :outputs]
            views |= {layer.kernel: matrix[:inputs], layer.bias: matrix[inputs]}
        return [views[place] for place in range(len(self._layout.shapes))]

    def __call__(self, weights: np.ndarray, rate: np.ndarray, group: Group) -> Total:
        start = np.zeros(sum(map(math.prod, self._shapes)), np.float32)
        for view, part in zip(self._parts(start), self._layout.parts(weights), strict=True):
            view[...] = part
        model, orders = (start, self._layers, self._units), tuple(self._shuffler(group)[:4])
        found = self._train(*model, self._data, orders, self._shuffler.largest_batch, float(rate))
        return Total(self._layout.flatten(self._parts(found[0])), *found[1:])
