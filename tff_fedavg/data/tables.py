"""Tables as federated data. `tflite_client.tables` reads them, as it does on devices."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.data import encoders, fitting, schemas, splits, targets
from tff_fedavg.data.holding_out import drawn_by_each, hold_out, with_validation
from tff_fedavg.data.limits import require_memory
from tff_fedavg.data.population import ArrayPopulation, FederatedData, HeldOut, Population
from tflite_client.datasets import read_examples
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.holding_out import AUTO, CLIENT, GROUP, ROWS, Rule
from tflite_client.tables import groups, labels, row_examples
from tflite_client.tables.client_files import TEST, TRAIN
from tflite_client.tables.columns import Tokens
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.splitting import Clues
from tflite_client.tables.summaries import Parsed, read_labelled
from tflite_client.tables.value_checks import named_among

_BYTES_PER_VALUE = 16
_LOGGER = logging.getLogger(__name__)


def _labelled(source: Any, config: DataConfig) -> Sheets:
    options = config.table_options
    if not options.label_columns and options.targets != "inputs":
        names = read_labelled(source, dataclasses.replace(options, targets="inputs")).names()
        listed = ", ".join(names[:20]) + ", …" * (len(names) > 20)
        raise FedAvgError(
            f"The table needs --label_column. Its columns seem to be: {listed[:500]}."
        )
    if len(options.label_columns) > 1 and not config.event_column:
        with contextlib.suppress(FedAvgError):  # The comma may be part of one column's name.
            as_one = dataclasses.replace(options, label_columns=(config.label_column,))
            return read_labelled(source, as_one)
    return read_labelled(source, options)


def _clients(rows: Sheets) -> FederatedData:
    """Who holds each row. The examples are filled in later."""
    owners, blank = rows.coded_owners(), np.zeros((len(rows), 1))
    whole = ArrayPopulation.grouped(blank, blank[:, 0], None)
    if owners:  # Numbers sort faster than names.
        ids = sorted(owners.values)
        ranks = owners.each(dict(zip(ids, itertools.count())).__getitem__, int)
        order = np.argsort(ranks, kind="stable")
        whole = ArrayPopulation(blank, blank[:, 0], ids, np.bincount(ranks), order)
    return FederatedData(whole, None, DataSpec((1,), 2), owners is not None)


def _rule(rows: Sheets, clues: Clues, used: Collection[str], y: np.ndarray | None) -> Rule:
    """Where each client is one person, a split of its rows would put that person on both sides."""
    owners, name = rows.coded_owners(), rows.options.client_column or ""
    rule = clues.rule(owners.codes if owners else None)
    if not owners or len(owners.values) < groups.LEAST_GROUPS or named_among(used, [name]):
        return rule
    is_open = rule.by == ROWS and rows.options.split_by == AUTO
    if rule.by == CLIENT or (
        is_open
        and (groups.names_a_studied_person(name) or groups.likeness(owners.codes, y) > groups.ALIKE)
    ):
        return Rule(CLIENT, name or None, owners.each())
    return rule


def _split(rows: Sheets, config: DataConfig, rule: Rule, has_test: bool) -> FederatedData:
    data = _clients(rows)
    roles, sizes = [sheet.role for sheet in rows.sheets], list(map(len, rows.sheets))
    is_test, whole = np.repeat([role.part == TEST for role in roles], sizes), data.train.in_memory()
    if not (has_test or is_test.any()):
        return with_validation(hold_out(data, config, rule), config, rule)
    if config.split_by != AUTO and not config.validation_fraction:
        _LOGGER.info("The test data is given, so --split_by has nothing to split.")
    tested = {role.client for role in roles if role.part == TEST}
    is_untested = np.repeat([not tested & {role.client, TEST} for role in roles], sizes)
    if tested and is_untested.any():  # A client without a test file is scored all the same.
        rest = whole.among(is_untested[whole.rows])
        for client, name in enumerate(rest.client_ids):
            own = rest.rows_of(client)
            is_test[own] = drawn_by_each(name, len(own), rule.of_rows(own), config)
    train, test = (whole.among(one[whole.rows]) for one in (~is_test, is_test))
    return with_validation(dataclasses.replace(data, train=train, test=test), config, rule)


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
    parsed: Parsed, train: ArrayPopulation, rule: Rule, config: DataConfig
) -> tuple[Preprocessing, np.ndarray]:
    rows, y, worth = parsed.rows, parsed.labels, float(train.num_examples)
    if rule.by in (GROUP, CLIENT) and len(rule.keys) and y is not None:
        worth = groups.effective_rows(rule.keys[train.rows], y[train.rows])
    summary = parsed.summary(train.rows, train.sizes) | {"effective_rows": worth}
    source = rows.sheets[0].table.path
    preprocessing = fitting.fit(summary, rows.options, config.standardise, source)
    if y is None or y.dtype != object:
        return preprocessing, dataclasses.replace(preprocessing, checks_values=False).labels(rows)
    return preprocessing, labels.class_numbers(y.tolist(), preprocessing.classes or ())


def _parsed(rows: Sheets) -> Parsed:
    if labels.are_quantities(rows):
        _LOGGER.info("The labels are quantities. If they are classes, give --targets=classes.")
        rows.options = dataclasses.replace(rows.options, targets="numbers")
        labels.leave_out_unlabelled(rows)
    return Parsed.of(rows)


def read_table(path: Any, config: DataConfig, test: Any = None) -> FederatedData:
    """`path` and `test` are each a file, a folder with a file for each client, or a DataFrame."""
    if isinstance(path, Path) and path.is_dir() and test is None:
        path, test = splits.parts_of(path, files_too=True)
    parts = [TRAIN] + [TEST] * (test is None)
    if config.schema:
        preprocessing, values = schemas.read_schema(config), None
        (rows := preprocessing.read(path, labelled=True)).keep(*parts, but=test)
        y = preprocessing.labels(rows)
    else:
        (rows := _labelled(path, config)).keep(*parts, but=test)
        parsed = _parsed(rows)
        values, used = parsed.values, {name: parsed.kinds[name] for name in parsed.values}
        clues = Clues.of(rows, values, used, parsed.labels, parsed.group, is_sought=False)
        rule = _rule(rows, clues, used, parsed.labels)
        data = _split(rows, config, rule, test is not None)
        preprocessing, y = _fitted(parsed, data.train.in_memory(), rule, config)
    preprocessing = encoders.with_tokens(preprocessing, config)
    if values:
        tokens = (one for one in preprocessing.columns if isinstance(one, Tokens))
        values = {**values, **{one.name: one.parse(rows, one.name) for one in tokens}}
    _LOGGER.info(
        "Read %d rows from %d file%s.", len(rows), len(rows.sheets), "s" * (len(rows.sheets) > 1)
    )
    fitting.log_columns(preprocessing)
    spec = preprocessing.spec()
    if spec.targets == "numbers" and (classes := targets.outputs_for(y, config.targets or "")):
        spec = dataclasses.replace(spec, num_classes=classes)
    require_memory(len(rows) * spec.input_shape[-1] * _BYTES_PER_VALUE, "The table")
    x = preprocessing.features(rows, values)
    if config.schema:
        clues, names = preprocessing.clues(rows, x, y), [one.name for one in preprocessing.columns]
        rule = _rule(rows, clues, names, y.astype(object) if preprocessing.classes else y)
        data = _split(rows, config, rule, test is not None)

    def filled(blank: Population) -> ArrayPopulation:
        places = blank.in_memory().rows
        own = ArrayPopulation(examples, y, blank.client_ids, blank.sizes, places)
        return own.among(is_whole[places]) if spec.horizon is not None else own

    examples, is_whole = row_examples.labelled(preprocessing, rows, x, y)
    if data.split.units is not None and data.test:
        units = data.split.units[is_whole[data.test.in_memory().rows]]
        data = dataclasses.replace(data, split=data.split._replace(units=units))
    validation = data.validation and filled(data.validation)
    data = dataclasses.replace(
        data, train=filled(data.train), validation=validation, spec=spec, clues=clues
    )
    if test is not None:
        given = ArrayPopulation.of_examples(read_examples(test, spec, prefer_test=True))
        return dataclasses.replace(data, test=given)
    if data.test is None:
        return data
    held = filled(data.test)
    return dataclasses.replace(data, test=held, held_out=_held_out(rows, held))
