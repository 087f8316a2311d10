"""`rollback`: makes an earlier round a run's last."""

import contextlib
import os
from pathlib import Path

from tff_fedavg.run_folder import checkpoints, run_config
from tff_fedavg.run_folder.folder import CHECKPOINTS, STATES_FILE, RunFolder
from tff_fedavg.run_folder.locking import exclusive
from tflite_client.client_states import ClientStates
from tflite_client.errors import FedAvgError


def rollback(run_dir: str | os.PathLike[str], round: int | str) -> int:
    """Undoes the rounds after `round`, a number or "best", and returns its number.

    The run goes on from there when it is resumed. The privacy that was spent stays spent.
    """
    path = Path(run_dir)
    run_config.read(path)  # Before the lock, which would make the folder.
    with exclusive(path), contextlib.ExitStack() as stack:
        if (latest := checkpoints.load_latest(path / CHECKPOINTS)) is None:
            raise FedAvgError(f"{path} has no checkpoint.")
        states = None
        if (path / STATES_FILE).exists():
            states = stack.enter_context(contextlib.closing(ClientStates(path / STATES_FILE)))
        folder = RunFolder(path, run_config.read(path), latest.state, states)
        folder.go_back(earlier := folder.earlier(round))
    return len(earlier.history)
