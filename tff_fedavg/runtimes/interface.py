"""What every runtime takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tff_fedavg.core.server_state import ServerState

Arrays = list[np.ndarray]
"""A TFF value, flattened in the order of its type."""


class RoundSums(NamedTuple):
    """The second result of the federated round."""

    clients: int
    rejected: int
    examples: int
    loss: float
    applied: bool
    cut: float = 0.0
    """How many values the clients' fixed point cut short."""
    squares: float = 0.0
    """Of the values that they put on a coarse grid."""

    @property
    def mean_loss(self) -> float | None:
        return self.loss / self.examples if self.examples else None


def split_result(result: Arrays) -> tuple[ServerState, RoundSums]:
    count = len(RoundSums._fields)
    return ServerState(result[:-count]), RoundSums(
        *(np.asarray(value).item() for value in result[-count:])
    )


class Runtime(Protocol):
    description: str
    """Says which devices do the work."""

    def run_round(
        self, state: ServerState, round_number: int, cohort: Sequence[int]
    ) -> tuple[ServerState, RoundSums]: ...

    def close(self) -> None: ...
