"""From a table's preprocessed rows to its examples: with their weights, or as windows."""

from typing import Any

import numpy as np

from tflite_client.errors import FedAvgError
from tflite_client.examples import with_weight_column
from tflite_client.tables import series
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.value_checks import named_among
from tflite_client.windows import Windows


def _weights(rows: Sheets, name: str) -> np.ndarray:
    if (wrong := ~((weights := rows.numbers(name)) >= 0)).any():
        raise rows.error(int(wrong.argmax()), name, "a weight must be a number, 0 or more")
    return weights


def _unchecked_features(table: Preprocessing, rows: Sheets) -> np.ndarray:
    """A few odd rows could not pass the checks of a whole table."""
    read = {one.name: one.parse(rows, one.name, one) for one in table.read_columns(rows)}
    return table.features(rows, {one.name: one.blank(len(rows)) for one in table.columns} | read)


def _readings(
    table: Preprocessing, rows: Sheets, x: np.ndarray, y: np.ndarray | None
) -> series.Readings:
    """Of rows that have become `x` and `y`, and then of those that were set aside."""
    names = named_among([one.name for one in table.columns], [table.options.time_column or ""])
    if (time := next((one for one in table.columns if one.name in names), None)) is None:
        raise FedAvgError("--window needs its --time_column among the model's columns.")
    past = np.zeros((len(x), table.carried), np.float32)
    if y is not None and past.size and table.classes:
        past[np.arange(len(y)), y] = 1
    elif y is not None and past.size:
        past[:] = (y - np.array(table.target_mean or 0)) / np.array(table.target_scale or 1)
    found = series.Readings(
        np.hstack([x, past]),
        time.parse(rows, time.name, time),
        series.names_of(rows, table.options.group_column),
        np.full(len(x), y is not None),
    )
    others = (one for one in rows.aside if len(one))
    aside = (_readings(table, one, _unchecked_features(table, one), None) for one in others)
    return series.Readings(*map(np.concatenate, zip(found, *aside, strict=True)))


def labelled(
    table: Preprocessing, rows: Sheets, x: np.ndarray, y: np.ndarray
) -> tuple[Any, np.ndarray]:
    """Each row's example, and whether it has one."""
    if name := table.options.weight_column:
        x = with_weight_column(x, _weights(rows, name), "The table")
    if not table.options.window:
        return x, np.ones(len(x), bool)
    readings = _readings(table, rows, x, y)
    windows, whole = series.cut(readings, rows, table.carried, table.options.horizon)
    return windows[: len(x)], whole[: len(x)]


def to_predict_from(table: Preprocessing, rows: Sheets) -> tuple[Windows, np.ndarray]:
    """Windows, and the rows that they end in: for a forecast each series's last, else all."""
    y = table.labels(rows) if table.options.horizon else None
    readings = _readings(table, rows, table.features(rows), y)
    found = series.cut(readings, rows, table.carried, 0)
    chosen = series.latest(readings, found) if y is not None else np.flatnonzero(found.whole)
    return found.windows[chosen], chosen


def places(rows: Sheets, chosen: np.ndarray) -> dict[str, np.ndarray]:
    """Says which window a prediction is from."""
    options, owners = rows.options, rows.owners(strict=False)
    columns = {"client": owners} if owners else {}
    columns |= {"group": rows.cells(options.group_column)} if options.group_column else {}
    columns["window_end"] = rows.cells(options.time_column or "")
    return {name: np.array(cells, object)[chosen] for name, cells in columns.items()}
