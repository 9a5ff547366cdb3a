"""MarketData: the aligned returns, volumes, prices and universe on which a backtest runs."""

import datetime
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple, Self, get_args

import numpy as np
import pandas as pd
from xxhash import xxh3_128

from portexplain import limits
from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.data import calendar
from portexplain.data.alignment import (
    AlignmentOptions,
    InitialWeights,
    check_share_prices,
    compute_cash_returns,
    compute_exit_mask,
    compute_initial_weights,
    compute_listed_mask,
    find_window,
)
from portexplain.data.argument_shape import ArgumentShape
from portexplain.data.arguments import (
    Argument,
    ArgumentTable,
    align_argument,
    check_expiry,
    check_look_ahead,
)
from portexplain.data.history import ReturnHistory
from portexplain.data.raw import (
    MAX_ANNUAL_CASH_RATE,
    RawMarketData,
    ReturnsDated,
    SourcedFrame,
    fill_membership,
    validate_cash_rates,
    validate_volumes,
)
from portexplain.data.share_prices import validate_share_prices
from portexplain.data.validation import DataSource, DataValidator, normalize_frame
from portexplain.errors import InputError
from portexplain.formatting import format_list

# A gap between rows is reported above this multiple of the median gap. A long weekend is 4 or 5.
MAX_RELATIVE_DATE_GAP = 10


class Delisting(NamedTuple):
    """A stock of the universe whose data ends within the window."""

    stock: str
    date: pd.Timestamp  # of its last price
    period: int  # the last in which it can be held


