"""A column of numbers. A missing one is NaN."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from tflite_client.tables import magnitudes, moments
from tflite_client.tables.columns.column import Column, Part
from tflite_client.tables.numbers import looks_numeric
from tflite_client.tables.options import LEAST_ROWS
from tflite_client.tables.sheets import Sheets

_UNITS_IN_A_LARGE_VALUE = 64
"""So that a sum of squares keeps its digits in a hidden sum, and has room for a long tail."""
_LARGEST_SUM = 2.0**59
_MOST_WITH_QUANTILES = 512
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Number(Column):
    mean: float | None = None
    """It also stands in for a missing value."""
    scale: float | None = None
    marks_missing: bool = False
    """Whether a further input says that the value was missing."""
    usual: tuple[float, float] | None = None
    """After a survey, the sizes that the middle half of a site's values must reach into."""
    quantiles: tuple[float, ...] = ()
    """In deviations from the mean, where a simulation fitted it. The tabular model bins by them."""
    votes_size = magnitudes.STEPS + 1
    differs_in = "units"

    @classmethod
    def parse(cls, rows: Sheets, name: str, known: Any = None) -> np.ndarray:
        return rows.numbers(name)

    @classmethod
    def blank(cls, count: int) -> np.ndarray:
        return np.full(count, np.nan)

    @classmethod
    def summary(cls, values: np.ndarray, least: int, rows: Sheets, name: str) -> Part:
        part = moments.in_row_order(values, least) | {"has_gaps": bool(np.isnan(values).any())}
        if part.get("variance") and len(rows.sheets[0].table.names) <= _MOST_WITH_QUANTILES:
            scores = (moments.quantiles(values) - part["mean"]) / math.sqrt(part["variance"])
            part["quantiles"] = np.unique(scores.round(3)).tolist()
        return part

    @classmethod
    def fit(cls, name: str, part: Part, standardise: bool) -> Column | str:
        if "mean" not in part:
            return "fewer than five rows, or one value at each site"
        mean, deviation, has_gaps = part["mean"], math.sqrt(part["variance"]), part["has_gaps"]
        scale = (deviation if deviation > 1e-12 * abs(mean) else 1.0) if standardise else None
        known = mean if standardise or has_gaps else None
        quantiles = tuple(part.get("quantiles", ())) if standardise else ()
        return cls(name, part["kind"], known, scale, has_gaps, part.get("usual"), quantiles)

    def votes(self, values: np.ndarray) -> np.ndarray:
        return magnitudes.votes(values)

    def agreed(self, votes: np.ndarray, sites: int) -> Column:
        """Until it is fitted, its `scale` is the unit of the sums."""
        usual, large = magnitudes.usual(votes)
        return dataclasses.replace(self, scale=large / _UNITS_IN_A_LARGE_VALUE, usual=usual)

    def difference(self, values: np.ndarray) -> str | None:
        usual = self.usual
        if not usual and self.mean is not None and self.scale:
            size = abs(self.mean)
            usual = max(size - 2 * self.scale, 0) / 2, 2 * (size + 5 * self.scale)
        if not (usual and (own := magnitudes.quartiles(values))):
            return None
        if own[0] <= usual[1] and own[1] >= usual[0]:
            return None
        return (
            f"its values are near {np.nanmedian(values):.4g} here, and elsewhere between "
            f"{usual[0]:.3g} and {usual[1]:.3g} in size, so it seems to have other units"
        )

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Whether it has gaps, and only 0 and 1; then the count, the sum and the squares."""
        known = values[~np.isnan(values)]
        units, gaps = known / (self.scale or 1), len(values) - len(known)
        is_switch = len(known) >= LEAST_ROWS and np.isin(known, (0, 1)).all()
        if magnitudes.vary(known) and (squares := units @ units) < _LARGEST_SUM:
            return np.array([gaps > 0, is_switch, len(known), units.sum(), squares], float)
        return np.array([gaps >= LEAST_ROWS, is_switch, 0, 0, 0], float)

    def summary_of(self, sums: np.ndarray) -> Part:
        gaps, switches, count, total, squares = sums[:5].tolist()
        part, unit = {"has_gaps": gaps > 0, "usual": self.usual}, self.scale or 1
        if count < 1:
            return part | ({"mean": 0.0, "variance": 1.0} if switches else {})
        mean, variance = total / count, max(squares / count - (total / count) ** 2, 0)
        return part | {"count": round(count), "mean": mean * unit, "variance": variance * unit**2}

    def is_known(self, values: np.ndarray) -> np.ndarray:
        return ~np.isnan(values)

    @classmethod
    def typed(cls, given: Part) -> Part:
        if "range" in given:  # As if its values were spread evenly.
            low, high = given["range"]
            given = given | {"mean": (low + high) / 2, "scale": (high - low) / math.sqrt(12)}
        if not (math.isfinite(given.get("mean", 0)) and 0 < given.get("scale", 1) < math.inf):
            raise ValueError("needs a finite mean and a scale above 0, or a rising range")
        if not (np.diff([-math.inf, *given.get("quantiles", ()), math.inf]) > 0).all():
            raise ValueError("has `quantiles` that do not rise")
        return given

    def is_value(self, cell: str) -> bool:
        return looks_numeric(cell)

    def feature_names(self) -> list[str]:
        return [self.name] + [f"{self.name}: missing"] * self.marks_missing

    def scaling(self) -> tuple[float, float] | None:
        return (self.mean or 0.0, self.scale) if self.scale else None

    def encode(self, values: np.ndarray, rows: Sheets, warn: bool) -> np.ndarray:
        if (is_missing := np.isnan(values)).any() and self.mean is None:
            problem = "the value is missing, and the model knows no mean to put in its place"
            raise rows.error(int(is_missing.argmax()), self.name, problem)
        if warn and is_missing.any() and not (self.marks_missing or is_missing.all()):
            count = is_missing.sum()
            _LOGGER.warning(
                "Column '%s': the mean stands in for %d missing values.", self.name, count
            )
        filled = np.where(is_missing, self.mean or 0, values) if is_missing.any() else values
        return np.column_stack([filled, is_missing]) if self.marks_missing else filled[:, None]

    def describe(self) -> str:
        scaled = f", mean {self.mean or 0:.4g}, deviation {self.scale:.4g}" if self.scale else ""
        return f"number{scaled}" + ", some missing" * self.marks_missing
