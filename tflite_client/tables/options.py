"""What the user has said about a table. The names are those of the flags."""

import collections
import csv
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

LEAST_ROWS = 5
"""No statistic rests on fewer rows, and fewer show nothing of a column."""
DECIMAL = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")
SWITCHES = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_USUAL_MISSING = {"", "?", "na", "n/a", "nan", "null", "<na>", "nat"}
_USUAL_MISSING |= {"#n/a", "#null!", "#ref!", "#value!", "#div/0!", "#name?", "#num!"}
_WHOLE_WITH_ZEROS = re.compile(r"([+-]?[0-9]+)[.,]0{1,2}")
_FRACTION_WITH_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")


def header_key(name: str) -> str:
    """Headers match whatever their letter case and spacing."""
    if name.isascii() and name.isalnum():  # Most names, and a wide table has many.
        return name.lower()
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def _joined_words(name: str) -> str:
    spaced = re.sub(r"[ _.-]+", " ", header_key(name)).strip()
    return re.sub(r"(?<![0-9]) | (?![0-9])", "", spaced)


def respelled(names: Sequence[str], known: Iterable[str]) -> list[str]:
    """`Visit Date` becomes a known `visit_date`, unless another name could be meant as well."""
    present, spellings = set(map(header_key, names)), {header_key(name): name for name in known}
    absent = collections.defaultdict(list)
    for key in spellings.keys() - present:
        absent[_joined_words(key)].append(spellings[key])
    if not absent:
        return list(names)
    words = ["" if header_key(name) in spellings else _joined_words(name) for name in names]
    counts = collections.Counter(words)
    return [
        absent[key][0] if key and counts[key] == len(absent[key]) == 1 else name
        for name, key in zip(names, words, strict=True)
    ]


def value_key(cell: str) -> str:
    """So do categories, with or without a full stop. 3.0 is 3."""
    if cell.isascii() and cell.isalnum():  # Most cells, and four times as fast.
        return cell.lower()
    key = header_key(cell)
    key = key.rstrip(".") or key
    if whole := _WHOLE_WITH_ZEROS.fullmatch(key):
        return whole[1]
    return key.replace(",", ".") if _FRACTION_WITH_COMMA.fullmatch(key) else key


@dataclasses.dataclass(frozen=True)
class Options:
    label_columns: tuple[str, ...] = ()
    client_column: str | None = None
    targets: str | None = None
    header: bool = True
    ignore_columns: tuple[str, ...] = ()
    numeric_columns: tuple[str, ...] = ()
    category_columns: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    missing_values: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None
    split_by: str = "auto"
    group_column: str | None = None
    time_column: str | None = None
    weight_column: str | None = None
    window: int | None = None
    horizon: int = 1

    @property
    def names(self) -> list[str]:
        """Of every column that is mentioned."""
        lists = self.ignore_columns, self.numeric_columns, self.category_columns, self.text_columns
        client = filter(None, [self.client_column, self.group_column, self.time_column])
        return [*self.label_columns, *client, *(name for one in lists for name in one)]

    @property
    def missing(self) -> frozenset[str]:
        """The `value_key` of each cell that holds no value."""
        return frozenset(_USUAL_MISSING.union(map(value_key, self.missing_values)))

    def with_changes(self, **changes: Any) -> "Options":
        """None changes nothing, and a list of missing values or of columns is added to."""
        changes = {name: value for name, value in changes.items() if value is not None}
        for name in changes.keys() & {"missing_values", "numeric_columns", "ignore_columns"}:
            changes[name] = tuple(dict.fromkeys([*getattr(self, name), *changes[name]]))
        return dataclasses.replace(self, **changes)


def listed(text: str | None) -> tuple[str, ...]:
    """A flag's entries. One that holds a comma is in double quotes."""
    return tuple(filter(None, next(csv.reader([text or ""], skipinitialspace=True))))


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, by value where all are numbers."""
    names = sorted(names)
    is_numeric = all(DECIMAL.fullmatch(name) for name in names)
    return sorted(names, key=lambda name: float(name.replace(",", "."))) if is_numeric else names
