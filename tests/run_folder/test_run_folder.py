"""What a run writes, and how it resumes, through the Python API."""

import asyncio
import gc
import json
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
from support import blobs, csv_rows, flat, saved_weights, small_mlp, stored, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tff_fedavg as fedavg

DATA = fedavg.from_arrays(**blobs())
SETTINGS = {"eval_every": 2, "server_optimizer": "fedadam", "client_fraction": 0.5}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(DATA, small_mlp, tmp_path_factory.mktemp("run"), rounds=5, **SETTINGS)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.output_dir, tmp_path / "run")


def test_the_folder_holds_what_the_docs_list(finished):
    folder = finished.output_dir
    rows = csv_rows(folder / "metrics.csv")
    assert ",".join(list(rows[0])[:9]) == (
        "round,clients,examples,train_loss,test_loss,test_accuracy,bytes_up,bytes_down,train_seconds"
    )
    assert [row["round"] for row in rows if row["test_accuracy"]] == ["2", "4", "5"]
    summary = stored(folder / "summary.json")
    assert (summary["rounds"], summary["rounds_to_target"]) == (5, None)
    assert summary["final_accuracy"] == float(rows[-1]["test_accuracy"])
    model = tf.keras.models.load_model(str(folder / "model.keras"))
    assert (flat(model.get_weights()) == saved_weights(folder)).all()
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("test_accuracy")] == [2, 4, 5]


def test_zero_rounds_then_more_equals_an_unbroken_run(finished, tmp_path):
    assert train(DATA, small_mlp, tmp_path, rounds=0, **SETTINGS).history == []
    assert (saved_weights(tmp_path) != saved_weights(finished.output_dir)).any()
    train(DATA, small_mlp, tmp_path, rounds=2, **SETTINGS)
    train(DATA, small_mlp, tmp_path, rounds=5, workers=1, **SETTINGS)
    assert saved_weights(tmp_path).tobytes() == saved_weights(finished.output_dir).tobytes()
    assert [row["round"] for row in csv_rows("metrics.csv")] == list("12345")


def test_the_run_stops_at_its_target_and_stays_stopped(tmp_path):
    result = train(DATA, small_mlp, tmp_path, rounds=200, target_accuracy=0.7)
    reached = [metrics.test_accuracy >= 0.7 for metrics in result.history]
    assert reached.index(True) + 1 == result.rounds == result.rounds_to_target
    again = train(DATA, small_mlp, tmp_path, rounds=200, target_accuracy=0.7)
    assert again.history == result.history


@pytest.mark.parametrize(
    ("data", "model", "settings", "message"),
    [
        (DATA, small_mlp, {"learning_rate": 0.2}, "--learning_rate was 0.1 and is now 0.2"),
        (DATA, "2nn", {}, "the model differs"),
        (fedavg.from_arrays(**blobs(seed=1)), small_mlp, {}, "the data differs"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(copy, data, model, settings, message):
    def contents():
        return {path: path.read_bytes() for path in copy.rglob("[!.]*") if path.is_file()}

    before = contents()
    with pytest.raises(fedavg.FedAvgError, match=message):
        train(data, model, copy, rounds=9, **SETTINGS, **settings)
    assert contents() == before


def test_a_damaged_checkpoint_falls_back_to_the_one_before(finished, copy, caplog):
    newest = max((copy / "checkpoints").iterdir())
    content = bytearray(newest.read_bytes())
    content[content.index(saved_weights(copy)[:4].tobytes())] ^= 1
    newest.write_bytes(content)
    train(DATA, small_mlp, copy, rounds=5, **SETTINGS)
    assert f"{newest} is damaged" in caplog.text
    assert saved_weights(copy).tobytes() == saved_weights(finished.output_dir).tobytes()


def test_with_every_checkpoint_damaged_nothing_is_overwritten(copy):
    before = saved_weights(copy)
    for path in (copy / "checkpoints").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(fedavg.FedAvgError, match="is damaged"):
        train(DATA, small_mlp, copy, rounds=9, **SETTINGS)
    assert (saved_weights(copy) == before).all()


def test_a_newer_format_or_a_strangers_folder_is_refused(copy):
    record = stored(copy / "config.json")
    (copy / "config.json").write_text(json.dumps({**record, "format_version": 99}))
    with pytest.raises(fedavg.FedAvgError, match="newer"):
        train(DATA, small_mlp, copy, **SETTINGS)
    (copy / "config.json").unlink()
    with pytest.raises(fedavg.FedAvgError, match="not a run's folder"):
        train(DATA, small_mlp, copy, **SETTINGS)


def test_a_newer_ledger_or_newer_scores_are_not_misread(copy):
    train(DATA, small_mlp, "private", dp_noise_multiplier=1.0)
    for path in (copy / "evaluation.json", Path("private/privacy.json")):
        path.write_text(json.dumps(stored(path) | {"format_version": 99}))
    with pytest.raises(fedavg.FedAvgError, match=r"evaluation\.json is from a newer"):
        fedavg.evaluate(copy)
    with pytest.raises(fedavg.FedAvgError, match=r"privacy\.json is from a newer"):
        train(DATA, small_mlp, "private", dp_noise_multiplier=1.0, rounds=2)


def test_it_works_inside_a_running_event_loop(tmp_path):
    async def cell():
        return train(DATA, small_mlp, tmp_path, rounds=2)

    assert asyncio.run(cell()).rounds == 2


def test_memory_and_graphs_do_not_grow_with_rounds_or_with_varied_sizes(tmp_path):
    data = fedavg.from_arrays(**blobs(range(1, 120)))
    seen = {}

    def measure(metrics):
        if metrics.round in (50, 500):
            gc.collect()
            graphs = sum(type(item).__name__.endswith("Graph") for item in gc.get_objects())
            seen[metrics.round] = psutil.Process().memory_info().rss, graphs

    config = fedavg.TrainConfig(rounds=500, client_fraction=0.04, client_dropout=0.3, batch_size=50)
    fedavg.train(data, "2nn", config, tmp_path, on_round=measure)
    assert seen[500][0] < 1.1 * seen[50][0]
    assert seen[500][1] <= seen[50][1]


def test_accuracy_is_also_reported_client_by_client(tmp_path):
    arrays = blobs()
    owners = np.repeat(range(5), [2, 4, 6, 8, 10])
    result = train(fedavg.from_arrays(**arrays, client_test=owners), small_mlp, tmp_path)
    right = result.model(arrays["x_test"]).numpy().argmax(1) == arrays["y_test"]
    each = [right[owners == client].mean() for client in range(5)]
    last = result.history[-1]
    assert (last.client_accuracy_worst, last.client_accuracy_median) == (min(each), np.median(each))
    assert last.client_accuracy_p10 == pytest.approx(np.percentile(each, 10))
