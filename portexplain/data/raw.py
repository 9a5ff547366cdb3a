"""Market data that is validated but not yet aligned with a backtest window."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from portexplain.arrays import BoolArray, FloatArray
from portexplain.data import calendar
from portexplain.data.cash_columns import find_cash_column
from portexplain.data.period_dates import check_period_dates
from portexplain.data.validation import DataSource, DataValidator
from portexplain.formatting import format_list

ReturnsDated = Literal["end", "start"]

MAX_ANNUAL_CASH_RATE = 3.0


@dataclass(frozen=True, eq=False)
class SourcedFrame:
    """A date-indexed frame, with its origin and the notes to report about it."""

    frame: pd.DataFrame
    source: DataSource
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class RawMarketData:
    """Every input of a market, each on its own dates."""

    kind: Literal["prices", "returns"]
    table: pd.DataFrame  # (dates, stocks); NaN where a value is missing
    returns_dated: ReturnsDated = "end"
    volumes: pd.DataFrame | None = None  # (dates, stocks): value traded
    cash_returns: pd.Series | None = None  # dated as `table`; used if `cash_rate` is None
    cash_rate: float | SourcedFrame | None = None  # annual, as a fraction
    membership: SourcedFrame | None = None  # (dates, stocks) of 1 and 0
    notes: Sequence[str] = ()
    is_adjusted: bool = False  # whether a price `table` is known to be adjusted for splits
    # (dates, stocks): the prices that count shares. None or NaN falls back to a price `table`.
    unadjusted_prices: pd.DataFrame | None = None

    @property
    def stocks(self) -> list[str]:
        return list(self.table)

    @classmethod
    def from_prices(
        cls,
        prices: pd.DataFrame,
        validator: DataValidator,
        splits: pd.DataFrame | None = None,
        *,
        is_adjusted: bool = False,
        unadjusted_prices: pd.DataFrame | None = None,
    ) -> Self:
        """Validate adjusted prices.

        Args:
            prices: Shape (dates, stocks), NaN where missing.
            splits: New shares per old share by date and stock, where the source reports them.
            is_adjusted: Whether the heading, the source or the user says that `prices` are
                adjusted, which disables the test for splits.
            unadjusted_prices: The close as quoted, where the source has it beside `prices`.
        """
        validator.check_no_empty_columns(prices, "price")
        invalid = prices.to_numpy() <= 0
        advice = "A price must be above zero; leave a missing one blank."
        if np.count_nonzero(invalid) > invalid.size / 5:
            advice = (
                "A price must be above zero. If this file holds returns, name it under "
                "`data.returns`."
            )
        validator.check_cells(prices, invalid, "price", advice)
        prices = drop_empty_rows(prices, validator.source)
        check_period_dates(prices, validator.source)
        ratios = compute_price_ratios(forward_fill(prices.to_numpy()))[:-1]
        price_ratios = pd.DataFrame(ratios, prices.index[1:], prices.columns, copy=False)
        if splits is not None:
            validator.check_splits_adjusted(price_ratios, splits)
        validator.check_jumps(price_ratios)
        if not is_adjusted:
            validator.check_split_like_moves(price_ratios)
        return cls("prices", prices, is_adjusted=is_adjusted, unadjusted_prices=unadjusted_prices)

    @classmethod
    def from_returns(
        cls,
        returns: pd.DataFrame,
        validator: DataValidator,
        returns_dated: ReturnsDated = "end",
        since: datetime.date | None = None,
        is_truncated: bool = False,
    ) -> Self:
        """Validate simple returns, and split off a column of cash returns.

        Args:
            returns: Shape (dates, stocks), as fractions, NaN where missing.
            returns_dated: The end of its period at which each return is dated.
            since: A return whose period starts before this date is discarded.
            is_truncated: Whether rows before `since` were already removed from `returns`.
        """
        source = validator.source
        validator.check_no_empty_columns(returns, "return")
        table = drop_empty_rows(returns, source)
        remedy = "Give returns as fractions."
        if source.file_name is not None:
            remedy = f"For percent write {source.format_option('unit', 'percent')}."
        advice = f"Nothing loses over 100%. {remedy}"
        validator.check_cells(table, table.to_numpy() < -1, "return", advice)
        validator.check_jumps(1 + table)
        if returns_dated == "end":
            table = _insert_start_date(table, returns.index, since, is_truncated)
        else:
            # An empty row after the last return gives the date on which that return ends.
            later_dates = returns.index[returns.index > table.index[-1]]
            table = table.reindex(table.index.append(later_dates[:1]))
        cash_column = find_cash_column(table, source)
        stock_returns = table if cash_column is None else table.drop(columns=cash_column)
        check_period_dates(stock_returns, source)
        if cash_column is None:
            return cls("returns", table, returns_dated)
        if table.shape[1] == 1:
            raise source.make_error("it holds cash but no stock.")
        return cls("returns", stock_returns, returns_dated, cash_returns=table[cash_column])


def validate_volumes(volumes: pd.DataFrame, source: DataSource) -> None:
    validator = DataValidator(source)
    validator.check_no_empty_columns(volumes, "volume")
    validator.check_cells(volumes, volumes.to_numpy() < 0, "volume", "It cannot be negative.")


def validate_cash_rates(annual_rates: pd.Series, source: DataSource, unit: str | None) -> None:
    """Check rates given as fractions. `unit` is the one that they were converted from."""
    is_invalid = (annual_rates <= -1) | (annual_rates > MAX_ANNUAL_CASH_RATE)
    for date, rate in annual_rates[is_invalid].items():
        raise source.make_error(
            f"the cash_rate on {date:%Y-%m-%d} comes to {rate:.0%} a year with `unit: {unit}`. "
            "Check the unit and the value."
        )


def fill_membership(flags: SourcedFrame, stocks: Sequence[str]) -> SourcedFrame:
    """Return 1 or 0 for each of `stocks` on every date of `flags`, which may contain NaN."""
    frame = flags.frame.reindex(columns=list(stocks))
    invalid = frame.notna().to_numpy() & ~np.isin(frame.to_numpy(), (0, 1))
    advice = "Write 1 for in and 0 for out."
    DataValidator(flags.source).check_cells(frame, invalid, "membership", advice)
    # A table without zeros lists the whole index on each date; one with zeros may list changes.
    members = (frame.ffill() if (frame == 0).any(axis=None) else frame).fillna(0)
    absent = [stock for stock in stocks if stock not in flags.frame]
    notes = [f"Never in the index: {format_list(absent)}."] if absent else []
    return SourcedFrame(members, flags.source, [*flags.notes, *notes])


def drop_empty_rows(frame: pd.DataFrame, source: DataSource) -> pd.DataFrame:
    """Drop the dates on which no stock has a value, which are holidays."""
    is_empty = np.isnan(frame.to_numpy()).all(axis=1)
    if len(frame) - is_empty.sum() < 2:
        raise source.make_error("a backtest needs values on two dates or more.")
    return frame[~is_empty] if is_empty.any() else frame


def compute_lifetime_mask(observed: BoolArray) -> BoolArray:
    """Return True from each column's first observation to its last. Shape (dates, stocks)."""
    in_lifetime = np.zeros_like(observed)
    for stock, column in enumerate(observed.T):
        in_lifetime[column.argmax() : len(column) - column[::-1].argmax(), stock] = True
    return in_lifetime


