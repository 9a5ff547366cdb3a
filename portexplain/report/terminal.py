"""Renders a document with Rich. No text is parsed as markup."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from typing import Self

from rich.align import VerticalAlignMethod
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from portexplain.report import table_layout
from portexplain.report.document import (
    BarAxis,
    Block,
    Bullets,
    Cell,
    DisplayColumn,
    DisplayRow,
    DisplayTable,
    Document,
    Heading,
    Paragraph,
    Tone,
    escape_control_characters,
    split_listing,
)

MAX_BAR_WIDTH = 20
MAX_PARAGRAPH_WIDTH = 100
STYLES: dict[Tone, str] = {
    "plain": "",
    "muted": "dim",
    "good": "green",
    "bad": "red",
    "warning": "yellow",
}
ASCII_FALLBACKS = str.maketrans(
    {"±": "+/-", "→": "->", "·": "|", "•": "*", "─": "-", "├": "|", "└": "`", "│": "|"}
    | {"█": "#", "▌": ":", "▐": ":"}
)


@dataclass(frozen=True)
class Terminal:
    """The width in characters, the encoding and the colour support of an output stream."""

    width: int = 80
    encoding: str = "utf-8"
    colour: bool = False

    @classmethod
    def from_stdout(cls) -> Self:
        console = Console()
        colour = console.color_system is not None and not console.legacy_windows
        return cls(console.width, console.encoding, colour)

    def render_document(self, document: Document) -> str:
        subtitle = [Paragraph(document.subtitle, "muted")] if document.subtitle else []
        blocks: list[Block] = [Heading(document.title), *subtitle]
        blocks += [*document.summary, *document.blocks]
        if document.notes:
            blocks += [Heading("Notes"), Bullets(document.notes, "muted")]
        listings = [self._render_listing(name, text) for name, text in document.listings.items()]
        sections = [*self._render_sections(blocks), *listings]
        return "\n".join([*sections, *self._render_sections(document.verdict)])

    def _render_listing(self, name: str, text: str) -> str:
        lines = (f"  {self._sanitize_text(line)}".rstrip() + "\n" for line in split_listing(text))
        return "".join([*self._render_block(Heading(name)), *lines])

    def _render_sections(self, blocks: Sequence[Block]) -> list[str]:
        sections: list[str] = []
        after_heading = False
        for block in blocks:
            text = "\n".join(self._render_block(block))
            if after_heading and not isinstance(block, DisplayTable):
                sections[-1] += text
            else:
                sections.append(text)
            after_heading = isinstance(block, Heading)
        return sections

    def _sanitize_text(self, text: str) -> str:
        """Return `text` without control characters or any that `encoding` lacks."""
        text = escape_control_characters(text)
        if not self.encoding.lower().startswith("utf"):
            text = text.translate(ASCII_FALLBACKS)
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)

    def _render_to_string(self, renderable: RenderableType, width: int) -> str:
        buffer = StringIO()
        Console(
            file=buffer,
            width=width,
            height=25,  # without it, Rich overrides the width on a dumb terminal
            force_terminal=self.colour,
            force_jupyter=False,
            color_system="standard" if self.colour else None,
            legacy_windows=False,
        ).print(renderable)
        return "".join(line.rstrip(" ") + "\n" for line in buffer.getvalue().splitlines())

    def _render_text(self, text: str, style: str, width: int) -> str:
        return self._render_to_string(Text(self._sanitize_text(text), style), width)

    def _render_block(self, block: Block) -> Iterator[str]:
        paragraph_width = min(self.width, MAX_PARAGRAPH_WIDTH)
        match block:
            case Heading(text):
                yield self._render_text(text, "bold", paragraph_width)
            case Paragraph(text, tone):
                yield self._render_text(text, STYLES[tone], paragraph_width)
            case Bullets(items, tone):
                grid = Table.grid(padding=(0, 1))
                grid.add_column()
                grid.add_column(overflow="fold")
                for item in items:
                    grid.add_row(
                        Text(self._sanitize_text("•")),
                        Text(self._sanitize_text(item)),
                        style=STYLES[tone],
                    )
                yield self._render_to_string(grid, paragraph_width)
            case DisplayTable():
                table = self._sanitize_table(block)
                yield from map(self._render_table, table_layout.split_table(table, self.width))

    def _sanitize_table(self, table: DisplayTable) -> DisplayTable:
        def sanitize_cell(cell: Cell) -> Cell:
            return replace(
                cell,
                text=self._sanitize_text(cell.text),
                interval=self._sanitize_text(cell.interval),
            )

        def sanitize_rows(rows: Sequence[DisplayRow]) -> list[DisplayRow]:
            return [
                DisplayRow(
                    [sanitize_cell(cell) for cell in row.cells],
                    self._sanitize_text(row.section),
                    row.role,
                )
                for row in rows
            ]

        columns = [
            replace(column, header=self._sanitize_text(column.header)) for column in table.columns
        ]
        return DisplayTable(columns, sanitize_rows(table.rows), sanitize_rows(table.footer))

    def _render_table(self, table: DisplayTable) -> str:
        columns = _allocate_widths(table, self.width)
        gap_width = table_layout.COLUMN_GAP * (len(columns) - 1)
        width = sum(column.width for column in columns) + gap_width
        rule = self._render_text("─" * width, "dim", width)

        def render_grid(
            rows: Sequence[Sequence[Text]], vertical: VerticalAlignMethod = "top"
        ) -> str:
            # Gaps are columns, since versions of Rich differ on whether a width includes padding.
            grid = Table.grid()
            for index, column in enumerate(columns):
                if index:
                    grid.add_column(width=table_layout.COLUMN_GAP)
                grid.add_column(width=column.width, overflow="fold", vertical=vertical)
            for first, *others in rows:
                grid.add_row(first, *(item for cell in others for item in ("", cell)))
            return self._render_to_string(grid, width) if rows else ""

        sections: list[str] = []
        printed_labels: set[str] = set()
        for title, rows in table.split_sections():
            labels = [table.get_header(index, rows) for index in range(1, len(columns))]
            if sections and printed_labels.issuperset(filter(None, labels)):
                header = self._render_text(title, "bold", width)
            else:
                cells = map(_SizedColumn.render_header, columns[1:], labels, strict=True)
                header = render_grid([[Text(title, "bold"), *cells]], vertical="bottom") + rule
                printed_labels.update(labels)
            prefixes = _get_tree_prefixes(rows)
            body = [
                self._render_row(row, prefix, columns)
                for row, prefix in zip(rows, prefixes, strict=True)
            ]
            sections.append(header + render_grid(body))
        footer = [self._render_row(row, "", columns, bars=False) for row in table.footer]
        for text in footer[-1] if footer else []:
            text.stylize("bold")
        return "\n".join(sections) + (rule + render_grid(footer) if footer else "")

    def _render_row(
        self, row: DisplayRow, prefix: str, columns: Sequence[_SizedColumn], bars: bool = True
    ) -> list[Text]:
        cells = [
            column.render_cell(cell, bars) for column, cell in zip(columns, row.cells, strict=True)
        ]
        cells[0] = Text.assemble((prefix, "dim"), cells[0])
        for text in cells:
            text.plain = self._sanitize_text(text.plain)
            if row.role == "parent":
                text.stylize("bold")
        return cells


@dataclass(frozen=True)
class _SizedColumn:
    """A column and its allocated width, in characters."""

    column: DisplayColumn
    widths: table_layout.ColumnWidths
    width: int

    def render_header(self, text: str) -> Text:
        if not self.column.numeric:
            return Text(text, "bold")
        is_narrow = cell_len(text) <= self.widths.text
        lines = [text] if is_narrow else table_layout.wrap_header(text)
        return Text("\n".join(line.rjust(self.widths.text) for line in lines), "bold")

    def render_cell(self, cell: Cell, with_bar: bool) -> Text:
        if not self.column.numeric:
            return Text(cell.text, STYLES[cell.tone])
        text = Text.assemble(
            (cell.text.rjust(self.widths.text), STYLES[cell.tone]),
            (cell.interval.rjust(self.widths.interval), "dim"),
        )
        if with_bar and self.column.bars and cell.value is not None:
            text += Text(" ") + _draw_bar(self.column.bars, cell.value, self.width - len(text) - 1)
        return text


def _allocate_widths(table: DisplayTable, page_width: int) -> list[_SizedColumn]:
    """Give each column its minimum width, and the rest to wrapped text and then to the bars."""
    columns = [replace(table.columns[0], numeric=False), *table.columns[1:]]
    measured = [
        table_layout.measure_column(table, index, page_width) for index in range(len(columns))
    ]
    widths = [widths.minimum for widths in measured]
    free_width = page_width - sum(widths) - table_layout.COLUMN_GAP * (len(widths) - 1)
    text_widths = {
        index: measured[index].text for index, column in enumerate(columns) if not column.numeric
    }
    bar_widths = {
        index: widths[index] + MAX_BAR_WIDTH - table_layout.MIN_BAR_WIDTH
        for index, column in enumerate(columns)
        if column.bars
    }
    for target_widths in (text_widths, bar_widths):
        while (
            narrow_indices := [i for i in target_widths if widths[i] < target_widths[i]]
        ) and free_width >= len(narrow_indices):
            free_width -= len(narrow_indices)
            for index in narrow_indices:
                widths[index] += 1
    return [_SizedColumn(*fields) for fields in zip(columns, measured, widths, strict=True)]


def _draw_bar(bars: BarAxis, value: float, width: int) -> Text:
    """Draw a bar to the left or the right of the zero line, at half-character resolution."""
    bar_width = width - 1
    left = round(bar_width * bars.compute_position(0))
    left = min(max(left, bars.low < 0), bar_width - (bars.high > 0))
    max_length = left if value < 0 else bar_width - left
    half_count = min(
        round(2 * bar_width * abs(bars.compute_position(value) - bars.compute_position(0))),
        2 * max_length,
    )
    full, half = divmod(half_count, 2)
    style = STYLES[bars.get_tone(value)]
    if value < 0:
        return Text.assemble((("▐" * half + "█" * full).rjust(left), style), ("│", "dim"))
    return Text.assemble(" " * left, ("│", "dim"), ("█" * full + "▌" * half, style))


def _get_tree_prefixes(rows: Sequence[DisplayRow]) -> list[str]:
    next_roles = [*(row.role for row in rows), "plain"][1:]
    return [
        "" if row.role != "child" else "├ " if next_role == "child" else "└ "
        for row, next_role in zip(rows, next_roles, strict=True)
    ]
