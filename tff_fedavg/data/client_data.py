"""To and from `tff.simulation.datasets.ClientData`."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.config import DataConfig
from tff_fedavg.data.partitions import partition
from tff_fedavg.data.population import Examples, FederatedData, Population
from tff_fedavg.imports.tff import tff
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec, as_features, check_examples, conform

Selector = Callable[[Any], tuple[Any, Any]]
_KEY_PAIRS = (("x", "y"), ("pixels", "label"), ("image", "label"))


def _default_selector(element: Any) -> tuple[Any, Any]:
    if isinstance(element, Mapping):
        for x, y in _KEY_PAIRS:
            if x in element and y in element:
                return element[x], element[y]
    elif isinstance(element, tuple) and len(element) == 2:
        return element[0], element[1]
    raise FedAvgError("Cannot tell features from labels in this ClientData. Give `select`.")


class _ClientDataPopulation(Population):
    """Reads a client when it is needed. Without `sizes`, it first reads each one to count."""

    def __init__(
        self, source: Any, select: Selector, spec: DataSpec, sizes: Mapping[str, int] | None
    ) -> None:
        self._source, self._select, self._spec = source, select, spec
        self._keys: Sequence[Any] = source.client_ids
        self.highest_label = 1
        counts = [sizes[key] if sizes else self._count(key) for key in self._keys]
        if min(counts) < 0:
            raise FedAvgError("A client's size is negative.")
        super().__init__([str(key) for key in self._keys], counts)

    def _count(self, key: Any) -> int:
        labels = self._read(key)[1]
        self.highest_label = max(self.highest_label, int(labels.max(initial=0)))
        return len(labels)

    def _read(self, key: Any) -> Examples:
        dataset = self._source.create_tf_dataset_for_client(key)
        batches = [self._select(batch) for batch in dataset.batch(4096).as_numpy_iterator()]
        if not batches:
            x = np.zeros((0, *self._spec.input_shape), np.uint8)
            return x, np.zeros((0, *self._spec.label_shape), np.int32)
        x, y = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        return conform(x, y, self._spec, f"Client {key}")

    def examples(self, client: int) -> Examples:
        x, y = self._read(self._keys[client])
        if len(y) != self.sizes[client]:
            raise FedAvgError(
                f"Client {self.client_ids[client]} has {len(y)} examples, not {self.sizes[client]}."
            )
        return x, y


def from_client_data(
    train: Any,
    test: Any = None,
    *,
    select: Selector = _default_selector,
    num_classes: int | None = None,
    train_sizes: Mapping[str, int] | None = None,
    config: DataConfig | None = None,
) -> FederatedData:
    """Wraps TFF's ClientData, whose elements are single examples, without holding it in memory.

    Args:
        train: The training clients.
        test: The test clients.
        select: From a batch of elements, as NumPy arrays, to (features, labels). The default
            takes pairs, and the keys x and y, pixels and label, or image and label.
        num_classes: Default: the highest label plus one.
        train_sizes: Each client's number of examples. With `num_classes`, it saves a first pass.
        config: Another partition, or fewer clients.
    """
    if train_sizes and not num_classes:
        raise FedAvgError("`train_sizes` needs `num_classes`.")
    datasets = (train.create_tf_dataset_for_client(key).batch(1) for key in train.client_ids)
    first = next((batch for one in datasets for batch in one.as_numpy_iterator()), None)
    if first is None:
        raise FedAvgError("The data has no training examples.")
    x, y = map(np.asarray, select(first))
    label_shape = check_examples(x, y, "ClientData").shape[1:]
    spec = DataSpec(x.shape[1:], num_classes or 2**31 - 1, label_shape)
    splits = [_ClientDataPopulation(train, select, spec, train_sizes)]
    if test is not None:
        splits.append(_ClientDataPopulation(test, select, spec, None))
    classes = num_classes or max(split.highest_label for split in splits) + 1
    spec = dataclasses.replace(spec, num_classes=classes)
    data = FederatedData(splits[0], None if test is None else splits[1], spec)
    return partition(data, config or DataConfig(dataset="client_data"))


def to_client_data(population: Population) -> Any:
    """A serialisable ClientData whose elements have float32 `x`, and `y` as it is stored."""
    whole = population.in_memory()
    x, y = whole.x[whole.rows], whole.y[whole.rows]
    ids = list(whole.client_ids)
    tensors = [tf.constant(value) for value in (as_features(x), y, ids, whole.starts)]

    def dataset_of(client_id: Any) -> tf.data.Dataset:
        # Inside a TFF computation, tensors must be made in that computation's graph.
        x, y, names, starts = (
            tensors if tf.executing_eagerly() else [tf.constant(t.numpy()) for t in tensors]
        )
        index = tf.where(tf.equal(names, client_id))[0, 0]
        first, end = starts[index], starts[index + 1]
        return tf.data.Dataset.from_tensor_slices(
            collections.OrderedDict(x=x[first:end], y=y[first:end])
        )

    return tff.simulation.datasets.ClientData.from_clients_and_tf_fn(ids, dataset_of)
