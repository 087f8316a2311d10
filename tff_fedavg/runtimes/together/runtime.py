"""Chooses a way to train clients together, and runs its mean through the compiled round."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data.population import ArrayPopulation
from tff_fedavg.runtimes.compiled import CompiledRound, Pieces
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.interface import Arrays, RoundSums
from tff_fedavg.runtimes.threads import OrderedPool
from tff_fedavg.runtimes.together import dense, pooled, stacked
from tff_fedavg.runtimes.together.groups import Group, GroupTrainer, Shuffler, Total
from tflite_client.errors import FedAvgError

_MANY_CLIENTS = 32
_SECONDS_A_STEP, _SECONDS_A_WEIGHT = 6e-5, 1e-9
_LEAST_SECONDS = {"kernel": 2.5, "graph": 1.0}
"""Of one core on the plain path, from which a way repays its start."""
_CHECKED_CLIENTS = 3

Maker = Callable[[], GroupTrainer]


def choose(update: ClientUpdate, feed: ClientFeed, cohort_size: int, rounds: int) -> Maker | None:
    """For a plain mean. It goes by no timing, so that a run gives the same bits every time."""
    population = feed.population
    is_array = isinstance(population, ArrayPopulation) and isinstance(population.x, np.ndarray)
    if type(feed) is not ClientFeed or not is_array or not update.model.task.is_separable:
        return None
    shuffler = Shuffler(feed, update.batch_size)
    steps = rounds * cohort_size * shuffler.steps(population.sizes).mean()
    seconds = steps * (_SECONDS_A_STEP + _SECONDS_A_WEIGHT * update.model.layout.size)
    is_crowd = cohort_size >= _MANY_CLIENTS
    if is_crowd and population.sizes.mean() < 200 and pooled.applies(update, shuffler):
        return functools.partial(pooled.PooledStep, update, shuffler)
    if seconds >= _LEAST_SECONDS["kernel"] and (stack := dense.find(update, shuffler)):
        return functools.partial(dense.DenseKernel, update, shuffler, stack)
    if is_crowd and seconds >= _LEAST_SECONDS["graph"] and stacked.applies(update, shuffler):
        return functools.partial(stacked.StackedSteps, update, shuffler)
    return None


class TogetherRuntime:
    """`compiled` is a round whose clients report a change. The cohort reports as one of them."""

    def __init__(
        self, compiled: CompiledRound, feed: ClientFeed, cores: int, make: Maker, start: ServerState
    ) -> None:
        self._pieces, self._feed, self._pool = Pieces(compiled), feed, OrderedPool(cores)
        self._pieces.load("work")
        self._trainer = self._checked(make, self._pieces.prepare(start))
        way = f", with {self._trainer.description}" if self._trainer else ""
        self.description = f"the CPU ({cores} core{'s' * (cores > 1)}){way}"

    def _one_by_one(self, message: Arrays, group: Group) -> Total:
        inputs = (self._feed.inputs(group.round_number, client) for client in group.clients)
        reports = (self._pieces.client_update(data, message) for data in inputs)
        return Total.of(
            Total.of_clients(change[None], loss[None], size[None]) for change, size, loss in reports
        )

    def _checked(self, make: Maker, message: Arrays) -> GroupTrainer | None:
        """A graph does not show all that a model does, such as mixing a batch's rows."""
        sizes = self._feed.population.sizes
        chosen = np.argsort(np.where(sizes > 1, sizes, np.inf), kind="stable")[:_CHECKED_CLIENTS]
        group, random = Group(1, chosen[::-1]), np.random.default_rng(0)
        # Layers that start at zero would hide those below. At a small rate, rounding stays small.
        noise = 0.01 * np.abs(random.standard_normal(len(message[0]), np.float32))
        message = [message[0] + noise * (message[0] == 0), np.array(1e-3, np.float32)]
        try:
            found = (trainer := make())(message[0], message[1], group)
        except (FedAvgError, ImportError, ValueError):
            return None
        plain = self._one_by_one(message, group)
        limit = 1e-2 * np.linalg.norm(plain.change) + 1e-7 * plain.examples * np.linalg.norm(
            message[0]
        )
        is_alike = found and np.linalg.norm(found.change - plain.change) <= limit
        return trainer if found and is_alike and np.isclose(found.loss, plain.loss, 1e-4) else None

    def _groups(self, round_number: int, cohort: Sequence[int]) -> Iterable[Group]:
        clients, sizes = np.array(cohort, np.int64), self._feed.population.sizes
        clients = clients[np.argsort(-sizes[clients], kind="stable")]
        room = self._trainer.examples_at_once if self._trainer else 256
        numbers = (np.cumsum(sizes[clients]) - sizes[clients]) // room
        parts = np.split(clients, np.flatnonzero(np.diff(numbers)) + 1)
        return (Group(round_number, part) for part in parts if len(part))

    def run_round(
        self, state: ServerState, round_number: int, cohort: Sequence[int]
    ) -> tuple[ServerState, RoundSums]:
        weights, rate, *_ = message = self._pieces.prepare(state)

        def work(group: Group) -> Total:
            with np.errstate(all="ignore"):
                found = self._trainer and self._trainer(weights, rate, group)
                return found or self._one_by_one(message, group)

        nothing = Total(np.zeros(len(weights)), 0.0, 0)
        parts = self._pool.map(work, self._groups(round_number, cohort))
        total = Total.of(itertools.chain([nothing], parts))
        mean, loss = (np.asarray(one / max(total.examples, 1), np.float32) for one in total[:2])
        examples, unsound = (np.array(one, np.int32) for one in (total.examples, 0))
        report = self._pieces.work([mean, examples, loss, unsound], message)
        state, sums = self._pieces.finish(state, self._pieces.accumulate([report]))
        rejected = len(cohort) if sums.rejected else total.rejected
        return state, sums._replace(clients=len(cohort) - rejected, rejected=rejected)

    def close(self) -> None:
        self._pool.close()
