"""Convergence plots of `benchmark`: each estimator's score against its distinct coalitions."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from portexplain.report.charts import style
from portexplain.results.estimator_benchmark import ANTITHETIC_PAIRS, EstimatorBenchmark, Score

CONVERGENCE_HEIGHT = 340  # points
# For the estimators that are neither the default nor in an antithetic pair. The two lengths are
# coprime, so every combination occurs before one repeats.
_OTHER_COLORS = (style.SECONDARY_COLOR, "#e0a030", "#b5559a", style.TOTAL_COLOR)
_OTHER_MARKERS = ("s", "^", "D", "v", "x", "+", "*")

type ScoreField = Literal["mse", "relative_mse", "spearman"]


@dataclass(frozen=True)
class ConvergenceData:
    """The content of one plot."""

    title: str
    logarithmic: bool  # True for errors, False for correlations
    points: dict[str, list[tuple[float, float]]]  # estimator -> (distinct coalitions, score)


def collect_convergence_data(benchmark: EstimatorBenchmark) -> dict[str, list[ConvergenceData]]:
    """Return the plots of `benchmark` that have a point, by section heading."""
    paired = {name for row in benchmark.ablation for name in (row.plain, row.antithetic)}
    ablation = {name: curve for name, curve in benchmark.group_scores().items() if name in paired}
    curves = [(metric.label, benchmark.group_scores(metric.name)) for metric in benchmark.metrics]
    sections = {
        "Error": [
            _extract_points(f"{label}: mean squared error", scores, "mse")
            for label, scores in curves
        ],
        "Ranking of the stocks": [
            _extract_points(f"{label}: Spearman correlation", scores, "spearman")
            for label, scores in curves
        ],
        "Ablation": [
            _extract_points("Antithetic sampling: relative MSE", ablation, "relative_mse"),
            _extract_points("Antithetic sampling: Spearman correlation", ablation, "spearman"),
        ],
    }
    return {
        heading: non_empty
        for heading, plots in sections.items()
        if (non_empty := [data for data in plots if data.points])
    }


def _extract_points(
    title: str, curves: dict[str, dict[int, Score]], field: ScoreField
) -> ConvergenceData:
    """Omit undefined scores, and errors of 0, which a logarithmic axis cannot show."""
    logarithmic = field != "spearman"
    points: dict[str, list[tuple[float, float]]] = {}
    for estimator, curve in curves.items():
        for score in curve.values():
            value = getattr(score, field)
            if value is not None and (value > 0 or not logarithmic):
                points.setdefault(estimator, []).append((score.coalitions, value))
    return ConvergenceData(title, logarithmic, points)


@style.use_chart_style()
def plot_convergence(
    benchmark: EstimatorBenchmark, data: ConvergenceData, parent: SubFigure | None = None
) -> Figure:
    """Plot one line per estimator, with the legend in the order of the lines' last points.

    Args:
        data: An item from `collect_convergence_data(benchmark)`.
        parent: The subfigure to draw into. By default, a new figure is created.
    """
    figure, axes = style.create_axes(data.title, CONVERGENCE_HEIGHT, parent=parent)
    names = sorted(data.points, key=lambda name: -data.points[name][-1][1])
    line_styles = _assign_line_styles(benchmark)
    handles = [
        axes.plot(
            *zip(*data.points[name], strict=True),
            url=style.encode_tooltip(name),
            **line_styles[name],
        )[0]
        for name in names
    ]
    style.add_legend(axes, handles, names, labelspacing=0.45)

    coalition_counts, scores = zip(*(p for name in names for p in data.points[name]), strict=True)
    low, high = min(coalition_counts) / 1.15, max(*coalition_counts, benchmark.budgets[-1]) * 1.15
    budgets = [budget for budget in benchmark.budgets if budget >= low]
    axes.set(xscale="log", xlim=(low, high), xlabel="Distinct coalitions")
    axes.set_xticks(budgets, [f"{budget:,}" for budget in budgets])
    axes.xaxis.set_minor_locator(NullLocator())
    if data.logarithmic:
        min_exponent = math.floor(math.log10(min(scores)) - 0.05)
        max_exponent = math.ceil(math.log10(max(scores)) + 0.05)
        axes.set(yscale="log", ylim=(10.0**min_exponent, 10.0**max_exponent))
        axes.yaxis.set_major_locator(LogLocator(numticks=14))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"1e{round(math.log10(y))}"))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        style.configure_numeric_axis(axes.yaxis, scores)
    axes.grid(True)
    return figure


def _assign_line_styles(benchmark: EstimatorBenchmark) -> dict[str, dict[str, Any]]:
    """Return each estimator's Line2D properties, which are the same in every plot of `benchmark`.

    The default estimator and the antithetic ones are thick. A plain sampler is dashed, in the
    colour of its antithetic form.
    """
    thick = {"linewidth": 2, "marker": "o", "markersize": 3.5, "zorder": 3}
    styles: dict[str, dict[str, Any]] = {
        "auto": thick | {"color": style.SERIES_COLORS[0], "zorder": 4}
    }
    for color, pair in zip(style.SERIES_COLORS[2:], ANTITHETIC_PAIRS.values(), strict=False):
        plain, antithetic = pair
        styles[antithetic] = thick | {"color": color}
        styles[plain] = thick | {"color": color, "linewidth": 1, "ls": "--", "markersize": 2.5}
    for index, name in enumerate([name for name in benchmark.estimators if name not in styles]):
        styles[name] = {
            "color": _OTHER_COLORS[index % len(_OTHER_COLORS)],
            "marker": _OTHER_MARKERS[index % len(_OTHER_MARKERS)],
            "linewidth": 0.7,
            "markersize": 3.5,
        }
    return styles
