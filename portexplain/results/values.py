"""The base model and the value types that all results use: shares, ranges and metrics."""

import math
from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

# A smaller share may be solver error.
MIN_SIGNIFICANT_SHARE = 1e-6
MIN_DECIMALS, MAX_DECIMALS = 2, 6

_METRIC_NOUNS = {
    "sharpe": "Sharpe ratio",
    "sortino": "Sortino ratio",
    "calmar": "Calmar ratio",
    "return": "annualised return",
    "active_return": "annualised active return",
    "volatility": "annualised volatility",
    "turnover": "annualised turnover",
    "costs": "annualised cost",
    "drawdown": "maximum drawdown",
    "cagr": "CAGR",
    "cvar": "CVaR",
}

JsonObject = dict[str, Any]


class Model(BaseModel):
    """An immutable model whose field names are its JSON keys.

    `model_validate_json(model_dump_json())` restores it bit for bit, which the cache relies on.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"
    )


class Share(Model):
    """A Shapley value with its 95% sampling interval, if the estimator provides one."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_exact_value(cls, value: float) -> Self:
        return cls(value=value, low=value, high=value)

    @property
    def half_width(self) -> float | None:
        """The larger distance from `value` to a bound of the interval."""
        if self.low is None or self.high is None:
            return None
        return max(self.high - self.value, self.value - self.low)

    @property
    def margin(self) -> float:
        """The margin of error: `half_width`, and at least `MIN_SIGNIFICANT_SHARE`."""
        return max(self.half_width or 0.0, MIN_SIGNIFICANT_SHARE)

    @property
    def is_significant(self) -> bool:
        """Whether the magnitude of `value` exceeds the margin of error."""
        return abs(self.value) > self.margin


class Range(Model):
    """The 95% range of a value over resampled periods."""

    low: float
    high: float
    # Whether the value differs from zero at 95%, after correcting for the number of players and
    # for sampling error. None for a level, which is not tested.
    significant: bool | None = None


class MetricInfo(Model):
    """A metric's name, label, unit and preferred direction."""

    name: str
    label: str  # "Sharpe"
    percent: bool  # stored as a fraction and displayed as a percentage
    higher_is_better: bool = True

    @property
    def noun(self) -> str:
        """The metric's full name inside a sentence."""
        return _METRIC_NOUNS.get(self.name, self.label.lower())

    def with_full_label(self) -> Self:
        return self.model_copy(update={"label": self.noun[:1].upper() + self.noun[1:]})

    def choose_decimals(self, values: Iterable[float]) -> int:
        """Return the decimal places that give the largest finite value three significant digits."""
        largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
        largest = float(f"{largest * (100 if self.percent else 1):.3g}")
        if largest < 1e-6:
            return MIN_DECIMALS
        return min(max(2 - math.floor(math.log10(largest)), MIN_DECIMALS), MAX_DECIMALS)

    def format_value(self, value: float, signed: bool = False, decimals: int | None = None) -> str:
        """Return `value` in the metric's unit, such as `+0.31` or `-4.20%`; `n/a` if not finite.

        Args:
            signed: Prefix a positive value with `+`, unless it rounds to zero.
            decimals: Decimal places. By default `choose_decimals([value])`.
        """
        if not math.isfinite(value):
            return "n/a"
        if decimals is None:
            decimals = self.choose_decimals([value])
        rounded = round(value * 100 if self.percent else value, decimals)
        sign = "+" if signed and rounded else ""
        return f"{rounded:{sign}z.{decimals}f}{'%' if self.percent else ''}"


class MetricValue(MetricInfo):
    """A metric of one backtest."""

    value: float


class Metric(MetricInfo):
    """A metric of the empty and the grand coalition; in a diff, of the old and the new policy."""

    baseline: float
    full: float
    bootstrap: Range | None = None  # of `full`; in a diff, of `change`

    @property
    def change(self) -> float:
        return self.full - self.baseline


def get_return_metric(metrics: Iterable[MetricInfo]) -> MetricInfo:
    """Return the `return` metric, which is the unit of contributions even if not requested."""
    default = MetricInfo(name="return", label="Return", percent=True)
    return next((metric for metric in metrics if metric.name == "return"), default)
