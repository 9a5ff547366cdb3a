"""Supplies cvxportfolio's estimators with each period's inputs, and inspects which they use."""

import inspect
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from cvxportfolio.estimator import DataEstimator
from cvxportfolio.forecast import BaseForecast

from portexplain.arrays import FloatArray
from portexplain.data.adapter import MarketDataAdapter
from portexplain.engine.canonical.executors import MatrixExecutor
from portexplain.engine.canonical.forecasts import ForecastStore
from portexplain.engine.canonical.forms import CanonicalizationError, VariableKind, pad_stock_axis
from portexplain.engine.canonical.separable import SeparableVector
from portexplain.engine.canonical.substitution import substitute_estimators
from portexplain.engine.read_guard import GuardedRead, ReadGuard, WeightsGuard
from portexplain.errors import InputError, PortexplainError
from portexplain.problem import BacktestProblem
from portexplain.problem.cvxportfolio_internals import (
    evaluate_target_weights,
    is_time_series,
    iterate_estimators,
)


class _PeriodArguments(NamedTuple):
    period: int
    policy: dict[str, Any]  # known before the trade
    realized: dict[str, Any]  # known after it


class EstimatorContext:
    """The market data, forecasts and benchmark weights on which a policy's terms are evaluated."""

    def __init__(self, problem: BacktestProblem, thread_count: int = 1) -> None:
        market = problem.market
        self.problem, self.market = problem, market
        self._adapter = MarketDataAdapter(market)
        self._cached_arguments = _PeriodArguments(-1, {}, {})
        self._variables: tuple[int, tuple[SeparableVector, ...]] = (-1, ())
        self.executor = MatrixExecutor(thread_count, market)
        self.forecasts = ForecastStore(market, self.executor)
        self._benchmark: Any = None
        self._benchmark_weights: list[FloatArray] = []

    def initialize_estimator(self, estimator: Any, period: int) -> None:
        dates = self.market.dates[period:]
        universe = self._adapter.universe_at_time(dates[0])
        estimator.initialize_estimator_recursive(universe=universe, trading_calendar=dates)

    def get_policy_arguments(self, period: int) -> dict[str, Any]:
        """Return a substituted term's arguments, for an all-cash portfolio of initial value."""
        return self._load_arguments(period).policy | {"forecasts": self.forecasts, "period": period}

    def get_portfolio_arguments(
        self, period: int, weights: FloatArray, value: float
    ) -> dict[str, Any]:
        """Return the arguments of `values_in_time`, as cvxportfolio passes them.

        Args:
            weights: The current weights, of shape (stocks,).
            value: The portfolio's value, as a multiple of the initial value.
        """
        return self._load_arguments(period).policy | {
            "current_weights": self.build_weights(period, weights),
            "current_portfolio_value": value * self.problem.simulation.initial_value,
        }

    def build_weights(self, period: int, weights: FloatArray) -> pd.Series:
        """Return the listed stocks' part of `weights`, of shape (stocks,), and then cash."""
        held = weights[self.market.listed[period]]
        assets = self._load_arguments(period).policy["current_weights"].index
        return pd.Series(np.append(held, 1 - held.sum()), assets, copy=False)

    def get_realized_arguments(self, period: int) -> dict[str, Any]:
        """Return the additional arguments of `simulate`."""
        return self._load_arguments(period).realized

    def get_variables(self, period: int) -> tuple[SeparableVector, ...]:
        """Return the trades and the positions of the listed stocks and cash."""
        start = self.forecasts.universe_starts[period]
        if self._variables[0] != start:
            listed = self.market.listed[period]
            width = len(pad_stock_axis(listed))
            assets = np.append(np.flatnonzero(listed), width)
            trades = SeparableVector.from_variable(VariableKind.TRADE, width, assets)
            self._variables = start, (trades, replace(trades, variable=VariableKind.POSITION))
        return self._variables[1]

    def get_benchmark_weights(self, period: int) -> FloatArray:
        """Return the weights of the listed stocks and then of cash."""
        term, listed = self.problem.strategy.benchmark, self.market.listed
        if term is None:
            return np.append(np.zeros(listed[period].sum()), 1.0)
        # A benchmark that may read the portfolio must fail while another engine can take over.
        if self._benchmark is None:
            self._benchmark = self.problem.strategy.build_benchmark(self.market)
            is_rule = isinstance(self._benchmark, cvx.FixedWeights | cvx.FixedTrades)
            uses_weights = is_rule or uses_argument(self._benchmark, "current_weights")
            self._may_read_state = term.is_custom or uses_weights
            if not term.is_custom:
                self._benchmark = substitute_estimators(self._benchmark)
        end = len(listed) if self._may_read_state else period + 1
        for index in range(len(self._benchmark_weights), end):
            try:
                self._benchmark_weights.append(self._evaluate_benchmark(index, term.is_custom))
            except PortexplainError, CanonicalizationError:
                raise
            except Exception as error:
                if term.is_custom:
                    message = f"the benchmark cannot be precomputed: {error}"
                    raise CanonicalizationError(message) from error
                label = term.location or "The benchmark"
                raise self.describe_failure(label, index, error) from error
        return self._benchmark_weights[period]

    def describe_failure(self, label: str, period: int, error: Exception) -> InputError:
        """Return the error to raise when the built-in term `label` raises `error`."""
        date, cause = self.market.dates[period], f"{type(error).__name__}: {error}"
        if isinstance(error, IndexError) and date == self.market.returns.index[0]:
            cause = "The data has no earlier period to forecast from. Start one period later."
        return InputError(f"{label} cannot be evaluated on {date.date()}. {cause}")

    def _evaluate_benchmark(self, period: int, is_custom: bool) -> FloatArray:
        if self.market.starts_universe[period]:
            if period and is_custom:
                self._benchmark.finalize_estimator_recursive()
            self.initialize_estimator(self._benchmark, period)
        arguments = (
            self._load_arguments(period).policy if is_custom else self.get_policy_arguments(period)
        )
        assets = arguments["current_weights"].index
        guards = {"current_weights": WeightsGuard(assets), "current_portfolio_value": ReadGuard()}
        with suppress(GuardedRead):
            weights = evaluate_target_weights(self._benchmark, arguments | guards)
            weights = np.array(np.broadcast_to(weights, len(assets)), dtype=float)
        if any(guard.was_read for guard in guards.values()):
            raise CanonicalizationError("the benchmark reads the portfolio's weights or value")
        return weights

    def _load_arguments(self, period: int) -> _PeriodArguments:
        if self._cached_arguments.period != period:
            date, next_date = self.market.dates[period : period + 2]
            past_returns, returns, past_volumes, volumes, prices = self._adapter.serve(date)
            cash = pd.Series(np.eye(1, len(returns), len(returns) - 1)[0], returns.index)
            policy = {
                "t": date,
                "past_returns": past_returns,
                "past_volumes": past_volumes,
                "current_prices": prices,
                "current_weights": cash,
                "current_portfolio_value": self.problem.simulation.initial_value,
            }
            realized = {
                "t_next": next_date,
                "current_returns": returns,
                "current_volumes": volumes,
                "u": cash,
                "h_plus": cash,
            }
            self._cached_arguments = _PeriodArguments(period, policy, realized)
        return self._cached_arguments


