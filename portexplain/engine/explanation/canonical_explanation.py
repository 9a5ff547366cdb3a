"""Explains a period from its canonical terms, on the solvers of the batch engine."""

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.batch.runner import use_forecast_settings
from portexplain.engine.canonical.forms import CanonicalTerm
from portexplain.engine.explanation.canonical_entry import EntrySearch
from portexplain.engine.explanation.capture import CapturedPeriod, capture_period
from portexplain.engine.explanation.forecast_term import ForecastTerm
from portexplain.engine.explanation.records import (
    ConstraintEffect,
    OtherGradients,
    PeriodExplanation,
)
from portexplain.engine.interface import InfeasibleError, Progress, UndefinedPayoffError
from portexplain.engine.optimality.conditions import OptimalityConditions
from portexplain.engine.optimality.gradients import PlanGradients, compute_gradients
from portexplain.engine.optimality.subdifferential import SolvedPeriod
from portexplain.problem import BacktestProblem

_CASH_VARIANT = 0


def explain_on_solvers(
    problem: BacktestProblem, index: int, stocks: list[int], thread_count: int, progress: Progress
) -> PeriodExplanation:
    """Explain the period at `index` of a strategy with terms, and find entries for `stocks`.

    Raises:
        CanonicalizationError, InfeasibleError, UndefinedPayoffError, SolverFailure: As in a
            backtest on the batch engine.
    """
    count = len(problem.market.stocks)
    with use_forecast_settings():
        captured, weights_after = capture_period(problem, index, thread_count, progress)
        solution = captured.solve_plan()
        conditions = OptimalityConditions.from_period(solution)
        gradients = compute_gradients(conditions)
        term = ForecastTerm.from_problem(problem)
        search = EntrySearch(captured, conditions, term) if term else None
        return PeriodExplanation(
            weights_before=captured.portfolio.weights[0, :count],
            target_weights=solution.blocks[1, :count],
            weights_after=weights_after,
            objective=solution.evaluate_objective(),
            gradients=_build_named_gradients(captured, gradients),
            constraints=[
                _compute_effect(captured, solution, variant, gradients.multipliers.get(variant))
                for variant in solution.terms
                if _is_constraint(captured, variant)
            ],
            forecast_name=term.name if term else None,
            forecasts=search.forecasts[:count] if search else None,
            entry_forecasts={
                each: search.find_entry_forecast(each) if search else None for each in stocks
            },
        )


def _is_constraint(captured: CapturedPeriod, index: int) -> bool:
    variant = captured.variants[index]
    if variant.term_index is None:
        return index != _CASH_VARIANT  # the terminal target
    return captured.problem.strategy.is_constraint(variant.name)


def _build_named_gradients(
    captured: CapturedPeriod, gradients: PlanGradients
) -> dict[str, FloatArray]:
    """Return the gradients without padding, and with zeros for the stocks that are not listed."""
    market, period = captured.problem.market, captured.period
    listed = market.listed[period.index]
    parts = {index: each[: len(listed)] * listed for index, each in gradients.by_term.items()}
    is_frozen = listed & ~market.tradable[period.index]
    others = OtherGradients(
        cash=parts[_CASH_VARIANT] if parts[_CASH_VARIANT].any() else None,
        later_steps=gradients.later_steps[: len(listed)] if period.horizon > 1 else None,
        not_tradable=-np.sum([*parts.values()], axis=0) * is_frozen if is_frozen.any() else None,
    )
    names = {index: captured.get_term_name(index) for index in parts}
    return others.append_to({name: parts[i] for i, name in names.items() if name is not None})


def _compute_effect(
    captured: CapturedPeriod, solution: SolvedPeriod, variant: int, multiplier: float | None
) -> ConstraintEffect:
    """`multiplier` is None for a constraint with slack, whose removal changes nothing."""
    name, without = captured.variants[variant].name, solution
    if multiplier is not None:
        try:
            without = captured.solve_plan({variant: (CanonicalTerm(),) * captured.period.horizon})
        except UndefinedPayoffError:
            return ConstraintEffect(name, True, multiplier, np.inf, np.nan)
        except InfeasibleError:
            return ConstraintEffect(name, True, multiplier, np.nan, np.nan)
    gain = without.evaluate_objective() - solution.evaluate_objective()
    cash = 1 - float(without.blocks[1].sum())
    return ConstraintEffect(name, multiplier is not None, multiplier or 0.0, gain, cash)
