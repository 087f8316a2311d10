"""The seam: what a group of clients is given, and what comes of it."""

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from tff_fedavg.runtimes.feed import ClientFeed
from tflite_client import randomness


class Total(NamedTuple):
    """Over the clients whose updates are finite. Each weighs as its examples."""

    change: np.ndarray
    loss: float
    examples: int
    rejected: int = 0

    @classmethod
    def of_clients(cls, changes: np.ndarray, losses: np.ndarray, sizes: np.ndarray) -> "Total":
        is_sound = np.isfinite(losses) & np.isfinite(changes).all(1)
        if not is_sound.all():
            changes, losses, sizes = changes[is_sound], losses[is_sound], sizes[is_sound]
        change = np.einsum("c,cw->w", sizes.astype(np.float32), changes)
        return cls(change, float(losses @ sizes), int(sizes.sum()), int((~is_sound).sum()))

    @classmethod
    def of(cls, parts: Iterable["Total"]) -> "Total":
        def add(first: Total, second: Total) -> Total:
            return cls(*map(operator.add, first, second))

        return functools.reduce(add, parts)


class Group(NamedTuple):
    """Some of a round's clients, the largest first."""

    round_number: int
    clients: np.ndarray


class GroupTrainer(Protocol):
    description: str
    examples_at_once: int
    """About how many a group should hold."""

    def __call__(self, weights: np.ndarray, rate: np.ndarray, group: Group) -> Total | None:
        """None leaves the group to the plain path."""


def _places_within(sizes: np.ndarray) -> np.ndarray:
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


class Orders(NamedTuple):
    rows: np.ndarray
    """Places in the population's arrays: each client's epochs, one after the other."""
    firsts: np.ndarray
    """Where each client's begin."""
    sizes: np.ndarray
    steps: np.ndarray
    noise_keys: np.ndarray


class Shuffler:
    """`ClientFeed.schedule`, for many clients at once."""

    def __init__(self, feed: ClientFeed, batch_size: int | None) -> None:
        self._feed, self._batch_size = feed, batch_size
        self.population = feed.population.in_memory()
        self._names = np.zeros(len(self.population), np.uint64)
        self.largest_batch = int(min(batch_size or np.inf, self.population.sizes.max()))

    def steps(self, sizes: np.ndarray) -> np.ndarray:
        if self._feed.steps:
            return np.where(sizes > 0, self._feed.steps[0], 0)
        return self._feed.epochs * self._batches(sizes)

    def _batches(self, sizes: np.ndarray) -> np.ndarray:
        return -(-sizes // (self._batch_size or np.maximum(sizes, 1)))

    def _names_of(self, clients: np.ndarray) -> np.ndarray:
        for client in clients[self._names[clients] == 0]:
            self._names[client] = randomness.fnv1a(self.population.client_ids[client])
        return self._names[clients]

    def unshuffled(self, clients: np.ndarray) -> np.ndarray:
        sizes, starts = self.population.sizes[clients], self.population.starts[clients]
        return self.population.rows[np.repeat(starts, sizes) + _places_within(sizes)]

    def __call__(self, group: Group) -> Orders:
        sizes, names = self.population.sizes[group.clients], self._names_of(group.clients)
        steps, place = self.steps(sizes), (self._feed.seed, group.round_number)
        epochs = -(-steps // np.maximum(self._batches(sizes), 1))
        owners = np.repeat(np.arange(len(sizes)), epochs)
        keys = randomness.epoch_keys(*place, names[owners], _places_within(epochs))
        lengths = sizes[owners]
        # NumPy's stable sort is quickest on small integers.
        epoch = np.repeat(np.arange(len(keys), dtype=np.min_scalar_type(len(keys))), lengths)
        order = np.argsort(randomness.draws(keys[epoch], _places_within(lengths)))
        order = order[np.argsort(epoch[order], kind="stable")]
        rows = self.unshuffled(group.clients[owners])[order]
        firsts = np.cumsum(sizes * epochs) - sizes * epochs
        return Orders(rows, firsts, sizes, steps, randomness.noise_keys(*place, names))
