"""`backtest`: the weights, return contributions and binding frequencies of one coalition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from portexplain.analysis import records
from portexplain.analysis.market_findings import describe_market
from portexplain.analysis.multipliers import build_multiplier_history
from portexplain.analysis.performance.compute import analyze_performance
from portexplain.analysis.performance.findings import describe_backtest
from portexplain.analysis.performance.profits import RowProfits
from portexplain.analysis.policy_source import PolicySource, resolve_metrics, to_problem
from portexplain.analysis.provenance import (
    build_problem_provenance,
    format_problem_name,
)
from portexplain.analysis.verification import (
    start_verification,
    verify_coalitions,
)
from portexplain.arrays import BoolArray, FloatArray
from portexplain.date_range import DateRange
from portexplain.engine.interface import Backtests, OutputFlags
from portexplain.flags import format_arguments, format_option
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.metrics import IDLE_POSITION_TOLERANCE, METRICS
from portexplain.games.players import PlayerSet, validate_name
from portexplain.games.policy import PolicyGame
from portexplain.results.backtest import Backtest, Holding, MetricValue
from portexplain.results.findings import tag_sentences
from portexplain.results.shares import Curves

SUMMARY_OUTPUTS = OutputFlags.DETAIL | OutputFlags.DECISIVE | OutputFlags.TRADING


@dataclass(frozen=True)
class BacktestSummary:
    """The weights and binding frequencies of one backtest.

    Attributes:
        backtest: The engine's output for the whole window, with one row. The other attributes
            cover the game's span.
        weights: By stock, its post-trade weights, of shape (periods,).
        binding_frequencies: By constraint, the fraction of periods in which it is active.
    """

    backtest: Backtests
    weights: dict[str, FloatArray]
    binding_frequencies: dict[str, float]

    def compute_average_weight(self, stock: str) -> float:
        return float(self.weights[stock].mean())

    def stack_weights(self) -> FloatArray:
        """Return the post-trade weights of the whole window, of shape (periods, stocks)."""
        assert self.backtest.weights is not None
        return self.backtest.weights[0]

    def is_held(self, stock: str) -> bool:
        return bool(np.abs(self.weights[stock]).max() > IDLE_POSITION_TOLERANCE)


def summarize_backtests(
    game: PolicyGame, masks: BoolArray, extra_flags: OutputFlags = OutputFlags.NONE
) -> list[BacktestSummary]:
    """Return the summary of each coalition's backtest.

    Args:
        masks: Shape (coalitions, players). Pass all rows in one call, because forecasts that
            exceed the cache are recomputed on every call.
    """
    if not len(masks):
        return []
    runs = game.run_backtests(masks, SUMMARY_OUTPUTS | extra_flags)
    return [_summarize_backtest(game, runs.take([row])) for row in range(len(masks))]


def _summarize_backtest(game: PolicyGame, run: Backtests) -> BacktestSummary:
    assert run.weights is not None
    stocks, span, weights = game.market.stocks, game.span, run.weights[0]
    if not span.is_whole:
        weights = RowProfits.from_backtest(game.market, run).aggregate_periods(span.rows).weights
    binding_frequencies = {}
    if run.binding is not None:
        frequencies = zip(
            game.problem.strategy.term_names,
            run.binding[0, span.periods].mean(axis=0).tolist(),
            strict=True,
        )
        binding_frequencies = {
            name: frequency
            for name, frequency in frequencies
            if game.problem.strategy.is_constraint(name)
        }
    return BacktestSummary(
        backtest=run,
        weights=dict(zip(stocks, weights.T, strict=True)),
        binding_frequencies=binding_frequencies,
    )


def backtest_policy(
    source: PolicySource,
    without: Sequence[str],
    metrics: Sequence[str],
    execution: Execution,
    verify: bool = False,
    reporter: ProgressReporter | None = None,
    evaluate: DateRange | None = None,
) -> Backtest:
    """Backtest the policy with the stocks and terms in `without` absent, players or not.

    Args:
        metrics: If empty, every metric is computed, the policy's own first.
    """
    names = dict.fromkeys([*resolve_metrics(source, metrics), *(() if metrics else METRICS)])
    reporter = reporter or ProgressReporter()
    reporter.start_stage("Reading the data")
    problem = to_problem(source).with_evaluation(evaluate)
    market = problem.market
    player_set = PlayerSet.from_names(problem, market.stocks, problem.strategy.term_names)
    for name in without:
        validate_name(name, player_set.players, "stock or term", format_option("without"))
    game = PolicyGame(
        CachedEngine(problem, execution, reporter), player_set, list(names), floors_risk=False
    )
    masks = np.array([[player not in without for player in game.players]])
    reporter.start_stage("Forecasts and backtest", 1)
    (summary,) = summarize_backtests(game, masks, OutputFlags.MULTIPLIERS)
    run = summary.backtest
    performance = analyze_performance(game.cached_engine, run, game.metrics)
    *profits, cash_profit, costs_profit = performance.annual_profits
    verification = None
    if verify:
        start_verification(reporter, 1)
        verification = verify_coalitions(game.cached_engine, player_set.to_coalitions(masks))
    row_dates = records.format_dates(market.row_dates)
    flags = format_arguments(without=tuple(without), metrics=tuple(metrics), evaluate=evaluate)
    span, evaluated = game.span, game.span.slice_backtests(run)
    result = Backtest(
        title=format_problem_name(problem),
        provenance=build_problem_provenance(problem, flags, execution),
        window=records.build_window(span),
        engine=game.cached_engine.name,
        without=tuple(dict.fromkeys(without)),
        metrics=tuple(
            MetricValue(**records.get_metric_info(name).model_dump(), value=value)
            for name, value in records.group_by_metric(
                game.metrics, game.compute_payoffs(run)[0]
            ).items()
        ),
        holdings=tuple(
            Holding(
                name=stock,
                average_weight=summary.compute_average_weight(stock),
                last_weight=summary.weights[stock][-1],
                profit=profit,
                contributions=performance.stock_contributions[stock],
            )
            for stock, profit in zip(market.stocks, profits, strict=True)
        ),
        cash_profit=cash_profit,
        costs_profit=costs_profit,
        binds={
            name: frequency
            for name, frequency in summary.binding_frequencies.items()
            if name not in without
        },
        multipliers=build_multiplier_history(game, run, without),
        highest_leverage=run.max_leverage[0],
        gave_way=run.relaxed_periods[0],
        bankrupt_on=row_dates[run.bankruptcy_row[0]] if run.bankruptcy_row[0] else None,
        verification=verification,
        dates=records.format_dates(span.dates[:-1]),
        returns=evaluated.returns[0].tolist(),
        weights={stock: weights.tolist() for stock, weights in summary.weights.items()},
        curves=Curves(
            dates=records.format_dates(span.row_dates),
            full=evaluated.path[0].tolist(),
            benchmark=performance.benchmark_curve,
        ),
        notes=(*market.notes, *performance.notes),
        **performance.build_result_fields(market.stocks),
    )
    market_findings = tag_sentences("data", describe_market(market, summary.stack_weights()))
    return result.with_findings([*describe_backtest(result), *market_findings])
