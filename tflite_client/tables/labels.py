"""A table's labels: classes by name, or numbers."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tflite_client.errors import FedAvgError
from tflite_client.tables import missing_codes
from tflite_client.tables.cells import Coded
from tflite_client.tables.margins import TOTAL
from tflite_client.tables.numbers import is_no_number, looks_numeric
from tflite_client.tables.options import DECIMAL, SWITCHES, value_key
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.value_checks import named_among

_FEW_CLASSES = 20
_NAMES_CLASSES = re.compile(r"(?i)(?<![a-z])(code|icd|id|class|category|zip|type)(?![a-z])")


def class_key(label: str) -> str:
    """Labels with the same key are one class wherever the classes are known already."""
    key = value_key(label)
    return repr(float(key)) if DECIMAL.fullmatch(key) and len(key) < 16 else key


def are_classes(rows: Sheets) -> bool:
    """A compiled model takes numbers as they are, and text as classes."""
    options = rows.options
    if options.targets == "any" and len(options.label_columns) == 1:
        found = rows.coded_keys(options.label_columns[0]).values
        keys = [key for key in found if key and not is_no_number(key)]
        return sum(map(looks_numeric, keys)) <= len(keys) / 2
    return options.targets in (None, "classes")


def are_quantities(rows: Sheets) -> bool:
    """Whether labels that nobody has called classes are plainly measured or counted."""
    if rows.options.targets or _NAMES_CLASSES.search(rows.options.label_columns[0]):
        return False
    keys = rows.coded_keys(rows.options.label_columns[0])
    counts = dict(zip(keys.values, np.bincount(keys.codes).tolist(), strict=True))
    numbers = {key: count for key, count in counts.items() if looks_numeric(key)}
    if len(numbers) <= max(_FEW_CLASSES, 0.9 * len(counts)):
        return False
    if not all(key.lstrip("-").isdecimal() for key in numbers):
        return True
    is_numbering = max(map(abs, map(int, numbers))) < 2 * len(numbers)
    is_numbering &= min(map(int, numbers)) in (0, 1)
    return not is_numbering and sum(count <= 2 for count in numbers.values()) >= len(numbers) / 10


def unlabelled(rows: Sheets) -> np.ndarray:
    lacking = np.zeros(len(rows), bool)
    is_class = are_classes(rows)
    for name in rows.options.label_columns:
        keys = rows.coded_keys(name)
        lacking |= keys.each(lambda key: not key or (not is_class and is_no_number(key)), bool)
    return lacking


def leave_out_unlabelled(rows: Sheets) -> None:
    if (lacking := unlabelled(rows)).all():
        raise FedAvgError(f"{rows.sheets[0].table.path}: no row has a label.")
    if rows.options.window and lacking.any():
        rows.set_aside(lacking)
    else:
        rows.leave_out(lacking, "without a label")


def _doubt_lone_classes(rows: Sheets, classes: Coded) -> None:
    counts = dict(zip(classes.values, np.bincount(classes.codes), strict=True))
    (name,), sheet, last = rows.options.label_columns, rows.sheets[-1], classes.codes[-1]
    if counts[classes.values[last]] == 1 and len(sheet):
        last_row = (sheet.cell(column, -1) for column in sheet.table.names if column != name)
        if looks_numeric(classes.values[last]) and any(
            TOTAL.fullmatch(value_key(cell)) for cell in last_row
        ):
            raise rows.error(len(rows) - 1, name, "the last row is a total. Remove it")
    words = [label for label in counts if not DECIMAL.fullmatch(label)]
    if rows.options.targets == "classes":
        return
    remedy = "list it in --missing_values. If it is a class, give --targets=classes"
    if words and len(counts) > 2 * len(words) and all(counts[word] == 1 for word in words):
        problem = f"'{words[0][:40]}' occurs once, and the other labels are numbers. Mend it, or"
        raise rows.error(classes.first_row(words[0]), name, f"{problem} {remedy}")
    if not words and not named_among([name], rows.options.numeric_columns):
        values = classes.each(lambda label: float(label.replace(",", ".")), float)
        for code in missing_codes.among(values):
            if code <= -9 or code >= 999:
                problem = f"{code:.12g} looks like a code for a missing label. If so,"
                raise rows.error(int((values == code).argmax()), name, f"{problem} {remedy}")


def spellings(rows: Sheets) -> list[str]:
    """Each row's class. Two spellings of one label may be two classes, so they are refused."""
    (name,) = rows.options.label_columns
    cells = rows.coded(name)
    labels = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in cells.values}
    seen: dict[str, str] = {}
    for cell, label in labels.items():
        first = seen.setdefault(class_key(label), cell)
        is_one_number = DECIMAL.fullmatch(label) and value_key(label) == value_key(first)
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


def _switches(rows: Sheets, name: str, problem: str) -> list[int]:
    values = [SWITCHES.get(key, -1) for key in rows.keys(name)]
    if -1 in values:
        raise rows.error(values.index(-1), name, problem)
    return values


def numbers(rows: Sheets) -> np.ndarray:
    """A row of targets for each example."""
    names = rows.options.label_columns
    if rows.options.targets == "survival":
        times = rows.numbers(names[0])
        if (times < 0).any():
            raise rows.error(int((times < 0).argmax()), names[0], "a time cannot be negative")
        events = _switches(rows, names[1], "it must be 1 if the event was seen, else 0")
        return np.column_stack([times, events])
    if rows.options.targets not in ("multilabel", "one_hot"):
        return np.stack([rows.numbers(name) for name in names], 1)
    columns = [_switches(rows, name, "a label that is on or off must be 0 or 1") for name in names]
    y = np.array(columns, float).T
    if rows.options.targets == "one_hot" and (wrong := y.sum(1) != 1).any():
        raise rows.error(int(wrong.argmax()), names[0], "one-hot labels need a single 1 a row")
    return y
