"""`data.yahoo`: adjusted prices and value traded, from the local store once downloaded."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from portexplain import limits
from portexplain.config import Spec
from portexplain.data.raw import RawMarketData
from portexplain.data.validation import DataSource, DataValidator, format_date_range
from portexplain.errors import InputError, RunError
from portexplain.formatting import format_list, format_suggestion
from portexplain.io import yahoo_store
from portexplain.io.parsing.selection import join_frames
from portexplain.io.yahoo_store import DownloadRange

# Downloads from earlier versions have no `close`.
STORED_COLUMNS = ["price", "close", "volume", "split", "currency"]
MAX_LISTED_CURRENCIES = 8
# Yahoo's codes for pence and other hundredths or thousandths.
MINOR_UNITS = {
    "GBp": ("GBP", 100),
    "GBX": ("GBP", 100),
    "ZAc": ("ZAR", 100),
    "ILA": ("ILS", 100),
    "KWF": ("KWD", 1000),
}


def read_yahoo(spec: Spec) -> RawMarketData:
    tables = _load_tables(_select_tickers(spec), DownloadRange.from_spec(spec))
    currency, unit_divisors = _resolve_currency(spec, tables)

    def join_column(name: str) -> pd.DataFrame:
        return join_frames([table[[name]].set_axis([t], axis=1) for t, table in tables.items()])

    prices = join_column("price") / unit_divisors
    validator = DataValidator(DataSource("Yahoo"), spec.data.accept_jumps)
    raw = RawMarketData.from_prices(
        prices,
        validator,
        join_column("split"),
        is_adjusted=True,
        unadjusted_prices=join_column("close") / unit_divisors,
    )
    dates = format_date_range(prices)
    notes = [f"Prices: Yahoo Finance, adjusted close in {currency}, {dates}.", *raw.notes]
    without_close = [ticker for ticker, table in tables.items() if table["close"].isna().all()]
    if without_close and spec.requires_data("prices"):
        notes.append(
            f"Shares of {format_list(without_close)} are counted at adjusted prices, because the "
            "stored downloads lack the unadjusted close. To download it, delete the `yahoo` "
            "directory of the cache."
        )
    volumes = join_column("volume") / unit_divisors
    # Funds and exchange rates report a volume of 0, which would cancel every trade.
    without_volume = list(volumes.columns[~(volumes > 0).any()])
    if without_volume and spec.data.volumes is None and spec.requires_data("volumes"):
        raise InputError(
            f"{spec.get_location('data', 'yahoo')}: the policy needs volumes, and Yahoo has "
            f"none for {format_list(without_volume)}. Add `data.volumes` or leave them out."
        )
    return replace(raw, volumes=None if without_volume else volumes, notes=notes)


def _select_tickers(spec: Spec) -> list[str]:
    configured = spec.data.yahoo or ()
    tickers = list(spec.data.universe or configured)
    limits.validate_count(limits.MAX_STOCKS, len(tickers), "tickers in data.yahoo", "List fewer.")
    for ticker in tickers:
        if ticker not in configured:
            raise InputError(
                f"{spec.get_location('data', 'universe')}: {ticker} is not in `data.yahoo`."
                + format_suggestion(ticker, configured)
            )
    return tickers


def _load_tables(tickers: list[str], date_range: DownloadRange) -> dict[str, pd.DataFrame]:
    if date_range.first > date_range.last:
        raise InputError(f"Yahoo has no prices yet from `data.since`, {date_range.first}, on.")
    tables = {ticker: _read_stored_table(ticker, date_range) for ticker in tickers}
    if missing := [ticker for ticker, table in tables.items() if table is None]:
        from portexplain.io.yahoo_download import download_tickers

        download_tickers(missing, date_range, stored_count=len(tickers) - len(missing))
        tables |= {ticker: _read_stored_table(ticker, date_range) for ticker in missing}
    if incomplete := _list_incomplete_tickers(tickers, date_range):
        from portexplain.io.yahoo_download import extend_downloads

        extend_downloads(incomplete, date_range)
        tables |= {ticker: _read_stored_table(ticker, date_range) for ticker in incomplete}
    found = {ticker: table for ticker, table in tables.items() if table is not None}
    if len(found) < len(tickers):
        raise RunError(
            f"The downloads in {yahoo_store.get_store_directory()} cannot be read. "
            "Delete that directory."
        )
    if empty := [ticker for ticker, table in found.items() if table.empty]:
        raise InputError(
            f"Yahoo has no prices for {format_list(empty)} "
            f"from {date_range.first} to {date_range.last}."
        )
    return found


def _list_incomplete_tickers(tickers: list[str], date_range: DownloadRange) -> list[str]:
    return [
        ticker
        for ticker in tickers
        if (stored := yahoo_store.find_download(ticker, date_range))
        and not stored.is_complete(date_range)
    ]


def _read_stored_table(ticker: str, date_range: DownloadRange) -> pd.DataFrame | None:
    """A damaged file is removed, so that the ticker is downloaded again."""
    stored = yahoo_store.find_download(ticker, date_range)
    if stored is None:
        return None
    try:
        table = pd.read_parquet(stored.path).reindex(columns=STORED_COLUMNS)
    except OSError, pa.ArrowException:
        with suppress(OSError):
            stored.path.unlink()
        return None
    return table.loc[pd.Timestamp(date_range.first) : pd.Timestamp(date_range.last_fetched)]


def _resolve_currency(spec: Spec, tables: dict[str, pd.DataFrame]) -> tuple[str, list[int]]:
    """Return the currency, and each ticker's quoted units per unit of that currency."""
    by_currency: dict[str, list[str]] = {}
    unit_divisors = []
    for ticker, table in tables.items():
        code = table["currency"].iloc[0]
        currency, units = MINOR_UNITS.get(code, (code or "an unstated currency", 1))
        by_currency.setdefault(currency, []).append(ticker)
        unit_divisors.append(units)
    if len(by_currency) > 1:
        parts = [f"{format_list(each, 4)} in {code}" for code, each in by_currency.items()]
        groups = "; ".join(parts) if len(parts) <= MAX_LISTED_CURRENCIES else format_list(parts)
        raise InputError(
            f"{spec.get_location('data', 'yahoo')}: the tickers are in different currencies "
            f"({groups}). Keep to one currency, or convert the prices and give them as "
            "`data.prices`."
        )
    return next(iter(by_currency)), unit_divisors
