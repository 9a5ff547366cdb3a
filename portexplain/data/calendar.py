"""Sampling frequency, rebalancing dates, and resampling as cvxportfolio's `trading_frequency`."""

import datetime
from typing import Literal, get_args

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray, IntArray

Frequency = Literal["daily", "weekly", "monthly", "quarterly", "annual"]

YEAR = datetime.timedelta(days=365.24)
PERIODS_PER_YEAR = {"daily": 365, "weekly": 52, "monthly": 12, "quarterly": 4, "annual": 1}
PERIOD_CODES = {"weekly": "W-SUN", "monthly": "M", "quarterly": "Q", "annual": "Y"}
MAX_DAILY_STEP = 4  # in days: a long weekend
# With fewer rows than this, one weekend or holiday could decide the frequency.
_MIN_FREQUENCY_ROWS = 21
# Rows whose density is further than this factor from their median frequency mix frequencies.
_MAX_DENSITY_RATIO = 1.5


def compute_step_days(dates: pd.DatetimeIndex) -> FloatArray:
    return np.diff(dates.to_numpy()) / np.timedelta64(1, "D")


def infer_rows_per_year(dates: pd.DatetimeIndex) -> int:
    """Return the standard frequency nearest to the median spacing of `dates`."""
    step = float(np.median(compute_step_days(dates)))
    if step > MAX_DAILY_STEP:
        return min((52, 26, 12, 4, 2, 1), key=lambda rows: abs(np.log(rows * step / YEAR.days)))
    # A market that trades Sunday to Thursday has a fifth of its rows on weekends.
    return 365 if (dates.day_of_week >= 5).mean() > 0.24 else 252


def infer_window_rows_per_year(dates: pd.DatetimeIndex, first: int, last: int) -> float:
    """Return the frequency of the rows from index `first` to `last`, inclusive.

    A short window is judged together with the rows around it, if they are spaced alike.
    """
    window = dates[first : last + 1]
    if len(window) >= _MIN_FREQUENCY_ROWS:
        return _correct_mixed_frequency(infer_rows_per_year(window), window)
    context = dates[max(first - _MIN_FREQUENCY_ROWS, 0) : last + 1 + _MIN_FREQUENCY_ROWS]
    ratio = np.median(compute_step_days(window)) / np.median(compute_step_days(context))
    # A holiday can stretch a daily step to 6 days, or shorten a weekly one to 4.
    return infer_rows_per_year(context if 0.55 < ratio <= 6 else window)


def infer_periods_per_year(
    period_dates: pd.DatetimeIndex, rows_per_year: float, rebalance: Frequency
) -> float:
    """Return the frequency of the window's rebalancing dates, `period_dates`."""
    if rebalance == "daily":
        return rows_per_year
    return _correct_mixed_frequency(min(rows_per_year, PERIODS_PER_YEAR[rebalance]), period_dates)


def _correct_mixed_frequency(frequency: float, dates: pd.DatetimeIndex) -> float:
    """Return `frequency`, or the mean number of steps a year if `dates` contradict it."""
    density = (len(dates) - 1) / ((dates[-1] - dates[0]) / YEAR)
    is_mixed = max(density / frequency, frequency / density) > _MAX_DENSITY_RATIO
    return round(density, 1) if is_mixed and len(dates) >= _MIN_FREQUENCY_ROWS else frequency


def describe_frequency(period_dates: pd.DatetimeIndex, rebalance: Frequency) -> Frequency:
    """Return `rebalance`, or the data's own frequency if "daily" trades on sparser rows."""
    if rebalance != "daily" or len(period_dates) < 3:
        return rebalance
    rows_per_year = infer_rows_per_year(period_dates)
    names: tuple[Frequency, ...] = get_args(Frequency)
    return next((name for name in names if PERIODS_PER_YEAR[name] == rows_per_year), rebalance)


