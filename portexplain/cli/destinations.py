"""Writes a result to its destinations, and exits with the result's exit code."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from portexplain.cli.input_protection import check_not_inputs, list_policy_inputs
from portexplain.cli.interrupts import mark_result_ready
from portexplain.cli.options import Format
from portexplain.cli.output import check_writable, print_message, write_atomically, write_text
from portexplain.errors import INTERRUPTED_EXIT_CODE, InputError

if TYPE_CHECKING:
    from portexplain.config.models import Spec
    from portexplain.results.result import Result
    from portexplain.results.shares import SharesResult

PLOT_FORMATS = ("png", "svg")
_FORMAT_BY_SUFFIX = {
    ".json": Format.json,
    ".csv": Format.csv,
    ".md": Format.markdown,
    ".html": Format.html,
}


@dataclass(frozen=True)
class Destinations:
    """The output paths and format. Construction validates them, so construct before the run."""

    format: Format | None
    output: Path | None = None
    junit: Path | None = None
    plot: Path | None = None
    all_rows: bool = False
    table: str | None = None
    # The files that their Python reads are known only after the run.
    python_policies: list[Spec] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.plot is not None and self.plot_format not in PLOT_FORMATS:
            raise InputError(f"--plot {self.plot}: the file's name must end in .png or .svg.")
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise InputError("--output, --junit and --plot each need a file of their own.")
        if self.table is not None and self.resolved_format != Format.csv:
            raise InputError(
                f"--table writes CSV, but the format is {self.resolved_format.value}. "
                "Use --format csv."
            )
        check_writable(*self.paths)

    def check_not_overwriting_policy(self, spec: Spec) -> None:
        """Raise InputError if a destination is the policy file, its data or its Python code."""
        if self.paths:
            check_not_inputs(self.paths, list_policy_inputs(spec))
            self.python_policies.extend([spec] if spec.runs_python else [])

    def check_not_overwriting_inputs(self, *inputs: Path) -> None:
        check_not_inputs(self.paths, inputs)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.output, self.junit, self.plot) if path is not None]

    @property
    def resolved_format(self) -> Format:
        """`format` if given, else what the suffix of `output` or else `table` implies."""
        suffix = self.output.suffix.lower() if self.output else ""
        default = Format.table if self.table is None else Format.csv
        return self.format or _FORMAT_BY_SUFFIX.get(suffix, default)

    @property
    def is_terminal_table(self) -> bool:
        return self.output is None and self.resolved_format == Format.table

    @property
    def plot_format(self) -> str:
        return self.plot.suffix.lower().removeprefix(".") if self.plot else ""


def write_result(result: Result, destinations: Destinations) -> NoReturn:
    mark_result_ready()
    from portexplain.results.shares import SharesResult

    for spec in destinations.python_policies:
        check_not_inputs(destinations.paths, list_policy_inputs(spec))
    _write_main(result, destinations)
    if destinations.resolved_format == Format.csv:  # the one format without findings
        for warning in result.coalition_warnings:
            print_message(f"Warning: {warning}")
    if isinstance(result, SharesResult):
        _write_junit(result, destinations)
        if not destinations.is_terminal_table:
            _print_unmet_checks(result)
    _write_plot(result, destinations)
    if not destinations.is_terminal_table and result.exit_code == INTERRUPTED_EXIT_CODE:
        print_message("Interrupted: the output holds the result so far.")
    raise typer.Exit(result.exit_code)


def _write_main(result: Result, destinations: Destinations) -> None:
    from portexplain.report.output import render

    is_terminal = destinations.is_terminal_table
    text = render(
        result,
        destinations.resolved_format.value,
        terminal=is_terminal,
        all_rows=destinations.all_rows,
        table=destinations.table,
    )
    write_text(text, destinations.output, sys.stdout.encoding if is_terminal else "utf-8")


def _write_junit(result: SharesResult, destinations: Destinations) -> None:
    if destinations.junit:
        from portexplain.report.junit import render_junit

        write_text(render_junit(result), destinations.junit)


def _write_plot(result: Result, destinations: Destinations) -> None:
    if destinations.plot:
        from portexplain.report.plot import render_plot

        write_atomically(destinations.plot, render_plot(result, destinations.plot_format))


def _print_unmet_checks(result: SharesResult) -> None:
    """Print failed and inconclusive checks to stderr, so that a CI log shows them."""
    from portexplain.report.checks import describe_outcome

    for outcome in result.checks:
        if outcome.status != "passed":
            print_message(f"Check {outcome.status}: {describe_outcome(outcome)}")
