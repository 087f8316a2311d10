"""A run's settings, checked once as they are made. This module loads quickly, for --help."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable
from typing import Any

from tflite_client.errors import FedAvgError

Requirement = tuple[str, Callable[[Any], bool]]


def _number(text: str, holds: Callable[[Any], bool]) -> Requirement:
    return text, lambda v: isinstance(v, numbers.Real) and not isinstance(v, bool) and holds(v)


def _whole(low: int, high: int = 2**31 - 1) -> Requirement:
    return _number(
        f"a whole number from {low} to {high:,}",
        lambda v: isinstance(v, numbers.Integral) and low <= int(v) <= high,
    )


def _one_of(*choices: Any) -> Requirement:
    return "one of " + ", ".join(map(str, choices)), lambda v: v in choices


_TEXT: Requirement = ("a name or a path", lambda v: isinstance(v, str) and v != "")
_POSITIVE = _number("a number above 0", lambda v: 0 < v < 1e38)
_NOT_NEGATIVE = _number("a number, 0 or more", lambda v: 0 <= v < 1e38)
_FRACTION = _number("a fraction from 0 to 1", lambda v: 0 <= v <= 1)
_ABOVE_0_TO_1 = _number("a fraction above 0 and at most 1", lambda v: 0 < v <= 1)
_BELOW_1 = _number("a fraction from 0 and below 1", lambda v: 0 <= v < 1)
_BATCH = _number("a whole number from 1, or inf", lambda v: v == math.inf or _whole(1)[1](v))
_SEED = _whole(0, 2**32 - 1)


def _setting(default: Any, requirement: Requirement, doc: str, may_change: bool = False) -> Any:
    """`may_change` marks a setting that a resumed run is free to change."""
    metadata = {"requirement": requirement, "doc": doc, "may_change": may_change}
    return dataclasses.field(default=default, metadata=metadata)


def _check(config: Any) -> None:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, numbers.Number) and hasattr(value, "item"):
            value = value.item()  # A NumPy scalar, which JSON cannot hold.
        text, holds = field.metadata["requirement"]
        if not (value is None and field.default is None) and not holds(value):
            raise FedAvgError(f"--{field.name} must be {text}, not {value!r}.")
        object.__setattr__(config, field.name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Which data to use and how to spread it over clients. docs/data.md has the details."""

    dataset: str | os.PathLike[str] = _setting(
        "mnist_sample",
        _TEXT,
        "mnist_sample, mnist, fashion_mnist, emnist, cifar10, shakespeare, tfds:NAME, or a path.",
        may_change=True,  # Files may move; the data's fingerprint is compared instead.
    )
    data_dir: str | os.PathLike[str] | None = _setting(
        None, _TEXT, "A folder with the dataset's official files, or to download into.", True
    )
    partition: str | None = _setting(
        None,
        _one_of("iid", "shards", "dirichlet", "unbalanced", "natural"),
        "iid, shards, dirichlet, unbalanced or natural. Default: natural where the data has "
        "client ids, else iid.",
    )
    num_clients: int | None = _setting(
        None, _whole(1), "K. Default: all natural clients, else one per 200 examples, 10 to 100."
    )
    shards_per_client: int = _setting(2, _whole(1), "For the shards partition.")
    dirichlet_alpha: float = _setting(0.5, _POSITIVE, "Smaller gives each client fewer classes.")
    unbalanced_sigma: float = _setting(
        1.0, _number("from 0 to 10", lambda v: 0 <= v <= 10), "The spread of log client sizes."
    )
    emnist_classes: int = _setting(62, _one_of(10, 62), "10 for digits only, or 62.")
    client_column: str | None = _setting(None, _TEXT, "A table's column of client ids.")
    label_column: str | None = _setting(None, _TEXT, "A table's column of labels.")
    ignore_columns: str | None = _setting(
        None, _TEXT, "A table's columns to leave out, separated by commas."
    )
    decimal: str | None = _setting(
        None,
        _one_of("point", "comma"),
        "A table's decimal mark, point or comma, if it is in doubt.",
    )
    test_fraction: float = _setting(
        0.2, _BELOW_1, "The share of each client held out, for tables and image folders."
    )
    image_size: int | None = _setting(
        None, _whole(1, 4096), "Resize images to this many pixels square (folders and tfds:NAME)."
    )
    seed: int = _setting(0, _SEED, "All randomness follows from it.")

    def __post_init__(self) -> None:
        _check(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The algorithm's settings, under the paper's names. docs/training.md has the details."""

    algorithm: str = _setting(
        "fedavg",
        _one_of("fedavg", "fedsgd", "sgd"),
        "fedavg; fedsgd (E=1, B=inf); or sgd, the central baseline of one batch a round.",
    )
    client_fraction: float = _setting(0.1, _FRACTION, "C. 0 means one client a round.")
    local_epochs: int = _setting(1, _whole(1, 100_000), "E.")
    batch_size: float | None = _setting(
        None, _BATCH, "B, a number or inf. Default: 10 for fedavg, inf for fedsgd, 100 for sgd."
    )
    learning_rate: float = _setting(0.1, _NOT_NEGATIVE, "The clients' rate, eta.")
    learning_rate_decay: float = _setting(1.0, _ABOVE_0_TO_1, "The rate's factor per round.")
    proximal_mu: float = _setting(0.0, _NOT_NEGATIVE, "FedProx's mu.")
    server_optimizer: str = _setting(
        "sgd",
        _one_of("sgd", "fedavgm", "fedadam", "fedyogi", "fedadagrad"),
        "sgd (plain averaging), fedavgm, fedadam, fedyogi or fedadagrad.",
    )
    server_learning_rate: float | None = _setting(
        None, _POSITIVE, "Default: 1 for sgd and fedavgm, 0.01 for the adaptive optimisers."
    )
    server_momentum: float | None = _setting(
        None, _BELOW_1, "beta_1. Default: 0.9, or 0 for fedadagrad."
    )
    server_beta2: float = _setting(0.99, _BELOW_1, "beta_2 of fedadam and fedyogi.")
    server_tau: float = _setting(1e-3, _POSITIVE, "The adaptive optimisers' tau.")
    availability: float = _setting(1.0, _ABOVE_0_TO_1, "The share of clients that are online.")
    rounds_per_day: int = _setting(0, _whole(0), "The length of a daily cycle of availability.")
    client_dropout: float = _setting(0.0, _FRACTION, "The chance that a client never reports.")
    over_selection: float = _setting(
        1.0,
        _number("from 1 to 100", lambda v: 1 <= v <= 100),
        "Select this many times the cohort; the first to report count.",
    )
    rounds: int = _setting(100, _whole(0), "Stop after this round.", may_change=True)
    target_accuracy: float | None = _setting(
        None, _FRACTION, "Stop at this test accuracy, a fraction.", may_change=True
    )
    eval_every: int = _setting(1, _whole(1), "Rounds between evaluations.")
    seed: int = _setting(0, _SEED, "All randomness follows from it.")
    runtime: str = _setting(
        "local", _one_of("local", "ray", "tff"), "local, ray, or tff (the slow reference).", True
    )
    device: str = _setting("auto", _one_of("auto", "cpu", "gpu"), "auto, cpu or gpu.", True)
    workers: int | None = _setting(
        None, _whole(1, 4096), "Cores or Ray workers to use. Default: all.", may_change=True
    )
    ray_address: str | None = _setting(None, _TEXT, "HOST:PORT of a Ray cluster to join.", True)

    def __post_init__(self) -> None:
        _check(self)
        if self.algorithm != "fedavg" and self.local_epochs != 1:
            raise FedAvgError(f"--algorithm={self.algorithm} means --local_epochs=1.")
        if self.algorithm == "fedsgd" and self.batch_size not in (None, math.inf):
            raise FedAvgError("--algorithm=fedsgd means --batch_size=inf.")
        if self.algorithm == "sgd" and (self.availability < 1 or self.client_dropout):
            raise FedAvgError("--algorithm=sgd is central, so it has no availability or dropout.")
        if self.rounds_per_day and self.availability == 1:
            raise FedAvgError("--rounds_per_day needs an --availability below 1.")
        if self.server_optimizer == "sgd" and self.server_momentum:
            raise FedAvgError("--server_momentum needs --server_optimizer=fedavgm.")
        if self.ray_address and self.runtime != "ray":
            raise FedAvgError("--ray_address needs --runtime=ray.")
        if self.device == "gpu" and self.runtime != "local":
            raise FedAvgError("--device=gpu needs --runtime=local.")

    @property
    def local_batch_size(self) -> int | None:
        """B with its default filled in, and None for infinity."""
        size = self.batch_size or {"fedavg": 10, "fedsgd": math.inf, "sgd": 100}[self.algorithm]
        return None if size == math.inf else int(size)


def to_json(config: DataConfig | TrainConfig) -> dict[str, Any]:
    settings = dataclasses.asdict(config)
    if isinstance(config, TrainConfig):
        settings["batch_size"] = config.local_batch_size or "inf"
    return settings


def train_config_from_json(settings: dict[str, Any]) -> TrainConfig:
    batch_size = math.inf if settings["batch_size"] == "inf" else settings["batch_size"]
    return TrainConfig(**{**settings, "batch_size": batch_size})
