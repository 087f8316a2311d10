"""A run's settings, checked once as they are made. This module loads quickly, for --help."""

import dataclasses
import math
import os
from typing import Any

from tff_fedavg import settings
from tff_fedavg.settings import setting
from tflite_client.errors import FedAvgError


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Which data to use and how to spread it over clients. docs/data.md has the details."""

    dataset: str | os.PathLike[str] = setting(
        "mnist_sample",
        settings.TEXT,
        "mnist_sample, mnist, fashion_mnist, emnist, cifar10, shakespeare, tfds:NAME, or a path.",
        may_change=True,  # Files may move; the data's fingerprint is compared instead.
    )
    data_dir: str | os.PathLike[str] | None = setting(
        None,
        settings.TEXT,
        "A folder with the dataset's official files, or to download into.",
        True,
    )
    partition: str | None = setting(
        None,
        settings.one_of("iid", "shards", "dirichlet", "unbalanced", "natural"),
        "iid, shards, dirichlet, unbalanced or natural. Default: natural where the data has "
        "client ids, else iid.",
    )
    num_clients: int | None = setting(
        None,
        settings.whole(1),
        "K. Default: all natural clients, else one per 200 examples, 10 to 100.",
    )
    shards_per_client: int = setting(2, settings.whole(1), "For the shards partition.")
    dirichlet_alpha: float = setting(
        0.5, settings.POSITIVE, "Smaller gives each client fewer classes."
    )
    unbalanced_sigma: float = setting(
        1.0, settings.between(0, 10), "The spread of log client sizes."
    )
    emnist_classes: int = setting(62, settings.one_of(10, 62), "10 for digits only, or 62.")
    client_column: str | None = setting(None, settings.TEXT, "A table's column of client ids.")
    label_column: str | None = setting(None, settings.TEXT, "A table's column of labels.")
    ignore_columns: str | None = setting(
        None, settings.TEXT, "A table's columns to leave out, separated by commas."
    )
    decimal: str | None = setting(
        None,
        settings.one_of("point", "comma"),
        "A table's decimal mark, point or comma, if it is in doubt.",
    )
    standardise: bool = setting(
        True, settings.SWITCH, "Scale a table's columns to mean 0 and deviation 1."
    )
    test_fraction: float = setting(
        0.2, settings.BELOW_1, "The share of each client held out, for tables and image folders."
    )
    image_size: int | None = setting(
        None,
        settings.whole(1, 4096),
        "Resize images to this many pixels square (folders and tfds:NAME).",
    )
    seed: int = setting(0, settings.SEED, "All randomness follows from it.")

    def __post_init__(self) -> None:
        settings.check(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The algorithm's settings, under the paper's names. docs/training.md has the details."""

    algorithm: str = setting(
        "fedavg",
        settings.one_of("fedavg", "fedsgd", "sgd"),
        "fedavg; fedsgd (E=1, B=inf); or sgd, the central baseline of one batch a round.",
    )
    client_fraction: float = setting(0.1, settings.FRACTION, "C. 0 means one client a round.")
    local_epochs: int = setting(1, settings.whole(1, 100_000), "E.")
    batch_size: float | None = setting(
        None,
        settings.BATCH,
        "B, a number or inf. Default: 10 for fedavg, inf for fedsgd, 100 for sgd.",
    )
    learning_rate: float = setting(0.1, settings.NOT_NEGATIVE, "The clients' rate, eta.")
    learning_rate_decay: float = setting(1.0, settings.ABOVE_0_TO_1, "The rate's factor per round.")
    proximal_mu: float = setting(0.0, settings.NOT_NEGATIVE, "FedProx's mu.")
    server_optimizer: str = setting(
        "sgd",
        settings.one_of("sgd", "fedavgm", "fedadam", "fedyogi", "fedadagrad"),
        "sgd (plain averaging), fedavgm, fedadam, fedyogi or fedadagrad.",
    )
    server_learning_rate: float | None = setting(
        None, settings.POSITIVE, "Default: 1 for sgd and fedavgm, 0.01 for the adaptive optimisers."
    )
    server_momentum: float | None = setting(
        None, settings.BELOW_1, "beta_1. Default: 0.9, or 0 for fedadagrad."
    )
    server_beta2: float = setting(0.99, settings.BELOW_1, "beta_2 of fedadam and fedyogi.")
    server_tau: float = setting(1e-3, settings.POSITIVE, "The adaptive optimisers' tau.")
    availability: float = setting(
        1.0, settings.ABOVE_0_TO_1, "The share of clients that are online."
    )
    rounds_per_day: int = setting(
        0, settings.whole(0), "The length of a daily cycle of availability."
    )
    client_dropout: float = setting(
        0.0, settings.FRACTION, "The chance that a client never reports."
    )
    over_selection: float = setting(
        1.0,
        settings.between(1, 100),
        "Select this many times the cohort; the first to report count.",
    )
    dp_noise_multiplier: float | None = setting(
        None, settings.NOT_NEGATIVE, "Turns on user-level DP: the noise's deviation over the clip."
    )
    dp_target_epsilon: float | None = setting(
        None, settings.POSITIVE, "Find the noise for this epsilon, and never spend more.", True
    )
    dp_clip: float = setting(1.0, settings.POSITIVE, "Under DP, each update's largest L2 norm.")
    dp_clip_quantile: float | None = setting(
        None, settings.ABOVE_0_TO_1, "Adapt the clip to this quantile of the norms, such as 0.5."
    )
    dp_delta: float = setting(
        1e-5, settings.number("above 0 and below 1", lambda v: 0 < v < 1), "DP's delta."
    )
    secure_aggregation: bool = setting(
        False, settings.SWITCH, "The server learns only the sum. A simulation only quantises."
    )
    secure_range: float = setting(
        1024.0, settings.POSITIVE, "Secure aggregation cuts n_k times a weight's change to this."
    )
    quantization_bits: int | None = setting(None, settings.whole(1, 8), "Bits for each value sent.")
    subsampling: int = setting(1, settings.whole(1, 1024), "Send one value in this many.")
    rotation: bool = setting(True, settings.SWITCH, "Rotate updates before compressing them.")
    rounds: int = setting(100, settings.whole(0), "Stop after this round.", may_change=True)
    target_accuracy: float | None = setting(
        None, settings.FRACTION, "Stop at this test accuracy, a fraction.", may_change=True
    )
    eval_every: int = setting(1, settings.whole(1), "Rounds between evaluations.")
    seed: int = setting(0, settings.SEED, "All randomness follows from it.")
    runtime: str = setting(
        "local",
        settings.one_of("local", "ray", "tff"),
        "local, ray, or tff (the slow reference).",
        True,
    )
    device: str = setting("auto", settings.one_of("auto", "cpu", "gpu"), "auto, cpu or gpu.", True)
    workers: int | None = setting(
        None, settings.whole(1, 4096), "Cores or Ray workers to use. Default: all.", may_change=True
    )
    ray_address: str | None = setting(
        None, settings.TEXT, "HOST:PORT of a Ray cluster to join.", True
    )

    def __post_init__(self) -> None:
        settings.check(self)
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

        self._check_privacy()

    def _check_privacy(self) -> None:
        if self.algorithm == "sgd" and (
            self.is_private or self.is_compressed or self.secure_aggregation
        ):
            raise FedAvgError(
                "--algorithm=sgd has no clients, so no uploads to protect or compress."
            )
        if not self.is_private and (
            self.dp_clip != 1 or self.dp_clip_quantile or self.dp_delta != 1e-5
        ):
            raise FedAvgError("The --dp_ flags need --dp_noise_multiplier or --dp_target_epsilon.")
        if self.is_private and self.over_selection > 1:
            raise FedAvgError(
                "--over_selection lets one client displace another, which DP's Poisson sampling "
                "does not allow."
            )
        if self.secure_aggregation and self.is_compressed:
            raise FedAvgError(
                "Compressed updates each have their own ranges and positions, so "
                "--secure_aggregation cannot add them."
            )
        if self.secure_aggregation and self.dp_clip_quantile:
            raise FedAvgError(
                "--dp_clip_quantile needs each update's norm, which --secure_aggregation hides."
            )

    @property
    def is_private(self) -> bool:
        return self.dp_noise_multiplier is not None or self.dp_target_epsilon is not None

    @property
    def is_compressed(self) -> bool:
        return self.quantization_bits is not None or self.subsampling > 1

    @property
    def local_batch_size(self) -> int | None:
        """B with its default filled in, and None for infinity."""
        size = self.batch_size or {"fedavg": 10, "fedsgd": math.inf, "sgd": 100}[self.algorithm]
        return None if size == math.inf else int(size)


def to_json(config: DataConfig | TrainConfig) -> dict[str, Any]:
    values = dataclasses.asdict(config)
    if isinstance(config, TrainConfig):
        values["batch_size"] = config.local_batch_size or "inf"
    return values
