"""What Keras's `fit` can do: weights, steps, schedules, early stops, masks and mixed precision."""

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from serving import serve_to
from sklearn import metrics
from support import (
    assert_same_weights,
    blobs,
    command,
    csv_rows,
    flat,
    load,
    saved_weights,
    small_mlp,
    stored,
    train,
    twins,
)

import tff_fedavg as fedavg
from tflite_client import Trainer, randomness

L = keras.layers
CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def fit(model, batches, rate=0.1, loss=CROSS_ENTROPY):
    model.compile(keras.optimizers.SGD(rate), loss, run_eagerly=True)
    model.fit((batch for batch in batches), steps_per_epoch=len(batches), shuffle=False, verbose=0)
    return flat(model.get_weights())


def batches_of(arrays, size, round_number=1, epochs=1):
    count = len(arrays[0])
    orders = (randomness.batch_order(0, round_number, "c000", e, count) for e in range(epochs))
    places = (order[first : first + size] for order in orders for first in range(0, count, size))
    return [tuple(array[rows] for array in arrays) for rows in places]


def test_weights_and_a_fixed_number_of_steps_equal_fit(tmp_path):
    arrays, (ours, theirs) = blobs((23,)), twins()
    weights = np.random.default_rng(0).integers(0, 4, 23).astype(np.float32)
    train(fedavg.from_arrays(**arrays, sample_weight=weights), ours, tmp_path, local_steps=7)
    batches = batches_of((arrays["x"], arrays["y"], weights), 10, epochs=3)[:7]
    assert_allclose(flat(ours.get_weights()), fit(theirs, batches), atol=1e-6)


@pytest.mark.parametrize("given", ["flags", "object"])
def test_schedules_equal_fit(tmp_path, given):
    arrays, (ours, theirs) = blobs((9,)), twins()
    schedule = keras.optimizers.schedules.PolynomialDecay(0.3, 4, 0.01, power=2)
    settings = {"learning_rate": schedule}
    if given == "flags":
        settings = {"learning_rate": 0.3, "learning_rate_schedule": "cosine", "warmup_rounds": 2}
        schedule = keras.optimizers.schedules.CosineDecay(0.15, 4, 0, "cosine", 0.45, 2)
        rates = [0.15, 0.3, *(0.3 / 0.45 * float(schedule(step)) for step in range(2, 6))]
        schedule = keras.optimizers.schedules.PiecewiseConstantDecay([0, 1, 2, 3, 4], rates)
    train(fedavg.from_arrays(**arrays), ours, tmp_path, rounds=6, **settings)
    expected = fit(theirs, [(arrays["x"], arrays["y"])] * 6, schedule)
    assert_allclose(flat(ours.get_weights()), expected, atol=1e-6)
    assert len(fedavg.predict(tmp_path, arrays["x"])) == 9


def sequences(sizes=(14, 9)):
    random = np.random.default_rng(0)
    x = [random.normal(size=(random.integers(1, 7), 2)).astype("f") for _ in range(sum(sizes))]
    client = np.repeat([f"c{place:03}" for place in range(len(sizes))], sizes)
    return x, [(one.cumsum(0)[:, 0] > 0).astype(int) for one in x], client


def tagger(input_shape=(6, 2), num_classes=2):
    both = L.Bidirectional(L.SimpleRNN(3, return_sequences=True))
    return keras.Sequential([L.Input(input_shape), both, L.Dense(num_classes)])


def test_sequences_of_unequal_length_are_padded_and_masked(tmp_path):
    (x, y, client), (ours, theirs) = sequences((14,)), twins(tagger)
    np.savez(tmp_path / "data.npz", x=np.array(x, object), y=np.array(y, object), client=client)
    data = load("data.npz")
    train(data, ours, tmp_path / "run", batch_size=np.inf)
    padded = [keras.utils.pad_sequences(one, 6, "float32", "post") for one in (x, y)]
    masked = keras.Sequential([L.Input((6, 2)), L.Masking(), theirs])
    assert_allclose(flat(ours.get_weights()), fit(masked, [tuple(padded)]), atol=1e-6)
    alone = [ours(one[None])[0].numpy().argmax(1) for one in x if len(one) == 6]
    found = fedavg.predict(tmp_path / "run", [one for one in x if len(one) == 6] + [x[0][:1]])
    assert found["prediction"][:-1].tolist() == [";".join(map(str, one)) for one in alone]
    with pytest.raises(fedavg.FedAvgError, match="number the tokens from 1"):
        fedavg.from_arrays([[1, 0], [2]], [0, 1])
    np.savez(tmp_path / "code.npz", x=np.array([print, len], object), y=[0, 1])
    with pytest.raises(fedavg.FedAvgError, match="holds Python objects"):
        load("code.npz")


