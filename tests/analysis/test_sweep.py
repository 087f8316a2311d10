"""Sweeps and plots."""

import dataclasses
import inspect
import threading

import numpy as np
import oracle
import pytest
from absl import flags
from support import assert_refused, blobs, cli, csv_rows, load, saved_weights, small_mlp, stored
from tff_fedavg_experiments import sweep_main

import tff_fedavg as fedavg
from tff_fedavg.analysis import plot, rate_search
from tff_fedavg.analysis.rounds_to_target import interpolated_rounds
from tff_fedavg.models.loading import seeded


def test_rounds_are_interpolated_on_the_running_best_of_all_rates():
    fast, slow = {2: 0.6, 4: 0.5, 6: 0.7}, {2: 0.1, 4: 0.3, 6: 1.0}
    assert interpolated_rounds([fast, slow], 0.9) == pytest.approx(5.5)
    assert interpolated_rounds([fast], 0.5) == 2
    assert interpolated_rounds([fast], 0.9) is None


def test_rounding_does_not_lead_off_the_papers_grid():
    assert rate_search.around(0.215) == [0.1, 0.215, 0.464]
    assert rate_search.around(0.3) == [0.139, 0.3, 0.646]


def test_a_sweep_around_a_rate_of_zero_is_refused(tmp_path):
    result = cli("sweep", "--learning_rate=0", "--target_accuracy=0.9", cwd=tmp_path)
    assert_refused(result, "above 0")


