"""A column of dates: a number of days, and its place in the year, the week and the day."""

import dataclasses
from typing import Any

import numpy as np

from tflite_client.tables import dates
from tflite_client.tables.columns.column import Column, Part
from tflite_client.tables.columns.number import Number
from tflite_client.tables.options import LEAST_ROWS
from tflite_client.tables.sheets import Sheets

_DECADE = 3652.0
_CYCLES = {"year": 365.2425, "week": 7, "day": 1}


@dataclasses.dataclass(frozen=True)
class Date(Number):
    has_time: bool = False
    date_order: str | None = None
    votes_size = 0

    @classmethod
    def parse(cls, rows: Sheets, name: str, known: Any = None) -> np.ndarray:
        return rows.days(name, known.date_order, known.mean) if known else rows.days(name)

    @classmethod
    def summary(cls, values: np.ndarray, least: int, rows: Sheets, name: str) -> Part:
        own = {"has_time": bool((values % 1 > 0).any()), "date_order": rows.date_orders.get(name)}
        return super().summary(values, least, rows, name) | own

    @classmethod
    def fit(cls, name: str, part: Part, standardise: bool) -> Column | str:
        if not isinstance(days := super().fit(name, part, standardise), Date):
            return days
        own = {key: part[key] for key in ("has_time", "date_order")}
        return dataclasses.replace(days, scale=days.scale or _DECADE, **own)

    def votes(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(0)

    def agreed(self, votes: np.ndarray, sites: int) -> Column:
        return self

    def difference(self, values: np.ndarray) -> None:
        """Dates have no units, and sites may well cover other years."""

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.append(super().sums(values), (values % 1 > 0).sum() >= LEAST_ROWS)

    def summary_of(self, sums: np.ndarray) -> Part:
        own = {"has_time": bool(sums[-1]), "date_order": self.date_order}
        return super().summary_of(sums) | own

    @classmethod
    def typed(cls, given: Part) -> Part:
        return super().typed({"scale": _DECADE} | given)

    def is_value(self, cell: str) -> bool:
        return dates.looks_like_date(cell) or dates.is_date_in_digits(cell, True)

    def feature_names(self) -> list[str]:
        days, *mark = super().feature_names()
        spans = list(_CYCLES)[: 2 + self.has_time]
        waves = [f"{days}: {f} of the {span}" for span in spans for f in ("sin", "cos")]
        return [days, *waves, *mark]

    def encode(self, values: np.ndarray, rows: Sheets, warn: bool) -> np.ndarray:
        days, mark = np.split(super().encode(values, rows, warn), [1], 1)
        angles = 2 * np.pi * values[:, None] / list(_CYCLES.values())[: 2 + self.has_time]
        waves = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(len(values), -1)
        return np.concatenate([days, np.nan_to_num(waves), mark], 1)

    def describe(self) -> str:
        return "date" + " and time" * self.has_time + ", some missing" * self.marks_missing
