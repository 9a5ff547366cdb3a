"""Columns of a wide table that number its rows or restate its dates, and are not stocks."""

import re

import numpy as np

from portexplain.io.parsing import headers
from portexplain.io.parsing.blocks import Block
from portexplain.io.parsing.dates import DateColumn
from portexplain.io.parsing.numbers import is_text_column

# A heading of up to this many characters may be a ticker, as X, DAY and DOW are.
MAX_TICKER_LENGTH = 3
# A column under any heading is a row number if it counts this many rows from 0 or 1.
MIN_COUNTED_ROWS = 20
MAX_CALENDAR_VALUE = 366
INTEGER = re.compile(r"\d{1,9}(?:\.0)?", re.ASCII)


def find_auxiliary_columns(block: Block, columns: dict[int, str], dates: DateColumn) -> list[int]:
    """Return the columns that are row numbers or parts of the date, judging by their values."""
    first_row = block.sheet.get_row(int(block.rows[0]))
    first_year = str(dates.unique[dates.indices[0]])[:4]
    found = []
    for column, heading in columns.items():
        name = headers.normalize_name(heading)
        is_candidate = name in headers.ROW_NUMBER + headers.CALENDAR
        if (
            heading != block.sheet.ref.column
            and (is_candidate or first_row[column] in ("0", "1", first_year))
            and _is_auxiliary(block, column, name, dates)
        ):
            found.append(column)
    return found if len(found) < len(columns) else []


def _is_auxiliary(block: Block, column: int, name: str, dates: DateColumn) -> bool:
    is_calendar = name in headers.CALENDAR
    if is_calendar and len(name) > MAX_TICKER_LENGTH:
        return True
    texts, indices = block.sheet.factorize_column(column, block.rows)
    if not all(map(INTEGER.fullmatch, texts)):
        return is_calendar and is_text_column(block.sheet, column, block.rows)
    values = np.array(texts, dtype=float)[indices]
    years = dates.unique.astype("datetime64[Y]").astype(int)[dates.indices] + 1970
    if (values == years).all() or (is_calendar and 1 < values.max() <= MAX_CALENDAR_VALUE):
        return True
    steps = np.diff(values)
    is_counter = values.min() <= 1 and ((steps == 1).all() or (steps == -1).all())
    if name not in headers.ROW_NUMBER:
        return bool(is_counter and len(values) >= MIN_COUNTED_ROWS)
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    is_certain = column < block.date_column or len(values) >= MIN_COUNTED_ROWS
    return bool(is_counter or (is_monotonic and (is_certain or len(name) > MAX_TICKER_LENGTH)))