def forward_fill(prices: FloatArray) -> FloatArray:
    """Fill the interior gaps of (dates, stocks) prices, but not the rows after a delisting."""
    observed = ~np.isnan(prices)
    if not (compute_lifetime_mask(observed) & ~observed).any():
        return prices
    return np.asfortranarray(pd.DataFrame(prices).ffill(limit_area="inside").to_numpy())


def compute_price_ratios(prices: FloatArray) -> FloatArray:
    """Return p[t + 1] / p[t], with NaN in the last row."""
    ratios = np.empty_like(prices)
    np.divide(prices[1:], prices[:-1], out=ratios[:-1])
    ratios[-1] = np.nan
    return ratios


def _insert_start_date(
    returns: pd.DataFrame,
    all_dates: pd.DatetimeIndex,
    since: datetime.date | None,
    is_truncated: bool,
) -> pd.DataFrame:
    """Begin with an empty row on the date from which the first end-dated return runs."""
    earlier_dates = all_dates[all_dates < returns.index[0]]
    if len(earlier_dates):
        return returns.reindex(returns.index.insert(0, earlier_dates[-1]))
    start = calendar.infer_previous_date(returns.index)
    if is_truncated or (since and start.date() < since):
        return returns.iloc[1:].reindex(returns.index)
    return returns.reindex(returns.index.insert(0, start))
