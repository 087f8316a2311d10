"""A column of free text, as the token ids of a pretrained encoder."""

import base64
import dataclasses
import functools
import gzip
from typing import Any

import numpy as np

from tflite_client.errors import FedAvgError
from tflite_client.tables.columns.column import Part
from tflite_client.tables.columns.text import Text
from tflite_client.tables.sheets import Sheets


def packed_tokenizer(content: bytes) -> str:
    """A tokenizer.json, as text that goes wherever the column goes."""
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


@functools.lru_cache(1)
def _loaded(packed: str, length: int) -> tuple[Any, int]:
    try:
        import tokenizers
    except ImportError as error:
        raise FedAvgError("A pretrained text encoder needs Python 3.11 or later.") from error

    tokenizer = tokenizers.Tokenizer.from_str(gzip.decompress(base64.b64decode(packed)).decode())
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=length)
    return (compiled := tokenizer.compile()), compiled.get_vocab_size()


@dataclasses.dataclass(frozen=True)
class Tokens(Text):
    """Its `length` counts tokens, those that mark the start and the end among them."""

    vocabulary: int = 0
    tokenizer: str = dataclasses.field(default="", repr=False)

    @classmethod
    def of(cls, name: str, length: int, tokenizer: str) -> "Tokens":
        return cls(name, "tokens", length, _loaded(tokenizer, length)[1], tokenizer)

    @classmethod
    def parse(cls, rows: Sheets, name: str, known: Any = None) -> np.ndarray:
        """As it was written, since letter case and punctuation mean something to an encoder."""
        cells = np.array([cell.strip(" \t\r\n") for cell in rows.cells(name)], object)
        return np.where(rows.coded_keys(name).each() == "", "", cells)

    @classmethod
    def typed(cls, given: Part) -> Part:
        if not given.get("tokenizer"):
            raise ValueError("needs the kind `text`, and --text_encoder")
        return super().typed(given)

    def embedding(self) -> tuple[int, int]:
        return self.length, self.vocabulary

    def encode(self, values: np.ndarray, rows: Sheets, warn: bool) -> Any:
        tokenizer = _loaded(self.tokenizer, self.length)[0]
        ids, weights = np.zeros((2, len(values), self.length), np.float32)
        for place, text in enumerate(values):
            found = tokenizer.encode(text).ids
            ids[place, : len(found)], weights[place, : len(found)] = found, 1
        return ids, weights

    def describe(self) -> str:
        return f"text, up to {self.length} tokens, for the pretrained encoder"
