"""Each option that several commands share, declared once."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from portexplain.api import ExecutionKeywords


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    html = "html"


class Players(StrEnum):
    all = "all"
    stocks = "stocks"
    terms = "terms"


class Engine(StrEnum):
    auto = "auto"
    cvxportfolio = "cvxportfolio"


SAMPLING_PANEL = "Estimation"
ANALYSIS_PANEL = "Further analysis"
OUTPUT_PANEL = "Output"
EXECUTION_PANEL = "Execution"
PolicyArgument = Annotated[Path, Argument(metavar="POLICY", help="The policy file (YAML).")]
PlayersOption = Annotated[
    Players, Option("--players", help="The kind of player; the other kind is always present.")
]
MetricOption = Annotated[
    list[str] | None,
    Option("--metric", metavar="NAME", help="Use this metric, not the file's. Repeatable."),
]
EstimatorOption = Annotated[
    str,
    Option(
        "--estimator",
        metavar="NAME",
        help="auto, exact, kernel-paired, owen-halved, sage, ...",
        rich_help_panel=SAMPLING_PANEL,
    ),
]
BudgetOption = Annotated[
    int | None,
    Option(
        "--budget",
        metavar="N",
        min=2,
        help="Estimate the shares from at most N distinct backtests.",
        rich_help_panel=SAMPLING_PANEL,
    ),
]
EvaluateOption = Annotated[
    str | None,
    Option(
        "--evaluate",
        metavar="START:END",
        help="Backtest the whole window, but measure only these dates. Either may be omitted.",
    ),
]
PrecisionOption = Annotated[
    float | None,
    Option(
        "--precision",
        metavar="P",
        help="Stop once each 95% half-width is within P of the largest share; "
        "0.02 unless there is a --budget.",
        rich_help_panel=SAMPLING_PANEL,
    ),
]
SeedOption = Annotated[
    int,
    Option(
        "--seed", metavar="N", min=0, help="Seed of the sampling.", rich_help_panel=SAMPLING_PANEL
    ),
]
FormatOption = Annotated[
    Format | None,
    Option(
        "--format",
        metavar="NAME",
        help=f"{', '.join(Format)}. By default table, or what the --output file's name suggests.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]
OutputOption = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FILE", help="Write to this file.", rich_help_panel=OUTPUT_PANEL
    ),
]
JunitOption = Annotated[
    Path | None,
    Option(
        "--junit",
        metavar="FILE",
        help="Save the checks as JUnit XML.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]
PlotOption = Annotated[
    Path | None,
    Option(
        "--plot", metavar="FILE", help="Save a chart as PNG or SVG.", rich_help_panel=OUTPUT_PANEL
    ),
]
TitleOption = Annotated[
    str | None,
    Option("--title", metavar="TEXT", help="Name the report.", rich_help_panel=OUTPUT_PANEL),
]
IncludePolicyOption = Annotated[
    bool,
    Option(
        "--include-policy",
        help="Add the policy file's text to the report.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]
AllRowsOption = Annotated[
    bool,
    Option("--all-rows", help="Print every table, row and column.", rich_help_panel=OUTPUT_PANEL),
]
TableOption = Annotated[
    str | None,
    Option(
        "--table",
        metavar="NAME",
        help="Write this table as CSV, such as contributions or drawdowns.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]
QuietOption = Annotated[
    bool, Option("--quiet", "-q", help="No progress or notes.", rich_help_panel=OUTPUT_PANEL)
]
JobsOption = Annotated[
    int | None,
    Option(
        "--jobs",
        metavar="N",
        min=1,
        help="Cores to use; all by default.",
        rich_help_panel=EXECUTION_PANEL,
    ),
]
SchedulerOption = Annotated[
    str | None,
    Option(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on this Dask cluster.",
        rich_help_panel=EXECUTION_PANEL,
    ),
]
EngineOption = Annotated[
    Engine, Option("--engine", help="The backtest engine.", rich_help_panel=EXECUTION_PANEL)
]
VerifyOption = Annotated[
    int,
    Option(
        "--verify",
        metavar="N",
        min=0,
        help="Replay N coalitions on cvxportfolio's simulator; fail on a mismatch.",
        rich_help_panel=EXECUTION_PANEL,
    ),
]
NoCacheOption = Annotated[
    bool,
    Option("--no-cache", help="Neither read nor write the cache.", rich_help_panel=EXECUTION_PANEL),
]
CacheDirOption = Annotated[
    Path | None,
    Option(
        "--cache-dir",
        metavar="DIR",
        help="Keep the cache here, not in $PORTEXPLAIN_CACHE_DIR or the user's cache directory.",
        rich_help_panel=EXECUTION_PANEL,
    ),
]
NoPythonOption = Annotated[
    bool,
    Option(
        "--no-python",
        help="Refuse a policy that runs Python, or reads data outside its repository.",
        rich_help_panel=EXECUTION_PANEL,
    ),
]


def to_execution_keywords(
    engine: Engine, jobs: int | None, scheduler: str | None, no_cache: bool, cache_dir: Path | None
) -> ExecutionKeywords:
    return {
        "engine": engine.value,
        "jobs": jobs,
        "scheduler": scheduler,
        "cache": not no_cache,
        "cache_dir": cache_dir,
    }
