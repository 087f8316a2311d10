"""Arrays that TensorFlow reads without a copy, since they begin at a multiple of 64 bytes."""

import numpy as np
from numpy.typing import DTypeLike


def zeros(size: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    count = size * np.dtype(dtype).itemsize
    spare = np.zeros(count + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:count].view(dtype)


def zeros_like(value: np.ndarray) -> np.ndarray:
    return zeros(value.size, value.dtype).reshape(value.shape)


def copy(value: np.ndarray) -> np.ndarray:
    own = zeros_like(value)
    own[...] = value
    return own
