"""Returns, volumes and prices on one calendar, at the data's or the rebalancing frequency."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.data import calendar
from portexplain.data.raw import (
    RawMarketData,
    ReturnsDated,
    compute_lifetime_mask,
    compute_price_ratios,
    forward_fill,
)
from portexplain.data.share_prices import compute_share_prices


@dataclass(frozen=True, eq=False)
class ReturnHistory:
    """Arrays of shape (dates, stocks), NaN before a stock's first price and after its last."""

    dates: pd.DatetimeIndex
    row_indices: IntArray  # (dates,): each date's row in the raw data
    returns: FloatArray  # from each date to the next
    has_price: BoolArray  # False where the price is forward-filled
    volumes: FloatArray | None
    prices: FloatArray | None  # for share counts: unadjusted where the source has them
    # By stock whose data ends before the others', the row of the raw data with its last price.
    delisting_rows: dict[int, int]

    @classmethod
    def from_raw(cls, raw: RawMarketData, delisting_return: float = 0.0) -> Self:
        """Date each return at the start of its period. A gap in the data earns a return of 0.

        Args:
            delisting_return: Compounded with the last return of a stock whose data ends early.
        """
        dates, values = raw.table.index, raw.table.to_numpy()
        observed = ~np.isnan(values)
        in_lifetime = compute_lifetime_mask(observed)
        has_price, prices = observed, None
        if raw.kind == "prices":
            prices = forward_fill(values)
            returns = compute_price_ratios(prices)
            returns -= 1
        else:
            returns = _shift_to_period_start(values, in_lifetime & ~observed, raw.returns_dated)
            if raw.returns_dated == "end":
                # A stock has a price on the date from which its first return runs.
                has_price = observed | (~in_lifetime & ~np.isnan(returns))
        volumes = None
        if raw.volumes is not None:
            volumes = _align_volumes(raw.volumes, dates)
            volumes = np.where(in_lifetime & ~has_price & np.isnan(volumes), 0, volumes)
        delisting_rows = _find_delisting_rows(returns)
        for stock, row in delisting_rows.items():
            returns[row - 1, stock] += delisting_return * (1 + returns[row - 1, stock])
        prices = compute_share_prices(raw, prices)
        row_indices = np.arange(len(dates))
        return cls(dates, row_indices, returns, has_price, volumes, prices, delisting_rows)

    def resample(self, rebalance: calendar.Frequency, closing_row: int | None = None) -> Self:
        """Resample as cvxportfolio's `trading_frequency`. Returns `self` for "daily".

        Args:
            closing_row: A row to add as a date, so that a valuation can fall on it.
        """
        if rebalance == "daily":
            return self
        starts = calendar.find_period_starts(self.dates, rebalance)
        if closing_row is not None:
            starts = np.union1d(starts, closing_row)
        volumes = self.volumes
        if volumes is not None:
            volumes = _drop_partial_periods(calendar.sum_by_period(volumes, starts))
        return replace(
            self,
            dates=self.dates[starts[1:]],
            row_indices=starts[1:],
            returns=_drop_partial_periods(calendar.compound_by_period(self.returns, starts)),
            has_price=self.has_price[starts[1:]],
            volumes=volumes,
            prices=None if self.prices is None else self.prices[starts[1:]],
        )


def _find_delisting_rows(returns: FloatArray) -> dict[int, int]:
    has_return = ~np.isnan(returns)
    end_rows = (len(returns) - has_return[::-1].argmax(axis=0)) * has_return.any(axis=0)
    delisted = np.flatnonzero((end_rows > 0) & (end_rows < end_rows.max()))
    return dict(zip(delisted.tolist(), end_rows[delisted].tolist(), strict=True))


def _shift_to_period_start(
    returns: FloatArray, is_gap: BoolArray, returns_dated: ReturnsDated
) -> FloatArray:
    shifted = np.empty((len(returns) + 1, returns.shape[1]), order="F")
    shifted[:-1], shifted[-1] = returns, np.nan
    np.copyto(shifted[:-1], 0, where=is_gap)
    return shifted[1:] if returns_dated == "end" else shifted[:-1]


def _drop_partial_periods(values: FloatArray) -> FloatArray:
    """Mask each stock's first period in place and drop the first row, as cvxportfolio does."""
    values[np.isnan(values).argmin(axis=0), np.arange(values.shape[1])] = np.nan
    return np.asfortranarray(values[1:])


def _align_volumes(volumes: pd.DataFrame, dates: pd.DatetimeIndex) -> FloatArray:
    """Return the total traded from each of `dates` until the next."""
    if volumes.index.equals(dates):
        return volumes.to_numpy()
    rows = dates.searchsorted(volumes.index, side="right") - 1
    return volumes.groupby(rows).sum(min_count=1).reindex(range(len(dates))).to_numpy()
