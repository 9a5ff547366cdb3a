"""The first screen of an HTML report: key figures, main drivers, worst drawdown and noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from portexplain.report.document import DisplayTable, Tone
from portexplain.report.table_format import NumberFormat, TableFormatter
from portexplain.results.attribution import Attribution
from portexplain.results.backtest import Backtest
from portexplain.results.diff import Diff
from portexplain.results.performance import ComparedMetric
from portexplain.results.shares import Player
from portexplain.results.table import DISPLAY_TOLERANCE, Column, Row, Table, get_point_value
from portexplain.results.values import Metric, MetricInfo, get_return_metric

MAX_KEY_FIGURES = 7
MAX_DRIVERS = 8
MAX_TERM_DRIVERS = 2  # more only if there are too few stocks
_KEY_METRICS = (
    *("total_return", "return", "volatility", "sharpe", "drawdown"),
    *("tracking_error", "information_ratio"),
)
_KEY_LABELS = {
    "return": "Annualised mean return",
    "sharpe": "Sharpe ratio",
    "drawdown": "Maximum drawdown",
}
_TOTAL_RETURN = MetricInfo(name="total_return", label="Total return", percent=True)


@dataclass(frozen=True)
class KeyFigure:
    """A metric's value at the top of the page, and what it is compared with."""

    label: str
    value: str
    comparison: str = ""
    change: str = ""
    tone: Tone = "plain"  # of `change`


@dataclass(frozen=True)
class Overview:
    """The plain text and the table that surround the chart of the portfolio's value."""

    warnings: Sequence[str]
    drivers_title: str
    drivers_caption: str
    drivers: DisplayTable | None
    drawdown: Sequence[str]
    noise: Sequence[str]


def build_key_figures(result: Attribution | Backtest) -> list[KeyFigure]:
    """Return the first metric, then as many of the usual figures and the other metrics as fit."""
    metrics = {
        metric.name: _to_compared(
            metric, metric.full if isinstance(metric, Metric) else metric.value
        )
        for metric in result.metrics
    }
    if result.curves:
        metrics.setdefault("total_return", _to_compared(_TOTAL_RETURN, result.curves.full[-1] - 1))
    names = list(dict.fromkeys([*_KEY_METRICS, *metrics]))
    metrics |= {metric.name: metric for metric in result.benchmark_metrics}
    names = [name for name in names if name in metrics]
    kept = sorted(names, key=lambda name: name != result.metrics[0].name)[:MAX_KEY_FIGURES]
    return [_format_key_figure(metrics[name]) for name in names if name in kept]


def _to_compared(metric: MetricInfo, value: float) -> ComparedMetric:
    fields = metric.model_dump(include=set(MetricInfo.model_fields))
    return ComparedMetric(**fields, policy=value, benchmark=None)


def _format_key_figure(metric: ComparedMetric) -> KeyFigure:
    decimals = metric.choose_decimals([metric.policy, metric.benchmark or 0.0])
    value = metric.format_value(metric.policy, decimals=decimals)
    figure = KeyFigure(_KEY_LABELS.get(metric.name, metric.label), value)
    if metric.benchmark is None:
        return figure
    benchmark = metric.format_value(metric.benchmark, decimals=decimals)
    return replace(figure, comparison=f"Benchmark {benchmark}")


def build_change_figures(result: Diff) -> list[KeyFigure]:
    """Return each metric of the new policy, with its change from the old one."""
    figures = []
    for metric in result.metrics:
        number_format = NumberFormat.from_values(metric, [metric.baseline, metric.full])
        full = number_format.format_value(metric.full, signed=False)
        baseline = number_format.format_value(metric.baseline, signed=False)
        change = number_format.format_value(metric.change)
        tone = number_format.bars.get_tone(metric.change) if change[0] in "+-" else "muted"
        comparison = f"from the old policy's {baseline}"
        figures.append(KeyFigure(metric.label, full, comparison, change, tone))
    return figures


def build_overview(result: Attribution | Backtest) -> Overview:
    if isinstance(result, Attribution):
        table = _build_player_drivers(result)
    else:
        table = _build_holding_drivers(result)
    formatter = TableFormatter(table)
    rows = [formatter.format_row(row, row["section"]) for row in table.rows]
    return Overview(
        warnings=result.select_sentences("warning") or result.coalition_warnings,
        drivers_title=table.title,
        drivers_caption=table.description,
        drivers=formatter.build_table(rows) if rows else None,
        drawdown=result.select_sentences("drawdown"),
        noise=result.select_sentences("noise"),
    )


def _build_player_drivers(result: Attribution) -> Table:
    """Return the held stocks and the terms that matter most to the first metric."""
    metric = result.metrics[0]
    has_contributions = any(metric.name in player.contributions for player in result.players)

    def build_row(player: Player) -> Row:
        return {
            "section": "Stock" if player.kind == "stock" else "Term",
            "name": player.name,
            "contribution": player.contributions.get(metric.name),
            "share": player.shares[metric.name],
        }

    stocks = [build_row(p) for p in result.players if p.kind == "stock" and not p.is_substitute]
    terms = [build_row(player) for player in result.players if player.kind != "stock"]
    terms = _select_extremes(terms, "share", max(MAX_TERM_DRIVERS, MAX_DRIVERS - len(stocks)))
    key = "contribution" if has_contributions else "share"
    rows = [*_select_extremes(stocks, key, MAX_DRIVERS - len(terms)), *terms]
    share = Column(
        "share", "Share", "share", metric, has_bars=True, precision_from=("contribution", "share")
    )
    columns = [Column("name", "Stock"), share]
    choice = (
        "depart from the benchmark" if result.absent == "benchmark" else "have it in the policy"
    )
    caption = f"Share: what it was worth to {choice}."
    if has_contributions:
        columns.insert(1, replace(share, name="contribution", label="Contribution", kind="change"))
        caption = f"Contribution: what the position did. {caption}"
    title = f"Main drivers of {metric.label}"
    return Table("drivers", columns, rows, title=title, description=caption)


def _build_holding_drivers(result: Backtest) -> Table:
    rows = [{"section": "Stock", **holding.model_dump()} for holding in result.holdings]
    unit = get_return_metric(result.metrics)
    columns = [
        Column("name", "Stock"),
        Column("average_weight", "Average weight", "weight"),
        Column("profit", "Contribution", "change", unit, has_bars=True),
    ]
    return Table(
        "drivers",
        columns,
        _select_extremes(rows, "profit", MAX_DRIVERS),
        title="Main drivers of the return",
        description="The largest gains and losses: weight times return, annualised.",
    )


def _select_extremes(rows: Sequence[Row], key: str, max_count: int) -> list[Row]:
    """Return the nonzero `rows` of the largest magnitude, in descending order.

    A third of `max_count` is reserved for each sign, so that large gains do not hide all losses.
    """
    nonzero = [row for row in rows if abs(get_point_value(row[key])) > DISPLAY_TOLERANCE]
    nonzero.sort(key=lambda row: -get_point_value(row[key]))
    if len(nonzero) <= max_count:
        return nonzero
    values = [get_point_value(row[key]) for row in nonzero]
    reserved = max_count // 3
    ranked = sorted(
        range(len(values)),
        key=lambda index: (
            (index if values[index] > 0 else len(values) - 1 - index) >= reserved,
            -abs(values[index]),
        ),
    )
    return [nonzero[index] for index in sorted(ranked[:max_count])]
