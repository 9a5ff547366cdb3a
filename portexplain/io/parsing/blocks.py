"""Locating a dated table among a sheet's titles, blank rows, footnotes and other tables."""

import re
from dataclasses import dataclass, field

import numpy as np

from portexplain.arrays import BoolArray, IntArray
from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.dates import find_undated_rows
from portexplain.io.parsing.sheet import Sheet, format_option

MAX_TITLE_ROWS = 12
FRENCH_PREAMBLE = re.compile(r"indicated by -99\.99|using the \d{6} (CRSP|Bloomberg) database")


@dataclass(frozen=True, eq=False)
class Block:
    """One dated table of a sheet."""

    sheet: Sheet
    preamble: list[list[str]]  # the rows since the previous table, ending with the header
    rows: IntArray  # the body
    date_column: int
    is_ken_french: bool  # from Ken French's data library, whose returns are in percent
    notes: tuple[str, ...]


@dataclass
class _Section:
    preamble: list[list[str]]
    row_ranges: list[IntArray] = field(default_factory=list)


def find_block(sheet: Sheet, date_column: int) -> Block:
    """Return the sheet's only table, or the one that the `table` option names."""
    sections = _split_sections(sheet, date_column)
    preamble_text = " ".join(cell for row in sections[0].preamble for cell in row)
    is_ken_french = FRENCH_PREAMBLE.search(preamble_text) is not None
    tables = [section for section in sections if _find_header(section.preamble, date_column)]
    if not tables:
        first_row = sections[0].row_ranges[0][0]
        raise sheet.make_error("a header row naming the columns must come first.", first_row)
    number, notes = sheet.ref.table or 1, list(sheet.notes)
    titles = [f"{n} ({_get_title(table)})" for n, table in enumerate(tables, 1)]
    if number > len(tables) or (len(tables) > 1 and not sheet.ref.table and not is_ken_french):
        example = format_option(sheet.ref, "table", "1")
        raise sheet.make_error(
            f"its tables are {format_list(titles)}. Choose one, as in {example}."
        )
    if len(tables) > 1:
        notes.append(f"{sheet.ref.path.name}: table {titles[number - 1]} of {len(tables)}.")
    table = tables[number - 1]
    header_index = table.preamble.index(_find_header(table.preamble, date_column))
    preamble, rows = table.preamble[: header_index + 1], np.concatenate(table.row_ranges)
    return Block(sheet, preamble, rows, date_column, is_ken_french, tuple(notes))


def _find_header(preamble: list[list[str]], date_column: int) -> list[str]:
    """Return the last row that names a column besides the dates, or an empty list."""
    rows = (row for row in reversed(preamble) if not row[0].startswith("#"))
    return next((row for row in rows if _get_value_cells(row, date_column)), [])


def _get_value_cells(row: list[str], date_column: int) -> list[str]:
    return [cell for column, cell in enumerate(row) if cell and column != date_column]


def _get_title(section: _Section) -> str:
    titles = [row[0] for row in section.preamble[-2:] if row[0] and not any(row[1:])]
    return titles[-1][:60] if titles else f"from line {section.row_ranges[0][0] + 1}"


def _split_sections(sheet: Sheet, date_column: int) -> list[_Section]:
    """Split the sheet into stretches of dated rows, each with the text above it."""
    is_dated = np.ones(sheet.row_count, dtype=bool)
    is_dated[find_undated_rows(sheet, date_column)] = False
    is_dated[_find_dated_titles(sheet, date_column, is_dated)] = False
    sections: list[_Section] = []
    preamble: list[list[str]] = []
    start = 0
    for row in [*sheet.filter_nonempty_rows(np.flatnonzero(~is_dated)).tolist(), sheet.row_count]:
        body = start + np.flatnonzero(is_dated[start:row])
        if len(body):
            if not sections or _is_new_table(preamble, sections[-1], date_column):
                sections.append(_Section(preamble))
            sections[-1].row_ranges.append(body)
            preamble = []
        start = row + 1
        if row < sheet.row_count and any(cells := sheet.get_row(row)):
            if sections and _is_data_row(cells, date_column, sections[-1]):
                if re.fullmatch(r"\D+", cells[date_column]) and not is_dated[row:].any():
                    continue  # a total or an average under the table
                raise sheet.make_error(_describe_invalid_date(cells[date_column]), row)
            preamble.append(cells)
    if not sections:
        raise sheet.make_error("there are no dated rows under the header.")
    return sections


def _find_dated_titles(sheet: Sheet, date_column: int, is_dated: BoolArray) -> list[int]:
    """Return rows such as "As of, 2021-05-28" that precede the header of the date column."""
    head = map(headers.normalize_name, sheet.get_head(date_column, MAX_TITLE_ROWS))
    candidates = (row for row, name in enumerate(head) if name in headers.DATE)
    header_row = next((row for row in candidates if is_dated[row:].any()), 0)
    return [
        row
        for row in np.flatnonzero(is_dated[:header_row]).tolist()
        if not _has_numbers(_get_value_cells(sheet.get_row(row), date_column))
    ]


def _has_numbers(cells: list[str]) -> bool:
    return any(re.fullmatch(r"\W*\d[\d.,' eE+-]*\W*", cell) for cell in cells)


def _is_data_row(cells: list[str], date_column: int, section: _Section) -> bool:
    """Return whether a row without a date holds values, rather than headers or a remark."""
    # Excel's #REF!, #### and #N/A are values.
    is_comment = cells[0].startswith("#") and not cells[0].endswith(("!", "#", "/A"))
    if is_comment or cells in section.preamble:
        return False
    is_header = headers.normalize_name(cells[date_column]) in headers.DATE
    return not is_header and _has_numbers(_get_value_cells(cells, date_column))


def _describe_invalid_date(text: str) -> str:
    if text:
        return f"'{text[:40]}' is not a date. Write dates as 2021-03-17."
    return "this row has values but no date."


def _is_new_table(preamble: list[list[str]], previous: _Section, date_column: int) -> bool:
    """A remark starts no table, nor does the repeated header of two concatenated exports."""
    header = _find_header(preamble, date_column)
    if not header:
        return False
    has_new_text = any(row not in previous.preamble for row in preamble)
    return has_new_text or header != _find_header(previous.preamble, date_column)
