"""Earlier rounds: what is kept, going back, and runs that were stopped or changed."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, blobs, command, csv_rows, flat, saved_weights, small_mlp, stored, train

import tff_fedavg as fedavg
from tff_fedavg.run_folder import history
from tff_fedavg.training.exporting import load_run, personal_weights, recipe_of
from tflite_client import Trainer

DATA = fedavg.from_arrays(**blobs())
SETTINGS = {"server_optimizer": "fedavgm", "client_fraction": 0.5, "metric": "loss"}


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    weights = {}
    with pytest.MonkeyPatch.context() as patch:
        # Checkpoints go by the clock, so a slow machine would keep one more round.
        patch.setattr("tff_fedavg.run_folder.folder.time", SimpleNamespace(monotonic=lambda: 0))
        result = fedavg.train(
            DATA,
            small_mlp,
            fedavg.TrainConfig(rounds=200, **SETTINGS),
            tmp_path_factory.mktemp("run"),
            on_round=lambda metrics: weights.update({metrics.round: flat(metrics.weights)}),
        )
    return result, weights


@pytest.fixture
def copy(long_run, tmp_path):
    return shutil.copytree(long_run[0].output_dir, tmp_path / "run")


def stop_after(number):
    def stop(metrics):
        if metrics.round == number:
            raise KeyboardInterrupt

    return stop


def test_the_history_thins_with_age_and_keeps_the_best(long_run):
    result, weights = long_run
    kept = history.History(result.output_dir).rounds
    best = 1 + np.argmin([metrics.test_loss for metrics in result.history])
    assert best < 168
    assert set(kept) == {0, 64, 96, 128, 144, 160, best, *range(169, 201)}
    for which, number in ((96, 96), (" Best", best), (None, 200)):
        loaded, _ = load_run(result.output_dir, round=which)
        assert loaded.get_weights().tobytes() == weights[number].tobytes()
    with pytest.raises(fedavg.FedAvgError, match=r"does not keep round 97\. .* 64, 96, 128"):
        load_run(result.output_dir, round=97)
    for wrong in ("-1", "latest", "1.5"):
        with pytest.raises(fedavg.FedAvgError, match="whole number or best"):
            fedavg.rollback(result.output_dir, wrong)


def test_what_is_once_dropped_is_never_wanted_again_and_little_is_kept():
    for size in (100, 10**6, 10**9):
        for number in range(300):
            alive = [history.survives(number, last, size) for last in range(number, 2000)]
            assert alive == sorted(alive, reverse=True)
    assert sum(history.survives(number, 10**5, 10**9) for number in range(10**5 + 1)) < 36


def test_export_predict_and_evaluate_take_a_round(long_run, tmp_path):
    (result, weights), arrays = long_run, blobs()
    run = f"--run_dir={result.output_dir}"
    command("export", run, f"--output_dir={tmp_path}/bundle", "--round=best")
    trainer = Trainer(tmp_path / "bundle")
    assert trainer.get_weights().tobytes() == weights[result.best_round].tobytes()
    np.savez(tmp_path / "new.npz", x=arrays["x_test"])
    command(
        "predict",
        run,
        f"--dataset={tmp_path}/new.npz",
        f"--output_file={tmp_path}/p.csv",
        "--round=best",
    )
    written = [float(row["probability"]) for row in csv_rows("p.csv")]
    assert written == pytest.approx(trainer.predict(arrays["x_test"])["probability"], abs=1e-5)
    scores = fedavg.evaluate(result.output_dir, DATA, round=64)
    assert scores.rows[-1]["loss"] == pytest.approx(result.history[63].test_loss)


def test_a_run_that_is_rolled_back_goes_on_as_it_first_did(long_run, copy):
    command("rollback", f"--run_dir={copy}", "--round=160")
    assert len(csv_rows(copy / "metrics.csv")) == 160
    assert not {"summary.json", "weights.npz", "model.keras"} & {p.name for p in copy.iterdir()}
    assert load_run(copy)[0].get_weights().tobytes() == long_run[1][160].tobytes()
    with pytest.raises(fedavg.FedAvgError, match="does not keep round 170"):
        fedavg.rollback(copy, 170)
    (change,) = stored(copy / "changes.json")["changes"]
    assert (change["action"], change["after_round"], change["to_round"]) == ("rollback", 200, 160)
    assert (copy / change["kept_in"] / "round-0000000200.npz").exists()
    train(DATA, small_mlp, copy, rounds=190, **SETTINGS)
    assert saved_weights(copy).tobytes() == long_run[1][190].tobytes()
    assert "rolled back to round 160" in (copy / "report.html").read_text()


def test_a_released_run_goes_back_to_its_older_checkpoint(tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/0.1.0/table", tmp_path / "run")
    oldest = min((folder / "checkpoints").iterdir())
    with np.load(oldest) as file:
        number, weights = int(file["arr_0"]), file["arr_1"]
    assert fedavg.rollback(folder, number) == number < 2
    assert load_run(folder)[0].get_weights().tobytes() == weights.tobytes()


def test_a_new_rate_needs_asking_for_and_is_recorded(tmp_path):
    first = train(DATA, small_mlp, tmp_path, rounds=2)
    with pytest.raises(fedavg.FedAvgError, match="add --allow_changes"):
        train(DATA, small_mlp, tmp_path, rounds=4, learning_rate=0.0)
    with pytest.raises(fedavg.FedAvgError, match=r"--seed was 0 .*--output_dir\.$"):
        train(DATA, small_mlp, tmp_path, rounds=4, seed=1, allow_changes=True)
    train(DATA, small_mlp, tmp_path, rounds=4, learning_rate=0.0, allow_changes=True)
    assert (saved_weights(tmp_path) == flat(first.model.get_weights())).all()
    (change,) = stored("changes.json")["changes"]
    assert (change["after_round"], change["settings"]) == (2, {"learning_rate": [0.1, 0.0]})


def test_a_rollback_refunds_no_privacy(tmp_path):
    settings = {"dp_noise_multiplier": 2.0, "rounds": 4}
    six = train(DATA, small_mlp, tmp_path / "six", **settings | {"rounds": 6})
    train(DATA, small_mlp, tmp_path / "run", **settings)
    fedavg.rollback(tmp_path / "run", 2)
    with pytest.raises(fedavg.FedAvgError, match="client_fraction"):
        train(
            DATA, small_mlp, tmp_path / "run", **settings, client_fraction=0.2, allow_changes=True
        )
    assert train(DATA, small_mlp, tmp_path / "run", **settings).epsilon == six.epsilon


def test_a_stopped_run_or_extension_has_its_last_round_and_no_stale_results(long_run, tmp_path):
    def stopped(after):
        config = fedavg.TrainConfig(rounds=50, **SETTINGS)
        with pytest.raises(KeyboardInterrupt):
            fedavg.train(DATA, small_mlp, config, tmp_path, on_round=stop_after(after))
        stale = {"summary.json", "weights.npz", "model.keras", "report.html", "evaluation.json"}
        assert not stale & {path.name for path in tmp_path.iterdir()}
        assert load_run(tmp_path)[0].get_weights().tobytes() == long_run[1][after].tobytes()

    stopped(3)
    train(DATA, small_mlp, tmp_path, rounds=5, **SETTINGS)
    stopped(7)


def test_clients_own_layers_go_back_with_the_run(tmp_path, monkeypatch):
    settings = {
        "local_layers": "-1",
        "client_fraction": 0.6,
        "learning_rate": 1.0,
        "metric": "loss",
    }
    data = fedavg.from_arrays(**blobs(), client_test=np.resize(DATA.train.client_ids, 30))
    monkeypatch.setattr("tff_fedavg.run_folder.folder._MOST_WAITING_BYTES", 0)  # Saves each round.

    def own(folder, number):
        loaded, record = load_run(folder, round=number)
        update = recipe_of(folder, record, None).client_update(loaded)
        return personal_weights(folder, update, "c004", record["round"]).tobytes()

    result = train(data, small_mlp, tmp_path / "long", rounds=30, **settings)
    assert history.History(result.output_dir).rounds == [0, result.best_round, 29, 30]
    short = train(data, small_mlp, tmp_path / "short", rounds=result.best_round, **settings)
    last, best = own(result.output_dir, None), own(short.output_dir, None)
    assert own(result.output_dir, "best") == best != last
    fedavg.rollback(result.output_dir, "best")
    train(data, small_mlp, tmp_path / "long", rounds=30, **settings)
    assert own(result.output_dir, None) == last
