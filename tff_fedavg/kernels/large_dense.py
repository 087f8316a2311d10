"""A dense layer whose kernel is larger than the cache, so that each pass over it counts."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

LARGE_GRADIENT = "large_kernel_gradient"
"""With the layer's width, the scope of a gradient that is best added to its kernel in place."""
LARGE_KERNEL = 500_000  # Twice what a core's own cache holds.


class Steps(NamedTuple):
    """A change in a kernel, as the factors of rowsᵀ·errors."""

    rows: tf.Tensor
    errors: tf.Tensor

    def product(self) -> tf.Tensor:
        return tf.matmul(tf.transpose(self.rows), self.errors, name="kernel")


def is_large(operation: tf.Operation) -> bool:
    rows, kernel = operation.inputs
    is_plain = not (operation.get_attr("transpose_a") or operation.get_attr("transpose_b"))
    size = kernel.shape.num_elements() or 0
    return is_plain and rows.dtype == tf.float32 and size >= LARGE_KERNEL


def scope(kernel: tf.Tensor) -> tf.name_scope:
    return tf.name_scope(f"{LARGE_GRADIENT}_{kernel.shape[1]}")


def product(
    rows: tf.Tensor,
    kernel: tf.Tensor,
    pending: Steps | None = None,
    note: Callable[[Steps, tf.Tensor], None] = lambda steps, gradient: None,
) -> tf.Tensor:
    """rows·(kernel + pending). `note` is given the kernel's gradient, and its factors."""

    @tf.custom_gradient
    def multiply(rows: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradients(errors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            steps = Steps(rows, errors := tf.convert_to_tensor(errors))
            with scope(kernel):
                # Faster here than MatMul.
                d_rows = tf.raw_ops.BatchMatMulV2(x=errors, y=kernel, adj_y=True, name="rows")
                note(steps, d_kernel := steps.product())
            if pending:
                d_rows += tf.matmul(errors, pending.errors, transpose_b=True) @ pending.rows
            return d_rows, d_kernel

        result = tf.matmul(rows, kernel)
        if pending:
            result += tf.matmul(rows, pending.rows, transpose_b=True) @ pending.errors
        return result, gradients

    return multiply(rows, kernel)
