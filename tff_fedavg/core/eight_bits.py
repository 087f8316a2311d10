"""Frozen weights in 8 bits: whole numbers times a scale for each channel.

Only the weights are rounded, and once, before training. All arithmetic stays in float32, so the
simulator and every device compute with the same values, and packing them loses nothing more.
"""

from typing import NamedTuple

import numpy as np

LEAST_SIZE, _TOP = 4096, 127
_SAMPLE, _TOLERANCE = 64, 2e-4


class Packed(NamedTuple):
    whole: np.ndarray
    """int8, in the shape of the values."""
    scales: np.ndarray
    """With the same rank. Only the channels' axis is longer than 1."""

    @property
    def values(self) -> np.ndarray:
        return self.whole * self.scales


def channel_axis(array: np.ndarray) -> int:
    """A depthwise kernel ends in an axis of length 1."""
    return max(axis for axis, length in enumerate(array.shape) if length > 1)


def rounded(array: np.ndarray) -> np.ndarray:
    """Small arrays and biases stay as they are."""
    if array.size < LEAST_SIZE or np.squeeze(array).ndim < 2 or array.dtype != np.float32:
        return array
    others = tuple(set(range(array.ndim)) - {channel_axis(array)})
    # A scale of 16 bits times a whole number of 7 is exact in float32.
    fraction, exponent = np.frexp(np.abs(array).max(others, keepdims=True) / _TOP)
    scales = np.ldexp(np.ceil(fraction * 2**16) / 2**16, exponent).astype(np.float32)
    return np.rint(array / np.where(scales > 0, scales, 1)).astype(np.int8) * scales


def _fit(rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    steps = rows / scales[:, None]
    return np.abs(steps - np.rint(steps)).max(1) < _TOLERANCE


def packed(array: np.ndarray, axis: int) -> Packed | None:
    """If the values are such products, as `rounded` ones are after a converter has rearranged them.

    A channel that is part of a former one may not reach 127, so each largest number is tried.
    """
    rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    largest = np.abs(rows).max(1)
    scales = np.where(largest > 0, 0, 1).astype(np.float32)
    for top in range(_TOP, 0, -1):
        places = np.flatnonzero(scales == 0)
        places = places[_fit(rows[places, :_SAMPLE], largest[places] / top)]
        places = places[_fit(rows[places], largest[places] / top)]
        scales[places] = largest[places] / top
    if not scales.all():
        return None
    scales = scales.reshape([-1 if one == axis else 1 for one in range(array.ndim)])
    return Packed(np.rint(array / scales).astype(np.int8), scales)
