"""The result of `attribute`, and its tables."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from portexplain.formatting import format_count
from portexplain.results.findings import Findings
from portexplain.results.multipliers import MultiplierHistory
from portexplain.results.performance import Performance
from portexplain.results.performance_tables import (
    iter_performance_data_tables,
    iter_performance_tables,
)
from portexplain.results.shares import (
    PLAYER_COLUMN,
    SharesResult,
    build_bootstrap_table,
    build_interaction_table,
    build_player_table,
    build_reconciliation_rows,
    pivot_interactions,
)
from portexplain.results.subperiods import split_subperiods
from portexplain.results.table import (
    Column,
    Row,
    SummaryRow,
    Table,
    build_dated_table,
    build_share_columns,
    join_tables,
    sum_rows,
)
from portexplain.results.values import JsonObject, MetricInfo, Model, Share, get_return_metric

# A field of `Player` -> the suffix of its columns' labels, and its table's title.
_COMPARISONS = {
    "with_all_stocks": ("with all stocks", "Terms with every stock present"),
    "small_coalitions": ("from small coalitions", "Shares from small coalitions"),
}


class Group(Model):
    """A group's shares, which are the sums of its members' Owen values."""

    name: str
    members: tuple[str, ...]
    shares: dict[str, Share]
    contributions: dict[str, float] = Field(default_factory=dict)  # the sums over its stocks


class Flow(Model):
    """A player's share of the return, decomposed into each stock, cash and costs."""

    player: str
    stocks: dict[str, float]
    cash: float
    costs: float


class OverTime(Model):
    """Each player's share of the return by period. A series sums to the share."""

    dates: tuple[str, ...]  # each period's first day
    shares: dict[str, tuple[float, ...]]
    years: float = 1.0  # the periods' total length, by which `shares` are divided to annualise them

    def compute_earnings(self) -> dict[str, list[float]]:
        """Return each player's share of each period's own return, which is not annualised."""
        return {
            name: [value * self.years for value in series] for name, series in self.shares.items()
        }


class Bootstrap(Model):
    """The parameters of the block bootstrap behind `Player.bootstrap`."""

    resamples: int
    block: int  # block length, in periods


class Attribution(Performance, Findings, SharesResult):
    """The shares of a policy's stocks and terms in each metric."""

    absent: Literal["frozen", "excluded", "benchmark"] = "frozen"
    groups: tuple[Group, ...] = ()  # a player in no group is a singleton
    order: tuple[tuple[str, ...], ...] = ()  # earlier tiers join first, unlisted players last
    flows: tuple[Flow, ...] = ()
    over_time: OverTime | None = None
    bootstrap: Bootstrap | None = None
    multipliers: MultiplierHistory | None = None  # of the policy as written

    @property
    def coalition_warnings(self) -> tuple[str, ...]:
        return self.sentences[:1] if self.run.bankrupt or self.run.highly_levered else ()

    def build_json_fields(self) -> JsonObject:
        return super().build_json_fields() | self.build_performance_fields()

    def iter_tables(self) -> Iterator[Table]:
        yield build_share_table(self)
        if self.groups:
            yield build_group_table(self)
        if self.bootstrap and self.players:
            yield _describe_bootstrap_table(build_bootstrap_table(self, "Policy"), self.bootstrap)
        if self.multipliers:
            yield self.multipliers.build_summary_table()
        if self.interactions:
            yield build_interaction_table(self)
        if self.flows:
            yield _build_flow_table(self)
        if self.over_time and self.players:
            yield _build_subperiod_table(
                self.over_time, self.window.end, get_return_metric(self.metrics)
            )
        stocks = {each.name: each.contributions for each in self.players if each.contributions}
        yield from iter_performance_tables(self, self.metrics, stocks)

    def iter_data_tables(self) -> Iterator[Table]:
        yield from super().iter_data_tables()
        if self.multipliers:
            yield self.multipliers.build_period_table()
        for name in _COMPARISONS:
            if any(getattr(player, name) for player in self.players):
                yield build_comparison_table(self, name)
        yield from iter_performance_data_tables(self)
        if self.over_time:
            yield build_dated_table("periods", self.over_time.dates, self.over_time.shares)

    def build_main_table(self) -> Table:
        tables = [
            build_player_table(self),
            build_bootstrap_table(self, "Policy"),
            pivot_interactions(self),
        ]
        if self.groups:
            tables.append(_build_membership_table(self))
        if self.flows:
            tables.append(_build_flow_table(self))
        if self.over_time:
            tables.append(_build_period_table(self.over_time, get_return_metric(self.metrics)))
        return join_tables(*tables)