@pytest.mark.long
def test_devices_take_weights_steps_schedules_and_short_sequences(tmp_path, device_python):
    x, y, client = sequences()
    weights = np.random.default_rng(1).random(len(x)).astype(np.float32)
    data = fedavg.from_arrays(x, y, client, sample_weight=weights)
    settings = {"rounds": 3, "local_steps": 5, "batch_size": 4, "warmup_rounds": 2}
    train(data, tagger, tmp_path / "simulated", **settings)
    x, y = (np.array(one, object) for one in (x, y))
    own = [({"x": x[at], "sample_weight": weights[at]}, y[at]) for at in (slice(14), slice(14, 23))]
    serve_to(device_python, tmp_path, tagger, data, fedavg.TrainConfig(**settings), own)
    assert_same_weights("served", "simulated", 1e-5)


def test_a_row_of_weight_0_counts_nowhere(tmp_path, java):
    arrays, random = blobs((150, 150)), np.random.default_rng(0)
    is_wrong = random.random(300) < 0.6
    table = pd.DataFrame(arrays["x"], columns=list("abcde")).assign(site=arrays["client"])
    table = table.assign(Weight=1.0 - is_wrong, y=(arrays["y"] + is_wrong) % 3)
    data = fedavg.from_dataframe(
        table, "y", "site", config=fedavg.DataConfig(weight_column="weight")
    )
    assert data.spec.feature_names == tuple("abcde")
    assert fedavg.train(data, None, fedavg.TrainConfig(rounds=60), tmp_path).final_accuracy > 0.75
    found = fedavg.predict(tmp_path, table[list("abcde")])["prediction"].astype(int)
    assert (found == arrays["y"]).mean() > 0.75
    bundle = fedavg.export_run(tmp_path, tmp_path / "bundle", inference=True).bundle
    x = java.ask("prepare", table.to_dict("records"), bundle=bundle.folder)["x"]
    assert_allclose(x, Trainer(bundle).prepare(table)[0], 1e-5)
    with pytest.raises(fedavg.FedAvgError, match="row 1, column 'Weight': a weight must be"):
        Trainer(bundle).prepare(table.assign(Weight=-1))


def test_a_plateau_and_on_round_stop_a_run_and_leave_its_folder_whole(tmp_path):
    np.savez(tmp_path / "data.npz", **blobs((60, 60)))
    flags = [
        f"--dataset={tmp_path}/data.npz",
        "--patience_rounds=4",
        f"--output_dir={tmp_path}/run",
    ]
    for _ in range(2):  # It stays stopped.
        command("train", *flags)
        scores = [float(row["validation_accuracy"]) for row in csv_rows("run/metrics.csv")]
        assert len(scores) == np.argmax(scores) + 1 + 4
    assert stored("run/summary.json")["rounds"] == len(scores)
    data, folder = fedavg.from_arrays(**blobs()), tmp_path / "asked"
    result = fedavg.train(
        data, small_mlp, None, folder, on_round=lambda m: m.round > 2 and m.stop()
    )
    assert result.rounds == 3
    assert {"model.keras", "report.html", "summary.json"} <= {p.name for p in folder.iterdir()}


@pytest.mark.long
def test_a_class_for_each_pixel(tmp_path, device_python):
    x = np.random.default_rng(0).random((40, 6, 6, 1), np.float32)
    y, client = (x * 3).astype(int), np.resize(["a", "b"], 40)
    data = fedavg.from_arrays(x, y, client, x_test=x, y_test=y)
    result = train(data, None, tmp_path / "simulated", rounds=4)
    pair = y.ravel(), result.model.predict(x, verbose=0).argmax(-1).ravel()
    assert result.metrics["iou"] == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
    assert result.metrics["dice"] == pytest.approx(metrics.f1_score(*pair, average="macro"))
    serve_to(device_python, tmp_path, None, data, fedavg.TrainConfig(rounds=4))
    assert_allclose(saved_weights("served"), flat(result.model.get_weights()), atol=1e-5)


def test_mixed_precision_starts_from_a_weights_file_trains_and_exports(tmp_path):
    def mixed(input_shape, num_classes):
        hidden = L.Dense(6, "relu", dtype="mixed_float16")
        return keras.Sequential([L.Input(input_shape), hidden, L.Dense(num_classes)])

    arrays, theirs = blobs((9,)), small_mlp()
    theirs.save_weights(path := tmp_path / "first.weights.h5")
    data = fedavg.from_arrays(**arrays)
    train(data, mixed, tmp_path / "run", initial_weights=path)
    expected = fit(theirs, [(arrays["x"], arrays["y"])])
    bundle = fedavg.export_run(tmp_path / "run", tmp_path / "bundle").bundle
    assert_allclose(Trainer(bundle).get_weights(), expected, atol=1e-6)
    theirs.save_weights(path)
    with pytest.raises(fedavg.FedAvgError, match="the model differs"):
        train(data, mixed, tmp_path / "run", initial_weights=path)
    with pytest.raises(fedavg.FedAvgError, match="weights that fit this model"):
        train(data, "2nn", tmp_path / "other", initial_weights=path)
