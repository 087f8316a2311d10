"""What combines with what, for every command. docs/combinations.md is generated from this table.

A feature is a test whose parameters name what it must know: `train`, `data` and `server` are
the settings, and the rest are facts, such as `has_test_data`. A rule waits until those are known.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tff_fedavg.config import parts
from tff_fedavg.config.settings import is_open
from tflite_client.errors import FedAvgError

SIMULATION_ONLY = (
    *("client_fraction", "availability", "rounds_per_day", "client_dropout", "garbage_share"),
    *("over_selection", "speed_spread", "runtime", "device", "ray_address"),
)
"""The fields of TrainConfig that mean nothing for real devices."""


@functools.cache
def _parameters(test: Callable[..., Any]) -> list[str]:
    found = inspect.signature(test).parameters.values()
    return [one.name for one in found if one.default is one.empty]


class Feature(NamedTuple):
    name: str
    test: Callable[..., Any]

    def holds(self, known: dict[str, Any]) -> bool | None:
        names = _parameters(self.test)
        return bool(self.test(*map(known.get, names))) if known.keys() >= set(names) else None


class Rule(NamedTuple):
    """Each of `these` excludes each of `those`, or if `needs` is set, needs one of them."""

    these: list[Feature]
    those: list[Feature]
    reason: str = ""
    needs: bool = False

    def breach(self, known: dict[str, Any]) -> str | None:
        if (one := next((one for one in self.these if one.holds(known)), None)) is None:
            return None
        found = [other.holds(known) for other in self.those]
        if self.needs and set(found) == {False}:
            return f"{one.name} needs {' or '.join(other.name for other in self.those)}"
        if not self.needs and True in found:
            return f"{one.name} cannot be combined with {self.those[found.index(True)].name}"
        return None


def _given(names: str) -> list[Feature]:
    """Settings of TrainConfig that differ from their defaults."""
    return [
        Feature(f"--{name}", lambda train, n=name: getattr(train, n) != getattr(type(train), n))
        for name in names.split()
    ]


def _chosen(name: str, *values: str) -> list[Feature]:
    return [Feature(f"--{name}={v}", lambda train, v=v: getattr(train, name) == v) for v in values]


def _of_data(names: str) -> list[Feature]:
    return [
        Feature(f"--{n}", lambda data, n=n: getattr(data, n) is not None) for n in names.split()
    ]


def _served(names: str) -> list[Feature]:
    return [Feature(f"--{n}", lambda server, n=n: getattr(server, n)) for n in names.split()]


def _command(name: str) -> list[Feature]:
    return [Feature(f"`{name}`", lambda command: command == name)]


def _when(name: str, test: Callable[..., Any]) -> list[Feature]:
    return [Feature(name, test)]


_needs = functools.partial(Rule, needs=True)
DP = _when("differential privacy", lambda train: train.is_private)
MASKED, ENCRYPTED = _given("secure_aggregation"), _served("key_holder") + _given("homomorphic")
HIDDEN, COMPRESSED = MASKED + ENCRYPTED, _given("quantization_bits subsampling")
SHARED_GRID = _when(
    "--secure_aggregation with --quantization_bits", lambda train: train.has_shared_grid
)
CENTRAL, FEDSGD = _chosen("algorithm", "sgd"), _chosen("algorithm", "fedsgd")
SCAFFOLD, LOCAL_LAYERS = _chosen("algorithm", "scaffold"), _given("local_layers")
UPLOADS_MORE = _when("an --algorithm that uploads more", lambda uploads: uploads)
STATEFUL = SCAFFOLD + _when("an --algorithm with state", lambda has_state: has_state)
OWN_AGGREGATOR = _when("an `aggregator` argument", lambda own_aggregator: own_aggregator)
AGGREGATOR, CLIP = _given("aggregator") + OWN_AGGREGATOR, _served("clip_norm")
ROBUST = _chosen("aggregator", "median", "trimmed_mean", "krum", "geometric_median")
FEDBUFF, STRAGGLERS = _given("async_buffer"), _given("speed_spread")
MOMENTUM = _chosen("client_optimizer", "momentum", "adam")
GPU, RAY = _chosen("device", "gpu"), _chosen("runtime", "ray")
TARGET, PATIENCE = _given("target_accuracy target"), _given("patience_rounds")
ON_DEVICES = _when(
    "--device_test_fraction",
    lambda server: server.device_test_fraction or is_open(server.device_test_fraction),
)
VALIDATION = _when("--validation_fraction", lambda data: data.validation_fraction)
BY_CLIENT = _when("--split_by=client", lambda data: data.split_by == "client")
TEST_DATA = _when("test data", lambda has_test_data: has_test_data)
SERVE = _command("serve")
_GOES_ROUND = "Its uploads are summed, so a faulty client's would go round the --aggregator"

RULES = [
    _needs(_given("client_momentum"), MOMENTUM),
    _needs(_given("population"), SCAFFOLD),
    _needs(_given("byzantine_fraction"), _chosen("aggregator", "trimmed_mean", "krum")),
    _needs(
        _when("--server_momentum", lambda train: train.server_momentum),
        _when(
            "a --server_optimizer such as fedavgm", lambda train: train.server_optimizer != "sgd"
        ),
    ),
    _needs(
        _given("class_weights positive_class"),
        _when("a task with classes", lambda has_classes: has_classes),
    ),
    Rule(
        _given("class_weights positive_class"),
        _chosen("task", "regression", "reconstruction"),
        "It needs a task with classes",
    ),
    Rule(
        FEDSGD + CENTRAL,
        MOMENTUM + _given("local_epochs local_steps"),
        "It takes one step a round, with E=1 and a new client optimiser. See --server_optimizer",
    ),
    Rule(_given("local_steps"), _given("local_epochs"), "Each says how long a client trains"),
    _needs(FEDSGD, _when("--batch_size=inf", lambda train: train.batch_size in (None, math.inf))),
    Rule(
        CENTRAL,
        [
            *_given("local_layers finetune_epochs availability client_dropout garbage_share"),
            *(FEDBUFF + STRAGGLERS + DP + COMPRESSED + HIDDEN + SERVE + _command("compare")),
        ],
        "That baseline pools all data, so it has no clients",
    ),
    Rule(SCAFFOLD + UPLOADS_MORE, LOCAL_LAYERS, "The uploads would give those layers away"),
    Rule(SCAFFOLD, _given("aggregator"), _GOES_ROUND),
    Rule(UPLOADS_MORE, ROBUST, _GOES_ROUND),
    Rule(
        STATEFUL,
        DP + HIDDEN + FEDBUFF + GPU,
        "It sends or keeps more than the weights, which that does not cover",
    ),
    Rule(
        LOCAL_LAYERS,
        FEDBUFF + GPU + SHARED_GRID,
        "A client keeps more than the weights, which that does not cover",
    ),
    Rule(AGGREGATOR, CLIP, "Each would combine the updates"),
    Rule(_given("aggregator"), OWN_AGGREGATOR, "Each would combine the updates"),
    _needs(_of_data("window"), _of_data("time_column")),
    _needs(_when("--horizon", lambda data: data.horizon != 1), _of_data("window")),
    Rule(
        _of_data("window"),
        _of_data("weight_column event_column text_encoder") + _chosen("task", "reconstruction"),
        "A window's rows are numbers, dates and categories, and its target is one row's label",
    ),
    _needs(
        _of_data("event_column"),
        _when(
            "--task=survival",
            lambda train: (
                is_open(train.task) or train.task == "survival" or parts.is_own(train.task)
            ),
        ),
    ),
    _needs(_of_data("lora_rank"), _of_data("text_encoder image_encoder")),
    Rule(_of_data("text_encoder"), _of_data("image_encoder"), "The data is a table, or images"),
    # Differential privacy.
    _needs(
        _given("dp_clip dp_clip_quantile dp_delta dp_ftrl dp_max_participation dp_min_separation"),
        _given("dp_noise_multiplier dp_target_epsilon"),
    ),
    _needs(
        _given("dp_ftrl"),
        _given("dp_min_separation dp_max_participation"),
        "A good separation is the number of clients over the cohort",
    ),
    Rule(_given("dp_ftrl"), _given("dp_clip_quantile"), "Its noise needs a fixed --dp_clip"),
    Rule(DP, AGGREGATOR + CLIP, "DP brings its own aggregator and its own clipping"),
    Rule(
        DP,
        _given("over_selection") + FEDBUFF + STRAGGLERS,
        "One client could displace another, which DP's Poisson sampling does not allow",
    ),
    Rule(
        DP,
        _when("data without client ids", lambda has_invented_clients: has_invented_clients),
        "Epsilon is for each user, and these would be made up. Give --client_column or a `client` "
        "array; or to protect made-up users, a --partition such as iid",
    ),
    Rule(
        DP,
        _when("--class_weights=balanced", lambda train: train.class_weights == "balanced"),
        "That counts private labels. Give the weights",
    ),
    Rule(
        DP,
        _when(
            "fitted preprocessing", lambda train, is_fitted: is_fitted and not train.public_start
        ),
        "Means, deviations and categories that come from rows are not private. Declare them in a "
        "--schema that you type; or scale numbers by public constants, and give --nostandardise. "
        "If the rows were other people's, give --public_start",
    ),
    Rule(
        DP,
        _when("a survey of the devices' tables", lambda surveys: surveys),
        "Its counts and means carry no noise. Give a --schema",
    ),
    # Hidden updates.
    Rule(MASKED, ENCRYPTED, "Each hides the updates"),
    Rule(
        AGGREGATOR + CLIP + _given("dp_clip_quantile"),
        HIDDEN,
        "It needs each update, which that hides",
    ),
    Rule(HIDDEN, FEDBUFF, "A hidden sum needs a round's devices at once"),
    Rule(
        MASKED,
        _given("subsampling"),
        "Each update has its own positions, so they do not add. --quantization_bits works",
    ),
    Rule(ENCRYPTED, COMPRESSED, "A ciphertext has one size, whatever it holds"),
    Rule(
        DP,
        SHARED_GRID,
        "Rounding lengthens an update beyond --dp_clip, and the server cannot clip it again",
    ),
    Rule(
        HIDDEN,
        _when("a round of one client", lambda server: server.quorum < 2),
        "It would hide nothing",
    ),
    Rule(
        HIDDEN,
        _when(
            "a sum of two",
            lambda server: min(server.clients_per_round, server.survey_goal) < server.least_hidden,
        ),
        "Each of the two could take its own part from the sum, and read the other's. Have three "
        "or more, or accept that with --min_reports=2",
    ),
    # Simulation.
    _needs(_given("rounds_per_day"), _given("availability")),
    _needs(_given("ray_address"), RAY),
    Rule(GPU, RAY, "Ray's workers use CPUs"),
    Rule(FEDBUFF, _given("availability"), "Clients train all the time, and not in rounds"),
    Rule(FEDBUFF, GPU + RAY, "FedBuff is simulated on this machine's CPU"),
    # Evaluation and resuming.
    Rule(
        _given("target_accuracy"),
        _given("target")
        + _when("another --metric", lambda train: train.metric not in (None, "accuracy")),
        "Give --metric and --target",
    ),
    *(
        _needs(
            _when(
                f"--{by}_column without --window",
                lambda data, by=by: getattr(data, f"{by}_column") and not data.window,
            ),
            _when(f"--split_by=auto or {by}", lambda data, by=by: data.split_by in ("auto", by)),
        )
        for by in ("group", "time")
    ),
    Rule(
        _of_data("window"),
        _when("--split_by=rows", lambda data: data.split_by == "rows"),
        "A test row's label would lie in the windows that train",
    ),
    Rule(
        BY_CLIENT,
        _given("local_layers finetune_epochs"),
        "A client that is held out has no model of its own",
    ),
    Rule(
        BY_CLIENT,
        _command("compare"),
        "That scores each client alone, and adds the score on clients that did not take part",
    ),
    Rule(
        _when("--split_by=client on devices", lambda data, server: data.split_by == "client"),
        HIDDEN,
        "The sites that are held out add nothing to a sum, so it would hide less than it seems to",
    ),
    Rule(DP, VALIDATION, "Epsilon does not cover a choice that is made by the clients' examples"),
    _needs(VALIDATION, TEST_DATA),
    _needs(
        _when("--validation_fraction under `serve`", lambda data, server: data.validation_fraction),
        ON_DEVICES,
    ),
    Rule(DP, PATIENCE, "Each evaluation would cost privacy"),
    Rule(_command("compare"), PATIENCE, "Each setting gets the same number of rounds"),
    _needs(TARGET + PATIENCE, TEST_DATA, "Under `serve`, give --dataset or --device_test_fraction"),
    _needs(_given("finetune_epochs"), TEST_DATA + SERVE, "It is for evaluation"),
    _needs(_command("compare") + _command("study"), TEST_DATA),
    _needs(
        _command("compare") + _command("study"),
        _when("--rounds above 0", lambda train: train.rounds),
    ),
    Rule(_command("compare"), TARGET, "Each setting gets the same number of rounds"),
    _needs(_command("sweep"), TARGET),
    _needs(
        _given("allow_changes"),
        _when("the run's folder as --output_dir", lambda output_dir: output_dir),
    ),
    # Serving.
    Rule(
        SERVE,
        [
            Feature(f"a simulation's {one.name}", one.test)
            for one in _given(" ".join(SIMULATION_ONLY))
        ],
        "See ServeConfig",
    ),
    _needs(
        _given("homomorphic"),
        _served("key_holder"),
        "Under `serve`, that sets it. See also --nohomomorphic",
    ),
    Rule(
        _served("web allow_origin"),
        _served("key_holder") + _of_data("window"),
        "A browser can neither encrypt homomorphically nor cut windows",
    ),
    _needs(_served("tls_key"), _served("tls_cert")),
    _needs(
        _served("min_reports"),
        _when(
            "as many --clients_per_round", lambda server: server.quorum <= server.clients_per_round
        ),
    ),
    _needs(
        _when(
            "A target with --local_layers", lambda train: train.local_layers and train.has_target
        ),
        ON_DEVICES,
        "Under `serve`, the server has no whole model to score",
    ),
    Rule(
        _when("--finetune_epochs on devices", lambda train, server: train.finetune_epochs),
        _when(
            "another --algorithm than fedavg or fedsgd",
            lambda train: train.algorithm not in ("fedavg", "fedsgd"),
        ),
        "A device would fine-tune with that algorithm's steps",
    ),
    _needs(
        _when("Batch normalisation on devices", lambda has_statistics, server: has_statistics),
        _when("a finite --batch_size", lambda train: train.local_batch_size),
    ),
]


def check(**known: Any) -> None:
    """Raises at the first rule that what is known breaks."""
    for rule in RULES:
        if breach := rule.breach(known):
            reason = f" {rule.reason}." if rule.reason else ""
            raise FedAvgError(f"{breach[0].upper()}{breach[1:]}.{reason}")
