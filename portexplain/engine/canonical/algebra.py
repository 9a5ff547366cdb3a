"""Operations on vector expressions, each kept in the most specific of three representations.

An operation whose result has no canonical form raises CanonicalizationError.
"""

from dataclasses import dataclass, replace

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.canonical.forms import (
    EMPTY_ARRAY,
    Atom,
    AtomKind,
    CanonicalizationError,
    Composition,
    OuterFunction,
    ScalarExpression,
    build_constant,
)
from portexplain.engine.canonical.quadratic_form import QuadraticForm, embed_matrix
from portexplain.engine.canonical.separable import SeparableVector


@dataclass(frozen=True, slots=True, eq=False)
class LinearMap:
    """matrix @ operand, unexpanded so that its sum of squares becomes one quadratic atom."""

    matrix: FloatArray
    operand: SeparableVector

    def __len__(self) -> int:
        return len(self.matrix)


type Vector = SeparableVector | LinearMap | list[ScalarExpression]


def to_scalars(vector: Vector | FloatArray) -> list[ScalarExpression]:
    if isinstance(vector, np.ndarray):
        return [ScalarExpression((build_constant(float(value)),)) for value in vector.ravel()]
    if isinstance(vector, SeparableVector):
        return [vector[np.array([entry])].sum_entries() for entry in range(len(vector))]
    if isinstance(vector, LinearMap):
        return [(vector.operand * row).sum_entries() for row in vector.matrix]
    return vector


def take_entries(vector: Vector, entries: IntArray) -> Vector:
    if isinstance(vector, SeparableVector):
        return vector[entries]
    scalars = to_scalars(vector)
    return [scalars[entry] for entry in entries]


def add_vectors(left: Vector | FloatArray, right: Vector | FloatArray) -> Vector:
    if isinstance(left, np.ndarray) and isinstance(right, SeparableVector):
        left, right = right, left
    if isinstance(left, SeparableVector) and isinstance(right, np.ndarray):
        return left.add_constant(right)
    if isinstance(left, SeparableVector) and isinstance(right, SeparableVector):
        if left.has_same_variables(right):
            return left + right
        if len(left) > 1:
            raise CanonicalizationError("it adds vectors of different variables elementwise")
    return [a + b for a, b in zip(to_scalars(left), to_scalars(right), strict=True)]


def scale_entries(vector: Vector, factors: FloatArray | float) -> Vector:
    if isinstance(vector, SeparableVector):
        return vector * np.asarray(factors)
    factors = np.broadcast_to(factors, len(vector))
    if isinstance(vector, LinearMap):
        return LinearMap(vector.matrix * factors[:, None], vector.operand)
    return [scalar * float(factor) for scalar, factor in zip(vector, factors, strict=True)]


def apply_matrix(matrix: FloatArray, vector: Vector) -> Vector:
    if isinstance(vector, SeparableVector):
        return LinearMap(matrix, vector)
    if isinstance(vector, LinearMap):
        return LinearMap(matrix @ vector.matrix, vector.operand)
    return [sum_entries(scale_entries(vector, row)) for row in matrix]


def sum_entries(vector: Vector) -> ScalarExpression:
    if isinstance(vector, SeparableVector):
        return vector.sum_entries()
    return sum(to_scalars(vector), ScalarExpression())


def apply_abs(vector: Vector) -> Vector:
    if isinstance(vector, SeparableVector):
        return vector.apply_abs()
    return _compose_entries(vector, OuterFunction.ABS)


def apply_positive_part(vector: Vector) -> Vector:
    if isinstance(vector, SeparableVector):
        return vector.apply_positive_part()
    return _compose_entries(vector, OuterFunction.HINGE)


def apply_power(vector: Vector, exponent: float) -> Vector:
    if exponent == 1:
        return vector
    if isinstance(vector, SeparableVector):
        return vector.apply_power(exponent)
    if exponent != 2:
        raise CanonicalizationError(
            f"it raises a function of several stocks to the power {exponent:g}, not 2"
        )
    return _compose_entries(vector, OuterFunction.SQUARE)


def take_maximum(vector: Vector) -> ScalarExpression:
    maximum = Composition(OuterFunction.MAX, tuple(to_scalars(vector)))
    return ScalarExpression(compositions=(maximum,))


def sum_squares(vector: Vector) -> ScalarExpression:
    if isinstance(vector, SeparableVector) and _is_scaled_deviation(vector):
        no_factors = np.zeros((0, vector.stock_count))
        diagonal = vector.scatter_values(vector.slope**2)
        return _build_quadratic_atom(vector, QuadraticForm(no_factors, diagonal))
    if not (isinstance(vector, LinearMap) and _is_scaled_deviation(vector.operand)):
        return sum_entries(apply_power(vector, 2))
    operand, matrix = vector.operand, vector.matrix
    if 2 * len(matrix) > len(operand):  # a square root of a full covariance, not a factor model
        return apply_quadratic_form(operand, matrix.T @ matrix)
    factors = np.zeros((len(matrix), operand.stock_count))
    factors[:, operand.assets] = matrix * operand.slope
    return _build_quadratic_atom(operand, QuadraticForm(factors, np.zeros(operand.stock_count)))


def apply_quadratic_form(vector: Vector, matrix: FloatArray | QuadraticForm) -> ScalarExpression:
    """Return vector' matrix vector. A QuadraticForm covers all stocks, and needs unit slopes."""
    if not (isinstance(vector, SeparableVector) and _is_scaled_deviation(vector)):
        raise CanonicalizationError(
            "the argument of its quadratic form is not the stocks' weights or trades"
        )
    if isinstance(matrix, QuadraticForm):
        # Terms share the dense matrix only, so their layout is the same however they are stored.
        form = replace(matrix, factors=matrix.factors.copy(), diagonal=matrix.diagonal.copy())
        return _build_quadratic_atom(vector, form)
    if np.any(vector.slope != 1):
        matrix = matrix * np.outer(vector.slope, vector.slope)
    matrix = embed_matrix(matrix, vector.assets, vector.stock_count)
    return _build_quadratic_atom(vector, QuadraticForm.from_matrix(matrix))


def _build_quadratic_atom(vector: SeparableVector, form: QuadraticForm) -> ScalarExpression:
    location = vector.scatter_values(vector.compute_roots())
    atom = Atom(AtomKind.QUADRATIC, vector.variable, EMPTY_ARRAY, location, quadratic=form)
    return ScalarExpression((atom,))


def _is_scaled_deviation(vector: SeparableVector) -> bool:
    """Test whether every entry is c * (u - k) for a stock's variable u."""
    has_cash = np.any(vector.assets == vector.stock_count)
    return not (vector.powers or has_cash or np.any(vector.offset[vector.slope == 0]))


def _compose_entries(vector: Vector, function: OuterFunction) -> list[ScalarExpression]:
    return [scalar.compose(function) for scalar in to_scalars(vector)]
