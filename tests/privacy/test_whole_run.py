"""Epsilon covers a run's start, its split and its scores, and protection is inherited."""

import json

import dp_accounting
import numpy as np
import pytest
from numpy.testing import assert_allclose
from serving import JAVA, Processes, fleet, request, serve_beside
from support import (
    blobs,
    command,
    csv_rows,
    held_by,
    patients,
    saved_weights,
    small_mlp,
    stored,
    train,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tff_fedavg as fedavg
from tff_fedavg.evaluation import private_scores
from tff_fedavg.training import defaults, loop
from tflite_client.wire import metric_reports

ARRAYS = blobs([30] * 4)
DATA = fedavg.from_arrays(**ARRAYS)
DP = "--dp_noise_multiplier=2"


def gaussians(*noises):
    accountant = dp_accounting.pld.PLDAccountant()
    for noise in noises:
        accountant.compose(dp_accounting.GaussianDpEvent(noise))
    return accountant.get_epsilon(1e-5)


def protection(folder, *flags):
    """What a served run tells its devices."""
    with Processes(folder) as processes:
        server = processes.serve(
            *flags, "--rounds=1", "--clients_per_round=3", "--device_test_fraction=0"
        )
        return json.loads(request(server, "GET", "/v1/terms")[1])["protection"]


@pytest.mark.parametrize(
    ("flags", "hidden", "noises"),
    [
        ([], "masked", [2, 2, 2]),
        (["--public_start"], "masked", [2]),
        (["--dp_noise_multiplier=5", "--nosecure_aggregation"], None, [2, 2, 5]),
        (["--nodp"], "masked", None),
    ],
)
def test_protection_and_what_was_spent_are_inherited(flags, hidden, noises, tmp_path):
    train(
        DATA, "linear", tmp_path / "first", rounds=2, dp_noise_multiplier=2, secure_aggregation=True
    )
    found = protection(tmp_path, f"--initial_run={tmp_path}/first", *flags)
    assert found["hidden"] == hidden
    assert found.get("epsilon") == (noises and pytest.approx(gaussians(*noises), 1e-3))


def test_a_spent_target_and_a_key_holder_are_not_dropped(tmp_path):
    train(DATA, "linear", tmp_path / "spent", dp_target_epsilon=3)
    train(DATA, "linear", tmp_path / "encrypted", homomorphic=True)
    for name, words in (("spent", "has spent epsilon 3"), ("encrypted", "needs --key_holder")):
        with pytest.raises(fedavg.FedAvgError, match=words):
            command("serve", f"--initial_run={tmp_path}/{name}", "--port=0")
    found = protection(tmp_path, f"--initial_run={tmp_path}/spent", "--dp_target_epsilon=5")
    assert found["epsilon"] == pytest.approx(5, 1e-3)
    noise = (
        stored(tmp_path / name / "config.json")["train"]["dp_noise_multiplier"]
        for name in ("spent", "run")
    )
    assert gaussians(*noise) == pytest.approx(5, 1e-3)


def test_no_epsilon_is_claimed_over_a_start_that_was_not_private(tmp_path):
    patients()[["site", "weight", "outcome"]].to_csv("a.csv", index=False)
    table = ["--dataset=a.csv", "--label_column=outcome", "--client_column=site", "--rounds=1"]
    command("train", *table, "--output_dir=plain")
    np.savez("a.npz", **ARRAYS)
    train(DATA, "linear", "arrays")
    for line, words in (
        (["serve", "--initial_run=plain"], "without differential privacy"),
        (["serve", "--model=plain/model.keras"], "without differential privacy"),
        (
            ["train", "--model=arrays/model.keras", "--dataset=a.npz"],
            "without differential privacy",
        ),
        (["serve", "--schema=plain/schema.json"], "fitted preprocessing"),
        (["train", *table, "--schema=plain/schema.json"], "fitted preprocessing"),
    ):
        with pytest.raises(fedavg.FedAvgError, match=f"{words}.*--public_start"):
            command(*line, DP)
    found = protection(tmp_path, "--initial_run=plain", DP, "--public_start")
    assert found["epsilon"] == pytest.approx(gaussians(2), 1e-3)


def test_made_up_users_need_asking_for(tmp_path):
    arrays = ARRAYS["x"], ARRAYS["y"]
    with pytest.raises(fedavg.FedAvgError, match="without client ids"):
        train(fedavg.from_arrays(*arrays), "linear", tmp_path, dp_noise_multiplier=1)
    asked = fedavg.from_arrays(*arrays, config=fedavg.DataConfig(dataset="a", partition="iid"))
    assert train(asked, "linear", tmp_path, dp_noise_multiplier=1).epsilon


def test_one_user_changes_no_others_training_rows_and_no_time_is_recorded(tmp_path):
    table = patients()[["weight", "outcome"]].assign(
        user=np.arange(300) // 10, weight=np.arange(300.0)
    )
    config, reading = (
        fedavg.TrainConfig(dp_noise_multiplier=1),
        fedavg.DataConfig(standardise=False),
    )

    def rows(part):
        data = defaults.for_privacy(
            fedavg.from_dataframe(part, "outcome", "user", config=reading), config
        )
        assert data.train.num_examples + data.test.num_examples == len(part)
        return {
            name: data.train.examples(k)[0].tolist() for k, name in enumerate(data.train.client_ids)
        }

    everyone = rows(table)
    del everyone["0"]
    assert rows(table[10:]) == everyone
    table.assign(weight=table["weight"] / 300).to_csv(tmp_path / "a.csv", index=False)
    flags = [
        f"--dataset={tmp_path}/a.csv",
        "--label_column=outcome",
        "--client_column=user",
        "--nostandardise",
    ]
    command("train", *flags, DP, "--rounds=3", f"--output_dir={tmp_path}/run")
    recorded = csv_rows("run/metrics.csv")
    assert {row["train_seconds"] for row in recorded} == {""}
    assert fedavg.evaluate(tmp_path / "run").rows[-1]["loss"] == pytest.approx(
        float(recorded[-1]["test_loss"]), 1e-5
    )


def test_tensorboard_gets_a_private_runs_rounds_only_at_its_end(tmp_path):
    def count(_=None):
        events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
        counts.append(len(events.Scalars("epsilon")) if events.Tags()["scalars"] else 0)

    counts = []
    fedavg.train(
        DATA,
        "linear",
        fedavg.TrainConfig(rounds=2, dp_noise_multiplier=1),
        tmp_path,
        on_round=count,
    )
    count()
    assert counts == [0, 0, 2]


@pytest.mark.in_ci("personal0")
@pytest.mark.parametrize("personal", [{"finetune_epochs": 1}, {"local_layers": "-1"}])
def test_personal_scores_are_noised_and_charged(personal, tmp_path, monkeypatch):
    draws = []
    monkeypatch.setattr(private_scores, "standard_normal", lambda n: draws.append(n) or np.zeros(n))
    result = train(DATA, small_mlp, tmp_path, rounds=4, dp_target_epsilon=4, **personal)
    assert [row["round"] for row in csv_rows("metrics.csv") if row["test_loss"]] == ["4"]
    ledger = stored("privacy.json")
    noises = [
        one["noise_multiplier"]
        for one in ledger["rounds"] + ledger["others"]
        for _ in range(one["count"])
    ]
    assert len(noises) == 5
    assert result.epsilon == pytest.approx(gaussians(*noises), 1e-3) == pytest.approx(4, 2e-3)
    assert result.metrics.keys() == {"accuracy"}
    assert draws
    assert not (tmp_path / "evaluation.json").exists()
    assert (
        train(DATA, small_mlp, tmp_path, rounds=4, dp_target_epsilon=4, **personal).epsilon
        == result.epsilon
    )


def test_the_scores_noise_fits_the_most_that_one_client_can_add(tmp_path):
    with loop.simulated(DATA, small_mlp, fedavg.TrainConfig(), tmp_path) as opened:
        scores = private_scores.PrivateScores(opened.update.model, True)
    sums = {"count": np.ones(1), "correct": np.ones(1), "loss": np.array([np.inf])}
    assert np.linalg.norm(metric_reports.bounded(sums, scores.bounds)) == pytest.approx(
        scores.deviation(1)
    )
    found = [scores.evaluation(np.array([0, 0, 5000.0]), 20).accuracy for _ in range(4000)]
    assert np.std(found) == pytest.approx(20 * 3**0.5 / 2 / 10_000, rel=0.08)


@pytest.mark.in_ci("True")
@pytest.mark.parametrize("is_hidden", [False, True])
def test_devices_evaluate_under_dp(is_hidden, tmp_path, monkeypatch):
    monkeypatch.setattr(private_scores, "standard_normal", np.zeros)
    config = fedavg.TrainConfig(
        rounds=2, dp_noise_multiplier=0.5, dp_clip=0.5, secure_aggregation=is_hidden
    )
    work, server = (
        fleet(DATA, tmp_path / "cache", {"c001": JAVA}),
        {"clients_per_round": 4, "device_test_fraction": 0.3},
    )
    serve_beside(work, tmp_path / "run", "linear", DATA.spec, config, **server)
    each = []
    for place, name in enumerate(DATA.train.client_ids):
        (x, y), held = DATA.train.examples(place), held_by(name, 30, 0.3)
        each.append(np.mean(fedavg.predict(tmp_path / "run", x[held])["prediction"] == y[held]))
    summary = stored("run/summary.json")
    assert summary["metrics"] == {"accuracy": pytest.approx(np.mean(each), abs=1e-6)}
    (evaluation,) = stored("run/privacy.json")["others"]
    assert summary["epsilon"] == pytest.approx(
        gaussians(0.5, 0.5, evaluation["noise_multiplier"]), 1e-3
    )


@pytest.mark.in_ci("settings2")
@pytest.mark.parametrize(
    "settings",
    [
        {"secure_aggregation": True},
        {"dp_noise_multiplier": 0, "dp_clip": 0.1},
        {"secure_aggregation": True, "dp_noise_multiplier": 0, "dp_clip": 0.1},
    ],
)
def test_local_layers_work_with_hidden_sums_and_dp(settings, tmp_path):
    settings |= {"rounds": 3, "local_layers": "-1"}
    work = fleet(DATA, tmp_path / "cache", {"c001": JAVA})
    serve_beside(
        work,
        tmp_path / "run",
        small_mlp,
        DATA.spec,
        fedavg.TrainConfig(**settings),
        clients_per_round=4,
    )
    plain = {name: value for name, value in settings.items() if name != "secure_aggregation"}
    train(DATA, small_mlp, tmp_path / "simulated", **plain)
    train(DATA, small_mlp, tmp_path / "start", **plain | {"rounds": 0})
    served, start = saved_weights("run"), saved_weights("start")
    assert_allclose(served, saved_weights("simulated"), atol=1e-5)
    assert (served[-21:] == start[-21:]).all()
    assert np.abs(served - start).max() > 0.01
