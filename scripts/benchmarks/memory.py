"""Each command's peak memory, on a small dense model and on a large one. It needs Linux."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import portpicker

_FEATURES, _LAYERS, _WIDTHS = 784, 4, (450, 3950)
_MODEL = """import keras
def build(shape, classes):
    hidden = [keras.layers.Dense({width}, "relu") for _ in range({layers})]
    return keras.Sequential([keras.Input(shape), *hidden, keras.layers.Dense(classes)])
"""
_COMMAND = str(Path(sys.executable).with_name("tff-fedavg"))


def _peak(process: subprocess.Popen) -> float:
    """The resident set, in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args!r} failed.")
    return usage.ru_maxrss * 1024 / 1e6


def _measure(folder: Path, width: int) -> dict[str, float]:
    def start(line: str) -> subprocess.Popen:
        program = _COMMAND + "-client" * line.startswith("--")
        return subprocess.Popen([program, *line.split()], cwd=folder, stdout=subprocess.DEVNULL)

    (folder / "model.py").write_text(_MODEL.format(width=width, layers=_LAYERS))
    x, rows = np.random.default_rng(0).random((80, _FEATURES), np.float32), np.arange(80)
    np.savez(folder / "data.npz", x=x, y=rows % 10, client=rows // 20, x_test=x, y_test=rows % 10)
    np.savez(folder / "own.npz", x=x[:20], y=rows[:20] % 10)
    run = (
        "--model=model.py:build --dataset=data.npz --rounds=2 --local_epochs=1 --learning_rate=0.01"
    )
    peaks = {"train": _peak(start(f"train {run} --output_dir=run"))}
    peaks["export"] = _peak(start("export --run_dir=run --output_dir=bundle"))
    port = portpicker.pick_unused_port()
    server = start(f"serve {run} --output_dir=served --clients_per_round=1 --port={port}")
    own = "--dataset=own.npz --client_id=a --cache_dir=cache --patience=600"
    client = start(f"--server=http://127.0.0.1:{port} {own}")
    peaks |= {"serve": _peak(server), "client": _peak(client)}
    return {"size": (folder / "run/weights.npz").stat().st_size / 1e6, **peaks}


def main() -> None:
    found = []
    for width in _WIDTHS:
        with tempfile.TemporaryDirectory() as folder:
            found.append(_measure(Path(folder), width))
    small, large = found
    size, *names = small
    print("| Model |", " | ".join(f"`{name}`" for name in names), "|\n" + "| --- " * 5 + "|")
    for one in found:
        print(f"| {one[size]:.0f} MB |", " | ".join(f"{one[name]:,.0f}" for name in names), "|")
    times = ((large[name] - small[name]) / (large[size] - small[size]) for name in names)
    print("| Times its size, beyond start-up |", " | ".join(f"{one:.1f}" for one in times), "|")


if __name__ == "__main__":
    main()
