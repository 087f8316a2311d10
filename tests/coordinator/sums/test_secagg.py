"""Secure aggregation's two sides, with real cryptography, passing messages in memory."""

import itertools

import numpy as np
import pytest
import scipy.stats

from tff_fedavg.coordinator.attempt import Refusal
from tff_fedavg.coordinator.sums import secagg
from tff_fedavg.coordinator.sums.secagg import SecureSum
from tff_fedavg.coordinator.sums.summing import AbandonedError
from tflite_client.wire import secagg_primitives as crypto
from tflite_client.wire.quantization import Grid
from tflite_client.wire.secagg import SecureClient, UnsafeRequestError


class Round:
    def __init__(self, count, threshold=0.5, size=50):
        self.random, form = np.random.default_rng(0), Grid(2**10, -(2**20), 2**20)
        self.server = SecureSum(threshold)
        self.clients = {str(name): SecureClient() for name in range(count)}
        self.values = {
            name: form.encode(self.random.normal(0, 0.1, size), int(name) + 1, 0.5, 0)
            for name in self.clients
        }
        self.received, self.revealed = {}, {}

    def answer(self, name, client):
        server, stage = self.server, self.server.stage
        if stage == secagg.KEYS:
            server.put("keys", name, client.keys(), 10**6)
        elif stage == secagg.SHARES:
            server.put("shares", name, client.shares(server.get("roster", name)), 0)
        elif stage == secagg.MASKED:
            self.received[name] = client.masked(server.get("inbox", name), self.values[name])
            server.add_masked(name, self.received[name])
        else:
            self.revealed[name] = client.reveal(server.get("survivors", name))
            server.put("reveal", name, self.revealed[name], 0)

    def play(self, *dropouts):
        for stage, share in enumerate(dropouts):
            for name in self.random.permutation(list(self.clients))[
                : round(share * len(self.clients))
            ]:
                del self.clients[name]
            for name, client in self.clients.items():
                self.answer(name, client)
            if stage < secagg.REVEAL:
                self.server.next_stage(quorum=2)
        return self


@pytest.mark.parametrize(
    ("count", "threshold", "dropouts"),
    [
        *((20, 0.5, tuple(0.3 * row)) for row in np.eye(4)),
        (30, 0.3, (0.3, 0.3, 0.3, 0.3)),
        (120, 0.15, (0.3, 0.3, 0.3, 0.3)),
    ],
)
def test_the_sum_is_exactly_the_survivors(count, threshold, dropouts):
    played = Round(count, threshold).play(*dropouts)
    plain = np.sum([played.values[name].view(np.int32) for name in played.received], 0, np.int64)
    assert played.server.unmask().view(np.int32).tolist() == plain.tolist()
    total = Grid(1, 0, 0).decode(played.server.unmask(), 50)
    assert total.clients == len(played.received)
    assert total.examples == sum(int(name) + 1 for name in played.received)
    if count == 120:
        assert len(played.server.get("roster", next(iter(played.clients)))["peers"]) < 60


def test_what_the_server_receives_looks_uniform_even_without_the_self_mask():
    played = Round(4, size=50_000).play(0, 0, 0, 0)
    name, masked = next(iter(played.received.items()))
    seed = played.server._secret(played.server.get("roster", name)["index"]).to_bytes(32, "big")

    def p_value(values):
        return scipy.stats.chisquare(np.bincount(values.view(np.uint8), minlength=256)).pvalue

    assert p_value(played.values[name]) < 1e-9
    for seen in (masked, masked - crypto.mask(seed, len(masked))):
        assert p_value(seen) > 1e-6
        assert (
            abs(np.corrcoef(seen.view(np.int32), played.values[name].view(np.int32))[0, 1]) < 0.025
        )


@pytest.mark.parametrize("dropouts", [(0, 0.5), (0, 0, 0.5), (0, 0, 0, 0.5)])
def test_below_the_threshold_the_round_is_abandoned(dropouts):
    with pytest.raises(AbandonedError, match="6"):
        Round(10).play(*dropouts).server.unmask()


def test_a_client_never_reveals_both_secrets_of_a_peer():
    played = Round(5).play(0, 0, 0)
    (name, client), (_, other), *_ = played.clients.items()
    own = played.server.get("roster", name)["index"]
    without_one = [place for place in range(5) if place != (own + 1) % 5]
    assert {len(share) for share in client.reveal({"survivors": without_one}).values()} == {66}
    with pytest.raises(UnsafeRequestError):
        client.reveal({"survivors": list(range(5))})
    with pytest.raises(UnsafeRequestError, match="too few"):
        other.reveal({"survivors": [other._index]})


def test_forged_messages_are_refused():
    played = Round(3).play(0, 0)
    inbox = played.server.get("inbox", "0")
    swapped = dict(zip(inbox, reversed(inbox.values()), strict=True))
    with pytest.raises(UnsafeRequestError, match="not genuine"):
        played.clients["0"].masked(swapped, played.values["0"])
    with pytest.raises(Refusal, match="malformed"):
        SecureSum(0.5).put("keys", "a", {"channel_key": "00" * 91, "mask_key": 5}, 9)
    for threshold, peer in ((1, "1"), (2, "-1"), (2, "0")):
        client = SecureClient()
        roster = {"index": 0, "threshold": threshold, "peers": {peer: client.keys()}}
        with pytest.raises(UnsafeRequestError):
            client.shares(roster)


def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    assert all(pow(base, crypto.PRIME - 1, crypto.PRIME) == 1 for base in (2, 3, 5, 7))
    shares = crypto.split(2**256 - 1, range(5), 3)
    for count in (2, 3):
        for chosen in itertools.combinations(shares.items(), count):
            assert (crypto.combine(dict(chosen)) == 2**256 - 1) == (count == 3)
