"""Reads a table's numbers, with a decimal point or a decimal comma, and never guesses wrongly."""

import re
from collections.abc import Sequence

import numpy as np

from tff_fedavg.data.table_rows import Row, Table

_MARKS = {"point": ".", "comma": ","}
_NOT_NUMERIC = re.compile(r"[^0-9eE+\-.,\s\0]")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")
_LARGEST = float(np.finfo(np.float32).max)


class NumberReader:
    """Call `read` on every block of rows, then `check_decimal_mark`."""

    def __init__(self, table: Table, columns: Sequence[int], decimal: str | None) -> None:
        self._table, self._columns = table, columns
        self._mark = _MARKS[decimal] if decimal else None
        self._first_use: dict[str, tuple[int, int, str]] = {}
        self._certain: set[str] = set()

    def read(self, rows: Sequence[Row]) -> np.ndarray:
        cells = [row[column] for _, row in rows for column in self._columns]
        text = "\0".join(cells).replace("\u2212", "-")
        if self._mark:
            text = self._without_thousands(text)
        for mark in ".,":
            if mark in text and mark not in self._certain:
                self._note_mark(mark, text.split("\0"), rows)
        try:
            if _NOT_NUMERIC.search(text):
                raise ValueError
            values = np.array(text.replace(",", ".").split("\0"), np.float64)
            if np.abs(values).max() > _LARGEST:
                raise ValueError
            return values.reshape(len(rows), -1)
        except ValueError:
            index, problem = self._first_problem(text.split("\0"), cells)
            raise self._table.error(*self._place(index, rows), problem) from None

    def _without_thousands(self, text: str) -> str:
        mark, other = self._mark, "," if self._mark == "." else "."
        grouped = rf"(?<![^\0\s+-])[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+(?![^\0\s{mark}])"
        return re.sub(grouped, lambda number: number[0].replace(other, ""), text)

    def _place(self, index: int, rows: Sequence[Row]) -> tuple[int, int]:
        row, column = divmod(index, len(self._columns))
        return rows[row][0], self._columns[column]

    def _note_mark(self, mark: str, cells: Sequence[str], rows: Sequence[Row]) -> None:
        for index, cell in enumerate(cells[: len(rows) * len(self._columns)]):
            if mark in cell:
                self._first_use.setdefault(mark, (*self._place(index, rows), cell.strip()))
                if not _MAY_BE_THOUSANDS.fullmatch(cell):
                    self._certain.add(mark)
                    return

    @staticmethod
    def _first_problem(cleaned: Sequence[str], cells: Sequence[str]) -> tuple[int, str]:
        for index, (number, cell) in enumerate(zip(cleaned, cells, strict=False)):
            number, shown = number.strip(), repr(cell.strip()[:40])
            if not number:
                return index, "the value is missing"
            if "\0" in cell or not _NUMBER.fullmatch(number):
                grouped = re.fullmatch(r"[+-]?[0-9.,]+", number)
                hint = "--decimal" if grouped else "--ignore_columns to leave the column out"
                return index, f"{shown} is not a number (see {hint})"
            if abs(float(number.replace(",", "."))) > _LARGEST:
                return index, f"{shown} is too large for float32"
        raise AssertionError("Every cell is a number.")

    def check_decimal_mark(self) -> None:
        usual = "," if self._table.delimiter == ";" else "."
        used = sorted(self._first_use, key=self._first_use.__getitem__)
        if self._mark:
            wrong = [mark for mark in used if mark != self._mark]
            problem = "does not have the mark that --decimal names"
        elif len(used) == 2:
            wrong = [mark for mark in used if mark not in self._certain] or used[1:]
            problem = "is ambiguous, as the file has both points and commas; give --decimal"
        else:
            wrong = [mark for mark in used if mark not in self._certain and mark != usual]
            problem = "may be thousands or a fraction; give --decimal=point or --decimal=comma"
        if wrong:
            row, column, cell = self._first_use[wrong[0]]
            raise self._table.error(row, column, f"'{cell}' {problem}")
