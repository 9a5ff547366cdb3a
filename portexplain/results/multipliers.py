"""Each constraint's multiplier over a backtest, and its tables."""

from portexplain.results.table import Column, Table, build_dated_table
from portexplain.results.values import Model


class ConstraintMultipliers(Model):
    """The objective that one constraint costs, in forecast return per unit of its limit."""

    mean: float  # per period
    mean_cost: float  # per year: `mean` times the periods in a year
    values: tuple[float, ...]  # NaN in a period whose constraints were relaxed


class MultiplierHistory(Model):
    dates: tuple[str, ...]  # each period's first day
    constraints: dict[str, ConstraintMultipliers]

    def build_summary_table(self) -> Table:
        columns = [
            Column("name", "Constraint"),
            Column("mean", "Mean multiplier", "multiplier"),
            Column("mean_cost", "Mean cost a year", "multiplier"),
        ]
        rows = [
            {"name": name, **each.model_dump(exclude={"values"})}
            for name, each in self.constraints.items()
        ]
        description = (
            "The forecast return, net of risk and costs, that loosening a limit would add, per "
            "unit of that limit: in a period, and at that rate over a year."
        )
        return Table("mean_multipliers", columns, rows, (), "Multipliers", description)

    def build_period_table(self) -> Table:
        series = {name: each.values for name, each in self.constraints.items()}
        return build_dated_table("multipliers", self.dates, series)
