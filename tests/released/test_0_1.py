"""What release 0.1.0 stored still opens.

That release wrote the fixtures, and they are never written again.
"""

import base64
import shutil

import dp_accounting
import layer_models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from serving import Processes, assert_all_finish
from support import ROOT, command, csv_rows, load, saved_weights, small_mlp, stored

import tff_fedavg as fedavg
from tff_fedavg.models import identity
from tff_fedavg.models.loading import build_model, build_task_model
from tff_fedavg.training.exporting import load_run
from tflite_client import Trainer
from tflite_client.connection import Connection

STORED = ROOT / "tests/released/0.1.0"
EXPECTED = dict(np.load(STORED / "expected.npz"))
with np.load(STORED / "data.npz") as file:
    EXAMPLES = file["x"][:11], file["y"][:11]


COMMANDS = stored(STORED / "commands.json")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    return tmp_path / "stored"


@pytest.mark.parametrize("name", COMMANDS["train"])
def test_a_run_goes_on_as_the_release_would(name, folder):
    run = COMMANDS["train"][name]
    path = folder / run["folder"]
    before = csv_rows(path / "metrics.csv")
    command("train", *run["flags"], "--rounds=4", *[f"--output_dir={path}"] * (name != "plain"))
    after = csv_rows(path / "metrics.csv")
    assert [{key: row[key] for key in before[0]} for row in after[:2]] == before
    assert len(after) == 4
    if run["epsilon"]:
        event = dp_accounting.PoissonSampledDpEvent(0.5, dp_accounting.GaussianDpEvent(1.5))
        released, today = (
            accountant.compose(event, 4).get_epsilon(1e-5)
            for accountant in (dp_accounting.rdp.RdpAccountant(), dp_accounting.pld.PLDAccountant())
        )
        assert run["epsilon"] == pytest.approx(released, 1e-6)
        assert float(after[-1]["epsilon"]) == pytest.approx(today, 1e-4)
    else:
        assert_allclose(saved_weights(path), EXPECTED[name], atol=2e-6)
    command("train", *run["flags"], "--rounds=5", *[f"--output_dir={path}"] * (name != "plain"))
    assert len(csv_rows(path / "metrics.csv")) == 5


def test_a_run_still_refuses_another_model(folder):
    source = folder / "models.py"
    source.write_text(source.read_text().replace("Dropout(0.3)", "Dropout(0.4)"))
    run = COMMANDS["train"]["server_optimizer"]
    with pytest.raises(fedavg.FedAvgError, match="the model differs"):
        command("train", *run["flags"], "--rounds=4", "--output_dir=server_optimizer")


def test_the_papers_models_keep_their_fingerprints():
    for name, known in stored(STORED / "fingerprints.json").items():
        spec = fedavg.DataSpec(tuple(known["shape"]), 10, tuple(known["labels"]))
        model = build_task_model(name, spec, keras_2=True)
        assert identity.describe(name, model)["fingerprint"] == known["fingerprint"], name


def test_a_program_resumes_its_run_with_a_function_on_any_keras(folder):
    data = load("data.npz")
    settings = {"proximal_mu": 0.3, "quantization_bits": 6, "local_epochs": 2, "batch_size": 4}

    def resume(build, rounds):
        config = fedavg.TrainConfig(client_fraction=0.5, rounds=rounds, **settings)
        fedavg.train(data, build, config, "proximal")

    with pytest.raises(fedavg.FedAvgError, match="the model differs"):
        resume(lambda *_: layer_models.stack((5,), layer_models.L.Dense(6, "tanh")), 3)
    with pytest.raises(fedavg.FedAvgError, match="was trained on Keras 2"):
        load_run("unfinished", small_mlp)
    assert load_run("proximal", small_mlp)[0].layout.size == 57
    resume(small_mlp, 3)
    resume(small_mlp, 4)
    assert_allclose(saved_weights(folder / "proximal"), EXPECTED["proximal"], atol=2e-6)


@pytest.mark.parametrize("name", ["plain", "server_optimizer", "unfinished", "table", "private"])
def test_a_run_exports_its_last_weights(name, folder):
    path = folder / COMMANDS["train"][name]["folder"]
    if name != "unfinished":  # So that only its model.keras can serve.
        (folder / "models.py").unlink()
    trainer = Trainer(fedavg.export_run(path, "exported").bundle)
    with np.load(path / "checkpoints/round-0000000002.npz") as checkpoint:
        assert trainer.get_weights().tobytes() == checkpoint["arr_1"].tobytes()
    if name == "table":
        assert trainer.bundle.spec.class_names == ("ash", "elm", "oak")
        assert trainer.bundle.spec.feature_mean[0] > 100


@pytest.mark.parametrize("name", ["saved.h5", "saved.keras", "saved_model"])
def test_a_saved_model_gives_its_outputs(name):
    model = build_model(name, fedavg.DataSpec((5,), 3))
    assert_allclose(model(EXAMPLES[0]), EXPECTED["saved_outputs"], atol=1e-6)


def test_a_bundle_trains_as_it_did():
    result = Trainer("bundle").client_update(None, EXAMPLES, 2, 4, 0.1)
    assert_allclose(result.weights, EXPECTED["bundle"], atol=1e-6)


def test_a_sweep_resumes_and_everything_plots(folder):
    command("plot", "--run_dir=sweep,served,private,table", "--output=all.png")
    assert (folder / "all.png").stat().st_size > 1000
    before = stored(STORED / "sweep/summary.json")
    command("sweep", *COMMANDS["sweep"], "--rounds=4", "--output_dir=sweep")
    after = stored(folder / "sweep/summary.json")
    assert_holds(after, {**before, "format_version": after["format_version"]})


def test_a_papers_cell_is_reported(folder):
    command("reproduce", "table4", "--report", "--output_dir=paper")
    assert "| 34 (43.2×) | 18 | 0.215 |" in (folder / "paper/table4.md").read_text()


def assert_holds(new, old):
    """`new` may have more keys, at any depth."""
    if isinstance(old, dict):
        for key in old.keys() - {"token", "seconds_left"}:
            assert_holds(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old


def test_the_recorded_requests_resume_the_served_run(folder):
    (folder / "served").rename(folder / "run")
    with Processes(folder) as processes:
        server = processes.serve(*COMMANDS["serve"], "--rounds=4")
        connection, token = Connection(server.url), None
        for step in stored(STORED / "exchange.json"):
            body = base64.b64decode(step["bytes"]) if "bytes" in step else step.get("json")
            headers = {**step["headers"], **({"X-Assignment": token} if token else {})}
            while True:
                response = connection.request(step["method"], step["path"], body, headers)
                if b'"wait"' not in response.body:
                    break
            assert response.status == step["status"]
            if "answer_json" in step:
                assert_holds(response.json(), step["answer_json"])
                token = response.json().get("token", token)
            else:
                recorded = np.frombuffer(base64.b64decode(step["answer_bytes"]), "<f4")
                assert_allclose(np.frombuffer(response.body, "<f4"), recorded, atol=1e-6)
        assert_all_finish(server)
    assert_allclose(saved_weights(folder / "run"), EXPECTED["served"], atol=1e-6)
