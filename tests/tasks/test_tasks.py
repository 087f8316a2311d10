"""Tasks against Keras, metrics against scikit-learn, and what a run says of a useless model."""

import logging
import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from serving import serve_to
from sklearn import metrics as sk
from support import (
    assert_same_weights,
    command,
    csv_rows,
    flat,
    load,
    named,
    small_mlp,
    stored,
    train,
    twins,
)

import tff_fedavg as fedavg
from tflite_client import Trainer

keras, L = tf.keras, tf.keras.layers
RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(900, 5)).astype(np.float32)
NOISE = RANDOM.normal(size=(900, 3))
CLASSES = X[:, :3].argmax(1)
IDS = {"user": RANDOM.integers(0, 12, 900), "item": RANDOM.integers(0, 15, 900)}
WAVES = np.sin(np.arange(12) / 2 + RANDOM.uniform(0, 7, (900, 1)))[..., None].astype(np.float32)
CLIENT = np.arange(600) % 3


@pytest.fixture(autouse=True)
def _all_messages(caplog):
    caplog.set_level(logging.INFO, "tff_fedavg")


def rows(values, chosen):
    is_named = isinstance(values, dict)
    return {k: v[chosen] for k, v in values.items()} if is_named else values[chosen]


def split(x, y):
    first, rest = slice(600), slice(600, None)
    return {
        "x": rows(x, first),
        "y": rows(y, first),
        "x_test": rows(x, rest),
        "y_test": rows(y, rest),
    }


def data_of(x, y, targets=None, client=CLIENT):
    np.savez("data.npz", **named(**split(x, y), client=client))
    return load("data.npz", targets=targets)


def table(**columns):
    lines = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
    with open("table.csv", "w") as file:
        file.write("\n".join([",".join(columns), *lines]))
    return "--dataset=table.csv", f"--label_column={list(columns)[-1]}", "--client_fraction=1"


def summary(folder="run"):
    return stored(f"{folder}/summary.json")


def recommender(input_shape, num_classes):
    assert input_shape == {"item": (), "user": ()}
    ids = {name: L.Input((), dtype="int32", name=name) for name in ("user", "item")}
    both = L.Concatenate()([L.Embedding(15, 3)(one) for one in ids.values()])
    return keras.Model(ids, L.Dense(num_classes)(both))


def autoencoder(input_shape, num_classes):
    down, up = L.Conv1D(8, 3, 2, "same", activation="relu"), L.Conv1DTranspose(1, 3, 2, "same")
    return keras.Sequential([L.Input(input_shape), down, up])


def assert_scores(result, expected, y, predicted, **average):
    for name in ("precision", "recall", "f1"):
        expected[name] = getattr(sk, f"{name}_score")(y, predicted, **average)
    assert result.metrics.pop("auc") == pytest.approx(expected.pop("auc"), abs=2e-3)
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_metrics_equal_scikit_learns(classes):
    y = (X[:, :classes] + NOISE[:, :classes] + [0.8, 0, 0][:classes]).argmax(1)
    result, y = train(data_of(X, y), small_mlp, "run"), y[600:]
    scores = tf.nn.softmax(result.model(X[600:])).numpy()
    auc = sk.roc_auc_score(y, scores[:, 1] if classes == 2 else scores, multi_class="ovr")
    expected = {
        "accuracy": sk.accuracy_score(y, scores.argmax(1)),
        "balanced_accuracy": sk.balanced_accuracy_score(y, scores.argmax(1)),
        "auc": auc,
    }
    assert result.baseline["accuracy"] == pytest.approx(np.bincount(y).max() / len(y))
    assert_scores(
        result, expected, y, scores.argmax(1), average="binary" if classes == 2 else "macro"
    )


def test_multilabel_learns_each_label_and_equals_scikit_learn():
    y = (X[:, :2] > [0, 0.5]).astype(int)
    result = train(data_of(X, y, "multilabel"), small_mlp, "run", task="multilabel", rounds=8)
    logits, y = result.model(X[600:]).numpy(), y[600:]
    each = ((logits > 0) == y).mean(0)
    assert each.min() > 0.9
    expected = {"accuracy": each.mean(), "accuracy_1": each[1], "auc": sk.roc_auc_score(y, logits)}
    assert_scores(result, expected, y, logits > 0, average="macro")


