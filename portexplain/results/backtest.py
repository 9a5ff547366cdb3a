"""The result of `backtest`, and its tables."""

import math
from collections.abc import Iterator

from pydantic import Field

from portexplain.results.findings import Findings
from portexplain.results.multipliers import MultiplierHistory
from portexplain.results.performance import Performance
from portexplain.results.performance_tables import (
    iter_performance_data_tables,
    iter_performance_tables,
)
from portexplain.results.result import Result, Verification, Window
from portexplain.results.shares import Curves
from portexplain.results.table import (
    DATE_COLUMN,
    Column,
    SummaryRow,
    Table,
    build_dated_table,
    build_metric_table,
    sum_rows,
)
from portexplain.results.values import JsonObject, MetricValue, Model, get_return_metric


class Holding(Model):
    name: str
    average_weight: float
    last_weight: float
    profit: float  # return contribution: the annualized mean of weight x return
    contributions: dict[str, float] = Field(default_factory=dict)  # by metric

    def build_json_fields(self) -> JsonObject:
        """Nest each contribution under its metric, as `Player` does."""
        by_metric = {name: {"contribution": value} for name, value in self.contributions.items()}
        return self.model_dump(exclude={"contributions"}) | by_metric


class Backtest(Performance, Findings, Result):
    """The metrics, holdings and time series of one coalition."""

    title: str
    window: Window
    engine: str
    without: tuple[str, ...] = ()
    metrics: tuple[MetricValue, ...]
    holdings: tuple[Holding, ...]
    # These and the holdings' profits sum to `return`, so costs are negative.
    cash_profit: float
    costs_profit: float
    # Constraint -> the fraction of periods in which it was active.
    binds: dict[str, float] = Field(default_factory=dict)
    multipliers: MultiplierHistory | None = None
    highest_leverage: float
    gave_way: int = 0  # periods in which coupling constraints were relaxed
    bankrupt_on: str | None = None  # the first date on which the value is zero
    verification: Verification | None = None
    dates: tuple[str, ...]  # each period's first day
    returns: tuple[float, ...]
    weights: dict[str, tuple[float, ...]]  # stock -> its weight after each trade
    curves: Curves
    notes: tuple[str, ...] = ()

    @property
    def coalition_warnings(self) -> tuple[str, ...]:
        if self.bankrupt_on is None:
            return ()
        return (
            f"The portfolio went bankrupt on {self.bankrupt_on}. That period returns -100%, and "
            "later ones earn the cash return.",
        )

    @property
    def substitute_names(self) -> frozenset[str]:
        """Empty, since only a share makes a stock a substitute."""
        return frozenset()

    def build_json_fields(self) -> JsonObject:
        metrics = {metric.name: metric.model_dump(exclude={"name"}) for metric in self.metrics}
        holdings = [holding.build_json_fields() for holding in self.holdings]
        fields = {"metrics": metrics, "holdings": holdings, **self.build_performance_fields()}
        return super().build_json_fields() | fields

    def iter_tables(self) -> Iterator[Table]:
        yield build_metric_table((metric, metric.value) for metric in self.metrics)
        yield _build_holding_table(self)
        if self.binds:
            yield _build_constraint_table(self)
        if self.multipliers:
            yield self.multipliers.build_summary_table()
        stocks = {holding.name: holding.contributions for holding in self.holdings}
        yield from iter_performance_tables(self, self.metrics, stocks)

    def iter_data_tables(self) -> Iterator[Table]:
        yield build_dated_table("weights", self.dates, self.weights)
        yield self.curves.build_table()
        if self.multipliers:
            yield self.multipliers.build_period_table()
        yield from iter_performance_data_tables(self)

    def get_headline_values(self) -> dict[str, float]:
        return {"periods": len(self.dates)} | {metric.name: metric.value for metric in self.metrics}

    def build_main_table(self) -> Table:
        """Return one row per period, with its return and the post-trade weights."""
        columns = [
            DATE_COLUMN,
            Column("return", "Return", "change", get_return_metric(self.metrics)),
            *(Column(f"weight_{stock}", stock, "weight") for stock in self.weights),
        ]
        names = [column.name for column in columns]
        periods = zip(self.dates, self.returns, *self.weights.values(), strict=True)
        rows = [dict(zip(names, period, strict=True)) for period in periods]
        return Table("periods", columns, rows)


def _build_holding_table(result: Backtest) -> Table:
    unit = get_return_metric(result.metrics)
    columns = [
        Column("name", "Stock"),
        Column("average_weight", "Average weight", "weight", is_additive=True),
        Column("last_weight", "Last weight", "weight", is_additive=True),
        Column("profit", "Annualised return", "change", unit, is_additive=True, has_bars=True),
    ]
    rows = [holding.model_dump() for holding in result.holdings]
    profits = [*(row["profit"] for row in rows), result.cash_profit, result.costs_profit]
    summary_rows = [
        SummaryRow("  Stocks", sum_rows(columns, rows)),
        SummaryRow("+ Cash", {"profit": result.cash_profit}),
        SummaryRow("+ Costs", {"profit": result.costs_profit}),
        SummaryRow("= Policy", {"profit": math.fsum(profits)}, is_level=True),
    ]
    description = "Each stock's weight, and its contribution to each metric in this backtest."
    return Table(
        "holdings", columns, rows, summary_rows, "Holdings", description, lambda row: -row["profit"]
    )


def _build_constraint_table(result: Backtest) -> Table:
    columns = [Column("name", "Constraint"), Column("binds", "Binding", "frequency")]
    rows = [{"name": name, "binds": frequency} for name, frequency in result.binds.items()]
    return Table("constraints", columns, rows, title="Constraints")
