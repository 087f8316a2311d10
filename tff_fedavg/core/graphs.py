"""TensorFlow graphs as values: traced once, then spliced into other graphs or rewritten."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core.internals.tensorflow import (
    copy_operation,
    loop_graphs,
    one_stack_trace,
    reroute,
)

Rule = Callable[..., tf.Tensor | Sequence[tf.Tensor] | None]
"""Given an operation and its new inputs, returns its new outputs, or None to keep it as it is."""
LOOPS = ("While", "StatelessWhile")


@one_stack_trace()
def trace(
    function: Callable[..., Sequence[tf.Tensor]], specs: Sequence[tf.TensorSpec]
) -> tf.types.experimental.ConcreteFunction:
    """Traces a function from tensors to a flat list of tensors."""
    return tf.function(
        lambda *tensors: list(function(*tensors)), autograph=False
    ).get_concrete_function(*specs)


def all_nodes(graph_def: tf.compat.v1.GraphDef) -> Iterator[tf.compat.v1.NodeDef]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


@dataclasses.dataclass(frozen=True)
class GraphFunction:
    """A self-contained graph from a flat list of tensors to another. It can be pickled."""

    serialized: bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    initializer: str = ""
    constants: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def trace(
        cls, function: Callable[..., Sequence[tf.Tensor]], specs: Sequence[tf.TensorSpec]
    ) -> "GraphFunction":
        concrete = trace(function, specs)
        names = [tensor.name for tensor in concrete.inputs]
        captured = [tensor.numpy() for tensor in concrete.captured_inputs]
        return cls(
            concrete.graph.as_graph_def().SerializeToString(),
            tuple(names[: len(specs)]),
            tuple(tensor.name for tensor in concrete.outputs),
            constants=dict(zip(names[len(specs) :], captured, strict=True)),
        )

    def graph_def(self) -> tf.compat.v1.GraphDef:
        return tf.compat.v1.GraphDef.FromString(self.serialized)

    def __call__(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        """Splices the graph into the one being built."""
        feeds = dict(zip(self.inputs, tensors, strict=True))
        feeds.update({name: tf.constant(value) for name, value in self.constants.items()})
        return tf.graph_util.import_graph_def(self.graph_def(), feeds, list(self.outputs))


def original(tensor: tf.Tensor) -> tf.Tensor:
    """The tensor that this one is a copy of, or itself."""
    return original(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor


def ancestors(outputs: Sequence[tf.Tensor], stops: Container[str] = ()) -> set[tf.Operation]:
    """The operations that the outputs' values depend on, up to any of the types in `stops`."""
    needed: set[tf.Operation] = set()
    pending = [tensor.op for tensor in outputs]
    while pending:
        operation = pending.pop()
        if operation not in needed and operation.type not in stops:
            needed.add(operation)
            pending.extend(tensor.op for tensor in operation.inputs)
    return needed


def needed_operations(outputs: Sequence[tf.Tensor]) -> list[tf.Operation]:
    """`ancestors`, each after its inputs."""
    needed = ancestors(outputs)
    return [operation for operation in outputs[0].graph.get_operations() if operation in needed]


def dense(gradient: tf.Tensor | tf.IndexedSlices | None, source: tf.Tensor) -> tf.Tensor:
    """A gradient as a tensor of its source's shape."""
    if gradient is None:
        return tf.zeros_like(source)
    if isinstance(gradient, tf.IndexedSlices):
        gradient = tf.math.unsorted_segment_sum(gradient.values, gradient.indices, source.shape[0])
    gradient.set_shape(source.shape)
    return gradient


def replay(
    concrete: tf.types.experimental.ConcreteFunction,
    inputs: Sequence[tf.Tensor],
    rules: Mapping[str, Rule],
) -> list[tf.Tensor]:
    """Rebuilds a stateless function in the current graph, with rules for some operation types."""
    captured = map(tf.convert_to_tensor, concrete.captured_inputs)
    values = {old.name: new for old, new in zip(concrete.inputs, [*inputs, *captured], strict=True)}
    return rebuild(concrete.outputs, values, rules)


