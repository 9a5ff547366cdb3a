"""The adapter that serves MarketData to cvxportfolio's policies and simulator."""

import cvxportfolio.data
import numpy as np
import pandas as pd

from portexplain.arrays import BoolArray, FloatArray
from portexplain.data.market import MarketData

# Past returns, current returns, past volumes, current volumes and current prices.
ServedData = tuple[pd.DataFrame, pd.Series, pd.DataFrame | None, pd.Series | None, pd.Series | None]


class MarketDataAdapter(cvxportfolio.data.MarketData):
    """Serves the window's trading dates. The calendar ends with the last valuation."""

    def __init__(self, market: MarketData) -> None:
        self.market = market
        self.cash_key = market.cash_key
        self._select_universe(0)

    def serve(self, t: pd.Timestamp) -> ServedData:
        period = self.market.dates.get_loc(t)
        if not np.array_equal(self.market.listed[period], self._listed):
            self._select_universe(period)
        past_returns, returns = _split_at_date(self._returns, t)
        past_volumes, volumes = _split_at_date(self._volumes, t)
        _, prices = _split_at_date(self._prices, t)
        return past_returns, returns, past_volumes, volumes, prices

    def universe_at_time(self, t: pd.Timestamp) -> pd.Index:
        return self.full_universe[np.append(self.market.listed[self.market.dates.get_loc(t)], True)]

    def trading_calendar(
        self,
        start_time: pd.Timestamp | None = None,
        end_time: pd.Timestamp | None = None,
        include_end: bool = True,
    ) -> pd.DatetimeIndex:
        dates = self.market.dates[self.market.dates.slice_indexer(start_time, end_time)]
        return dates if include_end else dates[:-1]

    @property
    def periods_per_year(self) -> float:
        return self.market.periods_per_year

    @property
    def full_universe(self) -> pd.Index:
        return self.market.assets

    def _select_universe(self, period: int) -> None:
        market = self.market
        self._listed = market.listed[period]
        self._returns = _select_returns_and_cash(market, self._listed)
        self._volumes = _select_columns(get_volume_history(market), self._listed)
        self._prices = _select_columns(market.prices, self._listed)


def get_volume_history(market: MarketData) -> pd.DataFrame | None:
    """Return all the volumes that forecasts may read, including those before the first return."""
    if market.earlier_volumes is None:
        return market.volumes
    return pd.concat([market.earlier_volumes, market.volumes])


def _select_returns_and_cash(market: MarketData, listed: BoolArray) -> pd.DataFrame:
    by_asset = np.empty((listed.sum() + 1, len(market.returns)))
    # In its default mode, `take` would copy twice.
    market.returns.to_numpy().T.take(np.flatnonzero(listed), 0, by_asset[:-1], mode="clip")
    by_asset[-1] = market.cash_returns
    return _make_read_only_frame(
        by_asset.T, market.returns.index, market.assets[np.append(listed, True)]
    )


def _select_columns(frame: pd.DataFrame | None, listed: BoolArray) -> pd.DataFrame | None:
    if frame is None:
        return None
    return _make_read_only_frame(frame.to_numpy()[:, listed], frame.index, frame.columns[listed])


def _make_read_only_frame(values: FloatArray, dates: pd.Index, columns: pd.Index) -> pd.DataFrame:
    values.flags.writeable = False
    return pd.DataFrame(values, dates, columns, copy=False)


def _split_at_date(
    frame: pd.DataFrame | None, t: pd.Timestamp
) -> tuple[pd.DataFrame | None, pd.Series | None]:
    if frame is None:
        return None, None
    row = frame.index.get_loc(t)
    return frame.iloc[:row], frame.iloc[row]
