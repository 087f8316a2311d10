"""ClientUpdate(k, w) of McMahan et al. (2017), Algorithm 1, in plain TensorFlow.

    for each local epoch from 1 to E:
        for each batch b of the client's examples:
            w ← w − η∇loss(w; b)
    return w to the server

`__call__` is that loop. A GPU and a device run their own loops around the same `begin`, `train`
and `finish`, which the export turns into a bundle's signatures.
"""

import dataclasses

import tensorflow as tf

from tff_fedavg.algorithm.client_steps import ClientState, ClientSteps
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.core.noise import Noise
from tff_fedavg.tasks.gradients import Batch

Tensors = list[tf.Tensor]


@dataclasses.dataclass(frozen=True)
class ClientUpdate(ClientSteps):
    takes_bytes: bool = False
    """Whether `x` comes as uint8. Scaling a batch at a time keeps the floats in the cache."""

    def __call__(
        self,
        server_weights: tf.Tensor,
        learning_rate: tf.Tensor,
        x: tf.Tensor,
        y: tf.Tensor,
        order: tf.Tensor,
        noise_key: tf.Tensor,
        *exchanged: tf.Tensor,
    ) -> Tensors:
        """Returns the change in the weights, n_k, the mean loss, and what `finish` gives.

        `order` has a row for each of the E epochs: a permutation of the n_k examples.
        """
        start = self.model.layout.split(server_weights)
        epochs, examples = tf.unstack(tf.shape(order))
        batches = self._batches(order)
        steps = batches.size()

        def train_on_batch(step: tf.Tensor, state: ClientState, loss_sum: tf.Tensor) -> tuple:
            rows = batches.read(step)
            features = tf.gather(x, rows)
            if self.takes_bytes:
                features = tf.cast(features, tf.float32) / 255
            batch = Batch(features, tf.gather(y, rows))
            state, loss = self.train(state, start, batch, Noise(noise_key, step), learning_rate)
            return step + 1, state, loss_sum + loss * tf.cast(tf.size(rows), tf.float32)

        _, state, loss_sum = tf.while_loop(
            lambda step, *_: step < steps,
            train_on_batch,
            (0, self.begin(start, *exchanged), 0.0),
            parallel_iterations=1,
        )
        state = self.settled(state)
        change = self.model.layout.join(self.shared(state.weights, start)) - server_weights
        mean_loss = tf.math.divide_no_nan(loss_sum, tf.cast(epochs * examples, tf.float32))
        return [change, examples, mean_loss, *self.finish(state, learning_rate)]

    def settled(self, state: ClientState) -> ClientState:
        """For a subclass that puts off some of its steps' work."""
        return state

    def _batches(self, order: tf.Tensor) -> tf.TensorArray:
        """The rows of each step. An epoch's last batch may be short."""
        epochs, examples = tf.unstack(tf.shape(order))
        size = self.batch_size or tf.maximum(examples, 1)
        sizes = tf.tile(tf.minimum(examples - tf.range(0, examples, size), size), [epochs])
        batches = tf.TensorArray(tf.int32, tf.size(sizes), infer_shape=False, element_shape=[None])
        return batches.split(tf.reshape(order, [-1]), sizes)

    def data_specs(self, epochs: int) -> list[tf.TensorSpec]:
        """Of the client's own inputs: `x`, `y`, `order` and `noise_key`."""
        schedule = [tf.TensorSpec([epochs, None], tf.int32), tf.TensorSpec([], tf.int32)]
        x, y = self.model.example_specs(None)
        return [tf.TensorSpec(x.shape, tf.uint8, x.name) if self.takes_bytes else x, y, *schedule]

    def trace(self, epochs: int) -> GraphFunction:
        specs = [
            tf.TensorSpec([self.model.layout.size]),
            tf.TensorSpec([]),
            *self.data_specs(epochs),
        ]
        if sizes := self.exchange.sizes:
            specs += [tf.TensorSpec([sizes.broadcast]), tf.TensorSpec([sizes.kept])]
        return GraphFunction.trace(self, specs)
