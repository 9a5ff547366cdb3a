"""Evaluates the `checks` of a policy file against an estimate."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from portexplain.analysis.options import SamplingOptions
from portexplain.analysis.policy_source import find_spec
from portexplain.analysis.records import extract_share, get_metric_info
from portexplain.arrays import FloatArray
from portexplain.config.models import Spec
from portexplain.config.section_models import Check
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_value
from portexplain.games.metrics import validate_metric_names
from portexplain.games.paired import PairedResampler
from portexplain.games.players import PlayerSet, validate_name
from portexplain.games.policy import PolicyGame
from portexplain.results.shares import CheckOutcome, Status
from portexplain.results.values import Range, Share
from portexplain.shapley.interface import Estimate
from portexplain.shapley.stopping import DEFAULT_PRECISION

# A share that is zero up to rounding error must pass `min: 0`.
ROUNDING_TOLERANCE = 1e-9
# Each further round of sampling narrows the intervals by this factor.
PRECISION_REFINEMENT_FACTOR = 2.5

Scope = Literal["policy", "player", "total", "edit"]


@dataclass(frozen=True)
class Threshold:
    """Bounds on one metric or one share. The field names are those of `CheckOutcome`.

    Attributes:
        subject: The player, group or edit; None for the whole policy or the total change.
        where: The location of the check in the policy file.
        confidence: The level of the test on resampled periods; None judges the observed value.
        test_count: The number of thresholds that one check on "*" expands to.
    """

    metric: str
    scope: Scope
    subject: str | None
    min: float | None
    max: float | None
    where: str
    confidence: float | None = None
    test_count: int = 1

    @classmethod
    def from_check(cls, check: Check, scope: Scope, subject: str | None, where: str) -> Self:
        return cls(check.metric, scope, subject, check.min, check.max, where, check.confidence)


def get_checked_metrics(spec: Spec | None, in_diff: bool = False) -> tuple[str, ...]:
    """Validate the metric of every check, and return those that this command's checks need."""
    if spec is None:
        return ()
    for index, check in enumerate(spec.checks):
        validate_metric_names([check.metric], spec.get_location("checks", index))
    return tuple(dict.fromkeys(threshold.metric for threshold in _iter_thresholds(spec, in_diff)))


def resolve_player_thresholds(
    game: PolicyGame, groups: Collection[str], spec: Spec | None = None
) -> list[Threshold]:
    """Return the checks without `change`, one per subject. A subject may be one of `groups`.

    Args:
        spec: The source of the checks; by default the policy of `game`.
    """
    thresholds = list(_iter_thresholds(spec or find_spec(game.problem), in_diff=False))
    excluded_players = set(PlayerSet.from_problem(game.problem).players) - set(game.players)
    for threshold in thresholds:
        if threshold.subject == "*" and not game.players:
            raise InputError(f'{threshold.where}: "*" names no player, since the game has none.')
        if threshold.subject in excluded_players:
            raise InputError(
                f"{threshold.where}: this check is on {format_value(threshold.subject)}, which "
                f"{format_option('players')} leaves out of the game. Drop that option or the check."
            )
        if threshold.subject not in (None, "*"):
            validate_name(
                str(threshold.subject), [*game.players, *groups], "player", threshold.where
            )
    return _expand_wildcards(thresholds, game.players)


def resolve_edit_thresholds(
    spec: Spec, edits: Sequence[str], paths: Sequence[str]
) -> list[Threshold]:
    """Return the checks without `player`, one per subject.

    Args:
        edits: The names of the edit game's players.
        paths: The other valid subjects. A check on one of these is omitted.
    """
    thresholds = []
    for threshold in _iter_thresholds(spec, in_diff=True):
        if threshold.subject in (None, "*", *edits):
            thresholds.append(threshold)
        else:
            description = "edit or part of the policy"
            validate_name(str(threshold.subject), [*edits, *paths], description, threshold.where)
    return _expand_wildcards(thresholds, edits)


def _expand_wildcards(thresholds: Sequence[Threshold], players: Sequence[str]) -> list[Threshold]:
    return [
        replace(threshold, subject=subject, test_count=len(subjects))
        for threshold in thresholds
        for subjects in [players if threshold.subject == "*" else [threshold.subject]]
        for subject in subjects
    ]


def evaluate_checks(
    thresholds: Sequence[Threshold],
    estimate: Estimate,
    players: Sequence[str],
    metrics: Sequence[str],
    resampler: PairedResampler | None = None,
) -> tuple[CheckOutcome, ...]:
    """Return each threshold's outcome.

    Args:
        players: The names of the estimate's rows.
        metrics: The names of its leading columns.
        resampler: The source of its trailing columns. Thresholds with `confidence` need it.
    """
    rows = {player: row for row, player in enumerate(players)}
    bounds = _compute_test_bounds(thresholds, estimate, rows, metrics, resampler)
    outcomes = []
    for threshold in thresholds:
        observed = _get_observed_share(threshold, estimate, rows, metrics.index(threshold.metric))
        status = _compute_status(threshold, observed, bounds.get(threshold))
        result_fields = {"observed": observed, "status": status, "bootstrap": bounds.get(threshold)}
        fields = vars(threshold) | result_fields | {"metric": get_metric_info(threshold.metric)}
        outcomes.append(CheckOutcome.model_validate(fields))
    return tuple(outcomes)


