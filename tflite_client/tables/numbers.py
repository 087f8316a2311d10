"""Reads a table's numbers, with a decimal point or a decimal comma, and never guesses wrongly."""

import contextlib
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from tflite_client.tables.cells import Cells
from tflite_client.tables.options import value_key
from tflite_client.tables.rows import Table

_MARKS = {"point": ".", "comma": ","}
NO_MARK = "none"
"""In place of point or comma, for a table of whole numbers."""
USUAL_MARKS = {",": "point", ";": "comma"}
"""By a file's separator."""
_IN_DOUBT = "is ambiguous: thousands or a fraction? Give --decimal=point or --decimal=comma"
_NOT_NUMERIC = re.compile(r"[^0-9eE+\-.,\s\0]")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")
_SURELY_GROUPED = {
    mark: re.compile(
        rf"(?<![0-9.,])[0-9]{{1,3}}([{other}][0-9]{{3}})+([{other}][0-9]{{3}}|[{mark}][0-9]+)(?![0-9.,])"
    )
    for mark, other in (".,", ",.")
}
"""By the decimal mark that such a number proves."""
_CURRENCY = re.compile(r"\s*[$€£¥]\s*")
_SPACED = re.compile(r"[+-]?[1-9][0-9]{0,2}([ '\u2019\xa0\u202f][0-9]{3})+([.,][0-9]+)?")
_NO_NUMBER = {"none", "-", "--", ".", "\u2013", "\u2014"}
_LARGEST = float(np.finfo(np.float32).max)


def _bare(cell: str) -> str:
    """Without a currency, a percent sign, spaces between thousands, or an accountant's minus."""
    if _NUMBER.fullmatch(cell):
        return cell
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    text = _CURRENCY.sub("", text, 1).removesuffix("%").strip()
    if negative := re.fullmatch(r"\(([0-9][^()]*)\)|([0-9][0-9.,]*)-", text):
        text = f"-{negative[1] or negative[2]}"
    return re.sub(r"[^0-9.,+-]", "", text) if _SPACED.fullmatch(text) else text


def looks_numeric(cell: str) -> bool:
    text = _bare(cell)
    return bool(
        _NUMBER.fullmatch(text) or re.fullmatch(r"[+-]?[0-9]+([.,][0-9]{3})+([.,][0-9]+)?", text)
    )


def _without_thousands(text: str, mark: str | None) -> str:
    other = "," if mark == "." else "."
    grouped = rf"(?<![^\0\s+-])[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+(?![^\0\s{mark}])"
    return re.sub(grouped, lambda number: number[0].replace(other, ""), text) if mark else text


def is_no_number(cell: str) -> bool:
    """These mean a missing number, but could be a category or a class."""
    return cell.strip().casefold() in _NO_NUMBER


def _is_missing(cell: str, missing: Collection[str]) -> bool:
    """A number that stands for a missing value is found later, by its value."""
    is_named = bool(missing) and (value_key(cell) in missing or is_no_number(cell))
    return is_named and not _NUMBER.fullmatch(_bare(cell))


def _without_missing(values: np.ndarray, missing: Collection[str]) -> np.ndarray:
    """In place."""
    for code in filter(_NUMBER.fullmatch, missing):
        values[values == float(code)] = np.nan
    return values


