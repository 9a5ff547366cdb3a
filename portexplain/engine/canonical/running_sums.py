"""Discounted, rolling sums over the rows of a table that precede each trading date."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray
from portexplain.data.market import MarketData

# Maps rows (row_count, n), NaN where missing, and their weights (row_count,) to a weighted sum.
type Statistic = Callable[[FloatArray, FloatArray], FloatArray]


class Window(NamedTuple):
    """The weighting of past rows, in calendar time. None means infinite."""

    half_life: np.timedelta64 | None = None
    rolling: np.timedelta64 | None = None


def count_values(rows: FloatArray, weights: FloatArray) -> FloatArray:
    return weights @ ~np.isnan(rows)


def sum_values(rows: FloatArray, weights: FloatArray) -> FloatArray:
    return weights @ _fill_missing(rows)


def sum_squares(rows: FloatArray, weights: FloatArray) -> FloatArray:
    return weights @ _fill_missing(rows) ** 2


def count_pairs(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Count the rows that have both i and j: shape (n, n), or (1, 1) if no value is missing."""
    is_present = ~np.isnan(rows)
    return weights.sum().reshape(1, 1) if is_present.all() else sum_products(is_present, weights)


def sum_products(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Sum r_i r_j. The result, of shape (n, n), is exactly symmetric."""
    scaled = _fill_missing(rows) * np.sqrt(weights)[:, None]
    return np.outer(scaled, scaled) if len(rows) == 1 else scaled.T @ scaled


def sum_pair_values(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Sum r_j over the rows that have i: shape (n, n), or (1, n) if no value is missing."""
    is_present = ~np.isnan(rows)
    if is_present.all():
        return (weights @ rows)[None]
    return (is_present.T * weights) @ _fill_missing(rows)


def _fill_missing(rows: FloatArray) -> FloatArray:
    is_missing = np.isnan(rows)
    return np.where(is_missing, 0.0, rows) if is_missing.any() else rows


class History:
    """A table by date and stock, indexed by the market's periods."""

    def __init__(self, table: pd.DataFrame, market: MarketData) -> None:
        self.values: FloatArray = table.to_numpy()
        self.dates = table.index.values
        self.listed = market.listed
        # By period: the row of its trading date, which is the count of earlier rows.
        self.end_rows = table.index.get_indexer(market.dates[:-1])

    def get_rows(self, period: int, start: int = 0, end: int | None = None) -> FloatArray:
        """Return rows of the stocks listed in `period`; by default all that precede it."""
        end = self.end_rows[period] if end is None else end
        return self.values[start:end, self.listed[period]]


class RunningSum:
    """A statistic of the past rows, for the stocks that are listed in each period.

    It is computed in full when the universe changes and updated by one row a period after that,
    whatever the order of requests. Its rounding errors therefore depend on the period alone.
    """

    def __init__(self, history: History, statistic: Statistic, window: Window) -> None:
        self._history, self._statistic, self._window = history, statistic, window
        # One tuple, so that an interrupt cannot separate the period from its sum.
        self._state: tuple[int, FloatArray] | None = None

    def compute_total(self, period: int, universe_start: int) -> FloatArray:
        """Return the sum at `period`, whose universe has been constant from `universe_start`."""
        if self._state is None or not universe_start <= self._state[0] <= period:
            first_row, end_row = self._find_row_range(universe_start)
            self._state = universe_start, self._sum_rows(universe_start, first_row, end_row)
        for next_period in range(self._state[0] + 1, period + 1):
            self._state = next_period, self._update_total(self._state[1], next_period)
        return self._state[1]

    def _update_total(self, total: FloatArray, period: int) -> FloatArray:
        old_first, old_end = self._find_row_range(period - 1)
        first_row, end_row = self._find_row_range(period)
        if self._window.half_life is not None:
            total = total * self._compute_weights(period, old_end, old_end + 1)[0]
        total = total + self._sum_rows(period, old_end, end_row)
        if first_row > old_first:
            total = total - self._sum_rows(period, old_first, first_row)
        return total

    def _find_row_range(self, period: int) -> tuple[int, int]:
        dates, end_row = self._history.dates, self._history.end_rows[period]
        if self._window.rolling is None:
            return 0, end_row
        return int(dates.searchsorted(dates[end_row] - self._window.rolling)), end_row

    def _sum_rows(self, period: int, start: int, end: int) -> FloatArray:
        rows = self._history.get_rows(period, start, end)
        return self._statistic(rows, self._compute_weights(period, start, end))

    def _compute_weights(self, period: int, start: int, end: int) -> FloatArray:
        if self._window.half_life is None:
            return np.ones(end - start)
        dates = self._history.dates
        ages = dates[self._history.end_rows[period]] - dates[start:end]
        return np.exp2(-ages / self._window.half_life)
