"""A table's labels: classes by name, or numbers."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from tflite_client.errors import FedAvgError
from tflite_client.tables.cells import Coded
from tflite_client.tables.numbers import is_no_number, looks_numeric
from tflite_client.tables.options import value_key
from tflite_client.tables.sheets import Sheets

_DECIMAL = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?")
_LOGGER = logging.getLogger(__name__)
_SWITCHES = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}


def class_key(label: str) -> str:
    """Labels with the same key are one class wherever the classes are known already."""
    key = value_key(label)
    return repr(float(key)) if _DECIMAL.fullmatch(key) and len(key) < 16 else key


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, by value where all are numbers."""
    names = sorted(names)
    is_numeric = all(_DECIMAL.fullmatch(name) for name in names)
    return sorted(names, key=lambda name: float(name.replace(",", "."))) if is_numeric else names


def are_classes(rows: Sheets) -> bool:
    """A compiled model takes numbers as they are, and text as classes."""
    options = rows.options
    if options.targets == "any" and len(options.label_columns) == 1:
        found = rows.coded_keys(options.label_columns[0]).values
        keys = [key for key in found if key and not is_no_number(key)]
        return sum(map(looks_numeric, keys)) <= len(keys) / 2
    return options.targets in (None, "classes")


def leave_out_unlabelled(rows: Sheets) -> None:
    lacking = np.zeros(len(rows), bool)
    is_class = are_classes(rows)
    for name in rows.options.label_columns:
        keys = rows.coded_keys(name)
        lacking |= keys.each(lambda key: not key or (not is_class and is_no_number(key)), bool)
    if lacking.all():
        raise FedAvgError(f"{rows.sheets[0].table.path}: no row has a label.")
    rows.leave_out(lacking, "without a label")


def _doubt_lone_classes(rows: Sheets, classes: Coded) -> None:
    counts = dict(zip(classes.values, np.bincount(classes.codes), strict=True))
    (name,), sheet, last = rows.options.label_columns, rows.sheets[-1], classes.codes[-1]
    if counts[classes.values[last]] == 1 and len(sheet):
        last_row = (sheet.cell(column, -1) for column in sheet.table.names if column != name)
        if looks_numeric(classes.values[last]) and any(
            _TOTAL.fullmatch(value_key(cell)) for cell in last_row
        ):
            raise rows.error(len(rows) - 1, name, "the last row is a total. Remove it")
    words = [label for label in counts if not _DECIMAL.fullmatch(label)]
    if words and len(counts) > 2 * len(words) and all(counts[word] == 1 for word in words):
        problem = f"'{words[0][:40]}' becomes a class, though the other labels are numbers"
        _LOGGER.warning("%s", rows.error(classes.first_row(words[0]), name, problem))


def spellings(rows: Sheets) -> list[str]:
    """Each row's class. Two spellings of one label may be two classes, so they are refused."""
    (name,) = rows.options.label_columns
    cells = rows.coded(name)
    labels = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in cells.values}
    seen: dict[str, str] = {}
    for cell, label in labels.items():
        first = seen.setdefault(class_key(label), cell)
        is_one_number = _DECIMAL.fullmatch(label) and value_key(label) == value_key(first)
        if label != labels[first] and not is_one_number:
            sheet, row = list(rows.places())[cells.first_row(first)]
            place = f"row {row}" + f" of {sheet.table.path.name}" * (len(rows.sheets) > 1)
            problem = f"'{label}' may be the same label as '{labels[first]}' in {place}"
            raise rows.error(cells.first_row(cell), name, problem)
    classes = cells.map(lambda cell: labels[seen[class_key(labels[cell])]])
    _doubt_lone_classes(rows, classes)
    return classes.each().tolist()


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """−1 stands for a label that is none of the classes."""
    alike = {class_key(name): place for place, name in enumerate(classes)}
    exact = {name: place for place, name in enumerate(classes)}
    return Coded.of(labels).each(
        lambda label: exact.get(label, alike.get(class_key(label), -1)), np.int32
    )


def unknown_class(label: str, classes: Sequence[str]) -> str:
    listed = ", ".join(classes[:20]) + ", …" * (len(classes) > 20)
    return f"'{label.strip()[:40]}' is not one of the model's classes, {listed}"


def numbers(rows: Sheets) -> np.ndarray:
    """A row of targets for each example."""
    names = rows.options.label_columns
    if rows.options.targets not in ("multilabel", "one_hot"):
        return np.stack([rows.numbers(name) for name in names], 1)
    columns = [[_SWITCHES.get(key, -1) for key in rows.keys(name)] for name in names]
    for name, column in zip(names, columns, strict=True):
        if -1 in column:
            raise rows.error(column.index(-1), name, "a label that is on or off must be 0 or 1")
    y = np.array(columns, float).T
    if rows.options.targets == "one_hot" and (wrong := y.sum(1) != 1).any():
        raise rows.error(int(wrong.argmax()), names[0], "one-hot labels need a single 1 a row")
    return y
