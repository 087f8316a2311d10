"""Gives a device's products and sums the forms that XNNPACK runs with weights that change.

For products that is BATCH_MATMUL, with nothing transposed on the left. FULLY_CONNECTED and the
convolutions take XNNPACK's kernels only for constant weights.
"""

from typing import Any

import numpy as np

from tff_fedavg.export.flatbuffer import OPERATORS, TYPES, Editor


class _Products(Editor):
    def edit(self, graph: Any) -> None:
        self._graph, self._operators = graph, list[Any]()
        self._made = dict[tuple[int, ...], int]()
        self._makers = {int(out): one for one in graph.operators for out in one.outputs}
        for operator in graph.operators:
            if self.code(operator) == OPERATORS.ADD_N:
                self._add_in_pairs(operator)
            elif not self._replaced(operator):
                self._operators.append(operator)
        read = {*graph.outputs, *(index for one in self._operators for index in one.inputs)}
        graph.operators = [
            one
            for one in self._operators
            if self.code(one) not in (OPERATORS.TRANSPOSE, OPERATORS.RESHAPE)
            or one.outputs[0] in read
        ]

    def _append(self, *description: Any, **settings: Any) -> None:
        self._operators.append(self.operator(*description, **settings))

    def _add_in_pairs(self, operator: Any) -> None:
        """XNNPACK lacks ADD_N, which would also cut its part of the graph in two."""
        (total, *middle, last), (output,) = operator.inputs, operator.outputs
        for term in middle:
            terms, total = [total, term], self.tensor(self._graph, self._graph.tensors[output])
            self._append(OPERATORS.ADD, terms, total, "AddOptions")
        self._append(OPERATORS.ADD, [total, last], output, "AddOptions")

    def _untransposed(self, index: int) -> int | None:
        maker = self._makers.get(index)
        if maker is None or self.code(maker) != OPERATORS.TRANSPOSE:
            return None
        order = self.data(self._graph.tensors[maker.inputs[1]])
        return (
            maker.inputs[0] if order is not None and order.view("<i4").tolist() == [1, 0] else None
        )

    def _rearranged(self, code: int, index: int, numbers: list[int], shape: list[int]) -> int:
        """By a TRANSPOSE or a RESHAPE, which several products may share."""
        if (key := (code, index, *numbers)) not in self._made:
            graph, like = self._graph, self._graph.tensors[index]
            buffer = self.buffer(np.array(numbers, np.int32))
            given = self.tensor(graph, like, type=TYPES.INT32, shape=[len(numbers)], buffer=buffer)
            self._made[key] = self.tensor(graph, like, shape=shape)
            self._append(code, [index, given], self._made[key])
        return self._made[key]

    def _left(self, index: int, is_transposed: bool, shape: list[int]) -> int:
        if is_transposed:
            if (source := self._untransposed(index)) is not None:
                return source
            return self._rearranged(OPERATORS.TRANSPOSE, index, [1, 0], shape)
        if list(self._graph.tensors[index].shape) == shape:
            return index
        return self._rearranged(OPERATORS.RESHAPE, index, shape, shape)

    def _replaced(self, operator: Any) -> bool:
        code, given = self.code(operator), operator.builtinOptions
        if code not in (OPERATORS.FULLY_CONNECTED, OPERATORS.BATCH_MATMUL):
            return False
        (left, right, *rest), (output,) = operator.inputs, operator.outputs
        rows, weights, result = (self._graph.tensors[index] for index in (left, right, output))
        is_dense, biases = code == OPERATORS.FULLY_CONNECTED, [one for one in rest if one >= 0]
        flips_left, flips_right = (False, True) if is_dense else (given.adjX, given.adjY)
        is_float = {rows.type, weights.type} == {TYPES.FLOAT32}
        is_matrix = len(weights.shape) == 2 and (len(rows.shape) == 2 or not flips_left)
        activation = given.fusedActivationFunction if is_dense else 0
        if not (is_float and is_matrix and self.data(weights) is None) or (
            activation and not biases
        ):
            return False
        left = self._left(left, flips_left, [*result.shape[:-1], weights.shape[int(flips_right)]])
        if (source := self._untransposed(right)) is not None:
            right, flips_right = source, not flips_right
        product = self.tensor(self._graph, result) if biases else output
        self._append(
            OPERATORS.BATCH_MATMUL, [left, right], product, "BatchMatMulOptions", adjY=flips_right
        )
        if biases:
            fused = {"fusedActivationFunction": activation}
            self._append(OPERATORS.ADD, [product, *biases], output, "AddOptions", **fused)
        return True


def for_xnnpack(file: Any) -> None:
    """`file` is a flatbuffer's objects."""
    for graph in file.subgraphs:
        if graph.operators:
            _Products(file).edit(graph)
