"""The steps of ClientUpdate, written once for the simulator, the GPU and the export.

`fedavg.client_update` loops over `begin`, `train` and `finish`. A GPU and a device run their own
loops around the same three, which the export turns into a bundle's signatures.
"""

import dataclasses
import functools
from typing import NamedTuple

import tensorflow as tf

from tff_fedavg.algorithm import fedavg
from tff_fedavg.algorithm.algorithm_state import Exchange
from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.core.noise import Noise
from tff_fedavg.core.packing import as_tensors
from tff_fedavg.optimizers.optimizer import Optimizer, State, Tensors
from tff_fedavg.optimizers.sgd import Sgd
from tff_fedavg.tasks.gradients import Batch, chunked_gradient, gradient
from tff_fedavg.tasks.task_model import TaskModel


class ClientState(NamedTuple):
    weights: Tensors
    optimizer: State
    algorithm: State


@dataclasses.dataclass(frozen=True)
class _Windows:
    """A batch's windows, of which only a chunk at a time is made."""

    rows: tf.Tensor
    starts: tf.Tensor
    length: int

    def __getitem__(self, chunk: slice) -> tf.Tensor:
        return tf.gather(self.rows, self.starts[chunk][:, None] + tf.range(self.length))


@dataclasses.dataclass(frozen=True)
class ClientUpdate:
    model: TaskModel
    batch_size: int | None
    """B, or None for the whole local set."""
    proximal_mu: float = 0.0
    """FedProx (Li et al., 2020) adds μ/2·‖w − w_server‖² to the loss."""
    chunk_size: int | None = None
    """A larger batch has its gradient added up this many examples at a time, to bound memory."""
    optimizer: Optimizer = dataclasses.field(default_factory=Sgd)
    algorithm: ClientAlgorithm = dataclasses.field(default_factory=ClientAlgorithm)
    local: tuple[int, ...] = ()
    """Indices of the weights that never leave a client, as in FedPer and FedBN."""
    takes_bytes: bool = False
    """Whether `x` comes as uint8. Scaling a batch at a time keeps the floats in the cache."""
    takes_rows: bool = False
    """Whether `x` comes as a series's rows, with each example at its window's first row."""
    steps: int | None = None
    """If given, training ends after so many batches, and `order` has epochs enough for them."""

    def __call__(self, *inputs: tf.Tensor) -> Tensors:
        return fedavg.client_update(self, *inputs)

    @property
    def is_plain(self) -> bool:
        """Whether a step is SGD's."""
        return type(self.optimizer) is Sgd and type(self.algorithm) is ClientAlgorithm

    @functools.cached_property
    def exchange(self) -> Exchange:
        return Exchange(self.algorithm, self.model, self.local)

    def begin(
        self, weights: Tensors, broadcast: tf.Tensor | None = None, kept: tf.Tensor | None = None
    ) -> ClientState:
        weights = self.exchange.with_local(weights, kept)
        trainable = self.model.trainable_of(weights)
        slots = as_tensors(self.optimizer.init(trainable), type(self.optimizer).__name__)
        return ClientState(weights, slots, self.exchange.begin(trainable, broadcast, kept))

    def train(
        self, state: ClientState, start: Tensors, batch: Batch, noise: Noise, rate: tf.Tensor
    ) -> tuple[ClientState, tf.Tensor]:
        """One batch's step, and its loss. `start` holds the server's weights."""
        model, chunk = self.model, self.chunk_size
        # Plain SGD scales by −η before back-propagation, which saves a pass over every weight.
        scale = -rate if self.is_plain else 1.0
        gradient_of = functools.partial(chunked_gradient, chunk_size=chunk) if chunk else gradient
        slopes, loss, moved = gradient_of(model, state.weights, batch, noise, scale=scale)
        if self.proximal_mu:
            pull = scale * self.proximal_mu
            pairs = zip(model.trainable, slopes, strict=True)
            shared = self.shared(state.weights, start)
            slopes = [slope + pull * (shared[i] - start[i]) for i, slope in pairs]
        if self.is_plain:
            return state._replace(weights=model.stepped(moved, slopes)), loss
        return self.descend(state._replace(weights=moved), slopes, rate), loss

    def descend(self, state: ClientState, gradients: Tensors, rate: tf.Tensor) -> ClientState:
        trainable = self.model.trainable_of(state.weights)
        gradients, own = self.algorithm.step(gradients, state.algorithm, trainable)
        steps, slots = self.optimizer.update(list(gradients), state.optimizer, trainable, rate)
        return ClientState(self.model.stepped(state.weights, steps), slots, own)

    def finish(self, state: ClientState, rate: tf.Tensor, examples: tf.Tensor) -> Tensors:
        return self.exchange.finish(state.algorithm, state.weights, rate, examples)

    def shared(self, weights: Tensors, start: Tensors) -> Tensors:
        """What the server may learn: the local layers look unchanged."""
        return [start[i] if i in self.local else weight for i, weight in enumerate(weights)]

    def settled(self, state: ClientState) -> ClientState:
        """For a subclass that puts off some of its steps' work."""
        return state

    def batches(self, order: tf.Tensor) -> tuple[tf.TensorArray, tf.Tensor]:
        """The rows of each step, and how many in all. An epoch's last batch may be short."""
        epochs, examples = tf.unstack(tf.shape(order))
        size = self.batch_size or tf.maximum(examples, 1)
        sizes = tf.tile(tf.minimum(examples - tf.range(0, examples, size), size), [epochs])
        rows = tf.reshape(order, [-1])
        if self.steps:
            rows = rows[: tf.reduce_sum(sizes := sizes[: self.steps])]
        batches = tf.TensorArray(tf.int32, tf.size(sizes), infer_shape=False, element_shape=[None])
        return batches.split(rows, sizes), tf.size(rows)

    def batch(self, x: tf.Tensor, y: tf.Tensor, rows: tf.Tensor) -> Batch:
        if self.takes_rows:
            windows = _Windows(x, rows, self.model.spec.input_shape[0])
            return Batch(windows if self.chunk_size else windows[:], tf.gather(y, rows))
        features = tf.gather(x, rows)
        if self.takes_bytes:
            features = tf.cast(features, tf.float32) / 255
        return Batch(features, tf.gather(y, rows))

    def data_specs(self, epochs: int) -> list[tf.TensorSpec]:
        """Of the client's own inputs: `x`, `y`, `order` and `noise_key`."""
        order = tf.TensorSpec([None if self.steps else epochs, None], tf.int32)
        schedule, (x, y) = [order, tf.TensorSpec([], tf.int32)], self.model.example_specs(None)
        if self.takes_rows:
            x = tf.TensorSpec([None, x.shape[-1]], name=x.name)
        return [tf.TensorSpec(x.shape, tf.uint8, x.name) if self.takes_bytes else x, y, *schedule]

    def trace(self, epochs: int) -> GraphFunction:
        weights, rate = tf.TensorSpec([self.model.layout.size]), tf.TensorSpec([])
        specs = [weights, rate, *self.data_specs(epochs), *self.exchange.specs]
        return GraphFunction.trace(self, specs)
