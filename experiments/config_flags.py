"""A flag for each field of the library's config classes."""

import dataclasses
import inspect
import math
import re
import typing
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from tff_fedavg import DataConfig, DataSpec, FedAvgError, ServeConfig, TrainConfig
from tff_fedavg.config import rules
from tff_fedavg.config.parts import USUAL_MODEL
from tflite_client.datasets import Source

Config = TypeVar("Config", DataConfig, ServeConfig, TrainConfig)
_OWN_TO_A_FILE = ("missing_values", "numeric_columns", "ignore_columns")


class BatchSizeParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> float:
        text = str(argument).strip().lower()
        if text in ("inf", "infinity", "∞"):
            return math.inf
        if not text.isdecimal():
            raise ValueError("expected a whole number from 1, or inf")
        return int(text)


def _group_of(config_class: type, name: str) -> str:
    """The heading under which --help lists a setting."""
    owner = next(base for base in config_class.__mro__ if name in inspect.get_annotations(base))
    return re.sub("Settings|Config", "", owner.__name__)


def define(values: flags.FlagValues, config_class: type, skip: Collection[str] = ()) -> None:
    for field in dataclasses.fields(config_class):
        if field.name in values or field.name in skip:
            continue
        kind = (typing.get_args(field.type) or (field.type,))[0]
        parser: Any = {int: flags.IntegerParser, float: flags.FloatParser}.get(
            kind, flags.ArgumentParser
        )
        options: Any = {"flag_values": values, "module_name": _group_of(config_class, field.name)}
        if field.name == "batch_size":
            parser = BatchSizeParser
        elif kind is bool:
            flags.DEFINE_boolean(field.name, bool(field.default), field.metadata["doc"], **options)
            continue
        flags.DEFINE(parser(), field.name, field.default, field.metadata["doc"], **options)


def define_only(values: flags.FlagValues, config_class: type, names: Collection[str]) -> None:
    define(values, config_class, {f.name for f in dataclasses.fields(config_class)} - set(names))


def define_round(
    values: flags.FlagValues, doc: str = "A round that the run keeps, or best. Default: its last."
) -> None:
    flags.DEFINE_string("round", None, doc, values)


def define_source(values: flags.FlagValues, doc: str) -> None:
    """For the commands that read rows with a run's own preprocessing."""
    flags.DEFINE_string("run_dir", None, "The run. Required.", values)
    define_round(values)
    flags.DEFINE_string("dataset", None, doc, values)
    flags.DEFINE_boolean("header", None, "Default: as the run's own table.", values)
    define_only(values, DataConfig, ("label_column", "decimal", "date_order", *_OWN_TO_A_FILE))
    values["ignore_columns"].help = "Columns to take as missing in every row."
    define_model(values, default=None)
    values["model"].help = "Only where Keras cannot load the run's own: FILE.py:FUNCTION."


def source(values: flags.FlagValues, name: str = "dataset") -> Source:
    names = ("decimal", "date_order", *_OWN_TO_A_FILE)
    given: dict[str, Any] = {one: values[one].value for one in names}
    options = DataConfig(**given).table_options
    header = values.header if values["header"].present else None
    spelling = {one: getattr(options, one) for one in names}
    return Source(values[name].value, values.label_column, header, **spelling)


def output_file(values: flags.FlagValues) -> Path:
    path = Path(values.output_file).expanduser()
    if path.is_dir() or (
        values.dataset and path.resolve() == Path(values.dataset).expanduser().resolve()
    ):
        raise FedAvgError(f"--output_file={path} is a folder, or the data itself. Name a new file.")
    return path


def numbers(values: flags.FlagValues, name: str, parser: flags.ArgumentParser) -> list:
    try:
        return list(dict.fromkeys(parser.parse(text) for text in values[name].value or ()))
    except ValueError as error:
        raise FedAvgError(f"--{name}: {error}.") from error


def define_model(values: flags.FlagValues, default: str | None = USUAL_MODEL) -> None:
    flags.DEFINE_string(
        "model",
        default,
        "2nn, tabular (the default for tables), linear, cnn, cnn_valid, cifar_cnn, char_lstm, "
        "fcn, a saved Keras model, or FILE.py:FUNCTION, called with (input_shape, num_classes).",
        values,
    )


def define_shapes(values: flags.FlagValues) -> None:
    flags.DEFINE_list("input_shape", None, "One example's shape, such as 28,28,1.", values)
    flags.DEFINE_integer("num_classes", None, "Goes with --input_shape.", 1, flag_values=values)


def shapes(values: flags.FlagValues) -> DataSpec | None:
    if "input_shape" not in values or not (values.input_shape or values.num_classes):
        return None
    sizes = tuple(int(size) if size.isdecimal() else 0 for size in values.input_shape or ())
    if not (sizes and all(sizes) and values.num_classes):
        raise FedAvgError("Give both --input_shape, such as 28,28,1, and --num_classes.")
    return DataSpec(sizes, values.num_classes)


def given(values: flags.FlagValues, config_class: type, skip: Collection[str] = ()) -> dict:
    """A default that the command has not changed stays the class's own, which a run may replace."""
    flagged = (
        f for f in dataclasses.fields(config_class) if f.name in values and f.name not in skip
    )
    return {
        field.name: flag.value
        for field in flagged
        if (flag := values[field.name]).present or flag.value != field.default
    }


def read(
    values: flags.FlagValues, config_class: type[Config], skip: Collection[str] = (), **more: Any
) -> Config:
    """From those of its flags that the command has. `more` stands in for flags."""
    return config_class(**given(values, config_class, skip) | more)


def train_config(values: flags.FlagValues, command: str) -> TrainConfig:
    """What the flags alone show to be wrong is refused before anything is loaded."""
    config = read(values, TrainConfig)
    data = read(values, DataConfig)
    rules.check(train=config, data=data, command=command, output_dir=values.output_dir)
    return config


def data_config(values: flags.FlagValues, config: TrainConfig) -> DataConfig:
    data, model = read(values, DataConfig), getattr(values, "model", USUAL_MODEL)
    is_table = data.label_column or data.schema
    if config.task == "classification" and model is USUAL_MODEL and not is_table:
        return data  # A wrong dataset is then refused without waiting for TensorFlow.
    from tff_fedavg.training.defaults import for_reading

    return for_reading(data, config, model, values.output_dir, shapes(values))
