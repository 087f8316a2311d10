"""User-level differential privacy in simulation."""

import dataclasses
import importlib
import json
import logging
import os
import shutil

import dp_accounting
import numpy as np
import oracle
import pytest
import scipy.optimize
import scipy.stats
import tensorflow as tf
from numpy.testing import assert_allclose
from serving import fleet, serve_beside
from support import blobs, csv_rows, flat, saved_weights, small_mlp, stored, train

import tff_fedavg as fedavg
from tff_fedavg.privacy import accounting, secret_noise
from tff_fedavg.privacy.budget import Budget
from tff_fedavg.privacy.ledger import Ledger
from tff_fedavg.run_folder import checkpoints
from tff_fedavg.training.sampling import sample_cohort

DATA = fedavg.from_arrays(**blobs([3] * 40))


def reference_epsilon(noise, rate, rounds):
    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    return dp_accounting.pld.PLDAccountant().compose(event, rounds).get_epsilon(1e-5)


def gaussian_epsilon(noise):
    """Exactly, by Balle and Wang (2018), Theorem 8."""
    cdf = scipy.stats.norm.cdf

    def delta(e):
        return cdf(0.5 / noise - e * noise) - np.exp(e) * cdf(-0.5 / noise - e * noise) - 1e-5

    return scipy.optimize.brentq(delta, 0, 200)


@pytest.mark.parametrize("extra", [{}, {"secure_aggregation": True}])
def test_without_noise_it_is_the_clipped_sum_over_a_fixed_denominator(tmp_path, extra):
    arrays, model = blobs(), small_mlp()
    start, changes = model.get_weights(), []
    for name in ("c000", "c001", "c002", "c003"):
        changes.append(
            flat(oracle.fedavg_round(start, arrays, 1, 1, 5, 0.1, only=[name])) - flat(start)
        )
    clip = float(np.median(np.linalg.norm(changes, axis=1)))
    total = sum(change * min(1, clip / np.linalg.norm(change)) for change in changes)
    arrays["x"][-22:] *= 1e30  # The fifth client diverges, and still counts in the denominator.
    data = fedavg.from_arrays(**arrays)
    train(data, model, tmp_path, batch_size=5, dp_noise_multiplier=0, dp_clip=clip, **extra)
    assert_allclose(flat(model.get_weights()), flat(start) + total / 5, atol=1e-6)
    assert stored("summary.json")["epsilon"] is None


def test_the_noise_has_its_deviation_and_never_repeats(tmp_path):
    """At rate 0 the model moves by noise alone, also in rounds for which nobody was drawn."""
    settings = {"learning_rate": 0, "client_fraction": 0.05, "client_dropout": 0.8}
    settings |= {"dp_noise_multiplier": 1.5, "dp_clip": 0.02}
    tf.random.set_seed(1)
    train(DATA, "2nn", tmp_path / "a", rounds=0, **settings)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    start = saved_weights("a")
    train(DATA, "2nn", tmp_path / "a", rounds=1, **settings)
    first = saved_weights("a") - start
    train(DATA, "2nn", tmp_path / "b", rounds=1, **settings)
    again = saved_weights("b") - start
    train(DATA, "2nn", tmp_path / "a", rounds=10, **settings)
    nine = (saved_weights("a") - start - first) / 3  # Independent variances add.
    assert_allclose(np.std([first, again, nine], 1), 1.5 * 0.02 / 2, rtol=0.02)
    assert_allclose(np.corrcoef([first, again, nine]), np.eye(3), atol=0.03)


@pytest.mark.parametrize("extra", [{}, {"dp_clip_quantile": 0.5, "quantization_bits": 4}])
def test_epsilon_is_the_accountants_and_no_raw_statistic_is_written(tmp_path, extra):
    arrays = blobs([3] * 40)
    data = fedavg.from_arrays(**arrays, client_test=np.arange(30) % 3)
    settings = {"client_fraction": 0.25, "dp_noise_multiplier": 1.1, "dp_clip": 0.1, **extra}
    train(data, small_mlp, tmp_path, rounds=3, **settings)
    result = train(data, small_mlp, tmp_path, rounds=6, **settings)
    rows = csv_rows("metrics.csv")
    expected = [reference_epsilon(1.1, 0.25, number) for number in range(1, 7)]
    assert [float(row["epsilon"]) for row in rows] == pytest.approx(expected, 1e-4)
    assert result.epsilon == stored("summary.json")["epsilon"]
    varying = {name for name in rows[0] if len({row[name] for row in rows}) > 1}
    of_test_data = {f"test_{name}" for name in ("loss", *result.metrics)}
    of_test_data |= {"half1_accuracy", "half2_accuracy"}
    assert varying <= {"round", *of_test_data, "epsilon"}
    assert rows[0]["train_loss"] == rows[0]["examples"] == rows[0]["client_accuracy_worst"] == ""
    assert data.fingerprint not in (tmp_path / "config.json").read_text()


