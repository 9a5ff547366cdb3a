"""Assembles the classical attribution of a backtest, behind the disk cache."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field
from xxhash import xxh3_128

from portexplain.analysis import records
from portexplain.analysis.performance.brinson import compute_brinson
from portexplain.analysis.performance.contributions import (
    SPLITS,
    ContributionInputs,
    compute_contributions,
)
from portexplain.analysis.performance.episodes import compute_calendar_returns, find_drawdowns
from portexplain.analysis.performance.factor_sources import find_factor_model
from portexplain.analysis.performance.factors import compute_factor_attribution
from portexplain.analysis.performance.profits import CASH, COSTS, STOCKS, PeriodReturns, RowProfits
from portexplain.analysis.performance.ranges import compute_ratio_ranges
from portexplain.analysis.policy_source import find_spec
from portexplain.analysis.structure import resolve_groups
from portexplain.arrays import FloatArray
from portexplain.cache.keys import compute_cache_key
from portexplain.engine.interface import Backtests
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.metrics import (
    IDLE_POSITION_TOLERANCE,
    METRICS,
    MetricInputs,
    ReferenceReturns,
)
from portexplain.games.span import EvaluationSpan
from portexplain.problem import BacktestProblem
from portexplain.results.performance import ComparedMetric, OtherContributions, Performance
from portexplain.thread_pools import get_thread_pools

COMPARED_METRICS = (
    *("total_return", "cagr", "return", "volatility", "sharpe", "drawdown", "cvar"),
    *("active_return", "tracking_error", "information_ratio", "active_drawdown"),
)


class PerformanceAnalysis(Performance):
    """`Performance`, and the parts that results store beside their stocks, curves and notes."""

    stock_contributions: dict[str, dict[str, float]] = Field(default_factory=dict)  # stock, metric
    annual_profits: tuple[float, ...]  # contributions to `return`: the stocks, cash and costs
    benchmark_curve: tuple[float, ...] | None = None  # on every date of the market
    notes: tuple[str, ...] = ()

    def sum_contributions(self, names: Collection[str]) -> dict[str, float]:
        """Return the total of the stocks among `names` by metric, or {} if there is none."""
        rows = [row for name in names if (row := self.stock_contributions.get(name))]
        return {name: math.fsum(row[name] for row in rows) for name in (rows[0] if rows else ())}

    def build_result_fields(self, listed_names: Collection[str]) -> dict[str, Any]:
        """Return the fields of `Performance`, for a result that lists the stocks `listed_names`."""
        unlisted = self.sum_contributions(self.stock_contributions.keys() - set(listed_names))
        others = {
            metric: each.model_copy(update={"other_stocks": unlisted.get(metric, 0.0)})
            for metric, each in self.other_contributions.items()
        }
        fields = {name: getattr(self, name) for name in Performance.model_fields}
        return fields | {"other_contributions": others}


def analyze_performance(
    cached_engine: CachedEngine,
    backtest: Backtests,
    metrics: Sequence[str],
) -> PerformanceAnalysis:
    """Analyse the problem's span, from the cache if possible, since that may import cvxportfolio.

    Args:
        backtest: One row, as `summarize_backtests` returns it.
        metrics: Contributions are computed for those that have them.
    """
    problem = cached_engine.problem
    span = EvaluationSpan.from_problem(problem)
    groups = resolve_groups(problem) if problem.strategy.metric_benchmark else {}

    def compute_json() -> bytes:
        analysis = _compute_performance(problem, backtest, metrics, span, groups)
        return analysis.model_dump_json().encode()

    assert backtest.weights is not None
    digest = xxh3_128(backtest.weights.tobytes() + backtest.path.tobytes()).hexdigest()
    spec = find_spec(problem)
    files = spec and spec.attribution.factors and (spec.attribution.factors, problem.market.digests)
    key = compute_cache_key(digest, metrics, span.rows, list(groups.items()), files)
    return PerformanceAnalysis.model_validate_json(cached_engine.read_or_compute(key, compute_json))


def _compute_performance(
    problem: BacktestProblem,
    backtest: Backtests,
    metrics: Sequence[str],
    span: EvaluationSpan,
    groups: dict[str, tuple[str, ...]],
) -> PerformanceAnalysis:
    market, rows, evaluated = problem.market, span.rows, span.slice_backtests(backtest)
    policy, benchmark = RowProfits.from_backtest(market, backtest), _replay_benchmark(problem)
    periods = policy.aggregate_periods(rows)
    benchmark_periods = benchmark.aggregate_periods(rows) if benchmark else None
    drawdowns = find_drawdowns(policy, rows)
    deepest = np.zeros(len(market.stocks) + 2)
    for episode in drawdowns[:1]:
        deepest[:] = [*episode.contributions.values(), episode.cash, episode.costs]
    is_invested = bool(evaluated.max_position[0] > IDLE_POSITION_TOLERANCE)
    inputs = ContributionInputs(
        periods,
        benchmark_periods,
        deepest,
        span.periods_per_year,
        span.relative_lengths,
        is_invested,
    )
    contributions = compute_contributions(inputs, metrics)
    fields: dict[str, Any] = {"notes": []}
    paths = span.slice_paths(np.array([each.path for each in (policy, benchmark) if each]))
    all_periods = [each for each in (periods, benchmark_periods) if each]
    metric_inputs = _build_metric_inputs(problem, evaluated, all_periods, paths)
    # BLAS rounds differently on more threads.
    with problem.run_user_code(), get_thread_pools().limit(limits=1):
        fields["ratio_ranges"] = compute_ratio_ranges(metric_inputs)
        if model := find_factor_model(problem):
            fields["factors"] = compute_factor_attribution(model, span, periods, benchmark_periods)
            fields["notes"] += model.notes
    if benchmark and benchmark_periods:
        fields["benchmark_curve"] = paths[1].tolist()
        fields["benchmark_metrics"] = tuple(_compare_metrics(metric_inputs))
        if groups and policy.path[rows.stop] and benchmark.path[rows.stop]:
            fields["brinson"] = compute_brinson(periods, benchmark_periods, market.stocks, groups)
        elif groups:
            fields["notes"] += ["Brinson attribution is omitted: it cannot link a return of -100%."]
    return PerformanceAnalysis(
        stock_contributions=_group_by_stock(contributions, market.stocks),
        annual_profits=SPLITS["return"](inputs).tolist(),
        other_contributions={
            metric: OtherContributions(cash=values[CASH], costs=values[COSTS])
            for metric, values in contributions.items()
        },
        drawdowns=drawdowns,
        calendar_returns=compute_calendar_returns(policy, benchmark, rows),
        **fields,
    )


def _replay_benchmark(problem: BacktestProblem) -> RowProfits | None:
    if problem.strategy.metric_benchmark is None:
        return None
    # Imported here because it imports cvxportfolio.
    from portexplain.engine.canonical.benchmark import get_benchmark_weights

    weights = get_benchmark_weights(problem)[:, :-1]
    return RowProfits.from_weights(problem.market, weights, costs=np.zeros(len(weights)))


def _group_by_stock(
    contributions: dict[str, FloatArray], stocks: Sequence[str]
) -> dict[str, dict[str, float]]:
    columns = {metric: values[STOCKS].tolist() for metric, values in contributions.items()}
    return {
        stock: {metric: column[index] for metric, column in columns.items()}
        for index, stock in enumerate(stocks)
    }


def _build_metric_inputs(
    problem: BacktestProblem, backtest: Backtests, periods: list[PeriodReturns], paths: FloatArray
) -> MetricInputs:
    """`periods` and `paths` cover the span, for the policy and then for any benchmark."""
    max_positions = [backtest.max_position[0], *(np.abs(p.weights).max() for p in periods[1:])]
    backtests = replace(
        backtest.take([0] * len(periods)),
        returns=np.array([each.returns for each in periods]),
        path=paths,
        max_position=np.array(max_positions),
    )
    return MetricInputs(backtests, ReferenceReturns.from_problem(problem, COMPARED_METRICS))


def _compare_metrics(inputs: MetricInputs) -> Iterator[ComparedMetric]:
    for name in COMPARED_METRICS:
        policy_value, benchmark_value = METRICS[name].function(inputs).tolist()
        yield ComparedMetric(
            **records.get_metric_info(name).model_dump(),
            policy=policy_value,
            benchmark=None if METRICS[name].needs_benchmark else benchmark_value,
        )
