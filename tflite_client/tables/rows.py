"""Finds a table's header and separator, and reads the rows under it as text."""

import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from tflite_client.errors import FedAvgError, UnfitError
from tflite_client.tables.cells import JoinedCells
from tflite_client.tables.file_formats import Body, Grid, Row, grids_of, usual_width
from tflite_client.tables.options import header_key, respelled

_HEADER_SEARCH_ROWS = 100
_BLOCK_CELLS = 100_000
_RAREST_FIRST = "\t;|, "
_LOGGER = logging.getLogger(__name__)


def _first_rows(grid: Grid) -> list[Row]:
    return list(itertools.islice(grid.rows(False), _HEADER_SEARCH_ROWS))


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


class Table:
    """The header is the first row that holds the `wanted` names. Rows above it are a title.

    Without a `header`, the columns are named from 1, and there are one of `widths` if it is given.
    A column takes the spelling of a `wanted` or `known` name that it resembles.
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str],
        *,
        header: bool = True,
        widths: Collection[int] = (),
        grid: Grid | None = None,
        known: Sequence[str] = (),
    ) -> None:
        self.path, grids = path, [grid] if grid else grids_of(path)
        if header:
            self._grid, self.header_row, cells = self._find_header(grids, wanted, 1 in widths)
        else:
            self._grid, self.header_row, cells = self._find_columns(grids, widths)
        self.delimiter, self.is_workbook = self._grid.delimiter, bool(self._grid.sheet)
        if self._grid.sheet and len(grids) > 1:
            _LOGGER.info("%s: of its sheets, only '%s' is read.", path, self._grid.sheet)
        names = [" ".join(cell.replace("\ufeff", "").split()) for cell in cells]
        while not names[-1]:
            names.pop()
        self.unnamed = {index for index, name in enumerate(names) if not name}
        """Margins, or a row index that must not pass for a feature."""
        names = respelled(names, [*known, *wanted])
        self.rename([name or f"column {index + 1}" for index, name in enumerate(names)])

    def rename(self, names: list[str]) -> None:
        self.names, self._columns = names, dict[str, int]()
        for index, name in enumerate(names):
            if self._columns.setdefault(header_key(name), index) != index:
                raise self.error(self.header_row, index, "two columns have this name")

    def _find_header(
        self, grids: list[Grid], wanted: Sequence[str], may_be_alone: bool
    ) -> tuple[Grid, int, list[str]]:
        keys = {header_key(name) for name in wanted}
        widest: list[str] = []
        for grid in grids:
            width, _ = usual_width(rows := _first_rows(grid))
            for number, cells in rows:
                named = respelled(_filled(cells), wanted)
                is_whole = len(named) > 1 and (keys or len(cells) >= width > 1)
                if is_whole and keys <= set(map(header_key, named)):
                    if grid.delimiter != " " or len(cells) >= width - 1 >= len(named) - 1:
                        return grid, number, cells
                elif grid.delimiter != " " and not any(cell[0].isdigit() for cell in named):
                    widest = max(widest, named, key=len)
        for grid in grids if may_be_alone else ():  # A lone column's commas separate nothing.
            for number, cells in _first_rows(grid) if grid.delimiter in "\t" else ():
                if keys == set(map(header_key, respelled(_filled(cells), wanted))):
                    return grid, number, cells
        missing = [name for name in wanted if header_key(name) not in map(header_key, widest)]
        problem = f"has no column '{missing[0]}'" if missing else "has no feature columns"
        listed = ", ".join(widest[:20]) + (", …" if len(widest) > 20 else "")
        found = f" Its columns seem to be: {listed[:500]}." if widest else ""
        if not widest or any(name.isdecimal() for name in missing):
            found += " If it has no header, give --noheader, and columns by number from 1."
        raise UnfitError(f"{self.path} {problem}.{found}", "column", "".join(missing[:1]))

    def _find_columns(
        self, grids: list[Grid], widths: Collection[int]
    ) -> tuple[Grid, int, list[str]]:
        """The separator is the one that cuts the most rows alike. Spaces are the last resort."""
        choices = []
        for grid in grids:
            rows = _first_rows(grid)
            width, share = usual_width(rows)
            while (
                width > 1
                and width not in widths
                and not any(_filled(c[width - 1 :]) for _, c in rows)
            ):
                width -= 1
            if 1 in widths and grid.delimiter not in "\t":  # A lone text has commas by chance.
                has_words = any(" " in cell.strip() for _, cells in rows for cell in cells)
                if (
                    width == 1
                    or grid.delimiter == " "
                    or (has_words and (share < 0.9 or len(rows) < 5))
                ):
                    continue
            if width in widths if widths else width > 1:
                is_marked = width > 1 and grid.delimiter != " " and share >= 0.5
                rank = is_marked, round(share, 1), -_RAREST_FIRST.find(grid.delimiter)
                first = next(number for number, cells in rows if len(cells) >= width)
                choices.append((rank, grid, first - 1, width))
        if not choices:
            count = " or ".join(map(str, sorted(widths))) or "2 or more"
            raise FedAvgError(f"{self.path} does not have {count} columns.")
        _, grid, above, width = max(choices, key=lambda choice: choice[0])
        return grid, max(above, 0), [str(number + 1) for number in range(width)]

    def has(self, name: str) -> bool:
        return header_key(name) in self._columns

    def column(self, name: str) -> int:
        if not self.has(name):
            raise UnfitError(f"{self.path} has no column '{name}'.", "column", name)
        return self._columns[header_key(name)]

    def error(self, row: int, column: int, problem: str, reason: str = "cells") -> FedAvgError:
        name = self.names[column] if column < len(self.names) else ""
        place = f"row {row}, column " + (f"'{name}'" if name else str(column + 1))
        return UnfitError(f"{self.path}, {place}: {problem}.", reason, name)

    def has_rows_above(self) -> bool:
        """Whether what was skipped as a title is as wide as the header."""
        above = (cells for number, cells in _first_rows(self._grid) if number < self.header_row)
        width = len(self.names) - len(self.unnamed)
        return self.delimiter != " " and any(len(_filled(cells)) >= width for cells in above)

    def rows(self, may_end_at: Callable[[int], bool]) -> Iterator[Row]:
        """A row that may end early is filled up with empty cells."""
        width = len(self.names)
        for number, cells in self._grid.rows(True):
            if number <= self.header_row:
                continue
            if len(cells) < width and not may_end_at(len(cells)):
                raise self.error(number, len(cells), "the row ends before it")
            if len(cells) > width and _filled(cells[width:]):
                raise self.error(number, width, "the row has more cells than the header")
            yield number, cells if len(cells) == width else (cells + [""] * width)[:width]

    def body(self, may_end_at: Callable[[int], bool]) -> Body:
        """`rows`, as columns."""
        width, whole = len(self.names), self._grid.body(self.header_row)
        extra = whole.columns[width:] if whole else []
        is_overfull = any(_filled(column.coded().values) for column in extra)
        if whole and len(whole.columns) >= width and not is_overfull:
            return Body(whole.row_numbers, whole.columns[:width])
        numbers, rows = list[int](), self.rows(may_end_at)
        columns = [JoinedCells() for _ in self.names]
        while block := list(itertools.islice(rows, _BLOCK_CELLS // width + 1)):
            numbers += [number for number, _ in block]
            parts = zip(*(cells for _, cells in block), strict=True)
            for column, part in zip(columns, parts, strict=True):
                column.extend(part)
        return Body(np.array(numbers), list(columns))
