"""Whether a trial is so far behind the others that more rounds would be wasted on it."""

import math
from collections.abc import Sequence

from tff_fedavg.analysis.rounds_to_target import Curve
from tff_fedavg.config.goals import Goal

FIRST_VERDICT = 16
LEAST_SHARE = 0.25
"""Of the leader's rounds. A high rate may stumble at first, and a low one may win late."""
_LEAST_LAG = 1.25


def _outlook(values: Curve, limit: int) -> float:
    """The best by round `limit`, if each doubling of the rounds gains as much as the last did.
    Where those gains still grow, each round gains as much as the recent ones."""
    done = max(values)
    early, halfway, best = (
        max((value for number, value in values.items() if number <= done / part), default=None)
        for part in (4, 2, 1)
    )
    if early is None or halfway is None or best is None:
        return math.inf
    gain = best - halfway
    if gain > halfway - early:
        return best + gain * (2 * (limit / done - 1))
    return best + gain * math.log2(limit / done)


def is_hopeless(curve: Curve, others: Sequence[Curve], goal: Goal, limit: int) -> bool:
    """It must lag, and its outlook must miss the target, or else the others' best."""
    own = {number: goal.sign * value for number, value in curve.items()}
    rivals = [(n, goal.sign * value) for one in others for n, value in one.items() if n <= limit]
    done = max(own, default=0)
    if not rivals or done < max(FIRST_VERDICT, LEAST_SHARE * limit):
        return False
    best, bar = max(own.values()), max(value for _, value in rivals)
    if goal.target is not None:
        bar = min(bar, goal.sign * goal.target)
    lags = any(value >= best and number * _LEAST_LAG <= done for number, value in rivals)
    return lags and _outlook(own, limit) < bar
