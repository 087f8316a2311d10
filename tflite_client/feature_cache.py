"""The outputs of a model's frozen front, kept for each example."""

import hashlib
from collections.abc import Callable

import numpy as np

_ENTRY_BYTES = 200


class FeatureCache:
    """Once it is full, further examples are computed each time. One thread may use it at a time."""

    def __init__(self, limit_bytes: int) -> None:
        self._room, self._kept = limit_bytes, dict[bytes, np.ndarray]()

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def rows(self, x: np.ndarray, compute: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
        keys = [hashlib.sha256(row.data).digest() for row in np.ascontiguousarray(x)]
        lacking = {key: place for place, key in enumerate(keys) if key not in self._kept}
        new = dict(zip(lacking, compute(x[list(lacking.values())]), strict=True)) if lacking else {}
        self._room -= sum(row.nbytes + _ENTRY_BYTES for row in new.values())
        if not self.is_full:
            self._kept |= new
        return [new[key] if key in new else self._kept[key] for key in keys]
