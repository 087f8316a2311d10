"""Aggregators that need all of a round's updates at once, from a plain function of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

from tff_fedavg.imports.tff import tff
from tflite_client.errors import FedAvgError, first_line

Rule = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""From the updates [clients, weights] and their n_k [clients] to one update."""
COPIES = 6
"""Of all updates, held at the worst moment."""
MAJORITY = 3
"""The fewest updates among which the sound ones outnumber a faulty one."""
_CALLING_GRAPHS: list[tf.Graph] = []
"""TensorFlow forgets a callback with its first graph, though compiled copies still call it."""


class RobustAggregator(tff.aggregators.WeightedAggregationFactory):
    """The rule never sees an update that weighs nothing, nor a round without updates."""

    def __init__(self, rule: Rule, least_updates: int = 1) -> None:
        self._rule, self.least_updates = rule, least_updates
        """With fewer, a robust rule would not withstand its faulty clients."""

    def check_memory(self, cohort: float, size: int) -> None:
        needed, free = COPIES * 4 * cohort * size, psutil.virtual_memory().available
        if needed > free:
            raise FedAvgError(
                f"This --aggregator holds all {cohort:,.0f} updates of a round, which takes about "
                f"{needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} are free. Use fewer clients."
            )

    def create(self, value_type: Any, weight_type: Any) -> Any:
        (size,), computation = value_type.shape, tff.tensorflow.computation
        table = tff.StructType([tff.TensorType(np.float32, s) for s in ([None, size], [None])])

        def joined(*pairs: Any) -> tuple[tf.Tensor, ...]:
            parts = zip(zip(*pairs, strict=True), table, strict=True)
            # The accumulator's type must not state how many rows it has.
            return tuple(
                tf.compat.v1.placeholder_with_default(tf.concat(list(part), 0), kind.shape)
                for part, kind in parts
            )

        @computation(table, (value_type, weight_type))
        def add(so_far: Any, client: Any) -> Any:
            counts = tf.cast(client[1] > 0, tf.int32)
            return joined(so_far, (client[0][None][:counts], client[1][None][:counts]))

        @computation(table)
        def report(gathered: Any) -> tf.Tensor:
            result = tf.cond(
                tf.size(gathered[1]) > 0, lambda: self._rule(*gathered), lambda: tf.zeros(size)
            )
            return tf.ensure_shape(result, [size])

        empty = computation(lambda: joined((tf.zeros([0, size]), tf.zeros(0))))
        merge = computation(lambda a, b: joined(a, b), table, table)
        initialize = tff.federated_computation(lambda: tff.federated_value((), tff.SERVER))

        @tff.federated_computation(
            initialize.type_signature.result,
            tff.FederatedType(value_type, tff.CLIENTS),
            tff.FederatedType(weight_type, tff.CLIENTS),
        )
        def aggregate(state: Any, changes: Any, sizes: Any) -> Any:
            clients = tff.federated_zip((changes, sizes))
            result = tff.federated_aggregate(clients, empty(), add, merge, report)
            return tff.templates.MeasuredProcessOutput(state, result, state)

        return tff.templates.AggregationProcess(initialize, aggregate)


def least_updates(aggregator: Any) -> int:
    return aggregator.least_updates if isinstance(aggregator, RobustAggregator) else 1


class PlainFunction(RobustAggregator):
    """It is called with NumPy arrays, in the server's process, and may use any library."""

    def __init__(self, function: Callable[[np.ndarray, np.ndarray], Any]) -> None:
        super().__init__(self._in_graph)
        self.function = function

    def _in_graph(self, updates: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        _CALLING_GRAPHS.append(updates.graph)
        return tf.numpy_function(self._call, [updates, weights], tf.float32)

    def _call(self, updates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        try:
            result = np.asarray(self.function(updates.copy(), weights.copy()), np.float32)
        except Exception as error:
            reason = f"{type(error).__name__}: {first_line(error)}"
            raise FedAvgError(f"The aggregator {name} fails: {reason}") from None
        if result.shape != updates.shape[1:]:
            raise FedAvgError(
                f"The aggregator {name} must return one update, of shape {updates.shape[1:]}, "
                f"not {result.shape}."
            )
        return result
