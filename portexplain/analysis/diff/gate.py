"""The entry point of `diff`: decides which checks apply, and on what each is evaluated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from portexplain.analysis import checks, records
from portexplain.analysis.attribute.cached import attribute_policy
from portexplain.analysis.diff.checks import find_loosened_checks, list_inherited_checks
from portexplain.analysis.diff.commit_tree import MISSING_SUBMODULE_COMMIT
from portexplain.analysis.diff.compute import explain_change
from portexplain.analysis.diff.old_settings import (
    FIXED_PATHS,
    apply_old_settings,
    uses_old_settings,
)
from portexplain.analysis.diff.revisions import PolicyVersions
from portexplain.analysis.diff.untraced_reads import UntracedReads
from portexplain.analysis.diff.unversioned import list_unversioned_inputs
from portexplain.analysis.options import AttributeOptions, DiffOptions, SamplingOptions
from portexplain.analysis.policy_source import resolve_metrics
from portexplain.analysis.provenance import remove_input_directories, shorten_paths
from portexplain.analysis.structure import CoalitionStructure
from portexplain.config.models import Spec
from portexplain.config.section_models import Check, LocatedCheck
from portexplain.date_range import DateRangeError
from portexplain.errors import InputError, PortexplainError
from portexplain.flags import format_option
from portexplain.formatting import format_list
from portexplain.games.change.compare import compare_versions
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.change.game import ChangeGame
from portexplain.games.change.versions import Versions
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.players import PlayerSet
from portexplain.games.policy import PolicyGame
from portexplain.results.diff import Diff, UnversionedInput
from portexplain.results.shares import CheckOutcome, SharesResult, Status
from portexplain.results.values import Share

OLD_SETTINGS_NOTE = (
    "Checks with `change` judge both versions on the old window, costs and periods_per_year, so "
    "their values may differ from the shares above."
)


def diff_policies(
    policies: PolicyVersions,
    options: DiffOptions,
    sampling: SamplingOptions,
    execution: Execution,
    verify: int = 0,
    reporter: ProgressReporter | None = None,
) -> Diff:
    """Return each edit's Shapley share of the change, and the outcomes of both files' checks."""
    pool = EnginePool(execution, reporter or ProgressReporter(), options.evaluate)
    result = _Gate(policies, options, sampling, pool, verify).build_diff()
    records.log_work(pool, budget=sampling.budget, estimate_backtests=result.run.backtests)
    return result


@dataclass(frozen=True)
class _Gate:
    policies: PolicyVersions
    options: DiffOptions
    sampling: SamplingOptions
    pool: EnginePool
    verify: int

    def build_diff(self) -> Diff:
        old, new = self.policies.old, self.policies.new
        checks.get_checked_metrics(new)
        resolve_metrics(new, self.options.metrics)
        self._validate_versioned_inputs({})
        self.pool.reporter.start_stage("Reading the data")
        if self._untraced_reads:
            self._untraced_reads.observe_reads()
        if isinstance(old, InputError):
            result = self._evaluate_new_policy(old)
        else:
            try:
                result = self._compare_policies(old)
            except PortexplainError as error:
                if not _is_policy_error(error) or (old_error := self._find_error(old)) is None:
                    raise
                result = self._evaluate_new_policy(old_error)
        reasons: dict[Path, str] = {}
        try:
            if result.run.stopped != "interrupted":
                reasons = self._find_code_inputs(has_old_failed=result.old_error is not None)
        except KeyboardInterrupt:
            result = result.with_run(stopped="interrupted")
        # User code may have opened further files.
        return result.model_copy(update={"unversioned": self._validate_versioned_inputs(reasons)})

    @cached_property
    def _untraced_reads(self) -> UntracedReads | None:
        tree, old, new = self.policies.tree, self.policies.old, self.policies.new
        return UntracedReads(tree, old, new, self.pool) if tree and isinstance(old, Spec) else None

    def _find_code_inputs(self, has_old_failed: bool) -> dict[Path, str]:
        """Return the reason for each path that the old Python may need, and no trace shows."""
        reasons = self._untraced_reads.find_inputs(has_old_failed) if self._untraced_reads else {}
        # The failure may be that of an import from a submodule whose commit is missing.
        if has_old_failed and (tree := self.policies.tree):
            reasons |= dict.fromkeys(tree.list_missing_submodules(), MISSING_SUBMODULE_COMMIT)
        return reasons

    def _validate_versioned_inputs(
        self, further_reasons: dict[Path, str]
    ) -> tuple[UnversionedInput, ...]:
        """Return the inputs that have no old version. Raise if a `change` check rests on them."""
        tree = self.policies.tree
        inputs = list_unversioned_inputs(tree, self.policies.old, further_reasons) if tree else ()
        specs = [self.policies.new] if self.options.accept_check_changes else self.policies.specs
        locations = [where for spec in specs for check, where in spec.list_checks() if check.change]
        if inputs and locations:
            names = "; ".join(
                f"{format_list([each.name for each in inputs if each.reason == reason])} ({reason})"
                for reason in dict.fromkeys(each.reason for each in inputs)
            )
            raise InputError(
                f"{locations[-1]}: this `change` check cannot be judged, because there is no old "
                f"version of {names}. Commit each input to the base branch, or compare two "
                "policies that each name their own copy: diff OLD NEW."
            )
        return inputs

    def _find_error(self, spec: Spec) -> PortexplainError | None:
        """Return the error of backtesting `spec` as written, if there is one."""
        try:
            ChangeGame(compare_versions(spec, spec, self.pool), self.pool, ["return"])([[]])
        except PortexplainError as error:
            if not _is_policy_error(error):
                raise
            return error
        return None

    def _compare_policies(self, old: Spec) -> Diff:
        new = self.policies.new
        versions = compare_versions(old, new, self.pool, self.options.split)
        inherited = [] if self.options.accept_check_changes else list_inherited_checks(versions)
        removed_players = self._list_players(old) - self._list_players(new)
        removed_outcomes = [
            _evaluate_removed_player(*each)
            for each in inherited
            if each.check.player in removed_players
        ]
        applied = [
            *new.list_checks(),
            *(each for each in inherited if each.check.player not in removed_players),
        ]
        self._validate_player_checks(applied)
        # A check that names one of the fixed settings judges the edit to it.
        change_checks = [each for each in applied if each.check.change not in (None, *FIXED_PATHS)]
        is_separate = bool(change_checks) and not uses_old_settings(versions, old, self.pool)
        deferred = change_checks if is_separate else []
        result = self._explain_change(old, versions, applied, deferred)
        result = result.model_copy(update={"loosened": find_loosened_checks(versions)})
        result = _with_outcomes(result, removed_outcomes)
        if deferred:
            result = self._add_change_outcomes(result, old, deferred)
        return self._add_player_outcomes(result, applied)

    def _evaluate_new_policy(self, old_error: PortexplainError) -> Diff:
        """Return a diff without edits or old values, in which the `change` checks are skipped."""
        policies, new = self.policies, self.policies.new
        if not (policies.tree or new.checks):
            raise old_error
        applied = new.list_checks()
        self._validate_player_checks(applied)
        change_checks = [each for each in applied if each.check.change]
        gate = replace(self, options=replace(self.options, shares=False, windows=None))
        result = gate._explain_change(
            new, compare_versions(new, new, self.pool), applied, change_checks
        )
        result = result.without_old_policy(
            " -> ".join(shorten_paths([policies.old_label, new.label])),
            remove_input_directories(str(old_error), policies.specs),
        )
        skipped = [_build_outcome(*each, math.nan, "skipped") for each in change_checks]
        return self._add_player_outcomes(_with_outcomes(result, skipped), applied)

    def _explain_change(
        self,
        old: Spec,
        versions: Versions,
        applied: Sequence[LocatedCheck],
        deferred: Sequence[LocatedCheck],
    ) -> Diff:
        """Return the diff with the metrics of `applied`, and no outcomes for `deferred`."""
        new = self.policies.new
        checked_metrics = checks.get_checked_metrics(new.with_checks(applied), in_diff=True)
        metrics = [*resolve_metrics(new, self.options.metrics), *checked_metrics]
        evaluated = [each for each in applied if each not in deferred]
        versions = replace(versions, new=versions.new.with_checks(evaluated))
        return explain_change(
            old, new, versions, self.pool, metrics, self.options, self.sampling, self.verify
        )

    def _add_change_outcomes(
        self, result: Diff, old: Spec, change_checks: Sequence[LocatedCheck]
    ) -> Diff:
        """Evaluate `change_checks` in a second diff, on the old window and costs."""
        if result.run.stopped == "interrupted":
            return result
        options = DiffOptions(split=self.options.split)
        metrics = [check.metric for check, _ in change_checks]
        try:
            old, new = apply_old_settings(old, self.policies.new, self.pool)
            new = new.with_checks(change_checks)
            versions = compare_versions(old, new, self.pool, options.split)
            judged = explain_change(old, new, versions, self.pool, metrics, options, self.sampling)
        except InputError as error:
            raise InputError(
                f"{error}\n{change_checks[0].where}: a `change` check runs both versions on the "
                "old window and costs, where they fail as above. Keep the data that covers them, "
                "or edit the window and costs in a change of their own."
            ) from None
        except KeyboardInterrupt:
            return result.with_run(stopped="interrupted")
        return _merge_outcomes(result, judged).with_note(OLD_SETTINGS_NOTE)

    def _list_players(self, spec: Spec) -> set[str]:
        problem = self.pool.get_engine(spec).problem
        return {*problem.market.stocks, *problem.strategy.term_names}

    def _validate_player_checks(self, applied: Sequence[LocatedCheck]) -> None:
        """Reject a check on an unknown player before any backtest."""
        new = self.policies.new
        if not any(check.player for check, _ in applied):
            return
        engine = self.pool.get_engine(new)
        game = PolicyGame(engine, PlayerSet.from_problem(engine.problem), [])
        groups = CoalitionStructure.from_game(game).groups
        checks.resolve_player_thresholds(game, groups, new)
        try:
            checks.resolve_player_thresholds(game, groups, new.with_checks(applied))
        except InputError as error:
            raise InputError(
                f"{error} This check is the old file's; "
                f"{format_option('accept_check_changes', True)} drops it."
            ) from None

    def _add_player_outcomes(self, result: Diff, applied: Sequence[LocatedCheck]) -> Diff:
        """Evaluate the checks with `player`, as `attribute` does on the new policy."""
        player_checks = [each for each in applied if each.check.player]
        if not player_checks or result.run.stopped == "interrupted":
            return result
        metrics = tuple(dict.fromkeys(check.metric for check, _ in player_checks))
        try:
            attribution = attribute_policy(
                self.policies.new.with_checks(player_checks),
                AttributeOptions(metrics=metrics, evaluate=self.options.evaluate),
                self.sampling,
                self.pool.execution,
                reporter=self.pool.reporter,
            )
        except KeyboardInterrupt:
            return result.with_run(stopped="interrupted")
        return _merge_outcomes(result, attribution)


def _is_policy_error(error: PortexplainError) -> bool:
    """Test whether `error` is the policy's own, unlike a failed solver, download or disk."""
    if isinstance(error, DateRangeError):
        return False
    return isinstance(error, InputError) or isinstance(error.__cause__, SystemExit)


def _with_outcomes(result: Diff, outcomes: Sequence[CheckOutcome]) -> Diff:
    return result.model_copy(update={"checks": (*result.checks, *outcomes)})


def _merge_outcomes(result: Diff, other: SharesResult) -> Diff:
    """Add the outcomes of a further run. Its interruption becomes that of `result`."""
    result = _with_outcomes(result, other.checks)
    return result.with_run(stopped="interrupted") if other.run.stopped == "interrupted" else result


def _evaluate_removed_player(check: Check, where: str) -> CheckOutcome:
    """Judge a share of zero, which is that of a stock or term that the new policy lacks."""
    is_within_limits = (check.min or 0) <= 0 <= (check.max or 0)
    return _build_outcome(check, where, 0.0, "passed" if is_within_limits else "failed")


def _build_outcome(check: Check, where: str, value: float, status: Status) -> CheckOutcome:
    is_total = check.change == "total"
    return CheckOutcome(
        metric=records.get_metric_info(check.metric),
        scope="player" if check.player else "total" if is_total else "edit",
        subject=None if is_total else check.player or check.change,
        min=check.min,
        max=check.max,
        observed=Share.from_exact_value(value),
        status=status,
        confidence=check.confidence,
        where=where,
    )
