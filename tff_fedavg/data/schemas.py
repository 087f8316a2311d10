"""--schema: a table's preprocessing as a file, which a run wrote or a person typed."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tff_fedavg.config import DataConfig
from tflite_client.errors import FedAvgError, reading
from tflite_client.tables import labels
from tflite_client.tables.columns import KINDS, Number
from tflite_client.tables.columns.category import distinct
from tflite_client.tables.numbers import NO_MARK
from tflite_client.tables.options import Options, header_key, listed
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.tables.text_files import open_text

FILE_NAME = "schema.json"


def _check_keys(message: dict[str, Any], kinds: tuple[type, ...], *more: str) -> None:
    known = {*more, *(field.name for kind in kinds for field in dataclasses.fields(kind))}
    if unknown := sorted(message.keys() - known):
        raise ValueError(
            f"it has the key '{unknown[0]}', which is none of {', '.join(sorted(known))}"
        )


def _column(given: dict[str, Any]) -> dict[str, Any]:
    _check_keys(given, tuple(KINDS.values()), "range")
    name = str(given["name"])
    kind = given.get("kind", "category" if "categories" in given else "number")
    has_categories = bool(given.get("categories") or given.get("codes"))
    has_scaling = given.keys() & {"mean", "scale", "range", "marks_missing"}
    try:
        if kind not in KINDS or (kind == "category") != has_categories:
            raise ValueError("must be a number, a date, text, or a category with `categories`")
        if has_scaling and not issubclass(KINDS[kind], Number):
            raise ValueError("is no number, so it has no mean, scale or range")
        return KINDS[kind].typed(given | {"name": name, "kind": kind})
    except ValueError as error:
        raise ValueError(f"'{name}' {error}") from None


def read_schema(config: DataConfig) -> Preprocessing:
    """Flags that say how a file is spelled, and which columns are the label and the client, win."""
    path, flags = Path(str(config.schema)).expanduser(), config.table_options
    with reading(path, "a schema"), open_text(path) as file:
        message = json.load(file)
        _check_keys(message, (Options, Preprocessing), "format_version", "label_column")
        for name in ("ignore_columns", "category_columns", "text_columns"):
            if listed(getattr(config, name)) and list(getattr(flags, name)) != message.get(name):
                raise FedAvgError(
                    f"--schema says how to take each column, so --{name} has no place."
                )
        for name in ("checks_values", "is_typed"):
            message.setdefault(name, "format_version" not in message)
        if message.get("decimal_mark") not in (None, "point", "comma", NO_MARK):
            raise ValueError("`decimal_mark` must be point, comma or none")
        if "label_column" in message:
            message["label_columns"] = [str(message.pop("label_column"))]
        message["columns"] = list(map(_column, message["columns"]))
        if "classes" in message:
            message["classes"] = distinct(message["classes"], labels.class_key, "`classes`")
        stated = {k: v for k, v in dataclasses.asdict(flags).items() if v != getattr(Options(), k)}
        schema = Preprocessing.from_json(message).with_options(**stated)
        options, names = schema.options, [column.name for column in schema.columns]
        if not distinct([*names, *options.label_columns], header_key, "the columns") or not names:
            raise ValueError("it has no columns")
        if not options.label_columns and options.targets != "inputs":
            raise ValueError("it lacks 'label_column'")
        has_classes = options.targets in (None, "classes", "one_hot")
        if options.targets != "any" and has_classes != (len(schema.classes or ()) > 1):
            raise ValueError("a classifier needs two or more `classes`, and another --task none")
        if not options.header:
            numbers = [*names, *options.label_columns, options.client_column or 0]
            schema = dataclasses.replace(schema, width=max(schema.width, *map(int, numbers)))
    return schema
