"""How large a site's numbers are, in steps of √2, so that other units show. Java agrees."""

import math

import numpy as np

from tflite_client.tables.options import LEAST_ROWS

STEPS, _STEP_OF_ONE = 160, 60
ANY = (0.0, 1e39)
_FEW_VALUES = 10
_CLOSE_MARGIN, _WIDE_MARGIN = 2, 6
"""In steps: factors of 2 and of 8."""


def vary(known: np.ndarray) -> bool:
    """If nearly all have one value, a mean and a variance give away that one, and the rest."""
    commonest = np.unique(known, return_counts=True)[1].max(initial=0)
    return bool(len(known) - commonest >= LEAST_ROWS)


def quartiles(values: np.ndarray) -> tuple[float, float] | None:
    """Of the sizes other than zero. A few distinct values may be codes, so they get leeway."""
    known = values[~np.isnan(values)]
    sizes = np.sort(np.abs(known[known != 0]))
    if not vary(known) or len(sizes) < LEAST_ROWS:
        return None
    leeway = 2 if len(np.unique(sizes)) < _FEW_VALUES else 1
    return float(sizes[len(sizes) // 4] / leeway), float(sizes[3 * len(sizes) // 4] * leeway)


def _step(size: float) -> int:
    fraction, exponent = math.frexp(size)
    step = _STEP_OF_ONE + 2 * (exponent - 1) + (fraction >= math.sqrt(0.5))
    return min(max(step, 0), STEPS - 1)


def _size(step: int) -> float:
    return float(f"{2 ** ((step - _STEP_OF_ONE) / 2):.3g}")


def votes(values: np.ndarray) -> np.ndarray:
    """A 1 for each step between the quartiles, and a last one that counts the site."""
    found = np.zeros(STEPS + 1)
    if between := quartiles(values):
        found[_step(between[0]) : _step(between[1]) + 1] = found[-1] = 1
    return found


def usual(total: np.ndarray) -> tuple[tuple[float, float] | None, float]:
    """The sizes that most sites have, with a margin, if half of them agree; and a large one."""
    counts, voters = total[:-1], total[-1]
    if not len(steps := np.flatnonzero(counts)):
        return None, 1.0
    groups = np.split(steps, np.flatnonzero(np.diff(steps) > 2) + 1)
    peaks = [counts[group].max() for group in groups]
    group, peak = groups[int(np.argmax(peaks))], max(peaks)
    if peak < voters / 2:
        return ANY, _size(steps[-1] + 1)
    members = voters - (sum(peaks) - peak)
    is_close = peak >= max(0.75 * members, 2) and members > voters / 2
    # Where the sizes span many steps, the next site's may lie as far again.
    margin = max(len(group), _CLOSE_MARGIN if is_close else _WIDE_MARGIN)
    low = _size(group[0] - margin) if group[0] else 0.0
    high = _size(group[-1] + 1 + margin) if group[-1] < STEPS - 1 else ANY[1]
    return (low, high), _size(group[-1] + 1)
