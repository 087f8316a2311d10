"""No two hidden sums on the same weights may differ by a device, and none is of two."""

import contextlib
import threading

import numpy as np
import pytest
from serving import serve_beside, sites
from support import blobs, wait_for

import tff_fedavg as fedavg
from tff_fedavg.coordinator.sums.secagg import MaskedSumming
from tflite_client.wire.secagg import SecureClient, UnsafeRequestError

DATA = fedavg.from_arrays(**blobs([20] * 8))
DEVICES = dict(zip("abcdefgh", map(DATA.train.examples, range(8)), strict=True))


@pytest.fixture
def opened(monkeypatch):
    """The devices of each sum that the server unmasks."""
    found, total = [], MaskedSumming.total

    async def watched(self):
        found.append("".join(sorted(self._attempt.reporters)))
        return await total(self)

    monkeypatch.setattr(MaskedSumming, "total", watched)
    return found


def serve(folder, work, **server):
    config = fedavg.TrainConfig(rounds=1, secure_aggregation=True)
    server = {"clients_per_round": 4, "min_reports": 3, "round_seconds": 2, **server}
    serve_beside(work, folder / "run", "linear", DATA.spec, config, **server)


def joining(names, folder):
    return lambda url: sites(url, {name: DEVICES[name] for name in names}, folder)


@pytest.mark.parametrize("later", ["d", "efgh"])
def test_a_round_that_is_repeated_takes_the_same_devices_or_wholly_others(
    later, opened, tmp_path, caplog
):
    serve(tmp_path, joining("abcd", tmp_path))
    fedavg.rollback(tmp_path / "run", 0)

    def work(url):
        (first := threading.Thread(target=joining("abc", tmp_path), args=[url])).start()
        wait_for(lambda: "3 clients are left, and 4 are needed" in caplog.text)
        assert opened == ["abcd"]
        joining(later, tmp_path)(url)
        first.join()

    serve(tmp_path, work)
    assert opened == ["abcd", "abcd" if later == "d" else later]


def test_the_operator_can_accept_the_risk_by_name(opened, tmp_path):
    serve(tmp_path, joining("abcd", tmp_path))
    fedavg.rollback(tmp_path / "run", 0)
    serve(tmp_path, joining("abc", tmp_path), repeat_hidden_sums=True)
    assert opened == ["abcd", "abc"]


def test_a_sum_of_two_is_opened_only_if_the_operator_and_both_sites_agree(opened, tmp_path, caplog):
    with pytest.raises(fedavg.FedAvgError, match="read the other's"):
        serve(tmp_path, pytest.fail, clients_per_round=2, min_reports=None)
    serve(tmp_path, joining("ab", tmp_path), clients_per_round=2, min_reports=2)
    assert opened == ["ab"]
    clients = [SecureClient(3), SecureClient()]
    keys = [client.keys() for client in clients]
    shares = [
        client.shares({"index": k, "threshold": 2, "peers": {str(1 - k): keys[1 - k]}})
        for k, client in enumerate(clients)
    ]
    for k, client in enumerate(clients):
        client.masked({str(1 - k): shares[1 - k][str(k)]}, np.zeros(4, np.uint32))
        with contextlib.nullcontext() if k else pytest.raises(UnsafeRequestError):
            client.reveal({"survivors": [0, 1]})
