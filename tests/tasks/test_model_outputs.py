"""What a model's outputs are, which of its steps count, and which loss it trains with."""

import math
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from serving import serve_to
from support import (
    assert_same_weights,
    command,
    flat,
    saved_weights,
    small_mlp,
    stored,
    train,
    twins,
)

import tff_fedavg as fedavg
from tff_fedavg.core import keras_versions
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.export import export_bundle
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.run_folder.results import save_model
from tff_fedavg.tasks.task_model import TaskModel
from tff_fedavg.training.exporting import load_run
from tflite_client import Trainer, fields

keras, L = tf.keras, tf.keras.layers
RANDOM = np.random.default_rng(0)
REAL = np.arange(6) < RANDOM.integers(1, 7, (90, 1))
TOKENS = RANDOM.integers(1, 20, (90, 6)) * REAL
LARGE = ((TOKENS > 9).sum(1) * 2 > REAL.sum(1)).astype(int)
TAGS = RANDOM.integers(0, 3, (90, 6)) * REAL
STEPS = (RANDOM.normal(size=(90, 6)) * REAL)[..., None].astype(np.float32)
SHIFTED = (STEPS + 5) * REAL[..., None]
X = RANDOM.normal(size=(400, 5)).astype(np.float32)
CLASSES = X[:, :3].argmax(1)


def data_of(x, y, targets=None, clients=1):
    """It is tested on what it trains on."""
    owners = np.arange(len(x)) % clients
    config = fedavg.DataConfig(targets=targets)
    return fedavg.from_arrays(x, y, owners, x_test=x, y_test=y, config=config)


def words(*layers, keras=keras):
    first = [keras.Input((6,), dtype="int32"), keras.layers.Embedding(20, 4, mask_zero=True)]
    return keras.Sequential([*first, *layers])


@pytest.mark.parametrize("pools_last", [False, True])
def test_a_masked_mean_of_logits_trains_as_its_softmax_does(pools_last):
    def bag(*ending):
        layers = [L.GlobalAveragePooling1D(), L.Dense(2)][:: -1 if pools_last else 1]
        return lambda *_: words(*(type(a).from_config(a.get_config()) for a in layers), *ending)

    data = data_of(TOKENS, LARGE)
    result = train(data, bag(), "logits", rounds=20, learning_rate=0.5)
    train(data, bag(L.Softmax()), "softmax", rounds=20, learning_rate=0.5)
    assert_same_weights("logits", "softmax", 1e-5)
    assert result.final_accuracy > 0.95
    found = fedavg.predict("logits", TOKENS)["probability_1"]
    assert_allclose(found, tf.nn.softmax(result.model(TOKENS))[:, 1], atol=1e-6)


def test_real_examples_decide_and_no_evidence_is_refused():
    def build(*_):
        roots = L.Lambda(lambda x: tf.sqrt(x - 2))  # NaN for any made-up input.
        return keras.Sequential([L.Input((5,)), roots, L.Dense(1, "sigmoid"), L.Rescaling(-1, 1)])

    with pytest.raises(fedavg.FedAvgError, match="NaN or infinite for every example"):
        TaskModel(build(), fedavg.DataSpec((5,), 2))
    x, y = 3 + np.abs(X), CLASSES % 2
    result = train(data_of(x, y), build, "run")
    chances = result.model(x).numpy()[:, 0]
    assert result.history[0].test_loss == pytest.approx(
        -np.log(np.where(y, chances, 1 - chances)).mean(), 1e-4
    )
    assert_allclose(fedavg.predict("run", x, build)["probability_1"], chances, atol=1e-6)


def test_a_softmax_for_inference_alone_leaves_the_logits_of_training():
    class Both(keras.Model):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def call(self, x, training=False):
            return self.inner(x) if training else tf.nn.softmax(self.inner(x))

    train(data_of(X, CLASSES), lambda *_: Both(small_mlp()), "both")
    train(data_of(X, CLASSES), small_mlp, "plain")
    assert_same_weights("both", "plain", 1e-6)


