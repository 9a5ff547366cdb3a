"""The stock table and the term table of `attribute`, which set each share beside a comparison."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from portexplain.report.document import Block, Cell, DisplayRow, DisplayTable
from portexplain.report.shares import select_largest_rows
from portexplain.report.table_format import TableFormatter, build_caption
from portexplain.results.attribution import Attribution, build_group_table, build_share_table
from portexplain.results.performance_tables import OTHER_CONTRIBUTION_LABELS
from portexplain.results.shares import Player
from portexplain.results.table import DISPLAY_TOLERANCE, Column, Row, SummaryRow, Table, sum_rows

GROUPS, HELD, CLOSED, SUBSTITUTES = "Groups", "Held", "Closed out", "Substitutes"
TERM_GROUPS, TERMS = "Term groups", "Terms"
# The rows that an abridged section keeps. Up to MAX_UNTRUNCATED_STOCKS stocks are all listed.
ROW_LIMITS = {GROUPS: 12, HELD: 12, CLOSED: 2, SUBSTITUTES: 3, TERM_GROUPS: 10, TERMS: 10}
MAX_UNTRUNCATED_STOCKS = 16
# The best and the worst shares of the first metric, which the findings name, are always kept.
EXTREME_ROW_COUNT = 3
_ACTIVE_SECTIONS = {HELD: "Active", SUBSTITUTES: "At benchmark"}
_SHARE_MEANINGS = {
    "frozen": "to be able to trade the stock",
    "excluded": "to be able to own the stock",
    "benchmark": "to deviate from the stock's benchmark weight",
}


class PlayerLayout:
    """Lays out each player once, under the stocks or under the terms.

    Attributes:
        hidden_names: The players and groups that the abridged tables sum in a remainder row.
    """

    def __init__(self, result: Attribution, all_rows: bool) -> None:
        self._result, self._all_rows = result, all_rows
        self._table = build_share_table(result)
        players = {player.name: player for player in result.players}
        self._rows = [
            {**row, **_get_extra_values(players[row["name"]])} for row in self._table.sort_rows()
        ]
        self._members = {
            group.name: [row for row in self._rows if row["name"] in group.members]
            for group in result.groups
        }
        self._columns = {column.name: column for column in self._table.columns}
        self._columns |= {column.name: column for column in _iter_extra_columns(result)}
        group_table = replace(build_group_table(result), sort_key=self._table.sort_key)
        self._sections: dict[str, list[Row]] = {section: [] for section in ROW_LIMITS}
        for row in group_table.sort_rows():
            members = self._members[row["name"]]
            section = GROUPS if any(each["kind"] == "stock" for each in members) else TERM_GROUPS
            self._sections[section].append({**sum_rows(self._columns.values(), members), **row})
        is_short = sum(row["kind"] == "stock" for row in self._rows) <= MAX_UNTRUNCATED_STOCKS
        # In a long, abridged report the groups and the players are ranked separately.
        self._tree_sections = {GROUPS, TERM_GROUPS} if all_rows or is_short else set()
        nested_names = {row["name"] for row in self._iter_nested_rows(self._sections)}
        for row in self._rows:
            if row["name"] not in nested_names:
                self._sections[row["section"]].append(row)
        truncated = () if all_rows else [TERMS] if is_short else ROW_LIMITS
        self._hidden = {section: self._select_hidden_names(section) for section in truncated}
        self.hidden_names = set(chain.from_iterable(self._hidden.values()))

    def build_blocks(self) -> list[Block]:
        """Return the stocks and then the terms. The first table has the footer."""
        footer = list(self._iter_summary_rows())
        if not any(row["kind"] == "stock" for row in self._rows):
            return self._build_term_blocks(footer)
        has_terms = self._sections[TERMS] or self._sections[TERM_GROUPS]
        return self._build_stock_blocks(footer) + (self._build_term_blocks([]) if has_terms else [])

    def _iter_nested_rows(self, sections: Iterable[str]) -> Iterator[Row]:
        """Yield the rows that `sections` display as the members of a group."""
        for section in self._tree_sections.intersection(sections):
            for group in self._sections[section]:
                yield from self._members[group["name"]]

    def _build_stock_blocks(self, footer: Sequence[SummaryRow]) -> list[Block]:
        result, primary = self._result, self._result.metrics[0].name
        weight = "average_active_weight" if result.absent == "benchmark" else "average_weight"
        contributions = [f"{metric.name}_contribution" for metric in result.metrics]
        profit = [] if "return" in result.other_contributions else ["profit"]
        optional = [weight, *contributions[1:], *profit, f"{primary}_leave_one_out"]
        names = [weight, *self._iter_pairs("contribution"), *profit, *self._iter_marginal_names()]
        description = (
            f"A share is what it was worth {_SHARE_MEANINGS[result.absent]}. A contribution "
            "(contrib.) is what its position did in this backtest. They can differ in sign, "
            "since the policy re-optimises around a missing stock."
        )
        if any(row["section"] == SUBSTITUTES for row in self._rows) and weight == "average_weight":
            description += " Substitutes are never or barely held."
        table = Table("shares", [], [], footer, "Shares and contributions", description)
        return self._build_section(table, [GROUPS, HELD, CLOSED, SUBSTITUTES], names, optional)

    def _build_term_blocks(self, footer: Sequence[SummaryRow]) -> list[Block]:
        metrics = self._result.metrics
        effects = [f"{metric.name}_with_all_stocks" for metric in metrics]
        optional = ["binds", *effects[1:], f"{metrics[0].name}_leave_one_out"]
        names = ["binds", *self._iter_pairs("with_all_stocks"), *self._iter_marginal_names()]
        description = "A share is what it was worth to have the term."
        if any(effects[0] in row for row in self._rows):
            description += ' "All-stock" is its worth with every stock present.'
        table = Table("terms", [], [], footer, "Constraints and objective terms", description)
        return self._build_section(table, [TERM_GROUPS, TERMS], names, optional)

    def _iter_pairs(self, suffix: str) -> Iterator[str]:
        for metric in self._result.metrics:
            yield from (metric.name, f"{metric.name}_{suffix}")

    def _iter_marginal_names(self) -> Iterator[str]:
        yield f"{self._result.metrics[0].name}_leave_one_out"
        if self._all_rows:
            yield f"{self._result.metrics[0].name}_add_one"

    def _build_section(
        self, table: Table, sections: Sequence[str], names: Iterable[str], optional: Sequence[str]
    ) -> list[Block]:
        """Display the columns `names`. An abridged table may lose `optional`, the last first."""
        rows = [row for section in sections for row in self._sections[section]]
        rows += self._iter_nested_rows(sections)
        metric_names = [metric.name for metric in self._result.metrics]
        used_names = {*metric_names, *chain.from_iterable(rows)}
        names = [name for name in names if name in used_names]
        columns = [self._columns["name"], *map(self._get_display_column, names)]
        # Both tables have the decimal places and the bar axis of all the players.
        sample_rows = [*self._rows, *self._sections[GROUPS], *self._sections[TERM_GROUPS]]
        formatter = TableFormatter(replace(table, columns=columns), sample_rows)

        parts = (self._iter_rows(formatter, section) for section in sections)
        display = formatter.build_table(list(chain.from_iterable(parts)))
        if not self._all_rows:
            indices = [1 + names.index(name) for name in optional if name in names]
            display = _summarize_intervals(display).with_optional_columns(indices)
        return [*build_caption(table), display]

    def _get_display_column(self, name: str) -> Column:
        """Group a share with its comparison. Only the first metric's shares have bars."""
        column = self._columns[name]
        if column.unit is None or name.endswith(("_leave_one_out", "_add_one")):
            return column
        label = f"{column.label} share" if name == column.unit.name else column.label
        has_bars = name == self._result.metrics[0].name
        return replace(column, label=label, has_bars=has_bars, group=column.unit.name)

    def _iter_rows(self, formatter: TableFormatter, section: str) -> Iterator[DisplayRow]:
        rows = self._sections[section]
        hidden_names = self._hidden.get(section, ())
        is_active = self._result.absent == "benchmark"
        title = _ACTIVE_SECTIONS.get(section, section) if is_active else section
        is_parent = section in self._tree_sections
        for row in rows:
            if row["name"] not in hidden_names:
                yield formatter.format_row(row, title, "parent" if is_parent else "plain")
                for member in self._members[row["name"]] if is_parent else ():
                    yield formatter.format_row(member, title, "child")
        if hidden_rows := [row for row in rows if row["name"] in hidden_names]:
            yield replace(formatter.format_remainder(hidden_rows), section=title)

    def _select_hidden_names(self, section: str) -> set[str]:
        rows, limit = self._sections[section], ROW_LIMITS[section]
        if len(rows) <= limit + 1:
            return set()
        if limit <= 2 * EXTREME_ROW_COUNT:
            kept_names = select_largest_rows(rows, [self._result.metrics[0].name], limit)
        else:
            middle = rows[EXTREME_ROW_COUNT:-EXTREME_ROW_COUNT]
            kept_names = {row["name"] for row in rows} - {row["name"] for row in middle}
            column_names = list(self._iter_pairs("contribution"))
            for count in range(1, len(rows)):
                if len(kept_names) == limit:
                    break
                kept_names |= select_largest_rows(rows, column_names, count)
        return {row["name"] for row in rows} - kept_names

    def _iter_summary_rows(self) -> Iterator[SummaryRow]:
        """Reconcile both the shares and the contributions with the policy's metrics."""
        baseline, *subtotals, total = self._table.summary_rows
        others = {f"{k}_contribution": v for k, v in self._result.other_contributions.items()}
        stocks = [row for row in self._rows if row["kind"] == "stock"]
        yield baseline
        if not stocks:
            yield from (*subtotals, total)
            return
        yield replace(subtotals[0], values=sum_rows(self._columns.values(), stocks))
        yield from subtotals[1:]
        for field, label in OTHER_CONTRIBUTION_LABELS.items():
            values = {name: getattr(each, field) for name, each in others.items()}
            if any(abs(value) > DISPLAY_TOLERANCE for value in values.values()):
                yield SummaryRow(f"+ {label}", values)
        totals = {f"{metric.name}_contribution": metric.full for metric in self._result.metrics}
        yield replace(total, values={**total.values, **totals})


