"""Federated Averaging (McMahan et al., 2017) on TensorFlow Federated. See docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING, Any

from tff_fedavg.config import DataConfig, TrainConfig
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.imports import hooks
from tflite_client import environment
from tflite_client.errors import DivergedError, FedAvgError
from tflite_client.examples import DataSpec

environment.configure()
hooks.install()

if TYPE_CHECKING:
    from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
    from tff_fedavg.analysis.compare import compare
    from tff_fedavg.analysis.predicting import predict
    from tff_fedavg.analysis.scoring import evaluate
    from tff_fedavg.analysis.studies import study
    from tff_fedavg.analysis.sweeps import sweep
    from tff_fedavg.coordinator.serving import serve
    from tff_fedavg.data.client_data import from_client_data, to_client_data
    from tff_fedavg.data.loading import from_arrays, from_dataframe, load_data
    from tff_fedavg.data.population import FederatedData
    from tff_fedavg.imports.tff import tff
    from tff_fedavg.optimizers.optimizer import Optimizer
    from tff_fedavg.run_folder.metrics import RoundMetrics
    from tff_fedavg.run_folder.rollback import rollback
    from tff_fedavg.tasks.classification import Classification
    from tff_fedavg.tasks.task import Task
    from tff_fedavg.training.exporting import export_run
    from tff_fedavg.training.loop import train
    from tff_fedavg.training.outcome import RunResult

# Imported on first use, since TensorFlow takes seconds to load.
_MODULES = {
    "Classification": "tasks.classification",
    "ClientAlgorithm": "algorithm.client_algorithm",
    "Optimizer": "optimizers.optimizer",
    "Task": "tasks.task",
    "FederatedData": "data.population",
    "RoundMetrics": "run_folder.metrics",
    "RunResult": "training.outcome",
    "compare": "analysis.compare",
    "evaluate": "analysis.scoring",
    "predict": "analysis.predicting",
    "from_dataframe": "data.loading",
    "export_run": "training.exporting",
    "from_arrays": "data.loading",
    "from_client_data": "data.client_data",
    "load_data": "data.loading",
    "rollback": "run_folder.rollback",
    "serve": "coordinator.serving",
    "study": "analysis.studies",
    "sweep": "analysis.sweeps",
    "tff": "imports.tff",
    "to_client_data": "data.client_data",
    "train": "training.loop",
}

__all__ = [
    "Classification",
    "ClientAlgorithm",
    "DataConfig",
    "DataSpec",
    "DivergedError",
    "FedAvgError",
    "FederatedData",
    "Optimizer",
    "RoundMetrics",
    "RunResult",
    "ServeConfig",
    "Task",
    "TrainConfig",
    "compare",
    "evaluate",
    "export_run",
    "from_arrays",
    "from_client_data",
    "from_dataframe",
    "load_data",
    "predict",
    "rollback",
    "serve",
    "study",
    "sweep",
    "tff",
    "to_client_data",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
