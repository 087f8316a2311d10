"""Puts a model, data and settings together into a round on the chosen runtime."""

import math
from typing import Any

import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.algorithm.federated_round import build_round
from tff_fedavg.config import TrainConfig
from tff_fedavg.data.population import Population
from tff_fedavg.runtimes import compiler
from tff_fedavg.runtimes.feed import CentralFeed, ClientFeed
from tff_fedavg.runtimes.interface import Arrays, Runtime
from tff_fedavg.runtimes.local import LocalRuntime
from tff_fedavg.runtimes.threads import usable_cores
from tflite_client.export.graphs import GraphFunction
from tflite_client.export.pure_model import PureModel

_CHUNK_SIZE = 1000


def make_feed(population: Population, config: TrainConfig) -> ClientFeed:
    if config.algorithm == "sgd":
        return CentralFeed(population.pooled(), config.seed, 1, config.local_batch_size)
    return ClientFeed(population, config.seed, config.local_epochs)


def _client_update(model: PureModel, config: TrainConfig, feed: ClientFeed) -> ClientUpdate:
    largest_batch = min(config.local_batch_size or math.inf, feed.population.sizes.max())
    # Batch statistics need the whole batch at once.
    chunked = largest_batch > _CHUNK_SIZE and not model.statistics
    return ClientUpdate(
        model, config.local_batch_size, config.proximal_mu, _CHUNK_SIZE if chunked else None
    )


def start(
    model: PureModel,
    feed: ClientFeed,
    config: TrainConfig,
    cohort_size: int,
    aggregator: Any = None,
) -> tuple[Runtime, Arrays]:
    """Returns a runtime, which the caller must close, and the server's state before round 1."""
    data_specs = [
        tf.TensorSpec([None, *model.spec.input_shape]),
        tf.TensorSpec([None, *model.spec.label_shape], tf.int32),
        tf.TensorSpec([feed.epochs, None], tf.int32),
        tf.TensorSpec([], tf.int32),
    ]
    message_specs = [tf.TensorSpec([model.layout.size]), tf.TensorSpec([])]
    work = GraphFunction.trace(_client_update(model, config, feed), message_specs + data_specs)
    federated_round = build_round(model, config, work, data_specs, aggregator)
    state = compiler.initial_state(federated_round, model.get_weights())
    if config.runtime == "tff":
        from tff_fedavg.runtimes.reference import ReferenceRuntime

        return ReferenceRuntime(federated_round, feed), state
    compiled = compiler.compile_round(federated_round)
    return LocalRuntime(compiled, feed, config.workers or usable_cores(), cohort_size), state
