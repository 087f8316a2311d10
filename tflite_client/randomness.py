"""A client's randomness, as a function of (seed, round, client) that any language can compute.

docs/bundle.md specifies it and gives test vectors. All arithmetic is unsigned, modulo 2**64.
"""

import numpy as np

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15
_MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
_NOISE_STREAM = _MASK  # In the place of an epoch, where no epoch can collide with it.


def fnv1a(text: str) -> int:
    """The 64-bit FNV-1a hash of the text's UTF-8 bytes."""
    value = 0xCBF29CE484222325
    for byte in text.encode("utf-8", "surrogateescape"):
        value = ((value ^ byte) * 0x100000001B3) & _MASK
    return value


def splitmix64(state: int, count: int) -> np.ndarray:
    """The first `count` outputs of the SplitMix64 generator. They are all different."""
    return draws(np.uint64(state), np.arange(count))


def draws(states: np.ndarray | np.uint64, places: np.ndarray) -> np.ndarray:
    z = (places + 1).astype(np.uint64) * np.uint64(_GOLDEN) + states
    for shift, factor in _MIXING:
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    return z ^ (z >> np.uint64(31))


def derive_key(*parts: int) -> int:
    """Each part takes SplitMix64's first output, here in Python's integers, which are faster."""
    key = 0
    for part in parts:
        key = ((key ^ int(part)) + _GOLDEN) & _MASK
        for shift, factor in _MIXING:
            key = (key ^ (key >> shift)) * factor & _MASK
        key ^= key >> 31
    return key


def batch_order(seed: int, round_number: int, client_id: str, epoch: int, size: int) -> np.ndarray:
    """The order in which a client visits its examples in one epoch. Epochs count from 0."""
    key = derive_key(seed, round_number, fnv1a(client_id), epoch)
    return np.argsort(splitmix64(key, size)).astype(np.int32)


def noise_key(seed: int, round_number: int, client_id: str) -> int:
    """The 31-bit key from which a client's dropout masks and augmentation follow in one round."""
    return derive_key(seed, round_number, fnv1a(client_id), _NOISE_STREAM) >> 33


def epoch_keys(seed: int, round_number: int, names: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    """The keys of many batch orders. `names` are the clients' `fnv1a`."""
    first = np.zeros(1, np.int64)
    own = draws(np.uint64(derive_key(seed, round_number)) ^ names, first)
    return draws(own ^ epochs.astype(np.uint64), first)


def noise_keys(seed: int, round_number: int, names: np.ndarray) -> np.ndarray:
    keys = epoch_keys(seed, round_number, names, np.array([_NOISE_STREAM], np.uint64))
    return (keys >> np.uint64(33)).astype(np.int32)


UPLOAD_STEP = 2**31 - 2
"""The step whose noise drives compression. No training step has this number."""


def _mix32(value: np.ndarray) -> np.ndarray:
    value = (value ^ (value >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    value = (value ^ (value >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return value ^ (value >> np.uint32(16))


def upload_noise(key: int, stream: int, count: int) -> np.ndarray:
    """float32 values in (0, 1), by the hash that exported models use for dropout."""
    state = _mix32(np.array([key], np.uint32))
    for part in ([UPLOAD_STEP], [stream], [0], np.arange(count)):
        state = _mix32(state ^ (np.asarray(part, np.uint32) + np.uint32(1)) * np.uint32(0x9E3779B9))
    return ((state >> np.uint32(9)).astype(np.float32) + np.float32(0.5)) * np.float32(2.0**-23)


def epochs_for(steps: int, batch_size: int | None, examples: int) -> int:
    """How many epochs begin within so many steps."""
    return -(-steps // max(-(-examples // (batch_size or max(examples, 1))), 1))
