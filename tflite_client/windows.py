"""Windows of consecutive rows. Each is made only when it is read, so they take no memory."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Windows:
    """It stands for an array of shape (examples, length, columns), which `np.asarray` gives."""

    rows: np.ndarray
    starts: np.ndarray
    length: int
    dtype, ndim = np.dtype(np.float32), 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.starts), self.length, self.rows.shape[1]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Windows":
        return dataclasses.replace(self, starts=self.starts[chosen])

    def take(self, places: np.ndarray, axis: int = 0) -> "Windows":
        return self[places]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.rows[self.starts[:, None] + np.arange(self.length)], dtype)

    def trimmed(self) -> tuple[np.ndarray, np.ndarray]:
        """Only the span of rows that the windows cover, and their starts within it."""
        first, last = (self.starts.min(), self.starts.max()) if len(self) else (0, -self.length)
        return self.rows[first : last + self.length], self.starts - first
