"""`export_bundle`: converts a Keras model, checks the result, and only then writes it."""

import contextlib
import dataclasses
import hashlib
import logging
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core import keras_versions, ports
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.export import converter, reusing, verification
from tff_fedavg.export.inference import InferenceReport, add_inference
from tff_fedavg.export.signatures import Signatures
from tff_fedavg.models import adapters, compiled_loss, hub
from tff_fedavg.tasks import compiled
from tff_fedavg.tasks.compiled_outputs import takes_ids
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import bundle
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.fields import Field, width_of
from tflite_client.files import atomic_path, write_json
from tflite_client.progress import Progress

MAX_BATCH_SIZE = 4096
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ExportReport:
    bundle: bundle.Bundle
    size_bytes: int
    operators: list[str]
    inference_difference: float
    training_difference: float
    inference: InferenceReport | None = None


def spec_of(model: tf.keras.Model, targets: str | None = None) -> DataSpec:
    """The examples that a model takes, going by its own inputs and outputs."""
    keras_versions.library_of(model)  # It refuses what is not a Keras model.
    declared = ports.declared_inputs(model)
    shapes = [tuple(one.shape[1:]) for one in declared.values()]
    if not shapes or any(None in shape for shape in shapes) or shapes == [()]:
        raise FedAvgError(
            "The model does not state a fixed input shape. Give --input_shape and --num_classes, "
            "or in Python a DataSpec."
        )
    spec = DataSpec(shapes[0], 0)
    if len(shapes) > 1:
        kinds = {
            n: "int64" if tf.as_dtype(v.dtype).is_integer else "float32"
            for n, v in declared.items()
        }
        inputs = tuple(Field(n, tuple(declared[n].shape[1:]), kinds[n]) for n in sorted(declared))
        spec = DataSpec((width_of(inputs),), 0, inputs=inputs)
    return with_outputs_of(model, spec, targets)


def with_outputs_of(model: tf.keras.Model, spec: DataSpec, targets: str | None) -> DataSpec:
    """Completes a spec of the inputs. A compiled model's losses say which outputs are classes."""
    pure = PureModel(model, spec)
    sample = pure.sample_outputs
    shapes = {k: v.shape[1:] for k, v in (sample if type(sample) is dict else {"": sample}).items()}
    if targets == "inputs":
        return dataclasses.replace(spec, num_classes=math.prod(spec.input_shape), targets=targets)
    if targets in (None, "classes", "one_hot"):
        *labels, classes = next(iter(shapes.values()))
        classes = spec.num_classes or max(classes, 2)
        return dataclasses.replace(spec, num_classes=classes, label_shape=tuple(labels))
    if targets == "any":
        shapes = {k: v[:-1] if takes_ids(pure, k) else v for k, v in shapes.items()}
    outputs = None if "" in shapes else tuple(Field(name, shapes[name]) for name in sorted(shapes))
    shape = (width_of(outputs),) if outputs else shapes[""] or (1,)
    return dataclasses.replace(
        spec,
        num_classes=spec.num_classes or math.prod(shape),
        label_shape=shape,
        targets="numbers" if targets == "any" else targets,
        outputs=outputs,
    )


def _manifest(steps: ClientUpdate, version: int, content: bytes, batch_size: int) -> dict[str, Any]:
    model, sizes = steps.model, steps.exchange.sizes
    layout, spec, sample = model.layout, model.spec, model.sample_outputs
    taken = model.front.rest.spec.row_shape if model.front else spec.row_shape
    named = spec.outputs or () if isinstance(sample, dict) else ()
    outputs = [{"name": field.name, "shape": sample[field.name].shape[1:]} for field in named]
    return {
        "format_version": version,
        "batch_size": batch_size,
        "sha256": hashlib.sha256(content).hexdigest(),
        "inputs": {
            "x": {"shape": [batch_size, *taken], "dtype": "float32"},
            "y": {"shape": [batch_size, *spec.label_shape], "dtype": spec.label_dtype},
            "mask": {"shape": [batch_size], "dtype": "float32"},
        },
        "tensors": [
            {"name": name, "shape": shape, "trainable": index in model.trainable}
            | ({"local": True, "required": ["local"]} if index in steps.local else {})
            for index, (name, shape) in enumerate(zip(layout.names, layout.shapes, strict=True))
        ],
        "num_outputs": model.num_outputs,
        "has_batch_statistics": bool(model.statistics),
        "data": dataclasses.replace(spec, encoder=hub.for_devices(spec.encoder)).to_json(),
        **({"has_front": True} if model.front else {}),
        "operators": converter.operators(content),
        **({"exchange": sizes and dataclasses.asdict(sizes)} if version > 1 else {}),
        "output_kind": model.task.output_kind,
        **({"preprocessing": spec.preprocessing} if spec.preprocessing else {}),
        **({"outputs": outputs} if outputs else {}),
    }


