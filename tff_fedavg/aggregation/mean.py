"""The paper's mean, weighted by n_k."""

from typing import Any

from tff_fedavg.config.training import ServerSettings
from tff_fedavg.imports.tff import tff


def create(config: ServerSettings) -> Any:
    return tff.aggregators.MeanFactory(no_nan_division=True)
