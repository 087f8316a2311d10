"""Checkpoints: the server's state and all metrics so far, in one .npz file without pickle."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tff_fedavg.core import aligned
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.run_folder import metrics
from tff_fedavg.runtimes.interface import Arrays
from tflite_client.errors import FedAvgError, first_line, refuse_newer
from tflite_client.files import atomic_path

CHECKPOINTS = "checkpoints"
FORMAT_VERSION = 1
_KEPT = 2
_LOGGER = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    state: ServerState
    history: list[metrics.RoundMetrics]


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("round-" + "[0-9]" * 10 + ".npz"), reverse=True)


def path_of(folder: Path, number: int) -> Path:
    return folder / f"round-{number:010d}.npz"


def rounds_in(folder: Path) -> list[int]:
    """Oldest first."""
    return [int(path.stem.removeprefix("round-")) for path in reversed(_newest_first(folder))]


def storable(state: ServerState) -> Arrays:
    """An aggregator's strings come as objects, which NumPy would pickle."""
    return [a.astype("S") if a.dtype == object else a for a in map(np.asarray, state)]


def state_in(file: Mapping[str, np.ndarray], path: Path, newest_version: int) -> ServerState:
    refuse_newer(path, int(file["format_version"]), newest_version)
    count = sum(name.startswith("arr_") for name in file)
    return ServerState(aligned.copy(file[f"arr_{index}"]) for index in range(count))


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """Older checkpoints go only once the new one is safely on disk."""
    path, table = path_of(folder, len(checkpoint.history)), metrics.to_table(checkpoint.history)
    with atomic_path(path) as partial:
        np.savez(partial, *storable(checkpoint.state), format_version=FORMAT_VERSION, metrics=table)
    for old in [other for other in _newest_first(folder) if other <= path][_KEPT:]:
        old.unlink()


def _read(path: Path) -> Checkpoint:
    with path.open("rb") as stream, np.load(stream) as file:
        state, history = state_in(file, path, FORMAT_VERSION), metrics.from_table(file["metrics"])
    if state.rounds_done != len(history):
        raise ValueError("its state and its metrics are of different rounds")
    return Checkpoint(state, history)


def load_latest(folder: Path, *, set_damaged_aside: bool = False) -> Checkpoint | None:
    """The newest sound checkpoint, or None if there never was one."""
    damaged: list[tuple[Path, str]] = []
    for path in _newest_first(folder):
        try:
            checkpoint = _read(path)
        except FedAvgError:
            raise
        except Exception as error:  # The zip's checksums catch altered bytes.
            damaged.append((path, first_line(error)))
            continue
        for bad, reason in damaged:
            _LOGGER.warning("The checkpoint %s is damaged (%s). Using %s.", bad, reason, path.name)
            if set_damaged_aside:
                bad.replace(bad.with_suffix(".damaged"))
        return checkpoint
    if damaged:
        raise FedAvgError(
            f"The checkpoint {damaged[0][0]} is damaged ({damaged[0][1]}), and no older one is "
            f"sound. Restore it, or delete {folder} to start from round 1."
        )
    return None
