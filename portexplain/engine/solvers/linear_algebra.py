"""Scalar, vector and Cholesky routines, written so that they compile to SIMD instructions."""

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.solvers.compilation import (
    compile_function,
    compile_inline,
    compile_reduction,
)

_MAGNITUDE_BITS = 2**63 - 1


@compile_inline
def select_value(condition: bool, one: float, other: float) -> float:
    """Select without a branch. A load that LLVM moves into a branch keeps its loop scalar."""
    return one if condition else other


@compile_inline
def get_max(one: float, other: float) -> float:
    """Unlike `max`, which must handle NaN, this is one instruction."""
    return one if one > other else other


@compile_inline
def get_min(one: float, other: float) -> float:
    return one if one < other else other


@compile_inline
def clip_value(number: float, lower: float, upper: float) -> float:
    return get_min(get_max(number, lower), upper)


@compile_inline
def compute_power(base: float, exponent: float) -> float:
    """base ** exponent, without the cost of a general power where it is a common one."""
    if exponent == 0.0:
        return 1.0
    if exponent == 0.5:
        return np.sqrt(base)
    if exponent == -1.0:
        return 1.0 / base
    if exponent == 2.0:
        return base * base
    return base**exponent


@compile_inline
def add_scaled(target: FloatArray, factor: float, vector: FloatArray) -> None:
    for i in range(len(target)):
        target[i] += factor * vector[i]


@compile_inline
def fill_vector(target: FloatArray, number: float) -> None:
    for i in range(len(target)):
        target[i] = number


@compile_inline
def copy_vector(source: FloatArray, target: FloatArray) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@compile_inline
def gather_entries(source: FloatArray, indices: IntArray, target: FloatArray) -> None:
    for j in range(len(target)):
        target[j] = source[np.uint64(indices[j])]


@compile_reduction
def dot(left: FloatArray, right: FloatArray, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += left[i] * right[i]
    return total


@compile_reduction
def compute_net_and_gross(numbers: FloatArray) -> tuple[float, float]:
    """Return the sum, and the sum of absolute values."""
    net, gross = 0.0, 0.0
    for i in range(len(numbers)):
        net += numbers[i]
        gross += abs(numbers[i])
    return net, gross


@compile_reduction
def sum_weighted_distances(
    weights: FloatArray, points: FloatArray, origin: FloatArray, breakpoint_scale: float
) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * abs(points[i] - origin[i] * breakpoint_scale)
    return total


@compile_reduction
def sum_powers(
    weights: FloatArray,
    points: FloatArray,
    origin: FloatArray,
    breakpoint_scale: float,
    exponent: float,
) -> float:
    """Return the sum of weights * |points - origin * stretch| ** exponent."""
    total = 0.0
    if exponent == 1.5:
        for i in range(len(weights)):
            distance = abs(points[i] - origin[i] * breakpoint_scale)
            total += weights[i] * distance * np.sqrt(distance)
        return total
    for i in range(len(weights)):
        distance = abs(points[i] - origin[i] * breakpoint_scale)
        if distance > 0.0:
            total += weights[i] * compute_power(distance, exponent)
    return total


@compile_reduction
def dot_rows(
    vector: FloatArray, matrix: FloatArray, rows: IntArray, products: FloatArray, count: int
) -> None:
    """Set products[k] = vector . matrix[rows[k]] for k below count; four share each load."""
    for k in range(0, count - 3, 4):
        a, b, c, d = matrix[rows[k]], matrix[rows[k + 1]], matrix[rows[k + 2]], matrix[rows[k + 3]]
        p, q, r, s = 0.0, 0.0, 0.0, 0.0
        for i in range(len(vector)):
            p, q = p + vector[i] * a[i], q + vector[i] * b[i]
            r, s = r + vector[i] * c[i], s + vector[i] * d[i]
        products[k], products[k + 1], products[k + 2], products[k + 3] = p, q, r, s
    for k in range(count - count % 4, count):
        products[k] = dot(vector, matrix[rows[k]], len(vector))


@compile_inline
def get_max_abs(numbers: FloatArray) -> float:
    """Return the largest absolute value; NaN if there is one."""
    bits, top = numbers.view(np.int64), 0
    for i in range(len(bits)):
        top = max(top, bits[i] & _MAGNITUDE_BITS)
    return float(np.int64(top).view(np.float64))


@compile_function
def add_rows(
    target: FloatArray, matrix: FloatArray, rows: IntArray, factors: FloatArray, count: int
) -> None:
    """Adds factors[k] * matrix[rows[k]] for k below count; four at a time, to write less often."""
    for k in range(0, count - 3, 4):
        a, b, c, d = matrix[rows[k]], matrix[rows[k + 1]], matrix[rows[k + 2]], matrix[rows[k + 3]]
        p, q, r, s = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for i in range(len(target)):
            target[i] += (p * a[i] + q * b[i]) + (r * c[i] + s * d[i])
    for k in range(count - count % 4, count):
        add_scaled(target, factors[k], matrix[rows[k]])


@compile_inline
def find_argmax(numbers: FloatArray) -> int:
    """Return the index of the largest number, provided that it is positive."""
    # Positive floats order as their bits do, and only a maximum of integers vectorises.
    bits, top = numbers.view(np.int64), 0
    for i in range(len(bits)):
        top = max(top, bits[i])
    first = len(bits) - 1
    for i in range(len(bits)):
        first = min(first, i if bits[i] == top else len(bits))
    return first


# Of its diagonal entry: the least pivot, which stands in for one that rounding has made negative.
_MIN_PIVOT = 1e-14


@compile_function
def factor_cholesky(matrix: FloatArray, factor: FloatArray, order: int) -> None:
    """Read the lower triangle of `matrix`. `factor` gets L, with reciprocals on its diagonal."""
    for column in range(np.uint64(order)):
        pivot_row, pivot = factor[column], matrix[column, column]
        for k in range(column):
            pivot -= pivot_row[k] * pivot_row[k]
        inverse = pivot_row[column] = 1.0 / np.sqrt(max(pivot, _MIN_PIVOT * matrix[column, column]))
        for row in range(column + np.uint64(1), np.uint64(order)):
            entry = matrix[row, column]
            for k in range(column):
                entry -= factor[row, k] * pivot_row[k]
            factor[row, column] = entry * inverse


@compile_function
def solve_cholesky(
    factor: FloatArray, right_side: FloatArray, solution: FloatArray, order: int
) -> None:
    """Solve L L' solution = right_side. The two vectors may be the same array."""
    for row in range(order):
        entry = right_side[row]
        for k in range(row):
            entry -= factor[row, k] * solution[k]
        solution[row] = entry * factor[row, row]
    for row in range(order - 1, -1, -1):
        entry = solution[row] = solution[row] * factor[row, row]
        for k in range(row):
            solution[k] -= factor[row, k] * entry
