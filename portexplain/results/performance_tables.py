"""The typed tables of contributions, drawdowns, calendar returns, Brinson and factors."""

from collections.abc import Iterator, Mapping, Sequence

from portexplain.results.performance import Brinson, FactorAttribution, Performance
from portexplain.results.table import Column, SummaryRow, Table, build_dated_table, sum_rows
from portexplain.results.values import MetricInfo, get_return_metric

_PERCENT = get_return_metric(())
_RATIO = MetricInfo(name="exposure", label="Exposure", percent=False)
OTHER_CONTRIBUTION_LABELS = {"other_stocks": "Other stocks", "cash": "Cash", "costs": "Costs"}
_FACTOR_SOURCES = {
    "exposures": "Each period's stock returns are regressed on the exposures of {}.",
    "fitted": "Each period's stock returns are regressed on the statistical factors of {}.",
    "returns": "Each stock's returns are regressed on the factor returns of {}.",
}


def iter_performance_tables(
    result: Performance,
    metrics: Sequence[MetricInfo],
    contributions: Mapping[str, Mapping[str, float]],
) -> Iterator[Table]:
    """Yield the tables of reports. `contributions` is keyed by stock and then by metric."""
    if result.benchmark_metrics:
        yield _build_benchmark_table(result)
    if result.other_contributions:
        yield _build_contribution_table(result, metrics, contributions)
    if result.drawdowns:
        yield _build_drawdown_table(result)
    if result.calendar_returns:
        yield _build_calendar_table(result)
    if result.brinson:
        yield _build_brinson_table(result.brinson)
    if result.factors:
        yield _build_factor_table(result.factors)


def iter_performance_data_tables(result: Performance) -> Iterator[Table]:
    """Yield the tables that only `to_frame` exports."""
    if others := result.other_contributions:
        columns = [Column("name", None), *(Column(metric, None, "number") for metric in others)]
        rows = [
            {"name": name} | {metric: getattr(each, name) for metric, each in others.items()}
            for name in OTHER_CONTRIBUTION_LABELS
        ]
        yield Table("other_contributions", columns, rows)
    if result.drawdowns:
        episodes = [each.merge_contributions() for each in result.drawdowns]
        series = {name: [episode[name] for episode in episodes] for name in episodes[0]}
        peaks = [episode.peak for episode in result.drawdowns]
        yield build_dated_table("drawdown_contributions", peaks, series)


def _build_change_columns(labels: Mapping[str, str]) -> list[Column]:
    """Return additive columns of percentages that share their decimal places."""
    return [
        Column(name, label, "change", _PERCENT, is_additive=True, precision_from=tuple(labels))
        for name, label in labels.items()
    ]


def _build_benchmark_table(result: Performance) -> Table:
    columns = [
        Column("metric", "Metric", "metric"),
        Column("policy", "Policy", "level"),
        Column("benchmark", "Benchmark", "level"),
    ]
    rows = [
        {"metric": metric.with_full_label(), "policy": metric.policy, "benchmark": metric.benchmark}
        for metric in result.benchmark_metrics
    ]
    return Table("benchmark_metrics", columns, rows, title="Against the benchmark")


def _build_contribution_table(
    result: Performance,
    metrics: Sequence[MetricInfo],
    contributions: Mapping[str, Mapping[str, float]],
) -> Table:
    others = result.other_contributions
    columns = [
        Column(metric.name, metric.label, "change", metric, is_additive=True)
        for metric in metrics
        if metric.name in others
    ]
    rows = [{"name": stock, **values} for stock, values in contributions.items()]
    parts = {"  Stocks": sum_rows(columns, rows)} if rows else {}
    for name, label in OTHER_CONTRIBUTION_LABELS.items():
        values = {metric: getattr(each, name) for metric, each in others.items()}
        if name != "other_stocks" or any(values.values()):
            parts[f"+ {label}"] = values
    summary_rows = [SummaryRow(label, values) for label, values in parts.items()]
    total = SummaryRow("= Policy", sum_rows(columns, list(parts.values())), is_level=True)
    return Table(
        "contributions",
        [Column("name", "Stock"), *columns],
        rows,
        [*summary_rows, total],
        title="Contributions",
        description="What each stock did in this backtest, with no re-optimisation.",
        sort_key=lambda row: -abs(row[columns[0].name]),
    )


def _build_drawdown_table(result: Performance) -> Table:
    columns = [
        Column("peak", "Peak"),
        Column("trough", "Trough"),
        Column("recovery", "Recovery", null_text="not yet"),
        Column("depth", "Depth", "level", _PERCENT),
        Column("largest_loss", "Largest loss"),
        Column("largest_loss_contribution", "Contribution", "change", _PERCENT),
    ]
    rows = []
    for episode in result.drawdowns:
        losses = episode.merge_contributions()
        name = min(losses, key=losses.__getitem__)
        largest = {"largest_loss": name, "largest_loss_contribution": losses[name]}
        rows.append(episode.model_dump(include={"peak", "trough", "recovery", "depth"}) | largest)
    return Table("drawdowns", columns, rows, title="Deepest drawdowns")


def _build_calendar_table(result: Performance) -> Table:
    labels = {"policy": "Policy"}
    if result.benchmark_metrics:
        labels |= {"benchmark": "Benchmark", "active": "Active"}
    dates = [Column("period", "Period"), Column("start", None), Column("end", None)]
    rows = [each.model_dump() for each in result.calendar_returns]
    columns = [*dates, *_build_change_columns(labels)]
    return Table("calendar_returns", columns, rows, title="Calendar returns")


def _build_brinson_table(brinson: Brinson) -> Table:
    columns = [
        Column("name", "Group"),
        Column("weight", "Weight", "weight", is_additive=True),
        Column("benchmark_weight", "Benchmark weight", "weight", is_additive=True),
        *_build_change_columns(
            {"allocation": "Allocation", "selection": "Selection", "total": "Total"}
        ),
    ]
    rows = [
        group.model_dump() | {"total": group.allocation + group.selection}
        for group in brinson.groups
    ]
    summary_rows = [
        SummaryRow("  Groups", sum_rows(columns, rows)),
        SummaryRow("+ Cash", {"total": brinson.cash}),
        SummaryRow("+ Costs", {"total": brinson.costs}),
        SummaryRow("= Active return", {"total": brinson.active_return}),
    ]
    description = "The compounded return less the benchmark's, by Brinson-Fachler and Carino."
    return Table("brinson", columns, rows, summary_rows, "Brinson attribution", description)


def _build_factor_table(attribution: FactorAttribution) -> Table:
    columns = [Column("name", "Factor"), Column("exposure", "Exposure", "level", _RATIO)]
    labels = {"return": "Return"}
    if attribution.active_total is not None:
        columns.append(Column("active_exposure", "Active exposure", "change", _RATIO))
        labels["active_return"] = "Active return"
    columns += _build_change_columns(labels)
    rows = attribution.build_json_fields()["factors"]
    parts = {
        "+ Specific": (attribution.specific, attribution.active_specific),
        "+ Cash": (attribution.cash, attribution.active_cash),
        "+ Costs": (attribution.costs, attribution.costs),
        "= Return": (attribution.total, attribution.active_total),
    }
    summary_rows = [
        SummaryRow("  Factors", sum_rows(columns, rows)),
        *(
            SummaryRow(label, dict(zip(labels, each, strict=False)))
            for label, each in parts.items()
        ),
    ]
    description = _FACTOR_SOURCES[attribution.method].format(attribution.source)
    return Table("factors", columns, rows, summary_rows, "Factor attribution", description)
