"""A column of free text, as a bag of hashed words."""

import dataclasses
import re
import zlib
from typing import Any

import numpy as np

from tflite_client.tables.columns.column import Column, Part
from tflite_client.tables.options import LEAST_ROWS
from tflite_client.tables.sheets import Sheets

_BUCKETS = 2**14
_TYPED_LENGTH, _LONGEST = 64, 4096
_LENGTHS = 2 ** np.arange(3, 10)
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(
    r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+|[!?\U0001f300-\U0001faff]"
)


def word_ids(key: str) -> list[int]:
    """Hashed, so that no vocabulary has to be gathered or shown."""
    words = _WORD.findall(re.sub("['\u2019]", "", key))
    return list(dict.fromkeys(1 + zlib.crc32(word.encode()) % (_BUCKETS - 1) for word in words))


def _enough_for(words: int) -> int:
    return int(min(_LENGTHS[words <= _LENGTHS], default=_LENGTHS[-1]))


@dataclasses.dataclass(frozen=True)
class Text(Column):
    length: int = 0
    """The most distinct words that are read of a text."""

    @classmethod
    def summary(cls, values: np.ndarray, least: int, rows: Sheets, name: str) -> Part:
        return {"length": _enough_for(max(len(word_ids(key)) for key in set(values)))}

    @classmethod
    def fit(cls, name: str, part: Part, standardise: bool) -> Column:
        return cls(name, "text", part["length"])

    def sums(self, values: np.ndarray) -> np.ndarray:
        counts = sorted(len(word_ids(key)) for key in values if key)
        needed = _enough_for(counts[-LEAST_ROWS]) if len(counts) >= LEAST_ROWS else 0
        return np.equal(_LENGTHS, needed).astype(float)

    def summary_of(self, sums: np.ndarray) -> Part:
        return {"length": int(max(_LENGTHS[sums > 0], default=_TYPED_LENGTH))}

    @classmethod
    def typed(cls, given: Part) -> Part:
        length = (given := {"length": _TYPED_LENGTH} | given)["length"]
        if not (type(length) is int and 0 < length <= _LONGEST):
            raise ValueError(f"needs a length from 1 to {_LONGEST}")
        return given

    def embedding(self) -> tuple[int, int]:
        return self.length, _BUCKETS

    def encode(self, values: np.ndarray, rows: Sheets, warn: bool) -> Any:
        ids = np.zeros((len(values), self.length), np.float32)
        for row, key in zip(ids, values, strict=True):
            words = word_ids(key)[: self.length]
            row[: len(words)] = words
        return ids, (ids > 0) / np.sqrt(np.maximum((ids > 0).sum(1, keepdims=True), 1))

    def describe(self) -> str:
        return f"text, up to {self.length} words, embedded"
