"""Where one thread's time goes in a client's steps, by operation. Prints Markdown."""

import argparse
import collections
import dataclasses
from pathlib import Path

from tff_fedavg.algorithm.client_update import ClientUpdate  # First, for oneDNN.
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.runtimes.simulation import for_the_cpu
from tff_fedavg.tasks.task_model import TaskModel

# isort: split
import numpy as np
import tensorflow as tf

from . import workloads
from .peers import keras_models
from .tables import print_table

REPEATS = 8


def profile(setting: workloads.Setting, data_dir: Path) -> tuple[dict[str, float], float]:
    """Microseconds a step for each kind and shape of operation, and operations a step."""
    data = workloads.load(setting, data_dir)
    keras_model = keras_models.build(setting.model, data.spec.input_shape, data.spec.num_classes)
    model, sizes = TaskModel(keras_model, data.spec), data.train.sizes
    client = int(np.abs(sizes - sizes.mean()).argmin())
    is_bytes = data.train.examples(client)[0].dtype == np.uint8
    feed = ClientFeed(data.train, 0, 1, keeps_bytes=is_bytes)
    update = for_the_cpu(ClientUpdate(model, setting.batch_size), feed)
    graph = dataclasses.replace(update, takes_bytes=is_bytes).trace(1)
    inputs = model.get_weights(), setting.rate, *feed.inputs(1, client)
    session, feeds = GraphRunner(graph)._session, dict(zip(graph.inputs, inputs, strict=True))
    session.run(graph.outputs, feeds)
    steps = REPEATS * -(-sizes[client] // setting.batch_size)
    times, count = collections.defaultdict[str, float](float), 0
    for _ in range(REPEATS):
        record = tf.compat.v1.RunMetadata()
        session.run(graph.outputs, feeds, tf.compat.v1.RunOptions(trace_level=1), record)
        for node in record.step_stats.dev_stats[0].node_stats:
            kind = node.timeline_label.partition(" = ")[2].partition("(")[0]
            shape = node.output[0].tensor_description.shape.dim if node.output else []
            name = f"{kind} {'×'.join(str(axis.size) for axis in shape)}"
            times[name] += (node.op_end_rel_nanos - node.op_start_rel_nanos) / 1000 / steps
            count += 1
    return times, count / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds a folder for each dataset")
    parser.add_argument("workloads", nargs="+", choices=workloads.WORKLOADS)
    arguments = parser.parse_args()
    for name in arguments.workloads:
        times, count = profile(workloads.WORKLOADS[name], arguments.data_dir)
        total, ranked = sum(times.values()), sorted(times, key=times.__getitem__, reverse=True)
        rows = [(one, f"{times[one]:.0f}", f"{times[one] / total:.0%}") for one in ranked[:16]]
        whole = f"All {count:,.0f} operations", f"{total:.0f}", "100%"
        print_table([(f"{name}: operation and result", "µs a step", "share"), *rows, whole])


if __name__ == "__main__":
    main()
