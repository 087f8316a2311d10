"""CIFAR-10 from its official binary files."""

from pathlib import Path

import numpy as np

from tff_fedavg.data.arrays import assemble
from tff_fedavg.data.population import Examples, FederatedData
from tflite_client.errors import FedAvgError, reading

_RECORD_BYTES = 1 + 3 * 32 * 32
_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)


def find_batches(folder: Path) -> Path | None:
    candidates = (folder, folder / "cifar-10-batches-bin")
    return next((path for path in candidates if any(path.glob("*_batch*.bin"))), None)


def _read(paths: list[Path]) -> Examples:
    parts: list[np.ndarray] = []
    for path in paths:
        with reading(path, "a CIFAR-10 batch"):
            content = np.fromfile(path, np.uint8)
        if not len(content) or len(content) % _RECORD_BYTES:
            raise FedAvgError(f"{path} is truncated: it does not hold whole CIFAR-10 records.")
        parts.append(content.reshape(-1, _RECORD_BYTES))
    if len({len(part) for part in parts}) > 1:
        shortest = paths[np.argmin([len(part) for part in parts])]
        raise FedAvgError(f"{shortest} is truncated: it is shorter than the other batches.")
    records = np.concatenate(parts)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]


def read_batches(folder: Path) -> FederatedData:
    train = _read([folder / f"data_batch_{number}.bin" for number in range(1, 6)])
    test = _read([folder / "test_batch.bin"])
    return assemble(str(folder), *train, None, *test, num_classes=10, class_names=_CLASSES)
