"""The median of each coordinate, unweighted (Yin et al., 2018)."""

import functools
from typing import Any

from tff_fedavg.aggregation.robust import MAJORITY, RobustAggregator
from tff_fedavg.aggregation.trimmed_mean import trimmed_mean
from tff_fedavg.config.training import ServerSettings


def create(config: ServerSettings) -> Any:
    return RobustAggregator(functools.partial(trimmed_mean, 0.5), MAJORITY)
