"""The server's state between rounds."""

import numpy as np


class ServerState(tuple[np.ndarray, ...]):
    """TFF's state, flattened. The order is also that of a checkpoint's arrays, so it is fixed.

    Between the weights and any broadcast lie the optimiser's slots, then the aggregator's state.
    """

    @property
    def rounds_done(self) -> int:
        return int(self[0])

    @property
    def weights(self) -> np.ndarray:
        return self[1]

    @property
    def broadcast(self) -> np.ndarray:
        """Where clients get more than the weights: an algorithm's vector, or a grid's span."""
        return self[-1]

    def with_broadcast(self, broadcast: np.ndarray) -> "ServerState":
        return ServerState((*self[:-1], broadcast))
