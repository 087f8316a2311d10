"""One case of against_release.py, in whichever source is on the path. Prints its seconds."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

_WARM_UP = 3


class _EnoughError(Exception):
    pass


def _round_ends(data: Any, model: Any, count: int, **settings: Any) -> list[float]:
    """Of the first rounds of a long run, with its checkpoints and logs."""
    import tff_fedavg as fedavg

    ends = []

    def note(_: Any) -> None:
        ends.append(time.time())
        if len(ends) == count:
            raise _EnoughError

    with tempfile.TemporaryDirectory() as folder:
        try:
            config = fedavg.TrainConfig(**{"rounds": 300, **settings})
            fedavg.train(data, model, config, folder, on_round=note)
        except _EnoughError:
            pass
    return ends


def _a_round(data: Any, model: Any, count: int, **settings: Any) -> float:
    ends = _round_ends(data, model, count, **settings)
    return float(np.median(np.diff(ends)[min(_WARM_UP, count - 3) :]))


def _small_clients(**settings: Any) -> float:
    import tff_fedavg as fedavg

    def model(shape: tuple[int, ...], classes: int) -> Any:
        from keras import Sequential, layers

        return Sequential([layers.Input(shape), layers.Dense(32, "relu"), layers.Dense(classes)])

    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(2000), random.integers(5, 36, 2000))
    x = random.standard_normal((len(owners), 20), np.float32)
    data = fedavg.from_arrays(x, (x[:, 0] > x[:, 1]).astype(np.int32), owners)
    return _a_round(data, model, 16, client_fraction=0.5, **settings)


def _resnet() -> float:
    import tff_fedavg as fedavg

    def model(shape: tuple[int, ...], classes: int) -> Any:
        from keras import applications

        return applications.ResNet50(weights=None, input_shape=shape, classes=classes)

    random = np.random.default_rng(0)
    x = random.integers(0, 256, (40, 64, 64, 3), np.uint8)
    data = fedavg.from_arrays(x, np.arange(40) % 10, np.arange(40) % 2)
    return _a_round(data, model, 3, client_fraction=1.0, learning_rate=1e-4)


def _mnist(folder: str) -> Any:
    import tff_fedavg as fedavg

    with np.load(Path(folder, "mnist.npz")) as file:
        return fedavg.from_arrays(file["x"], file["y"], np.arange(len(file["y"])) % 100)


def _device_step(name: str, threads: int, folder: Path) -> float:
    from tflite_client import Trainer

    if not folder.exists():
        from tff_fedavg.export import export_bundle
        from tff_fedavg.models.paper import MODELS

        shape = {"cnn": (28, 28, 1), "cifar_cnn": (32, 32, 3), "char_lstm": (80,)}[name]
        export_bundle(MODELS[name](shape, 100 if name == "char_lstm" else 10), folder, 10)
    trainer, seconds, random = Trainer(folder, threads), [], np.random.default_rng(0)
    spec = trainer.bundle.spec
    x = random.integers(0, 100, (50, *spec.input_shape), "i2" if spec.label_shape else "u1")
    data = x, random.integers(0, 10, (50, *spec.label_shape))
    for _ in range(2 if spec.label_shape else 6):
        started = time.perf_counter()
        trainer.client_update(None, data, 1, 10, 0.01)
        seconds.append((time.perf_counter() - started) / 5)
    return statistics.median(seconds[1:])


def measure(case: str, inputs: str, own: str, started: str) -> float:
    if case.startswith("device"):
        _, name, threads = case.split()
        return _device_step(name, int(threads), Path(own, name))
    if case == "tables stacked":
        sys.modules["numba"] = None  # type: ignore[assignment]
    if case.startswith("tables"):
        return _small_clients(**{"algorithm": "fedsgd"} if case.endswith("step") else {})
    if case == "start":
        return _round_ends(_mnist(inputs), "2nn", 1, rounds=1)[0] - float(started)
    return _resnet() if case == "resnet" else _a_round(_mnist(inputs), "2nn", 20)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
