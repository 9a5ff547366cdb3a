"""Explains a period on cvxpy, for a policy that the batch engine does not take.

Each term has its own copy of the trades and positions. The dual variables of the equalities that
tie the copies together are the terms' gradients. Where those are not unique, they are Clarabel's.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import cvxpy as cp
import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.canonical.compiled_term import CompiledTerm
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.custom_terms import CustomTerm
from portexplain.engine.conic.lexicographic import OBJECTIVE_SCALE
from portexplain.engine.explanation.forecast_term import ForecastTerm, NoEntryError
from portexplain.engine.explanation.records import (
    ConstraintEffect,
    OtherGradients,
    PeriodExplanation,
)
from portexplain.engine.infeasibility import TERMINAL
from portexplain.engine.interface import Coalitions, Progress, SolverFailure
from portexplain.engine.reference.coalition_policy import suppress_warnings
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.problem import BacktestProblem

# The purchase whose multiplier gives an entry forecast, and the tolerance of that forecast.
_ENTRY_TRADE, _ENTRY_TOLERANCE = 1e-7, 1e-8
# Tried in order, until Clarabel reaches one.
_SOLVER_TOLERANCES = (1e-12, 1e-10, 1e-8)


class _Copy(NamedTuple):
    """One term at one step. The cash return has the name None."""

    name: str | None
    step: int
    cost: Any
    limits: list[cp.Constraint]
    ties: list[cp.Constraint]  # of the trades, of the positions, and then of the term's variables


@dataclass(frozen=True)
class _Solution:
    objective: float  # infinite if the problem is unbounded, and NaN if it is infeasible
    cash: float


class _PeriodModel:
    """The period's problem over the listed stocks. Its duals are those of the latest solve."""

    def __init__(
        self, problem: BacktestProblem, index: int, states: tuple[FloatArray, FloatArray]
    ) -> None:
        """`states` holds the weights before each trade and the values, from the first period."""
        market, strategy = problem.market, problem.strategy
        self._problem, self._index, self.listed = problem, index, market.listed[index]
        self._context = EstimatorContext(problem)
        count = int(self.listed.sum())
        self.positions = [cp.Variable(count) for _ in range(strategy.horizon)]
        previous = [states[0][index, self.listed], *self.positions[:-1]]
        self.trades = [new - old for new, old in zip(self.positions, previous, strict=True)]
        self.copies = [
            self._copy_term(name, step, compiled)
            for name, objects in self._evaluate_terms(states).items()
            for step, compiled in objects.items()
        ]
        if strategy.terminal is not None:
            target = strategy.terminal.build_series(market)[list(market.stocks)].to_numpy(float)
            limit = cp.norm1(self.positions[-1] - target[self.listed]) <= 0
            self.copies.append(_Copy(TERMINAL, strategy.horizon - 1, 0.0, [limit], []))
        is_frozen = 1.0 * ~market.tradable[index, self.listed]
        self.freezes = [cp.multiply(is_frozen, trades) == 0 for trades in self.trades]

    def _evaluate_terms(
        self, states: tuple[FloatArray, FloatArray]
    ) -> dict[str | None, dict[int, CompiledTerm]]:
        """Call the objects on every period so far, since they may hold state."""
        market, strategy, context = self._problem.market, self._problem.strategy, self._context
        terms: dict[str | None, CustomTerm] = {
            name: CustomTerm(term, market, strategy.horizon, is_charged=False)
            for name, term in strategy.terms.items()
        }
        terms[None] = CustomTerm(None, market, strategy.horizon, is_charged=False)
        for period in range(self._index + 1):
            state = states[0][period], float(states[1][period])
            for objects in terms.values():
                objects.start_period(context, period)
                for step, compiled in objects.steps.items():
                    arguments = context.get_portfolio_arguments(period, *state)
                    compiled.update_parameters(context, period, step, arguments)
        return {name: objects.steps for name, objects in terms.items()}

    def _copy_term(self, name: str | None, step: int, compiled: CompiledTerm) -> _Copy:
        trades, positions = (cp.Variable(self.positions[0].size) for _ in range(2))
        z, w_plus, active = compiled.variables
        ties = [
            trades == self.trades[step],
            positions == self.positions[step],
            z == cp.hstack([trades, -cp.sum(trades, keepdims=True)]),
            w_plus == cp.hstack([positions, 1 - cp.sum(positions, keepdims=True)]),
            active == w_plus - self._context.get_benchmark_weights(self._index),
        ]
        strategy = self._problem.strategy
        if name is not None and strategy.is_constraint(name):
            return _Copy(name, step, 0.0, compiled.expressions, ties)
        weight = strategy.include_cash_return if name is None else strategy.terms[name].weight
        return _Copy(name, step, float(weight) * compiled.expressions[0], [], ties)

    def solve_problem(
        self, removed: str | None = None, bonus: Any = 0.0, limits: tuple[cp.Constraint, ...] = ()
    ) -> _Solution:
        """Solve without the constraint `removed`, with `bonus` in the objective and `limits`."""
        copies = [copy for copy in self.copies if not (copy.limits and copy.name == removed)]
        cost = sum(copy.cost for copy in copies) - bonus
        constraints = [each for copy in copies for each in (*copy.limits, *copy.ties)]
        problem = cp.Problem(
            cp.Minimize(OBJECTIVE_SCALE * cost), [*constraints, *self.freezes, *limits]
        )
        for tolerance in _SOLVER_TOLERANCES:
            settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
            try:
                problem.solve(cp.CLARABEL, ignore_dpp=True, **settings)
            except cp.SolverError:
                continue
            if problem.status == cp.OPTIMAL:
                cash = 1 - float(np.asarray(self.positions[0].value).sum())
                return _Solution(-cast(float, problem.value) / OBJECTIVE_SCALE, cash)
            if problem.status in (cp.UNBOUNDED, cp.INFEASIBLE):
                return _Solution(np.inf if problem.status == cp.UNBOUNDED else np.nan, np.nan)
        raise self.make_failure(f"Clarabel ended with status {problem.status}")

    def make_failure(self, reason: str) -> SolverFailure:
        date = str(self._problem.market.dates[self._index].date())
        return SolverFailure(
            reason, Coalitions.make_grand_coalition(self._problem, require_feasible=True), date
        )

    def sum_duals(self, constraints: list[cp.Constraint]) -> FloatArray:
        """Return the sum of the constraints' dual variables, over all of the market's stocks."""
        total = np.zeros(len(self.listed))
        for constraint in constraints:
            total[self.listed] += constraint.dual_value / OBJECTIVE_SCALE
        return total


