"""Checks the client's wheel against the simulator: a table, masked rounds, a kill and a return.

With no arguments the client goes into a new environment. Else they are a Python's command, such as
`wine python.exe`, in which the client is installed.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

ROOT, ROUNDS = Path(__file__).parents[1], 12
SITES = ("north", "Zürich: 東", "south")
_SERVER = "from tff_fedavg_experiments.main import main; main()"
_FLAGS = "--model=linear --batch_size=inf --local_epochs=2 --secure_aggregation"


def _installed(folder: Path) -> list[str]:
    builder = venv.EnvBuilder(with_pip=True)
    builder.create(folder)
    python = [builder.ensure_directories(folder).env_exe]
    subprocess.run([*python, "-m", "pip", "install", "-q", str(ROOT / "tflite_client")], check=True)
    return python


def _write_tables(folder: Path) -> None:
    random, tables = np.random.default_rng(0), []
    for place, (site, count) in enumerate(zip(SITES, (40, 150, 60), strict=True)):
        table = pd.DataFrame(random.normal(size=(count, 2)).round(3), columns=["Größe", "dose"])
        table["ill"] = np.where(table["Größe"] > table["dose"], "ja", "nein")
        table.to_excel(folder / f"{place}.xlsx", index=False)
        tables.append(table.assign(site=site))
    pd.concat(tables).to_csv(folder / "all.csv", index=False)


def _until(condition: Callable[[], Any], log: Path) -> Any:
    deadline = time.monotonic() + 240
    while not (value := condition()):
        if time.monotonic() > deadline or "error" in log.read_text("utf-8", "replace").lower():
            sys.exit(f"It did not get further than this:\n{log.read_text('utf-8', 'replace')}")
        time.sleep(0.05)
    return value


def _kill(process: psutil.Popen) -> None:
    with contextlib.suppress(psutil.Error):
        for one in (*process.children(recursive=True), process):
            one.kill()
    process.wait()


def _serve(folder: Path, python: list[str], stack: contextlib.ExitStack) -> None:
    def start(log: str, *command: str) -> psutil.Popen:
        with (folder / log).open("ab") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, "cwd": folder}
            stack.callback(_kill, process := psutil.Popen(command, **options))  # type: ignore[arg-type]
        return process

    def join(place: int) -> psutil.Popen:
        flags = f"--server={url[1]}", f"--dataset={place}.xlsx", f"--cache_dir=cache{place}"
        client = *(python if place == 1 else [sys.executable]), "-m", "tflite_client"
        return start(f"{place}.log", *client, *flags, f"--client_id={SITES[place]}")

    flags = f"{_FLAGS} --rounds={ROUNDS} --label_column=ill --clients_per_round=3 --port=0"
    flags += " --device_test_fraction=0 --output_dir=served --secure_stage_seconds=5"
    server = start("server.log", sys.executable, "-c", _SERVER, "serve", *flags.split())
    log, own = folder / "server.log", folder / "1.log"
    url = _until(lambda: re.search(r"Listening on (\S+),", log.read_text("utf-8", "replace")), log)
    clients = list(map(join, range(len(SITES))))
    _until(lambda: b"Round 2: the report was accepted" in own.read_bytes(), own)
    _kill(clients[1])
    if (folder / "served/summary.json").exists():
        sys.exit("The run ended before the client could be killed.")
    clients[1] = join(1)
    _until(lambda: clients[1].poll() is not None, own)
    if any(process.wait(60) for process in (server, *clients)):
        sys.exit(f"A process failed:\n{own.read_text('utf-8', 'replace')}")


def main() -> None:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
        contextlib.ExitStack() as stack,
    ):
        _write_tables(folder := Path(name))
        _serve(folder, sys.argv[1:] or _installed(folder / "venv"), stack)
        flags = f"{_FLAGS} --rounds={ROUNDS} --dataset=all.csv --schema=served/schema.json"
        flags += " --client_column=site --test_fraction=0 --output_dir=simulated"
        command = [sys.executable, "-c", _SERVER, "train", *flags.split()]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        served, simulated = (
            dict(np.load(folder / run / "weights.npz")) for run in ("served", "simulated")
        )
    difference = max(np.abs(served[key] - simulated[key]).max() for key in served)
    print(f"After masked rounds and a kill, it is within {difference:.1e} of the simulator.")
    sys.exit(int(not difference < 1e-5))


if __name__ == "__main__":
    main()
