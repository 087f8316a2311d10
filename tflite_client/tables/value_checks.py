"""Stops at values that read without an error, and would give a wrong model or prediction."""

import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tflite_client.errors import UnfitError
from tflite_client.tables import missing_codes
from tflite_client.tables.columns import Category, Column, Number
from tflite_client.tables.missing_codes import Known
from tflite_client.tables.options import LEAST_ROWS, header_key, respelled
from tflite_client.tables.sheets import Sheets

_LOGGER = logging.getLogger(__name__)


def is_missing(values: np.ndarray) -> np.ndarray:
    """Of what `Column.parse` gives."""
    return values == "" if values.dtype == object else np.isnan(values)


def named_among(names: Collection[str], given: Sequence[str]) -> set[str]:
    """Those of the `names` that a flag lists."""
    if not given:
        return set()
    keys = set(map(header_key, respelled(given, names)))
    return {name for name in names if header_key(name) in keys}


def refuse_codes(
    rows: Sheets, numbers: Mapping[str, np.ndarray], known: Mapping[str, Known] | None = None
) -> None:
    settled = named_among(numbers, rows.options.numeric_columns)
    found = {
        name: codes
        for name, values in numbers.items()
        if name not in settled and (codes := missing_codes.among(values, (known or {}).get(name)))
    }
    if not found:
        return
    name, (code, *_) = next(iter(found.items()))
    spelled = (f"{one:.12g}" for own in found.values() for one in own)
    listed = ",".join(dict.fromkeys([*rows.options.missing_values, *spelled]))
    problem = (
        f"{code:.12g} lies far outside the column's other values, like a code for a missing one. "
        f"If it is one, give --missing_values={listed}. If it is a true value, give "
        f"--numeric_columns='{','.join([*rows.options.numeric_columns, *found])[:500]}'"
    )
    raise rows.error(int((numbers[name] == code).argmax()), name, problem)


def refuse_other_units(rows: Sheets, column: Number, values: np.ndarray) -> None:
    known = values[~np.isnan(values)]
    if len(known) < 2 * LEAST_ROWS or not column.scale or column.mean is None:
        return
    is_far = abs((middle := np.median(known)) - column.mean) > 10 * column.scale
    if is_far and not named_among([column.name], rows.options.numeric_columns):
        problem = (
            f"the values are near {middle:g} here, and near {column.mean:g} in training. Convert "
            f"their units, or if they are right, give --numeric_columns='{column.name}'"
        )
        raise rows.error(0, column.name, problem, "units")


def refuse_difference(rows: Sheets, name: str, column: Column, values: np.ndarray) -> None:
    """At a site. Only the operator can waive this, since the other sites bear the cost."""
    if problem := column.difference(values):
        remedy = f"Mend it, or take it as missing with --ignore_columns='{name}'"
        remedy = "Convert it" if name in rows.options.label_columns else remedy
        raise UnfitError(
            f"{rows.sheets[0].table.path}, column '{name}': {problem}. {remedy}. If it is right as "
            "it is, the operator can take this site in with --admit.",
            column.differs_in,
            column.name,
        )


def check_blank(rows: Sheets, column: Column, values: np.ndarray, was_filled: bool) -> None:
    """In each file. A column that training could rely on must not be wholly missing."""
    first = 0
    for sheet in filter(len, rows.sheets):
        own, problem, reason = values[first : first + len(sheet)], "", "column"
        if is_missing(own).all():
            problem = "it is blank in every row"
        elif was_filled and isinstance(column, Category):
            problem, reason = column.difference(own) or "", column.differs_in
        if problem and was_filled and len(own) >= LEAST_ROWS:
            remedy = f"To take it as missing, give --ignore_columns='{column.name}'"
            raise rows.error(first, column.name, f"{problem}, unlike in training. {remedy}", reason)
        if problem.startswith("it is blank") and not getattr(column, "marks_missing", False):
            _LOGGER.warning("%s: the column '%s' is blank.", sheet.table.path, column.name)
        first += len(sheet)
