"""A table's columns, from one file, a folder of files or a DataFrame."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client.errors import FedAvgError, reading
from tflite_client.tables import dates, grids
from tflite_client.tables.cells import Cells, Coded
from tflite_client.tables.numbers import NumberReader, is_no_number
from tflite_client.tables.options import Options, header_key, value_key
from tflite_client.tables.rows import Table

_NOT_DATA = re.compile(
    r"(read[ _-]?me|licen[cs]e|copying|citation|notes?|description)\b.*|index|thumbs\.db"
    r"|.*\.(md|rst|names|pdf|docx?|html?|ini|py|ipynb|png|jpe?g|json|flags)",
    re.IGNORECASE,
)
_LOGGER = logging.getLogger(__name__)


def data_files(folder: Path) -> list[Path]:
    shown = [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$"))]
    files = [path for path in shown if path.is_file() and not _NOT_DATA.fullmatch(path.name)]
    if not files:
        raise FedAvgError(f"{folder} holds no tables.")
    if others := [path.name for path in shown if path not in files]:
        _LOGGER.info("%s: not read as data: %s.", folder, ", ".join(others)[:300])
    return files


class Sheet:
    """One file."""

    def __init__(self, table: Table, options: Options, may_end_at: Callable[[int], bool]) -> None:
        self.table, self.reader = table, NumberReader(table, (), options.decimal)
        self._numbers, self._columns = table.body(may_end_at)
        if not len(self._numbers):
            raise FedAvgError(f"{table.path} has no rows under its header.")
        self.kept = np.ones(len(self._numbers), bool)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def row_numbers(self) -> list[int]:
        return self._numbers.tolist()

    def column(self, name: str) -> Cells:
        return self._columns[self.table.column(name)]

    def cells(self, name: str) -> list[str]:
        return self.column(name).texts()

    def cell(self, name: str, index: int) -> str:
        return self.column(name).take(np.array([index % len(self)])).texts()[0]

    def numbers(self, name: str, missing: frozenset[str]) -> np.ndarray:
        return self.reader.of_cells(
            self.table.column(name), self.column(name), self._numbers, missing
        )

    def leave_out(self, unwanted: np.ndarray) -> None:
        if unwanted.any():
            self.kept[self.kept], rows = ~unwanted, np.flatnonzero(~unwanted)
            self._numbers = self._numbers[rows]
            self._columns = [column.take(rows) for column in self._columns]

    def fault(self, name: str) -> dates.Fault:
        def error(cell: str, problem: str) -> FedAvgError:
            row = self.row_numbers[self.cells(name).index(cell)]
            return self.table.error(
                row, self.table.column(name), f"{cell.strip()[:40]!r} {problem}"
            )

        return error


class Sheets:
    """The rows of one or more files, one after the other."""

    def __init__(self, sheets: Sequence[Sheet], options: Options) -> None:
        self.sheets, self.options = sheets, options
        self.date_orders: dict[str, str] = {}

    @classmethod
    def read(
        cls,
        source: Any,
        options: Options,
        wanted: Sequence[str],
        arrange: Callable[[Table], Callable[[int], bool]],
        widths: Sequence[int] = (),
    ) -> "Sheets":
        """`arrange` sees each file's header, and says after how many cells a row may end."""
        sheets, grid = [], grids.of_columns(source) if grids.is_columns(source) else None
        path = Path("The table" if grid else source)
        with reading(path, "a table"):
            files = data_files(path) if not grid and path.is_dir() else [path]
        for file in files:
            with reading(file, "a table"):
                table = Table(file, wanted, header=options.header, widths=widths, grid=grid)
                sheets.append(Sheet(table, options, arrange(table)))
        return cls(sheets, options)

    def __len__(self) -> int:
        return sum(map(len, self.sheets))

    def has(self, name: str) -> bool:
        return all(sheet.table.has(name) for sheet in self.sheets)

    def names(self) -> list[str]:
        """In the order of the first file. Only a column without a value may be absent from one."""
        names: dict[str, str] = {}
        for sheet in self.sheets:
            for name in sheet.table.names:
                if self.has(name) or "".join(sheet.cells(name)).strip():
                    names.setdefault(header_key(name), name)
        return list(names.values())

    def cells(self, name: str) -> list[str]:
        return [cell for sheet in self.sheets for cell in sheet.cells(name)]

    def every(self, step: int, name: str) -> list[str]:
        """`cells(name)[::step]`, without making the others."""
        cells, first = [], 0
        for sheet in self.sheets:
            cells += sheet.column(name).take(np.arange(first, len(sheet), step)).texts()
            first = (first - len(sheet)) % step
        return cells

    def coded(self, name: str) -> Coded:
        return Coded.joined([sheet.column(name).coded() for sheet in self.sheets if len(sheet)])

    def coded_keys(self, name: str) -> Coded:
        """Each cell's `value_key`, or nothing where it is missing."""
        missing = self.options.missing
        return self.coded(name).map(lambda cell: "" if (key := value_key(cell)) in missing else key)

    def keys(self, name: str) -> list[str]:
        return self.coded_keys(name).each().tolist()

    def numbers(self, name: str) -> np.ndarray:
        missing = self.options.missing
        return np.concatenate([sheet.numbers(name, missing) for sheet in self.sheets if len(sheet)])

    def check_numbers(self) -> None:
        for sheet in self.sheets:
            sheet.reader.check_decimal_mark()

    def days(self, name: str, usual_order: str | None = None) -> np.ndarray:
        """`usual_order` is for a file that shows none. Each file may have its own."""
        days, missing = [], self.options.missing
        for sheet in self.sheets:
            cells, fault = sheet.cells(name), sheet.fault(name)
            known = [
                c
                for c in dict.fromkeys(cells)
                if value_key(c) not in missing and not is_no_number(c)
            ]
            if order := self.options.date_order or dates.order_in(known, fault) or usual_order:
                self.date_orders.setdefault(name, order)
            values = {cell: dates.days_of(cell, order, fault) for cell in known}
            days += [values.get(cell, np.nan) for cell in cells]
        return np.array(days)

    def places(self) -> Iterator[tuple[Sheet, int]]:
        return ((sheet, row) for sheet in self.sheets for row in sheet.row_numbers)

    def error(self, index: int, name: str, problem: str) -> FedAvgError:
        sheet, row = next(itertools.islice(self.places(), index, None))
        return sheet.table.error(row, sheet.table.column(name), problem)

    def leave_out(self, unwanted: np.ndarray, reason: str) -> None:
        """Says so if there is a reason."""
        if unwanted.any() and reason:
            sheet, row = next(itertools.compress(self.places(), unwanted))
            count, first = int(unwanted.sum()), f"{sheet.table.path}, row {row}"
            _LOGGER.warning(
                "Left out %d row%s %s. The first is %s.", count, "s" * (count > 1), reason, first
            )
        ends = np.cumsum(list(map(len, self.sheets)))
        for sheet, part in zip(self.sheets, np.split(unwanted, ends[:-1]), strict=True):
            sheet.leave_out(part)

    def coded_owners(self, strict: bool = True) -> Coded | None:
        """Each row's client: by the client column, or else by its file if there are several."""
        name, missing = self.options.client_column, self.options.missing
        if name and self.has(name):
            ids = self.coded(name).map(lambda cell: unicodedata.normalize("NFC", cell.strip()))
            for text in ids.values if strict else ():
                if not text or (text.startswith("#") and value_key(text) in missing):
                    raise self.error(ids.first_row(text), name, "the value is missing")
            return ids
        paths = [sheet.table.path for sheet in self.sheets]
        if len({path.stem for path in paths}) < len(paths):
            raise FedAvgError(f"Files in {paths[0].parent} differ only in extension. Keep one.")
        files = [
            Coded([sheet.table.path.stem], np.zeros(len(sheet), int))
            for sheet in self.sheets
            if len(sheet)
        ]
        return Coded.joined(files) if paths[1:] else None

    def owners(self, strict: bool = True) -> list[str] | None:
        ids = self.coded_owners(strict)
        return ids.each().tolist() if ids else None
