"""A plain TFLite model that predicts for one example. It has no variables and cannot train."""

import hashlib
import logging
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.core import graphs, ports, recurrence
from tff_fedavg.export import converter, lowering
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import bundle
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.files import atomic_path, write_json
from tflite_client.inference import InferenceModel
from tflite_client.predictions import as_probabilities
from tflite_client.tables.columns import Number
from tflite_client.tables.preprocessing import Preprocessing

_ROWS_CHECKED = 4
_LOGGER = logging.getLogger(__name__)


class InferenceReport(NamedTuple):
    size_bytes: int
    difference: float
    """The largest, from the Keras model's outputs on random examples."""


class RawNumbers(NamedTuple):
    """The preprocessing of a table of numbers alone, which a model can therefore hold itself."""

    fill: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    order: list[int]
    """Picks the model's inputs from the scaled columns followed by their marks of absence."""

    @classmethod
    def of(cls, spec: DataSpec) -> "RawNumbers | None":
        every = (
            Preprocessing.of(spec).columns if spec.feature_names and spec.horizon is None else ()
        )
        if not (columns := [c for c in every if type(c) is Number]) or len(columns) < len(every):
            return None
        values = [(c.mean or 0, (c.mean or 0) * bool(c.scale), c.scale or 1) for c in columns]
        order = [
            i + len(columns) * k for i, c in enumerate(columns) for k in range(1 + c.marks_missing)
        ]
        fill, centre, scale = np.array(values, np.float32).T
        return cls(fill, centre, scale, order)

    def prepared(self, raw: tf.Tensor) -> tf.Tensor:
        is_known = tf.abs(raw) <= tf.float32.max  # TFLite has no test for NaN.
        scaled = (tf.where(is_known, raw, self.fill[None]) - self.centre) / self.scale
        return tf.gather(
            tf.concat([scaled, 1 - tf.cast(is_known, tf.float32)], 1), self.order, axis=1
        )


def outputs_of(model: TaskModel, weights: list[tf.Tensor], x: tf.Tensor, **more: Any) -> tf.Tensor:
    return ports.join(model(weights, x, training=False, **more).logits)


def _convert(model: TaskModel, raw: RawNumbers | None, quantize: bool) -> bytes:
    kind, values = model.task.output_kind, [v.numpy().astype(np.float32) for v in model.variables]

    def forward(x: tf.Tensor) -> list[tf.Tensor]:
        weights = list(map(tf.constant, values))
        outputs = outputs_of(model, weights, raw.prepared(x) if raw else x, mask=tf.ones(1))
        if kind == "logits" and outputs.shape[-1] > 1:
            return [tf.nn.softmax(outputs)]
        return [tf.sigmoid(outputs) if kind.endswith("logits") else outputs]

    spec = tf.TensorSpec([1, len(raw.fill)] if raw else [1, *model.spec.input_shape], name="x")
    with recurrence.as_scans():
        traced = graphs.trace(forward, [spec])
    lowered = tf.function(lambda x: graphs.replay(traced, [x], lowering.RULES)[0], autograph=False)
    return converter.convert_plain(model, lowered.get_concrete_function(spec), quantize)


def add_inference(model: TaskModel, written: bundle.Bundle, quantize: bool) -> InferenceReport:
    """Adds it to a bundle of the same model, and checks the two against each other."""
    folder, raw = written.folder, RawNumbers.of(model.spec)
    content = _convert(model, raw, quantize)
    form = {"sha256": hashlib.sha256(content).hexdigest(), "quantized": quantize}
    written.manifest["inference"] = form | {"input": "raw" if raw else "prepared"}
    with atomic_path(folder / bundle.INFERENCE_FILE) as partial:
        partial.write_bytes(content)
    x = np.array(model.inputs.apart(model.random_inputs(_ROWS_CHECKED))[0])
    if raw:
        x[:, np.array(raw.order) >= len(raw.fill)] = 0
    weights = [tf.constant(variable.numpy()) for variable in model.variables]
    (outputs,) = graphs.trace(lambda: [outputs_of(model, weights, tf.constant(x))], [])()
    expected = as_probabilities(outputs.numpy(), model.task.output_kind)
    difference = float(np.abs(InferenceModel(written).infer(x) - expected).max())
    size = max(np.abs(expected).max(), 1)
    if not difference <= (np.inf if quantize else 1e-3 * size):
        (folder / bundle.INFERENCE_FILE).unlink()
        hint = " Columns whose mean dwarfs their spread lose digits as float32." * bool(raw)
        raise FedAvgError(f"The inference model differs from Keras by {difference:.1e}.{hint}")
    if difference > 0.05 * size:
        _LOGGER.warning("Quantising moves this model's outputs by up to %.2g. Test it.", difference)
    write_json(folder / bundle.MANIFEST_FILE, written.manifest)
    return InferenceReport(len(content), difference)
