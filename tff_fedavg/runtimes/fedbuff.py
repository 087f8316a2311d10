"""FedBuff on this machine's cores: the same pieces, with each client on its own version."""

from collections.abc import Mapping, Sequence

import numpy as np

from tff_fedavg.algorithm.fedbuff import discounted
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.runtimes.compiled import CompiledRound, Pieces
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.interface import Arrays, RoundSums
from tff_fedavg.runtimes.threads import OrderedPool


class FedBuffRuntime:
    """`compiled` is a round whose clients report, with its `client_update`."""

    def __init__(self, compiled: CompiledRound, feed: ClientFeed, cores: int, size: int) -> None:
        self.description = f"the CPU ({cores} core{'s' * (cores > 1)}), in buffers of {size}"
        workers = min(cores, size)
        self._feed, self._pieces = feed, Pieces(compiled, work_threads=cores // workers)
        self._pieces.load("work", "prepare")
        self._pool = OrderedPool(workers)

    def run_round(
        self, state: ServerState, round_number: int, cohort: Sequence[int]
    ) -> tuple[ServerState, RoundSums]:
        return self.run_buffer(state, dict.fromkeys(cohort, state))

    def run_buffer(
        self, state: ServerState, begun: Mapping[int, ServerState]
    ) -> tuple[ServerState, RoundSums]:
        """`begun` has, for each client, the server's state when it began to train."""
        message = self._pieces.prepare(state)

        def work(client: int) -> Arrays:
            done = begun[client].rounds_done
            data = self._feed.inputs(done + 1, client)
            delta, *rest = self._pieces.client_update(data, self._pieces.prepare(begun[client]))
            with np.errstate(invalid="ignore"):  # `work` leaves out what is not finite.
                delta = discounted(delta, state.rounds_done - done)
            return self._pieces.work([delta, *rest, data[-1]], message)

        return self._pieces.finish(
            state, self._pieces.accumulate(self._pool.map(work, list(begun)))
        )

    def close(self) -> None:
        self._pool.close()
