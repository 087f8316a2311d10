"""Each way of training clients together gives the weights and the sums of the plain path."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import blobs, flat, patients, train

import tff_fedavg as fedavg
from tff_fedavg.runtimes.together import dense, runtime

L = keras.layers
SIZES = [1, 2, 10, 11, 37, *np.random.default_rng(0).integers(3, 30, 35)]
POOLED, KERNEL, STACKED = "pooled rows", "vector kernel", "side by side"


def stack(*hidden, last=None):
    def build(shape, classes):
        copies = [type(one).from_config(one.get_config()) for one in hidden]
        return keras.Sequential([L.Input(shape), *copies, L.Dense(*last or [classes])])

    return build


@pytest.fixture
def compare(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(runtime, "_LEAST_SECONDS", {"kernel": 0, "graph": 0})

    def check(way, data, model, tolerance=2e-6, **settings):
        settings = {"rounds": 2, "learning_rate": 0.1, **settings}
        fast = train(data, model, tmp_path / "fast", **settings)
        assert way in caplog.text if way else "), with" not in caplog.text
        monkeypatch.setattr(runtime, "choose", lambda *_: None)
        plain = train(data, model, tmp_path / "plain", **settings)
        assert_allclose(*(flat(one.model.get_weights()) for one in (fast, plain)), 1e-6, tolerance)
        for ours, theirs in zip(fast.history, plain.history, strict=True):
            counts = [(one.clients, one.rejected, one.examples) for one in (ours, theirs)]
            assert counts[0] == counts[1]
            assert ours.train_loss == pytest.approx(theirs.train_loss, 1e-5)
        return fast

    return check


@pytest.mark.parametrize(
    ("way", "model", "settings"),
    [
        (POOLED, stack(L.Dense(7, "relu"), L.Dropout(0.3)), {"algorithm": "fedsgd"}),
        (KERNEL, stack(L.Dense(17, "tanh"), L.Dense(16, "relu", False)), {"local_epochs": 2}),
        (
            KERNEL,
            stack(L.Dense(9, "sigmoid"), last=(3, "softmax")),
            {"local_steps": 5, "batch_size": 17},
        ),
        (
            STACKED,
            stack(L.Dense(6), L.Dropout(0.3)),
            {"client_optimizer": "momentum", "proximal_mu": 0.1},
        ),
    ],
    ids=["pooled", "kernel", "kernel_steps", "stacked"],
)
def test_it_equals_the_plain_path(compare, way, model, settings):
    compare(way, fedavg.from_arrays(**blobs(SIZES)), model, **settings)


@pytest.mark.parametrize("way", [POOLED, KERNEL, STACKED])
def test_a_client_that_diverges_is_left_out(compare, monkeypatch, way):
    arrays = blobs(SIZES)
    arrays["x"][arrays["client"] == "c004"] *= 1e30
    arrays |= {name: 2 * arrays[name][:, None].astype("f4") for name in ("y", "y_test")}
    data = fedavg.from_arrays(**arrays, config=fedavg.DataConfig(targets="numbers"))
    if way == STACKED:
        monkeypatch.setattr(dense, "find", lambda *_: None)
    settings = {"algorithm": "fedsgd"} if way == POOLED else {}
    result = compare(
        way, data, stack(L.Dense(4)), task="regression", learning_rate=0.01, **settings
    )
    assert [one.rejected for one in result.history] == [1, 1]


def test_the_kernel_takes_sparse_bytes_and_a_lone_logit(compare, digits):
    x, y = digits[0][:400], digits[1][:400] % 2
    data = fedavg.from_arrays(x, y, np.resize(list("abc"), 400))
    compare(KERNEL, data, stack(L.Flatten(), L.Dense(20, "relu"), last=(1, "sigmoid")))


def test_the_kernel_trains_a_regression_in_its_own_units(compare):
    table = patients()[["site", "weight", "dose", "ward"]]
    flags = fedavg.DataConfig(label_column="weight", targets="numbers")
    data = fedavg.from_dataframe(table, client_column="site", config=flags)
    compare(KERNEL, data, "2nn", task="regression", learning_rate=0.01)


def test_the_default_for_tables_is_pooled(compare):
    table = patients().drop(columns="code").assign(site=np.arange(300) % 40)
    data = fedavg.from_dataframe(table, "outcome", client_column="site")
    compare(POOLED, data, "tabular", algorithm="fedsgd")


class Centred(L.Layer):
    def call(self, x):
        return x - keras.ops.mean(x, 0)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (stack(Centred()), {}),
        (stack(), {"quantization_bits": 4}),
        (stack(), {"aggregator": "median"}),
    ],
    ids=["mixed_rows", "compression", "median"],
)
def test_it_stands_aside(compare, model, settings):
    compare(None, fedavg.from_arrays(**blobs(SIZES)), model, algorithm="fedsgd", **settings)
