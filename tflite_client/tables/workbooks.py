"""An .xlsx file's values. A formula has one only if a spreadsheet has calculated and saved it."""

import contextlib
import functools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import openpyxl

from tflite_client.tables.cells import UNCALCULATED


@contextlib.contextmanager
def _opened(path: Path, data_only: bool) -> Iterator[Any]:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of styles, which are not read.
        yield openpyxl.load_workbook(file, read_only=True, data_only=data_only)


def _cells(path: Path, name: str, data_only: bool) -> list[tuple[Any, ...]]:
    with _opened(path, data_only) as book:
        book[name].reset_dimensions()  # Some programs state them wrongly.
        return list(book[name].iter_rows())


def _values(path: Path, name: str) -> list[list[Any]]:
    written = _cells(path, name, data_only=False)
    width = max(map(len, written), default=0)
    rows = [[cell.value for cell in row] + [None] * (width - len(row)) for row in written]
    places = [
        (r, c) for r, row in enumerate(written) for c, one in enumerate(row) if one.data_type == "f"
    ]
    if not places:
        return rows
    saved = _cells(path, name, data_only=True)
    with zipfile.ZipFile(path) as archive:
        is_due = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    # XlsxWriter saves 0 for each formula, and asks whoever opens the file to calculate them.
    are_stand_ins = is_due and not any(saved[r][c].value for r, c in places)
    for r, c in places:
        cell = saved[r][c]
        is_empty_text = cell.value is None and cell.data_type == "str"
        lacks_value = not is_empty_text and (cell.value is None or are_stand_ins)
        rows[r][c] = UNCALCULATED if lacks_value else cell.value
    return rows


def sheets_of(path: Path) -> dict[str, Callable[[], list[list[Any]]]]:
    """For each sheet, a function that reads its rows, all of one length."""
    with _opened(path, data_only=True) as book:
        return {one.title: functools.partial(_values, path, one.title) for one in book.worksheets}