def test_adaptive_clipping_pays_for_its_count_with_more_noise(tmp_path):
    settings = {
        "learning_rate": 0,
        "dp_noise_multiplier": 2,
        "dp_clip": 0.1,
        "dp_clip_quantile": 0.5,
    }
    start = flat(train(DATA, "2nn", tmp_path, rounds=0, **settings).model.get_weights())
    train(DATA, "2nn", tmp_path, rounds=1, **settings)
    on_updates = (2.0**-2 - (2 * 4.0) ** -2) ** -0.5  # Andrew et al., Theorem 1.
    assert (saved_weights(tmp_path) - start).std() == pytest.approx(
        on_updates * 0.1 / 40, rel=0.015
    )


def test_rounds_lost_to_a_crash_are_still_paid_for(tmp_path, caplog):
    settings = {"client_fraction": 0.25, "dp_target_epsilon": 3, "rounds": 8}
    result = train(DATA, small_mlp, tmp_path, **settings)
    noise = stored("config.json")["train"]["dp_noise_multiplier"]
    assert result.rounds == 8
    assert 2.99 < result.epsilon == pytest.approx(reference_epsilon(noise, 0.25, 8), 1e-4)
    assert result.epsilon <= 3
    max((tmp_path / "checkpoints").iterdir()).unlink()
    kept = len(checkpoints.load_latest(tmp_path / "checkpoints").history)
    resumed = train(DATA, small_mlp, tmp_path, **settings)
    assert (resumed.rounds, resumed.epsilon) == (kept, result.epsilon)
    assert "would exceed" in caplog.text
    (tmp_path / "privacy.json").unlink()
    with pytest.raises(fedavg.FedAvgError, match="ledger"):
        train(DATA, small_mlp, tmp_path, **settings)


def test_sampling_is_poisson_and_does_not_follow_the_seed():
    config = fedavg.TrainConfig(client_fraction=0.2, dp_noise_multiplier=1)
    chosen = np.zeros((4000, 50))
    for row in chosen:
        row[sample_cohort(config, np.ones(50), 1).reporting] = 1
    assert_allclose(chosen.mean(0), 0.2, atol=0.04)
    assert chosen.sum(1).var() == pytest.approx(50 * 0.2 * 0.8, rel=0.15)


@pytest.mark.parametrize(
    "settings",
    [{"client_dropout": 0.5}, {"availability": 0.5}, {"availability": 0.5, "rounds_per_day": 7}],
)
def test_a_users_fate_does_not_depend_on_the_others(settings):
    config = fedavg.TrainConfig(client_fraction=1, dp_noise_multiplier=1, **settings)

    def reporting(names, number):
        return {
            names[c]
            for c in sample_cohort(config, np.ones(len(names)), number, None, names).reporting
        }

    names = [f"user {index}" for index in range(101)]
    for number in (1, 2, 3):
        assert 30 < len(reporting(names, number)) < 70
        assert reporting(names[1:], number) == reporting(names, number) - {names[0]}
    assert reporting(names, 1) != reporting(names, 2)


def test_all_noise_comes_from_the_systems_generator(tmp_path, monkeypatch):
    assert scipy.stats.kstest(secret_noise.standard_normal(100_001), "norm").pvalue > 1e-6
    settings = {"dp_noise_multiplier": 1, "dp_clip_quantile": 0.5, "rounds": 2}
    for name in "ab":
        monkeypatch.setattr(secret_noise, "os", FixedEntropy())
        train(DATA, "linear", tmp_path / name, **settings)
    assert (saved_weights("a") == saved_weights("b")).all()
    assert secret_noise.os.calls == 4  # For the sum and the count, in each round.


class FixedEntropy:
    """A stream for each size, since a graph may draw in any order."""

    def __init__(self):
        self.streams, self.calls = {}, 0

    def urandom(self, count):
        self.calls += 1
        return self.streams.setdefault(count, np.random.default_rng(count)).bytes(count)


def test_a_served_count_of_unclipped_updates_is_charged_in_full():
    config = fedavg.TrainConfig(dp_noise_multiplier=5, dp_clip_quantile=0.5)
    rounds = Budget(None, 100).one_round(config).times(50)
    event = dp_accounting.GaussianDpEvent(rounds.noise_multiplier)
    assert dp_accounting.rdp.RdpAccountant().compose(event, 50).get_epsilon(1e-5) == pytest.approx(
        7.84, abs=0.005
    )
    assert accounting.epsilon([rounds], 1e-5) == pytest.approx(
        gaussian_epsilon(rounds.noise_multiplier / 50**0.5), 1e-4
    )


