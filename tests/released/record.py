"""Stores one of everything that a release writes: `python record.py FOLDER`, with that release.

FOLDER starts with only models.py. `expected.npz` has each run's predictions, and the weights that
the release itself reaches when it goes on with it to round 4.
"""

import datetime
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tff_fedavg as fedavg
from tff_fedavg.coordinator.key_holder import Keys
from tflite_client import Trainer
from tflite_client.client import DeviceClient
from tflite_client.connection import Connection

COMMAND = str(Path(sys.executable).with_name("tff-fedavg"))
ALL = "--client_fraction=1"
DATA = ["--dataset=data.npz", ALL, "--batch_size=4"]
SMALL = [*DATA, "--model=models.py:small"]
TABLE = ["--client_column=site", "--label_column=kind", "--model=linear", ALL]
RUNS = {
    "plain": [*SMALL, "--server_optimizer=fedadam"],
    "secure": [*SMALL, "--secure_aggregation"],
    "scaffold": [*SMALL, "--algorithm=scaffold"],
    "local": [*SMALL, "--local_layers=-1"],
    "private": [*SMALL, "--dp_noise_multiplier=1.5", "--dp_max_participation=9"],
    "frozen": [*DATA, "--model=models.py:frozen"],
    "focal": [*DATA, "--model=models.py:focal"],
    "own_step": [*DATA, "--model=models.py:own_step"],
    "bag": ["--dataset=tokens.npz", ALL, "--model=models.py:bag"],
    "table": ["--dataset=table.csv", *TABLE],
}
SERVED = ["--dataset=data.npz", "--model=models.py:small", "--algorithm=scaffold"]
SERVED += ["--clients_per_round=2", "--token_file=token"]


def cli(*arguments):
    subprocess.run([COMMAND, *arguments], check=True, timeout=300)


def write_data():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 90)
    x = (random.normal(size=(90, 5)) + 2 * np.eye(3, 5)[y]).astype(np.float32)
    client = np.repeat(list("abcd"), [5, 11, 17, 27])
    np.savez("data.npz", x=x[30:], y=y[30:], client=client, x_test=x[:30], y_test=y[:30])
    tokens = random.integers(1, 9, (90, 4))
    np.savez("tokens.npz", x=tokens, y=tokens[:, 0] % 2)
    lines = ["site,iq,month,born,zoned,packed,kind"]
    for row in range(90):
        day = datetime.date(2021, 1, 1) + datetime.timedelta(int(random.integers(1000)))
        born = datetime.date(1940, 1, 1) + datetime.timedelta(int(random.integers(20000)))
        iq = -9999 if row % 10 == 0 else round(100 + 15 * x[row, 0])
        dates = f"{day:%b-%y},{born:%d/%m/%y},{day} 12:00 GMT+0300,{day:%Y%m%d}"
        lines.append(f"s{row % 3},{iq},{dates},{('ash', 'elm', 'oak')[y[row]]}")
    Path("table.csv").write_text("\n".join(lines) + "\n")
    Path("token").write_text("correct-horse-battery-staple\n")
    return {name: (x[30:][client == name], y[30:][client == name]) for name in "ad"}


def weights_of(folder):
    with np.load(Path(folder, "weights.npz")) as file:
        return np.concatenate([file[f"arr_{i}"].ravel() for i in range(len(file.files))])


def serve(devices):
    flags = [*SERVED, "--output_dir=served", "--rounds=2", "--port=0"]
    with subprocess.Popen([COMMAND, "serve", *flags], stdout=subprocess.PIPE, text=True) as server:
        url = next(found[1] for line in server.stdout if (found := re.search(r"(http\S+),", line)))

        def take_part(name):
            connection = Connection(url, Path("token").read_text().strip())
            DeviceClient(connection, name, devices[name], Path("devices")).run()

        with ThreadPoolExecutor(2) as threads:
            list(threads.map(take_part, devices))
        server.communicate(timeout=90)


def main(scratch):
    devices, expected = write_data(), {}
    for name, flags in RUNS.items():
        cli("train", *flags, "--rounds=3", f"--output_dir={name}")
        fedavg.rollback(name, 2)
        cli("train", *flags, "--rounds=2", f"--output_dir={name}")
        table = fedavg.predict(name, flags[0].partition("=")[2])
        expected[f"{name} predictions"] = table.filter(like="probability_").to_numpy()
        shutil.copytree(name, scratch / name)
        cli("train", *flags, "--rounds=4", f"--output_dir={scratch / name}")
        expected[name] = weights_of(scratch / name)
    serve(devices)
    cli("export", "--run_dir=table", "--output_dir=bundle")
    expected["bundle"] = Trainer("bundle").prepare("table.csv")[0]
    Keys(Path("keys"), 2)
    np.savez_compressed("expected.npz", **expected)
    commands = {"train": RUNS, "serve": SERVED}
    Path("commands.json").write_text(json.dumps(commands, indent=1) + "\n")
    for path in Path().rglob("config.json"):  # So that the folder can move.
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    for unread in (
        "tensorboard",
        "curve.png",
        "report.html",
        "*.lock",
        "operator.key",
        "__pycache__",
    ):
        for path in list(Path().rglob(unread)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
