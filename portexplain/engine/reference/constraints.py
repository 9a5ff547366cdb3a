"""Classifies cvxpy constraints as per-stock or coupling, and computes the per-stock bounds.

This shares no code with the fast engine's bounds, so that each is a test of the other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import Equality, Inequality

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.tolerances import (
    ACTIVE_TOLERANCE,
    REFERENCE_ACTIVE_ABSOLUTE_TOLERANCE,
    REFERENCE_ACTIVE_RELATIVE_TOLERANCE,
    REFERENCE_BOUND_TOLERANCE,
)
from portexplain.problem.cvxportfolio_internals import get_infinite_bound

_ELEMENTWISE_ATOMS = (AddExpression, NegExpression, DivExpression, cp.multiply)


@dataclass(frozen=True)
class StepVariables:
    """The variables of one planning step, named as in cvxportfolio. Cash is the last entry."""

    w_plus: cp.Variable
    z: cp.Variable
    w_plus_minus_w_bm: cp.Variable


@dataclass(frozen=True)
class PerStockConstraint:
    """`expression <= 0`, where row j depends only on variable[stocks[j]].

    Attributes:
        variable_name: The field of StepVariables that holds `variable`.
        infinite_bound: A bound of at least this magnitude is treated as infinite.
    """

    name: str
    step: int
    variable_name: str
    variable: cp.Variable
    stocks: IntArray
    expression: cp.Expression
    infinite_bound: float

    def compute_interval(self) -> tuple[FloatArray, FloatArray]:
        """Return each stock's lower and upper bound at the current parameter values.

        A row is convex and linear on each side of 0, so three evaluations determine it. They
        overwrite the variable's value.
        """
        below, at_zero, above = (self._evaluate_at(value) for value in (-1.0, 0.0, 1.0))
        slopes = np.array([at_zero - below, above - at_zero])
        roots = -at_zero / np.where(slopes == 0, 1, slopes)
        is_infeasible = (slopes == 0).any(axis=0) & (at_zero > 0)
        is_finite = np.abs(roots) < self.infinite_bound
        row_lower = np.where(is_finite & (slopes < 0), roots, -np.inf).max(axis=0)
        row_upper = np.where(is_finite & (slopes > 0), roots, np.inf).min(axis=0)
        lower, upper = np.full((2, self.variable.size - 1), [[-np.inf], [np.inf]])
        lower[self.stocks] = np.where(is_infeasible, np.inf, row_lower)
        upper[self.stocks] = np.where(is_infeasible, -np.inf, row_upper)
        return lower, upper

    def is_active(self, is_tradable: BoolArray) -> bool:
        """Test whether the variable's value is at a bound for some tradable stock."""
        value = np.asarray(self.variable.value)
        lower, upper = self.compute_interval()
        self.variable.value = value
        slack = np.minimum(value[:-1] - lower, upper - value[:-1])
        return bool((is_tradable & (slack < ACTIVE_TOLERANCE)).any())

    def _evaluate_at(self, value: float) -> FloatArray:
        self.variable.save_value(np.full(self.variable.size, value))
        return np.asarray(self.expression.value, dtype=float)


@dataclass(frozen=True)
class PortfolioConstraint:
    """A coupling constraint: one that involves several stocks, or cash."""

    name: str
    step: int
    constraint: cp.Constraint

    def build_violation(self) -> cp.Expression | None:
        """Return the l1 violation, as in SoftConstraint, or None for a cone constraint."""
        if isinstance(self.constraint, Equality):
            return cp.sum(cp.abs(self.constraint.expr))
        if isinstance(self.constraint, Inequality):
            return cp.sum(cp.pos(self.constraint.expr))
        return None

    def is_active(self) -> bool:
        if not isinstance(self.constraint, Inequality):
            return True
        left, right = (side.value for side in self.constraint.args)
        tolerance = REFERENCE_ACTIVE_RELATIVE_TOLERANCE * np.abs(right)
        return bool(np.any(right - left < tolerance + REFERENCE_ACTIVE_ABSOLUTE_TOLERANCE))


type NamedConstraint = PerStockConstraint | PortfolioConstraint


def compile_constraint(
    name: str, constraint: Any, step: int, variables: StepVariables
) -> list[NamedConstraint]:
    """Compile a cvxportfolio constraint and classify its rows.

    The classification reads the cvxpy expression, so it also applies to user-defined classes.
    """
    compiled = constraint.compile_to_cvxpy(**vars(variables))
    infinite_bound = get_infinite_bound(constraint)
    return [
        classified
        for item in (compiled if isinstance(compiled, Sequence) else [compiled])
        for classified in _classify_rows(name, item, step, variables, infinite_bound)
    ]


