"""Max-pooling's gradient on oneDNN, against TensorFlow's own kernel."""

import numpy as np
import pytest
import tensorflow as tf

from tff_fedavg.core.graphs import GraphFunction, all_nodes
from tff_fedavg.runtimes import onednn
from tff_fedavg.runtimes.sessions import GraphRunner


@pytest.mark.parametrize(
    ("size", "stride", "padding", "moves"),
    [
        (2, 2, "VALID", True),
        (3, 2, "SAME", True),
        ((3, 2), (1, 3), "SAME", True),
        (2, 2, [[0, 0], [1, 0], [1, 1], [0, 0]], False),
    ],
)
def test_ties_and_edges_get_the_same_gradient(size, stride, padding, moves):
    pool = lambda x: tf.nn.max_pool2d(x, size, stride, padding)  # noqa: E731
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 1, (3, 7, 9, 5)).astype(np.float32)
    seed = rng.integers(1, 99, pool(x).shape).astype(np.float32)

    def in_a_loop(x):
        step = lambda n, total: (n + 1, total + tf.gradients(pool(y := x + 0), y, seed)[0])  # noqa: E731
        return tf.while_loop(lambda n, _: n < 2, step, (0, tf.zeros_like(x)))[1:]

    function = GraphFunction.trace(in_a_loop, [tf.TensorSpec(x.shape)])
    operations = {node.op for node in all_nodes(onednn.with_fast_pooling(function.graph_def()))}
    assert ("MaxPoolGrad" not in operations) == moves
    with tf.GradientTape() as tape:
        tape.watch(exact := tf.constant(x, tf.float64))  # oneDNN has no float64 kernels.
        pooled = pool(exact)
    expected = tape.gradient(pooled, exact, tf.constant(seed, tf.float64))
    np.testing.assert_array_equal(GraphRunner(function)(x)[0], 2 * expected)
