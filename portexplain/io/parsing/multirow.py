"""Headers of several rows and merged cells, as Bloomberg, yfinance and pandas write them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.blocks import Block
from portexplain.io.parsing.dates import parse_date_candidates
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.sheet import Sheet

ColumnKeys = dict[int, tuple[str, str]]  # column -> (field, label)


def parse_multirow_header(block: Block) -> ColumnKeys:
    """Parse a row of fields and a row of tickers, in either order. Return {} for one row."""
    rows = block.preamble[-3:]
    # Bloomberg describes each field in a row between the tickers and the mnemonics.
    if len(rows) == 3 and _is_description_row(rows[1], rows[2], block.date_column):
        column_keys = _parse_row_pair(block, rows[0], rows[2])
        if column_keys:
            return column_keys
    return _parse_row_pair(block, rows[-2], rows[-1]) if len(rows) > 1 else {}


def _get_names(row: list[str], date_column: int) -> dict[int, str]:
    return {column: name for column, name in enumerate(row) if name and column != date_column}


def _is_description_row(row: list[str], fields: list[str], date_column: int) -> bool:
    descriptions, names = _get_names(row, date_column), _get_names(fields, date_column)
    if descriptions.keys() != names.keys():
        return False
    pairs = set(zip(descriptions.values(), names.values(), strict=True))
    return len(pairs) == len(set(names.values())) and (
        len(pairs) < len(names) or min(map(_score_field_row, (descriptions, names))) > 0
    )


def _score_field_row(names: dict[int, str]) -> int:
    """Return 2 for a row of fields, 1 if its names repeat and half are known, and otherwise 0."""
    if headers.is_field_header(names.values()):
        return 2
    distinct = set(map(headers.normalize_heading, names.values()))
    known = distinct & (headers.FIELDS - {"low", "open"})
    return int(len(distinct) < len(names) and len(distinct) <= 2 * len(known))


def _parse_row_pair(block: Block, upper_row: list[str], lower_row: list[str]) -> ColumnKeys:
    upper, lower = (_get_names(row, block.date_column) for row in (upper_row, lower_row))
    upper_corner, lower_corner = (
        headers.normalize_name(row[block.date_column]) for row in (upper_row, lower_row)
    )
    date_columns = [
        column for column, name in lower.items() if headers.normalize_name(name) == lower_corner
    ]
    if date_columns and lower_corner in headers.DATE and upper_corner:
        # Each security has its own dates, with its ticker above them.
        upper = {column + 1: name for column, name in enumerate(upper_row) if name}
    lower = {column: name for column, name in lower.items() if column not in date_columns}
    if not upper or not lower or min(upper) != min(lower) or not set(upper) <= set(lower):
        return {}
    is_title = len(upper) == 1 and upper_corner not in ("", *headers.TICKER, *headers.PRICE)
    if is_title or headers.find_preferred_name(lower.values(), headers.SYMBOL):
        return {}
    name = ""
    # Merged cells leave all but the first blank.
    upper = {column: (name := upper.get(column, name)) for column in lower}
    has_one_field = len(lower) > 1 == len(set(lower.values())) and lower_corner in headers.DATE
    for fields, labels in ((upper, lower), (lower, upper)):
        score = max(_score_field_row(fields), fields is lower and has_one_field)
        if score > _score_field_row(labels):
            _check_same_dates(block, date_columns)
            return {column: (fields[column], labels[column]) for column in lower}
    return {}


def _check_same_dates(block: Block, date_columns: list[int]) -> None:
    sheet, rows = block.sheet, block.rows
    for column in date_columns:
        expected, actual = sheet.get_texts(block.date_column, rows), sheet.get_texts(column, rows)
        for index in np.flatnonzero((actual != expected) & (actual != ""))[:1].tolist():
            raise sheet.make_error(
                f"column {column + 1} has the date {actual[index]} where column "
                f"{block.date_column + 1} has {expected[index]}. Export all securities on the "
                "same dates, or each to its own file in a directory.",
                rows[index],
            )


def check_single_header(block: Block) -> None:
    """Reject a row of units under the names, which would be misread as the header."""
    if len(block.preamble) < 2:
        return
    upper, lower = block.preamble[-2:]
    upper_corner, lower_corner = (
        headers.normalize_name(row[block.date_column]) for row in (upper, lower)
    )
    cell_count = sum(map(bool, upper))
    is_header = upper_corner in headers.DATE or cell_count > 2
    if (
        is_header
        and cell_count >= sum(map(bool, lower))
        and lower_corner not in headers.DATE + headers.TICKER
    ):
        raise block.sheet.make_error(
            f"there are two rows of headings: '{format_list(upper, 4)}' and "
            f"'{format_list(lower, 4)}'. "
            "Keep the one with the names, and remove units or descriptions."
        )


def fill_merged_dates(sheet: Sheet, date_column: int) -> Sheet:
    """Repeat each date of a (date, ticker) index that is written only on its first row."""
    cells = sheet.columns[date_column]
    if 4 * cells.null_count < len(cells) or date_column + 1 == len(sheet.columns):
        return sheet
    rows = np.arange(len(cells))
    has_date = cells.is_valid().to_numpy()
    has_label = sheet.columns[date_column + 1].is_valid().to_numpy()
    source_rows = np.maximum.accumulate(np.where(has_date, rows, 0))
    texts, indices = sheet.factorize_column(date_column, rows)
    is_date = np.array([parse_date_candidates(text) is not None for text in texts])
    is_merged = ~has_date & has_label & is_date[indices[source_rows]]
    # A file that repeats its dates elsewhere has lost these ones.
    if 4 * is_merged.sum() < has_label.sum() or np.bincount(indices)[is_date].max() > 1:
        return sheet
    has_ticker_heading = headers.find_preferred_name(
        sheet.get_head(date_column + 1, int(is_merged.argmax())), headers.TICKER
    )
    if not has_ticker_heading and not is_text_column(sheet, date_column + 1, rows[is_merged]):
        return sheet
    columns = list(sheet.columns)
    columns[date_column] = cells.take(pa.array(np.where(is_merged, source_rows, rows)))
    return replace(sheet, columns=columns)
