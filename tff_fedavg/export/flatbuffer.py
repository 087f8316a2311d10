"""Edits a TFLite file that has been read into objects."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

OPERATORS, TYPES = schema.BuiltinOperator, schema.TensorType


class Editor:
    def __init__(self, file: Any) -> None:
        self.file = file

    def code(self, operator: Any) -> int:
        code = self.file.operatorCodes[operator.opcodeIndex]
        return int(max(code.builtinCode, code.deprecatedBuiltinCode))

    def operator(
        self,
        code: int,
        inputs: list[int],
        output: int,
        options: str = "",
        version: int = 1,
        **settings: Any,
    ) -> Any:
        """`options` names the type that holds its `settings`."""
        codes, operator = self.file.operatorCodes, schema.OperatorT()
        if (code, version) not in (known := [(one.builtinCode, one.version) for one in codes]):
            codes.append(new := schema.OperatorCodeT())
            new.builtinCode, new.deprecatedBuiltinCode, new.version = code, code, version
        operator.opcodeIndex = [*known, (code, version)].index((code, version))
        operator.inputs, operator.outputs = inputs, [output]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")()
            vars(operator.builtinOptions).update(settings)
        return operator

    def buffer(self, array: np.ndarray) -> int:
        self.file.buffers.append(buffer := schema.BufferT())
        buffer.data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return len(self.file.buffers) - 1

    def data(self, tensor: Any) -> np.ndarray | None:
        """A constant's bytes."""
        return self.file.buffers[tensor.buffer].data

    @staticmethod
    def tensor(graph: Any, like: Any, **changes: Any) -> int:
        graph.tensors.append(tensor := copy.copy(like))
        vars(tensor).update({"buffer": 0, "name": None} | changes)
        return len(graph.tensors) - 1
