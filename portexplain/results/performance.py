"""The classical attribution of one backtest, which `attribute` and `backtest` both report."""

from collections.abc import Container
from typing import Literal

from pydantic import Field

from portexplain.results.values import JsonObject, MetricInfo, MetricValue, Model

# What a factor model's source provides: exposures, statistical factors, or factor returns.
FactorMethod = Literal["exposures", "fitted", "returns"]


class OtherContributions(Model):
    """The parts of one metric that no listed stock contributes."""

    cash: float
    costs: float
    other_stocks: float = 0.0  # the stocks that are not players


class DrawdownEpisode(Model):
    """A fall from a running maximum of the value. Amounts are fractions of the peak value."""

    peak: str
    trough: str
    recovery: str | None  # the first date back at the peak value; None if there is none
    depth: float  # negative: the sum of `contributions`, `cash` and `costs`
    contributions: dict[str, float]  # every stock's profit from the peak to the trough
    cash: float
    costs: float

    def merge_contributions(self) -> dict[str, float]:
        """Return `contributions` with cash and costs, which together sum to `depth`."""
        others = {"cash": self.cash, "costs": self.costs}
        merged = {make_unique_name(name, self.contributions): others[name] for name in others}
        return self.contributions | merged

    def build_json_fields(self) -> JsonObject:
        fields = self.model_dump(exclude={"cash", "costs"})
        return fields | {"contributions": self.merge_contributions()}


class CalendarReturn(Model):
    """Compounded returns of a calendar year or month, from the valuation `start` to `end`."""

    period: str  # "2021" or "2021-03"
    start: str
    end: str
    policy: float
    benchmark: float | None = None
    active: float | None = None  # policy - benchmark


class ComparedMetric(MetricInfo):
    """A metric of the policy, and of the benchmark at no cost."""

    policy: float
    benchmark: float | None  # None for a metric that is relative to the benchmark


class RatioRange(MetricValue):
    """A ratio of the policy, and its 95% range under the studentised block bootstrap."""

    low: float
    high: float


class BrinsonGroup(Model):
    """A group's average weights, and its linked effects on the compounded active return."""

    name: str
    weight: float
    benchmark_weight: float
    allocation: float
    selection: float  # includes the interaction


class Brinson(Model):
    """allocation + selection + cash + costs = active_return, compounded over the window."""

    groups: tuple[BrinsonGroup, ...]
    allocation: float
    selection: float
    cash: float  # the allocation effect of the cash weight
    costs: float
    policy_return: float
    benchmark_return: float
    active_return: float


class Factor(Model):
    """The average exposure to a factor, and the annualized return that the exposure earned."""

    name: str
    exposure: float
    contribution: float  # `return` in JSON
    active_exposure: float | None = None  # less the benchmark's
    active_contribution: float | None = None  # `active_return` in JSON


class FactorAttribution(Model):
    """The factors' contributions + specific + cash + costs = total, which is `return`."""

    source: str  # a term's name or a file's
    method: FactorMethod
    factors: tuple[Factor, ...]
    specific: float
    cash: float
    costs: float
    total: float
    # The same sum for the policy less the benchmark, in which `costs` is unchanged.
    active_specific: float | None = None
    active_cash: float | None = None
    active_total: float | None = None

    def build_json_fields(self) -> JsonObject:
        keys = {"contribution": "return", "active_contribution": "active_return"}
        fields = self.model_dump(exclude_none=True)
        factors = [
            {keys.get(key, key): value for key, value in factor.items()}
            for factor in fields["factors"]
        ]
        return fields | {"factors": factors}


class Performance(Model):
    """The fields that `Attribution` and `Backtest` inherit. Older results have none of them."""

    # By metric. With the stocks' contributions, they sum to it.
    other_contributions: dict[str, OtherContributions] = Field(default_factory=dict)
    drawdowns: tuple[DrawdownEpisode, ...] = ()  # the deepest first
    calendar_returns: tuple[CalendarReturn, ...] = ()
    benchmark_metrics: tuple[ComparedMetric, ...] = ()  # empty without a benchmark
    ratio_ranges: tuple[RatioRange, ...] = ()  # empty if the window is too short to resample
    brinson: Brinson | None = None
    factors: FactorAttribution | None = None

    def build_performance_fields(self) -> JsonObject:
        """Return the JSON of the fields that `model_dump` does not give in their final form."""
        fields: JsonObject = {
            "drawdowns": [episode.build_json_fields() for episode in self.drawdowns],
            "calendar_returns": [each.model_dump() for each in self.calendar_returns],
            "benchmark_metrics": {
                metric.name: metric.model_dump(exclude={"name"})
                for metric in self.benchmark_metrics
            },
        }
        return fields | ({"factors": self.factors.build_json_fields()} if self.factors else {})


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    """Append underscores to `name` until it is not among `existing_names`."""
    while name in existing_names:
        name += "_"
    return name
