"""A run's settings, checked once as they are made. This package loads quickly, for --help."""

import dataclasses
from typing import Any

from tff_fedavg.config import parts
from tff_fedavg.config.data import DataConfig
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.config.training import TrainConfig

__all__ = ["DataConfig", "ServeConfig", "TrainConfig", "to_json"]


def to_json(config: DataConfig | TrainConfig) -> dict[str, Any]:
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    if isinstance(config, TrainConfig):
        values["batch_size"] = config.local_batch_size or "inf"
        values |= {setting: parts.name_of(values[setting]) for setting in parts.PARTS}
        if callable(schedule := config.learning_rate_schedule):
            stated = schedule.get_config() if hasattr(schedule, "get_config") else ""
            values["learning_rate_schedule"] = f"{parts.name_of(schedule)} {stated}".strip()
    return values
