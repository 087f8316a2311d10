"""What the user has said about a table. The names are those of the flags."""

import dataclasses
import re
import unicodedata

_USUAL_MISSING = {"", "?", "na", "n/a", "nan", "null", "<na>", "nat"}
_USUAL_MISSING |= {"#n/a", "#null!", "#ref!", "#value!", "#div/0!", "#name?", "#num!"}
_WHOLE_WITH_ZEROS = re.compile(r"([+-]?[0-9]+)[.,]0{1,2}")
_FRACTION_WITH_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")


def header_key(name: str) -> str:
    """Headers match whatever their letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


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

    @property
    def missing(self) -> frozenset[str]:
        """The `value_key` of each cell that holds no value."""
        return frozenset(_USUAL_MISSING.union(map(value_key, self.missing_values)))
