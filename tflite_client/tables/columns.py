"""One column of a table, and how its cells become a model's inputs."""

import dataclasses
import logging
import re
import zlib
from typing import Any

import numpy as np

from tflite_client.fields import Field
from tflite_client.tables import dates
from tflite_client.tables.cells import Coded
from tflite_client.tables.options import value_key
from tflite_client.tables.sheets import Sheets

MOST_ONE_HOT = 256
"""A column with more categories gets an embedding."""
WORD_BUCKETS = 2**14
_CYCLES = [f"{wave} of the {span}" for span in ("year", "week", "day") for wave in ("sin", "cos")]
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(
    r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+|[!?\U0001f300-\U0001faff]"
)
_LOGGER = logging.getLogger(__name__)


def word_ids(key: str) -> list[int]:
    """Hashed, so that no vocabulary has to be gathered or shown."""
    words = _WORD.findall(re.sub("['\u2019]", "", key))
    return list(dict.fromkeys(1 + zlib.crc32(word.encode()) % (WORD_BUCKETS - 1) for word in words))


def parse(rows: Sheets, name: str, kind: str, date_order: str | None = None) -> np.ndarray:
    """Numbers, or days, with NaN where one is missing. Else keys, which are then empty."""
    if kind in ("number", "date"):
        return rows.numbers(name) if kind == "number" else rows.days(name, date_order)
    return rows.coded_keys(name).each()


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: str
    mean: float | None = None
    """It also stands in for a missing value."""
    scale: float | None = None
    marks_missing: bool = False
    """Whether a further input says that the value was missing."""
    has_time: bool = False
    date_order: str | None = None
    categories: tuple[str, ...] = ()
    length: int = 0
    """The most distinct words that are read of a text."""

    @property
    def is_embedded(self) -> bool:
        return self.kind == "text" or len(self.categories) > MOST_ONE_HOT

    def feature_names(self) -> list[str]:
        if self.is_embedded:
            return []
        if self.kind == "category":
            return [f"{self.name}={category}" for category in self.categories]
        more = _CYCLES[: 4 + 2 * self.has_time] if self.kind == "date" else []
        return [
            self.name,
            *(f"{self.name}: {one}" for one in more + ["missing"] * self.marks_missing),
        ]

    def fields(self, place: int) -> list[Field]:
        """Of an embedded column: ids, and how much each counts."""
        length, ids = (
            self.length or 1,
            len(self.categories) + 1 if self.categories else WORD_BUCKETS,
        )
        return [
            Field(f"ids_{place}", (length,), categories=ids),
            Field(f"weights_{place}", (length,)),
        ]

    def _places(self, keys: np.ndarray, warn: bool) -> np.ndarray:
        """From 1, with 0 for a missing or an unknown category."""
        known = {value_key(category): place for place, category in enumerate(self.categories, 1)}
        places = Coded.of(keys.tolist()).each(lambda key: known.get(key, 0), int)
        if warn and len(unknown := keys[(places == 0) & (keys != "")]):
            _LOGGER.warning(
                "Column '%s': %d of %d rows have a category that the model does not know, such "
                "as %r. They count as missing.",
                *(self.name, len(unknown), len(keys), unknown[0][:40]),
            )
        return places

    def encode(self, values: np.ndarray, rows: Sheets, warn: bool) -> Any:
        """Its features, not yet scaled; or for an embedded column its ids and their weights."""
        if self.kind == "text":
            ids = np.zeros((len(values), self.length), np.float32)
            for row, key in zip(ids, values, strict=True):
                words = word_ids(key)[: self.length]
                row[: len(words)] = words
            return ids, (ids > 0) / np.sqrt(np.maximum((ids > 0).sum(1, keepdims=True), 1))
        if self.kind == "category":
            places = self._places(values, warn)[:, None]
            if self.is_embedded:
                return places, places > 0
            return places == np.arange(1, len(self.categories) + 1)
        if (is_missing := np.isnan(values)).any() and self.mean is None:
            problem = "the value is missing, and the model knows no mean to put in its place"
            raise rows.error(int(is_missing.argmax()), self.name, problem)
        if warn:
            self._warn_of_strangers(values, is_missing)
        filled = np.where(is_missing, self.mean or 0, values) if is_missing.any() else values
        parts = [filled[:, None]]
        parts += [dates.cycles(values, self.has_time)] if self.kind == "date" else []
        parts += [is_missing[:, None]] * self.marks_missing
        return np.concatenate(parts, 1) if parts[1:] else parts[0]

    def _warn_of_strangers(self, values: np.ndarray, is_missing: np.ndarray) -> None:
        if is_missing.any() and not self.marks_missing:
            _LOGGER.warning(
                "Column '%s': the mean stands in for %d missing values.",
                self.name,
                is_missing.sum(),
            )
        if self.scale and self.mean is not None and self.kind == "number" and not is_missing.all():
            middle = float(np.nanmedian(values))
            if len(values) >= 10 and abs(middle - self.mean) > 10 * self.scale:
                _LOGGER.warning(
                    "Column '%s' is near %g here, and near %g in training. Is it in other units?",
                    *(self.name, middle, self.mean),
                )

    def describe(self) -> str:
        if self.kind == "text":
            return f"text, up to {self.length} words, embedded"
        if self.kind == "category":
            listed = ", ".join(one[:20] for one in self.categories[:5]) + ", …" * bool(
                self.categories[5:]
            )
            return (
                f"{len(self.categories):,} categories, {'embedded' if self.is_embedded else listed}"
            )
        scaled = f", mean {self.mean:.4g}, deviation {self.scale:.4g}" if self.scale else ""
        text = f"number{scaled}" if self.kind == "number" else "date" + " and time" * self.has_time
        return text + ", some missing" * self.marks_missing
