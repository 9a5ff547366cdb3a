"""Builds the parts that results have in common from estimates and inputs."""

import logging
from collections.abc import Sequence
from typing import Protocol

import pandas as pd

from portexplain.analysis.options import SamplingOptions
from portexplain.arrays import FloatArray
from portexplain.data.calendar import describe_frequency
from portexplain.flags import format_option
from portexplain.formatting import format_count
from portexplain.games.diagnostics import RunDiagnostics
from portexplain.games.metrics import METRICS
from portexplain.games.span import EvaluationSpan
from portexplain.results.result import Run, Window
from portexplain.results.values import Metric, MetricInfo, Range, Share
from portexplain.shapley.interactions import Interactions
from portexplain.shapley.interface import Estimate
from portexplain.shapley.stopping import DEFAULT_PRECISION

_LOG = logging.getLogger(__name__)


def get_metric_info(name: str) -> MetricInfo:
    definition = METRICS[name]
    return MetricInfo(
        name=name,
        label=definition.label,
        percent=definition.percent,
        higher_is_better=definition.higher_is_better,
    )


def build_metric(name: str, baseline: float, full: float, bootstrap: Range | None = None) -> Metric:
    return Metric(
        **get_metric_info(name).model_dump(), baseline=baseline, full=full, bootstrap=bootstrap
    )


def extract_share(estimate: Estimate | Interactions, row: int, column: int) -> Share:
    """Return the share at (`row`, `column`), with its 95% interval if the estimate has one."""
    value = estimate.values[row, column] + 0.0  # never -0.0
    if estimate.low is None or estimate.high is None:
        return Share(value=value)
    return Share(value=value, low=estimate.low[row, column], high=estimate.high[row, column])


def extract_shares(
    estimate: Estimate | Interactions, row: int, metrics: Sequence[str]
) -> dict[str, Share]:
    """Return one row's shares by metric. `metrics` names the estimate's leading columns."""
    return {name: extract_share(estimate, row, column) for column, name in enumerate(metrics)}


def build_run(
    estimate: Estimate, sampling: SamplingOptions, engine: str, diagnostics: RunDiagnostics
) -> Run:
    return Run(
        estimator=estimate.estimator,
        exact=estimate.exact,
        backtests=estimate.evaluations,
        stopped=estimate.stopped,
        engine=engine,
        seed=sampling.seed,
        precision=sampling.precision or (None if sampling.budget else DEFAULT_PRECISION),
        gave_way=len(diagnostics.relaxed),
        fell_back=len(diagnostics.used_fallback),
        bankrupt=len(diagnostics.bankrupt),
        highly_levered=len(diagnostics.highly_levered),
        highest_leverage=diagnostics.highest_leverage,
    )


def group_by_metric(metrics: Sequence[str], values: FloatArray) -> dict[str, float]:
    return dict(zip(metrics, values.tolist(), strict=True))


def build_window(span: EvaluationSpan) -> Window:
    market = span.market
    start, end = format_dates(span.row_dates[[0, -1]])
    backtest_start, backtest_end = format_dates(market.dates[[0, -1]])
    return Window(
        start=start,
        end=end,
        periods=span.period_count,
        rebalance=describe_frequency(market.dates, market.rebalance),
        periods_per_year=market.periods_per_year,
        backtest_start=backtest_start if span.is_requested else None,
        backtest_end=backtest_end if span.is_requested else None,
    )


def format_dates(dates: pd.DatetimeIndex) -> tuple[str, ...]:
    return tuple(dates.strftime("%Y-%m-%d"))


class BacktestCounter(Protocol):
    @property
    def computed(self) -> int: ...
    @property
    def reused(self) -> int: ...


def log_work(
    *counters: BacktestCounter, budget: int | None = None, estimate_backtests: int = 0
) -> None:
    """Log how many backtests were computed and how many were read from the cache.

    Args:
        estimate_backtests: The number behind the shares, logged if the total exceeds `budget`.
    """
    computed, reused = (
        sum(counter.computed for counter in counters),
        sum(counter.reused for counter in counters),
    )
    message = f"Ran {format_count(computed, 'backtest')}"
    message += f" and read {reused:,} from the cache." if reused else "."
    if budget is not None and computed + reused > budget:
        message += f" The shares rest on {estimate_backtests:,}, "
        message += f"which is what {format_option('budget')} caps."
    _LOG.info(message)
