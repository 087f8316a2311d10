"""Embeds text, images and columns of many categories, in front of a model of flat inputs."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tff_fedavg.core import keras_versions
from tff_fedavg.core.internals import compiling
from tff_fedavg.models import pretrained
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.tables.columns import Tokens
from tflite_client.tables.preprocessing import DENSE, Preprocessing

_WIDTH = 16


def encoded(spec: DataSpec, inputs: Mapping[str, Any]) -> dict[int, Any]:
    """The pretrained encoder's vectors, by the places of their columns. An image's is 0."""
    if not (record := spec.encoder):
        return {}
    backbone = pretrained.backbone_of(record)
    if "image" in record:
        return {0: pretrained.image_vectors(backbone, record, inputs["image"])}
    return {
        place: pretrained.text_vectors(backbone, record, *(inputs[f.name] for f in c.fields(place)))
        for place, c in enumerate(Preprocessing.of(spec).columns)
        if isinstance(c, Tokens)
    }


def _inputs(keras: Any, spec: DataSpec) -> dict[str, Any]:
    shapes = spec.model_input_shape if spec.inputs else {"image": spec.input_shape}
    return {name: keras.Input(shape, name=name) for name, shape in shapes.items()}


def built_for(spec: DataSpec, build: Callable[[Any, int], tf.keras.Model]) -> tf.keras.Model:
    """Calls a model's function. It sees one row of numbers, whatever the table's columns."""
    if not spec.is_embedded:
        return build(spec.model_input_shape, spec.num_classes)
    inputs = _inputs(tf.keras, spec) if spec.encoder else {}
    vectors = encoded(spec, inputs)
    sizes = {
        int(f.name.removeprefix("ids_")): f.categories for f in spec.inputs or () if f.categories
    }
    sizes = {place: size for place, size in sizes.items() if place not in vectors}
    width = len(spec.feature_names or ()) + sum(one.shape[1] for one in vectors.values())
    inner = build((width + _WIDTH * len(sizes),), spec.num_classes)
    if vectors and not keras_versions.is_keras_3(inner):
        raise FedAvgError("A model on a pretrained encoder must be built with Keras 3.")
    keras = keras_versions.library_of(inner)
    inputs = inputs or _inputs(keras, spec)
    parts = [inputs[DENSE], *vectors.values()] if DENSE in inputs else list(vectors.values())
    for place, size in sizes.items():
        table = keras.layers.Embedding(size, _WIDTH, name=f"column_{place}")
        parts.append(
            keras.layers.Dot(1)([inputs[f"weights_{place}"], table(inputs[f"ids_{place}"])])
        )
    outputs = inner(keras.layers.Concatenate()(parts) if parts[1:] else parts[0])
    whole = keras.Model(inputs if spec.inputs else inputs["image"], outputs)
    compiling.compile_like(whole, inner)
    return whole
