"""Puts operations on oneDNN's kernels where TensorFlow would not."""

import re
from typing import Any

import tensorflow as tf

from tff_fedavg.core.internals.tensorflow import uses_onednn
from tff_fedavg.kernels.large_dense import LARGE_GRADIENT
from tflite_client.environment import IS_LINUX_ON_X86


def _move_to_onednn(node: tf.compat.v1.NodeDef, operation: str) -> None:
    node.op = f"_MklNative{operation}"
    node.attr["_kernel"].s = b"MklNameChangeOp"
    node.attr.pop("_output_shapes", None)


def _readers(function: Any, name: str) -> list[tf.compat.v1.NodeDef]:
    return [node for node in function.node_def for one in node.input if one.startswith(f"{name}:")]


def _is_supported(pool: tf.compat.v1.NodeDef) -> bool:
    def spares_batch_and_channels(name: str) -> bool:
        return bool(pool.attr[name].list.i[0] == pool.attr[name].list.i[3] == 1)

    return (
        pool.op == "MaxPool"
        and ("T" not in pool.attr or pool.attr["T"].type == tf.float32.as_datatype_enum)
        and ("data_format" not in pool.attr or pool.attr["data_format"].s == b"NHWC")
        and pool.attr["padding"].s != b"EXPLICIT"
        and all(map(spares_batch_and_channels, ("ksize", "strides")))
    )


def with_fast_pooling(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Max-pooling's gradient has the same bits on oneDNN, about five times as fast. TensorFlow
    moves it only if it meets the pool first, and inside a loop that order is a matter of chance.

    Changes the graph in place. Loop bodies are in its library of functions.
    """
    for function in graph_def.library.function if IS_LINUX_ON_X86 and uses_onednn() else ():
        nodes = {node.name: node for node in function.node_def}
        for gradient in (node for node in function.node_def if node.op == "MaxPoolGrad"):
            pool = nodes.get(gradient.input[1].partition(":")[0])
            if pool is None or not _is_supported(pool):
                continue
            gradient.input.insert(3, f"{pool.name}:workspace:0")  # Where each maximum was.
            for node in (pool, gradient):
                _move_to_onednn(node, node.op)
                node.attr["workspace_enabled"].b = True
    return graph_def


def _add_in_place(
    function: Any, product: tf.compat.v1.NodeDef, total: tf.compat.v1.NodeDef, width: int
) -> None:
    """Makes `product` compute `total`. The operation that can do so wants a bias too."""
    bias = function.node_def.add(name=f"{product.name}/bias", op="Const")
    bias.attr["dtype"].type = tf.float32.as_datatype_enum
    bias.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0.0, shape=[width]))
    result = f"{product.name}:product:0"
    (other,) = set(total.input) - {result}
    product.input[2:2] = [f"{bias.name}:output:0", other]
    _move_to_onednn(product, "FusedMatMul")
    for name in ("grad_a", "grad_b"):
        product.attr.pop(name, None)
    product.attr["fused_ops"].list.s[:] = [b"BiasAdd", b"Add"]
    product.attr["num_args"].i, product.attr["is_filter_const"].b = 2, False
    for node in function.node_def:
        node.input[:] = [result if n.startswith(f"{total.name}:") else n for n in node.input]


def with_updates_in_place(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Adds a large kernel's gradient to it as it is computed, which saves writing and reading it.

    oneDNN takes over the kernel's memory only if nothing else holds it, and otherwise copies.
    """
    for function in graph_def.library.function if IS_LINUX_ON_X86 and uses_onednn() else ():
        for product in list(function.node_def):
            if not (found := re.fullmatch(rf"(.*{LARGE_GRADIENT}_(\d+)\w*)/kernel", product.name)):
                continue
            readers, d_rows = _readers(function, product.name), f"{found[1]}/rows"
            if [(n.op in ("AddV2", "AddN"), len(n.input)) for n in readers] == [(True, 2)]:
                _add_in_place(function, product, readers[0], int(found[2]))
                if _readers(function, d_rows):  # It reads the kernel, so it goes first.
                    product.input.append(f"^{d_rows}")
    return graph_def
