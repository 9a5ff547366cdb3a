"""The result of `explain-trade`, and its tables."""

from collections.abc import Iterator
from dataclasses import replace

from portexplain.results.result import Result
from portexplain.results.table import Column, Table, join_tables
from portexplain.results.values import JsonObject, MetricInfo, Model

PERIOD_RETURN = MetricInfo(name="period_return", label="Return a period", percent=True)


class StockTrade(Model):
    """One stock's trade. Forecasts and gradients are in return per period."""

    name: str
    weight_before: float
    weight_after: float
    target_weight: float  # the optimum, before the simulator rounds, caps or rejects the trade
    forecast: float | None
    entry_forecast: float | None  # None if it is bought, or if no forecast would buy it
    gradient: dict[str, float]  # by term; positive raises the weight, and the sum is zero


class ConstraintEffect(Model):
    name: str
    active: bool
    multiplier: float
    objective_gain: float  # on its removal for the period; infinite if that is unbounded


class TradeExplanation(Result):
    """Why the policy as written traded as it did on one rebalancing date."""

    title: str
    date: str
    stocks: tuple[StockTrade, ...]
    constraints: tuple[ConstraintEffect, ...]  # by descending `objective_gain`
    objective: float
    cash_weight: float  # after the trade
    forecast_term: str | None  # the term that `forecast` and `entry_forecast` belong to
    sentences: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def build_json_fields(self) -> JsonObject:
        stocks = [stock.model_dump() for stock in self.stocks]  # keeps the keys of None
        return super().build_json_fields() | {"stocks": stocks}

    def iter_tables(self) -> Iterator[Table]:
        yield _build_trade_table(self)
        yield _build_gradient_table(self)
        if self.constraints:
            yield _build_constraint_table(self)

    def build_main_table(self) -> Table:
        table = join_tables(_build_trade_table(self), _build_gradient_table(self))
        return replace(table, name="stocks")

    def get_headline_values(self) -> dict[str, float]:
        return {"stocks": len(self.stocks), "cash_weight": self.cash_weight}


def _build_stock_table(
    result: TradeExplanation, name: str, columns: list[Column], rows: list[JsonObject], text: str
) -> Table:
    """Return a table that shows the largest trades first, and then the largest weights."""
    ordered = sorted(
        result.stocks,
        key=lambda each: (-abs(each.weight_after - each.weight_before), -abs(each.weight_after)),
    )
    ranks = {stock.name: rank for rank, stock in enumerate(ordered)}
    columns = [Column("name", "Stock"), *columns]
    return Table(name, columns, rows, (), name.capitalize(), text, lambda row: ranks[row["name"]])


def _build_trade_table(result: TradeExplanation) -> Table:
    labels = {"forecast": "Forecast", "entry_forecast": "Entry forecast"}
    columns = [
        Column("weight_before", "Before", "weight", group="weights"),
        Column("weight_after", "After", "weight", group="weights"),
        Column("target_weight", None, "weight"),
        *(
            Column(
                name, label, "level", PERIOD_RETURN, precision_from=(*labels,), group="forecasts"
            )
            for name, label in labels.items()
        ),
    ]
    rows = [stock.model_dump(exclude={"gradient"}) for stock in result.stocks]
    text = "A stock that is not bought would start to be at its entry forecast."
    return _build_stock_table(result, "trades", columns, rows, text)


def _build_gradient_table(result: TradeExplanation) -> Table:
    names = {term: f"gradient_{term}" for stock in result.stocks[:1] for term in stock.gradient}
    columns = [
        Column(name, term, "change", PERIOD_RETURN, precision_from=(*names.values(),))
        for term, name in names.items()
    ]
    rows = [
        {"name": stock.name} | {names[term]: value for term, value in stock.gradient.items()}
        for stock in result.stocks
    ]
    text = "In return a period. A positive entry pushes the weight up, and each row sums to zero."
    return _build_stock_table(result, "gradients", columns, rows, text)


def _build_constraint_table(result: TradeExplanation) -> Table:
    columns = [
        Column("name", "Constraint"),
        Column("active", "At its limit", "flag"),
        Column("multiplier", "Multiplier", "multiplier"),
        Column("objective_gain", "Gain if removed", "level", PERIOD_RETURN, null_text="unbounded"),
    ]
    rows = [constraint.model_dump() for constraint in result.constraints]
    description = (
        "A multiplier is the objective gained per unit of a looser limit. The gain is that of "
        "removing the constraint for this period."
    )
    return Table("constraints", columns, rows, (), "Constraints", description)
