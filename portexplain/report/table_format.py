"""Formats a result's typed tables for display, by the kind and the unit of each column."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from portexplain.formatting import format_count
from portexplain.report.document import (
    BarAxis,
    Block,
    Cell,
    DisplayColumn,
    DisplayRow,
    DisplayTable,
    Heading,
    Paragraph,
    RowRole,
    Tone,
)
from portexplain.results.table import (
    DISPLAY_TOLERANCE,
    Column,
    Interval,
    Row,
    SampleMean,
    SummaryRow,
    Table,
    get_point_value,
    sum_rows,
)
from portexplain.results.values import MetricInfo, Share

# A smaller weight or frequency is displayed as zero.
FRACTION_TOLERANCE = 1e-6
# By default, a table of more than MAX_ROWS rows is truncated to its first TRUNCATED_ROW_COUNT.
MAX_ROWS, TRUNCATED_ROW_COUNT = 40, 20

Layout = Callable[[Table], Iterable[Block]]


@dataclass(frozen=True)
class NumberFormat:
    """The unit, decimal places and bar axis that the values of a column have in common."""

    unit: MetricInfo
    decimals: int
    bars: BarAxis

    @classmethod
    def from_values(cls, unit: MetricInfo, values: Iterable[float]) -> Self:
        """Return the format that gives the largest of `values` three significant digits."""
        nonzero = [
            value for value in values if math.isfinite(value) and abs(value) > DISPLAY_TOLERANCE
        ]
        bars = BarAxis.from_values(nonzero, unit.higher_is_better)
        return cls(unit, unit.choose_decimals(nonzero), bars)

    def format_value(self, value: float, signed: bool = True) -> str:
        return self.unit.format_value(value, signed, self.decimals)

    def format_cell(self, value: float, signed: bool = True) -> Cell:
        """Return a cell that is muted if `signed` and `value` rounds to zero."""
        text = self.format_value(value, signed)
        tone: Tone = "muted" if signed and text == self.format_value(0.0) else "plain"
        return Cell(text, value if math.isfinite(value) else None, tone=tone)

    def format_share(self, share: Share) -> Cell:
        """Return a cell with the interval's half-width, muted if the interval contains zero."""
        cell = self.format_cell(share.value)
        if not share.half_width:
            return cell
        half_width = self.format_value(share.half_width, signed=False).removesuffix("%")
        tone: Tone = "muted" if abs(share.value) <= share.half_width else cell.tone
        return Cell(cell.text, cell.value, f"±{half_width}", tone)

    def format_interval(self, interval: Interval) -> Cell:
        """Return both bounds, padded to align down the column, after a `*` if significant."""
        width = max(len(self.format_value(bound)) for bound in (self.bars.low, self.bars.high))
        low, high = self.format_value(interval.low), self.format_value(interval.high)
        marker = "* " if interval.is_significant else ""
        return Cell(f"{marker}{low:>{width}} to {high:>{width}}", interval.low)


class TableFormatter:
    """Formats rows under the labelled columns of a table.

    Args:
        sample_rows: The rows that set each column's decimal places and bar axis. By default
            `table.rows`.
    """

    def __init__(self, table: Table, sample_rows: Sequence[Row] | None = None) -> None:
        self.table = table
        self.columns = [column for column in table.columns if column.label is not None]
        rows = table.rows if sample_rows is None else sample_rows
        self.number_formats: dict[str, NumberFormat] = {}
        formats_by_source: dict[tuple[str, ...], NumberFormat] = {}
        for column in self.columns:
            if column.unit is None:
                continue
            source = column.precision_from or (column.name,)
            if source not in formats_by_source:
                numbers = _iter_numbers(rows, source)
                formats_by_source[source] = NumberFormat.from_values(column.unit, numbers)
            self.number_formats[column.name] = formats_by_source[source]

    def format_row(self, row: Row, section: str = "", role: RowRole = "plain") -> DisplayRow:
        cells = [self._format_cell(column, row) for column in self.columns]
        return DisplayRow(cells, section, role)

    def format_muted_row(self, label: str, values: Row) -> DisplayRow:
        """Format a row that stands for omitted rows, such as their sum."""
        cells = [self._format_cell(column, values) for column in self.columns[1:]]
        return DisplayRow([Cell(label, tone="muted"), *cells])

    def format_remainder(self, rows: Sequence[Row]) -> DisplayRow:
        """Format the sum of the omitted `rows`. It has no bars, since it may exceed their axis."""
        row = self.format_muted_row(format_count(len(rows), "other"), sum_rows(self.columns, rows))
        return DisplayRow([row.cells[0], *(Cell(cell.text) for cell in row.cells[1:])])

    def build_table(
        self,
        rows: Sequence[DisplayRow],
        truncated_rows: Sequence[DisplayRow] | None = None,
    ) -> DisplayTable:
        """Return the formatted `rows` between the table's headers and its summary rows."""
        columns = [
            DisplayColumn(
                column.label or "",
                numeric=column.kind not in ("text", "metric"),
                bars=self.number_formats[column.name].bars if column.has_bars else None,
                group=column.group,
            )
            for column in self.columns
        ]
        footer = [self._format_summary_row(row) for row in self.table.summary_rows]
        return DisplayTable(columns, rows, footer, truncated_rows)

    def _format_summary_row(self, row: SummaryRow) -> DisplayRow:
        cells = [self._format_cell(column, row.values, row.is_level) for column in self.columns[1:]]
        return DisplayRow([Cell(row.label), *cells])

    def _format_cell(self, column: Column, row: Row, is_level: bool = False) -> Cell:
        value = row.get(column.name)
        if value is None:
            return Cell(column.null_text, tone="muted") if column.null_text else Cell()
        if column.kind in _UNITLESS_FORMATTERS:
            return _UNITLESS_FORMATTERS[column.kind](value)
        number_format = self.number_formats.get(column.name) or NumberFormat.from_values(
            row["metric"], _iter_numbers([row], [column.name])
        )
        if isinstance(value, Share):
            return number_format.format_share(value)
        if isinstance(value, Interval):
            return number_format.format_interval(value)
        return number_format.format_cell(value, signed=not is_level and column.kind != "level")


