"""The real command, in real processes."""

import contextlib
import os
import pty
import re
import resource
import signal
import socket
import subprocess
import sys
import termios
import time

import numpy as np
import psutil
import pytest
from absl.flags import FlagValues
from forking import Forked
from support import COMMAND, assert_refused, blobs, cli, csv_rows, run, saved_weights, wait_for
from tff_fedavg_experiments import binary, train_main

from tff_fedavg import FedAvgError
from tff_fedavg.run_folder import checkpoints

MODEL = """
import tensorflow as tf
def build(input_shape, num_classes):
    L = tf.keras.layers
    hidden = [L.Dense(8, "relu"), L.Dropout(0.2), L.Lambda(lambda x: tf.tanh(x))]
    return tf.keras.Sequential([L.Input(input_shape), *hidden, L.Dense(num_classes)])
"""
ROUNDS = 750


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    np.savez(folder / "data.npz", **blobs())
    (folder / "model.py").write_text(MODEL)
    return [
        "train",
        f"--dataset={folder}/data.npz",
        f"--model={folder}/model.py:build",
        "--client_fraction=0.6",
        "--server_optimizer=fedavgm",
        "--learning_rate=0.01",
        f"--rounds={ROUNDS}",
    ]


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    result = cli(*flags, f"--output_dir={folder}")
    assert (result.returncode, result.stderr) == (0, "")
    return folder


def rounds_logged(folder):
    path = folder / "metrics.csv"
    return path.read_text().count("\n") - 1 if path.exists() else -1


@pytest.mark.slow
def test_killed_runs_resume_to_the_same_bits(flags, unbroken, tmp_path):
    for stop, ready in (
        (signal.SIGKILL, lambda: (tmp_path / "config.json").exists()),
        (signal.SIGINT, lambda: rounds_logged(tmp_path) > 100),
        (signal.SIGKILL, lambda: rounds_logged(tmp_path) > 450),
        (signal.SIGKILL, lambda: rounds_logged(tmp_path) == ROUNDS),
    ):
        with Forked([*flags, f"--output_dir={tmp_path}"], [os.devnull] * 2) as process:
            wait_for(ready)
            if stop == signal.SIGINT:
                assert not psutil.Process(process.pid).net_connections()
                assert not psutil.Process(process.pid).children()
            process.send_signal(stop)
            status = process.wait(30)
        assert status == 130 or stop != signal.SIGINT
    assert cli(*flags, f"--output_dir={tmp_path}").returncode == 0
    assert saved_weights(tmp_path).tobytes() == saved_weights(unbroken).tobytes()
    tables = [csv_rows(folder / "metrics.csv") for folder in (tmp_path, unbroken)]
    for table in tables:
        for row in table:
            del row["train_seconds"]
    assert tables[0] == tables[1]
    assert not list(tmp_path.rglob(".partial*"))


def test_a_run_with_code_of_its_own_exports(unbroken, tmp_path):
    result = cli("export", f"--run_dir={unbroken}", f"--output_dir={tmp_path}")
    assert (result.returncode, result.stderr) == (0, "")
    assert all(word in result.stdout for word in ("bytes", "TANH", "difference from Keras"))
    from tflite_client import Trainer

    assert Trainer(tmp_path).get_weights().tobytes() == saved_weights(unbroken).tobytes()


def test_the_default_command_shows_a_bar_and_holds_its_folder(tmp_path):
    terminal, child_end = pty.openpty()
    os.set_blocking(terminal, False)
    termios.tcsetwinsize(child_end, (24, 100))
    command = [COMMAND, "train", "--rounds=100000"]
    process = subprocess.Popen(command, stdout=child_end, stderr=child_end, cwd=tmp_path)
    screen = ""
    try:
        deadline = time.monotonic() + 90
        while "accuracy 9" not in screen:
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)
            with contextlib.suppress(BlockingIOError):
                screen += os.read(terminal, 65536).decode(errors="replace")
        process.send_signal(signal.SIGSTOP)
        assert_refused(cli("train", cwd=tmp_path), "Another run")
    finally:
        process.kill()
        process.wait()
    assert "/100000 [" in screen
    assert screen.startswith("Training 199,210 parameters")