def test_other_data_needs_asking_for_and_each_round_keeps_its_own_price(
    tmp_path, monkeypatch, caplog
):
    settings = {"client_fraction": 0.1, "dp_noise_multiplier": 1}
    train(DATA, "linear", tmp_path / "run", rounds=3, **settings)
    assert DATA.fingerprint not in (tmp_path / "run/privacy.json").read_text()
    other = fedavg.from_arrays(**blobs([3] * 40, seed=1))
    with pytest.raises(fedavg.FedAvgError, match="the data differs"):
        train(other, "linear", tmp_path / "run", rounds=5, **settings)
    train(other, "linear", tmp_path / "run", rounds=4, allow_changes=True, **settings)
    assert "the data changed" in (tmp_path / "run/report.html").read_text()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    train(other, "linear", tmp_path / "run", rounds=4, **settings)
    assert "its data cannot be compared" in caplog.text
    config = fedavg.TrainConfig(dp_noise_multiplier=2)
    Ledger(tmp_path / "run", config, Budget(0.2), True).spend_a_round()
    accountant = dp_accounting.pld.PLDAccountant()
    accountant.compose(accounting.round_event(1, 0.1), 4).compose(accounting.round_event(2, 0.2))
    found = Ledger(tmp_path / "run", config, Budget(0.9), True).epsilon
    assert found == pytest.approx(accountant.get_epsilon(1e-5), 1e-4)


def test_more_rounds_go_on_with_the_same_budget_and_a_new_one_is_named(caplog):
    caplog.set_level(logging.INFO)
    first = train(DATA, "linear", None, rounds=4, dp_target_epsilon=3)
    assert "A new privacy budget begins" in caplog.text
    spent = train(DATA, "linear", None, rounds=8, dp_target_epsilon=3)
    assert (spent.output_dir, spent.rounds, spent.epsilon) == (first.output_dir, 4, first.epsilon)
    assert "epsilon 3 is spent, on 4 rounds, and 0.00" in caplog.text
    more = train(DATA, "linear", None, rounds=9, dp_target_epsilon=5)
    assert more.output_dir == first.output_dir
    assert (more.rounds, 3 < more.epsilon < 5) == (9, True)
    assert "it adds to what was spent" not in caplog.text
    train(DATA, "linear", None, rounds=9, dp_target_epsilon=7)
    assert f"it adds to what was spent on the same data in {first.output_dir}" in caplog.text


def test_a_table_with_a_schema_trains_privately_and_leaves_no_statistic(tmp_path):
    random = np.random.default_rng(0)
    age, ward = random.uniform(20, 90, 600).round(), random.choice(["east", "west", "secret"], 600)
    lines = [
        f"u{i % 200},{a},{w},{int(a > 55)}" for i, (a, w) in enumerate(zip(age, ward, strict=True))
    ]
    (tmp_path / "t.csv").write_text("\n".join(["user,age,ward,old", *lines]))
    columns = [{"name": "age", "range": [20, 90]}, {"name": "ward", "categories": ["east", "west"]}]
    (tmp_path / "s.json").write_text(
        json.dumps({"label_column": "old", "classes": ["0", "1"], "columns": columns})
    )
    config = fedavg.DataConfig(dataset=tmp_path / "t.csv", client_column="user", label_column="old")
    settings = {"dp_target_epsilon": 4, "rounds": 10, "learning_rate": 1, "dp_clip": 0.5}
    with pytest.raises(fedavg.FedAvgError, match="Declare them in a --schema"):
        train(fedavg.load_data(config), "linear", tmp_path / "run", **settings)
    data = fedavg.load_data(dataclasses.replace(config, schema=tmp_path / "s.json"))
    assert train(data, "linear", tmp_path / "run", **settings).final_accuracy > 0.85
    assert not [p for p in (tmp_path / "run").glob("*.*") if b"secret" in p.read_bytes()]


def test_the_trees_sensitivity_is_never_below_the_exact_one():
    exact = importlib.import_module(
        "tensorflow_privacy.privacy.analysis.tree_aggregation_accountant"
    )
    for count, most, apart in np.random.default_rng(0).integers(1, [70, 8, 12], (60, 3)).tolist():
        (divergence,) = exact.compute_rdp_single_tree(1, count, most, apart - 1, [2])
        ours = accounting.Rounds(1, None, count, True, most, apart).squared_sensitivity()
        assert divergence - 1e-9 <= ours <= 1.35 * divergence


