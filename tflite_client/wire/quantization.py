"""A report as integers that add up while hidden, rounded without bias. See docs/protocol.md."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from tflite_client.randomness import upload_noise
from tflite_client.wire import compression, metric_reports

TRAILER = 4 * metric_reports.LIMBS + 1
"""After the values: limbs of n_k, n_k times the loss, how many were cut, and the squares."""


class Total(NamedTuple):
    mean: np.ndarray
    examples: int
    loss: float
    clients: int
    cut: float
    squares: float


@dataclasses.dataclass(frozen=True)
class Grid:
    """A value v, which is n_k times a weight's change, becomes about v * scale + offset."""

    scale: float
    low: int
    high: int
    """Each client's integers lie from `low` to `high`, so that a whole cohort's sum cannot wrap."""
    offset: float = 0.0
    width: int = 32
    """The bits of that sum, and so of each masked value."""
    clip: float | None = None
    """Under differential privacy: the update's largest norm. Clients then weigh the same."""
    rotation_key: int | None = None
    measures: bool = False
    """Whether clients report their squares, from which the next round's scale follows."""
    base: int = 0
    """If set, each integer travels as two digits of this base, which lie within it."""

    def to_json(self) -> dict[str, Any]:
        message = dataclasses.asdict(self)
        return message | {"required": ["base"]} if self.base else message

    def count(self, size: int) -> int:
        return compression.Compression(rotation=self.rotation_key is not None).rotated_count(size)

    def digits(self, size: int) -> int:
        """How many integers stand before the trailer."""
        return self.count(size) * (2 if self.base else 1)

    def num_bytes(self, size: int) -> int:
        return -(-self.digits(size) * self.width // 8) + 4 * TRAILER

    def encode(self, delta: np.ndarray, examples: int, loss: float, key: int) -> np.ndarray:
        """`key` is the client's noise key for the round."""
        if self.rotation_key is not None:
            delta = compression.rotated(delta, self.rotation_key)
        values = delta.astype(np.float64)
        if self.clip:
            values *= self.clip / max(math.sqrt(values @ values), self.clip)
            examples, loss = 1, 0.0
        values *= examples
        exact = values * self.scale + self.offset
        cut = 0 if self.clip else np.count_nonzero((exact < self.low) | (exact > self.high))
        levels = np.floor(exact + upload_noise(key, compression.ROUNDING, len(exact)))
        sums = np.array([examples, examples * loss, cut, values @ values if self.measures else 0])
        most = metric_reports.LARGEST / 2
        whole = np.clip(levels, self.low, self.high).astype(np.int64)
        digits = np.concatenate(np.divmod(whole, self.base)) if self.base else whole
        digits = digits.astype(np.int32).view(np.uint32)
        return np.concatenate([digits, metric_reports.to_limbs(np.clip(sums, -most, most))])

    def decode(self, total: np.ndarray, size: int) -> Total:
        (examples, loss, cut, squares), clients = metric_reports.from_limbs(total[-TRAILER:])
        levels = total[:-TRAILER]
        whole = levels.view(np.int32) if self.width == 32 else levels % np.uint32(2**self.width)
        if self.base:
            quotients, remainders = np.split(whole.astype(np.int64), 2)
            whole = quotients * self.base + remainders
        weight = max(examples, 1)
        mean = ((whole - clients * float(self.offset)) / (self.scale * weight)).astype(np.float32)
        if self.rotation_key is not None:
            mean = compression.unrotated(mean, self.rotation_key)
        return Total(mean[:size], round(examples), loss / weight, clients, cut, squares)

    def pack(self, masked: np.ndarray) -> bytes:
        values, trailer = np.split(masked.astype("<u4"), [-TRAILER])
        if self.width < 32:
            bits = np.unpackbits(values.view(np.uint8).reshape(-1, 4), 1, self.width, "little")
            values = np.packbits(bits, bitorder="little")
        return values.tobytes() + trailer.tobytes()

    def unpack(self, body: bytes, size: int) -> np.ndarray:
        if self.width == 32:
            return np.frombuffer(body, "<u4")
        packed, count = np.frombuffer(body[: -4 * TRAILER], np.uint8), self.count(size)
        bits = np.unpackbits(packed, count=count * self.width, bitorder="little").reshape(count, -1)
        values = np.packbits(np.pad(bits, [(0, 0), (0, 32 - self.width)]), bitorder="little")
        return np.frombuffer(values.tobytes() + body[-4 * TRAILER :], "<u4")
