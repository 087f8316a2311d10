"""An algorithm's broadcast, upload and kept state, as the vectors that travel and are stored."""

from collections.abc import Sequence

import tensorflow as tf

from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
from tff_fedavg.core import graphs
from tff_fedavg.core.packing import Packing, as_tensors
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.optimizers.optimizer import State, Tensors
from tflite_client.bundle import ExchangeSizes


class Exchange:
    """`local` indexes the weights that a client keeps too, after the algorithm's own state."""

    def __init__(
        self, algorithm: ClientAlgorithm, model: PureModel, local: Sequence[int] = ()
    ) -> None:
        self._algorithm, self._model, self.local = algorithm, model, local
        self._local_sizes = [model.layout.sizes[index] for index in local]
        specs = [tf.TensorSpec(model.layout.shapes[index]) for index in model.trainable]
        graphs.trace(self._find_forms, specs)
        is_empty = self._broadcast.is_empty and self._upload.is_empty and self._kept.is_empty
        # Kept state starts with a 1, so that zeros can stand for a client's first round.
        self._local_start = 1 + self._kept.size
        kept = self._local_start + sum(self._local_sizes)
        sizes = ExchangeSizes(self._broadcast.size, self._upload.size, kept)
        self.sizes = None if is_empty and not local else sizes
        self.specs = [tf.TensorSpec([n]) for n in (sizes.broadcast, kept)] if self.sizes else []
        """Of what a client begins with beside the weights: the broadcast, and its kept state."""
        self.uploads, self.has_own_state = not self._upload.is_empty, not is_empty
        self.needs_examples = type(algorithm).finish_weighted is not ClientAlgorithm.finish_weighted

    def with_local(self, weights: Tensors, kept: tf.Tensor | None) -> Tensors:
        """The weights with a client's own layers, if it has taken part before."""
        weights = list(weights)
        if self.local and kept is not None:
            parts = tf.split(kept[self._local_start :], self._local_sizes)
            for index, part in zip(self.local, parts, strict=True):
                own = tf.where(kept[:1] > 0, part, tf.reshape(weights[index], [-1]))
                weights[index] = tf.reshape(own, weights[index].shape)
        return weights

    def _checked(self, state: State) -> State:
        return as_tensors(state, type(self._algorithm).__name__)

    def _find_forms(self, *tensors: tf.Tensor) -> Tensors:
        algorithm, weights = self._algorithm, list(tensors)
        broadcast = self._checked(algorithm.initial_broadcast(weights))
        kept = self._checked(algorithm.initial_kept(weights))
        state = self._checked(algorithm.begin(weights, broadcast, kept))
        one = tf.constant(1.0)
        upload, new_kept = self._checked(algorithm.finish_weighted(state, weights, one, one))
        tf.nest.assert_same_structure(kept, new_kept)
        self._broadcast, self._upload, self._kept = map(Packing, (broadcast, upload, kept))
        return []

    def initial_broadcast(self, flat_weights: tf.Tensor) -> tf.Tensor:
        weights = self._model.trainable_of(self._model.layout.split(flat_weights))
        return self._broadcast.pack(self._algorithm.initial_broadcast(weights))

    def begin(self, weights: Tensors, broadcast: tf.Tensor | None, kept: tf.Tensor | None) -> State:
        algorithm = self._algorithm
        received, own = algorithm.initial_broadcast(weights), algorithm.initial_kept(weights)
        if broadcast is not None and kept is not None:
            received = self._broadcast.unpack(broadcast)
            stored = kept[1 : self._local_start]
            own = self._kept.unpack(tf.where(kept[:1] > 0, stored, self._kept.pack(own)))
        return self._checked(algorithm.begin(weights, received, own))

    def finish(
        self, state: State, weights: Tensors, rate: tf.Tensor, examples: tf.Tensor
    ) -> Tensors:
        """The upload and the kept state, or nothing if the algorithm exchanges nothing."""
        if self.sizes is None:
            return []
        trainable, examples = self._model.trainable_of(weights), tf.cast(examples, tf.float32)
        upload, kept = self._algorithm.finish_weighted(state, trainable, rate, examples)
        local = [tf.reshape(weights[index], [-1]) for index in self.local]
        return [self._upload.pack(upload), tf.concat([[1.0], self._kept.pack(kept), *local], 0)]

    def next_broadcast(self, broadcast: tf.Tensor, uploads: tf.Tensor) -> tf.Tensor:
        named = self._broadcast.unpack(broadcast), self._upload.unpack(uploads)
        return self._broadcast.pack(self._algorithm.next_broadcast(*named))
