"""Evaluates a strategy's benchmark on every rebalancing date, as cvxportfolio does."""

import warnings
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray
from portexplain.problem.backtest_problem import BacktestProblem
from portexplain.problem.user_source import run_user_code


def compute_benchmark_weights(problem: BacktestProblem) -> FloatArray:
    """Return the weights of `strategy.metric_benchmark`, (periods, stocks + 1), with cash last."""
    from portexplain.data.adapter import MarketDataAdapter  # imports cvxportfolio

    market = problem.market
    strategy = replace(problem.strategy, benchmark=problem.strategy.metric_benchmark)
    benchmark, adapter = strategy.build_benchmark(market), MarketDataAdapter(market)
    universe, weights, rows = pd.Index([]), pd.Series({market.cash_key: 1.0}), []
    source = strategy.benchmark and strategy.benchmark.source
    is_custom = strategy.benchmark is not None and strategy.benchmark.is_custom
    with (
        warnings.catch_warnings(action="ignore"),
        source.run_code() if source else run_user_code() if is_custom else nullcontext(),
    ):
        for period, date in enumerate(market.dates[:-1]):
            past_returns, _, past_volumes, _, prices = adapter.serve(date)
            if not universe.equals(past_returns.columns):
                universe = past_returns.columns
                benchmark.initialize_estimator_recursive(
                    universe=universe, trading_calendar=market.dates[period:]
                )
            weights = benchmark.values_in_time_recursive(
                t=date,
                current_weights=weights.reindex(universe, fill_value=0.0),
                current_portfolio_value=problem.simulation.initial_value,
                past_returns=past_returns,
                past_volumes=past_volumes,
                current_prices=prices,
            )
            rows.append(weights.reindex(market.assets, fill_value=0.0).to_numpy())
    return np.array(rows, dtype=float)
