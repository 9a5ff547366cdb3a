"""The HTML page of `attribute` and `backtest`: its overview, its order and its charts' data."""

import html
import re

import pytest

import portexplain
from portexplain.report import overview
from portexplain.report.charts import bars, lines, performance, scatter
from portexplain.report.document import Cell, DisplayRow
from portexplain.report.output import render
from portexplain.report.page import split_collapsible_runs
from portexplain.report.plot import render_plot
from portexplain.results.attribution import OverTime
from portexplain.results.values import Share
from tests.report import examples
from tests.report.chart_examples import build_benchmarked_policy, mark_substitutes
from tests.report.test_charts import get_canonicalizer, get_row_names, get_svg_texts


@pytest.fixture(scope="module")
def attribution():
    return portexplain.attribute(build_benchmarked_policy())


@pytest.fixture(scope="module")
def page(attribution):
    return render(attribution, "html")


def build_with_large_substitutes(held_count, substitute_count):
    """Every substitute has a larger share than any other player."""
    names = examples.generate_tickers(held_count + substitute_count)
    result = mark_substitutes(examples.build_attribution(names), names[held_count:])
    large_shares = {metric.name: Share(value=5.0) for metric in result.metrics}
    players = [
        player.model_copy(update={"shares": large_shares}) if player.is_substitute else player
        for player in result.players
    ]
    return result.model_copy(update={"players": tuple(players)})


def test_the_overview_has_the_benchmark_the_drawdown_dates_and_the_noise(attribution, page):
    text = html.unescape(page.partition("<body>")[2].partition("<h2>")[0])
    total = attribution.curves.benchmark[-1] - 1
    worst = attribution.drawdowns[0]
    assert f"Benchmark {total:.2%}" in text
    assert "Policy against benchmark" in text and "Main drivers of Sharpe" in text
    assert f"{worst.peak} to {worst.trough}" in text
    assert attribution.select_sentences("noise")[0] in text
    assert "Shapley" not in text


def test_sections_are_in_order_with_the_method_last(page):
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Findings",
        "What drove the result",
        "Constraints and objective terms",
        "Drawdowns",
        "Returns",
        "Brinson attribution",
        "Factor attribution",
        "What the limits cost",
        "Method",
        "About this run",
        "To reproduce it",
    ]


def test_each_finding_is_displayed_once(attribution, page):
    text = html.unescape(page)
    assert {text.count(sentence) for sentence in attribution.sentences} == {1}


def test_the_value_chart_has_the_benchmark_and_shades_the_worst_drawdown(attribution):
    curves, worst = attribution.curves, attribution.drawdowns[0]
    (axes,) = lines.plot_equity(curves, episodes=attribution.drawdowns).axes
    _, benchmark = (line for line in axes.lines if line.get_url())
    assert list(benchmark.get_ydata() + 1) == pytest.approx(curves.benchmark)
    (span,) = axes.patches
    positions = dict(zip(curves.dates, benchmark.get_xdata(), strict=True))
    assert span.get_x() == positions[worst.peak]
    assert span.get_x() + span.get_width() == positions[worst.trough]


def test_the_bars_of_each_waterfall_end_at_its_total(attribution):
    metric = attribution.metrics[0]
    rows = performance.build_metric_rows(attribution, metric)
    for figure, total in (
        (performance.plot_contributions(rows, metric), metric.full),
        (performance.plot_episode(attribution.drawdowns[0]), attribution.metric("drawdown").full),
        (performance.plot_brinson(attribution.brinson), attribution.curves.full[-1] - 1),
        (performance.plot_factors(attribution.factors), attribution.metric("return").full),
    ):
        *_, last_step, total_bar = figure.axes[0].patches
        assert last_step.get_x() + last_step.get_width() == pytest.approx(total)
        assert (total_bar.get_x(), total_bar.get_width()) == pytest.approx((0, total))


def test_calendar_bars_are_the_returns_of_the_policy_and_the_benchmark(attribution):
    periods = attribution.calendar_returns
    (axes,) = performance.plot_calendar_returns(periods).axes
    expected = [each.policy for each in periods] + [each.benchmark for each in periods]
    assert [bar.get_height() for bar in axes.patches] == expected
    assert [label.get_text() for label in axes.get_xticklabels()] == ["May\n2021", "Jun"]


