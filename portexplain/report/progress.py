"""A stage's counts and time left, and the bar that shows them in a terminal or a notebook."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from functools import wraps
from typing import TYPE_CHECKING

from portexplain.formatting import format_count
from portexplain.games.execution import ProgressReporter
from portexplain.progress import SamplingProgress

if TYPE_CHECKING:
    from rich.console import RenderableType

NOTEBOOK_COLUMNS = 100
NOTEBOOK_REFRESH_SECONDS = 0.5
MIN_BAR_WIDTH, MAX_BAR_WIDTH = 4, 20
# No time left is given from a shorter measurement of the rate.
MIN_MEASURED_SECONDS = 1.0
# The rate is measured over the last half of the stage, or this long if that is longer, so that
# forecasts and compilation at the start stop counting.
MIN_WINDOW_SECONDS = 10.0
SAMPLE_INTERVAL_SECONDS = 0.25


@dataclass
class StageProgress:
    """Counts are in backtests. Work is in backtests of the whole policy. None is unknown."""

    description: str
    total: float | None = None
    done: float = 0.0
    work: float = 0.0
    total_work: float | None = None
    # The part of `work` that came from the cache, which says nothing about the rate.
    cached_work: float = 0.0
    work_per_backtest: float = 1.0
    precision: float | None = None
    target_precision: float | None = None
    start_time: float = field(default_factory=lambda: time.monotonic())
    # (time, computed work), from the first progress on.
    _samples: deque[tuple[float, float]] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self.total_work = self.total

    def advance(self, backtests: float, cached: bool = False) -> None:
        self.done += backtests
        self.work += backtests * self.work_per_backtest
        if cached:
            self.cached_work += backtests * self.work_per_backtest
        self._record_sample()

    def set_counts(self, done: float, total: float | None) -> None:
        self.done = self.work = done
        self.total = self.total_work = total
        self._record_sample()

    def set_sampling(self, progress: SamplingProgress) -> None:
        self.done, self.total = progress.evaluations, progress.expected_evaluations
        self.work, self.total_work = progress.work, progress.expected_work
        self.work_per_backtest = progress.work_per_evaluation
        self.precision, self.target_precision = progress.precision, progress.target_precision
        self._record_sample()

    def estimate_seconds_left(self) -> float | None:
        """Extrapolate the recent rate of work to the work that is left."""
        if self.total_work is None or self.total_work <= self.work or not self._samples:
            return None
        first_time, first_work = self._samples[0]
        seconds, work = time.monotonic() - first_time, self.work - self.cached_work - first_work
        if seconds < MIN_MEASURED_SECONDS or work <= 0:
            return None
        seconds_left = (self.total_work - self.work) * seconds / work
        # Progress has stalled for longer than the prediction, as during an estimator's final fit.
        is_overdue = time.monotonic() - self._samples[-1][0] > seconds_left + MIN_MEASURED_SECONDS
        return None if is_overdue else seconds_left

    def format_status(self) -> str:
        """For example `900 of 4,000, precision 4.2% (target 2%), about 0:01:10 left`."""
        parts = []
        if self.total is not None and self.done <= self.total + 1e-6:
            # A stage of few backtests advances period by period.
            counts = f"{int(self.done + 1e-6):,} of {self.total:,.0f}"
            parts.append(f"{self.done / self.total:.0%}" if 0 < self.total <= 2 else counts)
        elif self.done >= 1:
            parts.append(format_count(round(self.done), "backtest"))
        if self.precision is not None:
            target = f" (target {self.target_precision * 100:g}%)" if self.target_precision else ""
            parts.append(f"precision {self.precision:.1%}{target}")
        if (seconds_left := self.estimate_seconds_left()) is not None:
            parts.append(f"about {timedelta(seconds=max(round(seconds_left), 1))} left")
        else:
            elapsed = timedelta(seconds=int(time.monotonic() - self.start_time))
            parts.append(f"{elapsed} elapsed")
        return ", ".join(parts)

    def _record_sample(self) -> None:
        now, samples, work = time.monotonic(), self._samples, self.work - self.cached_work
        if work > 1e-9 and (not samples or now - samples[-1][0] >= SAMPLE_INTERVAL_SECONDS):
            samples.append((now, work))
            window = max(MIN_WINDOW_SECONDS, (now - self.start_time) / 2)
            while len(samples) > 2 and now - samples[1][0] >= window:
                samples.popleft()


class ProgressMonitor(ProgressReporter):
    """Keeps the state that a display reads."""

    def __init__(self) -> None:
        self.current = StageProgress("Starting")

    def start_stage(self, description: str, total: float | None = None) -> None:
        self.current = StageProgress(description, total)

    def advance(self, backtests: float) -> None:
        self.current.advance(backtests)

    def advance_cached(self, backtests: float) -> None:
        self.current.advance(backtests, cached=True)

    def set_counts(self, done: float, total: float | None) -> None:
        self.current.set_counts(done, total)

    def report_sampling(self, progress: SamplingProgress) -> None:
        self.current.set_sampling(progress)


def with_progress_bar[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Give an API function a `reporter` that draws a bar, in a notebook or on a terminal.

    The function's own `reporter`, or `progress=False`, turns the bar off.
    """

    @wraps(function)
    def call_with_bar(*arguments: P.args, **keywords: P.kwargs) -> R:
        display: AbstractContextManager[object] = nullcontext()
        # A terminal has one cursor, so calls on other threads draw nothing.
        is_main_thread = threading.current_thread() is threading.main_thread()
        if keywords.get("progress", True) and keywords.get("reporter") is None and is_main_thread:
            keywords["reporter"] = monitor = ProgressMonitor()
            if _is_notebook():
                display = _show_notebook_bar(monitor)
            elif sys.stderr is not None and sys.stderr.isatty():
                display = show_terminal_bar(monitor)
        with display:
            return function(*arguments, **keywords)

    return call_with_bar


