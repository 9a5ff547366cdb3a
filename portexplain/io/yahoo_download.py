"""Downloading through yfinance into the local store."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from time import sleep

import pandas as pd
import yfinance
from yfinance.const import _BASE_URL_
from yfinance.data import YfData
from yfinance.exceptions import YFPricesMissingError, YFRateLimitError, YFTzMissingError

from portexplain.errors import InputError, RunError
from portexplain.formatting import format_list
from portexplain.io import yahoo_store
from portexplain.io.yahoo_store import DownloadRange

# Seconds to wait after each failure in a row. One more failure ends the download.
RETRY_DELAYS = (2, 4, 8, 16)
UNKNOWN = "not known to Yahoo"
RATE_LIMIT = "rate limit"
NO_CONNECTION = "no connection"
NO_PRICES = "no prices in these dates"
EMPTY_REPLY = "empty reply"
UNUSABLE_REPLY = "no usable reply"
SERVICE_FAILURES = (RATE_LIMIT, NO_CONNECTION)  # these affect every ticker
BAD_REPLIES = (EMPTY_REPLY, UNUSABLE_REPLY)
MAX_LISTED_TICKERS = 100

_LOG = logging.getLogger(__name__)


def download_tickers(tickers: Sequence[str], date_range: DownloadRange, stored_count: int) -> None:
    """Store each ticker as it arrives, then raise if any is missing.

    `stored_count` is the number of other requested tickers that the store already holds.
    """
    _LOG.info("Downloading %d tickers from Yahoo.", len(tickers))
    with _enable_yfinance_errors():
        failures = _download_each(tickers, date_range)
        for delay in RETRY_DELAYS:
            retried = [ticker for ticker, reason in failures.items() if reason in BAD_REPLIES]
            if not retried or not set(failures.values()).isdisjoint(SERVICE_FAILURES):
                break
            _LOG.info("Yahoo: no data for %s. Trying again in %d s.", format_list(retried), delay)
            sleep(delay)
            permanent = {each: reason for each, reason in failures.items() if each not in retried}
            failures = permanent | _download_each(retried, date_range)
    if failures:
        in_order = {ticker: failures[ticker] for ticker in tickers if ticker in failures}
        raise _make_download_error(in_order, stored_count + len(tickers))


def extend_downloads(tickers: Sequence[str], date_range: DownloadRange) -> None:
    """Fetch once more the tickers whose stored prices end early. A failure keeps those prices."""
    unconfirmed: list[str] = []
    with _enable_yfinance_errors():
        for index, ticker in enumerate(tickers):
            reason = _fetch_and_store(ticker, date_range)
            if reason in SERVICE_FAILURES:
                unconfirmed += tickers[index:]
                break
            if reason is not None:
                unconfirmed.append(ticker)
    if unconfirmed:
        _LOG.warning(
            "The stored prices of %s end before %s and could not be downloaded again. "
            "This run treats that as a delisting.",
            format_list(unconfirmed),
            date_range.last,
        )


def _download_each(tickers: Sequence[str], date_range: DownloadRange) -> dict[str, str]:
    """Return the reason for each failure. Backs off while the whole service is unavailable."""
    pending, delays = deque(tickers), iter(RETRY_DELAYS)
    failures: dict[str, str] = {}
    while pending:
        ticker = pending.popleft()
        reason = _fetch_and_store(ticker, date_range)
        if reason not in SERVICE_FAILURES:
            failures |= {ticker: reason} if reason else {}
            delays = iter(RETRY_DELAYS)
            continue
        pending.append(ticker)
        if (delay := next(delays, None)) is None:
            return failures | dict.fromkeys(pending, reason)
        _LOG.info("Yahoo: %s. Trying again in %d s.", reason, delay)
        sleep(delay)
    return failures


@contextmanager
def _enable_yfinance_errors() -> Iterator[None]:
    """By default yfinance returns an empty table on failure."""
    hidden = yfinance.config.debug.hide_exceptions
    yfinance.config.debug.hide_exceptions = False
    try:
        yield
    finally:
        yfinance.config.debug.hide_exceptions = hidden


def _fetch_and_store(ticker: str, date_range: DownloadRange) -> str | None:
    """Return the reason for a failure, or None. Stores only what extends the stored prices."""
    YfData.cache_get.cache_clear()  # it also holds bad replies
    try:
        table = _fetch_bars(ticker, date_range)
    except Exception as error:  # yfinance lets through whatever a bad reply causes
        reason = _classify_error(error)
        return UNUSABLE_REPLY if reason == UNKNOWN and _has_server_error(ticker) else reason
    if table.empty:
        return EMPTY_REPLY
    table = table.loc[: pd.Timestamp(date_range.last_fetched)]
    if table.empty:
        return NO_PRICES
    stored = yahoo_store.find_download(ticker, date_range)
    if stored is None or table.index[-1].date() > stored.last_date:
        _store_table(ticker, date_range, table)
    return None


def _fetch_bars(ticker: str, date_range: DownloadRange) -> pd.DataFrame:
    """Return the bars up to today, because Yahoo divides `Close` by every split until today."""
    stock = yfinance.Ticker(ticker)
    bars = stock.history(start=str(date_range.first), auto_adjust=False)
    split_ratios = bars["Stock Splits"].astype(float).where(lambda ratios: ratios > 0, 1.0)
    later_splits = split_ratios[::-1].cumprod()[::-1].shift(-1, fill_value=1.0)
    table = pd.DataFrame(
        {
            "price": bars["Adj Close"],
            "close": bars["Close"] * later_splits,
            "volume": bars["Close"] * bars["Volume"],  # the splits cancel in the value traded
            "split": bars["Stock Splits"],
        },
        dtype=float,
    )
    table.index = pd.DatetimeIndex(bars.index).tz_localize(None).normalize().as_unit("ns")
    return table.dropna(subset="price").assign(currency=stock.history_metadata["currency"] or "")


def _classify_error(error: Exception) -> str:
    if isinstance(error, YFRateLimitError):
        return RATE_LIMIT
    if isinstance(error, YFPricesMissingError):
        if "may be delisted" in str(error):
            return UNKNOWN
        if "Data doesn't exist" in str(error):
            return NO_PRICES
        return EMPTY_REPLY if "no price data found" in str(error) else UNUSABLE_REPLY
    status = getattr(getattr(error, "response", None), "status_code", 0)
    # After "not found", yfinance asks a second service, which may answer 401 or 404.
    if isinstance(error, YFTzMissingError) or status in (401, 404):
        return UNKNOWN
    if isinstance(error, OSError) and not isinstance(error, ValueError) and not status:
        return NO_CONNECTION
    return UNUSABLE_REPLY


def _has_server_error(ticker: str) -> bool:
    """Read the status of yfinance's time zone request, as it takes any JSON error for a 404."""
    url = f"{_BASE_URL_}/v8/finance/chart/{ticker.upper()}"
    try:
        response = YfData().cache_get(url=url, params={"range": "1d", "interval": "1d"}, timeout=10)
    except Exception as error:
        return _classify_error(error) != UNKNOWN
    return bool(response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR)


