"""Decides how to take each column: as a number, a date, a category or text, or not at all."""

import collections
import itertools
import logging
import re
from collections.abc import Iterable

import numpy as np

from tflite_client.errors import FedAvgError
from tflite_client.progress import Progress
from tflite_client.tables import dates
from tflite_client.tables.columns import KINDS
from tflite_client.tables.numbers import is_no_number, looks_numeric
from tflite_client.tables.options import SWITCHES, header_key, value_key
from tflite_client.tables.sheets import Sheets

EMPTY, COUNTER, IDENTIFIER, IGNORED = "empty", "row counter", "identifier", "ignored"
GROUP = "group"
_SAMPLE, _FEW = 2000, 20
_COUNTER_NAME = re.compile(
    r"unnamed: ?\d+(\.\d+)?|(row|case|record)?[ _.]?(id|index|idx|no\.?|nr|number)|row|#|level_0"
)
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,7}(\.[0-9]+)?")
_ID_NAME = re.compile(r".*([ _.-](id|Id|ID)|[a-z](Id|ID))")
_ROLES = "patient|doctor|physician|clinician|surgeon"
_PEOPLE = f"{_ROLES}|subject|participant|person|customer|employee|student|member"
_PERSONAL = re.compile(
    rf"(({_PEOPLE}|full|first|last|given|family|middle|user)[ _.-]?)?name|{_ROLES}"
    rf"|({_PEOPLE})[ _.-]?(id|no\.?|nr|number|code|#)|surname|address|mrn|ssn"
)
_LOGGER = logging.getLogger(__name__)


def names_ids(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name)) or header_key(name) == "id"


def names_people(name: str, cells: Iterable[str] = ("",)) -> bool:
    """A column `patient` of yes and no names nobody."""
    is_named = bool(_PERSONAL.fullmatch(header_key(name)))
    return is_named and not all(value_key(cell) in SWITCHES for cell in cells)


def _unusual(cells: Iterable[str]) -> set[str]:
    """Short plain numbers are most of a wide table's cells, and need no closer look."""
    return set(itertools.filterfalse(_PLAIN_NUMBER.fullmatch, cells))


