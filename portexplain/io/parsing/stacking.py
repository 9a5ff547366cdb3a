"""Stacking the partitions of one dated table into one sheet, with their columns aligned by name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from portexplain.arrays import IntArray
from portexplain.config.data_models import FileRef
from portexplain.formatting import format_list
from portexplain.io.parsing.blocks import find_block
from portexplain.io.parsing.date_columns import find_date_column
from portexplain.io.parsing.layouts import detect_panel
from portexplain.io.parsing.panel import UNNAMED
from portexplain.io.parsing.sheet import TEXT, RowOrigins, Sheet, build_columns, concatenate_cells

# A column's case-folded header cells, and the number of earlier columns with the same cells.
ColumnKey = tuple[tuple[str, ...], int]
DATE_KEY: ColumnKey = ((), 0)


class _Partition(NamedTuple):
    sheet: Sheet
    rows: IntArray
    header: list[list[str]]
    columns: dict[ColumnKey, int]


def stack_sheets(ref: FileRef, sheets: Sequence[Sheet]) -> Sheet:
    """Return the first sheet's header above the dated rows of all; errors name their files."""
    notes = [note for sheet in sheets for note in sheet.notes]
    # Writers leave a header without rows for an empty partition.
    sheets = [sheet for sheet in sheets if sheet.row_count > 1] or sheets
    partitions = list(map(_locate_table, sheets))
    first = partitions[0]
    owners: dict[ColumnKey, _Partition] = {}
    for partition in partitions:
        _check_same_fields(first, partition)
        owners |= {key: partition for key in partition.columns if key not in owners}
    columns = []
    for key, owner in owners.items():
        header = build_columns([[row[owner.columns[key]]] for row in owner.header], 1)
        columns.append(concatenate_cells([*header, *(_get_body(each, key) for each in partitions)]))
    header_rows = np.maximum(first.rows[0] + np.arange(-len(first.header), 0), 0)
    origins = RowOrigins(
        [each.sheet.ref for each in partitions],
        np.repeat(
            [0, *range(len(partitions))], [len(header_rows), *(len(p.rows) for p in partitions)]
        ),
        np.concatenate([header_rows, *(each.rows for each in partitions)]),
    )
    decimals = {sheet.decimal for sheet in sheets}
    return Sheet(
        ref,
        [pa.chunked_array([column.combine_chunks()]) for column in columns],
        decimal=decimals.pop() if len(decimals) == 1 else None,
        separator=";" if any(sheet.separator == ";" for sheet in sheets) else "",
        notes=tuple(notes[:1]),
        origins=origins,
    )


def prepend_date_column(sheet: Sheet, date: str) -> Sheet:
    """Date every non-empty row under the first."""
    rows = sheet.filter_nonempty_rows(np.arange(sheet.row_count))
    cells = np.full(sheet.row_count, None)
    cells[rows[:1]], cells[rows[1:]] = sheet.ref.date_column or "date", date
    return replace(
        sheet,
        columns=[pa.chunked_array([pa.array(cells, TEXT)]), *sheet.columns],
        width=sheet.width and sheet.width + 1,
        ragged_widths={row: width + 1 for row, width in sheet.ragged_widths.items()},
    )


def _locate_table(sheet: Sheet) -> _Partition:
    date_column = find_date_column(sheet)
    if date_column is None:
        raise sheet.make_error("no column holds dates. Move it out of the directory, or date it.")
    block = find_block(sheet, date_column)
    last = block.preamble[-1]
    # A row with one cell is a title, unless the table has only one column of values.
    min_count = min(2, sum(map(bool, last)) - bool(last[date_column]))
    header = [last]
    for row in block.preamble[-2::-1]:
        if sum(map(bool, row)) - bool(row[date_column]) < min_count:
            break
        header.insert(0, row)
    width = max(column for row in header for column, cell in enumerate(row) if cell) + 1
    sheet.check_row_widths(max(width, date_column + 1), block.rows)
    columns: dict[ColumnKey, int] = {}
    for column in range(len(sheet.columns)):
        cells, occurrence = tuple(row[column].casefold() for row in header), 0
        while (cells, occurrence) in columns:
            occurrence += 1
        if column < width or sheet.get_cells(column, block.rows).null_count < len(block.rows):
            columns[DATE_KEY if column == date_column else (cells, occurrence)] = column
    columns.setdefault(DATE_KEY, date_column)
    return _Partition(sheet, block.rows, header, columns)


def _check_same_fields(first: _Partition, other: _Partition) -> None:
    """Partitions may have different tickers as columns, but not different fields."""
    differing = first.columns.keys() ^ other.columns.keys()
    if not differing:
        return
    if len(first.header) == len(other.header):
        # A merged header cell belongs to the column before it, so it cannot be aligned by name.
        if len(first.header) > 1 and all(all(cells) for cells, _ in differing):
            return
        if all(UNNAMED in detect_panel(each.sheet).columns for each in (first, other)):
            return
    names = sorted(" ".join(cells) for cells, _ in differing)
    raise other.sheet.make_error(
        f"its columns differ from those of {first.sheet.ref.path.name} in {format_list(names, 4)}. "
        "Give the partitions of a table the same header, and move other files elsewhere."
    )


def _get_body(partition: _Partition, key: ColumnKey) -> pa.ChunkedArray:
    if key in partition.columns:
        return partition.sheet.get_cells(partition.columns[key], partition.rows)
    return pa.chunked_array([pa.nulls(len(partition.rows), TEXT)])
