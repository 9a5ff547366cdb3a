"""Solves with Clarabel a period that the compiled solvers did not, or finds its conflict."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.batch.compiled_policy import PortfolioState, plan_trades
from portexplain.engine.batch.period import Period, TermVariant
from portexplain.engine.batch.workspaces import Buffers
from portexplain.engine.canonical.forms import TYPICAL_RETURN, ScalarExpression
from portexplain.engine.conic.portfolio import (
    PortfolioProblem,
    is_feasible,
    solve_portfolio_problem,
)
from portexplain.engine.infeasibility import make_bounds_error, make_infeasibility_error
from portexplain.engine.interface import InfeasibleError
from portexplain.engine.solvers.program import Workspace
from portexplain.engine.tolerances import WEIGHT_TOLERANCE
from portexplain.problem import BacktestProblem


class ConicFallback:
    """The conic problem of one portfolio in one period."""

    def __init__(
        self,
        problem: BacktestProblem,
        variants: list[TermVariant],
        period: Period,
        buffers: Buffers,
        portfolio: PortfolioState,
    ) -> None:
        """`portfolio` has one row over all of the market's stocks, and is overwritten."""
        self._problem, self._variants, self._period = problem, variants, period
        self._buffers, self._portfolio = buffers, portfolio
        portfolio.requires_conic_solver[0] = True
        self._enabled: BoolArray = portfolio.variants[0].copy()

    def solve_plan(self) -> tuple[FloatArray, bool]:
        """Return the optimal blocks, and whether coupling constraints were relaxed."""
        return solve_portfolio_problem(self._build_problem(self._enabled))

    def explain_infeasibility(self) -> InfeasibleError:
        """Return the error that names a smallest infeasible subset of the constraints."""

        def is_feasible_subset(names: Sequence[str]) -> bool:
            return is_feasible(self._build_problem(self._select_variants(names)))

        strategy, names = self._problem.strategy, self._list_constraint_names()
        return make_infeasibility_error(strategy, self._period.date, names, is_feasible_subset)

    def explain_infeasible_bounds(self) -> InfeasibleError:
        """Return the error for the first stock whose lower bound exceeds its upper bound."""
        index = int(self._find_crossed_bounds(self._enabled).argmax())

        def is_feasible_subset(names: Sequence[str]) -> bool:
            return not self._find_crossed_bounds(self._select_variants(names))[index]

        strategy, stock = self._problem.strategy, self._problem.market.stocks[index]
        names = self._list_constraint_names()
        return make_bounds_error(strategy, self._period.date, stock, names, is_feasible_subset)

    def _list_constraint_names(self) -> list[str]:
        return [
            self._variants[index].name
            for index in np.flatnonzero(self._enabled).tolist()
            if any(step.constraints or step.bounds for step in self._period.terms[index])
        ]

    def _select_variants(self, names: Sequence[str]) -> BoolArray:
        return self._enabled & np.array([variant.name in names for variant in self._variants])

    def _compute_bounds(self, enabled: BoolArray) -> Workspace:
        self._portfolio.variants[0] = enabled
        plan_trades(*self._buffers, self._portfolio)
        return self._buffers.work

    def _find_crossed_bounds(self, enabled: BoolArray) -> BoolArray:
        work = self._compute_bounds(enabled)
        return np.any(work.lower > work.upper + WEIGHT_TOLERANCE, axis=0)

    def _build_problem(self, enabled: BoolArray) -> PortfolioProblem:
        work, value = self._compute_bounds(enabled), float(self._portfolio.value[0])
        costs, constraints = [ScalarExpression()] * (len(work.x) // 2), []
        scale = 0.0
        for index in np.flatnonzero(enabled).tolist():
            steps, weight = self._period.terms[index], self._variants[index].weight
            scale += (steps[0].cost * weight).compute_objective_scale()
            for step, term in enumerate(steps):
                costs[step] += term.cost.scale_to_value(value) * weight
                constraints += [
                    (step, replace(each, expression=each.expression.scale_to_value(value)))
                    for each in term.constraints
                ]
        is_free = self._portfolio.present[0] & self._period.program.tradable
        arrays = (work.lower.copy(), work.upper.copy(), work.x.copy(), is_free)
        return PortfolioProblem(costs, scale or TYPICAL_RETURN, constraints, *arrays)
