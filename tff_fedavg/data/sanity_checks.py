"""Data that reads without an error, and is probably not what was meant."""

import logging

import numpy as np

from tff_fedavg.data.population import ArrayPopulation, FederatedData
from tflite_client.errors import FedAvgError
from tflite_client.tables.options import Options, value_key

_MOST_WARNINGS = 5
_LOGGER = logging.getLogger(__name__)


def warn_of_ids(data: FederatedData) -> None:
    test = () if data.test is None else data.test.client_ids
    seen: dict[str, str] = {}
    twins, absent = [], Options().missing | {"none"}
    for name in dict.fromkeys([*data.train.client_ids, *test]):
        if (first := seen.setdefault(key := value_key(name), name)) != name:
            twins.append((first, name))
        elif key in absent:
            _LOGGER.warning("'%s' is taken for one client, but may stand for unknown ones.", name)
    for pair in twins[:_MOST_WARNINGS]:
        _LOGGER.warning(
            "'%s' and '%s' are taken for two clients. If they are one, mend the ids.", *pair
        )


def refuse_bits(data: FederatedData) -> None:
    train = data.train
    if isinstance(train, ArrayPopulation) and train.x.dtype == np.uint8 and train.x.max() == 1:
        raise FedAvgError(
            "The features are uint8, which is divided by 255 as pixels are, but they are all 0 "
            "or 1. Save them as float32 or bool."
        )