def test_regression_is_in_the_users_units_everywhere_and_runs_on_devices(device_python, tmp_path):
    y = np.stack([2e5 + 3e4 * X[:, 0], 0.01 * (X[:, 1] - X[:, 2])], 1)
    data, settings = data_of(X, y, "numbers"), {"task": "regression", "rounds": 6}
    result, y = train(data, small_mlp, "run", **settings), y[600:]
    predicted = keras.models.load_model("run/model.keras")(X[600:]).numpy()
    expected = {
        "rmse": sk.mean_squared_error(y, predicted) ** 0.5,
        "mae": sk.mean_absolute_error(y, predicted),
        "r2": sk.r2_score(y, predicted),
    }
    assert {name: summary()["metrics"][name] for name in expected} == pytest.approx(expected, 1e-3)
    assert min(result.metrics["r2_0"], result.metrics["r2_1"]) > 0.95
    assert result.baseline["rmse"] == pytest.approx(y.var(0).mean() ** 0.5, 1e-4)
    assert result.best == min(m.task_metrics["rmse"] for m in result.history)
    serve_to(device_python, tmp_path, small_mlp, data, fedavg.TrainConfig(**settings), flags=save)
    assert_same_weights("served", "run", 1e-4)
    assert_allclose(Trainer("model 0").infer(X[600:]), predicted, 1e-3, 1e-5)


def save(name):
    return [f"--save_model=model {name}"]


@pytest.mark.long
def test_an_autoencoder_learns_and_runs_on_devices(device_python, tmp_path):
    data, settings = data_of(WAVES, WAVES, "inputs"), {"task": "reconstruction", "local_epochs": 5}
    result = train(data, autoencoder, "run", rounds=5, **settings)
    errors = result.model(WAVES[600:]).numpy() - WAVES[600:]
    assert 0.15 > result.metrics["rmse"] == pytest.approx((errors**2).mean() ** 0.5, 1e-4)
    unlabelled = [(WAVES[:600][k == CLIENT], None) for k in range(3)]
    config = fedavg.TrainConfig(rounds=5, **settings)
    serve_to(device_python, tmp_path, autoencoder, data, config, unlabelled)
    assert_same_weights("served", "run", 1e-4)


@pytest.mark.long
def test_a_recommender_learns_and_runs_on_devices_with_adam(device_python, tmp_path):
    liked = (IDS["user"] % 2) | (IDS["item"] % 2)
    data = data_of(IDS, liked)
    settings = {"client_optimizer": "adam", "learning_rate": 0.03, "rounds": 3}
    settings |= {"weight_decay": 0.01, "gradient_clip": 0.2, "class_weights": "0:2"}
    assert train(data, recommender, "run", **settings).final_accuracy > 0.95
    own = [np.flatnonzero(k == CLIENT) for k in range(3)]
    examples = [(rows(IDS, chosen), liked[chosen]) for chosen in own]
    serve_to(device_python, tmp_path, recommender, data, fedavg.TrainConfig(**settings), examples)
    assert_same_weights("served", "run", 1e-4)


def test_a_lookup_layer_learns_and_exports():
    def build(input_shape, num_classes):
        encode = L.IntegerLookup(vocabulary=list(range(100, 115)), output_mode="multi_hot")
        return keras.Sequential([L.Input(input_shape, dtype="int32"), encode, L.Dense(num_classes)])

    x = IDS["item"][:, None] + 100
    result = train(data_of(x, x[:, 0] % 2), build, "run", rounds=5)
    assert result.final_accuracy > 0.95
    unseen = np.array([[100], [107], [3]])
    trainer = Trainer(fedavg.export_run("run", "bundle").bundle)
    assert_allclose(trainer.infer(unseen), result.model(unseen), atol=1e-6)
    with pytest.raises(fedavg.FedAvgError, match="uint8 features are divided"):
        train(data_of(x.astype(np.uint8), x[:, 0] % 2), build, "bytes")


def test_one_hot_labels_are_the_same_data():
    plain = data_of(X, CLASSES)
    one_hot = data_of(X, np.eye(3, dtype=np.float32)[CLASSES])
    assert (one_hot.fingerprint, one_hot.spec) == (plain.fingerprint, plain.spec)


def tilted(y, predicted):
    return tf.reduce_mean(tf.maximum(0.8 * (y - predicted), 0.2 * (predicted - y)), -1)


def test_compiled_losses_weights_and_metrics_are_kerass_own():
    def build(*_):
        hidden = L.Dense(6, "tanh")(x := L.Input((5,)))
        heads = {"kind": L.Dense(3, "softmax", name="kind"), "size": L.Dense(1, name="size")}
        model = keras.Model(x, {name: head(hidden) for name, head in heads.items()})
        model.compile(
            keras.optimizers.SGD(0.1),
            {"kind": "sparse_categorical_crossentropy", "size": tilted},
            loss_weights={"kind": 0.5, "size": 2.0},
            metrics={"size": [keras.metrics.LogCoshError(name="logcosh")]},
        )
        return model

    y = {"kind": CLASSES, "size": X[:, :1] * 3}
    data, (ours, theirs) = data_of(X, y, "any", CLIENT * 0), twins(build)
    result = train(data, ours, "run", task="compiled", local_epochs=3, batch_size=math.inf)
    for _ in range(3):
        theirs.train_on_batch(X[:600], rows(y, slice(600)))
    assert_allclose(flat(ours.get_weights()), flat(theirs.get_weights()), atol=1e-5)
    found = theirs.evaluate(X[600:], rows(y, slice(600, None)), 300, verbose=0, return_dict=True)
    assert result.history[-1].test_loss == pytest.approx(found["loss"], 1e-4)
    assert result.metrics["size_logcosh"] == pytest.approx(found["size_logcosh"], 1e-4)
    config = fedavg.TrainConfig(task="compiled")
    trainer = Trainer(fedavg.export_run("run", "bundle", 4, ours, config).bundle)
    assert_allclose(trainer.infer(X[:3])["size"], ours(X[:3])["size"], atol=1e-5)


