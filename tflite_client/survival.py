"""Times to an event: the intervals that a model has hazards for, its curves, and the C-index."""

import math

import numpy as np

from tflite_client.errors import FedAvgError

INTERVALS, TIME_BINS = 16, 32
"""Each of the model's intervals is cut in two for the C-index."""


def interval_ends(mean: float, deviation: float) -> tuple[float, ...]:
    """Quantiles of the Weibull distribution that has about these moments (Justus, 1978)."""
    shape = min(max((deviation / max(mean, 1e-30)) ** -1.086, 0.3), 20) if deviation else 1.0
    scale = mean / math.gamma(1 + 1 / shape)
    shares = np.arange(1, INTERVALS + 1) / (INTERVALS + 0.2)
    return tuple(float(f"{end:.4g}") for end in scale * (-np.log1p(-shares)) ** (1 / shape))


def check(y: np.ndarray, source: str) -> None:
    if y.shape[1:] != (2,):
        raise FedAvgError(
            f"{source}: survival needs a time and an event for each example. For a table, give "
            "--label_column and --event_column."
        )
    if len(wrong := np.flatnonzero((y[:, 0] < 0) | ~np.isin(y[:, 1], (0, 1)))):
        raise FedAvgError(
            f"{source}: example {wrong[0]} has the time {y[wrong[0], 0]:g} and the event "
            f"{y[wrong[0], 1]:g}. A time is 0 or more, and an event is 0 or 1."
        )


def curves(hazards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The risk, or the mean chance that the event has come; and the chances that it has not."""
    surviving = np.cumprod(1 - hazards, -1)
    return 1 - surviving.mean(-1), surviving


def c_index(counts: np.ndarray) -> tuple[float, float]:
    """Harrell's, and its variance, from counts by time, by event and by risk.

    Within one bin of time the order is unknown. Half of those pairs count, each as a tie.
    """
    censored, events = np.reshape(counts, (TIME_BINS, 2, -1)).transpose(1, 0, 2)
    every = censored + events
    later, earlier = every[::-1].cumsum(0)[::-1] - every, events.cumsum(0) - events

    def against(others: np.ndarray, are_below: bool) -> np.ndarray:
        """For one example in each cell: its concordant pairs with them, and all its pairs."""
        total, below = others.sum(1, keepdims=True), others.cumsum(1) - others / 2
        return np.stack([below if are_below else total - below, total + 0 * below])

    ties = np.array([0.5, 1])[:, None, None]
    seen, lost = events.sum(1, keepdims=True), censored.sum(1, keepdims=True)
    of_censored = against(earlier, False) + ties * seen / 2
    of_events = against(earlier, False) + against(later, True) + ties * (seen - 1 + lost / 2)
    concordant, pairs = (of_censored * censored + of_events * events).sum((1, 2)) / 2
    if pairs <= 0:
        return math.nan, math.nan
    share = concordant / pairs
    spreads = (np.square(one[0] - share * one[1]) for one in (of_censored, of_events))
    variance = sum(
        (n * spread).sum() for n, spread in zip((censored, events), spreads, strict=True)
    )
    return float(share), float(variance / pairs**2)
