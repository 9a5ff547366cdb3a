"""The commands that analyse one policy: attribute, backtest, explain-trade, select, benchmark."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import portexplain
from portexplain import api
from portexplain.analysis.options import SelectOptions
from portexplain.cli import options as opt
from portexplain.cli.destinations import Destinations, write_result
from portexplain.cli.progress import show_progress

if TYPE_CHECKING:
    from portexplain.config import Spec


def run_attribute(
    policy: opt.PolicyArgument,
    players: opt.PlayersOption = opt.Players.all,
    metric: opt.MetricOption = None,
    evaluate: opt.EvaluateOption = None,
    estimator: opt.EstimatorOption = "auto",
    budget: opt.BudgetOption = None,
    precision: opt.PrecisionOption = None,
    seed: opt.SeedOption = 0,
    interactions: Annotated[
        bool,
        Option(
            "--interactions",
            help="The strongest pairs: substitutes and complements.",
            rich_help_panel=opt.ANALYSIS_PANEL,
        ),
    ] = False,
    flow: Annotated[
        bool,
        Option(
            "--flow",
            help="Each term's share of the return, by stock, cash and costs.",
            rich_help_panel=opt.ANALYSIS_PANEL,
        ),
    ] = False,
    over_time: Annotated[
        bool,
        Option(
            "--over-time",
            help="Each share of the return, by period.",
            rich_help_panel=opt.ANALYSIS_PANEL,
        ),
    ] = False,
    bootstrap: Annotated[
        bool,
        Option(
            "--bootstrap",
            help="How far each share moves when the periods are resampled.",
            rich_help_panel=opt.ANALYSIS_PANEL,
        ),
    ] = False,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    junit: opt.JunitOption = None,
    plot: opt.PlotOption = None,
    table: opt.TableOption = None,
    all_rows: opt.AllRowsOption = False,
    title: opt.TitleOption = None,
    include_policy: opt.IncludePolicyOption = False,
    quiet: opt.QuietOption = False,
    jobs: opt.JobsOption = None,
    scheduler: opt.SchedulerOption = None,
    engine: opt.EngineOption = opt.Engine.auto,
    verify: opt.VerifyOption = 0,
    no_cache: opt.NoCacheOption = False,
    cache_dir: opt.CacheDirOption = None,
    no_python: opt.NoPythonOption = False,
) -> None:
    """Each stock's and each term's share of the policy's result."""
    destinations = Destinations(format, output, junit, plot, all_rows, table)
    is_html = destinations.resolved_format == opt.Format.html
    with show_progress(quiet) as reporter:
        result = api.attribute(
            load_input(policy, no_python, destinations),
            players=players.value,
            metrics=metric or (),
            estimator=estimator,
            budget=budget,
            precision=precision,
            seed=seed,
            interactions=interactions or is_html,
            flow=flow,
            over_time=over_time or is_html,
            bootstrap=bootstrap,
            evaluate=evaluate,
            verify=verify,
            title=title,
            include_policy=include_policy,
            reporter=reporter,
            **opt.to_execution_keywords(engine, jobs, scheduler, no_cache, cache_dir),
        )
    write_result(result, destinations)


def run_backtest(
    policy: opt.PolicyArgument,
    without: Annotated[
        list[str] | None,
        Option("--without", metavar="NAME", help="Make this stock or term absent. Repeatable."),
    ] = None,
    metric: opt.MetricOption = None,
    evaluate: opt.EvaluateOption = None,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    table: opt.TableOption = None,
    all_rows: opt.AllRowsOption = False,
    title: opt.TitleOption = None,
    include_policy: opt.IncludePolicyOption = False,
    quiet: opt.QuietOption = False,
    jobs: opt.JobsOption = None,
    scheduler: opt.SchedulerOption = None,
    engine: opt.EngineOption = opt.Engine.auto,
    verify: opt.VerifyOption = 0,
    no_cache: opt.NoCacheOption = False,
    cache_dir: opt.CacheDirOption = None,
    no_python: opt.NoPythonOption = False,
) -> None:
    """One coalition in detail: metrics, holdings and binding constraints."""
    destinations = Destinations(format, output, all_rows=all_rows, table=table)
    with show_progress(quiet) as reporter:
        result = api.backtest(
            load_input(policy, no_python, destinations),
            without=without or (),
            evaluate=evaluate,
            metrics=metric or (),
            verify=verify > 0,
            title=title,
            include_policy=include_policy,
            reporter=reporter,
            **opt.to_execution_keywords(engine, jobs, scheduler, no_cache, cache_dir),
        )
    write_result(result, destinations)


