"""Puts a model, data and settings together into a round on the chosen runtime."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_fedavg.aggregation import encodings, uploads
from tff_fedavg.aggregation.gathering import PlainFunction
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.algorithm.federated_round import FederatedRound, build_round, reported_round
from tff_fedavg.config import TrainConfig
from tff_fedavg.config.training import ExecutionSettings
from tff_fedavg.data.population import ArrayPopulation, Population
from tff_fedavg.kernels import rules
from tff_fedavg.optimizers.optimizer import Optimizer
from tff_fedavg.runtimes import compiler, deferring, gpu
from tff_fedavg.runtimes.buffered import BufferedRuntime
from tff_fedavg.runtimes.compiled import CompiledRound
from tff_fedavg.runtimes.feed import CentralFeed, ClientFeed
from tff_fedavg.runtimes.interface import Arrays, Runtime
from tff_fedavg.runtimes.kept import KeptStates
from tff_fedavg.runtimes.local import LocalRuntime
from tff_fedavg.runtimes.sharing import Shared
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.client_states import ClientStates
from tflite_client.errors import FedAvgError
from tflite_client.randomness import derive_key, fnv1a

_CHUNK_SIZE = 1000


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
    return ClientFeed(population, config.seed, config.local_epochs, faulty=faulty)


def in_bounded_memory(update: ClientUpdate, feed: ClientFeed) -> ClientUpdate:
    largest_batch = min(update.batch_size or math.inf, feed.population.sizes.max())
    needs_whole_batch = update.model.statistics or not update.model.task.is_separable
    chunked = largest_batch > _CHUNK_SIZE and not needs_whole_batch
    return dataclasses.replace(update, chunk_size=_CHUNK_SIZE) if chunked else update


def for_the_cpu(update: ClientUpdate, feed: ClientFeed) -> ClientUpdate:
    """`in_bounded_memory`, with the faster kernels."""
    update = in_bounded_memory(update, feed)
    rows = min(update.chunk_size or update.batch_size or math.inf, feed.population.sizes.max())
    model = update.model.with_rules(rules.for_batches_of(int(rows)))
    return deferring.where_it_pays(dataclasses.replace(update, model=model))


def choose_gpus(config: ExecutionSettings) -> list[gpu.Device]:
    devices = gpu.find_gpus() if config.runtime == "local" and config.device != "cpu" else []
    if config.device == "gpu" and not devices:
        raise FedAvgError(
            "--device=gpu, but TensorFlow sees no GPU. It needs an NVIDIA driver and the `gpu` "
            "extra; see docs/runtimes.md."
        )
    return devices


def start(
    model: TaskModel,
    feed: ClientFeed,
    config: TrainConfig,
    cohort_size: int,
    aggregator: Any = None,
    gpus: Sequence[gpu.Device] = (),
    *,
    update: ClientUpdate | None = None,
    optimizer: Optimizer | None = None,
    states: ClientStates | None = None,
    shared: Shared | None = None,
) -> tuple[Runtime, Arrays]:
    """Returns a runtime, which the caller must close, and the server's state before round 1."""
    update = update or ClientUpdate(model, config.local_batch_size, config.proximal_mu)
    upload, sizes = (
        encodings.simulated_upload(config, cohort_size, model.layout.size),
        update.exchange.sizes,
    )
    if feed.faulty:
        upload = uploads.with_garbage(upload)
    if config.device == "auto" and (sizes or config.async_buffer or not model.task.is_separable):
        gpus = ()
    if config.async_buffer and (gpus or config.runtime != "local"):
        raise FedAvgError("--async_buffer is simulated with --runtime=local and --device=cpu.")
    if sizes and (gpus or config.runtime == "tff"):
        raise FedAvgError(
            f"{update.exchanger} sends or keeps more than the weights, so it needs "
            "--device=cpu, and --runtime=local or ray."
        )
    if isinstance(aggregator, PlainFunction) and config.runtime == "tff":
        raise FedAvgError(
            "TFF's executor cannot call Python, so a function cannot aggregate there."
        )
    if not gpus:
        update, clients = for_the_cpu(update, feed), feed.population
        is_array = type(feed) is ClientFeed and isinstance(clients, ArrayPopulation)
        if is_array and clients.in_memory().x.dtype == np.uint8:
            update = dataclasses.replace(update, takes_bytes=True)
            feed = dataclasses.replace(feed, keeps_bytes=True)
    is_apart = bool(sizes or config.async_buffer)

    def build() -> tuple[FederatedRound, Arrays]:
        if gpus or is_apart:
            federated_round = reported_round(
                model, config, aggregator, upload, optimizer=optimizer, exchange=update.exchange
            )
        else:
            work, specs = update.trace(feed.epochs), update.data_specs(feed.epochs)
            federated_round = build_round(
                model, config, work, specs, aggregator, upload, optimizer=optimizer
            )
        return federated_round, compiler.initial_state(federated_round, model.get_weights())

    def build_and_compile() -> tuple[CompiledRound, Arrays]:
        federated_round, state = build()
        apart = update.trace(feed.epochs) if is_apart else None
        compiled = compiler.compile_round(federated_round)
        return dataclasses.replace(compiled, client_update=apart), state

    if config.runtime == "tff":
        from tff_fedavg.runtimes.reference import ReferenceRuntime

        federated_round, state = build()
        return ReferenceRuntime(federated_round, feed), state
    compiled, state = shared.once("round", build_and_compile) if shared else build_and_compile()
    compiled, kept = compiler.with_rate(compiled, config.learning_rate), None
    cores = config.workers or usable_cores()
    if config.async_buffer:
        return BufferedRuntime(compiled, feed, cores, config.async_buffer), state
    if sizes:
        kept = KeptStates(states, feed.population.client_ids, sizes.kept)
    if config.runtime == "ray":
        from tff_fedavg.runtimes.ray_runtime import RayRuntime

        cluster = config.ray_address, config.workers
        return RayRuntime(compiled, feed, *cluster, cohort_size, kept, shared), state
    if gpus:
        return gpu.GpuRuntime(compiled, update, feed, gpus, cohort_size), state
    return LocalRuntime(compiled, feed, cores, cohort_size, kept), state
