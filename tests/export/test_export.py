"""Exported models, trained where there is no TensorFlow, against the simulator's ClientUpdate."""

import json
import math
import shutil

import layer_models
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from support import blobs, in_simulator, run, stored, train

import tff_fedavg as fedavg
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.assembly import Recipe
from tff_fedavg.core import graphs
from tff_fedavg.export import converter, export_bundle, export_update, lowering, reusing
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.export.signatures import Signatures
from tff_fedavg.models import paper
from tff_fedavg.models.loading import seeded
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import Trainer, progress

L = tf.keras.layers
OF_EACH_FAMILY = pytest.mark.in_ci(
    *("dense_activations", "conv2d_same", "depthwise", "transposed_and_grouped", "max_pool"),
    *("lstm", "layer_norm", "batch_norm", "dropout", "frozen", "regularisers", "softmax"),
)
ON_DEVICE = """
import importlib.util, json, sys
import numpy as np
from tflite_client import Trainer
assert importlib.util.find_spec("tensorflow") is None
folder, cases = sys.argv[1], json.loads(sys.argv[2])
trainer, data = Trainer(folder), np.load(folder + "/data.npz")
start, results = trainer.get_weights(), []
for size, epochs, batch_size, mu in cases:
    examples = data["x"][:size], data["y"][:size]
    result = trainer.client_update(
        start, examples, epochs, batch_size, 0.1, 3, round_number=2, client_id="é", proximal_mu=mu
    )
    results.append([*result.weights, result.loss, trainer.evaluate(examples)[1]])
np.save(folder + "/results.npy", results)
"""


def on_device(python, folder, x, y, cases):
    """For each (examples, E, B, mu): the weights, the loss and the accuracy."""
    np.savez(folder / "data.npz", x=x, y=y)
    result = run(python, "-I", "-c", ON_DEVICE, folder, json.dumps(cases))
    assert result.returncode == 0, result.stderr
    return [(row[:-2], *row[-2:]) for row in np.load(folder / "results.npy")]


def simulated(model, x, y, cases):
    results = {case: in_simulator(model, x, y, *case) for case in cases}
    start = TaskModel(model, spec_of(model)).get_weights()
    assert all(np.abs(w - start).max() > 1e-3 for w, _ in results.values())
    return results


def assert_match(results, expected, tolerance):
    for (weights, loss, *_), case in zip(results, expected, strict=True):
        assert_allclose(weights, expected[case][0], rtol=0, atol=tolerance, err_msg=str(case))
        assert loss == pytest.approx(expected[case][1], 1e-4)


def assert_device_matches(python, folder, model, x, y, cases, tolerance):
    assert_match(on_device(python, folder, x, y, cases), simulated(model, x, y, cases), tolerance)


@pytest.fixture(scope="module", params=layer_models.MODELS)
def layer_bundle(request, tmp_path_factory):
    """An export, examples, and the simulator's weights and loss for each case."""
    with seeded(0):
        model = layer_models.MODELS[request.param]()
    report = export_bundle(model, tmp_path_factory.mktemp("layer"), 4)
    assert not [operator for operator in report.operators if not operator.isupper()]
    cases = [(3, 1, 4, 0)]
    if request.param in ("dropout", "regularisers"):
        cases += [(7, 2, 4, 0), (9, 2, math.inf, 0)]
    x, y = layer_models.examples(model, 9)
    return report.bundle.folder, x, y, simulated(model, x, y, cases)


@OF_EACH_FAMILY
def test_each_kind_of_layer_trains_as_in_the_simulator(layer_bundle, device_python):
    folder, x, y, expected = layer_bundle
    assert_match(on_device(device_python, folder, x, y, list(expected)), expected, 1e-6)


@OF_EACH_FAMILY
def test_each_kind_of_layer_trains_on_androids_runtime(layer_bundle, java):
    folder, x, y, expected = layer_bundle
    assert_match([java.update(folder, x, y, *case) for case in expected], expected, 1e-6)


