"""Which clients take part in a round, as a function of (seed, round), except under DP."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.config.training import CohortSettings
from tflite_client.randomness import derive_key, fnv1a

_ROUNDING = 1e-9  # 0.29 × 100 is 28.99… in floating point.


class Cohort(NamedTuple):
    reporting: list[int]
    """The clients whose updates count, largest first so that no core is left with a long tail."""
    selected: int
    dropped: int
    seconds: float | None = None
    """On the clock of devices, if there is one."""


def _shuffled(count: int, generator: random.Random) -> Iterator[int]:
    """A lazy Fisher-Yates shuffle, whose cost depends on how much of it is read."""
    moved: dict[int, int] = {}
    for position in range(count):
        # Of Python's methods only random() is promised to stay the same.
        other = position + int(generator.random() * (count - position))
        yield moved.get(other, other)
        moved[other] = moved.pop(position, position)


def _poisson(count: int, rate: float) -> Iterator[int]:
    """Each client, independently. Amplification needs this to be secret, so it has no seed."""
    entropy, client = random.SystemRandom(), -1
    while True:
        skipped = math.log1p(-entropy.random()) / math.log1p(-rate) if rate < 1 else 0
        client += 1 + int(skipped)
        if client >= count:
            return
        yield client


def _private_cohort(
    config: CohortSettings, names: Sequence[str], round_number: int, allows: Callable[[str], bool]
) -> Cohort:
    """A client's fate follows from its own id. Else removing one would change others' too."""

    def draw(client: int, *parts: int) -> float:
        return (derive_key(config.seed, fnv1a(names[client]), *parts) >> 11) / 2**53

    def is_online(client: int) -> bool:
        if config.rounds_per_day:
            local_time = ((round_number - 1) / config.rounds_per_day - draw(client, 0, 0)) % 1
            return local_time < config.availability
        return config.availability == 1 or draw(client, round_number, 0) < config.availability

    goal = cohort_size(config.client_fraction, len(names))
    if config.limits_participation:  # Who takes part is then no secret.
        order = _shuffled(len(names), random.Random(derive_key(config.seed, round_number)))
        eligible = (client for client in order if allows(names[client]) and is_online(client))
        selected = list(itertools.islice(eligible, goal))
    else:
        selected = list(filter(is_online, _poisson(len(names), goal / len(names))))
    dropout = config.client_dropout
    survivors = [c for c in selected if not dropout or draw(c, round_number, 1) >= dropout]
    return Cohort(survivors, len(selected), len(selected) - len(survivors))


def sample_cohort(
    config: CohortSettings,
    sizes: np.ndarray,
    round_number: int,
    durations: np.ndarray | None = None,
    client_ids: Sequence[str] | None = None,
    allows: Callable[[str], bool] = lambda _: True,
) -> Cohort:
    """With each client's `durations`, the quickest of those selected count. DP uses the rest."""

    def largest_first(clients: list[int]) -> list[int]:
        return sorted(clients, key=lambda client: (-sizes[client], client))

    if config.is_private:
        names = client_ids or list(map(str, range(len(sizes))))
        cohort = _private_cohort(config, names, round_number, allows)
        return cohort._replace(reporting=largest_first(cohort.reporting))
    generator = random.Random(derive_key(config.seed, round_number))
    num_clients = len(sizes)

    def is_online(client: int) -> bool:
        if config.rounds_per_day:  # Clients lie in order around the globe, online in their night.
            local_time = ((round_number - 1) / config.rounds_per_day - client / num_clients) % 1
            return local_time < config.availability
        return config.availability == 1 or generator.random() < config.availability

    goal = cohort_size(config.client_fraction, num_clients)
    wanted = math.ceil(goal * config.over_selection - _ROUNDING)
    selected = list(itertools.islice(filter(is_online, _shuffled(num_clients, generator)), wanted))
    survivors = [client for client in selected if generator.random() >= config.client_dropout]
    seconds = None
    if durations is not None:
        survivors.sort(key=durations.__getitem__)
        awaited = survivors[:goal] if len(survivors) >= goal else selected
        seconds = float(durations[awaited].max(initial=0))
    reporting = largest_first(survivors[:goal])
    return Cohort(reporting, len(selected), len(selected) - len(survivors), seconds)
