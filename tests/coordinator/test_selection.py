"""Whose turn it is, on a simulated clock; and the simulator's own clock of devices."""

import heapq

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import blobs, saved_weights, small_mlp, train

import tff_fedavg as fedavg
from scripts.benchmarks.selection import HABITS, SPEEDS, Fleet
from tff_fedavg.training import stragglers


@pytest.mark.parametrize(("size", "goal"), [(16, 10), (40, 10), (200, 10)])
def test_polling_habits_move_no_share_by_a_fifth(size, goal):
    assert_allclose(list(Fleet(HABITS, size, goal).run(300).values()), 0.25, rtol=0.2)


def test_slow_devices_count_in_buffered_rounds():
    plain, buffered = (Fleet(SPEEDS, 200, 10, mode).run(300) for mode in (False, True))
    assert plain["four times slower"] < 0.15
    assert buffered["four times slower"] == pytest.approx(0.25, rel=0.2)


def test_ids_that_come_once_make_nobody_wait():
    fleet = Fleet(SPEEDS, 40, 10)
    fleet.run(30)
    usual = fleet.now / 30
    for index in range(100_000):
        assert fleet.devices.window(fleet.devices.check_in(f"ghost {index}"))[1] < 60
    before = fleet.now
    fleet.run(30)
    assert (fleet.now - before) / 30 < 1.25 * usual


def softmax_step(weights, x, y, rate):
    logits = x @ weights[:15].reshape(5, 3) + weights[15:]
    error = np.exp(logits) / np.exp(logits).sum(1, keepdims=True) - np.eye(3)[y]
    return -rate * np.concatenate([(x.T @ error).ravel(), error.sum(0)]) / len(y)


def test_fedbuff_follows_its_paper_and_resumes(tmp_path):
    """All five clients train at once, so the oracle needs no draws."""
    data = fedavg.from_arrays(**blobs())
    settings = {
        "async_buffer": 2,
        "speed_spread": 4,
        "algorithm": "fedsgd",
        "learning_rate_decay": 0.98,
    }
    weights = saved_weights(train(data, "linear", tmp_path, rounds=0, **settings).output_dir)
    seconds = stragglers.durations(fedavg.TrainConfig(**settings), data.train.sizes)
    now, training, idle, oldest = 0, [], range(5), 0
    for done in range(60):
        for client in idle:
            delta = softmax_step(weights, *data.train.examples(client), 0.1 * 0.98**done)
            heapq.heappush(training, (now + seconds[client], client, done, delta))
        ends, idle, begun, deltas = zip(*(heapq.heappop(training) for _ in range(2)), strict=True)
        scaled = [d / np.sqrt(1 + done - version) for d, version in zip(deltas, begun, strict=True)]
        weights = weights + np.average(scaled, 0, data.train.sizes[list(idle)])
        now, oldest = ends[-1], max(oldest, done - min(begun))
    assert oldest > 4
    train(data, "linear", tmp_path, rounds=31, **settings)
    result = train(data, "linear", tmp_path, rounds=60, **settings)
    assert_allclose(saved_weights(tmp_path), weights, atol=1e-5)
    assert sum(metrics.train_seconds for metrics in result.history) == pytest.approx(now, 1e-4)


def test_a_plain_round_takes_its_quickest_and_lasts_until_the_last_of_those(tmp_path):
    data = fedavg.from_arrays(**blobs())
    settings = {"speed_spread": 10, "client_fraction": 0.6, "over_selection": 2}
    seconds = stragglers.durations(fedavg.TrainConfig(**settings), data.train.sizes)
    (metrics,) = train(data, small_mlp, tmp_path, **settings).history
    assert metrics.train_seconds == pytest.approx(np.sort(seconds)[2], 1e-4)
    assert metrics.examples == data.train.sizes[np.argsort(seconds)[:3]].sum()


def test_a_buffer_larger_than_the_population_is_refused(tmp_path):
    with pytest.raises(fedavg.FedAvgError, match="cannot exceed"):
        train(fedavg.from_arrays(**blobs()), "linear", tmp_path, async_buffer=6)