class NumberReader:
    """Call `of_cells` on every numeric column of a file, then `check_decimal_mark`."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self._table = table
        self._mark = _MARKS[decimal] if decimal else None
        self._first_use: dict[str, tuple[int, int, str]] = {}
        self._among_whole: dict[str, tuple[int, int, str]] = {}
        self._certain: set[str] = set()
        self._by_grouping: set[str] = set()

    @property
    def is_certain(self) -> bool:
        return bool(self._certain or self._by_grouping)

    @property
    def marks(self) -> set[str]:
        """The names of the decimal marks that what was read so far has, or implies."""
        used = self._by_grouping | self._first_use.keys()
        return {name for name, mark in _MARKS.items() if mark in used}

    def following(self, usual: str, separator: str | None) -> "NumberReader":
        """A new reader for the same file, given the mark of the table that the model knows.

        This one must have read the file's numbers until it `is_certain`. That table had the
        `separator`, if it is one that usually goes with the other mark.
        """
        delimiter = self._table.delimiter
        if self.is_certain or not self._first_use:
            is_alike = _MARKS.get(usual) in self._certain | self._by_grouping
            return NumberReader(self._table, usual if is_alike else None)
        if usual == NO_MARK or (
            delimiter != separator and USUAL_MARKS.get(delimiter, usual) != usual
        ):
            row, column, cell = min(self._first_use.values())
            raise self._table.error(row, column, f"'{cell}' {_IN_DOUBT}")
        return NumberReader(self._table, usual)

    def of_cells(
        self, index: int, cells: Cells, rows: np.ndarray, missing: Collection[str]
    ) -> np.ndarray:
        """NaN stands for a cell whose `value_key` is in `missing`.

        Where all cells are plain, no Python string is made for each.
        """
        plain = cells.plain_numbers(lambda cell: _is_missing(cell, missing))
        if plain and plain.mark in ("", self._mark or plain.mark):
            values, mark = plain
            has_number = ~np.isnan(values)
            if not (np.abs(_without_missing(values, missing)) > _LARGEST).any():
                if mark and mark not in self._certain:
                    self._note_plain_mark(mark, index, cells, rows, values, has_number)
                return values
        return self._of_texts(index, cells, rows.tolist(), missing)

    def _note_plain_mark(
        self,
        mark: str,
        index: int,
        cells: Cells,
        rows: np.ndarray,
        values: np.ndarray,
        has_number: np.ndarray,
    ) -> None:
        """The first rows usually settle it."""
        chosen = np.flatnonzero(has_number)
        texts = cells.take(chosen[:1000]).texts()
        if all(_MAY_BE_THOUSANDS.fullmatch(cell) for cell in texts if mark in cell):
            texts = cells.take(chosen).texts()
        chosen = chosen[: len(texts)]
        self._note_mark(mark, index, texts, rows[chosen].tolist(), values[chosen])

    def _of_texts(
        self, index: int, column: Cells, rows: Sequence[int], missing: Collection[str]
    ) -> np.ndarray:
        text = "\0".join(cells := column.texts())
        mark = None if column.is_typed else self._mark
        if not mark and ("," in text or text.count(".") > len(cells)):
            mark = next((m for m, grouped in _SURELY_GROUPED.items() if grouped.search(text)), None)
            self._by_grouping.update(mark or ())
        text = _without_thousands(text, mark)
        values, cleaned = None, text.split("\0")[: len(cells)]
        if not _NOT_NUMERIC.search(text):
            with contextlib.suppress(ValueError):
                values = np.array(
                    text.replace(",", ".").split("\0") if "," in text else cleaned, float
                )
        if values is None:
            cleaned, values = self._one_by_one(index, cells, rows, missing, mark)
        if (is_large := np.abs(_without_missing(values, missing)) > _LARGEST).any():
            place = int(is_large.argmax())
            problem = f"{cells[place].strip()[:40]!r} is too large for float32"
            raise self._table.error(rows[place], index, problem)
        for used in "," if column.is_typed else ".,":
            if used in text and used not in self._certain:
                self._note_mark(used, index, cleaned, rows, values)
        return values

    def _one_by_one(
        self,
        index: int,
        cells: Sequence[str],
        rows: Sequence[int],
        missing: Collection[str],
        mark: str | None,
    ) -> tuple[list[str], np.ndarray]:
        known: dict[str, tuple[str, float]] = {}
        for cell in dict.fromkeys(cells):
            number = _without_thousands(_bare(cell), mark)
            if _NUMBER.fullmatch(number):
                known[cell] = number, float(number.replace(",", ".")) / (100 if "%" in cell else 1)
            elif _is_missing(cell, missing):
                known[cell] = "", np.nan
            else:
                hint = "--missing_values, --category_columns or --ignore_columns"
                hint = "--decimal" if looks_numeric(cell) else hint
                problem = f"{cell.strip()[:40]!r} is not a number (see {hint})"
                problem = problem if cell.strip() else "the value is missing"
                raise self._table.error(rows[cells.index(cell)], index, problem)
        return [known[cell][0] for cell in cells], np.array([known[cell][1] for cell in cells])

    def _note_mark(
        self, mark: str, index: int, cells: Sequence[str], rows: Sequence[int], values: np.ndarray
    ) -> None:
        marked = [place for place, cell in enumerate(cells) if mark in cell]
        if not marked:
            return
        first = rows[marked[0]], index, cells[marked[0]].strip()
        self._first_use[mark] = min(first, self._first_use.get(mark, first))
        if not all(_MAY_BE_THOUSANDS.fullmatch(cells[place]) for place in marked):
            self._certain.add(mark)
            return
        whole = np.abs(np.delete(values, marked))
        whole = whole[whole > 0]
        if len(whole) and (mark == "," or np.median(whole) > 10 * np.median(abs(values[marked]))):
            self._among_whole.setdefault(mark, first)

    def check_decimal_mark(self) -> None:
        usual, places = "," if self._table.delimiter == ";" else ".", self._first_use
        used = sorted(places, key=places.__getitem__)
        if self._mark:
            wrong = [mark for mark in used if mark != self._mark]
            problem = f"does not have the decimal mark '{self._mark}' (see --decimal)"
        elif len(used) == 2:
            wrong = [mark for mark in used if mark not in self._certain] or used[1:]
            problem = "is ambiguous, as the file has both points and commas; give --decimal"
        else:
            doubtful = [mark for mark in used if mark != usual or mark in self._among_whole]
            wrong = [mark for mark in doubtful if mark not in self._certain]
            places = places | self._among_whole
            problem = _IN_DOUBT
        if wrong:
            row, column, cell = places[wrong[0]]
            raise self._table.error(row, column, f"'{cell}' {problem}")
