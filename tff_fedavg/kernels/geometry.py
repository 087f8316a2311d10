"""The sizes of a convolution in a graph."""

from typing import NamedTuple

import tensorflow as tf


class Geometry(NamedTuple):
    """Of a convolution with stride 1. Each pair is for the height and the width."""

    image: tuple[int, ...]
    taps: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    channels: int
    filters: int

    @classmethod
    def of(cls, convolution: tf.Operation) -> "Geometry | None":
        """None for one that is strided, dilated, grouped or of unknown size."""
        (images, kernel), given = convolution.inputs, convolution.get_attr
        if (
            images.dtype != tf.float32
            or given("data_format") != b"NHWC"
            or given("padding") not in (b"SAME", b"VALID")
            or {*given("strides"), *given("dilations")} != {1}
            or not (images.shape[1:].is_fully_defined() and kernel.shape.is_fully_defined())
            or images.shape[3] != kernel.shape[2]
        ):
            return None
        *taps, channels, filters = kernel.shape
        is_same = given("padding") == b"SAME"
        padding = tuple(((size - 1) // 2, size // 2) if is_same else (0, 0) for size in taps)
        return cls(tuple(images.shape[1:3]), tuple(taps), padding, channels, filters)

    @property
    def output(self) -> tuple[int, ...]:
        axes = zip(self.image, self.padding, self.taps, strict=True)
        return tuple(size + sum(padding) - taps + 1 for size, padding, taps in axes)