def test_made_up_ids_span_each_ones_own_table():
    ids = {name: L.Input((8,), dtype="int32", name=name) for name in ("tokens", "segments")}
    places = L.Lambda(lambda x: tf.zeros_like(x) + tf.range(8), (8,))(ids["tokens"])
    tables = L.Embedding(3000, 2, mask_zero=True), L.Embedding(2, 2), L.Embedding(8, 2)
    vectors = [table(one) for table, one in zip(tables, [*ids.values(), places], strict=True)]
    model = keras.Model(ids, L.Dense(2)(L.GlobalAveragePooling1D()(L.Add()(vectors))))
    spec = spec_of(model)
    found = fields.unpack(PureModel(model, spec).random_inputs(200), spec.inputs)
    assert 2900 < found["tokens"].max() < 3000
    assert set(found["segments"].flat) == {0, 1}
    assert 0 < (found["tokens"] == 0).mean() < 0.5
    assert found["tokens"][:, 0].all()

    row = L.Input((3,))
    parts = [L.Embedding(500, 2)(row[:, 0]), L.Embedding(5, 2)(row[:, 1] + 1), row[:, 2:]]
    model = keras.Model(row, L.Dense(2)(L.Concatenate()(parts)))
    x = PureModel(model, spec_of(model)).random_inputs(200)
    assert 450 < x[:, 0].max() < 500
    assert set(x[:, 1]) == {0, 1, 2, 3}
    assert len(set(x[:, 2])) == 200


