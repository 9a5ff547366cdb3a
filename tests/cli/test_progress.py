"""The status line, on a simulated clock, and the two displays."""

import io
import threading

import pytest

from portexplain.cli import progress
from portexplain.progress import SamplingProgress
from portexplain.report.progress import StageProgress


@pytest.fixture
def clock(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: seconds[0])
    return seconds


def test_time_left_excludes_startup(clock):
    stage = StageProgress("Backtesting", 400)
    for clock[0] in (100.0, 130.0):
        stage.advance(50)
    assert stage.format_status() == "100 of 400, about 0:03:00 left"


def test_time_left_excludes_cached_backtests(clock):
    stage = StageProgress("Backtesting", 1000)
    stage.advance(10)
    stage.advance(880, cached=True)
    clock[0] = 10.0
    stage.advance(10)
    assert stage.estimate_seconds_left() == pytest.approx(100)


def test_time_left_follows_work_not_count(clock):
    stage = StageProgress("Backtesting")
    stage.set_sampling(SamplingProgress(100, 1000, 50.0, 500.0, 0.25, 0.063, 0.02))
    clock[0] = 10.0
    stage.advance(200)
    assert stage.format_status() == "300 of 1,000, precision 6.3% (target 2%), about 0:01:20 left"


@pytest.mark.parametrize("total", [None, 100], ids=["unknown", "exceeded"])
def test_no_time_left_without_valid_total(clock, total):
    stage = StageProgress("Backtesting", total)
    for clock[0] in (10.0, 20.0):
        stage.advance(120)
    assert stage.format_status() == "240 backtests, 0:00:20 elapsed"


def test_no_time_left_once_prediction_is_overdue(clock):
    stage = StageProgress("Backtesting", 1000)
    for clock[0] in (1.0, 10.0):
        stage.advance(499)
    assert stage.estimate_seconds_left() < 1
    clock[0] = 15.0
    assert stage.format_status() == "998 of 1,000, 0:00:15 elapsed"


def test_log_reports_stage_without_progress(monkeypatch):
    lines, logged = [], threading.Event()

    def record_line(line):
        lines.append(line)
        if "Reading" in line:
            logged.set()

    monkeypatch.setattr(progress, "print_message", record_line)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_FIRST_LOG_LINE", 0.01)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOG_LINES", 0.01)
    with progress.show_progress(quiet=False) as reporter:
        reporter.start_stage("Reading the data")
        assert logged.wait(60)
    assert lines[-1].startswith("Reading the data: 0:")


def test_terminal_shows_precision_and_literal_names(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress.show_progress(quiet=False) as reporter:
        reporter.start_stage("Attributing [red].yaml")
        reporter.report_sampling(SamplingProgress(10, 40, 10.0, 40.0, precision=0.05))
    assert "Attributing [red].yaml" in terminal.getvalue()
    assert "10 of 40, precision 5.0%" in terminal.getvalue()
