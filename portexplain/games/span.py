"""The part of a backtest that the metrics cover: the whole window, or that of `evaluate`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray, IntArray
from portexplain.data.market import MarketData
from portexplain.date_range import DateRange, DateRangeError
from portexplain.engine.interface import Backtests
from portexplain.flags import format_option
from portexplain.problem import BacktestProblem


@dataclass(frozen=True, eq=False)
class EvaluationSpan:
    """The valuations from `market.row_dates[rows.start]` to `market.row_dates[rows.stop]`.

    Its periods are the market's, of which the first and the last may be partial.
    """

    market: MarketData
    rows: range
    is_requested: bool = False  # True if it comes from `evaluate`, even if it is the whole window

    @classmethod
    def from_market(cls, market: MarketData, dates: DateRange | None = None) -> Self:
        """Raises DateRangeError if `dates` hold fewer than two of the market's valuations."""
        if dates is None:
            return cls(market, range(len(market.row_cash)))
        days = market.row_dates.date
        (inside,) = np.nonzero(
            (days >= (dates.start or days[0])) & (days <= (dates.end or days[-1]))
        )
        if len(inside) < 2:
            raise DateRangeError(
                f"{format_option('evaluate', str(dates))} holds "
                f"{'only one' if len(inside) else 'no'} valuation of the backtest, which runs from "
                f"{days[0]} to {days[-1]}. Choose dates that include two or more."
            )
        return cls(market, range(inside[0], inside[-1]), is_requested=True)

    @classmethod
    def from_problem(cls, problem: BacktestProblem) -> Self:
        return cls.from_market(problem.market, problem.attribution.evaluate)

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == len(self.market.row_cash)

    @cached_property
    def periods(self) -> slice:
        """The market's periods that overlap the span."""
        starts = self.market.row_starts
        first = int(starts.searchsorted(self.rows.start, "right")) - 1
        return slice(first, int(starts.searchsorted(self.rows.stop)))

    @cached_property
    def _whole_bounds(self) -> IntArray:
        return self.market.row_starts[self.periods.start : self.periods.stop + 1]

    @cached_property
    def row_starts(self) -> IntArray:
        """(periods + 1,): the index in `row_dates` at which each period starts, then the last."""
        return np.clip(self._whole_bounds - self.rows.start, 0, len(self.rows))

    @property
    def row_dates(self) -> pd.DatetimeIndex:
        return self.market.row_dates[self.rows.start : self.rows.stop + 1]

    @property
    def dates(self) -> pd.DatetimeIndex:
        """(periods + 1,): the start of each period, then the last valuation."""
        return self.row_dates[self.row_starts]

    @property
    def period_count(self) -> int:
        return len(self.row_starts) - 1

    @cached_property
    def _period_fractions(self) -> FloatArray:
        return np.diff(self.row_starts) / np.diff(self._whole_bounds)

    @property
    def periods_per_year(self) -> float:
        """The frequency that annualises a mean over the periods, partial ones included."""
        return self.market.periods_per_year / float(self._period_fractions.mean())

    @property
    def years(self) -> float:
        return self.period_count / self.periods_per_year

    @property
    def relative_lengths(self) -> FloatArray | None:
        """Each period's length over their mean, or None if no period is partial."""
        fractions = self._period_fractions
        return fractions / fractions.mean() if fractions.min() < 1 else None

    @property
    def trading_scale(self) -> float:
        """The factor on annual turnover and costs that makes them a mean per rebalancing date."""
        trade_count = self.period_count - self._starts_between_trades
        return float(self._period_fractions.sum()) / max(trade_count, 1)

    @property
    def _starts_between_trades(self) -> bool:
        return bool(self._whole_bounds[0] < self.rows.start)

    def slice_returns(self, period_returns: FloatArray, row_returns: FloatArray) -> FloatArray:
        """Cut one series, given by period and by row of the window, into the span's periods."""
        returns, bounds = period_returns[self.periods].copy(), self.row_starts + self.rows.start
        for period in np.flatnonzero(self._period_fractions < 1):
            returns[period] = np.prod(1 + row_returns[bounds[period] : bounds[period + 1]]) - 1
        return returns

    def slice_paths(self, paths: FloatArray) -> FloatArray:
        """Cut values, (backtests, rows of the window + 1), and rescale each to start at 1.

        One that is bankrupt at the start earns the cash return from the next rebalancing date.
        """
        paths = paths[:, self.rows.start : self.rows.stop + 1]
        cash = self.market.row_cash[self.rows.start : self.rows.stop].copy()
        if self._starts_between_trades:
            cash[: self.row_starts[1]] = 0.0
        cash_paths = np.tile(np.append(1.0, np.cumprod(1 + cash)), (len(paths), 1))
        return np.divide(paths, paths[:, :1], cash_paths, where=paths[:, :1] > 0)

    def slice_backtests(self, backtests: Backtests) -> Backtests:
        """Return the inputs of the metrics. Turnover and costs are NaN without TRADING."""
        if self.is_whole:
            return backtests
        market, path = self.market, self.slice_paths(backtests.path)
        cash = self.slice_returns(market.period_cash, market.row_cash)
        returns = backtests.returns[:, self.periods].copy()
        for period in np.flatnonzero(self._period_fractions < 1):
            start, end = path[:, self.row_starts[period : period + 2]].T
            growth = np.divide(end, start, np.full(len(path), 1 + cash[period]), where=start > 0)
            returns[:, period] = growth - 1
        # Engines keep the largest position of the whole window. The span's shows in its returns.
        implied_position = np.abs(returns - cash).max(axis=1) / self._max_stock_return
        is_solvent = backtests.path[:, self.rows.start] > 0
        turnover, costs = map(
            self._slice_trades, (backtests.period_turnover, backtests.period_costs)
        )
        unknown, coefficients = np.full(len(path), np.nan), backtests.transfer_coefficients
        bankruptcy_row = backtests.bankruptcy_row - self.rows.start
        return Backtests(
            returns=returns,
            path=path,
            turnover=unknown if turnover is None else turnover.sum(axis=1),
            costs=unknown if costs is None else costs.sum(axis=1),
            max_leverage=backtests.max_leverage,
            max_position=np.minimum(backtests.max_position, implied_position) * is_solvent,
            relaxed_periods=backtests.relaxed_periods,
            fallback_periods=backtests.fallback_periods,
            bankruptcy_row=np.where(path[:, -1] > 0, 0, bankruptcy_row),
            period_turnover=turnover,
            period_costs=costs,
            transfer_coefficients=None if coefficients is None else coefficients[:, self.periods],
        )

    def _slice_trades(self, series: FloatArray | None) -> FloatArray | None:
        """Cut (backtests, periods of the window). A trade before the first valuation is outside."""
        if series is None:
            return None
        series = series[:, self.periods].copy()
        if self._starts_between_trades:
            series[:, 0] = 0.0
        return series

    @cached_property
    def _max_stock_return(self) -> float:
        """The largest absolute excess return of a stock in one of the periods, above zero."""
        returns = self.market.get_period_returns(self.periods)
        return max(float(np.abs(returns - returns[:, -1:]).max()), 1e-12)


def subtract_mean(series: FloatArray, relative_lengths: FloatArray | None) -> FloatArray:
    """Centre `series`, (..., periods). A partial period has a proportionally smaller mean."""
    mean = series.mean(axis=-1, keepdims=True)
    return series - (mean if relative_lengths is None else mean * relative_lengths)