def test_the_requested_metric_is_a_key_figure_beside_the_benchmarks():
    result = portexplain.backtest(build_benchmarked_policy(), metrics=["turnover"])
    figures = {figure.label: figure for figure in overview.build_key_figures(result)}
    assert len(figures) == overview.MAX_KEY_FIGURES
    assert figures["Turnover"].value == result.metrics[0].format_value(result.metrics[0].value)
    assert figures["Total return"].comparison.startswith("Benchmark")


def test_the_drivers_omit_substitutes_and_keep_a_small_loss():
    result = build_with_large_substitutes(held_count=20, substitute_count=5)
    players = [
        player.model_copy(update={"contributions": {"sharpe": index - 0.5}})
        if player.kind == "stock"
        else player
        for index, player in enumerate(result.players)
    ]
    table = overview.build_overview(result.model_copy(update={"players": players})).drivers
    names = [row.cells[0].text for row in table.rows]
    assert names[:6] == ["S019", "S018", "S017", "S016", "S015", "S000"]
    assert set(names[6:]) == set(examples.TERMS)


@pytest.mark.parametrize(
    ("held_count", "substitute_count", "named_held_count", "expected_labels"),
    [
        (9, 60, 9, ["60 substitutes"]),
        (30, 60, 10, ["60 substitutes"]),
        (2, 60, 2, ["S002 (substitute)", "S003 (substitute)", "58 more substitutes"]),
        (3, 1, 3, ["S003 (substitute)"]),
    ],
)
def test_substitutes_are_hatched_and_do_not_displace_held_stocks(
    held_count, substitute_count, named_held_count, expected_labels
):
    result = build_with_large_substitutes(held_count, substitute_count)
    (axes,) = bars.plot_waterfall(result, result.metrics[0]).axes
    rows = dict(zip(get_row_names(axes), axes.patches, strict=True))
    assert [name for name, bar in rows.items() if bar.get_hatch()] == expected_labels
    assert sum(rows[name].get_width() for name in expected_labels) == 5 * substitute_count
    named = rows.keys() & {player.name for player in result.players}
    assert len(named) == named_held_count + (held_count < 30) * len(examples.TERMS)


def test_every_other_chart_tells_substitutes_apart_without_colour():
    result = build_with_large_substitutes(held_count=2, substitute_count=2)
    (axes,) = bars.plot_importance(result).axes
    hatched = [bool(bar.get_hatch()) for bar in axes.containers[0]]
    assert hatched == ["substitute" in name for name in get_row_names(axes)] and any(hatched)
    hollow, filled = scatter.plot_stock_shares(result, result.metrics[0]).axes[0].collections[:2]
    assert (len(hollow.get_offsets()), len(hollow.get_facecolor())) == (2, 0)
    assert (len(filled.get_offsets()), len(filled.get_facecolor())) == (2, 2)
    page = render(result, "html")
    assert ">2 substitutes</text>" in page and "stroke-dasharray" in page
    assert re.search(r'<tr class="plain substitute"><th[^>]*>S002<', page)
    assert "S002 (substitute)" in get_svg_texts(render_plot(result, "svg"))
    assert set(re.findall(r"url\(#(.*?)\)", page)) <= set(re.findall(r' id="(.*?)"', page))


def test_a_sum_of_many_stocks_does_not_flatten_the_cumulative_shares():
    shares = dict.fromkeys(examples.generate_tickers(100), (1.0, 1.0))
    over_time = OverTime(dates=examples.DATES[:2], shares=shares)
    series = get_canonicalizer(lines.plot_cumulative_shares(over_time, examples.DATES[2]))
    assert list(series) == examples.generate_tickers(6)


@pytest.mark.parametrize(("row_count", "expected"), [(30, [30]), (100, [8, 84, 8])])
def test_a_long_table_collapses_only_its_middle(row_count, expected):
    rows = [DisplayRow([Cell(str(index))]) for index in range(row_count)]
    runs = list(split_collapsible_runs(rows, row_count))
    assert [len(run) for run, _ in runs] == expected
    assert [is_collapsed for _, is_collapsed in runs] == [False, True, False][: len(runs)]
    assert [row for run, _ in runs for row in run] == rows