@pytest.mark.parametrize("command", [["sweep", "--dataset=absent.csv"], ["reproduce", "table4"]])
def test_bad_rates_are_refused_before_any_data_is_read(command, tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte").write_text("damaged")  # So nothing is downloaded.
    result = cli(*command, "--data_dir=.", "--learning_rates=0.1,nan", cwd=tmp_path)
    assert_refused(result, "above 0")


def scripted(accuracy):
    """Stands for `train`. The accuracy is a function of the rate and round, and None diverges."""

    def write_curve(config, folder):
        folder.mkdir(exist_ok=True)
        lines = ["round,test_accuracy,bytes_up"]
        for number in range(1, config.rounds + 1):
            if (value := accuracy(config.learning_rate, number)) is not None:
                lines.append(f"{number},{value},1")
            if value is None or value >= config.target_accuracy:
                break
        (folder / "metrics.csv").write_text("\n".join(lines))
        if value is None:
            raise fedavg.DivergedError

    return write_curve


def outcomes(accuracy, rates, folder, **options):
    config = fedavg.TrainConfig(rounds=999, target_accuracy=0.9)
    trials = rate_search.search(scripted(accuracy), config, rates, folder, **options)
    return [(trial.learning_rate, len(trial.bytes_up), trial.diverged) for trial in trials]


def test_the_grid_widens_and_hopeless_trials_stop(tmp_path):
    found = outcomes(lambda rate, n: n * rate if rate < 0.05 else None, [0.005, 0.01], tmp_path)
    assert found[:2] == [(0.04, 23, False), (0.02, 45, False)]
    assert found[3:] == [(0.005, 90, False), (0.08, 0, True)]


def test_a_rate_that_leads_and_then_stalls_does_not_run_to_the_limit(tmp_path):
    def accuracy(rate, number):
        return {1: number / 2000, 2: number / 100, 4: 0.8, 8: 0.1}[rate]

    found = outcomes(accuracy, [2, 4, 8], tmp_path)
    assert found == [(2, 90, False), (4, 128, False), (8, 90, False), (1, 90, False)]


def test_collapsed_and_slow_rates_are_dropped_but_a_late_winner_is_not(tmp_path):
    def accuracy(rate, number):
        leader = 0.95 - 1 / (number + 1) ** 0.5  # At the target after 399 rounds.
        return {1: leader - 0.1, 2: leader, 4: 0.1, 8: number / 300}[rate]

    found = outcomes(accuracy, [1, 2, 4], tmp_path, drop=True, widen=False)
    assert (found[0][0], found[0][1]) == (2, pytest.approx(399, abs=1))
    assert all(100 <= rounds <= 160 for _, rounds, _ in found[1:])
    (late := tmp_path / "late").mkdir()
    assert outcomes(accuracy, [1, 2, 4, 8], late, drop=True, widen=False)[0] == (8, 270, False)


def test_by_default_a_trial_that_stumbles_and_then_wins_is_the_answer(tmp_path):
    def accuracy(rate, number):
        return {1: number / 400, 2: 0.1 if number < 300 else 0.95}[rate]

    assert outcomes(accuracy, [1, 2], tmp_path, widen=False)[0] == (2, 300, False)
    assert inspect.signature(fedavg.sweep).parameters["drop"].default is False
    sweep_main.define_flags(values := flags.FlagValues())
    assert values["drop"].default is False


def trials_and_lone_runs(folder, **settings):
    """Trials share a compiled round, but each has its own rate, server state and client states."""
    data, rates = fedavg.from_arrays(**blobs()), [0.003, 0.03]
    settings |= {"algorithm": "scaffold", "server_optimizer": "fedadam", "rounds": 34}
    config = fedavg.TrainConfig(
        client_fraction=0.6, learning_rate_decay=0.99, metric="loss", target=1e-9, **settings
    )
    fedavg.sweep(data, small_mlp, [config], rates, folder / "sweep", widen=False, drop=False)
    for rate in rates:
        alone = dataclasses.replace(config, learning_rate=rate, runtime="local")
        fedavg.train(data, small_mlp, alone, folder / str(rate))
        (trial,) = folder.glob(f"sweep/*/rate={rate}")
        yield saved_weights(trial), saved_weights(folder / str(rate))


def test_a_trial_has_the_bits_of_a_lone_run(tmp_path):
    for ours, alone in trials_and_lone_runs(tmp_path):
        assert ours.tobytes() == alone.tobytes()


@pytest.mark.long
def test_trials_run_side_by_side_on_one_set_of_ray_workers(tmp_path, monkeypatch):
    from tff_fedavg.runtimes.ray_runtime import _Workers

    train, meeting, pools = _Workers.train, threading.Barrier(2, timeout=90), set()

    def meet_in_round_3(workers, number, *task):
        pools.add(workers)
        if number == 3:
            meeting.wait()
        return train(workers, number, *task)

    monkeypatch.setattr(_Workers, "train", meet_in_round_3)
    for ours, alone in trials_and_lone_runs(tmp_path, runtime="ray"):
        np.testing.assert_allclose(ours, alone, atol=1e-4)
    assert len(pools) == 1


def test_private_trials_share_the_noise_of_the_whole_run(tmp_path):
    data = fedavg.from_arrays(**blobs())
    config = fedavg.TrainConfig(
        client_fraction=1.0, rounds=40, target_accuracy=1.0, dp_target_epsilon=50.0, dp_clip=1.0
    )
    fedavg.sweep(
        data, lambda *_: small_mlp(), [config], [0.01, 0.02], tmp_path, widen=False, drop=False
    )
    spent = [stored(path)["epsilon"] for path in tmp_path.glob("*/*/summary.json")]
    assert spent == pytest.approx([50, 50], rel=0.01)
    longer = dataclasses.replace(config, rounds=41, dp_target_epsilon=55.0)
    rows = fedavg.sweep(data, lambda *_: small_mlp(), [longer], [0.01], tmp_path, widen=False)
    assert rows[0].trials[0]["rounds"] == 41


@pytest.mark.long
def test_a_sweep_finds_the_rounds_that_numpy_does(tmp_path):
    arrays, rates, target = blobs(), [0.02, 0.05, 1e30], 0.65
    with seeded(0):
        start = small_mlp().get_weights()

    def oracle_rounds(batch_size):
        curves = []
        for rate in rates[:2]:
            weights, curve = start, []
            for number in range(1, 201):
                weights = oracle.fedavg_round(weights, arrays, number, 1, batch_size, rate)
                guesses = oracle.forward(weights, arrays["x_test"])[1].argmax(1)
                curve.append(np.mean(guesses == arrays["y_test"]))
            curves.append(curve)
        best = np.maximum.accumulate(np.max(curves, 0))
        crossed = np.argmax(best >= target)
        assert crossed > 0
        return np.interp(target, best[crossed - 1 : crossed + 1], [crossed, crossed + 1])

    np.savez(tmp_path / "data.npz", **arrays)
    (tmp_path / "model.py").write_text(
        "from tensorflow import keras\nbuild = lambda shape, classes: keras.Sequential("
        "[keras.Input(shape), keras.layers.Dense(6, 'relu'), keras.layers.Dense(classes)])"
    )
    flags = "--dataset=data.npz --model=model.py:build --client_fraction=1 --rounds=200"
    flags += f" --batch_sizes=inf,5 --learning_rates=0.02,0.05,1e30 --target_accuracy={target}"
    result = cli("sweep", *flags.split(), "--output_dir=out", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    fedsgd, averaged = csv_rows("out/table.csv")
    expected = oracle_rounds(99), oracle_rounds(5)
    assert [float(row["rounds_to_target"]) for row in (fedsgd, averaged)] == pytest.approx(expected)
    assert float(averaged["speed_up"]) == pytest.approx(expected[0] / expected[1])
    assert (tmp_path / "out/table.md").read_text() in result.stdout
    row = stored("out/summary.json")["settings"][1]
    assert [trial["diverged"] for trial in row["trials"]] == [False, False, True]

    # Going on with one of the settings trains nothing again.
    best = tmp_path / "out" / row["run_dir"]
    before = (best / "metrics.csv").read_text()
    config = fedavg.TrainConfig(
        client_fraction=1.0, batch_size=5, rounds=200, target_accuracy=target
    )
    data = load("data.npz")
    fedavg.sweep(data, f"{tmp_path}/model.py:build", [config], rates, tmp_path / "out")
    summary = stored("out/summary.json")
    assert (summary["rounds_to_target"], summary["learning_rate"]) == (
        row["rounds_to_target"],
        0.05,
    )
    assert (best / "metrics.csv").read_text() == before

    sent, _ = plot.read_curve(best, "bytes")
    assert sent.tolist() == [5 * 57 * 4 * (n + 1) for n in range(len(sent))]
    assert plot.read_curve(best, "updates")[0][0] == 47 / 5
    drawn = cli(
        "plot", "--run_dir=out", "--labels=_$a^$", "--x_axis=bytes", "--output=a.svg", cwd=tmp_path
    )
    assert drawn.returncode == 0, drawn.stderr
    assert "<!-- _$a^$ -->" in (tmp_path / "a.svg").read_text()
