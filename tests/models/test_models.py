"""The paper's models, and users' own, against Keras's own training."""

import base64
import re
import sys

import h5py
import layer_models
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from steps import keras_step, our_step
from support import blobs, flat, small_mlp, train

import tff_fedavg as fedavg
from tff_fedavg.core import graphs
from tff_fedavg.core.internals import lambdas
from tff_fedavg.core.internals.random_ops import hashed_random_ops
from tff_fedavg.core.noise import Noise
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.models.image_layers import CifarInput, LocalResponseNormalization
from tff_fedavg.models.loading import build_model
from tff_fedavg.tasks.gradients import Batch
from tff_fedavg.tasks.sums import metric_sums
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.examples import DataSpec

L = tf.keras.layers
SPEC = DataSpec((5,), 3)


@pytest.mark.parametrize(
    ("name", "shape", "classes", "count"),
    [
        ("2nn", (28, 28, 1), 10, 199_210),
        ("cnn", (28, 28, 1), 10, 1_663_370),
        ("cnn", (784,), 10, 1_663_370),
        ("cnn_valid", (28, 28), 10, 1_237_386),
        ("cifar_cnn", (32, 32, 3), 10, 1_068_298),
        ("char_lstm", (80,), 100, 796_672 + 265 * 100),
    ],
)
def test_parameter_counts_are_the_papers(name, shape, classes, count):
    assert build_model(name, DataSpec(shape, classes)).count_params() == count


@pytest.mark.parametrize(
    "name", sorted(set(layer_models.MODELS) - {"dropout", "lstm", "rotation", "simple_rnn"})
)
def test_a_step_equals_keras(name):
    model = layer_models.MODELS[name]()
    x, y = layer_models.examples(model, 7)
    weights, loss = our_step(model, x, y)
    expected, expected_loss = keras_step(model, x, y, from_logits=name != "softmax")
    assert_allclose(weights, expected, atol=1e-6)
    assert loss == pytest.approx(expected_loss, 1e-5)


@pytest.mark.parametrize("name", ["regularisers", "dropout"])
def test_chunks_do_not_change_a_step(name):
    model = layer_models.MODELS[name]()
    x, y = layer_models.examples(model, 7)
    assert_allclose(our_step(model, x, y, chunk_size=3)[0], our_step(model, x, y)[0], atol=1e-6)


@pytest.mark.parametrize("channels", [3, 64])
def test_response_normalisation_equals_tensorflows_operator(channels):
    x, direction = np.random.default_rng(0).normal(0, 40, (2, 2, 3, 3, channels)).astype("f4")
    x = tf.constant(x)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours = LocalResponseNormalization()(x)
        theirs = tf.nn.local_response_normalization(x, 4, bias=1, alpha=0.001 / 9, beta=0.75)
    assert_allclose(ours, theirs, rtol=1e-5)
    assert_allclose(
        *(tape.gradient(y, x, tf.constant(direction)) for y in (ours, theirs)), atol=1e-4
    )


def test_padding_counts_in_neither_loss_nor_accuracy():
    model = tf.keras.Sequential(
        [L.Input((4,)), L.Embedding(7, 3), L.LSTM(4, return_sequences=True), L.Dense(3)]
    )
    x = layer_models.examples(model, 2)[0]
    y = np.array([[0, 1, 2, -1], [1, -1, -1, -1]], np.int32)
    pure = TaskModel(model, spec_of(model))
    batch = Batch(tf.constant(x), tf.constant(y))
    weights = list(map(tf.constant, model.get_weights()))
    score = graphs.trace(lambda: [metric_sums(pure, weights, batch).rows], [])
    correct, counted = (np.sum(score()[0][name]) for name in ("correct", "count"))
    assert (correct, counted) == (np.sum(model(x).numpy().argmax(-1) == y), 4)
    assert_allclose(our_step(model, x, y)[0], keras_step(model, x, y)[0], atol=1e-6)


def test_nested_statistics_are_averaged_and_frozen_weights_keep_their_bits(tmp_path):
    norm, fixed = L.BatchNormalization(momentum=0.5), L.Dense(4, trainable=False)
    model = tf.keras.Sequential([L.Input((5,)), tf.keras.Sequential([norm]), fixed, L.Dense(3)])
    fixed.bias.assign([-0.0, 1e-30, 0.1, 3.0])
    before, arrays = flat(fixed.get_weights()).tobytes(), blobs()
    data = fedavg.from_arrays(**arrays)
    train(data, model, tmp_path, algorithm="fedsgd", server_optimizer="fedadam")
    assert flat(fixed.get_weights()).tobytes() == before
    assert_allclose(norm.moving_mean, 0.5 * arrays["x"].mean(0), atol=1e-6)


