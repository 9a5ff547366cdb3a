"""Charts of one backtest: contributions, calendar returns, and Brinson and factor attribution."""

import math
from collections.abc import Container, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure, SubFigure

from portexplain.report.charts import bars, lines, style
from portexplain.report.charts.bars import WaterfallRow
from portexplain.report.charts.dates import MIN_TICK_SPACING, format_calendar_periods
from portexplain.results.attribution import Attribution
from portexplain.results.backtest import Backtest
from portexplain.results.performance import (
    Brinson,
    CalendarReturn,
    DrawdownEpisode,
    FactorAttribution,
    OtherContributions,
)
from portexplain.results.table import DISPLAY_TOLERANCE
from portexplain.results.values import MetricInfo, get_return_metric

MAX_EPISODE_ROWS = 7
MAX_FACTOR_ROWS = 8
BAR_GROUP_WIDTH = 0.76  # fraction of a calendar period
PERCENT = get_return_metric(())


def build_metric_rows(result: Attribution | Backtest, metric: MetricInfo) -> list[WaterfallRow]:
    """Return the waterfall of the contributions to `metric`, or [] if no listed stock has one."""
    stocks = result.players if isinstance(result, Attribution) else result.holdings
    values = {
        s.name: s.contributions[metric.name] for s in stocks if metric.name in s.contributions
    }
    if not values:
        return []
    others = result.other_contributions[metric.name]
    return _build_contribution_rows(
        values, others, result.substitute_names, "Policy", bars.MAX_WATERFALL_ROWS - 1
    )


def _build_contribution_rows(
    contributions: Mapping[str, float],
    others: OtherContributions,
    substitutes: Container[str],
    total_name: str,
    max_count: int,
) -> list[WaterfallRow]:
    """Return at most `max_count` rows of stocks, followed by cash, costs and the total."""
    stocks = _build_nonzero_rows(contributions)
    remainders = {"Other stocks": others.other_stocks, "Cash": others.cash, "Costs": others.costs}
    total = sum(contributions.values()) + sum(remainders.values())
    return [
        *bars.collapse_player_rows(stocks, substitutes, max_count),
        *_build_nonzero_rows(remainders, "remainder"),
        WaterfallRow(total_name, total, "total"),
    ]


def plot_contributions(
    rows: Sequence[WaterfallRow], metric: MetricInfo, parent: SubFigure | None = None
) -> Figure:
    return bars.plot_waterfall_rows(f"Contributions to {metric.label}", rows, metric, parent)


def plot_episode(episode: DrawdownEpisode, substitutes: Container[str] = ()) -> Figure:
    """Plot the contributions to the depth of a drawdown."""
    others = OtherContributions(cash=episode.cash, costs=episode.costs)
    rows = _build_contribution_rows(
        episode.contributions, others, substitutes, "Drawdown", MAX_EPISODE_ROWS
    )
    return bars.plot_waterfall_rows("Losses in the worst drawdown", rows, PERCENT)


def plot_brinson(brinson: Brinson) -> Figure:
    """Plot the effects that lead from the benchmark's compounded return to the policy's."""
    rows = [
        WaterfallRow("Benchmark", brinson.benchmark_return, "total"),
        WaterfallRow("Allocation", brinson.allocation),
        WaterfallRow("Selection", brinson.selection),
        *_build_nonzero_rows({"Cash": brinson.cash, "Costs": brinson.costs}, "remainder"),
        WaterfallRow("Policy", brinson.policy_return, "total"),
    ]
    return bars.plot_waterfall_rows("From the benchmark to the policy", rows, PERCENT)


def plot_factors(attribution: FactorAttribution) -> Figure:
    """Plot the largest factors' returns, the specific return, cash and costs."""
    factors = (WaterfallRow(factor.name, factor.contribution) for factor in attribution.factors)
    rows = [
        *bars.collapse_rows(factors, MAX_FACTOR_ROWS),
        WaterfallRow("Specific", attribution.specific),
        *_build_nonzero_rows({"Cash": attribution.cash, "Costs": attribution.costs}, "remainder"),
        WaterfallRow("Policy", attribution.total, "total"),
    ]
    return bars.plot_waterfall_rows("Return by factor", rows, PERCENT)


@style.use_chart_style()
def plot_calendar_returns(
    periods: Sequence[CalendarReturn], parent: SubFigure | None = None
) -> Figure:
    """Plot the policy's return in each of `periods`, beside the benchmark's if there is one."""
    series = {"Policy": [each.policy for each in periods]}
    if benchmark := [each.benchmark for each in periods if each.benchmark is not None]:
        series["Benchmark"] = benchmark
    title = "Return by year" if periods[0].period.isdigit() else "Return by month"
    figure, axes = style.create_axes(title, lines.LINE_CHART_HEIGHT, parent=parent)
    values = np.nan_to_num(list(series.values()), nan=0, posinf=0, neginf=0)
    style.configure_numeric_axis(axes.yaxis, [0.0, *values.flat], percent=True)
    width, handles = BAR_GROUP_WIDTH / len(series), []
    for index, color in enumerate((style.GOOD_COLOR, style.SECONDARY_COLOR)[: len(series)]):
        positions = np.arange(len(periods)) + (index - (len(series) - 1) / 2) * width
        handles.append(axes.bar(positions, values[index], width, color=color))
        for bar, each, value in zip(handles[-1], periods, values[index], strict=True):
            bar.set_url(style.encode_tooltip(f"{each.period}: {value:+z.2%}"))
    step = math.ceil(len(periods) * MIN_TICK_SPACING / style.HALF_WIDTH)
    labels = format_calendar_periods([each.period for each in periods[::step]])
    axes.set_xticks(range(0, len(periods), step), labels)
    margin = max(0.5, (4 - len(periods)) / 2 + 0.5)  # keeps a few bars narrow
    axes.set_xlim(-margin, len(periods) - 1 + margin)
    style.add_legend(axes, [group[0] for group in handles], list(series), above=True)
    return figure


def _build_nonzero_rows(
    values: Mapping[str, float], kind: bars.RowKind = "item"
) -> list[WaterfallRow]:
    return [
        WaterfallRow(name, value, kind)
        for name, value in values.items()
        if abs(value) > DISPLAY_TOLERANCE
    ]