def test_tree_noise_cancels_never_reaches_the_disk_and_is_not_used_twice(tmp_path):
    settings = {"learning_rate": 0, "client_fraction": 0.05, "dp_noise_multiplier": 2}
    settings |= {"dp_ftrl": True, "dp_min_separation": 20, "rounds": 16}
    start, weights = (
        flat(train(DATA, "2nn", tmp_path, **settings | {"rounds": 0}).model.get_weights()),
        {},
    )
    fedavg.train(
        DATA,
        "2nn",
        fedavg.TrainConfig(**settings),
        tmp_path,
        on_round=lambda m: weights.update({m.round: flat(m.weights)}),
    )
    # A node of height h, estimated from its subtree, has a variance of 1 / (2 - 2**-h).
    for number, heights in ((1, [0]), (7, [0, 1, 2]), (16, [4])):
        expected = sum(1 / (2 - 2.0**-height) for height in heights)
        assert (weights[number] - start).var() == pytest.approx(expected, rel=0.04)
    for path in tmp_path.rglob("round-*.npz"):
        with np.load(path) as file:
            assert [name for name in file if name.startswith("arr_")] == ["arr_0", "arr_1"]
    fedavg.rollback(tmp_path, 0)
    result = train(DATA, "2nn", tmp_path, **settings | {"rounds": 1})
    assert abs(np.corrcoef(saved_weights(tmp_path) - start, weights[1] - start)[0, 1]) < 0.03
    assert result.epsilon == pytest.approx(gaussian_epsilon(2 / 5**0.5), 1e-4)  # In five nodes.


def test_served_devices_keep_to_their_limits_across_a_restart(tmp_path):
    data = fedavg.from_arrays(**blobs([5] * 6))
    settings = {
        "dp_noise_multiplier": 3,
        "dp_ftrl": True,
        "dp_min_separation": 2,
        "dp_max_participation": 2,
    }
    for rounds in (2, 4):
        config = fedavg.TrainConfig(rounds=rounds, **settings)
        accepted = serve_beside(
            fleet(data, tmp_path),
            tmp_path / "run",
            "linear",
            data.spec,
            config,
            clients_per_round=3,
        )
        assert accepted == [1] * 6
    epsilon = stored("run/summary.json")["epsilon"]
    assert epsilon == pytest.approx(gaussian_epsilon(3 / (2 + 2 + 4) ** 0.5), 1e-4)
    ledger = Ledger(tmp_path / "run", config, Budget(), True)
    assert [ledger.allows(name) for name in ("c000", "c005", "new")] == [False, False, True]
    os.remove(tmp_path / "run/participation.sqlite")
    with pytest.raises(fedavg.FedAvgError, match="missing or too old"):
        Ledger(tmp_path / "run", config, Budget(), True)


CANARIES = 1000


def audited(folder, **settings):
    """A lower bound on epsilon, at 99% confidence, and the epsilon that the run claims.

    Each canary pushes a weight of its own as far as the clip lets it, and as many weights have no
    canary. The errors of a threshold between the two bound the Gaussian's mu (Nasr et al., 2023).
    """

    def one_weight_each(*_):
        ids = tf.keras.layers.Input((1,))
        table = tf.keras.layers.Embedding(2 * CANARIES, 1, embeddings_initializer="zeros")
        return tf.keras.Model(ids, tf.keras.layers.Flatten()(table(ids)))

    ids, config = (
        np.arange(CANARIES),
        fedavg.DataConfig(targets="numbers", standardise=False, test_fraction=0),
    )
    data = fedavg.from_arrays(ids[:, None], np.full(CANARIES, 100.0), ids, config=config)
    result = train(
        data, one_weight_each, folder, task="regression", dp_noise_multiplier=1, **settings
    )
    present, absent = saved_weights(folder).reshape(2, -1)
    threshold = (present.mean() + absent.mean()) / 2
    errors = np.array([(present <= threshold).sum(), (absent > threshold).sum()])
    mu = -scipy.stats.norm.ppf(scipy.stats.beta.ppf(0.995, errors + 1, CANARIES - errors)).sum()
    return gaussian_epsilon(1 / mu), result.epsilon


@pytest.mark.parametrize("share_of_noise", [1, 0.5])
def test_an_audit_stays_under_epsilon_unless_the_noise_is_halved(
    share_of_noise, tmp_path, monkeypatch
):
    monkeypatch.setattr(secret_noise, "os", FixedEntropy())
    honest = secret_noise.standard_normal
    monkeypatch.setattr(secret_noise, "standard_normal", lambda n: share_of_noise * honest(n))
    found, claimed = audited(tmp_path, rounds=2)
    print(f"The audit finds {found:.2f}, and the run claims {claimed:.2f}.")
    assert found > 0.7 * claimed
    assert (found <= claimed) == (share_of_noise == 1)
