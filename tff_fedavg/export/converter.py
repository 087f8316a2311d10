"""Converts the signatures to a TFLite file of builtin operators, or names the layer in the way."""

import re
import tempfile
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tff_fedavg.core.internals.tensorflow import (
    ConverterError,
    one_stack_trace,
    saved_model_converter,
)
from tff_fedavg.core.pure_model import PureModel, keras_reason
from tff_fedavg.export import packing, products
from tff_fedavg.export.signatures import Signatures
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError, first_line
from tflite_client.native_logs import quiet_stderr
from tflite_client.progress import Progress

_OPERATOR_NAMES = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}


@one_stack_trace()
def convert(model: TaskModel, signatures: Signatures, progress: Progress) -> bytes:
    try:
        functions = signatures.trace(progress)
    except (LookupError, TypeError, ValueError) as error:
        raise FedAvgError(
            f"The model cannot be traced with fixed shapes: {keras_reason(error)}"
        ) from error
    with tempfile.TemporaryDirectory() as folder:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        progress("saving the graphs")
        tf.saved_model.save(signatures.state, folder, functions, options)
        converter = saved_model_converter(folder, list(functions))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.experimental_enable_resource_variables = True
        progress("converting to TFLite")
        try:
            with quiet_stderr():
                content = converter.convert()
        except ConverterError as error:
            raise _refusal(model, [f.graph for f in functions.values()], error) from error
    progress("making the file smaller")
    file = flatbuffer_utils.convert_bytearray_to_object(content)
    del content
    _drop_tensor_names(file)
    products.for_xnnpack(file)
    if model.frozen:
        packing.pack_constants(file)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(file))


def convert_plain(model: PureModel, function: Any, quantize: bool) -> bytes:
    """For a function without variables. `quantize` stores large weights as 8-bit integers."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantize
    try:
        with quiet_stderr():
            return converter.convert()
    except ConverterError as error:
        raise _refusal(model, [function.graph], error) from error


def _drop_tensor_names(model: Any) -> None:
    """Inner tensors' names can outweigh a small model's weights, and nothing reads them."""
    signed = {signature.subgraphIndex for signature in model.signatureDefs}
    for place, graph in enumerate(model.subgraphs):
        named = {*graph.inputs, *graph.outputs} if place in signed else set()
        for index, tensor in enumerate(graph.tensors):
            if index not in named:
                tensor.name = None
            tensor.quantization = None


def _refusal(model: PureModel, traced: list[tf.Graph], error: ConverterError) -> FedAvgError:
    missing = set(re.findall(r"'tf\.(\w+)' op", str(error)))
    layers = {layer.name: layer for layer in model.layers[1:]}
    blamed: dict[str, set[str]] = {}
    for graph in traced:
        for operation in graph.get_operations():
            # TensorFlow numbers a scope that Keras enters twice.
            parts = (
                p if p in layers else re.sub(r"_\d+$", "", p) for p in operation.name.split("/")
            )
            scopes = [scope for scope in parts if scope in layers]
            if operation.type in missing and scopes:
                blamed.setdefault(scopes[-1], set()).add(operation.type)
    reasons = [
        f"layer '{name}' ({type(layers[name]).__name__}) needs {', '.join(sorted(types))}"
        for name, types in blamed.items()
    ]
    if not missing:
        return FedAvgError(f"The TFLite converter failed: {first_line(error)}")
    needs = "; ".join(reasons) or f"it needs {', '.join(sorted(missing))}"
    return FedAvgError(
        f"Cannot export the model: {needs}, which stock TFLite has no builtin operator for. "
        "Replace the layer; docs/model.md lists those that work."
    )


def operators(content: bytes) -> list[str]:
    """The names of the operators in a TFLite file."""
    model = schema.Model.GetRootAs(content)
    codes = [model.OperatorCodes(index) for index in range(model.OperatorCodesLength())]
    return sorted(
        {
            (code.CustomCode() or b"").decode()
            or _OPERATOR_NAMES[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())]
            for code in codes
        }
    )
