"""Clients and their examples."""

import abc
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tff_fedavg.config import DataConfig
from tflite_client import datasets
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.tables.splitting import Clues
from tflite_client.windows import Windows

Examples = tuple[np.ndarray, np.ndarray]
"""Features, as stored (see `as_features`), and int32 classes or float32 rows of numbers."""
GIVEN = "given"


class HeldOut(NamedTuple):
    """Where a test example came from. An image has only its file."""

    file: str
    row: int | None
    """As a spreadsheet numbers it."""
    position: int | None
    """Among the file's rows of data, from 0."""
    client: str


class Population(abc.ABC):
    """Clients by number. Their ids and sizes are known without reading any example."""

    def __init__(self, client_ids: Sequence[str], sizes: Sequence[int] | np.ndarray) -> None:
        self.client_ids = client_ids
        self.sizes = np.asarray(sizes, np.int64)
        self.starts = np.concatenate([[0], np.cumsum(self.sizes)])

    def __len__(self) -> int:
        return len(self.client_ids)

    @property
    def num_examples(self) -> int:
        return int(self.sizes.sum())

    @property
    def owners(self) -> np.ndarray:
        """The client of each example, with the first client's first."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @abc.abstractmethod
    def examples(self, client: int) -> Examples:
        """One client's examples. Several threads may call this at once."""

    def labels(self, client: int) -> np.ndarray:
        return self.examples(client)[1]

    def in_memory(self) -> "ArrayPopulation":
        clients = [self.examples(client) for client in range(len(self))]
        return ArrayPopulation.of_clients(self.client_ids, clients)

    def pooled(self) -> "ArrayPopulation":
        """One client that holds everything."""
        whole = self.in_memory()
        return ArrayPopulation(whole.x, whole.y, ["all"], [whole.num_examples], whole.rows)

    def subset(self, clients: Sequence[int]) -> "Population":
        return _Subset(self, clients)

    def _ids_and_sizes(self) -> "hashlib._Hash":
        ids = "\0".join(self.client_ids).encode("utf-8", "surrogateescape")
        return hashlib.sha256(ids + self.sizes.tobytes())

    def fingerprint(self) -> str:
        """Tells populations apart. Where examples are read lazily, it samples a few clients."""
        digest = self._ids_and_sizes()
        for client in range(0, len(self), max(len(self) // 4, 1)):
            for array in self.examples(client):
                digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()


class ArrayPopulation(Population):
    """Clients that share two arrays. `rows` lists the first client's rows, then the second's…"""

    def __init__(
        self,
        x: np.ndarray | Windows,
        y: np.ndarray,
        client_ids: Sequence[str],
        sizes: Sequence[int] | np.ndarray,
        rows: np.ndarray | None = None,
    ) -> None:
        super().__init__(client_ids, sizes)
        has_numbers = np.ndim(y) >= 2 and np.asarray(y).dtype == np.float32
        self.x: Any = x if isinstance(x, Windows) else np.ascontiguousarray(x)
        self.y = np.ascontiguousarray(y, np.float32 if has_numbers else np.int32)
        self.rows = np.arange(len(x)) if rows is None else rows

    @classmethod
    def of_clients(cls, ids: Sequence[str], clients: Sequence[Examples]) -> "ArrayPopulation":
        x, y = (np.concatenate(arrays) for arrays in zip(*clients, strict=True))
        return cls(x, y, ids, [len(labels) for _, labels in clients])

    @classmethod
    def grouped(cls, x: np.ndarray, y: np.ndarray, owners: np.ndarray | None) -> "ArrayPopulation":
        """One client for each distinct owner, in sorted order; without owners, one for all."""
        if owners is None:
            return cls(x, y, ["all"], [len(x)])
        ids, codes, sizes = np.unique(owners, return_inverse=True, return_counts=True)
        return cls(x, y, [str(name) for name in ids], sizes, np.argsort(codes, kind="stable"))

    @classmethod
    def of_examples(cls, examples: datasets.Examples) -> "ArrayPopulation":
        owners = None if examples.owners is None else np.array(examples.owners, object)
        return cls.grouped(examples.x, examples.y, owners)

    def rows_of(self, client: int) -> np.ndarray:
        return self.rows[self.starts[client] : self.starts[client + 1]]

    def examples(self, client: int) -> Examples:
        rows = self.rows_of(client)
        return self.x.take(rows, axis=0), self.y[rows]

    def labels(self, client: int) -> np.ndarray:
        return self.y[self.rows_of(client)]

    def in_memory(self) -> "ArrayPopulation":
        return self

    def among(self, chosen: np.ndarray, keeps_all: bool = False) -> "ArrayPopulation":
        """Those of its `rows` that are `chosen`, and the clients that have any, or all."""
        sizes = np.bincount(self.owners[chosen], minlength=len(self))
        kept = (sizes > 0) | keeps_all
        ids = list(itertools.compress(self.client_ids, kept))
        return ArrayPopulation(self.x, self.y, ids, sizes[kept], self.rows[chosen])

    def fingerprint(self) -> str:
        digest = self._ids_and_sizes()
        x = (self.x.rows, self.x.starts) if isinstance(self.x, Windows) else (self.x,)
        for array in (*x, self.y, np.ascontiguousarray(self.rows, np.int64)):
            digest.update(array.reshape(-1).view(np.uint8).data)
        return digest.hexdigest()


class _Subset(Population):
    def __init__(self, whole: Population, clients: Sequence[int]) -> None:
        super().__init__([whole.client_ids[i] for i in clients], whole.sizes[list(clients)])
        self._whole, self._clients = whole, clients

    def examples(self, client: int) -> Examples:
        return self._whole.examples(self._clients[client])


class Split(NamedTuple):
    """How the test examples differ from those that train."""

    by: str = GIVEN
    question: str = "the test data that was given"
    """What a score on them is a score on."""
    column: str | None = None
    units: np.ndarray | None = None
    """Numbers the test examples, so that those that depend on each other have one number."""
    is_papers: bool = False
    """A public benchmark's best round is chosen and scored on its test set, as in the paper."""


@dataclasses.dataclass(frozen=True)
class FederatedData:
    """Training clients, and optionally test data, which may be split by client too."""

    train: Population
    test: Population | None
    spec: DataSpec
    has_client_ids: bool = True
    """False for data that a reader has not divided: `train` is then a single client."""
    config: DataConfig = dataclasses.field(default_factory=DataConfig)
    held_out: Sequence[HeldOut] = dataclasses.field(default=(), repr=False)
    split: Split = dataclasses.field(default=Split(), repr=False)
    validation: Population | None = None
    clues: Clues | None = dataclasses.field(default=None, repr=False)
    """Of a table's rows, so that under DP each client can hold its own out."""
    has_invented_clients: bool = False
    """Whether the data had no client ids, and nobody asked for the partition that made them."""

    def __post_init__(self) -> None:
        if not self.train.num_examples:
            raise FedAvgError("The data has no training examples.")
        if self.test is not None and not self.test.num_examples:
            object.__setattr__(self, "test", None)

    @functools.cached_property
    def fingerprint(self) -> str:
        parts = [part.fingerprint() for part in (self.train, self.test) if part is not None]
        return hashlib.sha256("".join(parts).encode()).hexdigest()
