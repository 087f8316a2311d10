"""The `local` runtime on GPUs: groups of clients train together and are added up there."""

import contextlib
import functools
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core.internals.tensorflow import gpu_memory
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data.population import ArrayPopulation
from tff_fedavg.runtimes import cohort_step
from tff_fedavg.runtimes.compiled import CompiledRound, Pieces
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.interface import Arrays, RoundSums
from tff_fedavg.runtimes.threads import OrderedPool
from tflite_client.errors import FedAvgError

_LOGGER = logging.getLogger(__name__)


class Device(NamedTuple):
    name: str
    memory: int


@contextlib.contextmanager
def errors_as_messages() -> Iterator[None]:
    """A driver or a CUDA library that is missing or mismatched shows as one of many errors."""
    try:
        yield
    except tf.errors.OpError as error:
        reason = " ".join(error.message.split())[-400:]
        raise FedAvgError(
            f"The GPU failed; see docs/runtimes.md, or use --device=cpu. {reason}"
        ) from error


def find_gpus() -> list[Device]:
    with errors_as_messages():
        if not tf.config.list_physical_devices("GPU"):
            return []
        try:
            return [Device(name, memory) for name, memory in gpu_memory().items()]
        except RuntimeError as error:  # How TensorFlow reports a driver that is too old.
            raise tf.errors.InternalError(None, None, str(error)) from error


class GpuRuntime:
    """`compiled` is a round whose clients report a change that was computed for them."""

    def __init__(
        self,
        compiled: CompiledRound,
        update: ClientUpdate,
        feed: ClientFeed,
        devices: Sequence[Device],
        cohort_size: int,
    ) -> None:
        if compiled.work.initializer or compiled.accumulate.initializer:
            raise FedAvgError("This aggregator makes variables, so it needs --device=cpu.")
        self._pieces, self._feed = Pieces(compiled), feed
        self._batch_size, self._devices = update.batch_size, devices[:cohort_size]
        self._largest = int(feed.population.sizes.max())
        self._train = cohort_step.program(update)
        self._add = tf.function(functools.partial(_add_client, compiled), autograph=False)
        self._tracing = threading.Lock()
        self._pool = OrderedPool(len(self._devices))
        # Half of the memory is for the data, and half for the clients.
        budget = min(device.memory for device in self._devices) // 2
        self._resident = self._place_data(budget, math.prod(update.model.spec.input_shape))
        fitting = budget // cohort_step.bytes_per_client(update, self._width(self._largest))
        share = math.ceil(cohort_size / len(self._devices))
        self.group_size = math.ceil(share / math.ceil(share / max(fitting, 1)))
        names = ", ".join(device.name.removeprefix("/device:") for device in self._devices)
        self.description = f"{names}, up to {self.group_size} clients in each XLA call"

    def _place_data(self, budget: int, features: int) -> dict[str, tuple]:
        population = self._feed.population
        if population.num_examples * features * population.examples(0)[0].itemsize > budget:
            _LOGGER.info("The data does not fit on the GPU, so each cohort's is sent there.")
            return {}
        self._whole = population.in_memory()
        return {device.name: _on_device(self._whole, device.name) for device in self._devices}

    def _width(self, examples: int) -> int:
        return min(self._batch_size or cohort_step.power_of_two(examples), self._largest)

    def _train_group(self, device: str, number: int, group: Sequence[int], message: list) -> tuple:
        if self._resident:
            pool, members, data = self._whole, list(group), self._resident[device]
        else:
            pool, members = self._feed.population.subset(group).in_memory(), list(range(len(group)))
            data = _on_device(pool, device, cohort_step.power_of_two(pool.num_examples))
        orders, keys = zip(*(self._feed.schedule(number, client) for client in group), strict=True)
        rows = [pool.rows_of(member)[order] for member, order in zip(members, orders, strict=True)]
        sizes = [order.shape[1] for order in orders]
        width, steps = self._width(max(sizes)), self._feed.steps and self._feed.steps[0]
        plan = cohort_step.make_plan(rows, keys, self.group_size, width, steps)
        inputs = (*message[:2], *data, tf.nest.map_structure(tf.constant, plan))
        with self._tracing:  # A trace borrows the Keras model.
            program = self._train.get_concrete_function(*inputs)
        deltas, losses = program(*inputs)
        return (
            deltas,
            tf.constant(sizes + [0] * (self.group_size - len(sizes))),
            losses,
            inputs[-1].keys,
        )

    def _partial_sum(
        self, number: int, cohort: Sequence[int], message: Arrays, index: int
    ) -> Arrays:
        device, own = self._devices[index].name, cohort[index :: len(self._devices)]
        with tf.device(device):
            total = [tf.identity(zero) for zero in self._pieces.accumulate([])]
            tensors = [tf.identity(array) for array in message]
            for first in range(0, len(own), self.group_size):
                group = own[first : first + self.group_size]
                results = self._train_group(device, number, group, tensors)
                for member in range(len(group)):
                    total = self._add(total, tensors, results, tf.constant(member))
        return [tensor.numpy() for tensor in total]

    def run_round(
        self, state: ServerState, round_number: int, cohort: Sequence[int]
    ) -> tuple[ServerState, RoundSums]:
        work = functools.partial(
            self._partial_sum, round_number, cohort, self._pieces.prepare(state)
        )
        while True:
            try:
                sums = list(self._pool.map(work, range(len(self._devices))))
                return self._pieces.finish(state, functools.reduce(self._pieces.merge, sums))
            except tf.errors.ResourceExhaustedError as error:
                if self.group_size == 1:
                    raise FedAvgError(
                        "A client does not fit on the GPU. Lower --batch_size or use --device=cpu."
                    ) from error
                self.group_size = math.ceil(self.group_size / 2)
                _LOGGER.warning("Out of GPU memory. Trying groups of %d.", self.group_size)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                reason = " ".join(error.message.split())[:400]
                raise FedAvgError(
                    f"XLA cannot run this model; use --device=cpu. {reason}"
                ) from error

    def close(self) -> None:
        self._pool.close()


def _on_device(pool: ArrayPopulation, device: str, rows: int | None = None) -> tuple:
    arrays = cohort_step.device_arrays(pool)
    if rows:
        arrays = [np.resize(array, (rows, *array.shape[1:])) for array in arrays]
    with tf.device(device):
        return tuple(tf.identity(array) for array in arrays)


def _add_client(
    compiled: CompiledRound, total: list, message: list, results: tuple, member: tf.Tensor
) -> list[tf.Tensor]:
    reported = [tf.gather(result, member) for result in results]
    return compiled.accumulate(*total, *compiled.work(*reported, *message))
