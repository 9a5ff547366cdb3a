"""The optimality conditions of a plan, as linear inequalities in its dual variables.

A *run* raises one stock's position from one step of the plan through a later one. The plan is
optimal if no run, up or down, improves the Lagrangian, unless a bound blocks it.
"""

from itertools import combinations_with_replacement

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.optimality.dual_programs import (
    maximize_shift,
    minimize_norm,
    solve_equations,
)
from portexplain.engine.optimality.subdifferential import (
    CENTER,
    ERROR,
    LOWER,
    RADIUS,
    UPPER,
    SolvedPeriod,
    Subdifferential,
)
from portexplain.engine.tolerances import OPTIMALITY_TOLERANCE

# The tolerances of a Subdifferential, tried in order. Only Clarabel's plans need the later ones.
_PLAN_TOLERANCES = ((1e-9, 0.0), (1e-9, 1e-12), (1e-8, 1e-9), (1e-7, 1e-7), (1e-5, 1e-5))
# Of a run's slope, relative to the objective's scale.
_MAX_RESIDUAL = 100 * OPTIMALITY_TOLERANCE
# Makes the multipliers, not the compositions' subgradients, the ones that are minimized.
_SUBGRADIENT_COST = 1e-3


class OptimalityConditions:
    """The conditions of one plan, and the smallest dual variables that satisfy them.

    Attributes:
        duals: The dual variables of `subdifferential`, of which the first is 1.
        residual: The largest violation of a condition, relative to the objective's scale.
    """

    def __init__(
        self, period: SolvedPeriod, subdifferential: Subdifferential, fixed_stock: int | None
    ) -> None:
        self.period, self.subdifferential = period, subdifferential
        self._runs = _build_runs(len(period.blocks) // 2)
        self._scale = period.compute_objective_scale()
        # Each has shape (runs, stocks, dual variables).
        center, radius, error = self._sum_over_runs()
        self._column_scales = self._compute_column_scales(center, radius)
        factors = self._column_scales / self._scale
        center, radius, self._error = center * factors, radius * factors, error * factors
        # The rate at which the Lagrangian falls along each run, down and then up.
        self._slopes = np.stack([radius + center, radius - center])
        self._is_feasible = self._find_feasible_runs()
        self._applies = self._is_feasible & ~self._select_first_runs(fixed_stock)
        self._side_rows = self._build_side_rows()
        self._is_equation = self._applies.all(axis=0) & ~(radius + self._error).any(axis=-1)
        self._scaled_duals, self._is_unique = self._solve_duals(center[self._is_equation])
        self.duals = self._scaled_duals * self._column_scales
        self.residual = -float((self._get_rows(self._applies) @ self._scaled_duals).min(initial=0))

    @classmethod
    def from_period(
        cls, period: SolvedPeriod, fixed_stock: int | None = None
    ) -> OptimalityConditions:
        """Return the conditions under the tightest tolerance that the plan satisfies.

        Args:
            fixed_stock: A stock whose first trade was held at zero in the solve.
        """
        attempts = []
        for tolerances in _PLAN_TOLERANCES:
            attempts.append(cls(period, Subdifferential(period, *tolerances), fixed_stock))
            if attempts[-1].residual <= _MAX_RESIDUAL:
                break
        return min(attempts, key=lambda attempt: attempt.residual)

    def compute_entry_shift(self, stock: int, step_slopes: FloatArray) -> float:
        """Return the largest rise in a stock's forecast at which no run buys it in the first step.

        The multipliers take their most resistant values. Infinite if no run can buy the stock.

        Args:
            step_slopes: The objective's gradient at each step, per unit of the rise.
        """
        is_first = self._select_first_runs(stock)
        is_buying = self._is_feasible[UPPER] & is_first
        if not is_buying.any():
            return np.inf
        rows = self._slopes[UPPER][is_buying]
        gains = self._runs[is_buying[:, stock], 1::2] @ step_slopes
        if self._is_unique and not (self._is_equation & is_first).any():
            return float((rows @ self._scaled_duals / gains).min()) * self._scale
        others = self._get_rows(self._applies & ~is_first)
        others[:, 0] -= np.minimum(others @ self._scaled_duals, 0.0)
        return maximize_shift(rows / gains[:, None], others, self._list_signs()) * self._scale

    def _sum_over_runs(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        totals = np.zeros((3, *self.period.blocks.shape, len(self.subdifferential.variables)))
        for (_, column), intervals in self.subdifferential.intervals.items():
            totals[..., column] += intervals
        flat, shape = totals.reshape(*totals.shape[:2], -1), (-1, *totals.shape[2:])
        radii = np.abs(self._runs) @ flat[RADIUS], np.abs(self._runs) @ flat[ERROR]
        center, radius, error = (
            each.reshape(shape) for each in (self._runs @ flat[CENTER], *radii)
        )
        return center, radius, error

    def _compute_column_scales(self, center: FloatArray, radius: FloatArray) -> FloatArray:
        """Return the size at which each dual variable's gradient matches the objective's scale."""
        sizes = (np.abs(center) + radius)[:, self.period.is_free].max(axis=(0, 1), initial=0.0)
        scales = self._scale / np.where(sizes > 0, sizes, 1.0)
        scales[0] = 1.0
        return scales

    def _find_feasible_runs(self) -> BoolArray:
        """Return shape (2, runs, stocks): whether no bound blocks the run down, and up."""
        is_active = np.zeros((2, *self.period.blocks.shape), dtype=bool)
        for masks in self.subdifferential.active_bounds.values():
            is_active |= masks
        is_blocked = (self._runs > 0) @ is_active | (self._runs < 0) @ is_active[[UPPER, LOWER]]
        return ~is_blocked & self.period.is_free

    def _select_first_runs(self, stock: int | None) -> BoolArray:
        """Return shape (runs, stocks): the runs of `stock` that start at the first step."""
        return np.outer(self._runs[:, 0] > 0, np.arange(len(self.period.is_free)) == stock)

    def _build_side_rows(self) -> FloatArray:
        conditions = self.subdifferential.side_conditions
        rows = np.zeros((len(conditions), len(self._column_scales)))
        for row, condition in zip(rows, conditions, strict=True):
            row[list(condition)] = list(condition.values())
        rows *= self._column_scales
        return rows / np.abs(rows[:, 1:]).max(axis=1, keepdims=True, initial=0.0)

    def _get_rows(self, runs: BoolArray) -> FloatArray:
        """Return the rows whose product with the scaled duals must not be negative."""
        return np.vstack([(self._slopes + self._error)[runs], self._side_rows])

    def _list_signs(self) -> BoolArray:
        return np.array([each.is_signed for each in self.subdifferential.variables[1:]], bool)

    def _solve_duals(self, equations: FloatArray) -> tuple[FloatArray, bool]:
        """Return the scaled duals, and whether they are unique."""
        is_signed = self._list_signs()
        if (duals := solve_equations(equations, is_signed)) is not None:
            return duals, True
        variables = self.subdifferential.variables[1:]
        costs = np.array([1.0 if each.is_multiplier else _SUBGRADIENT_COST for each in variables])
        return minimize_norm(self._get_rows(self._applies), costs, is_signed), False


def _build_runs(horizon: int) -> FloatArray:
    """Return each run's change in each block, of shape (runs, 2 * horizon)."""
    pairs = list(combinations_with_replacement(range(horizon), 2))
    runs = np.zeros((len(pairs), 2 * horizon + 1))
    for run, (first, last) in zip(runs, pairs, strict=True):
        run[2 * first + 1 : 2 * last + 2 : 2] = 1.0
        run[[2 * first, 2 * last + 2]] = 1.0, -1.0
    return runs[:, :-1]
