"""The paper's MNIST models in PyTorch."""

import functools

import numpy as np
import torch
from torch import nn


@functools.cache
def build(name: str, classes: int) -> nn.Sequential:
    if name == "2nn":
        hidden = [nn.Flatten(), nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()]
        model = nn.Sequential(*hidden, nn.Linear(200, classes))
    else:
        model = nn.Sequential(
            *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, classes)),
        )
    for parameter in model.parameters():  # As Keras does.
        (nn.init.xavier_uniform_ if parameter.dim() > 1 else nn.init.zeros_)(parameter)
    return model


def images(x: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(x).reshape(-1, 1, 28, 28)


def train_epoch(model: nn.Module, x: np.ndarray, y: np.ndarray, size: int, rate: float) -> None:
    inputs, labels = images(x), torch.from_numpy(y).long()
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for rows in torch.randperm(len(y)).split(size):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
