"""What the benchmarks share."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from tflite_client.files import cache_folder

ROOT = Path(__file__).parents[2]


def environment_with(name: str, requirements: Sequence[str], base: str = sys.executable) -> Path:
    """The Python of a cached environment that holds these packages alone."""
    folder = cache_folder() / "benchmark-environments" / name
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != " ".join(requirements):
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
        stamp.write_text(" ".join(requirements))
    return python


def run_watched(
    command: Sequence[object], log: Path, variables: Mapping[str, str] | None = None
) -> float:
    """Runs a command to its end. Returns the peak memory of its whole process tree, in MB.

    Memory is the proportional set size, which counts a shared page once.
    """
    return run_together(command, log, [variables])


def run_together(
    command: Sequence[object], log: Path, variables: Sequence[Mapping[str, str] | None]
) -> float:
    """`run_watched`, with a process for each set of environment variables."""
    with log.open("w") as output:
        options = {"stdout": output, "stderr": output, "cwd": ROOT, "start_new_session": True}
        words = list(map(str, command))
        processes = [psutil.Popen(words, env=own, **options) for own in variables]  # type: ignore[arg-type]
    peak, deadline = 0, time.monotonic() + 1200
    try:
        while any(one.poll() is None for one in processes) and time.monotonic() < deadline:
            with contextlib.suppress(psutil.Error):
                tree = [p for one in processes for p in (one, *one.children(recursive=True))]
                peak = max(peak, sum(member.memory_full_info().pss for member in tree))
            time.sleep(0.5)
        if any(one.poll() != 0 for one in processes):
            sys.exit(f"{command} failed:\n{log.read_text()[-3000:]}")
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return peak / 1e6


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next(line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return f"{name}, {len(os.sched_getaffinity(0))} cores"
