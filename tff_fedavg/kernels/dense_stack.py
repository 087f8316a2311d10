"""Whole epochs of SGD on a stack of dense layers, for many clients in one call. It needs Numba.

A layer is one matrix, whose last row is its bias. All products go through one tile of 5 by 16
fused multiply-adds, so every array is padded to those sizes with zeros.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

ROWS, LANES = 5, 16
LINEAR, RELU, TANH, SIGMOID = range(4)
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@intrinsic
def _tile(_, c, c_rows, a, a_place, b, b_rows, column):  # type: ignore[no-untyped-def]
    """c[c_rows[m] + column + l] += Σₖ a[first + m·down + k·across]·b[b_rows[k] + column + l]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, whole = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
        c, c_rows, a, b, b_rows = (
            context.make_array(signature.args[i])(context, builder, values[i])
            for i in (0, 1, 2, 4, 5)
        )
        (first, down, across), column = cgutils.unpack_tuple(builder, values[3]), values[6]
        kind = ir.FunctionType(vector, [vector] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def lanes(array: Any, rows: Any, index: Any) -> Any:
            start = builder.add(builder.load(builder.gep(rows.data, [index])), column)
            return builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())

        places = [lanes(c, c_rows, whole(m)) for m in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, builder.load(one, align=4)) for one in places]
        with cgutils.for_range(builder, b_rows.nitems) as loop:
            right = builder.load(lanes(b, b_rows, loop.index), align=4)
            start = builder.add(first, builder.mul(loop.index, across))
            for m, total in enumerate(sums):
                place = builder.add(start, builder.mul(whole(m), down))
                left = builder.load(builder.gep(a.data, [place]))
                left = builder.insert_element(ir.Constant(vector, None), left, ir.IntType(32)(0))
                left = builder.shuffle_vector(left, left, zeros)
                builder.store(builder.call(fused, [left, right, builder.load(total)]), total)
        for one, total in zip(places, sums, strict=True):
            builder.store(builder.load(total), one, align=4)

    return numba.void(c, c_rows, a, a_place, b, b_rows, column), emit


@_compiled
def _add_product(
    c: Any, c_rows: Any, a: Any, down: int, across: int, b: Any, b_rows: Any, width: int
) -> None:
    for m in range(0, len(c_rows), ROWS):
        own = c_rows[m : m + ROWS]
        for column in range(0, width, LANES):
            _tile(c, own, a, (m * down, down, across), b, b_rows, column)  # type: ignore[call-arg]


@_compiled
def rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


@_compiled
def _aligned(size: int) -> np.ndarray:
    """Zeros that begin at a cache line."""
    spare = np.zeros(size + LANES, np.float32)
    first = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[first : first + size]


@_compiled
def _activate(values: np.ndarray, kind: int) -> None:
    for i in range(len(values) if kind == RELU else 0):
        values[i] = 0 if values[i] < 0 else values[i]  # NaN stays.
    for i in range(len(values) if kind > RELU else 0):
        values[i] = math.tanh(values[i]) if kind == TANH else 1 / (1 + math.exp(-values[i]))


@_compiled
def _slope(value: float, kind: int) -> np.float32:
    if kind > RELU:
        return np.float32(1 - value * value if kind == TANH else value * (1 - value))
    return np.float32(kind == LINEAR or value > 0)


@_compiled
def _loss(outputs: Any, errors: Any, y: Any, units: Any, factor: float) -> float:
    """Of one example. `errors` get `factor` times the objective's slope."""
    count, loss = len(outputs), 0.0
    if units.size:  # Each output's scale, its offset, and its weight in the objective.
        for j in range(count):
            error = outputs[j] * units[0, j] + units[1, j] - y[j]
            errors[j] = factor * 2 * error * units[0, j] * units[2, j] / count
            loss += error * error / count
        return loss
    # A lone logit is the second class's, against 0.
    most = outputs[0] if count > 1 else np.float32(0)
    for j in range(count):
        most = max(most, outputs[j])
    total, label = 0.0 if count > 1 else math.exp(-most), int(y[0]) - (count == 1)
    for j in range(count):
        errors[j] = math.exp(outputs[j] - most)
        total += errors[j]
    for j in range(count):
        errors[j] = factor * (errors[j] / total - (j == label))
    return math.log(total) + float(most) - (outputs[label] if label >= 0 else 0)


@_compiled
def _take_inputs(
    x: Any, rows: Any, divisor: float, taken: Any, line: int, used: Any, seen: Any
) -> int:
    """Only the columns in which the batch has a value, then the bias's. Returns how many."""
    seen[:], count = 0, 0
    for row in rows:
        own = x[row]
        for k in range(len(own)):
            seen[k] |= own[k] != 0
    for k in range(x.shape[1]):
        used[count] = k
        count += seen[k]
    for r in range(len(rows)):
        own, into = x[rows[r]], taken[r * line : (r + 1) * line]
        for k in range(count):
            into[k] = np.float32(own[np.uint64(used[k])]) / divisor
        into[count], into[count + 1 : count + ROWS] = 1, 0
    used[count], used[count + 1 : count + ROWS] = x.shape[1], x.shape[1] + 1
    return count + 1


