"""Real clients, some of them faulty, against a coordinator in this process."""

import time

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from serving import JAVA, Device, fleet, serve_beside
from sklearn import metrics as oracle
from support import (
    assert_same_weights,
    blobs,
    csv_rows,
    flat,
    held_by,
    saved_weights,
    small_mlp,
    stored,
    train,
    wait_for,
)

import tff_fedavg as fedavg
from tff_fedavg.coordinator.screening import Report, Screen, SumScreen
from tff_fedavg.training.exporting import load_run
from tflite_client import Trainer
from tflite_client.connection import Connection
from tflite_client.wire import metric_reports


def faulty(factor=1, claim=None):
    class Faulty(Connection):
        def request(self, method, path, body=None, headers=None, **more):
            if "X-Examples" in (headers or {}):
                body = (np.frombuffer(body, "<f4") * factor).astype("<f4").tobytes()
                headers = {**headers, "X-Examples": str(claim or headers["X-Examples"])}
            return super().request(method, path, body, headers, **more)

    return Faulty


def served(data, folder, model=small_mlp, kinds=None, server=None, **settings):
    config, work = fedavg.TrainConfig(**settings), fleet(data, folder / "cache", kinds)
    server = {"clients_per_round": len(data.train), **(server or {})}
    serve_beside(work, folder / "run", model, data.spec, config, **server)
    return csv_rows(folder / "run/metrics.csv")


def test_faulty_devices_are_named_and_the_rest_match_the_simulator(tmp_path, caplog):
    """The honest ones differ 12,000-fold in size. A liar weighs as the largest plausible peer."""
    arrays = blobs((1, 4, 22, 30, 30, 12_000, 25))
    kinds = {"c006": faulty(1000), "c004": faulty(claim=99_999)}
    rows = served(fedavg.from_arrays(**arrays), tmp_path, kinds=kinds, rounds=1)
    assert (rows[0]["clients"], rows[0]["rejected"], rows[0]["examples"]) == ("6", "1", "12087")
    honest = {k: v if "test" in k else v[:-25] for k, v in arrays.items()}
    train(fedavg.from_arrays(**honest), small_mlp, tmp_path / "simulated")
    assert_same_weights("run", "simulated", 1e-4)
    assert "device 'c006': its update is set aside" in caplog.text
    assert "device 'c004': it claims 99,999 examples, and weighs as 30" in caplog.text
    assert (Trainer(tmp_path / "run/bundle").get_weights() == saved_weights("run")).all()


def test_the_scores_of_a_device_that_is_set_aside_do_not_count(tmp_path):
    data, server = fedavg.from_arrays(**blobs([40] * 4)), {"device_test_fraction": 0.3}
    (row,) = served(data, tmp_path, kinds={"c003": faulty(1000)}, server=server, rounds=1)
    honest = fedavg.from_arrays(**{k: v[:120] for k, v in blobs([40] * 4).items()})
    expected = train(held_out(honest, 0.3), small_mlp, tmp_path / "simulated").history[0]
    assert float(row["test_loss"]) == pytest.approx(expected.test_loss, 1e-4)


def test_a_robust_aggregator_keeps_the_screen_on(tmp_path):
    """It withstands one of five, and two are faulty."""
    arrays, kinds = blobs([20] * 5), {"c003": faulty(1000), "c004": faulty(1000)}
    data = fedavg.from_arrays(**arrays)
    rows = served(data, tmp_path, kinds=kinds, rounds=1, aggregator="trimmed_mean")
    assert rows[0]["rejected"] == "2"
    honest = fedavg.from_arrays(**{k: v if "test" in k else v[:60] for k, v in arrays.items()})
    train(honest, small_mlp, tmp_path / "simulated", "trimmed_mean")
    assert_same_weights("run", "simulated", 1e-6)


def test_masked_rounds_with_a_very_large_site_give_the_plain_weights(tmp_path):
    data = fedavg.from_arrays(**blobs((3, 20_000, 40)))
    rows = served(data, tmp_path, kinds={"c002": JAVA}, rounds=1, secure_aggregation=True)
    assert float(rows[0]["cut_share"]) == 0
    first = train(data, small_mlp, tmp_path / "plain", rounds=0).model.get_weights()
    train(data, small_mlp, tmp_path / "plain")
    assert 20_000 * np.abs(saved_weights("plain") - flat(first)).max() > 10 * 1024
    assert_same_weights("run", "plain", 1e-4)


