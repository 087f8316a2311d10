"""How time and memory depend on the cohort, the population and the size of a data file."""

import argparse
import contextlib
import csv
import json
import sqlite3
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import tff_fedavg as fedavg

from .measuring import hardware, run_watched
from .tables import print_table


def train(folder: Path, *flags: str) -> tuple[float, float, float]:
    """A new `train` process's wall time, median round time and peak memory."""
    with tempfile.TemporaryDirectory(dir=folder) as run:
        command = [Path(sys.executable).with_name("tff-fedavg"), "train", f"--output_dir={run}"]
        started = time.time()
        memory = run_watched([*command, *flags], folder / "log")
        wall = Path(run, "summary.json").stat().st_mtime - started
        with Path(run, "metrics.csv").open() as file:
            seconds = [float(row["train_seconds"]) for row in csv.DictReader(file)]
    return wall, statistics.median(seconds), memory


def write_emnist(path: Path, clients: int) -> None:
    """TFF's layout, with four examples for each client."""
    from tensorflow.core.example.example_pb2 import Example

    example = Example()
    example.features.feature["pixels"].float_list.value.extend(np.linspace(0, 1, 784))
    example.features.feature["label"].int64_list.value.append(1)
    rows = ((f"f{i // 4}", example.SerializeToString()) for i in range(4 * clients))
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE examples (split_name, client_id, serialized_example_proto)")
        database.executemany("INSERT INTO examples VALUES ('all_train', ?, ?)", rows)
        database.execute("CREATE INDEX by_client ON examples (client_id, split_name)")
        database.execute(
            "CREATE TABLE client_metadata AS SELECT client_id, split_name, "
            "COUNT(*) AS num_examples FROM examples GROUP BY 1, 2"
        )


def write_example(kind: str, folder: Path, rows: int) -> fedavg.DataConfig:
    random = np.random.default_rng(0)
    x, y, client = random.random((rows, 20)).round(4), np.arange(rows) % 3, np.arange(rows) // 10
    if kind == "npz":
        np.savez(folder / "data.npz", x=x, y=y, client=client)
        return fedavg.DataConfig(dataset=folder / "data.npz")
    if kind in ("csv", "parquet"):
        path = folder / f"data.{kind}"
        features = {f"x{index}": column for index, column in enumerate(x.T)}
        table = pd.DataFrame({"user": client, "label": y, **features})
        (table.to_csv if kind == "csv" else table.to_parquet)(path, index=False)
        return fedavg.DataConfig(dataset=path, client_column="user", label_column="label")
    users = {
        str(first): {"x": x[first : first + 10].tolist(), "y": y[first : first + 10].tolist()}
        for first in range(0, rows, 10)
    }
    (folder / "train").mkdir(exist_ok=True)
    (folder / "train/all.json").write_text(json.dumps({"users": list(users), "user_data": users}))
    return fedavg.DataConfig(dataset=folder)


def seconds_to_load(config: fedavg.DataConfig) -> float:
    """The median of three, which leaves out the reader's import."""
    loads = timeit.repeat(lambda: fedavg.load_data(config).fingerprint, number=1, repeat=3)
    return statistics.median(loads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds the folder mnist")
    mnist = f"--data_dir={parser.parse_args().data_dir.resolve() / 'mnist'}"
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        walls = [train(folder, "--flagfile=mnist_2nn", mnist)[0] for _ in range(3)]
        print("Seconds to 97%:", ", ".join(f"{wall:.1f}" for wall in walls), "\n")

        rows: list[tuple] = [("cohort", "s a round", "peak MB")]
        for cohort, rounds in ((10, 150), (100, 15), (1000, 3)):
            flags = [
                "--num_clients=1000",
                f"--client_fraction={cohort / 1000}",
                f"--rounds={rounds}",
            ]
            _, seconds, memory = train(folder, "--dataset=mnist", mnist, "--eval_every=999", *flags)
            rows.append((cohort, f"{seconds:.3f}", f"{memory:.0f}"))
        print_table(rows)

        rows = [("population", "s to open", "s a round", "peak MB")]
        for clients in (1000, 100_000):
            path = folder / f"{clients}.sqlite"
            write_emnist(path, clients)
            opening = seconds_to_load(fedavg.DataConfig(dataset=path))
            flags = [f"--dataset={path}", f"--client_fraction={10 / clients}", "--rounds=200"]
            _, seconds, memory = train(folder, *flags)
            rows.append((clients, f"{opening:.2f}", f"{seconds:.3f}", f"{memory:.0f}"))
        print_table(rows)

        rows = [("format", "s for 100,000 rows", "s for 1,000,000 rows")]
        for kind in ("npz", "csv", "parquet", "leaf"):
            times = [seconds_to_load(write_example(kind, folder, n)) for n in (10**5, 10**6)]
            rows.append((kind, *(f"{seconds:.2f}" for seconds in times)))
        print_table(rows)


if __name__ == "__main__":
    main()
