"""Calls a cvxportfolio policy period by period, as its simulator would."""

from typing import Any

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray, IntArray
from portexplain.data.adapter import MarketDataAdapter
from portexplain.data.market import MarketData
from portexplain.engine.batch.compiled_policy import PortfolioState
from portexplain.engine.reference.policies import make_missing_weight_error

# The served frames of each universe are views of one copy of the history.
_MAX_SERVED_BYTES = 256 * 2**20


class RuleMarket:
    """The market as rules see it: the listed stocks and cash, and the data known at each trade."""

    def __init__(self, market: MarketData) -> None:
        self.market, self._adapter = market, MarketDataAdapter(market)
        self.dates = list(market.dates)
        self._columns: list[IntArray] = [np.flatnonzero(row) for row in market.listed]
        frame_count = 1 + (market.volumes is not None) + (market.prices is not None)
        served_bytes = market.starts_universe.sum() * frame_count * market.returns.size * 8
        self._keeps_served_data = served_bytes <= _MAX_SERVED_BYTES
        self._served_data: dict[int, dict[str, Any]] = {}

    def serve_period(self, period: int) -> dict[str, Any]:
        """Return the arguments of `values_in_time` that hold market data.

        They are shallow copies, so a rule that changes one affects no other coalition.
        """
        served = self._served_data.get(period)
        if served is None:
            returns, _, volumes, _, prices = self._adapter.serve(self.dates[period])
            served = {"past_returns": returns, "past_volumes": volumes, "current_prices": prices}
            if self._keeps_served_data:
                self._served_data[period] = served
        return {
            name: None if table is None else table.copy(deep=False)
            for name, table in served.items()
        }

    def get_universe(self, period: int) -> pd.Index:
        return self._adapter.universe_at_time(self.dates[period])

    def gather_weights(self, period: int, portfolios: PortfolioState) -> FloatArray:
        """Return shape (batch, listed stocks + 1), with cash last."""
        weights = portfolios.weights.take(self._columns[period], axis=1)
        return np.concatenate([weights, 1 - weights.sum(axis=1, keepdims=True)], axis=1)

    def write_targets(self, period: int, portfolios: PortfolioState, targets: FloatArray) -> None:
        """Set the tradable stocks' targets from an array shaped as that of `gather_weights`.

        Raises:
            InputError: A solvent portfolio has a target that is not finite.
        """
        columns, stock_targets = self._columns[period], targets[..., :-1]
        if not np.isfinite(stock_targets).all():
            is_missing = ~np.isfinite(stock_targets) & (portfolios.bankruptcy_row == 0)[:, None]
            for _, position in np.argwhere(is_missing):
                stock = self.market.stocks[columns[position]]
                raise make_missing_weight_error(str(self.dates[period].date()), stock)
        stock_count = len(self.market.stocks)
        is_fixed = ~portfolios.present
        is_fixed[:, :stock_count] |= ~self.market.tradable[period]
        portfolios.target[:, columns if len(columns) < stock_count else slice(stock_count)] = (
            stock_targets
        )
        np.copyto(portfolios.target, portfolios.weights, where=is_fixed)


class PolicyDriver:
    """Initializes, evaluates and finalizes `policy` for one backtest.

    Attributes:
        universe: The listed stocks and cash, in the period that was last started.
    """

    universe: pd.Index

    def __init__(self, market: RuleMarket, policy: Any) -> None:
        self._market, self._policy = market, policy

    def start_period(self, period: int) -> None:
        if self._market.market.starts_universe[period]:
            if period:
                self._policy.finalize_estimator_recursive()
            self.universe = self._market.get_universe(period)
            self._policy.initialize_estimator_recursive(
                universe=self.universe, trading_calendar=self._market.market.dates[period:]
            )

    def evaluate_policy(self, period: int, weights: Any, value: Any) -> Any:
        """Return what the policy returns for the current `weights` and `value`."""
        return self._policy.values_in_time_recursive(
            t=self._market.dates[period],
            current_weights=weights,
            current_portfolio_value=value,
            **self._market.serve_period(period),
        )

    def end_period(self, period: int) -> None:
        if period == len(self._market.market.listed) - 1:
            self._policy.finalize_estimator_recursive()

    def convert_target(self, target: Any) -> FloatArray:
        """Return a policy's result as a new array over `universe`, with NaN for a missing label."""
        if not (type(target) is pd.Series and target.index.equals(self.universe)):
            target = pd.Series(target, self.universe, dtype=float)
        return target.to_numpy(float, copy=True)
