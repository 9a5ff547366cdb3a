"""The findings of a diff, and notes on its assumptions."""

from collections.abc import Iterator

from portexplain.analysis.checks import ROUNDING_TOLERANCE
from portexplain.analysis.diff.ranges import is_window_edit
from portexplain.analysis.provenance import (
    list_policy_names,
)
from portexplain.config.models import Spec
from portexplain.formatting import format_list
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.change.versions import Versions
from portexplain.results.diff import Diff
from portexplain.results.shares import Player
from portexplain.results.values import Metric

# An edit that opposes the change is named if its share is at least this fraction of the largest.
MIN_OPPOSING_FRACTION = 0.2


def describe_findings(result: Diff) -> tuple[str, ...]:
    if not result.players:
        return ()
    findings = [_describe_metric_change(result, metric) for metric in result.metrics]
    findings += _describe_noise(result)
    null_players = [
        player.name
        for player in result.players
        if all(
            abs(s.value) + (s.half_width or 0) <= ROUNDING_TOLERANCE for s in player.shares.values()
        )
    ]
    return (
        *findings,
        *([f"Nothing moved with {format_list(null_players)}."] if null_players else []),
    )


def _describe_metric_change(result: Diff, metric: Metric) -> str:
    def get_share(player: Player) -> float:
        return player.shares[metric.name].value

    def format_player(player: Player) -> str:
        return f"{player.name} ({metric.format_value(get_share(player), True, decimal_count)})"

    decimal_count = metric.choose_decimals(map(get_share, result.players))  # as in the table
    old, new = (
        metric.format_value(value, decimals=decimal_count)
        for value in (metric.baseline, metric.full)
    )
    if abs(metric.change) <= ROUNDING_TOLERANCE:
        return f"{metric.label} stays at {new}."
    verb = "improves" if (metric.change > 0) == metric.higher_is_better else "worsens"
    sentence = f"{metric.label} {verb} from {old} to {new}"
    if len(result.players) == 1:
        return f"{sentence}."
    *_, driver = ranked = sorted(result.players, key=lambda each: get_share(each) * metric.change)
    sentence += f", most of all through {format_player(driver)}"
    if -get_share(ranked[0]) / get_share(driver) >= MIN_OPPOSING_FRACTION:
        sentence += f"; {format_player(ranked[0])} pulls the other way"
    return f"{sentence}."


def _describe_noise(result: Diff) -> Iterator[str]:
    """Yield one sentence on which changes can be told from noise, unless nothing changed."""
    changed = [metric for metric in result.metrics if abs(metric.change) > ROUNDING_TOLERANCE]
    labels: dict[bool, list[str]] = {}
    for metric in changed:
        if (bounds := metric.bootstrap) is None:
            is_edited = any(map(is_window_edit, result.players))
            cause = "the window was edited" if is_edited else "the window is too short"
            yield f"The whole change cannot be tested against noise, because {cause}."
            return
        label = metric.label
        if not labels:
            decimals = metric.choose_decimals([bounds.low, bounds.high])
            low, high = (metric.format_value(x, True, decimals) for x in (bounds.low, bounds.high))
            label += f" (95% range {low} to {high})"
        labels.setdefault(bool(bounds.significant), []).append(label)
    clauses = [
        f"in {format_list(names, len(names))} {'can' if is_significant else 'cannot'}"
        for is_significant, names in labels.items()
    ]
    if clauses:
        contrast = f"; that {clauses[1]}" if len(clauses) > 1 else ""
        yield f"The change {clauses[0]} be told from noise{contrast}."


def describe_assumptions(
    old: Spec, new: Spec, versions: Versions, pool: EnginePool
) -> Iterator[str]:
    """Yield notes on how `versions` differ from the files as written, `old` and `new`."""
    old_name, new_name = list_policy_names([old, new])
    for name, written, compared in ((old_name, old, versions.old), (new_name, new, versions.new)):
        own, charged = (
            sorted(t.compute_key() for t in pool.get_charged_costs(s).values())
            for s in (written, compared)
        )
        if own != charged:
            yield (
                "Both versions are charged the same costs "
                f"({format_list([*compared.charged_costs])}), so the figures of {name} "
                "differ from its own backtest's. Only an edit to backtest.costs changes the charge."
            )
    for term_pair in versions.term_pairs:
        if term_pair.old_name and term_pair.new_name and term_pair.old_name != term_pair.new_name:
            yield (
                f"{term_pair.old_name} was renamed to {term_pair.new_name}, which is no edit in "
                "itself."
            )
