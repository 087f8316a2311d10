"""A table's columns as values, and their summary: all that its preprocessing is fitted from."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflite_client.errors import FedAvgError
from tflite_client.progress import Progress
from tflite_client.tables import groups, kinds, labels, margins, moments, splitting, value_checks
from tflite_client.tables.columns import KINDS
from tflite_client.tables.columns.category import common
from tflite_client.tables.numbers import NO_MARK, USUAL_MARKS
from tflite_client.tables.options import LEAST_ROWS, Options, header_key
from tflite_client.tables.sheets import Sheets

FILLED = 0.9
Summary = dict[str, Any]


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


def _is_filled(values: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether nearly every row has a value, and no client lacks the column."""
    missing = np.flatnonzero(value_checks.is_missing(values))
    lacking = np.diff(np.searchsorted(missing, np.cumsum(sizes)), prepend=0)
    is_lacked = ((lacking == sizes) & (sizes >= LEAST_ROWS)).any()
    return bool(len(values) - len(missing) >= FILLED * len(values) and not is_lacked)


def _group(
    rows: Sheets, found: Mapping[str, str], values: Mapping[str, np.ndarray], y: np.ndarray | None
) -> str | None:
    """A column that a flag names as a feature stays one, and so does the only feature."""
    if rows.options.group_column or not splitting.seeks_groups(rows.options):
        return splitting.stated(rows, "group_column")
    names, named = splitting.other_columns(rows), kinds.stated_kinds(rows)
    free = [n for n in names if found[n] in ("number", "category") and header_key(n) not in named]
    unused = [name for name in names if found[name] in (kinds.IDENTIFIER, kinds.IGNORED)]
    return groups.find(rows, unused, values, free * (len(values) > 1), y)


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
        progress, found = Progress("Reading the table"), kinds.kinds_of(rows)
        values: dict[str, np.ndarray] = {}
        for name in (name for name, kind in found.items() if kind in KINDS):
            progress(f"the values of column {len(values) + 1:,} of {len(found):,}")
            values[name] = KINDS[found[name]].parse(rows, name)
        y = None
        if rows.options.targets != "inputs":
            is_class = labels.are_classes(rows)
            y = np.array(labels.spellings(rows), object) if is_class else labels.numbers(rows)
        rows.check_numbers()
        if group := _group(rows, found, values, y):
            found[group] = kinds.GROUP
            values.pop(group, None)
        return cls(rows, found, values, y)

    @property
    def group(self) -> str | None:
        return next((name for name, kind in self.kinds.items() if kind == kinds.GROUP), None)

    def __post_init__(self) -> None:
        self._refuse_totals()
        value_checks.refuse_codes(self.rows, self._numbers())

    def _numbers(self) -> dict[str, np.ndarray]:
        """The numeric features and targets."""
        numbers = {name: one for name, one in self.values.items() if self.kinds[name] == "number"}
        if self.labels is None or self.labels.dtype == object:
            return numbers
        return numbers | dict(zip(self.rows.options.label_columns, self.labels.T, strict=True))

    def _refuse_totals(self) -> None:
        """Where labels are classes, such a row shows by lacking one."""
        if self.labels is None or self.labels.dtype == object:
            return
        end, numbers = 0, self._numbers().values()
        for sheet in filter(len, self.rows.sheets):
            end += len(sheet)
            own = [values[end - len(sheet) : end] for values in numbers]
            if self.rows.options.targets in ("numbers", "any") and margins.is_sum_of_the_rest(own):
                raise FedAvgError(
                    f"{sheet.table.path}: the last row is the total of the others. Remove it."
                )

    def spelling(self) -> Summary:
        """The decimal mark, if the files agree on one, and a separator that goes against it."""
        sheets = [sheet for sheet in self.rows.sheets if sheet.reader.marks]
        marks = {mark for sheet in sheets for mark in sheet.reader.marks}
        if not marks:
            is_whole = not any(np.nan_to_num(one % 1).any() for one in self._numbers().values())
            return {"decimal_mark": NO_MARK} if is_whole else {}
        if len(marks) > 1:
            return {}
        mark, separator = marks.pop(), sheets[0].table.delimiter
        is_unusual = USUAL_MARKS.get(separator, mark) != mark
        return {"decimal_mark": mark} | ({"separator": separator} if is_unusual else {})

    def summary(self, chosen: np.ndarray, sizes: np.ndarray) -> Summary:
        """Of the `chosen` rows, of which each client has one of the `sizes`.

        It ends up in the bundle, so what few rows have is left out. A toy table keeps all, and so
        does a column that --category_columns names.
        """
        usual = LEAST_ROWS if len(chosen) >= 2 * LEAST_ROWS else 1
        named = value_checks.named_among(self.kinds, self.rows.options.category_columns)
        found: dict[str, Any] = {
            name: {"name": name, "kind": kind} for name, kind in self.kinds.items()
        }
        numeric = [name for name, values in self.values.items() if values.dtype != object]
        for name, values in self.values.items():
            values, least = values[chosen], 1 if name in named else usual
            found[name]["is_filled"] = _is_filled(values, sizes)
            found[name] |= KINDS[self.kinds[name]].summary(values, least, self.rows, name)
            # NumPy adds a lone column in another order, and runs hash the bits.
            if numeric == [name]:
                found[name] |= moments.of_columns(values[:, None], least)[0]
        summary: Summary = {"width": len(self.rows.sheets[0].table.names), "rows": len(chosen)}
        summary |= {"columns": list(found.values()), **self.spelling()}
        if self.labels is None:
            return summary
        if self.labels.dtype == object:
            return {**summary, "classes": common(self.labels, 1)}
        return {**summary, "targets": moments.of_columns(self.labels[chosen])}
