"""Trains one holder of data by itself, with a run's own first weights and steps."""

import logging

import numpy as np
import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.algorithm.server_update import server_update
from tff_fedavg.config import TrainConfig
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.data.population import FederatedData, Population
from tff_fedavg.evaluation.personalisation import on_its_own
from tff_fedavg.optimizers.optimizer import RoundTotals
from tff_fedavg.optimizers.proximal_adam import ProximalAdam
from tff_fedavg.optimizers.sgd import Sgd
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.sessions import GraphRunner

_LOGGER = logging.getLogger(__name__)


class Solo:
    """Of the server's optimisers it keeps only the tables', without which a step means nothing."""

    def __init__(self, update: ClientUpdate, data: FederatedData, config: TrainConfig) -> None:
        model, is_kept = update.model, config.server_optimizer == "proximal_adam"
        pool = ClientFeed(data.train.pooled(), config.seed, config.local_epochs)
        client = on_its_own(update, pool)
        optimizer = ProximalAdam(model, True) if is_kept else Sgd()
        slots = optimizer.init([tf.constant(start := model.get_weights())])
        self._config, self._start = config, [start, *map(np.asarray, tf.nest.flatten(slots))]

        def step(weights: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
            state = tf.nest.pack_sequence_as(slots, others[: len(self._start) - 1])
            change, examples, loss = client(weights, *others[len(self._start) - 1 :])
            if not is_kept:
                return [weights + change]
            totals = RoundTotals(tf.cast(examples, tf.float32), loss)
            new = server_update(
                model, optimizer, weights, state, change, True, config.server_rate, totals
            )
            return tf.nest.flatten(new[:2])

        specs = [tf.TensorSpec(one.shape) for one in self._start]
        specs += [tf.TensorSpec([]), *client.data_specs(config.local_epochs)]
        self._step = GraphRunner(GraphFunction.trace(step, specs))
        # As many passes as a client makes in the federation. With B=inf, as many steps.
        share = cohort_size(config.client_fraction, len(data.train)) / len(data.train)
        if config.local_steps:
            share *= config.local_steps * (update.batch_size or 0) / data.train.sizes.mean()
        self._passes = max(round(config.rounds * (share if update.batch_size else 1)), 1)

    def train(self, population: Population, client: int) -> np.ndarray:
        config, state = self._config, self._start
        feed = ClientFeed(population, config.seed, config.local_epochs)
        for done in range(self._passes):
            rate = np.array(config.rate_of_round(1 + done * config.rounds // self._passes), "f4")
            state = self._step(*state, rate, *feed.inputs(done + 1, client))
        if not np.isfinite(state[0]).all():
            _LOGGER.warning("Training on '%s' alone diverged.", population.client_ids[client])
        return state[0]
