"""Finds the reader for what --dataset names. Readers that need TensorFlow load on demand."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tff_fedavg.config import DataConfig
from tff_fedavg.config.data import TABLE_FLAGS
from tff_fedavg.data import (
    arrays,
    cifar,
    encoders,
    image_folders,
    leaf,
    mnist,
    plays,
    sanity_checks,
    tables,
    targets,
)
from tff_fedavg.data.partitions import partition
from tff_fedavg.data.population import ArrayPopulation, FederatedData, Split
from tflite_client import images, ragged
from tflite_client.datasets import read_examples
from tflite_client.errors import FedAvgError, quietly, reading
from tflite_client.tables.file_formats import is_columns

Arrays: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
_NAMES = ("mnist_sample", "mnist", "fashion_mnist", "emnist", "cifar10", "shakespeare")
_TFF_DOWNLOADS = {
    "emnist": "https://storage.googleapis.com/tff-datasets-public/emnist_all.sqlite.lzma",
    "shakespeare": "https://storage.googleapis.com/tff-datasets-public/shakespeare.sqlite.lzma",
}


def is_named(dataset: object) -> bool:
    return str(dataset) in _NAMES or str(dataset).startswith("tfds:")


def _given_table_flags(config: DataConfig) -> list[str]:
    return [flag for flag in TABLE_FLAGS if getattr(config, flag) != getattr(DataConfig(), flag)]


def _finished(data: FederatedData, config: DataConfig) -> FederatedData:
    sanity_checks.warn_of_ids(data)
    sanity_checks.refuse_bits(data)
    spec = encoders.described(data.spec, config, data.train)
    return partition(dataclasses.replace(data, spec=spec), config)


def read_data(config: DataConfig) -> FederatedData:
    """The dataset as its reader gives it, before any partition."""
    name = str(config.dataset)
    path = Path(name).expanduser()
    if (flags := _given_table_flags(config)) and (
        is_named(name) or path.suffix.lower() in (".npz", ".sqlite")
    ):
        raise FedAvgError(f"--{flags[0]} is for tables, which {name} is not.")
    if config.data_dir and not is_named(name):
        raise FedAvgError(f"--data_dir goes with a dataset's name ({', '.join(_NAMES[1:])}).")
    if not is_named(name):
        return _read_path(path, config)
    return dataclasses.replace(_read_named(name, config), split=Split(is_papers=True))


def load_data(config: DataConfig | None = None) -> FederatedData:
    """Reads the dataset that the config names, and partitions it."""
    config = config or DataConfig()
    data = read_data(config)
    folder = Path(config.dataset).expanduser()
    is_read = data.spec.preprocessing or (folder.is_dir() and not has_layout(folder))
    if config.test_dataset and not is_read:
        spec = targets.for_task(data, config.targets, False).spec
        examples = read_examples(config.test_dataset, spec, prefer_test=True)
        data = dataclasses.replace(data, test=ArrayPopulation.of_examples(examples), split=Split())
    return _finished(data, config)


def load_quietly(config: DataConfig) -> FederatedData | None:
    """To see whether a file is a run's own data. None if it cannot be read that way."""
    with contextlib.suppress(FedAvgError), quietly():
        return load_data(config)
    return None


def from_dataframe(
    frame: Any,
    label_column: Any = None,
    client_column: str | None = None,
    *,
    test: Any = None,
    config: DataConfig | None = None,
) -> FederatedData:
    """Federated data from a DataFrame or a dict of columns, read as a table in a file is."""
    if not (is_columns(frame) and (test is None or is_columns(test))):
        raise FedAvgError("from_dataframe takes DataFrames. For a file, use load_data.")
    named = {"label_column": label_column, "client_column": client_column}
    given = {name: value for name, value in named.items() if value is not None}
    config = dataclasses.replace(config or DataConfig(), dataset="dataframe", **given)
    data = tables.read_table(frame, config, config.test_dataset if test is None else test)
    return _finished(data, config)


