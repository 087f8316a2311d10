"""Times the same rounds in this simulator and its peers, interleaved, and prints Markdown."""

import argparse
import os
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

from tff_fedavg.core.graphs import GraphFunction  # First, so that TensorFlow loads with oneDNN.
from tff_fedavg.runtimes.sessions import GraphRunner

# isort: split
import numpy as np
import tensorflow as tf

from . import workloads
from .contenders import CONTENDERS, CORES, Contender, Timing
from .measuring import hardware
from .tables import print_table

HEADINGS = ("s a round", "× ours", "s to round 1", "peak MB", "of peak rate", "accuracy")
CLOSE = 1.5
"""A peer within this factor of the fastest one is measured again in each further pass."""


def matrix_product_rate() -> float:
    """FLOP/s of the best of twenty float32 products of 2048×2048, on all cores, with oneDNN."""
    square = GraphFunction.trace(lambda matrix: [matrix @ matrix], [tf.TensorSpec([2048, 2048])])
    run, matrix = GraphRunner(square, CORES), np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timeit.repeat(lambda: run(matrix), number=1, repeat=20))


def seconds_a_round(timings: list[Timing], flops: list[float]) -> float:
    """Rounds differ in size, so this is the median time for one FLOP, times the mean FLOPs."""
    paces = [s / size for one in timings for s, size in zip(one.rounds, flops[1:], strict=True)]
    return statistics.median(paces) * statistics.mean(map(float, flops[1:]))


def race(
    contenders: dict[str, Contender], workload: workloads.Written, passes: int
) -> dict[str, list[Timing]]:
    timings = {}
    for name, contender in contenders.items():
        try:
            timings[name] = [contender.measure(name, workload)]
        except SystemExit as failure:
            if name == "ours":
                raise
            print(f"{name} is left out. {failure}", file=sys.stderr)
    first = {name: seconds_a_round(own, workload.flops) for name, own in timings.items()}
    fastest = min((seconds for name, seconds in first.items() if name != "ours"), default=0)
    close = [name for name in timings if name == "ours" or first[name] < CLOSE * fastest]
    for name in close * (passes - 1):
        timings[name].append(contenders[name].measure(name, workload))
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds a folder for each dataset")
    names, peers = list(workloads.WORKLOADS), [name.split()[0] for name in CONTENDERS]
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--peers", nargs="*", choices=dict.fromkeys(peers), default=peers)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    contenders = {k: v for k, v in CONTENDERS.items() if k.split()[0] in ("ours", *arguments.peers)}
    for contender in contenders.values():
        contender.python()
    rate = matrix_product_rate()
    print(f"{hardware()}; matrix products at {rate / 1e9:.0f} GFLOP/s\n")
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            setting, data_dir = workloads.WORKLOADS[name], arguments.data_dir.resolve()
            workload = workloads.write(setting, data_dir, Path(folder))
            os.sync()
            able = {
                k: v for k, v in contenders.items() if name != "recipe" or k in ("ours", "fedjax")
            }
            timings = race(able, workload, arguments.repeats)
        seconds = {peer: seconds_a_round(own, workload.flops) for peer, own in timings.items()}
        rows = [
            (
                peer,
                f"{seconds[peer]:.3f}",
                f"{seconds[peer] / seconds['ours']:.2f}",
                f"{statistics.median(one.first for one in own):.1f}",
                f"{statistics.median(one.memory for one in own):.0f}",
                f"{np.mean(workload.flops[1:]) / seconds[peer] / rate:.0%}",
                f"{statistics.median(one.accuracy for one in own):.0%}",
            )
            for peer, own in timings.items()
        ]
        print_table([(name, *HEADINGS), *rows])


if __name__ == "__main__":
    main()
