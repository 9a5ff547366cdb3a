"""Validates the request, explains the period and builds the result."""

import datetime
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from joblib import cpu_count

from portexplain.analysis.explain_trade.findings import describe_period
from portexplain.analysis.policy_source import PolicySource, find_optimizer, to_problem
from portexplain.analysis.provenance import build_problem_provenance, format_problem_name
from portexplain.data.market import MarketData
from portexplain.date_range import parse_iso_date
from portexplain.engine.canonical.forms import CanonicalizationError
from portexplain.engine.explanation.canonical_explanation import explain_on_solvers
from portexplain.engine.explanation.cvxpy_explanation import explain_on_cvxpy
from portexplain.engine.explanation.records import PeriodExplanation
from portexplain.engine.interface import SolverFailure, UndefinedPayoffError
from portexplain.errors import InputError
from portexplain.flags import format_arguments, format_option
from portexplain.formatting import format_list, format_value
from portexplain.games import failures
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.players import validate_name
from portexplain.games.repeatability import validate_repeatability
from portexplain.problem import BacktestProblem
from portexplain.results.trade import ConstraintEffect, StockTrade, TradeExplanation

_LOG = logging.getLogger(__name__)


def explain_date(
    source: PolicySource,
    date: datetime.date | str,
    stocks: Sequence[str],
    execution: Execution,
    reporter: ProgressReporter | None = None,
) -> TradeExplanation:
    """Explain `stocks`, or if that is empty every stock in the universe on `date`."""
    reporter, timestamp = reporter or ProgressReporter(), _parse_date(date)
    reporter.start_stage("Reading the data")
    problem = to_problem(source)
    market, period = problem.market, _find_period(problem.market, timestamp)
    for stock in stocks:
        validate_name(stock, market.stocks, "stock of the universe", format_option("stocks"))
    requested = [market.stocks.index(stock) for stock in dict.fromkeys(stocks)]
    indices = requested or np.flatnonzero(market.listed[period]).tolist()
    reporter.start_stage("Backtesting up to the date", 1)
    explanation = _run_explanation(problem, period, indices, execution, reporter)
    ranked = sorted(explanation.constraints, key=lambda each: -np.nan_to_num(each.objective_gain))
    explanation = replace(explanation, constraints=ranked)
    flags = format_arguments(date=timestamp.date(), stocks=tuple(stocks))
    return TradeExplanation(
        title=format_problem_name(problem),
        provenance=build_problem_provenance(problem, flags, execution),
        date=str(timestamp.date()),
        stocks=tuple(_build_stock(explanation, market.stocks[each], each) for each in indices),
        constraints=tuple(
            ConstraintEffect(
                name=each.name,
                active=each.is_active,
                multiplier=each.multiplier,
                objective_gain=each.objective_gain,
            )
            for each in ranked
        ),
        objective=explanation.objective,
        cash_weight=1 - math.fsum(explanation.weights_after),
        forecast_term=explanation.forecast_name,
        sentences=tuple(describe_period(explanation, market, period, requested)),
        notes=market.notes,
    )


def _parse_date(date: datetime.date | str) -> pd.Timestamp:
    try:
        return pd.Timestamp(parse_iso_date(date))
    except ValueError:
        raise InputError(
            f"{format_option('date')} must be a date such as 2021-03-17, not {format_value(date)}."
        ) from None


def _find_period(market: MarketData, date: pd.Timestamp) -> int:
    dates = market.dates[:-1].normalize()
    period = int(dates.searchsorted(date))
    if date in dates:
        return period
    nearest = [str(each.date()) for each in dates[max(period - 1, 0) : period + 1]]
    raise InputError(
        f"{format_option('date')}: {date.date()} is not a rebalancing date. The nearest "
        f"{'are' if len(nearest) > 1 else 'is'} {format_list(nearest)}."
    )


def _run_explanation(
    problem: BacktestProblem,
    period: int,
    stocks: list[int],
    execution: Execution,
    reporter: ProgressReporter,
) -> PeriodExplanation:
    location = problem.strategy.location
    if (strategy := find_optimizer(problem)) is None:
        raise InputError(
            f"{location}: the policy is a rule, not an optimisation, so its trades have no "
            "gradients or multipliers. Use backtest for its weights."
        )
    if problem.runs_user_code:
        from portexplain.problem.user_outputs import validate_determinism

        validate_determinism(problem)
        validate_repeatability(problem, execution.engine)
    optimizer, thread_count = replace(problem, strategy=strategy), execution.jobs or cpu_count()
    task = partial(explain_on_solvers, optimizer, period, stocks, thread_count, reporter.advance)
    try:
        with problem.run_user_code():
            try:
                if execution.engine == "auto":
                    return task() if problem.runs_user_code else reporter.run_native(task)
            except CanonicalizationError as reason:
                _LOG.info("Running on cvxportfolio's simulator, which is much slower: %s", reason)
            return explain_on_cvxpy(optimizer, period, stocks, reporter.advance)
    except CanonicalizationError as reason:
        raise InputError(f"{location}: the trade cannot be explained: {reason}.") from None
    except UndefinedPayoffError as error:
        raise failures.make_policy_error(location, error) from None
    except SolverFailure as error:
        raise failures.make_solver_error(error, "the policy") from error


def _build_stock(explanation: PeriodExplanation, name: str, index: int) -> StockTrade:
    forecasts = explanation.forecasts
    return StockTrade(
        name=name,
        weight_before=explanation.weights_before[index],
        weight_after=explanation.weights_after[index],
        target_weight=explanation.target_weights[index],
        forecast=None if forecasts is None else forecasts[index],
        entry_forecast=explanation.entry_forecasts[index],
        gradient={term: values[index] + 0.0 for term, values in explanation.gradients.items()},
    )
