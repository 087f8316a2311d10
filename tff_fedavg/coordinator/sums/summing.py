"""The seam for ways of summing a round's reports, and what the hidden ways have in common."""

import abc
import asyncio
from typing import IO, NamedTuple

import numpy as np

from tff_fedavg.aggregation import encodings
from tff_fedavg.config import TrainConfig
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator.attempt import (
    AbandonedError,
    Assignment,
    Attempt,
    Message,
    Refusal,
    Sums,
)
from tff_fedavg.coordinator.global_model import GlobalModel
from tflite_client.wire import metric_reports
from tflite_client.wire.quantization import TRAILER, Grid

_GARBAGE = "a client did not follow the protocol, so the sum is garbage"


class Report(NamedTuple):
    body: IO[bytes]
    examples: int = 0
    loss: float = 0.0


class Summing(abc.ABC):
    """It serves one attempt at a time: `open`, `collect` while reports are added, then `settle`."""

    hidden: str | None = None
    """How, if n_k and the loss are inside the report, and not in its headers."""

    def __init__(self, config: ServeConfig, train: TrainConfig, model: GlobalModel | None) -> None:
        """A survey comes before there is a `model`, and its attempts all have `sums`."""
        self._config, self._train, self._global_model = config, train, model
        self.least_reports = config.least_hidden if self.hidden else 1

    @property
    def _model(self) -> GlobalModel:
        assert self._global_model
        return self._global_model

    @property
    def _size(self) -> int:
        return int(self._model.run.state.weights.size)

    @property
    @abc.abstractmethod
    def capabilities(self) -> set[str]:
        """What a device needs."""

    def grid(self, value_range: float | None = None) -> Grid | None:
        """For the next round, if updates are hidden. `value_range` stands in for the run's."""
        cohort, state = self._config.clients_per_round, self._model.run.state
        return encodings.grid(self._train, cohort, self._size, state, value_range)

    def traffic(self) -> encodings.Traffic:
        return encodings.traffic(self._train, self._size, self._model.exchange, self.grid())

    def open(self, attempt: Attempt) -> None:
        self._attempt, self._grid = attempt, None if attempt.sums else self.grid()

    def task_keys(self) -> Message:
        """What an assignment says of it."""
        return {}

    def awaits(self, assignment: Assignment) -> bool:
        return True

    @abc.abstractmethod
    def report_sizes(self, sums: Sums | None) -> range: ...

    @abc.abstractmethod
    def add(self, assignment: Assignment, report: Report) -> str | None:
        """On the model's thread. Returns the report's fault, if it cannot count."""

    def put(self, stage: str, assignment: Assignment, message: Message) -> None:
        """For a way that has stages besides the report."""
        raise Refusal(404, "not_secure")

    def get(self, stage: str, assignment: Assignment) -> Message | None:
        raise Refusal(404, "not_secure")

    async def collect(self, adding: asyncio.Lock) -> None:
        """Until the goal or the deadline. The lock is held while a report is added."""
        attempt = self._attempt
        await attempt.until(lambda: attempt.accepted >= attempt.goal, self._config.round_seconds)

    async def total(self) -> np.ndarray | None:
        """Of reports that the model has not seen one by one."""
        return None

    def settle(self, total: np.ndarray) -> None:
        """On the model's thread: hands a hidden total to the model, or to the attempt's `sums`."""
        sums, grid, accepted = self._attempt.sums, self._grid, self._attempt.accepted
        if grid is None:
            values, clients = metric_reports.from_limbs(total)
            if clients != accepted or not (sums and sums.add(values, clients)):
                raise AbandonedError(_GARBAGE)
            return
        model = self._model
        found = grid.decode(total, self._size)
        most = accepted * self._config.max_examples
        if found.clients != accepted or not 0 <= found.examples <= most:
            raise AbandonedError(_GARBAGE)
        if found.cut > 0 and encodings.is_lossless(self._train, model.run.state):
            remedy = "Upgrade the clients, or give a --secure_range above 1024"
            cause = "A device is faulty or the rate too high" if grid.base else remedy
            raise AbandonedError(f"an update was too large for the hidden sum. {cause}")
        model.add_sum(found)

    @property
    def _integers(self) -> int:
        """How many a client adds to a hidden sum."""
        if self._grid:
            return self._grid.digits(self._size) + TRAILER
        assert self._attempt.sums
        return metric_reports.LIMBS * self._attempt.sums.size + 1
