"""The findings of `sensitivity`: what moves the metrics, and what can be told from noise."""

from collections.abc import Iterator, Sequence

from portexplain.formatting import format_list
from portexplain.results.sensitivity import CAPACITY_PATH, ParameterSweep, Sensitivity, Variant
from portexplain.results.values import MIN_SIGNIFICANT_SHARE, MetricValue

MAX_LISTED_VARIANTS = 4

type _Move = tuple[ParameterSweep, Variant]


def describe_findings(result: Sensitivity) -> Iterator[str]:
    """Yield sentences, on the variants without a score first."""
    if failures := [(sweep, each) for sweep, each in result.iter_variants() if each.status]:
        items = [f"{_format_move(move)} ({move[1].status})" for move in failures]
        yield f"Not scored: {format_list(items, MAX_LISTED_VARIANTS)}."
    inert = [sweep for sweep in result.parameters if _has_no_effect(sweep)]
    moves = [
        (sweep, variant)
        for sweep, variant in result.iter_variants()
        if variant.metrics and variant.value != sweep.value and sweep not in inert
    ]
    if moves:
        yield _describe_largest_move(result, moves)
        yield from _describe_significance(result.metrics, moves)
    if inert and inert[0].path == CAPACITY_PATH:
        yield (
            "No metric depends on the portfolio's size at these values. To measure capacity, the "
            "policy needs market impact (`b` of a TransactionCost) or a limit in money or volume."
        )
    elif inert:
        labels = format_list([sweep.label for sweep in inert])
        yield f"No metric changes at the values scored for {labels}."


def _has_no_effect(sweep: ParameterSweep) -> bool:
    edited = [variant for variant in sweep.variants if variant.value != sweep.value]
    changes = [score.change for variant in edited for score in variant.metrics.values()]
    return bool(changes) and all(abs(change) <= MIN_SIGNIFICANT_SHARE for change in changes)


def _describe_largest_move(result: Sensitivity, moves: Sequence[_Move]) -> str:
    metric = result.metrics[0]
    sweep, variant = max(moves, key=lambda move: abs(move[1].metrics[metric.name].change))
    score = variant.metrics[metric.name]
    if abs(score.change) <= MIN_SIGNIFICANT_SHARE:
        return f"No variant changes {metric.label}."
    if result.is_sweep:
        return _describe_sweep(sweep, metric)
    decimals = metric.choose_decimals([score.change])
    before, after = (metric.format_value(x, decimals=decimals) for x in (metric.value, score.value))
    return (
        f"{metric.label} is most sensitive to {sweep.label}: moving it from "
        f"{sweep.format_value(sweep.value)} to {sweep.format_value(variant.value)} takes "
        f"{metric.label} from {before} to {after}."
    )


def _describe_sweep(sweep: ParameterSweep, metric: MetricValue) -> str:
    sign = 1 if metric.higher_is_better else -1
    levels = {each.value: each.metrics[metric.name] for each in sweep.variants if each.metrics}
    decimals = metric.choose_decimals(score.change for score in levels.values())

    def format_level(level: float, value: float | None) -> str:
        return f"{metric.format_value(level, decimals=decimals)} at {sweep.format_value(value)}"

    best = max(levels, key=lambda value: sign * levels[value].value)
    worst = min(levels, key=lambda value: sign * levels[value].value)
    extremes = f"is {format_level(levels[best].value, best)}"
    if best != worst:
        extremes = (
            f"runs from {format_level(levels[worst].value, worst)} to a best of "
            f"{format_level(levels[best].value, best)}"
        )
    written = metric.format_value(metric.value, decimals=decimals)
    return (
        f"Over the values of {sweep.label}, {metric.label} {extremes}. As written "
        f"({sweep.format_value(sweep.value)}) it is {written}."
    )


def _describe_significance(metrics: Sequence[MetricValue], moves: Sequence[_Move]) -> Iterator[str]:
    if moves[0][1].metrics[metrics[0].name].low is None:
        yield "The window is too short to resample, so no change can be told from noise."
        return
    noisy = []
    for metric in metrics:
        significant = [move for move in moves if move[1].metrics[metric.name].is_significant]
        significant.sort(key=lambda move: -abs(move[1].metrics[metric.name].change))
        noisy += [] if significant else [metric.label]
        for verb, is_better in (("improves", True), ("worsens", False)):
            items = [
                f"{_format_move(move)} ({metric.format_value(change, signed=True)})"
                for move in significant
                if ((change := move[1].metrics[metric.name].change) > 0)
                == (metric.higher_is_better == is_better)
            ]
            if items:
                listed = format_list(items, MAX_LISTED_VARIANTS)
                yield f"{metric.label} {verb} by more than market noise with {listed}."
    if noisy:
        yield f"No change in {format_list(noisy)} can be told from market noise on this window."


def _format_move(move: _Move) -> str:
    sweep, variant = move
    return f"{sweep.label} at {sweep.format_value(variant.value)}"