def tagger(keras=keras, **more):
    model = words(keras.layers.Dense(3, "softmax"), keras=keras)
    metrics = ["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2, name="top")]
    more = {"loss": "sparse_categorical_crossentropy", "metrics": metrics, **more}
    model.compile(keras.optimizers.SGD(0.1), **more)
    return model


def stepper(loss="mse", activation=None):
    model = keras.Sequential([L.Input((6, 1)), L.Masking(), L.Dense(1, activation)])
    model.compile(keras.optimizers.SGD(0.1), loss, metrics=["mae"])
    return model


def ignoring():
    model = keras.Sequential([L.Input((6,), dtype="int32"), L.Embedding(20, 3)])
    loss = keras.losses.SparseCategoricalCrossentropy(True, ignore_class=-1)
    model.compile(keras.optimizers.SGD(0.1), loss)
    return model


def two_heads(pooled):
    hidden = L.Embedding(20, 4, mask_zero=True)(ids := L.Input((6,), dtype="int32"))
    other = L.GlobalAveragePooling1D()(hidden) if pooled else hidden
    heads = {
        "a": L.Dense(3, "softmax", name="a")(hidden),
        "b": L.Dense(3, "softmax", name="b")(other),
    }
    model = keras.Model(ids, heads)
    model.compile(keras.optimizers.SGD(0.1), dict.fromkeys("ab", "sparse_categorical_crossentropy"))
    return model


class Absolute(fedavg.Task):
    def loss(self, outputs, y):
        return tf.reduce_mean(tf.abs(outputs - y), [1, 2])


MASKED = {
    "classification": (tagger, TOKENS, TAGS, None, "classification"),
    "compiled": (tagger, TOKENS, TAGS, "any", "compiled"),
    "keras 2": (lambda: tagger(keras_versions.keras_2()), TOKENS, TAGS, "any", "compiled"),
    "compiled numbers": (stepper, STEPS, SHIFTED, "any", "compiled"),
    "regression": (stepper, STEPS, SHIFTED, "numbers", "regression"),
    "flat targets": (stepper, STEPS, SHIFTED[..., 0], "numbers", "regression"),
    "reconstruction": (stepper, STEPS, STEPS, "inputs", "reconstruction"),
    "multilabel": (
        lambda: stepper("binary_crossentropy", "sigmoid"),
        STEPS,
        1.0 * (STEPS > 0),
        "multilabel",
        "multilabel",
    ),
    "own task": (lambda: stepper("mae"), STEPS, SHIFTED, "numbers", Absolute()),
    "a sum": (
        lambda: stepper(keras.losses.Huber(0.01, reduction="sum")),
        STEPS,
        SHIFTED,
        "any",
        "compiled",
    ),
    "ignore_class": (ignoring, TOKENS, np.where(REAL, TAGS, -1), "any", "compiled"),
    "one mask": (lambda: two_heads(False), TOKENS, {"a": TAGS, "b": TAGS // 2}, "any", "compiled"),
    "two counts": (lambda: two_heads(True), TOKENS, {"a": TAGS, "b": LARGE}, "any", "compiled"),
}


@pytest.mark.in_ci("classification", "keras 2", "regression", "own task", "two counts")
@pytest.mark.parametrize("name", MASKED)
def test_masked_steps_count_as_in_keras(name):
    build, x, y, targets, task = MASKED[name]
    ours, theirs = twins(build)
    settings = {"task": task, "local_epochs": 3, "batch_size": math.inf}
    result = train(data_of(x, y, targets), ours, "run", **settings)
    y = y[..., None] if name == "flat targets" else y
    for _ in range(3):
        theirs.train_on_batch(x, y)
    assert_allclose(flat(ours.get_weights()), flat(theirs.get_weights()), atol=1e-5)
    expected = theirs.evaluate(x, y, len(x), verbose=0, return_dict=True)
    assert result.history[-1].test_loss == pytest.approx(expected.pop("loss"), 1e-4)
    for metric in expected.keys() & result.metrics.keys():
        assert result.metrics[metric] == pytest.approx(expected[metric], 1e-4), metric
    assert "top" in result.metrics or name not in ("compiled", "keras 2")


@pytest.mark.in_ci("classification")
@pytest.mark.parametrize("task", ["classification", "compiled"])
@pytest.mark.slow
def test_masks_hold_in_chunks_and_on_devices(task, device_python, tmp_path, monkeypatch):
    """Each client's 45 rows are two chunks on a device, and here."""
    from tff_fedavg.runtimes import simulation

    data, settings = (
        data_of(TOKENS, TAGS, None, 2),
        {"task": task, "algorithm": "fedsgd", "rounds": 2},
    )
    result = train(data, lambda *_: tagger(), "whole", **settings)
    monkeypatch.setattr(simulation, "_CHUNK_SIZE", 32)
    train(data, lambda *_: tagger(), "chunks", **settings)
    serve_to(device_python, tmp_path, lambda *_: tagger(), data, fedavg.TrainConfig(**settings))
    for folder in ("chunks", "served"):
        assert_same_weights(folder, "whole", 1e-6)
    sums = Trainer("served/bundle").metric_sums((TOKENS, TAGS))
    assert sums["count"] == REAL.sum()
    assert sums["loss"] / sums["count"] == pytest.approx(result.history[-1].test_loss, 1e-5)


def test_a_loss_that_cannot_leave_steps_out_is_refused():
    class Total(fedavg.Task):
        def loss(self, outputs, y):
            return tf.reduce_sum(tf.abs(outputs - y), [1, 2])

    with pytest.raises(fedavg.FedAvgError, match="Total is not a mean over steps"):
        train(data_of(STEPS, SHIFTED, "numbers"), stepper(), "run", task=Total())


MODELS = """
import keras

def build(input_shape, num_classes, loss, width=None, activation=None):
    dense = keras.layers.Dense(width or num_classes, activation)
    model = keras.Sequential([keras.Input(input_shape), dense])
    model.compile(loss=loss)
    return model

def huber(*shapes):
    return build(*shapes, keras.losses.Huber(0.1), 1)

def plain(*shapes):
    return build(*shapes, "binary_crossentropy", 1, "sigmoid")

def focal(*shapes):
    return build(*shapes, keras.losses.BinaryFocalCrossentropy(), 1, "sigmoid")
"""


@pytest.mark.in_ci("huber-compiled-data.npz", "focal-compiled-table.csv")
@pytest.mark.parametrize("dataset", ["table.csv", "data.npz"])
@pytest.mark.parametrize(
    ("name", "task"), [("huber", "compiled"), ("plain", "classification"), ("focal", "compiled")]
)
def test_without_a_task_the_compiled_loss_is_used(name, task, dataset):
    Path("models.py").write_text(MODELS)
    y = 1 + (X[:, 0] > 0) if name == "huber" or dataset == "table.csv" else 1 * (X[:, 0] > 0)
    np.savez("data.npz", x=X, y=y)
    np.savetxt("table.csv", np.c_[X, y], "%g", ",", header="a,b,c,d,e,y", comments="")
    flags = [f"--dataset={dataset}", f"--model=models.py:{name}", "--rounds=2"]
    flags += ["--label_column=y"] * (dataset == "table.csv")
    command("train", *flags, "--output_dir=run")
    assert stored("run/config.json")["train"]["task"] == task
    classes = ["--targets=classes"] * (name != "huber")
    command("train", *flags, "--task=compiled", *classes, "--output_dir=stated")
    assert_same_weights("run", "stated", 1e-6)
    if name != "huber" and dataset == "table.csv":
        with pytest.raises(fedavg.FedAvgError, match="takes labels from 0 to 1, but one is 2"):
            command("train", *flags, "--task=compiled")


def test_python_and_the_export_use_the_compiled_loss_too():
    def build(*_):
        model = small_mlp((5,), 1)
        model.compile(keras.optimizers.SGD(0.1), keras.losses.Huber(0.1))
        return model

    (ours, theirs), y = twins(build), X[:, :1] * 2
    save_model(ours, Path("huber.keras"))
    export_bundle(ours, "python")
    command("export", "--model=huber.keras", "--output_dir=command")
    train(data_of(X[:10], y[:10], "numbers"), ours, "run")
    theirs.train_on_batch(X[:10], y[:10])
    found = [
        Trainer(one).client_update(None, (X[:10], y[:10]), 1, 10, 0.1)[0]
        for one in ("python", "command")
    ]
    for weights in (flat(ours.get_weights()), *found):
        assert_allclose(weights, flat(theirs.get_weights()), atol=1e-6)
    with pytest.raises(
        fedavg.FedAvgError, match="takes numbers, but the labels were read as classes"
    ):
        train(
            fedavg.from_dataframe({"a": X[:, 0], "y": CLASSES + 1}, "y"),
            lambda s, _: _huber(s),
            "b",
        )


def _huber(shape):
    model = small_mlp(shape, 1)
    model.compile(loss="huber")
    return model


@pytest.mark.parametrize("task", [None, "regression"])
def test_an_own_train_step_is_refused_and_its_way_on_works(task):
    class Own(keras.Model):
        def train_step(self, data):
            raise AssertionError

    def build(input_shape, num_classes):
        return Own(x := L.Input(input_shape), L.Dense(num_classes)(x))

    def wrapped(*shapes):
        model = build(*shapes)
        return keras.Model(model.inputs, model.outputs)

    data, settings = (
        data_of(X, CLASSES * 10, "numbers") if task else data_of(X, CLASSES),
        {"task": task} if task else {},
    )
    with pytest.raises(fedavg.FedAvgError, match=r"own train_step.*keras\.Model\(model\.inputs"):
        train(data, build, "run", **settings)
    assert train(data, wrapped, "run", **settings).diagnosis is None


def test_a_frozen_variable_stays_frozen_after_the_run():
    def build(*shapes):
        model = small_mlp(*shapes)
        model.layers[0].kernel.trainable = False
        return model

    data = data_of(X, CLASSES)
    kernel = flat(train(data, build, "run").model.get_weights())[:30].tolist()
    trainer = Trainer(fedavg.export_run("run", "bundle").bundle)
    assert trainer.client_update(None, (X, CLASSES), 1, 10, 0.1).weights.size == 57 - 30
    for folder, source in (
        ("initial", load_run("run")[0].keras_model),
        ("file", "run/model.keras"),
    ):
        train(data, source, folder)
        assert saved_weights(folder)[:30].tolist() == kernel
        assert (saved_weights(folder)[30:] != saved_weights("run")[30:]).all()
    assert keras.models.load_model("run/model.keras").count_params() == 57


@pytest.mark.long
def test_a_saved_lora_model_trains_as_its_function_does():
    def build(*_):
        model = keras.Sequential([L.Input((5,)), L.Dense(3)])
        model.layers[0].enable_lora(3)
        return model

    (model := build()).save("lora.keras")
    data = data_of(X, CLASSES)
    assert_allclose(train(data, "lora.keras", "run", rounds=0).model(X), model(X), atol=1e-6)
    saved, built = (
        train(data, one, name, rounds=5) for one, name in (("lora.keras", "run"), (build, "built"))
    )
    assert saved.final_accuracy > max(built.final_accuracy - 0.02, 0.95)
    assert saved.model.layers[0].lora_kernel_b.numpy().any()
