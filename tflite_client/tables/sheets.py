"""A table's columns, from one file, a folder of files or a DataFrame."""

import collections
import copy
import itertools
import logging
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client.errors import FedAvgError, reading
from tflite_client.tables import client_files, dates, file_formats
from tflite_client.tables.cells import UNCALCULATED, Cells, Coded
from tflite_client.tables.client_files import Role
from tflite_client.tables.numbers import NumberReader, is_no_number
from tflite_client.tables.options import Options, header_key, value_key
from tflite_client.tables.rows import Table

_LOGGER = logging.getLogger(__name__)


class Sheet:
    """One file."""

    def __init__(
        self, table: Table, options: Options, may_end_at: Callable[[int], bool], role: Role
    ) -> None:
        self.table, self.reader, self.role = table, NumberReader(table, options.decimal), role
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
        cells = self._columns[index := self.table.column(name)]
        if self.table.is_workbook and UNCALCULATED in (texts := cells.texts()):
            problem = "its formula has no saved value. Open the file in a spreadsheet, and save it"
            raise self.table.error(self.row_numbers[texts.index(UNCALCULATED)], index, problem)
        return cells

    def cells(self, name: str) -> list[str]:
        return self.column(name).texts()

    def cell(self, name: str, index: int) -> str:
        return self._columns[self.table.column(name)].take(np.array([index % len(self)])).texts()[0]

    def numbers(self, name: str, missing: frozenset[str]) -> np.ndarray:
        return self.reader.of_cells(
            self.table.column(name), self.column(name), self._numbers, missing
        )

    def follow_decimal(
        self, names: Sequence[str], missing: frozenset[str], usual: str, separator: str | None
    ) -> None:
        """Where these columns do not show their decimal mark, it is the `usual` one."""
        for name in names:
            if not self.reader.is_certain:
                self.numbers(name, missing)
        self.reader = self.reader.following(usual, separator)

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
        self.days_of = dates.days_of
        self.aside: list[Sheets] = []
        """Rows that are no examples, and still lie in other rows' windows."""

    @classmethod
    def read(
        cls,
        source: Any,
        options: Options,
        wanted: Sequence[str],
        arrange: Callable[[Table], Callable[[int], bool]],
        widths: Sequence[int] = (),
        optional: Sequence[str] = (),
    ) -> "Sheets":
        """`arrange` sees each file's header, and says after how many cells a row may end."""
        grid = file_formats.of_columns(source) if file_formats.is_columns(source) else None
        path = Path("The table" if grid else source)
        with reading(path, "a table"):
            files = client_files.data_files(path) if not grid and path.is_dir() else [path]
        roles = client_files.roles_of(list(map(client_files.name_of, files)))
        sheets, known = [], [*options.names, *optional]
        for file, role in zip(files, roles, strict=True):
            with reading(file, "a table"):
                table = Table(
                    file, wanted, header=options.header, widths=widths, grid=grid, known=known
                )
                sheets.append(Sheet(table, options, arrange(table), role))
            known = [*options.names, *optional, *sheets[0].table.names]
        return cls(sheets, options)

    def __len__(self) -> int:
        return sum(map(len, self.sheets))

    def keep(self, *parts: str, but: Any = None) -> None:
        """The files of these parts, other than the path `but`."""
        other = Path(but).expanduser().resolve() if isinstance(but, str | os.PathLike) else None
        others = [sheet for sheet in self.sheets if sheet.table.path.resolve() != other]
        kept = others or self.sheets
        for sheet in kept:
            if sheet.role.part == client_files.IN_DOUBT:
                raise client_files.in_doubt(sheet.table.path)
        kept = [sheet for sheet in kept if sheet.role.part in parts] or kept
        if left := [sheet.table.path.name for sheet in self.sheets if sheet not in kept]:
            _LOGGER.info("Of another part of the data, and left out: %s.", ", ".join(left)[:300])
        self.sheets, paths = kept, [sheet.table.path for sheet in kept]
        for aside in self.aside:
            aside.sheets = [sheet for sheet in aside.sheets if sheet.table.path in paths]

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

    def days(
        self, name: str, usual_order: str | None = None, mean: float | None = None
    ) -> np.ndarray:
        """`usual_order` is for a file that shows none. Each file may have its own."""
        days, read, missing = [], [], self.options.missing
        for sheet in self.sheets:
            cells, fault = sheet.cells(name), sheet.fault(name)
            filled = (cell for cell in dict.fromkeys(cells) if value_key(cell) not in missing)
            known = [cell for cell in filled if not is_no_number(cell)]
            if order := self.options.date_order or dates.order_in(known, fault) or usual_order:
                self.date_orders.setdefault(name, order)
            values = {cell: self.days_of(cell, order, fault) for cell in known}
            days += [values.get(cell, np.nan) for cell in cells]
            read.append((values, fault))
        for values, fault in read:
            if values and self.days_of is dates.days_of:
                mean = float(np.nanmean(days)) if mean is None else mean
                dates.check_centuries(values, mean, fault)
        return np.array(days)

    def places(self) -> Iterator[tuple[Sheet, int]]:
        return ((sheet, row) for sheet in self.sheets for row in sheet.row_numbers)

    def error(self, index: int, name: str, problem: str, reason: str = "cells") -> FedAvgError:
        sheet, row = next(itertools.islice(self.places(), index, None))
        return sheet.table.error(row, sheet.table.column(name), problem, reason)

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

    def set_aside(self, unwanted: np.ndarray) -> None:
        others = Sheets([copy.copy(sheet) for sheet in self.sheets], self.options)
        for sheet in others.sheets:
            sheet.kept = sheet.kept.copy()
        others.leave_out(~unwanted, "")
        self.aside.append(others)
        self.leave_out(unwanted, "")

    def coded_owners(self, strict: bool = True) -> Coded | None:
        """Each row's client: by the client column, or else by its file if there are several."""
        name, missing = self.options.client_column, self.options.missing
        if name and self.has(name):
            ids = self.coded(name).map(lambda cell: unicodedata.normalize("NFC", cell.strip()))
            for text in ids.values if strict else ():
                if not text or (text.startswith("#") and value_key(text) in missing):
                    raise self.error(ids.first_row(text), name, "the value is missing")
            return ids
        roles, paths = zip(*((one.role, one.table.path) for one in self.sheets), strict=True)
        for role, count in collections.Counter(roles).items():
            if count > 1 and role.part == client_files.TRAIN:
                names = [p.name for p, one in zip(paths, roles, strict=True) if one == role]
                raise FedAvgError(f"{' and '.join(names)} are one client's files. Keep one.")
        files = [
            Coded([one.role.client], np.zeros(len(one), int)) for one in self.sheets if len(one)
        ]
        trained = [role for role in roles if role.part == client_files.TRAIN]
        return Coded.joined(files) if (trained or roles)[1:] else None

    def owners(self, strict: bool = True) -> list[str] | None:
        ids = self.coded_owners(strict)
        return ids.each().tolist() if ids else None
