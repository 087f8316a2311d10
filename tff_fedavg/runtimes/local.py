"""The `local` runtime on the CPU: a client per core, and updates added up as they come."""

import itertools
from collections.abc import Sequence

from tff_fedavg.core.server_state import ServerState
from tff_fedavg.runtimes.client_state import KeptStates
from tff_fedavg.runtimes.compiled import CompiledRound, Pieces
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.interface import Arrays, RoundSums
from tff_fedavg.runtimes.threads import OrderedPool

_GROUP_BYTES, _HELD_BYTES = 2**20, 2**26
_BYTES_A_CORE = 2**27
"""A client of a larger model takes several cores, so that fewer copies of it are in memory."""


class LocalRuntime:
    def __init__(
        self,
        compiled: CompiledRound,
        feed: ClientFeed,
        cores: int,
        cohort_size: int,
        kept: KeptStates,
        model_bytes: int,
    ) -> None:
        self.description = f"the CPU ({cores} core{'s' * (cores > 1)})"
        self._feed, self._kept = feed, kept
        # Where there are more cores than clients, each client gets several.
        self._workers = workers = min(cores // -(-model_bytes // _BYTES_A_CORE) or 1, cohort_size)
        self._pieces = Pieces(compiled, work_threads=cores // workers)
        self._pieces.load("work")
        self._pool = OrderedPool(workers)

    def run_round(
        self, state: ServerState, round_number: int, cohort: Sequence[int]
    ) -> tuple[ServerState, RoundSums]:
        message = self._pieces.prepare(state)

        def work(client: int) -> Arrays:
            data = self._feed.inputs(round_number, client)
            update, kept = self._pieces.train(
                data, message, self._kept.before(round_number, client)
            )
            self._kept.after(round_number, client, kept)
            return update

        # Handing a small client to a thread takes as long as training it, so they go in groups.
        size = min(len(cohort) // (8 * self._workers), _GROUP_BYTES // message[0].nbytes) or 1
        groups = [list(cohort[first : first + size]) for first in range(0, len(cohort), size)]
        updates = self._pool.map_longest_first(
            lambda group: list(map(work, group)),
            groups,
            lambda group: int(self._feed.population.sizes[group].sum()),
            _HELD_BYTES // (size * message[0].nbytes),
        )
        total = self._pieces.accumulate(itertools.chain.from_iterable(updates))
        return self._pieces.finish(state, total)

    def close(self) -> None:
        self._pool.close()