def show_terminal_bar(monitor: ProgressMonitor) -> AbstractContextManager[object]:
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    return Live(
        get_renderable=lambda: _render_stage(monitor.current, console.width),
        console=console,
        transient=True,
        redirect_stdout=False,
    )


@contextmanager
def repeat_in_background(
    action: Callable[[], None], first_delay: float, interval: float
) -> Iterator[None]:
    """Call `action` from a timer thread while the context is open. Times are in seconds."""
    finished = threading.Event()

    def repeat_until_finished() -> None:
        timeout = first_delay
        while not finished.wait(timeout):
            action()
            timeout = interval

    thread = threading.Thread(target=repeat_until_finished, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _is_notebook() -> bool:
    """Whether this is an IPython kernel, as in Jupyter, VS Code and Colab."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None


@contextmanager
def _show_notebook_bar(monitor: ProgressMonitor) -> Iterator[None]:
    """Update one output of the cell, and then empty it. Rich's `Live` would need ipywidgets."""
    from IPython.display import display

    empty_output = {"text/plain": ""}
    handle = display(empty_output, raw=True, display_id=True)

    def update_bar() -> None:
        handle.update(_render_stage(monitor.current, NOTEBOOK_COLUMNS))

    try:
        with repeat_in_background(update_bar, NOTEBOOK_REFRESH_SECONDS, NOTEBOOK_REFRESH_SECONDS):
            yield
    finally:
        handle.update(empty_output, raw=True)


def _render_stage(stage: StageProgress, column_count: int) -> RenderableType:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    description, status = Text(stage.description), Text(stage.format_status())
    width = min(MAX_BAR_WIDTH, column_count - description.cell_len - status.cell_len - 2)
    if width < MIN_BAR_WIDTH:
        return Text.assemble(description, ": ", status)
    row = Table.grid(padding=(0, 1))
    row.add_row(description, ProgressBar(stage.total_work, stage.work, width), status)
    return row
