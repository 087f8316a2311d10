"""Turns a model's random operations into `noise.uniform`, in the thread that traces it."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_random_ops, gen_stateless_random_ops_v2

from tff_fedavg.core import graphs, keras_versions
from tff_fedavg.core.internals.patching import in_this_thread
from tff_fedavg.core.noise import Noise, uniform

_FIRST_SEED_SITE = 2**24
Draw = Callable[..., tf.Tensor]


class _Draws:
    """Each call is a site of its own, numbered in the order of the trace."""

    def __init__(self, noise: Noise) -> None:
        self._noise, self._sites = noise, itertools.count()
        self._seeds: set[tf.Operation] = set()

    def uniform(self, shape: tf.Tensor, dtype: tf.DType = tf.float32, **_: Any) -> tf.Tensor:
        return tf.cast(uniform(self._noise, next(self._sites), shape), dtype)

    def integers(
        self, shape: tf.Tensor, minval: tf.Tensor, maxval: tf.Tensor, **_: Any
    ) -> tf.Tensor:
        offset = tf.cast(self.uniform(shape) * tf.cast(maxval - minval, tf.float32), minval.dtype)
        return tf.minimum(minval + offset, maxval - 1)

    def normal(self, shape: tf.Tensor, dtype: tf.DType, **_: Any) -> tf.Tensor:
        radius = tf.sqrt(-2 * tf.math.log(self.uniform(shape)))  # Box and Muller's transform.
        return tf.cast(radius * tf.cos(2 * math.pi * self.uniform(shape)), dtype)

    def next_seed(self, _: Any, generator: Any, *__: Any, **___: Any) -> tf.Tensor:
        """For Keras 3's generators. Distributions that are not replaced still draw afresh."""
        (pair,) = tf.unstack(uniform(self._noise, _FIRST_SEED_SITE + len(self._seeds), [1, 2]), 1)
        seed = tf.cast(pair * 2**23, generator.state.dtype)
        self._seeds.add(seed.op)
        return seed

    def if_from_a_generator(self, draw: Draw) -> Draw:
        """A stateless operation with a seed of the model's own is meant to repeat itself."""

        def replacement(original: Draw, shape: tf.Tensor, key: tf.Tensor, **more: Any) -> tf.Tensor:
            if tf.executing_eagerly() or self._seeds.isdisjoint(graphs.ancestors([key])):
                return original(shape, key=key, **more)
            return draw(shape, **more)

        return replacement


def _always(draw: Draw) -> Draw:
    return lambda _, *arguments, **keywords: draw(*arguments, **keywords)


@contextlib.contextmanager
def hashed_random_ops(noise: Noise) -> Iterator[None]:
    """Makes the uniform and normal draws of `tf.random` and `keras.random` follow `noise`."""
    draws, keras = _Draws(noise), keras_versions.keras_3()
    with (
        in_this_thread(
            gen_random_ops,
            random_uniform=_always(draws.uniform),
            random_uniform_int=_always(draws.integers),
            random_standard_normal=_always(draws.normal),
        ),
        in_this_thread(
            gen_stateless_random_ops_v2,
            stateless_random_uniform_v2=draws.if_from_a_generator(draws.uniform),
            stateless_random_uniform_int_v2=draws.if_from_a_generator(draws.integers),
            stateless_random_normal_v2=draws.if_from_a_generator(draws.normal),
        ),
        in_this_thread(keras.random.SeedGenerator, next=draws.next_seed),
    ):
        yield
