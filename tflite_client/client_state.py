"""A device's own state between rounds. The server says which of its rounds counted last."""

import dataclasses
import hashlib
import logging
from pathlib import Path

import numpy as np

from tflite_client.client_states import ClientStates
from tflite_client.files import writing

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LastCounted:
    run: str
    round: int
    """0 before the device's first."""


class KeptState:
    def __init__(self, cache: Path, client_id: str, last: LastCounted) -> None:
        name = hashlib.sha256(f"{last.run}\0{client_id}".encode()).hexdigest()
        with writing(cache):
            cache.mkdir(parents=True, exist_ok=True)
        self._store, self._last = ClientStates(cache / f"{name}.sqlite"), last.round

    def load(self) -> np.ndarray | None:
        number, content = self._store.get("", self._last)
        if number == self._last:
            return np.frombuffer(content, "<f4") if content else None
        _LOGGER.warning("This device's state of round %d is lost. It starts afresh.", self._last)
        return None

    def save(self, round_number: int, state: np.ndarray) -> None:
        # One more is kept, for a server that has to go back to its older checkpoint.
        self._store.forget_before(self._last - 1)
        self._store.put("", round_number, state.astype("<f4").tobytes())
        self._store.commit(round_number)

    def close(self) -> None:
        self._store.close()