def _store_table(ticker: str, date_range: DownloadRange, table: pd.DataFrame) -> None:
    path = yahoo_store.make_download_path(ticker, date_range)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(table.to_parquet())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise RunError(
            f"Cannot keep downloads in {yahoo_store.get_store_directory()}: "
            f"{error.strerror or error}. "
            "Make room there, or set PORTEXPLAIN_CACHE_DIR to a writable directory."
        ) from error


def _make_download_error(failures: dict[str, str], total: int) -> InputError | RunError:
    by_reason: dict[str, list[str]] = {}
    for ticker, reason in failures.items():
        by_reason.setdefault(reason, []).append(ticker)
    lines = [f"Yahoo gave no data for {len(failures)} of {total} tickers."]
    max_items = MAX_LISTED_TICKERS // len(by_reason)
    lines += [f"  {reason}: {format_list(each, max_items)}" for reason, each in by_reason.items()]
    if total > len(failures):
        lines.append(f"The other {total - len(failures)} are kept and will not be fetched again.")
    if UNKNOWN in by_reason:
        lines.append("Correct or remove unknown tickers; Yahoo writes BRK-B, and BP.L for London.")
    if set(by_reason) == {UNKNOWN}:
        return InputError("\n".join(lines))
    return RunError("\n".join([*lines, "Run again later to fetch the rest."]))
