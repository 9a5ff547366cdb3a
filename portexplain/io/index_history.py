"""Index membership as dated lists, as intervals, or as a log of changes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from portexplain.data.raw import SourcedFrame
from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.date_columns import SAMPLE_ROW_COUNT, find_date_column
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.records import Records, find_records, respell_tickers
from portexplain.io.parsing.sheet import Sheet, make_data_source

# The date of a membership that began before the file's first record.
EARLIEST_DATE = pd.Timestamp("1900-01-01")
OPEN_BOUND = re.compile(r"(?i)|[-.]+|#?n/?a|nan|nat|null|none|present|current|now|.*9999.*")
FLAG = re.compile(r"(?i)[01](?:\.0)?|true|false|yes|no")
PUNCTUATION = re.compile(r"[,;|\n]")
WHITESPACE = re.compile(r"\s")

# Flags of shape (dates, tickers), and a description of the layout.
type History = tuple[pd.DataFrame, str]


def read_index_history(sheet: Sheet, stocks: Sequence[str]) -> SourcedFrame | None:
    """Return 1 or 0 by date for the `stocks` in the file; None if it is a table of flags."""
    try:
        records = find_records(sheet)
    except InputError:  # The reader of dated tables accepts more headers, and reports the rest.
        return None
    history = _read_layout(records, stocks) if sheet.ref.table is None else None
    if history is None:
        return None
    flags, layout = history
    members = [stock for stock in stocks if stock in flags]
    if not members:
        raise sheet.make_error(f"it names none of the stocks, such as {format_list(stocks, 3)}.")
    frame = flags[members].astype(float).rename_axis(index=None, columns=None)
    note = f"Membership: {sheet.ref.path.name}, {layout}."
    return SourcedFrame(frame, make_data_source(sheet.ref), [note, *sheet.notes])


def _read_layout(records: Records, stocks: Sequence[str]) -> History | None:
    added, removed = map(records.find_column, (headers.ADDED, headers.REMOVED))
    ticker_column = records.find_ticker_column(stocks)
    action = _find_action_column(records)
    lists = [column for column in records.header if _is_list_column(records, column, stocks)]
    if action is not None and ticker_column is not None:
        return _read_changes(records, _list_actions(records, action, ticker_column, stocks), stocks)
    if (
        added is not None
        and removed is not None
        and {added, removed}.intersection([ticker_column, *lists])
    ):
        changes = [
            _split_lists(records, column, stocks).to_frame("ticker").assign(flag=flag)
            for column, flag in ((removed, 0), (added, 1))
        ]
        return _read_changes(records, pd.concat(changes), stocks)
    start = records.find_column(headers.ADDED + headers.INTERVAL_START)
    end = records.find_column(headers.REMOVED + headers.LAST_DAY + headers.INTERVAL_END)
    has_flags = records.find_column(headers.MEMBER) is not None or any(
        column is not None and records.get_texts(column).str.fullmatch(FLAG).all()
        for column in (start, end)
    )
    if ticker_column is not None and (start, end) != (None, None) and not has_flags:
        return _read_intervals(records, records.read_tickers(ticker_column, stocks), start, end)
    if lists:
        return _read_lists(records, _split_lists(records, lists[0], stocks))
    others = [
        column
        for column in records.header
        if column != ticker_column and not _is_description(records, column)
    ]
    if ticker_column is None or len(others) != 1:
        return None
    _check_not_additions(records, ticker_column, others[0])
    if len(records.header) == 2:  # The reader of dated tables is faster on a daily history.
        return None
    return _read_lists(records, records.read_tickers(ticker_column, stocks))


def _is_description(records: Records, column: int) -> bool:
    """Return whether the column holds names or sectors, which do not affect membership."""
    heading = headers.normalize_name(records.header[column])
    is_named = headers.DESCRIPTION.search(heading) or headers.CATEGORY.search(heading)
    return bool(is_named) and is_text_column(records.sheet, column, records.rows)


def _read_row_dates(records: Records, rows: pd.Index) -> np.ndarray:
    """Return the date of each of `rows`, which may repeat."""
    column = find_date_column(records.sheet)
    if column is None:
        raise records.sheet.make_error("no column holds dates. Write them as 2021-03-17.")
    return records.read_dates(column, np.unique(rows)).loc[rows].to_numpy()


def _split_tickers(text: str, separator: re.Pattern[str]) -> list[str]:
    tickers = (part.strip("[](){}'\" \r\t") for part in separator.split(text))
    return [ticker for ticker in tickers if ticker]


def _find_list_separator(
    records: Records, column: int, stocks: Sequence[str]
) -> re.Pattern[str] | None:
    """Return None unless the column holds lists. `BRK B` is one ticker, so spaces need two."""
    known = {stock.casefold() for stock in stocks}
    texts = records.sheet.get_texts(column, records.rows[:SAMPLE_ROW_COUNT])
    for separator, min_stock_count in ((PUNCTUATION, 1), (WHITESPACE, 2)):
        for tickers in (_split_tickers(text.casefold(), separator) for text in texts):
            if len(tickers) > 1 and len(known.intersection(tickers)) >= min_stock_count:
                return separator
    return None


def _is_list_column(records: Records, column: int, stocks: Sequence[str]) -> bool:
    heading = headers.normalize_name(records.header[column])
    names = headers.TICKER_LIST + headers.ADDED + headers.REMOVED
    is_candidate = len(records.header) == 2 or heading in names
    return is_candidate and _find_list_separator(records, column, stocks) is not None


def _split_lists(records: Records, column: int, stocks: Sequence[str]) -> pd.Series:
    """Return one ticker an entry, indexed by row."""
    separator = _find_list_separator(records, column, stocks) or PUNCTUATION
    texts = records.get_texts(column)
    tickers = texts.map(lambda text: _split_tickers(text, separator)).explode().dropna()
    distinct = list(tickers.unique())
    return tickers.map(dict(zip(distinct, respell_tickers(distinct, stocks), strict=True)))


def _read_lists(records: Records, tickers: pd.Series) -> History:
    date_indices, dates = pd.factorize(_read_row_dates(records, tickers.index), sort=True)
    ticker_indices, labels = pd.factorize(tickers)
    flags = np.zeros((len(dates), len(labels)), dtype=bool)
    flags[date_indices, ticker_indices] = True
    return pd.DataFrame(flags, dates, labels), "as a list of the whole index on each date"


def _check_not_additions(records: Records, ticker_column: int, date_column: int) -> None:
    """Reject `date,ticker` if no ticker repeats: every date would replace the whole index."""
    if records.get_texts(ticker_column).is_unique and records.get_texts(date_column).nunique() > 1:
        raise records.sheet.make_error(
            f"no ticker is listed twice, so {records.header[date_column]} may be the date on "
            "which a stock joined. If so, rename that column to `added`; otherwise add a `member` "
            "column of 1."
        )


def _read_bounds(records: Records, column: int | None) -> pd.Series:
    """Return the dates of `column` by row, with NaT for an open bound."""
    if column is None:
        return pd.Series(index=records.rows, dtype="datetime64[ns]")
    is_open = records.get_texts(column).map(OPEN_BOUND.fullmatch).notna()
    return records.read_dates(column, records.rows[~is_open]).reindex(records.rows)


def _read_intervals(
    records: Records, tickers: pd.Series, start_column: int | None, end_column: int | None
) -> History:
    starts = _read_bounds(records, start_column).fillna(EARLIEST_DATE)
    ends = _read_bounds(records, end_column)
    for row, ticker in tickers[ends < starts].items():
        raise records.sheet.make_error(f"{ticker} leaves the index before it joins.", row)
    _check_no_other_dates(records, {start_column, end_column})
    if end_column is None:
        layout = "as dates of joining: no stock ever leaves, so former members may be missing"
    elif _is_end_exclusive(records.header[end_column], starts, ends.dropna()):
        layout = f"as intervals; {records.header[end_column]} is the first day out of the index"
    else:
        layout = f"as intervals; {records.header[end_column]} is the last day in the index"
        ends += pd.Timedelta(days=1)
    steps = pd.concat(
        pd.DataFrame({"date": dates, "ticker": tickers, "step": step})
        for dates, step in ((starts, 1), (ends, -1))
    )
    totals = steps.groupby(["date", "ticker"])["step"].sum().unstack(fill_value=0)
    return totals.cumsum() > 0, layout


def _check_no_other_dates(records: Records, bound_columns: set[int | None]) -> None:
    """With one bound, another column of dates may be the other under an unknown heading."""
    if None not in bound_columns:
        return
    for column in sorted(set(records.header) - bound_columns):
        texts = records.get_texts(column)
        if texts.str.match(r"\d+[-/.]\w+[-/.]\d+|(?:19|20)\d{6}$|\w+ \w+,? \d{4}$").any():
            raise records.sheet.make_error(
                f"column {records.header[column]} holds dates too. Rename it to `added` (the first "
                "day in the index), `thru` (the last) or `removed` (the first day out), or "
                "delete it."
            )


def _is_end_exclusive(heading: str, starts: pd.Series, ends: pd.Series) -> bool:
    """Under a neutral heading, it is if most replacements start on an interval's end date."""
    name = headers.normalize_name(heading)
    if name not in headers.INTERVAL_END:
        return name in headers.REMOVED
    return bool(2 * ends.isin(starts).sum() > len(ends))


