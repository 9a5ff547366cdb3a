"""Computes an attribution: the shares, their breakdowns, the checks and the findings."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from portexplain.analysis import checks, records
from portexplain.analysis.attribute.breakdowns import Breakdowns
from portexplain.analysis.attribute.coalition_sizes import CoalitionSizeEffects
from portexplain.analysis.attribute.findings import describe_findings
from portexplain.analysis.attribute.marginal_effects import MarginalEffects
from portexplain.analysis.backtest import summarize_backtests
from portexplain.analysis.coalition_warnings import describe_extreme_coalitions
from portexplain.analysis.interactions import add_interactions
from portexplain.analysis.market_findings import describe_market
from portexplain.analysis.multipliers import build_multiplier_history
from portexplain.analysis.options import AttributeOptions, SamplingOptions, format_flags
from portexplain.analysis.performance.compute import analyze_performance
from portexplain.analysis.performance.profits import STOCKS
from portexplain.analysis.policy_source import PolicySource, find_spec, resolve_metrics, to_problem
from portexplain.analysis.positions import classify_positions
from portexplain.analysis.provenance import (
    build_problem_provenance,
    format_problem_name,
)
from portexplain.analysis.structure import CoalitionStructure
from portexplain.analysis.verification import (
    verify_sample,
)
from portexplain.engine.interface import OutputFlags
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.games.diagnostics import compute_leverage_threshold
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.policy import PolicyGame
from portexplain.results.attribution import Attribution, Group
from portexplain.results.findings import tag_sentences
from portexplain.results.result import Provenance, Run
from portexplain.results.shares import CheckOutcome, Curves, Player, Position
from portexplain.results.values import Range, Share
from portexplain.shapley.groups import OwenEstimate
from portexplain.shapley.interface import Estimate


def compute_attribution(
    source: PolicySource,
    options: AttributeOptions,
    sampling: SamplingOptions,
    execution: Execution,
    verify: int,
    reporter: ProgressReporter,
) -> Attribution:
    """Attribute the policy. A KeyboardInterrupt after the first estimate gives a partial result.

    Args:
        verify: The number of coalitions to replay on cvxportfolio's simulator.
    """
    reporter.start_stage("Reading the data")
    metrics = _list_required_metrics(source, options)
    problem = to_problem(source).with_evaluation(options.evaluate)
    game = PolicyGame.from_problem(problem, execution, options.players, metrics, reporter)
    if options.flow and game.span.is_requested:
        raise InputError(
            f"{format_option('flow')} cannot be combined with {format_option('evaluate')}: "
            "backtests keep each stock's profit only for the whole window. Remove one of them."
        )
    if options.flow:
        game = PolicyGame(
            game.cached_engine, game.player_set, game.metrics, output_flags=OutputFlags.PROFITS
        )
    result = _AttributionAnalysis(game, options, sampling).build_attribution()
    if result.run.stopped != "interrupted":
        try:
            if options.interactions:
                result = add_interactions(result, game, sampling, reporter)
            if verify:
                verification = verify_sample(game, verify, sampling.seed)
                result = result.with_run(verification=verification)
        except KeyboardInterrupt:
            result = result.with_run(stopped="interrupted")
    records.log_work(
        game.cached_engine, budget=sampling.budget, estimate_backtests=result.run.backtests
    )
    return result


def _list_required_metrics(source: PolicySource, options: AttributeOptions) -> list[str]:
    needs_return = options.flow or options.over_time or options.bootstrap
    required = (
        *checks.get_checked_metrics(find_spec(source)),
        *(["return"] if needs_return else []),
    )
    return list(dict.fromkeys([*resolve_metrics(source, options.metrics), *required]))


class _AttributionAnalysis:
    """The state of one attribution. The constructor validates all input and then estimates."""

    def __init__(
        self, game: PolicyGame, options: AttributeOptions, sampling: SamplingOptions
    ) -> None:
        self.game, self.options, self.sampling = game, options, sampling
        self.reporter, self.spec = game.cached_engine.reporter, find_spec(game.problem)
        self.structure = CoalitionStructure.from_game(game)
        self.thresholds = checks.resolve_player_thresholds(game, self.structure.groups)
        tested_metrics = dict.fromkeys(each.metric for each in self.thresholds if each.confidence)
        self.breakdowns = Breakdowns(game, options, sampling.seed, list(tested_metrics))
        self.reporter.start_stage("Forecasts and first backtest", 2)
        endpoint_masks = np.repeat([[True], [False]], len(game.players), axis=1)
        self.summary, self.baseline = summarize_backtests(
            game, endpoint_masks, OutputFlags.MULTIPLIERS
        )
        self.performance = analyze_performance(
            game.cached_engine, self.summary.backtest, game.metrics
        )
        stock_profits = self.performance.annual_profits[STOCKS]
        self.profits = dict(zip(game.market.stocks, stock_profits, strict=True))
        self.positions, self.active_weights = self._measure_positions()
        self.policy_leverage = float(self.summary.backtest.max_leverage[0])
        self.diagnostics = self.breakdowns.game.diagnostics
        self.diagnostics.leverage_threshold = compute_leverage_threshold(self.policy_leverage)
        self.marginal_effects: MarginalEffects | None = None
        self.size_effects = CoalitionSizeEffects()
        self.estimate = checks.sample_until_decided(
            self._compute_estimate, sampling, self._evaluate_checks
        )

    def build_attribution(self) -> Attribution:
        """Run the backtests that follow sampling, unless interrupted, and return the result."""
        if self.estimate.stopped != "interrupted":
            try:
                self.marginal_effects = MarginalEffects.compute_within_budget(
                    self.sampling.budget, self.game, self.summary, self.baseline
                )
                self.size_effects = self._compute_size_effects()
                return self._build_result(interrupted=False)
            except KeyboardInterrupt:
                pass
        return self._build_result(interrupted=True)

    def _compute_size_effects(self) -> CoalitionSizeEffects:
        game, structure = self.breakdowns.game, self.structure
        game.diagnostics = self.game.diagnostics  # `run` counts only the estimate's backtests
        is_shapley = not (structure.groups or structure.tiers)
        return CoalitionSizeEffects.from_estimate(
            game, self.estimate, is_shapley, self.sampling.seed
        )

    def _build_result(self, interrupted: bool) -> Attribution:
        warnings = describe_extreme_coalitions(
            self.game.cached_engine, self.diagnostics, self.policy_leverage, interrupted
        )
        game, estimate, breakdowns = self.game, self.estimate, self.breakdowns
        result = Attribution(
            title=format_problem_name(game.problem),
            run=self._build_run(),
            window=records.build_window(game.span),
            metrics=tuple(
                records.build_metric(
                    name,
                    estimate.baseline[column],
                    estimate.full[column],
                    breakdowns.compute_policy_range(estimate, name),
                )
                for name, column in self._get_metric_columns().items()
            ),
            players=tuple(
                self._build_player(row, ranges)
                for row, ranges in enumerate(breakdowns.compute_share_ranges(estimate))
            ),
            notes=(*game.market.notes, *self.performance.notes, *self._iter_notes(interrupted)),
            checks=self._evaluate_checks(estimate),
            curves=self._build_curves(),
            provenance=self._build_provenance(),
            absent=game.problem.simulation.absent_stocks,
            groups=tuple(self._iter_groups()),
            order=self.structure.tiers,
            flows=breakdowns.build_flows(estimate),
            over_time=breakdowns.build_over_time(estimate),
            bootstrap=breakdowns.bootstrap,
            multipliers=build_multiplier_history(game, self.summary.backtest),
            **self.performance.build_result_fields(game.players),
        )
        without = self.marginal_effects.without if self.marginal_effects else {}
        findings = describe_findings(result, self.baseline, without)
        market_findings = describe_market(game.market, self.summary.stack_weights())
        result = result.with_findings(
            [
                *tag_sentences("warning", warnings),
                *findings,
                *tag_sentences("data", market_findings),
            ]
        )
        return result.with_run(stopped="interrupted") if interrupted else result

    def _compute_estimate(self, sampling: SamplingOptions) -> Estimate:
        is_refinement = sampling is not self.sampling
        self.reporter.start_stage(
            "Sampling further for the checks" if is_refinement else "Backtesting"
        )
        game = self.breakdowns.game
        return self.structure.estimate_values(
            game, **asdict(sampling), lead=len(game.metrics), on_progress=self.reporter
        )

    def _measure_positions(self) -> tuple[dict[str, Position], dict[str, float]]:
        """Return each stock's class and, under `absent: benchmark`, its average active weight."""
        problem, periods = self.game.problem, self.game.span.periods
        weights, baseline = (
            each.stack_weights()[periods] for each in (self.summary, self.baseline)
        )
        stocks, benchmark, active_weights = problem.market.stocks, None, {}
        if problem.simulation.absent_stocks == "benchmark":
            # Imported here because it imports cvxportfolio.
            from portexplain.engine.canonical.benchmark import get_benchmark_weights

            benchmark = get_benchmark_weights(problem)[periods, :-1]
            averages = (weights - benchmark).mean(axis=0).tolist()
            active_weights = dict(zip(stocks, averages, strict=True))
        positions = classify_positions(weights, baseline, benchmark)
        return dict(zip(stocks, positions, strict=True)), active_weights

    def _get_metric_columns(self) -> dict[str, int]:
        return {name: self.breakdowns.game.metrics.index(name) for name in self.game.metrics}

    def _extract_shares(self, estimate: Estimate, row: int) -> dict[str, Share]:
        return {
            name: records.extract_share(estimate, row, column)
            for name, column in self._get_metric_columns().items()
        }

    def _evaluate_checks(self, estimate: Estimate) -> tuple[CheckOutcome, ...]:
        players, metrics = self.game.players, self.breakdowns.game.metrics
        resampler = self.breakdowns.resampler
        if not isinstance(estimate, OwenEstimate):
            return checks.evaluate_checks(self.thresholds, estimate, players, metrics, resampler)
        subjects = {None, *players}
        player_thresholds = [
            threshold for threshold in self.thresholds if threshold.subject in subjects
        ]
        group_thresholds = [
            threshold for threshold in self.thresholds if threshold.subject not in subjects
        ]
        return (
            *checks.evaluate_checks(player_thresholds, estimate, players, metrics, resampler),
            *checks.evaluate_checks(
                group_thresholds, estimate.groups, list(self.structure.groups), metrics, resampler
            ),
        )

    def _build_player(self, row: int, ranges: dict[str, Range]) -> Player:
        name, kind = self.game.players[row], self.game.kinds[row]
        effects, metrics = self.marginal_effects, self.game.metrics
        leave_one_out = add_one = dict[str, float]()
        if effects is not None:
            leave_one_out = records.group_by_metric(metrics, effects.leave_one_out[row])
            add_one = records.group_by_metric(metrics, effects.add_one[row])
        return Player(
            name=name,
            kind=kind,
            shares=self._extract_shares(self.estimate, row),
            leave_one_out=leave_one_out,
            add_one=add_one,
            bootstrap=ranges,
            small_coalitions=self.size_effects.small_coalitions.get(name, {}),
            with_all_stocks=self.size_effects.with_all_stocks.get(name, {}),
            position=self.positions.get(name) if kind == "stock" else None,
            average_active_weight=self.active_weights.get(name) if kind == "stock" else None,
            average_weight=self.summary.compute_average_weight(name) if kind == "stock" else None,
            contributions=self.performance.stock_contributions.get(name, {}),
            profit=self.profits.get(name),
            binds=self.summary.binding_frequencies.get(name),
        )

    def _iter_groups(self) -> Iterator[Group]:
        if isinstance(self.estimate, OwenEstimate):
            for row, (name, members) in enumerate(self.structure.groups.items()):
                shares = self._extract_shares(self.estimate.groups, row)
                contributions = self.performance.sum_contributions(members)
                yield Group(name=name, members=members, shares=shares, contributions=contributions)

    def _build_run(self) -> Run:
        highest = max(self.diagnostics.highest_leverage, self.game.diagnostics.highest_leverage)
        diagnostics = replace(self.diagnostics, highest_leverage=highest)
        return records.build_run(
            self.estimate, self.sampling, self.game.cached_engine.name, diagnostics
        )

    def _build_curves(self) -> Curves:
        span = self.game.span
        return Curves(
            dates=records.format_dates(span.row_dates),
            full=span.slice_paths(self.summary.backtest.path)[0].tolist(),
            baseline=span.slice_paths(self.baseline.backtest.path)[0].tolist(),
            benchmark=self.performance.benchmark_curve,
        )

    def _build_provenance(self) -> Provenance:
        game, flags = self.game, format_flags(self.options, self.sampling)
        return build_problem_provenance(game.problem, flags, game.cached_engine.execution)

    def _iter_notes(self, interrupted: bool) -> Iterator[str]:
        yield from self.structure.notes
        if self.marginal_effects is None and not interrupted:
            yield (
                "The effects of a player alone and of leaving it out are omitted: they need a "
                f"{format_option('budget')} of two backtests a player, and a payoff for each of "
                "those."
            )
        if self.estimate.low is None and any(threshold.subject for threshold in self.thresholds):
            yield "This estimator gives no interval, so the checks judge its values alone."
        if self.spec and any(check.change for check in self.spec.checks):
            yield "Checks with `change` apply to diff, and were not judged here."
