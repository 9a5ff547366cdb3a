"""The report of `diff-runs`."""

import heapq
from collections.abc import Iterator
from dataclasses import replace

from portexplain.flags import is_command_line
from portexplain.formatting import format_count
from portexplain.report.document import Block, DisplayRow, Document, Paragraph
from portexplain.report.table_format import (
    Layout,
    NumberFormat,
    TableFormatter,
    build_caption,
    build_sections,
)
from portexplain.results.recorded_runs import Input, RunsDiff
from portexplain.results.table import Table

MAX_ROWS, TRUNCATED_ROW_COUNT = 20, 10
# The limit even in HTML and with --all-rows. CSV and JSON hold every row.
MAX_DISPLAYED_ROWS = 1000


def build_document(result: RunsDiff) -> Document:
    layouts: dict[str, Layout] = {
        "inputs": _build_input_section,
        "rows": lambda table: _build_row_section(result, table),
    }
    warnings = [Paragraph(warning, "warning") for warning in result.warnings]
    return Document(
        title=f"Change in {result.outcome} from {result.old} to {result.new}",
        subtitle=f"{format_count(len(result.keys), 'row')} matched by {result.key}",
        blocks=build_sections(result.iter_tables(), layouts),
        summary=[Paragraph(_summarize_change(result)), *warnings],
        notes=list(_iter_notes(result)),
    )


def _sort_inputs(result: RunsDiff) -> list[Input]:
    return sorted(result.inputs, key=lambda column: -abs(column.total.value))


def _summarize_change(result: RunsDiff) -> str:
    if not any(column.changed_rows for column in result.inputs):
        return "No input differs between the runs, so none has a share."
    largest_input = _sort_inputs(result)[0]
    totals = [result.totals["actual"], result.totals["modelled"], largest_input.total.value]
    means = [total / len(result.keys) for total in totals]
    actual, modelled, share = map(NumberFormat.from_values(result.unit, means).format_value, means)
    return (
        f"On average {result.outcome} changed by {actual} a row, and the model gives {modelled}. "
        f"The largest share is that of {largest_input.name}, {share}."
    )


def _build_input_section(table: Table) -> list[Block]:
    formatter = TableFormatter(table, [*table.rows, *(row.values for row in table.summary_rows)])
    # The totals keep at most one decimal place fewer than the means.
    formats = formatter.number_formats
    decimals = max(formats["total"].decimals, formats["mean"].decimals - 1)
    formats["total"] = replace(formats["total"], decimals=decimals)
    return [formatter.build_table([formatter.format_row(row) for row in table.sort_rows()])]


def _build_row_section(result: RunsDiff, table: Table) -> list[Block]:
    """Lay out the rows with the largest actual changes, and the mean of the others."""
    all_indices = range(len(result.keys))
    indices = heapq.nlargest(MAX_DISPLAYED_ROWS, all_indices, lambda row: abs(result.actual[row]))
    series = {"actual": result.actual, "modelled": result.modelled} | {
        f"share_{column.name}": column.values
        for column in _sort_inputs(result)
        if any(column.values)
    }
    rows = [table.rows[index] for index in indices]
    formatter = TableFormatter(table.select_columns(["key", *series]), rows)
    display_rows = [formatter.format_row(row) for row in rows]

    def truncate_rows(row_count: int) -> list[DisplayRow]:
        omitted = set(all_indices).difference(indices[:row_count])
        if not omitted:
            return display_rows
        means = {
            name: sum(values[index] for index in omitted) / len(omitted)
            for name, values in series.items()
        }
        label = f"mean of {format_count(len(omitted), 'other')}"
        return [*display_rows[:row_count], formatter.format_muted_row(label, means)]

    truncated_rows = truncate_rows(TRUNCATED_ROW_COUNT) if len(rows) > MAX_ROWS else None
    display_table = formatter.build_table(truncate_rows(MAX_DISPLAYED_ROWS), truncated_rows)
    return [*build_caption(table), display_table]


def _iter_notes(result: RunsDiff) -> Iterator[str]:
    method = "in closed form"
    if result.samples is not None:
        method = f"from {result.samples:,} random orders a row (seed {result.seed})"
    yield (
        f"Shapley values {method}, on a Gaussian process of main effects and pairs. "
        "± is half a 95% interval."
    )
    if len(result.keys) > MAX_ROWS:
        exports = "--format csv and --format json" if is_command_line() else "to_frame and to_dict"
        yield f"{exports} hold every row."
    yield from result.notes
