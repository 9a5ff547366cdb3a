"""The scatter plot of each stock's share against its contribution or weight."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from portexplain.arrays import FloatArray
from portexplain.report.charts import style
from portexplain.results.shares import SharesResult
from portexplain.results.values import Metric, MetricInfo

SCATTER_HEIGHT = 248  # points, as are the next three
MARKER_DIAMETER = 5.5
LABEL_OFFSET = 5.5
LABEL_HEIGHT = 13
MAX_LABELS = 14
MAX_LABEL_CANDIDATES = 60
_WEIGHT = MetricInfo(name="weight", label="Weight", percent=True)


@style.use_chart_style()
def plot_stock_shares(result: SharesResult, metric: Metric) -> Figure:
    """Plot each stock's share of `metric` against its contribution, or else its average weight.

    The largest shares are labelled, every marker has a tooltip, and substitutes are hollow.
    """
    has_contributions = any(metric.name in player.contributions for player in result.players)
    stocks = [
        (player.name, x, share)
        for player in result.players
        if (x := player.contributions.get(metric.name, player.average_weight)) is not None
        and math.isfinite(x + (share := player.shares[metric.name].value))
    ]
    stocks.sort(key=lambda stock: -abs(stock[2]))
    points = np.array([stock[1:] for stock in stocks]).reshape(-1, 2)

    x_unit = metric if has_contributions else _WEIGHT
    x_name = "contribution" if has_contributions else "weight"
    figure, axes = style.create_axes(f"Share of {metric.label} against {x_name}", SCATTER_HEIGHT)
    style.configure_numeric_axis(axes.xaxis, [0.0, *points[:, 0]], x_unit.percent)
    style.configure_numeric_axis(axes.yaxis, [0.0, *points[:, 1]], metric.percent)
    axes.set(xlabel="Contribution" if has_contributions else "Average weight", ylabel="Share")
    if has_contributions:
        diagonal = axes.get_xlim()
        axes.plot(diagonal, diagonal, color=style.SECONDARY_COLOR, lw=0.8, ls="--", zorder=0.9)
    substitutes = result.substitute_names
    for is_substitute in (True, False):
        group = [stock for stock in stocks if (stock[0] in substitutes) == is_substitute]
        colors = [style.get_share_color(metric, share) for *_, share in group]
        markers = axes.scatter(
            [x for _, x, _ in group],
            [share for *_, share in group],
            MARKER_DIAMETER**2,
            **_get_marker_options(colors, is_substitute),
        )
        tooltips = (
            f"{name}: share {metric.format_value(share, signed=True)}, "
            f"{x_name} {x_unit.format_value(x)}"
            for name, x, share in group
        )
        markers.set_urls([style.encode_tooltip(tooltip) for tooltip in tooltips])
    if substitutes:
        handles = [
            axes.scatter(
                [], [], MARKER_DIAMETER**2, **_get_marker_options([style.TOTAL_COLOR], flag)
            )
            for flag in (False, True)
        ]
        style.add_legend(axes, handles, ["Held", "Substitute"], above=True)
    figure.draw_without_rendering()  # computes the layout, on which display coordinates depend
    _annotate_points(axes, [name for name, *_ in stocks], points)
    return figure


def _get_marker_options(colors: Sequence[str], is_substitute: bool) -> dict[str, Any]:
    if is_substitute:
        return {"marker": "D", "facecolors": "none", "edgecolors": colors, "linewidth": 0.8}
    return {"facecolors": colors, "alpha": 0.75, "linewidth": 0}


def _annotate_points(axes: Axes, names: Sequence[str], points: FloatArray) -> None:
    """Label `points` greedily, on the right or left, skipping labels that would cover anything.

    Args:
        points: Data coordinates of shape (len(names), 2), in descending order of priority.
    """
    centers = axes.transData.transform(points)
    radius = MARKER_DIAMETER / 2
    occupied = [Bbox([center - radius, center + radius]) for center in centers]
    label_count = 0
    for name, point, (x, y) in zip(names[:MAX_LABEL_CANDIDATES], points, centers, strict=False):
        text = style.truncate_label(name)
        width = style.measure_text_width(text)
        for alignment, offset, left in (
            ("left", LABEL_OFFSET, x + LABEL_OFFSET),
            ("right", -LABEL_OFFSET, x - LABEL_OFFSET - width),
        ):
            box = Bbox.from_bounds(left, y - LABEL_HEIGHT / 2, width, LABEL_HEIGHT)
            if (
                axes.bbox.x0 <= box.x0
                and box.x1 <= axes.bbox.x1
                and not box.count_overlaps(occupied)
            ):
                label = axes.annotate(
                    text,
                    tuple(point),
                    (offset, 0),
                    textcoords="offset points",
                    ha=alignment,
                    va="center_baseline",
                    in_layout=False,
                )
                style.add_name_tooltips([label], [name])
                occupied.append(box)
                label_count += 1
                break
        if label_count == MAX_LABELS:
            return
