"""A run's folder: its lock, its checkpoints as training goes, and its results at the end."""

import contextlib
import json
import logging
import math
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config.goals import Goal
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data import schemas
from tff_fedavg.models.paper import MODELS
from tff_fedavg.run_folder import changes, checkpoints, history, migrations, results, run_config
from tff_fedavg.run_folder.checkpoints import CHECKPOINTS, Checkpoint
from tff_fedavg.run_folder.curves import plot_run
from tff_fedavg.run_folder.locking import exclusive
from tff_fedavg.run_folder.metric_logs import MetricLogs
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.run_folder.raw_model import for_raw_rows
from tff_fedavg.run_folder.results import MODEL_FILE, RAW_MODEL_FILE, SUMMARY_FILE
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.client_states import ClientStates
from tflite_client.errors import FedAvgError, first_line, reading
from tflite_client.files import PARTIAL_PREFIX, atomic_path, write_json, writing

STATES_FILE = "clients.sqlite"
UNDONE = "undone"
_RESULTS = (SUMMARY_FILE, "weights.npz", MODEL_FILE, "metrics.csv", "curve.png", CHECKPOINTS)
_MOST_WAITING_BYTES = 256 * 2**20
_MOST_FROZEN_REPEATED = 10**6
_LOGGER = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(path: Path, record: dict[str, Any]) -> Iterator[None]:
    """Holds the folder for a run, if the run may use it."""
    with exclusive(path):
        if (path / run_config.FILE_NAME).exists():
            run_config.check_resumable(path, record)
        elif taken := [name for name in _RESULTS if (path / name).exists()]:
            raise FedAvgError(
                f"{path} holds {taken[0]} but no {run_config.FILE_NAME}, so it is not a run's "
                "folder. Choose another --output_dir."
            )
        yield


