"""A client's side of Bonawitz et al. (2017), "Practical Secure Aggregation", for one round.

Messages are the JSON objects of docs/protocol.md. Call the four methods once each, in order.
"""

import dataclasses
import secrets
import time
from typing import Any

import numpy as np

from tflite_client.audit import Entry
from tflite_client.errors import FedAvgError, LeftOutError
from tflite_client.wire import protocol
from tflite_client.wire import secagg_primitives as crypto
from tflite_client.wire.sending import Encode, HiddenSender

Message = dict[str, Any]


class UnsafeRequestError(FedAvgError):
    """Going on could reveal this client's update, or a peer's."""


class SecureClient:
    def __init__(self, least_survivors: int = 2) -> None:
        self._least_survivors = least_survivors
        self._channel_key, self._mask_key = crypto.private_key(), crypto.private_key()
        self._seed = secrets.token_bytes(32)
        self._stage = 0
        self._index = self._threshold = 0
        self._peers: dict[int, Message] = {}
        self._held: dict[int, bytes] = {}
        """For each client: our share of its mask key, then our share of its seed."""

    def _enter(self, stage: int) -> None:
        if self._stage != stage - 1:
            raise UnsafeRequestError("Each stage of secure aggregation runs once, in order.")
        self._stage = stage

    def _channel(self, peer: int) -> bytes:
        return crypto.agree(self._channel_key, self._peers[peer]["channel_key"], "shares")

    def keys(self) -> Message:
        self._enter(1)
        return {
            "channel_key": crypto.public_text(self._channel_key),
            "mask_key": crypto.public_text(self._mask_key),
        }

    def shares(self, roster: Message) -> Message:
        self._enter(2)
        self._index, self._threshold = roster["index"], roster["threshold"]
        self._peers = {int(index): keys for index, keys in roster["peers"].items()}
        holders = [self._index, *self._peers]
        # A holder of -1 would get the polynomial at 0, which is the secret.
        distinct = len(set(holders)) == len(holders) and min(holders) >= 0 and max(holders) < 2**31
        if not (distinct and 2 <= self._threshold <= len(holders)):
            raise UnsafeRequestError("The server's roster has a bad threshold or bad indices.")
        key_shares, seed_shares = (
            crypto.split(secret, holders, self._threshold)
            for secret in (
                self._mask_key.private_numbers().private_value,
                int.from_bytes(self._seed, "big"),
            )
        )
        both = {holder: key_shares[holder] + seed_shares[holder] for holder in holders}
        self._held = {self._index: both[self._index]}
        return {
            str(peer): crypto.seal(self._channel(peer), self._index, peer, both[peer]).hex()
            for peer in self._peers
        }

    def masked(self, inbox: Message, values: np.ndarray) -> np.ndarray:
        """Adds our own mask, and one for each peer whose shares arrived."""
        self._enter(3)
        result = values + crypto.mask(self._seed, len(values))
        for name, sealed in inbox.items():
            peer = int(name)
            if peer in self._held:
                raise UnsafeRequestError("The server sent a peer's shares twice.")
            try:
                content = crypto.from_hex(sealed, crypto.SEALED_BYTES)
                self._held[peer] = crypto.unseal(self._channel(peer), peer, self._index, content)
            except Exception as error:
                raise UnsafeRequestError(f"The shares of peer {peer} are not genuine.") from error
            seed = crypto.agree(self._mask_key, self._peers[peer]["mask_key"], "mask")
            operation = np.add if self._index < peer else np.subtract
            operation(result, crypto.mask(seed, len(values)), out=result)
        if len(self._held) < self._threshold:
            raise UnsafeRequestError("Too few peers are left to hide this client's update.")
        return result

    def reveal(self, request: Message) -> Message:
        """A share of each survivor's seed and of each other peer's key, so never both."""
        self._enter(4)
        survivors = set(request["survivors"]) & self._held.keys()
        least = max(self._threshold, self._least_survivors)
        if self._index not in survivors or len(survivors) < least:
            raise UnsafeRequestError("The server names too few survivors, or leaves this one out.")
        size = crypto.SHARE_BYTES
        return {
            str(owner): (both[size:] if owner in survivors else both[:size]).hex()
            for owner, both in self._held.items()
        }


@dataclasses.dataclass
class MaskedSender(HiddenSender):
    least_survivors: int
    hidden = "masked"

    def _wait_for(self, name: str, *known: str) -> Any:
        while (response := self.call("GET", f"secure/{name}")).status == 202:
            time.sleep(0.05)  # The server has held the request for seconds already.
        protocol.check_required(message := response.json(), known, protocol.SERVER)
        return message

    def _send(self, encode: Encode, entry: Entry) -> None:
        client, call = SecureClient(self.least_survivors), self.call
        try:
            call("PUT", "secure/keys", client.keys())
            roster = self._wait_for("roster", "index", "threshold", "peers", "grid")
            call("PUT", "secure/shares", client.shares(roster), entry=Entry("secure/shares"))
            masked = client.masked(self._wait_for("inbox"), encode(grid := self._grid_in(roster)))
            body = grid.pack(masked) if grid else masked.astype("<u4").tobytes()
            call("PUT", "report", body, entry=entry)
            shares = client.reveal(self._wait_for("survivors", "survivors"))
            call("PUT", "secure/reveal", shares, entry=Entry("secure/reveal"))
        except UnsafeRequestError as error:
            raise LeftOutError(str(error).rstrip(".")) from error
