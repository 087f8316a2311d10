"""The server's model on the test data, overall and client by client."""

import functools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.data.population import ArrayPopulation, Population, Split
from tff_fedavg.run_folder.metrics import HALVES
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.threads import OrderedPool
from tff_fedavg.tasks.gradients import Batch
from tff_fedavg.tasks.sums import baseline_of, metric_sums, metrics_of
from tff_fedavg.tasks.task import Sums, Task
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.examples import as_features
from tflite_client.wire import metric_reports

_NOTHING: Mapping[str, Any] = types.MappingProxyType({})
_CHUNK_SIZE, _ADAPTED_CHUNK_SIZE = 250, 16
_MEMORY_LIMIT = 512 * 2**20
WeightsOf = Callable[[str], np.ndarray]
"""From a client's id to the weights that it is scored under."""


class Evaluation(NamedTuple):
    loss: float
    accuracy: float | None
    client_accuracies: np.ndarray
    """One for each client that has test labels."""
    metrics: Mapping[str, float | None] = _NOTHING
    """All of the task's. One that is not finite is None."""
    baseline: Mapping[str, float | None] = _NOTHING
    """Those of the best constant prediction."""
    sums: Sums = _NOTHING
    products: np.ndarray | None = None
    """For intervals: those of each independent unit's `metric_reports.STATISTICS`, added up."""
    parts: Mapping[str, Mapping[str, float | None]] = _NOTHING
    """The metrics on each of `HALVES`, or on `VALIDATION`."""
    split: Split = Split()
    clients: Mapping[str, "Evaluation"] = _NOTHING
    """Those of devices that sent theirs in the clear. Of their `sums` only the count is kept."""

    @property
    def values(self) -> dict[str, float | None]:
        return {**self.metrics, "loss": self.loss}


class Piece(NamedTuple):
    """Test examples that were scored together, by their places in the test data."""

    places: np.ndarray
    sums: Sums
    statistics: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, rows: Sums, whole: Sums) -> "Piece":
        sums = {name: value.sum(0, np.float64) for name, value in rows.items()}
        sums |= {name: np.asarray(value, np.float64) for name, value in whole.items()}
        return cls(places, sums, metric_reports.statistics(rows))


def added(first: Sums, second: Sums) -> Sums:
    return {name: first.get(name, 0) + value for name, value in second.items()} or first


def evaluation_of(task: Task, sums: Sums, accuracies: Iterable[float] = ()) -> Evaluation:
    sums = {**sums, "count": sums["count"] or np.ones(())}
    metrics, loss = metrics_of(task, sums), float(sums["loss"] / sums["count"])
    spread, baseline = np.array(list(accuracies)), baseline_of(task, sums)
    return Evaluation(loss, metrics.get("accuracy"), spread, metrics, baseline, sums)


def in_halves(task: Task, total: Sums, first: Sums) -> dict[str, Mapping[str, float | None]]:
    if not (first and 0 < first["count"] < total["count"]):
        return {}
    with np.errstate(invalid="ignore"):  # A run that diverged is told so in words.
        halves = first, {name: value - first[name] for name, value in total.items()}
    return {name: evaluation_of(task, one).values for name, one in zip(HALVES, halves, strict=True)}


