"""Reading a file that is given as a term's argument."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from portexplain.config.data_models import FileRef
from portexplain.config.memory_table import MemoryTable
from portexplain.config.terms import ArgumentFile
from portexplain.data.argument_shape import ArgumentShape
from portexplain.data.arguments import ArgumentTable
from portexplain.data.labels import match_labels
from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.io.categories import (
    encode_categories,
    encode_wide_categories,
    find_category_column,
)
from portexplain.io.holdings import read_holdings
from portexplain.io.parsing import headers
from portexplain.io.parsing.date_columns import find_date_column, mask_incidental_dates
from portexplain.io.parsing.dates import parse_date_candidates
from portexplain.io.parsing.layouts import build_panel
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.panel import UNNAMED, Panel
from portexplain.io.parsing.plain import build_plain_frame
from portexplain.io.parsing.records import Records, find_records, read_single_sheet
from portexplain.io.parsing.selection import StockSelection, read_selections, select_stocks
from portexplain.io.parsing.sheet import Sheet, make_data_source
from portexplain.io.parsing.units import describe_units

# The shapes whose files may hold text or rows other than stocks.
RECORD_SHAPES = ("weights", "exposures", "loadings")


class _Table(NamedTuple):
    frame: pd.DataFrame
    notes: Sequence[str] = ()
    field: str = ""


def read_argument_table(ref: FileRef, shape: ArgumentShape, stocks: Sequence[str]) -> ArgumentTable:
    """Read the numbers of a file or directory. `stocks` identifies its column of tickers."""
    table = _read_table(ref, shape, stocks)
    return ArgumentTable(
        table.frame,
        shape,
        make_data_source(ref),
        table.notes,
        table.field,
        has_explicit_column=ref.column is not None,
        has_explicit_unit=ref.unit is not None or ref.is_from_object,
        can_expire=isinstance(ref, ArgumentFile) and ref.is_signal,
        is_extended=ref.extend,
        is_schedule=isinstance(ref, ArgumentFile) and ref.is_schedule,
    )


def _read_table(ref: FileRef, shape: ArgumentShape, stocks: Sequence[str]) -> _Table:
    if isinstance(ref.file, MemoryTable) and ref.file.is_from_object:
        return _Table(ref.file.frame.rename_axis([None] * ref.file.frame.index.nlevels))
    sheet = read_single_sheet(ref, stocks)
    if sheet is None:
        selections = select_stocks(ref, stocks, require_all=False)
        values = read_selections(
            ref, "Argument", selections, lambda selection: _read_single_field(ref, selection)
        )
        return _Table(values.frame, values.notes)
    sheet = mask_incidental_dates(sheet)
    date_column = find_date_column(sheet)
    if date_column is None or _is_ticker_column(sheet, date_column, stocks):
        table = _read_static_table(find_records(sheet), shape, stocks)
    else:
        records_table = _read_dated_records(sheet, date_column, shape, stocks)
        table = records_table or _read_dated_table(ref, build_panel(sheet, date_column))
    if shape == "weights":
        table = _merge_cash_columns(ref, table, stocks)
    return table._replace(notes=list(dict.fromkeys([*table.notes, *sheet.notes])))


def _merge_cash_columns(ref: FileRef, table: _Table, stocks: Sequence[str]) -> _Table:
    """Replace the columns of a wide table of weights, such as USDOLLAR, with one for cash."""
    frame = table.frame
    labels = [label for label in frame if headers.CASH_HOLDING.search(label)]
    labels = [label for label in labels if not match_labels([label], stocks)]
    if not labels or "cash" in stocks:
        return table
    frame = frame.drop(columns=labels).assign(cash=frame[labels].sum(axis=1, min_count=1))
    note = f"{ref.path.name}: counted as cash: {format_list(labels)}."
    return table._replace(frame=frame, notes=[*table.notes, note])


def _read_dated_records(
    sheet: Sheet, date_column: int, shape: ArgumentShape, stocks: Sequence[str]
) -> _Table | None:
    """Read holdings, categories, or a table whose dates are not an axis; else return None."""
    if sheet.ref.table or shape not in RECORD_SHAPES:
        return None
    try:
        records = find_records(sheet)
    except InputError:  # `build_panel` accepts more headers, and reports the rest.
        return None
    key = records.find_ticker_column(stocks)
    if date_column not in records.header:
        return None
    if key is None and shape != "weights" and sheet.ref.column is None:
        frame = encode_wide_categories(records, date_column, stocks)
        return None if frame is None else _describe_categories(frame, sheet.ref.path.name)
    if key is None or records.header[key] in stocks:
        return None
    if not _is_date_axis(records, date_column):
        return _read_static_table(records, shape, stocks)
    return _read_records(records, key, date_column, shape, stocks)


def _is_date_axis(records: Records, column: int) -> bool:
    """Return False if the dates are a preamble's, or an attribute such as a future's maturity."""
    if records.sheet.ref.date_column is not None:
        return True
    texts = [text for text in records.sheet.factorize_column(column, records.rows)[0] if text]
    date_count = sum(any((parse_date_candidates(text) or {}).values()) for text in texts)
    is_attribute = headers.DATE_ATTRIBUTE.search(headers.normalize_name(records.header[column]))
    return 2 * date_count >= max(len(texts), 1) and not is_attribute


def _read_records(
    records: Records, key: int, date_column: int | None, shape: ArgumentShape, stocks: Sequence[str]
) -> _Table | None:
    """Read holdings or categories; return None for other tables."""
    if shape == "weights":
        frame, notes = read_holdings(records, key, date_column, stocks)
        return _Table(frame, notes)
    if shape not in RECORD_SHAPES:
        return None
    columns = [each for each, name in records.header.items() if name and each != key]
    column = find_category_column(records, [each for each in columns if each != date_column])
    if column is None:
        return None
    frame = encode_categories(records, column, records.read_tickers(key, stocks), date_column)
    source = f"{records.sheet.ref.path.name}, column {records.header[column]}"
    return _describe_categories(frame, source)


def _describe_categories(frame: pd.DataFrame, source: str) -> _Table:
    return _Table(frame, [f"{source}: categories {format_list(list(frame))}."])


def _is_ticker_column(sheet: Sheet, column: int, stocks: Sequence[str]) -> bool:
    """Numeric tickers such as 1928 and 200012 resemble years and months."""
    texts = set(sheet.get_head(column, 10_000))
    return 2 * len(texts.intersection(stocks)) > min(len(stocks), len(texts) - 1)


def _read_single_field(ref: FileRef, selection: StockSelection) -> tuple[pd.DataFrame, str]:
    field = selection.panel.choose_field(())
    return selection.read_field(field, ref.unit), field


def _read_dated_table(ref: FileRef, panel: Panel) -> _Table:
    fields = panel.list_numeric_fields()
    labels = panel.labels
    if ref.column is not None and UNNAMED in panel.columns:
        labels = list(match_labels([ref.column], labels).values())
    elif ref.column is not None or len(fields) < 2:
        fields = [panel.choose_field(())]
    if not labels:
        raise panel.make_column_error(panel.labels)
    frames = {field: panel.read_field(field, labels, unit=ref.unit) for field in fields}
    dates = frames[fields[0]].index
    column = f", column {format_list(fields, 3)}" if fields != [UNNAMED] else ""
    note = f"{ref.path.name}{column}: {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}."
    notes = [note, *panel.block.notes, *describe_units(ref.path.name, fields, ref.unit)]
    if len(fields) == 1:
        return _Table(frames[fields[0]], notes, fields[0])
    stacked = {
        field: frame.reindex(columns=labels).to_numpy().ravel() for field, frame in frames.items()
    }
    return _Table(pd.DataFrame(stacked, pd.MultiIndex.from_product([dates, labels])), notes)


def _read_static_table(records: Records, shape: ArgumentShape, stocks: Sequence[str]) -> _Table:
    sheet, header, rows = records.sheet, records.header, records.rows
    key = records.find_ticker_column(stocks)
    has_tickers = key is not None
    if key is None:
        key = next(iter(header))
        is_label = headers.normalize_name(header[key]) in headers.TICKER
        if len(rows) == 1 and not is_label and not is_text_column(sheet, key, rows):
            return _Table(build_plain_frame(sheet, header, rows, ()).set_axis(["value"]))
    if header[key] in stocks:
        raise sheet.make_error(
            f"a header row, such as `ticker,value`, must come before {header[key]}."
        )
    table = _read_records(records, key, None, shape, stocks) if has_tickers else None
    return table or _read_numeric_columns(records, key)


def _read_numeric_columns(records: Records, key: int) -> _Table:
    sheet, header, rows, ref = records.sheet, records.header, records.rows, records.sheet.ref
    columns = {column: name for column, name in header.items() if name and column != key}
    if ref.column is not None:
        chosen = match_labels([ref.column], columns.values()).get(ref.column)
        if chosen is None:
            raise sheet.make_error(
                f"it has no column {ref.column}, only {format_list([*columns.values()])}."
            )
        columns = {column: name for column, name in columns.items() if name == chosen}
    frame = build_plain_frame(sheet, {key: header[key], **columns}, rows, [header[key]])
    frame = frame.drop_duplicates()
    for line in frame.index[frame[header[key]] == ""]:
        raise sheet.make_error("this row has no ticker or name.", line - 1)
    for line, label in frame[header[key]][frame[header[key]].duplicated()].items():
        raise sheet.make_error(f"{label} is listed twice with different values.", line - 1)
    return _select_numeric_columns(sheet, frame.set_index(header[key]).rename_axis(None))


def _select_numeric_columns(sheet: Sheet, frame: pd.DataFrame) -> _Table:
    """Keep the numeric columns, with a note that names the others."""
    ref, numeric = sheet.ref, frame.select_dtypes("number")
    text_columns = [name for name in frame if name not in numeric]
    if numeric.shape[1]:
        notes = (
            [f"{ref.path.name}: text is not used ({format_list(text_columns)})."]
            if text_columns
            else []
        )
        return _Table(numeric, notes + describe_units(ref.path.name, numeric, ref.unit))
    raise sheet.make_error(f"it has no column of numbers, only {format_list(text_columns)}.")
