"""When a run has ended: the final model, with this device's local layers and fine-tuning."""

import contextlib
import dataclasses
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client.bundle import MANIFEST_FILE, MODEL_FILE, WEIGHTS_FILE
from tflite_client.client_state import KeptState, LastCounted
from tflite_client.files import atomic_path
from tflite_client.trainer import Data, Trainer
from tflite_client.wire import protocol


@dataclasses.dataclass(frozen=True)
class Final:
    """The `final` of the coordinator's last answer."""

    bundle: str
    round: int = 1
    epochs: int = 0
    batch_size: int | None = None
    learning_rate: float = 0.0
    seed: int = 0
    last_counted: dict[str, Any] | None = None


def personalise(trainer: Trainer, final: Final, data: Data, client_id: str, cache: Path) -> None:
    """`trainer` holds the final shared weights."""
    kept = None
    if final.last_counted:
        last = protocol.from_known_keys(LastCounted, final.last_counted, "The server")
        with contextlib.closing(KeptState(cache, client_id, last)) as state:
            kept = state.load()
    trainer.begin(kept=kept)
    if final.epochs:
        schedule = final.epochs, final.batch_size or math.inf, final.learning_rate, final.seed
        trainer.client_update(None, data, *schedule, round_number=final.round, client_id=client_id)


def save(trainer: Trainer, folder: Path) -> None:
    with atomic_path(folder / WEIGHTS_FILE) as partial:
        np.save(partial, trainer.get_weights())
    for name in (MODEL_FILE, MANIFEST_FILE):
        with atomic_path(folder / name) as partial:
            shutil.copyfile(trainer.bundle.folder / name, partial)
