import numpy as np
import tensorflow as tf

from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.runtimes.sessions import GraphRunner


def test_a_large_constant_stays_out_of_the_graph_and_unchanged():
    values = np.random.default_rng(0).random((2**16, 160), np.float32)
    table, bias = tf.constant(values), tf.constant(values[:2])
    function = GraphFunction.trace(
        lambda ids: [tf.gather(table * 2, ids) + bias], [tf.TensorSpec([2], tf.int32)]
    )
    run, ids = GraphRunner(function), np.array([7, 60_000], np.int32)

    for _ in range(2):
        np.testing.assert_array_equal(run(ids)[0], 2 * values[ids] + values[:2])
    assert run._session.graph_def.ByteSize() < values.nbytes / 100
