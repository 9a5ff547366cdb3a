"""Layout detection: wide, long, two header rows, and one stock per file."""

import re
from collections.abc import Sequence
from dataclasses import replace

from portexplain.formatting import format_list
from portexplain.io.file_names import split_format_suffix
from portexplain.io.parsing import headers
from portexplain.io.parsing.auxiliary import find_auxiliary_columns
from portexplain.io.parsing.blocks import Block, find_block
from portexplain.io.parsing.date_columns import find_date_column
from portexplain.io.parsing.dates import DateColumn, parse_date_column
from portexplain.io.parsing.identifiers import find_label_column, read_row_labels
from portexplain.io.parsing.multirow import (
    ColumnKeys,
    check_single_header,
    fill_merged_dates,
    parse_multirow_header,
)
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.panel import UNNAMED, Panel
from portexplain.io.parsing.sheet import Sheet
from portexplain.io.parsing.units import strip_unit


def detect_panel(sheet: Sheet, ticker: str | None = None) -> Panel:
    """Find the date column and build the panel. With `ticker`, the file holds only that stock."""
    date_column = find_date_column(sheet)
    if date_column is None:
        raise sheet.make_error(
            "no column holds dates. Under a header row they must run down the table, one a row, "
            "as in 2021-03-17."
        )
    return build_panel(sheet, date_column, ticker)


def build_panel(sheet: Sheet, date_column: int, ticker: str | None = None) -> Panel:
    sheet = fill_merged_dates(sheet, date_column)
    block = find_block(sheet, date_column)
    column_keys = parse_multirow_header(block)
    if not column_keys:
        check_single_header(block)
    header = block.preamble[-1]
    last_column = max([date_column, *(column_keys or [n for n, name in enumerate(header) if name])])
    sheet.check_row_widths(last_column + 1, block.rows)
    dates = parse_date_column(sheet, date_column, block.rows)
    block = replace(block, notes=(*block.notes, *dates.notes))
    if not column_keys:
        columns = headers.expand_abbreviations(_find_named_columns(block))
        label_column = find_label_column(block, columns, dates) if ticker is None else None
        if label_column is not None:
            return _build_long_panel(block, dates, columns, label_column)
        stem = split_format_suffix(sheet.ref.path)[0]
        column_keys = _parse_one_row_header(columns, ticker, stem, sheet.ref.column)
        block, column_keys = _drop_auxiliary_columns(block, column_keys, dates)
    if ticker is not None:
        if len({label for _, label in column_keys.values()}) > 1:
            raise sheet.make_error(
                "a file in a directory must hold one stock, but this holds several."
            )
        column_keys = {column: (field, ticker) for column, (field, _) in column_keys.items()}
    labels = list(dict.fromkeys(label for _, label in column_keys.values()))
    fields = _group_by_field(block, column_keys)
    return Panel(block, dates, labels, fields, is_ticker_file=ticker is not None)


def _find_named_columns(block: Block) -> dict[int, str]:
    columns = {}
    for column, name in enumerate(block.preamble[-1]):
        if column == block.date_column:
            continue
        is_remark = headers.normalize_name(name) in headers.REMARK
        if is_remark and is_text_column(block.sheet, column, block.rows):
            continue
        if name and not name.startswith("Unnamed: "):
            columns[column] = name
            continue
        texts, _ = block.sheet.factorize_column(column, block.rows)
        is_row_number = column < block.date_column and all(text.isdigit() for text in texts)
        if any(texts) and not is_row_number:
            raise block.sheet.make_error(
                f"column {column + 1} has values but no name in the header."
            )
    if not columns:
        raise block.sheet.make_error("no column besides the dates has a name in the header.")
    return columns


def _build_long_panel(
    block: Block, dates: DateColumn, columns: dict[int, str], label_column: int
) -> Panel:
    labels, label_indices, notes = read_row_labels(block, dates, columns, label_column)
    column_keys = {each: (name, UNNAMED) for each, name in columns.items() if each != label_column}
    fields = _group_by_field(block, column_keys)
    return Panel(_add_notes(block, notes), dates, labels, fields, label_indices)


def _add_notes(block: Block, notes: Sequence[str]) -> Block:
    if not notes:
        return block
    return replace(block, notes=(*block.notes, f"{block.sheet.ref.path.name}: {'; '.join(notes)}."))


def _drop_auxiliary_columns(
    block: Block, column_keys: ColumnKeys, dates: DateColumn
) -> tuple[Block, ColumnKeys]:
    names = {column: label for column, (field, label) in column_keys.items() if field == UNNAMED}
    dropped = find_auxiliary_columns(block, names, dates) if names else []
    if not dropped:
        return block, column_keys
    ignored = format_list([names[column] for column in dropped])
    block = _add_notes(block, [f"ignored as row numbers or parts of the date: {ignored}"])
    return block, {column: key for column, key in column_keys.items() if column not in dropped}


def _parse_one_row_header(
    columns: dict[int, str], ticker: str | None, stem: str, requested: str | None
) -> ColumnKeys:
    if compound_keys := _parse_compound_names(columns):
        return compound_keys
    if ticker is not None or headers.is_field_header(columns.values()):
        return {column: (name, ticker or stem) for column, name in columns.items()}
    return {
        column: (UNNAMED, name if name == requested else strip_unit(name, allow_suffix=False))
        for column, name in columns.items()
    }


def _parse_compound_names(columns: dict[int, str]) -> ColumnKeys:
    """Parse AAPL.Close, Close_AAPL or ('Close', 'AAPL'), if every column has such a name."""
    column_keys = {}
    for column, name in columns.items():
        parts = _split_compound_name(re.sub(r"[()']", "", name))
        if parts is None or strip_unit(name, allow_suffix=False) != name:
            return {}
        column_keys[column] = parts
    fields = [field for field, _ in column_keys.values()]
    are_returns = all(headers.normalize_heading(field) in headers.RETURN for field in fields)
    labels = {label for _, label in column_keys.values()}
    is_valid = headers.is_field_header(fields) or (are_returns and len(labels) > 1)
    return column_keys if is_valid else {}


def _split_compound_name(name: str) -> tuple[str, str] | None:
    if _is_field_name(name):
        return None
    splits = [
        (name[: match.start()], name[match.end() :]) for match in re.finditer(r"[._, ]+", name)
    ]
    options: Sequence[tuple[str, str]] = splits + [(tail, head) for head, tail in splits]
    known = [option for option in options if _is_field_name(option[0])]
    return max(known, key=lambda option: len(option[0]), default=None)


def _is_field_name(text: str) -> bool:
    return headers.normalize_heading(text) in headers.FIELDS and strip_unit(text) == text


def _group_by_field(block: Block, column_keys: ColumnKeys) -> dict[str, dict[str, int]]:
    fields: dict[str, dict[str, int]] = {}
    for column, (field, label) in column_keys.items():
        if fields.setdefault(field, {}).setdefault(label, column) != column:
            name = f"{label} {field}".strip()
            raise block.sheet.make_error(f"two columns are named {name}. Keep one of them.")
    return fields