class RunFolder:
    """Opens a locked folder at its last checkpoint, or at `initial_state` if it has none."""

    def __init__(
        self,
        path: Path,
        record: dict[str, Any],
        initial_state: ServerState,
        states: ClientStates | None = None,
    ) -> None:
        self.path, self.record, self.states = path, record, states
        for folder in (path, path / CHECKPOINTS, path / history.FOLDER, path / results.BUNDLE):
            for leftover in folder.glob(PARTIAL_PREFIX + "*"):
                leftover.unlink()
        saved = checkpoints.load_latest(path / CHECKPOINTS, set_damaged_aside=True)
        if saved:
            saved = saved._replace(state=migrations.state_like(saved.state, initial_state, record))
        if saved and [np.shape(a) for a in saved.state] != [np.shape(a) for a in initial_state]:
            raise FedAvgError(f"The checkpoints in {path} are of another model or aggregator.")
        if not saved and (path / SUMMARY_FILE).exists():
            raise FedAvgError(
                f"{path} has results but no checkpoint to resume. Choose another --output_dir."
            )
        self.latest = saved or Checkpoint(initial_state, [])
        if states:
            if states.rounds < len(self.latest.history):
                raise FedAvgError(f"{path} cannot resume: its {STATES_FILE} is missing or too old.")
            states.forget_after(len(self.latest.history))
        self._saved_round = len(saved.history) if saved else -1
        self._next_save = 0.0
        self._state_bytes = history.size_of(initial_state)
        self._has_results = any(
            (path / name).exists() for name in (SUMMARY_FILE, MODEL_FILE, results.REPORT_FILE)
        )
        self.past = history.History(path)
        self.pinned: Collection[int] = ()
        """Rounds that are kept whatever their age."""
        self._record_settings()
        self._start_from_latest()
        self.save()

    def _record_settings(self) -> None:
        path, number = self.path, len(self.latest.history)
        if (path / run_config.FILE_NAME).exists() and (
            changed := run_config.changed_settings(run_config.read(path), self.record)
        ):
            changes.add(path, changes.SETTINGS, number, settings=changed)
            _LOGGER.info("After round %d: %s.", number, changes.describe(changes.read(path)[-1]))
        write_json(path / run_config.FILE_NAME, self.record)
        if self.record.get("preprocessing"):
            write_json(path / schemas.FILE_NAME, self.record["preprocessing"])

    def _start_from_latest(self) -> None:
        state, rounds = self.latest
        self.best = history.best_of(self.record, rounds)
        self.past.thin(lambda number: number <= len(rounds))
        self.past.add(len(rounds), state, lambda number: number <= len(rounds))
        self._logs = MetricLogs(self.path, rounds)
        self._update_bundle()

    def _update_bundle(self) -> None:
        if self.record.get("serve"):
            self.served_weights = self.latest.state.weights
            results.update_bundle(self.path, self.served_weights)

    def keep_architecture(self, model: PureModel) -> None:
        """So that the run exports and predicts even if it never finishes."""
        is_built_in = self.record["model"]["source"] in MODELS
        if not (is_built_in or results.architecture_file(self.path).exists()):
            with contextlib.suppress(*results.UNSAVABLE):  # It is reported at the end.
                results.save_model(model.keras_model, self.path / results.ARCHITECTURE)

    def _keeps(self, number: int) -> bool:
        if number in (0, self.best and self.best.round) or number in self.pinned:
            return True
        if self.states and not self.record.get("serve") and number < self._saved_round:
            return False  # Each round that is kept costs a copy of its clients' states.
        return history.survives(number, len(self.latest.history), self._state_bytes)

    def add_round(self, state: ServerState, metrics: RoundMetrics, save_now: bool = False) -> None:
        if self.states:  # First, so that no checkpoint is ahead of them.
            self.states.commit(metrics.round)
        # One assignment, so that Ctrl-C cannot come between the state and its metrics.
        self.latest = Checkpoint(state, [*self.latest.history, metrics])
        self.best = history.best_of(self.record, filter(None, (self.best, metrics)))
        self.past.add(metrics.round, state, self._keeps)
        is_full = len(self.past.waiting) * self._state_bytes > _MOST_WAITING_BYTES
        if save_now or is_full or self._has_results or time.monotonic() >= self._next_save:
            self.save()
        self._logs.append(metrics)

    def save(self) -> None:
        started = time.monotonic()
        if self._saved_round != len(self.latest.history):
            self._withdraw_results()
            self.past.write()
            checkpoints.save(self.path / CHECKPOINTS, self.latest)
            self._update_bundle()
            self.past.thin(self._keeps)
            if self.states:  # The checkpoint before this one is kept too.
                older = [] if self.record.get("serve") else self.past.rounds
                spared = [number for number in older if 0 < number < self._saved_round]
                self.states.forget_before(self._saved_round, spared)
            self._saved_round = len(self.latest.history)
        # At least a second apart, and at most a fiftieth of the run's time.
        self._next_save = started + max(1.0, 50 * (time.monotonic() - started))

    def _withdraw_results(self) -> None:
        if self._has_results:
            results.withdraw(self.path)
            self._has_results = False

    @property
    def reachable(self) -> list[int]:
        """The rounds that it can go back to. Devices keep their own states for only two."""
        if not (self.states and self.record.get("serve")):
            return self.past.rounds
        oldest = checkpoints.rounds_in(self.path / CHECKPOINTS)[0]
        return [number for number in self.past.rounds if not 0 < number < oldest]

    def earlier(self, which: int | str) -> Checkpoint:
        """The run after a round that it can go back to."""
        number = self.past.find(which, self.record, self.latest.history)
        if number not in self.reachable:
            oldest = checkpoints.rounds_in(self.path / CHECKPOINTS)[0]
            raise FedAvgError(
                f"This run's devices keep states of their own, and none from before round "
                f"{oldest}. To go on from round {number} with new states, serve a new folder with "
                f"--initial_run={self.path} --initial_round={number}."
            )
        state = migrations.state_like(self.past.state(number), self.latest.state, self.record)
        return Checkpoint(state, self.latest.history[:number])

    def go_back(self, earlier: Checkpoint) -> None:
        """A crash on the way leaves the run at its last round or at the earlier one."""
        number, last = len(earlier.history), len(self.latest.history)
        if number == last:
            return
        folder = self.path / CHECKPOINTS
        self.save()
        self._withdraw_results()
        checkpoints.save(folder, earlier)
        with writing(self.path / UNDONE):
            undone = Path(self.path, UNDONE, str(len(changes.read(self.path)) + 1))
            undone.mkdir(parents=True, exist_ok=True)
            for later in (n for n in checkpoints.rounds_in(folder) if n > number):
                checkpoints.path_of(folder, later).replace(checkpoints.path_of(undone, later))
        self.latest, self._saved_round = earlier, number
        kept_in = str(undone.relative_to(self.path))
        changes.add(self.path, changes.ROLLBACK, last, to_round=number, kept_in=kept_in)
        if self.states:
            self.states.forget_after(number)
        self._logs.close()
        self._start_from_latest()
        self.past.write()

    def write_results(self, model: TaskModel, summary: dict[str, Any], goal: Goal) -> None:
        self.save()
        self._logs.flush()
        self._has_results = True
        model.set_weights(self.latest.state.weights)
        with atomic_path(self.path / "weights.npz") as partial:
            is_large = sum(math.prod(one.shape) for one in model.frozen) > _MOST_FROZEN_REPEATED
            variables = model.variables if is_large else model.keras_model.weights
            np.savez(partial, *variables)
        self._write_keras_model(model)
        with atomic_path(self.path / "curve.png") as partial:
            plot_run(self.latest.history, goal, model.task, partial)
        write_json(self.path / SUMMARY_FILE, summary)

    def write_report(self, page: str) -> None:
        self.save()
        self._has_results = True
        with atomic_path(self.path / results.REPORT_FILE) as partial:
            partial.write_text(page, "utf-8", "backslashreplace")

    def stored_summary(self) -> dict[str, Any]:
        """That of the last round, if the run has ended there before."""
        if not (path := self.path / SUMMARY_FILE).exists():
            return {}
        with reading(path, "a run's summary"):
            return dict(json.loads(path.read_bytes()))

    def _write_keras_model(self, model: PureModel) -> None:
        try:
            results.save_model(model.keras_model, self.path / MODEL_FILE)
            (self.path / results.ARCHITECTURE).unlink(missing_ok=True)
            if (raw := for_raw_rows(model)) is not None:
                results.save_model(raw, self.path / RAW_MODEL_FILE)
        except results.UNSAVABLE as error:
            _LOGGER.warning(
                "Keras cannot save this model (%s). Its weights are in weights.npz.",
                first_line(error),
            )