def uses_argument(estimator: Any, argument: str) -> bool:
    """Test whether a built-in estimator, or one nested in it, takes this evaluation argument."""
    estimator_types: set[type] = {type(nested) for nested in iterate_estimators(estimator)}
    return any(argument in _list_arguments(nested) for nested in estimator_types)


@cache
def _list_arguments(estimator_type: type) -> frozenset[str]:
    return frozenset(
        argument
        for base in estimator_type.__mro__
        if base.__name__ != "Estimator" and (method := vars(base).get("values_in_time"))
        for argument in inspect.signature(method).parameters
    )


def is_time_invariant(estimator: Any) -> bool:
    """Test whether a built-in estimator has the same value at every date and planning step."""
    time_dependent = ("t", "mpo_step", "past_returns", "past_volumes", "current_prices")
    return not any(uses_argument(estimator, argument) for argument in time_dependent) and not any(
        isinstance(nested, BaseForecast)
        or (isinstance(nested, DataEstimator) and is_time_series(nested.data))
        for nested in iterate_estimators(estimator)
    )


def memoize_forecasts(estimator: Any) -> None:
    """Make the nested built-in forecasters reuse their value when called again on one date."""
    for nested in list(iterate_estimators(estimator)):
        if type(nested).__module__ == BaseForecast.__module__ and isinstance(nested, BaseForecast):
            nested.values_in_time_recursive = _MemoizedForecast(nested)


class _MemoizedForecast:
    def __init__(self, forecaster: BaseForecast) -> None:
        self._forecaster = forecaster
        self._date = None

    def __call__(self, t: pd.Timestamp, **kwargs: Any) -> Any:
        forecaster = self._forecaster
        if t != self._date or forecaster.current_value is None:
            type(forecaster).values_in_time_recursive(forecaster, t=t, **kwargs)
            self._date = t
        return forecaster.current_value
