"""A client's randomness, as a function of (seed, round, client) that any language can compute.

docs/bundle.md specifies it and gives test vectors. All arithmetic is unsigned, modulo 2**64.
"""

import numpy as np

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15
_NOISE_STREAM = _MASK  # In the place of an epoch, where no epoch can collide with it.


def fnv1a(text: str) -> int:
    """The 64-bit FNV-1a hash of the text's UTF-8 bytes."""
    value = 0xCBF29CE484222325
    for byte in text.encode("utf-8", "surrogateescape"):
        value = ((value ^ byte) * 0x100000001B3) & _MASK
    return value


def splitmix64(state: int, count: int) -> np.ndarray:
    """The first `count` outputs of the SplitMix64 generator. They are all different."""
    z = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_GOLDEN) + np.uint64(state)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def derive_key(*parts: int) -> int:
    key = 0
    for part in parts:
        key = int(splitmix64(key ^ (int(part) & _MASK), 1)[0])
    return key


def batch_order(seed: int, round_number: int, client_id: str, epoch: int, size: int) -> np.ndarray:
    """The order in which a client visits its examples in one epoch. Epochs count from 0."""
    key = derive_key(seed, round_number, fnv1a(client_id), epoch)
    return np.argsort(splitmix64(key, size)).astype(np.int32)


def noise_key(seed: int, round_number: int, client_id: str) -> int:
    """The 31-bit key from which a client's dropout masks and augmentation follow in one round."""
    return derive_key(seed, round_number, fnv1a(client_id), _NOISE_STREAM) >> 33
