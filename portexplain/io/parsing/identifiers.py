"""The stock of each row of a long table: its ticker column, spellings and ticker changes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from portexplain.arrays import IntArray
from portexplain.data.labels import match_labels, normalize_label
from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.blocks import Block
from portexplain.io.parsing.dates import DateColumn
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.sheet import format_option

MAX_LABEL_COLUMNS = 6
SAMPLE_ROW_COUNT = 100_000
# A label on one row is reported if the median label has at least this many.
MIN_TYPICAL_ROW_COUNT = 10
HTML_MARKUP = re.compile(r"</?[a-z]+>|&nbsp;")
DECORATION = "*_`'\"\u2018\u2019\u201c\u201d\u2020 "


class RowLabels(NamedTuple):
    """Row r belongs to `labels[indices[r]]`."""

    labels: list[str]
    indices: IntArray
    notes: tuple[str, ...] = ()

    def rename(self, names: list[str], indices: IntArray, note: str) -> RowLabels:
        """Label row r `names[indices[r]]`, merging equal names."""
        renumbered, merged = pd.factorize(np.array(names, dtype=object))
        return RowLabels(list(merged), renumbered[indices], (*self.notes, note))


def has_repeated_dates(dates: DateColumn) -> bool:
    leading_dates = dates.indices[:SAMPLE_ROW_COUNT]
    return 2 * len(np.unique(leading_dates)) <= len(leading_dates) + 1


def find_label_column(block: Block, columns: dict[int, str], dates: DateColumn) -> int | None:
    """Return a long table's ticker column: one named so, or a text column if dates repeat."""
    sheet, rows = block.sheet, block.rows
    column_by_name = {name: column for column, name in reversed(columns.items())}
    if (requested := sheet.ref.ticker_column) is not None:
        column_by_name = {block.preamble[-1][column]: column for column in columns} | column_by_name
        if name := match_labels([requested], column_by_name).get(requested):
            return column_by_name[name]
        raise sheet.make_error(
            f"`ticker_column` is {requested}, but its columns are "
            f"{format_list(list(columns.values()))}."
        )
    is_repeated = has_repeated_dates(dates)
    if name := headers.find_preferred_name(columns.values(), headers.TICKER):
        is_certain = headers.normalize_name(name) in headers.SYMBOL + headers.PERMANENT_ID
        if is_repeated or is_certain or is_text_column(sheet, column_by_name[name], rows):
            return column_by_name[name]
    if not is_repeated:
        return None
    leading_columns = list(columns)[:MAX_LABEL_COLUMNS]
    candidates = [column for column in leading_columns if is_text_column(sheet, column, rows)]
    if len(candidates) > 1:
        counts = {column: _count_distinct_keys(block, column, dates) for column in candidates}
        candidates = [column for column in candidates if counts[column] == max(counts.values())]
    if len(candidates) > 1:
        names = [columns[column] for column in candidates]
        raise sheet.make_error(
            f"any of {format_list(names)} may hold the tickers. Name one, as in "
            f"{format_option(sheet.ref, 'ticker_column', names[0])}."
        )
    return candidates[0] if candidates else None


def _count_distinct_keys(block: Block, column: int, dates: DateColumn) -> int:
    _, indices = block.sheet.factorize_column(column, block.rows[:SAMPLE_ROW_COUNT])
    return len(np.unique(indices * len(dates.unique) + dates.indices[:SAMPLE_ROW_COUNT]))


def read_row_labels(
    block: Block, dates: DateColumn, columns: dict[int, str], label_column: int
) -> RowLabels:
    """Return the ticker of each row, with a note for each departure from the cell's text."""
    sheet = block.sheet
    result = RowLabels(*sheet.factorize_column(label_column, block.rows))
    if label_column < block.date_column:
        result = _fill_merged_labels(result)
    result = _merge_spellings(result, dates)
    others = {name: column for column, name in columns.items() if column != label_column}
    id_heading = headers.find_preferred_name(others, headers.PERMANENT_ID + headers.SECONDARY_ID)
    is_id = headers.normalize_name(columns[label_column]) in headers.PERMANENT_ID
    if id_heading is not None and not is_id:
        identifiers = RowLabels(*sheet.factorize_column(others[id_heading], block.rows))
        result = _link_by_identifier(result, identifiers, id_heading, dates)
    if "" in result.labels:
        row = block.rows[np.argmax(result.indices == result.labels.index(""))]
        raise sheet.make_error(f"this row has no {columns[label_column]}.", row)
    counts = np.bincount(result.indices)
    if np.median(counts[counts > 1] if counts.max() > 1 else 0) >= MIN_TYPICAL_ROW_COUNT:
        rare = [result.labels[code] for code in np.flatnonzero(counts == 1)]
        if rare:
            note = f"tickers on one row only, which may be misspelt: {format_list(rare, 4)}"
            result = result._replace(notes=(*result.notes, note))
    return result


