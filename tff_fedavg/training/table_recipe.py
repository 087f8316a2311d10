"""The settings of a table or a pretrained encoder, if no model, algorithm or optimiser is named."""

import dataclasses
import math
from typing import Any

import dp_accounting

from tff_fedavg.config import ServeConfig, TrainConfig
from tff_fedavg.config.parts import USUAL_MODEL
from tff_fedavg.config.settings import is_open
from tff_fedavg.config.training import ClientSettings, ServerSettings
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.optimizers.proximal_adam import ROUNDS
from tflite_client.examples import DataSpec

_FREE = ("task", "class_weights", "positive_class", "aggregator", "byzantine_fraction")
NAMING = [
    *(f.name for c in (ClientSettings, ServerSettings) for f in dataclasses.fields(c)),
    "async_buffer",
]
NAMING = [name for name in NAMING if name not in _FREE]
"""Each of these says how an algorithm or an optimiser is to work, and so names it."""
SERVED = {"server_optimizer": "proximal_adam", "rounds": ROUNDS}
_ADAPTING = {"client_optimizer": "adam", "learning_rate": 0.002, "batch_size": 16, "rounds": 5}
"""A step through an encoder is slow, so clients take many between two reports."""
_TASKS = ("classification", "regression", "multilabel", "survival")
_LARGEST_COHORT = 500
_AT_HAND = 0.75
"""The share of a fleet that a round can count on."""


def is_named(config: TrainConfig, name: str) -> bool:
    value, usual = getattr(config, name), getattr(TrainConfig, name)
    return not is_open(value) if is_open(usual) else value != usual


def applies(model: ModelSource, config: TrainConfig, spec: DataSpec) -> bool:
    is_plain = model is USUAL_MODEL and config.task in _TASKS
    return bool(is_plain and (spec.preprocessing or spec.encoder)) and not any(
        is_named(config, n) for n in NAMING
    )


def _for_privacy(config: TrainConfig, users: float) -> dict[str, Any]:
    """The less the noise on the whole run's mean gradient, the more rounds and the wider a clip."""
    if config.dp_noise_multiplier is None:
        noise = dp_accounting.get_sigma_gaussian(config.dp_target_epsilon, config.dp_delta)
    else:  # More rounds would then spend more.
        noise = config.dp_noise_multiplier / math.sqrt(max(config.rounds, 1))
    root = math.sqrt(users / max(noise, 1e-3))
    rounds = min(max(10 * round(1.5 * root), 20), ROUNDS)
    return {
        "model": "tabular_linear",  # A network's weights would each take noise of their own.
        "rounds": rounds if config.dp_noise_multiplier is None else int(config.rounds),
        "dp_clip": min(max(round(root / 16, 1), 0.3), 4.0),
    }


def _settings(config: TrainConfig, spec: DataSpec, users: float) -> dict[str, Any]:
    found = {"model": "tabular", "algorithm": "fedsgd", "learning_rate": 1.0, **SERVED}
    if spec.encoder and spec.encoder["lora_rank"]:
        found = {"model": "tabular", **_ADAPTING}
    elif config.is_private:
        found |= _for_privacy(config, users)
    return found if spec.preprocessing else found | {"model": "linear"}


def for_simulation(config: TrainConfig, spec: DataSpec, clients: int) -> dict[str, Any]:
    fraction = min(_LARGEST_COHORT / clients, 1.0)
    return _settings(config, spec, clients) | {"client_fraction": fraction}


def for_devices(
    config: TrainConfig, spec: DataSpec, server: ServeConfig, fleet: int | None
) -> dict[str, Any]:
    """Under DP a device pays for each round that it may be in, so most of the `fleet` is used."""
    cohort, turns, found = server.clients_per_round, 1, dict[str, Any]()
    if not config.is_private:
        found = _settings(config, spec, cohort)
        return found | {"eval_every": 10 if found["rounds"] == ROUNDS else 1}
    at_hand = int(_AT_HAND * (fleet or 0))
    if is_open(cohort) and not server.min_reports:
        cohort = found["clients_per_round"] = max(int(cohort), min(at_hand, _LARGEST_COHORT))
    if config.limits_participation:
        turns = config.dp_min_separation or 1
    elif at_hand >= 2 * cohort:
        turns = found["dp_min_separation"] = min(at_hand // cohort, ROUNDS)
    found |= _settings(config, spec, cohort * math.sqrt(turns))
    if config.dp_noise_multiplier is None:  # A device's last turn costs as much if it is cut short.
        found["rounds"] = turns * -(-found["rounds"] // turns)
    return found
