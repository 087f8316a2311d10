"""Gaussian noise for the server's side of a round, from the system's cryptographic generator."""

import dataclasses
import functools
import os

import numpy as np
import tensorflow as tf

from tff_fedavg.core.graphs import GraphFunction, all_nodes


def standard_normal(count: int) -> np.ndarray:
    """Box and Muller's transform, of 53 fresh bits for each uniform value."""
    bits = np.frombuffer(os.urandom(16 * -(-count // 2)), np.uint64) >> np.uint64(11)
    first, second = bits.reshape(2, -1) * 2.0**-53
    radius, angle = np.sqrt(-2 * np.log1p(-first)), 2 * np.pi * second
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]


@functools.cache
def _callback(dtype: tf.DType) -> tf.Operation:
    """It works in any graph of this process, for as long as its own graph is kept."""

    def draw(shape: np.ndarray) -> np.ndarray:
        return standard_normal(int(shape.prod())).reshape(shape).astype(dtype.as_numpy_dtype)

    with tf.Graph().as_default():
        return tf.numpy_function(draw, [tf.constant([1])], dtype).op


def in_place_of_philox(function: GraphFunction) -> GraphFunction:
    """TensorFlow's own generator is predictable, and seeds a whole process from 32 bits."""
    graph_def = function.graph_def()
    for node in all_nodes(graph_def):
        if node.op == "RandomStandardNormal":
            shape_type = node.attr["T"].type
            template = _callback(tf.as_dtype(node.attr["dtype"].type)).node_def
            node.op = template.op
            node.ClearField("attr")
            for name in ("token", "Tout"):
                node.attr[name].CopyFrom(template.attr[name])
            node.attr["Tin"].list.type.append(shape_type)
    return dataclasses.replace(function, serialized=graph_def.SerializeToString())
