"""The server's side of secure aggregation (Bonawitz et al., 2017).

In a large cohort each client masks only with its neighbours on a random ring (Bell et al., 2020).
Clients are named by their tokens here, and by their places on the ring in messages.
"""

import asyncio
import itertools
import math
import secrets
from typing import Any

import numpy as np

from tff_fedavg.aggregation import encodings
from tff_fedavg.coordinator.attempt import (
    AbandonedError,
    Assignment,
    Attempt,
    Message,
    Refusal,
    Sums,
)
from tff_fedavg.coordinator.sums.summing import Report, Summing
from tflite_client.wire import protocol
from tflite_client.wire import secagg_primitives as crypto

KEYS, SHARES, MASKED, REVEAL = range(4)


def reach(clients: int) -> int:
    """How many places to each side a client's neighbours go. Up to 41 clients, that is everyone."""
    return max(20, math.ceil(4 * math.log2(clients)))


class SecureSum:
    """The protocol, for one round."""

    def __init__(self, threshold_share: float) -> None:
        self.stage, self._threshold_share = KEYS, threshold_share
        self.keys: dict[str, Message] = {}
        self._ring: list[str] = []
        self._places: dict[str, int] = {}
        self._shares: dict[int, Message] = {}
        self._survivors: set[int] = set()
        self._revealed: dict[int, dict[int, bytes]] = {}
        self._total: Any = np.uint32(0)
        self._threshold = 0

    def _neighbours(self, place: int) -> set[int]:
        count = len(self._ring)
        return {(place + step) % count for step in range(-reach(count), reach(count) + 1)} - {place}

    def _answered(self, stage: int) -> Any:
        return (self._places.values(), self._shares, self._survivors, self._revealed)[stage]

    def _place(self, token: str, stage: int) -> int:
        """The client's place, if it answered the stage before this one."""
        place = self._places.get(token, -1)
        if place < 0 or (stage > SHARES and place not in self._answered(stage - 1)):
            raise Refusal(410, "late")
        return place

    def all_answered(self) -> bool:
        return len(self._answered(self.stage)) == len(self._answered(self.stage - 1))

    def next_stage(self, quorum: int) -> None:
        if self.stage == KEYS:
            self._ring = secrets.SystemRandom().sample(list(self.keys), len(self.keys))
            self._places = {token: place for place, token in enumerate(self._ring)}
            holders = len(self._neighbours(0)) + 1 if self._ring else 0
            self._threshold = max(math.floor(self._threshold_share * holders) + 1, 2)
        answered, needed = len(self._answered(self.stage)), max(quorum, self._threshold)
        if answered < needed:
            raise AbandonedError(f"{answered} clients are left, and {needed} are needed")
        if self.stage == MASKED and not self._is_connected():
            raise AbandonedError("dropouts split the ring, so a part's sum could be read")
        self.stage += 1

    def _is_connected(self) -> bool:
        places, count = sorted(self._survivors), len(self._ring)
        gaps = np.diff([*places, places[0] + count])
        return int((gaps > reach(count)).sum()) <= 1

    def put(self, name: str, token: str, message: Message, limit: int) -> None:
        """Takes a client's message. Sending the same one again does no harm."""
        try:
            if name == "keys":
                keys = {kind: message[kind] for kind in ("channel_key", "mask_key")}
                for text in keys.values():
                    crypto.parse_public(text)
                self._store(self.keys, token, keys, self.stage == KEYS and len(self.keys) < limit)
            elif name == "shares":
                place = self._place(token, SHARES)
                self._decoded(message, self._neighbours(place), crypto.SEALED_BYTES)
                self._store(self._shares, place, message, self.stage == SHARES)
            else:
                place = self._place(token, REVEAL)
                owners = self._neighbours(place) & self._shares.keys() | {place}
                shares = self._decoded(message, owners, crypto.SHARE_BYTES)
                self._store(self._revealed, place, shares, self.stage == REVEAL)
        except Refusal:
            raise
        except Exception as error:  # Key parsers raise many kinds.
            raise Refusal(400, "malformed") from error

    @staticmethod
    def _decoded(message: Message, places: set[int], size: int) -> dict[int, bytes]:
        if message.keys() != set(map(str, places)):
            raise ValueError("expected one share for each neighbour")
        return {place: crypto.from_hex(message[str(place)], size) for place in places}

    @staticmethod
    def _store(answers: dict, key: Any, value: Any, is_open: bool) -> None:
        if key not in answers and not is_open:
            raise Refusal(410, "late")
        if answers.setdefault(key, value) != value:
            raise Refusal(409, "changed")

    def get(self, name: str, token: str) -> Message | None:
        """What the client needs for a stage, or None until that stage opens."""
        stage = {"roster": SHARES, "inbox": MASKED, "survivors": REVEAL}[name]
        if self.stage < stage:
            return None
        place = self._place(token, stage)
        near = self._neighbours(place)
        if stage == SHARES:
            peers = {str(other): self.keys[self._ring[other]] for other in near}
            return {"index": place, "threshold": self._threshold, "peers": peers}
        if stage == MASKED:
            return {
                str(other): self._shares[other][str(place)] for other in near & self._shares.keys()
            }
        return {"survivors": sorted(near & self._survivors | {place})}

    def awaits_masked(self, token: str) -> bool:
        return self.stage == MASKED and self._places.get(token) in self._shares

    def add_masked(self, token: str, values: np.ndarray) -> None:
        self._total += values
        self._survivors.add(self._places[token])

    def _secret(self, owner: int) -> int:
        holders = sorted((self._neighbours(owner) | {owner}) & self._revealed.keys())
        if len(holders) < self._threshold:
            raise AbandonedError(
                f"{len(holders)} shares of a secret came, and the threshold is {self._threshold}"
            )
        chosen = itertools.islice(holders, self._threshold)
        return crypto.combine({holder: self._revealed[holder][owner] for holder in chosen})

    def unmask(self) -> np.ndarray:
        """The survivors' sum, less their own masks and those shared with clients that dropped."""
        total, size = self._total.copy(), len(self._total)
        try:
            for owner in self._shares:
                if owner in self._survivors:
                    total -= crypto.mask(self._secret(owner).to_bytes(32, "big"), size)
                elif peers := self._neighbours(owner) & self._survivors:
                    key = crypto.private_key(self._secret(owner))
                    for peer in peers:
                        seed = crypto.agree(key, self.keys[self._ring[peer]]["mask_key"], "mask")
                        undo = np.subtract if peer < owner else np.add
                        undo(total, crypto.mask(seed, size), out=total)
        except (OverflowError, ValueError) as error:
            raise AbandonedError("a client sent false shares") from error
        return total


