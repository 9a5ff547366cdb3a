"""The edit game: each player is an edit, and an absent edit keeps its old value."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.interface import Backtests, Coalitions, SolverFailure, UndefinedPayoffError
from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.games import failures
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.change.versions import Versions, group_rows
from portexplain.games.diagnostics import RunDiagnostics
from portexplain.games.metrics import (
    MetricInputs,
    ReferenceReturns,
    compute_metrics,
    get_required_flags,
    get_resampling_flags,
)
from portexplain.games.paired import PairedResampler, Timeline
from portexplain.games.span import EvaluationSpan


class ChangeGame:
    """Maps float (points, players), 0 for old and 1 for new, to float (points, metrics).

    A call raises `DependentEditsError` if it meets edits that cannot run separately.
    """

    def __init__(
        self,
        versions: Versions,
        pool: EnginePool,
        metrics: Sequence[str],
        resampler: PairedResampler | None = None,
    ) -> None:
        self.resampler = resampler
        get_flags = get_resampling_flags if resampler or pool.evaluate else get_required_flags
        self._output_flags = get_flags(metrics)
        self.versions, self.pool, self.metrics = versions, pool, list(metrics)
        self.players = [player.name for player in versions.players]
        self.engines: set[str] = set()
        self.diagnostics = RunDiagnostics()
        # The dates and values of the old policy, under 0, and of the new one, under 1.
        self.paths: dict[int, tuple[pd.DatetimeIndex, FloatArray]] = {}
        self._payoffs: dict[bytes, FloatArray] = {}

    def __call__(self, points: ArrayLike) -> FloatArray:
        return self.evaluate_with_resampling(points)[:, : len(self.metrics)]

    def evaluate_with_resampling(self, points: ArrayLike) -> FloatArray:
        """Return the metrics, followed by the columns of `resampler` if there is one."""
        rows = np.atleast_2d(np.asarray(points, dtype=float))
        new_points = {row.tobytes(): row for row in rows if row.tobytes() not in self._payoffs}
        if new_points:
            for group in self.group_points(np.array(list(new_points.values()))):
                self._evaluate_group(group)
        payoffs = [self._payoffs[row.tobytes()] for row in rows]
        width = len(self.metrics) + (self.resampler.column_count if self.resampler else 0)
        return np.array(payoffs).reshape(len(rows), width)

    def group_points(self, points: FloatArray) -> Iterator[FloatArray]:
        """Yield the points in batches that share their settings, and so one engine."""
        return (points[rows] for _, rows in group_rows(points, self.versions.setting_columns))

    def prepare_batch(self, group: FloatArray) -> tuple[CachedEngine, Coalitions]:
        spec, terms = self.versions.build_hybrid(group)
        cached_engine = self.pool.get_engine(spec)
        if spec.policy.python is not None:  # it changes as a whole, so its terms are all present
            terms = np.ones((len(group), len(cached_engine.problem.strategy.term_names)), bool)
        stocks = np.ones((len(group), len(cached_engine.market.stocks)), dtype=bool)
        # Only the two files as written must be feasible; a hybrid's constraints are relaxed.
        as_written = (group == 0).all(axis=1) | (group == 1).all(axis=1)
        return cached_engine, Coalitions(stocks, terms, as_written)

    def _run_as_written(self, new: bool) -> None:
        try:
            self._run_backtests(*self.prepare_batch(np.full((1, len(self.players)), float(new))))
        except UndefinedPayoffError as failure:
            spec = self.versions.new if new else self.versions.old
            raise failures.make_policy_error(spec.get_location("policy"), failure) from None

    def _evaluate_group(self, group: FloatArray) -> None:
        try:
            cached_engine, coalitions = self.prepare_batch(group)
            backtests = self._run_backtests(cached_engine, coalitions)
        except InputError as error:
            raise self._explain_error(error, group) from None
        except SolverFailure as failure:
            point = group[(coalitions.terms == failure.coalition.terms).all(axis=1).argmax()]
            edits = (
                format_list([self.players[index] for index in np.flatnonzero(point)]) or "no edit"
            )
            raise failures.make_solver_error(failure, f"the policy with {edits}") from failure
        reference_returns = ReferenceReturns.from_problem(cached_engine.problem, self.metrics)
        span = EvaluationSpan.from_problem(cached_engine.problem)
        inputs = MetricInputs(span.slice_backtests(backtests), reference_returns)
        payoffs = compute_metrics(inputs, self.metrics)
        if self.resampler:
            timeline = Timeline.from_span(span)
            payoffs = np.hstack([payoffs, self.resampler.compute_columns(inputs, timeline)])
        self._payoffs.update(zip((row.tobytes() for row in group), payoffs, strict=True))
        for end in (0, 1):
            for row in np.flatnonzero((group == end).all(axis=1)):
                self.paths[end] = span.row_dates, inputs.backtests.path[row]
        self.engines.add(cached_engine.name)
        self.diagnostics.record(np.array([row.tobytes() for row in group], dtype=object), backtests)

    def _run_backtests(self, cached_engine: CachedEngine, coalitions: Coalitions) -> Backtests:
        backtests = self.pool.run_backtests(cached_engine, coalitions, self._output_flags)
        # A bankrupt hybrid is not scored; the edits that cause it are joined.
        for row in np.flatnonzero(backtests.bankruptcy_row).tolist():
            date = cached_engine.market.row_dates[backtests.bankruptcy_row[row]]
            raise UndefinedPayoffError("bankrupt", coalitions.take([row]), f"{date:%Y-%m-%d}")
        return backtests

    def _explain_error(self, error: InputError, group: FloatArray) -> InputError:
        """Raise the error of either version as written, or else return the hybrid's cause."""
        self._run_as_written(new=False)
        self._run_as_written(new=True)
        while len(group) > 1:
            half = len(group) // 2
            group = group[:half] if self._find_error(group[:half]) else group[half:]
        if not np.isin(group, (0, 1)).all() or not self._find_error(group):
            return error
        return find_dependent_edits(group[0].astype(bool), self.players, self._find_error)

    def _find_error(self, points: FloatArray | BoolArray) -> InputError | None:
        try:
            self._run_backtests(*self.prepare_batch(np.atleast_2d(points).astype(float)))
        except InputError as error:
            return error
        return None


