"""This project, through its public API. The time includes checkpoints and logs."""

import dataclasses
import functools
import tempfile

import numpy as np

import tff_fedavg as fedavg
from tflite_client.examples import as_features

from . import keras_models
from .workload import Workload

workload = Workload()
sizes = np.diff(workload.starts)
owners = np.repeat(np.arange(len(sizes)), sizes)
# These are the first rounds of a run of usual length.
config = fedavg.TrainConfig(client_fraction=len(workload.cohorts[0]) / len(sizes), rounds=300)


def on_round(metrics: fedavg.RoundMetrics) -> None:
    workload.round_done()
    if metrics.round == len(workload.cohorts):
        metrics.stop()


model = None
if workload.model == "recipe":
    table = {f"x{place}": column for place, column in enumerate(workload.x.T)}
    table |= {"y": workload.y, "site": np.char.zfill(owners.astype(str), 4)}
    flags = fedavg.DataConfig(test_fraction=0.0, split_by="rows")
    data = fedavg.from_dataframe(table, "y", client_column="site", config=flags)
else:
    data = fedavg.from_arrays(workload.x, workload.y, owners, num_classes=workload.classes)
    config = dataclasses.replace(
        config, batch_size=workload.batch_size, learning_rate=workload.rate
    )
    model = functools.partial(keras_models.build, workload.model)
with tempfile.TemporaryDirectory() as folder:
    result = fedavg.train(data, model, config, folder, on_round=on_round)
workload.finish(result.model(as_features(workload.x[workload.checked])).numpy())