@dataclass(frozen=True, eq=False)
class MarketData:
    """Market data aligned with one backtest window. Build it with `from_frames`.

    A period runs from one rebalancing date to the next; a row is one date of the raw data.
    """

    stocks: tuple[str, ...]
    cash_key: str
    # At the rebalancing frequency, from the start of history to the last trade. Row t runs from t
    # to the next date.
    returns: pd.DataFrame
    cash_returns: FloatArray  # for each row of `returns`
    volumes: pd.DataFrame | None  # value traded, on the index of `returns`
    # For share counts. On the index of `returns`, and then at the last valuation.
    prices: pd.DataFrame | None
    dates: pd.DatetimeIndex  # (periods + 1,): the trades, then the last valuation
    listed: BoolArray  # (periods, stocks): in the universe
    tradable: BoolArray  # (periods, stocks): listed, with a price on that date
    exits: BoolArray  # (periods, stocks): has left the index, and is sold on that date
    # The window at the data's own frequency. Period k covers row_starts[k]:row_starts[k + 1].
    row_returns: pd.DataFrame | None  # None if each period is one row
    row_cash: FloatArray
    row_starts: IntArray
    row_dates: pd.DatetimeIndex  # (rows + 1,)
    periods_per_year: float
    initial_weights: FloatArray  # (stocks,); the rest is cash
    earlier_volumes: pd.DataFrame | None  # rows from before the first return, for forecasts
    rebalance: calendar.Frequency = "daily"
    delistings: tuple[Delisting, ...] = ()
    delisting_return: float = 0.0
    # The last row up to `end`, if an incomplete period after the last valuation is omitted.
    omitted_until: pd.Timestamp | None = None
    # Held in memory, so that workers need no disk.
    argument_tables: Mapping[Hashable, ArgumentTable] = field(default_factory=dict)
    fingerprint: str = ""  # a hash of the values, independent of file format and layout
    notes: tuple[str, ...] = ()
    digests: dict[str, str] = field(default_factory=dict)  # SHA-256 by source file

    @classmethod
    def from_frames(
        cls,
        *,
        prices: pd.DataFrame | None = None,
        returns: pd.DataFrame | None = None,
        start: datetime.date | str,
        end: datetime.date | str,
        returns_dated: ReturnsDated = "end",
        adjusted: bool = False,
        unadjusted_prices: pd.DataFrame | None = None,
        delisting_return: float = 0.0,
        volumes: pd.DataFrame | None = None,
        cash_rate: float | pd.Series | None = None,
        membership: pd.DataFrame | None = None,
        rebalance: calendar.Frequency = "daily",
        min_history: datetime.timedelta | str = calendar.YEAR,
        initial: InitialWeights | pd.Series = "cash",
        periods_per_year: float | None = None,
        accept_jumps: Mapping[str, Sequence[datetime.date]] | None = None,
        arguments: Mapping[Hashable, ArgumentTable] | None = None,
    ) -> Self:
        """Validate and align DataFrames, without reading or writing any file.

        Every frame has a DatetimeIndex and one column per stock, with NaN for a missing value.

        Args:
            prices: Adjusted prices. Beside `returns`, they only count shares, so give them
                unadjusted.
            returns: Simple returns, as fractions. A column named cash, Cash or USDOLLAR is the
                return of cash.
            start: The first trade is on or after this date.
            end: The last valuation is on or before this date.
            returns_dated: "end" as from `pct_change`, or "start" as in cvxportfolio.
            adjusted: Whether `prices` are known to be adjusted, which disables the test for splits.
            unadjusted_prices: The close as quoted, to count shares beside adjusted `prices`.
            delisting_return: Earned by a stock whose data ends before that of the others.
            volumes: Value traded, in money.
            cash_rate: Annual rate as a fraction, constant or by date. It overrides a cash column.
            membership: 1 or True while a stock is in the index. Each row holds until the next.
            rebalance: The trading frequency.
            min_history: The history that a stock needs before it is traded, such as "90D".
            initial: "cash", "equal", or weights by stock with the rest in cash.
            periods_per_year: For annualization; inferred from the dates by default.
            accept_jumps: By stock, the dates of real moves that would be rejected as data errors.
            arguments: Tables for `get_argument` to serve, under any hashable keys.

        Raises:
            InputError: If a value is invalid, or the data does not cover the window.
        """
        options = AlignmentOptions(
            _parse_date("start", start),
            _parse_date("end", end),
            rebalance,
            _parse_min_history(min_history),
            initial.to_dict() if isinstance(initial, pd.Series) else initial,
            periods_per_year,
            delisting_return,
        )
        _validate_options(options)
        raw = _build_raw_data(prices, returns, returns_dated, adjusted, accept_jumps or {})
        raw = replace(
            raw,
            unadjusted_prices=_build_share_prices(raw, prices, unadjusted_prices),
            volumes=None if volumes is None else _build_volumes(volumes, raw.stocks),
            cash_rate=None if cash_rate is None else _build_cash_rate(cash_rate),
            membership=None if membership is None else _build_membership(membership, raw.stocks),
        )
        return cls.from_raw(raw, options, arguments)

    @classmethod
    def from_raw(
        cls,
        raw: RawMarketData,
        options: AlignmentOptions,
        arguments: Mapping[Hashable, ArgumentTable] | None = None,
    ) -> Self:
        """Align validated data with a window. Frames and files both go through this method."""
        rows = ReturnHistory.from_raw(raw, options.delisting_return)
        closing_row = calendar.find_closing_row(rows.dates, options.end, options.rebalance)
        periods = rows.resample(options.rebalance, closing_row)
        market = cls._build_aligned(raw, options, rows, periods)
        market = replace(market, argument_tables=dict(arguments or {}))
        histories = [rows] if periods is rows else [rows, periods]
        notes = [*market.notes, *_describe_window(market)]
        for key, table in market.argument_tables.items():
            market.get_argument(key, table.shape)  # raises now rather than inside an engine
            check_look_ahead(table, market.stocks, histories, market.dates)
            notes += table.notes
            notes += check_expiry(table, market.stocks, rows.dates, market.dates[-2])
        fingerprint = _compute_fingerprint(market)
        return replace(market, fingerprint=fingerprint, notes=tuple(dict.fromkeys(notes)))

    @classmethod
    def _build_aligned(
        cls,
        raw: RawMarketData,
        options: AlignmentOptions,
        rows: ReturnHistory,
        periods: ReturnHistory,
    ) -> Self:
        stocks, is_resampled = raw.stocks, periods is not rows
        window = find_window(options, rows.dates, periods)
        dates = periods.dates[window.date_slice]
        listed = compute_listed_mask(raw, options, periods, window)
        exits = compute_exit_mask(listed, periods, window)
        check_share_prices(raw, options, periods, window, listed | exits)
        trade_rows = periods.row_indices[window.date_slice]
        rows_per_year = calendar.infer_window_rows_per_year(rows.dates, *trade_rows[[0, -1]])
        row_cash, cash_notes = compute_cash_returns(raw, dates, rows_per_year)
        period_cash = row_cash
        window_rows = slice(trade_rows[0], trade_rows[-1])
        row_returns = None
        if is_resampled:
            period_cash = calendar.compound_by_period(row_cash, periods.row_indices)
            row_returns = _make_frame(rows.returns[window_rows], rows.dates[window_rows], stocks)
        inferred_frequency = calendar.infer_periods_per_year(
            dates, rows_per_year, options.rebalance
        )
        last_row_date = rows.dates.asof(pd.Timestamp(options.end))
        return cls(
            stocks=tuple(stocks),
            cash_key=next(key for n in count() if (key := "cash" + "_" * n) not in stocks),
            returns=_make_frame(periods.returns, periods.dates[: window.last], stocks),
            cash_returns=period_cash[: window.last],
            volumes=_make_frame(periods.volumes, periods.dates[: window.last], stocks),
            prices=_make_frame(periods.prices, periods.dates[: window.last + 1], stocks),
            dates=dates,
            listed=listed,
            tradable=listed & np.ascontiguousarray(periods.has_price[window.trade_slice]),
            exits=exits,
            row_returns=row_returns,
            row_cash=row_cash[window_rows],
            row_starts=trade_rows - trade_rows[0],
            row_dates=rows.dates[window_rows.start : window_rows.stop + 1],
            periods_per_year=options.periods_per_year or inferred_frequency,
            initial_weights=compute_initial_weights(options, stocks, listed[0], dates[0]),
            earlier_volumes=None if is_resampled else _select_earlier_volumes(raw),
            rebalance=options.rebalance,
            delistings=tuple(_iterate_delistings(rows, trade_rows, listed, stocks)),
            delisting_return=options.delisting_return,
            omitted_until=last_row_date if last_row_date > dates[-1] else None,
            notes=(*raw.notes, *cash_notes, *(raw.membership.notes if raw.membership else ())),
        )

    @cached_property
    def assets(self) -> pd.Index:
        """The stocks, then cash."""
        return pd.Index([*self.stocks, self.cash_key])

    @cached_property
    def starts_universe(self) -> BoolArray:
        """(periods,): True in the first period, and wherever the listed stocks change."""
        return np.append(True, (self.listed[1:] != self.listed[:-1]).any(axis=1))

    @cached_property
    def market_with_exits(self) -> MarketData:
        """The market that prices index exits: a stock is still listed on the date of its sale."""
        if not self.exits.any():
            return self
        volumes = self.volumes
        if volumes is not None:
            # The sale cannot be cancelled, so without a volume its impact uses the latest one.
            is_exit = np.pad(self.exits, ((len(volumes) - len(self.exits), 0), (0, 0)))
            latest = volumes.where(volumes > 0).ffill().fillna(0.0)
            volumes = volumes.mask(is_exit, latest)
        listed, exits = self.listed | self.exits, np.zeros_like(self.exits)
        return replace(self, listed=listed, exits=exits, volumes=volumes)

    @property
    def period_cash(self) -> FloatArray:
        """The return of cash in the window, of shape (periods,)."""
        return self.cash_returns[-len(self.listed) :]

    def get_period_returns(self, periods: int | slice = slice(None)) -> FloatArray:
        """Return shape (periods, stocks + 1), or one row of it: 0 where unlisted, cash last."""
        returns = self.returns.to_numpy()[-len(self.listed) :][periods]
        return _stack_asset_returns(returns, self.period_cash[periods], self.listed[periods])

    def compute_intraperiod_growth(self, period: int) -> FloatArray:
        """Return the cumulative gross return since the trade, (rows in `period`, stocks + 1)."""
        if self.row_returns is None:
            return 1 + self.get_period_returns(period)[None]
        rows = slice(self.row_starts[period], self.row_starts[period + 1])
        stock_returns = self.row_returns.to_numpy()[rows]
        returns = _stack_asset_returns(stock_returns, self.row_cash[rows], self.listed[period])
        return calendar.compute_gross_returns(returns).cumprod(0)

    def compute_states(
        self, weights: FloatArray, returns: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return a backtest's weights before each trade and its relative values, while solvent.

        Args:
            weights, returns: Its weights after each trade, (periods, stocks), and its returns.
        """
        values = np.cumprod(np.append(1.0, 1 + returns[:-1]))
        holdings = weights * values[:, None]
        holdings *= 1 + np.nan_to_num(self.get_period_returns()[:, :-1])
        holdings = np.vstack([self.initial_weights, holdings[:-1]]) * self.listed
        is_solvent = values > 0
        return holdings[is_solvent] / values[is_solvent, None], values[is_solvent]

    def get_argument(
        self, key: Hashable, shape: ArgumentShape, factors: Sequence[str] | None = None
    ) -> Argument:
        """Return an argument table as cvxportfolio takes it, on `dates` if it varies by date.

        Args:
            key: The table's key in `argument_tables`.
            shape: What the term expects.
            factors: The order of the factors, to match the exposures that the table goes with.
        """
        listed = pd.DataFrame(self.listed, self.dates[:-1], list(self.stocks))
        listed = listed.reindex(self.dates, fill_value=False)
        return align_argument(self.argument_tables[key], shape, listed, self.cash_key, factors)


def _parse_date(name: str, value: datetime.date | str) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(str(value)).date()
    except ValueError:
        raise InputError(f"{name} must be a date such as 2021-03-17, not {value!r}.") from None


def _parse_min_history(value: datetime.timedelta | str) -> datetime.timedelta:
    try:
        duration = pd.Timedelta(value)
    except ValueError:
        duration = pd.NaT
    # pandas reads 90 as nanoseconds and "3m" as minutes.
    if not (duration == pd.Timedelta(0) or duration >= pd.Timedelta(days=1)):
        raise InputError(f'min_history must be a duration such as "90D", not {value!r}.')
    return duration.to_pytimedelta()


def _validate_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def _validate_options(options: AlignmentOptions) -> None:
    _validate_choice("rebalance", options.rebalance, get_args(calendar.Frequency))
    if isinstance(options.initial, str):
        _validate_choice("initial", options.initial, ("cash", "equal"))
    elif not np.isfinite(list(options.initial.values())).all():
        raise InputError(f"initial must hold finite weights, not {options.initial}.")
    if options.periods_per_year is not None and not options.periods_per_year > 0:
        raise InputError(f"periods_per_year must be positive, not {options.periods_per_year}.")
    if not -1 <= options.delisting_return < np.inf:
        raise InputError(
            f"delisting_return must be a fraction of -1 or more, not {options.delisting_return}."
        )


def _build_raw_data(
    prices: pd.DataFrame | None,
    returns: pd.DataFrame | None,
    returns_dated: ReturnsDated,
    is_adjusted: bool,
    accept_jumps: Mapping[str, Sequence[datetime.date]],
) -> RawMarketData:
    if prices is None and returns is None:
        raise InputError("Give prices, returns or both, not neither.")
    _validate_choice("returns_dated", returns_dated, get_args(ReturnsDated))
    source = DataSource("prices" if returns is None else "returns")
    frame = normalize_frame(prices if returns is None else returns, source)
    limits.validate_count(
        limits.MAX_STOCKS, frame.shape[1], f"stocks in {source.label}", "Select fewer."
    )
    accepted = {
        stock: [_parse_date("accept_jumps", date) for date in dates]
        for stock, dates in accept_jumps.items()
    }
    validator = DataValidator(source, accepted)
    if returns is None:
        return RawMarketData.from_prices(frame, validator, is_adjusted=is_adjusted)
    return RawMarketData.from_returns(frame, validator, returns_dated)


def _build_share_prices(
    raw: RawMarketData, prices: pd.DataFrame | None, unadjusted_prices: pd.DataFrame | None
) -> pd.DataFrame | None:
    name, frame = "unadjusted_prices", unadjusted_prices
    if frame is None and raw.kind == "returns":
        name, frame = "prices", prices
    if frame is None:
        return None
    source = DataSource(name)
    frame = normalize_frame(frame, source).reindex(columns=raw.stocks)
    validate_share_prices(frame, source)
    return frame


def _build_volumes(volumes: pd.DataFrame, stocks: list[str]) -> pd.DataFrame:
    source = DataSource("volumes")
    volumes = normalize_frame(volumes, source).reindex(columns=stocks)
    validate_volumes(volumes, source)
    return volumes


def _build_cash_rate(cash_rate: float | pd.Series) -> float | SourcedFrame:
    source = DataSource("cash_rate")
    if isinstance(cash_rate, pd.Series):
        rates = normalize_frame(cash_rate.dropna().to_frame(), source)
        validate_cash_rates(rates.iloc[:, 0], source, "fraction")
        return SourcedFrame(rates, source)
    if not -1 < cash_rate <= MAX_ANNUAL_CASH_RATE:
        raise InputError(f"cash_rate must be an annual fraction such as 0.05, not {cash_rate}.")
    return float(cash_rate)


def _build_membership(membership: pd.DataFrame, stocks: list[str]) -> SourcedFrame:
    source = DataSource("membership")
    return fill_membership(SourcedFrame(normalize_frame(membership, source), source), stocks)


def _make_frame(
    values: FloatArray | None, dates: pd.DatetimeIndex, stocks: list[str]
) -> pd.DataFrame | None:
    return None if values is None else pd.DataFrame(values[: len(dates)], dates, stocks, copy=False)


def _select_earlier_volumes(raw: RawMarketData) -> pd.DataFrame | None:
    """Start-dated tables are served whole, as cvxportfolio serves them."""
    if raw.volumes is None or raw.returns_dated != "start":
        return None
    earlier = raw.volumes[raw.volumes.index < raw.table.index[0]]
    return earlier if len(earlier) else None


def _stack_asset_returns(returns: FloatArray, cash: FloatArray, listed: BoolArray) -> FloatArray:
    stacked = np.zeros((*returns.shape[:-1], returns.shape[-1] + 1))
    np.copyto(stacked[..., :-1], returns, where=listed)
    stacked[..., -1] = cash
    return stacked


def _iterate_delistings(
    rows: ReturnHistory, trade_rows: IntArray, listed: BoolArray, stocks: list[str]
) -> Iterator[Delisting]:
    for stock, row in rows.delisting_rows.items():
        period = int(trade_rows.searchsorted(row)) - 1
        if 0 <= period < len(listed) and listed[period, stock]:
            yield Delisting(stocks[stock], rows.dates[row], period)


def _describe_window(market: MarketData) -> Iterator[str]:
    """Yield notes on changes of the universe, untradable stocks and gaps in the dates."""
    listed, stocks = market.listed, np.array(market.stocks, dtype=object)
    has_zero_volume = np.zeros(len(stocks), dtype=bool)
    if market.volumes is not None:
        volumes = market.volumes.to_numpy()[-len(listed) :]
        has_zero_volume = np.any(market.tradable & (volumes == 0), axis=0)
    items_by_title = {
        "Joins the universe": _list_events(market, listed[1:] & ~listed[:-1]),
        "Leaves the universe": _list_events(market, listed[:-1] & ~listed[1:]),
        "Outside the universe for the whole window": list(stocks[~listed.any(axis=0)]),
        "Not traded on dates without a price": list(stocks[(listed & ~market.tradable).any(0)]),
        "Not traded on dates with a volume of 0": list(stocks[has_zero_volume]),
        "The data has no rows between": _list_date_gaps(market.row_dates),
    }
    return (
        f"{title}: {format_list(items, 4)}." for title, items in items_by_title.items() if items
    )


def _list_events(market: MarketData, changed: BoolArray) -> list[str]:
    return [
        f"{market.stocks[stock]} on {market.dates[period + 1]:%Y-%m-%d}"
        for period, stock in np.argwhere(changed)
    ]


def _list_date_gaps(dates: pd.DatetimeIndex) -> list[str]:
    steps = calendar.compute_step_days(dates)
    return [
        f"{dates[row]:%Y-%m-%d} and {dates[row + 1]:%Y-%m-%d}"
        for row in np.flatnonzero(steps > MAX_RELATIVE_DATE_GAP * np.median(steps))
    ]


def _compute_fingerprint(market: MarketData) -> str:
    contents = [
        *(market.returns, market.cash_returns, market.prices, market.exits),
        *(market.row_returns, market.row_cash, market.volumes, market.earlier_volumes),
        *(market.listed, market.tradable, market.row_starts, market.row_dates.to_numpy()),
        *(market.initial_weights, float(market.periods_per_year)),
        *(table.frame for table in market.argument_tables.values()),
    ]
    return xxh3_128(b"".join(map(_hash_content, contents))).hexdigest()


def _hash_content(content: object) -> bytes:
    digest = xxh3_128(repr(getattr(content, "shape", None) or content).encode())
    if isinstance(content, pd.DataFrame):
        digest.update(repr(list(content)).encode())
        digest.update(pd.util.hash_pandas_object(content.index).to_numpy().tobytes())
        for column in content.to_numpy().T:  # column by column, to avoid a copy of the table
            digest.update(np.ascontiguousarray(column).data)
    elif isinstance(content, np.ndarray):
        digest.update(np.ascontiguousarray(content).view(np.uint8).data)
    return digest.digest()
