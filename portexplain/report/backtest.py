"""The report of `backtest`."""

from collections.abc import Iterator
from dataclasses import replace

from portexplain.formatting import format_count, format_list
from portexplain.report import performance, shares
from portexplain.report.document import Block, Document
from portexplain.report.table_format import (
    FRACTION_TOLERANCE,
    Layout,
    TableFormatter,
    build_caption,
    build_section,
    build_untruncated_section,
)
from portexplain.results.backtest import Backtest
from portexplain.results.table import Column, SummaryRow, Table, sum_rows

# More holdings than MAX_HOLDINGS are truncated to the best and the worst EXTREME_HOLDING_COUNT.
MAX_HOLDINGS, EXTREME_HOLDING_COUNT = 15, 6
MAX_EXTRA_METRICS = 2  # whose contributions an abridged report shows


def build_document(result: Backtest, all_rows: bool) -> Document:
    """Return the report. Without `all_rows` it is abridged to about two screens."""
    without = f" without {format_list(result.without)}" if result.without else ""
    layouts: dict[str, Layout] = {
        "metrics": lambda table: _build_metric_section(result, table),
        "holdings": lambda table: _build_holding_section(result, table, all_rows),
        "constraints": build_untruncated_section,
    }
    # These are displayed as further columns of the metrics and of the holdings.
    merged_names = ("benchmark_metrics", "contributions")
    tables = [table for table in result.iter_tables() if table.name not in merged_names]
    document = Document(
        title=f"Backtest of {result.title}{without}",
        subtitle=shares.format_window(result.window),
        blocks=(),
        summary=shares.build_findings((*result.coalition_warnings, *result.sentences)),
        notes=list(_iter_notes(result)),
    )
    return performance.add_sections(document, tables, layouts, all_rows)


def _build_metric_section(result: Backtest, table: Table) -> list[Block]:
    benchmark = {metric.name: metric.benchmark for metric in result.benchmark_metrics}
    rows = [
        {"metric": m.with_full_label(), "value": m.value, "benchmark": benchmark.get(m.name)}
        for m in result.metrics
    ]
    columns = [table.columns[0], replace(table.columns[1], label="Policy")]
    if any(row["benchmark"] is not None for row in rows):
        columns.append(Column("benchmark", "Benchmark", "level"))
    return build_section(replace(table, columns=columns, rows=rows, title="Performance"))


def _add_contribution_columns(result: Backtest, table: Table, all_rows: bool) -> Table:
    """Add the contributions to the metrics but `return`, which is the column `profit`."""
    names = result.other_contributions.keys() - {"return"}
    metrics = [metric for metric in result.metrics if metric.name in names]
    metrics = metrics if all_rows else metrics[:MAX_EXTRA_METRICS]
    columns = [Column(m.name, m.label, "change", m, is_additive=True) for m in metrics]
    rows = [{**row, **row["contributions"]} for row in table.rows]
    others = result.other_contributions
    footer = [
        sum_rows(columns, rows),
        {name: each.cash for name, each in others.items()},
        {name: each.costs for name, each in others.items()},
        {metric.name: metric.value for metric in metrics},
    ]
    summary_rows = [
        SummaryRow(row.label, {**row.values, **values}, row.is_level)
        for row, values in zip(table.summary_rows, footer, strict=True)
    ]
    return replace(table, columns=[*table.columns, *columns], rows=rows, summary_rows=summary_rows)


def _build_holding_section(result: Backtest, table: Table, all_rows: bool) -> list[Block]:
    """Sum the stocks that were never held in one row, and truncate to the best and the worst."""
    required_count = len(table.columns)
    table = _add_contribution_columns(result, table, all_rows)
    held_names = {
        stock
        for stock, weights in result.weights.items()
        if any(abs(weight) > FRACTION_TOLERANCE for weight in weights)
    }
    held = [row for row in table.sort_rows() if row["name"] in held_names]
    formatter = TableFormatter(table, held)
    rows = [formatter.format_row(row) for row in held]
    if never_held := [row for row in table.rows if row["name"] not in held_names]:
        totals = sum_rows(table.columns, never_held)
        rows.append(formatter.format_muted_row(f"{len(never_held):,} never held", totals))
    truncated_rows = None
    if len(held) > MAX_HOLDINGS:
        start, stop = EXTREME_HOLDING_COUNT, len(held) - EXTREME_HOLDING_COUNT
        truncated_rows = [*rows[:start], formatter.format_remainder(held[start:stop]), *rows[stop:]]
    display = formatter.build_table(rows, truncated_rows)
    if not all_rows:
        display = display.with_optional_columns(range(required_count, len(table.columns)))
    return [*build_caption(table), display]


def _iter_notes(result: Backtest) -> Iterator[str]:
    yield f"The highest leverage was {result.highest_leverage:.2f}. Engine: {result.engine}."
    if result.gave_way:
        yield f"The portfolio-wide limits gave way in {format_count(result.gave_way, 'period')}."
    yield from shares.iter_verification_notes(result.verification)
    yield from result.notes
