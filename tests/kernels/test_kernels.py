"""The CPU's faster forms compute what Keras does."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from support import flat, small_mlp, train

import tff_fedavg as fedavg
from tff_fedavg.core.graphs import GraphFunction, all_nodes
from tff_fedavg.kernels import fourier, rules
from tff_fedavg.kernels.geometry import Geometry
from tff_fedavg.models.loading import seeded
from tff_fedavg.runtimes import sessions

layers = tf.keras.layers


@pytest.mark.parametrize(
    ("image", "taps", "padding", "rows"),
    [
        ((14, 14), (5, 5), "SAME", 4),
        ((9, 12), (6, 5), "SAME", 10**6),
        ((13, 10), (5, 7), "VALID", 10**6),
        ((3, 4), (7, 6), "SAME", 1),
    ],
)
def test_a_fourier_convolution_and_its_gradients_are_the_direct_ones(
    image, taps, padding, rows, monkeypatch
):
    monkeypatch.setattr(fourier, "_CACHED_FLOATS", 2**13)
    r = np.random.default_rng(0)
    x, kernel = r.normal(size=(7, *image, 3)), r.normal(size=(*taps, 3, 4))
    x[0], x[1, 2:] = 0, 0

    def both(x, kernel):
        direct = tf.nn.conv2d(x, kernel, 1, padding)
        for y in (direct, fourier.convolve(x, kernel, Geometry.of(direct.op), rows)):
            yield from (y, *tf.gradients(y, [x, kernel], tf.cos(direct)))

    specs = [tf.TensorSpec([None, *image, 3]), tf.TensorSpec(kernel.shape)]
    found = sessions.GraphRunner(GraphFunction.trace(both, specs))(*map(np.float32, (x, kernel)))
    for expected, ours in zip(found[:3], found[3:], strict=True):
        assert_allclose(ours, expected, atol=2e-6 * abs(expected).max())
    assert_allclose(found[3] == 0, found[0] == 0)


@pytest.mark.parametrize(
    ("image", "taps", "padding"),
    [
        ((2, 2), (3, 3), "SAME"),
        ((4, 3), (2, 3), "VALID"),
        ((1, 4), (4, 2), "SAME"),
        ((3, 4), (1, 1), "SAME"),
    ],
)
def test_a_tiny_image_is_convolved_by_one_product(image, taps, padding):
    def both(x, kernel):
        direct = tf.nn.conv2d(x, kernel, 1, padding)
        for y in (direct, rules.for_batches_of(7)["Conv2D"](direct.op, x, kernel)):
            yield from (y, *tf.gradients(y, [x, kernel], tf.cos(direct)))

    r, shapes = np.random.default_rng(0), [(7, *image, 3), (*taps, 3, 4)]
    specs = [tf.TensorSpec([None, *image, 3]), tf.TensorSpec(shapes[1])]
    run = sessions.GraphRunner(GraphFunction.trace(both, specs))
    found = run(*(r.standard_normal(shape, np.float32) for shape in shapes))
    for expected, ours in zip(found[:3], found[3:], strict=True):
        assert_allclose(ours, expected, atol=2e-6 * abs(expected).max())


def plain(inputs):
    x = layers.MaxPool2D(2)(layers.Conv2D(32, 3, padding="same", activation="relu")(inputs))
    x = layers.MaxPool2D(3, 2, "same")(layers.Conv2D(32, 5, padding="same", activation="relu")(x))
    return layers.Dense(1024, "relu")(layers.Flatten()(x))


def tangled(inputs):
    """Layers used twice, a skip past a pool, a penalty, a frozen layer, and kinds left alone."""
    first = layers.Conv2D(32, 5, 2, "same", activation="relu", use_bias=False)(inputs)
    twice = layers.Conv2D(32, 5, padding="same", activation="relu")
    x = twice(twice(first))
    x = layers.MaxPool2D(2)(x) + layers.AveragePooling2D(2)(x)
    x = layers.Dense(720, "tanh", trainable=False)(layers.Flatten()(x))
    wide = layers.Dense(720, "tanh")
    return layers.Dense(720, kernel_regularizer=tf.keras.regularizers.L2(0.1))(wide(wide(x)))


def only_dense(inputs):
    """Only the first two kernels can have their steps put off."""
    x = layers.Dense(256, "tanh")(layers.Dense(2048, "tanh")(layers.Flatten()(inputs)))
    x = layers.Dense(2048, "tanh", kernel_constraint=tf.keras.constraints.MaxNorm(0.47))(x)
    x = layers.Dense(256, "tanh", kernel_regularizer=tf.keras.regularizers.L2(0.01))(x)
    twice = layers.Dense(2048, "tanh")
    return twice(x) * twice(-x)


@pytest.mark.in_ci("plain-6-2-3-1", "only_dense-18-7-1-2")
@pytest.mark.parametrize(
    ("body", "count", "steps", "replaced", "deferred"),
    [(plain, 6, 2, 3, 1), (plain, 90, 2, 3, 0), (tangled, 6, 2, 2, 0), (only_dense, 18, 7, 1, 2)],
)
def test_steps_are_those_of_keras(body, count, steps, replaced, deferred, tmp_path, monkeypatch):
    r = np.random.default_rng(0)
    x, y = np.zeros((count, 16, 16, 1), np.float32), np.arange(count) % 3
    x[:, :3, :5] = r.random((count, 3, 5, 1))  # The rest is blank, where ReLUs meet exactly 0.

    def build(*_):
        inputs = layers.Input(x.shape[1:])
        return tf.keras.Model(inputs, layers.Dense(3)(body(inputs)))

    with seeded(0):
        model = build()
    start = flat(model.get_weights())
    for _ in range(steps):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x))
            loss = tf.reduce_mean(losses) + sum(model.losses)
        for weight, slope in zip(w := model.trainable_weights, tape.gradient(loss, w), strict=True):
            weight.assign_sub(0.1 * slope)
            if weight.constraint:
                weight.assign(weight.constraint(weight))

    nodes, rewrite = [], sessions.with_updates_in_place
    monkeypatch.setattr(
        sessions, "with_updates_in_place", lambda graph: nodes.extend(all_nodes(rewrite(graph)))
    )
    data = fedavg.from_arrays(x, y, np.zeros(count, int))
    settings = {"rounds": 1, "local_epochs": steps, "batch_size": count, "learning_rate": 0.1}
    change = flat(train(data, build, tmp_path, **settings).model.get_weights()) - start
    expected = flat(model.get_weights()) - start
    assert_allclose(change, expected, atol=1e-4 * abs(expected).max())
    signs = ("Sign", "_MklNativeFusedMatMul")
    pools_first = any(n.op == "BiasAdd" and "max_pooling" in n.name for n in nodes)
    assert sum(any(n.op == sign for n in nodes) for sign in signs) + pools_first == replaced
    assert sum(node.op == "StatelessIf" for node in nodes) == deferred


def test_bytes_train_as_their_floats_do_and_unequal_clients_add_up_in_one_order(tmp_path):
    r = np.random.default_rng(0)
    owners = np.repeat(np.arange(70), r.integers(1, 30, 70))
    x, y = r.integers(0, 256, (len(owners), 5), np.uint8), owners % 3
    one, three, floats = (
        flat(
            train(
                fedavg.from_arrays(a, y, owners), small_mlp, tmp_path / str(n), rounds=2, workers=n
            ).model.get_weights()
        )
        for n, a in ((1, x), (3, x), (2, x / 255))
    )
    assert one.tobytes() == three.tobytes()
    assert_allclose(one, floats, atol=1e-6)