def test_quantities_are_not_taken_for_classes_in_silence(caplog):
    flags = table(a=X[:, 0], b=X[:, 1], rentals=(200 + 40 * X[:, 0] - 20 * X[:, 1]).astype(int))
    command("train", *flags, "--model=2nn", "--rounds=30", "--target=4", "--output_dir=run")
    errors = [float(row["test_rmse"]) for row in csv_rows("run/metrics.csv")]
    assert errors[-1] < 4 < min(errors[:-1])
    assert summary()["rounds_to_target"] == len(errors)
    assert "--task=regression" not in caplog.text
    with pytest.raises(fedavg.FedAvgError, match=r"read as numbers.*--targets"):
        command("train", *flags, "--task=classification")
    command("train", *flags, "--targets=classes", "--rounds=0")
    with pytest.raises(fedavg.FedAvgError, match=r"different numbers\. .*--task=regression"):
        command("train", *table(a=X[:, 0], kind=100 + 7 * (np.arange(len(X)) % 25)))
    with pytest.raises(fedavg.FedAvgError, match=r"numbers with fractions.*--task=regression"):
        command("train", *table(a=X[:, 0], icd_code=10 + X[:, 1].round(2)))
    with pytest.raises(fedavg.FedAvgError, match="up to 99,999, but only 2"):
        train(data_of(X, 99999 * (CLASSES > 0)), "2nn", "far")


def test_a_rare_class_that_is_never_found_is_said_and_class_weights_find_it(caplog, capsys):
    flags = [*table(a=X[:, 0], fraud=(X[:, 0] + X[:, 1] > 2.4).astype(int)), "--rounds=5"]
    command("train", *flags, "--output_dir=run")
    assert summary()["metrics"]["recall"] == 0
    assert "It finds 0 of the " in caplog.text
    assert "--class_weights" in summary()["diagnosis"]
    out = capsys.readouterr().out
    assert f"constant prediction scores: accuracy {summary()['final_accuracy']:.2%}" in out
    assert "auc " in out
    command("train", *flags, "--class_weights=balanced", "--output_dir=weighted")
    assert summary("weighted")["metrics"]["recall"] > 0.5


def test_class_weights_take_kerass_step():
    (ours, theirs), weights = twins(), {0: 3.0, 1: 1.0, 2: 0.5}
    data = data_of(X, CLASSES, None, CLIENT * 0)
    train(data, ours, "run", algorithm="fedsgd", class_weights=weights)
    theirs.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    theirs.train_on_batch(X[:600], CLASSES[:600], class_weight=weights)
    assert_allclose(flat(ours.get_weights()), flat(theirs.get_weights()), atol=1e-6)


def test_a_model_that_learned_nothing_gets_a_likely_cause(digits, caplog):
    def zeros(input_shape, num_classes):
        hidden = L.Dense(32, "relu", kernel_initializer="zeros")
        return keras.Sequential(
            [L.Input(input_shape), hidden, L.Dense(3, kernel_initializer="zeros")]
        )

    assert "start at zero" in train(data_of(X, CLASSES), zeros, "zeros").diagnosis
    assert "learned nothing" in caplog.text
    data = data_of(digits[0][:900].reshape(900, -1), digits[1][:900])
    assert (
        "rate=3 is too high" in train(data, small_mlp, "high", learning_rate=3, rounds=3).diagnosis
    )
    assert train(data, small_mlp, "sound", rounds=3).diagnosis is None


def test_sweeps_and_plots_go_by_a_metric_where_lower_is_better(tmp_path):
    data = data_of(X, 2 * X[:, 0], "numbers")
    config = fedavg.TrainConfig(task="regression", metric="mae", target=0.2, rounds=40)
    (row,) = fedavg.sweep(data, small_mlp, [config], [0.0001, 0.03], "sweep", widen=False)
    curve = [float(one["test_mae"]) for one in csv_rows(f"sweep/{row.run_dir}/metrics.csv")]
    crossing = len(curve) - (0.2 - curve[-1]) / (min(curve[:-1]) - curve[-1])
    assert (row.learning_rate, row.best) == (0.03, curve[-1])
    assert row.rounds_to_target == pytest.approx(crossing)
    command("plot", "--run_dir=sweep", "--output=mae.svg")
    assert "Test mae" in (tmp_path / "mae.svg").read_text()
    with pytest.raises(fedavg.FedAvgError, match=r"no metric 'auc'.*rmse, mae"):
        train(data, small_mlp, "run", task="regression", metric="auc")
