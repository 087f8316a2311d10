"""Intervals, the best round's score and calibration, on generated data with a known answer."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn import calibration as oracle
from sklearn import metrics
from support import blobs, command, csv_rows, small_mlp, stored, train

import tff_fedavg as fedavg
from tff_fedavg.analysis import verdict
from tff_fedavg.config.goals import Goal
from tff_fedavg.data.population import ArrayPopulation, Split
from tff_fedavg.evaluation import best, calibration, intervals
from tff_fedavg.evaluation.evaluator import Evaluator
from tff_fedavg.tasks.regression import Regression
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import holding_out
from tflite_client.wire import metric_reports

TRIALS = 400


def identity(spec, task=None):
    """Its output is its input, times its one weight."""
    model = tf.keras.Sequential(
        [tf.keras.Input((1,)), tf.keras.layers.Dense(1, None, False, "ones")]
    )
    return TaskModel(model, spec, task)


def in_groups(random, groups, each):
    """Standard normal, and mostly a matter of the group."""
    share = 0.7 * (each > 1)
    shared = np.repeat(random.normal(size=groups), each)
    return share**0.5 * shared + (1 - share) ** 0.5 * random.normal(size=groups * each)


def classes(random, groups, each):
    y = in_groups(random, groups, each) > 0
    truth = {"accuracy": stats.norm.cdf(1), "balanced_accuracy": stats.norm.cdf(1)}
    return 2.0 * y - 1 + in_groups(random, groups, each), y, truth | {"auc": stats.norm.cdf(2**0.5)}


def numbers(random, groups, each):
    x = 2 * in_groups(random, groups, each)
    truth = {"rmse": 1, "mae": (2 / np.pi) ** 0.5, "r2": 0.8, "loss": 1}
    return x, (x + in_groups(random, groups, each))[:, None].astype("f4"), truth


def coverage(make, groups, each, units, on_devices=False):
    random, count, hits = np.random.default_rng(0), groups * each, []
    model = identity(fedavg.DataSpec((1,), 2))
    if make is numbers:
        model = identity(fedavg.DataSpec((1,), 1, (1,), targets="numbers"), Regression())
    x, y, truth = make(random, groups, each)
    test = ArrayPopulation(x[:, None].astype("f4"), y, ["all"], [count])
    evaluator = Evaluator(model, test, 1, split=Split("group" if each > 1 else "rows", units=units))
    for _ in range(TRIALS):
        test.x[:, 0], test.y[:], _ = make(random, groups, each)
        found = evaluator(model.get_weights())
        if on_devices:
            found = found._replace(products=devices_products(evaluator, random, units))
        pairs = intervals.of(found)
        hits.append([pairs[name][0] <= value <= pairs[name][1] for name, value in truth.items()])
    return dict(zip(truth, np.mean(hits, 0), strict=True))


def devices_products(evaluator, random, units):
    ((_, pieces),) = evaluator.pieces_by_client(lambda _: np.ones(1, "f4"))
    statistics = np.zeros((len(units), len(metric_reports.STATISTICS)))
    for piece in pieces:
        statistics[piece.places] = piece.statistics
    lots, each = random.random(len(units))[units], []
    for own in (units % 3 == device for device in range(3)):
        batches = holding_out.in_batches("group", lots[own])
        each += [[1, *statistics[own][batches == one].sum(0)[1:]] for one in set(batches)]
    return np.array(each).T @ np.array(each)


@pytest.mark.parametrize("make", [classes, numbers])
@pytest.mark.parametrize(
    ("groups", "each", "on_devices"),
    [(60, 1, False), (300, 1, True), (25, 8, False), (40, 6, True)],
)
def test_intervals_cover_the_truth(make, groups, each, on_devices):
    found = coverage(make, groups, each, np.repeat(np.arange(groups), each), on_devices)
    print(found)
    assert all(0.9 <= share <= 0.99 for share in found.values()), found


def test_they_would_not_if_a_persons_rows_counted_as_independent():
    assert coverage(classes, 25, 8, None)["accuracy"] < 0.85


def test_the_best_rounds_score_is_not_that_of_the_rows_that_chose_it():
    random, found = np.random.default_rng(0), []
    for _ in range(300):  # Every round's model is as good as any other.
        halves = random.binomial(90, 0.8, (50, 2)) / 90
        names = ("round", "test_accuracy", "half1_accuracy", "half2_accuracy")
        rows = [
            dict(zip(names, (n, one.mean(), *one), strict=True)) for n, one in enumerate(halves)
        ]
        found.append((best.among(rows, Goal()).value, halves.mean(1).max()))
    assert np.mean(found, 0) == pytest.approx([0.8, 0.864], abs=0.006)


def test_halves_and_validation_are_recorded_and_only_validation_changes_the_training(tmp_path):
    arrays = blobs([60] * 4)
    plain = train(fedavg.from_arrays(**arrays), small_mlp, tmp_path / "plain", rounds=6)
    for row in plain.history:
        assert np.mean(list(row.part_metrics.values())) == pytest.approx(row.test_accuracy)
    assert (plain.best_method, plain.history[0].examples) == ("halves", 240)
    data = fedavg.from_arrays(**arrays, config=fedavg.DataConfig(validation_fraction=0.25))
    for rounds in (3, 6):
        result = train(data, small_mlp, tmp_path / "run", rounds=rounds, metric="loss")
    rows = csv_rows("run/metrics.csv")
    chosen = min(rows, key=lambda row: float(row["validation_loss"]))
    assert (result.best_round, result.best) == (int(chosen["round"]), float(chosen["test_loss"]))
    assert (result.best_method, rows[0]["examples"]) == ("validation", "180")
    scored = fedavg.evaluate(tmp_path / "run", data.validation.pooled().examples(0), round="best")
    assert scored.rows[-1]["loss"] == pytest.approx(float(chosen["validation_loss"]))


def test_a_public_benchmark_keeps_the_papers_method_and_says_so(tmp_path, capsys):
    command(
        "sweep",
        "--model=linear",
        "--target_accuracy=0.99",
        "--rounds=3",
        "--nowiden",
        "--learning_rates=0.1",
        f"--output_dir={tmp_path}",
    )
    (setting,) = stored("summary.json")["settings"]
    curve = [
        float(row["test_accuracy"])
        for row in csv_rows(tmp_path / setting["run_dir"] / "metrics.csv")
    ]
    assert setting["best"] == max(curve)
    assert "same test examples, as in the paper" in capsys.readouterr().out


@pytest.mark.parametrize("exaggeration", [1, 4])
def test_calibration_equals_scikit_learns(exaggeration):
    random = np.random.default_rng(0)
    odds = 1.5 * random.normal(size=5000)
    y, claimed = random.random(5000) < special.expit(odds), special.expit(exaggeration * odds)
    test = ArrayPopulation(odds[:, None].astype("f4"), y, ["all"], [5000])
    scored = Evaluator(identity(fedavg.DataSpec((1,), 2)), test, 1)(np.float32([exaggeration]))
    found, (seen, said) = (
        calibration.of(scored.sums),
        oracle.calibration_curve(y, claimed, n_bins=10),
    )
    assert [one["observed"] for one in found["bins"]] == pytest.approx(seen, abs=0.01)
    assert [one["claimed"] for one in found["bins"]] == pytest.approx(said, abs=0.001)
    sizes = np.histogram(claimed, 10, (0, 1))[0]
    assert found["error"] == pytest.approx(sizes @ np.abs(seen - said) / 5000, abs=0.001)
    assert found["constant_loss"] == pytest.approx(metrics.log_loss(y, np.full(5000, y.mean())))
    is_sure = np.abs(claimed - 0.5) > 0.49
    expected = is_sure.sum(), (is_sure & ((claimed > 0.5) != y)).sum()
    assert (found["sure"], found["sure_and_wrong"]) == pytest.approx(expected, abs=5)


@pytest.mark.long
def test_a_model_that_is_too_sure_is_diagnosed_and_the_default_is_not(real_data, tmp_path):
    flags = {"dataset": real_data / "tables/heart_hospitals", "label_column": "disease"}
    data = fedavg.load_data(fedavg.DataConfig(**flags))
    papers, ours = (fedavg.train(data, m, None, tmp_path / str(m)) for m in ("2nn", None))
    assert "too sure" in papers.diagnosis
    assert "by heart" in papers.diagnosis
    assert (ours.diagnosis, ours.calibration["sure_and_wrong"]) == (None, 0)
    assert ours.history[-1].test_loss < 0.5 < ours.calibration["constant_loss"]


def test_a_gain_is_beyond_the_noise_once_in_twenty_times_by_chance_and_when_it_is_real():
    random = np.random.default_rng(0)

    def sign(accuracy_alone):
        statistics = {name: np.ones((400, 8)) for name in ("federated", "alone")}
        for one, accuracy in zip(statistics.values(), (0.8, accuracy_alone), strict=True):
            one[:, 3] = random.random(400) < accuracy
        trial = verdict.Trial(np.full(400, "a", object), np.arange(400), statistics)
        return verdict.gain([trial], "alone", "accuracy", 0.2).sign

    assert 0.02 < np.mean([sign(0.8) != 0 for _ in range(400)]) < 0.08
    assert (sign(0.6), sign(0.95)) == (1, -1)


def test_of_pooled_models_that_tie_the_verdict_names_the_first():
    names = "federated", "alone", *verdict._POOLED
    for order in (names, names[::-1]):
        statistics = dict.fromkeys(order, np.ones((9, 8)))
        trial = verdict.Trial(np.full(9, "a", object), np.arange(9), statistics)
        text = verdict.describe([trial], "accuracy", 0.2, "new rows")
        assert f"The best on pooled rows, {verdict._POOLED['pooled']}, scores" in text
