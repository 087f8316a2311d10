"""The server's optimiser for tables: Adam on the clients' mean gradient, with L2 and proximal L1.

The penalties follow from the number of rows, and for a regression from the error that is left, so
that nothing needs tuning. docs/tables.md gives the rule.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.optimizers.optimizer import Optimizer, RoundTotals, State, Tensors
from tff_fedavg.tasks import forecasting

ROUNDS = 300
LINEAR, WORDS, SELECTING, OUTPUT = "linear_path", "words", "selecting", "network_output"
"""How the names of layers with penalties of their own begin."""
_BETA, _EPSILON = 0.9, 1e-6
_WARM_UP, _L1_WARM_UP, _LEAST_RATE = 10, 30, 0.02
_ROWS_FOR_L1 = 500


class _Penalties(NamedTuple):
    """Each is divided by the number of rows."""

    linear: float
    words: float
    network: float
    l1: float
    growth: float = 0.0
    """The network's L2 is multiplied by the number of rows to this power."""


_OF_CLASSES, _OF_NUMBERS = _Penalties(1, 0.2, 4, 3.5), _Penalties(4, 2, 30, 3)


def _penalties_of(model: PureModel, has_own_units: bool) -> _Penalties:
    is_regression = model.spec.targets == "numbers"
    usual = _OF_NUMBERS if is_regression else _OF_CLASSES
    linear = next((layer for layer in model.layers if layer.name == LINEAR), None)
    if model.spec.horizon is None or linear is None:
        return usual
    # The pull of noise on a network grows as the root of inputs times rows. With a weaker penalty
    # than that, it learns a noisy series's windows by heart.
    root = math.sqrt(linear.kernel.shape[0])
    if has_own_units:
        return usual._replace(linear=100, network=root, growth=0.5)
    return usual._replace(network=root / (2 if is_regression else 8), growth=0.5)


class ProximalAdam(Optimizer):
    def __init__(self, model: PureModel, is_alone: bool = False) -> None:
        """Unless one client trains `alone`, a round's examples may be a sample of the table's."""
        spec, table = model.spec, model.spec.preprocessing or {}
        self._is_regression = spec.targets == "numbers"
        self._scale = spec.target_scale and float(np.mean(np.square(spec.target_scale)))
        self._least_rows = 1.0 if is_alone else table.get("fitted_rows", 1) / math.sqrt(2)
        self._design_effect = table.get("design_effect", 1.0)
        has_own_units = forecasting.has_own_units(model)
        if has_own_units:  # Its clients' loss is in each window's own unit.
            self._scale = 1.0
        usual = _penalties_of(model, has_own_units)
        # The loss of several targets or labels is their mean.
        outputs = 1 if spec.targets in ("classes", "survival") else spec.num_classes
        names = {id(w): layer.name for layer in model.layers for w in layer.weights}
        rows = []
        for variable in model.variables:
            name, is_kernel = names.get(id(variable), ""), len(variable.shape) > 1
            l2 = {LINEAR: usual.linear, WORDS: usual.words}.get(name.rstrip("_0123456789"))
            l1 = usual.l1 * (name == SELECTING)
            penalties = np.array([l2 or usual.network, l1]) * is_kernel / outputs
            growth = usual.growth * (l2 is None)
            rows.append([*penalties, growth, l2 is not None or name == OUTPUT])
        each = np.repeat(np.array(rows, np.float32), model.layout.sizes, 0)
        self._l2, self._l1, self._growth, self._is_last = each.T

    def init(self, weights: Tensors) -> State:
        zeros = tf.zeros_like(weights[0])
        return {"m": zeros, "v": zeros, "steps": tf.zeros(()), "first_loss": tf.zeros(())}

    def update(
        self, gradients: Tensors, state: State, weights: Tensors, rate: tf.Tensor
    ) -> tuple[Tensors, State]:
        return self.after_round(gradients, state, weights, rate, None)

    def after_round(
        self,
        gradients: Tensors,
        state: State,
        weights: Tensors,
        rate: tf.Tensor,
        totals: RoundTotals | None,
    ) -> tuple[Tensors, State]:
        steps, first_loss = state["steps"] + 1, state["first_loss"]
        (gradient,), (weight,), size, l1 = gradients, weights, 1.0, 0.0
        if totals:
            rows = tf.maximum(totals.examples, self._least_rows) / self._design_effect
            strength = 1 / tf.maximum(rows, 1.0)
            first_loss = tf.where(first_loss > 0, first_loss, totals.mean_loss)
            if self._is_regression:
                variance = self._scale or tf.maximum(first_loss, 1e-12)
                strength *= tf.minimum(totals.mean_loss / variance, 1.0) ** 0.75
                if not self._scale:  # It works on the model as if the targets had unit size.
                    size = 1 + self._is_last * (tf.sqrt(variance) - 1)
                    gradient, weight = gradient * size / variance, weight / size
            growth = rows**self._growth if self._growth.any() else 1.0
            gradient += strength * growth * self._l2 * weight
            # At full strength from the start, it would zero the layer before that could learn.
            l1 = strength * tf.minimum(steps / _L1_WARM_UP, 1.0) ** 2 * self._l1
            l1 *= (rows / _ROWS_FOR_L1) ** 0.25
        m = state["m"] + (1 - _BETA) * (gradient - state["m"])
        v = state["v"] + (1 - _BETA) * (tf.square(gradient) - state["v"])
        cosine = (1 + tf.cos(math.pi * tf.minimum(steps / ROUNDS, 1.0))) / 2
        rate *= tf.minimum(steps / _WARM_UP, 1.0) * tf.maximum(cosine, _LEAST_RATE)
        mass = 1 - _BETA**steps
        each_rate = rate / (tf.sqrt(v / mass) + _EPSILON)
        moved = weight - each_rate * m / mass
        shrunk = tf.sign(moved) * tf.nn.relu(tf.abs(moved) - each_rate * l1)
        state = {"m": m, "v": v, "steps": steps, "first_loss": first_loss}
        return [shrunk * size - weights[0]], state
