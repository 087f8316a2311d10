"""The paper's Figure 1: the loss along the line between two models trained on different data."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tff_fedavg.config import TrainConfig
from tff_fedavg.data.population import ArrayPopulation, FederatedData
from tff_fedavg.evaluation.client_scores import write_csv
from tff_fedavg.evaluation.evaluator import Evaluator
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.tasks.task_model import TaskModel
from tff_fedavg.training.loop import train
from tflite_client.files import atomic_path

THETAS = np.linspace(-0.2, 1.2, 50)
_EXAMPLES, _BATCH_SIZE, _EPOCHS = 600, 50, 20


def _train_alone(data: FederatedData, part: int, seed: int, folder: Path) -> TaskModel:
    pool = data.train.pooled()
    own = pool.rows[part * _EXAMPLES : (part + 1) * _EXAMPLES]
    client = ArrayPopulation(pool.x[own], pool.y[own], [str(part)], [len(own)])
    config = TrainConfig(local_epochs=_EPOCHS, batch_size=_BATCH_SIZE, rounds=1, seed=seed)
    result = train(FederatedData(client, None, data.spec), "2nn", config, folder / f"{part}-{seed}")
    return TaskModel(result.model, data.spec)


def figure_1(data: FederatedData, folder: Path) -> dict[str, list[float]]:
    """Writes figure1.csv and figure1.png for IID data, and returns the losses at THETAS."""
    first = _train_alone(data, 0, 0, folder / "figure1")
    evaluator, w = Evaluator(first, data.train, usable_cores()), first.get_weights()
    losses = {}
    for name, seed in (("separate", 1), ("shared", 0)):
        other = _train_alone(data, 1, seed, folder / "figure1").get_weights()
        mixtures = ((theta * w + (1 - theta) * other).astype(np.float32) for theta in THETAS)
        losses[name] = [evaluator(mixture).loss for mixture in mixtures]
    evaluator.close()
    rows = np.column_stack([THETAS, *losses.values()]).round(5).tolist()
    write_csv(folder / "figure1.csv", [["theta", *losses], *rows])
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (name, values) in zip(figure.subplots(1, 2), losses.items(), strict=True):
        axes.plot(THETAS, values)
        axes.set(title=f"{name.capitalize()} initial weights", xlabel="Mixing weight θ")
        axes.set_ylabel("Loss on all training data")
        axes.grid(alpha=0.3)
    with atomic_path(folder / "figure1.png") as partial:
        figure.savefig(partial, dpi=100)
    return losses
