"""Seeded property tests of partitioning, sampling and batch order."""

import collections

import numpy as np
import oracle
import pytest

import tff_fedavg as fedavg
from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.data.holding_out import hold_out
from tff_fedavg.data.partitions import PARTITIONERS
from tff_fedavg.training.sampling import sample_cohort
from tflite_client import randomness


def numbered(labels, owners=None, **settings):
    """Each example's feature is its own row number."""
    x = np.arange(len(labels), dtype=np.float32)[:, None]
    return fedavg.from_arrays(x, labels, owners, config=fedavg.DataConfig(**settings))


def rows(population):
    return [population.examples(c)[0][:, 0].astype(int).tolist() for c in range(len(population))]


@pytest.mark.parametrize("name", PARTITIONERS)
def test_every_example_goes_to_exactly_one_client(name):
    for seed in range(60):
        random = np.random.default_rng(seed)
        labels = random.integers(0, random.integers(1, 12), random.integers(2, 300))
        settings = {
            "partition": name,
            "num_clients": random.integers(1, len(labels) // 2 + 1),
            "dirichlet_alpha": 10 ** random.uniform(-6, 3),
            "unbalanced_sigma": random.uniform(0, 10),
            "seed": seed,
        }
        owners = random.integers(0, 5, len(labels)) if seed % 2 else None
        population = numbered(labels, owners, **settings).train
        parts = rows(population)
        assert sorted(row for part in parts for row in part) == list(range(len(labels)))
        assert len(parts) == settings["num_clients"]
        assert all(parts)
        assert (population.labels(0) == labels[parts[0]]).all()
        assert parts == rows(numbered(labels, owners, **settings).train)


def test_partitions_have_the_shapes_that_they_promise():
    labels = np.arange(60_000) % 10

    def classes_and_sizes(**settings):
        train = numbered(labels, num_clients=100, **settings).train
        return np.array([len(set(train.labels(c))) for c in range(100)]), train.sizes

    classes, sizes = classes_and_sizes(partition="shards")
    assert (classes.max(), set(sizes)) == (2, {600})
    assert set(classes_and_sizes(partition="iid")[0]) == {10}
    assert np.log(classes_and_sizes(partition="unbalanced")[1]).std() == pytest.approx(1, abs=0.2)
    # A client's share of a class is Beta(α, 99α), whose variance is known.
    train = numbered(labels, num_clients=100, partition="dirichlet", dirichlet_alpha=0.5).train
    shares = np.array([np.bincount(train.labels(c), minlength=10) for c in range(100)]) / 6000
    assert shares.var() == pytest.approx(0.01 * 0.99 / 51, rel=0.25)


def test_fewer_natural_clients_says_what_is_left_out(caplog):
    data = numbered(np.zeros(40, int), np.arange(40) % 10, num_clients=3)
    assert [len({row % 10 for row in part}) for part in rows(data.train)] == [1, 1, 1]
    assert "leaves out 28 examples" in caplog.text


def test_holding_out_divides_each_client():
    owners = np.random.default_rng(0).integers(0, 300, 2000)
    data = hold_out(numbered(np.zeros(2000, int), owners), fedavg.DataConfig(test_fraction=0.3))
    for name, kept, held in zip(
        data.train.client_ids, rows(data.train), rows(data.test), strict=True
    ):
        assert kept
        assert sorted(kept + held) == np.flatnonzero(owners == int(name)).tolist()
    assert data.test.num_examples == pytest.approx(600, abs=30)


@pytest.mark.parametrize(("c", "k", "m"), [(0, 100, 1), (0.29, 100, 29), (0.1, 105, 10), (1, 7, 7)])
def test_the_cohort_is_the_papers(c, k, m):
    assert cohort_size(c, k) == m


def cohorts(clients, rounds, **settings):
    config = fedavg.TrainConfig(**settings)
    return [sample_cohort(config, np.ones(clients), number) for number in range(1, rounds + 1)]


def test_sampling_is_uniform_and_without_replacement():
    sampled = cohorts(20, 2000, client_fraction=0.25)
    assert {len(set(cohort.reporting)) for cohort in sampled} == {5}
    counts = collections.Counter(client for cohort in sampled for client in cohort.reporting)
    assert sum((counts[client] - 500) ** 2 / 375 for client in range(20)) < 45  # χ², p < 0.001


def test_sampling_does_not_visit_the_population():
    sizes = np.broadcast_to(1, 10**12)
    config = fedavg.TrainConfig(client_fraction=1e-11, availability=0.5)
    assert len(sample_cohort(config, sizes, 1).reporting) == 10


def test_availability_dropout_and_over_selection():
    online = [cohort.selected for cohort in cohorts(100, 200, client_fraction=1, availability=0.3)]
    assert np.mean(online) == pytest.approx(30, abs=1.5)
    days = cohorts(8, 16, client_fraction=1, availability=0.25, rounds_per_day=8)
    assert [c.reporting for c in days[:3]] == [[0, 7], [0, 1], [1, 2]]
    assert days[:8] == days[8:]
    sampled = cohorts(100, 300, client_dropout=0.2, over_selection=1.3)
    assert {cohort.selected for cohort in sampled} == {13}
    assert np.mean([cohort.dropped for cohort in sampled]) == pytest.approx(2.6, abs=0.3)
    assert all(len(c.reporting) == min(10, 13 - c.dropped) for c in sampled)


def test_batch_order_follows_its_specification():
    # The published first output of SplitMix64 from 0, and FNV-1a's published hash of "a".
    assert randomness.splitmix64(0, 1)[0] == 0xE220A8397B1DCDAF
    assert randomness.fnv1a("a") == 0xAF63DC4C8601EC8C
    for case in [(0, 1, "", 0, 0), (0, 1, "7", 0, 10), (2**32 - 1, 9, "Zoë", 4, 257)]:
        assert randomness.batch_order(*case).tolist() == oracle.order(*case)
