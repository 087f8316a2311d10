"""This project, through its public API. The time includes checkpoints and logs."""

import tempfile

import numpy as np

import tff_fedavg as fedavg

from .workload import Workload

workload = Workload()
sizes = np.diff(workload.starts)
owners = np.repeat(np.arange(len(sizes)), sizes)
data = fedavg.from_arrays(workload.x, workload.y, owners, num_classes=workload.classes)
config = fedavg.TrainConfig(
    batch_size=workload.batch_size, learning_rate=workload.rate, rounds=len(workload.cohorts)
)
with tempfile.TemporaryDirectory() as folder:
    result = fedavg.train(
        data, workload.model, config, folder, on_round=lambda _: workload.round_done()
    )
workload.finish(result.model(workload.check_images).numpy())
