"""The command line's progress on standard error: a bar, or lines in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from portexplain.cli.interrupts import InterruptibleExecutor
from portexplain.cli.output import disable_info_logging, print_message
from portexplain.games.execution import ProgressReporter
from portexplain.report.progress import ProgressMonitor, repeat_in_background, show_terminal_bar

SECONDS_BEFORE_FIRST_LOG_LINE = 10.0
SECONDS_BETWEEN_LOG_LINES = 30.0


class CommandMonitor(ProgressMonitor):
    """Also keeps backtests interruptible."""

    def __init__(self, executor: InterruptibleExecutor) -> None:
        super().__init__()
        self._executor = executor

    def advance(self, backtests: float) -> None:
        self._executor.raise_if_cancelled()
        super().advance(backtests)

    def run_native[T](self, task: Callable[[], T]) -> T:
        return self._executor.run(task)


@contextmanager
def show_progress(quiet: bool) -> Iterator[ProgressReporter]:
    """A bar on a terminal, a line now and then in a log, nothing under --quiet."""
    with closing(InterruptibleExecutor()) as executor:
        reporter = CommandMonitor(executor)
        display: AbstractContextManager[object] = nullcontext()
        if quiet:
            disable_info_logging()
        else:
            display = (
                show_terminal_bar(reporter) if sys.stderr.isatty() else _write_log_lines(reporter)
            )
        with display:
            yield reporter


def _write_log_lines(monitor: ProgressMonitor) -> AbstractContextManager[None]:
    """Write on a timer, so that a stage that reports no progress is logged too."""

    def write_line() -> None:
        stage = monitor.current
        print_message(f"{stage.description}: {stage.format_status()}")

    return repeat_in_background(
        write_line, SECONDS_BEFORE_FIRST_LOG_LINE, SECONDS_BETWEEN_LOG_LINES
    )
