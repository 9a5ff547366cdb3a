import csv
import io
import json
import math
import re
import subprocess
import sys

import pytest

from portexplain.errors import InputError
from portexplain.report.output import render
from portexplain.report.plot import render_plot
from portexplain.results.attribution import OverTime
from portexplain.results.shares import Curves
from portexplain.results.values import Share
from tests.report import examples

FORMATS = ["table", "json", "csv", "markdown", "html"]


def build_constant_result(value):
    """Return an attribution in which every share and metric equals `value`."""
    result = examples.build_attribution()
    shares = dict.fromkeys(result.players[0].shares, Share.from_exact_value(value))
    level = {"baseline": value, "full": value}
    return result.model_copy(
        update={
            "players": tuple(p.model_copy(update={"shares": shares}) for p in result.players),
            "metrics": tuple(metric.model_copy(update=level) for metric in result.metrics),
            "curves": Curves(dates=examples.DATES[:2], full=(1, 1)),
        }
    )


def test_json_output_parses_to_the_results_dict():
    for result in (examples.build_attribution(), examples.build_diff(), examples.build_backtest()):
        assert json.loads(render(result, "json")) == result.to_dict()


@pytest.mark.parametrize("value", [0.0, -1e-15, math.nan])
def test_zero_or_undefined_share_has_no_bar_and_no_nan(value):
    result = build_constant_result(value)
    row = next(line for line in render(result).splitlines() if line.startswith("AAA"))
    assert row.split()[2] == ("n/a" if math.isnan(value) else "0.00")
    assert "█" not in row
    for format in ("json", "csv", "html"):
        assert not re.search(r"\bnan\b", render(result, format), re.IGNORECASE)


def test_diff_without_edits_prints_a_notice_and_keeps_its_csv_header():
    result = examples.build_diff(paths=()).model_copy(update={"share_moves": None})
    for format in ("table", "markdown", "html"):
        assert "No edits" in render(result, format)
    assert render(result, "csv").startswith("name,kind,sharpe,sharpe_low,sharpe_high,return,")
    assert b"New policy" in render_plot(result, "svg")


def test_csv_has_columns_for_periods_flows_bootstrap_pairs_and_groups():
    result = examples.build_attribution(grouped=True)
    shares = {player.name: (index, -0.5) for index, player in enumerate(result.players)}
    over_time = OverTime(dates=("2022-01-03", "2022-01-04"), shares=shares)
    result = result.model_copy(update={"over_time": over_time})
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(render(result, "csv")))}
    periods = {key: value for key, value in rows["CCC"].items() if key.startswith("return_on_")}
    assert periods == {"return_on_2022-01-03": "2.0", "return_on_2022-01-04": "-0.5"}
    assert (rows["cap"]["return_from_cash"], rows["cap"]["return_from_costs"]) == (
        "0.001",
        "-0.002",
    )
    assert float(rows["AAA"]["sharpe_bootstrap_high"]) == result.players[0].bootstrap["sharpe"].high
    assert float(rows["cap"]["return_via_BBB"]) == result.flows[0].stocks["BBB"]
    assert float(rows["BBB"]["sharpe_with_AAA"]) == result.interactions[0].shares["sharpe"].value
    assert (rows["AAA"]["group"], rows["CCC"]["group"]) == ("tech", "")


def test_html_report_contains_every_chart_and_the_provenance():
    page = render(examples.build_attribution(), "html")
    charts = (
        "Shares of Sharpe",
        "Shares of Drawdown",
        "Importance",
        "Share of Sharpe against weight",
    )
    charts += ("Interactions in Sharpe", "Shares over time", "Cumulative return", "Drawdown curve")
    for title in charts:
        assert f'aria-label="{title}"' in page
    for expected in (
        "  prices: prices.csv\n",
        "ab" * 32,
        "--seed 0 --budget 4000",
        "portexplain 0.1.0",
    ):
        assert expected in page


def test_unknown_format_raises_an_error_that_lists_the_formats():
    with pytest.raises(InputError, match="markdown"):
        render(examples.build_attribution(), "md")


def test_rendering_a_cached_result_as_text_imports_no_numerical_library():
    script = f"""
import sys
from portexplain.report.output import render
from portexplain.results.attribution import Attribution
result = Attribution.model_validate_json(sys.stdin.read())
[render(result, format) for format in {FORMATS} if format != "html"]
print(sorted({{"numpy", "pandas", "matplotlib"}} & set(sys.modules)))
"""
    serialized = examples.build_attribution().model_dump_json()
    process = subprocess.run(
        [sys.executable, "-c", script], input=serialized, capture_output=True, text=True
    )
    assert process.stdout == "[]\n", process.stderr