def products_of(statistics: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """`units` numbers the rows, so that those that depend on each other have one number."""
    if units is not None:
        codes = np.unique(units, return_inverse=True)[1]
        statistics = np.stack([np.bincount(codes, column) for column in statistics.T], 1)
        statistics[:, 0] = 1
    statistics = statistics[statistics[:, 1] > 0]
    with np.errstate(all="ignore"):
        return np.einsum("ui,uj->ij", statistics, statistics)


class Evaluator:
    def __init__(
        self,
        model: TaskModel,
        test: Population,
        cores: int,
        on_gpu: bool = False,
        split: Split | None = None,
    ) -> None:
        """With the `split` that gave the test data, it also scores two independent halves."""

        def score(weights: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> list[tf.Tensor]:
            rows, whole = metric_sums(model, model.layout.split(weights), Batch(x, y))
            self._names = list(rows), list(whole)
            self.has_accuracy = "correct" in rows and rows["correct"].shape.rank == 1
            return [*rows.values(), *whole.values()]

        specs = [tf.TensorSpec([model.layout.size]), *model.example_specs(None)]
        self._score = GraphRunner(GraphFunction.trace(score, specs), on_gpu=on_gpu, fuse=True)
        fits = test.num_examples * 4 * np.prod(model.spec.input_shape) <= _MEMORY_LIMIT
        self.model, self.test = model, test.in_memory() if fits else test
        self._pool, self.split = OrderedPool(cores), split or Split()
        self._is_first = np.zeros(test.num_examples, bool)
        if split and not split.is_papers:
            units = np.arange(test.num_examples) if split.units is None else split.units
            distinct, codes = np.unique(units, return_inverse=True)
            self._is_first = np.random.RandomState(0).permutation(len(distinct))[codes] % 2 == 0

    def _chunks(self, places: np.ndarray, apart: bool) -> Iterator[np.ndarray]:
        """`apart` keeps the halves so. That would change a loss that mixes a batch's rows."""
        is_first = self._is_first[places] & (apart or self.model.task.is_separable)
        is_adapted = (self.model.spec.encoder or {}).get("lora_rank")
        size = _ADAPTED_CHUNK_SIZE if is_adapted else _CHUNK_SIZE
        for half in (places[is_first], places[~is_first]):
            yield from (half[at : at + size] for at in range(0, len(half), size))

    def _piece(
        self, weights: np.ndarray, places: np.ndarray, x: np.ndarray, y: np.ndarray
    ) -> Piece:
        (of_rows, of_whole), values = self._names, self._score(weights, as_features(x), y)
        rows = dict(zip(of_rows, values, strict=False))
        return Piece.of(places, rows, dict(zip(of_whole, values[len(rows) :], strict=True)))

    def pieces_by_client(
        self, weights_of: WeightsOf, apart: bool = False
    ) -> Iterator[tuple[int, list[Piece]]]:
        """Each test client that has examples, scored under its own weights."""

        def score(client: int) -> tuple[int, list[Piece]]:
            weights, (x, y) = weights_of(self.test.client_ids[client]), self.test.examples(client)
            start = self.test.starts[client]
            chunks = self._chunks(np.arange(start, start + len(y)), apart)
            return client, [self._piece(weights, c, x[c - start], y[c - start]) for c in chunks]

        return self._pool.map(score, np.flatnonzero(self.test.sizes).tolist())

    def _own_pieces(self, weights_of: WeightsOf, apart: bool) -> Iterator[Piece]:
        return (piece for _, own in self.pieces_by_client(weights_of, apart) for piece in own)

    def _pieces(self, weights: np.ndarray, apart: bool) -> Iterator[Piece]:
        if not isinstance(test := self.test, ArrayPopulation):
            return self._own_pieces(lambda _: weights, apart)

        def score(places: np.ndarray) -> Piece:
            rows = test.rows[places]
            return self._piece(weights, places, test.x.take(rows, axis=0), test.y[rows])

        return self._pool.map(score, self._chunks(np.arange(test.num_examples), apart))

    def of_pieces(self, pieces: Iterable[Piece]) -> Evaluation:
        total: Sums = {}
        first: Sums = {}
        statistics = np.zeros((self.test.num_examples, len(metric_reports.STATISTICS)))
        for piece in pieces:
            total, statistics[piece.places] = added(total, piece.sums), piece.statistics
            first = added(first, piece.sums) if self._is_first[piece.places[0]] else first
        evaluation = self.of_sums(total)._replace(
            products=products_of(statistics, self.split.units),
            parts=in_halves(self.model.task, total, first),
            split=self.split,
        )
        if evaluation.accuracy is None or not self.has_accuracy:
            return evaluation
        owners = self.test.owners
        counted, correct = (np.bincount(owners, statistics[:, place]) for place in (1, 3))
        return evaluation._replace(client_accuracies=correct[counted > 0] / counted[counted > 0])

    def sample(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Test examples at random. Where there are fewer, they come about equally often."""
        places = np.sort(np.resize(random.permutation(self.test.num_examples), count))
        owners, parts = np.searchsorted(self.test.starts, places, "right") - 1, []
        for client in np.unique(owners).tolist():
            x, y = self.test.examples(client)
            own = places[owners == client] - self.test.starts[client]
            parts.append((as_features(x[own]), y[own]))
        return np.concatenate([x for x, _ in parts]), np.concatenate([y for _, y in parts])

    def loss(self, weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> float:
        """Summed over any examples."""
        chunks = np.array_split(np.arange(len(y)), -(-len(y) // _CHUNK_SIZE))
        return sum(float(self._piece(weights, c, x[c], y[c]).sums["loss"]) for c in chunks)

    def __call__(self, weights: np.ndarray) -> Evaluation:
        return self._of(functools.partial(self._pieces, weights))

    def _of(self, pieces: Callable[[bool], Iterable[Piece]]) -> Evaluation:
        """`pieces` is told whether to keep the halves apart."""
        found = self.of_pieces(pieces(False))
        if self.model.task.is_separable or not self._is_first.any():
            return found
        return found._replace(parts=self.of_pieces(pieces(True)).parts)

    def own_weights(self, weights: np.ndarray, number: int) -> WeightsOf:
        """Each client's, given the server's after round `number`."""
        return lambda _: weights

    def after_round(self, weights: np.ndarray, number: int) -> Evaluation:
        return self(weights)

    def by_client(self, weights_of: WeightsOf) -> Iterator[tuple[int, Sums]]:
        """Each test client that has examples, and its sums under its own weights."""
        for client, pieces in self.pieces_by_client(weights_of):
            yield client, functools.reduce(added, (piece.sums for piece in pieces))

    def of_sums(self, sums: Sums) -> Evaluation:
        return evaluation_of(self.model.task, sums)

    def close(self) -> None:
        self._pool.close()
