"""Tables without a date axis: one header row above columns of text or numbers."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray, IntArray
from portexplain.config.data_models import FileRef
from portexplain.data.labels import match_labels
from portexplain.errors import InputError
from portexplain.io.parsing import headers
from portexplain.io.parsing.date_columns import SAMPLE_ROW_COUNT
from portexplain.io.parsing.formats import read_sheet
from portexplain.io.parsing.numbers import (
    infer_decimal_mark,
    is_text_column,
    parse_numbers,
    replace_booleans,
)
from portexplain.io.parsing.sheet import RunFileRef, Sheet, concatenate_cells, format_option
from portexplain.io.parsing.units import PERCENT, find_unit


def read_plain_table(source: Path | FileRef, text: Collection[str] = ()) -> pd.DataFrame:
    """Read a file as `build_plain_frame` does, matching `text` without regard to case."""
    sheet = read_sheet(source if isinstance(source, FileRef) else FileRef(file=source))
    header, rows = find_plain_table(sheet)
    return build_plain_frame(sheet, header, rows, match_labels(text, header.values()).values())


def find_plain_table(sheet: Sheet) -> tuple[dict[int, str], IntArray]:
    """Return the names by column, and the rows of the body. Only the first name may be empty."""
    nonempty_rows = sheet.filter_nonempty_rows(np.arange(sheet.row_count))
    first_cells = sheet.get_texts(0, nonempty_rows)
    is_comment = np.array([text.startswith("#") and text != "#N/A" for text in first_cells], bool)
    head = {
        row: sheet.get_row(row) for row in nonempty_rows[~is_comment][:SAMPLE_ROW_COUNT].tolist()
    }
    cell_counts = {row: sum(map(bool, cells)) for row, cells in head.items()}
    if not any(cell_counts.values()):
        raise sheet.make_error("there is no table here.")
    first_column = min(n for cells in head.values() for n, cell in enumerate(cells) if cell)
    upper_quartile = sorted(cell_counts.values())[len(cell_counts) * 3 // 4]
    # A fund's preamble and disclaimer may have more rows than its table.
    for row, cell_count in cell_counts.items():
        if headers.find_preferred_name(head[row], ("ticker", "symbol")) and cell_count > 2:
            upper_quartile = max(upper_quartile, cell_count)
            break
    header_row = next(
        row
        for row, cell_count in cell_counts.items()
        if cell_count and cell_count + (not head[row][first_column]) >= upper_quartile
    )
    header = {n: name for n, name in enumerate(head[header_row]) if name or n == first_column}
    rows = _drop_footnotes(sheet, nonempty_rows[nonempty_rows > header_row], len(header))
    if not len(rows):
        raise sheet.make_error("there are no rows under the header.", header_row)
    sheet.check_row_widths(max(header) + 1, rows)
    for column in set(range(len(sheet.columns))) - set(header):
        if any(sheet.get_texts(column, rows)):
            raise sheet.make_error(f"column {column + 1} has values but no name in the header.")
    names = pd.Index(header.values())
    for name in names[names.duplicated()]:
        raise sheet.make_error(f"two columns are named {name}. Keep one of them.", header_row)
    return header, rows


def _drop_footnotes(sheet: Sheet, rows: IntArray, width: int) -> IntArray:
    """Drop blank rows, comments, a total, and trailing remarks that fill only their first cell."""
    single_cell_rows = rows
    for column in range(1, len(sheet.columns)):
        single_cell_rows = single_cell_rows[sheet.get_texts(column, single_cell_rows) == ""]
    last_row = int(np.setdiff1d(rows, single_cell_rows).max(initial=-1))
    dropped = []
    for row in single_cell_rows.tolist():
        text = sheet.get_row(row)[0]
        if (
            not text
            or text.startswith("#")
            or (row > last_row and width > 1 and not text.isalnum())
        ):
            dropped.append(row)
    if last_row >= 0 and headers.normalize_name(sheet.get_row(last_row)[0]) in headers.SUMMARY:
        dropped.append(last_row)
    return np.setdiff1d(rows, dropped)


def build_plain_frame(
    sheet: Sheet, header: dict[int, str], rows: IntArray, text: Collection[str]
) -> pd.DataFrame:
    """Return a frame indexed by line number.

    Columns that are named in `text` or hold mostly words stay text, and the others become floats.
    They share one decimal mark, but each has its own unit.
    """
    numeric_columns = [
        column
        for column, name in header.items()
        if name not in text and not is_text_column(sheet, column, rows)
    ]
    numeric_cells = concatenate_cells(sheet.get_cells(column, rows) for column in numeric_columns)
    sheet = replace(sheet, decimal=infer_decimal_mark(numeric_cells, sheet))
    values = {
        name: _parse_column(sheet, column, name, rows)
        if column in numeric_columns
        else sheet.get_texts(column, rows)
        for column, name in header.items()
    }
    return pd.DataFrame(values, index=rows + 1)


def _parse_column(sheet: Sheet, column: int, name: str, rows: IntArray) -> FloatArray:
    cells = sheet.get_cells(column, rows)

    def make_error(cell: int, problem: str) -> InputError:
        text = cells[cell].as_py().strip()[:40]
        return sheet.make_error(f"{name}: '{text}' {problem}.", rows[cell])

    # The columns of recorded runs are reported under their headings, so they keep their units.
    stated = None if isinstance(sheet.ref, RunFileRef) else find_unit(name)
    numbers = replace_booleans(cells)
    values = parse_numbers(numbers, sheet, make_error, sheet.ref.unit, heading_units=[stated])
    is_assumed = stated == PERCENT and sheet.ref.unit is None and "%" not in str(cells[0])
    if (
        is_assumed
        and len(rows) > 1
        and "weight" in name.casefold()
        and abs(np.nansum(values) - 0.01) < 1e-4
    ):
        raise sheet.make_error(
            f"the heading {name} says percent, but its values sum to 1. Say which is meant: "
            f"{format_option(sheet.ref, 'unit', 'fraction')}, or `unit: percent`."
        )
    return values
