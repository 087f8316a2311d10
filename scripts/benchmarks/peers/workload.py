"""What a simulator's program reads and reports. It needs only NumPy."""

import json
import sys
import time
from pathlib import Path

import numpy as np


class Workload:
    def __init__(self, folder: str | None = None) -> None:
        self.folder = Path(folder or sys.argv[1])
        settings = json.loads((self.folder / "settings.json").read_text())
        self.model: str = settings["model"]
        self.classes: int = settings["classes"]
        self.batch_size: int = settings["batch_size"]
        self.rate: float = settings["rate"]
        self.cohorts: list[list[int]] = settings["cohorts"]
        self.starts: list[int] = settings["starts"]
        self.x = np.load(self.folder / "x.npy", mmap_mode="r")
        self.y = np.load(self.folder / "y.npy")
        self._round_ends: list[float] = []

    def client(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """float32 images of 28×28×1, and int32 labels."""
        rows = slice(self.starts[index], self.starts[index + 1])
        return np.array(self.x[rows]), self.y[rows]

    def round_done(self) -> None:
        self._round_ends.append(time.time())

    @property
    def check_images(self) -> np.ndarray:
        return np.array(self.x[::50])

    def finish(self, logits: np.ndarray) -> None:
        """Takes the logits of `check_images`, to show that the rounds trained the model."""
        accuracy = float(np.mean(np.argmax(logits, 1) == self.y[::50]))
        result = {"round_ends": self._round_ends, "accuracy": accuracy}
        (self.folder / "result.json").write_text(json.dumps(result))
