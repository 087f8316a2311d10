"""The server's state after earlier rounds: all recent ones, and ever fewer with age."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config.goals import Goal
from tff_fedavg.config.training import StoppingSettings
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.run_folder import checkpoints
from tff_fedavg.run_folder.checkpoints import CHECKPOINTS, Checkpoint
from tff_fedavg.run_folder.metrics import RoundMetrics
from tflite_client.errors import FedAvgError, reading
from tflite_client.files import atomic_path, writing

FOLDER = "history"
FORMAT_VERSION = 1
BEST = "best"
_RECENT_BYTES = 16 * 2**20
_FEWEST_RECENT, _MOST_RECENT = 4, 32
_LOGGER = logging.getLogger(__name__)


def size_of(state: ServerState) -> int:
    return sum(np.asarray(array).nbytes for array in state)


def survives(number: int, latest: int, state_bytes: int) -> bool:
    """Beyond the recent rounds, two are kept for each doubling of age. Round 0 always is."""
    recent = min(max(_RECENT_BYTES // state_bytes, _FEWEST_RECENT), _MOST_RECENT)
    age = latest - number
    return age < recent or number % 2 ** (age.bit_length() - 2) == 0


def goal_of(record: Mapping[str, Any], metrics: RoundMetrics) -> Goal:
    chosen = {name: record["train"].get(name) for name in ("metric", "better", "target_accuracy")}
    return StoppingSettings(**chosen).goal(metrics.test_values())


def best_of(record: Mapping[str, Any], rounds: Iterable[RoundMetrics]) -> RoundMetrics | None:
    """The earliest with the best value of the run's metric."""
    if not (evaluated := [metrics for metrics in rounds if metrics.test_loss is not None]):
        return None
    goal = goal_of(record, evaluated[-1])
    values = [metrics.choosing_value(goal.metric) for metrics in evaluated]
    return None if (best := goal.best(values)) is None else evaluated[values.index(best)]


class History:
    """States wait in memory until `write`, so most that are soon dropped never reach the disk."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self.waiting = run_dir, dict[int, ServerState]()
        self._written = set(checkpoints.rounds_in(run_dir / FOLDER))

    def _path(self, number: int) -> Path:
        return checkpoints.path_of(self._run_dir / FOLDER, number)

    @property
    def rounds(self) -> list[int]:
        """A run of format version 1 has only its checkpoints."""
        saved = checkpoints.rounds_in(self._run_dir / CHECKPOINTS)
        return sorted({*self._written, *list(self.waiting), *saved})

    def add(self, number: int, state: ServerState, keeps: Callable[[int], bool]) -> None:
        if number not in self._written:
            self.waiting = {n: s for n, s in (self.waiting | {number: state}).items() if keeps(n)}

    def write(self) -> None:
        for number, state in self.waiting.items():
            with atomic_path(self._path(number)) as partial:
                np.savez(partial, *checkpoints.storable(state), format_version=FORMAT_VERSION)
        self._written, self.waiting = {*self._written, *self.waiting}, {}

    def thin(self, keeps: Callable[[int], bool]) -> None:
        dropped = {number for number in self._written if not keeps(number)}
        self._written = self._written - dropped
        for path in map(self._path, dropped):
            with writing(path):
                path.unlink(missing_ok=True)

    def state(self, number: int) -> ServerState:
        if number in self.waiting:
            return self.waiting[number]
        path, newest = self._path(number), FORMAT_VERSION
        if number not in self._written:
            path = checkpoints.path_of(self._run_dir / CHECKPOINTS, number)
            newest = checkpoints.FORMAT_VERSION
        with reading(path, "a round's state"), path.open("rb") as stream, np.load(stream) as file:
            state = checkpoints.state_in(file, path, newest)
            if state.rounds_done != number:
                raise ValueError(f"it is of round {state.rounds_done}")
        return state

    def find(
        self, which: int | str, record: Mapping[str, Any], history: Sequence[RoundMetrics]
    ) -> int:
        """The number of a round that is kept, from a number or `best`."""
        kept = [number for number in self.rounds if number <= len(history)]
        text = str(which).strip().lower()
        if text == BEST:
            best = best_of(record, history)
            found = best_of(record, (history[number - 1] for number in kept if number))
            if not (best and found):
                raise FedAvgError(f"{self._run_dir} keeps no evaluated round, so none is best.")
            if found is not best:
                _LOGGER.warning(
                    "Round %d was best, but is not kept. Using the best that is, round %d.",
                    *(best.round, found.round),
                )
            return found.round
        if not (text.isascii() and text.isdecimal() and len(text) < 11):
            raise FedAvgError(f"--round must be a whole number or best, not {which!r}.")
        if int(text) not in kept:
            raise FedAvgError(
                f"{self._run_dir} does not keep round {text}. Of its {len(history)} rounds it "
                f"keeps {', '.join(map(str, kept))}."
            )
        return int(text)


def load(run_dir: Path, record: Mapping[str, Any], which: int | str | None) -> Checkpoint | None:
    """The run as it stood after a round: by default its last, or None if it has no checkpoint."""
    latest = checkpoints.load_latest(run_dir / CHECKPOINTS)
    if which is None:
        return latest
    if latest is None:
        raise FedAvgError(f"{run_dir} has no checkpoint.")
    past = History(run_dir)
    number = past.find(which, record, latest.history)
    return Checkpoint(past.state(number), latest.history[:number])
