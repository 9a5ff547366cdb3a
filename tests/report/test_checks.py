from xml.etree import ElementTree

import pytest

from portexplain.report.junit import render_junit
from portexplain.report.output import render
from tests.report import examples
from tests.report.examples import build_check


def build_attribution_with_checks(*checks):
    return examples.build_attribution().model_copy(update={"checks": checks})


def test_junit_maps_each_status_to_its_own_element():
    result = examples.build_diff()
    result = result.model_copy(update={"checks": (*result.checks, build_check("passed", 0.9))})
    suite = ElementTree.fromstring(render_junit(result)).find("testsuite")
    assert [case[0].tag for case in suite] == ["failure", "error", "system-out", "skipped"]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("4111")
    assert len({case.get("name") for case in suite}) == 4
    message = suite.find("testcase/failure").get("message")
    assert message == "Sharpe: whole change is +0.400 ±0.010 and must be at least 0.5."


def test_failing_value_is_not_rounded_to_its_threshold():
    assert "0.49999 " in render(build_attribution_with_checks(build_check("failed", 0.49999)))


def test_wildcard_check_lists_failures_and_the_pass_with_least_slack():
    passes = [build_check("passed", 0.6 + k, f"S{k}", "player") for k in range(300)]
    text = render(
        build_attribution_with_checks(*passes, build_check("failed", 0.1, "BAD", "player")),
        "markdown",
    )
    rows = [line for line in text.splitlines() if "share of" in line and "at least" in line]
    assert len(rows) == 2
    assert "BAD" in rows[0] and "S0, the closest of 300" in rows[1]
    assert "1 failed, 300 passed" in text


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_loosened_checks_precede_the_findings_and_tables(format):
    text = render(examples.build_diff(), format)
    assert text.index("Removed: sharpe at least 1") < text.index("Findings") < text.index("Shares")


def test_markdown_for_500_failing_stocks_fits_in_a_github_comment():
    stocks = examples.generate_tickers(500)
    checks = tuple(build_check("failed", 0.1, stock, "player") for stock in stocks)
    text = render(
        examples.build_attribution(stocks).model_copy(update={"checks": checks}), "markdown"
    )
    assert len(text) < 65_536
    assert "500 failed" in text
