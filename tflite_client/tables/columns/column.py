"""The seam for a kind of column: how it is read, summed up, fitted, and made a model's inputs."""

import abc
import dataclasses
from typing import Any, ClassVar

import numpy as np

from tflite_client.fields import Field
from tflite_client.tables.sheets import Sheets

Part = dict[str, Any]
"""A column's entry in a summary or a schema, as JSON."""


def set_fields(thing: Any) -> Part:
    """Those of a dataclass that do not have their defaults."""
    fields = dataclasses.fields(thing)
    return {f.name: value for f in fields if (value := getattr(thing, f.name)) != f.default}


@dataclasses.dataclass(frozen=True)
class Column(abc.ABC):
    """Its fields are what a schema stores. As it stands, its values are keys, empty if missing."""

    name: str
    kind: str
    votes_size: ClassVar[int] = 0
    differs_in: ClassVar[str] = ""

    @classmethod
    def parse(cls, rows: Sheets, name: str, known: Any = None) -> np.ndarray:
        """`known` is the fitted column, if there is one yet."""
        return rows.coded_keys(name).each()

    @classmethod
    def blank(cls, count: int) -> np.ndarray:
        return np.full(count, "", object)

    @classmethod
    @abc.abstractmethod
    def summary(cls, values: np.ndarray, least: int, rows: Sheets, name: str) -> Part:
        """Nothing in it rests on fewer than `least` of the values."""

    @classmethod
    @abc.abstractmethod
    def fit(cls, name: str, part: Part, standardise: bool) -> "Column | str":
        """From its summary. Or why the column is left out."""

    # A survey adds up the sites' `votes`, and then their `sums`. No site's own has to be seen.

    def votes(self, values: np.ndarray) -> np.ndarray:
        """Zeros and ones, which say roughly what the site's values are like."""
        return np.zeros(self.votes_size)

    def agreed(self, votes: np.ndarray, sites: int) -> "Column":
        """With what the sites have in common, against which each then checks itself."""
        return self

    def difference(self, values: np.ndarray) -> str | None:
        """How a site's values are plainly unlike the others', if they are."""
        return None

    @abc.abstractmethod
    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of one length, whatever the values. None rests on fewer than `LEAST_ROWS` of them."""

    @abc.abstractmethod
    def summary_of(self, sums: np.ndarray) -> Part: ...

    def is_known(self, values: np.ndarray) -> np.ndarray:
        """For each value, whether the model can make something of it."""
        return values != ""

    def to_json(self) -> Part:
        return set_fields(self)

    @classmethod
    @abc.abstractmethod
    def typed(cls, given: Part) -> Part:
        """A schema's entry with its defaults filled in. Raises ValueError."""

    @abc.abstractmethod
    def encode(self, values: np.ndarray, rows: Sheets, warn: bool) -> Any:
        """Its features, not yet scaled; or for an embedded column its ids and their weights."""

    @abc.abstractmethod
    def describe(self) -> str: ...

    def is_value(self, cell: str) -> bool:
        """Whether the model can make something of it."""
        return True

    def feature_names(self) -> list[str]:
        return []

    def scaling(self) -> tuple[float, float] | None:
        """The mean and the scale of its first feature."""
        return None

    def embedding(self) -> tuple[int, int] | None:
        """If it is embedded: how many ids a row has, and how many there are."""
        return None

    def fields(self, place: int) -> list[Field]:
        """Of an embedded column: ids, and how much each counts."""
        if (embedding := self.embedding()) is None:
            return []
        length, ids = embedding
        return [
            Field(f"ids_{place}", (length,), categories=ids),
            Field(f"weights_{place}", (length,)),
        ]
