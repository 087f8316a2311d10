"""The weights that training moves as one flat float32 vector, in `get_weights()` order."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf


class WeightLayout:
    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self.names: list[str] = [
            getattr(variable, "path", variable.name).removesuffix(":0") for variable in variables
        ]
        self.shapes: list[tuple[int, ...]] = [tuple(variable.shape) for variable in variables]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.size = sum(self.sizes)
        self._dtypes = [tf.as_dtype(variable.dtype).as_numpy_dtype for variable in variables]

    def flatten(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.asarray(array, np.float32).ravel() for array in arrays])

    def unflatten(self, flat: np.ndarray) -> list[np.ndarray]:
        parts = np.split(flat, np.cumsum(self.sizes)[:-1])
        return [
            part.reshape(shape).astype(dtype)
            for part, shape, dtype in zip(parts, self.shapes, self._dtypes, strict=True)
        ]

    def split(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """`unflatten`, in a graph."""
        parts = tf.split(flat, self.sizes)
        return [tf.reshape(part, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def join(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """`flatten`, in a graph."""
        return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)

    def join_some(self, indices: Sequence[int], tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """`join`, with zeros for the other weights. They are padding, which takes no file space."""
        starts, end, parts = np.cumsum([0, *self.sizes]).tolist(), 0, []
        for index, tensor in zip(indices, tensors, strict=True):
            after = self.size - starts[index + 1] if index == indices[-1] else 0
            gaps, flat = (starts[index] - end, after), tf.reshape(tensor, [-1])
            parts.append(tf.pad(flat, [gaps]) if any(gaps) else flat)
            end = starts[index + 1]
        return tf.concat(parts, 0)
