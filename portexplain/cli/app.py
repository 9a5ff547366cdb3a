"""The entry point: registers the commands and maps errors to exit codes."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from portexplain.cli import interrupts
from portexplain.cli.commands import diff, policy, sensitivity, utilities
from portexplain.cli.lazy_matplotlib import defer_matplotlib_import
from portexplain.cli.output import log_to_stderr, print_message, reopen_closed_streams, write_text
from portexplain.errors import INTERRUPTED_EXIT_CODE, PortexplainError, RunError
from portexplain.flags import use_command_line_spelling
from portexplain.version import __version__

COMMANDS: dict[str, Callable[..., None]] = {
    "attribute": policy.run_attribute,
    "backtest": policy.run_backtest,
    "benchmark": policy.run_benchmark,
    "cache": utilities.run_cache,
    "diff": diff.run_diff,
    "diff-runs": diff.run_diff_runs,
    "explain-trade": policy.run_explain_trade,
    "init": utilities.run_init,
    "schema": utilities.run_schema,
    "select": policy.run_select,
    "sensitivity": sensitivity.run_sensitivity,
    "validate": utilities.run_validate,
}
HELP_FLAGS = ["-h", "--help"]
EXIT_CODES_HELP = (
    "Exit codes: 0 done, 1 a check failed, 2 bad input, 3 a check's limit lies inside the "
    "interval, 4 the run failed, 130 or 143 interrupted by SIGINT or SIGTERM."
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        write_text(f"portexplain {__version__}")
        raise typer.Exit


def _handle_root_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Explain a portfolio policy's backtest: the Shapley share of each stock, constraint and
    loss term in its Sharpe ratio, return and drawdown."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_handle_root_options,
        epilog=EXIT_CODES_HELP,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": HELP_FLAGS},
    )
    for name, command in COMMANDS.items():
        app.command(name)(command)
    data_app = typer.Typer(help="Work with a policy's market data.", no_args_is_help=True)
    data_app.command("export")(utilities.run_export)
    app.add_typer(data_app, name="data")
    return app


def _clear_flag_metavars(command: Any) -> None:
    """Newer versions of Typer would print `<bool>` beside a flag, as if it took a value."""
    for parameter in command.get_params(typer.Context(command, help_option_names=HELP_FLAGS)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _clear_flag_metavars(subcommand)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code. After a signal that is never 0."""
    with interrupts.handle_signals():
        try:
            code = _run_command(arguments)
        except KeyboardInterrupt:
            code = INTERRUPTED_EXIT_CODE
        if code == INTERRUPTED_EXIT_CODE and not interrupts.has_result():
            print_message("Interrupted before there was a result to print. No check was evaluated.")
        return interrupts.get_signal_exit_code() or code


def _run_command(arguments: Sequence[str]) -> int:
    try:
        with log_to_stderr(), use_command_line_spelling():
            command = typer.main.get_command(build_app())
            _clear_flag_metavars(command)
            command.main(list(arguments), prog_name="portexplain")
    except SystemExit as exit_request:
        # Rich and Typer exit with 1 on a broken pipe, which a build would read as a failed check.
        if isinstance(exit_request.__context__, BrokenPipeError):
            return 0 if set(HELP_FLAGS) & set(arguments) else RunError.exit_code
        return int(exit_request.code or 0)
    except Exception as error:
        if os.environ.get("PORTEXPLAIN_TRACEBACK"):
            raise
        # An extension module that is interrupted while it loads raises another exception.
        if interrupts.get_signal_exit_code() and not isinstance(error, PortexplainError):
            return INTERRUPTED_EXIT_CODE
        print_message(f"Error: {_describe_error(error)}")
        # Python's own code for a crash is 1, which a build would read as a failed check.
        return error.exit_code if isinstance(error, PortexplainError) else RunError.exit_code
    return 0


def _describe_error(error: Exception) -> str:
    if isinstance(error, PortexplainError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer stocks, a shorter window or a lower --budget."
    return (
        f"Unexpected {type(error).__name__}: {error}\n"
        "Set PORTEXPLAIN_TRACEBACK=1 to see where it happened."
    )


def main() -> None:
    reopen_closed_streams()
    # The numerical libraries allocate many long-lived objects. At the default threshold, cycle
    # collection during their import and at exit takes a fifth of a short run.
    gc.set_threshold(200_000)
    defer_matplotlib_import()
    code = run(sys.argv[1:])
    interrupts.exit_if_task_is_running(code)
    gc.freeze()
    sys.exit(code)
