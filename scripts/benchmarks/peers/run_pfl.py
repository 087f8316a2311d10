"""pfl with PyTorch: FederatedAveraging on its SimulatedBackend, in one process on all cores."""

import itertools
from typing import Any

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from . import torch_models
from .workload import Workload

workload = Workload()
network = torch_models.build(workload.model, workload.classes)
network.loss = lambda x, y: torch.nn.functional.cross_entropy(network(x), y)
network.metrics = lambda x, y: {}  # No evaluation, as for the others.


class Timer(TrainingProcessCallback):
    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        workload.round_done()
        return False, Metrics()


def user_data(client: int) -> Dataset:
    x, y = workload.client(client)
    order = np.random.permutation(len(y))
    return Dataset((torch_models.images(x[order]), torch.from_numpy(y[order]).long()))


users = itertools.cycle(client for cohort in workload.cohorts for client in cohort)
data = FederatedDataset(user_data, lambda: next(users))
FederatedAveraging().run(
    NNAlgorithmParams(
        central_num_iterations=len(workload.cohorts),
        evaluation_frequency=10**6,
        train_cohort_size=len(workload.cohorts[0]),
        val_cohort_size=None,
    ),
    SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
    PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), 1.0)),
    NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=workload.rate, local_batch_size=workload.batch_size
    ),
    NNEvalHyperParams(None),
    callbacks=[Timer()],
    send_metrics_to_platform=False,
)
workload.finish(network(torch_models.images(workload.check_images)).detach().numpy())
