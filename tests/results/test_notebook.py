"""What every result offers in a notebook: frames, a figure, HTML and a short `repr`."""

import io
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

import portexplain
from portexplain.results.recorded_runs import RunsDiff
from portexplain.results.values import Range
from tests.report import examples
from tests.report.examples import MARKUP_NAMES
from tests.support import write_policy


def build_runs_diff(names):
    inputs = [
        {"name": n, "changed_rows": 1, "total": {"value": 1}, "values": [1], "half_widths": [0]}
        for n in names
    ]
    return RunsDiff(
        old="old.csv",
        new="new.csv",
        key="account",
        outcome="risk",
        method="closed-form",
        keys=["a"],
        actual=[len(names)],
        modelled=[len(names)],
        inputs=inputs,
    )


with_each_result_type = pytest.mark.parametrize("build", [*examples.BUILDERS, build_runs_diff])


@with_each_result_type
def test_repr_is_one_short_line(build):
    result = build(examples.generate_tickers(200))
    assert str(result) == repr(result)
    assert re.fullmatch(rf"{type(result).__name__}\(title=.{{20,200}}\)", repr(result))


@with_each_result_type
def test_every_named_table_is_a_frame(build):
    result = build(["AAA", "BBB"])
    frames = [result.to_frame(table=name) for name in result.table_names]
    assert {table.name for table in result.iter_tables()} <= set(result.table_names)
    assert not any(frame.empty for frame in frames)
    pd.testing.assert_frame_equal(frames[0], result.to_frame())


def test_check_table_has_the_bounds_of_a_test():
    check = examples.build_check("failed")
    tested = check.model_copy(update={"confidence": 0.9, "bootstrap": Range(low=0.1, high=0.3)})
    result = examples.build_attribution().model_copy(update={"checks": (check, tested)})
    frame = result.to_frame("checks")[["confidence", "bootstrap_low", "bootstrap_high"]]
    assert frame.iloc[0].isna().all() and frame.iloc[1].tolist() == [0.9, 0.1, 0.3]


def test_unknown_table_error_lists_the_names():
    with pytest.raises(portexplain.InputError, match=r"Did you mean `weights`\?.* holdings, "):
        examples.build_backtest().to_frame("weight")


def test_dated_frames_have_a_datetime_index_and_the_results_values():
    backtest, attribution = examples.build_backtest(["date", "B"]), examples.build_attribution()
    for frame, column, dates, values in [
        (backtest.to_frame(), "return", backtest.dates, backtest.returns),
        (backtest.to_frame("weights"), "date", backtest.dates, backtest.weights["date"]),
        (backtest.to_frame("curves"), "full", backtest.curves.dates, backtest.curves.full),
        (
            attribution.to_frame("periods"),
            "cap",
            attribution.over_time.dates,
            attribution.over_time.shares["cap"],
        ),
    ]:
        expected = pd.Series(values, pd.DatetimeIndex(dates, name="date"), name=column)
        pd.testing.assert_series_equal(frame[column], expected)


@with_each_result_type
def test_plot_returns_a_figure_that_can_be_saved(build):
    figure = build([r"$\nosuchcommand$", "BBB"]).plot()
    assert isinstance(figure, Figure) and figure.axes
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    assert buffer.getvalue().startswith(b"\x89PNG")


def test_selection_plot_has_a_bar_for_each_step_and_window():
    result = examples.build_selection()
    expected = [step.choice["sharpe"] for step in result.steps]
    expected += [step.later["sharpe"] for step in result.steps]
    assert [bar.get_width() for bar in result.plot().axes[1].patches] == expected


@with_each_result_type
def test_html_escapes_names_and_scopes_its_styles(build):
    html = build(["idle", *MARKUP_NAMES])._repr_html_()
    assert "&lt;script&gt;" in html and not re.search("<(script|img|body)", html)
    (css,) = re.findall(r"<style>(.*?)</style>", html, re.S)
    assert re.sub(r"\{[^{}]*\}", "", css).count("{") == 1
    assert css.strip().startswith("div.portexplain-result {") and "&amp;" not in css


@pytest.mark.parametrize(
    ("is_terminal", "keywords", "is_shown"),
    [(True, {}, True), (True, {"progress": False}, False), (False, {}, False)],
)
def test_progress_bar_is_drawn_only_on_a_terminal(
    tmp_path, monkeypatch, is_terminal, keywords, is_shown
):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    portexplain.backtest(write_policy(tmp_path), **keywords)
    assert ("Forecasts and backtest" in stream.getvalue()) == is_shown