def _classify_rows(
    name: str, constraint: cp.Constraint, step: int, variables: StepVariables, infinite_bound: float
) -> list[NamedConstraint]:
    is_comparison = isinstance(constraint, Inequality | Equality)
    if isinstance(constraint, Inequality) and (branches := _expand_abs(constraint.expr)):
        by_branch = [
            item
            for branch in branches
            for item in _classify_rows(name, branch <= 0, step, variables, infinite_bound)
        ]
        if any(isinstance(item, PerStockConstraint) for item in by_branch):
            return by_branch
    dependency = _find_row_dependency(constraint.expr) if is_comparison else None
    variable_names = {variable.id: field for field, variable in vars(variables).items()}
    if dependency is None or dependency[0].id not in variable_names:
        return [PortfolioConstraint(name, step, constraint)]
    variable, entries = dependency
    is_stock = entries < variable.size - 1
    if not is_stock.any():
        return [PortfolioConstraint(name, step, constraint)]
    expression = cp.vec(constraint.expr, order="F")
    sides = [expression, -expression] if isinstance(constraint, Equality) else [expression]
    field, rows = variable_names[variable.id], np.flatnonzero(is_stock)
    classified: list[NamedConstraint] = [
        PerStockConstraint(name, step, field, variable, entries[rows], side[rows], infinite_bound)
        for side in sides
    ]
    if not is_stock.all():
        classified += [PortfolioConstraint(name, step, side[~is_stock] <= 0) for side in sides]
    return classified


def _find_row_dependency(expression: cp.Expression) -> tuple[cp.Variable, IntArray] | None:
    """Return (x, entries) if row j is affine in x[entries[j]] or in its absolute value."""
    if isinstance(expression, _ELEMENTWISE_ATOMS):
        operands = [argument for argument in expression.args if argument.variables()]
        if len(operands) == 1 and operands[0].size == expression.size:
            return _find_row_dependency(operands[0])
        return None
    if isinstance(expression, cp.abs) and _is_variable_entries(expression.args[0]):
        expression = expression.args[0]
    if isinstance(expression, cp.Variable):
        return expression, np.arange(expression.size)
    if isinstance(expression, index | special_index) and expression.args[0].ndim == 1:
        dependency = _find_row_dependency(expression.args[0])
        if dependency is not None:
            return dependency[0], np.atleast_1d(expression.numeric([dependency[1]]))
    return None


def _is_variable_entries(expression: cp.Expression) -> bool:
    if isinstance(expression, index | special_index):
        return _is_variable_entries(expression.args[0])
    return isinstance(expression, cp.Variable)


def _expand_abs(expression: Any) -> list[cp.Expression]:
    """Return the two branches whose maximum is a convex f(|e|), if e has a shift or a scale."""
    if isinstance(expression, cp.abs):
        argument = expression.args[0]
        return [] if _is_variable_entries(argument) else [argument, -argument]
    operands = [argument for argument in expression.args if argument.variables()]
    if (
        not isinstance(expression, (*_ELEMENTWISE_ATOMS, index, special_index))
        or len(operands) != 1
    ):
        return []
    return [
        expression.copy([branch if each is operands[0] else each for each in expression.args])
        for branch in _expand_abs(operands[0])
    ]


@dataclass(frozen=True)
class PeriodState:
    """The inputs of one period's bounds, each of shape (listed_stock_count,)."""

    weights: FloatArray
    benchmark_weights: FloatArray
    is_tradable: BoolArray
    fixed_weights: FloatArray  # after the trade, of the stocks that are not tradable


def compute_bounds(
    constraints: Iterable[PerStockConstraint], horizon: int, state: PeriodState
) -> FloatArray:
    """Return the lower and the upper bounds. Trade bounds take precedence over position bounds.

    Returns:
        Shape (2, 2 * horizon, listed_stock_count). The middle axis holds the trades of every
        step, and then the positions of every step.
    """
    trades = np.full((2, horizon, len(state.weights)), [[[-np.inf]], [[np.inf]]])
    positions = trades.copy()
    for constraint in constraints:
        offset = state.benchmark_weights if constraint.variable_name == "w_plus_minus_w_bm" else 0.0
        new_lower, new_upper = np.array(constraint.compute_interval()) + offset
        lower, upper = (trades if constraint.variable_name == "z" else positions)[
            :, constraint.step
        ]
        np.maximum(lower, new_lower, out=lower)
        np.minimum(upper, new_upper, out=upper)
    trades[:, :, ~state.is_tradable] = 0
    trades[:, 0, ~state.is_tradable] = (state.fixed_weights - state.weights)[~state.is_tradable]
    return np.concatenate([trades, _clip_to_reachable(positions, trades, state.weights)], axis=1)


def find_infeasible_stocks(bounds: FloatArray) -> BoolArray:
    """Return the mask of the stocks with a lower bound above an upper bound."""
    lower, upper = bounds
    return (lower > upper + REFERENCE_BOUND_TOLERANCE).any(axis=0)


def _clip_to_reachable(
    positions: FloatArray, trades: FloatArray, weights: FloatArray
) -> FloatArray:
    """Clip each position bound to the interval that the trade bounds can reach from `weights`."""
    clipped = np.empty_like(positions)
    previous = np.array([weights, weights])
    for step in range(positions.shape[1]):
        lowest, highest = previous + trades[:, step]
        previous = clipped[:, step] = np.clip(positions[:, step], lowest, highest)
    # Infinite bounds stay infinite, because the trade bounds already imply the clipped ones.
    return np.where(np.isinf(positions), positions, clipped)
