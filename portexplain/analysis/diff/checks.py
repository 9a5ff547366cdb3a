"""The checks of a diff: their evaluation, and how the old file's relate to the new file's."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from portexplain.analysis import checks
from portexplain.arrays import FloatArray
from portexplain.config.catalog import CATALOG
from portexplain.config.models import Spec
from portexplain.config.section_models import Check, LocatedCheck
from portexplain.config.terms import Term
from portexplain.games.change.edits import (
    SECTIONS,
    UNIVERSE,
    Edit,
    EditPlayer,
    format_setting,
    list_setting_keys,
)
from portexplain.games.change.versions import Versions
from portexplain.games.metrics import METRICS
from portexplain.games.paired import PairedResampler
from portexplain.results.shares import CheckOutcome, LoosenedCheck
from portexplain.shapley.interface import Estimate


class DiffChecks:
    """The thresholds of a diff. A check on a path applies to the sum of the players under it."""

    def __init__(
        self, versions: Versions, metrics: list[str], resampler: PairedResampler | None
    ) -> None:
        self._resampler = resampler
        spec, self._metrics = versions.new, metrics
        self._names = [player.name for player in versions.players]
        self._rows_by_path: dict[str, list[int]] = {}
        aggregate_thresholds = []
        for index, check in enumerate(spec.checks):
            path = check.change
            if path is None or path in self._names:
                continue
            if rows := [
                row for row, each in enumerate(versions.players) if _has_edit_under(each, path)
            ]:
                self._rows_by_path[path] = rows
                where = spec.get_location("checks", index)
                aggregate_thresholds.append(checks.Threshold.from_check(check, "edit", path, where))
        known = [*iter_change_paths(spec), *iter_change_paths(versions.old), *self._rows_by_path]
        self.thresholds = (
            checks.resolve_edit_thresholds(spec, self._names, known) + aggregate_thresholds
        )

    def compute_outcomes(self, estimate: Estimate) -> tuple[CheckOutcome, ...]:
        def append_sums(rows: FloatArray | None) -> FloatArray | None:
            if rows is None:
                return None
            return np.vstack(
                [rows, *(rows[each].sum(axis=0) for each in self._rows_by_path.values())]
            )

        sums: dict[str, Any] = {
            key: append_sums(getattr(estimate, key)) for key in ("values", "low", "high")
        }
        names = [*self._names, *self._rows_by_path]
        return checks.evaluate_checks(
            self.thresholds, replace(estimate, **sums), names, self._metrics, self._resampler
        )


def _has_edit_under(player: EditPlayer, path: str) -> bool:
    return any(_changes_path(edit, path) for edit in player.edits)


def _changes_path(edit: Edit, path: str) -> bool:
    """Test whether `edit` lies under `path`, or replaces a value that contains `path`."""
    if edit.keys == UNIVERSE and path.startswith(f"{edit.path}."):
        return path.removeprefix(f"{edit.path}.") in set(edit.old) ^ set(edit.new)
    # An edit with the keys ("policy",) replaces the whole section.
    paths = ("policy",) if edit.keys == ("policy",) else edit.inner_paths or (edit.path,)
    return any(_is_under(each, path) or _is_under(path, each) for each in paths)


def _is_under(path: str, ancestor: str) -> bool:
    return f"{path}.".startswith(f"{ancestor}.")


def iter_change_paths(spec: Spec) -> Iterator[str]:
    """Yield every path in `spec` that a check's `change` may name."""
    yield from ("data", "backtest", "policy", "policy.objective", "policy.constraints")
    yield from ("policy.python", *(".".join(keys) for keys in list_setting_keys()))
    yield from (f"data.universe.{stock}" for stock in spec.data.universe or ())
    yield from _iter_term_paths("policy.rule", spec.policy.rule)
    for section in SECTIONS:
        for name, term in getattr(spec.policy, section).items():
            yield from _iter_term_paths(f"policy.{section}.{name}", term)


def _iter_term_paths(path: str, value: Any) -> Iterator[str]:
    yield path
    if isinstance(value, Term):
        arguments = CATALOG[value.type].arguments if value.code is None else value.arguments
        for name in ("weight", "max", *arguments):
            yield from _iter_term_paths(f"{path}.{name}", value.get_argument(name))


def list_inherited_checks(versions: Versions) -> list[LocatedCheck]:
    """Return the old file's valid checks that the new file lacks, with renamed terms followed."""
    paths = {None, "*", "total", *(player.name for player in versions.players)}
    paths |= {*iter_change_paths(versions.old), *iter_change_paths(versions.new)}
    renamed = (
        (_apply_renames(each, versions), where) for each, where in versions.old.list_checks()
    )
    return [
        LocatedCheck(check, where)
        for check, where in renamed
        if check not in versions.new.checks and check.metric in METRICS and check.change in paths
    ]


def find_loosened_checks(versions: Versions) -> tuple[LoosenedCheck, ...]:
    """Return each old check that the new checks together no longer imply."""
    loosened = []
    for check in versions.old.checks:
        matching_checks = [
            each
            for each in versions.new.checks
            if _is_matching_check(each, _apply_renames(check, versions))
        ]
        # A higher confidence lets a value lie further beyond the limit.
        strict_checks = [
            each for each in matching_checks if (each.confidence or 0) <= (check.confidence or 0)
        ]
        lower_bound = max(map(_get_lower_bound, strict_checks), default=-math.inf)
        upper_bound = min(map(_get_upper_bound, strict_checks), default=math.inf)
        if lower_bound < _get_lower_bound(check) or upper_bound > _get_upper_bound(check):
            new = " and ".join(map(_format_check, matching_checks)) or None
            loosened.append(LoosenedCheck(old=_format_check(check), new=new))
    return tuple(loosened)


def _apply_renames(check: Check, versions: Versions) -> Check:
    for term_pair in versions.term_pairs:
        old_path = f"policy.{term_pair.section}.{term_pair.old_name}"
        if term_pair.old_name and check.player == term_pair.old_name:
            return check.model_copy(update={"player": term_pair.name})
        if term_pair.old_name and _is_under(str(check.change), old_path):
            change = term_pair.path + str(check.change).removeprefix(old_path)
            return check.model_copy(update={"change": change})
    return check


def _is_matching_check(new: Check, old: Check) -> bool:
    def is_covered(new_subject: str | None, old_subject: str | None) -> bool:
        return new_subject == old_subject or (
            new_subject == "*" and old_subject not in (None, "total")
        )

    same_subject = is_covered(new.player, old.player) and is_covered(new.change, old.change)
    return new.metric == old.metric and same_subject


def _get_lower_bound(check: Check) -> float:
    return -math.inf if check.min is None else check.min


def _get_upper_bound(check: Check) -> float:
    return math.inf if check.max is None else check.max


def _format_check(check: Check) -> str:
    given = check.model_dump(exclude_none=True)
    order = ("metric", "player", "change", "min", "max", "confidence")
    return format_setting({key: given[key] for key in order if key in given})
