"""The compiled round agrees with TFF's own executor, and with tff.learning."""

import collections
import os
import sys
from pathlib import Path

import oracle
import psutil
import tensorflow as tf
from numpy.testing import assert_allclose
from reference import needs_namespaces, train_on_tff
from support import ROOT, blobs, flat, run, small_mlp, train

import tff_fedavg as fedavg
from scripts.tff_executor import execution_context
from tff_fedavg import tff
from tff_fedavg.core.keras_versions import DEFAULT_IS_KERAS_3

pytestmark = needs_namespaces
ARRAYS = blobs()
DATA = fedavg.from_arrays(**ARRAYS)


def noisy_model(input_shape, num_classes):
    layers = tf.keras.layers
    hidden = [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.3)]
    return tf.keras.Sequential([layers.Input(input_shape), *hidden, layers.Dense(num_classes)])


def test_local_equals_tff(tmp_path):
    settings = {"rounds": 8, "batch_size": 5, "server_optimizer": "fedavgm", "client_dropout": 0.8}
    local = train(DATA, noisy_model, tmp_path / "local", seed=1, **settings)
    native = train_on_tff(DATA, noisy_model, tmp_path / "tff", seed=1, **settings)
    assert_allclose(flat(native.model.get_weights()), flat(local.model.get_weights()), atol=1e-6)
    assert [m.examples for m in native.history] == [m.examples for m in local.history]
    assert {bool(m.clients) for m in local.history} == {True, False}


def test_the_result_equals_tff_learning(tmp_path, request):
    if DEFAULT_IS_KERAS_3:  # tff.learning needs Keras 2, so the test runs itself again on that.
        again = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}", request.node.nodeid]
        result = run(*again, cwd=ROOT, env={**os.environ, "TF_USE_LEGACY_KERAS": "1"})
        assert "1 passed" in result.stdout, result.stdout
        return
    start = small_mlp().get_weights()

    def model_fn():
        spec = collections.OrderedDict(
            x=tf.TensorSpec([None, 5]), y=tf.TensorSpec([None], tf.int32)
        )
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(small_mlp(), loss, spec)

    def dataset(number, client):
        x, y = DATA.train.examples(client)
        rows = oracle.order(0, number, DATA.train.client_ids[client], 0, len(y))
        slices = collections.OrderedDict(x=x[rows], y=y[rows])
        return tf.data.Dataset.from_tensor_slices(slices).batch(5)

    process = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, tff.learning.optimizers.build_sgdm(0.1)
    )
    with execution_context():
        weights = tff.learning.models.ModelWeights(start, [])
        state = process.set_model_weights(process.initialize(), weights)
        for number in (1, 2):
            state = process.next(state, [dataset(number, client) for client in range(5)]).state
        expected = process.get_model_weights(state).trainable
    model = small_mlp()
    model.set_weights(start)
    train(DATA, model, tmp_path, rounds=2, batch_size=5)
    assert_allclose(flat(model.get_weights()), flat(expected), atol=1e-6)


def test_the_worker_has_no_way_out_and_leaves_no_process():
    with execution_context():
        (worker,) = (p for p in psutil.Process().children(True) if p.name() == "worker_binary")
        interfaces = Path(f"/proc/{worker.pid}/net/route").read_text().splitlines()[1:]
        assert os.readlink(f"/proc/{worker.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert not interfaces
    assert not worker.is_running()
