"""The settings of a run, in groups. rules.py says which of them combine."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from typing import Any

from tff_fedavg.config import parts, rules, settings
from tff_fedavg.config.goals import Goal, usual_metric
from tff_fedavg.config.settings import setting, unchosen

_TASKS, _ALGORITHMS, _OPTIMIZERS, _AGGREGATORS = map(
    parts.built_in, ("task", "algorithm", "client_optimizer", "aggregator")
)
_SCHEDULES = ("constant", "cosine")


def _as_flag(value: Any) -> Any:
    """From Python a dict, a list or a number is as good as the flag's text."""
    if isinstance(value, Mapping):
        value = [f"{name}:{weight}" for name, weight in value.items()]
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or None
    return str(value) if isinstance(value, int) else value


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClientSettings:
    """What a client computes."""

    task: Any = setting(
        parts.USUAL_TASK,
        parts.choice(*_TASKS),
        f"The loss and the metrics: {', '.join(_TASKS)}, or FILE.py:NAME. Unless one is given, a "
        "compiled model uses its own.",
    )
    algorithm: Any = setting(
        unchosen("fedavg"),
        parts.choice(*_ALGORITHMS, "fedsgd", "sgd"),
        f"{', '.join(_ALGORITHMS)}; fedsgd (E=1, B=inf); sgd, the central baseline of one batch a "
        "round; or FILE.py:NAME.",
    )
    client_optimizer: Any = setting(
        unchosen("sgd"), parts.choice(*_OPTIMIZERS), f"{', '.join(_OPTIMIZERS)}, or FILE.py:NAME."
    )
    local_epochs: int = setting(
        unchosen(1),
        settings.whole(1, 100_000),
        "E: the passes that a client makes over its data in a round.",
    )
    local_steps: int | None = setting(
        None,
        settings.whole(1, 1_000_000),
        "In place of E: the steps that each client takes in a round, whatever its size.",
    )
    batch_size: float | None = setting(
        None,
        settings.BATCH,
        "B: the examples in a client's step, a number or inf. "
        "Default: 10 for fedavg, inf for fedsgd, 100 for sgd.",
    )
    learning_rate: float = setting(
        unchosen(0.1), settings.NOT_NEGATIVE, "The clients' learning rate, eta. 0.001 for Adam."
    )
    learning_rate_decay: float = setting(1.0, settings.ABOVE_0_TO_1, "The rate's factor per round.")
    learning_rate_schedule: Any = setting(
        "constant",
        ("constant, cosine, or a Keras schedule", lambda v: v in _SCHEDULES or callable(v)),
        "constant, or cosine, which falls towards 0 by the last of --rounds.",
    )
    warmup_rounds: int = setting(
        0, settings.whole(0), "The rate rises in equal steps over this many rounds."
    )
    proximal_mu: float = setting(
        0.0,
        settings.NOT_NEGATIVE,
        "FedProx's mu: how strongly a client is pulled back to the server's weights.",
    )
    client_momentum: float = setting(0.9, settings.BELOW_1, "Momentum's factor, or Adam's beta_1.")
    weight_decay: float = setting(
        0.0, settings.NOT_NEGATIVE, "Each step also takes this, times the rate, off each weight."
    )
    gradient_clip: float | None = setting(
        None, settings.POSITIVE, "The largest L2 norm of a batch's whole gradient."
    )
    class_weights: Any = setting(
        None, settings.TEXT, "balanced, or CLASS:WEIGHT pairs separated by commas."
    )
    positive_class: Any = setting(
        None, settings.TEXT, "Of two, the one that precision and recall are of. Default: the last."
    )
    population: int | None = setting(
        None, settings.whole(1), "SCAFFOLD's N. Default: K, or the devices that have taken part."
    )
    local_layers: Any = setting(
        None,
        settings.TEXT,
        "Layers that never leave a client: names, classes such as BatchNormalization, or places "
        "such as -1, separated by commas.",
    )
    finetune_epochs: int = setting(
        0, settings.whole(0, 100_000), "Epochs that each client trains before it is evaluated."
    )

    def rate_of_round(self, number: int) -> float:
        """The schedule needs the run's `rounds`, so this is for a whole `TrainConfig`."""
        decay = self.learning_rate_decay ** (number - 1)
        return self.learning_rate * decay * self.schedule_factor(number, getattr(self, "rounds", 0))

    @property
    def has_schedule(self) -> bool:
        return bool(self.warmup_rounds) or self.learning_rate_schedule != "constant"

    def schedule_factor(self, number: int, rounds: int) -> float:
        warmth, schedule = min(number / (self.warmup_rounds or 1), 1), self.learning_rate_schedule
        if callable(schedule):
            return warmth * float(schedule(number - 1)) / self.learning_rate
        done = max(min(number, rounds) - 1 - self.warmup_rounds, 0)
        angle = math.pi * done / max(rounds - self.warmup_rounds, 1)
        return warmth * ((1 + math.cos(angle)) / 2 if schedule == "cosine" else 1)

    @property
    def is_personal(self) -> bool:
        return bool(self.local_layers or self.finetune_epochs)

    @property
    def takes_one_step(self) -> bool:
        return self.algorithm in ("fedsgd", "sgd")

    @property
    def local_batch_size(self) -> int | None:
        """B with its default filled in, and None for infinity."""
        default = math.inf if self.algorithm == "fedsgd" else 100 if self.algorithm == "sgd" else 10
        size = self.batch_size or default
        return None if size == math.inf else int(size)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """What the server does with the updates."""

    aggregator: Any = setting(
        "mean", parts.choice(*_AGGREGATORS), f"{', '.join(_AGGREGATORS)}, or FILE.py:NAME."
    )
    byzantine_fraction: float = setting(
        0.2,
        settings.number("a fraction above 0 and below 0.5", lambda v: 0 < v < 0.5),
        "The share of a round's updates, and at least one, that trimmed_mean and krum distrust.",
    )
    server_optimizer: Any = setting(
        unchosen("sgd"),
        parts.choice("sgd", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "proximal_adam"),
        "sgd (plain averaging), fedavgm, fedadam, fedyogi, fedadagrad, proximal_adam (the default "
        "for tables), or FILE.py:NAME.",
    )
    server_learning_rate: float | None = setting(
        None,
        settings.POSITIVE,
        "Default: 0.01 for fedadam, fedyogi and fedadagrad, 0.02 for proximal_adam, else 1.",
    )
    server_momentum: float | None = setting(
        None, settings.BELOW_1, "beta_1. Default: 0.9, or 0 for fedadagrad."
    )
    server_beta2: float = setting(0.99, settings.BELOW_1, "beta_2 of fedadam and fedyogi.")
    server_tau: float = setting(1e-3, settings.POSITIVE, "The adaptive optimisers' tau.")

    @property
    def server_rate(self) -> float:
        is_adaptive = self.server_optimizer in ("fedadam", "fedyogi", "fedadagrad")
        usual = 0.02 if self.server_optimizer == "proximal_adam" else 1.0
        return self.server_learning_rate or (0.01 if is_adaptive else usual)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrivacySettings:
    """Differential privacy."""

    dp_noise_multiplier: float | None = setting(
        None, settings.NOT_NEGATIVE, "Turns on user-level DP: the noise's deviation over the clip."
    )
    dp_target_epsilon: float | None = setting(
        None, settings.POSITIVE, "Find the noise for this epsilon, and never spend more.", True
    )
    dp_clip: float = setting(
        unchosen(1.0), settings.POSITIVE, "Under DP, each update's largest L2 norm."
    )
    dp_clip_quantile: float | None = setting(
        None, settings.ABOVE_0_TO_1, "Adapt the clip to this quantile of the norms, such as 0.5."
    )
    dp_delta: float = setting(
        unchosen(1e-5),
        settings.number("above 0 and below 1", lambda v: 0 < v < 1),
        "DP's delta. Less from 100,000 simulated clients.",
    )
    dp_ftrl: bool = setting(
        False, settings.SWITCH, "DP-FTRL: noise from a tree, so that it cancels over the rounds."
    )
    dp_max_participation: int | None = setting(
        None, settings.whole(1), "A client counts in at most this many rounds, and pays for those."
    )
    dp_min_separation: int | None = setting(
        None, settings.whole(1), "A client's rounds are at least this far apart. 1 is adjacent."
    )
    public_start: bool = setting(
        False,
        settings.SWITCH,
        "Declare that the first weights and the schema owe nothing to the people under DP.",
        True,
    )

    @property
    def limits_participation(self) -> bool:
        """Privacy then rests on the limits, and not on secret sampling."""
        return bool(self.dp_max_participation or self.dp_min_separation)

    @property
    def is_private(self) -> bool:
        return self.dp_noise_multiplier is not None or self.dp_target_epsilon is not None