def run_explain_trade(
    policy: opt.PolicyArgument,
    date: Annotated[str, Option("--date", metavar="DATE", help="The rebalancing date to explain.")],
    stock: Annotated[
        list[str] | None,
        Option("--stock", metavar="NAME", help="Explain this stock, not all of them. Repeatable."),
    ] = None,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    table: opt.TableOption = None,
    all_rows: opt.AllRowsOption = False,
    title: opt.TitleOption = None,
    include_policy: opt.IncludePolicyOption = False,
    quiet: opt.QuietOption = False,
    jobs: opt.JobsOption = None,
    engine: opt.EngineOption = opt.Engine.auto,
    no_cache: opt.NoCacheOption = False,
    cache_dir: opt.CacheDirOption = None,
    no_python: opt.NoPythonOption = False,
) -> None:
    """Why the policy traded as it did on one date, and what each constraint cost."""
    destinations = Destinations(format, output, all_rows=all_rows, table=table)
    with show_progress(quiet) as reporter:
        result = api.explain_trade(
            load_input(policy, no_python, destinations),
            date=date,
            stocks=stock or (),
            title=title,
            include_policy=include_policy,
            reporter=reporter,
            **opt.to_execution_keywords(engine, jobs, None, no_cache, cache_dir),
        )
    write_result(result, destinations)


def run_select(
    policy: opt.PolicyArgument,
    holdout: Annotated[
        float,
        Option(metavar="FRACTION", help="The last part of the window, kept out of the choice."),
    ] = SelectOptions.holdout,
    max_drops: Annotated[
        int, Option(metavar="N", help="Drop at most N players.")
    ] = SelectOptions.max_drops,
    players: opt.PlayersOption = opt.Players.all,
    metric: opt.MetricOption = None,
    estimator: opt.EstimatorOption = "auto",
    budget: opt.BudgetOption = None,
    precision: opt.PrecisionOption = None,
    seed: opt.SeedOption = 0,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    title: opt.TitleOption = None,
    include_policy: opt.IncludePolicyOption = False,
    quiet: opt.QuietOption = False,
    jobs: opt.JobsOption = None,
    scheduler: opt.SchedulerOption = None,
    engine: opt.EngineOption = opt.Engine.auto,
    verify: opt.VerifyOption = 0,
    no_cache: opt.NoCacheOption = False,
    cache_dir: opt.CacheDirOption = None,
    no_python: opt.NoPythonOption = False,
) -> None:
    """Which players to drop, by the first metric, and whether that helped on a later window."""
    destinations = Destinations(format, output)
    with show_progress(quiet) as reporter:
        result = api.select(
            load_input(policy, no_python, destinations),
            holdout=holdout,
            max_drops=max_drops,
            players=players.value,
            metrics=metric or (),
            estimator=estimator,
            budget=budget,
            precision=precision,
            seed=seed,
            verify=verify,
            title=title,
            include_policy=include_policy,
            reporter=reporter,
            **opt.to_execution_keywords(engine, jobs, scheduler, no_cache, cache_dir),
        )
    write_result(result, destinations)


def run_benchmark(
    policy: opt.PolicyArgument,
    metric: opt.MetricOption = None,
    estimator: Annotated[
        list[str] | None,
        Option(
            "--estimator",
            metavar="NAME",
            help="Score this estimator, not all of them. Repeatable.",
            rich_help_panel=opt.SAMPLING_PANEL,
        ),
    ] = None,
    budget: Annotated[
        int | None,
        Option(
            "--budget",
            metavar="N",
            min=2,
            help="Score at N distinct coalitions, and at a half, a quarter and an eighth of that; "
            "400 by default.",
            rich_help_panel=opt.SAMPLING_PANEL,
        ),
    ] = None,
    seed: opt.SeedOption = 0,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    plot: opt.PlotOption = None,
    title: opt.TitleOption = None,
    include_policy: opt.IncludePolicyOption = False,
    quiet: opt.QuietOption = False,
    jobs: opt.JobsOption = None,
    scheduler: opt.SchedulerOption = None,
    engine: opt.EngineOption = opt.Engine.auto,
    verify: opt.VerifyOption = 0,
    no_cache: opt.NoCacheOption = False,
    cache_dir: opt.CacheDirOption = None,
    no_python: opt.NoPythonOption = False,
) -> None:
    """Score the estimators against exact values, on games of ten of the policy's stocks."""
    destinations = Destinations(format, output, plot=plot)
    with show_progress(quiet) as reporter:
        result = api.benchmark(
            load_input(policy, no_python, destinations),
            estimators=estimator or (),
            metrics=metric or (),
            budget=budget,
            seed=seed,
            verify=verify,
            title=title,
            include_policy=include_policy,
            reporter=reporter,
            **opt.to_execution_keywords(engine, jobs, scheduler, no_cache, cache_dir),
        )
    write_result(result, destinations)


def load_input(path: Path, no_python: bool, destinations: Destinations) -> Spec:
    spec = portexplain.load_spec(path, allow_python=not no_python)
    destinations.check_not_overwriting_policy(spec)
    return spec