def explain_on_cvxpy(
    problem: BacktestProblem, index: int, stocks: list[int], progress: Progress
) -> PeriodExplanation:
    """As `explain_on_solvers`, after a backtest on the reference engine."""
    weights, returns = ReferenceEngine(problem).run_first_periods(index + 1, progress)
    states = problem.market.compute_states(weights, returns)
    with suppress_warnings():
        model = _PeriodModel(problem, index, states)
        solution = model.solve_problem()
        if not np.isfinite(solution.objective):
            raise model.make_failure("a limit on trades overrides a limit on positions")
        before, target = states[0][index], _find_target(model, weights[index], problem)
        gradients, multipliers = _read_gradients(model, problem, index), _read_multipliers(model)
        term = ForecastTerm.from_problem(problem)
        forecasts = gradients[term.name] / term.weight if term else None
        entries = dict.fromkeys(stocks)
        for stock in stocks:
            is_bought = target[stock] - before[stock] > _ENTRY_TRADE
            if term and problem.market.tradable[index, stock] and not is_bought:
                compute_margin = partial(_compute_margin, model, term, stock)
                forecast = float(gradients[term.name][stock]) / term.weight
                entries[stock] = term.find_entry(forecast, compute_margin, _ENTRY_TOLERANCE)
        effects = []
        for name, multiplier in multipliers.items():
            without = solution if multiplier is None else model.solve_problem(removed=name)
            gain, is_active = without.objective - solution.objective, multiplier is not None
            effects.append(ConstraintEffect(name, is_active, multiplier or 0.0, gain, without.cash))
    return PeriodExplanation(
        weights_before=before,
        target_weights=target,
        weights_after=weights[index],
        objective=solution.objective,
        gradients=gradients,
        constraints=effects,
        forecast_name=term.name if term else None,
        forecasts=forecasts,
        entry_forecasts=entries,
    )


def _find_target(model: _PeriodModel, executed: FloatArray, problem: BacktestProblem) -> FloatArray:
    """Return the backtest's own weights, which break ties, unless the simulator alters trades."""
    settings = problem.simulation
    if not (
        settings.round_trades or settings.reject_trades_below or settings.max_fraction_liquidity
    ):
        return executed
    target = np.zeros(len(executed))
    target[model.listed] = model.positions[0].value
    return target


def _read_gradients(
    model: _PeriodModel, problem: BacktestProblem, index: int
) -> dict[str, FloatArray]:
    def sum_first_step(name: str | None) -> FloatArray:
        copies = (copy for copy in model.copies if copy.name == name and copy.step == 0)
        return model.sum_duals([tie for copy in copies for tie in copy.ties[:2]])

    strategy, market = problem.strategy, problem.market
    is_frozen = market.listed[index] & ~market.tradable[index]
    has_cash = strategy.include_cash_return and market.cash_returns[index - len(market.listed) - 1]
    later_steps = None
    if strategy.horizon > 1:  # the next trade falls as the position rises
        ties = [tie for copy in model.copies if copy.step == 1 for tie in copy.ties[:1]]
        later_steps = is_frozen * model.sum_duals(model.freezes[1:2]) - model.sum_duals(ties)
    others = OtherGradients(
        cash=sum_first_step(None) if has_cash else None,
        later_steps=later_steps,
        not_tradable=is_frozen * -model.sum_duals(model.freezes[:1]) if is_frozen.any() else None,
    )
    return others.append_to({name: sum_first_step(name) for name in strategy.terms})


def _read_multipliers(model: _PeriodModel) -> dict[str, float | None]:
    """Return each constraint's sum of dual variables, or None if it has slack."""
    limits: dict[str, list[Any]] = {}
    for copy in model.copies:
        if copy.limits and copy.name is not None:
            limits.setdefault(copy.name, []).extend(copy.limits)
    return {
        name: sum(float(np.sum(each.dual_value)) for each in items) / OBJECTIVE_SCALE
        if any(map(_is_active, items))
        else None
        for name, items in limits.items()
    }


def _is_active(constraint: Any) -> bool:
    """At an interior-point solution, the larger of a slack and its dual is the nonzero one."""
    if not isinstance(constraint, cp.constraints.Inequality):
        return True
    slack, dual = -constraint.expr.value, constraint.dual_value
    return bool(np.any(slack < dual))


def _compute_margin(model: _PeriodModel, term: ForecastTerm, stock: int, shift: float) -> float:
    """Return the multiplier of a very small purchase, in units of the forecast."""
    column = int(model.listed[:stock].sum())
    rises = zip(term.weight * shift * term.decays, model.positions, strict=True)
    bonus = sum(rise * positions[column] for rise, positions in rises)
    purchase = model.trades[0][column] == _ENTRY_TRADE
    if not np.isfinite(model.solve_problem(bonus=bonus, limits=(purchase,)).objective):
        raise NoEntryError
    return -float(purchase.dual_value) / OBJECTIVE_SCALE / term.weight
