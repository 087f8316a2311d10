"""Gradient clipping and weight decay around any optimiser, as in Keras."""

import dataclasses

import tensorflow as tf

from tff_fedavg.optimizers.optimizer import Optimizer, State, Tensors


@dataclasses.dataclass(frozen=True)
class ClipAndDecay(Optimizer):
    inner: Optimizer
    clip: float | None
    """The largest L2 norm of all gradients together."""
    decay: float
    """Decoupled from the gradient (Loshchilov and Hutter, 2019): w ← w − ηλw."""

    def init(self, weights: Tensors) -> State:
        return self.inner.init(weights)

    def update(
        self, gradients: Tensors, state: State, weights: Tensors, rate: tf.Tensor
    ) -> tuple[Tensors, State]:
        if self.clip:
            norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients]))
            gradients = [g * (self.clip / tf.maximum(norm, self.clip)) for g in gradients]
        steps, state = self.inner.update(gradients, state, weights, rate)
        if self.decay:
            steps = [s - rate * self.decay * w for s, w in zip(steps, weights, strict=True)]
        return steps, state
