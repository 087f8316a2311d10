"""Ways to deal examples out to clients. Each returns the rows of every client."""

import dataclasses
import logging
from collections.abc import Callable

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.data import holding_out, targets
from tff_fedavg.data.population import ArrayPopulation, FederatedData, Population
from tflite_client.errors import FedAvgError

_LOGGER = logging.getLogger(__name__)
# RandomState, unlike Generator, promises the same numbers in every NumPy release.
Random = np.random.RandomState


def iid(labels: np.ndarray, clients: int, config: DataConfig, random: Random) -> list[np.ndarray]:
    """Shuffled, in parts whose sizes differ by one at most."""
    return np.array_split(random.permutation(len(labels)), clients)


def shards(
    labels: np.ndarray, clients: int, config: DataConfig, random: Random
) -> list[np.ndarray]:
    """The paper's pathological split: sort by label, cut into shards, deal a few to each client."""
    count = clients * config.shards_per_client
    if count > len(labels):
        raise FedAvgError(f"{len(labels):,} examples cannot fill {count:,} shards.")
    pieces = np.array_split(np.argsort(_single(labels), kind="stable"), count)
    hands = random.permutation(count).reshape(clients, -1)
    return [np.concatenate([pieces[index] for index in hand]) for hand in hands]


def dirichlet(
    labels: np.ndarray, clients: int, config: DataConfig, random: Random
) -> list[np.ndarray]:
    """Each class is divided in shares drawn from Dir(α). Sizes vary; no client is left empty."""
    labels, order = _single(labels), random.permutation(len(labels))
    owners = np.empty(len(labels), np.int64)
    owners[order[:clients]] = np.arange(clients)
    rest = order[clients:]
    rest = rest[np.argsort(labels[rest], kind="stable")]
    alpha = config.dirichlet_alpha
    for rows in np.split(rest, np.flatnonzero(np.diff(labels[rest])) + 1):
        # Gamma(α) is Gamma(α + 1)·U^(1/α); its logarithm does not underflow for a tiny α.
        logs = np.log(random.gamma(alpha + 1, size=clients))
        logs += np.log1p(-random.random_sample(clients)) / alpha
        sizes = _apportion(len(rows), np.exp(logs - logs.max()))
        owners[rows] = np.repeat(np.arange(clients), sizes)
    ends = np.cumsum(np.bincount(owners, minlength=clients))
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])


def unbalanced(
    labels: np.ndarray, clients: int, config: DataConfig, random: Random
) -> list[np.ndarray]:
    """IID examples, with log-normal client sizes of at least one."""
    shares = random.lognormal(0, config.unbalanced_sigma, clients)
    sizes = 1 + _apportion(len(labels) - clients, shares)
    return np.split(random.permutation(len(labels)), np.cumsum(sizes)[:-1])


PARTITIONERS: dict[str, Callable[[np.ndarray, int, DataConfig, Random], list[np.ndarray]]] = {
    "iid": iid,
    "shards": shards,
    "dirichlet": dirichlet,
    "unbalanced": unbalanced,
}


def _single(labels: np.ndarray) -> np.ndarray:
    """One number an example. A numeric target's ten deciles stand for classes."""
    if labels.shape[1:] == (1,) and labels.dtype.kind == "f":
        return np.searchsorted(np.quantile(labels, np.arange(1, 10) / 10), labels[:, 0])
    if labels.ndim != 1:
        raise FedAvgError("This partition needs one label an example; use iid or natural.")
    return labels


def _apportion(total: int, shares: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to the shares, which add up to the total."""
    cumulative = np.cumsum(shares)
    return np.diff(np.rint(total * cumulative / cumulative[-1]).astype(np.int64), prepend=0)


def partition(data: FederatedData, config: DataConfig) -> FederatedData:
    """Applies the config's partition. The result's config has the defaults filled in."""
    data = targets.for_task(holding_out.completed(data, config), config.targets, config.standardise)
    name = config.partition or ("natural" if data.has_client_ids else "iid")
    random = Random([config.seed, 1])
    if name == "natural":
        data = _natural(data, config.num_clients, random)
    else:
        pool = data.train.in_memory()
        total = pool.num_examples
        clients = config.num_clients or min(100, total, max(10, total // 200))
        if clients > total:
            raise FedAvgError(f"--num_clients={clients} is more than the {total:,} examples.")
        parts = PARTITIONERS[name](pool.y[pool.rows], clients, config, random)
        ids, sizes = [str(index) for index in range(clients)], [len(part) for part in parts]
        train = ArrayPopulation(pool.x, pool.y, ids, sizes, pool.rows[np.concatenate(parts)])
        data = dataclasses.replace(
            data, train=train, has_client_ids=True, has_invented_clients=not config.partition
        )
    config = dataclasses.replace(config, partition=name, num_clients=len(data.train))
    return dataclasses.replace(data, config=config)


def _natural(data: FederatedData, clients: int | None, random: Random) -> FederatedData:
    available = len(data.train)
    if not data.has_client_ids:
        raise FedAvgError(
            "--partition=natural needs client ids, and this data has none. They come from a "
            "`client` array, --client_column, or for MNIST the QMNIST label files in --data_dir."
        )
    if clients is None or clients == available:
        return data
    if clients > available:
        raise FedAvgError(f"--num_clients={clients}, but the data has {available:,} clients.")
    train = data.train.subset(sorted(random.permutation(available)[:clients].tolist()))
    _LOGGER.warning(
        "Training on %d of the %d clients, which leaves out %d examples.",
        clients,
        available,
        data.train.num_examples - train.num_examples,
    )
    return dataclasses.replace(data, train=train)


def dealt_like(test: Population, train: Population, seed: int) -> ArrayPopulation:
    """Deals each class's test examples to the clients, in the shares that they train on."""
    pool, known = test.in_memory(), np.concatenate([train.labels(k) for k in range(len(train))])
    labels = np.concatenate([known, pool.y[pool.rows]])
    is_single = labels.ndim == 1 or (labels.shape[1:] == (1,) and labels.dtype.kind == "f")
    held, wanted = np.split(_single(labels) if is_single else np.zeros(len(labels)), [len(known)])
    holders, random = train.owners, Random([seed, 4])
    owners = np.empty(len(wanted), np.int64)
    for label in np.unique(wanted):
        rows = random.permutation(np.flatnonzero(wanted == label))
        shares = np.bincount(holders[held == label], minlength=len(train))
        sizes = _apportion(len(rows), shares if shares.any() else train.sizes)
        owners[rows] = np.repeat(np.arange(len(train)), sizes)
    sizes, order = np.bincount(owners, minlength=len(train)), np.argsort(owners, kind="stable")
    return ArrayPopulation(pool.x, pool.y, train.client_ids, sizes, pool.rows[order])
