"""This project, through its public API. The time includes checkpoints and logs."""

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
data = fedavg.from_arrays(workload.x, workload.y, owners, num_classes=workload.classes)
config = fedavg.TrainConfig(
    client_fraction=len(workload.cohorts[0]) / len(sizes),
    batch_size=workload.batch_size,
    learning_rate=workload.rate,
    rounds=len(workload.cohorts),
)
model = functools.partial(keras_models.build, workload.model)
with tempfile.TemporaryDirectory() as folder:
    result = fedavg.train(data, model, config, folder, on_round=lambda _: workload.round_done())
workload.finish(result.model(as_features(workload.x[workload.checked])).numpy())
