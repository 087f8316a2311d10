"""Counts, means and categories of a table: all that its preprocessing is fitted from.

A device can send one, and summaries merge, so no row has to be pooled.
"""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflite_client.tables import columns, kinds, labels
from tflite_client.tables.options import Options
from tflite_client.tables.sheets import Sheets

LEAST_ROWS = 5
"""A device tells nothing that rests on fewer of its rows."""
_LONGEST_TEXT = 512
Summary = dict[str, Any]
"""As JSON. docs/protocol.md has its keys."""


def read_labelled(source: Any, options: Options, wanted: tuple[str, ...] | None = None) -> Sheets:
    """A row that ends before its label has none, like one whose label is missing."""

    def arrange(table: Any) -> Any:
        last = max(map(table.column, options.label_columns), default=-1)
        return lambda count: count <= last

    client = (options.client_column,) if options.client_column else ()
    rows = Sheets.read(
        source, options, options.label_columns + client if wanted is None else wanted, arrange
    )
    if options.targets != "inputs":
        labels.leave_out_unlabelled(rows)
    return rows


def moments(values: np.ndarray, least: int = 1) -> list[dict[str, Any]]:
    """Of each column of a matrix."""
    counts = (~np.isnan(values)).sum(0)
    values = np.where(counts > 0, values, 0)
    found = zip(counts.tolist(), np.nanmean(values, 0), np.nanvar(values, 0), strict=True)
    return [
        {"count": count, "mean": float(mean), "variance": float(variance)} if count >= least else {}
        for count, mean, variance in found
    ]


def _moments_in_row_order(values: np.ndarray, least: int) -> dict[str, Any]:
    """The bits that `moments` gives one of several columns, without a copy of them all."""
    known = values[~np.isnan(values)]
    if len(known) < max(least, 1):
        return {}
    mean = np.cumsum(known)[-1] / len(known)
    variance = np.cumsum(np.square(known - mean))[-1] / len(known)
    return {"count": len(known), "mean": float(mean), "variance": float(variance)}


def _common(values: Any, least: int) -> list[str]:
    return sorted(
        key for key, count in collections.Counter(values).items() if key and count >= least
    )


@dataclasses.dataclass(frozen=True)
class Parsed:
    """A table whose columns have been read, each as its kind."""

    rows: Sheets
    kinds: Mapping[str, str]
    values: Mapping[str, np.ndarray]
    labels: np.ndarray | None
    """Class names, or a row of numbers for each example."""

    @classmethod
    def of(cls, rows: Sheets) -> "Parsed":
        found = kinds.kinds_of(rows)
        values = {n: columns.parse(rows, n, k) for n, k in found.items() if k in kinds.FEATURES}
        y = None
        if rows.options.targets != "inputs":
            is_class = labels.are_classes(rows)
            y = np.array(labels.spellings(rows), object) if is_class else labels.numbers(rows)
        rows.check_numbers()
        return cls(rows, found, values, y)

    def summary(self, chosen: np.ndarray, least: int = 1) -> Summary:
        """Of the `chosen` rows. A category or a mean that fewer than `least` have is left out."""
        found: dict[str, Any] = {
            name: {"name": name, "kind": kind} for name, kind in self.kinds.items()
        }
        numeric = [name for name, values in self.values.items() if values.dtype != object]
        for name, values in self.values.items():
            values, kind = values[chosen], self.kinds[name]
            if numeric == [name]:
                found[name] |= moments(values[:, None], least)[0]
            elif name in numeric:
                found[name] |= _moments_in_row_order(values, least)
            if kind == "date":
                has_time = bool((values % 1 > 0).any())
                found[name] |= {"has_time": has_time, "date_order": self.rows.date_orders.get(name)}
            elif kind == "category":
                found[name]["categories"] = _common(values, least)
            elif kind == "text":
                longest = max(len(columns.word_ids(key)) for key in set(values))
                found[name]["length"] = min(2 ** max(longest - 1, 7).bit_length(), _LONGEST_TEXT)
        summary = {"rows": len(chosen), "width": len(self.rows.sheets[0].table.names)}
        summary |= {"columns": list(found.values())}  # type: ignore[dict-item]
        if self.labels is None:
            return summary
        if self.labels.dtype == object:
            return {**summary, "classes": _common(self.labels, least)}
        return {**summary, "targets": moments(self.labels[chosen], least)}
