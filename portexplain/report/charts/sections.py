"""Select the charts of an HTML report, and render them as inline SVG."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup
from matplotlib.figure import Figure

from portexplain.report.charts import (
    bars,
    convergence,
    heatmap,
    lines,
    performance,
    scatter,
    sensitivity,
    style,
)
from portexplain.report.charts.export import render_svg
from portexplain.report.charts.multipliers import plot_multipliers
from portexplain.report.page import Topic
from portexplain.results.attribution import Attribution
from portexplain.results.backtest import Backtest
from portexplain.results.diff import Diff
from portexplain.results.estimator_benchmark import EstimatorBenchmark
from portexplain.results.sensitivity import Sensitivity
from portexplain.results.shares import SharesResult

type CaptionedFigure = tuple[str, Figure, str]  # section heading, figure, caption

_EQUITY_CAPTION = "Gain since the first date, net of costs."
_DRAWDOWN_CAPTION = "Fall from the highest value so far."


@dataclass(frozen=True)
class InlineChart:
    """A chart as the HTML template needs it. `title` and `caption` are plain text."""

    title: str
    caption: str
    svg: Markup
    is_wide: bool


def render_chart_sections(
    result: Backtest | SharesResult | EstimatorBenchmark | Sensitivity,
) -> dict[str, list[InlineChart]]:
    """Return the charts of `result` by section heading, with ids that are unique among them."""
    sections: dict[str, list[InlineChart]] = {}
    for index, (heading, figure, caption) in enumerate(_plot_figures(result)):
        _remove_title(figure)
        chart = InlineChart(
            title=str(figure.get_label()),
            caption=caption,
            svg=Markup(render_svg(figure, id_prefix=f"chart{index}")),
            is_wide=round(figure.bbox.width) == style.FULL_WIDTH,
        )
        sections.setdefault(heading, []).append(chart)
    return sections


def _remove_title(figure: Figure) -> None:
    """Remove the title and its height, because the page shows it in a <figcaption>."""
    (title,) = figure.texts
    title.set(visible=False, in_layout=False)
    figure.set_figheight(figure.get_figheight() - style.TITLE_HEIGHT / style.POINTS_PER_INCH)


def _plot_figures(
    result: Backtest | SharesResult | EstimatorBenchmark | Sensitivity,
) -> Iterator[CaptionedFigure]:
    if isinstance(result, Attribution | Backtest):
        yield from _plot_policy(result)
    elif isinstance(result, Sensitivity):
        yield from sensitivity.plot_figures(result)
    elif isinstance(result, EstimatorBenchmark):
        for heading, plots in convergence.collect_convergence_data(result).items():
            for data in plots:
                caption = "The mean over games and seeds."
                if data.logarithmic:
                    caption += " An error of 0 is not drawn."
                yield heading, convergence.plot_convergence(result, data), caption
    elif isinstance(result, Diff):
        yield from _plot_diff(result)


def _plot_policy(result: Attribution | Backtest) -> Iterator[CaptionedFigure]:
    """Yield the charts of `attribute` or `backtest`, under the headings of `Topic`."""
    if curves := result.curves:
        caption = _EQUITY_CAPTION
        if curves.benchmark:
            caption += " The benchmark pays none."
        elif curves.baseline:
            caption += " Baseline: no stock or term."
        yield Topic.OVERVIEW, lines.plot_equity(curves, episodes=result.drawdowns), caption
        figure = lines.plot_drawdown(curves, episodes=result.drawdowns)
        yield Topic.DRAWDOWNS, figure, _DRAWDOWN_CAPTION
    for episode in result.drawdowns[:1]:
        caption = f"From {episode.peak} to {episode.trough}, relative to the value at the peak."
        yield Topic.DRAWDOWNS, performance.plot_episode(episode, result.substitute_names), caption
    # In an attribution the second column holds the first metric's shares.
    for metric in result.metrics[: 1 if isinstance(result, Attribution) else 2]:
        if rows := performance.build_metric_rows(result, metric):
            caption = "What each position did in the policy as it ran."
            yield Topic.STOCKS, performance.plot_contributions(rows, metric), caption
    if result.multipliers:
        caption = "The forecast return a period that a looser limit would add, per unit of it."
        for figure in plot_multipliers(result.multipliers):
            yield Topic.MULTIPLIERS, figure, caption
    if result.calendar_returns:
        figure = performance.plot_calendar_returns(result.calendar_returns)
        yield Topic.RETURNS, figure, "Compounded. The first and the last may be partial."
    if result.brinson:
        caption = "Allocation is the choice of groups, and selection that of stocks within them."
        yield Topic.BRINSON, performance.plot_brinson(result.brinson), caption
    if result.factors:
        caption = "Annualised. The specific return is what the factors do not explain."
        yield Topic.FACTORS, performance.plot_factors(result.factors), caption
    if isinstance(result, Attribution) and result.players:
        yield from _plot_attribution(result)


def _plot_attribution(result: Attribution) -> Iterator[CaptionedFigure]:
    metric = result.metrics[0]
    yield from _plot_shares(Topic.STOCKS, result)
    if any(player.average_weight is not None for player in result.players):
        caption = "A stock that is not held has a share if it is held when others are left out."
        if any(metric.name in player.contributions for player in result.players):
            caption = "On the dashed line, a stock's share equals its contribution."
        yield Topic.STOCKS, scatter.plot_stock_shares(result, metric), caption
    yield from _plot_interactions(Topic.PAIRS, result)
    if result.over_time:
        figure = lines.plot_cumulative_shares(
            result.over_time, result.window.end, result.substitute_names
        )
        caption = "Each line adds up a player's share of what was earned since the first date."
        yield Topic.OVER_TIME, figure, caption


def _plot_diff(result: Diff) -> Iterator[CaptionedFigure]:
    if result.players:
        yield from _plot_shares("From the old policy to the new", result)
    yield from _plot_interactions("Why", result)
    for curve in result.effects:
        caption = "The edit's share had the setting gone only this far, with its 95% interval."
        yield "Why", lines.plot_effect(curve, result.metric(curve.metric)), caption
    if result.curves:
        yield "When", lines.plot_equity(result.curves, ("New", "Old")), _EQUITY_CAPTION
        yield "When", lines.plot_drawdown(result.curves, ("New", "Old")), _DRAWDOWN_CAPTION


def _plot_shares(heading: str, result: SharesResult) -> Iterator[CaptionedFigure]:
    for metric in result.metrics:
        caption = "What each adds on average."
        if result.substitute_names:
            caption += " Hatched: substitutes."
        if any(row.half_width for row in bars.build_share_rows(result, metric)):
            caption += " Thin line: 95% interval."
        yield heading, bars.plot_waterfall(result, metric), caption
    caption = "The part of all shares, whatever their sign, averaged over the metrics."
    yield heading, bars.plot_importance(result), caption


def _plot_interactions(heading: str, result: SharesResult) -> Iterator[CaptionedFigure]:
    metric = result.metrics[0]
    if any(metric.name in pair.shares for pair in result.interactions):
        caption = "Teal pairs do better together than apart, and orange pairs worse."
        yield heading, heatmap.plot_interactions(result, metric), caption
