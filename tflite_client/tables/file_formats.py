"""A file's cells as text, row by row, in each way that the file might be read."""

import collections
import csv
import functools
import importlib
import importlib.util
import itertools
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tflite_client.errors import FedAvgError
from tflite_client.tables.cells import Cells, as_text, of_values
from tflite_client.tables.text_files import open_text

_DELIMITERS = ",;\t| "
_LARGEST_CELL = 2**24
_LEAST_BYTES_FOR_ARROW = 2**16
BLANKS = " \t\x1a\xa0"
Row = tuple[int, list[str]]
"""A row's number, as a spreadsheet shows it, and its cells."""


class Body(NamedTuple):
    """The rows under a header."""

    row_numbers: np.ndarray
    columns: list[Cells]


class Grid(NamedTuple):
    rows: Callable[[bool], Iterator[Row]]
    """Given whether broken quotes are an error."""
    delimiter: str = ""
    """Empty for a format that knows its numbers, which are then written with a point."""
    sheet: str = ""
    body: Callable[[int], Body | None] = lambda header_row: None
    """The rows at once, where a library can give them faster than `rows`."""


def optional(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FedAvgError(
            f"{purpose} needs {module.partition('.')[0]}. Install the client's extra `files`."
        ) from error


def _is_filled(cells: list[str]) -> bool:
    return bool("".join(cells).strip(BLANKS))


def _has_plain_quotes(path: Path) -> bool:
    """Tab-separated text is often written without quoting, so its quotes need not pair up."""
    with open_text(path, newline="") as file:
        if '"' not in file.read():
            return False
        file.seek(0)
        try:
            cells = itertools.chain.from_iterable(csv.reader(file, delimiter="\t", strict=True))
            return any("\t" in cell and ("\n" in cell or "\r" in cell) for cell in cells)
        except csv.Error:
            return True


def _text_rows(path: Path, delimiter: str, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LARGEST_CELL))
    is_plain = delimiter == "\t" and _has_plain_quotes(path)
    quoting: Any = csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL
    with open_text(path, newline="") as file:
        reader = csv.reader(
            file, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting
        )
        number = 0
        try:
            for number, cells in enumerate(reader, 1):
                if _is_filled(cells):
                    yield number, cells
        except csv.Error as error:
            if strict:
                raise FedAvgError(f"{path}, row {number + 1}: broken quotes ({error}).") from error


def _text_body(path: Path, delimiter: str, header_row: int) -> Body | None:
    """A device may do without pyarrow. Runs of spaces are one separator, which it cannot read."""
    is_large = path.stat().st_size >= _LEAST_BYTES_FOR_ARROW
    if delimiter == " " or not (is_large and importlib.util.find_spec("pyarrow")):
        return None
    from tflite_client.tables import arrow_text

    return arrow_text.body_of(path, delimiter, header_row)


def _of_text(path: Path, delimiter: str) -> Grid:
    rows = functools.partial(_text_rows, path, delimiter)
    return Grid(rows, delimiter, body=functools.partial(_text_body, path, delimiter))


def _of_sheet(read: Callable[[], list[list[Any]]], name: str) -> Grid:
    @functools.cache
    def filled() -> list[tuple[int, list[Any]]]:
        return [(n, row) for n, row in enumerate(read(), 1) if _is_filled(list(map(as_text, row)))]

    def body(header_row: int) -> Body:
        rows = {number: row for number, row in filled() if number > header_row}
        return Body(np.array(list(rows)), list(map(of_values, zip(*rows.values(), strict=True))))

    return Grid(lambda _: ((n, list(map(as_text, row))) for n, row in filled()), "", name, body)


def of_columns(columns: Any) -> Grid:
    """A DataFrame, or a mapping from names to columns. Its rows count from 1, and none is blank."""
    values = [one if hasattr(one, "tolist") else list(one) for _, one in columns.items()]
    if len(set(map(len, values))) > 1:
        raise FedAvgError("The columns of the table differ in length.")
    cells, count = list(map(of_values, values)), max(map(len, values), default=0)

    def rows(_: bool) -> Iterator[Row]:
        yield 0, [as_text(name) for name, _ in columns.items()]
        for part in np.split(np.arange(count), [100]):  # The search for a header stops early.
            texts = zip(*(column.take(part).texts() for column in cells), strict=True)
            yield from zip((part + 1).tolist(), map(list, texts), strict=False)

    return Grid(rows, body=lambda above: None if above else Body(np.arange(count) + 1, cells))


def _parquet_values(column: Any) -> Any:
    types = optional("pyarrow", "Reading Parquet").types
    is_whole = types.is_integer(column.type) and not column.null_count
    return column.to_numpy() if is_whole or types.is_floating(column.type) else column.to_pylist()


def is_columns(source: Any) -> bool:
    return isinstance(source, Mapping) or hasattr(source, "iloc")


def grids_of(path: Path) -> list[Grid]:
    """The content decides, so any extension will do."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1" and path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        table = optional("pyarrow.parquet", f"Reading {path}").ParquetFile(path).read()
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        return [of_columns({name: _parquet_values(table[name]) for name in names})]
    if start == b"PK\x03\x04" and "[Content_Types].xml" in zipfile.ZipFile(path).namelist():
        from tflite_client.tables import workbooks

        return [_of_sheet(read, name) for name, read in workbooks.sheets_of(path).items()]
    return [_of_text(path, delimiter) for delimiter in _DELIMITERS]


def usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, or the larger of two, and the share of rows that have it."""
    counts = collections.Counter(len(cells) for _, cells in rows)
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(len(rows), 1)
