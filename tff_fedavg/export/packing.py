"""Stores a TFLite file's rounded constants as 8-bit numbers, which the runtime multiplies out."""

import functools
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tff_fedavg.core import eight_bits
from tff_fedavg.core.eight_bits import Packed
from tff_fedavg.export.flatbuffer import OPERATORS, TYPES, Editor

_PER_CHANNEL = 5
"""The version of DEQUANTIZE that has a scale for each."""


class _Packer(Editor):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._packed = functools.cache(self._pack)
        self._stored = dict[int, int]()

    def _pack(self, buffer: int, shape: tuple[int, ...]) -> Packed | None:
        values = np.frombuffer(self.file.buffers[buffer].data, "<f4").reshape(shape)
        axes = [axis for axis, n in enumerate(shape) if 1 < n <= values.size // 8]
        return next(filter(None, (eight_bits.packed(values, axis) for axis in axes[::-1])), None)

    def _whole(self, graph: Any, constant: Any, packed: Packed, **more: Any) -> int:
        if id(packed) not in self._stored:
            self._stored[id(packed)] = self.buffer(packed.whole)
        buffer = self._stored[id(packed)]
        return self.tensor(graph, constant, type=TYPES.INT8, buffer=buffer, **more)

    def _looked_up(self, graph: Any, gather: Any, packed: Packed) -> list[Any]:
        """Only the rows that are read become float32, so a vocabulary stays small in memory too."""
        table, (output,) = graph.tensors[gather.inputs[0]], gather.outputs
        like, scales = graph.tensors[output], packed.scales.ravel()
        rows, floats = self.tensor(graph, like, type=TYPES.INT8), self.tensor(graph, like)
        factors = self.tensor(graph, table, shape=[len(scales)], buffer=self.buffer(scales))
        gather.inputs, gather.outputs = (
            [self._whole(graph, table, packed), gather.inputs[1]],
            [rows],
        )
        product = self.operator(OPERATORS.MUL, [floats, factors], output, "MulOptions")
        return [gather, self.operator(OPERATORS.CAST, [rows], floats), product]

    def _dequantised(self, graph: Any, index: int, packed: Packed) -> Any:
        form, constant = schema.QuantizationParametersT(), graph.tensors[index]
        form.scale, form.zeroPoint = packed.scales.ravel(), np.zeros(packed.scales.size, np.int64)
        form.quantizedDimension = int(np.argmax(packed.scales.shape))
        whole, constant.buffer = self._whole(graph, constant, packed, quantization=form), 0
        return self.operator(OPERATORS.DEQUANTIZE, [whole], index, version=_PER_CHANNEL)

    def _constant(self, tensor: Any) -> Packed | None:
        data = self.data(tensor)
        if tensor.type != TYPES.FLOAT32 or data is None or len(data) < 4 * eight_bits.LEAST_SIZE:
            return None
        return self._packed(tensor.buffer, tuple(map(int, tensor.shape)))

    def edit(self, graph: Any) -> None:
        operators = []
        for operator in graph.operators or ():
            code, inputs = self.code(operator), [i for i in operator.inputs if i >= 0]
            is_weight = code == OPERATORS.ASSIGN_VARIABLE  # Its first value must keep every bit.
            found = {} if is_weight else {i: self._constant(graph.tensors[i]) for i in inputs}
            table = found[inputs[0]] if code == OPERATORS.GATHER else None
            if table and table.scales.shape[-1] > 1 and not operator.builtinOptions.axis:
                operators += self._looked_up(graph, operator, table)
                continue
            operators += [self._dequantised(graph, i, one) for i, one in found.items() if one]
            operators.append(operator)
        graph.operators = operators
        used = {*graph.outputs, *(index for one in operators for index in one.inputs)}
        for index, tensor in enumerate(graph.tensors or ()):
            tensor.buffer = tensor.buffer if index in used else 0


def pack_constants(file: Any) -> None:
    """`file` is a flatbuffer's objects. A constant that was not rounded stays as it is."""
    editor = _Packer(file)
    for graph in file.subgraphs:
        editor.edit(graph)
    used = {tensor.buffer for graph in file.subgraphs for tensor in graph.tensors or ()}
    used |= {entry.buffer for entry in file.metadata or ()}
    for index, buffer in enumerate(file.buffers):
        buffer.data = buffer.data if index in used else None
