"""What all charts share: colours, sizes, rcParams, labels, tooltips and numeric axes.

Lengths are in points (1/72 inch). A chart of `HALF_WIDTH` is 504 CSS pixels wide.
"""

import math
import threading
import warnings
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from portexplain.report.document import escape_control_characters
from portexplain.results.values import MetricInfo

POINTS_PER_INCH = 72
FULL_WIDTH, HALF_WIDTH = 780, 378
FONT_SIZE = 9
TITLE_HEIGHT = 18
MAX_LABEL_WIDTH = 150
MIN_AXIS_SPAN = 1e-6  # a smaller range of values is solver noise, and is drawn flat
TOOLTIP_URL_PREFIX = "data:,"

TEXT_COLOR = "#1f2933"
MUTED_COLOR = "#616e7c"
GRID_COLOR = "#e4e7eb"
STRIPE_COLOR = "#f5f7fa"
TOTAL_COLOR = "#52606d"
SECONDARY_COLOR = "#9aa5b1"
# Teal and orange, which remain distinct with colour vision deficiency.
GOOD_COLOR, BAD_COLOR = "#1a7f8e", "#d1603d"
SERIES_COLORS = ("#1a7f8e", "#e0a030", "#5b5fc7", "#d1603d", "#6aa84f", "#b5559a")

_RC_PARAMS: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.labelcolor": MUTED_COLOR,
    "axes.titley": 1.0,  # an automatic position would measure every label again
    "axes.facecolor": "none",
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    "figure.titlesize": FONT_SIZE + 1,
    "figure.titleweight": "bold",
    "font.family": "DejaVu Sans",  # bundled with matplotlib, so the layout is reproducible
    "font.size": FONT_SIZE,
    "grid.color": GRID_COLOR,
    "hatch.linewidth": 0.9,
    "legend.borderaxespad": 0.3,
    "legend.borderpad": 0.2,
    "legend.columnspacing": 1.2,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.3,
    "svg.fonttype": "none",  # <text> elements instead of glyph outlines
    "svg.hashsalt": "portexplain",
    "text.color": TEXT_COLOR,
    "text.hinting": "no_hinting",  # equal text widths in PNG and SVG
    "text.parse_math": False,
    "xtick.bottom": False,
    "xtick.labelcolor": MUTED_COLOR,
    "xtick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.left": False,
    "ytick.labelcolor": MUTED_COLOR,
    "ytick.major.size": 0,
    "ytick.major.pad": 6,
}
_STYLE_LOCK = threading.RLock()


@contextmanager
def use_chart_style() -> Iterator[None]:
    """Apply the charts' rcParams, and restore the caller's on exit. Also a decorator.

    matplotlib has no per-figure equivalent of the SVG settings. rcParams and warning filters are
    process-wide, so a lock serialises the threads that draw charts.
    """
    with _STYLE_LOCK, matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        # An SVG viewer supplies its own fonts, and a PNG shows a placeholder glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def create_figure(width: float, height: float, figure_class: type[Figure] = Figure) -> Figure:
    """Return an empty figure with constrained layout, whose display units are points."""
    size = (width / POINTS_PER_INCH, height / POINTS_PER_INCH)
    return figure_class(size, dpi=POINTS_PER_INCH, layout="constrained")


def create_axes(
    title: str, height: float, width: float = HALF_WIDTH, parent: SubFigure | None = None
) -> tuple[Figure, Axes]:
    """Return the root figure and the axes of a new chart.

    Args:
        title: Drawn above the chart, truncated to `width`, and stored whole as the label of the
            chart's figure or subfigure.
        height: Of a new figure, without the title.
        width: Of a new figure, or of `parent`.
        parent: The subfigure to draw into. By default, a new figure is created.
    """
    container = parent or create_figure(width, height + TITLE_HEIGHT)
    container.set_label(title)
    container.suptitle(truncate_label(title, 0.75 * width), x=0.005, ha="left")
    figure = container.get_figure(root=True)
    assert isinstance(figure, Figure)
    return figure, container.add_subplot()


def get_share_color(metric: MetricInfo, value: float) -> str:
    """Return the colour for a share of `value`, by whether it improves `metric`."""
    return GOOD_COLOR if (value > 0) == metric.higher_is_better else BAD_COLOR


def format_player_label(name: str, substitutes: Container[str]) -> str:
    """Return `name`, marked if it is among `substitutes`, the stocks that are not held."""
    return f"{name} (substitute)" if name in substitutes else name


def hatch_bar(bar: Patch) -> None:
    """Draw a substitute's `bar` as a hatched outline, which needs no colour to be told apart."""
    bar.set(facecolor="white", hatch="//////", hatchcolor=bar.get_edgecolor())


