"""pfl with PyTorch: FederatedAveraging on its SimulatedBackend, in one process or in several."""

import functools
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
from pfl.internal.ops.pytorch_ops import distributed
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from . import torch_models
from .workload import Workload

workload = Workload()
network = torch_models.build(workload.model, workload.classes)
network.loss = functools.partial(torch_models.loss, network)
network.metrics = lambda x, y: {}  # No evaluation, as for the others.


class Timer(TrainingProcessCallback):
    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        workload.round_done()
        return False, Metrics()


def user_data(client: int) -> Dataset:
    x, y = workload.client(client)
    order = np.random.permutation(len(y))
    return Dataset((torch.from_numpy(x[order]), torch.from_numpy(y[order]).long()))


users = itertools.cycle(client for cohort in workload.cohorts for client in cohort)
sizes = np.diff(workload.starts)
# With these, pfl gives its processes equal shares of a cohort.
costs = dict(enumerate(sizes.tolist())) if np.ptp(sizes) else None
data = FederatedDataset(user_data, lambda: next(users), costs)
local_sgd = functools.partial(torch_models.sgd, workload.model)
FederatedAveraging().run(
    NNAlgorithmParams(
        central_num_iterations=len(workload.cohorts),
        evaluation_frequency=10**6,
        train_cohort_size=len(workload.cohorts[0]),
        val_cohort_size=None,
    ),
    SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
    PyTorchModel(network, local_sgd, torch.optim.SGD(network.parameters(), 1.0)),
    NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=workload.rate, local_batch_size=workload.batch_size
    ),
    NNEvalHyperParams(None),
    callbacks=[Timer()],
    send_metrics_to_platform=False,
)
if distributed.global_rank == 0:
    workload.finish(torch_models.logits(network, workload.check_features))
