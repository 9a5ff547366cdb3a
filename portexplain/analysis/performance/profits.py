"""A portfolio's profits on each row of the data, and their aggregation into period returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.data.market import MarketData
from portexplain.engine.interface import Backtests

# The last axis of profits and of return components: the stocks, then cash, then costs.
STOCKS, CASH, COSTS = slice(None, -2), -2, -1


@dataclass(frozen=True)
class PeriodReturns:
    """A portfolio over consecutive periods, in fractions of its value at each period's start."""

    weights: FloatArray  # (periods, stocks), after the trade
    components: FloatArray  # (periods, stocks + 2): a row sums to the period's return
    row_asset_returns: FloatArray  # (rows of the window, stocks + 1), with cash last
    row_bounds: IntArray  # (periods + 1,): period k covers row_bounds[k]:row_bounds[k + 1]
    period_indices: IntArray  # (periods,): the market's rebalancing period that each lies in

    def compound_rows(self, row_returns: FloatArray) -> FloatArray:
        """Compound (rows of the window, columns) into (periods, columns)."""
        bounds = self.row_bounds
        return np.multiply.reduceat(1 + row_returns[: bounds[-1]], bounds[:-1]) - 1

    @cached_property
    def asset_returns(self) -> FloatArray:
        return self.compound_rows(self.row_asset_returns)

    @cached_property
    def returns(self) -> FloatArray:
        return self.components.sum(axis=1)

    @property
    def cash_returns(self) -> FloatArray:
        return self.asset_returns[:, -1]

    @cached_property
    def excess_components(self) -> FloatArray:
        """Components of the return less cash: w (r - cash), and costs with the interest forgone."""
        costs = self.components[:, COSTS]
        cash_weights = 1 - self.weights.sum(axis=1) + costs
        funding = np.column_stack([self.weights, cash_weights, -costs])
        return self.components - funding * self.cash_returns[:, None]


@dataclass(frozen=True)
class RowProfits:
    """A portfolio on each row of the data, in units of its initial value.

    Row k runs from `market.row_dates[k]` to the next date, and a trade's costs fall on the first
    row of its period. The periods after a bankruptcy hold one unit of cash, because the game scores
    them at the cash return.
    """

    market: MarketData
    path: FloatArray  # (rows + 1,): the value, which stays zero after a bankruptcy
    start_values: FloatArray  # (rows,): the denominators of the rows' returns
    holdings: FloatArray  # (rows, stocks), at the start of each row
    profits: FloatArray  # (rows, stocks + 2)
    asset_returns: FloatArray  # (rows, stocks + 1), with cash last

    @classmethod
    def from_backtest(cls, market: MarketData, backtest: Backtests) -> Self:
        """`backtest` has one row, with the outputs DETAIL and TRADING."""
        assert backtest.weights is not None and backtest.period_costs is not None
        return cls.from_weights(market, backtest.weights[0], backtest.period_costs[0])

    @classmethod
    def from_weights(cls, market: MarketData, weights: FloatArray, costs: FloatArray) -> Self:
        """Replay post-trade `weights`, (periods, stocks), and `costs`, (periods,)."""
        first_rows, last_rows = market.row_starts[:-1], market.row_starts[1:] - 1
        periods = np.repeat(np.arange(len(weights)), np.diff(market.row_starts))
        start_growth, asset_returns = compute_row_growth(market)
        # Until they are scaled below, amounts are fractions of the value at the period's start.
        holdings = np.column_stack([weights, 1 - weights.sum(axis=1) - costs])[periods]
        holdings *= start_growth
        profits = np.pad(holdings * asset_returns, ((0, 0), (0, 1)))
        profits[first_rows, COSTS] -= costs
        start_values = holdings.sum(axis=1) - profits[:, COSTS]
        end_values = start_values + profits.sum(axis=1)
        scales = np.cumprod(np.append(1.0, end_values[last_rows]))[periods]
        path = np.append(1.0, scales * end_values)
        for row in np.flatnonzero(end_values <= 0)[:1].tolist():
            profits[row, CASH] -= end_values[row]  # The loss beyond the value is written off.
            path[row + 1 :], scales[row + 1 :] = 0.0, 1.0
            rest_of_period = slice(row + 1, last_rows[periods[row]] + 1)
            holdings[rest_of_period] = profits[rest_of_period] = 0.0
            start_values[rest_of_period] = 1.0
        holdings, profits = holdings[:, :-1] * scales[:, None], profits * scales[:, None]
        return cls(market, path, start_values * scales, holdings, profits, asset_returns)

    @cached_property
    def row_returns(self) -> FloatArray:
        return self.profits.sum(axis=1) / self.start_values

    def aggregate_periods(self, rows: range) -> PeriodReturns:
        """Return the rebalancing periods within `rows`, of which the ends may be partial."""
        row_starts = self.market.row_starts
        is_inside = (rows.start < row_starts) & (row_starts < rows.stop)
        starts = np.append(rows.start, row_starts[is_inside])
        values = self.start_values[starts, None]
        return PeriodReturns(
            weights=self.holdings[starts] / values,
            components=np.add.reduceat(self.profits[: rows.stop], starts) / values,
            row_asset_returns=self.asset_returns,
            row_bounds=np.append(starts, rows.stop),
            period_indices=row_starts.searchsorted(starts, side="right") - 1,
        )


def compute_row_growth(market: MarketData) -> tuple[FloatArray, FloatArray]:
    """Return each asset's growth from the trade to a row's start, and its return on that row."""
    if market.row_returns is None:
        returns = market.get_period_returns()
        return np.ones_like(returns), returns
    growth = np.concatenate([*map(market.compute_intraperiod_growth, range(len(market.listed)))])
    start_growth = np.roll(growth, 1, axis=0)
    start_growth[market.row_starts[:-1]] = 1.0
    gross = np.divide(growth, start_growth, np.ones_like(growth), where=start_growth != 0)
    return start_growth, gross - 1
