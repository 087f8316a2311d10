"""Rows that are not data: units under the header, and totals or a note at the foot.

Training knows them by their lack of a label. Rows to predict for have none.
"""

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np

from tflite_client.tables.columns import Column
from tflite_client.tables.numbers import is_no_number, looks_numeric
from tflite_client.tables.options import value_key
from tflite_client.tables.sheets import Sheet, Sheets

TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|average|mean):?")
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_MOST_AT_THE_FOOT = 5


def is_sum_of_the_rest(columns: Sequence[np.ndarray]) -> bool:
    """Whether each column's last number is the sum of those above it, or is absent."""
    values = np.nan_to_num(np.column_stack(columns))
    values = values[:, values[-1] != 0]
    is_largest = len(values) > 3 and (np.abs(values[-1]) > np.abs(values[:-1]).max(0)).any()
    return bool(is_largest and np.allclose(values[:-1].sum(0), values[-1], 1e-3))


class Margins:
    """Each public method gives the places of such rows in one file."""

    def __init__(self, sheet: Sheet, columns: Sequence[Column], missing: frozenset[str]) -> None:
        self._sheet, self._missing = sheet, missing
        self._columns = {sheet.table.names[sheet.table.column(c.name)]: c for c in columns}

    def _filled(self, index: int) -> dict[str, str]:
        cells = {name: self._sheet.cell(name, index).strip() for name in self._sheet.table.names}
        return {
            name: cell
            for name, cell in cells.items()
            if value_key(cell) not in self._missing and not is_no_number(cell)
        }

    def _kind(self, name: str) -> str | None:
        return self._columns[name].kind if name in self._columns else None

    def _is_value(self, name: str, cell: str) -> bool:
        return name in self._columns and self._columns[name].is_value(cell)

    def units(self) -> list[int]:
        cells = self._filled(0)
        marked = {name for name, cell in cells.items() if _BRACKETED.fullmatch(cell)}
        units = [name for name in cells if self._kind(name) in ("number", "date")]
        if any(looks_numeric(cell) for cell in cells.values()) or any(
            self._is_value(name, cell) for name, cell in cells.items() if name not in marked
        ):
            return []
        # One word among numbers is a typo, unless the rest of its row is blank.
        is_alone = len(units) == len(cells) < len(self._sheet.table.names)
        return [0] if cells and (marked == cells.keys() or len(units) > 1 or is_alone) else []

    def _names_a_total(self, name: str, cell: str) -> bool:
        """A client or a person may be called so too, but not at the foot alone."""
        if not TOTAL.fullmatch(value_key(cell)) or self._is_value(name, cell):
            return False
        return sum(one.strip() == cell for one in self._sheet.cells(name)) == 1

    def _is_summary(self, index: int) -> bool:
        cells = self._filled(index)
        if any(self._kind(n) != "number" and self._is_value(n, c) for n, c in cells.items()):
            return False
        words = " ".join(cells.values()).split()
        is_note = len(cells) == 1 < len(self._columns) and len(words) > 2 and words[0][0].isalpha()
        return is_note or any(self._names_a_total(name, cell) for name, cell in cells.items())

    def summaries(self) -> list[int]:
        foot = range(len(self._sheet) - 1, 0, -1)[:_MOST_AT_THE_FOOT]
        return list(itertools.takewhile(self._is_summary, foot))

    def sums(self) -> list[int]:
        """With no word to say so. One column may add up by chance, if the row is like the rest."""
        cells, sheet = self._filled(-1), self._sheet
        names = [name for name in cells if name in self._columns]
        if not all(self._kind(n) == "number" and looks_numeric(cells[n]) for n in names):
            return []
        names = [name for name in names if re.search("[1-9]", cells[name])]
        adds_up = (is_sum_of_the_rest([sheet.numbers(n, self._missing)]) for n in names)
        is_odd = len(names) > 1 or (names and len(cells) < len(self._filled(0)))
        return [-1] if is_odd and all(adds_up) else []


def leave_out(
    rows: Sheets, columns: Sequence[Column], find: Callable[[Margins], list[int]]
) -> None:
    unwanted = [np.zeros(len(sheet), bool) for sheet in rows.sheets]
    for sheet, own in zip(rows.sheets, unwanted, strict=True):
        if len(sheet) > 1:
            own[find(Margins(sheet, columns, rows.options.missing))] = True
    rows.leave_out(np.concatenate(unwanted), "of units, totals or notes")
