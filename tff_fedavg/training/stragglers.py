"""Simulated time: how long each client takes, and whose reports fill each of FedBuff's buffers."""

import heapq
import math
import random
from typing import NamedTuple

import numpy as np

from tff_fedavg.config import TrainConfig
from tflite_client.errors import FedAvgError
from tflite_client.randomness import derive_key

EXAMPLES_A_SECOND = 100
"""On the fastest device."""
_SPEEDS, _DRAWS = 4, 5


def durations(config: TrainConfig, sizes: np.ndarray) -> np.ndarray:
    """Each client's seconds for one ClientUpdate. Slowness is log-uniform up to --speed_spread."""
    shares = np.random.RandomState([config.seed, _SPEEDS]).random_sample(len(sizes))
    batch = np.minimum(sizes, config.local_batch_size or np.inf) if config.local_steps else sizes
    work = np.maximum(batch, 1) * (config.local_steps or config.local_epochs) / EXAMPLES_A_SECOND
    return work * (config.speed_spread or 1) ** shares


class Buffer(NamedTuple):
    reports: list[tuple[int, int]]
    """Each is a client, and how many rounds were done when it began."""
    selected: int
    dropped: int
    seconds: float


class BufferClock:
    """As under `serve`, a client that has reported waits for the next model.

    All follows from the settings, so a resumed run replays the buffers before its own.
    """

    def __init__(self, config: TrainConfig, sizes: np.ndarray, cohort: int) -> None:
        assert config.async_buffer
        if config.async_buffer > len(sizes):
            raise FedAvgError(f"--async_buffer cannot exceed the {len(sizes):,} clients.")
        self._size, self._dropout = config.async_buffer, config.client_dropout
        self._at_once = math.ceil(cohort * config.over_selection - 1e-9)
        self._durations = durations(config, sizes).tolist()
        self._random = random.Random(derive_key(config.seed, 0, _DRAWS)).random
        self._idle = list(range(len(sizes)))
        self._training: list[tuple[float, int, int]] = []
        self._now, self.rounds = 0.0, 0

    @property
    def versions_in_use(self) -> set[int]:
        return {version for _, _, version in self._training}

    def _start_clients(self) -> int:
        idle, count = self._idle, min(self._at_once - len(self._training), len(self._idle))
        for _ in range(count):
            place = int(self._random() * len(idle))
            idle[place], idle[-1] = idle[-1], idle[place]
            client = idle.pop()
            end = self._now + self._durations[client]
            heapq.heappush(self._training, (end, client, self.rounds))
        return count

    def next_buffer(self) -> Buffer:
        started, selected, finished = self._now, 0, []
        reports: list[tuple[int, int]] = []
        while len(reports) < self._size:
            selected += self._start_clients()
            if not self._training:
                break
            self._now, client, version = heapq.heappop(self._training)
            finished.append(client)
            if self._random() >= self._dropout:
                reports.append((client, version))
        self._idle += finished
        self.rounds += 1
        return Buffer(reports, selected, len(finished) - len(reports), self._now - started)
