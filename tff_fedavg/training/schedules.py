"""Who trains in a simulated round, and from which weights: all together, or as in FedBuff."""

import logging
from collections.abc import Callable

import numpy as np

from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data.population import Population
from tff_fedavg.runtimes.fedbuff import FedBuffRuntime
from tff_fedavg.runtimes.interface import RoundSums, Runtime
from tff_fedavg.training import sampling, stragglers
from tff_fedavg.training.run import Run
from tff_fedavg.training.sampling import Cohort

Schedule = Callable[[], tuple[Cohort, ServerState, RoundSums]]
"""Computes the run's next round."""
_LOGGER = logging.getLogger(__name__)


def _are_enough(run: Run, reports: int, least: int) -> bool:
    if 0 < reports < least:
        _LOGGER.warning(
            "Round %d has %d of the %d updates that --aggregator needs, so none counts.",
            *(run.next_round, reports, least),
        )
    return reports >= least


def for_run(run: Run, runtime: Runtime, population: Population, least: int = 1) -> Schedule:
    """A round with fewer than `least` reports counts none, as the coordinator gives it up."""
    sizes, names = population.sizes, population.client_ids
    if isinstance(runtime, FedBuffRuntime):
        return _buffered(run, runtime, sizes, least)
    durations = stragglers.durations(run.config, sizes) if run.config.speed_spread else None

    def together() -> tuple[Cohort, ServerState, RoundSums]:
        cohort = sampling.sample_cohort(
            run.config, sizes, run.next_round, durations, names, run.allows
        )
        if not _are_enough(run, len(cohort.reporting), least):
            cohort = cohort._replace(reporting=[])
        run.spend_privacy([names[client] for client in cohort.reporting])
        return cohort, *runtime.run_round(run.state, run.next_round, cohort.reporting)

    return together


def _buffered(run: Run, runtime: FedBuffRuntime, sizes: np.ndarray, least: int) -> Schedule:
    config, past = run.config, run.folder.past
    cohort = cohort_size(config.client_fraction, len(sizes))
    clock = stragglers.BufferClock(config, sizes, cohort)
    while clock.rounds < len(run.history):
        clock.next_buffer()
    # After a rollback or new settings a version may be gone. Its clients get the next one.
    kept = past.rounds
    states = {v: past.state(next(n for n in kept if n >= v)) for v in clock.versions_in_use}
    run.folder.pinned = set(states)

    def next_buffer() -> tuple[Cohort, ServerState, RoundSums]:
        states[clock.rounds] = run.state
        reports, selected, dropped, seconds = clock.next_buffer()
        begun = {client: states[version] for client, version in reports}
        begun = begun if _are_enough(run, len(begun), least) else {}
        result = runtime.run_buffer(run.state, begun)
        for version in states.keys() - clock.versions_in_use:
            del states[version]
        run.folder.pinned = set(states)
        timed = seconds if config.speed_spread else None
        return Cohort(list(begun), selected, dropped, timed), *result

    return next_buffer