def test_a_hidden_mean_may_be_longer_in_a_round_with_a_large_site():
    screen = SumScreen(fedavg.TrainConfig())
    assert not any(screen.fault(np.float32([0.1]), 1, 500, 10) for _ in range(5))
    assert screen.fault(np.float32([5]), 1, 500, 10)
    assert not screen.fault(np.float32([5]), 1, 50_000, 10)


@pytest.mark.parametrize("cohort", [1, 2, 3, 40])
def test_the_screen_works_for_any_cohort_and_order(cohort):
    random, faults = np.random.default_rng(cohort), []
    screen = Screen(fedavg.TrainConfig(), True, lambda name, *_: faults.append(name))
    for number in range(1, 30):
        screen.begin_round(20.0)
        sizes = random.lognormal(0, 0.5, cohort) / number**0.5
        bad = random.integers(cohort) if number % 4 == 1 and number + cohort > 2 else None
        reports = [
            Report(
                f"{number}/{i}", np.float32([size * (1000 if i == bad else 1)]), 50, 1, np.zeros(0)
            )
            for i, size in enumerate(sizes)
        ]
        counted = [report for report in reports if screen.passes(report)] + list(screen.released())
        expected = [(r.client_id, r.delta[0]) for i, r in enumerate(reports) if i != bad]
        assert sorted((r.client_id, r.delta[0]) for r in counted) == sorted(expected)
    assert len(faults) == 8 - (cohort == 1)
    screen.close()


def held_out(data, fraction):
    """The training data, and the test data, as the devices split theirs."""
    parts = [data.train.examples(place) for place in range(len(data.train))]
    x, y = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    pairs = zip(data.train.client_ids, data.train.sizes, strict=True)
    test = np.concatenate([held_by(name, n, fraction) for name, n in pairs])
    owners = np.repeat(data.train.client_ids, data.train.sizes)
    assert test.mean() == pytest.approx(fraction, abs=0.1)
    return fedavg.from_arrays(
        x[~test], y[~test], owners[~test], x_test=x[test], y_test=y[test], client_test=owners[test]
    )


def test_devices_evaluate_their_own_models_as_the_simulator_does(tmp_path):
    data = fedavg.from_arrays(**blobs((30, 40, 50)))
    settings = {
        "rounds": 9,
        "eval_every": 2,
        "local_layers": "-1",
        "finetune_epochs": 1,
        "metric": "loss",
    }
    expected = train(held_out(data, 0.3), small_mlp, tmp_path / "simulated", **settings).history
    target = (expected[1].test_loss + expected[3].test_loss) / 2
    server = {"device_test_fraction": 0.3}
    rows = served(data, tmp_path, small_mlp, {"c001": JAVA}, server, target=target, **settings)
    assert [row["round"] for row in rows if row["test_loss"]] == ["2", "4"]
    for name in ("test_loss", "test_accuracy", "test_auc", "test_f1", "client_accuracy_worst"):
        assert float(rows[3][name]) == pytest.approx(expected[3].cells()[name], abs=2e-4), name
    summary = stored("run/summary.json")
    assert (summary["best_round"], summary["rounds_to_target"]) == (4, 4)
    assert summary["metrics"]["accuracy"] > summary["baseline"]["accuracy"]


def test_secure_rounds_are_judged_by_their_effect_and_evaluated_in_secret(
    tmp_path, caplog, monkeypatch
):
    arrays = blobs((30, 40, 50))
    y = 1e6 + 2e5 * arrays["x"][:, 0]
    config = fedavg.DataConfig(targets="numbers")
    data = fedavg.from_arrays(arrays["x"], y, arrays["client"], config=config)
    honest, faults = Trainer.client_update, []

    def once_faulty(self, weights, *arguments, **more):
        result = honest(self, weights, *arguments, **more)
        if (more.get("round_number"), more.get("client_id")) == (2, "c001") and not faults:
            faults.append(
                result := result._replace(weights=weights + 1000 * (result.weights - weights))
            )
        return result

    monkeypatch.setattr(Trainer, "client_update", once_faulty)
    server = {"device_test_fraction": 0.3}
    settings = {"task": "regression", "secure_aggregation": True, "rounds": 2, "eval_every": 2}
    rows = served(data, tmp_path, "linear", {"c002": JAVA}, server, **settings)
    assert [row["abandoned"] for row in rows] == ["0", "1"]
    assert "the hidden updates' mean" in caplog.text
    pairs = zip(data.train.client_ids, data.train.sizes, strict=True)
    test = np.concatenate([held_by(name, n, 0.3) for name, n in pairs])
    guesses = fedavg.predict(tmp_path / "run", arrays["x"][test])["prediction"]
    assert float(rows[1]["test_rmse"]) == pytest.approx(
        oracle.root_mean_squared_error(y[test], guesses), 1e-3
    )
    assert float(rows[1]["test_r2"]) == pytest.approx(oracle.r2_score(y[test], guesses), 1e-4)
    assert float(rows[1]["test_r2"]) > 0.5


