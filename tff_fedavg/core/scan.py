"""A differentiable loop over time, of fixed shapes.

TensorFlow's own gradient of a loop keeps growing lists. Here the backward loop reads the state
that each step began with, and runs that step again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedavg.core import fixed_loop, graphs
from tff_fedavg.core.fixed_loop import Step, Tensors, backwards, loop, specs


def _floats(tensors: Sequence[tf.Tensor]) -> Tensors:
    return [one for one in tensors if one.dtype.is_floating]


def scan(step: Step, carried: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
    """The last carried tensors, which are floats, and the outputs. Time is the first axis."""
    states, given = len(carried), len(carried) + len(inputs)
    traced = graphs.trace(
        lambda *flat: tf.nest.flatten(step(list(flat[:states]), list(flat[states:]))),
        specs(carried, inputs),
    )
    emitted = specs(traced.outputs[states:], [])

    def once(arguments: Tensors) -> Tensors:
        """They end with what the step captured, such as the weights."""
        names = [tensor.name for tensor in traced.inputs]
        return graphs.rebuild(traced.outputs, dict(zip(names, arguments, strict=True)), {})

    @tf.custom_gradient
    def run(*flat: tf.Tensor) -> tuple[Tensors, Callable[..., Any]]:
        first, series, captured = list(flat[:states]), list(flat[states:given]), list(flat[given:])

        def forward(before: Tensors, now: Tensors) -> tuple[Tensors, Tensors]:
            outputs = once([*before, *now, *captured])
            return outputs[:states], [*outputs[states:], *before]

        def backward(totals: Tensors, now: Tensors) -> tuple[Tensors, Tensors]:
            arguments = [tf.identity(one) for one in [*now[:given], *captured]]
            sources, end = _floats(arguments), states + len(_floats(series))
            slopes = tf.gradients(once(arguments), sources, [*totals[:states], *now[given:]])
            slopes = [graphs.dense(slope, one) for slope, one in zip(slopes, sources, strict=True)]
            sums = [a + b for a, b in zip(totals[states:], slopes[end:], strict=True)]
            return [*slopes[:states], *sums], slopes[states:end]

        def gradients(*seeds: tf.Tensor) -> list[tf.Tensor | None]:
            dense = [graphs.dense(seed, one) for seed, one in zip(seeds, results, strict=True)]
            empty = [fixed_loop.zeros(c.shape, c.dtype, series[0]) for c in _floats(captured)]
            read = [backwards(one) for one in [*written[len(emitted) :], *series, *dense[states:]]]
            totals, by_time = loop(
                backward, [*dense[:states], *empty], read, specs([], _floats(series))
            )
            slopes = iter([*totals[:states], *map(backwards, by_time), *totals[states:]])
            return [next(slopes) if one.dtype.is_floating else None for one in flat]

        last, written = loop(forward, first, series, [*emitted, *specs(first, [])])
        results = [*last, *written[: len(emitted)]]
        return results, gradients

    results = run(*carried, *inputs, *traced.captured_inputs)
    return results[:states], results[states:]
