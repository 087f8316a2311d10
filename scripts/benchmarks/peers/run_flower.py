"""Flower's simulation with PyTorch: a ClientApp on one core each, and the FedAvg strategy."""

import functools
import os
import sys
from typing import Any

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from ray._private.node import Node

from . import torch_models
from .workload import Workload, workload_in

client_app, server_app = ClientApp(), ServerApp()
FOLDER = sys.argv[1]


@client_app.train()
def train(message: Message, context: Context) -> Message:
    workload = workload_in(FOLDER)
    cohort = workload.cohorts[message.content["config"]["server-round"] - 1]
    x, y = workload.client(cohort[context.node_config["partition-id"]])
    model = torch_models.build(workload.model, workload.classes)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    torch_models.train_an_epoch(model, workload, x, y)  # Ray cannot pickle `torch` from here.
    reply = {"arrays": ArrayRecord(model.state_dict()), "n": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(reply), reply_to=message)


def round_done(workload: Workload, number: int, _: Any) -> None:
    if number:
        workload.round_done()


@server_app.main()
def serve(grid: Grid, _: Context) -> None:
    workload = Workload(FOLDER)
    model, size = torch_models.build(workload.model, workload.classes), len(workload.cohorts[0])
    result = FedAvg(fraction_evaluate=0, min_train_nodes=size, min_available_nodes=size).start(
        grid,
        ArrayRecord(model.state_dict()),
        len(workload.cohorts),
        evaluate_fn=functools.partial(round_done, workload),
    )
    model.load_state_dict(result.arrays.to_torch_state_dict())
    workload.finish(torch_models.logits(model, workload.check_features))


if __name__ == "__main__":
    # This server would query the cloud metadata service.
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
        "init_args": {"num_cpus": len(os.sched_getaffinity(0))},
    }
    run_simulation(server_app, client_app, len(Workload().cohorts[0]), backend_config=backend)
