"""Line charts: equity, drawdown, cumulative shares, and the effect of a numeric setting."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure, SubFigure

from portexplain.arrays import FloatArray
from portexplain.formatting import format_count
from portexplain.report.charts import style
from portexplain.report.charts.dates import configure_date_axis, to_positions
from portexplain.results.attribution import OverTime
from portexplain.results.diff import EffectCurve
from portexplain.results.performance import DrawdownEpisode
from portexplain.results.shares import Curves
from portexplain.results.values import MetricInfo

LINE_CHART_HEIGHT = 190  # points
WIDE_CHART_HEIGHT = 225
VALUE_AXIS_WIDTH = 45
MAX_SUM_RATIO = 5  # of a line that sums several players, to the largest single player's
POLICY_NAMES = ("Policy", "Baseline")


@dataclass(frozen=True)
class TimeSeries:
    name: str
    values: FloatArray  # fractions, of shape (date_count,)
    color: str
    is_substitute: bool = False  # drawn dotted


def plot_equity(
    curves: Curves,
    names: Sequence[str] = POLICY_NAMES,
    parent: SubFigure | None = None,
    episodes: Sequence[DrawdownEpisode] = (),
) -> Figure:
    """Plot the cumulative return, and shade the first of `episodes` from its peak to its trough.

    Args:
        names: Label `curves.full` and `curves.baseline`, which a benchmark replaces.
    """
    series = [replace(line, values=line.values - 1) for line in _get_equity_series(curves, names)]
    title = "Policy against benchmark" if curves.benchmark else "Cumulative return"
    return plot_time_series(title, curves.dates, series, parent=parent, shaded=episodes[:1])


def plot_drawdown(
    curves: Curves,
    names: Sequence[str] = POLICY_NAMES,
    parent: SubFigure | None = None,
    episodes: Sequence[DrawdownEpisode] = (),
) -> Figure:
    """Plot value / running maximum - 1. The arguments are those of `plot_equity`."""
    series = [
        replace(line, values=line.values / np.fmax.accumulate(line.values) - 1)
        for line in _get_equity_series(curves, names)
    ]
    title = "Drawdown curve"
    return plot_time_series(title, curves.dates, series, parent=parent, shaded=episodes[:1])


def plot_cumulative_shares(
    over_time: OverTime, end_date: str, substitutes: Container[str] = ()
) -> Figure:
    """Plot the cumulative share of the return for the largest players, and the others' sum.

    Args:
        over_time: Each player's share in each period.
        end_date: The end of the last period.
        substitutes: The stocks that are summed in one dotted line.
    """
    earnings = over_time.compute_earnings()
    cumulative = {name: np.cumsum([0.0, *shares]) for name, shares in earnings.items()}
    substitute_values = [cumulative.pop(name) for name in earnings if name in substitutes]
    names = sorted(cumulative, key=lambda name: -np.abs(cumulative[name]).max())
    series = [
        TimeSeries(name, cumulative[name], color)
        for name, color in zip(names, style.SERIES_COLORS, strict=False)
    ]
    if others := names[len(series) :]:
        label = others[0] if len(others) == 1 else format_count(len(others), "other")
        total = np.sum([cumulative[name] for name in others], axis=0)
        series.append(TimeSeries(label, total, style.SECONDARY_COLOR))
    if substitute_values:
        label = format_count(len(substitute_values), "substitute")
        total = np.sum(substitute_values, axis=0)
        series.append(TimeSeries(label, total, style.TOTAL_COLOR, is_substitute=True))
    if names:  # omit a sum of hundreds of stocks, which would flatten the other lines
        max_size = MAX_SUM_RATIO * np.abs(cumulative[names[0]]).max()
        series = [line for line in series if not np.abs(line.values).max() > max_size]
    series.sort(key=lambda line: -line.values[-1])  # the legend follows the lines' final order
    return plot_time_series("Shares over time", [*over_time.dates, end_date], series, wide=True)


@style.use_chart_style()
def plot_effect(curve: EffectCurve, metric: MetricInfo, parent: SubFigure | None = None) -> Figure:
    """Plot an edit's share of `metric` against the value of its setting, with the 95% interval.

    Args:
        parent: The subfigure to draw into. By default, a new figure is created.
    """
    title = f"{metric.label} against {curve.edit}"
    figure, axes = style.create_axes(title, LINE_CHART_HEIGHT, parent=parent)
    style.configure_numeric_axis(axes.xaxis, curve.settings)
    style.configure_numeric_axis(axes.yaxis, [0.0, *curve.low, *curve.high], metric.percent)
    axes.fill_between(
        curve.settings, curve.low, curve.high, color=style.GOOD_COLOR, alpha=0.15, linewidth=0
    )
    axes.plot(curve.settings, curve.effect, color=style.GOOD_COLOR)
    return figure


def _get_equity_series(curves: Curves, names: Sequence[str]) -> list[TimeSeries]:
    series = [TimeSeries(names[0], np.array(curves.full), style.GOOD_COLOR)]
    if reference := curves.benchmark or curves.baseline:
        name = "Benchmark" if curves.benchmark else names[1]
        series.append(TimeSeries(name, np.array(reference), style.SECONDARY_COLOR))
    return series


@style.use_chart_style()
def plot_time_series(
    title: str,
    dates: Sequence[str],
    series: Sequence[TimeSeries],
    wide: bool = False,
    parent: SubFigure | None = None,
    shaded: Sequence[DrawdownEpisode] = (),
) -> Figure:
    """Plot `series` against a calendar axis."""
    width = style.FULL_WIDTH if wide else style.HALF_WIDTH
    figure, axes = style.create_axes(
        title, WIDE_CHART_HEIGHT if wide else LINE_CHART_HEIGHT, width, parent
    )
    values = np.concatenate([[0.0], *(line.values for line in series)])
    style.configure_numeric_axis(axes.yaxis, values, percent=True)

    # A legend beside a wide chart takes up to MAX_LABEL_WIDTH.
    axis_width = width - VALUE_AXIS_WIDTH - wide * style.MAX_LABEL_WIDTH
    configure_date_axis(axes, dates[0], dates[-1], axis_width)
    positions = to_positions(dates)
    handles: list[Artist] = [
        axes.plot(
            positions,
            line.values,
            color=line.color,
            linestyle=":" if line.is_substitute else "-",
            zorder=2 if line.color == style.SECONDARY_COLOR else 3,
            url=style.encode_tooltip(line.name),
        )[0]
        for line in series
    ]
    labels = [line.name for line in series]
    for episode in shaded:
        start, stop = to_positions([episode.peak, episode.trough])
        handles.append(axes.axvspan(start, stop, color=style.BAD_COLOR, alpha=0.12, linewidth=0))
        labels.append("Worst drawdown")
    style.add_legend(axes, handles, labels, above=not wide)
    return figure