def _in_order(graph: tf.Graph) -> list[tf.Operation]:
    """Each after its inputs, which `rewriting` may have added later."""
    done, pending = dict[tf.Operation, None](), graph.get_operations()[::-1]
    while pending:
        if lacking := [one.op for one in pending[-1].inputs if one.op not in done]:
            pending += lacking
        else:
            done[pending.pop()] = None
    return list(done)


def _live(outputs: Sequence[tf.Tensor], known: Container[str] = ()) -> dict[tf.Operation, set[int]]:
    """The operations that matter, and which of their outputs. A loop's other variables do not."""
    live: dict[tf.Operation, set[int]] = {}

    def need(tensors: Sequence[tf.Tensor]) -> None:
        for tensor in tensors:
            if tensor.name not in known:
                live.setdefault(tensor.op, set()).add(tensor.value_index)

    need(outputs)
    for operation in reversed(_in_order(outputs[0].graph)):
        if operation not in live:
            continue
        read = list(operation.inputs)
        if operation.type in LOOPS:
            live[operation] = _loop_variables(operation, live[operation])
        if operation.type in (*LOOPS, "IdentityN"):
            read = [read[index] for index in live[operation]]
        need(read)
    return live


def _loop_variables(loop: tf.Operation, wanted: set[int]) -> set[int]:
    condition, body = loop_graphs(loop)

    def read_by(graph: Any, outputs: Sequence[tf.Tensor]) -> set[int]:
        live = _live(outputs)
        return {index for index, tensor in enumerate(graph.inputs) if tensor.op in live}

    found = wanted | read_by(condition, condition.outputs)
    while more := read_by(body, [body.outputs[index] for index in found]) - found:
        found |= more
    return found


def _rebuilt_loop(
    loop: tf.Operation, given: Mapping[int, tf.Tensor], rules: Mapping[str, Rule]
) -> list[tf.Tensor]:
    """With only the `given` variables."""
    condition, body = loop_graphs(loop)

    def run(graph: Any, outputs: Sequence[tf.Tensor], *values: tf.Tensor) -> list[tf.Tensor]:
        names = [graph.inputs[index].name for index in given]
        return rebuild(outputs, dict(zip(names, values, strict=True)), rules)

    return tf.while_loop(
        lambda *values: run(condition, condition.outputs, *values)[0],
        functools.partial(run, body, [body.outputs[index] for index in given]),
        list(given.values()),
    )


def rebuild(
    outputs: Sequence[tf.Tensor], values: dict[str, tf.Tensor], rules: Mapping[str, Rule]
) -> list[tf.Tensor]:
    """`values` has the new tensors by their old names, and gains those that are built."""
    live = _live(outputs, values)
    results: Any
    for operation in _in_order(outputs[0].graph):
        if operation not in live:
            continue
        # The old name stays as a scope, so that an error can still name the layer.
        with tf.name_scope(operation.name):
            if operation.type in (*LOOPS, "IdentityN"):
                given = {i: values[operation.inputs[i].name] for i in sorted(live[operation])}
                olds, results = [operation.outputs[index] for index in given], list(given.values())
                if operation.type in LOOPS:
                    results = _rebuilt_loop(operation, given, rules)
            else:
                olds, arguments = operation.outputs, [values[t.name] for t in operation.inputs]
                rule = rules.get(operation.type)
                results = rule(operation, *arguments) if rule else None
                if results is None:
                    results = copy_operation(operation, arguments)
        # A rule may leave out trailing outputs that nothing uses.
        for old, new in zip(olds, tf.nest.flatten(results), strict=False):
            values[old.name] = new
    return [values[tensor.name] for tensor in outputs]


@contextlib.contextmanager
def rewriting(rules: Mapping[str, Rule]) -> Iterator[None]:
    """Reroutes, by the rules, the operations that are added to the current graph within this.

    Unlike `rebuild` it copies nothing else, so a gradient can still be taken through all of it.
    """
    operations = tf.compat.v1.get_default_graph().get_operations if rules else list
    earlier = len(operations())
    yield
    for operation in operations()[earlier:]:
        if rule := rules.get(operation.type):
            with tf.name_scope(f"{operation.name}_"):
                new = rule(operation, *operation.inputs)
            if new is not None:
                reroute(operation.outputs[0], new)