class DependentEditsError(InputError):
    """The players at the indices `members` must be joined before the game can be evaluated."""

    def __init__(self, members: Sequence[int], reason: str) -> None:
        super().__init__(reason)
        self.members = members


def find_dependent_edits(
    mask: BoolArray, names: Sequence[str], find_error: Callable[[BoolArray], InputError | None]
) -> DependentEditsError:
    """Reduce a failing hybrid to the edits that cause its error and those that each remove it.

    Both versions run, so there is at least one of each.

    Args:
        mask: The failing hybrid, of shape (players,).
        find_error: Returns a mask's error, or None if it runs.
    """
    minimal_mask = _apply_deletion_filter(mask, False, find_error)
    maximal_mask = _apply_deletion_filter(minimal_mask, True, find_error)
    present, absent = np.flatnonzero(minimal_mask).tolist(), np.flatnonzero(~maximal_mask).tolist()
    present_names, absent_names = (
        format_list([names[index] for index in side]) for side in (present, absent)
    )
    error = find_error(minimal_mask)
    assert error is not None
    cause = error.get_summary()
    return DependentEditsError(
        present + absent, f"{present_names} can't run without {absent_names} ({cause})"
    )


def _apply_deletion_filter(
    mask: BoolArray, target: bool, find_error: Callable[[BoolArray], InputError | None]
) -> BoolArray:
    """Set each player in turn to `target`, and keep each change under which the error persists."""
    for player in np.flatnonzero(mask != target):
        trial = mask.copy()
        trial[player] = target
        if find_error(trial):
            mask = trial
    return mask