def from_arrays(
    x: Arrays,
    y: Arrays | None,
    client: ArrayLike | None = None,
    *,
    x_test: Arrays | None = None,
    y_test: Arrays | None = None,
    client_test: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    sample_weight_test: ArrayLike | None = None,
    num_classes: int | None = None,
    config: DataConfig | None = None,
) -> FederatedData:
    """Federated data from arrays, with a client id for each example or a partition in `config`.

    uint8 features are divided by 255. Labels are classes, by number or as text, unless
    `config.targets` says otherwise. Several inputs or targets are a dict by name. Sequences of
    unequal length are padded and masked.
    """
    with reading("the arguments", "arrays"):
        given = list(map(_as_arrays, (x, y, client, x_test, y_test, client_test)))
        given += map(_as_arrays, (sample_weight, sample_weight_test))
    config = config or DataConfig(dataset="arrays")
    data = arrays.assemble("The arrays", *given, num_classes=num_classes, targets=config.targets)
    return _finished(data, config)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _as_arrays(array) for name, array in value.items()}
    return value if value is None or ragged.is_ragged(value) else np.asarray(value)


def _read_named(name: str, config: DataConfig) -> FederatedData:
    if name == "mnist_sample":
        if config.data_dir:
            raise FedAvgError("--data_dir needs a --dataset, such as --dataset=mnist.")
        return mnist.read_sample()
    folder = Path(config.data_dir).expanduser() if config.data_dir else None
    if folder and not folder.is_dir():
        raise FedAvgError(f"--data_dir={folder} is not a folder.")
    if folder and name in ("mnist", "fashion_mnist") and mnist.holds_idx_files(folder):
        return mnist.read_idx_folder(folder, by_writer=config.partition == "natural")
    if folder and name == "cifar10" and (batches := cifar.find_batches(folder)):
        return cifar.read_batches(batches)
    if folder and name == "cifar10" and (archive := next(folder.glob("cifar-10*.tar*"), None)):
        raise FedAvgError(f"Unpack {archive} first.")
    if folder and not any(folder.glob(f"{name}*.sqlite*")):
        if name == "shakespeare" and plays.find_plays(folder):
            return plays.read_plays(folder)
        if name == "emnist" and leaf.is_leaf(folder):
            return leaf.read_leaf(folder, config.emnist_classes)
    if name in _TFF_DOWNLOADS:
        from tff_fedavg.data.downloads import fetch_lzma

        return _read_path(fetch_lzma(_TFF_DOWNLOADS[name], folder), config)
    from tff_fedavg.data.tfds import read_tfds

    return read_tfds(name.removeprefix("tfds:"), folder, config.image_size)


def _read_path(path: Path, config: DataConfig) -> FederatedData:
    suffix = path.suffix.lower()
    if not path.exists():
        raise FedAvgError(
            f"--dataset={path} is not one of {', '.join(_NAMES)} or tfds:NAME, and no such file "
            "or folder exists."
        )
    if path.is_dir() and not _given_table_flags(config):
        return _read_folder(path, config)
    if suffix == ".npz":
        return arrays.read_npz(path, targets=config.targets)
    if suffix == ".sqlite":
        from tff_fedavg.data.tff_sqlite import read_sqlite

        return read_sqlite(path, config.emnist_classes)
    return tables.read_table(path, config, config.test_dataset)


def has_layout(folder: Path) -> bool:
    """Whether a folder holds one of the formats that are not images or tables."""
    has_plays = plays.find_plays(folder) and not any(folder.glob("[!.]*/*"))
    return bool(
        leaf.is_leaf(folder)
        or mnist.holds_idx_files(folder)
        or cifar.find_batches(folder)
        or has_plays
    )


def _read_folder(folder: Path, config: DataConfig) -> FederatedData:
    if leaf.is_leaf(folder):
        return leaf.read_leaf(folder, config.emnist_classes, config)
    if mnist.holds_idx_files(folder):
        return mnist.read_idx_folder(folder, by_writer=config.partition == "natural")
    if batches := cifar.find_batches(folder):
        return cifar.read_batches(batches)
    if plays.find_plays(folder) and not any(map(images.is_image, folder.glob("[!.]*/**/*"))):
        return plays.read_plays(folder)
    return image_folders.read_image_folders(folder, config)
