"""The sections that the reports of `attribute` and `backtest` have in common, and their length."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from portexplain.flags import format_all_rows_option
from portexplain.formatting import format_list
from portexplain.report.document import Block, Bullets, DisplayTable, Document, Heading, Paragraph
from portexplain.report.table_format import Layout, TableFormatter, build_caption, build_section
from portexplain.results.performance import Performance
from portexplain.results.table import Column, Row, Table

# An abridged report gains optional tables while it stays within MAX_LINES at LINE_WIDTH.
MAX_LINES, LINE_WIDTH = 100, 95
# The title, the subtitle, the heading of the notes, the note on the abridgement and the hash.
FIXED_LINE_COUNT = 8
# In descending priority.
OPTIONAL_TABLES = ("factors", "drawdowns", "mean_multipliers", "calendar_returns")
# The abridged benchmark table has these metrics. A narrow page loses optional ones, the last first.
REQUIRED_METRICS = ("total_return", "sharpe", "drawdown", "tracking_error", "information_ratio")
OPTIONAL_METRICS = ("volatility", "active_return", "return")


def add_sections(
    document: Document, tables: Sequence[Table], layouts: Mapping[str, Layout], all_rows: bool
) -> Document:
    """Set the blocks of `document`. Without `all_rows`, omit optional tables that do not fit."""
    sections = {t.name: list(layouts.get(t.name, build_section)(t)) for t in tables}
    omitted_titles = []
    if not all_rows:
        titles = {table.name: table.title for table in tables}
        line_counts = {name: _estimate_line_count(blocks) for name, blocks in sections.items()}
        line_count = FIXED_LINE_COUNT + _estimate_line_count(
            [*document.summary, Bullets(document.notes), *document.verdict]
        )
        line_count += sum(line_counts[name] for name in sections if name not in OPTIONAL_TABLES)
        for name in filter(sections.__contains__, OPTIONAL_TABLES):
            if line_count + line_counts[name] <= MAX_LINES:
                line_count += line_counts[name]
            else:
                del sections[name]
                omitted_titles.append(titles[name].lower())
    blocks = [block for section in sections.values() for block in section]
    source = format_all_rows_option()
    additions = f", and the {format_list(omitted_titles)}" if omitted_titles else ""
    note = f"This report is abridged. {source} has every row and column{additions}."
    return replace(document, blocks=blocks, abridgement_note=note)


def _estimate_line_count(blocks: Iterable[Block]) -> int:
    """Return the lines that `blocks` take in a terminal, with their tables truncated."""
    line_count = 0
    for block in blocks:
        match block:
            case Heading():
                line_count += 2
            case Paragraph(text):
                line_count += math.ceil(len(text) / LINE_WIDTH)
            case Bullets(items):
                line_count += sum(math.ceil(len(item) / LINE_WIDTH) for item in items)
            case DisplayTable():
                rows = block.truncated_rows or block.rows
                line_count += len(rows) + 2 * len({row.section for row in rows}) + 2
                line_count += len(block.footer) + bool(block.footer)
    return line_count


def build_benchmark_section(result: Performance, table: Table, all_rows: bool) -> list[Block]:
    """Lay out the metrics with a row for the policy and one for the benchmark."""
    if all_rows:
        return build_section(table)
    metrics = [
        metric.with_full_label()
        for metric in result.benchmark_metrics
        if metric.name in (*REQUIRED_METRICS, *OPTIONAL_METRICS)
    ]
    columns = [Column("name", ""), *(Column(m.name, m.label, "level", m) for m in metrics)]
    rows: list[Row] = [
        {"name": "Policy"} | {metric.name: metric.policy for metric in metrics},
        {"name": "Benchmark"} | {metric.name: metric.benchmark for metric in metrics},
    ]
    formatter = TableFormatter(replace(table, columns=columns, rows=rows))
    names = [column.name for column in columns]
    display = formatter.build_table([formatter.format_row(row) for row in rows])
    optional = [names.index(name) for name in OPTIONAL_METRICS if name in names]
    return [*build_caption(table), display.with_optional_columns(optional)]
