"""Parts of a value path: its deepest drawdowns, and its calendar years or months."""

from itertools import pairwise

import numpy as np
import pandas as pd

from portexplain.analysis.performance.profits import RowProfits
from portexplain.analysis.records import format_dates
from portexplain.results.performance import CalendarReturn, DrawdownEpisode

MAX_EPISODES = 5
# A smaller fall is rounding error.
MIN_DEPTH = 1e-12
# A window of up to 18 months is reported by month.
MAX_MONTHLY_SPAN = pd.Timedelta(days=549)


def find_drawdowns(portfolio: RowProfits, rows: range) -> tuple[DrawdownEpisode, ...]:
    """Return the deepest episodes among the valuations that bound `rows`, deepest first."""
    valuations = slice(rows.start, rows.stop + 1)
    path, profits = portfolio.path[valuations], portfolio.profits[rows.start : rows.stop]
    dates = format_dates(portfolio.market.row_dates[valuations])
    maxima = np.maximum.accumulate(path)
    is_below = path < maxima * (1 - MIN_DEPTH)
    bounds = np.flatnonzero(np.diff(is_below, append=False)).reshape(-1, 2).tolist()
    candidates = [
        (peak, peak + int(path[peak : last + 1].argmin()), last + 1) for peak, last in bounds
    ]
    candidates.sort(key=lambda indices: path[indices[1]] / path[indices[0]])
    episodes = []
    for peak, trough, recovery in candidates[:MAX_EPISODES]:
        *stocks, cash, costs = (profits[peak:trough].sum(axis=0) / path[peak] + 0.0).tolist()
        episodes.append(
            DrawdownEpisode(
                peak=dates[peak],
                trough=dates[trough],
                recovery=dates[recovery] if recovery < len(dates) else None,
                depth=path[trough] / path[peak] - 1,
                contributions=dict(zip(portfolio.market.stocks, stocks, strict=True)),
                cash=cash,
                costs=costs,
            )
        )
    return tuple(episodes)


def compute_calendar_returns(
    policy: RowProfits, benchmark: RowProfits | None, rows: range
) -> tuple[CalendarReturn, ...]:
    """Compound the returns of `rows` by year or by month. A row counts on the date that ends it."""
    row_dates = policy.market.row_dates[rows.start : rows.stop + 1]
    dates = format_dates(row_dates)
    label_length = len("2021-03" if row_dates[-1] - row_dates[0] <= MAX_MONTHLY_SPAN else "2021")
    labels, starts = np.unique([date[:label_length] for date in dates[1:]], return_index=True)

    def compound_returns(portfolio: RowProfits, start: int, end: int) -> float:
        return float(np.prod(1 + portfolio.row_returns[rows.start :][start:end]) - 1)

    results = []
    for label, (start, end) in zip(labels.tolist(), pairwise([*starts, len(rows)]), strict=True):
        returns = {"policy": compound_returns(policy, start, end)}
        if benchmark is not None:
            returns["benchmark"] = compound_returns(benchmark, start, end)
            returns["active"] = returns["policy"] - returns["benchmark"]
        results.append(CalendarReturn(period=label, start=dates[start], end=dates[end], **returns))
    return tuple(results)