def _find_action_column(records: Records) -> int | None:
    actions = set(headers.ADDED + headers.REMOVED).union(headers.ACTION_FLAGS)
    for column in records.header:
        texts = records.sheet.get_texts(column, records.rows[:SAMPLE_ROW_COUNT])
        names = [headers.normalize_name(text) or text for text in texts]
        found = [name for name in names if name in actions]
        if 2 * len(found) > len(names) and set(found) != {"-"}:  # A dash is also an open bound.
            return column
    return None


def _list_actions(
    records: Records, column: int, ticker_column: int, stocks: Sequence[str]
) -> pd.DataFrame:
    texts = records.get_texts(column)
    flag_by_action = (
        dict.fromkeys(headers.ADDED, 1) | dict.fromkeys(headers.REMOVED, 0) | headers.ACTION_FLAGS
    )
    flags = texts.map(lambda text: flag_by_action.get(headers.normalize_name(text) or text))
    for row, text in texts[flags.isna()].items():
        raise records.sheet.make_error(f"'{text[:40]}' is neither `added` nor `removed`.", row)
    return pd.DataFrame({"ticker": records.read_tickers(ticker_column, stocks), "flag": flags})


def _read_changes(records: Records, changes: pd.DataFrame, stocks: Sequence[str]) -> History:
    """A stock whose first change is a removal was a member until then."""
    changes = changes.assign(date=_read_row_dates(records, changes.index)).drop_duplicates()
    is_conflict = changes.duplicated(["date", "ticker"]) & changes["ticker"].isin(stocks)
    for row, ticker in changes["ticker"][is_conflict].items():
        raise records.sheet.make_error(
            f"{ticker} is both added and removed on this date. Keep its final state.", row
        )
    flags = changes.groupby(["date", "ticker"])["flag"].last().astype(float).unstack()
    was_member = flags.bfill().iloc[0] == 0
    starts_with_whole_index = not was_member.any() and flags.iloc[0].sum() > 1
    unchanged = [stock for stock in stocks if stock not in flags]
    if unchanged and not starts_with_whole_index:
        raise records.sheet.make_error(
            f"it lists changes, but none for {format_list(unchanged)}, which may be in the index "
            "throughout or never. Add every initial member on a first date, or leave non-members "
            "out of `data.universe`."
        )
    if was_member.any():
        flags.loc[EARLIEST_DATE] = was_member.astype(float)
    return flags.sort_index().ffill().fillna(0), "as additions and removals"