def test_a_full_disk_is_one_message_and_loses_no_checkpoint(flags, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    result = run(COMMAND, *flags, f"--output_dir={tmp_path}", preexec_fn=small_disk)
    assert_refused(result, "Cannot write")
    assert len(checkpoints.load_latest(tmp_path / "checkpoints").history) > 100


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train --lerning_rate=1", ["learning_rate"]),
        ("train --batch_size=0", ["--batch_size"]),
        ("train --batch_size=ten", ["--batch_size"]),
        ("train --client_fraction=10", ["--client_fraction", "0 to 1"]),
        ("train --learning_rate=nan", ["--learning_rate"]),
        ("train --target_accuracy=97", ["fraction"]),
        ("train --algorithm=fedsgd --batch_size=10", ["inf"]),
        ("serve --label_column=y --dp_noise_multiplier=1", ["survey", "--schema"]),
        ("train --dataset=nothing", ["nothing", "mnist"]),
        ("train --dataset=mnist --data_dir=nowhere", ["nowhere"]),
        ("train --num_clients=5000", ["4,000"]),
        ("train --partition=natural", ["client ids"]),
        ("train --flagfile=nowhere", ["nowhere"]),
        ("train extra", ["extra"]),
        ("export", ["--output_dir"]),
    ],
)
def test_bad_flags_get_one_message(arguments, words, tmp_path):
    assert_refused(cli(*arguments.split(), cwd=tmp_path), *words)
    assert not list(tmp_path.iterdir())


def test_help_does_not_load_tensorflow():
    from tff_fedavg_experiments.main import COMMANDS

    for command in COMMANDS:
        result = run(sys.executable, "-X", "importtime", COMMAND, command, "--help")
        assert result.returncode == 0
        assert result.stdout.startswith(f"usage: tff-fedavg {command}")
        assert "absl" in result.stderr
        assert "tensorflow" not in result.stderr


@pytest.mark.parametrize("name", ["train", "serve"])
def test_help_leads_with_a_dozen_flags_and_names_the_rest(name):
    brief, full = (cli(name, flag).stdout for flag in ("--help", "--helpfull"))
    assert 10 <= brief.count("\n  --") <= 14 < 80 < full.count("\n  --")
    described = set(re.findall(r"\n  --(?:\[no\])?(\w+)", full)) - {"undefok"}  # absl's own.
    assert described <= set(re.findall(r"--(\w+)", brief))


@pytest.mark.parametrize("arguments", ["--help", "train --help", "client --help"])
def test_a_closed_pipe_is_no_traceback(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([COMMAND, *arguments.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b""
    assert result.returncode in (0, 141)  # argparse ignores a write that fails.


def test_flagfiles_nest_in_any_encoding_but_not_in_a_circle(tmp_path):
    (tmp_path / "outer").write_text("  # Größe\r\n--flagfile\r\ninner\r\n--seed=3", "utf-16")
    (tmp_path / "inner").write_text("--flagfile=mnist_cnn\n // 7\n--label_column=Größe\n", "cp1252")
    train_main.define_flags(values := FlagValues())
    binary._parse("train", values, ["--flagfile", "outer", "--flagfile=inner"])
    assert (values.model, values.seed, values.label_column) == ("cnn", 3, "Größe")
    (tmp_path / "inner").write_text("--flagfile=outer\n")
    with pytest.raises(FedAvgError, match="includes itself"):
        binary._parse("train", values, ["--flagfile=outer"])


def test_without_a_network_a_download_fails_and_names_data_dir(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment |= {"http_proxy": proxy, "https_proxy": proxy}
        flags = "--dataset=mnist", f"--data_dir={tmp_path}"
        result = run(COMMAND, "train", *flags, env=environment, timeout=60)
    assert_refused(result, "Cannot download", "--data_dir")


def test_inspect_prints_a_table_and_draws_a_picture(tmp_path):
    (tmp_path / "my.flags").write_bytes(
        "\ufeff--partition=shards\r\n# K\r\n--num_clients=20\r\n".encode()
    )
    result = cli("inspect", "--flagfile=my.flags", "--output_dir=.", cwd=tmp_path)
    table = {line[:20].strip(): line[20:].split() for line in result.stdout.splitlines()}
    assert table["Examples"] == ["200"] * 5
    assert table["Classes held"][-1] == "2"
    assert table["Label skew (0 to 1)"][0] == "0.80"
    assert (tmp_path / "population.png").read_bytes().startswith(b"\x89PNG")
