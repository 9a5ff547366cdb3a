"""The main charts of a result in one figure. Importing this module imports matplotlib."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched

from matplotlib.figure import Figure, SubFigure

from portexplain.report.charts import (
    bars,
    convergence,
    export,
    lines,
    performance,
    sensitivity,
    style,
    tables,
)
from portexplain.report.estimator_benchmark import format_subtitle as format_benchmark_subtitle
from portexplain.report.sensitivity import format_subtitle as format_sensitivity_subtitle
from portexplain.report.shares import format_subtitle as format_shares_subtitle
from portexplain.report.shares import format_window
from portexplain.results.backtest import Backtest
from portexplain.results.diff import Diff
from portexplain.results.estimator_benchmark import EstimatorBenchmark
from portexplain.results.result import Result
from portexplain.results.sensitivity import Sensitivity
from portexplain.results.shares import SharesResult

MARGIN = 16  # points, around each chart
FOOTER_HEIGHT = 18
CSS_PIXELS_PER_INCH = 96

# A function that draws a chart into a subfigure, and the chart's height in points.
type GridItem = tuple[Callable[[SubFigure], object], float]


class NotebookFigure(Figure):
    """IPython displays a plain Figure only after pyplot has selected a backend."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return export.render_png(self), {"width": round(self.get_figwidth() * CSS_PIXELS_PER_INCH)}


def render_plot(result: Result, file_type: str) -> bytes:
    """Return `plot_result(result)` as a file of `file_type`, which is `png` or `svg`."""
    figure = plot_result(result)
    return export.render_svg(figure).encode() if file_type == "svg" else export.render_png(figure)


def plot_result(result: Result) -> Figure:
    """Plot a waterfall per metric and any effect curves, or a benchmark's convergence plots.

    A backtest gets its curves and contributions, any other result the bars of its first table.
    """
    items: list[GridItem]
    if isinstance(result, Backtest):
        footer = f"{result.get_title()} · {format_window(result.window)}"
        return _plot_grid(_list_backtest_items(result), footer)
    if isinstance(result, EstimatorBenchmark):
        items = [
            (partial(convergence.plot_convergence, result, data), convergence.CONVERGENCE_HEIGHT)
            for section in convergence.collect_convergence_data(result).values()
            for data in section
        ]
        footer = f"{result.title} · {format_benchmark_subtitle(result)}"
        return _plot_grid([items or [_build_notice("No estimator made an error")]], footer)
    if isinstance(result, Sensitivity):
        height = sensitivity.compute_chart_height(result)
        items = [(partial(sensitivity.plot_metric, result, m), height) for m in result.metrics]
        return _plot_grid([items], f"{result.title} · {format_sensitivity_subtitle(result)}")
    if not isinstance(result, SharesResult):
        table = next(result.iter_tables())
        items = [
            (partial(tables.plot_columns, table, columns), tables.compute_chart_height(table))
            for columns in tables.group_chart_columns(table)
        ]
        return _plot_grid([items or [_build_notice("No values to plot")]], result.get_title())
    height = bars.compute_waterfall_height(bars.build_share_rows(result, result.metrics[0]))
    items = [(partial(bars.plot_waterfall, result, metric), height) for metric in result.metrics]
    effects: list[GridItem] = [
        (partial(lines.plot_effect, curve, result.metric(curve.metric)), lines.LINE_CHART_HEIGHT)
        for curve in (result.effects if isinstance(result, Diff) else ())
    ]
    return _plot_grid([items, effects], f"{result.title} · {format_shares_subtitle(result)}")


def _list_backtest_items(result: Backtest) -> list[list[GridItem]]:
    curves: list[GridItem] = [
        (
            partial(plot, result.curves, lines.POLICY_NAMES, episodes=result.drawdowns),
            lines.LINE_CHART_HEIGHT,
        )
        for plot in (lines.plot_equity, lines.plot_drawdown)
    ]
    waterfalls: list[GridItem] = [
        (partial(performance.plot_contributions, rows, metric), bars.compute_waterfall_height(rows))
        for metric in result.metrics
        if (rows := performance.build_metric_rows(result, metric))
    ]
    return [curves, waterfalls[: len(curves)]]


def _build_notice(text: str) -> GridItem:
    return lambda parent: parent.suptitle(text, x=0.005, ha="left"), 0


@style.use_chart_style()
def _plot_grid(groups: Sequence[Sequence[GridItem]], footer: str) -> Figure:
    """Draw charts in up to three columns, above a line of text. Each group starts a new row."""
    max_group_size = max(map(len, groups))
    column_count = 2 if max_group_size == 4 else min(max_group_size, 3)
    rows = [row for group in groups for row in batched(group, column_count, strict=False)]
    # Empty rows and columns of the grid are the margins, so each chart has its usual size.
    widths = [MARGIN, *[style.HALF_WIDTH, MARGIN] * column_count]
    heights: list[float] = [MARGIN]
    for row in rows:
        heights += [max(height for _, height in row) + style.TITLE_HEIGHT, MARGIN]
    heights[-1] += FOOTER_HEIGHT
    figure = style.create_figure(sum(widths), sum(heights), NotebookFigure)
    figure.set_layout_engine("constrained", wspace=0, hspace=0)
    figure.set_label(footer)
    grid = figure.add_gridspec(
        len(heights), len(widths), width_ratios=widths, height_ratios=heights
    )
    for row_index, row in enumerate(rows):
        for column_index, (draw, _) in enumerate(row):
            draw(figure.add_subfigure(grid[2 * row_index + 1, 2 * column_index + 1]))
    text = style.truncate_label(footer, sum(widths) - 2 * MARGIN)
    figure.text(MARGIN / sum(widths), MARGIN / sum(heights), text, color=style.MUTED_COLOR)
    return figure
