"""Starts a simulated round on the chosen runtime."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.config import TrainConfig
from tff_fedavg.config.training import ExecutionSettings
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data.population import ArrayPopulation, Population
from tff_fedavg.kernels import rules
from tff_fedavg.runtimes import compiler, gpu, low_rank_sgd
from tff_fedavg.runtimes.client_state import KeptStates
from tff_fedavg.runtimes.compiled import CompiledRound
from tff_fedavg.runtimes.fedbuff import FedBuffRuntime
from tff_fedavg.runtimes.feed import CentralFeed, ClientFeed
from tff_fedavg.runtimes.interface import Runtime
from tff_fedavg.runtimes.local import LocalRuntime
from tff_fedavg.runtimes.sharing import Shared
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.runtimes.together import runtime as together
from tflite_client.client_states import ClientStates
from tflite_client.errors import FedAvgError
from tflite_client.randomness import derive_key, fnv1a
from tflite_client.windows import Windows

_CHUNK_SIZE, _MOST_FROZEN = 1000, 10**6


def make_feed(population: Population, config: TrainConfig) -> ClientFeed:
    if config.algorithm == "sgd":
        return CentralFeed(population.pooled(), config.seed, 1, config.local_batch_size)
    count, faulty = round(config.garbage_share * len(population)), frozenset[int]()
    if config.garbage_share and config.is_private:  # No client's lot may depend on the others.
        lots = (derive_key(config.seed, fnv1a(name)) / 2**64 for name in population.client_ids)
        faulty = frozenset(c for c, lot in enumerate(lots) if lot < config.garbage_share)
    elif config.garbage_share:
        if not count:
            raise FedAvgError(f"--garbage_share is less than one of {len(population)} clients.")
        order = np.random.RandomState([config.seed, 3]).permutation(len(population))
        faulty = frozenset(order[:count].tolist())
    steps = (config.local_steps, config.local_batch_size) if config.local_steps else None
    return ClientFeed(population, config.seed, config.local_epochs, faulty=faulty, steps=steps)


def for_the_cpu(update: ClientUpdate, feed: ClientFeed) -> ClientUpdate:
    """In bounded memory, and with the faster kernels."""
    largest_batch = min(update.batch_size or math.inf, feed.population.sizes.max())
    needs_whole_batch = update.model.statistics or not update.model.task.is_separable
    if largest_batch > _CHUNK_SIZE and not needs_whole_batch:
        update = dataclasses.replace(update, chunk_size=_CHUNK_SIZE)
    rows = min(update.chunk_size or update.batch_size or math.inf, feed.population.sizes.max())
    model = update.model.with_rules(rules.for_batches_of(int(rows)))
    return low_rank_sgd.where_it_pays(dataclasses.replace(update, model=model))


def choose_gpus(config: ExecutionSettings) -> list[gpu.Device]:
    devices = gpu.find_gpus() if config.runtime == "local" and config.device != "cpu" else []
    if config.device == "gpu" and not devices:
        raise FedAvgError(
            "--device=gpu, but TensorFlow sees no GPU. It needs an NVIDIA driver and the `gpu` "
            "extra; see docs/runtimes.md."
        )
    return devices


def start(
    update: ClientUpdate,
    feed: ClientFeed,
    config: TrainConfig,
    cohort_size: int,
    gpus: Sequence[gpu.Device],
    assemble: Callable[[ClientUpdate, int | None], tuple[CompiledRound, ServerState]],
    states: ClientStates | None,
    shared: Shared | None,
    is_plain_mean: bool = False,
) -> tuple[Runtime, ServerState]:
    """Returns a runtime, which the caller must close, and the server's state before round 1.

    `assemble` is `Recipe.compiled_round`, with the last of its arguments filled in. With
    `is_plain_mean`, nothing needs a client's own update.
    """
    sizes = update.exchange.sizes
    is_apart = bool(sizes or config.async_buffer)
    if config.device == "auto" and (is_apart or not update.model.task.is_separable):
        gpus = ()
    may_join = is_plain_mean and config.runtime == "local" and not (gpus or is_apart)
    way = together.choose(update, feed, cohort_size, config.rounds) if may_join else None
    is_apart |= bool(way)
    # TFF would copy a graph's constants many times as it compiles.
    is_apart |= not gpus and sum(math.prod(one.shape) for one in update.model.frozen) > _MOST_FROZEN
    if not gpus:
        update, clients = for_the_cpu(update, feed), feed.population
        is_array = type(feed) is ClientFeed and isinstance(clients, ArrayPopulation)
        if is_array and clients.in_memory().x.dtype == np.uint8:
            update = dataclasses.replace(update, takes_bytes=True)
            feed = dataclasses.replace(feed, keeps_bytes=True)
        if is_array and isinstance(clients.in_memory().x, Windows):
            update = dataclasses.replace(update, takes_rows=True)
            feed = dataclasses.replace(feed, keeps_rows=True)

    def build() -> tuple[CompiledRound, ServerState]:
        compiled, state = assemble(update, None if gpus or is_apart else feed.epochs)
        apart = update.trace(feed.epochs) if is_apart else None
        return dataclasses.replace(compiled, client_update=apart), state

    compiled, state = shared.once(f"round {is_apart}", build) if shared else build()
    compiled = compiler.with_rate(compiled, config.learning_rate)
    cores = config.workers or usable_cores()
    if config.async_buffer:
        return FedBuffRuntime(compiled, feed, cores, config.async_buffer), state
    kept = KeptStates(states, feed.population.client_ids, sizes.kept) if sizes else KeptStates()
    if config.runtime == "ray":
        from tff_fedavg.runtimes.ray_runtime import RayRuntime

        cluster = config.ray_address, config.workers
        return RayRuntime(compiled, feed, *cluster, cohort_size, kept, shared), state
    if way:
        return together.TogetherRuntime(compiled, feed, cores, way, state), state
    if gpus:
        return gpu.GpuRuntime(compiled, update, feed, gpus, cohort_size), state
    return LocalRuntime(compiled, feed, cores, cohort_size, kept, state.weights.nbytes), state
