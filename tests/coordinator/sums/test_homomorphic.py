"""Homomorphic rounds, with a real key holder."""

import functools
import re
import sys

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from serving import TOKEN, Device, assert_all_finish, fleet, serve_beside, sites, wiretap
from support import (
    COMMAND,
    assert_same_weights,
    blobs,
    csv_rows,
    patients,
    saved_weights,
    small_mlp,
    stored,
    train,
    wait_for,
)

import tff_fedavg as fedavg
from tff_fedavg.coordinator.attempt import Refusal
from tff_fedavg.coordinator.key_holder import Keys
from tflite_client import homomorphic
from tflite_client.client import DeviceClient
from tflite_client.connection import Connection
from tflite_client.homomorphic import PublicKey

pytest.importorskip("tenseal")
DATA = fedavg.from_arrays(**blobs((20, 31, 42, 53)))


def key_holder(processes, port=0):
    process = processes.start(
        COMMAND,
        "keyholder",
        f"--key_dir={processes.folder}/keys",
        f"--port={port}",
    )
    process.url, process.port = wait_for(
        lambda: re.search(r"on (\S+:(\d+)),", process.output())
    ).group(1, 2)
    return process


def holds(process, needles):
    """Whether any of them lies in the memory that the process can write to."""
    with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
        for area in psutil.Process(process.pid).memory_maps(grouped=False):
            if area.perms.startswith("rw") and area.rss:
                memory.seek(int(area.addr.partition("-")[0], 16))
                content = memory.read(area.size)
                if any(needle in content for needle in needles):
                    return True
    return False


def traces_of_the_secret_key(folder):
    """Some of it as it is stored, and some as SEAL holds it."""
    import tenseal.sealapi

    stored, public = (folder / "secret.key").read_bytes(), (folder / "public.key").read_bytes()
    context = tenseal.context_from(stored)
    polynomial = context.secret_key().data.data()
    assert stored[-200:-100] not in public
    return stored[-200:-100], np.array([polynomial[i] for i in range(16)], "<u8").tobytes()


