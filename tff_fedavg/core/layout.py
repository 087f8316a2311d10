"""The weights that training moves as one flat float32 vector, in `get_weights()` order."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tff_fedavg.core import aligned


class WeightLayout:
    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self.names: list[str] = [
            getattr(variable, "path", variable.name).removesuffix(":0") for variable in variables
        ]
        self.shapes: list[tuple[int, ...]] = [tuple(variable.shape) for variable in variables]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self._starts = list(itertools.accumulate(self.sizes, initial=0))
        self.size = self._starts[-1]
        self._dtypes = [tf.as_dtype(variable.dtype).as_numpy_dtype for variable in variables]

    def parts(self, flat: np.ndarray) -> list[np.ndarray]:
        """A view of each weight."""
        pieces = np.split(flat, self._starts[1:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def flatten(self, arrays: Iterable[np.ndarray]) -> np.ndarray:
        flat = aligned.zeros(self.size)
        for part, array in zip(self.parts(flat), arrays, strict=True):
            part[...] = array
        return flat

    def unflatten(self, flat: np.ndarray) -> Iterator[np.ndarray]:
        """Copies in the weights' own types, made one at a time."""
        return map(np.array, self.parts(flat), self._dtypes)

    def split(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """`parts`, in a graph."""
        parts = tf.split(flat, self.sizes)
        return [tf.reshape(part, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def slices(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """`split`, for a device, whose runtime then needs room for only one weight at a time."""
        places = zip(self._starts, self.sizes, self.shapes, strict=False)
        return [tf.reshape(tf.slice(flat, [at], [size]), shape) for at, size, shape in places]

    def places(self, indices: Iterable[int]) -> tf.Tensor:
        """Where these weights lie in the vector, as a column."""
        ranges = [tf.range(*self._starts[index : index + 2]) for index in sorted(indices)]
        return tf.concat(ranges, 0)[:, None]

    def join(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """`flatten`, in a graph."""
        return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)

    def join_some(self, indices: Sequence[int], tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """`join`, with zeros for the other weights. They are padding, which takes no file space."""
        starts, end, parts = self._starts, 0, []
        for index, tensor in zip(indices, tensors, strict=True):
            after = self.size - starts[index + 1] if index == indices[-1] else 0
            gaps, flat = (starts[index] - end, after), tf.reshape(tensor, [-1])
            parts.append(tf.pad(flat, [gaps]) if any(gaps) else flat)
            end = starts[index + 1]
        return tf.concat(parts, 0)
