"""Reads the tables of a cvxportfolio market data server."""

import copy
import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from cvxportfolio.data import MarketData

from portexplain.config.memory_table import FROM_OBJECT
from portexplain.data.cash_columns import is_certainly_cash
from portexplain.errors import InputError
from portexplain.problem.cvxportfolio_internals import get_min_history, has_stored_tables


@dataclass(frozen=True, eq=False)
class ServerTables:
    """A server's data at its trading frequency, under its own timestamps and labels.

    Attributes:
        returns: Dated at the start of each period, with cash in the last column.
        membership: Boolean, (timestamps, stocks).
        calendar: The timestamps from which a backtest can start.
    """

    returns: pd.DataFrame
    volumes: pd.DataFrame | None
    prices: pd.DataFrame | None
    membership: pd.DataFrame | None
    min_history: datetime.timedelta
    calendar: pd.DatetimeIndex

    @property
    def timestamps(self) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(self.returns.index)

    @property
    def assets(self) -> pd.Index:
        """The stocks, then cash."""
        return self.returns.columns

    def parse_date(self, name: str, value: Any) -> datetime.date:
        """Return the date of the argument `name`, in the time zone of the data."""
        try:
            timestamp = pd.NaT if isinstance(value, int | float) else pd.Timestamp(value)
        except TypeError, ValueError:
            timestamp = pd.NaT
        if timestamp is pd.NaT:
            raise InputError(f"{name} must be a date such as 2021-03-17, not {value!r}.")
        return self.convert_timezone(pd.DatetimeIndex([timestamp]))[0].date()

    def convert_timezone(self, timestamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """Return `timestamps` in the time zone of the data, which may be none."""
        zone = self.timestamps.tz
        return timestamps.tz_convert(zone) if timestamps.tz else timestamps.tz_localize(zone)

    def index_by_date(self, table: pd.DataFrame) -> pd.DataFrame:
        """Move each row to the date of the first trade at or after its timestamp.

        A value from after a day's trade is thus first used on the next. The latest row of a date
        is kept. The first level of the index must hold timestamps.
        """
        given = self.convert_timezone(pd.DatetimeIndex(table.index.get_level_values(0)))
        codes, distinct = given.factorize(sort=True)
        rows = self.timestamps.searchsorted(distinct)
        is_latest = np.append(rows[1:] > rows[:-1], True) & (rows < len(self.timestamps))
        kept = np.flatnonzero(is_latest[codes])
        kept = kept[codes[kept].argsort(kind="stable")]
        dates = convert_to_dates(self.timestamps).as_unit("ns")[rows[codes[kept]]]
        inner = [table.index.get_level_values(-1)[kept]] if table.index.nlevels > 1 else []
        return table.iloc[kept].set_axis(
            pd.MultiIndex.from_arrays([dates, *inner], names=[None, None]) if inner else dates
        )

    def build_data_section(self) -> dict[str, Any]:
        """Return the `data` section of a policy."""
        *stocks, cash_key = map(str, self.assets)
        labels = [*stocks, cash_key if is_certainly_cash(cash_key) else "cash"]
        returns = self.returns.set_axis(labels, axis=1).rename_axis(None)
        # With a unit and a universe, the reader infers neither from the values or the labels.
        section: dict[str, Any] = {
            "returns": {"file": mark_table(returns), "unit": "fraction"},
            "returns_dated": "start",
            "universe": list(returns.columns[:-1][returns.iloc[:, :-1].notna().any()]),
        }
        for key, table in {"volumes": self.volumes, "prices": self.prices}.items():
            if table is not None:
                dates = convert_to_dates(self.convert_timezone(pd.DatetimeIndex(table.index)))
                section[key] = table.set_axis(stocks, axis=1).set_axis(dates)
        if self.membership is not None:
            section["membership"] = self.index_by_date(self.membership.set_axis(stocks, axis=1))
        return section


def mark_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a view of `table` that the readers recognize as part of an object."""
    marked = table.copy(deep=False)
    marked.attrs = {FROM_OBJECT: True}
    return marked


def convert_to_dates(timestamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
    return timestamps.tz_localize(None).normalize().rename(None)


def read_server(server: Any) -> ServerTables:
    """Return the tables of `server`, which is not modified."""
    if not isinstance(server, MarketData):
        raise InputError(
            "simulator.market_data must derive from cvxportfolio.data.MarketData, but is a "
            f"{type(server).__name__}."
        )
    if not has_stored_tables(server):
        return _record_served_data(server)
    if not isinstance(server.returns.index, pd.DatetimeIndex):
        raise InputError("The simulator's returns must have a DatetimeIndex.")
    return ServerTables(
        server.returns,
        server.volumes,
        server.prices,
        server.universe_selection_in_time,
        get_min_history(server),
        server.trading_calendar(),
    )


def _record_served_data(server: Any) -> ServerTables:
    """Call `serve` on each date of a custom server, and join its answers into tables."""
    try:
        server = copy.deepcopy(server)
    except TypeError:  # it holds a connection or a lock
        server = copy.copy(server)
    calendar = pd.DatetimeIndex(server.trading_calendar())
    if len(calendar) < 2:
        raise InputError(f"{type(server).__name__}.trading_calendar() has fewer than two dates.")
    assets, trades = pd.Index(server.full_universe), calendar[:-1]
    current: list[tuple[Any, Any, Any]] = []
    # Past returns and volumes, on each date when the universe changes and on the last.
    histories: dict[pd.Timestamp, tuple[Any, Any]] = {}
    for t in trades:
        past_returns, returns, past_volumes, volumes, prices = server.serve(t)[:5]
        if not current or not returns.index.equals(current[-1][0].index) or t == trades[-1]:
            histories[t] = copy.deepcopy((past_returns, past_volumes))
        current.append(copy.deepcopy((returns, volumes, prices)))
    returns, volumes, prices = (
        None if rows[0] is None else pd.DataFrame(list(rows)).set_axis(trades)
        for rows in zip(*current, strict=True)
    )
    assert returns is not None
    assets = assets[assets.isin(returns.columns)]
    membership = returns.reindex(columns=assets[:-1]).notna()
    returns = _join_history(server, returns, {t: past[0] for t, past in histories.items()})
    if volumes is not None:
        volumes = _join_history(server, volumes, {t: past[1] for t, past in histories.items()})
    return ServerTables(
        returns.reindex(returns.index.append(calendar[-1:]), columns=assets),
        None if volumes is None else volumes.reindex(columns=assets[:-1]),
        None if prices is None else prices.reindex(columns=assets[:-1]),
        None if membership.all(axis=None) else membership,
        datetime.timedelta(0),
        calendar,
    )


def _join_history(
    server: Any, current: pd.DataFrame, histories: dict[pd.Timestamp, pd.DataFrame]
) -> pd.DataFrame:
    """Return the one table of which every history is the part before its date."""
    table = current
    for history in histories.values():
        table = table.combine_first(history)
    for t, history in histories.items():
        expected = table.loc[table.index < t, history.columns]
        if not (
            expected.index.equals(history.index)
            and np.array_equal(expected.to_numpy(float), history.to_numpy(float), equal_nan=True)
        ):
            raise InputError(
                f"The past that {type(server).__name__}.serve returns on {t:%Y-%m-%d} omits or "
                "revises rows that it returns on other dates. Serve the whole history on each "
                "date, and limit a forecast with its `rolling` argument."
            )
    return table
