"""The backtest window, and the universe, cash returns and initial weights within it."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from portexplain import limits
from portexplain.arrays import BoolArray, FloatArray
from portexplain.data import calendar
from portexplain.data.history import ReturnHistory
from portexplain.data.raw import RawMarketData, SourcedFrame
from portexplain.errors import InputError
from portexplain.formatting import format_suggestion

InitialWeights = Literal["cash", "equal"] | Mapping[str, float]

# How far `start` and `end` may lie outside the data, to allow for weekends and holidays.
DATE_TOLERANCE = pd.Timedelta(days=7)
MAX_CASH_RATE_AGE = pd.Timedelta(days=100)


def _get_parameter_name(*keys: str) -> str:
    return keys[:2][-1]


@dataclass(frozen=True)
class AlignmentOptions:
    """The settings that turn RawMarketData into MarketData; see `MarketData.from_frames`."""

    start: datetime.date
    end: datetime.date
    rebalance: calendar.Frequency = "daily"
    min_history: datetime.timedelta = calendar.YEAR
    initial: InitialWeights = "cash"
    periods_per_year: float | None = None
    delisting_return: float = 0.0
    # For error messages: the date at which the data was truncated, and a function from keys such
    # as ("backtest", "start") to the location of that setting.
    since: datetime.date | None = None
    locate: Callable[..., str] = _get_parameter_name


@dataclass(frozen=True)
class Window:
    """Indices into the rebalancing dates."""

    first: int  # the first trade
    last: int  # the last valuation
    min_history_periods: int  # the past returns that a stock needs to be listed

    @property
    def trade_slice(self) -> slice:
        return slice(self.first, self.last)

    @property
    def date_slice(self) -> slice:
        return slice(self.first, self.last + 1)


def find_window(
    options: AlignmentOptions, row_dates: pd.DatetimeIndex, periods: ReturnHistory
) -> Window:
    """Locate `options.start` and `options.end` among the rebalancing dates.

    Args:
        row_dates: The dates of the raw data.
        periods: The history at the rebalancing frequency.
    """
    start, end = pd.Timestamp(options.start), pd.Timestamp(options.end)
    coverage = f"the data runs from {row_dates[0]:%Y-%m-%d} to {row_dates[-1]:%Y-%m-%d}"
    if end > row_dates[-1] + DATE_TOLERANCE:
        location = options.locate("backtest", "end")
        raise InputError(
            f"{location}: end is {end:%Y-%m-%d} but {coverage}. End earlier or add data.",
            location=location,
        )
    dates = periods.dates
    first, last = int(dates.searchsorted(start)), int(dates.searchsorted(end, "right")) - 1
    required_count = 0
    # Without a closing row, so that the universe does not depend on `end`.
    period_starts = dates
    if options.rebalance != "daily":
        period_starts = row_dates[calendar.find_period_starts(row_dates, options.rebalance)[1:]]
    if len(period_starts) > 1:
        required_count = calendar.convert_duration_to_rows(period_starts, options.min_history)
    usable_dates = dates[~np.isnan(periods.returns).all(axis=1)][required_count:]
    # Resampling drops the data's first period as partial.
    starts_in_dropped_period = (periods.row_indices[:1] > 0).any() and start <= row_dates[0]
    if (
        not len(usable_dates)
        or start < row_dates[0] - DATE_TOLERANCE
        or starts_in_dropped_period
        or (first < len(dates) and dates[first] < usable_dates[0])
    ):
        raise _make_history_error(options, coverage, required_count, usable_dates)
    if last <= first:
        location = options.locate("backtest", "start")
        raise InputError(
            f"{location}: from {start:%Y-%m-%d} to {end:%Y-%m-%d} there "
            f"are fewer than two {options.rebalance} rebalancing dates, so no whole "
            f"period; {coverage}. Lengthen the window.",
            location=location,
        )
    limits.validate_count(limits.MAX_PERIODS, last - first, "periods", "Shorten the window.")
    return Window(first, last, required_count)


def _make_history_error(
    options: AlignmentOptions, coverage: str, required_count: int, usable_dates: pd.DatetimeIndex
) -> InputError:
    if len(usable_dates):
        remedy = f"Start on {usable_dates[0]:%Y-%m-%d} or later"
    else:
        remedy = "Add data" if options.rebalance == "daily" else "Rebalance more often"
    alternative = "move `data.since` back" if options.since else "add earlier rows"
    location = options.locate("backtest", "start")
    return InputError(
        f"{location}: there is too little history before "
        f"{options.start}: min_history asks for {required_count} {options.rebalance} returns "
        f"and {coverage}. {remedy}, lower `backtest.min_history`, or {alternative}.",
        location=location,
    )


def compute_listed_mask(
    raw: RawMarketData, options: AlignmentOptions, periods: ReturnHistory, window: Window
) -> BoolArray:
    """Return the universe, of shape (periods, stocks).

    A stock is listed if it has enough past returns, a return for the coming period, and index
    membership where that is given.
    """
    has_return = ~np.isnan(periods.returns[: window.last])
    # Gaps are filled, so a stock's returns are consecutive from its first.
    first_eligible = has_return.argmax(axis=0) + window.min_history_periods
    # Transposed to be column-major like the returns; mixing the two orders is ten times slower.
    is_eligible = (first_eligible[:, None] <= np.arange(window.first, window.last)).T
    listed = np.ascontiguousarray(has_return[window.first :] & is_eligible)
    dates = periods.dates[window.trade_slice]
    if raw.membership is not None:
        listed &= _align_membership(raw.membership, dates)
    for date in dates[~listed.any(axis=1)]:
        membership = ", membership of the index" if raw.membership else ""
        location = options.locate("backtest")
        raise InputError(
            f"{location}: on {date:%Y-%m-%d} no stock has a price{membership} "
            "and min_history of past returns. Change the window or the universe.",
            location=location,
        )
    if periods.volumes is not None:
        for period, stock in np.argwhere(listed & np.isnan(periods.volumes[window.trade_slice])):
            location = options.locate("data", "volumes")
            raise InputError(
                f"{location}: there is no volume for {raw.stocks[stock]} "
                f"on {dates[period]:%Y-%m-%d}, though it has a price. "
                "Fill it in; 0 means that nothing was traded.",
                location=location,
            )
    return listed


def compute_exit_mask(listed: BoolArray, periods: ReturnHistory, window: Window) -> BoolArray:
    """Return True, in shape (periods, stocks), where a stock leaves the index but still trades."""
    exits = np.zeros_like(listed)
    exits[1:] = listed[:-1] & ~listed[1:]
    exits[exits] = ~np.isnan(periods.returns[window.trade_slice][exits])
    return exits


def check_share_prices(
    raw: RawMarketData,
    options: AlignmentOptions,
    periods: ReturnHistory,
    window: Window,
    is_traded: BoolArray,
) -> None:
    """Require that prices given beside returns cover the (periods, stocks) mask `is_traded`."""
    if raw.kind == "prices" or periods.prices is None:
        return
    for period, stock in np.argwhere(is_traded & np.isnan(periods.prices[window.trade_slice])):
        location = options.locate("data", "prices")
        raise InputError(
            f"{location}: there is no price for {raw.stocks[stock]} on "
            f"{periods.dates[window.first + period]:%Y-%m-%d}, though it has a return. "
            "Add prices that cover the window, or change the window.",
            location=location,
        )


def _align_membership(membership: SourcedFrame, dates: pd.DatetimeIndex) -> BoolArray:
    first_date = membership.frame.index[0]
    if first_date > dates[0]:
        raise membership.source.make_error(
            f"the membership starts on {first_date:%Y-%m-%d}, after the first trade on "
            f"{dates[0]:%Y-%m-%d}. Add an earlier row or start later."
        )
    return membership.frame.reindex(dates, method="ffill").to_numpy() == 1


def compute_cash_returns(
    raw: RawMarketData, window_dates: pd.DatetimeIndex, rows_per_year: float
) -> tuple[FloatArray, list[str]]:
    """Return the cash return from each row of `raw.table` to the next, and notes about it.

    An annual rate r earns (1 + r)^(1 / rows per year) - 1, at the last rate known on each date.
    """
    rate, row_dates = raw.cash_rate, raw.table.index
    if rate is None and raw.cash_returns is not None:
        returns = raw.cash_returns.shift(-1) if raw.returns_dated == "end" else raw.cash_returns
        return returns.ffill().fillna(0).to_numpy(), []
    notes = []
    if isinstance(rate, SourcedFrame):
        rates, notes = rate.frame.iloc[:, 0], list(rate.notes)
        if rates.index[0] > window_dates[0]:
            raise rate.source.make_error(
                f"the rates start on {rates.index[0]:%Y-%m-%d}, after the first trade on "
                f"{window_dates[0]:%Y-%m-%d}. Add earlier rates or start later."
            )
        if rates.index[-1] + MAX_CASH_RATE_AGE < window_dates[-1]:
            notes.append(f"The cash rate of {rates.index[-1]:%Y-%m-%d} holds from then on.")
        # Rows before the first rate precede the window, so their value is never earned.
        annual_rates = rates.reindex(row_dates, method="ffill").fillna(rates.iloc[0]).to_numpy()
    else:
        annual_rates = np.full(len(row_dates), rate or 0.0)
    return np.expm1(np.log1p(annual_rates) / rows_per_year), notes


def compute_initial_weights(
    options: AlignmentOptions, stocks: list[str], listed: BoolArray, date: pd.Timestamp
) -> FloatArray:
    """Return weights of shape (stocks,). `listed` is the universe on `date`, the first trade."""
    initial = options.initial
    if isinstance(initial, str):
        return listed / listed.sum() if initial == "equal" else np.zeros(len(stocks))
    for stock, weight in initial.items():
        location = options.locate("backtest", "initial", stock)
        if stock not in stocks:
            hint = format_suggestion(stock, stocks)
            raise InputError(f"{location}: the universe has no {stock}.{hint}", location=location)
        if weight and not listed[stocks.index(stock)]:
            raise InputError(
                f"{location}: {stock} cannot be held on {date:%Y-%m-%d}: it has no price, is not "
                "in the index, or has less than min_history of returns. Remove it or start later.",
                location=location,
            )
    return np.array([initial.get(stock, 0.0) for stock in stocks], dtype=float)
