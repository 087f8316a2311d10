"""The rounds that every simulator is timed on."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tff_fedavg as fedavg
from tff_fedavg.training.sampling import sample_cohort

from .peers.workload import TABLE_UNITS


class Setting(NamedTuple):
    dataset: str
    model: str
    batch_size: int
    rounds: int
    rate: float = 0.1
    cohort: int = 10


WORKLOADS = {
    "2nn": Setting("mnist", "2nn", 10, 13),
    "cnn": Setting("mnist", "cnn", 10, 3),
    "fedsgd": Setting("mnist", "2nn", 600, 21),
    "femnist": Setting("femnist", "cnn", 10, 5),
    "shakespeare": Setting("shakespeare", "char_lstm", 10, 4, rate=1.47),
    "cifar10": Setting("cifar10", "cifar_cnn", 50, 3),
    "table": Setting("generated", "table", 10, 6, cohort=1000),
    "recipe": Setting("generated", "recipe", 35, 4, rate=1.0, cohort=1000),
}


def load(setting: Setting, data_dir: Path) -> fedavg.FederatedData:
    if setting.dataset != "generated":
        return fedavg.load_data(fedavg.DataConfig(dataset=data_dir / setting.dataset))
    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(2000), random.integers(5, 36, 2000))
    x = random.standard_normal((len(owners), 20), np.float32)
    return fedavg.from_arrays(x, (x[:, 0] > x[:, 1]).astype(np.int32), owners)


def flops_per_example(model: str, classes: int) -> int:
    """Each layer multiplies forward, for its weights, and (except the first) for its input."""
    first, *rest = {
        "2nn": (784 * 200, 200 * 200, 200 * classes),
        "cnn": (784 * 25 * 32, 196 * 25 * 32 * 64, 3136 * 512, 512 * classes),
        "cifar_cnn": (576 * 75 * 64, 144 * 25 * 64 * 64, 2304 * 384, 384 * 192, 192 * classes),
        "char_lstm": (0, 80 * 264 * 1024, 80 * 512 * 1024, 80 * 256 * classes),
        "table": (20 * TABLE_UNITS, TABLE_UNITS * classes),
        "recipe": (20 * 33 * 64, 64 * 64, 64 * classes),
    }[model]
    return 2 * (2 * first + 3 * sum(rest))


class Written(NamedTuple):
    folder: Path
    settings: dict[str, object]
    flops: list[float]
    """Of each round, if every convolution is direct."""

    def choose(self, variant: str) -> None:
        (self.folder / "settings.json").write_text(json.dumps(self.settings | {"variant": variant}))


def write(setting: Setting, data_dir: Path, folder: Path) -> Written:
    data = load(setting, data_dir)
    x, y = data.train.pooled().examples(0)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    sizes, classes = data.train.sizes, data.spec.num_classes
    config = fedavg.TrainConfig(client_fraction=setting.cohort / len(sizes))
    cohorts = [sample_cohort(config, sizes, n + 1).reporting for n in range(setting.rounds)]
    details = {"classes": classes, "cohorts": cohorts, "starts": [0, *np.cumsum(sizes).tolist()]}
    cost = flops_per_example(setting.model, classes)
    return Written(
        folder, setting._asdict() | details, [float(sizes[c].sum()) * cost for c in cohorts]
    )