class MaskedSumming(Summing):
    hidden = "masked"

    @property
    def capabilities(self) -> set[str]:
        return {protocol.SECURE_AGGREGATION, protocol.GRID}

    def open(self, attempt: Attempt) -> None:
        super().open(attempt)
        self._sum = SecureSum(self._config.secure_threshold)

    def task_keys(self) -> Message:
        return {"secure": {"limit": 0, "scale": 0}}  # Protocol 1 has these keys. The grid decides.

    def awaits(self, assignment: Assignment) -> bool:
        return self._sum.awaits_masked(assignment.token)

    def report_sizes(self, sums: Sums | None) -> range:
        size = self._grid.num_bytes(self._size) if self._grid else 4 * self._integers
        return range(size, size + 1)

    def add(self, assignment: Assignment, report: Report) -> None:
        body, grid = report.body.read(), self._grid
        values = grid.unpack(body, self._size) if grid else np.frombuffer(body, "<u4")
        self._sum.add_masked(assignment.token, values)

    def put(self, stage: str, assignment: Assignment, message: Message) -> None:
        self._sum.put(stage, assignment.token, message, self._attempt.goal)

    def get(self, stage: str, assignment: Assignment) -> Message | None:
        message = self._sum.get(stage, assignment.token)
        if message and stage == "roster" and self._grid:
            return message | {"grid": self._grid.to_json()}
        return message

    async def collect(self, adding: asyncio.Lock) -> None:
        attempt, secure, config = self._attempt, self._sum, self._config
        await attempt.until(lambda: len(secure.keys) >= attempt.goal, config.round_seconds)
        attempt.admitting = False
        for stage in (KEYS, SHARES, MASKED):
            async with adding:
                if stage == KEYS:
                    self._agree_on_grid()
                secure.next_stage(attempt.quorum)
                if stage == MASKED:
                    attempt.note_opening()
            attempt.notify()
            await attempt.until(secure.all_answered, config.secure_stage_seconds)

    def _agree_on_grid(self) -> None:
        """Masks cancel only if all send alike, so the least able client sets the round's."""
        members = (one for one in self._attempt.assignments.values() if one.token in self._sum.keys)
        if self._grid and not all(protocol.WIDE_GRID in one.capabilities for one in members):
            self._grid = self.grid(encodings.NARROW_RANGE)

    async def total(self) -> np.ndarray:
        return await asyncio.to_thread(self._sum.unmask)
