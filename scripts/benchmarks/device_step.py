"""Runs in an environment without TensorFlow: times training steps, and prints them as JSON."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from tflite_client import Trainer


def main() -> None:
    trainer = Trainer(sys.argv[1])
    spec, size, steps = trainer.bundle.spec, trainer.bundle.batch_size, int(sys.argv[2])
    random = np.random.default_rng(0)
    x = random.integers(
        0, 100, (steps * size, *spec.input_shape), "i2" if spec.label_shape else "u1"
    )
    y = random.integers(0, 10, (steps * size, *spec.label_shape))
    weights, seconds = trainer.get_weights(), []
    for _ in range(5):
        started = time.perf_counter()
        trainer.client_update(weights, (x, y), 1, size, 0.01)
        seconds.append((time.perf_counter() - started) / steps)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps([statistics.median(seconds), int(peak) * 1024]))


if __name__ == "__main__":
    main()
