"""A flag for each field of the library's config classes."""

import dataclasses
import math
import typing
from collections.abc import Collection
from typing import Any, TypeVar

from absl import flags

from tff_fedavg.config import DataConfig, TrainConfig

Config = TypeVar("Config", DataConfig, TrainConfig)


class BatchSizeParser(flags.ArgumentParser):
    def parse(self, argument: Any) -> float:
        text = str(argument).strip().lower()
        if text in ("inf", "infinity", "∞"):
            return math.inf
        if not text.isdecimal():
            raise ValueError("expected a whole number from 1, or inf")
        return int(text)


def define(values: flags.FlagValues, config_class: type, skip: Collection[str] = ()) -> None:
    for field in dataclasses.fields(config_class):
        if field.name in values or field.name in skip:
            continue
        kind = (typing.get_args(field.type) or (field.type,))[0]
        parser = {int: flags.IntegerParser, float: flags.FloatParser}.get(
            kind, flags.ArgumentParser
        )
        if field.name == "batch_size":
            parser = BatchSizeParser
        elif kind is bool:
            flags.DEFINE_boolean(field.name, field.default, field.metadata["doc"], values)
            continue
        flags.DEFINE(parser(), field.name, field.default, field.metadata["doc"], values)


def define_model(values: flags.FlagValues, default: str | None = "2nn") -> None:
    flags.DEFINE_string(
        "model",
        default,
        "2nn, cnn, cnn_valid, cifar_cnn, char_lstm, a saved Keras 2 model, or FILE.py:FUNCTION, "
        "which is called as FUNCTION(input_shape, num_classes).",
        values,
    )


def read(values: flags.FlagValues, config_class: type[Config]) -> Config:
    names = [field.name for field in dataclasses.fields(config_class) if field.name in values]
    return config_class(**{name: values[name].value for name in names})