def find_closing_row(
    dates: pd.DatetimeIndex, end: datetime.date, rebalance: Frequency
) -> int | None:
    """Return the last row up to `end` if it is the last of its calendar period, or else None."""
    row = int(dates.searchsorted(pd.Timestamp(end), "right")) - 1
    if rebalance == "daily" or row < 1:
        return None
    next_date = dates[row + 1] if row + 1 < len(dates) else _infer_next_date(dates, end)
    return row if next_date > dates[row].to_period(PERIOD_CODES[rebalance]).end_time else None


def _infer_next_date(dates: pd.DatetimeIndex, end: datetime.date) -> pd.Timestamp:
    """Extrapolate `dates` by one row. One missing weekday up to `end` counts as a holiday."""
    rows_per_year = infer_rows_per_year(dates[-_MIN_FREQUENCY_ROWS:])
    if rows_per_year == 252:
        recent_weekdays = set(dates[-_MIN_FREQUENCY_ROWS:].day_of_week)
        is_sunday_to_thursday = 6 in recent_weekdays and 4 not in recent_weekdays
        step = pd.offsets.CDay(weekmask="1111001" if is_sunday_to_thursday else "1111100")
        next_date = dates[-1] + step
        return next_date + step if next_date.date() <= end else next_date
    if rows_per_year > 12:
        return dates[-1] + pd.Timedelta(days=365 // rows_per_year)
    return dates[-1] + pd.DateOffset(months=12 // rows_per_year)


def infer_previous_date(dates: pd.DatetimeIndex) -> pd.Timestamp:
    """Extrapolate `dates` one row backwards."""
    rows_per_year = infer_rows_per_year(dates)
    if rows_per_year == 252:
        return dates[0] - pd.offsets.BDay()
    if rows_per_year > 12:
        return dates[0] - pd.Timedelta(days=365 // rows_per_year)
    previous = dates[0] - pd.DateOffset(months=12 // rows_per_year)
    return previous + pd.offsets.MonthEnd(0) if dates.is_month_end.all() else previous


def convert_duration_to_rows(dates: pd.DatetimeIndex, duration: datetime.timedelta) -> int:
    """Convert as cvxportfolio does, at the average density of the whole of `dates`."""
    rows_per_year = np.round(len(dates) / ((dates[-1] - dates[0]) / YEAR))
    return int(np.round(rows_per_year * (duration / YEAR)))


def find_period_starts(dates: pd.DatetimeIndex, rebalance: Frequency) -> IntArray:
    """Return the index of the first row of each day, week, month, quarter or year."""
    if rebalance == "daily":
        return np.arange(len(dates))
    return np.flatnonzero(~dates.to_period(PERIOD_CODES[rebalance]).duplicated())


def compute_gross_returns(returns: FloatArray) -> FloatArray:
    """Return 1 + `returns`, with 1 where a return is NaN."""
    gross_returns = 1 + returns
    gross_returns[np.isnan(gross_returns)] = 1
    return gross_returns


def compound_by_period(returns: FloatArray, starts: IntArray) -> FloatArray:
    """Compound (rows, ...) returns into (periods, ...); NaN where a whole period is NaN."""
    grouped = _group_by_period(returns, starts)
    return _mask_empty_periods(grouped, compute_gross_returns(grouped).prod(axis=0) - 1)


def sum_by_period(volumes: FloatArray, starts: IntArray) -> FloatArray:
    """Sum (rows, ...) volumes into (periods, ...); NaN where a whole period is NaN."""
    grouped = _group_by_period(volumes, starts)
    return _mask_empty_periods(grouped, np.nansum(grouped, axis=0))


def _group_by_period(values: FloatArray, starts: IntArray) -> FloatArray:
    """Return shape (longest period, periods, ...), NaN-padded. `reduceat` is slow on short runs."""
    lengths = np.diff(starts, append=len(values))
    offsets = np.arange(lengths.max())[:, None]
    grouped = values.T.take(starts + offsets, axis=-1, mode="clip")
    np.copyto(grouped, np.nan, where=offsets >= lengths)
    return np.moveaxis(grouped, (-2, -1), (0, 1))


def _mask_empty_periods(grouped: FloatArray, totals: FloatArray) -> FloatArray:
    return np.where(np.isnan(grouped).all(axis=0), np.nan, totals)
