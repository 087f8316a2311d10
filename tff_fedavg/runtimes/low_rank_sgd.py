"""Plain SGD that writes a large dense kernel once in several steps.

A small batch changes the kernel by a product of two thin matrices. Until enough of those have
gathered, the layer multiplies by them as well, which gives the same result.
"""

import dataclasses
import functools
import math
from typing import Any

import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientState, ClientUpdate, Tensors
from tff_fedavg.core import graphs
from tff_fedavg.core.noise import Noise
from tff_fedavg.kernels import large_dense
from tff_fedavg.kernels.large_dense import Steps
from tff_fedavg.tasks.gradients import Batch

_PENDING_ROWS = 80
_LARGEST_BATCH = 20


def _no_steps(kernel: tf.Tensor) -> Steps:
    """Of unknown length, so that a loop may let them grow."""
    unknown = tf.compat.v1.placeholder_with_default
    return Steps(*(unknown(tf.zeros([0, width]), [None, width]) for width in kernel.shape))


def _applied(kernel: tf.Tensor, steps: Steps) -> tuple[tf.Tensor, Steps]:
    with large_dense.scope(kernel):
        return kernel + steps.product(), _no_steps(kernel)


def _uses(tensor: tf.Tensor) -> list[tf.Operation]:
    """What reads the tensor's values, or those of a copy."""
    readers = [one for one in tensor.consumers() if one.type not in ("Shape", "ZerosLike")]
    return [
        use
        for one in readers
        for use in (_uses(one.outputs[0]) if one.type == "Identity" else [one])
    ]


def _train(
    update: ClientUpdate, state: ClientState, pending: dict[int, Steps], *rest: Any
) -> tuple[ClientState, tf.Tensor, dict[int, Steps]]:
    """A step, and its factors for each kernel that only one layer reads and only they change."""
    kernels = [graphs.original(weight) for weight in state.weights]
    noted: dict[int, tuple[Steps, tf.Tensor]] = {}

    def product(operation: tf.Operation, rows: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor | None:
        if not large_dense.is_large(operation):
            return None
        index = next((i for i, one in enumerate(kernels) if one is graphs.original(kernel)), None)
        if index is None or (index not in pending and _uses(kernels[index]) != [operation]):
            return large_dense.product(rows, kernel)
        return large_dense.product(
            rows, kernel, pending.get(index), lambda *found: noted.update({index: found})
        )

    model = update.model.with_rules({**update.model.rules, "MatMul": product})
    after, loss = ClientUpdate.train(dataclasses.replace(update, model=model), state, *rest)
    factors = {}
    for index, (steps, gradient) in noted.items():
        total = after.weights[index].op
        terms = [graphs.original(term).name for term in total.inputs]
        if total.type == "AddV2" and terms == [kernels[index].name, gradient.name]:
            factors[index] = steps
    return after, loss, factors


@dataclasses.dataclass(frozen=True)
class DeferringUpdate(ClientUpdate):
    """The pending steps stand beside the optimiser's state."""

    deferred: tuple[int, ...] = ()

    def begin(self, weights: Tensors, *exchanged: Any) -> ClientState:
        state: Any = super().begin(weights, *exchanged)
        pending = {index: _no_steps(weights[index]) for index in self.deferred}
        return state._replace(optimizer=(state.optimizer, pending))

    def train(self, state: Any, *rest: Any) -> tuple[ClientState, tf.Tensor]:
        slots, pending = state.optimizer
        after: Any
        after, loss, factors = _train(self, state._replace(optimizer=slots), pending, *rest)
        weights, left = list(after.weights), {}
        for index, earlier in pending.items():
            steps = Steps(*(tf.concat(two, 0) for two in zip(earlier, factors[index], strict=True)))
            kernel = state.weights[index]
            weights[index], left[index] = tf.cond(
                tf.shape(steps.rows)[0] < _PENDING_ROWS,
                functools.partial(lambda *same: same, kernel, steps),
                functools.partial(_applied, kernel, steps),
            )
        return after._replace(weights=weights, optimizer=(after.optimizer, left)), loss

    def settled(self, state: Any) -> ClientState:
        (slots, pending), weights = state.optimizer, list(state.weights)
        for index, steps in pending.items():
            weights[index] += steps.product()
        return state._replace(weights=weights, optimizer=slots)


def where_it_pays(update: ClientUpdate) -> ClientUpdate:
    model, deferred = update.model, list[int]()
    has_large = any(
        len(s) == 2 and math.prod(s) >= large_dense.LARGE_KERNEL for s in model.layout.shapes
    )
    if not has_large or (update.batch_size or math.inf) > _LARGEST_BATCH or update.exchange.sizes:
        return update

    def try_a_step(x: tf.Tensor, y: tf.Tensor, *weights: tf.Tensor) -> Tensors:
        rest = list(map(tf.zeros_like, weights)), Batch(x, y), Noise(0, 0), tf.constant(1.0)
        deferred.extend(_train(update, update.begin(list(weights)), {}, *rest)[2])
        return []

    graphs.trace(try_a_step, [*model.example_specs(None), *map(tf.TensorSpec, model.layout.shapes)])
    fields = {field.name: getattr(update, field.name) for field in dataclasses.fields(update)}
    return DeferringUpdate(**fields, deferred=tuple(deferred)) if deferred else update
