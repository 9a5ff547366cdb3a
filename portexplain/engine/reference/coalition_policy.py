"""Builds one coalition's cvxportfolio policy, and interprets its solutions and errors."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cvxportfolio as cvx
import numpy as np
from cvxportfolio.costs import Cost
from cvxportfolio.errors import NumericalSolverError, ProgramUnbounded
from cvxportfolio.policies import Policy

from portexplain.engine.conic.lexicographic import InfeasibleConstraintsError
from portexplain.engine.conic.solver import ConicSolverError, UnboundedProgramError
from portexplain.engine.infeasibility import make_bounds_error, make_infeasibility_error
from portexplain.engine.interface import (
    Coalitions,
    SolverFailure,
    UndefinedPayoffError,
)
from portexplain.engine.reference.optimizer import InfeasibleBoundsError
from portexplain.engine.reference.policies import CoalitionStocks, LexicographicPolicy, MaskedPolicy
from portexplain.errors import InputError, PortexplainError
from portexplain.problem import BacktestProblem, Role, Rule
from portexplain.problem.cvxportfolio_internals import isolate_money_limits
from portexplain.problem.user_source import convert_user_error

_OPTIMIZATION_TYPES = (
    cvx.SinglePeriodOptimization,
    cvx.MultiPeriodOptimization,
    cvx.SinglePeriodOpt,
    cvx.MultiPeriodOpt,
)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """cvxportfolio would repeat its warnings, and those of pandas, in every period."""
    logger = logging.getLogger("cvxportfolio")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


class CoalitionPolicy:
    """The cvxportfolio policy of `coalition`, which has one row, for one backtest."""

    _policy: Any = None

    def __init__(
        self, problem: BacktestProblem, coalition: Coalitions, objective_scale: float = 1.0
    ) -> None:
        self._problem, self._strategy, self._market = problem, problem.strategy, problem.market
        self._coalition, self._objective_scale = coalition, objective_scale
        self._stocks = CoalitionStocks(problem, coalition.stocks[0])
        self._require_feasible = bool(coalition.require_feasible[0])

    def build_policy(self) -> Policy:
        """Return a LexicographicPolicy, or a rule inside a MaskedPolicy."""
        rule = self._strategy.rule
        self._policy = self._build_rule_policy(rule) if rule else self._build_term_policy()
        isolate_money_limits(self._policy)
        return self._policy

    @property
    def is_relaxed(self) -> bool:
        """Whether the coupling constraints were relaxed in the last period."""
        return isinstance(self._policy, LexicographicPolicy) and self._policy.optimizer.is_relaxed

    def find_binding_terms(self) -> list[bool]:
        """Return whether each of `strategy.term_names` was binding in the last period."""
        is_optimized = isinstance(self._policy, LexicographicPolicy)
        active_names = self._policy.optimizer.find_active_constraints() if is_optimized else set()
        return [name in active_names for name in self._strategy.term_names]

    def _build_term_policy(self) -> Policy:
        strategy, market = self._strategy, self._market
        steps = [self._build_step_terms(step) for step in range(strategy.horizon)]
        objectives, constraints = zip(*steps, strict=True)
        benchmark = strategy.build_benchmark(market)
        terminal_weights = strategy.terminal and strategy.terminal.build_series(market)
        return self._build_lexicographic_policy(
            objectives, constraints, benchmark, terminal_weights
        )

    def _build_step_terms(self, step: int) -> tuple[Cost, dict[str, Any]]:
        """Return the coalition's objective for one planning step, and its constraints by name."""
        objective, constraints = float(self._strategy.include_cash_return) * cvx.CashReturn(), {}
        terms = zip(self._strategy.terms.items(), self._coalition.terms[0], strict=True)
        for (name, term), is_present in terms:
            variant = term if is_present else term.when_off
            if variant is None or not variant.applies_at(step):
                continue
            estimator = variant.build(self._market)
            if variant.is_objective:
                sign = 1 if variant.role is Role.RETURN else -1
                objective += sign * variant.weight * estimator
            else:
                constraints[name] = estimator
        return objective, constraints

    def _build_rule_policy(self, rule: Rule) -> Policy:
        """Constrain a built-in optimization policy, or cancel the trades of any other."""
        policy = rule.build_policy(frozenset(self._coalition.list_present_names(self._problem)))
        if type(policy) not in _OPTIMIZATION_TYPES:
            return MaskedPolicy(policy, self._stocks)
        constraints = [
            {f"{type(item).__name__} (constraint {n})": item for n, item in enumerate(step, 1)}
            for step in policy.constraints
        ]
        return self._build_lexicographic_policy(
            policy.objective, constraints, policy.benchmark, policy.terminal_constraint
        )

    def _build_lexicographic_policy(
        self, objectives: Any, constraints: Any, benchmark: Any, terminal_weights: Any
    ) -> LexicographicPolicy:
        return LexicographicPolicy(
            objectives,
            constraints,
            benchmark,
            terminal_weights,
            self._stocks,
            self._require_feasible,
            self._objective_scale,
        )

    def translate_error(self, error: Exception, period: int) -> PortexplainError:
        """Return the error to report for one raised while `period` was evaluated."""
        strategy, market = self._strategy, self._market
        date = str(market.dates[period].date())
        if isinstance(error, UnboundedProgramError | ProgramUnbounded):
            return UndefinedPayoffError("unbounded", self._coalition, date)
        if isinstance(error, ConicSolverError | NumericalSolverError):
            return SolverFailure(str(error), self._coalition, date)
        if isinstance(error, InfeasibleConstraintsError):
            optimizer = self._policy.optimizer
            names = optimizer.constraint_names
            return make_infeasibility_error(strategy, date, names, optimizer.is_feasible)
        if isinstance(error, InfeasibleBoundsError):
            optimizer = self._policy.optimizer
            stock = market.stocks[np.flatnonzero(market.listed[period])[error.stock_index]]
            is_feasible = partial(optimizer.has_feasible_bounds, error.stock_index)
            names = optimizer.constraint_names
            return make_bounds_error(strategy, date, stock, names, is_feasible)
        if user_error := convert_user_error(error, strategy.user_sources):
            return InputError(f"{user_error} (on {date})")
        # cvxportfolio adds a note for each enclosing estimator, innermost first.
        innermost_note = "".join(f" {note}" for note in getattr(error, "__notes__", [])[:1])
        return InputError(
            f"{strategy.location}: the policy cannot be evaluated on {date}. "
            f"{type(error).__name__}: {error}{innermost_note}"
        )
