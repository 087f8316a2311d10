"""A column of categories: one-hot, or embedded where there are many."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tflite_client.tables import codes as coding
from tflite_client.tables.cells import Coded
from tflite_client.tables.columns.column import Column, Part
from tflite_client.tables.options import LEAST_ROWS, value_key
from tflite_client.tables.sheets import Sheets

_MOST_ONE_HOT, _FEW = 256, 20
_LOGGER = logging.getLogger(__name__)


def common(keys: Iterable[str], least: int) -> list[str]:
    return sorted(key for key, count in collections.Counter(keys).items() if key and count >= least)


def common_at_a_site(keys: np.ndarray) -> list[str]:
    """A column's only value would say something of each row, or name the site's one person."""
    return common(keys, LEAST_ROWS) if len(set(keys) - {""}) > 1 else []


def are_texts(values: Any) -> bool:
    return type(values) is list and all(type(one) is str and one.encode() for one in values)


def distinct(values: Any, key: Callable[[str], str], name: str) -> list[str]:
    """Of a list in a schema."""
    if not isinstance(values, list) or len({key(str(one)) for one in values}) < len(values):
        raise ValueError(f"{name} must be a list without repeats")
    return list(map(str, values))


@dataclasses.dataclass(frozen=True)
class Category(Column):
    categories: tuple[str, ...] = ()
    """Those that a person typed, or that a site's policy shares."""
    codes: tuple[str, ...] = ()
    """For the others. They come after the `categories`."""
    votes_size = len(coding.SHORT)
    differs_in = "categories"

    @classmethod
    def summary(cls, values: np.ndarray, least: int, rows: Sheets, name: str) -> Part:
        return {"codes": coding.telling_apart(common(values, least))}

    @classmethod
    def fit(cls, name: str, part: Part, standardise: bool) -> Column | str:
        column = cls(name, "category", tuple(part.get("categories", ())), tuple(part["codes"]))
        return column if column.count else "no common category"

    def votes(self, values: np.ndarray) -> np.ndarray:
        own = [coding.of(key)[: coding.SHORTEST] for key in common_at_a_site(values)]
        return np.isin(coding.SHORT, own).astype(float)

    def agreed(self, votes: np.ndarray, sites: int) -> Column:
        """What only one site has, such as its people's names, is not even listed as a code."""
        named = {coding.of(value_key(text))[: coding.SHORTEST] for text in self.categories}
        shared = (coding.SHORT[place] for place in np.flatnonzero(votes >= min(2, sites)))
        return dataclasses.replace(self, codes=tuple(c for c in shared if c not in named))

    def difference(self, values: np.ndarray) -> str | None:
        if not 0 < self.count <= _FEW or self.is_known(values).any():
            return None
        if not (own := common_at_a_site(values)):  # A lone value may be a new site's own name.
            return None
        return f"the model knows none of its values, such as {own[0][:40]!r}"

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each code that two of the site's values share, the next digits of those."""
        own, found = list(map(coding.of, common_at_a_site(values))), []
        for code in self.codes:
            digits = {one[len(code)] for one in own if one.startswith(code) and one != code}
            found += [len(digits) > 1 and digit in digits for digit in coding.DIGITS]
        return np.array(found, float)

    def summary_of(self, sums: np.ndarray) -> Part:
        listed = []
        for code, row in zip(self.codes, sums.reshape(-1, len(coding.DIGITS)), strict=True):
            listed += [code + coding.DIGITS[place] for place in np.flatnonzero(row)] or [code]
        return {"categories": list(self.categories), "codes": listed}

    @classmethod
    def typed(cls, given: Part) -> Part:
        if not all(map(coding.is_code, distinct(given.get("codes", []), str, "has codes that"))):
            raise ValueError("has `codes` that no run wrote")
        texts = distinct(given.get("categories", []), value_key, "has categories that")
        return given | {"categories": texts}

    @property
    def count(self) -> int:
        return len(self.categories) + len(self.codes)

    @functools.cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int]]:
        by_text = {value_key(text): place for place, text in enumerate(self.categories, 1)}
        return by_text, {code: at for at, code in enumerate(self.codes, len(self.categories) + 1)}

    def _place(self, key: str) -> int:
        """From 1, or 0 for a value that is missing or unknown."""
        by_text, by_code = self._places
        if key in by_text or not (key and by_code):
            return by_text.get(key, 0)
        code = coding.of(key)
        return max(by_code.get(code[:end], 0) for end in range(coding.SHORTEST, len(code) + 1))

    def is_known(self, values: np.ndarray) -> np.ndarray:
        return Coded.of(values.tolist()).each(self._place, bool)

    def is_value(self, cell: str) -> bool:
        return bool(self._place(value_key(cell)))

    def embedding(self) -> tuple[int, int] | None:
        return (1, self.count + 1) if self.count > _MOST_ONE_HOT else None

    def feature_names(self) -> list[str]:
        values = [*self.categories, *(f"#{code}" for code in self.codes)]
        return [] if self.embedding() else [f"{self.name}={one}" for one in values]

    def encode(self, values: np.ndarray, rows: Sheets, warn: bool) -> Any:
        places = Coded.of(values.tolist()).each(self._place, int)
        if warn and len(unknown := values[(places == 0) & (values != "")]):
            _LOGGER.warning(
                "Column '%s': %d of %d rows have a category that the model does not know, such "
                "as %r. They count as missing.",
                *(self.name, len(unknown), len(values), unknown[0][:40]),
            )
        ids = places[:, None]
        return (ids, ids > 0) if self.embedding() else ids == np.arange(1, self.count + 1)

    def describe(self) -> str:
        shown = [one[:20] for one in self.categories[:5]] + ["…"] * bool(self.categories[5:])
        shown += [f"{len(self.codes)} as codes" if shown else "as codes"] * bool(self.codes)
        return f"{self.count:,} categories, {'embedded' if self.embedding() else ', '.join(shown)}"