@pytest.mark.slow
def test_a_long_sequence_makes_a_small_file_and_says_how_far_it_is(tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    model = tf.keras.Sequential([L.Input((128, 3)), L.GRU(32), L.Dense(4)])
    assert export_bundle(model, tmp_path).size_bytes < 200_000
    assert "converting to TFLite" in caplog.text
    assert "unrolled" not in caplog.text


def test_a_cell_with_its_own_gradient_is_unrolled(tmp_path):
    @tf.custom_gradient
    def steep(x):
        return tf.tanh(x), lambda slope: 2 * slope

    report = export_bundle(layer_models.stack((2, 3), L.SimpleRNN(2, steep)), tmp_path, 4)
    assert "WHILE" not in report.operators


def test_a_frozen_base_has_no_backward_pass():
    def counts(trainable):
        base = tf.keras.Sequential([L.Conv2D(3, 2), L.Reshape((8, -1)), L.GRU(2)])
        base.trainable = trainable
        model = layer_models.stack(layer_models.IMAGE, base)
        update = ClientUpdate(TaskModel(model, spec_of(model)), 4)
        graph = Signatures(update.model, 4, update).essence().graph
        types = [operation.type for operation in graph.get_operations()]
        return types.count("Conv2DBackpropFilter"), sum(map(types.count, graphs.LOOPS))

    assert (counts(False), counts(True)) == ((0, 3), (1, 4))


@pytest.mark.slow
def test_an_export_is_reused_until_anything_changes(tmp_path, monkeypatch):

    def update(factor=2.0, seed=0, cell=None, **settings):
        with seeded(seed):
            first = L.SimpleRNN(2, cell) if cell else L.Dense(2)
            model = layer_models.stack((2, 3), first, L.Lambda(lambda x: factor * x))
        recipe = Recipe.of(fedavg.TrainConfig(**settings))
        return recipe.client_update(TaskModel(model, spec_of(model)))

    def name(batch_size=4, **changes):
        made = update(**changes)
        return reusing.name_of(Signatures(made.model, batch_size, made))

    changes = [{}, {"factor": 3.0}, {"seed": 1}, {"batch_size": 5}, {"client_optimizer": "adam"}]
    changes += [{"cell": "tanh"}, {"cell": "relu"}]
    names = [name(**change) for change in changes]
    assert len(set(names)) == len(names)
    assert name(cell="relu") == names[-1]
    first = export_update(update(), tmp_path / "first", 4, cache=tmp_path / "cache")
    monkeypatch.setattr(converter, "convert", lambda *_: 1 / 0)
    again = export_update(
        update(learning_rate=0.5), tmp_path / "again", 4, cache=tmp_path / "cache"
    )
    assert again.bundle.manifest["sha256"] == first.bundle.manifest["sha256"]
    kept = tmp_path / "cache" / names[0]
    kept.write_bytes(kept.read_bytes().replace(b"TFL3", b"TFL4"))
    with pytest.raises(ZeroDivisionError):
        export_update(update(), tmp_path / "damaged", 4, cache=tmp_path / "cache")


def test_a_runs_exports_are_kept_with_it_and_nowhere_else(tmp_path, monkeypatch):
    monkeypatch.delenv("TFF_FEDAVG_EXPORT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    train(fedavg.from_arrays(**blobs()), "linear", tmp_path / "run")
    fedavg.export_run(tmp_path / "run", tmp_path / "bundle")
    assert [path.parent for path in tmp_path.rglob("*.zip")] == [tmp_path / "run/exports"]
    assert {path.name for path in tmp_path.glob("home/*")} <= {"matplotlib"}  # Its list of fonts.


@pytest.mark.in_ci("2nn")
@pytest.mark.parametrize("name", ["2nn", "cnn", "cnn_valid"])
@pytest.mark.slow
def test_the_mnist_models_train_on_a_device(name, digits, device_python, tmp_path):
    with seeded(0):
        model = paper.MODELS[name]((28, 28, 1), 10)
    report = export_bundle(model, tmp_path, 10)
    assert report.size_bytes <= 1.1 * 4 * model.count_params() + 100_000
    x, y = digits[0][:600], digits[1][:600]
    assert_device_matches(device_python, tmp_path, model, x, y, [(10, 1, 10, 0)], 1e-6)
    ((_, _, accuracy),) = on_device(device_python, tmp_path, x, y, [(600, 2, 10, 0)])
    assert accuracy > 0.75
    if name == "2nn":
        cases = [(size, 1, 10, 0) for size in (1, 9, 10, 11, 600)]
        cases += [(600, 2, math.inf, 0), (33, 2, 4, 0), (60, 1, 25, 0), (30, 2, 10, 0.5)]
        assert_device_matches(device_python, tmp_path, model, x, y, cases, 1e-5)


@pytest.mark.parametrize(
    ("name", "shape", "classes"), [("cifar_cnn", (32, 32, 3), 10), ("char_lstm", (6,), 100)]
)
@pytest.mark.long
def test_the_other_two_models_export(name, shape, classes, device_python, tmp_path):
    with seeded(0):
        model = paper.MODELS[name](shape, classes)
    export_bundle(model, tmp_path, 4)
    random = np.random.default_rng(0)
    x, y = (
        random.integers(0, 100, (3, *shape)),
        random.integers(0, 10, (3, *model.output_shape[1:-1])),
    )
    if name == "cifar_cnn":
        x = x.astype(np.uint8)
    else:
        y[0, 2:] = -1
    assert_device_matches(device_python, tmp_path, model, x, y, [(3, 1, 4, 0)], 1e-6)


def test_a_depthwise_layer_wider_than_literts_buffer_trains(device_python, tmp_path):
    model = layer_models.stack((3, 3, 500), L.DepthwiseConv2D(2), L.GlobalAvgPool2D())
    export_bundle(model, tmp_path, 10)
    x, y = layer_models.examples(model, 10)
    assert_device_matches(device_python, tmp_path, model, x, y, [(10, 1, 10, 0)], 1e-6)


def test_a_model_that_amplifies_rounding_exports_with_a_warning(tmp_path, caplog):
    ripple = L.Lambda(lambda x: x + tf.sin(1e6 * x) / 1e6)
    export_bundle(layer_models.vector(L.Dense(6, "tanh"), ripple), tmp_path, 4)
    assert "could be checked no more finely" in caplog.text


def test_an_unsupported_layer_is_refused_by_name(tmp_path):
    model = layer_models.vector(L.Lambda(tf.math.lgamma, name="my_gamma"))
    with pytest.raises(fedavg.FedAvgError, match=r"'my_gamma' \(Lambda\) needs Digamma"):
        export_bundle(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_self_check_catches_a_wrong_gradient(tmp_path, monkeypatch):
    monkeypatch.setitem(lowering.RULES, "ReluGrad", lambda op, g, x: g * 1.0)
    with pytest.raises(fedavg.FedAvgError, match=r"training step .* differs"):
        export_bundle(layer_models.vector(L.ReLU()), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("signature", "words"),
    [("set_weights", "does not keep"), ("apply_gradient", "step .* differs")],
)
def test_the_self_check_tries_each_way_to_change_the_weights(
    signature, words, tmp_path, monkeypatch
):
    right = getattr(Signatures, signature)
    monkeypatch.setattr(Signatures, signature, lambda own, flat, *rest: right(own, 2 * flat, *rest))
    with pytest.raises(fedavg.FedAvgError, match=words):
        export_bundle(layer_models.vector(L.ReLU()), tmp_path)


def test_a_layer_that_would_see_the_padding_is_refused(tmp_path):
    model = layer_models.vector(L.Lambda(lambda x: x - tf.reduce_mean(x, 0)))
    with pytest.raises(fedavg.FedAvgError, match="mix the examples"):
        export_bundle(model, tmp_path, 4)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model = layer_models.vector(L.BatchNormalization())
    return export_bundle(model, tmp_path_factory.mktemp("bundle"), 4).bundle.folder, model


def test_weights_cross_bit_for_bit_and_inference_is_keras(exported):
    folder, model = exported
    trainer = Trainer(folder)
    x, y = layer_models.examples(model, 11)
    logits = model(x).numpy()
    assert_allclose(trainer.infer(x), logits, atol=1e-5)
    loss = tf.keras.losses.sparse_categorical_crossentropy(y, logits, from_logits=True)
    assert trainer.evaluate((x, y)) == pytest.approx(
        (np.mean(loss), np.mean(logits.argmax(1) == y)), 1e-5
    )
    odd = np.random.default_rng(0).bytes(4 * model.count_params())
    trainer.set_weights(np.frombuffer(odd, np.float32))
    assert trainer.get_weights().tobytes() == odd


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model, manifest: model.__delitem__(slice(-9, None)), "truncated or altered"),
        (lambda model, manifest: model.__setitem__(999, model[999] ^ 1), "truncated or altered"),
        (lambda model, manifest: manifest.update(format_version=2), "format version 2"),
        (lambda model, manifest: manifest.update(format_version=5), "version 5.*Upgrade"),
        (lambda model, manifest: manifest["data"].update(required=["units"]), "requires 'units'"),
        (lambda model, manifest: manifest.update(batch_size=5), "altered"),
        (lambda model, manifest: manifest["tensors"].pop(), "altered"),
        (lambda model, manifest: manifest.pop("sha256"), "lacks 'sha256'"),
    ],
)
def test_a_damaged_bundle_is_refused(exported, tmp_path, change, message):
    folder = shutil.copytree(exported[0], tmp_path / "bundle")
    model = bytearray((folder / "model.tflite").read_bytes())
    manifest = stored(folder / "manifest.json")
    change(model, manifest)
    (folder / "model.tflite").write_bytes(model)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(fedavg.FedAvgError, match=message):
        Trainer(folder)


@pytest.mark.parametrize(
    ("x", "y", "batch_size", "message"),
    [
        (np.ones((2, 6)), [0, 1], 4, r"shape \(6,\)"),
        (np.ones((2, 5)), [0, 3], 4, "label 3; labels run from 0 to 2"),
        (np.ones((2, 5)), [0, -1], 4, "label -1"),
        (np.ones((2, 5)), [0], 4, "2 examples"),
        (np.full((2, 5), np.nan), [0, 1], 4, "NaN"),
        (np.ones((9, 5)), [0] * 9, math.inf, "Batch normalisation"),
    ],
)
def test_bad_data_is_refused_before_training(exported, x, y, batch_size, message):
    trainer = Trainer(exported[0])
    before = trainer.get_weights()
    with pytest.raises(fedavg.FedAvgError, match=message):
        trainer.client_update(None, (x, y), 1, batch_size, 0.1)
    assert (trainer.get_weights() == before).all()
