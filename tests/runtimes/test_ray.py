"""The `ray` runtime, on a real cluster of two nodes on loopback."""

import contextlib
import ipaddress
import socket

import psutil
import pytest
from numpy.testing import assert_allclose
from support import blobs, flat, small_mlp, train, wait_for

import tff_fedavg as fedavg
from tff_fedavg.imports.tff import tff
from tff_fedavg.runtimes import ray_cluster, ray_runtime

DATA = fedavg.from_arrays(**blobs())


@pytest.fixture
def cluster():
    from ray.cluster_utils import Cluster

    with ray_cluster.loopback_only():
        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, object_store_memory=10**8, include_dashboard=False)
            yield nodes
        finally:
            nodes.shutdown()


def weights(result):
    return flat(result.model.get_weights())


def descendants():
    return [p for p in psutil.Process().children(recursive=True) if p.status() != "zombie"]


@pytest.mark.long
def test_two_nodes_match_local_and_a_killed_worker_changes_no_bit(
    cluster, tmp_path, monkeypatch, caplog
):
    # Adaptive clipping keeps state from round to round, and clips hard at this size.
    norm = tff.aggregators.PrivateQuantileEstimationProcess.no_noise(0.02, 0.8, 0.5)
    aggregator = tff.aggregators.clipping_factory(norm, tff.aggregators.MeanFactory())
    settings = {"rounds": 4, "server_optimizer": "fedyogi", "aggregator": aggregator}
    local = train(DATA, small_mlp, tmp_path / "local", **settings)
    plain = train(DATA, small_mlp, tmp_path / "plain", **{**settings, "aggregator": None})
    assert abs(weights(local) - weights(plain)).max() > 1e-3
    settings |= {"runtime": "ray", "ray_address": cluster.address}
    remote = train(DATA, small_mlp, tmp_path / "ray", **settings)
    assert_allclose(weights(remote), weights(local), atol=1e-6)

    # The workers are frozen before round 3, so they die with that round's tasks in hand.
    get, frozen, nodes = ray_runtime.ray.get, [], set()

    def workers():
        return [p for p in descendants() if "FedAvgWorker" in " ".join(p.cmdline())]

    def freeze(metrics):
        if metrics.round == 2:
            # One worker can finish two rounds alone before the other has started.
            wait_for(lambda: len(workers()) >= 2)
            frozen.extend(workers())
            nodes.update(worker.ppid() for worker in frozen)
            for worker in frozen:
                worker.suspend()

    def kill_then_wait(task):
        with contextlib.suppress(IndexError):
            while True:
                frozen.pop().kill()
        return get(task)

    monkeypatch.setattr(ray_runtime.ray, "get", kill_then_wait)
    config = fedavg.TrainConfig(
        client_fraction=1, **{k: v for k, v in settings.items() if k != "aggregator"}
    )
    broken = fedavg.train(
        DATA, small_mlp, config, tmp_path / "b", aggregator=aggregator, on_round=freeze
    )
    assert len(nodes) == 2
    assert "Lost a Ray worker" in caplog.text
    assert weights(broken).tobytes() == weights(remote).tobytes()


@pytest.mark.slow
def test_its_own_cluster_stays_on_loopback_and_goes_away(tmp_path):
    before, listening, commands = set(descendants()), [], []

    def look(_):
        for process in set(descendants()) - before:
            commands.append(" ".join(process.cmdline()))
            listening.extend(c.laddr.ip for c in process.net_connections() if c.status == "LISTEN")

    config = fedavg.TrainConfig(runtime="ray", rounds=1)
    fedavg.train(DATA, small_mlp, config, tmp_path, on_round=look)
    assert listening
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
    assert not any("dashboard/dashboard.py" in command for command in commands)
    assert not psutil.wait_procs(set(descendants()) - before, 15)[1]


def test_an_absent_cluster_is_an_error(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(fedavg.FedAvgError, match="No Ray cluster answers"):
            train(DATA, small_mlp, tmp_path, runtime="ray", ray_address=address)
