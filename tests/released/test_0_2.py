"""What release 0.2.0 stored still opens. released/record.py wrote it, and never writes it again."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from serving import Processes, assert_all_finish
from support import ROOT, command, csv_rows, saved_weights, stored

import tff_fedavg as fedavg
from tff_fedavg.coordinator.key_holder import Keys
from tff_fedavg.run_folder import checkpoints
from tflite_client import Trainer, homomorphic
from tflite_client.client import DeviceClient
from tflite_client.client_states import ClientStates
from tflite_client.connection import Connection

STORED = ROOT / "tests/released/0.2.0"
EXPECTED = dict(np.load(STORED / "expected.npz"))
COMMANDS = stored(STORED / "commands.json")
RUNS = COMMANDS["train"]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_as_it_did_and_goes_on(name):
    table = fedavg.predict(name, RUNS[name][0].partition("=")[2])
    assert_allclose(table.filter(like="probability_"), EXPECTED[f"{name} predictions"], atol=1e-6)
    before = csv_rows(f"{name}/metrics.csv")
    for rounds in (3, 4):
        command("train", *RUNS[name], f"--rounds={rounds}", f"--output_dir={name}")
    after = csv_rows(f"{name}/metrics.csv")[:2]
    assert [{column: row[column] for column in before[0]} for row in after] == before
    # These go on from their weights with noise, or with the arithmetic mended.
    is_alike = np.allclose(saved_weights(name), EXPECTED[name], atol=2e-6)
    assert is_alike == (name not in ("private", "scaffold", "bag"))
    assert fedavg.rollback(name, 0) == 0


def test_a_table_keeps_its_reading_when_it_is_evaluated_or_exported(java):
    loss = float(csv_rows("table/metrics.csv")[0]["test_loss"])
    scores = fedavg.evaluate("table", round=1).rows[-1]
    assert scores["loss"] == pytest.approx(loss, 1e-5)
    for bundle in ("bundle", fedavg.export_run("table", "again").bundle):
        assert_allclose(Trainer(bundle).prepare("table.csv")[0], EXPECTED["bundle"], atol=1e-6)
    rows = (
        pd.read_csv("table.csv").assign(month="2000-01-21", zoned="2022-01-01").to_dict("records")
    )
    found = np.array(java.ask("prepare", rows, bundle=Path("bundle").absolute())["x"])
    born = Trainer("bundle").bundle.spec.feature_names.index("born")
    assert_allclose(found[:, born], EXPECTED["bundle"][:, born], atol=1e-6)


def test_a_run_goes_on_that_began_on_a_keras_with_another_fingerprint():
    command("train", *RUNS["plain"], "--rounds=1", "--output_dir=new")
    record = json.loads((path := Path("new/config.json")).read_text())
    record["model"]["fingerprint"] = record["model"].pop("other_fingerprint")
    path.write_text(json.dumps(record))
    command("train", *RUNS["plain"], "--rounds=2", "--output_dir=new")
    assert len(csv_rows("new/metrics.csv")) == 2


def test_a_frozen_variable_is_found_again():
    tensors = fedavg.export_run("frozen", "again").bundle.manifest["tensors"]
    assert [tensor["trainable"] for tensor in tensors] == [False, True, True, True]


def test_served_scaffold_goes_on_with_its_devices_keys_and_states(caplog):
    """Once both have returned, c is the mean of their controls by n_k."""
    Path("served").rename("run")
    with np.load("data.npz") as file:
        own = {n: (file["x"][file["client"] == n], file["y"][file["client"] == n]) for n in "ad"}
    with Processes(Path.cwd()) as processes, ThreadPoolExecutor(2) as threads:
        server = processes.serve(*COMMANDS["serve"], "--rounds=3")
        clients = [DeviceClient(Connection(server.url), n, own[n], Path("devices")) for n in own]
        assert list(threads.map(DeviceClient.run, clients)) == [1, 1]
        assert_all_finish(server)
    assert "is lost" not in caplog.text
    kept = [ClientStates(path).get("", 3)[1] for path in Path("devices").glob("*.sqlite")]
    controls = np.array([np.frombuffer(one, "<f4")[1:] for one in kept])
    assert sorted(controls[:, -1]) == [5, 27]
    broadcast = checkpoints.load_latest(Path("run/checkpoints")).state.broadcast
    assert_allclose(broadcast[:-2], np.average(controls[:, :-1], 0, controls[:, -1]), atol=1e-6)


def test_a_key_holders_keys_decrypt():
    key = homomorphic.PublicKey.from_file(Path("keys/public.key"))
    values, _ = Keys(Path("keys"), 1).decrypt(key.encrypt(np.arange(5, dtype=np.uint32), [1] * 4))
    assert values[:5].tolist() == list(range(5))
