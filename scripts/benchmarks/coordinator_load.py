"""Simulated devices on loopback against a real coordinator: check-in latency and server memory.

Devices are coroutines that follow the protocol and upload a 2NN's update without training it.
Latency is timed by a process of its own, so that it leaves out the load generator's queueing.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

import numpy as np
import psutil

from tflite_client.connection import Connection
from tflite_client.wire.protocol import KEY_HEADER

from . import fleets
from .measuring import hardware
from .tables import print_table

UPDATE = np.full(199_210, 1e-4, "<f4").tobytes()
ARRIVALS_A_SECOND = 600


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
    body, key = json.dumps({"client_id": name}).encode(), f"X-Device-Key: {name:x>64}\r\n"
    while True:
        headers = f"Content-Type: application/json\r\n{key}"
        answer = json.loads(await request(port, "POST /v1/checkin", headers, body))
        seen.add(name)
        if answer["status"] != "train":
            await asyncio.sleep(random.uniform(*answer.get("retry_after", (999, 999))))
            continue
        token = f"X-Assignment: {answer['token']}\r\n{key}"
        await request(port, "GET /v1/weights", token)
        await asyncio.sleep(random.uniform(20, 40))  # Training.
        if b"open" in await request(port, "GET /v1/report", token):
            await request(
                port, "PUT /v1/report", f"{token}X-Examples: 600\r\nX-Loss: 1\r\n", UPDATE
            )


async def crowd(port: int, devices: int, seconds: float, server: psutil.Process) -> tuple[int, int]:
    """The devices arrive at a steady rate, and then all stay for `seconds`."""
    seen: set[str] = set()
    tasks: list[asyncio.Task] = []
    peak, started = 0, time.monotonic()
    while (elapsed := time.monotonic() - started) < devices / ARRIVALS_A_SECOND + seconds:
        while len(tasks) < min(elapsed * ARRIVALS_A_SECOND, devices):
            tasks.append(asyncio.create_task(device(port, f"d{len(tasks)}", seen)))
        peak = max(peak, server.memory_info().rss)
        await asyncio.sleep(0.02)
    if failed := [task for task in tasks if task.done()]:
        sys.exit(f"{len(failed):,} devices failed, as with {failed[0].exception()!r}.")
    return len(seen), peak


def probe(url: str, results: Pipe) -> None:
    connection, seconds = Connection(url), []
    while not results.poll(0.01):
        started = time.perf_counter()
        connection.request("POST", "/v1/checkin", {"client_id": "probe"}, {KEY_HEADER: "probe"})
        seconds.append(time.perf_counter() - started)
    results.send(seconds)


def measure(devices: int, cohort: int, seconds: float, folder: Path) -> tuple:
    flags = [f"--output_dir={folder}/run", f"--clients_per_round={cohort}", "--rounds=1000"]
    with fleets.listening(folder / "log", "serve", *flags) as (server, url):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=probe, args=(url, theirs), daemon=True).start()
        seen, peak = asyncio.run(
            crowd(int(url.rpartition(":")[2]), devices, seconds, psutil.Process(server.pid))
        )
        ours.send("stop")
        median, slow = np.percentile(ours.recv(), [50, 99]) * 1000
    reports = [int(row["clients"]) for row in fleets.rows_of(folder / "run")]
    return (
        cohort,
        seen,
        len(reports),
        sum(reports),
        f"{median:.1f}",
        f"{slow:.1f}",
        f"{peak / 1e6:.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=100_000)
    parser.add_argument("--cohorts", type=int, nargs="+", default=[1000])
    parser.add_argument("--seconds", type=float, default=180)
    gc.disable()  # Sweeping so many coroutines would make their requests come in bursts.
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows: list[tuple] = [
        ("cohort", "devices seen", "rounds", "reports", "median ms", "99% ms", "server peak MB")
    ]
    for cohort in arguments.cohorts:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(arguments.devices, cohort, arguments.seconds, Path(folder)))
    print(f"{hardware()}\n")
    print_table(rows)


if __name__ == "__main__":
    main()
