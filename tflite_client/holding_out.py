"""Which examples are held out of training: one rule, for simulations and for devices.

Each example draws a lot from 0 to 1, and the lowest lots are held out. HoldOut.java agrees.
"""

from typing import NamedTuple

import numpy as np

from tflite_client import randomness
from tflite_client.tables.cells import Coded
from tflite_client.tables.options import LEAST_ROWS

AUTO, ROWS, GROUP, TIME, CLIENT = "auto", "rows", "group", "time", "client"
RULES = (ROWS, GROUP, TIME, CLIENT)
_MOST_BATCHES = {ROWS: 20, GROUP: 20, TIME: 5, CLIENT: 1}


class Rule(NamedTuple):
    by: str = ROWS
    column: str | None = None
    keys: np.ndarray = np.zeros(0)
    """Each row's group, as text, or its time."""

    def of_rows(self, rows: np.ndarray) -> "Rule":
        return self._replace(keys=self.keys[rows]) if self.column else self


def question(by: str, column: str | None = None) -> str:
    """What a score under this rule is a score on."""
    asked = {
        ROWS: "new rows of known clients",
        GROUP: "new people or things",
        TIME: "later times",
        CLIENT: "new sites",
    }
    return asked[by] + f", by '{column}'" * bool(column)


def lot_of(seed: int, name: str) -> float:
    """Of a group or a client. A person who is at two sites draws the same lot at both."""
    return (randomness.derive_key(seed, 0, randomness.fnv1a(name), 1) >> 11) / 2**53


def lots(rule: Rule, seed: int, client_id: str, count: int) -> np.ndarray:
    """Of one client's examples. Except by time, one keeps its lot when more are added after it."""
    if rule.by == CLIENT:
        return np.full(count, lot_of(seed, client_id))
    if rule.by == TIME:  # Rows of one moment stay together, and one without a time trains.
        times = np.nan_to_num(rule.keys, nan=-np.inf)
        return (count - np.searchsorted(np.sort(times), times) - 0.5) / count
    key = randomness.derive_key(seed, 0, randomness.fnv1a(client_id), 0)
    own = (randomness.splitmix64(key, count) >> np.uint64(11)) / 2**53
    if rule.by == ROWS:
        return own
    groups = Coded.of(rule.keys.tolist())
    return np.where(rule.keys == "", own, groups.each(lambda name: lot_of(seed, name), float))


def cut_among(drawn: np.ndarray, fraction: float) -> float:
    """What holds out that share of a few lots, and at least one of them, but never all."""
    ordered = np.unique(drawn)
    if not fraction or len(ordered) < 2:
        return 0.0
    return float(ordered[min(max(round(fraction * len(ordered)), 1), len(ordered) - 1)])


def in_batches(by: str, drawn: np.ndarray) -> np.ndarray:
    """Numbers a client's held-out examples, so that those of two batches are independent."""
    count = min(max(len(drawn) // LEAST_ROWS, 1), _MOST_BATCHES[by])
    return np.searchsorted(np.sort(drawn), drawn) * count // max(len(drawn), 1)


class Parts(NamedTuple):
    """Of a device's examples."""

    train: np.ndarray
    test: np.ndarray
    choosing: np.ndarray
    """Those that choose the best round: the validation examples, or else half of the test's."""


def parts(
    by: str, drawn: np.ndarray, cut: float, validation: float, own_lot: float, guards_few: bool
) -> Parts:
    """With `guards_few`, no sum that is sent, nor a difference of two, rests on too few rows."""
    least = LEAST_ROWS if guards_few else int(by != ROWS)

    def is_too_few(*chosen: np.ndarray) -> bool:
        return by != CLIENT and min(one.sum() for one in chosen) < least

    test = drawn < cut
    test &= not is_too_few(test, ~test)
    if validation:
        choosing = ~test & (drawn < cut + validation * (1 - cut))
        choosing &= not is_too_few(choosing, ~(test | choosing))
        return Parts(~(test | choosing), test, choosing)
    half = test & (drawn < cut / 2)
    return Parts(~test, test, test & (own_lot < 0.5) if is_too_few(half, test & ~half) else half)
