"""What --text_encoder and --image_encoder change in a table's columns and in the data's spec."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.data.population import Population
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec, as_features
from tflite_client.tables.columns import Text, Tokens
from tflite_client.tables.preprocessing import Preprocessing

if TYPE_CHECKING:
    from tff_fedavg.models import hub

_FEWEST_TOKENS, _MOST_TOKENS = 32, 128


def _found(config: DataConfig) -> "hub.Found":
    from tff_fedavg.models import hub  # It loads TensorFlow, which other data does not need.

    found = hub.find(str(name := config.text_encoder or config.image_encoder))
    kind = "image" if "image" in found.record else "text"
    if not getattr(config, f"{kind}_encoder"):
        raise FedAvgError(f"{name} is for --{kind}_encoder.")
    return found


def with_tokens(table: Preprocessing, config: DataConfig) -> Preprocessing:
    if not config.text_encoder:
        if any(isinstance(column, Tokens) for column in table.columns):
            raise FedAvgError("The schema's text is for a pretrained encoder. Give --text_encoder.")
        return table
    if not any(isinstance(column, Text) for column in table.columns):
        raise FedAvgError("--text_encoder needs a column of text. Name one in --text_columns.")
    record, tokenizer = _found(config)
    longest = min(_MOST_TOKENS, record["longest"]) if not table.is_typed else record["longest"]
    columns = (
        Tokens.of(one.name, min(max(one.length, _FEWEST_TOKENS), longest), tokenizer or "")
        if isinstance(one, Text)
        else one
        for one in table.columns
    )
    return dataclasses.replace(table, columns=tuple(columns))


def image_form(config: DataConfig) -> "hub.Record | None":
    return _found(config).record["image"] if config.image_encoder else None


def described(spec: DataSpec, config: DataConfig, examples: Population | None = None) -> DataSpec:
    """With the encoder on record. The `examples` show whether they are what it takes."""
    if spec.encoder or not (config.text_encoder or config.image_encoder):
        return spec
    if config.text_encoder and not spec.preprocessing:
        raise FedAvgError("--text_encoder is for a table with a column of text.")
    if config.image_encoder:
        if spec.inputs or len(spec.input_shape) < 2 or spec.input_shape[2:] not in ((), (1,), (3,)):
            raise FedAvgError(
                f"--image_encoder needs grey or RGB images, with the channels last. The examples "
                f"have the shape {spec.input_shape}."
            )
        x = as_features(examples.examples(int(examples.sizes.argmax()))[0]) if examples else 0
        x = x[:, :-1] if examples and spec.is_weighted else x  # type: ignore[index]
        if np.min(x) < -0.01 or np.max(x) > 1.01:
            raise FedAvgError("--image_encoder scales the pixels itself. Give uint8, or 0 to 1.")
    record = {**_found(config).record, "lora_rank": config.lora_rank}
    return dataclasses.replace(spec, encoder=record)
