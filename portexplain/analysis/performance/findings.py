"""The findings on one backtest, which `attribute` and `backtest` share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from portexplain.formatting import format_list
from portexplain.results.backtest import Backtest
from portexplain.results.findings import Finding, tag_sentences
from portexplain.results.performance import Performance, RatioRange
from portexplain.results.values import MetricInfo, get_return_metric

MAX_LISTED_NAMES = 3
# A value is named only if it is at least this fraction of the largest of its kind.
MIN_RELATIVE_SIZE = 0.1

_PERCENT = get_return_metric(())


def describe_backtest(result: Backtest) -> list[Finding]:
    values = [(metric, metric.value) for metric in result.metrics]
    profits = {holding.name: holding.profit for holding in result.holdings}
    return [
        Finding("performance", describe_metrics(values)),
        *tag_sentences("performance", describe_benchmark(result)),
        *tag_sentences("drivers", describe_contributions(profits, _PERCENT)),
        *tag_sentences("factors", describe_factors(result)),
        *tag_sentences("drawdown", describe_deepest_drawdown(result)),
        Finding("noise", describe_ranges(result.ratio_ranges)),
    ]


def describe_metrics(values: Sequence[tuple[MetricInfo, float]]) -> str:
    clauses = [
        f"the {metric.noun}{'' if index else ' is'} {metric.format_value(value)}"
        for index, (metric, value) in enumerate(values[:MAX_LISTED_NAMES])
    ]
    return f"T{format_list(clauses)[1:]}."


def describe_benchmark(result: Performance) -> Iterator[str]:
    metrics = {metric.name: metric for metric in result.benchmark_metrics}
    total = metrics.get("total_return")
    if total and total.benchmark is not None:
        returns, tracking_error = (total.policy, total.benchmark), metrics["tracking_error"]
        decimals = total.choose_decimals(returns)
        policy, benchmark = (total.format_value(each, True, decimals) for each in returns)
        yield (
            f"In total the policy returned {policy} and its benchmark "
            f"{benchmark}, with a tracking error of "
            f"{tracking_error.format_value(tracking_error.policy)}."
        )


def describe_contributions(
    contributions: Mapping[str, float], metric: MetricInfo, scope: str = ""
) -> Iterator[str]:
    """Name the largest positive and negative `contributions`. `scope` qualifies their stocks."""
    decimals = metric.choose_decimals(contributions.values())
    texts = {
        name: metric.format_value(value, signed=True, decimals=decimals)
        for name, value in select_largest_values(contributions).items()
    }
    sides = ([f"{name} ({text})" for name, text in texts.items() if text[0] == s] for s in "+-")
    if names := [name for side in sides for name in side[:MAX_LISTED_NAMES]]:
        yield (
            f"The main contribution{'s' if len(names) > 1 else ''} to the "
            f"{metric.noun}{scope} came from {format_list(names)}."
        )


def describe_factors(result: Performance) -> Iterator[str]:
    if attribution := result.factors:
        parts = (sum(each.contribution for each in attribution.factors), attribution.specific)
        decimals = _PERCENT.choose_decimals(parts)
        common, specific = (_PERCENT.format_value(part, True, decimals) for part in parts)
        yield (
            f"Of the annualised return, {common} came from the factors of {attribution.source} "
            f"and {specific} was specific to the stocks."
        )


def select_largest_values(values: Mapping[str, float]) -> dict[str, float]:
    """Return those of at least `MIN_RELATIVE_SIZE` of the largest, in descending magnitude."""
    min_size = MIN_RELATIVE_SIZE * max(map(abs, values.values()), default=0.0)
    ranked = sorted(values.items(), key=lambda item: -abs(item[1]))
    return {name: value for name, value in ranked if abs(value) >= min_size}


def describe_deepest_drawdown(result: Performance) -> Iterator[str]:
    for episode in result.drawdowns[:1]:
        contributions = episode.merge_contributions()
        losses = select_largest_values({k: v for k, v in contributions.items() if v < 0})
        decimals = _PERCENT.choose_decimals([episode.depth])
        names = [
            f"{name} ({_PERCENT.format_value(loss, decimals=decimals)})"
            for name, loss in losses.items()
        ]
        recovery = f"recovered on {episode.recovery}" if episode.recovery else "not yet recovered"
        yield (
            f"The worst drawdown, {_PERCENT.format_value(episode.depth)}, ran from {episode.peak} "
            f"to {episode.trough} ({recovery}). "
            f"{'The largest losses' if len(names) > 1 else 'The main loss'} came from "
            f"{format_list(names[:MAX_LISTED_NAMES])}."
        )


def describe_ranges(ranges: Iterable[RatioRange]) -> str:
    """Say whether each of the policy's own ratios can be told from zero."""
    sentences = [
        f"The {ratio.noun} {'cannot' if ratio.low <= 0 <= ratio.high else 'can'} be "
        f"told from zero (95% range {ratio.low:z.2f} to {ratio.high:z.2f})."
        for ratio in ranges
    ]
    return " ".join(sentences) or "The window has too few periods to tell any result from noise."
