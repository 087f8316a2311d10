"""What simulated clients keep between rounds, on disk, so that it need not fit in memory."""

from collections.abc import Sequence

import numpy as np

from tflite_client.client_states import ClientStates


class KeptStates:
    """Without a store, clients keep nothing and every state is None."""

    def __init__(
        self, store: ClientStates | None = None, ids: Sequence[str] = (), size: int = 0
    ) -> None:
        self._store, self._ids, self._size = store, ids, size

    def before(self, round_number: int, client: int) -> np.ndarray | None:
        if self._store is None:
            return None
        _, content = self._store.get(self._ids[client], round_number - 1)
        return np.frombuffer(content, "<f4") if content else np.zeros(self._size, np.float32)

    def after(self, round_number: int, client: int, state: np.ndarray | None) -> None:
        if self._store is not None and state is not None:
            self._store.put(self._ids[client], round_number, state.astype("<f4").tobytes())