def _fill_merged_labels(result: RowLabels) -> RowLabels:
    """Repeat each ticker of a (ticker, date) index that is written only on its first row."""
    if "" not in result.labels[1:]:
        return result
    is_given = result.indices != result.labels.index("")
    if is_given.sum() != len(result.labels) - 1 or 2 * is_given.sum() > len(is_given):
        return result
    return RowLabels([label for label in result.labels if label], is_given.cumsum() - 1)


def _merge_spellings(result: RowLabels, dates: DateColumn) -> RowLabels:
    """Merge `aapl`, `AAPL.` and `**AAPL**` under the modal spelling, unless they share a date."""
    labels, indices, _ = result
    groups: dict[str, list[int]] = {}
    for code, label in enumerate(labels):
        key = normalize_label(HTML_MARKUP.sub("", label)).strip(DECORATION).rstrip(".")
        groups.setdefault(key, []).append(code)
    if len(groups) == len(labels):
        return result
    names, counts = list(labels), np.bincount(indices)
    for group in (group for group in groups.values() if len(group) > 1):
        date_count = sum(len(np.unique(dates.indices[indices == code])) for code in group)
        if date_count == len(np.unique(dates.indices[np.isin(indices, group)])):
            for code in group:
                names[code] = labels[max(group, key=counts.__getitem__)]
    changes = [f"'{old}' as {new}" for old, new in zip(labels, names, strict=True) if old != new]
    return result.rename(names, indices, f"read {format_list(changes, 4)}") if changes else result


def _link_by_identifier(
    tickers: RowLabels, identifiers: RowLabels, heading: str, dates: DateColumn
) -> RowLabels:
    """Name each security by its latest ticker.

    Securities that share a ticker under different permanent identifiers stay apart: all but the
    one that is listed last are named `TICKER-identifier`.
    """
    ticker_count = len(tickers.labels)
    pair_indices, pairs = pd.factorize(identifiers.indices * ticker_count + tickers.indices)
    if len(pairs) == ticker_count == len(identifiers.labels) and "" not in tickers.labels:
        return tickers
    spans = pd.Series(dates.indices).groupby(pair_indices).agg(["min", "max"])
    spans["id"] = np.array(identifiers.labels, dtype=object)[pairs // ticker_count]
    spans["ticker"] = np.array(tickers.labels, dtype=object)[pairs % ticker_count]
    # An identifier with two tickers on one date is a company's, or a placeholder.
    keys = pd.DataFrame({"id": identifiers.indices, "date": dates.indices, "pair": pair_indices})
    is_permanent = headers.normalize_name(heading) in headers.PERMANENT_ID
    unlinked = {""}
    if not is_permanent:
        keys = keys[spans["id"].duplicated(keep=False).to_numpy()[pair_indices]].drop_duplicates()
        shared = keys["id"][keys.duplicated(["id", "date"])].unique()
        unlinked |= {identifiers.labels[code] for code in shared}
    linked = spans[~spans["id"].isin(unlinked)].sort_values("max", ascending=False, kind="stable")
    name_by_id = _name_securities(linked[linked["ticker"] != ""], is_permanent)
    names, changes = [], []
    for identifier, ticker in zip(spans["id"], spans["ticker"], strict=True):
        fallback = ticker or ("" if identifier in unlinked else identifier)
        names.append(name_by_id.get(identifier, fallback))
        if names[-1] != ticker:
            changes.append(f"{ticker or 'a blank ticker'} as {names[-1]}")
    if not changes:
        return tickers
    return tickers.rename(names, pair_indices, f"by {heading}, read {format_list(changes, 4)}")


def _name_securities(spans: pd.DataFrame, is_permanent: bool) -> dict[str, str]:
    """Map identifiers to names, given the (id, ticker) spans in descending order of last date."""
    name_by_id: dict[str, str] = {}
    if not is_permanent:
        # A ticker that continues under a new identifier takes that identifier's name.
        name_by_ticker: dict[str, str] = {}
        for identifier, ticker in zip(spans["id"], spans["ticker"], strict=True):
            name = name_by_id.setdefault(identifier, name_by_ticker.get(ticker, ticker))
            name_by_ticker[ticker] = name
        return name_by_id
    latest = spans.drop_duplicates("id")
    is_last = latest["max"] == latest.groupby("ticker")["max"].transform("max")
    owns_ticker = is_last & ~latest.duplicated(["ticker", "max"], keep=False)
    names = latest["ticker"].where(owns_ticker, latest["ticker"] + "-" + latest["id"])
    return dict(zip(latest["id"], names, strict=True))
