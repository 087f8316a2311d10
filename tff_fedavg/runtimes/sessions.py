"""Runs a graph in this process, on the thread that calls it."""

import re

import numpy as np
import tensorflow as tf

from tff_fedavg.core import aligned
from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.core.internals.tensorflow import REWRITER_OFF, session_callable
from tff_fedavg.runtimes.onednn import with_fast_pooling, with_updates_in_place
from tflite_client.errors import FedAvgError

_LARGE_BYTES = 2**25


class GraphRunner:
    """Many threads may call it at once. It uses `threads` cores for each call.

    `fuse` lets Grappler join a layer with its bias and activation. That speeds up evaluation, but
    slows small training batches.
    """

    def __init__(
        self, function: GraphFunction, threads: int = 1, on_gpu: bool = False, fuse: bool = False
    ) -> None:
        graph = tf.Graph()
        graph_def = function.graph_def()
        if not on_gpu:
            with_updates_in_place(with_fast_pooling(graph_def))
        # A session copies its graph's constants about ten times, so large ones are fed instead.
        large = [n for n, v in function.constants.items() if v.nbytes > _LARGE_BYTES and not on_gpu]
        self._fed = [aligned.copy(function.constants[name]) for name in large]
        self._inputs, self._initializer = [*function.inputs, *large], function.initializer
        with graph.as_default():
            constants = {n: tf.constant(v) for n, v in function.constants.items() if n not in large}
            tf.graph_util.import_graph_def(graph_def, constants, name="")
            # A session cannot fetch a tensor that it was fed, or the same tensor twice.
            outputs = [tf.identity(graph.get_tensor_by_name(name)) for name in function.outputs]
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads,
            inter_op_parallelism_threads=-1,  # No hand-over to a pool between small operations.
            device_count={"CPU": 1, "GPU": int(on_gpu)},
            allow_soft_placement=True,
        )
        if not fuse:
            config.graph_options.rewrite_options.remapping = REWRITER_OFF
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        self._call = session_callable(self._session, self._inputs, [t.name for t in outputs])

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        feeds = [*map(np.asarray, inputs), *self._fed]
        try:
            if self._initializer:
                self._session.run(self._initializer, dict(zip(self._inputs, feeds, strict=True)))
            return self._call(*feeds)
        except tf.errors.ResourceExhaustedError as error:
            raise FedAvgError("Out of memory. Lower --batch_size or --workers.") from error
        except tf.errors.OpError as error:
            if ours := re.search(r"FedAvgError: (.*)", error.message):  # From a Python callback.
                raise FedAvgError(ours[1]) from error
            if not isinstance(error, tf.errors.InvalidArgumentError):
                raise
            reason = " ".join(error.message.split())
            raise FedAvgError(f"The model cannot take this data: {reason}") from error
