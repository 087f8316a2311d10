"""Clients' examples after the model's frozen front, which a simulation then need not run again."""

import dataclasses
import hashlib
import threading
from typing import Any

import numpy as np

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core.front import Front
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.data.population import Examples, FederatedData, Population
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.threads import usable_cores
from tflite_client.examples import as_features
from tflite_client.feature_cache import FeatureCache
from tflite_client.progress import Progress

LIMIT_BYTES, CHUNK_SIZE = 2**30, 16
_LATEST: dict[bytes, FeatureCache] = {}
"""The runs of a comparison or a sweep have one front, and so share its outputs."""


class Encoder:
    """Runs a front. Several threads may use it."""

    def __init__(self, front: Front, on_gpu: bool = False) -> None:
        spec = front.whole.example_specs(None)[0]
        function = GraphFunction.trace(lambda x: [front(x)], [spec])
        self._run = GraphRunner(function, usable_cores(), on_gpu, fuse=True)
        self._lock, self._progress, self._done = threading.Lock(), Progress("The frozen layers"), 0
        digest = hashlib.sha256(self._run(front.whole.random_inputs(2))[0].tobytes())
        for constant in function.constants.values():
            digest.update(constant.data)
        self.cache = _LATEST.get(digest.digest()) or FeatureCache(LIMIT_BYTES)
        _LATEST.clear()
        _LATEST[digest.digest()] = self.cache

    def _compute(self, x: np.ndarray) -> np.ndarray:
        self._done += len(x)
        self._progress(f"{self._done:,} examples so far")
        return self._run(as_features(x))[0]

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        with self._lock:
            chunks = (x[first : first + CHUNK_SIZE] for first in range(0, len(x), CHUNK_SIZE))
            return [row for chunk in chunks for row in self.cache.rows(chunk, self._compute)]


class Encoded(Population):
    """A client's examples are encoded when they are first asked for."""

    def __init__(self, raw: Population, encoder: Encoder, width: int) -> None:
        super().__init__(raw.client_ids, raw.sizes)
        self._raw, self._encoder, self._width = raw, encoder, width
        self._kept: dict[int, tuple[list[np.ndarray], np.ndarray]] = {}

    def examples(self, client: int) -> Examples:
        if (found := self._kept.get(client)) is None:
            x, y = self._raw.examples(client)
            found = self._encoder(x), y
            if not self._encoder.cache.is_full:  # They are the cache's own rows, and no copies.
                self._kept[client] = found
        return np.array(found[0], np.float32).reshape(-1, self._width), found[1]

    def labels(self, client: int) -> np.ndarray:
        return self._raw.labels(client)


def behind_front(
    update: ClientUpdate, data: FederatedData, on_gpu: bool = False
) -> tuple[ClientUpdate, FederatedData]:
    """The same training, with the same weights, for the rest of the model alone."""
    if (front := update.model.front) is None:
        return update, data
    encoder, spec = Encoder(front, on_gpu), front.rest.spec
    parts = {name: getattr(data, name) for name in ("train", "test", "validation")}
    encoded: Any = {n: p and Encoded(p, encoder, spec.row_shape[0]) for n, p in parts.items()}
    rest = dataclasses.replace(update, model=front.rest)
    return rest, dataclasses.replace(data, spec=spec, **encoded)
