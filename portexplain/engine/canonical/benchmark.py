"""The benchmark's weights over the window, evaluated once for each market."""

from weakref import WeakKeyDictionary

import numpy as np
from cvxportfolio import FixedWeights, MarketBenchmark, Uniform

from portexplain.arrays import FloatArray
from portexplain.data.market import MarketData
from portexplain.engine.canonical.context import EstimatorContext, uses_argument
from portexplain.engine.canonical.substitution import substitute_estimators
from portexplain.problem import BacktestProblem, Term
from portexplain.problem.benchmark import compute_benchmark_weights
from portexplain.problem.cvxportfolio_internals import evaluate_target_weights

_SUPPORTED_TYPES = (FixedWeights, MarketBenchmark, Uniform)
_SERVED_ARGUMENTS = ("past_returns", "past_volumes", "current_prices")
_WEIGHTS: WeakKeyDictionary[MarketData, dict[object, FloatArray]] = WeakKeyDictionary()


def get_benchmark_weights(problem: BacktestProblem) -> FloatArray:
    """Return the weights of `strategy.metric_benchmark`, (periods, stocks + 1), with cash last."""
    market, term = problem.market, problem.strategy.metric_benchmark
    if term is None:
        cash = np.eye(1, len(market.assets), len(market.stocks))
        return np.broadcast_to(cash, (len(market.listed), len(market.assets)))
    known = _WEIGHTS.setdefault(market, {})
    key = term if term.is_custom else term.key or term, problem.simulation.initial_value
    if key not in known:
        weights = None if term.is_custom else _evaluate_built_in(problem, term)
        known[key] = compute_benchmark_weights(problem) if weights is None else weights
    return known[key]


def _evaluate_built_in(problem: BacktestProblem, term: Term) -> FloatArray | None:
    """Evaluate `term` on shared running sums. Return None if it needs frames of past data."""
    market = problem.market
    if type(policy := term.build(market)) not in _SUPPORTED_TYPES:
        return None
    policy, context = substitute_estimators(policy), EstimatorContext(problem)
    if any(uses_argument(policy, name) for name in _SERVED_ARGUMENTS):
        return None
    weights = np.zeros((len(market.listed), len(market.assets)))
    previous = np.eye(1, len(market.assets), len(market.stocks))[0]
    for period, date in enumerate(market.dates[:-1]):
        if market.starts_universe[period]:
            context.initialize_estimator(policy, period)
            assets = np.append(market.listed[period], True)
        arguments = dict.fromkeys(_SERVED_ARGUMENTS) | {
            "t": date,
            "current_weights": previous[assets],
            "current_portfolio_value": problem.simulation.initial_value,
            "forecasts": context.forecasts,
            "period": period,
        }
        try:
            weights[period, assets] = evaluate_target_weights(policy, arguments)
        except Exception as error:
            label = term.location or "The benchmark"
            raise context.describe_failure(label, period, error) from error
        previous = weights[period]
    return weights
