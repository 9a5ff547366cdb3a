"""The functions that return a result, one for each analysis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from portexplain.analysis.options import (
    AttributeOptions,
    BenchmarkOptions,
    DiffOptions,
    SamplingOptions,
    SelectOptions,
    SensitivityOptions,
    join_values,
    to_name_tuple,
)
from portexplain.api.arguments import (
    Policy,
    PolicyFile,
    PolicyKeywords,
    convert_arguments,
    open_versions,
    resolve_policy,
    resolve_spec,
)
from portexplain.date_range import DateRange, DateRangeLike
from portexplain.games.execution import ProgressReporter
from portexplain.report.progress import with_progress_bar

if TYPE_CHECKING:
    import datetime

    from cvxportfolio import MarketSimulator

    from portexplain.analysis.diff.revisions import PolicyVersions
    from portexplain.games.policy import PolicyGame
    from portexplain.results.attribution import Attribution
    from portexplain.results.backtest import Backtest
    from portexplain.results.diff import Diff
    from portexplain.results.estimator_benchmark import EstimatorBenchmark
    from portexplain.results.recorded_runs import Method, RunsDiff
    from portexplain.results.selection import Selection
    from portexplain.results.sensitivity import Sensitivity
    from portexplain.results.trade import TradeExplanation


@with_progress_bar
def attribute(
    policy: Policy,
    simulator: MarketSimulator | None = None,
    *,
    players: str = "all",
    metrics: Sequence[str] = (),
    estimator: str = "auto",
    budget: int | None = None,
    precision: float | None = None,
    seed: int = 0,
    interactions: bool = False,
    flow: bool = False,
    over_time: bool = False,
    bootstrap: bool = False,
    evaluate: DateRangeLike | None = None,
    verify: int = 0,
    title: str | None = None,
    include_policy: bool = False,
    reporter: ProgressReporter | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> Attribution:
    """Return each stock's and each term's Shapley share of the policy's backtest metrics.

    Args:
        policy: A cvxportfolio policy, a file's path, a dict, a `Spec` or a `BacktestProblem`.
        simulator: The simulator of a cvxportfolio policy. See `PolicyKeywords`.
        players: "all", "stocks" or "terms". The other kind is always present.
        metrics: Metric names; the policy's own by default.
        estimator: An estimator's name.
        budget: The maximum number of distinct backtests behind the shares.
        precision: The target 95% half-width, as a fraction of each metric's largest share.
        seed: The seed of the sampling.
        interactions: Also estimate the strongest pairwise interactions.
        flow: Also split each term's share of the return by stock, cash and costs.
        over_time: Also split each share of the return by period.
        bootstrap: Also give each share's range over block resamples of the periods.
        evaluate: "START:END" or a pair of dates, either of which may be omitted. The backtests run
            over the whole window, and the metrics cover only these valuations.
        verify: The number of coalitions to replay on cvxportfolio's simulator.
        title: Names the report, in place of the policy file's name.
        include_policy: Add the policy file's text to `provenance`, which always holds its hash.
        reporter: Receives progress reports.
    """
    from portexplain.analysis.attribute.cached import attribute_policy
    from portexplain.analysis.provenance import apply_report_options

    (policy,), execution = convert_arguments([policy], simulator, keywords)
    options = AttributeOptions(
        players,
        to_name_tuple(metrics),
        interactions,
        flow,
        over_time,
        bootstrap,
        DateRange.parse(evaluate),
    )
    sampling = SamplingOptions(estimator, budget, precision, seed)
    source = resolve_policy(policy)
    result = attribute_policy(source, options, sampling, execution, verify, reporter)
    return apply_report_options(result, [source], title, include_policy)


def load_game(
    policy: Policy,
    simulator: MarketSimulator | None = None,
    *,
    players: str = "all",
    metrics: Sequence[str] = (),
    evaluate: DateRangeLike | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> PolicyGame:
    """Return the payoff function: bool (coalitions, players) -> float (coalitions, metrics)."""
    from portexplain.analysis.policy_source import to_problem
    from portexplain.games.policy import PolicyGame

    (policy,), execution = convert_arguments([policy], simulator, keywords)
    problem = to_problem(resolve_policy(policy)).with_evaluation(DateRange.parse(evaluate))
    return PolicyGame.from_problem(problem, execution, players, to_name_tuple(metrics))


@with_progress_bar
def backtest(
    policy: Policy,
    simulator: MarketSimulator | None = None,
    *,
    without: Sequence[str] = (),
    metrics: Sequence[str] = (),
    evaluate: DateRangeLike | None = None,
    verify: bool = False,
    title: str | None = None,
    include_policy: bool = False,
    reporter: ProgressReporter | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> Backtest:
    """Return the metrics, holdings and binding frequencies of one backtest.

    Args:
        without: The stocks and terms to make absent. They need not be players.
        metrics: Metric names; all by default.
        evaluate: The dates that the results cover, as in `attribute`.
        verify: Replay the backtest on cvxportfolio's simulator.
    """
    from portexplain.analysis.backtest import backtest_policy
    from portexplain.analysis.provenance import apply_report_options

    (policy,), execution = convert_arguments([policy], simulator, keywords)
    source = resolve_policy(policy)
    result = backtest_policy(
        source,
        to_name_tuple(without),
        to_name_tuple(metrics),
        execution,
        verify,
        reporter,
        DateRange.parse(evaluate),
    )
    return apply_report_options(result, [source], title, include_policy)


@with_progress_bar
def explain_trade(
    policy: Policy,
    simulator: MarketSimulator | None = None,
    *,
    date: datetime.date | str,
    stocks: Sequence[str] = (),
    title: str | None = None,
    include_policy: bool = False,
    reporter: ProgressReporter | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> TradeExplanation:
    """Return one date's gradients by term, entry forecasts and constraint multipliers.

    Args:
        date: A rebalancing date. The backtest runs up to it.
        stocks: The stocks to explain, each with a sentence. By default all, without sentences.
    """
    from portexplain.analysis.explain_trade.compute import explain_date
    from portexplain.analysis.provenance import apply_report_options

    (policy,), execution = convert_arguments([policy], simulator, keywords)
    source = resolve_policy(policy)
    result = explain_date(source, date, to_name_tuple(stocks), execution, reporter)
    return apply_report_options(result, [source], title, include_policy)


@with_progress_bar
def select(
    policy: PolicyFile,
    simulator: MarketSimulator | None = None,
    *,
    holdout: float = SelectOptions.holdout,
    max_drops: int = SelectOptions.max_drops,
    players: str = "all",
    metrics: Sequence[str] = (),
    estimator: str = "auto",
    budget: int | None = None,
    precision: float | None = None,
    seed: int = 0,
    verify: int = 0,
    title: str | None = None,
    include_policy: bool = False,
    reporter: ProgressReporter | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> Selection:
    """Drop harmful players by backward elimination on the first metric, and test out of sample.

    The other parameters are those of `attribute`; `budget` applies to each round.

    Args:
        holdout: The final fraction of the window, which the elimination does not see.
        max_drops: The maximum number of players to drop.
    """
    from portexplain.analysis.provenance import apply_report_options
    from portexplain.analysis.select import select_players

    (policy,), execution = convert_arguments([policy], simulator, keywords)
    options = SelectOptions(players, to_name_tuple(metrics), holdout, max_drops)
    sampling = SamplingOptions(estimator, budget, precision, seed)
    source = resolve_spec(policy)
    result = select_players(source, options, sampling, execution, verify, reporter)
    return apply_report_options(result, [source], title, include_policy)


@with_progress_bar
def sensitivity(
    policy: PolicyFile,
    simulator: MarketSimulator | None = None,
    *,
    step: float | None = None,
    parameter: str | None = None,
    values: Iterable[float | str] | None = None,
    metrics: Sequence[str] = (),
    seed: int = 0,
    evaluate: DateRangeLike | None = None,
    title: str | None = None,
    include_policy: bool = False,
    reporter: ProgressReporter | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> Sensitivity:
    """Return the change in the metrics when each limit and weight moves, or a sweep of one.

    Args:
        step: The fraction by which each value moves down and up; 0.1 by default.
        parameter: The only path to vary, such as "policy.constraints.cap.limit".
        values: The values to give `parameter`, in place of `step`. A duration is text, as "90d".
        metrics: Metric names; the policy's own by default. The first ranks the parameters.
        seed: The seed of the paired resamples.
        evaluate: The dates that the results cover, as in `attribute`.
    """
    from portexplain.analysis.provenance import apply_report_options
    from portexplain.analysis.sensitivity.compute import compute_sensitivity

    options = SensitivityOptions(
        step,
        parameter,
        join_values(values),
        to_name_tuple(metrics),
        seed,
        DateRange.parse(evaluate),
    )
    (policy,), execution = convert_arguments([policy], simulator, keywords)
    spec = resolve_spec(policy)
    result = compute_sensitivity(spec, options, execution, reporter)
    return apply_report_options(result, [spec], title, include_policy)


@with_progress_bar
def benchmark(
    policy: Policy,
    simulator: MarketSimulator | None = None,
    *,
    estimators: Sequence[str] = (),
    metrics: Sequence[str] = (),
    budget: int | None = None,
    seed: int = 0,
    verify: int = 0,
    title: str | None = None,
    include_policy: bool = False,
    reporter: ProgressReporter | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> EstimatorBenchmark:
    """Score estimators against exact values, on games of ten of the policy's stocks.

    Args:
        estimators: Estimator names; all by default.
        budget: The largest budget to score, 400 by default. Its 1/2, 1/4 and 1/8 are scored too.
    """
    from portexplain.analysis.estimator_benchmark.compute import benchmark_estimators
    from portexplain.analysis.provenance import apply_report_options

    (policy,), execution = convert_arguments([policy], simulator, keywords)
    options = BenchmarkOptions(to_name_tuple(estimators), to_name_tuple(metrics), budget, seed)
    source = resolve_policy(policy)
    result = benchmark_estimators(
        source, options, execution, verify, reporter or ProgressReporter()
    )
    return apply_report_options(result, [source], title, include_policy)


@with_progress_bar
def diff(
    old: PolicyFile | PolicyVersions,
    new: PolicyFile | None = None,
    simulator: MarketSimulator | None = None,
    *,
    base: str | None = None,
    accept_check_changes: bool = False,
    split: bool = False,
    shares: bool = False,
    players: str = "all",
    windows: int | None = None,
    evaluate: DateRangeLike | None = None,
    interactions: bool = False,
    metrics: Sequence[str] = (),
    estimator: str = "auto",
    budget: int | None = None,
    precision: float | None = None,
    seed: int = 0,
    verify: int = 0,
    title: str | None = None,
    include_policy: bool = False,
    reporter: ProgressReporter | None = None,
    **keywords: Unpack[PolicyKeywords],
) -> Diff:
    """Return each edit's share of the change: `diff(old, new)` or `diff(policy, base="main")`.

    The other parameters are those of `attribute`.

    Args:
        base: A git revision. `old` and its files are read from its merge base with HEAD.
        accept_check_changes: Apply only the new policy's checks, not the old one's as well.
        split: Make each changed argument, and each added or removed stock, its own player.
        shares: Also report how the share of each of `players` moved.
        windows: Also repeat the comparison on this many consecutive sub-windows.
    """
    from portexplain.analysis.diff.gate import diff_policies
    from portexplain.analysis.provenance import apply_report_options

    (old, new), execution = convert_arguments([old, new], simulator, keywords)
    options = DiffOptions(
        to_name_tuple(metrics),
        split,
        shares,
        players,
        windows,
        interactions,
        accept_check_changes,
        DateRange.parse(evaluate),
    )
    sampling = SamplingOptions(estimator, budget, precision, seed)
    with open_versions(old, new, base) as versions:
        result = diff_policies(versions, options, sampling, execution, verify, reporter)
    return apply_report_options(result, versions.specs, title, include_policy)


def diff_runs(
    old: str | Path,
    new: str | Path,
    key: str,
    outcome: str,
    *,
    inputs: Sequence[str] = (),
    ignore: Sequence[str] = (),
    method: Method = "closed-form",
    samples: int | None = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    title: str | None = None,
) -> RunsDiff:
    """Return each input's share of the change in `outcome` between two recorded runs.

    Args:
        old, new: Files with one row per portfolio.
        key: The column that matches their rows.
        inputs: The explanatory columns; by default all the others.
        ignore: Columns to exclude, such as other outcomes.
        method: "monte-carlo" is Algorithm 1 of the SAGE paper, on the same fitted model.
        samples: For "monte-carlo", the number of random permutations per row.
        decimal, encoding, sheet: Reader options, for files whose content leaves them ambiguous.
        title: Names the report.
    """
    from portexplain.analysis.diff_runs.compute import attribute_runs, resolve_samples
    from portexplain.analysis.diff_runs.files import make_file_ref, match_runs
    from portexplain.analysis.provenance import shorten_paths

    samples = resolve_samples(method, samples)
    old_file, new_file = (make_file_ref(Path(p), decimal, encoding, sheet) for p in (old, new))
    runs = match_runs(
        old_file, new_file, key, outcome, to_name_tuple(inputs), to_name_tuple(ignore)
    )
    old_name, new_name = shorten_paths([str(old), str(new)])
    result = attribute_runs(runs, old_name, new_name, samples, seed)
    return result.with_title(title) if title else result
