"""Writes a trainable TFLite bundle from a run or a Keras model, and checks it against Keras."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

from absl import flags

import tff_fedavg as fedavg

from . import config_flags
from .binary import say

if TYPE_CHECKING:
    from tff_fedavg.export import ExportReport

_PARTS = (
    *("task", "algorithm", "client_optimizer", "client_momentum", "weight_decay", "gradient_clip"),
    *("class_weights", "local_layers", "initial_weights"),
)

USUAL_FLAGS = "run_dir round output_dir model batch_size inference quantize"


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("run_dir", None, "The run to export. Or give --model alone.", values)
    config_flags.define_round(values)
    flags.DEFINE_string("output_dir", None, "The bundle's folder. Required.", values)
    flags.DEFINE_string("client", None, "Export the run with this client's local layers.", values)
    flags.DEFINE_boolean("inference", False, "Add a plain model for one example.", values)
    flags.DEFINE_boolean("quantize", False, "Give that model 8-bit weights.", values)
    flags.DEFINE_boolean("keras", False, "Add the run's model.keras, adapters merged.", values)
    flags.DEFINE(
        config_flags.BatchSizeParser(),
        "batch_size",
        None,
        "Default: the run's B, or 10. For inf, the device adds up chunks of 32.",
        values,
    )
    config_flags.define_model(values, default=None)
    config_flags.define_shapes(values)
    config_flags.define_only(values, fedavg.TrainConfig, (*_PARTS, "frozen_bits"))
    config_flags.define(values, fedavg.DataConfig)


def _extras(values: flags.FlagValues) -> dict[str, Any]:
    return {"inference": values.inference, "quantize": values.quantize}


def _export_model(values: flags.FlagValues, batch_size: int) -> "ExportReport":
    """Shapes come from the flags, or from a saved model itself, or else from the dataset."""
    from tff_fedavg.assembly import Recipe
    from tff_fedavg.data import encoders
    from tff_fedavg.export import export_update, reusing
    from tff_fedavg.models import frozen, loading
    from tff_fedavg.training import checks, defaults

    config = config_flags.read(values, fedavg.TrainConfig, ["batch_size", "seed"])
    data, shapes = config_flags.data_config(values, config), config_flags.shapes(values)
    spec = defaults.spec_without_data(values.model, data, shapes, values["dataset"].present)
    spec = encoders.described(spec, data) if spec else fedavg.load_data(data).spec
    recipe = Recipe.of(defaults.resolved(config, values.model, spec))
    with loading.seeded(data.seed):
        model = loading.build_task_model(
            values.model, spec, recipe.task, initial_weights=config.initial_weights
        )
    checks.check_model(values.model, model, recipe.config)
    if frozen.bits_for(model, config.frozen_bits) == 8:
        frozen.round_to_8_bits(model)
    update, cache = recipe.client_update(model), reusing.folder_for(None)
    return export_update(update, values.output_dir, batch_size, cache=cache, **_extras(values))


def main(values: flags.FlagValues) -> None:
    if not values.output_dir or not (values.run_dir or values.model):
        raise fedavg.FedAvgError("Give --output_dir, and --run_dir or --model.")
    if values.run_dir and (given := [name for name in _PARTS if values[name].present]):
        raise fedavg.FedAvgError(
            f"A run has its own --{given[0]}. The flag goes with --model alone."
        )
    for name in ("client", "round", "keras"):
        if values[name].value and not values.run_dir:
            raise fedavg.FedAvgError(f"--{name} goes with --run_dir.")
    from tff_fedavg.training.exporting import CHUNK_SIZE

    batch_size = CHUNK_SIZE if values.batch_size == math.inf else values.batch_size
    if values.run_dir:
        report = fedavg.export_run(
            values.run_dir,
            values.output_dir,
            batch_size,
            values.model,
            client=values.client,
            round=values.round,
            frozen_bits=fedavg.TrainConfig(frozen_bits=values.frozen_bits).frozen_bits,
            keras=values.keras,
            **_extras(values),
        )
    else:
        report = _export_model(values, 10 if batch_size is None else batch_size)
    bundle = report.bundle
    say(
        f"Wrote {bundle.model_path}: {report.size_bytes:,} bytes, {bundle.num_weights:,} weights, "
        f"batches of {bundle.batch_size}."
    )
    say(textwrap.fill(f"Operators, all builtin: {', '.join(report.operators)}", 100))
    say(
        f"Largest difference from Keras: {report.inference_difference:.1e} in inference, "
        f"{report.training_difference:.1e} in a training step."
    )
    if report.inference:
        takes = (
            "raw rows" if bundle.manifest["inference"]["input"] == "raw" else "prepared examples"
        )
        say(
            f"Wrote inference.tflite, for {takes}: {report.inference.size_bytes:,} bytes, within "
            f"{report.inference.difference:.1e} of Keras."
        )
