"""Times this checkout and release 0.2.0 in turn, with the same libraries, and prints Markdown."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tff_fedavg as fedavg

from .measuring import ROOT, hardware
from .tables import print_table

RELEASE = "3b2cf46"
CASES = {
    "tables kernel": "A round of 1,000 small table clients",
    "tables stacked": "The same without Numba",
    "tables one step": "The same with one full-batch step",
    "device cnn 1": "A device's step on one thread: CNN",
    "device cifar_cnn 1": "`cifar_cnn`",
    "device char_lstm 1": "LSTM",
    "device cnn 2": "On two threads: CNN",
    "device cifar_cnn 2": "`cifar_cnn`",
    "resnet": "A ResNet50 round, two clients of 20 images of 64×64",
    "start": "Time to round 1",
    "2nn": "A 2NN round",
}


def _released(folder: Path) -> Path:
    archive = ["git", "archive", RELEASE, "tff_fedavg", "tflite_client"]
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=subprocess.check_output(archive, cwd=ROOT))
    (folder / "tff_fedavg/_bundled").symlink_to(ROOT / "tff_fedavg/_bundled")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def _seconds(case: str, source: Path, inputs: Path) -> float:
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    program, own = Path(__file__).with_name("speed_cases.py"), inputs / f"from-{source.name}"
    command = [sys.executable, "-P", program, case, inputs, own, time.time()]
    printed = subprocess.check_output(
        list(map(str, command)), env=variables | {"PYTHONPATH": str(source)}
    )
    return float(printed.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds the folder mnist")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=1)
    arguments, rows = parser.parse_args(), [("Work", "0.2.0, ms", "Now, ms", "Times as fast")]
    with tempfile.TemporaryDirectory() as name:
        folder, digits = Path(name), fedavg.DataConfig(dataset=arguments.data_dir / "mnist")
        x, y = fedavg.load_data(digits).train.pooled().examples(0)
        np.savez(folder / "mnist.npz", x=x, y=y)
        sources = _released(folder / "release"), ROOT
        for case in arguments.cases:
            pairs = [
                [_seconds(case, one, folder) for one in sources] for _ in range(arguments.repeats)
            ]
            old, new = (1e3 * statistics.median(own) for own in zip(*pairs, strict=True))
            rows.append((CASES[case], f"{old:,.1f}", f"{new:,.1f}", f"{old / new:.2f}"))
            print(*rows[-1], file=sys.stderr)
    print(f"{hardware()}\n")
    print_table(rows)


if __name__ == "__main__":
    main()