def test_dropout_keeps_its_rate_and_follows_the_key():
    model = TaskModel(
        tf.keras.Sequential(
            [L.Input((500,)), L.Dense(500, bias_initializer="ones"), L.Dropout(0.3)]
        ),
        DataSpec((500,), 500),
    )
    weights = list(map(tf.constant, model.keras_model.get_weights()))

    @tf.function
    def kept(key, step, training=True):
        noise = Noise(key, step)
        return model(weights, tf.zeros([40, 500]), training=training, noise=noise).logits > 0

    masks = [
        kept(tf.constant(k), tf.constant(s)).numpy() for k, s in [(1, 0), (2, 0), (1, 1), (1, 0)]
    ]
    assert masks[0].mean() == pytest.approx(0.7, abs=0.01)
    assert (masks[0] == masks[3]).all()
    for other in (masks[1], masks[2], np.roll(masks[0], 1, 0), np.roll(masks[0], 1, 1)):
        assert abs(np.corrcoef(masks[0].ravel(), other.ravel())[0, 1]) < 0.03
    assert kept(1, 0, training=False).numpy().all()


def test_cifar_input_is_the_tutorials():
    images = np.random.default_rng(0).random((300, 32, 32, 3), np.float32)
    expected = tf.image.per_image_standardization(images[:, 4:28, 4:28] * 255)
    assert_allclose(CifarInput()(images), expected, atol=1e-4)

    def augment(x):
        with hashed_random_ops(Noise(5, 0)):
            return [CifarInput()(x, training=True)]

    # Brightness and contrast keep the order of a channel's pixels, so the crop can be read back.
    ramp = np.broadcast_to(np.arange(1024, dtype="f4").reshape(32, 32, 1), images.shape)
    marked = ramp + 1e4 * (np.arange(1024).reshape(32, 32, 1) == 16 * 32 + 16)
    (out,) = graphs.trace(augment, [tf.TensorSpec(images.shape)])(tf.constant(marked, tf.float32))
    out = out.numpy()[..., 0]
    flipped = out[:, 0, 0] > out[:, 0, 1]
    rows, columns = np.unravel_index(out.reshape(300, -1).argmax(1), (24, 24))
    assert 0.4 < flipped.mean() < 0.6
    assert set(16 - rows) == set(16 - np.where(flipped, 23 - columns, columns)) == set(range(9))


def test_subclassed_models_and_probability_outputs_train_like_logits():
    class Normalised(tf.keras.Model):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        @tf.function
        def call(self, x):
            scores = tf.exp(self.inner(x))
            return scores / tf.reduce_sum(scores, -1, keepdims=True)

    inner = small_mlp()
    x, y = layer_models.examples(inner, 6)
    assert_allclose(
        our_step(Normalised(inner), x, y, SPEC)[0], keras_step(inner, x, y)[0], atol=1e-6
    )


def test_one_sigmoid_unit_is_binary_cross_entropy():
    model = tf.keras.Sequential([L.Input((5,)), L.Dense(1, "sigmoid")])
    x, y = layer_models.examples(model, 6)
    weights, _ = our_step(model, x, y % 2)
    assert_allclose(weights, keras_step(model, x, y % 2, loss="binary_crossentropy")[0], atol=1e-6)


def averaged_heads(x):
    return L.Average()([L.Dense(1, "sigmoid")(x), L.Dense(1, "sigmoid")(x)])


ENDINGS = {
    "flatten": lambda x: L.Flatten()(L.Dense(1, "sigmoid")(x)),
    "reshapes": lambda x: L.Reshape((1,))(L.Reshape((1, 1))(L.Dense(1, "sigmoid")(x))),
    "pooling": lambda x: L.GlobalAvgPool1D()(L.Dense(1, "sigmoid")(L.Reshape((5, 1))(x))),
    "complement": lambda x: L.Rescaling(-1.0, 1.0)(L.Dense(1, "sigmoid")(x)),
    "one_of_a_softmax": lambda x: L.Dense(2, "softmax")(x)[:, 1:],
    "hard_sigmoid": lambda x: L.Flatten()(L.Dense(1, "hard_sigmoid")(x)),
    "ensemble": averaged_heads,
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_probability_stays_one_whatever_follows_the_activation(name):
    inputs = L.Input((5,))
    model = tf.keras.Model(inputs, ENDINGS[name](inputs))
    x, y = layer_models.examples(model, 6)
    x, y = x / 2, y % 2
    p = model(x).numpy()[:, 0]
    weights, loss = our_step(model, x, y)
    assert loss == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean(), 1e-5)

    def cross_entropy(y, p):
        y = tf.cast(tf.reshape(y, [-1, 1]), tf.float32)
        return -tf.math.log(y * p + (1 - y) * (1 - p))

    assert_allclose(weights, keras_step(model, x, y, loss=cross_entropy)[0], atol=1e-6)


def test_logits_that_look_like_probabilities_stay_logits():
    half = tf.keras.initializers.Constant(0.5)
    model = tf.keras.Sequential(
        [L.Input((5,)), L.Dense(1, kernel_initializer="zeros", bias_initializer=half)]
    )
    _, loss = our_step(model, np.ones((2, 5), "f4"), np.ones(2, "i4"))
    assert loss == pytest.approx(np.log1p(np.exp(-0.5)), 1e-6)