def _sample(rows: Sheets, name: str) -> tuple[list[str], set[str]]:
    """Cells that hold a value, from all over the column, and the `_unusual` among them."""
    missing = rows.options.missing
    for step in (len(rows) // _SAMPLE + 1, 1):
        cells = rows.every(step, name)
        unusual = _unusual(cells)
        doubtful = set(cells) if rows.options.missing_values else unusual
        absent = {cell for cell in doubtful if value_key(cell) in missing}
        found = [cell for cell in cells if cell not in absent]
        if len(found) > _SAMPLE // 10 or step == 1:
            break
    found = found[:: len(found) // _SAMPLE + 1]
    return found, unusual.intersection(found)


def _counts_rows(rows: Sheets, name: str, is_first: bool) -> bool:
    """In a sorted file a counter gives the label away, and it means nothing for new rows."""
    is_named = bool(_COUNTER_NAME.fullmatch(header_key(name)) or _ID_NAME.fullmatch(name))
    is_named |= any(sheet.table.column(name) in sheet.table.unnamed for sheet in rows.sheets)
    if len(rows) < (3 if is_named else _FEW):
        return False
    if not (is_named or (len(rows.sheets[0]) and rows.sheets[0].cell(name, 0) in ("0", "1"))):
        return False
    if sum(len(sheet.column(name).coded().values) for sheet in rows.sheets) <= 0.9 * len(rows):
        return False
    files = [[value_key(cell) for cell in sheet.cells(name)] for sheet in rows.sheets]
    if not all(key.isdecimal() and len(key) < 19 for keys in files for key in keys):
        return False
    if is_named:
        return sum(len(set(keys)) for keys in files) > 0.9 * len(rows)
    steps = np.concatenate([np.diff(np.array(keys, np.int64)) for keys in files])
    counts = bool(len(steps)) and (steps > 0).all() and np.mean(steps == 1) > 0.9
    if counts and (rows.options.header or not is_first) and not rows.options.window:
        _LOGGER.warning("Column '%s' seems to count the rows. If so, give --ignore_columns.", name)
        return False
    return bool(counts)


def _inferred(rows: Sheets, name: str, is_first: bool) -> str:
    cells, unusual = _sample(rows, name)
    counts = collections.Counter(cells)
    for cell in filter(is_no_number, unusual):
        del counts[cell]
    if not counts:
        return "category" if len(set(cells)) > 1 else EMPTY
    if names_people(name, counts):
        return IDENTIFIER
    total = sum(counts.values())
    words = {
        cell: count for cell, count in counts.items() if cell in unusual and not looks_numeric(cell)
    }
    spelled = sum(count for cell, count in words.items() if dates.looks_like_date(cell))
    is_named = dates.names_dates(name)
    doubtful = counts if is_named else unusual
    in_digits = sum(counts[cell] for cell in doubtful if dates.is_date_in_digits(cell, is_named))
    if spelled >= total / 2 or spelled + in_digits >= 0.9 * total:
        return "date"
    if sum(words.values()) <= total / 2:
        # As in 2, 3, 4 and "5more". A word that is rare is a typo, and reading it will say so.
        if words and len(counts) <= _FEW and min(words.values()) >= max(5, total / _FEW):
            return "category"
        if _counts_rows(rows, name, is_first):
            return COUNTER
        return IDENTIFIER if names_ids(name) else "number"
    if len(counts) > total / 4 and sum(len(cell.split()) for cell in counts) >= 2.5 * len(counts):
        return "text"
    if len(counts) > _FEW and all(re.match(r"\s*[<>~]?[+-]?[.,]?[0-9]", cell) for cell in counts):
        _LOGGER.warning(
            "Column '%s' is taken as categories, for %r is no number.", name, next(iter(words))
        )
    if len(counts) > max(_FEW, 0.95 * total) and len(set(rows.keys(name))) > 0.95 * len(rows):
        return IDENTIFIER
    return "category"


def stated_kinds(rows: Sheets) -> dict[str, str]:
    options, stated = rows.options, dict[str, str]()
    labels = set(map(header_key, options.label_columns))
    if options.client_column and header_key(options.client_column) in labels:
        raise FedAvgError("--client_column and --label_column must differ.")
    for kind, names in (
        ("number", options.numeric_columns),
        ("category", options.category_columns),
        ("text", options.text_columns),
        (IGNORED, options.ignore_columns),
    ):
        for name in names:
            if not any(sheet.table.has(name) for sheet in rows.sheets):
                raise FedAvgError(f"{rows.sheets[0].table.path} has no column '{name}'.")
            if header_key(name) in labels and kind not in (IGNORED, "number"):
                raise FedAvgError(f"'{name}' is the label, so it cannot be a feature too.")
            if stated.setdefault(header_key(name), kind) != kind:
                raise FedAvgError(f"The column '{name}' is named by two of the --…_columns flags.")
    return stated


def kinds_of(rows: Sheets) -> dict[str, str]:
    """For each column but the labels, and the client's unless it is named as a feature."""
    options, stated, kinds = rows.options, stated_kinds(rows), {}
    taken = {header_key(options.client_column or "")} - stated.keys()
    taken |= set(map(header_key, options.label_columns))
    names, progress = rows.names(), Progress("Reading the table")
    for place, name in enumerate(names):
        progress(f"the kind of column {place + 1:,} of {len(names):,}")
        if (key := header_key(name)) in taken:
            continue
        kinds[name] = stated.get(key) or _inferred(rows, name, place == 0)
        is_time = options.window and key == header_key(options.time_column or "")
        if is_time and kinds[name] != "date":
            kinds[name] = "number"  # Even if it only counts the rows.
        table = rows.sheets[0].table
        if key not in stated and kinds[name] in KINDS and table.column(name) in table.unnamed:
            first = next(index for index, cell in enumerate(rows.keys(name)) if cell)
            hint = f"name it, or give --ignore_columns='{name}'"
            raise rows.error(first, name, f"the column has no name; {hint}")
    return kinds
