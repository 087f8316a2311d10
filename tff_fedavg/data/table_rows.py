"""Finds the header of a CSV or TSV file, and reads the rows under it as text."""

import csv
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from tff_fedavg.data.text_files import open_text
from tflite_client.errors import FedAvgError

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 100

Row = tuple[int, list[str]]
"""A row's number, as a spreadsheet shows it, and its cells."""


def header_key(name: str) -> str:
    """Headers match whatever their letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def _rows(path: Path, delimiter: str, strict: bool) -> Iterator[Row]:
    with open_text(path, newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
        number = 0
        try:
            for number, cells in enumerate(reader, 1):
                if any(cell.strip(" \t\x1a\xa0") for cell in cells):
                    yield number, cells
        except csv.Error as error:
            if strict:
                raise FedAvgError(f"{path}, row {number + 1}: broken quotes ({error}).") from error


class Table:
    """The header is the first row that holds the `wanted` names. Rows above it are a title."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        self.delimiter, self.header_row, cells = self._find_header(wanted)
        self.names = [" ".join(cell.replace("\ufeff", "").split()) for cell in cells]
        while not self.names[-1]:
            self.names.pop()
        self.must_be_empty = {index for index, name in enumerate(self.names) if not name}
        """Columns without a name: margins, or a row index that must not pass for a feature."""
        self.names = [name or f"column {index + 1}" for index, name in enumerate(self.names)]
        self._columns: dict[str, int] = {}
        for index, name in enumerate(self.names):
            if self._columns.setdefault(header_key(name), index) != index:
                raise self.error(self.header_row, index, "two columns have this name")

    def _find_header(self, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
        keys = {header_key(name) for name in wanted}
        widest: list[str] = []
        for delimiter in _DELIMITERS:
            rows = _rows(self.path, delimiter, strict=False)
            for number, cells in itertools.islice(rows, _HEADER_SEARCH_ROWS):
                named = [cell.strip() for cell in cells if cell.strip()]
                if keys and len(named) > 1 and keys <= set(map(header_key, named)):
                    return delimiter, number, cells
                if not any(cell[0].isdigit() for cell in named):
                    widest = max(widest, named, key=len)
        missing = [name for name in wanted if header_key(name) not in map(header_key, widest)]
        problem = f"has no column '{missing[0]}'" if missing else "needs --label_column"
        if wanted and not missing:
            problem = "has no feature columns"
        listed = ", ".join(widest[:20]) + (", …" if len(widest) > 20 else "")
        found = f" Its columns seem to be: {listed[:500]}." if widest else " It has no header."
        raise FedAvgError(f"{self.path} {problem}.{found}")

    def column(self, name: str) -> int:
        if header_key(name) not in self._columns:
            raise FedAvgError(f"{self.path} has no column '{name}'.")
        return self._columns[header_key(name)]

    def error(self, row: int, column: int, problem: str) -> FedAvgError:
        name = f"'{self.names[column]}'" if column < len(self.names) else column + 1
        return FedAvgError(f"{self.path}, row {row}, column {name}: {problem}.")

    def rows(self) -> Iterator[Row]:
        width = len(self.names)
        for number, cells in _rows(self.path, self.delimiter, strict=True):
            if number <= self.header_row:
                continue
            if len(cells) < width:
                raise self.error(number, len(cells), "the value is missing")
            if any(cell.strip() for cell in cells[width:]):
                raise self.error(number, width, "the row has more cells than the header")
            for column in self.must_be_empty:
                if cells[column].strip():
                    hint = f"name it, or give --ignore_columns='{self.names[column]}'"
                    raise self.error(number, column, f"the column has no name; {hint}")
            yield number, cells
