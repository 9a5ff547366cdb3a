"""Canonicalizes a cvxpy expression tree bottom-up, with its parameters at their current values."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from portexplain.arrays import FloatArray
from portexplain.engine.canonical import algebra
from portexplain.engine.canonical.algebra import Vector
from portexplain.engine.canonical.forms import (
    Atom,
    CanonicalizationError,
    CanonicalTerm,
    CouplingConstraint,
    ScalarExpression,
)
from portexplain.engine.canonical.quadratic_form import QuadraticForm
from portexplain.engine.canonical.separable import SeparableVector

# The vector that replaces each cvxpy variable, by the variable's id.
type VariableMap = Mapping[int, SeparableVector]
# Relative to the largest row of an expression.
_FORM_TOLERANCE = 1e-8


def canonicalize_cost(expression: Any, variables: VariableMap) -> CanonicalTerm:
    """Return the canonical form of a convex scalar expression, or raise CanonicalizationError."""
    scalars = algebra.to_scalars(_canonicalize_node(expression, variables))
    return CanonicalTerm(cost=sum(scalars, ScalarExpression()))


def canonicalize_constraints(constraints: Sequence[Any], variables: VariableMap) -> CanonicalTerm:
    """Return the canonical form of cvxpy constraints, or raise CanonicalizationError.

    A separable row in one stock becomes a bound. Any other row becomes a coupling constraint.
    """
    coupling: list[CouplingConstraint] = []
    bounds: list[Atom] = []
    for constraint in constraints:
        if not isinstance(constraint, Equality | Inequality):
            raise CanonicalizationError(f"it has a {type(constraint).__name__} constraint")
        is_equality = isinstance(constraint, Equality)
        rows = _canonicalize_node(constraint.expr, variables)
        if isinstance(rows, SeparableVector):
            stock_rows, rows = rows.split_cash()
            bounds += stock_rows.to_bounds()
            if is_equality:
                bounds += (stock_rows * np.array(-1.0)).to_bounds()
        coupling += [CouplingConstraint(row, is_equality) for row in algebra.to_scalars(rows)]
    return CanonicalTerm(constraints=tuple(coupling), bounds=tuple(bounds))


def validate_canonical_form(expression: Any, variables: VariableMap) -> None:
    """Raise CanonicalizationError unless the form has cvxpy's value at a generic point."""
    positions = next(iter(variables.values()))
    stocks = positions.assets[:-1]
    blocks = np.zeros((2, positions.stock_count + 1))
    blocks[:, stocks] = np.random.default_rng(0).normal(size=(2, len(stocks)))
    blocks[:, -1] = np.array([0.0, 1.0]) - blocks.sum(axis=1)
    rows = algebra.to_scalars(_canonicalize_node(expression, variables))
    for variable in expression.variables():
        vector = variables[variable.id]
        variable.value = blocks[vector.variable, vector.assets] + vector.offset
    expected = np.ravel(expression.value, order="F")
    values = [row.evaluate(blocks[:, :-1]) for row in rows]
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    if len(values) != len(expected) or not np.allclose(
        values, expected, 0, _FORM_TOLERANCE * scale
    ):
        raise CanonicalizationError("its canonical form differs from its value in cvxpy")


def _canonicalize_node(node: Any, variables: VariableMap) -> Any:
    """Return a Vector, or the value of a constant: an array or a QuadraticForm."""
    if isinstance(node, cp.Variable):
        if node.id not in variables:
            raise CanonicalizationError(f"it has the auxiliary variable {node.name()}")
        return variables[node.id]
    if not node.args:
        value = node.value
        if isinstance(value, QuadraticForm):
            return value
        return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=float)
    arguments = [_canonicalize_node(argument, variables) for argument in node.args]
    if all(isinstance(argument, np.ndarray) for argument in arguments):
        return np.asarray(node.numeric(arguments), dtype=float)
    if node.ndim > 1:
        raise CanonicalizationError(f"it has a matrix expression of shape {node.shape}")
    for node_type in type(node).__mro__:
        if node_type.__name__ in _HANDLERS:
            return _HANDLERS[node_type.__name__](node, *arguments)
    raise CanonicalizationError(f"it uses cvxpy's {type(node).__name__}")


