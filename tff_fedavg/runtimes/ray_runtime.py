"""The `ray` runtime: workers add up fixed parts of the cohort, and `merge` joins the sums."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tff_fedavg.core.server_state import ServerState
from tff_fedavg.runtimes import ray_cluster
from tff_fedavg.runtimes.client_state import KeptStates
from tff_fedavg.runtimes.compiled import CompiledRound, Pieces
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.interface import Arrays, RoundSums
from tff_fedavg.runtimes.ray_cluster import ray
from tff_fedavg.runtimes.sharing import Shared
from tff_fedavg.runtimes.threads import usable_cores
from tflite_client.errors import FedAvgError

Kept = dict[int, np.ndarray | None]
_START_SECONDS = 90
_LOGGER = logging.getLogger(__name__)


class FedAvgWorker:
    """Gets the pieces and the data once. It loads TensorFlow, but not TFF."""

    def __init__(self, compiled: CompiledRound, feed: ClientFeed) -> None:
        self._pieces, self._feed = Pieces(compiled), feed

    def ready(self) -> None:
        self._pieces.load("work", "accumulate")

    def train(self, round_number: int, kept: Kept, message: Arrays) -> tuple[Arrays, Kept]:
        """The sum over the clients that `kept` names, and their new states."""
        total, new = self._pieces.accumulate([]), {}
        for client, state in kept.items():
            data = self._feed.inputs(round_number, client)
            update, new[client] = self._pieces.train(data, message, state)
            total = self._pieces.accumulate([update], total)
        return total, new


class _Workers:
    """A cluster's workers. Each task goes to one that is free, from any thread."""

    def __init__(
        self,
        compiled: CompiledRound,
        feed: ClientFeed,
        address: str | None,
        workers: int | None,
        most: int,
    ) -> None:
        # Other nodes may not have the files that a lazy population reads.
        feed = dataclasses.replace(feed, population=feed.population.in_memory())
        with contextlib.ExitStack() as stack:
            stack.enter_context(ray_cluster.connected(address, workers or usable_cores()))
            self._shared = [ray.put(compiled), ray.put(feed)]
            self.count = min(workers or int(ray.cluster_resources().get("CPU", 1)), most)
            self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
            self._all: list[Any] = []
            self._started: set[Any] = set()
            self._replacing, self._is_closed = threading.Lock(), False
            for _ in range(self.count):
                self._start_worker()
            self._threads = ThreadPoolExecutor(self.count, thread_name_prefix="tff-fedavg-ray")
            self._connection = stack.pop_all()

    def _start_worker(self) -> None:
        remote_class: Any = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(FedAvgWorker)
        self._all.append(worker := remote_class.remote(*self._shared))

        def offer(_: object) -> None:  # One that failed to start fails its first task too.
            self._started.add(worker)
            self._idle.put(worker)

        worker.ready.remote().future().add_done_callback(offer)

    def _free_worker(self) -> Any:
        for waited in itertools.count(1):
            with contextlib.suppress(queue.Empty):
                return self._idle.get(timeout=1)
            if self._is_closed or (waited >= _START_SECONDS and not self._started):
                break
        raise FedAvgError(
            f"No Ray worker started within {_START_SECONDS} seconds. Has the cluster a free CPU?"
        )

    def _train(self, *task: Any) -> tuple[Arrays, Kept]:
        for _ in range(2 * self.count + 3):
            worker = self._free_worker()
            try:
                result = ray.get(worker.train.remote(*task))
            except ray.exceptions.RayError as error:
                if isinstance(cause := getattr(error, "cause", None), FedAvgError):
                    self._idle.put(worker)
                    raise cause from error
                reason = " ".join(str(error).split())[-400:]
                self._replace(worker)
            else:
                self._idle.put(worker)
                return result
        raise FedAvgError(
            f"Ray's workers keep failing. Is tff-fedavg installed on every node? {reason}"
        )

    def _replace(self, worker: Any) -> None:
        with self._replacing:
            if self._is_closed:
                return
            _LOGGER.warning("Lost a Ray worker. Another takes over its clients.")
            self._started.discard(worker)
            ray.kill(worker)
            self._start_worker()

    def train(self, number: int, parts: list[Kept], message: Arrays) -> list[tuple[Arrays, Kept]]:
        sent = ray.put(message)
        return list(self._threads.map(lambda part: self._train(number, part, sent), parts))

    def close(self) -> None:
        with self._connection:
            with self._replacing:
                self._is_closed = True
                for worker in self._all:
                    ray.kill(worker)
            self._threads.shutdown(cancel_futures=True)


class RayRuntime:
    def __init__(
        self,
        compiled: CompiledRound,
        feed: ClientFeed,
        address: str | None,
        workers: int | None,
        cohort_size: int,
        kept: KeptStates,
        shared: Shared | None,
    ) -> None:
        self._pieces, self._kept, self._own = Pieces(compiled), kept, Shared()
        shared = shared or self._own
        start = functools.partial(_Workers, compiled, feed, address, workers)
        self._workers = shared.once("workers", lambda: start(cohort_size * shared.runs))
        self._parts = min(self._workers.count, cohort_size)
        self.description = f"{self._parts} Ray workers (CPU)"

    def run_round(
        self, state: ServerState, round_number: int, cohort: Sequence[int]
    ) -> tuple[ServerState, RoundSums]:
        """The parts do not depend on who computes them, so a lost worker changes no bit."""
        parts = [
            {c: self._kept.before(round_number, c) for c in cohort[index :: self._parts]}
            for index in range(self._parts)
        ]
        results = self._workers.train(round_number, parts, self._pieces.prepare(state))
        for _, states in results:
            for client, kept in states.items():
                self._kept.after(round_number, client, kept)
        total = functools.reduce(self._pieces.merge, (sums for sums, _ in results))
        return self._pieces.finish(state, total)

    def close(self) -> None:
        self._own.close()
