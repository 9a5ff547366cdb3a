"""The check that weekly or monthly data dates each period on one day for all stocks."""

import numpy as np
import pandas as pd

from portexplain.arrays import BoolArray, IntArray
from portexplain.data.calendar import MAX_DAILY_STEP, compute_step_days
from portexplain.data.validation import DataSource
from portexplain.formatting import format_list

# Two rows date the same period if they are at most this fraction of a period apart.
_MAX_PERIOD_FRACTION = 0.6


def check_period_dates(table: pd.DataFrame, source: DataSource) -> None:
    """Reject adjacent rows that split one period between two disjoint sets of stocks.

    Each row would otherwise count as a period, in which the other set earns nothing.
    """
    dates, observed = table.index, ~np.isnan(table.to_numpy())
    for row in np.flatnonzero(~(observed[:-1] & observed[1:]).any(axis=1)):
        # A delisting that is followed by a listing is no misalignment.
        earlier = np.flatnonzero(observed[row] & observed[row + 1 :].any(axis=0))
        later = np.flatnonzero(observed[row + 1] & observed[: row + 1].any(axis=0))
        if not (len(earlier) and len(later)):
            continue
        step = min(_compute_min_step(dates, observed, stocks) for stocks in (earlier, later))
        distance = (dates[row + 1] - dates[row]).days
        if step > MAX_DAILY_STEP and distance <= _MAX_PERIOD_FRACTION * step:
            first, second = (
                format_list(list(table.columns[observed[index]]), 4) for index in (row, row + 1)
            )
            raise source.make_error(
                f"one period of about {step:.0f} days is dated {dates[row]:%Y-%m-%d} for {first} "
                f"but {dates[row + 1]:%Y-%m-%d} for {second}, so it would count as two periods. "
                "Give each period one date for all stocks, or leave one of the two sets out of "
                "`data.universe`."
            )


def _compute_min_step(dates: pd.DatetimeIndex, observed: BoolArray, stocks: IntArray) -> float:
    """Return the smallest median spacing, in days, between the values of one of `stocks`."""
    return min(float(np.median(compute_step_days(dates[observed[:, stock]]))) for stock in stocks)
