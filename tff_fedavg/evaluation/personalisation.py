"""Each client's own model, with its local layers and after fine-tuning, on its own test data."""

import dataclasses
import functools
import logging

import numpy as np

from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.config import TrainConfig
from tff_fedavg.data import partitions
from tff_fedavg.data.population import FederatedData, Population
from tff_fedavg.evaluation.evaluator import Evaluation, Evaluator, WeightsOf
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.simulation import for_the_cpu
from tflite_client.client_states import ClientStates

_LOGGER = logging.getLogger(__name__)


def with_local_layers(update: ClientUpdate, weights: np.ndarray, kept: bytes) -> np.ndarray:
    """`kept` is a client's stored state, which ends in them. It is empty before its first round."""
    if not (update.local and kept):
        return weights
    sizes = update.model.layout.sizes
    places = np.flatnonzero(np.repeat([i in update.local for i in range(len(sizes))], sizes))
    own = weights.copy()
    own[places] = np.frombuffer(kept, "<f4")[-len(places) :]
    return own


def on_its_own(update: ClientUpdate, feed: ClientFeed) -> ClientUpdate:
    """Whole epochs on the CPU, without anything that ties a client to the server."""
    plain = dataclasses.replace(
        update, algorithm=ClientAlgorithm(), local=(), proximal_mu=0.0, steps=None
    )
    return for_the_cpu(plain, feed)


def test_by_client(data: FederatedData) -> Population:
    assert data.test is not None
    is_natural = data.config.partition in (None, "natural")
    if is_natural and not set(data.train.client_ids).isdisjoint(data.test.client_ids):
        return data.test
    _LOGGER.info(
        "The test data is not the training clients', so each is dealt a share with labels like "
        "its own."
    )
    return partitions.dealt_like(data.test, data.train, data.config.seed)


class PersonalEvaluator(Evaluator):
    """A test client that has no training data gets the server's model."""

    def __init__(
        self,
        update: ClientUpdate,
        data: FederatedData,
        config: TrainConfig,
        states: ClientStates | None,
        cores: int,
    ) -> None:
        test = test_by_client(data)
        split = data.split if test is data.test else data.split._replace(units=None)
        super().__init__(update.model, test, cores, split=split)
        self._update, self._config, self._states = update, config, states
        self._feed = ClientFeed(data.train, config.seed, config.finetune_epochs)
        self._places = {name: place for place, name in enumerate(data.train.client_ids)}
        if config.finetune_epochs:
            self._tune = GraphRunner(on_its_own(update, self._feed).trace(self._feed.epochs))

    def own_weights(self, weights: np.ndarray, number: int) -> WeightsOf:
        return lambda name: self._weights_of(name, weights, number)

    def _weights_of(self, name: str, weights: np.ndarray, number: int) -> np.ndarray:
        """Fine-tuning takes the rate and the batch order of the round that would come next."""
        config = self._config
        if self._states:
            weights = with_local_layers(self._update, weights, self._states.get(name, number)[1])
        if not config.finetune_epochs or name not in self._places:
            return weights
        rate = np.array(config.rate_of_round(number + 1), np.float32)
        change = self._tune(weights, rate, *self._feed.inputs(number + 1, self._places[name]))[0]
        return weights + change

    def after_round(self, weights: np.ndarray, number: int) -> Evaluation:
        personal = self._of(functools.partial(self._own_pieces, self.own_weights(weights, number)))
        if self._update.local:  # The server's model lacks them, so its score would mean nothing.
            return personal
        shared, name = self(weights), self._config.goal(personal.metrics).metric
        value = {"loss": shared.loss, **shared.metrics}.get(name)
        return personal._replace(metrics={**personal.metrics, f"shared_{name}": value})
