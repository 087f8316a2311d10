"""Simulated devices on loopback against a real coordinator: check-in latency and server memory.

Devices are coroutines that follow the protocol and upload a 2NN's update without training it.
Latency is timed by a process of its own, so that it leaves out the load generator's queueing.
"""

import argparse
import asyncio
import csv
import json
import multiprocessing
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

import numpy as np
import psutil

from tflite_client.connection import Connection
from tflite_client.errors import FedAvgError

from .measuring import hardware
from .tables import print_table

UPDATE = np.full(199_210, 1e-4, "<f4").tobytes()
ROUNDS = 4


async def request(port: int, line: str, headers: str = "", body: bytes = b"") -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
    writer.write(body)
    try:
        return (await reader.read()).partition(b"\r\n\r\n")[2]
    finally:
        writer.close()


async def device(port: int, name: str, seen: set[str]) -> None:
    await asyncio.sleep(random.uniform(0, 15))
    while True:
        body = json.dumps({"client_id": name}).encode()
        answer = json.loads(
            await request(port, "POST /v1/checkin", "Content-Type: application/json\r\n", body)
        )
        seen.add(name)
        if answer["status"] != "train":
            await asyncio.sleep(random.uniform(*answer.get("retry_after", (999, 999))))
            continue
        token = f"X-Assignment: {answer['token']}\r\n"
        await request(port, "GET /v1/weights", token)
        await asyncio.sleep(random.uniform(3, 6))  # Training.
        if b"open" in await request(port, "GET /v1/report", token):
            await request(
                port, "PUT /v1/report", f"{token}X-Examples: 600\r\nX-Loss: 1\r\n", UPDATE
            )


async def crowd(port: int, devices: int, summary: Path, server: psutil.Process) -> tuple[int, int]:
    seen: set[str] = set()
    tasks = [asyncio.create_task(device(port, f"d{index}", seen)) for index in range(devices)]
    peak, deadline = 0, time.monotonic() + 300
    while not (summary.exists() and len(seen) == devices) and time.monotonic() < deadline:
        if not (summary.parent / "weights.npz").exists():  # Drawing the plot is not serving.
            peak = max(peak, server.memory_info().rss)
        await asyncio.sleep(0.1)
    for task in tasks:
        task.cancel()
    return len(seen), peak


def probe(url: str, results: Pipe) -> None:
    connection, seconds = Connection(url, patience=0), []
    try:
        while True:
            started = time.perf_counter()
            answer = connection.request("POST", "/v1/checkin", {"client_id": "probe"})
            if answer.json()["status"] == "done":
                break
            seconds.append(time.perf_counter() - started)
            time.sleep(0.01)
    except FedAvgError as error:
        print(error, file=sys.stderr)
    results.send(seconds)


def measure(devices: int, cohort: int, folder: Path) -> tuple:
    flags = [f"--output_dir={folder}/run", f"--clients_per_round={cohort}", f"--rounds={ROUNDS}"]
    command = [str(Path(sys.executable).with_name("tff-fedavg")), "serve", "--port=0", *flags]
    with (folder / "log").open("w") as log:
        server = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
    try:
        while not (found := re.search(r"on (\S+:(\d+)),", (folder / "log").read_text())):
            if server.poll() is not None:
                sys.exit((folder / "log").read_text())
            time.sleep(0.1)
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=probe, args=(found[1], theirs), daemon=True).start()
        seen, peak = asyncio.run(crowd(int(found[2]), devices, folder / "run/summary.json", server))
        median, slow = np.percentile(ours.recv(), [50, 99]) * 1000
    finally:
        server.kill()
    with (folder / "run/metrics.csv").open() as file:
        reports = sum(int(row["clients"]) for row in csv.DictReader(file))
    return cohort, seen, reports, f"{median:.1f}", f"{slow:.1f}", f"{peak / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--cohorts", type=int, nargs="+", default=[50, 500])
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows: list[tuple] = [
        ("cohort", "devices seen", "reports", "median ms", "99% ms", "server peak MB")
    ]
    for cohort in arguments.cohorts:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(arguments.devices, cohort, Path(folder)))
    print(f"{hardware()}\n")
    print_table(rows)


if __name__ == "__main__":
    main()
