"""The charts of `sensitivity`: a tornado of all parameters, or the curve of a sweep."""

import math
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, NullLocator

from portexplain.report.charts import style
from portexplain.report.charts.lines import LINE_CHART_HEIGHT
from portexplain.results.sensitivity import ParameterSweep, Sensitivity, Variant
from portexplain.results.values import MetricValue

MAX_TORNADO_ROWS = 15
TORNADO_ROW_HEIGHT, TORNADO_MARGIN_HEIGHT = 24, 42  # points
BAR_HEIGHT = 0.36  # rows
# Values that span this ratio get a logarithmic axis.
MIN_LOG_RATIO = 100
_DOWN_COLOR, _UP_COLOR = style.SERIES_COLORS[1:3]


def compute_chart_height(result: Sensitivity) -> float:
    row_count = min(len(result.parameters), MAX_TORNADO_ROWS)
    tornado_height = TORNADO_MARGIN_HEIGHT + TORNADO_ROW_HEIGHT * row_count
    return LINE_CHART_HEIGHT if result.is_sweep else tornado_height


def plot_metric(
    result: Sensitivity, metric: MetricValue, parent: SubFigure | None = None
) -> Figure:
    """Plot the chart that suits `result`, into `parent` or else a new figure."""
    return (_plot_curve if result.is_sweep else _plot_tornado)(result, metric, parent)


def plot_figures(result: Sensitivity) -> Iterator[tuple[str, Figure, str]]:
    """Yield the section heading, the figure and the caption for each metric."""
    heading, caption = "What moves each metric", "A thin line is the 95% range of the change."
    if result.is_sweep:
        heading, caption = "The sweep", "The band is the 95% range of the change."
    elif len(result.parameters) > MAX_TORNADO_ROWS:
        caption += f" The {MAX_TORNADO_ROWS} largest parameters are shown."
    for metric in result.metrics:
        yield heading, plot_metric(result, metric), caption


@style.use_chart_style()
def _plot_tornado(result: Sensitivity, metric: MetricValue, parent: SubFigure | None) -> Figure:
    title = f"Change in {metric.label}"
    figure, axes = style.create_axes(title, compute_chart_height(result), parent=parent)
    sweeps = result.rank_parameters(metric.name)[:MAX_TORNADO_ROWS]
    extents = [0.0]
    for row, sweep in enumerate(sweeps):
        if row % 2 == 0:
            axes.axhspan(row - 0.5, row + 0.5, color=style.STRIPE_COLOR, linewidth=0, zorder=0)
        for variant, sign, color in zip(
            sweep.variants, (-1, 1), (_DOWN_COLOR, _UP_COLOR), strict=True
        ):
            position = row + sign * 0.6 * BAR_HEIGHT
            extents += _draw_bar(axes, position, color, sweep, variant, metric)
    style.configure_numeric_axis(axes.xaxis, extents, metric.percent)
    style.set_category_ticks(axes.yaxis, [sweep.label for sweep in sweeps])
    axes.set_ylim(len(sweeps) - 0.5, -0.5)
    handles = [Patch(color=color) for color in (_DOWN_COLOR, _UP_COLOR)]
    style.add_legend(axes, handles, ["Lower value", "Higher value"], above=True)
    return figure


def _draw_bar(
    axes: Axes,
    position: float,
    color: str,
    sweep: ParameterSweep,
    variant: Variant,
    metric: MetricValue,
) -> list[float]:
    """Draw one variant, or its status if it has no score, and return the values drawn."""
    label = f"{sweep.label} at {sweep.format_value(variant.value)}"
    if variant.status:
        transform, url = axes.get_yaxis_transform(), style.encode_tooltip(label)
        axes.text(0.01, position, variant.status, transform=transform, va="center", size=7, url=url)
        return []
    score = variant.metrics[metric.name]
    if not math.isfinite(score.change):
        return []
    url = style.encode_tooltip(f"{label}: {metric.format_value(score.change, signed=True)}")
    axes.barh(position, score.change, BAR_HEIGHT, color=color, url=url)
    if score.low is None or score.high is None:
        return [score.change]
    axes.plot([score.low, score.high], [position] * 2, color=style.TEXT_COLOR, linewidth=0.7)
    return [score.low, score.high]


@style.use_chart_style()
def _plot_curve(result: Sensitivity, metric: MetricValue, parent: SubFigure | None) -> Figure:
    """The curve passes through the policy as written, and has a gap at each unscored variant."""
    (sweep,) = result.parameters
    title = f"{metric.label} against {sweep.label}"
    figure, axes = style.create_axes(title, LINE_CHART_HEIGHT, parent=parent)
    # An invalid value, such as a negative size, would only distort the axis.
    variants = [each for each in sweep.variants if each.status != "invalid"] or [*sweep.variants]
    points = {variant.value: _get_levels(variant, metric) for variant in variants}
    if sweep.value is not None:
        points[sweep.value] = (metric.value,) * 3
    values = sorted(points)
    levels, lows, highs = zip(*(points[value] for value in values), strict=True)
    _configure_value_axis(axes, values)
    style.configure_numeric_axis(axes.yaxis, [metric.value, *lows, *highs], metric.percent)
    axes.fill_between(values, lows, highs, color=style.GOOD_COLOR, alpha=0.15, linewidth=0)
    axes.vlines(values, lows, highs, color=style.GOOD_COLOR, alpha=0.3, linewidth=0.8)
    axes.plot(values, levels, color=style.GOOD_COLOR, marker="o", markersize=3.5)
    handles = {"As written": axes.axhline(metric.value, color=style.TOTAL_COLOR, linestyle=":")}
    if unscored := [variant.value for variant in variants if variant.status]:
        (handles["Not scored"],) = axes.plot(
            unscored,
            [0.03] * len(unscored),
            "x",
            color=style.BAD_COLOR,
            transform=axes.get_xaxis_transform(),
        )
    style.add_legend(axes, list(handles.values()), list(handles), above=True)
    if sweep.unit:
        axes.set_xlabel(sweep.unit)
    return figure


def _get_levels(variant: Variant, metric: MetricValue) -> tuple[float, float, float]:
    """Return the metric, and the policy's own plus each bound of the change; NaN if unscored."""
    if variant.status:
        return (math.nan,) * 3
    score = variant.metrics[metric.name]
    if score.low is None or score.high is None:
        return (score.value,) * 3
    return score.value, metric.value + score.low, metric.value + score.high


def _configure_value_axis(axes: Axes, values: list[float]) -> None:
    if values[0] <= 0 or values[-1] < MIN_LOG_RATIO * values[0]:
        style.configure_numeric_axis(axes.xaxis, values)
        return
    axes.set_xscale("log")
    margin = (values[-1] / values[0]) ** 0.04
    axes.set_xlim(values[0] / margin, values[-1] * margin)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda value, _: _format_power(value))
    axes.xaxis.grid(True)


def _format_power(value: float) -> str:
    """Return a power of ten as `0.01`, `1,000`, `10M` or `1B`."""
    return EngFormatter(sep="")(value).replace("G", "B") if value >= 1e6 else f"{value:,g}"
