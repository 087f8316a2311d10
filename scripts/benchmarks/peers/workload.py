"""What a simulator's program reads and reports. It needs only NumPy."""

import functools
import json
import sys
import time
from pathlib import Path

import numpy as np

WEIGHT_DECAY = 0.004
"""On the hidden dense layers of the CIFAR-10 model."""
TABLE_UNITS = 32


def response_band(channels: int) -> np.ndarray:
    """Local response normalisation as a matrix product, which is faster in every library."""
    places = np.arange(channels)
    return (abs(places[:, None] - places) <= 4) * np.float32(0.001 / 9)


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
        self.variant: str = settings["variant"]
        self.x = np.load(self.folder / "x.npy", mmap_mode="r")
        self.y = np.load(self.folder / "y.npy")
        self.checked = slice(None, None, max(len(self.y) // 300, 1))
        self._round_ends: list[float] = []

    def _features(self, rows: slice) -> np.ndarray:
        x = np.array(self.x[rows])
        if self.model == "cifar_cnn":  # Peers are spared the augmentation that our model does.
            x = x[:, 4:-4, 4:-4].astype(np.float32)
            x -= x.mean((1, 2, 3), keepdims=True)
            return x / x.std((1, 2, 3), keepdims=True)
        if self.model == "char_lstm":
            return x.astype(np.int32)
        return np.multiply(x, 1 / 255, dtype=np.float32) if x.dtype == np.uint8 else x

    def client(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Features, with an image's channels last, and int32 labels. Padding has the label −1."""
        rows = slice(self.starts[index], self.starts[index + 1])
        return self._features(rows), self.y[rows]

    def round_done(self) -> None:
        self._round_ends.append(time.time())

    @property
    def check_features(self) -> np.ndarray:
        return self._features(self.checked)

    def finish(self, logits: np.ndarray) -> None:
        """Takes the logits of the `checked` rows, to show that the rounds trained the model."""
        y = self.y[self.checked]
        accuracy = float(np.mean((np.argmax(logits, -1) == y)[y >= 0]))
        result = {"round_ends": self._round_ends, "accuracy": accuracy}
        (self.folder / "result.json").write_text(json.dumps(result))


@functools.cache
def workload_in(folder: str) -> Workload:
    """For a worker process, which should read the files only once."""
    return Workload(folder)
