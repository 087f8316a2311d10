"""Cuts a Keras 3 graph of layers in two, behind the last of its frozen, deterministic layers."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from tff_fedavg.core.internals.keras_3 import keras

_WIDEST = 2**18


class _Call(NamedTuple):
    operation: Any
    inputs: list[Any]
    outputs: list[Any]


class Cut(NamedTuple):
    inputs: Any
    """The whole model's, and likewise its `outputs`."""
    outputs: Any
    features: list[Any]
    passed: list[Any]
    """Those of the inputs that the rest reads too."""


def _graph_of(layer: Any) -> Any:
    """None for a subclass whose `call` is its own."""
    if not type(layer).call.__module__.startswith("keras.src.models"):
        return None
    return layer._functional if isinstance(layer, keras.Sequential) else layer


def _tensors(values: Any) -> list[Any]:
    return [one for one in keras.tree.flatten(values) if isinstance(one, keras.KerasTensor)]


def _is_fixed(operation: Any) -> bool:
    parts = operation._flatten_layers() if isinstance(operation, keras.Layer) else ()
    return not any(part.trainable_weights or part._seed_generators for part in parts)


def _is_costly(operation: Any) -> bool:
    """A lookup or a normalisation is quicker to repeat than to keep."""
    is_lookup = isinstance(operation, keras.layers.Embedding)
    return not is_lookup and any(len(one.shape) > 1 for one in getattr(operation, "weights", ()))


def _run(graph: Any, inputs: Any, calls: list[_Call]) -> Any:
    """Calls each layer anew. A model within it is opened, unless it is fixed as a whole."""

    def call(operation: Any, *arguments: Any, **named: Any) -> Any:
        inner = _graph_of(operation) if isinstance(operation, keras.Model) else None
        if inner and not _is_fixed(operation) and len(_tensors(named)) == 0:
            return _run(inner, arguments[0], calls)
        outputs = operation(*arguments, **named)
        calls.append(_Call(operation, _tensors([arguments, named]), _tensors(outputs)))
        return outputs

    return graph._run_through_graph(inputs, lambda operation: operation, call)


def _can_be_kept(tensor: Any) -> bool:
    is_plain = tensor.dtype == "float32" and getattr(tensor, "_keras_mask", None) is None
    return is_plain and None not in tensor.shape[1:]


def _distinct(tensors: Iterable[Any]) -> list[Any]:
    return list({id(tensor): tensor for tensor in tensors}.values())


def _frontier(inputs: list[Any], calls: list[_Call], barred: set[int]) -> list[Any]:
    """What the layers that change, or draw noise, read of the costly and fixed ones."""
    fixed, costly, found = set(map(id, inputs)), set[int](), []
    for operation, read, made in calls:
        is_open = barred.isdisjoint(map(id, made))
        if is_open and fixed.issuperset(map(id, read)) and _is_fixed(operation):
            fixed.update(map(id, made))
            if _is_costly(operation) or not costly.isdisjoint(map(id, read)):
                costly.update(map(id, made))
        else:
            found += [tensor for tensor in read if id(tensor) in costly]
    return _distinct(found)


def cut(model: Any) -> Cut | None:
    if (graph := _graph_of(model)) is None:
        return None
    inputs = keras.tree.map_structure(
        lambda one: keras.Input(batch_shape=one.shape, dtype=one.dtype, name=one.name), graph.input
    )
    calls, barred = list[_Call](), set[int]()
    outputs = _run(graph, inputs, calls)
    features = _frontier(_tensors(inputs), calls, barred)
    while unfit := [tensor for tensor in features if not _can_be_kept(tensor)]:
        barred.update(map(id, unfit))
        features = _frontier(_tensors(inputs), calls, barred)
    if not 0 < sum(math.prod(tensor.shape[1:]) for tensor in features) <= _WIDEST:
        return None
    needed, kept = set(map(id, _tensors(outputs))), set(map(id, features))
    for _, read, made in reversed(calls):
        if not (needed - kept).isdisjoint(map(id, made)):
            needed.update(map(id, read))
    return Cut(inputs, outputs, features, [one for one in _tensors(inputs) if id(one) in needed])
