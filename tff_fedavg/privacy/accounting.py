"""From what a run has released to epsilon, with dp-accounting's privacy loss distributions."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import dp_accounting
import numpy as np
from dp_accounting.pld import privacy_loss_distribution as pld
from dp_accounting.rdp import RdpAccountant, compute_epsilon

_STEPS_PER_EPSILON = 2000
_MOST_FOR_PLD = 1000
_ORDERS = (*range(2, 33), 48, 64, 128, 256, 1024)
"""Whole ones have a closed form."""


@dataclasses.dataclass(frozen=True)
class Rounds:
    """Consecutive rounds that released the same event."""

    noise_multiplier: float
    sampling_rate: float | None = None
    """Without one, no amplification is claimed: real devices choose when to come."""
    count: int = 1
    has_tree: bool = False
    max_participation: int | None = None
    min_separation: int | None = None

    def times(self, count: int) -> "Rounds":
        return dataclasses.replace(self, count=count)

    def squared_sensitivity(self) -> int:
        """Of all that is noised, to one client whose updates have norm 1, without sampling.

        A node of a tree adds up 2**level rounds (Kairouz et al., 2021). At each level the worst
        client fills as few nodes as it can. The bound also covers a tree that was begun anew.
        """
        separation = self.min_separation or 1
        most = min(self.max_participation or self.count, -(-self.count // separation))
        total = 0
        for level in range(self.count.bit_length() if self.has_tree else min(self.count, 1)):
            in_a_node = min(most, -(-(2**level) // separation))
            full, rest = divmod(most, in_a_node)
            total += full * in_a_node**2 + rest**2
        return total


def round_event(noise_multiplier: float, sampling_rate: float | None) -> dp_accounting.DpEvent:
    event = dp_accounting.GaussianDpEvent(noise_multiplier)
    if sampling_rate is None:
        return event
    return dp_accounting.PoissonSampledDpEvent(sampling_rate, event)


@functools.lru_cache(64)
def _renyi(noise: float, rate: float | None) -> np.ndarray:
    accountant = RdpAccountant(_ORDERS)
    accountant.compose(round_event(noise, rate))
    return accountant.rdp


@functools.lru_cache(16)
def _losses(noise: float, rate: float | None, step: float) -> pld.PrivacyLossDistribution:
    return pld.from_gaussian_mechanism(
        noise, value_discretization_interval=step, sampling_prob=rate or 1.0
    )


def epsilon(spent: Sequence[Rounds], delta: float) -> float:
    """Rényi's looser bound sets how fine the distributions must be, which keeps them quick."""
    spent = [one for one in spent if one.count]
    if not spent or not all(one.noise_multiplier for one in spent):
        return math.inf if spent else 0.0
    events = [
        (one.noise_multiplier, one.sampling_rate, one.count)
        if (one.sampling_rate or 1) < 1
        else (one.noise_multiplier / math.sqrt(one.squared_sensitivity()), None, 1)
        for one in spent
    ]
    divergences = sum(_renyi(noise, rate) * count for noise, rate, count in events)
    loose = float(compute_epsilon(_ORDERS, divergences, delta)[0])
    if not 0 < loose < _MOST_FOR_PLD:
        return loose
    compositions = sum(count for *_, count in events)
    step = max(loose, 0.2) / max(_STEPS_PER_EPSILON, 100 * math.sqrt(compositions))
    step = 2.0 ** math.floor(math.log2(step))
    parts = (_losses(noise, rate, step).self_compose(count) for noise, rate, count in events)
    whole = functools.reduce(lambda first, second: first.compose(second), parts)
    return min(float(whole.get_epsilon_for_delta(delta)), loose)
