"""Real clients without TensorFlow, through a real coordinator."""

import socket
import sys

import dp_accounting
import numpy as np
import pytest
from serving import TOKEN, assert_all_finish, tls_flags
from support import (
    assert_refused,
    assert_same_weights,
    blobs,
    cli,
    csv_rows,
    load,
    run,
    saved_weights,
    stored,
    train,
    wait_for,
)

import tff_fedavg as fedavg
from tff_fedavg.coordinator.http.access import Access


def test_three_rounds_over_tls_match_the_simulator(processes, device_python, mnist, tmp_path):
    owners = np.repeat(range(10), range(150, 250, 10))
    data = fedavg.from_arrays(mnist[0][: len(owners)], mnist[1][: len(owners)], owners)
    settings = {"rounds": 3, "seed": 5, "learning_rate_decay": 0.9, "server_optimizer": "fedavgm"}
    server = processes.serve(*(f"--{k}={v}" for k, v in settings.items()), *tls_flags(tmp_path))
    trust, token = f"--ca_file={tmp_path}/cert.pem", f"--token_file={tmp_path}/token"
    x, y = data.train.examples(0)
    for flags, message in (
        ([token], "certificate"),
        ([trust], "enrolment token"),
        ([trust, token, "--require_secure_aggregation"], "nothing was sent"),
    ):
        refused = processes.python_client(device_python, server.url, "0", x, y, *flags)
        assert refused.wait(30) == 2
        assert message in refused.output()
    clients = processes.python_clients(device_python, server.url, data.train, trust, token)
    expected = train(data, "2nn", tmp_path / "simulated", **settings)
    assert_all_finish(server, *clients)
    assert_same_weights("run", expected.output_dir, 1e-5)
    rows = csv_rows("run/metrics.csv")
    assert [float(row["train_loss"]) for row in rows] == pytest.approx(
        [metrics.train_loss for metrics in expected.history], 1e-4
    )
    assert {int(row["bytes_up"]) for row in rows} == {expected.history[0].bytes_up}
    assert len(list((tmp_path / "cache").rglob("model.tflite"))) == 1
    written = [*tmp_path.glob("*.log"), tmp_path / "run/config.json"]
    assert not any(TOKEN in path.read_text() for path in written)


@pytest.mark.long
def test_ten_devices_pass_95_percent_across_a_killed_server(processes, device_python, real_data):
    flags = ["--dataset=mnist", f"--data_dir={real_data}/mnist", "--rounds=4"]
    data = load(real_data / "mnist", num_clients=10)
    server = processes.serve(*flags)
    clients = processes.python_clients(device_python, server.url, data.train)
    before = wait_for(lambda: csv_rows("run/metrics.csv"))
    server.crash()
    assert_all_finish(processes.serve(*flags, port=server.port), *clients)
    rows = csv_rows("run/metrics.csv")
    assert rows[: len(before)] == before
    assert [(row["round"], row["examples"]) for row in rows] == [(n, "60000") for n in "1234"]
    assert stored("run/summary.json")["final_accuracy"] > 0.95


@pytest.mark.slow
def test_private_secure_rounds_start_from_a_simulated_run(processes, tmp_path):
    data = fedavg.from_arrays(**blobs())
    start = train(data, "2nn", tmp_path / "simulated").output_dir
    privacy = [
        "--dp_noise_multiplier=0.5",
        "--dp_clip=0.01",
        "--secure_aggregation",
        "--public_start",
        "--device_test_fraction=0",
    ]
    server = processes.serve(
        f"--initial_run={start}", "--clients_per_round=5", "--rounds=2", *privacy
    )
    assert_all_finish(server, *processes.python_clients(sys.executable, server.url, data.train))
    change = saved_weights("run") - saved_weights(start)
    assert change.std() == pytest.approx(2**0.5 * 0.5 * 0.01 / 5, rel=0.02)
    accountant = dp_accounting.pld.PLDAccountant().compose(dp_accounting.GaussianDpEvent(0.5), 2)
    last = csv_rows("run/metrics.csv")[-1]
    assert float(last["epsilon"]) == pytest.approx(accountant.get_epsilon(1e-5), 1e-4)
    assert last["train_loss"] == last["examples"] == ""
    other = train(data, "2nn", tmp_path / "other", seed=1).output_dir
    flags = ["--clients_per_round=5", "--port=0", f"--output_dir={tmp_path}/run", *privacy]
    assert_refused(cli("serve", f"--initial_run={other}", *flags), "--initial_run differs")


@pytest.mark.slow
def test_the_demonstration_is_one_command(tmp_path):
    result = cli("demo", "--rounds=5", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    (folder,) = (tmp_path / "runs").iterdir()
    last = csv_rows(folder / "metrics.csv")[-1]
    assert (last["clients"], float(last["test_accuracy"]) > 0.85) == ("10", True)


def test_listening_beyond_loopback_needs_tls_and_a_token(tmp_path, caplog):
    tls_flags(tmp_path)
    tls = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    token = {"token_file": tmp_path / "token"}
    for partial in ({}, tls, token):
        with pytest.raises(fedavg.FedAvgError, match="needs TLS"):
            Access(fedavg.ServeConfig(host="0.0.0.0", **partial))
    assert Access(fedavg.ServeConfig(host="0.0.0.0", **tls, **token)).tls
    Access(fedavg.ServeConfig(host="0.0.0.0", allow_insecure=True))
    assert "poison" in caplog.text


def test_a_silent_server_is_an_error_not_a_wait(tmp_path):
    np.savez(tmp_path / "data.npz", **blobs())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = [f"--server=http://127.0.0.1:{silent.getsockname()[1]}", "--patience=1"]
        flags += [f"--dataset={tmp_path}/data.npz", "--client_id=a"]
        assert_refused(run(sys.executable, "-m", "tflite_client", *flags, timeout=20), "No answer")
