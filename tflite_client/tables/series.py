"""Cuts a table's rows into windows. None crosses a client, a group or a gap in time."""

from typing import NamedTuple

import numpy as np

from tflite_client.errors import FedAvgError, UnfitError
from tflite_client.tables.sheets import Sheets
from tflite_client.windows import Windows

_USUAL_SHARE, _GAP = 0.85, 1.5


class Readings(NamedTuple):
    """A table's rows, in its own order."""

    features: np.ndarray
    """They end in those of the label, if its past is an input."""
    times: np.ndarray
    names: np.ndarray
    """Of each row's series: its client, and its group."""
    has_label: np.ndarray


class Cut(NamedTuple):
    windows: Windows
    """For each of the readings. Only those of the rows that are `whole` mean anything."""
    whole: np.ndarray


def names_of(rows: Sheets, group: str | None) -> np.ndarray:
    owners = rows.owners(strict=False) or [""] * len(rows)
    groups = rows.keys(group) if group else [""] * len(rows)
    return np.array([f"{owner}\0{key}" for owner, key in zip(owners, groups, strict=True)], object)


def _in_order(readings: Readings, rows: Sheets) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a time, by series and then by time; and each one's series."""
    series, name = np.unique(readings.names, return_inverse=True)[1], rows.options.time_column or ""
    order = np.lexsort((readings.times, series))
    order = order[~np.isnan(readings.times[order])]
    repeats = np.flatnonzero((np.diff(series[order]) == 0) & (np.diff(readings.times[order]) == 0))
    if len(repeats):
        problem = (
            f"{len(repeats):,} of the times occur twice for one client. Keep one row for each "
            "time, or if there are several series, name their column in --group_column"
        )
        if (first := order[repeats[0] : repeats[0] + 2].min()) < len(rows):
            raise rows.error(int(first), name, problem)
        raise UnfitError(f"Column '{name}': {problem}.", "cells", name)
    return order, series[order]


def _begins_anew(times: np.ndarray, series: np.ndarray) -> np.ndarray:
    """A gap is half as long again as a step that is usual in its series, as a weekend may be."""
    is_first = np.diff(series, prepend=-1) > 0
    for own in np.split(np.arange(len(times)), np.flatnonzero(is_first)[1:]):
        if len(steps := np.diff(times[own])):
            is_first[own[1:]] = steps > _GAP * np.sort(steps)[int(_USUAL_SHARE * (len(steps) - 1))]
    return is_first


def cut(readings: Readings, rows: Sheets, carried: int, ahead: int) -> Cut:
    """Each row's window ends `ahead` rows before it.

    The last `carried` features are the label's. Where that is missing, the one before stands in.
    """
    length, (order, series) = rows.options.window or 1, _in_order(readings, rows)
    places, has_label = np.arange(len(order)), readings.has_label[order]
    features, is_first = readings.features[order], _begins_anew(readings.times[order], series)
    firsts = np.maximum.accumulate(np.where(is_first, places, 0))
    if carried:
        latest = np.maximum.accumulate(np.where(has_label, places, -1))
        features[:, -carried:] = features[np.maximum(latest, 0), -carried:]
        firsts = np.maximum.accumulate(np.where(latest < firsts, places + 1, firsts))
    starts, whole = np.zeros(len(readings.times), np.int64), np.zeros(len(readings.times), bool)
    starts[order] = np.maximum(places - ahead - length + 1, 0)
    whole[order] = places - ahead - length + 1 >= firsts
    if not whole.any():
        raise UnfitError(
            f"{rows.sheets[0].table.path} has no {length + ahead:,} rows in a row without a gap in "
            "time, which a window needs.",
            "few_rows",
        )
    return Cut(Windows(features, starts, length), whole)


def latest(readings: Readings, found: Cut) -> np.ndarray:
    """For a forecast: the last row with a label in each series, which must end a whole window."""
    known = np.flatnonzero(readings.has_label & ~np.isnan(readings.times))
    known = known[np.argsort(readings.times[known], kind="stable")]
    chosen = np.sort(list(dict(zip(readings.names[known], known, strict=True)).values()))
    if len(short := chosen[~found.whole[chosen]]):
        name = readings.names[short[0]].replace("\0", " ").strip()
        raise FedAvgError(
            f"A forecast needs the last {found.windows.length:,} rows without a gap in time"
            + f", and those of {name!r} have one or are too few" * bool(name)
            + "."
        )
    return chosen
