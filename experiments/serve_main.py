"""Runs rounds over real devices. The same command on the same folder resumes the run."""

import contextlib
import dataclasses
import gc
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

import tff_fedavg as fedavg
from tff_fedavg.config import rules

from . import config_flags, train_main

if TYPE_CHECKING:
    from tff_fedavg.coordinator.start import Start

USUAL_FLAGS = """label_column model initial_run dataset clients_per_round rounds
device_test_fraction host port tls_cert tls_key token_file web output_dir"""


def define_flags(values: flags.FlagValues) -> None:
    config_flags.define(values, fedavg.ServeConfig)
    flags.DEFINE_string(
        "initial_run",
        None,
        "Start from this run's model, weights, settings and protection.",
        values,
    )
    flags.DEFINE_string("initial_round", None, "Its round, or best. Default: its last.", values)
    flags.DEFINE_boolean(
        "dp", True, "--nodp drops the --initial_run's differential privacy.", values
    )
    config_flags.define_shapes(values)
    train_main.define_flags(values, skip=set(rules.SIMULATION_ONLY) - {"client_fraction"})
    values["client_fraction"].help = "Ignored: --clients_per_round sets the cohort."
    values["dataset"].help += " Only its test data and its shapes are used."
    values["label_column"].help += " Without --dataset, the devices are asked about their tables."


def _checked(
    values: flags.FlagValues, server: fedavg.ServeConfig, **more: Any
) -> fedavg.TrainConfig:
    config = config_flags.read(values, fedavg.TrainConfig, rules.SIMULATION_ONLY, **more)
    known = {"data": config_flags.read(values, fedavg.DataConfig), "output_dir": values.output_dir}
    rules.check(train=config, server=server, command="serve", **known)
    return config


def _from_initial_run(
    values: flags.FlagValues, server: fedavg.ServeConfig
) -> tuple[fedavg.TrainConfig, fedavg.ServeConfig, Any, fedavg.DataSpec]:
    from tff_fedavg.coordinator.start import inherited_protection, inherited_settings
    from tff_fedavg.training.exporting import load_run

    given = {name: values[name].value for name in values if values[name].present}
    loaded, record = load_run(values.initial_run, given.get("model"), round=values.initial_round)
    inherited = inherited_settings(record, given, values.output_dir)
    protection, key_holder = inherited_protection(record, given, values.output_dir)
    server = dataclasses.replace(server, **key_holder)
    config = _checked(values, server, **inherited, **protection)
    return config, server, loaded.keras_model, loaded.spec


def _start(
    values: flags.FlagValues, config: fedavg.TrainConfig, model: Any, spec: fedavg.DataSpec | None
) -> "Start":
    from tff_fedavg.coordinator import start
    from tff_fedavg.training.defaults import spec_without_data

    data, has_dataset = config_flags.data_config(values, config), values["dataset"].present
    is_table = data.label_column or data.schema
    if not spec and is_table and not has_dataset:
        return start.Start(model, data)
    if not spec and not is_table:
        spec = spec_without_data(model, data, config_flags.shapes(values), has_dataset)
    if not spec:
        return start.from_dataset(model, data)
    name, test = "test_dataset" if data.test_dataset else "dataset", None
    if values[name].present:
        test = start.test_data_for(
            spec, config_flags.source(values, name), data, values.initial_run
        )
    earlier = Path(values.initial_run) if values.initial_run else None
    return start.Start(model, spec, test, bool(earlier), None, earlier, data)


def _allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        for count in (most, 10_240):  # macOS states no limit, and refuses more than that.
            with contextlib.suppress(OSError, ValueError):
                return resource.setrlimit(resource.RLIMIT_NOFILE, (count, most))


def main(
    values: flags.FlagValues,
    on_ready: Callable[[str], None] | None = None,
    rest_seconds: float = 0,
) -> None:
    """With `rest_seconds` after each round, a person can follow them."""
    if values.initial_round and not values.initial_run:
        raise fedavg.FedAvgError("--initial_round goes with --initial_run.")
    if values.initial_run and values.initial_weights:
        raise fedavg.FedAvgError("Give --initial_run or --initial_weights, and not both.")
    server = config_flags.read(values, fedavg.ServeConfig)
    if values.initial_run:
        config, server, model, spec = _from_initial_run(values, server)
    else:
        config, model, spec = _checked(values, server), values.model, None
    start = _start(values, config, model, spec)
    if config.is_private and not values.dp:
        raise fedavg.FedAvgError(
            "--nodp cannot be combined with the flags of differential privacy."
        )
    from tff_fedavg.coordinator.serving import serve_from

    from .progress import Progress

    _allow_many_connections()

    def ready(url: str) -> None:
        gc.freeze()  # Sweeping TensorFlow's many objects would stall check-ins.
        if on_ready:
            on_ready(url)

    with contextlib.closing(Progress(config.metric)) as progress:

        def on_round(metrics: fedavg.RoundMetrics) -> None:
            progress(metrics)
            time.sleep(rest_seconds)

        result = serve_from(start, config, server, values.output_dir, ready, on_round)
    train_main.report(result, config)
