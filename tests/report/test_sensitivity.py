"""The reports of `sensitivity`, with markup and long text in the names of terms."""

import pytest

from portexplain.report.output import render
from portexplain.results.result import Window
from portexplain.results.sensitivity import MetricChange, ParameterSweep, Sensitivity, Variant
from portexplain.results.values import MetricValue
from tests.report.examples import MARKUP_NAMES
from tests.report.test_browser import CHROMIUM, LONG_NAMES, get_faults, inspect_page

SHARPE = MetricValue(name="sharpe", label="Sharpe", percent=False, value=1.0)


def build_variant(value, change):
    if change is None:
        return Variant(value=value, status="infeasible", reason="<b>cap</b> cannot be met")
    bounds = {"low": change - 0.2, "high": change + 0.2, "is_significant": abs(change) > 0.3}
    score = MetricChange(value=SHARPE.value + change, change=change, **bounds)
    return Variant(value=value, metrics={"sharpe": score})


def build_result(step, sweeps):
    window = Window(start="2021-01-04", end="2021-06-30", periods=120)
    settings = {"title": "policy.yaml", "engine": "kernel", "metrics": (SHARPE,)}
    return Sensitivity(window=window, step=step, parameters=tuple(sweeps), **settings)


def build_tornado():
    sweeps = (
        ParameterSweep(
            path=f"policy.constraints.{name}.limit",
            value=1,
            variants=(build_variant(0.9, index / 20), build_variant(1.1, index % 3 or None)),
        )
        for index, name in enumerate([*MARKUP_NAMES, *LONG_NAMES])
    )
    return build_result(0.1, sweeps)


def build_capacity():
    changes = {1e4: None, 1e6: 0.1, 1e8: -0.2, 1e11: -1}
    variants = tuple(build_variant(*item) for item in changes.items())
    return build_result(None, [ParameterSweep(path="backtest.value", value=1e7, variants=variants)])


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
@pytest.mark.parametrize(
    "build", [build_tornado, pytest.param(build_capacity, marks=pytest.mark.slow)]
)
def test_the_report_opens_with_no_request_error_or_overlap(build, tmp_path):
    findings = inspect_page(render(build(), "html"), tmp_path)
    assert findings["chartCount"] == 1 and get_faults(findings) == {}


@pytest.mark.parametrize("name", ["html", "markdown"])
def test_a_reason_stays_text(name):
    text = render(build_capacity(), name)
    assert "cannot be met" in text and "<b>cap" not in text


def test_the_terminal_marks_only_significant_changes():
    lines = render(build_capacity(), "table").splitlines()
    rows = {line.split()[0]: "*" in line for line in lines if line[:1].isdigit() and "," in line}
    assert (rows["100,000,000"], rows["100,000,000,000"]) == (False, True)