def test_limbs_add_up_over_the_largest_cohort():
    values = np.array([0, 1, -1, 2.3e-4, -7e17, 1234567.891, 2.0**15 - 1])
    total = metric_reports.to_limbs(values) * np.uint32(metric_reports.MOST_CLIENTS)
    found, clients = metric_reports.from_limbs(total)
    assert_allclose(found / clients, values, rtol=1e-15, atol=1e-9)


def with_a_frozen_base(input_shape, num_classes):
    layers = tf.keras.layers
    base = [layers.Dense(300, "relu", trainable=False), layers.BatchNormalization(trainable=False)]
    head = [layers.Dense(4), layers.BatchNormalization(), layers.Dense(4, trainable=False)]
    return tf.keras.Sequential([layers.Input(input_shape), *base, *head, layers.Dense(num_classes)])


@pytest.mark.long
def test_frozen_weights_travel_only_in_the_bundle(tmp_path):
    data = fedavg.from_arrays(**blobs((10, 20, 30)))
    rows = served(data, tmp_path, with_a_frozen_base, {"c001": JAVA}, rounds=2)
    result = train(data, with_a_frozen_base, tmp_path / "simulated", rounds=2)
    assert_same_weights("run", result.output_dir, 1e-5)
    moving = 1204 + 16 + 15
    assert int(rows[1]["bytes_up"]) == int(rows[1]["bytes_down"]) == 4 * 3 * moving
    assert result.history[1].bytes_up == result.history[1].bytes_down == 4 * 3 * moving


def test_when_every_device_diverges_the_server_says_so(tmp_path, caplog):
    data = fedavg.from_arrays(**blobs((30, 40)))

    def work(url):
        for name in "ab":
            device = Device(url, name).assigned()
            device.weights()
            device.connection.request("DELETE", "/v1/report", None, device.headers)
        wait_for(lambda: "abandoned" in caplog.text, 10)

    serve_beside(work, tmp_path, "linear", data.spec, None, clients_per_round=2, round_seconds=0.5)
    assert "again: training diverged on every device that answered" in caplog.text
    assert "came in time" not in caplog.text


def test_a_buffer_takes_stale_reports_at_a_discount_and_each_once(tmp_path):
    def work(url):
        def rounds():
            return len(csv_rows("metrics.csv"))

        slow, *quick = (Device(url, name).assigned() for name in ("slow", "a", "b"))
        start = slow.weights()
        for number in range(1, 4):
            for device in quick:
                assert device.assigned().task["round"] == number
                assert device.report(np.full(18, 0.01)) == (200, "accepted")
            wait_for(lambda: rounds() == number)  # noqa: B023
        assert (slow.weights() == start).all()
        for _ in range(3):
            assert slow.report(np.full(18, 0.04), 3) == (200, "accepted")
        time.sleep(0.1)
        assert rounds() == 3
        quick[0].assigned().report(np.full(18, 0.01))
        wait_for(lambda: rounds() == 4)
        return start

    config = fedavg.TrainConfig(async_buffer=2)
    start = serve_beside(
        work, tmp_path, "linear", fedavg.DataSpec((5,), 3), config, clients_per_round=3
    )
    change = load_run(tmp_path)[0].get_weights() - start
    assert_allclose(change, 3 * 0.01 + (3 * 0.04 / np.sqrt(1 + 3) + 0.01) / 4, atol=1e-6)
    assert (Trainer(tmp_path / "bundle").get_weights() == load_run(tmp_path)[0].get_weights()).all()
