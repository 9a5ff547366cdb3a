"""Reads a file that assigns tickers to groups, such as sectors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from portexplain.config.data_models import FileRef
from portexplain.formatting import format_list
from portexplain.io.categories import read_categories
from portexplain.io.parsing import headers
from portexplain.io.parsing.formats import read_sheet
from portexplain.io.parsing.records import Records, find_records


def read_groups(file: FileRef, stocks: Sequence[str]) -> dict[str, str]:
    """Return each stock's group, from one column of names or one 0/1 column per group.

    Tickers outside `stocks` are ignored, so that one file can serve several policies.
    """
    records = find_records(read_sheet(file))
    sheet, first_heading = records.sheet, next(iter(records.header.values()))
    if len(records.header) == 2 and first_heading in stocks:  # There is no header.
        records = replace(records, rows=np.insert(records.rows, 0, _find_header_row(records)))
    ticker_column = records.find_ticker_column(stocks)
    tickers = pd.Series() if ticker_column is None else records.read_tickers(ticker_column, stocks)
    tickers = tickers[tickers.isin(stocks)]
    if tickers.empty:
        raise sheet.make_error(f"it names none of the stocks, such as {format_list(stocks, 3)}.")
    records = replace(records, rows=tickers.index.to_numpy())
    columns = [column for column in records.header if column != ticker_column]
    groups: dict[str, str] = {}
    for row, group in _list_group_labels(records, columns):
        stock = tickers[row]
        if groups.setdefault(stock, group) != group:
            raise sheet.make_error(
                f"{stock} is in both {groups[stock]} and {group}. Keep one of them.", row
            )
    return groups


def _find_header_row(records: Records) -> int:
    column, name = next(iter(records.header.items()))
    return records.sheet.get_head(column, records.rows[0]).index(name)


def _list_group_labels(records: Records, columns: list[int]) -> list[tuple[int, str]]:
    """Return (row, group) for each row that names a group."""
    table = pd.DataFrame({records.header[column]: records.get_texts(column) for column in columns})
    indicators = table.replace("", "0").apply(pd.to_numeric, errors="coerce")
    is_one_hot = len(columns) > 1 and indicators.isin([0, 1]).all(axis=None)
    if records.sheet.ref.column is None and is_one_hot:
        return [index for index, indicator in indicators.stack().items() if indicator]
    return list(read_categories(records, _find_group_column(records, columns)).dropna().items())


def _find_group_column(records: Records, columns: list[int]) -> int:
    """Prefer the headings of `headers.GROUP` in order, then the only classification."""
    if (name := records.sheet.ref.column) is not None:
        return records.get_named_column("column", name)
    if not columns:
        raise records.sheet.make_error("it needs two or more columns, as in `ticker,sector`.")
    if (preferred := records.find_column(headers.GROUP)) in columns:
        return preferred
    headings = {column: headers.normalize_name(records.header[column]) for column in columns}
    candidates = [each for each in columns if headers.CATEGORY.search(headings[each])] or columns
    if len(candidates) > 1:
        raise records.sheet.make_error(records.describe_column_choice(candidates))
    return candidates[0]
