"""Opens the batch engine, and checks the custom terms whose shared form is fitted."""

import logging
from collections.abc import Callable
from dataclasses import replace

from portexplain.arrays import FloatArray
from portexplain.engine.batch.engine import BatchEngine
from portexplain.engine.batch.period_problems import FittedTerm
from portexplain.engine.batch.runner import use_forecast_settings
from portexplain.engine.canonical.context import EstimatorContext
from portexplain.engine.canonical.custom_terms import CustomTerm, StateDependenceError
from portexplain.engine.canonical.holdings import is_equivalent
from portexplain.engine.interface import CheckCache, Coalitions, OutputFlags
from portexplain.engine.term_tracing import is_analytic_term
from portexplain.errors import PortexplainError
from portexplain.problem import BacktestProblem, Term

# The weights before each trade, (periods, stocks), and the relative values, (periods,).
type _Trajectory = tuple[FloatArray, FloatArray]

_LOG = logging.getLogger(__name__)


def create_batch_engine(problem: BacktestProblem, thread_count: int) -> BatchEngine:
    """Return the engine without a replay. Raises CanonicalizationError if there is none."""
    try:
        return BatchEngine(problem, thread_count)
    except StateDependenceError:
        from portexplain.engine.batch.per_coalition import PerCoalitionEngine

        return PerCoalitionEngine(problem)


def create_checked_engine(
    problem: BacktestProblem, thread_count: int, cache: CheckCache | None = None
) -> BatchEngine:
    """Return the engine, in whose `problem` each term that fails the check is per coalition."""
    engine = create_batch_engine(problem, thread_count)
    fitted = engine.fitted_terms
    if not fitted:
        return engine

    def find_mismatches() -> list[int]:
        _LOG.info("Checking the Python terms that read the portfolio's weights or value.")
        trajectory, context = _simulate_policy(engine), EstimatorContext(problem)
        return [
            index
            for index, item in enumerate(fitted)
            if trajectory is None
            or not is_analytic_term(item.term, context, item.is_charged)
            or not _matches_replay(item, context, trajectory)
        ]

    with use_forecast_settings():
        indices = cache(find_mismatches) if cache else find_mismatches()
    if not indices:
        return engine
    mismatches = [fitted[index].term for index in indices]
    return create_batch_engine(mark_per_coalition(problem, mismatches.__contains__), thread_count)


def _simulate_policy(engine: BatchEngine) -> _Trajectory | None:
    """Return the holdings of the grand coalition while it is solvent, or None if it fails."""
    try:
        backtests = engine.run(Coalitions.make_grand_coalition(engine.problem), OutputFlags.DETAIL)
    except PortexplainError:  # raised again if the game requests that coalition
        return None
    assert backtests.weights is not None
    return engine.problem.market.compute_states(backtests.weights[0], backtests.returns[0])


def _matches_replay(fitted: FittedTerm, context: EstimatorContext, trajectory: _Trajectory) -> bool:
    """Call fresh objects as cvxportfolio would, and compare each period with the shared form."""
    horizon = 1 if fitted.is_charged else context.problem.strategy.horizon
    objects = CustomTerm(fitted.term, context.market, horizon, fitted.is_charged)
    for period, (weights, value) in enumerate(zip(*trajectory, strict=True)):
        try:
            steps = objects.canonicalize_period(context, period, weights, float(value))
        except Exception:  # the per-coalition engine reports it, if a backtest meets it too
            return False
        listed = context.market.listed[period]
        if not all(
            is_equivalent(shared, actual, listed, weights, value, not fitted.is_charged)
            for shared, actual in zip(fitted.get_form(period), steps, strict=True)
        ):
            return False
    return True


def mark_per_coalition(
    problem: BacktestProblem, is_marked: Callable[[Term], bool]
) -> BacktestProblem:
    def mark_term(term: Term) -> Term:
        when_off = term.when_off and mark_term(term.when_off)
        is_per_coalition = term.is_per_coalition or is_marked(term)
        return replace(term, when_off=when_off, is_per_coalition=is_per_coalition)

    terms, costs = (
        {name: mark_term(term) for name, term in group.items()}
        for group in (problem.strategy.terms, problem.simulation.costs)
    )
    strategy = replace(problem.strategy, terms=terms)
    return replace(problem, strategy=strategy, simulation=replace(problem.simulation, costs=costs))
