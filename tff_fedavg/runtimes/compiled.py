"""The round in TFF's deployment form: seven plain TensorFlow graphs. Running them needs no TFF."""

import dataclasses
import functools
import weakref
from collections.abc import Iterable

import numpy as np

from tff_fedavg.core import aligned
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.runtimes.interface import Arrays, RoundSums, split_result
from tff_fedavg.runtimes.sessions import GraphRunner


@dataclasses.dataclass(frozen=True)
class CompiledRound:
    prepare: GraphFunction
    work: GraphFunction
    zero: GraphFunction
    accumulate: GraphFunction
    merge: GraphFunction
    report: GraphFunction
    update: GraphFunction
    client_update: GraphFunction | None = None
    """Runs before `work` where clients keep state, train on older weights, or are large."""
    start_secret: GraphFunction | None = None
    """Gives the end of the server's state where that is noise, which no checkpoint may hold."""


_IN_USE: weakref.WeakValueDictionary[tuple[int, int], GraphRunner] = weakref.WeakValueDictionary()


def _loaded(piece: GraphFunction, threads: int) -> GraphRunner:
    """Runs that have a piece in common load it once, unless it has variables."""
    if piece.initializer:
        return GraphRunner(piece, threads)
    key = id(piece), threads  # A runner holds its piece, so the id stays its own.
    return _IN_USE.get(key) or _IN_USE.setdefault(key, GraphRunner(piece, threads))


class Pieces:
    """Runs a compiled round's pieces. Each is loaded on first use."""

    def __init__(self, compiled: CompiledRound, work_threads: int = 1) -> None:
        self._client_pieces = ("work", "client_update") if compiled.client_update else ("work",)
        self._compiled = compiled
        self._secret: Arrays = []
        self._secret_after = -1
        self._runner = functools.cache(
            lambda name: _loaded(
                getattr(compiled, name), work_threads if name in self._client_pieces else 1
            )
        )

    def load(self, *names: str) -> None:
        """Loads pieces now, so that threads do not race to."""
        for name in (*names, *self._client_pieces) if "work" in names else names:
            self._runner(name)

    @functools.cached_property
    def _zero(self) -> Arrays:
        """A session would hold its zeros in memory. NumPy's take none until they are written."""
        return [
            aligned.zeros_like(one) if one.dtype == np.float32 and not one.any() else one
            for one in GraphRunner(self._compiled.zero)()
        ]

    def _with_secret(self, state: ServerState) -> Arrays:
        """A round that is not the next, as after a rollback, must not meet the same noise."""
        if self._compiled.start_secret and self._secret_after != state.rounds_done:
            self._secret, self._secret_after = self._runner("start_secret")(), state.rounds_done
        return [*state, *self._secret]

    def prepare(self, state: ServerState) -> Arrays:
        return self._runner("prepare")(*self._with_secret(state))

    def work(self, client_data: Arrays, message: Arrays) -> Arrays:
        return self._runner("work")(*client_data, *message)

    def client_update(self, client_data: Arrays, message: Arrays, *exchanged: np.ndarray) -> Arrays:
        return self._runner("client_update")(*message[:2], *client_data, *exchanged)

    def train(
        self, client_data: Arrays, message: Arrays, kept: np.ndarray | None
    ) -> tuple[Arrays, np.ndarray | None]:
        """`work`, and the client's new kept state. An update that is left out changes none."""
        if kept is None and self._compiled.client_update:
            client_data = [*self.client_update(client_data, message), client_data[-1]]
        if kept is None:
            return self.work(client_data, message), None
        *report, new = self.client_update(client_data, message, message[2], kept)
        is_sound = all(np.isfinite(array).all() for array in report)
        return self.work([*report, client_data[-1]], message), new if is_sound else kept

    def accumulate(self, updates: Iterable[Arrays], start: Arrays | None = None) -> Arrays:
        """Adds up updates in the order given, holding one at a time. It empties each list."""
        total = start or list(self._zero)
        for update in updates:
            total = self._runner("accumulate")(*total, *update)
            update.clear()  # Whatever made it would hold it while the next is computed.
        return total

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        return self._runner("merge")(*first, *second)

    def finish(self, state: ServerState, total: Arrays) -> tuple[ServerState, RoundSums]:
        """It empties `total`, to make room for the server's update."""
        inputs = *self._with_secret(state), *self._runner("report")(*total)
        total.clear()
        new, sums = split_result(self._runner("update")(*inputs))
        self._secret, self._secret_after = list(new[len(state) :]), new.rounds_done
        return ServerState(new[: len(state)]), sums
