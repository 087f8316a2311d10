"""A pretrained encoder as Keras layers, from token ids or pixels to one vector for each example."""

from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from tff_fedavg.core.internals import keras_3
from tff_fedavg.models import hub
from tflite_client.errors import FedAvgError, first_line
from tflite_client.examples import DataSpec
from tflite_client.native_logs import quiet_stderr

NAME = "pretrained_encoder"
_TEXT_LENGTH, _IMAGE_LENGTH = 1.5, 4.0
"""Of an example's vector, which sets how strongly the tables' recipe holds the head back."""
_SAVED = ("model.keras", "history/architecture.keras")
keras: Any = tf.keras


def _adapt(backbone: Any, rank: int | None) -> None:
    """Adapters go on attention's queries and values, or else on the convolutions."""
    backbone.trainable = bool(rank)
    if not rank:
        return
    parts = keras_3.layers_of(backbone)[1:]
    chosen = [one for one in parts if one.name in backbone.default_lora_layer_names()]
    chosen = chosen or [one for one in parts if type(one) is keras.layers.Conv2D]
    for layer in parts:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    for variable in backbone.weights:
        variable.trainable = False
    for layer in chosen:
        layer.enable_lora(rank)


def adapt_within(model: Any, spec: DataSpec) -> None:
    """For a model that was saved. Keras has merged its adapters, and loads it without any."""
    if spec.encoder:
        backbone = next(one for one in keras_3.layers_of(model) if one.name == NAME)
        _adapt(backbone, spec.encoder.get("lora_rank"))


def _load(record: hub.Record) -> Any:
    folder = hub.place_of(record)
    with quiet_stderr():
        import keras_hub

        if saved := [folder / name for name in _SAVED if (folder / name).exists()]:
            layers = keras_3.layers_of(keras.models.load_model(saved[0], compile=False))
            return next(layer for layer in layers if layer.name == NAME)
        # Dropout within it would keep its outputs from being computed once.
        options = {} if "image" in record else {"dropout": 0.0}
        if "image" in record and b'"image_size"' in (folder / "config.json").read_bytes():
            options = {"image_shape": (record["image"]["size"],) * 2 + (3,)}  # type: ignore[dict-item]
        return keras_hub.models.Backbone.from_preset(str(folder), name=NAME, **options)


def backbone_of(record: hub.Record) -> Any:
    try:
        backbone = _load(record)
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise FedAvgError(
            f"keras-hub cannot load {record['name']}: {first_line(error)} docs/pretrained.md "
            "lists encoders that work."
        ) from error
    _adapt(backbone, record.get("lora_rank"))
    return backbone


def _scaled(vectors: Any, length: float) -> Any:
    return keras.layers.Rescaling(length)(keras.layers.UnitNormalization()(vectors))


def text_vectors(backbone: Any, record: hub.Record, ids: Any, weights: Any) -> Any:
    """`weights` are 1 for a token and 0 for padding."""
    ops, whole = keras.ops, keras.ops.cast(ids, "int32")
    given = {"token_ids": whole, "padding_mask": ops.cast(weights > 0, "int32")}
    given["segment_ids"] = whole * 0
    found = backbone({name: given[name] for name in backbone.input})
    steps = found["sequence_output"] if isinstance(found, dict) else found
    # Their length is set afterwards, so a sum does for the mean.
    is_first = record["pooling"] == "first"
    pooled = steps[:, 0] if is_first else ops.sum(steps * ops.expand_dims(weights, -1), 1)
    return _scaled(pooled, _TEXT_LENGTH)


def _resizing(length: int, shortest: int, form: hub.Record) -> np.ndarray:
    """Pillow's resizing and the crop along one axis, as a matrix. TFLite has no bicubic one."""
    resized = int(form["resized"] * length / shortest) if form["crops"] else form["resized"]
    image = Image.fromarray(np.eye(length, dtype=np.float32))
    first = round((resized - form["size"]) / 2)
    return np.array(image.resize((resized, length), form["filter"]))[:, first:][:, : form["size"]]


def image_vectors(backbone: Any, record: hub.Record, pixels: Any) -> Any:
    """`pixels` run from 0 to 1."""
    ops, form, (height, width) = keras.ops, record["image"], pixels.shape[1:3]
    planes = ops.transpose(keras.layers.Reshape((height, width, -1))(pixels), (0, 3, 1, 2))
    for length in (width, height):
        planes = ops.swapaxes(ops.matmul(planes, _resizing(length, min(height, width), form)), 2, 3)
    images = ops.clip(ops.transpose(planes, (0, 2, 3, 1)), 0.0, 1.0)
    images = images if images.shape[-1] == 3 else keras.layers.Concatenate()([images] * 3)
    mean, deviation = np.array(form["mean"]), np.array(form["std"])
    images = keras.layers.Rescaling((1 / deviation).tolist(), (-mean / deviation).tolist())(images)
    found = backbone(keras.tree.pack_sequence_as(backbone.input, [images]))
    return _scaled(ops.mean(found, (1, 2)) if len(found.shape) == 4 else found[:, 0], _IMAGE_LENGTH)
