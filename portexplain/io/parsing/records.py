"""Tables with one record a row, keyed by a ticker and optionally by a date."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from portexplain.arrays import IntArray
from portexplain.config.data_models import FileRef
from portexplain.data.labels import match_labels
from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.dates import parse_date_column
from portexplain.io.parsing.file_collections import open_collection
from portexplain.io.parsing.formats import read_sheet
from portexplain.io.parsing.partitions import group_by_ticker, read_partitions
from portexplain.io.parsing.plain import find_plain_table
from portexplain.io.parsing.sheet import Sheet, format_option

# Later columns are searched for tickers only if their heading says so.
MAX_KEY_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class Records:
    """The header and the body of a sheet, as text."""

    sheet: Sheet
    header: dict[int, str]
    rows: IntArray

    def get_texts(self, column: int) -> pd.Series:
        """Return the stripped cells of `column`, indexed by row."""
        return pd.Series(self.sheet.get_texts(column, self.rows), self.rows, dtype=object)

    def find_column(self, preferred: Sequence[str]) -> int | None:
        """Return the column whose normalized heading comes first in `preferred`."""
        name = headers.find_preferred_name(self.header.values(), preferred)
        return next((column for column, each in self.header.items() if each == name), None)

    def get_named_column(self, key: str, name: str) -> int:
        """Return the column that the reader option `key` names."""
        names = list(self.header.values())
        match = match_labels([name], names).get(name)
        if match is None:
            raise self.sheet.make_error(
                f"it has no column {name}, only {format_list(names)}. Correct `{key}`."
            )
        return list(self.header)[names.index(match)]

    def find_ticker_column(self, stocks: Sequence[str]) -> int | None:
        """Return the column that `ticker_column` names, else the one with most of `stocks`."""
        if (name := self.sheet.ref.ticker_column) is not None:
            return self.get_named_column("ticker_column", name)
        counts = {
            column: len(match_labels(stocks, self.sheet.factorize_column(column, self.rows)[0]))
            for index, (column, heading) in enumerate(self.header.items())
            if index < MAX_KEY_COLUMNS or headers.normalize_name(heading) in headers.TICKER
        }
        best = max(counts, key=counts.__getitem__)
        return best if counts[best] else None

    def read_tickers(self, column: int, stocks: Sequence[str]) -> pd.Series:
        """Return the cells of `column` by row, with each of `stocks` in the policy's spelling."""
        texts, indices = self.sheet.factorize_column(column, self.rows)
        tickers = np.array(respell_tickers(texts, stocks), dtype=object)
        return pd.Series(tickers[indices], self.rows, dtype=object)

    def read_dates(self, column: int, rows: IntArray) -> pd.Series:
        """Return the dates of `rows`, indexed by row."""
        if not len(rows):
            return pd.Series(index=rows, dtype="datetime64[ns]")
        dates = parse_date_column(self.sheet, column, rows)
        return pd.Series(dates.unique.astype("datetime64[ns]")[dates.indices], rows)

    def describe_column_choice(self, columns: Sequence[int]) -> str:
        """Return the request to name one of `columns`, with the first as the example."""
        names = [self.header[column] for column in columns]
        example = format_option(self.sheet.ref, "column", names[0])
        return f"{format_list(names)} could each be meant. Name the one to read: {example}."


def read_single_sheet(ref: FileRef, stocks: Sequence[str]) -> Sheet | None:
    """Return a file or its partitions as one sheet; None if `ref` holds one file per ticker."""
    collection = open_collection(ref)
    if collection is None:
        return read_sheet(ref)
    return None if group_by_ticker(collection, stocks) else read_partitions(collection)


def find_records(sheet: Sheet) -> Records:
    """Return the sheet's table, without the repeated headers of concatenated exports."""
    header, rows = find_plain_table(sheet)
    repeated_headers = rows
    for column, name in header.items():
        repeated_headers = repeated_headers[sheet.get_texts(column, repeated_headers) == name]
    return Records(sheet, header, rows[~np.isin(rows, repeated_headers)])


def respell_tickers(texts: Sequence[str], stocks: Sequence[str]) -> list[str]:
    """Replace each text that matches one of `stocks` with that stock's spelling."""
    exact = set(stocks)
    matches = match_labels([text for text in texts if text not in exact], stocks)
    return [matches.get(text, text) for text in texts]
