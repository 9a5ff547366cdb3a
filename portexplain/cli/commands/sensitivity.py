"""The `sensitivity` command."""

from typing import Annotated

from typer import Option

from portexplain import api
from portexplain.analysis.options import DEFAULT_STEP
from portexplain.cli import options as opt
from portexplain.cli.commands.policy import load_input
from portexplain.cli.destinations import Destinations, write_result
from portexplain.cli.progress import show_progress


def run_sensitivity(
    policy: opt.PolicyArgument,
    step: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help=f"Move each value down and up by this fraction; {DEFAULT_STEP} by default.",
        ),
    ] = None,
    parameter: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Vary only this, such as policy.constraints.cap.limit or backtest.value.",
        ),
    ] = None,
    values: Annotated[
        str | None,
        Option(metavar="A,B,...", help="Sweep --parameter over these values, as in 0.02,0.05,0.1."),
    ] = None,
    metric: opt.MetricOption = None,
    evaluate: opt.EvaluateOption = None,
    seed: opt.SeedOption = 0,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    plot: opt.PlotOption = None,
    all_rows: opt.AllRowsOption = False,
    title: opt.TitleOption = None,
    include_policy: opt.IncludePolicyOption = False,
    quiet: opt.QuietOption = False,
    jobs: opt.JobsOption = None,
    scheduler: opt.SchedulerOption = None,
    engine: opt.EngineOption = opt.Engine.auto,
    no_cache: opt.NoCacheOption = False,
    cache_dir: opt.CacheDirOption = None,
    no_python: opt.NoPythonOption = False,
) -> None:
    """What each limit and weight does to the result, or a sweep of one parameter."""
    destinations = Destinations(format, output, plot=plot, all_rows=all_rows)
    with show_progress(quiet) as reporter:
        result = api.sensitivity(
            load_input(policy, no_python, destinations),
            step=step,
            parameter=parameter,
            values=values,
            metrics=metric or (),
            seed=seed,
            evaluate=evaluate,
            title=title,
            include_policy=include_policy,
            reporter=reporter,
            **opt.to_execution_keywords(engine, jobs, scheduler, no_cache, cache_dir),
        )
    write_result(result, destinations)
