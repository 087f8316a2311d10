"""Tables as federated data. `tflite_client.tables` reads them, as it does on devices."""

import contextlib
import dataclasses
import itertools
import logging
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.data import fitting, schemas, splits, targets
from tff_fedavg.data.limits import require_memory
from tff_fedavg.data.partitions import hold_out
from tff_fedavg.data.population import ArrayPopulation, FederatedData, HeldOut
from tflite_client.datasets import read_examples
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.tables import labels
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.summaries import Parsed, read_labelled

_BYTES_PER_VALUE = 16
_LOGGER = logging.getLogger(__name__)


def _refuse_totals(source: object, parsed: Parsed) -> None:
    """Where labels are classes, such a row shows by lacking one."""
    numbers = [parsed.values[name] for name, kind in parsed.kinds.items() if kind == "number"]
    values = np.nan_to_num(np.column_stack([*numbers, parsed.labels]))  # type: ignore[list-item]
    values = values[:, values[-1] != 0]
    last = values[-1]
    is_largest = len(values) > 3 and (np.abs(last) > np.abs(values[:-1]).max(0)).any()
    if is_largest and np.allclose(values[:-1].sum(0), last, 1e-3):
        raise FedAvgError(f"{source}: the last row is the total of the others. Remove it.")


def _labelled(source: Any, config: DataConfig) -> Sheets:
    options = config.table_options
    if not options.label_columns and options.targets != "inputs":
        names = read_labelled(source, dataclasses.replace(options, targets="inputs")).names()
        listed = ", ".join(names[:20]) + ", …" * (len(names) > 20)
        raise FedAvgError(
            f"The table needs --label_column. Its columns seem to be: {listed[:500]}."
        )
    if len(options.label_columns) > 1:
        with contextlib.suppress(FedAvgError):  # The comma may be part of one column's name.
            return read_labelled(
                source, dataclasses.replace(options, label_columns=(config.label_column,))
            )
    return read_labelled(source, options)


def _split(rows: Sheets, config: DataConfig, has_test: bool) -> FederatedData:
    """Who holds each row, and which are held out. The examples are filled in later."""
    owners, blank = rows.coded_owners(), np.zeros((len(rows), 1))
    train = ArrayPopulation.grouped(blank, blank[:, 0], None)
    if owners:  # Numbers sort faster than names.
        ids = sorted(owners.values)
        ranks = owners.each(dict(zip(ids, itertools.count())).__getitem__, int)
        order = np.argsort(ranks, kind="stable")
        train = ArrayPopulation(blank, blank[:, 0], ids, np.bincount(ranks), order)
    data = FederatedData(train, None, DataSpec((1,), 2), owners is not None)
    return data if has_test else hold_out(data, config)


def _held_out(rows: Sheets, test: ArrayPopulation) -> list[HeldOut]:
    sheets, owners = rows.sheets, np.repeat(np.array(test.client_ids, object), test.sizes)
    names = np.array([sheet.table.path.name for sheet in sheets], object)
    order = np.argsort(test.rows)
    columns = (
        np.repeat(names, list(map(len, sheets))),
        np.concatenate([np.array(sheet.row_numbers, int) for sheet in sheets]),
        np.concatenate([np.flatnonzero(sheet.kept) for sheet in sheets]),
    )
    places = (column[test.rows[order]].tolist() for column in columns)
    return sorted(map(HeldOut, *places, owners[order].tolist()))


def _fitted(
    parsed: Parsed, train: ArrayPopulation, config: DataConfig
) -> tuple[Preprocessing, np.ndarray]:
    rows, y = parsed.rows, parsed.labels
    source = rows.sheets[0].table.path
    preprocessing = fitting.fit(
        [parsed.summary(train.rows)], rows.options, config.standardise, source
    )
    if y is None or y.dtype != object:
        if y is not None and rows.options.targets in ("numbers", "any"):
            _refuse_totals(source, parsed)
        return preprocessing, preprocessing.labels(rows)
    return preprocessing, labels.class_numbers(y.tolist(), preprocessing.classes or ())


def read_table(path: Any, config: DataConfig, test: Any = None) -> FederatedData:
    """`path` and `test` are each a file, a folder with a file for each client, or a DataFrame."""
    if isinstance(path, Path) and path.is_dir() and test is None:
        path, test = splits.parts_of(path, files_too=True)
    if config.schema:
        preprocessing, values = schemas.read_schema(config), None
        y = preprocessing.labels(rows := preprocessing.read(path, labelled=True))
        data = _split(rows, config, test is not None)
    else:
        parsed = Parsed.of(rows := _labelled(path, config))
        data, values = _split(rows, config, test is not None), parsed.values
        preprocessing, y = _fitted(parsed, data.train.in_memory(), config)
    _LOGGER.info(
        "Read %d rows from %d file%s.", len(rows), len(rows.sheets), "s" * (len(rows.sheets) > 1)
    )
    fitting.log_columns(preprocessing)
    spec = preprocessing.spec()
    if spec.targets == "numbers" and (classes := targets.outputs_for(y, config.targets or "")):
        spec = dataclasses.replace(spec, num_classes=classes)
    require_memory(len(rows) * spec.input_shape[0] * _BYTES_PER_VALUE, "The table")
    x = preprocessing.features(rows, values)

    def filled(blank: ArrayPopulation) -> ArrayPopulation:
        return ArrayPopulation(x, y, blank.client_ids, blank.sizes, blank.rows)

    data = dataclasses.replace(data, train=filled(data.train.in_memory()), spec=spec)
    if test is not None:
        return dataclasses.replace(
            data, test=ArrayPopulation.of_examples(read_examples(test, spec))
        )
    if data.test is None:
        return data
    held = data.test.in_memory()
    return dataclasses.replace(data, test=filled(held), held_out=_held_out(rows, held))