@pytest.mark.slow
def test_four_clients_reach_the_simulators_weights_through_an_outage(tmp_path, processes):
    holder = key_holder(processes)
    flags = "--model=2nn --input_shape=5 --num_classes=3 --clients_per_round=4 --rounds=2"
    flags += " --device_test_fraction=0"
    server = processes.serve(*flags.split(), f"--key_holder={holder.url}", "--stay_seconds=60")
    assert Device(server, "java").check_in()["missing"] == ["homomorphic", "wide_grid"]
    Keys(tmp_path / "forged", 2)
    forged = PublicKey.from_file(tmp_path / "forged/public.key")
    with pytest.raises(fedavg.FedAvgError, match="nothing was sent"):
        DeviceClient(
            Connection(server.url), "x", DATA.train.examples(0), tmp_path, public_key=forged
        ).run()

    def start(place, source):
        name, examples = DATA.train.client_ids[place], DATA.train.examples(place)
        return processes.python_client(
            sys.executable, server.url, name, *examples, f"--key_holder={source}"
        )

    clients = [start(place, holder.url) for place in range(3)]
    wait_for(lambda: all("accepted" in client.output() for client in clients))
    holder.crash()
    clients.append(start(3, tmp_path / "keys/public.key"))
    wait_for(lambda: "waits for the key holder" in server.output())
    holder = key_holder(processes, holder.port)
    assert_all_finish(*clients)
    wait_for((tmp_path / "run/summary.json").exists)
    needles = traces_of_the_secret_key(tmp_path / "keys")
    assert holds(holder, needles[1:])
    assert not holds(server, needles)
    rows = csv_rows("run/metrics.csv")
    assert [(row["examples"], row["abandoned"]) for row in rows] == [("146", "0")] * 2
    assert all(client.output().count("report was accepted") == 2 for client in clients)
    expected = train(DATA, "2nn", tmp_path / "simulated", rounds=2, homomorphic=True)
    step = 1024 / (homomorphic.LARGEST_SUM // 4) / 20
    assert_allclose(saved_weights("run"), saved_weights(expected.output_dir), rtol=0, atol=step)
    assert float(rows[1]["train_loss"]) == pytest.approx(expected.history[1].train_loss, 1e-5)
    assert int(rows[1]["bytes_up"]) == pytest.approx(expected.history[1].bytes_up, 0.01)


@pytest.mark.in_ci("False")
@pytest.mark.parametrize("is_private", [True, False])
def test_it_works_with_dps_clip_and_with_evaluation(is_private, tmp_path, processes):
    settings = {"dp_noise_multiplier": 0, "dp_clip": 0.05} if is_private else {}
    holder = key_holder(processes)
    work = fleet(DATA, tmp_path, public_key=PublicKey.from_file(tmp_path / "keys/public.key"))
    config = fedavg.TrainConfig(rounds=2, **settings)
    server = {"key_holder": holder.url, "device_test_fraction": 0 if is_private else 0.3}
    serve = functools.partial(serve_beside, work, tmp_path / "run", small_mlp, DATA.spec, config)
    with pytest.raises(fedavg.FedAvgError, match="only sums of 3 or more"):
        serve(clients_per_round=2, min_reports=2, **server)
    with pytest.raises(fedavg.FedAvgError, match="could overflow"):
        serve(clients_per_round=17_000, **server)
    serve(clients_per_round=4, **server)
    if is_private:
        expected = train(DATA, small_mlp, tmp_path / "simulated", rounds=2, **settings)
        assert_same_weights("run", expected.output_dir, 1e-6)
    else:
        assert holder.output().count("Decrypted the sum of 4") == 4
        assert stored("run/summary.json")["final_accuracy"] > 0.4


def test_the_key_holder_decrypts_one_sum_a_round_of_enough_updates(tmp_path):
    keys, tag = Keys(tmp_path / "keys", 2), homomorphic.new_tag()
    key, other = (PublicKey(Keys(tmp_path / name, 2).public, name) for name in ("keys", "other"))
    limit = homomorphic.LARGEST_SUM // 3
    values = np.resize(np.int32([limit, -limit, 7]), 5000)
    uploads = [key.encrypt(values.view(np.uint32), tag) for _ in range(3)]

    def added(*bodies):
        parts = zip(*(homomorphic.parsed(key.context, body) for body in bodies), strict=True)
        return homomorphic.joined([sum(part[1:], part[0]) for part in parts])

    for body, reason in (
        (uploads[0], "too_few"),
        (uploads[0][:-9], "malformed"),
        (b"", "malformed"),
        (added(*uploads[:2], other.encrypt(values, tag)), "garbage"),
    ):
        with pytest.raises(Refusal, match=reason):
            keys.decrypt(body)
    for holder in (keys, Keys(tmp_path / "keys", 2)):  # Asked again, after a restart.
        total, count = holder.decrypt(added(*uploads))
        assert (total[:5000].tolist(), count) == ((3 * values).tolist(), 3)
        with pytest.raises(Refusal, match="decrypted_before"):
            holder.decrypt(added(*uploads[:2]))
    assert (tmp_path / "keys/secret.key").stat().st_mode & 0o077 == 0
    with pytest.raises(fedavg.FedAvgError, match="is the secret key"):
        PublicKey.from_file(tmp_path / "keys/secret.key")


def test_a_survey_is_summed_under_encryption_and_the_key_holder_gets_no_enrolment_token(
    tmp_path, monkeypatch, processes
):
    table = patients().drop(columns=["code", "note", "seen"])
    tables = {str(k): own.drop(columns="site") for k, (_, own) in enumerate(table.groupby("site"))}
    monkeypatch.setenv("TFF_FEDAVG_TOKEN", TOKEN)
    holder = key_holder(processes)
    key = PublicKey.from_file(tmp_path / "keys/public.key")
    data, config = fedavg.DataConfig(label_column="outcome"), fedavg.TrainConfig(rounds=1)
    work = functools.partial(sites, sources=tables, folder=tmp_path, token=TOKEN, public_key=key)
    serve = functools.partial(serve_beside, work, tmp_path / "run", "linear", data, config)
    with wiretap(holder.url) as (tapped, heard):
        said = serve(clients_per_round=3, key_holder=tapped)
    assert holder.output().count("Decrypted the sum of 3") == 3
    assert set(said.values()) == {1}
    assert not any(TOKEN.encode() in stream for stream in heard)
    weight = stored("run/schema.json")["columns"][0]
    assert (weight["mean"], weight["scale"]) == pytest.approx(
        (table["weight"].mean(), table["weight"].std(ddof=0)), 1e-9
    )
    monkeypatch.setenv("TFF_FEDAVG_KEY_HOLDER_TOKEN", TOKEN)
    with pytest.raises(fedavg.FedAvgError, match="one of its own"):
        serve(key_holder=tapped)
