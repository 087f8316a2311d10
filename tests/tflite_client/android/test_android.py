"""The Java library: its own tests, then the real LiteRT runtime and a real coordinator."""

import functools
import math
import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from serving import TOKEN, assert_all_finish, rewriting_proxy, tls_flags
from support import (
    assert_same_weights,
    csv_rows,
    in_simulator,
    released_source,
    run,
    saved_weights,
    train,
    wait_for,
)

import tff_fedavg as fedavg
from tff_fedavg.export import export_bundle
from tff_fedavg.models import paper
from tff_fedavg.models.loading import seeded
from tff_fedavg.training.exporting import load_run
from tflite_client import Trainer

MAIN = "org.tfffedavg.DesktopMain"


@pytest.fixture(scope="module")
def digits_main(java):
    return java.command(MAIN)


@pytest.fixture(scope="module")
def released_java(java, tmp_path_factory):
    """The same command, with the library of release 0.2.0 first on its class path."""
    folder = released_source(tmp_path_factory.mktemp("released"))
    sources = list(folder.glob("tflite_client/android/src/main/java/**/*.java"))
    result = run(
        "javac", "-encoding", "UTF-8", "-cp", java.class_path, "-d", folder / "classes", *sources
    )
    assert result.returncode == 0, result.stderr
    return java.command(MAIN, first=[folder / "classes"]), folder


def write_digits(path, x, y):
    np.column_stack([y, x.reshape(len(x), -1)]).astype(np.uint8).tofile(path)
    return path


@pytest.mark.parametrize("name", ["2nn", "cnn"])
def test_an_update_matches_the_simulator(digits_main, digits, tmp_path, name):
    with seeded(0):
        model = paper.MODELS[name]((28, 28, 1), 10)
    export_bundle(model, tmp_path, 10)
    x, y = digits[0][:600], digits[1][:600]
    cases, tolerance = [(10, 1, 10, 0)], 1e-6
    if name == "2nn":
        cases = [(size, 1, 10, 0) for size in (1, 9, 11, 600)]
        cases, tolerance = [*cases, (600, 2, math.inf, 0), (30, 2, 10, 0.5)], 1e-5
    arguments = [*(",".join(map(str, case)) for case in cases), "600,1,10,0,615"]
    result = run(
        *digits_main, "update", write_digits(tmp_path / "digits", x, y), tmp_path, *arguments
    )
    assert result.returncode == 0, result.stderr
    assert "cancelled after 5 more reads" in result.stdout
    for index, case in enumerate(cases):
        weights = np.fromfile(tmp_path / f"result{index}", "<f4")
        assert_allclose(weights, in_simulator(model, x, y, *case)[0], rtol=0, atol=tolerance)


def test_an_altered_bundle_or_a_wrong_label_is_refused(digits_main, digits, tmp_path):
    export_bundle(paper.two_nn((28, 28, 1), 3), tmp_path, 10)
    command = [
        *digits_main,
        "update",
        write_digits(tmp_path / "d", *(a[:5] for a in digits)),
        tmp_path,
        "5,1,5,0",
    ]
    wrong = np.flatnonzero(digits[1] > 2)[0]
    message = f"Example {wrong} has the label {digits[1][wrong]}; labels run from 0 to 2"
    assert message in run(*command).stderr
    with (tmp_path / "model.tflite").open("ab") as file:
        file.write(b"\0")
    assert "truncated or altered" in run(*command).stderr


def mixed_clients(processes, digits_main, python, server, data, certificate=None):
    """Two Java clients and two Python ones."""
    folder, clients = processes.folder, []
    for client, name in enumerate(data.train.client_ids):
        x, y = data.train.examples(client)
        if client < 2:
            arguments = [
                write_digits(folder / f"digits{name}", x, y),
                server.url,
                name,
                folder / name,
            ]
            environment = {**os.environ, "TFF_FEDAVG_TOKEN": TOKEN}
            trusted = [certificate] if certificate else []
            clients.append(
                processes.start(*digits_main, "client", *arguments, *trusted, env=environment)
            )
        else:
            flags = [f"--ca_file={certificate}", f"--token_file={folder}/token"] * bool(certificate)
            clients.append(processes.python_client(python, server.url, name, x, y, *flags))
    return clients


def four_clients(digits):
    owners = np.repeat(range(4), [95, 130, 160, 201])
    return fedavg.from_arrays(digits[0][: len(owners)], digits[1][: len(owners)], owners)


