"""The rearranged LSTM, against Keras's own."""

import numpy as np
import oracle
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from steps import keras_step, our_step
from support import flat, train

from tff_fedavg.core import graphs
from tff_fedavg.data import characters
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.examples import DataSpec

L = tf.keras.layers


class Doubled(L.LSTM):
    def call(self, sequences, initial_state=None, mask=None, training=False):
        return 2 * super().call(sequences, initial_state=initial_state, training=training)


def encoder_and_decoder(x):
    _, *states = L.LSTM(4, return_state=True)(x)
    return L.LSTM(4)(x, initial_state=states)


def shared(x):
    layer = L.LSTM(2, return_sequences=True, recurrent_regularizer="l2")
    return L.Flatten()(layer(layer(x)))


REARRANGED = {
    "stacked": lambda x: L.LSTM(3)(L.LSTM(5, return_sequences=True)(x)),
    "bidirectional": lambda x: L.Flatten()(L.Bidirectional(L.LSTM(3, return_sequences=True))(x)),
    "backwards": lambda x: L.LSTM(3, go_backwards=True)(x),
    "one_step": lambda x: L.LSTM(3)(x[:, :1]),
    "gathered": lambda x: L.Lambda(lambda h: tf.gather(h, 2, axis=1))(
        L.LSTM(3, return_sequences=True)(x)
    ),
    "shared": shared,
    "idle_columns": lambda x: L.LSTM(128)(L.LSTM(128, return_sequences=True)(x)),
}
LEFT_TO_KERAS = {
    "masked": lambda x: L.LSTM(3)(L.Masking()(x)),
    "relu": lambda x: L.LSTM(3, activation="relu")(x),
    "no_bias": lambda x: L.LSTM(3, use_bias=False)(x),
    "subclass": lambda x: Doubled(3)(x),
    "states": encoder_and_decoder,
}
SPEC = DataSpec((4, 2), 3)


def build(body):
    tf.keras.utils.set_random_seed(0)
    inputs = L.Input((4, 2))
    return tf.keras.Model(inputs, L.Dense(3)(body(inputs)))


def is_rearranged(keras_model):
    model = TaskModel(keras_model, SPEC)
    weights = list(map(tf.constant, keras_model.get_weights()))
    traced = graphs.trace(lambda: [model(weights, tf.ones([1, 4, 2]), training=True).logits], [])
    return any("_gradient_op_type" in op.node_def.attr for op in traced.graph.get_operations())


@pytest.mark.in_ci("stacked", "bidirectional", "shared", "masked", "subclass")
@pytest.mark.parametrize("name", [*REARRANGED, *LEFT_TO_KERAS])
def test_a_step_equals_keras(name):
    model = build((REARRANGED | LEFT_TO_KERAS)[name])
    x = np.random.default_rng(0).normal(0, 2, (5, 4, 2)).astype("f4")
    y = np.arange(5, dtype="i4") % 3
    x[0, 2:] = 0
    assert is_rearranged(model) == (name in REARRANGED)
    weights, loss = our_step(model, x, y)
    expected, expected_loss = keras_step(model, x, y)
    assert_allclose(weights, expected, atol=2e-7)
    assert loss == pytest.approx(expected_loss, 1e-5)


def test_a_round_on_padded_text_equals_fedavg_over_keras(tmp_path):
    roles = {"few": ["Ay."], "many": ["To be, or not to be. " * 9] * 2, "some": ["Words. " * 13]}
    tf.keras.utils.set_random_seed(0)
    embedding = L.Embedding(100, 4, tf.keras.initializers.RandomNormal(stddev=1.0))
    model = tf.keras.Sequential(
        [L.Input((80,)), embedding, L.LSTM(8, return_sequences=True), L.Dense(100)]
    )
    start, updated, sizes = model.get_weights(), [], []
    for name, lines in roles.items():
        x, y = characters.sequences(lines)
        model.set_weights(start)
        for epoch in range(2):
            rows = oracle.order(0, 1, name, epoch, len(y))
            for first in range(0, len(y), 2):
                batch = rows[first : first + 2]
                keras_step(model, x[batch].astype("f4"), y[batch], rate=1.47)
        updated.append(flat(model.get_weights()))
        sizes.append(len(y))

    model.set_weights(start)
    data = characters.from_lines(roles, {})
    train(data, model, tmp_path, local_epochs=2, batch_size=2, learning_rate=1.47)
    assert sizes == [1, 5, 2]
    assert_allclose(flat(model.get_weights()), np.average(updated, 0, sizes), atol=1e-6)


def test_dropout_is_that_of_the_unrolled_layer():
    model = TaskModel(build(L.LSTM(3, dropout=0.5)), SPEC)
    weights = list(map(tf.constant, model.keras_model.get_weights()))

    def logits(**options):
        return graphs.trace(lambda: [model(weights, tf.ones([5, 4, 2]), **options).logits], [])()[0]

    assert is_rearranged(model.keras_model)
    assert_allclose(logits(training=True), logits(training=True, mask=tf.ones(5)), atol=1e-6)
    assert np.abs(logits(training=True) - logits(training=False)).max() > 0.01
