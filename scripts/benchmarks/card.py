"""Checks this machine's GPUs against its CPU, and times a round on each. Prints Markdown."""

import argparse
import dataclasses
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import tff_fedavg as fedavg
from tff_fedavg.runtimes import gpu

from . import workloads
from .measuring import hardware
from .peers import keras_models
from .tables import print_table

HEADINGS = ("workload", "CPU, s a round", "GPU", "CPU ÷ GPU", "GPU, s to compile", "error")
TOLERANCE = 2e-2
"""Rounding can flip a ReLU or a maximum, which changes one example's gradient by a few percent."""


def train(
    data: fedavg.FederatedData, model: str, config: fedavg.TrainConfig
) -> tuple[np.ndarray, list[float]]:
    """The final weights, and each round's seconds."""
    with tempfile.TemporaryDirectory() as folder:
        result = fedavg.train(
            data, lambda *sizes: keras_models.build(model, *sizes), config, folder
        )
    weights = np.concatenate([one.ravel() for one in result.model.get_weights()])
    return weights, [metrics.train_seconds or 0 for metrics in result.history]


def first_step_error(data: fedavg.FederatedData, setting: workloads.Setting) -> float:
    """Of one step on each of ten clients, relative to the step. Later steps amplify rounding."""
    clients = [data.train.examples(client) for client in np.flatnonzero(data.train.sizes)[:10]]
    x, y = ([one[part][: setting.batch_size] for one in clients] for part in (0, 1))
    owners = np.repeat(np.arange(len(y)), list(map(len, y)))
    few = fedavg.from_arrays(
        np.concatenate(x), np.concatenate(y), owners, num_classes=data.spec.num_classes
    )
    config = fedavg.TrainConfig(client_fraction=1, batch_size=setting.batch_size, rounds=1)
    start, on_cpu, on_gpu = (
        train(few, setting.model, dataclasses.replace(config, device=device, learning_rate=rate))[0]
        for device, rate in (("cpu", 0), ("cpu", setting.rate), ("gpu", setting.rate))
    )
    return float(np.linalg.norm(on_gpu - on_cpu) / np.linalg.norm(on_cpu - start))


def timings(data: fedavg.FederatedData, setting: workloads.Setting, rounds: int) -> list[str]:
    config = fedavg.TrainConfig(
        client_fraction=setting.cohort / len(data.train),
        batch_size=setting.batch_size,
        learning_rate=setting.rate,
        rounds=rounds,
    )
    on_cpu, on_gpu = (
        train(data, setting.model, dataclasses.replace(config, device=device))[1]
        for device in ("cpu", "gpu")
    )
    slow, fast = statistics.median(on_cpu[1:]), statistics.median(on_gpu[1:])
    return [f"{slow:.3f}", f"{fast:.3f}", f"{slow / fast:.2f}", f"{on_gpu[0] - fast:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds a folder for each dataset")
    names = list(workloads.WORKLOADS)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, choices=range(2, 1000), metavar="N", default=8)
    parser.add_argument("--without_gpu", action="store_true", help="run the GPU's code on the CPU")
    arguments = parser.parse_args()
    if arguments.without_gpu:
        gpu.find_gpus = lambda: [gpu.Device("/device:CPU:0", 2**33)]
    if not (devices := gpu.find_gpus()):
        sys.exit("TensorFlow sees no GPU. See docs/runtimes.md.")
    print(f"{hardware()}; as GPUs: {', '.join(device.name for device in devices)}\n")
    rows, wrong = [list(HEADINGS)], []
    for name in arguments.workloads:
        setting = workloads.WORKLOADS[name]
        data = dataclasses.replace(workloads.load(setting, arguments.data_dir), test=None)
        error = first_step_error(data, setting)
        rows.append([name, *timings(data, setting, arguments.rounds), f"{error:.0e}"])
        wrong += [] if error < TOLERANCE else [name]
    print_table(rows)
    if wrong:
        sys.exit(f"The first step differs from the CPU's for {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