def _iter_numbers(rows: Iterable[Row], names: Sequence[str]) -> Iterator[float]:
    for row in rows:
        for name in names:
            value = row.get(name)
            if isinstance(value, Interval):
                yield from (value.low, value.high)
            elif value is not None:
                yield get_point_value(value)


def _format_fraction(value: float, decimals: int) -> Cell:
    """Format a percentage. A nonzero one that rounds to zero gets a leading `~`."""
    text = f"{value:z.{decimals}%}"
    if abs(value) <= FRACTION_TOLERANCE:
        return Cell(text, value, tone="muted")
    return Cell(text if float(text[:-1]) else f"~{text}", value)


def _format_scientific(value: float, decimals: int) -> str:
    """Return `1.2e-5`: without padding in the exponent, four columns fit in 80 characters."""
    mantissa, exponent = f"{value:.{decimals}e}".split("e")
    return f"{mantissa}e{int(exponent)}" if value else "0"


def _format_multiplier(value: float) -> Cell:
    """Format three significant digits."""
    if abs(value) <= DISPLAY_TOLERANCE:
        return Cell("0", value, tone="muted")
    return Cell(f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}", value)


def _format_error(error: SampleMean) -> Cell:
    if not error.mean or error.deviation is None:
        return Cell("0", error.mean)
    interval = f"±{_format_scientific(error.deviation, 0)}"
    return Cell(_format_scientific(error.mean, 1), error.mean, interval)


def _format_correlation(correlation: SampleMean) -> Cell:
    if correlation.mean is None:
        return Cell("n/a")
    return Cell(f"{correlation.mean:.3f}", correlation.mean, f"±{correlation.deviation:.3f}")


def _format_error_ratio(ratio: float) -> Cell:
    if math.isfinite(ratio):
        return Cell(f"{ratio:,.1f}x", ratio)
    return Cell("exact" if math.isinf(ratio) else "both exact")


_UNITLESS_FORMATTERS: dict[str, Callable[[Any], Cell]] = {
    "text": lambda value: Cell(str(value)),
    "count": lambda value: Cell(f"{value:,}", value),
    "number": lambda value: Cell(f"{value:.1f}", value),
    "multiplier": _format_multiplier,
    "flag": lambda value: Cell("yes") if value else Cell("no", tone="muted"),
    "weight": lambda value: _format_fraction(value, decimals=1),
    "frequency": lambda value: _format_fraction(value, decimals=0),
    "metric": lambda value: Cell(value.label),
    "proportion": lambda value: Cell(f"{value.numerator} of {value.denominator}", value.numerator),
    "error": _format_error,
    "correlation": _format_correlation,
    "error_ratio": _format_error_ratio,
}


def build_ellipsis_row(omitted_count: int, column_count: int) -> DisplayRow:
    return DisplayRow([Cell(f"{omitted_count} more", tone="muted"), *[Cell()] * (column_count - 1)])


def build_caption(table: Table) -> list[Block]:
    """Return the table's title and description, where it has them."""
    blocks: list[Block] = [Heading(table.title, table.name)] if table.title else []
    return [*blocks, Paragraph(table.description, "muted")] if table.description else blocks


def build_section(table: Table, is_kept: Callable[[Row], bool] | None = None) -> list[Block]:
    """Return the default layout of a table: its caption, and its rows in display order.

    Args:
        is_kept: Selects the rows of the truncated form. By default a table of more than
            `MAX_ROWS` rows is truncated to its first `TRUNCATED_ROW_COUNT`.
    """
    formatter, rows = TableFormatter(table), table.sort_rows()
    display_rows = [formatter.format_row(row) for row in rows]
    if is_kept:
        kept = [display for display, row in zip(display_rows, rows, strict=True) if is_kept(row)]
    else:
        kept = display_rows[:TRUNCATED_ROW_COUNT] if len(rows) > MAX_ROWS else display_rows
    truncated_rows = None
    if omitted_count := len(rows) - len(kept):
        truncated_rows = [*kept, build_ellipsis_row(omitted_count, len(formatter.columns))]
    return [*build_caption(table), formatter.build_table(display_rows, truncated_rows)]


def build_untruncated_section(table: Table) -> list[Block]:
    return build_section(table, is_kept=lambda row: True)


def build_sections(tables: Iterable[Table], layouts: Mapping[str, Layout]) -> list[Block]:
    """Lay out each table by the function that `layouts` has for its name, or `build_section`."""
    return [block for table in tables for block in layouts.get(table.name, build_section)(table)]