@dataclasses.dataclass(frozen=True, kw_only=True)
class CohortSettings(PrivacySettings):
    """Who takes part in a round."""

    client_fraction: float = setting(
        unchosen(0.1),
        settings.FRACTION,
        "C: the share of the clients that train in each round. 0 means one client. Unless it is "
        "given, fewer than 20 clients all train.",
    )
    availability: float = setting(
        1.0, settings.ABOVE_0_TO_1, "The share of clients that are online."
    )
    rounds_per_day: int = setting(
        0, settings.whole(0), "The length of a daily cycle of availability."
    )
    client_dropout: float = setting(
        0.0, settings.FRACTION, "The chance that a client never reports."
    )
    garbage_share: float = setting(
        0.0, settings.FRACTION, "The share of clients that send noise in place of their update."
    )
    over_selection: float = setting(
        1.0,
        settings.between(1, 100),
        "Select this many times the cohort; the first to report count.",
    )
    speed_spread: float | None = setting(
        None,
        settings.between(1, 1000),
        "Time rounds by a clock of devices, of which the slowest take this many times as long.",
    )
    async_buffer: int | None = setting(
        None,
        settings.whole(1, 100_000),
        "FedBuff: apply each this many reports, of any age, while the cohort trains on.",
    )
    seed: int = setting(0, settings.SEED, "All randomness follows from it.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class UploadSettings(PrivacySettings):
    """How an update is sent."""

    secure_aggregation: bool = setting(
        False, settings.SWITCH, "The server learns only the sum. A simulation only quantises."
    )
    homomorphic: bool = setting(
        False, settings.SWITCH, "Simulate the fixed point of `serve --key_holder`, which sets this."
    )
    secure_range: float | None = setting(
        None,
        settings.POSITIVE,
        "Halve a hidden update's bytes, by cutting n_k times a weight's change to this.",
    )
    quantization_bits: int | None = setting(None, settings.whole(1, 8), "Bits for each value sent.")
    subsampling: int = setting(1, settings.whole(1, 1024), "Send one value in this many.")
    rotation: bool = setting(True, settings.SWITCH, "Rotate updates before compressing them.")

    @property
    def hides_updates(self) -> bool:
        return self.secure_aggregation or self.homomorphic

    @property
    def hiding_flag(self) -> str:
        return "--key_holder" if self.homomorphic else "--secure_aggregation"

    @property
    def has_shared_grid(self) -> bool:
        return self.secure_aggregation and self.quantization_bits is not None

    @property
    def is_compressed(self) -> bool:
        return self.quantization_bits is not None or self.subsampling > 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoppingSettings:
    """When to evaluate, and when to stop."""

    rounds: int = setting(
        unchosen(100),
        settings.whole(0),
        "Stop after this round. A table's default model takes 300.",
        may_change=True,
    )
    target_accuracy: float | None = setting(
        None, settings.FRACTION, "Stop at this test accuracy, a fraction.", may_change=True
    )
    eval_every: int = setting(unchosen(1), settings.whole(1), "Rounds between evaluations.")
    metric: str | None = setting(
        None,
        settings.TEXT,
        "The test metric that targets and 'best' go by. Default: accuracy, else rmse, else loss.",
        True,
    )
    target: float | None = setting(
        None, settings.number("a number", math.isfinite), "Stop once --metric is this good.", True
    )
    patience_rounds: int | None = setting(
        None,
        settings.whole(1),
        "Stop once --metric has not improved for this many rounds, on the validation examples.",
        True,
    )
    better: str | None = setting(
        None,
        settings.one_of("higher", "lower"),
        "Which way --metric improves, higher or lower, where its name does not say.",
        True,
    )

    @property
    def has_target(self) -> bool:
        return self.target is not None or self.target_accuracy is not None

    def evaluated_rounds(self, is_charged: bool = False) -> Collection[int]:
        """Where an evaluation costs privacy, only the last round has one, unless more is asked."""
        gap = self.eval_every
        if is_charged and gap == 1 and not self.has_target:
            return [self.rounds]
        return (
            range(1, self.rounds + 1) if gap == 1 else {*range(gap, self.rounds, gap), self.rounds}
        )

    def goal(self, available: Collection[str]) -> Goal:
        """`available` names the task's metrics."""
        if self.target_accuracy is not None:
            return Goal(target=self.target_accuracy)
        return Goal.of(self.metric or usual_metric(available), self.better, self.target)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExecutionSettings:
    """Where a simulation runs."""

    runtime: str = setting("local", settings.one_of("local", "ray"), "local or ray.", True)
    device: str = setting("auto", settings.one_of("auto", "cpu", "gpu"), "auto, cpu or gpu.", True)
    workers: int | None = setting(
        None, settings.whole(1, 4096), "Cores or Ray workers to use. Default: all.", may_change=True
    )
    ray_address: str | None = setting(
        None, settings.TEXT, "HOST:PORT of a Ray cluster to join.", True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(
    ExecutionSettings,
    StoppingSettings,
    UploadSettings,
    CohortSettings,
    ServerSettings,
    ClientSettings,
):
    """All the groups, under the paper's names. docs/simulate.md has the details."""

    initial_weights: str | os.PathLike[str] | None = setting(
        None, settings.TEXT, "A .weights.h5 file for the model to start from.", may_change=True
    )
    frozen_bits: int | None = setting(
        None,
        settings.one_of(8, 32),
        "8 rounds the frozen weights, which makes a bundle a quarter the size. Default: 8 for "
        "--text_encoder and --image_encoder, else 32.",
    )
    allow_changes: bool = setting(
        False, settings.SWITCH, "Resume with another rate, E, B, cohort or clip, on record.", True
    )

    def __post_init__(self) -> None:
        for name in ("class_weights", "positive_class", "local_layers"):
            object.__setattr__(self, name, _as_flag(getattr(self, name)))
        if callable(schedule := self.learning_rate):
            object.__setattr__(self, "learning_rate_schedule", schedule)
        if callable(schedule := self.learning_rate_schedule):  # The rate is its first above 0.
            rates = (float(schedule(step)) for step in range(max(self.rounds, 2)))
            object.__setattr__(self, "learning_rate", next(filter(None, rates), 1.0))
        settings.check(self)
        rules.check(train=self)
        if self.metric:
            self.goal(())