def _partition_by_kind(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Return the rows of the share table under "Stocks" and "Terms", omitting an empty part."""
    parts = {
        "Stocks": [row for row in rows if row["kind"] == "stock"],
        "Terms": [row for row in rows if row["kind"] != "stock"],
    }
    return {label: part for label, part in parts.items() if part}


def build_share_table(result: Attribution) -> Table:
    table, primary = build_player_table(result), result.metrics[0]
    sign = -1 if primary.higher_is_better else 1
    return replace(
        table,
        title="Shares",
        summary_rows=build_reconciliation_rows(
            result.metrics, "Baseline", _partition_by_kind(table.rows), "Policy"
        ),
        # The most beneficial first. Rounding keeps solver error from reordering ties.
        sort_key=lambda row: sign * round(row[primary.name].value, 9),
    )


def build_comparison_table(result: Attribution, name: str) -> Table:
    """Return each share beside the field `name` of `Player`, for the players that have it."""
    suffix, title = _COMPARISONS[name]
    columns = [
        Column(key, label, "share", metric, group=metric.name)
        for metric in result.metrics
        for key, label in (
            (metric.name, metric.label),
            (f"{metric.name}_{name}", f"{metric.label} {suffix}"),
        )
    ]
    rows = [
        {"name": player.name, **player.shares}
        | {f"{metric}_{name}": share for metric, share in values.items()}
        for player in result.players
        if (values := getattr(player, name))
    ]
    return Table(name, [PLAYER_COLUMN, *columns], rows, title=title)


def build_group_table(result: Attribution) -> Table:
    names = {metric: f"{metric}_contribution" for metric in result.other_contributions}
    rows = [
        {"name": group.name, **group.shares}
        | {names[metric]: value for metric, value in group.contributions.items()}
        for group in result.groups
    ]
    columns = [
        Column("name", "Group"),
        *build_share_columns(result.metrics),
        *(Column(name, None, "change", result.metric(metric)) for metric, name in names.items()),
    ]
    return Table("groups", columns, rows)


def _build_membership_table(result: Attribution) -> Table:
    groups = {member: group.name for group in result.groups for member in group.members}
    rows = [{"name": player.name, "group": groups.get(player.name)} for player in result.players]
    return Table("membership", [PLAYER_COLUMN, Column("group", "Group")], rows)


def _describe_bootstrap_table(table: Table, bootstrap: Bootstrap) -> Table:
    description = (
        f"The range that holds 95% of each share over {bootstrap.resamples:,} resamples "
        f"of the window, in blocks of {format_count(bootstrap.block, 'period')}. This is the "
        "market's luck, which more backtests do not narrow. A * marks a share that can be told "
        "from zero, allowing for the number of players and for the sampling interval."
    )
    return replace(table, description=description)


def _build_flow_table(result: Attribution) -> Table:
    """Return one row per flow, with a column per stock followed by cash and costs."""
    labels = {f"return_via_{stock}": stock for flow in result.flows for stock in flow.stocks}
    labels |= {"return_from_cash": "Interest on cash", "return_from_costs": "Costs paid"}
    unit = get_return_metric(result.metrics)
    columns = [Column(name, label, "change", unit) for name, label in labels.items()]
    rows = [
        {
            "name": flow.player,
            **{f"return_via_{stock}": value for stock, value in flow.stocks.items()},
            "return_from_cash": flow.cash,
            "return_from_costs": flow.costs,
        }
        for flow in result.flows
    ]
    description = "A player's share of the return, split by whose profit it changed."
    return Table("flows", [PLAYER_COLUMN, *columns], rows, title="Flows", description=description)


def _build_period_table(over_time: OverTime, unit: MetricInfo) -> Table:
    columns = [Column(f"return_on_{date}", date, "change", unit) for date in over_time.dates]
    names = [column.name for column in columns]
    rows = [
        {"name": player, **dict(zip(names, series, strict=True))}
        for player, series in over_time.shares.items()
    ]
    return Table("periods", [PLAYER_COLUMN, *columns], rows)


def _build_subperiod_table(over_time: OverTime, end_date: str, unit: MetricInfo) -> Table:
    """Return what each player earned in each calendar period, and in total."""
    slices = split_subperiods([*over_time.dates, end_date]) | {"Total": slice(None)}
    columns = [
        Column(label, label, "change", unit, is_additive=True, precision_from=tuple(slices))
        for label in slices
    ]
    rows = [
        {"name": player, **{label: math.fsum(series[part]) for label, part in slices.items()}}
        for player, series in over_time.compute_earnings().items()
    ]
    return Table(
        "over_time",
        [PLAYER_COLUMN, *columns],
        rows,
        [SummaryRow("All players", sum_rows(columns, rows))],
        title="Shares over time",
        description="Each player's share of what was earned in each span of time. Returns are "
        "added up, not compounded or annualised.",
        sort_key=lambda row: -row["Total"],
    )
