"""A client's inputs for one round: its examples, their order, and its noise key."""

import dataclasses
import functools

import numpy as np

from tff_fedavg.data.population import Population
from tflite_client import randomness
from tflite_client.examples import as_features
from tflite_client.windows import Windows


@dataclasses.dataclass
class ClientFeed:
    population: Population
    seed: int
    epochs: int
    _: dataclasses.KW_ONLY
    faulty: frozenset[int] = frozenset()
    """Clients that send garbage. Their noise key is negative."""
    keeps_bytes: bool = False
    """For a `ClientUpdate` that `takes_bytes`."""
    keeps_rows: bool = False
    """For one that `takes_rows`."""
    steps: tuple[int, int | None] | None = None
    """In place of the epochs: --local_steps, and B."""

    def schedule(self, round_number: int, client: int) -> tuple[np.ndarray, np.ndarray]:
        """The client's examples in the order of each epoch, and its noise key."""
        name, size = self.population.client_ids[client], self.population.sizes[client]
        epochs = randomness.epochs_for(*self.steps, size) if self.steps else self.epochs
        order = [
            randomness.batch_order(self.seed, round_number, name, epoch, size)
            for epoch in range(epochs)
        ]
        key = randomness.noise_key(self.seed, round_number, name)
        return np.stack(order), np.array(~key if client in self.faulty else key, np.int32)

    def inputs(self, round_number: int, client: int) -> list[np.ndarray]:
        x, y = self.population.examples(client)
        if self.keeps_rows and isinstance(x, Windows):
            (order, key), (rows, starts) = self.schedule(round_number, client), x.trimmed()
            labels = np.zeros((len(rows), *y.shape[1:]), y.dtype)
            labels[starts] = y
            return [rows, labels, starts.astype(np.int32)[order], key]
        return [x if self.keeps_bytes else as_features(x), y, *self.schedule(round_number, client)]


@dataclasses.dataclass
class CentralFeed(ClientFeed):
    """The SGD baseline: one client holds all data, and each round takes its next batch."""

    batch_size: int | None
    _shuffled: tuple[int, np.ndarray] | None = dataclasses.field(default=None, init=False)

    @functools.cached_property
    def _pool(self) -> tuple[np.ndarray, np.ndarray]:
        return self.population.examples(0)

    def schedule(self, round_number: int, client: int) -> tuple[np.ndarray, np.ndarray]:
        name, total = self.population.client_ids[0], int(self.population.sizes[0])
        size = self.batch_size or total
        epoch, batch = divmod(round_number - 1, -(-total // size))
        if self._shuffled is None or self._shuffled[0] != epoch:
            self._shuffled = epoch, randomness.batch_order(self.seed, 0, name, epoch, total)
        rows = self._shuffled[1][batch * size : (batch + 1) * size]
        return rows[None], np.array(randomness.noise_key(self.seed, round_number, name), np.int32)

    def inputs(self, round_number: int, client: int) -> list[np.ndarray]:
        (rows,), key = self.schedule(round_number, client)
        x, y = self._pool
        return [as_features(x[rows]), y[rows], np.arange(len(rows), dtype=np.int32)[None], key]
