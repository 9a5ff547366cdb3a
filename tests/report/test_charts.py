"""The data that each chart draws, and the properties of the exported SVG and PNG."""

import math
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from portexplain.report.charts import bars, convergence, heatmap, lines, scatter, style
from portexplain.report.charts.export import render_svg
from portexplain.report.charts.sections import render_chart_sections
from portexplain.report.plot import render_plot
from portexplain.results.attribution import OverTime
from portexplain.results.shares import Curves
from portexplain.results.values import Share
from tests.report import examples
from tests.report.chart_examples import BUDGETS, ESTIMATORS, build_benchmark

REPOSITORY_ROOT = Path(__file__).parents[2]

# matplotlib reports a missing glyph or a collapsed layout as a UserWarning.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def get_svg_texts(svg, tag="text"):
    return [element.text for element in ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")]


def get_row_names(axes):
    labels = axes.get_yticklabels() or [text for text in axes.texts if text.get_position()[0] == 0]
    return [label.get_text() for label in labels]


def get_canonicalizer(figure):
    """Return the y values of each line that has a tooltip, by its legend label."""
    (axes,) = figure.axes
    names = [text.get_text() for text in axes.get_legend().get_texts()]
    values = [list(line.get_ydata()) for line in axes.lines if line.get_url()]
    return dict(zip(names, values, strict=True))


def replace_shares(result, values):
    """Give the player at each index the share `values[index]` in every metric."""
    players = [
        player.model_copy(
            update={"shares": dict.fromkeys(player.shares, Share.from_exact_value(value))}
        )
        for player, value in zip(result.players, values, strict=True)
    ]
    return result.model_copy(update={"players": tuple(players)})


def test_waterfall_bars_accumulate_the_shares_from_the_baseline():
    result = examples.build_attribution(examples.generate_tickers(40))
    metric = result.metrics[0]
    (axes,) = bars.plot_waterfall(result, metric).axes
    baseline, *steps, total = axes.patches
    names = get_row_names(axes)
    assert (names[0], *names[-2:]) == ("Baseline", "31 others", "Policy")
    shares = [result.player(name).shares[metric.name] for name in names[1:-2]]
    values = [share.value for share in shares]
    assert values == sorted(values, reverse=metric.change > 0)
    assert [bar.get_width() for bar in steps[:-1]] == pytest.approx(values)
    ends = [bar.get_x() + bar.get_width() for bar in (baseline, *steps)]
    assert [bar.get_x() for bar in steps] == pytest.approx(ends[:-1])
    assert (ends[0], ends[-1]) == pytest.approx((metric.baseline, metric.full))
    assert (total.get_x(), total.get_width()) == pytest.approx((0, metric.full))
    intervals = np.array(axes.collections[-1].get_segments())[:, :, 0]
    expected = [
        (bar.get_x() + s.low, bar.get_x() + s.high)
        for bar, s in zip(steps[:-1], shares, strict=True)
    ]
    np.testing.assert_allclose(intervals, expected)


def test_share_color_follows_the_direction_of_the_metric():
    cost = examples.SHARPE.model_copy(update={"higher_is_better": False})
    assert style.get_share_color(examples.SHARPE, 1.0) == style.GOOD_COLOR
    assert style.get_share_color(cost, 1.0) == style.BAD_COLOR


def test_importance_is_the_fraction_of_the_absolute_shares():
    result = replace_shares(examples.build_attribution(), [1, -4, 0, 3, 2])
    (axes,) = bars.plot_importance(result).axes
    assert get_row_names(axes) == ["BBB", "cap", "turnover_limit", "AAA", "CCC"]
    ends = [bar.get_x() + bar.get_width() for bar in axes.containers[-1]]
    assert ends == pytest.approx([0.4, 0.3, 0.2, 0.1, 0])


def test_equity_and_drawdown_are_relative_to_the_start_and_the_running_maximum():
    curves = Curves(dates=examples.DATES[:5], full=(1, 0.9, 1.2, 0.96, 1.3))
    equity, drawdown = lines.plot_equity(curves), lines.plot_drawdown(curves)
    assert get_canonicalizer(equity) == {"Policy": pytest.approx([0, -0.1, 0.2, -0.04, 0.3])}
    assert get_canonicalizer(drawdown) == {"Policy": pytest.approx([0, -0.1, 0, -0.2, 0])}


def test_cumulative_shares_sum_the_smallest_players():
    # matplotlib omits a label that starts with an underscore from an automatic legend.
    shares = {f"_{size}": (size, 2 * size) for size in range(1, 9)}
    over_time = OverTime(dates=examples.DATES[:2], shares=shares)
    series = get_canonicalizer(lines.plot_cumulative_shares(over_time, examples.DATES[2]))
    assert list(series) == ["_8", "_7", "_6", "_5", "_4", "_3", "2 others"]
    assert (series["_8"], series["2 others"]) == ([0, 8, 24], [0, 3, 9])


@pytest.mark.parametrize("stock_count", [1, 429])
def test_every_scatter_marker_has_a_tooltip(stock_count):
    names = examples.generate_tickers(stock_count)
    result = examples.build_attribution(names)
    svg = render_svg(scatter.plot_stock_shares(result, result.metrics[0]))
    assert sorted(title.partition(":")[0] for title in get_svg_texts(svg, "title")) == names
    assert 1 <= len(set(names) & set(get_svg_texts(svg))) <= scatter.MAX_LABELS


def test_interaction_cells_are_symmetric_and_start_with_the_strongest_pair():
    result = examples.build_attribution(examples.generate_tickers(9))
    strongest = max(result.interactions, key=lambda pair: abs(pair.shares["sharpe"].value))
    (axes,) = heatmap.plot_interactions(result, result.metrics[0]).axes
    assert get_row_names(axes)[:2] == [strongest.first, strongest.second]
    cells = {text.get_position(): float(text.get_text()) for text in axes.texts}
    assert cells == {(y, x): value for (x, y), value in cells.items()}
    assert cells[0, 1] == pytest.approx(strongest.shares["sharpe"].value, rel=0.01)


def test_convergence_plot_omits_zero_errors_and_styles_each_estimator_differently():
    benchmark = build_benchmark()
    data = convergence.collect_convergence_data(benchmark)["Error"][0]
    figure = convergence.plot_convergence(benchmark, data)
    point_counts = {name: len(values) for name, values in get_canonicalizer(figure).items()}
    assert point_counts == dict.fromkeys(ESTIMATORS, len(BUDGETS)) | {"auto": len(BUDGETS) - 1}
    styles = {(line.get_color(), line.get_marker(), line.get_ls()) for line in figure.axes[0].lines}
    assert len(styles) == len(ESTIMATORS)


def test_plot_of_a_benchmark_without_errors_shows_a_notice():
    svg = render_plot(build_benchmark(error_scale=0), "svg")
    assert "No estimator made an error" in get_svg_texts(svg)


def test_plot_of_a_diff_includes_the_effect_curves():
    texts = get_svg_texts(render_plot(examples.build_diff(), "svg"))
    assert {"Old policy", "Sharpe against policy.constraints.cap"} <= set(texts)


@pytest.mark.parametrize("percent", [False, True])
def test_tick_labels_are_exact_and_do_not_overlap_at_any_scale(percent):
    with style.use_chart_style():
        _, axes = style.create_axes("", height=100, width=220)
        for high in np.geomspace(1e-5, 1e12, 60):
            style.configure_numeric_axis(axes.xaxis, [-high / 3, high], percent)
            labels = axes.get_xticklabels()
            values = [float(re.sub("[,%]", "", label.get_text())) for label in labels]
            assert values == pytest.approx(axes.get_xticks() * (100 if percent else 1))
            for left, right in pairwise(labels):
                assert left.get_window_extent().x1 < right.get_window_extent().x0


def test_only_a_long_name_is_truncated_and_its_tooltip_is_complete():
    long_name = "policy.constraints.a_constraint_with_a_long_name.limit"
    result = examples.build_attribution([long_name, "policy.constraints.cap"])
    svg = render_svg(bars.plot_importance(result))
    (truncated,) = (text for text in get_svg_texts(svg) if "…" in text)
    assert truncated.startswith("policy") and truncated.endswith(".limit")
    assert style.measure_text_width(truncated) <= style.MAX_LABEL_WIDTH
    assert get_svg_texts(svg, "title") == [long_name]


@pytest.mark.parametrize("value", [0.0, 1e12, math.nan, math.inf])
def test_degenerate_shares_give_finite_coordinates(value):
    result = replace_shares(examples.build_attribution(metrics=examples.METRICS[:2]), [value] * 5)
    for charts in render_chart_sections(result).values():
        for chart in charts:
            assert not re.search(r"\b(nan|inf)\b", chart.svg), chart.title


def test_inline_svgs_have_unique_ids_and_only_internal_references():
    sections = render_chart_sections(
        examples.build_attribution([*examples.MARKUP_NAMES, "株", "a\x00b"])
    )
    svgs = [str(chart.svg) for charts in sections.values() for chart in charts]
    assert len(svgs) == 9
    all_ids = []
    for svg in svgs:
        elements = list(ElementTree.fromstring(svg).iter())
        tags = {element.tag.rpartition("}")[2] for element in elements}
        assert tags <= {"svg", "g", "defs", "clipPath", "rect", "path", "use", "text", "title"}
        ids = [element.get("id") for element in elements if element.get("id")]
        references = {e.get(name) for e in elements for name in ("href", "clip-path")} - {None}
        assert references
        assert references <= {form.format(name) for name in ids for form in ("#{}", "url(#{})")}
        all_ids += ids
    assert len(all_ids) == len(set(all_ids))


def test_rendering_neither_reads_nor_changes_the_callers_rcparams():
    result = examples.build_attribution(metrics=examples.METRICS[:2])
    expected = render_plot(result, "svg")
    custom = {"font.size": 30.0, "svg.fonttype": "path", "savefig.facecolor": "red"}
    with matplotlib.rc_context(custom):
        assert render_plot(result, "svg") == expected
        assert {key: matplotlib.rcParams[key] for key in custom} == custom


def test_output_is_identical_across_processes_and_pyplot_is_not_imported():
    script = """
import hashlib, sys
from portexplain.report.output import render
from tests.report import examples
render(examples.build_selection(), "html")
assert "matplotlib" not in sys.modules
from portexplain.report.plot import render_plot
page = render(examples.build_attribution(), "html").encode()
diff = examples.build_diff()
for output in (page, render_plot(diff, "svg"), render_plot(diff, "png")):
    print(hashlib.sha256(output).hexdigest())
assert "matplotlib.pyplot" not in sys.modules
"""
    command = [sys.executable, "-c", script]
    first, second = (subprocess.check_output(command, cwd=REPOSITORY_ROOT) for _ in range(2))
    assert first == second
