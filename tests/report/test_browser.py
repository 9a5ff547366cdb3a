"""The HTML report in headless Chromium, where that is installed."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import portexplain
from portexplain.report.output import render
from tests.report import examples
from tests.report.chart_examples import build_benchmark, build_benchmarked_policy, mark_substitutes
from tests.support import SHARED, needs_shared

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PROBE = Path(__file__).with_name("probe.js").read_text(encoding="utf-8")
LONG_NAMES = [f"WMW {k} Mutual Worldwide Management Holdings 株式会社 plc" for k in range(9)]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


def inspect_page(page, directory, width=1280):
    path = directory / "report.html"
    path.write_text(page.replace("<head>", f"<head><script>{PROBE}</script>", 1), encoding="utf-8")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        CHROMIUM,
        *["--no-sandbox"] * is_root,
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={directory / 'profile'}",
        f"--window-size={width},800",
        "--virtual-time-budget=2000",
        "--enable-logging=stderr",
        "--dump-dom",
        path.as_uri(),
    ]
    process = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    )
    findings = json.loads(html.unescape(re.search("<title>(.*?)</title>", process.stdout)[1]))
    findings["console"] = [line for line in process.stderr.splitlines() if ":CONSOLE" in line]
    return findings


def get_faults(findings):
    kinds = ("errors", "console", "requests", "overlaps", "cropped", "scrollingTables")
    return {kind: findings[kind] for kind in kinds if findings[kind]}


def check_report(result, directory):
    findings = inspect_page(render(result, "html"), directory)
    assert findings["labelCount"] >= 10 * findings["chartCount"] > 0
    assert get_faults(findings) == {}
    return findings


@pytest.mark.parametrize(
    "build",
    [
        lambda: mark_substitutes(
            examples.build_attribution(examples.generate_tickers(78)), examples.generate_tickers(60)
        ),
        lambda: examples.build_attribution(examples.generate_tickers(498)),
        lambda: examples.build_attribution(
            [*examples.MARKUP_NAMES, *LONG_NAMES], examples.MANY_METRICS
        ),
        examples.build_diff,
        examples.build_backtest,
        build_benchmark,
    ],
    ids=["80 players", "500 players", "long names", "diff", "backtest", "benchmark"],
)
def test_the_report_opens_with_no_request_error_or_overlap(build, tmp_path):
    check_report(build(), tmp_path)


@pytest.mark.parametrize(
    "build",
    [
        lambda: portexplain.attribute(build_benchmarked_policy(), over_time=True, bootstrap=True),
        lambda: portexplain.backtest(
            build_benchmarked_policy(LONG_NAMES, 1400, end="2026-05-01", rebalance="monthly")
        ),
    ],
    ids=["5 stocks", "long names over five years"],
)
def test_the_overview_fits_the_first_screen(build, tmp_path):
    assert 400 < check_report(build(), tmp_path)["overviewBottom"] <= 800


def test_only_tables_scroll_sideways_on_a_narrow_screen(tmp_path):
    page = render(portexplain.attribute(build_benchmarked_policy()), "html")
    findings = inspect_page(page, tmp_path, width=500)  # Chromium's minimum
    assert findings["scrollingTables"] and not findings["cropped"] and not findings["overlaps"]


@pytest.mark.slow
@needs_shared
def test_the_report_of_an_index_tracker(tmp_path):
    path = SHARED / "cases" / "large" / "index_tracker.yaml"
    result = portexplain.attribute(path, budget=1500, over_time=True)
    assert check_report(result, tmp_path)["overviewBottom"] <= 800


def test_the_probe_detects_a_request_and_a_script_error(tmp_path):
    faulty_markup = '<img src="missing.png"><script>undefinedFunction()</script>'
    page = render(examples.build_backtest(), "html").replace("</body>", faulty_markup + "</body>")
    assert set(get_faults(inspect_page(page, tmp_path))) == {"errors", "console", "requests"}


def test_the_probe_detects_overlapping_and_cropped_chart_labels(tmp_path):
    page = render(examples.build_backtest(), "html")
    legend_label = re.search(r"<text [^>]*>Policy</text>", page)[0]
    overlapping = legend_label.replace("Policy", "Copy")
    cropped = re.sub(r' x="[^"]*"', ' x="-9"', legend_label.replace("Policy", "Outside"))
    page = page.replace(legend_label, legend_label + overlapping + cropped, 1)
    faults = get_faults(inspect_page(page, tmp_path))
    assert faults == {"overlaps": [["Copy", "Policy"]], "cropped": ["Outside"]}


def test_a_click_expands_and_sorts_by_number_and_keeps_members_under_their_group(tmp_path):
    result = examples.build_attribution(examples.generate_tickers(40), grouped=True)
    findings = inspect_page(render(result, "html"), tmp_path)
    names = [player.name for player in result.players]

    def get_expected_order(sign):
        def sort_names(subset):
            return sorted(
                subset, key=lambda name: sign * result.player(name).shares["drawdown"].value
            )

        return ["tech", *sort_names(names[:2]), *sort_names(names[2:-2])]

    assert (findings["descending"], findings["ascending"]) == (
        get_expected_order(-1),
        get_expected_order(1),
    )
