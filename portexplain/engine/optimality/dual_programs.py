"""Small linear problems in the dual variables v, where v[0] is 1 and the others are unknown.

An argument named `rows` stands for the conditions rows @ v >= 0. An unknown that is not marked in
`is_signed` must not be negative.
"""

from typing import Any

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.errors import RunError

_RANK_TOLERANCE = 1e-7
_FEASIBILITY_TOLERANCE = 1e-9
# Of two constraints that can replace each other, the earlier takes the multiplier.
_ORDER_COST = 1e-6
_OPTIMAL, _UNBOUNDED = 0, 3


def solve_equations(equations: FloatArray, is_signed: BoolArray) -> FloatArray | None:
    """Return the v with equations @ v = 0, or None if the equations do not determine it."""
    if not len(is_signed):
        return np.ones(1)
    unknowns, _, _, singular_values = np.linalg.lstsq(equations[:, 1:], -equations[:, 0])
    if (singular_values > _RANK_TOLERANCE).sum() < len(is_signed):
        return None
    return np.append(1.0, np.where(is_signed, unknowns, np.maximum(unknowns, 0.0)))


def minimize_norm(rows: FloatArray, costs: FloatArray, is_signed: BoolArray) -> FloatArray:
    """Return the v of least weighted l1 norm, among those that violate `rows` the least."""
    if len(costs) == 1 and (duals := _minimize_scalar(rows, bool(is_signed[0]))) is not None:
        return duals
    columns = np.hstack([rows[:, 1:], -rows[:, 1:][:, is_signed]])
    costs = costs * (1 + _ORDER_COST * np.arange(len(costs)))
    costs, offsets = np.append(costs, costs[is_signed]), rows[:, 0]
    result = _solve_linear_program(costs, columns, offsets)
    if result.status != _OPTIMAL:
        with_slack = np.column_stack([columns, np.ones(len(rows))])
        slack_cost = np.append(np.zeros(len(costs)), 1.0)
        closest = _require_optimum(_solve_linear_program(slack_cost, with_slack, offsets))
        slack = closest.x[-1] + _FEASIBILITY_TOLERANCE
        result = _require_optimum(_solve_linear_program(costs, columns, offsets + slack))
    unknowns, negative_parts = np.split(np.maximum(result.x, 0.0), [len(is_signed)])
    unknowns[is_signed] -= negative_parts
    return np.append(1.0, unknowns)


def maximize_shift(shifted_rows: FloatArray, rows: FloatArray, is_signed: BoolArray) -> float:
    """Return the largest min(shifted_rows @ v) over the v that satisfy `rows`."""
    stacked = np.vstack([shifted_rows, rows])
    is_shifted = np.arange(len(stacked)) < len(shifted_rows)
    result = _solve_linear_program(
        np.append(np.zeros(len(is_signed)), -1.0),
        np.column_stack([stacked[:, 1:], -1.0 * is_shifted]),
        stacked[:, 0],
        [(None if signed else 0.0, None) for signed in (*is_signed, True)],
    )
    return np.inf if result.status == _UNBOUNDED else float(_require_optimum(result).x[-1])


def _minimize_scalar(rows: FloatArray, is_signed: bool) -> FloatArray | None:
    """Solve `minimize_norm` for one unknown in closed form. None if `rows` are infeasible."""
    roots = -rows[:, 0] / np.where(np.abs(rows[:, 1]) > _RANK_TOLERANCE, rows[:, 1], np.nan)
    low = np.fmax.reduce(roots[rows[:, 1] > 0], initial=-np.inf)
    high = np.fmin.reduce(roots[rows[:, 1] < 0], initial=np.inf) if is_signed else np.inf
    duals = np.array([1.0, max(low, min(high, 0.0))])
    return duals if (rows @ duals >= -_FEASIBILITY_TOLERANCE).all() else None


def _solve_linear_program(
    costs: FloatArray, columns: FloatArray, offsets: FloatArray, bounds: Any = (0.0, None)
) -> Any:
    """Minimize costs @ x, subject to columns @ x + offsets >= 0."""
    from scipy.optimize import linprog

    options = {"presolve": False, "primal_feasibility_tolerance": _FEASIBILITY_TOLERANCE}
    return linprog(costs, -columns, offsets, bounds=bounds, method="highs-ds", options=options)


def _require_optimum(result: Any) -> Any:
    if result.status != _OPTIMAL:
        raise RunError(f"The linear program of the multipliers failed: {result.message}")
    return result