def _compute_test_bounds(
    thresholds: Sequence[Threshold],
    estimate: Estimate,
    rows: Mapping[str, int],
    metrics: Sequence[str],
    resampler: PairedResampler | None,
) -> dict[Threshold, Range]:
    """Return the bounds of each threshold with `confidence`, simultaneous within a "*" check."""
    families: dict[Threshold, list[Threshold]] = {}
    for threshold in dict.fromkeys(thresholds):
        if threshold.confidence is not None:
            key = replace(threshold, subject="*") if threshold.test_count > 1 else threshold
            families.setdefault(key, []).append(threshold)
    ranges = {}
    for key, family in families.items():
        assert resampler is not None and key.confidence is not None
        payoffs = np.array([_get_payoffs(threshold, estimate, rows) for threshold in family])
        values = payoffs[:, metrics.index(key.metric)]
        if bounds := resampler.compute_bounds(key.metric, values, payoffs, key.confidence):
            for threshold, low, high in zip(family, *bounds, strict=True):
                ranges[threshold] = Range(low=low, high=high)
    return ranges


def sample_until_decided[E: Estimate](
    compute_estimate: Callable[[SamplingOptions], E],
    sampling: SamplingOptions,
    evaluate: Callable[[E], Sequence[CheckOutcome]],
) -> E:
    """Tighten the precision and estimate again while a check is inconclusive and budget remains."""
    estimate = compute_estimate(sampling)
    while estimate.stopped == "precision" and _has_inconclusive_check(evaluate(estimate)):
        precision = (sampling.precision or DEFAULT_PRECISION) / PRECISION_REFINEMENT_FACTOR
        sampling = replace(sampling, precision=precision)
        try:
            refined = compute_estimate(sampling)
        except KeyboardInterrupt:
            return replace(estimate, stopped="interrupted")
        if refined.stopped == "interrupted" and refined.evaluations < estimate.evaluations:
            return replace(estimate, stopped="interrupted")
        if precision < ROUNDING_TOLERANCE:
            return refined
        estimate = refined
    return estimate


def _has_inconclusive_check(outcomes: Sequence[CheckOutcome]) -> bool:
    return any(outcome.status == "inconclusive" for outcome in outcomes)


def _iter_thresholds(spec: Spec | None, in_diff: bool) -> Iterator[Threshold]:
    if spec is None:
        return
    for index, check in enumerate(spec.checks):
        if (check.player if in_diff else check.change) is not None:
            continue
        scope: Scope = "policy"
        subject = check.change if in_diff else check.player
        if in_diff and subject == "total":
            scope, subject = "total", None
        elif subject is not None:
            scope = "edit" if in_diff else "player"
        yield Threshold.from_check(check, scope, subject, spec.get_location("checks", index))


def _get_observed_share(
    threshold: Threshold, estimate: Estimate, rows: Mapping[str, int], column: int
) -> Share:
    if threshold.subject is not None:
        return extract_share(estimate, rows[threshold.subject], column)
    return Share.from_exact_value(_get_payoffs(threshold, estimate, rows)[column])


def _get_payoffs(threshold: Threshold, estimate: Estimate, rows: Mapping[str, int]) -> FloatArray:
    """Return every column of the estimate for the threshold's subject."""
    if threshold.subject is not None:
        return estimate.values[rows[threshold.subject]]
    return estimate.full - estimate.baseline if threshold.scope == "total" else estimate.full


def _compute_status(threshold: Threshold, observed: Share, test_bounds: Range | None) -> Status:
    """Compare the 95% sampling interval, or else the value itself, with the limits.

    With `confidence`, each limit first moves outwards by the margin of the market's noise.
    """
    if threshold.confidence is not None and test_bounds is None:
        return "passed"
    low = observed.value if observed.low is None else observed.low
    high = observed.value if observed.high is None else observed.high
    lower_bound = -float("inf") if threshold.min is None else threshold.min - ROUNDING_TOLERANCE
    upper_bound = float("inf") if threshold.max is None else threshold.max + ROUNDING_TOLERANCE
    if test_bounds is not None:
        lower_bound -= test_bounds.high - observed.value
        upper_bound += observed.value - test_bounds.low
    if high < lower_bound or low > upper_bound:
        return "failed"
    return "passed" if lower_bound <= low and high <= upper_bound else "inconclusive"
