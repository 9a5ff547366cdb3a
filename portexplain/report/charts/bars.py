"""Horizontal bar charts: waterfalls, and the importance of each player."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from portexplain.report.charts import style
from portexplain.report.table_format import DISPLAY_TOLERANCE, NumberFormat
from portexplain.results.diff import Diff
from portexplain.results.shares import SharesResult
from portexplain.results.values import Metric, MetricInfo

ROW_HEIGHT = 16.5  # points
AXIS_HEIGHT = 22  # points, of the tick labels or of a legend row
LABEL_GAP = 6  # points, between a row's name and the axes
BAR_THICKNESS = 0.64  # fraction of a row
MAX_WATERFALL_ROWS = 12  # without the totals
MAX_SUBSTITUTE_ROWS = 3
MAX_IMPORTANCE_ROWS = 13
MAX_IMPORTANCE_METRICS = 3
_KIND_COLORS = {"total": style.TOTAL_COLOR, "remainder": style.SECONDARY_COLOR}

type RowKind = Literal["total", "item", "remainder"]


@dataclass(frozen=True)
class WaterfallRow:
    """A bar in the metric's units. A total starts at zero, any other at the previous bar's end."""

    name: str
    value: float
    kind: RowKind = "item"
    half_width: float = 0.0  # of the 95% interval
    is_substitute: bool = False


def collapse_rows(
    rows: Iterable[WaterfallRow], max_count: int, remainder_label: str = "{count:,} others"
) -> list[WaterfallRow]:
    """Return at most `max_count` rows: the largest, and the others' sum.

    The largest are in descending order, or ascending if `rows` sum to a loss.

    Args:
        remainder_label: The name of the sum, formatted with the `count` of its rows.
    """
    ranked = sorted(rows, key=lambda row: -abs(row.value))
    named_count = len(ranked) if len(ranked) <= max_count else max_count - 1
    is_loss = sum(row.value for row in ranked) < 0
    collapsed = sorted(ranked[:named_count], key=lambda row: row.value, reverse=not is_loss)
    if others := ranked[named_count:]:
        name, total = remainder_label.format(count=len(others)), sum(row.value for row in others)
        collapsed.append(
            WaterfallRow(name, total, "remainder", is_substitute=others[0].is_substitute)
        )
    return collapsed


def collapse_player_rows(
    rows: Iterable[WaterfallRow], substitutes: Container[str], max_count: int = MAX_WATERFALL_ROWS
) -> list[WaterfallRow]:
    """Return at most `max_count` rows, of which the last are those named in `substitutes`.

    They get one row for their sum, and more only if the other players leave rows unused.
    """
    main_rows, substitute_rows = [], []
    for row in rows:
        if row.name in substitutes:
            label = style.format_player_label(row.name, substitutes)
            substitute_rows.append(replace(row, name=label, is_substitute=True))
        else:
            main_rows.append(row)
    main_rows = collapse_rows(main_rows, max_count - bool(substitute_rows))
    row_count = min(max_count - len(main_rows), MAX_SUBSTITUTE_ROWS)
    label = "{count:,} substitutes" if row_count == 1 else "{count:,} more substitutes"
    return [*main_rows, *collapse_rows(substitute_rows, row_count, label)]


def build_share_rows(result: SharesResult, metric: Metric) -> list[WaterfallRow]:
    """Return the baseline, the largest shares and the total."""
    shares = {player.name: player.shares[metric.name] for player in result.players}
    rows = (
        WaterfallRow(name, share.value, half_width=share.half_width or 0.0)
        for name, share in shares.items()
    )
    first_name, last_name = (
        ("Old policy", "New policy") if isinstance(result, Diff) else ("Baseline", "Policy")
    )
    return [
        WaterfallRow(first_name, metric.baseline, "total"),
        *collapse_player_rows(rows, result.substitute_names),
        WaterfallRow(last_name, metric.full, "total"),
    ]


def compute_waterfall_height(rows: Sequence[WaterfallRow]) -> float:
    """Return the height in points of a waterfall of `rows`, without its title."""
    return ROW_HEIGHT * len(rows) + AXIS_HEIGHT


def plot_waterfall(result: SharesResult, metric: Metric, parent: SubFigure | None = None) -> Figure:
    """Plot the shares of `metric`, with their 95% intervals, from its baseline to its full value.

    Args:
        parent: The subfigure to draw into. By default, a new figure is created.
    """
    rows = build_share_rows(result, metric)
    return plot_waterfall_rows(f"Shares of {metric.label}", rows, metric, parent)


@style.use_chart_style()
def plot_waterfall_rows(
    title: str, rows: Sequence[WaterfallRow], unit: MetricInfo, parent: SubFigure | None = None
) -> Figure:
    """Plot `rows`, which end with a total, as bars that accumulate from the top."""
    figure, axes = style.create_axes(title, compute_waterfall_height(rows), parent=parent)
    indices = np.arange(len(rows))
    values, half_widths = np.nan_to_num(
        [(row.value, row.half_width) for row in rows], nan=0, posinf=0, neginf=0
    ).T
    ends = np.append(values[:-1].cumsum(), values[-1])
    lows, highs = ends - half_widths, ends + half_widths
    style.configure_numeric_axis(axes.xaxis, [0.0, *lows, *highs], unit.percent)
    number_format = NumberFormat.from_values(unit, [r.value for r in rows if r.kind == "item"])
    texts = [number_format.format_value(row.value, signed=row.kind != "total") for row in rows]
    totals = [index for index, row in enumerate(rows) if row.kind == "total"]
    _configure_rows(axes, [row.name for row in rows], texts, bold_rows=totals)
    axes.vlines(
        ends[:-1], indices[:-1], indices[1:], style.SECONDARY_COLOR, linewidth=0.75, zorder=0.95
    )
    colors = [_KIND_COLORS.get(row.kind) or style.get_share_color(unit, row.value) for row in rows]
    # The edge keeps a bar of zero length visible.
    bars = axes.barh(
        indices, values, BAR_THICKNESS, ends - values, color=colors, edgecolor=colors, lw=0.75
    )
    for bar, row, text in zip(bars, rows, texts, strict=True):
        bar.set_url(style.encode_tooltip(f"{row.name}: {text}"))
        if row.is_substitute:
            style.hatch_bar(bar)
    sampled = half_widths > 0
    axes.hlines(indices[sampled], lows[sampled], highs[sampled], style.TEXT_COLOR, linewidth=1.1)
    return figure


@style.use_chart_style()
def plot_importance(result: SharesResult) -> Figure:
    """Plot each player's fraction of the sum of absolute shares, averaged over the metrics.

    The first `MAX_IMPORTANCE_METRICS` metrics are stacked. `result` must have a player.
    """
    metrics = result.metrics[:MAX_IMPORTANCE_METRICS]
    # Shape (player_count, metric_count).
    sizes = np.abs([[player.shares[m.name].value for m in metrics] for player in result.players])
    sums = sizes.sum(axis=0)
    is_defined = np.isfinite(sums) & (sums > DISPLAY_TOLERANCE)
    fractions = np.divide(sizes, sums * len(metrics), out=np.zeros_like(sizes), where=is_defined)
    order = np.argsort(-fractions.sum(axis=1), kind="stable")[:MAX_IMPORTANCE_ROWS]
    fractions = fractions[order]
    totals = fractions.sum(axis=1)

    figure, axes = style.create_axes("Importance", ROW_HEIGHT * len(order) + 2 * AXIS_HEIGHT)
    style.configure_numeric_axis(axes.xaxis, [0.0, max(totals[0], 0.01)], percent=True)
    names, substitutes = [result.players[index].name for index in order], result.substitute_names
    labels = [style.format_player_label(name, substitutes) for name in names]
    _configure_rows(axes, labels, [f"{total:.1%}" for total in totals])
    starts = fractions.cumsum(axis=1) - fractions
    handles = []
    for width, start, color in zip(fractions.T, starts.T, style.SERIES_COLORS, strict=False):
        bars = axes.barh(
            range(len(order)), width, BAR_THICKNESS, start, color=color, ec=color, lw=0.75
        )
        for bar, name in zip(bars, names, strict=True):
            if name in substitutes:
                style.hatch_bar(bar)
        handles.append(Patch(color=color))
    style.add_legend(axes, handles, [metric.label for metric in metrics], above=True)
    return figure


def _configure_rows(
    axes: Axes, names: Sequence[str], value_texts: Sequence[str], bold_rows: Sequence[int] = ()
) -> None:
    """Lay out striped rows, with `names` on the left and `value_texts` on the right."""
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_yticks([])
    labels = [style.truncate_label(name) for name in names]
    style.add_name_tooltips(_add_text_column(axes, labels, bold_rows, "left"), names)
    _add_text_column(axes, value_texts, bold_rows, "right")
    stripes = PolyCollection(
        [
            [(0, row - 0.5), (1, row - 0.5), (1, row + 0.5), (0, row + 0.5)]
            for row in range(0, len(names), 2)
        ],
        transform=blended_transform_factory(axes.figure.transSubfigure, axes.transData),
        facecolor=style.STRIPE_COLOR,
        zorder=0,
        clip_on=False,
        in_layout=False,
    )
    axes.add_collection(stripes, autolim=False)


def _add_text_column(
    axes: Axes, texts: Sequence[str], bold_rows: Sequence[int], side: Literal["left", "right"]
) -> list[Text]:
    """Add right-aligned `texts` beside the rows. Ticks would take far longer to lay out."""
    widths = [style.measure_text_width(text, row in bold_rows) for row, text in enumerate(texts)]
    x, offset = (0, -LABEL_GAP) if side == "left" else (1, max(widths) + style.FONT_SIZE)
    transform = axes.get_yaxis_transform() + ScaledTranslation(
        offset / style.POINTS_PER_INCH, 0, axes.figure.dpi_scale_trans
    )
    widest_row = widths.index(max(widths))
    return [
        axes.text(
            x,
            row,
            text,
            transform=transform,
            ha="right",
            va="center_baseline",
            fontweight="bold" if row in bold_rows else "normal",
            in_layout=row == widest_row,
        )
        for row, text in enumerate(texts)
    ]
