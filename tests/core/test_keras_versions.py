"""Keras 3's own kinds of model, and Keras 2's beside it, each against its own Keras."""

import itertools
import pickle
import sys
import threading

import layer_models
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from steps import keras_step, our_step
from support import ROOT, blobs, flat, train

import tff_fedavg as fedavg
from tff_fedavg.core import graphs, keras_versions
from tff_fedavg.core.noise import Noise
from tff_fedavg.export import export_bundle, lowering
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.models.loading import build_model
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import Trainer

keras = keras_versions.keras_3()
L, ops = keras.layers, keras.ops
SPEC = fedavg.DataSpec((5,), 3)
ARRAYS = blobs((9,))
X, Y = ARRAYS["x"], ARRAYS["y"].astype(np.int32)
SUBCLASSED = """
import keras
from keras import ops

class Gated(keras.Model):
    def __init__(self, classes):
        super().__init__()
        self.hidden, self.out = keras.layers.Dense(6), keras.layers.Dense(classes)
        self.norm, self.seen = keras.layers.BatchNormalization(), keras.metrics.Mean()
        self.gate = self.add_weight(shape=(6,), initializer="random_normal", regularizer="l2")

    def call(self, x, training=False):
        hidden = self.norm(self.hidden(x), training=training) * ops.sigmoid(self.gate)
        self.add_loss(0.1 * ops.sum(ops.abs(self.gate)))
        self.seen.update_state(hidden)
        return self.out(ops.concatenate([ops.gelu(hidden), ops.clip(x, -1, 1)], -1))

def build(input_shape, num_classes):
    return Gated(num_classes)
"""


def assert_trains_and_exports_as_keras(source, folder, from_logits=True):
    """One client with one batch, so that a round is one step."""
    data = fedavg.from_arrays(**ARRAYS)
    start = train(data, source, folder / "run", rounds=0).model
    weights = flat(start.get_weights())
    stepped = train(data, source, folder / "run").model
    trainer = Trainer(fedavg.export_run(folder / "run", folder / "bundle").bundle)
    expected, _ = keras_step(start, X, Y, from_logits)
    assert abs(expected - weights).max() > 1e-3
    assert_allclose(flat(stepped.get_weights()), expected, atol=1e-6)
    assert_allclose(trainer.client_update(weights, (X, Y), 1, 10, 0.1).weights, expected, atol=1e-6)
    return stepped


def test_a_subclassed_model_with_keras_ops(tmp_path):
    (tmp_path / "gated.py").write_text(SUBCLASSED)
    model = assert_trains_and_exports_as_keras(f"{tmp_path}/gated.py:build", tmp_path)
    assert isinstance(model, keras.Model)


@pytest.mark.in_ci("model.h5")
@pytest.mark.parametrize("name", ["model.h5", "model.keras", "saved_model"])
def test_a_keras_2_file(name, tmp_path):
    old = keras_versions.keras_2()
    hidden = [old.layers.Dense(6, activity_regularizer="l2"), old.layers.BatchNormalization()]
    old.Sequential([old.Input((5,)), *hidden, old.layers.Dense(3)]).save(str(tmp_path / name))
    assert isinstance(assert_trains_and_exports_as_keras(tmp_path / name, tmp_path), old.Model)


def test_a_function_in_keras_2_idiom(tmp_path, caplog):
    caplog.set_level("INFO")
    source = f"{ROOT}/tests/released/0.1.0/models.py:keras_2_only"
    assert_trains_and_exports_as_keras(source, tmp_path, from_logits=False)
    assert "models.py runs on Keras 2" in caplog.text
    assert tf.keras.Model is keras.Model


@pytest.mark.parametrize(
    "line",
    [
        "import keras",
        "from tensorflow import keras",
        "import tensorflow.keras as keras",
        "import tensorflow.keras.layers; keras = tensorflow.keras",
        "from neighbour.inner import keras",
    ],
)
def test_any_import_gives_such_a_file_keras_2(line, tmp_path):
    (tmp_path / "neighbour").mkdir()
    (tmp_path / "neighbour/__init__.py").touch()
    (tmp_path / "neighbour/inner.py").write_text("from tensorflow import keras\n")
    (tmp_path / "old.py").write_text(f"""{line}
import tensorflow as tf
class Shift(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.shift = tf.Variable(0.0)  # Keras 3 would not train it.
    def call(self, x):
        return x + self.shift
def build(shape, classes):
    return keras.Sequential([keras.Input(shape), Shift(), keras.layers.Dense(classes)])
""")
    model = build_model(f"{tmp_path}/old.py:build", SPEC)
    assert isinstance(model, keras_versions.keras_2().Model)
    assert len(model.trainable_weights) == 3
    for name in ("neighbour", "neighbour.inner"):
        assert getattr(sys.modules.pop(name, None), "keras", tf.keras).Model is keras.Model


def test_a_file_that_fails_on_both_gives_both_reasons(tmp_path):
    (tmp_path / "bad.py").write_text("from keras import ops\nimport absent_library\n")
    with pytest.raises(fedavg.FedAvgError, match=r"(?s)3: .*line 2.*absent_library.*2: .*line 1"):
        build_model(f"{tmp_path}/bad.py:build", SPEC)


def test_an_application_matches_keras():
    model = keras.applications.MobileNet((32, 32, 3), 0.25, dropout=0.0, weights=None, classes=3)
    for layer in model.layers[:-9]:
        layer.trainable = False
    random = np.random.default_rng(0)
    model.set_weights([w + 0.1 * random.random(w.shape) for w in model.get_weights()])
    x, y = layer_models.examples(model, 8)
    assert_allclose(our_step(model, x, y)[0], keras_step(model, x, y, False)[0], atol=1e-4)


