"""The kinds of column. Each is one file here, and one class in the Java library."""

from collections.abc import Mapping
from typing import Any

from tflite_client.examples import with_tuples
from tflite_client.tables.columns.category import Category
from tflite_client.tables.columns.column import Column
from tflite_client.tables.columns.date import Date
from tflite_client.tables.columns.number import Number
from tflite_client.tables.columns.text import Text
from tflite_client.tables.columns.tokens import Tokens
from tflite_client.wire.protocol import from_known_keys

KINDS: dict[str, type[Column]] = {
    "number": Number,
    "date": Date,
    "category": Category,
    "text": Text,
    "tokens": Tokens,
}


def from_json(entry: Mapping[str, Any], source: str) -> Column:
    return from_known_keys(KINDS[entry["kind"]], with_tuples(entry), source)
