"""Supervised image datasets from tensorflow-datasets."""

import contextlib
import io
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow as tf
import tensorflow_datasets as tfds

from tff_fedavg.core.internals.tfds_downloads import with_timeout
from tff_fedavg.data import downloads
from tff_fedavg.data.arrays import assemble
from tff_fedavg.data.limits import require_memory
from tff_fedavg.data.population import Examples, FederatedData
from tflite_client.errors import FedAvgError, first_line, reading

_LOGGER = logging.getLogger(__name__)


def _builder(name: str, data_dir: Path | None) -> Any:
    if "::" in name or ":" in name.split("/")[0].rstrip("0123456789.*").rstrip(":"):
        raise FedAvgError(f"tfds:{name} is in a community namespace, which is not supported.")
    try:
        return tfds.builder(name, data_dir=data_dir, try_gcs=False)
    except tfds.core.registered.DatasetNotFoundError:
        raise FedAvgError(f"tensorflow-datasets has no dataset named '{name}'.") from None
    except Exception as error:
        raise FedAvgError(f"Cannot open tfds:{name}: {first_line(error)}") from error


def _features(builder: Any) -> tuple[Any, Any]:
    keys = builder.info.supervised_keys
    if keys and len(keys) == 2 and all(isinstance(key, str) for key in keys):
        image, label = (builder.info.features[key] for key in keys)
        if isinstance(image, tfds.features.Image) and isinstance(label, tfds.features.ClassLabel):
            return image, label
    raise FedAvgError(f"tfds:{builder.name} is not a supervised dataset of images and classes.")


def _prepare(builder: Any) -> None:
    if builder.is_prepared():
        return
    _LOGGER.info("Downloading %s to %s.", builder.name, builder.data_dir)
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(with_timeout(downloads.TIMEOUT_SECONDS))
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            if not sys.stderr.isatty():
                tfds.disable_progress_bar()
                stack.callback(tfds.enable_progress_bar)
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    except (requests.RequestException, tfds.download.DownloadError) as error:
        raise downloads.download_failed(builder.name, error) from error
    except Exception as error:
        raise FedAvgError(
            f"Cannot prepare {builder.name} (see --data_dir): {first_line(error)}"
        ) from error


def _read_split(builder: Any, split: str, shape: tuple[int, ...], resize: bool) -> Examples:
    count = builder.info.splits[split].num_examples
    require_memory(count * np.prod(shape), f"tfds:{builder.name}")
    read_config = tfds.ReadConfig(try_autocache=False)
    dataset = builder.as_dataset(split, as_supervised=True, read_config=read_config)
    if resize:
        dataset = dataset.map(
            lambda x, y: (tf.cast(tf.round(tf.image.resize(x, shape[:2], "area")), x.dtype), y)
        )
    if builder.name == "emnist":  # TFDS keeps the transposed order of EMNIST's files.
        dataset = dataset.map(lambda x, y: (tf.transpose(x, [1, 0, 2]), y))
    batches = list(dataset.batch(1024).as_numpy_iterator())
    return np.concatenate([x for x, _ in batches]), np.concatenate([y for _, y in batches])


def read_tfds(name: str, data_dir: Path | None, image_size: int | None) -> FederatedData:
    builder = _builder(name, data_dir)
    image, _ = _features(builder)
    shape = (image_size, image_size, image.shape[-1]) if image_size else tuple(image.shape)
    if None in shape:
        raise FedAvgError(f"The images of tfds:{name} vary in size. Give --image_size.")
    _prepare(builder)
    splits = builder.info.splits
    if "train" not in splits:
        raise FedAvgError(f"tfds:{name} has no train split, only {', '.join(splits)}.")
    with reading(builder.data_dir, "a TFDS dataset"):
        train = _read_split(builder, "train", shape, bool(image_size))
        test: Any = (None, None)
        for split in (name for name in ("test", "validation") if name in splits):
            candidate = _read_split(builder, split, shape, bool(image_size))
            if candidate[1].min() >= 0:  # Some test splits keep their labels secret.
                test = candidate
                break
    label = _features(builder)[1]
    return assemble(
        f"tfds:{name}",
        *train,
        None,
        *test,
        num_classes=label.num_classes,
        class_names=tuple(label.names),
    )
