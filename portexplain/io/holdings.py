"""Portfolio weights with one holding a row, as in a fund's holdings file."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.plain import build_plain_frame
from portexplain.io.parsing.records import Records
from portexplain.io.parsing.units import describe_units

# The relative rounding error that a total may have against the sum of its rows.
TOTAL_TOLERANCE = 1e-3


def read_holdings(
    records: Records, ticker_column: int, date_column: int | None, stocks: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the weights, indexed by ticker or of shape (dates, tickers), and notes.

    Cash, derivatives and totals are omitted, so cash takes the rest of the portfolio.
    """
    sheet, file_name = records.sheet, records.sheet.ref.path.name
    column = _find_weight_column(records, {ticker_column, date_column})
    heading = records.header[column]
    weights = build_plain_frame(sheet, {column: heading}, records.rows, ()).iloc[:, 0]
    table = pd.DataFrame(
        {"ticker": records.read_tickers(ticker_column, stocks), "weight": weights.to_numpy()}
    )
    is_stock = table["ticker"].isin(stocks)
    is_cash = _find_cash_rows(records, table["ticker"], is_stock)
    is_total = _find_total_rows(records, table, is_stock)
    is_holding = ~is_cash & ~is_total & (is_stock | (table["weight"].abs() > 0))
    keys = ["ticker"]
    if date_column is not None:
        dated_rows = records.rows[is_holding | (is_cash & table["weight"].notna())]
        table["date"] = records.read_dates(date_column, dated_rows)
        keys.append("date")
    holdings = table[is_holding]
    _validate_holdings(records, holdings, keys)

    notes = [f"Weights: {file_name}, column {heading}."]
    notes += describe_units(file_name, [heading], sheet.ref.unit)
    for is_omitted, treatment in ((is_cash & ~is_total, "counted as cash"), (is_total, "ignored")):
        if is_omitted.any():
            omitted = table["ticker"][is_omitted].items()
            names = dict.fromkeys(ticker[:40] or f"line {row + 1}" for row, ticker in omitted)
            notes.append(f"{file_name}: {treatment}: {format_list(list(names))}.")
    if date_column is None:
        return holdings.set_index("ticker").rename_axis(None), notes
    # A date with only cash is a portfolio too.
    dates = pd.DatetimeIndex(table["date"].dropna().unique()).sort_values()
    frame = holdings.pivot(index="date", columns="ticker", values="weight").reindex(dates)
    return frame.fillna(0).rename_axis(columns=None), notes


def _find_weight_column(records: Records, key_columns: set[int | None]) -> int:
    sheet = records.sheet
    if sheet.ref.column is not None:
        return records.get_named_column("column", sheet.ref.column)
    columns = [column for column in records.header if column not in key_columns]
    numeric = [column for column in columns if not is_text_column(sheet, column, records.rows)]
    named = [column for column in numeric if headers.WEIGHT.search(records.header[column])]
    if len(named) == 1 and headers.PLAIN_WEIGHT.fullmatch(records.header[named[0]]):
        return named[0]
    candidates = list(dict.fromkeys(named + numeric)) or columns
    if not candidates:
        raise sheet.make_error("it has no column of weights. Add one, as in `ticker,weight`.")
    if len(candidates) > 1:
        raise sheet.make_error(records.describe_column_choice(candidates))
    return candidates[0]


def _match_rows(records: Records, columns: Sequence[int], pattern: re.Pattern[str]) -> pd.Series:
    """Return which rows match `pattern` in any of `columns`."""
    is_match = np.zeros(len(records.rows), dtype=bool)
    for column in columns:
        texts, indices = records.sheet.factorize_column(column, records.rows)
        is_match |= np.array([pattern.search(text) is not None for text in texts], bool)[indices]
    return pd.Series(is_match, records.rows)


def _find_cash_rows(records: Records, tickers: pd.Series, is_stock: pd.Series) -> pd.Series:
    """An asset class takes precedence over the ticker, since CASH and USD are tickers too."""
    headings = {column: headers.normalize_name(name) for column, name in records.header.items()}
    classes = [column for column, name in headings.items() if name in headers.ASSET_CLASS]
    labels = [
        column
        for column, name in headings.items()
        if not name or name in headers.TICKER or headers.DESCRIPTION.search(name)
    ]
    sectors = [column for column, name in headings.items() if name in headers.GROUP]
    labels = labels or list(headings)[:1]
    has_cash_label = (
        _match_rows(records, labels, headers.CASH_HOLDING)
        | _match_rows(records, sectors, headers.CASH_CLASS)
        | (_match_rows(records, labels, headers.CASH_CLASS) & ~tickers.str.contains(r"\w"))
    )
    is_equity = is_stock | _match_rows(records, classes, headers.EQUITY_CLASS)
    return _match_rows(records, classes, headers.CASH_CLASS) | (has_cash_label & ~is_equity)


def _find_total_rows(records: Records, table: pd.DataFrame, is_stock: pd.Series) -> pd.Series:
    """A total is labelled so, or has no ticker and equals the sum of the other rows."""
    others = replace(records, rows=records.rows[~is_stock])
    is_labelled = _match_rows(others, list(records.header), headers.TOTAL_ROW)
    is_labelled = is_labelled.reindex(records.rows, fill_value=False)
    is_unnamed = table["ticker"] == ""
    # The name column of a holding, such as Total, is not a label.
    is_labelled &= is_unnamed | table["ticker"].map(headers.TOTAL_ROW.search).notna()
    remainder = table["weight"][~is_labelled].sum() - table["weight"]
    is_sum = np.isclose(table["weight"], remainder, rtol=TOTAL_TOLERANCE)
    is_last = records.rows == records.rows[-1]
    has_text = _match_rows(others, list(records.header), re.compile(r"[^\W\d]{2}"))
    is_bare = ~has_text.reindex(records.rows, fill_value=True)
    return is_labelled | (is_unnamed & is_sum & is_last & is_bare)


def _validate_holdings(records: Records, holdings: pd.DataFrame, keys: list[str]) -> None:
    make_error, tickers = records.sheet.make_error, holdings["ticker"]
    for row in tickers.index[tickers == ""]:
        raise make_error("this row has a weight but no ticker. Write one, or `cash`.", row)
    for row, ticker in tickers[holdings["weight"].isna()].items():
        raise make_error(f"{ticker} has no weight. Write one, or 0 if it is not held.", row)
    for row, ticker in tickers[holdings.duplicated(keys)].items():
        first_row = (holdings[keys] == holdings.loc[row, keys]).all(axis=1).idxmax()
        first_line = records.sheet.format_line(first_row)
        raise make_error(
            f"{ticker} is listed twice, here and on {first_line}: either two lots or a "
            "repeated row. Keep one row, with the whole weight.",
            row,
        )
