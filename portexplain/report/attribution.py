"""The report of `attribute`."""

import math
from collections.abc import Iterator
from itertools import chain

from portexplain.formatting import format_count, format_list
from portexplain.report import performance, shares
from portexplain.report.document import (
    Block,
    Cell,
    DisplayColumn,
    DisplayRow,
    DisplayTable,
    Document,
)
from portexplain.report.players import PlayerLayout
from portexplain.report.table_format import (
    Layout,
    NumberFormat,
    build_caption,
    build_ellipsis_row,
    build_section,
)
from portexplain.results.attribution import Attribution
from portexplain.results.table import Row, Table
from portexplain.results.values import MetricInfo, get_return_metric

MAX_FLOWS, STOCKS_PER_FLOW = 8, 5
_ABSENT_STOCK_RULES = {
    "frozen": "an absent stock is never traded and keeps its initial position",
    "excluded": "an absent stock is never held and its money starts in cash",
    "benchmark": "an absent stock is traded to its benchmark weight",
}
_ABSENT_TERM_RULE = "an absent term is dropped, or set to its when_off"


def build_document(result: Attribution, all_rows: bool) -> Document:
    """Return the report. Without `all_rows` it is abridged to about two screens."""
    players = PlayerLayout(result, all_rows)

    def build_player_section(table: Table) -> list[Block]:
        return build_section(table, is_kept=lambda row: row["name"] not in players.hidden_names)

    layouts: dict[str, Layout] = {
        "benchmark_metrics": lambda table: performance.build_benchmark_section(
            result, table, all_rows
        ),
        "shares": lambda table: players.build_blocks(),
        "bootstrap": build_player_section,
        "interactions": shares.build_interaction_section,
        "flows": lambda table: _build_flow_section(table, get_return_metric(result.metrics)),
        "over_time": build_player_section,
    }
    # `PlayerLayout` displays the groups and the contributions beside the shares.
    tables = [t for t in result.iter_tables() if t.name not in ("groups", "contributions")]
    tables.sort(key=lambda table: table.name != "benchmark_metrics")
    document = Document(
        title=f"Attribution of {result.title}",
        subtitle=shares.format_subtitle(result),
        blocks=(),
        summary=shares.build_findings(result.sentences),
        verdict=shares.build_verdict(result),
        notes=[" ".join(_iter_method(result)), *shares.iter_run_notes(result)],
    )
    return performance.add_sections(document, tables, layouts, all_rows)


def _iter_method(result: Attribution) -> Iterator[str]:
    kinds = {player.kind for player in result.players}
    rules = [_ABSENT_STOCK_RULES[result.absent]] if "stock" in kinds else []
    rules += [_ABSENT_TERM_RULE] if kinds - {"stock"} else []
    yield (
        "Method: a share is a Shapley value, the average gain from adding one stock or term to a "
        "subset (coalition) of the others, each backtested afresh. Leave-one-out is the gain from "
        "adding it last."
    )
    if rules:
        yield f"{'; '.join(rules).capitalize()}. In the baseline all are absent."
    if result.groups:
        yield "A group joins as one, and its members split its share (Owen values)."
    if result.order:
        tiers = "; then ".join(format_list(tier, 6) for tier in result.order)
        yield f"They join in order (asymmetric values): first {tiers}; then any others."
    if intervals := shares.describe_intervals(result):
        yield intervals


def _build_flow_section(table: Table, unit: MetricInfo) -> list[Block]:
    """Lay out each flow as a tree: its total, then its largest stocks, cash and costs."""
    flows = sorted(
        ((row["name"], *_summarize_flow(table, row)) for row in table.rows),
        key=lambda flow: -abs(flow[1]),
    )
    totals = [total for _, total, _ in flows]
    values = [value for _, _, components in flows for _, value in components]
    number_format = NumberFormat.from_values(unit, [*totals, *values])
    zero_text = number_format.format_value(0.0)
    trees = [
        [
            DisplayRow([Cell(player), number_format.format_cell(total)], role="parent"),
            *(
                DisplayRow([Cell(label), number_format.format_cell(value)], role="child")
                for label, value in components
                if number_format.format_value(value) != zero_text
            ),
        ]
        for player, total, components in flows
    ]
    columns = [
        DisplayColumn("Name", numeric=False),
        DisplayColumn(unit.label, bars=number_format.bars),
    ]
    truncated_rows = None
    if len(trees) > MAX_FLOWS:
        ellipsis_row = build_ellipsis_row(len(trees) - MAX_FLOWS, len(columns))
        truncated_rows = [*chain.from_iterable(trees[:MAX_FLOWS]), ellipsis_row]
    rows = list(chain.from_iterable(trees))
    return [*build_caption(table), DisplayTable(columns, rows, truncated_rows=truncated_rows)]


def _summarize_flow(table: Table, row: Row) -> tuple[float, list[tuple[str, float]]]:
    """Return a flow's total and its labelled components, with the smaller stocks summed."""
    components = [
        (column.label or "", row[column.name]) for column in table.columns[1:] if column.name in row
    ]
    *stocks, cash, costs = components
    stocks.sort(key=lambda stock: -abs(stock[1]))
    if len(stocks) > STOCKS_PER_FLOW + 1:
        remainder = [value for _, value in stocks[STOCKS_PER_FLOW:]]
        stocks[STOCKS_PER_FLOW:] = [
            (format_count(len(remainder), "other stock"), math.fsum(remainder))
        ]
    return math.fsum(value for _, value in components), [*stocks, cash, costs]
