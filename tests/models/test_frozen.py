"""Frozen weights are constants: never sent, stored once, and run once for each example."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from serving import serve_to
from support import blobs, flat, saved_weights, train, twins

import tff_fedavg as fedavg
from tff_fedavg.core import eight_bits
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.runtimes import front_cache
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import Trainer
from tflite_client.feature_cache import FeatureCache
from tflite_client.model import LiteModel

L = keras.layers
HEAD = 64 * 3 + 3


def on_a_base(input_shape=(5,), num_classes=3, before=(), after=()):
    parts = [L.Dense(128, "relu"), L.BatchNormalization(), L.Dense(64, "tanh")]
    base = keras.Sequential([L.Input(input_shape), *parts])
    base.trainable = False
    return keras.Sequential([L.Input(input_shape), *before, base, *after, L.Dense(num_classes)])


def front_of(model):
    return TaskModel(model, spec_of(model)).front


def test_the_front_ends_where_noise_or_training_begins():
    assert front_of(on_a_base(after=[L.Dropout(0.5)])).rest.spec.input_shape == (64,)
    assert front_of(on_a_base(before=[L.GaussianNoise(0.1)])) is None
    assert front_of(on_a_base(before=[L.Dense(5)])) is None
    noisy = L.Lambda(lambda x: x + tf.random.uniform(()), output_shape=(5,))
    assert front_of(on_a_base(before=[noisy])) is None
    half = on_a_base()
    half.layers[0].layers[-1].trainable = half.layers[0]._trainable = True
    assert front_of(half).rest.spec.input_shape == (128,)
    x = L.Input((5,))
    both = L.Concatenate()([L.Dense(7, trainable=False)(x), x])
    assert front_of(keras.Model(x, L.Dense(3)(both))).rest.spec.input_shape == (12,)


def test_it_trains_as_keras_does_and_runs_once_for_each_example(tmp_path, monkeypatch):
    arrays, seen, compute = blobs((40,)), [], front_cache.Encoder._compute
    monkeypatch.setattr(
        front_cache.Encoder, "_compute", lambda s, x: seen.extend(x) or compute(s, x)
    )
    (ours, theirs), shown = twins(on_a_base), []
    config = fedavg.TrainConfig(rounds=3, batch_size=np.inf)
    result = fedavg.train(
        fedavg.from_arrays(**arrays), ours, config, tmp_path, on_round=shown.append
    )
    theirs.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    theirs.fit(arrays["x"], arrays["y"], 40, 3, verbose=0)
    for found in (saved_weights(tmp_path), flat(shown[-1].weights), flat(ours.get_weights())):
        assert_allclose(found, flat(theirs.get_weights()), atol=1e-6)
    assert len(seen) == 40 + 30
    assert result.history[0].bytes_up == result.history[0].bytes_down == 4 * HEAD
    for path in tmp_path.glob("*/round-*.npz"):
        assert np.load(path)["arr_1"].shape == (HEAD,)


def test_a_full_cache_changes_no_result():
    x, cache, computed = np.arange(12.0).reshape(6, 2), FeatureCache(500), []
    for rows in (x[:2], x[1:], x):
        found = cache.rows(rows, lambda new: computed.append(len(new)) or 2 * new)
        assert_array_equal(found, 2 * rows)
    assert computed == [2, 4, 4]


def test_a_run_keeps_its_own_frozen_weights_and_noise_never_reaches_them(tmp_path):
    data, first = fedavg.from_arrays(**blobs()), on_a_base()
    base = flat(first.layers[0].get_weights())
    train(data, first, tmp_path, dp_noise_multiplier=1.0)
    other = train(data, on_a_base(), tmp_path, dp_noise_multiplier=1.0, rounds=2).model
    assert_array_equal(flat(other.layers[0].get_weights()), base)
    assert_array_equal(saved_weights(tmp_path)[:-HEAD], base)


def test_devices_hold_it_in_8_bits_and_equal_the_simulator_under_masks(tmp_path, device_python):
    data = fedavg.from_arrays(**blobs((9, 14, 22)))
    settings = {"rounds": 2, "frozen_bits": 8, "secure_aggregation": True}
    simulated = train(data, on_a_base, tmp_path / "simulated", **settings)
    serve_to(device_python, tmp_path, on_a_base, data, fedavg.TrainConfig(**settings))
    assert_allclose(saved_weights("served"), flat(simulated.model.get_weights()), atol=1e-5)
    assert simulated.history[0].bytes_up == 3 * (8 * HEAD + 100)
    trainer, x = Trainer(tmp_path / "served/bundle"), blobs()["x"]
    assert trainer.bundle.num_weights == HEAD
    assert "DEQUANTIZE" in trainer.bundle.manifest["operators"]
    assert_allclose(trainer.infer(x), simulated.model.predict(x, verbose=0), atol=1e-4)
    trainer._model.call = lambda name, **given: (
        pytest.fail("encoded again")
        if name == "encode"
        else LiteModel.call(trainer._model, name, **given)
    )
    trainer.infer(x)


@pytest.mark.parametrize("shape", [(300, 40), (64, 4, 16), (3, 3, 600, 1), (3, 3, 20, 30)])
def test_rounded_weights_pack_without_loss(shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    rounded, axis = eight_bits.rounded(values), eight_bits.channel_axis(values)
    assert np.abs(rounded - values).max() <= np.abs(values).max() / 253
    assert_array_equal(eight_bits.packed(rounded, axis).values, rounded)
    assert_array_equal(eight_bits.rounded(rounded), rounded)
    assert eight_bits.packed(values, axis) is None
