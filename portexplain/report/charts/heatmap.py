"""The heat map of pairwise interactions."""

from itertools import permutations

from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from portexplain.report.charts import style
from portexplain.report.table_format import DISPLAY_TOLERANCE, NumberFormat
from portexplain.results.shares import SharesResult
from portexplain.results.values import Metric

MAX_PLAYERS = 8
CELL_HEIGHT = 26  # points, as are the next three
MAX_CELL_WIDTH = 64
MAX_NAME_WIDTH = 110
PADDING = 14  # around the tick labels and the figure
MIN_FONT_SIZE = 6.5


@style.use_chart_style()
def plot_interactions(result: SharesResult, metric: Metric) -> Figure:
    """Plot the interactions in `metric` among the players of the strongest pairs.

    A pair that `result` does not hold is grey. `result` must have an interaction in `metric`.
    """
    pairs = [pair for pair in result.interactions if metric.name in pair.shares]
    pairs.sort(key=lambda pair: -abs(pair.shares[metric.name].value))
    names = list(dict.fromkeys(name for pair in pairs for name in (pair.first, pair.second)))
    names = names[:MAX_PLAYERS]
    values = {frozenset((p.first, p.second)): p.shares[metric.name].value for p in pairs}
    number_format = NumberFormat.from_values(metric, values.values())
    max_magnitude = max(DISPLAY_TOLERANCE, *map(abs, values.values()))

    substitutes = result.substitute_names
    labels = [style.format_player_label(name, substitutes) for name in names]
    name_width = max(
        style.measure_text_width(style.truncate_label(label, MAX_NAME_WIDTH)) for label in labels
    )
    available_width = style.HALF_WIDTH - name_width - PADDING
    cell_width = min(available_width / len(names), MAX_CELL_WIDTH)
    rotate_names = name_width > cell_width - 4
    height = CELL_HEIGHT * len(names) + PADDING + (name_width if rotate_names else style.FONT_SIZE)
    figure, axes = style.create_axes(f"Interactions in {metric.label}", height)
    axes.set(xlim=(-0.5, available_width / cell_width - 0.5), ylim=(len(names) - 0.5, -0.5))
    rotation = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center_baseline"}
    style.set_category_ticks(axes.xaxis, labels, MAX_NAME_WIDTH, **rotation if rotate_names else {})
    style.set_category_ticks(axes.yaxis, labels, MAX_NAME_WIDTH)

    text_width = max(
        style.measure_text_width(number_format.format_value(value)) for value in values.values()
    )
    font_size = style.FONT_SIZE * min((cell_width - 4) / text_width, 1)
    polygons, colors, tooltips = [], [], []
    for (y, first), (x, second) in permutations(enumerate(names), 2):
        left, right, top, bottom = x - 0.5, x + 0.5, y - 0.5, y + 0.5
        polygons.append([(left, top), (right, top), (right, bottom), (left, bottom)])
        value = values.get(frozenset((first, second)))
        if value is None:
            colors.append(to_rgba(style.GRID_COLOR, 0.45))
            tooltips.append(f"{first} & {second}: not reported")
            continue
        intensity = abs(value) / max_magnitude
        opacity = 0.12 + 0.63 * intensity if intensity <= 1 else 0.0  # NaN fails the comparison
        colors.append(to_rgba(style.get_share_color(metric, value), opacity))
        tooltips.append(f"{first} & {second}: {number_format.format_value(value)}")
        if font_size >= MIN_FONT_SIZE:
            label = axes.text(
                x,
                y,
                number_format.format_value(value),
                size=font_size,
                ha="center",
                va="center_baseline",
            )
            label.set(in_layout=False, url=style.encode_tooltip(tooltips[-1]))
    cells = PolyCollection(polygons, facecolors=colors, edgecolors="white", linewidths=1.5)
    cells.set_urls([style.encode_tooltip(tooltip) for tooltip in tooltips])
    axes.add_collection(cells, autolim=False)
    return figure
