"""cvxportfolio policies that trade only a coalition's stocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np
import pandas as pd
from cvxportfolio.costs import Cost
from cvxportfolio.policies import Policy

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.infeasibility import TERMINAL
from portexplain.engine.reference.constraints import (
    NamedConstraint,
    PeriodState,
    PortfolioConstraint,
    StepVariables,
    compile_constraint,
)
from portexplain.engine.reference.optimizer import PeriodOptimizer
from portexplain.errors import InputError
from portexplain.problem import BacktestProblem
from portexplain.problem.benchmark import compute_benchmark_weights
from portexplain.problem.cvxportfolio_internals import ExternallySolvedOptimization


@dataclass(frozen=True)
class CoalitionStocks:
    """The listed stocks that a policy may trade, and the weights of the others."""

    problem: BacktestProblem
    present: BoolArray  # of all the market's stocks

    @cached_property
    def _benchmark_weights(self) -> FloatArray:
        return compute_benchmark_weights(self.problem)

    def get_tradable_mask(self, date: pd.Timestamp) -> BoolArray:
        market = self.problem.market
        period = market.dates.get_loc(date)
        return (market.tradable[period] & self.present)[market.listed[period]]

    def get_fixed_weights(self, date: pd.Timestamp, current: FloatArray) -> FloatArray:
        """Return the post-trade weights that apply to the stocks that are not tradable."""
        if not self.problem.simulation.follows_benchmark:
            return current
        market = self.problem.market
        period = market.dates.get_loc(date)
        listed, benchmark = market.listed[period], self._benchmark_weights[period, :-1]
        return np.where(market.tradable[period, listed], benchmark[listed], current)

    def restrict_target(
        self, date: pd.Timestamp, target: pd.Series, current: pd.Series
    ) -> pd.Series:
        """Return `target` with the other stocks at their fixed weights, and the rest in cash."""
        fixed_weights = self.get_fixed_weights(date, current.to_numpy()[:-1])
        weights = np.where(self.get_tradable_mask(date), target.iloc[:-1], fixed_weights)
        return pd.Series(np.append(weights, 1 - weights.sum()), current.index)

    def __deepcopy__(self, memo: object) -> Self:
        """cvxportfolio copies the policy, which must not copy the market."""
        return self


class LexicographicPolicy(ExternallySolvedOptimization):
    """cvxportfolio evaluates the forecasts and terms, and a PeriodOptimizer chooses the trade."""

    def __init__(
        self,
        objectives: Sequence[Cost],
        constraints: Sequence[dict[str, Any]],
        benchmark: Any,
        terminal_weights: pd.Series | FloatArray | None,
        stocks: CoalitionStocks,
        require_feasible: bool,
        objective_scale: float,
    ) -> None:
        """`objectives`, with the cash return, and `constraints` have one entry per step."""
        super().__init__(
            list(objectives),
            [list(step.values()) for step in constraints],
            include_cash_return=False,
            benchmark=benchmark,
        )
        self._named_constraints, self._terminal_weights = constraints, terminal_weights
        self._stocks = stocks
        self._require_feasible, self._objective_scale = require_feasible, objective_scale

    def initialize_estimator(self, universe: pd.Index, **kwargs: Any) -> None:
        super().initialize_estimator(universe=universe, **kwargs)
        steps = [StepVariables(*variables) for variables in self.get_step_variables()]
        self.optimizer = PeriodOptimizer(
            self.get_objective_expression(),
            self._build_dynamics(steps),
            self._compile_constraints(steps, universe),
            steps,
            self._objective_scale,
        )
        self.set_solver(self._solve_period)

    def values_in_time_recursive(self, t: pd.Timestamp, **kwargs: Any) -> pd.Series:
        # The steps share one period's covariance. Keeping every period's would take gigabytes.
        self.clear_forecast_cache()
        self._date = t
        target = super().values_in_time_recursive(t=t, **kwargs)
        return self._stocks.restrict_target(t, target, kwargs["current_weights"])

    def _solve_period(self) -> None:
        weights, benchmark = (np.asarray(p.value)[:-1] for p in self.get_weight_parameters())
        is_tradable = self._stocks.get_tradable_mask(self._date)
        fixed_weights = self._stocks.get_fixed_weights(self._date, weights)
        state = PeriodState(weights, benchmark, is_tradable, fixed_weights)
        self.optimizer.solve_period(state, self._require_feasible)

    def _build_dynamics(self, steps: Sequence[StepVariables]) -> list[cp.Constraint]:
        equalities = []
        previous: cp.Expression
        previous, benchmark = self.get_weight_parameters()
        for step in steps:
            equalities += [
                cp.sum(step.z) == 0,
                step.w_plus == previous + step.z,
                step.w_plus_minus_w_bm == step.w_plus - benchmark,
            ]
            previous = step.w_plus
        return equalities

    def _compile_constraints(
        self, steps: Sequence[StepVariables], universe: pd.Index
    ) -> list[NamedConstraint]:
        constraints = [
            compiled
            for index, variables in enumerate(steps)
            for name, constraint in self._named_constraints[index].items()
            for compiled in compile_constraint(name, constraint, index, variables)
        ]
        if self._terminal_weights is None:
            return constraints
        if isinstance(self._terminal_weights, pd.Series):
            target = self._terminal_weights.reindex(universe[:-1], fill_value=0.0).to_numpy()
        else:
            target = np.asarray(self._terminal_weights)[:-1]
        terminal = PortfolioConstraint(TERMINAL, len(steps) - 1, steps[-1].w_plus[:-1] == target)
        return [*constraints, terminal]


class MaskedPolicy(Policy):
    """Wraps any policy, and cancels its trades in stocks that are not tradable."""

    def __init__(self, policy: Policy, stocks: CoalitionStocks) -> None:
        self.policy = policy
        self._stocks = stocks

    def values_in_time_recursive(
        self, t: pd.Timestamp, current_weights: pd.Series, **kwargs: Any
    ) -> pd.Series:
        weights = self.policy.values_in_time_recursive(
            t=t, current_weights=current_weights, **kwargs
        )
        target = pd.Series(weights, current_weights.index, dtype=float)
        if missing := list(target.index[:-1][~np.isfinite(target.iloc[:-1])]):
            raise make_missing_weight_error(str(t.date()), missing[0])
        return self._stocks.restrict_target(t, target, current_weights)


def make_missing_weight_error(date: str, stock: str) -> InputError:
    return InputError(
        f"On {date} the Python policy gave no finite weight for {stock}. "
        "Return a weight for every listed stock, 0 for one that is not held."
    )