def _write(folder: Path, content: bytes, manifest: dict[str, Any]) -> bundle.Bundle:
    with atomic_path(folder / bundle.MODEL_FILE) as partial:
        partial.write_bytes(content)
    write_json(folder / bundle.MANIFEST_FILE, manifest)
    for name in (bundle.WEIGHTS_FILE, bundle.INFERENCE_FILE):  # They were another model's.
        (folder / name).unlink(missing_ok=True)
    return bundle.Bundle.open(folder)


def _checked(
    update: ClientUpdate, signatures: Signatures, batch_size: int, progress: Progress
) -> reusing.Checked:
    model = update.model
    try:
        content = _converted(model, signatures, progress)
        progress("checking it against Keras")
        # Windows keeps a file for as long as LiteRT has it mapped.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            manifest = _manifest(update, signatures.version, content, batch_size)
            trial = _write(Path(folder), content, manifest)
            del content  # The check needs the room.
            differences = verification.verify(update, trial)
            return reusing.Checked(trial.model_path.read_bytes(), differences)
    except FedAvgError as error:
        loops = [a for a in model.layers if isinstance(a, model.keras.layers.RNN) and not a.unroll]
        if signatures.unrolls or not loops:
            raise
        # A loop loses a cell's own `custom_gradient`, for one.
        _LOGGER.info("Trying again with the recurrent layers unrolled. %s", error)
    signatures.unrolls = True
    return _checked(update, signatures, batch_size, progress)


def _converted(model: TaskModel, signatures: Signatures, progress: Progress) -> bytes:
    try:
        return converter.convert(model, signatures, progress)
    except FedAvgError as error:
        if not (isinstance(model.task, compiled.Compiled) and model.task.has_own_metrics):
            raise
        with model.task.without_own_metrics():
            content = converter.convert(model, signatures, progress)
        _LOGGER.warning("Devices cannot compute the compiled metrics, only the usual. %s", error)
        return content


def export_bundle(
    model: tf.keras.Model,
    output_dir: str | os.PathLike[str],
    batch_size: int = 10,
    spec: DataSpec | None = None,
) -> ExportReport:
    """Writes model.tflite and manifest.json. Without a `spec`, the model's own shapes are used."""
    given, spec = spec, spec or spec_of(model)
    is_compiled = compiled_loss.task_for(model, spec) == "compiled"
    if is_compiled and not (given or compiled_loss.takes_classes(model, spec)):
        spec = spec_of(model, "any")
    task_model = TaskModel(model, spec, compiled.Compiled() if is_compiled else None)
    compiled_loss.refuse_own_steps(task_model)
    adapters.revive(task_model)
    return export_update(ClientUpdate(task_model, batch_size), output_dir, batch_size)


def export_update(
    update: ClientUpdate,
    output_dir: str | os.PathLike[str],
    batch_size: int,
    *,
    inference: bool = False,
    quantize: bool = False,
    cache: Path | None = None,
) -> ExportReport:
    """`export_bundle`, for any task, optimiser and algorithm. `cache` keeps earlier exports."""
    if not isinstance(batch_size, int) or not 1 <= batch_size <= MAX_BATCH_SIZE:
        raise FedAvgError(f"A bundle's --batch_size is 1 to {MAX_BATCH_SIZE}, not {batch_size}.")
    if quantize and not inference:
        raise FedAvgError("--quantize goes with --inference. A model that trains needs float32.")
    progress, signatures = Progress("Exporting"), Signatures(update.model, batch_size, update)
    kept = None
    with contextlib.suppress(LookupError, TypeError, ValueError):  # Converting names the fault.
        kept = cache and cache / reusing.name_of(signatures)
    if export := kept and reusing.find(kept):
        _LOGGER.info("The model has not changed since its last export, which is used again.")
    else:
        export = _checked(update, signatures, batch_size, progress)
        if kept:
            reusing.keep(kept, export)
    content, differences = export
    manifest = _manifest(update, signatures.version, content, batch_size)
    written = _write(Path(output_dir), content, manifest)
    plain = add_inference(update.model, written, quantize) if inference else None
    return ExportReport(written, len(content), manifest["operators"], *differences, plain)
