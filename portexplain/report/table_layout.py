"""Fits tables to a page: splits wide ones, so that no number is cropped, and truncates long ones.

All widths are in terminal characters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from rich.cells import cell_len

from portexplain.flags import format_all_rows_option
from portexplain.report.document import Block, DisplayRow, DisplayTable, Document

COLUMN_GAP = 2
MIN_BAR_WIDTH = 5
MIN_TEXT_WIDTH = 16


@dataclass(frozen=True)
class ColumnWidths:
    text: int
    interval: int
    minimum: int  # of the whole column, with its bar at MIN_BAR_WIDTH or its text wrapped


def measure_column(table: DisplayTable, index: int, page_width: int) -> ColumnWidths:
    column = table.columns[index]
    cells = [row.cells[index] for row in (*table.rows, *table.footer)]
    text_width = max((cell_len(cell.text) for cell in cells), default=0)
    if index == 0:
        title_width = max(cell_len(title) for title, _ in table.split_sections())
        prefix_width = 2 * any(row.role == "child" for row in table.rows)
        text_width = max(text_width + prefix_width, title_width)
        wrapped_width = max(page_width * 2 // 5, MIN_TEXT_WIDTH)
        return ColumnWidths(text_width, 0, min(text_width, wrapped_width))
    if not column.numeric:
        text_width = max(text_width, cell_len(column.header))
        return ColumnWidths(text_width, 0, min(text_width, MIN_TEXT_WIDTH))
    interval_width = max(
        (cell_len(cell.interval) + 1 for cell in cells if cell.interval), default=0
    )
    bar_width = MIN_BAR_WIDTH + 1 if column.bars else 0
    header_width = max(map(cell_len, wrap_header(column.header)))
    text_width = max(text_width, header_width - interval_width)
    return ColumnWidths(text_width, interval_width, text_width + interval_width + bar_width)


def wrap_header(header: str) -> list[str]:
    """Split `header` into the one or two lines that make it narrowest."""
    words = header.split()
    splits = ([" ".join(words[:index]), " ".join(words[index:])] for index in range(1, len(words)))
    return min(splits, key=lambda lines: max(map(cell_len, lines)), default=[header])


def split_table(table: DisplayTable, page_width: int) -> list[DisplayTable]:
    """Split `table` by columns into subtables, each of which repeats the first column.

    A subtable exceeds `page_width` only if a single column does not fit beside the first.
    """
    table = _drop_secondary_bars(_drop_optional_columns(table, page_width), page_width)
    min_widths = [
        measure_column(table, index, page_width).minimum for index in range(len(table.columns))
    ]

    def is_within_page(indices: Sequence[int]) -> bool:
        width = min_widths[0] + sum(COLUMN_GAP + min_widths[index] for index in indices)
        return width <= page_width

    subtables: list[list[int]] = [[]]
    for group in _iter_column_groups(table):
        for indices in [group] if is_within_page(group) else [[index] for index in group]:
            if subtables[-1] and not is_within_page(subtables[-1] + indices):
                subtables.append([])
            subtables[-1] += indices
    if len(subtables) == 1:
        return [table]

    def get_repeated_indices(indices: list[int]) -> list[int]:
        reference = table.columns[indices[0]].reference_index
        if reference is not None and is_within_page([reference, *indices]):
            return [0, reference]
        return [0]

    return [_select_columns(table, get_repeated_indices(indices), indices) for indices in subtables]


def _drop_optional_columns(table: DisplayTable, page_width: int) -> DisplayTable:
    """Drop columns by their `drop_order` until the text fits, and then the bars unless they do."""
    columns = table.columns
    optional = [index for index, column in enumerate(columns) if column.drop_order]
    if not optional:
        return table
    optional.sort(key=lambda index: columns[index].drop_order)
    text_table = replace(table, columns=[replace(column, bars=None) for column in columns])
    indices = list(range(len(columns)))

    def is_within_page(candidate: DisplayTable) -> bool:
        widths = [measure_column(candidate, index, page_width).minimum for index in indices]
        return sum(widths) + COLUMN_GAP * (len(widths) - 1) <= page_width

    while optional and not is_within_page(text_table):
        indices.remove(optional.pop())
    return _select_columns(table if is_within_page(table) else text_table, [0], indices[1:])


def _drop_secondary_bars(table: DisplayTable, page_width: int) -> DisplayTable:
    """Keep only the first column's bars, if that makes all columns with bars fit on one page."""
    bar_indices = [index for index, column in enumerate(table.columns) if column.bars]
    widths = [measure_column(table, index, page_width).minimum for index in [0, *bar_indices]]
    overflow = sum(widths) + COLUMN_GAP * len(bar_indices) - page_width
    if not 0 < overflow <= (MIN_BAR_WIDTH + 1) * len(bar_indices[1:]):
        return table
    columns = [
        replace(column, bars=None) if index in bar_indices[1:] else column
        for index, column in enumerate(table.columns)
    ]
    return replace(table, columns=columns)


def _iter_column_groups(table: DisplayTable) -> Iterator[list[int]]:
    indices = range(1, len(table.columns))
    for _, group in groupby(indices, lambda index: table.columns[index].group or index):
        yield list(group)


def _select_columns(
    table: DisplayTable, repeated_indices: Sequence[int], new_indices: Sequence[int]
) -> DisplayTable:
    """Return a subtable, without the rows that are empty in all of `new_indices`."""
    indices = [*repeated_indices, *new_indices]

    def select_cells(rows: Sequence[DisplayRow]) -> list[DisplayRow]:
        return [
            replace(row, cells=[row.cells[index] for index in indices])
            for row in rows
            if row.role == "parent" or any(row.cells[index].text for index in new_indices)
        ]

    columns = [table.columns[index] for index in indices]
    return DisplayTable(columns, select_cells(table.rows), select_cells(table.footer))


def truncate_tables(document: Document) -> Document:
    """Replace each table's rows by its `truncated_rows`, and add a note on what was omitted."""
    is_truncated = any(
        block.truncated_rows and block.truncated_rows != block.rows
        for block in (*document.summary, *document.blocks, *document.verdict)
        if isinstance(block, DisplayTable)
    )
    if not is_truncated and not document.abridgement_note:
        return document
    option = format_all_rows_option()
    default_note = f"Long tables keep the rows that matter most; {option} lists them all."
    return replace(
        document,
        summary=_truncate_blocks(document.summary),
        blocks=_truncate_blocks(document.blocks),
        verdict=_truncate_blocks(document.verdict),
        notes=[document.abridgement_note or default_note, *document.notes],
    )


def _truncate_blocks(blocks: Sequence[Block]) -> list[Block]:
    return [
        replace(block, rows=block.truncated_rows)
        if isinstance(block, DisplayTable) and block.truncated_rows
        else block
        for block in blocks
    ]