@pytest.mark.long
def test_java_and_python_train_one_model_across_a_restart(
    digits_main, device_python, digits, tmp_path, processes
):
    data = four_clients(digits)
    flags = ["--clients_per_round=4", "--rounds=12", "--quantization_bits=4", "--subsampling=2"]
    flags += tls_flags(tmp_path)
    server = processes.serve(*flags)
    clients = mixed_clients(
        processes, digits_main, device_python, server, data, tmp_path / "cert.pem"
    )
    wait_for(lambda: csv_rows("run/metrics.csv"))
    server.crash()
    assert len(csv_rows("run/metrics.csv")) < 12
    assert_all_finish(processes.serve(*flags, port=server.port), *clients)
    rows = csv_rows("run/metrics.csv")
    assert [row["examples"] for row in rows] == ["586"] * 12
    assert float(rows[-1]["test_accuracy"]) > 0.8
    final = Trainer(tmp_path / "run/bundle")
    final.set_weights(saved_weights("run"))
    assert_allclose(
        np.fromfile(tmp_path / "0/logits", "<f4"), final.infer(digits[0][:1])[0], atol=1e-4
    )


def test_java_and_python_share_secure_rounds_on_a_grid(digits_main, digits, tmp_path, processes):
    """The first round has all 32 bits. In the second, a last bit of an update can move a level."""
    data = four_clients(digits)
    flags = "--clients_per_round=4 --rounds=2 --secure_aggregation --quantization_bits=6"
    server = processes.serve(*flags.split())
    assert_all_finish(server, *mixed_clients(processes, digits_main, sys.executable, server, data))
    settings = {"rounds": 2, "secure_aggregation": True, "quantization_bits": 6}
    expected = train(data, "2nn", tmp_path / "simulated", **settings)
    for number in (1, 2):
        served, simulated = (
            load_run(tmp_path / name, round=number)[0].get_weights()
            for name in ("run", "simulated")
        )
        assert_allclose(served, simulated, atol=1e-5 if number == 1 else 1e-4)
        assert np.median(np.abs(served - simulated)) < 1e-6
    rows = csv_rows("run/metrics.csv")
    assert rows[-1]["examples"] == "586"
    for name in ("train_loss", "cut_share"):
        assert float(rows[1][name]) == pytest.approx(expected.history[1].cells()[name], 0.01)
    assert (
        expected.history[1].bytes_up == 4 * (195 * 1024 + 100) < int(rows[1]["bytes_up"]) < 820_000
    )


@pytest.mark.parametrize("secure", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_releases_own_clients_finish_a_run(
    secure, released_java, device_python, digits, tmp_path, processes
):
    (digits_main, source), data = released_java, four_clients(digits)
    real = sys.executable if secure else device_python  # Only the first has `cryptography`.
    python = tmp_path / "released_python"  # In place of -I, which would find today's client.
    python.write_text(f'#!/bin/sh\nshift\ncd "{source}" && exec "{real}" "$@"\n')
    python.chmod(0o755)
    assert str(source) in run(python, "-I", "-c", "import tflite_client as t; print(t)").stdout
    server = processes.serve(
        "--clients_per_round=4",
        "--rounds=2",
        "--proximal_mu=0.1",
        f"--secure_aggregation={secure}",
    )
    assert_all_finish(server, *mixed_clients(processes, digits_main, python, server, data))
    expected = train(data, "2nn", tmp_path / "simulated", rounds=2, proximal_mu=0.1)
    assert_same_weights("run", expected.output_dir, 1e-5)


@pytest.mark.slow
def test_both_clients_skip_unknown_keys_unless_they_are_required(
    digits_main, device_python, digits, processes
):
    data = four_clients(digits)

    def grown(message):
        """Every object gains a key, whose own requirements are nobody's concern."""
        inner = {k: grown(v) if isinstance(v, dict) else v for k, v in message.items()}
        return {
            **inner,
            "later": {"depth": 1, "required": ["depth"]},
            "required": list(message)[:1],
        }

    flags = ["--clients_per_round=4", "--rounds=1", "--quantization_bits=8"]
    server = processes.serve(*flags, "--over_selection=10")
    for path in ([], ["compression"]):

        def demanding(answer, path=path):
            inner = functools.reduce(dict.get, path, answer)
            if answer["status"] == "train":
                inner |= {"dither": 1, "required": ["dither"]}
            return answer

        proxy = processes.enter_context(rewriting_proxy(server, demanding))
        for client in mixed_clients(processes, digits_main, device_python, proxy, data):
            assert client.wait(60) != 0
            assert "requires 'dither'" in client.output()
    assert not csv_rows("run/metrics.csv")
    proxy = processes.enter_context(rewriting_proxy(server, grown))
    assert_all_finish(server, *mixed_clients(processes, digits_main, device_python, proxy, data))
    assert csv_rows("run/metrics.csv")[0]["examples"] == "586"