def _iter_extra_columns(result: Attribution) -> Iterator[Column]:
    """Yield the columns that reports have and the main table lacks."""
    yield Column("average_active_weight", "Active weight", "weight", is_additive=True)
    for metric in result.metrics:
        name, label = f"{metric.name}_with_all_stocks", f"{metric.label} all-stock"
        yield Column(
            name, label, "share", metric, is_additive=True, precision_from=(metric.name, name)
        )


def _get_extra_values(player: Player) -> Row:
    """Return the values of `_iter_extra_columns`, and the player's section."""
    if player.kind != "stock":
        effects = {f"{name}_with_all_stocks": v for name, v in player.with_all_stocks.items()}
        return {"section": TERMS, **effects}
    section = (
        SUBSTITUTES if player.is_substitute else CLOSED if player.position == "closed" else HELD
    )
    return {"section": section, "average_active_weight": player.average_active_weight}


def _summarize_intervals(table: DisplayTable) -> DisplayTable:
    """Replace the interval beside each value by a line with the widest of each column."""
    widest = [
        max(
            (row.cells[index].interval for row in table.rows if row.cells[index].interval),
            key=lambda interval: (len(interval), interval),  # a column has fixed decimal places
            default="",
        )
        for index in range(1, len(table.columns))
    ]
    if not any(widest):
        return table
    rows = [
        replace(row, cells=[replace(cell, interval="") for cell in row.cells]) for row in table.rows
    ]
    cells = [Cell(text, tone="muted") for text in ("Error up to", *widest)]
    return replace(table, rows=[*rows, DisplayRow(cells, rows[-1].section)])
