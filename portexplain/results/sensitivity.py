"""The result of `sensitivity`: each parameter's variants, compared with the policy as written."""

import math
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from portexplain.errors import INTERRUPTED_EXIT_CODE, RunError
from portexplain.results.result import Result, Window
from portexplain.results.table import Column, Interval, Row, Table
from portexplain.results.values import MIN_SIGNIFICANT_SHARE, JsonObject, MetricValue, Model

CAPACITY_PATH = "backtest.value"

# A factor multiplies every number of a mapping or a file.
Unit = Literal["factor", "days"]
# Why a variant has no score. `failed` is a failure of the solver.
Status = Literal["infeasible", "invalid", "unbounded", "bankrupt", "failed", "interrupted"]


def shorten_path(path: str) -> str:
    """Return `cap.limit` for `policy.constraints.cap.limit`. Term names are unique."""
    return path.removeprefix("policy.objective.").removeprefix("policy.constraints.")


class MetricChange(Model):
    """A variant's metric, its change, and the 95% range of that over paired resamples."""

    value: float
    change: float
    low: float | None  # None if the window is too short to resample
    high: float | None
    is_significant: bool  # after correcting for the number of variants


class Variant(Model):
    """The policy with one parameter at `value`. It has `metrics`, or a `status` and a `reason`."""

    value: int | float
    metrics: dict[str, MetricChange] = Field(default_factory=dict)
    status: Status | None = None
    reason: str | None = None

    def to_dict(self) -> JsonObject:
        scores = {
            name: score.model_dump(exclude={"is_significant"})
            for name, score in self.metrics.items()
        }
        return self.model_dump(exclude={"metrics"}, exclude_none=True) | scores


class ParameterSweep(Model):
    """One parameter, and its variants in ascending order."""

    path: str
    value: int | float | None  # as written; None if it is not set
    unit: Unit | None = None
    variants: tuple[Variant, ...]

    @property
    def label(self) -> str:
        return shorten_path(self.path)

    def format_value(self, value: float | None) -> str:
        """Return a value of this parameter, such as `0.09`, `50,000`, `1.1x` or `90d`."""
        if value is None:
            return "not set"
        suffix = {"factor": "x", "days": "d", None: ""}[self.unit]
        return f"{value:,.14g}{suffix}"

    def compute_largest_change(self, metric: str) -> float:
        """Return the largest finite magnitude of a change, or 0 if all may be solver error."""
        changes = (abs(each.metrics[metric].change) for each in self.variants if each.metrics)
        return max((x for x in changes if MIN_SIGNIFICANT_SHARE < x < math.inf), default=0.0)

    def to_dict(self) -> JsonObject:
        unit = {"unit": self.unit} if self.unit else {}
        variants = [variant.to_dict() for variant in self.variants]
        return {"path": self.path, "value": self.value, **unit, "variants": variants}


class Sensitivity(Result):
    """The parameters, ranked by the largest change that each makes in the first metric."""

    title: str
    window: Window
    engine: str
    step: float | None  # None for a sweep over given values
    metrics: tuple[MetricValue, ...]  # of the policy as written
    parameters: tuple[ParameterSweep, ...]
    sentences: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_sweep(self) -> bool:
        return self.step is None

    def iter_variants(self) -> Iterator[tuple[ParameterSweep, Variant]]:
        return ((sweep, variant) for sweep in self.parameters for variant in sweep.variants)

    def rank_parameters(self, metric: str) -> list[ParameterSweep]:
        return sorted(self.parameters, key=lambda sweep: -sweep.compute_largest_change(metric))

    @property
    def exit_code(self) -> int:
        statuses = {variant.status for _, variant in self.iter_variants()}
        if "interrupted" in statuses:
            return INTERRUPTED_EXIT_CODE
        return RunError.exit_code if "failed" in statuses else 0

    def build_json_fields(self) -> JsonObject:
        return super().build_json_fields() | {
            "metrics": {metric.name: metric.value for metric in self.metrics},
            "parameters": [sweep.to_dict() for sweep in self.parameters],
        }

    def get_headline_values(self) -> dict[str, float]:
        counts = {"parameters": len(self.parameters), "variants": len([*self.iter_variants()])}
        return counts | {metric.name: metric.value for metric in self.metrics}

    def iter_tables(self) -> Iterator[Table]:
        if any(variant.metrics for _, variant in self.iter_variants()):
            yield from map(self._build_metric_table, self.metrics)

    def build_main_table(self) -> Table:
        """Return one row per variant, with the keys of the JSON."""
        columns = [Column("path", None), Column("as_written", None, "number")]
        columns += [Column("value", None, "number"), Column("unit", None)]
        for metric in self.metrics:
            suffixes = ("", "_change", "_low", "_high")
            columns += [Column(metric.name + suffix, None, "number") for suffix in suffixes]
        columns += [Column("status", None), Column("reason", None)]
        rows = [
            {"path": sweep.path, "as_written": sweep.value, "unit": sweep.unit}
            | variant.model_dump(exclude={"metrics"})
            | {
                name if key == "value" else f"{name}_{key}": number
                for name, score in variant.metrics.items()
                for key, number in score
            }
            for sweep, variant in self.iter_variants()
        ]
        return Table("variants", columns, rows)

    def _build_metric_table(self, metric: MetricValue) -> Table:
        """Return the scored variants, ranked by this metric."""
        columns = [
            Column("parameter", "Parameter"),
            Column("as_written", "From"),
            Column("value", "To"),
            Column("level", metric.label, "level", metric, precision_from=("change",)),
            Column("change", "Change", "change", metric, has_bars=True),
            Column("range", "95% range", "interval", metric),
        ]
        rows = [
            _build_metric_row(sweep, variant, variant.metrics[metric.name])
            for sweep in self.rank_parameters(metric.name)
            for variant in sweep.variants
            if variant.metrics
        ]
        title = f"{metric.label}: {metric.format_value(metric.value)} as written"
        return Table(metric.name, columns, rows, title=title)


def _build_metric_row(sweep: ParameterSweep, variant: Variant, score: MetricChange) -> Row:
    interval = None
    if score.low is not None and score.high is not None:
        interval = Interval(score.low, score.high, score.is_significant)
    return {
        "parameter": sweep.label,
        "as_written": sweep.value,
        "value": variant.value,
        "sweep": sweep,
        "level": score.value,
        "change": score.change,
        "range": interval,
    }
