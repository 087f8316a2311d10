"""What a served run finds out before it has a model: its devices' tables, and its defaults."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tff_fedavg.config import DataConfig, ServeConfig, TrainConfig
from tff_fedavg.config.data import SPLIT_FLAGS
from tff_fedavg.coordinator import survey
from tff_fedavg.coordinator.census import Census
from tff_fedavg.coordinator.roster import Roster
from tff_fedavg.coordinator.start import Start
from tff_fedavg.coordinator.sums.summing import Summing
from tff_fedavg.data import encoders, fitting, schemas
from tff_fedavg.data.population import ArrayPopulation
from tff_fedavg.run_folder import run_config
from tff_fedavg.training import defaults, table_recipe
from tff_fedavg.training.defaults import Folder
from tflite_client import holding_out
from tflite_client.datasets import read_examples
from tflite_client.examples import DataSpec
from tflite_client.files import write_json

Listen = Callable[[survey.Survey | Census], contextlib.AbstractContextManager[Any]]
_USUAL_SHARE = 0.2
_CLIENTS_CUT = "clients_held_out_below"


class Prepared(NamedTuple):
    start: Start
    config: TrainConfig
    server: ServeConfig
    output_dir: Folder
    defaults: dict[str, Any]
    split: dict[str, Any]
    """The flags that say how devices hold examples out, and the `share` held."""


def split_of(start: Start, output_dir: Folder) -> DataConfig:
    """What a served run records of its data."""
    given = start.spec if isinstance(start.spec, DataConfig) else start.flags or DataConfig()
    flags = DataConfig(dataset="devices", **{name: getattr(given, name) for name in SPLIT_FLAGS})
    return defaults.with_stored_split(flags, run_config.stored_in(output_dir))


def evaluating(
    start: Start, config: TrainConfig, server: ServeConfig, folder: Folder
) -> ServeConfig:
    """Devices evaluate where the server cannot. A stored run goes on as it began."""
    has_test = start.test is not None or getattr(start.spec, "test_dataset", None)
    share = 0.0 if has_test and not config.local_layers else _USUAL_SHARE
    if stored := run_config.stored_in(folder):
        share = (stored["serve"] or {}).get("device_test_fraction", 0.0)
    return defaults.with_defaults(server, {"device_test_fraction": share})


def _named_after(data: DataConfig) -> Path:
    name = data.label_column or Path(data.schema or "").stem
    return Path("runs", "devices-" + re.sub(r"\W+", "_", name))


def prepare(
    start: Start,
    config: TrainConfig,
    server: ServeConfig,
    output_dir: Folder,
    summing: Summing,
    roster: Roster,
    listen: Listen,
    waiting: contextlib.ExitStack,
) -> Prepared:
    """Any survey or census tells its devices to wait, until `waiting` is closed."""
    spec, fleet = start.spec, None
    if isinstance(data := spec, DataConfig):
        table = schemas.read_schema(data) if data.schema else None
        if table is None:
            output_dir = Path(output_dir or _named_after(data))
            table = survey.stored(data, output_dir)
        if table is None:
            asking = survey.Survey(data, server, summing, folder := Path(output_dir or ""), roster)
            table = waiting.enter_context(listen(asking))
            write_json(folder / schemas.FILE_NAME, table.to_json())
            fleet = list(asking.devices.ids())
        fitting.log_columns(table := encoders.with_tokens(table, data))
        start = start._replace(spec=(spec := table.spec()), flags=data)
        if data.test_dataset and start.test is None:
            examples = read_examples(data.test_dataset, spec, prefer_test=True)
            start = start._replace(test=ArrayPopulation.of_examples(examples))
    assert isinstance(spec, DataSpec)
    flags = start.flags or DataConfig()
    start = start._replace(spec=(spec := encoders.described(spec, flags, start.test)))
    has_recipe = table_recipe.applies(start.model, config, spec)
    is_by_client = flags.split_by == holding_out.CLIENT and server.device_test_fraction
    if counts := is_by_client or (has_recipe and config.is_private):
        output_dir = output_dir or _named_after(flags)  # The settings' name would vary with it.
    if stored := run_config.stored_in(output_dir):
        values = stored.get("defaults", {})
    else:
        if counts and fleet is None:
            census = Census(server, summing, Path(output_dir or ""), roster)
            fleet = waiting.enter_context(listen(census))
        values = (
            table_recipe.for_devices(config, spec, server, len(fleet or ()))
            if has_recipe
            else defaults.for_optimizer(config)
        )
        if is_by_client:
            lots = np.array([holding_out.lot_of(config.seed, name) for name in fleet or ()])
            values[_CLIENTS_CUT] = holding_out.cut_among(lots, server.device_test_fraction)
    defaults.announce(values, config, server)
    split = {name: getattr(split_of(start, output_dir), name) for name in SPLIT_FLAGS}
    split["share"] = values.get(_CLIENTS_CUT, server.device_test_fraction)
    start = start._replace(model=defaults.model_of(start.model, values))
    config, server = defaults.with_defaults(config, values), defaults.with_defaults(server, values)
    return Prepared(start, config, server, output_dir, values, split)
