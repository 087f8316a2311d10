"""What a served run starts from: a model, its examples' form, test data and earlier settings."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tff_fedavg.config import DataConfig, TrainConfig
from tff_fedavg.config.training import ClientSettings, PrivacySettings
from tff_fedavg.data import for_model, loading
from tff_fedavg.data.arrays import read_npz
from tff_fedavg.data.population import ArrayPopulation, FederatedData, Population
from tff_fedavg.data.targets import for_task
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.run_folder import migrations, run_config
from tff_fedavg.training import table_recipe
from tflite_client.datasets import Source
from tflite_client.examples import DataSpec

_GO_WITH = {
    "algorithm": ("population",),
    "client_optimizer": ("client_momentum",),
    "task": ("class_weights", "positive_class"),
}
_DP = [one.name for one in dataclasses.fields(PrivacySettings) if one.name.startswith("dp_")]
_KEY_HOLDER = ("key_holder", "key_holder_token_file", "key_holder_ca_file")
_LOGGER = logging.getLogger(__name__)


class Start(NamedTuple):
    """The first four are as for `serve`."""

    model: ModelSource
    spec: DataSpec | DataConfig
    test: Population | None = None
    same_start: bool = False
    data: FederatedData | None = None
    """The server's own dataset, if the `spec` is from one."""
    initial_run: Path | None = None
    flags: DataConfig | None = None
    """For how devices hold examples out."""


def from_dataset(model: ModelSource, config: DataConfig) -> Start:
    path = Path(config.dataset)
    if path.suffix.lower() == ".npz" and not config.test_dataset:  # It may hold test data alone.
        data = for_task(read_npz(path, True, config.targets), config.targets, config.standardise)
        data = dataclasses.replace(data, config=config)
    else:
        data = loading.load_data(config)
    if data.test is None:
        _LOGGER.info("Evaluating on all of %s.", config.dataset)
    return Start(
        model, data.spec, data.train if data.test is None else data.test, data=data, flags=config
    )


def test_data_for(
    spec: DataSpec, source: Source, config: DataConfig, initial_run: str | None
) -> Population:
    """For a model that exists, labels and columns are read in its terms, not the file's own."""
    if not config.test_dataset and Path(config.dataset).suffix.lower() != ".npz":
        own = loading.load_quietly(config)
        if initial_run and not (own and own.spec == spec):
            record = run_config.read(folder := Path(initial_run))
            own = loading.load_quietly(migrations.data_config(config, folder, record))
        if own and own.test and (own.spec == spec or not (spec.class_names or spec.feature_names)):
            is_alike = own.spec.input_shape == spec.input_shape
            if is_alike and own.spec.num_classes <= spec.num_classes:
                return own.test
    test = for_model.read_examples(source, spec, config=config)
    _LOGGER.info("Evaluating on %s examples of %s.", f"{len(test.x):,}", source.content)
    return ArrayPopulation.of_examples(test)


def inherited_settings(
    record: dict[str, Any], given: Mapping[str, Any], output_dir: str | None
) -> dict[str, Any]:
    """What clients compute is as in the initial run, unless `given` or the resumed run says."""
    stored = {"task": "classification", **record["train"]}
    stored["population"] = None  # That was the simulation's, not this fleet's.
    stored["learning_rate"] *= stored["learning_rate_decay"] ** (record["round"] or 0)
    stored |= dict.fromkeys(
        ("learning_rate_schedule", "warmup_rounds")
    )  # They were for its rounds.
    if resumed := run_config.stored_in(output_dir):
        record, stored = resumed, dict(resumed["train"])
    stored |= {name: part["source"] for name, part in record.get("parts", {}).items()}
    served = {}
    if stored.get("server_optimizer") == table_recipe.SERVED["server_optimizer"]:
        if resumed or given.keys().isdisjoint(table_recipe.NAMING):
            served = {name: one for name, one in table_recipe.SERVED.items() if name not in given}
        else:  # Its clients' steps suit no other server.
            stored |= {"algorithm": "fedavg", "batch_size": None, "learning_rate": None}
    sets_steps = given.keys() & {"batch_size", "local_epochs", "local_steps"}
    if stored["algorithm"] == "sgd" or (stored["algorithm"] == "fedsgd" and sets_steps):
        stored["algorithm"] = "fedavg"
    if given.keys() & {"local_epochs", "local_steps"}:
        stored |= {"local_epochs": None, "local_steps": None}
    if given.get("client_optimizer") == "adam" != stored.get("client_optimizer"):
        stored["learning_rate"] = None  # Adam has a rate of its own.
    for owner, dependants in _GO_WITH.items():
        if owner in given and given[owner] != stored.get(owner):
            stored |= dict.fromkeys(dependants)
    if given.get("algorithm") == "fedsgd":
        stored |= dict.fromkeys(("client_optimizer", "client_momentum"))
        stored |= {"batch_size": "inf", "local_epochs": 1, "local_steps": None}
    stored["batch_size"] = math.inf if stored["batch_size"] == "inf" else stored["batch_size"]
    names = (field.name for field in dataclasses.fields(ClientSettings))
    taken = {n: stored[n] for n in names if n not in given and stored.get(n) is not None}
    shown = (f"--{n}={value}" for n, value in taken.items() if value != getattr(ClientSettings, n))
    _LOGGER.info("Clients train as before: %s.", " ".join(shown))
    return taken | served


def inherited_protection(
    record: dict[str, Any], given: Mapping[str, Any], output_dir: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the training and of the server. It holds unless `given` turns it off by name."""
    resumed = run_config.stored_in(output_dir)
    train, server = (resumed or record)["train"], (resumed or record)["serve"] or {}
    kept, holder = {}, {}
    if given.get("dp", True) and train["dp_noise_multiplier"] is not None:
        amounts = {"dp_noise_multiplier", "dp_target_epsilon"}
        # The noise for a target depends on the rounds and the sampling, so it is found anew.
        dropped = {"dp_noise_multiplier"} if train["dp_target_epsilon"] else set()
        dropped = amounts if given.keys() & amounts else dropped
        kept = {name: train[name] for name in _DP if name in train and name not in dropped}
    if not (given.get("secure_aggregation") or given.get("key_holder")):
        kept |= {name: train.get(name, False) for name in ("secure_aggregation", "homomorphic")}
        if given.get("homomorphic", True):
            holder = {n: server[n] for n in _KEY_HOLDER if server.get(n) and n not in given}
    kept = {n: v for n, v in kept.items() if n not in given and v != getattr(TrainConfig, n)}
    if shown := [f"--{name}={value}" for name, value in (kept | holder).items()]:
        _LOGGER.info("Protection holds as before: %s.", " ".join(shown))
    return kept, holder