@lru_cache(maxsize=4096)
def measure_text_width(text: str, bold: bool = False) -> float:
    """Return the width of `text` in DejaVu Sans, which is wider than browsers' usual fonts."""
    font = FontProperties(family=["DejaVu Sans"], size=FONT_SIZE, weight=700 if bold else 400)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def truncate_label(text: str, max_width: float = MAX_LABEL_WIDTH) -> str:
    """Escape control characters, and elide the middle of `text` until it fits `max_width`.

    Both ends are kept, because key paths differ in their suffix and names in their prefix.
    """
    text = escape_control_characters(text)
    if measure_text_width(text) <= max_width:
        return text

    def elide_middle(length: int) -> str:
        prefix_length = length // 3
        return f"{text[:prefix_length]}…{text[len(text) - length + prefix_length :]}"

    first_too_wide = bisect_left(
        range(len(text)),
        True,
        key=lambda length: measure_text_width(elide_middle(length)) > max_width,
    )
    return elide_middle(max(first_too_wide - 1, 0))


def encode_tooltip(text: str) -> str:
    """Return an artist URL that `export.render_svg` converts to an SVG <title> of `text`."""
    return TOOLTIP_URL_PREFIX + quote(escape_control_characters(text))


def add_name_tooltips(labels: Iterable[Text], names: Iterable[str]) -> None:
    """Give each label that was truncated its full name as a tooltip."""
    for label, name in zip(labels, names, strict=True):
        if label.get_text() != escape_control_characters(name):
            label.set_url(encode_tooltip(name))


def set_category_ticks(
    axis: Axis, names: Sequence[str], max_width: float = MAX_LABEL_WIDTH, **text_options: Any
) -> list[Text]:
    """Label the positions 0, 1, ... of `axis` with `names`, and return the labels."""
    texts = [truncate_label(name, max_width) for name in names]
    ticks = axis.set_ticks(range(len(names)), texts, color=TEXT_COLOR, **text_options)
    labels = [tick.label1 for tick in ticks]
    add_name_tooltips(labels, names)
    return labels


def add_legend(
    axes: Axes,
    handles: Sequence[Artist],
    names: Sequence[str],
    above: bool = False,
    **legend_options: Any,
) -> None:
    """Add a legend outside `axes`: a column on the right, or one row if `above`."""
    if above:
        # Each entry needs 25 points for its handle and spacing.
        max_width: float = HALF_WIDTH - 50 - 25 * len(names)
        if sum(measure_text_width(escape_control_characters(name)) for name in names) > max_width:
            max_width /= len(names)
        legend_options |= {"loc": "lower right", "ncols": len(names), "handlelength": 1}
    else:
        max_width = MAX_LABEL_WIDTH
        # The gap keeps a handle from looking like the continuation of a line.
        gap = ScaledTranslation(12 / POINTS_PER_INCH, 0, axes.figure.dpi_scale_trans)
        legend_options |= {
            "loc": "upper left",
            "handlelength": 1.6,
            "bbox_transform": axes.transAxes + gap,
        }
    texts = [truncate_label(name, max_width) for name in names]
    legend = axes.legend(handles, texts, bbox_to_anchor=(1, 1), **legend_options)
    add_name_tooltips(legend.get_texts(), names)


class NumberFormatter(Formatter):
    """Formats evenly spaced ticks with the fewest decimals that distinguish them."""

    def __init__(self, percent: bool) -> None:
        self._factor, self._unit = (100, "%") if percent else (1, "")

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x * self._factor:zg}{self._unit}"

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        if len(values) < 2 or max(map(abs, values)) * self._factor >= 1e7:
            return [self(value) for value in values]
        step = (values[1] - values[0]) * self._factor
        decimals = max(0, -math.floor(math.log10(step) + 1e-6))
        return [f"{value * self._factor:z,.{decimals}f}{self._unit}" for value in values]


class NonOverlappingLocator(MaxNLocator):
    """Reduces the number of ticks on a horizontal axis until their labels do not overlap."""

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        low, high = self.axis.get_view_interval()
        axes = self.axis.axes
        points_per_unit = axes.bbox.width * POINTS_PER_INCH / axes.figure.dpi / (high - low)
        for bin_count in (8, 5, 3, 2, 1):
            self.set_params(nbins=bin_count)
            ticks = self.tick_values(low, high)
            labels = self.axis.get_major_formatter().format_ticks(list(ticks))
            required = max(map(measure_text_width, labels)) + FONT_SIZE
            if (ticks[1] - ticks[0]) * points_per_unit >= required:
                break
        return ticks


def configure_numeric_axis(axis: Axis, values: Iterable[float], percent: bool = False) -> None:
    """Set the limits of `axis` to cover the finite `values`, with ticks, a grid and a zero line.

    Args:
        percent: Whether the values are fractions to label as percentages.
    """
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    margin = 0.04 * (high - low) if high - low > MIN_AXIS_SPAN else 0.01 * max(abs(high), 1)
    axes, steps = axis.axes, [1, 2, 5, 10]
    if axis is axes.xaxis:
        axes.set_xlim(low - margin, high + margin)
        axis.set_major_locator(NonOverlappingLocator(steps=steps, min_n_ticks=1))
        draw_zero_line = axes.axvline
    else:
        axes.set_ylim(low - margin, high + margin)
        axis.set_major_locator(MaxNLocator(7, steps=steps))
        draw_zero_line = axes.axhline  # type: ignore[assignment]
    axis.set_major_formatter(NumberFormatter(percent))
    axis.grid(True)
    if low <= 0 <= high:
        draw_zero_line(0, color=SECONDARY_COLOR, linewidth=0.8, zorder=0.9)
