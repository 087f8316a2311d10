"""Reads a large, regular text table with pyarrow, to the cells that the csv module would give.

Where the two could differ, as on a ragged row or a stray quote, this declines. The csv module then
reads the file, and names any fault.
"""

import csv
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tflite_client.tables.cells import Cells, Coded, PlainNumbers
from tflite_client.tables.file_formats import BLANKS, Body
from tflite_client.tables.text_files import open_text

_FEWEST_FOR_THREADS = 100_000
_BARE_NUMBER = r"^-?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?$"


class ArrowCells(Cells):
    def __init__(self, column: pa.ChunkedArray, marks: str) -> None:
        """`marks` has the decimal marks that a cell could hold."""
        self._column, self._marks = column, marks

    def texts(self) -> list[str]:
        return self._column.to_numpy().tolist()

    def take(self, rows: np.ndarray) -> Cells:
        return ArrowCells(self._column.take(rows), self._marks)

    def coded(self) -> Coded:
        found = self._column.dictionary_encode().combine_chunks()
        return Coded(found.dictionary.to_pylist(), found.indices.to_numpy())

    def _has(self, mark: str) -> bool:
        return any(pc.any(pc.match_substring(one, mark)).as_py() for one in self._column.chunks)

    def plain_numbers(self, is_missing: Callable[[str], bool]) -> PlainNumbers | None:
        column, marks = self._column, [mark for mark in self._marks if self._has(mark)]
        if len(marks) > 1:
            return None
        if marks == [","]:
            column = pc.replace_substring(column, ",", ".")
        values = _floats(column)
        if values is None or not np.isfinite(values).all():
            is_number = pc.match_substring_regex(column, _BARE_NUMBER)
            others = self._column.filter(pc.invert(is_number)).unique()
            if not all(is_missing(cell.as_py()) for cell in others):
                return None
            values = _floats(pc.if_else(is_number, column, None))
        return None if values is None else PlainNumbers(values, "".join(marks))


def _floats(column: pa.ChunkedArray) -> np.ndarray | None:
    try:
        if len(column) < _FEWEST_FOR_THREADS:
            return column.cast("f8").to_numpy().copy()
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            chunks = pool.map(lambda one: one.cast("f8").to_numpy(False), column.chunks)
            return np.concatenate(list(chunks))
    except pa.ArrowInvalid:
        return None


def _has_sound_quotes(content: bytes, delimiter: str) -> bool:
    cell = f'("([^"]|"")*"|[^"{delimiter}\\r\\n]*)'
    pattern = f"\\A{cell}([{delimiter}\\r\\n]{cell})*\\z"
    return pc.match_substring_regex(pa.scalar(content, pa.large_binary()), pattern).as_py()


def _filled_rows(table: pa.Table) -> np.ndarray:
    blank = np.arange(len(table))
    for column in table.columns:
        cells = column if len(blank) == len(table) else column.take(blank)
        blank = blank[pc.equal(pc.utf8_trim(cells, BLANKS), "").to_numpy()]
        if not len(blank):
            break
    return np.delete(np.arange(len(table)), blank)


def body_of(path: Path, delimiter: str, header_row: int) -> Body | None:
    with open_text(path, newline="") as file:
        above = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            list(itertools.islice(above, header_row))
        except csv.Error:
            return None
        content = file.read().encode()
    is_quoted = b'"' in content
    if b"\0" in content or content.startswith("\ufeff".encode()):
        return None
    if is_quoted and (delimiter == "\t" or not _has_sound_quotes(content, delimiter)):
        return None
    syntax = pyarrow.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=is_quoted, ignore_empty_lines=False
    )
    layout = pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=2**22)
    try:
        with pyarrow.csv.open_csv(pa.BufferReader(content), layout, syntax) as start:
            types = dict.fromkeys(start.schema.names, pa.string())
        as_text = pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False)
        table = pyarrow.csv.read_csv(pa.BufferReader(content), layout, syntax, as_text)
    except pa.ArrowInvalid:
        return None
    rows = _filled_rows(table)
    columns = (table if len(rows) == len(table) else table.take(rows)).columns
    if b" " in content:
        columns = [pc.utf8_ltrim(column, " ") for column in columns]
    marks = ".," if (is_quoted or delimiter != ",") and b"," in content else "."
    return Body(header_row + 1 + rows, [ArrowCells(column, marks) for column in columns])