def _expand_operand(node: Any, operand: Any) -> Any:
    """Broadcast `operand` to the size of `node`."""
    if isinstance(operand, np.ndarray):
        return np.broadcast_to(operand, node.size)
    if len(operand) == node.size:
        return operand
    return algebra.take_entries(operand, np.zeros(node.size, dtype=np.int64))


def _split_constant(left: Any, right: Any) -> tuple[FloatArray, Vector]:
    """Return the constant operand, and then the other."""
    if isinstance(left, np.ndarray):
        return left, right
    if isinstance(right, np.ndarray):
        return right, left
    raise CanonicalizationError("it has a product, maximum or minimum of two non-constant operands")


def _canonicalize_add(node: Any, *operands: Any) -> Vector:
    constants_last = sorted(operands, key=lambda operand: isinstance(operand, np.ndarray))
    expanded = (_expand_operand(node, operand) for operand in constants_last)
    return reduce(algebra.add_vectors, expanded)


def _canonicalize_index(node: Any, vector: Vector) -> Vector:
    return algebra.take_entries(vector, np.atleast_1d(node.numeric([np.arange(len(vector))])))


def _canonicalize_multiply(node: Any, left: Any, right: Any) -> Vector:
    factors, vector = _split_constant(left, right)
    return algebra.scale_entries(_expand_operand(node, vector), factors)


def _canonicalize_divide(node: Any, vector: Vector, divisor: Any) -> Vector:
    return _canonicalize_multiply(node, vector, np.asarray(1 / divisor))


def _canonicalize_matmul(node: Any, left: Any, right: Any) -> Vector:
    matrix, vector = _split_constant(left, right)
    if matrix.ndim < 2:
        return [algebra.sum_entries(algebra.scale_entries(vector, matrix))]
    return algebra.apply_matrix(matrix if matrix is left else matrix.T, vector)


def _canonicalize_maximum(node: Any, *operands: Any) -> Vector:
    if len(operands) != 2:
        raise CanonicalizationError(f"it takes a maximum of {len(operands)} operands, not 2")
    constant, vector = (_expand_operand(node, operand) for operand in _split_constant(*operands))
    positive_part = algebra.apply_positive_part(algebra.add_vectors(vector, -constant))
    return algebra.add_vectors(positive_part, constant)


def _canonicalize_minimum(node: Any, *operands: Any) -> Vector:
    constant, vector = _split_constant(*operands)
    negated = np.asarray(-constant), algebra.scale_entries(vector, -1.0)
    return algebra.scale_entries(_canonicalize_maximum(node, *negated), -1.0)


def _canonicalize_power(node: Any, vector: Vector) -> Vector:
    return algebra.apply_power(vector, float(node.p.value))


def _canonicalize_quad_over_lin(node: Any, vector: Vector, divisor: Any) -> Vector:
    if not isinstance(divisor, np.ndarray):
        raise CanonicalizationError("it divides by a non-constant expression")
    return [algebra.sum_squares(vector) * (1 / divisor.item())]


def _canonicalize_hstack(node: Any, *vectors: Any) -> Vector:
    return [scalar for vector in vectors for scalar in algebra.to_scalars(vector)]


# By class name, since cvxpy moves these classes between releases. A subclass is looked up first.
_HANDLERS: dict[str, Any] = {
    "AddExpression": _canonicalize_add,
    "NegExpression": lambda node, vector: algebra.scale_entries(vector, -1.0),
    "multiply": _canonicalize_multiply,
    "MulExpression": _canonicalize_matmul,
    "DivExpression": _canonicalize_divide,
    "index": _canonicalize_index,
    "special_index": _canonicalize_index,
    "transpose": lambda node, vector: vector,
    "reshape": lambda node, vector: vector,
    "Promote": _expand_operand,
    "broadcast_to": _expand_operand,
    "Hstack": _canonicalize_hstack,
    "Sum": lambda node, vector: [algebra.sum_entries(vector)],
    "abs": lambda node, vector: algebra.apply_abs(vector),
    "norm1": lambda node, vector: [algebra.sum_entries(algebra.apply_abs(vector))],
    "maximum": _canonicalize_maximum,
    "minimum": _canonicalize_minimum,
    "max": lambda node, vector: [algebra.take_maximum(vector)],
    "Power": _canonicalize_power,
    "power": _canonicalize_power,
    "quad_over_lin": _canonicalize_quad_over_lin,
    "QuadForm": lambda node, vector, matrix: [algebra.apply_quadratic_form(vector, matrix)],
}