@_compiled
def train_clients(
    start: np.ndarray,
    layers: np.ndarray,
    units: np.ndarray,
    data: tuple[np.ndarray, np.ndarray, float],
    orders: tuple[np.ndarray, ...],
    batch_size: int,
    rate: float,
) -> tuple[np.ndarray, float, int, int]:
    """A `Total`. A row of `layers` has its matrix's start, inputs, outputs, activation and bias."""
    (x, y, divisor), (order, firsts, sizes, steps) = data, orders
    depth, height = len(layers), rounded_up(batch_size, ROWS)
    tall = rounded_up(batch_size, LANES)
    line = rounded_up(max(layers[:, 1].max(), layers[:, 2].max()) + ROWS + 1, LANES)
    block, counted = height * line, np.arange(max(line, height))
    weights, total = _aligned(len(start)), np.zeros(len(start), np.float32)
    values, errors = _aligned((depth + 1) * block), _aligned(depth * block)
    turned, slopes = _aligned(line * tall), _aligned(line * tall)
    lines, columns = counted * line, counted * tall
    matrix_rows = np.empty((depth, line), np.int64)
    for i in range(depth):
        for k in range(line):
            matrix_rows[i, k] = layers[i, 0] + k * rounded_up(layers[i, 2], LANES)
    used, seen = np.zeros(line, np.int64), np.zeros(line, np.uint8)
    all_loss, examples, rejected = 0.0, 0, 0
    for client in range(len(sizes)):
        size, loss, count = sizes[client], 0.0, 0
        for k in range(len(start)):
            weights[k] = start[k]
        for step in range(steps[client]):
            epoch, batch = divmod(step, -(-size // batch_size))
            first, n = epoch * size + batch * batch_size, min(batch_size, size - batch * batch_size)
            rows, high = order[firsts[client] + first :][:n], rounded_up(n, ROWS)
            inputs = _take_inputs(x, rows, divisor, values, line, used, seen)
            for k in range(rounded_up(inputs, ROWS)):
                matrix_rows[0, k] = used[k] * rounded_up(layers[0, 2], LANES)
            for i in range(depth):
                below, above = values[i * block :], values[(i + 1) * block :][:block]
                own, wide = matrix_rows[i, : layers[i, 1] + 1 if i else inputs], layers[i, 2]
                above[: high * line] = 0
                _add_product(above, lines[:high], below, line, 1, weights, own, wide)
                for r in range(n):
                    _activate(above[r * line : r * line + wide], layers[i, 3])
                    above[r * line + wide] = 1
            outputs, last, wide = (
                values[depth * block :],
                errors[(depth - 1) * block :],
                layers[-1, 2],
            )
            for r in range(n):
                mine = outputs[r * line : r * line + wide]
                loss += _loss(mine, last[r * line :], y[rows[r]], units, -rate / n)
            count += n
            for i in range(depth - 1, -1, -1):
                below, error = values[i * block :], errors[i * block :]
                deep, wide = layers[i, 1] if i else inputs - 1, layers[i, 2]
                if i:  # With the weights on the left, they need no transposing.
                    for r in range(n):
                        for j in range(wide):
                            turned[j * tall + r] = error[r * line + j]
                    slopes[: rounded_up(deep, ROWS) * tall] = 0
                    own, matrix = columns[: rounded_up(deep, ROWS)], weights[layers[i, 0] :]
                    down = rounded_up(wide, LANES)
                    _add_product(slopes, own, matrix, down, 1, turned, columns[:wide], n)
                    earlier, kind = errors[(i - 1) * block :], layers[i - 1, 3]
                    for r in range(n):
                        for k in range(deep):
                            slope = _slope(below[r * line + k], kind)
                            earlier[r * line + k] = slopes[k * tall + r] * slope
                for r in range(n):
                    below[r * line + deep] = layers[i, 4]
                own = matrix_rows[i, : rounded_up(deep + 1, ROWS)]
                _add_product(weights, own, below, 1, line, error, lines[:n], wide)
        is_sound = math.isfinite(loss)
        for k in range(len(start)):
            is_sound &= abs(weights[k]) < np.inf
        if is_sound:
            for k in range(len(start)):
                total[k] += np.float32(size) * (weights[k] - start[k])
            all_loss, examples = all_loss + size * loss / max(count, 1), examples + size
        rejected += not is_sound
    return total, all_loss, examples, rejected
