"""One column's cells: as text, as its distinct values, or at once as numbers."""

import abc
import datetime
import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

UNCALCULATED = "#UNCALCULATED!"
"""Stands for a workbook's formula that has no value."""


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return (
            "" if value != value else f"{value:.0f}" if value.is_integer() else repr(float(value))
        )
    if isinstance(value, datetime.date):
        return value.isoformat()
    return "" if value is None else value.decode() if isinstance(value, bytes) else str(value)


class Coded(NamedTuple):
    """Row i holds `values[codes[i]]`. The values are distinct, in order of first appearance."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Coded":
        places = dict(zip(dict.fromkeys(texts), itertools.count()))
        return cls(list(places), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts)))

    @classmethod
    def joined(cls, parts: Sequence["Coded"]) -> "Coded":
        if len(parts) == 1:
            return parts[0]
        whole = cls.of([value for part in parts for value in part.values])
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = [start + part.codes for start, part in zip(starts, parts, strict=False)]
        return cls(whole.values, whole.codes[np.concatenate(codes)])

    def map(self, function: Callable[[str], str]) -> "Coded":
        new = Coded.of(list(map(function, self.values)))
        return Coded(new.values, new.codes[self.codes])

    def each(self, function: Callable[[str], Any] = str, dtype: Any = object) -> np.ndarray:
        """For each row, the function of its value."""
        return np.array(list(map(function, self.values)), dtype)[self.codes]

    def first_row(self, value: str) -> int:
        return int((self.codes == self.values.index(value)).argmax())


class PlainNumbers(NamedTuple):
    values: np.ndarray
    mark: str = ""
    """The decimal mark, if a cell has one."""


class Cells(abc.ABC):
    is_typed = False
    """Whether some were numbers in their source, and so have a decimal point in any country."""

    @abc.abstractmethod
    def texts(self) -> list[str]: ...

    @abc.abstractmethod
    def take(self, rows: np.ndarray) -> "Cells": ...

    def coded(self) -> Coded:
        return Coded.of(self.texts())

    def plain_numbers(self, is_missing: Callable[[str], bool]) -> PlainNumbers | None:
        """None unless a library can tell that each cell is a bare number, or missing (NaN)."""
        return None


class JoinedCells(Cells):
    """Held as a few long strings, which take a tenth of a list's memory."""

    def __init__(self, cells: Sequence[str] = (), is_typed: bool = False) -> None:
        self._blocks, self.is_typed = list[str](), is_typed
        if cells:
            self.extend(cells)

    def extend(self, cells: Sequence[str]) -> None:
        if (text := "\0".join(cells)).count("\0") >= len(cells):
            text = "\0".join(cell.strip("\0").replace("\0", "\ufffd") for cell in cells)
        self._blocks.append(text)

    def texts(self) -> list[str]:
        return "\0".join(self._blocks).split("\0") if self._blocks else []

    def take(self, rows: np.ndarray) -> Cells:
        return JoinedCells(list(map(self.texts().__getitem__, rows.tolist())), self.is_typed)


class NumberCells(Cells):
    """A numeric column of a DataFrame or a Parquet file."""

    is_typed = True

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def texts(self) -> list[str]:
        return list(map(as_text, self._values.tolist()))

    def take(self, rows: np.ndarray) -> Cells:
        return NumberCells(self._values[rows])

    def coded(self) -> Coded:
        if self._values.dtype.kind == "f":  # 0.0 and -0.0 are one number, and two texts.
            return super().coded()
        _, first, codes = np.unique(self._values, return_index=True, return_inverse=True)
        return Coded(self.take(np.sort(first)).texts(), np.argsort(np.argsort(first))[codes])

    def plain_numbers(self, is_missing: Callable[[str], bool]) -> PlainNumbers | None:
        values = self._values.astype(np.float64)
        is_plain = not np.isinf(values).any() and (is_missing("") or not np.isnan(values).any())
        return PlainNumbers(values) if is_plain else None


def of_values(values: Iterable[Any]) -> Cells:
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu" and np.ndim(values) == 1:  # type: ignore[arg-type]
        return NumberCells(np.asarray(values))
    listed = values.tolist() if hasattr(values, "tolist") else list(values)
    is_typed = any(isinstance(value, numbers.Number) and value == value for value in listed)
    return JoinedCells(list(map(as_text, listed)), is_typed)