@pytest.mark.long
def test_the_augmentation_layers_export(tmp_path):
    unit = {"value_range": (0, 1)}
    layers = [
        L.RandomFlip(),
        L.RandomRotation(0.2),
        L.RandomZoom(0.2),
        L.RandomTranslation(0.2, 0.2),
        L.RandomCrop(7, 7),
        L.RandomColorJitter((0, 1), 0.2, 0.2, 0.2, 0.2),
        L.RandomPerspective(scale=0.3),
        L.RandomErasing(**unit),
    ]
    model = layer_models.stack((9, 8, 3), *layers, L.Conv2D(2, 3), L.GlobalAvgPool2D())
    assert export_bundle(model, tmp_path, 4).training_difference < 1e-5


def lowered(function, *inputs):
    specs = [tf.TensorSpec(one.shape, one.dtype) for one in inputs]
    concrete = graphs.trace(lambda *tensors: [function(*tensors)], specs)
    rewritten = graphs.trace(lambda *given: graphs.replay(concrete, given, lowering.RULES), specs)
    always = set(lowering.RULES) - {"Sub", "Sum"}  # Those two rules are for rare types and ranks.
    assert not {op.type for op in rewritten.graph.get_operations()} & always
    return rewritten(*map(tf.constant, inputs))[0]


def test_image_operators_are_rewritten_exactly():
    random = np.random.default_rng(0)
    images = random.random((3, 6, 7, 3), np.float32)
    images[0, 0, :2] = [[0, 0, 0], [0.5, 0.5, 0.5]]
    scales = [1, 1, 9, 1, 1, 9, 0.02, 0.02]
    transforms = (random.normal(size=(3, 8)) * scales).astype("f4")
    for how in itertools.product(
        ("nearest", "bilinear"), ("constant", "reflect", "wrap", "nearest")
    ):
        warp = lambda x, t, how=how: ops.image.affine_transform(x, t, *how, 0.3)  # noqa: E731
        assert_allclose(lowered(warp, images, transforms), warp(images, transforms), atol=1e-5)
    contrast = lambda x: tf.image.adjust_contrast(x, 1.7)  # noqa: E731
    for function in (tf.image.rgb_to_hsv, tf.image.hsv_to_rgb, contrast, tf.math.erfc):
        assert_allclose(lowered(function, images), function(images), atol=1e-6)
    matrix, right = random.normal(size=(3, 8, 8)).astype("f4"), transforms[..., None]
    matrix[:, 0, 0] = 0
    assert_allclose(lowered(tf.linalg.solve, matrix, right), np.linalg.solve(matrix, right), 1e-3)
    pixels, bits = random.integers(0, 256, 99, "u1"), random.integers(0, 8, 99, "u1")
    assert (lowered(tf.bitwise.left_shift, pixels, bits).numpy() == pixels << bits).all()


class Noisy(L.Layer):
    def __init__(self, draw):
        super().__init__()
        self.draw, self.seeds = draw, keras.random.SeedGenerator(1)

    def call(self, x):
        return x + self.draw(ops.shape(x), self.seeds)


@pytest.mark.parametrize(
    ("draw", "varies"),
    [
        (lambda shape, seeds: keras.random.normal(shape, seed=seeds), True),
        (lambda shape, seeds: keras.random.uniform(shape), True),
        (lambda shape, seeds: keras.random.truncated_normal(shape, seed=seeds), True),
        (lambda shape, seeds: keras.random.normal(shape, seed=7), False),
    ],
)
def test_draws_follow_the_key_unless_their_seed_is_fixed(draw, varies):
    keras_model = keras.Sequential([L.Input((5,)), L.Dense(3), Noisy(draw)])
    model = TaskModel(keras_model, SPEC)
    weights = list(map(tf.constant, keras_model.get_weights()))

    def logits(key, step):
        noise = Noise(key, step)
        return graphs.trace(lambda: [model(weights, X, training=True, noise=noise).logits], [])()[0]

    assert_allclose(logits(1, 0), logits(1, 0))
    for other in (logits(2, 0), logits(1, 1), keras_model(X)):
        assert np.allclose(logits(1, 0), other) != varies


def test_tracing_changes_nothing_for_another_thread():
    seen = []

    def elsewhere():
        traces = []
        draw = tf.function(lambda: traces.append(1) or tf.random.uniform([3]))
        seen.append([draw().numpy(), draw().numpy(), len(traces), tf.random.normal([3]).numpy()])

    def meanwhile(x):
        if not tf.executing_eagerly():
            thread = threading.Thread(target=elsewhere)
            thread.start()
            thread.join()
        return x

    model = layer_models.vector(L.Lambda(meanwhile, lambda shape: shape))
    for _ in range(2):
        TaskModel(model, spec_of(model))
    (first, second, traces, normal), (_, _, _, later_normal) = seen[-2:]
    assert traces == 1
    assert (first != second).all()
    assert (normal != later_normal).all()


def test_a_part_of_tff_that_cannot_load_says_so():
    tff = fedavg.tff
    with pytest.raises(fedavg.FedAvgError, match=r"tff\.learning cannot load.*Keras 2"):
        tff.learning.algorithms  # noqa: B018
    with pytest.raises(fedavg.FedAvgError, match=r"tff\.aggregators\.encoded cannot load"):
        tff.aggregators.EncodedSumFactory.quantize_above_threshold()
    with pytest.raises(fedavg.FedAvgError, match=r"jax cannot load.*No module named 'jax'"):
        tff.jax.computation(lambda: 1)
    assert pickle.whichmodule(object(), "absent") == "__main__"
