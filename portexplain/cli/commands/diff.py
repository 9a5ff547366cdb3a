"""The commands that explain a change: diff and diff-runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from portexplain import api
from portexplain.cli import options as opt
from portexplain.cli.destinations import Destinations, write_result
from portexplain.cli.output import print_message
from portexplain.cli.progress import show_progress


def run_diff(
    old: Annotated[
        Path, Argument(metavar="OLD", help="The earlier policy file; with --base, the policy.")
    ],
    new: Annotated[Path | None, Argument(metavar="[NEW]", help="The later policy file.")] = None,
    base: Annotated[
        str | None,
        Option(
            "--base", metavar="GITREF", help="Take OLD and its files from the merge base of GITREF."
        ),
    ] = None,
    accept_check_changes: Annotated[
        bool, Option("--accept-check-changes", help="Apply only NEW's checks, not OLD's as well.")
    ] = False,
    split: Annotated[
        bool, Option("--split", help="Make each changed argument, and each stock, its own edit.")
    ] = False,
    metric: opt.MetricOption = None,
    evaluate: opt.EvaluateOption = None,
    estimator: opt.EstimatorOption = "auto",
    budget: opt.BudgetOption = None,
    precision: opt.PrecisionOption = None,
    seed: opt.SeedOption = 0,
    shares: Annotated[
        bool,
        Option(
            "--shares",
            help="How each stock's and term's share moved.",
            rich_help_panel=opt.ANALYSIS_PANEL,
        ),
    ] = False,
    players: Annotated[
        opt.Players,
        Option(
            "--players", help="The kind of player in --shares.", rich_help_panel=opt.ANALYSIS_PANEL
        ),
    ] = opt.Players.all,
    windows: Annotated[
        int | None,
        Option(
            "--windows",
            metavar="N",
            min=2,
            help="Repeat the comparison on N consecutive parts of the window.",
            rich_help_panel=opt.ANALYSIS_PANEL,
        ),
    ] = None,
    interactions: Annotated[
        bool,
        Option(
            "--interactions",
            help="The strongest pairs of edits.",
            rich_help_panel=opt.ANALYSIS_PANEL,
        ),
    ] = False,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    junit: opt.JunitOption = None,
    plot: opt.PlotOption = None,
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
    """Each edit's share of the change between two versions of a policy."""
    destinations = Destinations(format, output, junit, plot, all_rows)
    is_html = destinations.resolved_format == opt.Format.html
    with (
        show_progress(quiet) as reporter,
        api.open_versions(old, new, base, allow_python=not no_python) as versions,
    ):
        for spec in versions.specs:
            destinations.check_not_overwriting_policy(spec)
        result = api.diff(
            versions,
            accept_check_changes=accept_check_changes,
            split=split,
            shares=shares,
            players=players.value,
            windows=windows,
            evaluate=evaluate,
            interactions=interactions or is_html,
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
    if not destinations.is_terminal_table:
        for warning in result.list_warnings():
            print_message(f"Warning: {warning}")
        for check in result.loosened:
            change = f"loosened to {check.new}" if check.new else "removed"
            print_message(f"Warning: the check {check.old} is {change}.")
    write_result(result, destinations)


FILES_PANEL = "Reading the files"


class Method(StrEnum):
    closed_form = "closed-form"
    monte_carlo = "monte-carlo"


def run_diff_runs(
    old: Annotated[Path, Argument(metavar="OLD", help="The earlier run, a row per portfolio.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The later run, with the same columns.")],
    key: Annotated[str, Option("--key", metavar="COLUMN", help="Matches the files' rows.")],
    outcome: Annotated[str, Option("--outcome", metavar="COLUMN", help="The result to explain.")],
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="COLUMN", help="Use this column, not all others. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option("--ignore", metavar="COLUMN", help="Leave this column out. Repeatable."),
    ] = None,
    method: Annotated[
        Method,
        Option(
            "--method",
            help="monte-carlo is the SAGE paper's Algorithm 1, on the same model.",
            rich_help_panel=opt.SAMPLING_PANEL,
        ),
    ] = Method.closed_form,
    samples: Annotated[
        int | None,
        Option(
            "--samples",
            metavar="N",
            help="Random permutations per row for monte-carlo; 32 by default.",
            rich_help_panel=opt.SAMPLING_PANEL,
        ),
    ] = None,
    seed: opt.SeedOption = 0,
    decimal: Annotated[
        str | None,
        Option(
            "--decimal",
            metavar="MARK",
            help="'.' or ',', if in doubt.",
            rich_help_panel=FILES_PANEL,
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        Option("--encoding", metavar="NAME", help="If not UTF-8.", rich_help_panel=FILES_PANEL),
    ] = None,
    sheet: Annotated[
        str | None,
        Option("--sheet", metavar="NAME", help="Of Excel workbooks.", rich_help_panel=FILES_PANEL),
    ] = None,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    all_rows: Annotated[
        bool, Option("--all-rows", help="List up to 1,000 rows.", rich_help_panel=opt.OUTPUT_PANEL)
    ] = False,
    title: opt.TitleOption = None,
    quiet: opt.QuietOption = False,
) -> None:
    """Explain the change between two sets of recorded runs, with no backtest."""
    destinations = Destinations(format, output, all_rows=all_rows)
    destinations.check_not_overwriting_inputs(old, new)
    with show_progress(quiet) as reporter:
        reporter.start_stage("Fitting the model")
        result = api.diff_runs(
            old,
            new,
            key,
            outcome,
            inputs=inputs or (),
            ignore=ignore or (),
            method=method.value,
            samples=samples,
            seed=seed,
            decimal=decimal,
            encoding=encoding,
            sheet=sheet,
            title=title,
        )
    write_result(result, destinations)
