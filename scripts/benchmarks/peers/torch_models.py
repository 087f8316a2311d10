"""The workloads' models in PyTorch. Images are channels last in memory, as its guide advises."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from .workload import TABLE_UNITS, WEIGHT_DECAY, Workload, response_band


class ChannelsLast(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1)


class ChannelsFirst(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 3, 1, 2)


class ResponseNormalisation(nn.Module):
    band = torch.from_numpy(response_band(64))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        rows = images.permute(0, 2, 3, 1)
        root = torch.rsqrt(1 + rows.square() @ self.band)
        return (rows * (root * root.sqrt())).permute(0, 3, 1, 2)


class Outputs(nn.Module):
    def forward(self, outputs_and_state: tuple[torch.Tensor, Any]) -> torch.Tensor:
        return outputs_and_state[0]


def _dense(*widths: int) -> list[nn.Module]:
    pairs = (nn.Linear(*widths[index : index + 2]) for index in range(len(widths) - 1))
    return [part for linear in pairs for part in (nn.ReLU(inplace=True), linear)][1:]


def _convolution(channels: int, filters: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, filters, 5, padding=2), nn.ReLU(inplace=True)]


def _layers(name: str, classes: int) -> list[nn.Module]:
    if name == "cnn":
        blocks = [*_convolution(1, 32), nn.MaxPool2d(2), *_convolution(32, 64), nn.MaxPool2d(2)]
        return [ChannelsFirst(), *blocks, ChannelsLast(), nn.Flatten(), *_dense(3136, 512, classes)]
    if name == "cifar_cnn":
        pool, norm = nn.MaxPool2d(3, 2, ceil_mode=True), ResponseNormalisation()
        blocks = [*_convolution(3, 64), pool, norm, *_convolution(64, 64), norm, pool]
        dense = _dense(2304, 384, 192, classes)
        return [ChannelsFirst(), *blocks, ChannelsLast(), nn.Flatten(), *dense]
    if name == "char_lstm":
        recurrent = nn.LSTM(8, 256, 2, batch_first=True)
        return [nn.Embedding(classes, 8), recurrent, Outputs(), *_dense(256, classes)]
    widths = (20, TABLE_UNITS) if name == "table" else (784, 200, 200)
    return [nn.Flatten(), *_dense(*widths, classes)]


@functools.cache
def build(name: str, classes: int) -> nn.Sequential:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = nn.Sequential(*_layers(name, classes))
    for layer in model:
        if not isinstance(layer, nn.Embedding):
            for parameter in layer.parameters():  # As Keras does.
                (nn.init.xavier_uniform_ if parameter.dim() > 1 else nn.init.zeros_)(parameter)
    return model.to(memory_format=torch.channels_last)


def sgd(name: str, parameters: Iterable[torch.Tensor], lr: float) -> torch.optim.SGD:
    groups: dict[float, list[torch.Tensor]] = {}
    for parameter in parameters:
        decays = name == "cifar_cnn" and parameter.dim() == 2 and 384 in parameter.shape
        groups.setdefault(WEIGHT_DECAY * decays, []).append(parameter)
    return torch.optim.SGD([{"params": v, "weight_decay": k} for k, v in groups.items()], lr)


def loss(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten(), ignore_index=-1)


def logits(model: nn.Module, x: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return model(torch.from_numpy(x)).numpy()


def train_an_epoch(model: nn.Module, workload: Workload, x: np.ndarray, y: np.ndarray) -> None:
    inputs, labels = torch.from_numpy(x), torch.from_numpy(y).long()
    optimizer = sgd(workload.model, model.parameters(), workload.rate)
    for rows in torch.randperm(len(y)).split(workload.batch_size):
        optimizer.zero_grad()
        loss(model, inputs[rows], labels[rows]).backward()
        optimizer.step()
