"""An update as the bytes that are uploaded, after Konečný et al. (2016). See docs/protocol.md.

Rotation, subsampling and stochastic quantisation each keep the update's expected value.
"""

import dataclasses
import functools

import numpy as np

from tflite_client.randomness import upload_noise

BLOCK = 1024
SIGNS, CHOICES, ROUNDING = range(3)
"""The streams of noise."""
HADAMARD_32 = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 5)


def _hadamard(values: np.ndarray) -> np.ndarray:
    """The orthonormal transform of each block. It is its own inverse."""
    return (HADAMARD_32 @ values.reshape(-1, 32, 32) @ HADAMARD_32).ravel() / np.float32(32)


def _rows(values: np.ndarray, width: int, mode: str = "constant") -> np.ndarray:
    return np.pad(values, (0, -len(values) % width), mode).reshape(-1, width)  # type: ignore[call-overload]


def _signs(count: int, key: int) -> np.ndarray:
    return np.where(upload_noise(key, SIGNS, count) < 0.5, np.float32(-1), np.float32(1))


def rotated(values: np.ndarray, key: int) -> np.ndarray:
    """Padded to whole blocks."""
    padded = _rows(np.asarray(values, np.float32), BLOCK).ravel()
    return _hadamard(padded * _signs(len(padded), key))


def unrotated(values: np.ndarray, key: int) -> np.ndarray:
    return _hadamard(values) * _signs(len(values), key)


@dataclasses.dataclass(frozen=True)
class Compression:
    """The default sends plain little-endian float32."""

    bits: int | None = None
    subsampling: int = 1
    """One value in this many is sent."""
    rotation: bool = False

    def rotated_count(self, size: int) -> int:
        return size + -size % BLOCK if self.rotation else size

    def kept_count(self, size: int) -> int:
        return -(-self.rotated_count(size) // self.subsampling)

    def num_bytes(self, size: int) -> int:
        count = self.kept_count(size)
        return 8 * -(-count // BLOCK) + -(-count * self.bits // 8) if self.bits else 4 * count

    def _places(self, size: int, key: int) -> np.ndarray:
        count = self.kept_count(size)
        offsets = upload_noise(key, CHOICES, count) * np.float32(self.subsampling)
        return np.arange(count) * self.subsampling + offsets.astype(np.int64)

    def encode(self, delta: np.ndarray, key: int) -> bytes:
        """`key` is the client's noise key for the round, which the server knows too."""
        values = np.asarray(delta, np.float32)
        if self.rotation:
            values = rotated(values, key)
        if self.subsampling > 1:
            values = _rows(values, self.subsampling).ravel()[self._places(len(delta), key)]
        if not self.bits:
            return values.astype("<f4", copy=False).tobytes()
        blocks, top = _rows(values, BLOCK, "edge"), np.float32(2**self.bits - 1)
        low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
        exact = (blocks - low) / np.where(high > low, high - low, np.float32(1)) * top
        levels = exact.ravel()[: len(values)] + upload_noise(key, ROUNDING, len(values))
        codes = np.minimum(levels, top).astype(np.uint8)
        digits = np.unpackbits(codes[:, None], axis=1, count=self.bits, bitorder="little")
        ranges = np.hstack([low, high]).astype("<f4")
        return ranges.tobytes() + np.packbits(digits, bitorder="little").tobytes()

    def decode(self, body: bytes, size: int, key: int) -> np.ndarray:
        """`body` must have `num_bytes(size)` bytes. The result may hold NaN or infinity."""
        count = self.kept_count(size)
        with np.errstate(all="ignore"):
            values = self._levels(body, count) if self.bits else np.frombuffer(body, "<f4")
            if self.subsampling > 1:
                spread = np.zeros(count * self.subsampling, np.float32)
                spread[self._places(size, key)] = values * np.float32(self.subsampling)
                values = spread[: self.rotated_count(size)]
            if self.rotation:
                values = unrotated(values, key)
        return values[:size]

    def _levels(self, body: bytes, count: int) -> np.ndarray:
        bits = self.bits or 0
        ranges = np.frombuffer(body, "<f4", 2 * -(-count // BLOCK)).reshape(-1, 2)
        packed = np.frombuffer(body, np.uint8, offset=ranges.nbytes)
        digits = np.unpackbits(packed, count=count * bits, bitorder="little").reshape(count, bits)
        codes = _rows(np.packbits(digits, axis=1, bitorder="little").ravel(), BLOCK)
        low, high = ranges[:, :1], ranges[:, 1:]
        return (low + codes * ((high - low) / np.float32(2**bits - 1))).ravel()[:count]
