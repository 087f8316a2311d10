"""Finds numbers such as -9999 that seem to stand for a missing value. MissingCodes.java agrees.

A code is round, repeated, and far outside the rest. Zero is never one. Nor is a cap, which the
rest comes close to, or the end of a long tail, which is near on a logarithmic scale.
"""

import math
import re

import numpy as np

_NINES = re.compile(r"9+[78]?|77+|88+|3276[78]|65535|99925")
_MOST_AT_AN_END, _MANY, _FEW = 4, 10, 50
Known = tuple[float, float]
"""A column's mean and deviation in training."""


def _digits(value: float) -> str:
    return f"{abs(value):.3f}".rstrip("0").replace(".", "")


def _is_nines(value: float) -> bool:
    return abs(value) >= 9 and bool(_NINES.fullmatch(_digits(value)))


def _is_round(value: float) -> bool:
    return value == round(value) and bool(re.fullmatch("[1-9]0*", _digits(value)))


def _is_telling(value: float) -> bool:
    """Other round values need more evidence."""
    return _is_nines(value) or value <= -100


def _is_like(value: float, other: float) -> bool:
    return _digits(other).endswith("9") if _is_nines(value) else _is_round(other)


def _is_far_below(value: float, rest: np.ndarray) -> bool:
    gap = rest[0] - value
    is_lone_negative = value < 0 <= rest[0] and len(rest) >= _MANY
    return gap > (1 if _is_telling(value) else 3) * (rest[-1] - rest[0]) or (
        is_lone_negative and gap > 5 * (rest[3] - rest[0]) and gap > rest.std() / 4
    )


def _is_far_above(value: float, rest: np.ndarray, known: Known | None) -> bool:
    if value - (top := rest[-1]) <= (1 if _is_nines(value) else 3) * (top - rest[0]):
        return False
    if top <= 0 or value > 10 * top:
        return True
    centre = known[0] if known and known[0] > 0 else np.median(rest[rest > 0])
    return math.log(value / top) > 2 * math.log(top / centre)


def _is_code(value: float, count: np.integer, rest: np.ndarray, known: Known | None) -> bool:
    """`rest` holds the other distinct values, in order."""
    is_telling = _is_telling(value)
    is_long = _is_nines(value) and abs(value) >= 999
    if known:
        mean, reach = known[0], 3 * known[1]
        if abs(value - mean) <= reach:
            return False
        rest = np.union1d(rest, [mean - reach, mean + reach])
    least = 1 if (known and is_telling) or (is_long and value < 0) else 2 if is_long else 3
    if count < least or len(rest) < (2 if is_telling else _MANY):
        is_above_one = len(rest) == 1 and value > 10 * abs(rest[0])
        return bool(count >= least and is_long and (value < 0 or is_above_one))
    large = rest[rest * np.sign(value) >= 9] if len(rest) <= _FEW else ()
    if sum(_is_like(value, other) for other in large) > max(len(large) / 2, 1):
        return False  # As among doses of 10, 20 and 50, or prices that all end in 9.
    return _is_far_below(value, rest) if value < rest[0] else _is_far_above(value, rest, known)


def _may_be_low(value: float) -> bool:
    return _is_nines(value) or (value < 0 and _is_round(value))


def _may_be_high(value: float) -> bool:
    return value >= 9 and (_is_nines(value) or _is_round(value))


def among(values: np.ndarray, known: Known | None = None) -> list[float]:
    """In order. NaN is passed over."""
    values = values[~np.isnan(values)]
    if not len(values) or not (_may_be_low(values.min()) or _may_be_high(values.max())):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    size = last = len(distinct)
    while last > max(size - _MOST_AT_AN_END, 2) and _is_nines(distinct[last - 1]):
        last -= 1  # A code at the top must not hide one at the bottom.
    low, high = 0, size
    for place in range(min(_MOST_AT_AN_END, last)):
        if not _may_be_low(distinct[place]):
            break
        if _is_code(distinct[place], counts[: place + 1].sum(), distinct[place + 1 : last], known):
            low = place + 1
    for place in range(size - 1, max(size - _MOST_AT_AN_END, low) - 1, -1):
        if not _may_be_high(distinct[place]):
            break
        if _is_code(distinct[place], counts[place:].sum(), distinct[low:place], known):
            high = place
    return [*distinct[:low].tolist(), *distinct[high:].tolist()]