def test_a_rescaled_softmax_is_refused_and_its_logarithm_is_logits():
    softmax = [L.Input((5,)), L.Dense(3, "softmax")]
    model = TaskModel(tf.keras.Sequential([*softmax, L.Lambda(tf.math.log)]), SPEC)
    assert not model.gives_probabilities(0)
    with pytest.raises(fedavg.FedAvgError, match="neither probabilities nor logits"):
        TaskModel(tf.keras.Sequential([*softmax, L.Rescaling(100.0)]), SPEC)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_saved_models_load_with_their_weights(tmp_path, name):
    model = layer_models.MODELS["batch_norm"]()
    model.save(str(tmp_path / name))
    x, y = layer_models.examples(model, 4)
    loaded = build_model(tmp_path / name, spec_of(model))
    assert_allclose(our_step(loaded, x, y)[0], keras_step(model, x, y)[0], atol=1e-6)


# `lambda x: abs(x).real`, as each version of Python marshals it.
LAMBDAS = {
    "3.10": (
        "4wEAAAAAAAAAAAAAAAEAAAACAAAAQwAAAHMKAAAAdAB8AIMBagFTACkBTikC2gNhYnPaBHJlYWwpAdoBeKkAcgQA"
        "AADaCDxzdHJpbmc+2gg8bGFtYmRhPgEAAABzAgAAAAoA"
    ),
    "3.11": (
        "4wEAAAAAAAAAAAAAAAMAAAADAAAA8yoAAACXAHQBAAAAAAAAAAAAAHwApgEAAKsBAAAAAAAAAABqAQAAAAAAAAAA"
        "UwApAU4pAtoDYWJz2gRyZWFsKQHaAXhzAQAAACD6CDxzdHJpbmc++gg8bGFtYmRhPnIGAAAAAQAAAHMOAAAAgADF"
        "Y8ghwWbEZsRrgADzAAAAAA=="
    ),
    "3.12": (
        "4wEAAAAAAAAAAAAAAAMAAAADAAAA8ywAAACXAHQBAAAAAAAAAAB8AKsBAAAAAAAAagIAAAAAAAAAAAAAAAAAAAAA"
        "AABTACkBTikC2gNhYnPaBHJlYWwpAdoBeHMBAAAAIPoIPHN0cmluZz76CDxsYW1iZGE+cgYAAAABAAAAcw4AAACA"
        "AMRjyCHDZsdrwWuAAPMAAAAA"
    ),
    "3.13": (
        "4wEAAAAAAAAAAAAAAAMAAAADAAAA8ywAAACVAFsBAAAAAAAAAABVADUBAAAAAAAAUgIAAAAAAAAAAAAAAAAAAAAA"
        "AAAkACkBTikC2gNhYnPaBHJlYWwpAdoBeHMBAAAAINoIPHN0cmluZz7aCDxsYW1iZGE+cgYAAAABAAAAcwwAAACA"
        "AMRjyCHDZsdrwmvzAAAAAA=="
    ),
}


@pytest.mark.parametrize("version", LAMBDAS)
def test_a_lambda_layer_loads_only_on_the_python_that_saved_it(version, tmp_path):
    layer_models.vector(L.Lambda(lambda x: x, lambda shape: shape)).save(str(tmp_path / "m.h5"))
    assert build_model(tmp_path / "m.h5", SPEC).count_params() == 57
    is_ours = version == "{}.{}".format(*sys.version_info)
    assert lambdas._is_for_this_python(base64.b64decode(LAMBDAS[version])) == is_ours
    if not is_ours:
        with h5py.File(tmp_path / "m.h5", "r+") as file:
            config = file.attrs["model_config"]
            file.attrs["model_config"] = re.sub(r'"4w[^"]+"', f'"{LAMBDAS[version]}"', config)
        with pytest.raises(fedavg.FedAvgError, match="saved by another version of Python"):
            build_model(tmp_path / "m.h5", SPEC)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: small_mlp((6,)), r"shape \(6,\).*shape \(5,\)"),
        (lambda: small_mlp((5,), 2), "2 outputs.*up to 2"),
        (lambda: "2nn", "Expected a tf.keras.Model"),
        (lambda: layer_models.vector(L.Lambda(tf.random.shuffle)), "RandomShuffle"),
        (lambda: layer_models.vector(L.Dense(2, dtype="float64")), "float64"),
    ],
)
def test_unfit_models_are_refused(build, message):
    with pytest.raises(fedavg.FedAvgError, match=message):
        TaskModel(build(), SPEC)


def test_a_token_out_of_range_is_a_clear_error(tmp_path):
    model = layer_models.MODELS["embedding"]()
    data = fedavg.from_arrays(np.full((20, 4), 9), np.arange(20) % 3)
    with pytest.raises(fedavg.FedAvgError, match=r"9 is not in \[0, 7\)"):
        train(data, model, tmp_path)
    with pytest.raises(fedavg.FedAvgError, match="uint8"):
        train(fedavg.from_arrays(np.ones((20, 4), "u1"), np.arange(20) % 3), model, tmp_path / "b")
