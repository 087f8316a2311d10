"""What TensorFlow offers no public way to do."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2, rewriter_config_pb2
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.client import device_lib
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import while_v2
from tensorflow.python.util import tf_stack
from tensorflow.python.util._pywrap_util_port import IsMklEnabled as uses_onednn

from tff_fedavg.core.internals.patching import in_this_thread

__all__ = ["ConverterError", "uses_onednn"]

REWRITER_OFF = rewriter_config_pb2.RewriterConfig.OFF
_FUNCTION = type(tf.function(lambda: None))


def mend_eager_context() -> None:
    """Imported inside a running absl app, TensorFlow makes its context before it turns eager
    execution on. Keras then believes that it is in graph mode, and cannot build a model."""
    if context.executing_eagerly() and not context.context().context_switches.stack:
        context.context()._context_switches = context._ContextSwitchStack(eager=True)


@contextlib.contextmanager
def inlined_functions() -> Iterator[None]:
    """A `tf.function` runs its Python again, since its cached graph reads the real variables."""
    with (
        in_this_thread(_FUNCTION, _run_functions_eagerly=lambda *_: True),
        ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED),
    ):
        yield


@contextlib.contextmanager
def one_stack_trace() -> Iterator[None]:
    """Each new operation would record Python's stack, which is slow and which nothing reads."""
    here = tf_stack.extract_stack()
    with in_this_thread(tf_stack, extract_stack=lambda *_, **__: here):
        yield


def is_stateful(operation_type: str) -> bool:
    definition = op_def_registry.get(operation_type)
    return bool(definition and definition.is_stateful)


def copy_operation(operation: tf.Operation, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """The same operation on other inputs, in the current graph."""
    attributes = {k: v for k, v in operation.node_def.attr.items() if not k.startswith("_")}
    types = [tensor.dtype for tensor in operation.outputs]
    graph = tf.compat.v1.get_default_graph()
    copy = graph._create_op_internal(operation.type, inputs, types, attrs=attributes)
    for old, new in zip(operation.outputs, copy.outputs, strict=True):
        new.set_shape(old.shape)
    return copy.outputs


def reroute(old: tf.Tensor, new: tf.Tensor) -> None:
    """Whatever reads `old` reads `new` from now on."""
    new.set_shape(old.shape)
    for reader in old.consumers():
        for index, tensor in enumerate(reader.inputs):
            if tensor is old:
                reader._update_input(index, new)


def loop_graphs(loop: tf.Operation) -> tuple[Any, Any]:
    """The condition and the body of a `tf.while_loop`. Each takes all of its variables."""
    return while_v2._get_graph(loop, "cond", "_cond_graph"), while_v2._get_graph(
        loop, "body", "_body_graph"
    )


def session_callable(
    session: tf.compat.v1.Session, feeds: Sequence[str], fetches: Sequence[str]
) -> Callable[..., Any]:
    """The public `make_callable` goes through `run` when there are feeds, at a cost per call."""
    options = config_pb2.CallableOptions(feed=feeds, fetch=fetches)
    return session._make_callable_from_options(options)


def saved_model_converter(folder: str, signatures: list[str]) -> Any:
    """`from_saved_model` would first load the model into Python again, weights and all."""
    return TFLiteSavedModelConverterV2(folder, {tf.saved_model.SERVING}, signatures)


def gpu_memory() -> dict[str, int]:
    """The bytes that TensorFlow may use on each GPU, by its name."""
    devices = device_lib.list_local_devices()
    return {one.name: one.memory_limit for one in devices if one.device_type == "GPU"}
