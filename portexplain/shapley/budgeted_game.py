"""A memoised payoff with an evaluation budget. Estimators reach the payoff only through it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import cast

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.progress import SamplingProgress
from portexplain.shapley.interface import LazyEstimate, OnProgress, Payoff, StatePayoff
from portexplain.shapley.subcubes import SubcubeIndex
from portexplain.thread_pools import get_thread_pools

# The limit without a budget, in evaluations of the grand coalition.
MAX_WORK = 25_000
# Cache hits consume no budget, so requests need a limit of their own.
MAX_REQUESTS_PER_EVALUATION = 10
# Cache hits depend on the batch size, so it must not depend on the machine.
SMALL_BATCH, MEDIUM_BATCH, LARGE_BATCH = 256, 1024, 4096
# From this count, a batch has many coalition sizes, and a payoff may have an overhead for each.
MIN_PLAYERS_FOR_MEDIUM_BATCH = 48
# The variance estimate of a smaller first round is too noisy to stop on.
FIRST_ROUND_SAMPLES, FIRST_ROUND_COALITIONS = 32, 512


class BudgetedGame:
    """Evaluates each coalition or subcube once, in batches, and never exceeds the budget.

    A `budget` limits evaluations; without one, `MAX_WORK` limits work. No coalition costs more than
    one unit of work, so in both cases `remaining_evaluations` are certain to fit. Under a limit on
    work, `budget` therefore grows whenever cheaper coalitions are evaluated.
    """

    def __init__(
        self,
        payoff: Payoff,
        n_players: int,
        budget: int | None = None,
        primary_count: int | None = None,
        on_progress: OnProgress | None = None,
        name: str = "this estimator",
        precision: float | None = None,
    ) -> None:
        self.n_players = int(n_players)
        self.has_budget = budget is not None
        self.caps_work = budget is None
        self._limit = MAX_WORK if budget is None else int(budget)
        self.precision = precision
        self.precision_reached: float | None = None
        # The columns that drive sampling and stopping: `values[..., game.primary_columns]`.
        self.primary_columns = slice(primary_count)
        self.evaluation_count = 0
        self.work = 0.0
        self.request_count = 0
        # Returned after an interrupt: the last estimate yielded, or a newer one that the estimator
        # has stored here.
        self.latest_estimate: LazyEstimate | None = None
        self.prefers_large_batches = getattr(payoff, "batch_size", 0) >= 1000
        self._payoff, self._on_progress, self._name = payoff, on_progress, name
        self._cells_method = getattr(payoff, "cells", None) if n_players else None
        self._index = SubcubeIndex(n_players)
        self._rows: dict[bytes, int] = {}
        self._values = np.empty((0, 0))
        self._decisive = np.empty((0, n_players), dtype=bool)
        self._states = np.empty((0, 0), dtype=np.float32)
        self._keys_with_states: set[bytes] = set()
        self._restore_blas_threads: Callable[[], AbstractContextManager[object]] = nullcontext
        self._work_per_evaluation = 1.0
        # The expected final `evaluation_count`, or None while that is unknown.
        self.expected_evaluations: int | None = None
        self.set_expected_to_budget()

    @contextmanager
    def limit_blas_threads(self) -> Iterator[None]:
        """Limit BLAS to one thread, except during calls to the payoff.

        Estimators multiply small matrices, for which more threads add only contention.
        """
        blas = get_thread_pools().select(user_api="blas")
        self._restore_blas_threads = partial(blas.limit, limits=blas.info())
        with blas.limit(limits=1):
            yield

    @property
    def has_subcubes(self) -> bool:
        return self._cells_method is not None

    @property
    def has_states(self) -> bool:
        return hasattr(self._payoff, "evaluate_with_states")

    @property
    def remaining_evaluations(self) -> int:
        """The number of further evaluations that fit, whatever their coalitions."""
        # The tolerance absorbs rounding in the sum of fractional work.
        return (
            int(self._limit - self.work + 1e-6)
            if self.caps_work
            else self._limit - self.evaluation_count
        )

    @property
    def budget(self) -> int:
        """The evaluations so far plus those remaining. Setting it replaces a limit on work."""
        return self.evaluation_count + self.remaining_evaluations

    @budget.setter
    def budget(self, evaluations: int) -> None:
        self._limit, self.caps_work = evaluations, False

    def reopen(self, evaluations: int) -> None:
        """Allow further `evaluations` after the estimate, and report no progress on them."""
        self.budget, self._on_progress = self.evaluation_count + evaluations, None

    def list_evaluations(self) -> tuple[BoolArray, FloatArray]:
        """Return the distinct coalitions requested, (coalitions, players), and their payoffs."""
        packed = np.frombuffer(b"".join(self._rows), np.uint8).reshape(len(self._rows), -1)
        masks = np.unpackbits(packed, axis=1, count=self.n_players).view(bool)
        return masks, self._values[list(self._rows.values())]

    @property
    def mean_work(self) -> float:
        """The work per evaluation so far."""
        return self.work / self.evaluation_count if self.evaluation_count else 1.0

    @property
    def projected_budget(self) -> int:
        """The evaluations at the limit if `mean_work` holds, at most the number of coalitions."""
        remaining = (
            self.remaining_evaluations / self.mean_work
            if self.caps_work
            else self.remaining_evaluations
        )
        return min(self.evaluation_count + int(remaining), 1 << self.n_players)

    def estimate_work(self, masks: BoolArray) -> FloatArray:
        """Return each coalition's work, in (0, 1]: bool (coalitions, players) -> (coalitions,)."""
        estimate = getattr(self._payoff, "estimate_work", None)
        if estimate is None:
            return np.ones(len(masks))
        work = np.asarray(estimate(masks), dtype=float)
        if work.shape != (len(masks),) or not (work > 0).all():
            raise InputError(
                f"The payoff's estimate_work must return one positive number for each of the "
                f"{len(masks)} coalitions, in evaluations of the grand coalition."
            )
        return np.minimum(work, 1.0)

    def set_expected_to_budget(self) -> None:
        """Expect the whole budget if there is no precision, unless subcubes may run out first."""
        if self.precision is None:
            may_exhaust_subcubes = self.has_subcubes and 2 * self.evaluation_count <= max(
                len(self._rows), 8
            )
            self.expected_evaluations = None if may_exhaust_subcubes else self.projected_budget

    def report_progress(self) -> None:
        """Call `on_progress.report_sampling`, if there is such a method."""
        report = getattr(self._on_progress, "report_sampling", None)
        if report is None:
            return
        expected = expected_work = None
        if (
            self.expected_evaluations is not None
            and self.expected_evaluations >= self.evaluation_count
        ):
            expected = min(self.expected_evaluations, self.projected_budget)
            expected_work = self.work + (expected - self.evaluation_count) * self.mean_work
        report(
            SamplingProgress(
                evaluations=self.evaluation_count,
                expected_evaluations=expected,
                work=self.work,
                expected_work=expected_work,
                work_per_evaluation=self._work_per_evaluation,
                precision=self.precision_reached,
                target_precision=self.precision,
            )
        )

    @property
    def max_batch_size(self) -> int:
        if self.prefers_large_batches:
            return LARGE_BATCH
        if not self.has_subcubes and self.n_players >= MIN_PLAYERS_FOR_MEDIUM_BATCH:
            return MEDIUM_BATCH
        # A batch cannot use the subcubes that it discovers, and a game may have very few.
        return min(max(self.evaluation_count, 8), SMALL_BATCH) if self.has_subcubes else SMALL_BATCH

    def evaluate_empty_and_grand(self) -> FloatArray:
        """Force the evaluation of `empty_and_grand_values`, and return them."""
        return self.empty_and_grand_values

    @cached_property
    def empty_and_grand_values(self) -> FloatArray:
        """The payoffs of the empty and the grand coalition, (2, columns). They count as budget."""
        return self(np.repeat([[False], [True]], self.n_players, axis=1))

    @property
    def total(self) -> FloatArray:
        """The sum of the shares, (columns,)."""
        return self.empty_and_grand_values[1] - self.empty_and_grand_values[0]

    def require_budget(self, min_count: int) -> None:
        """Raise InputError if the budget is below `min_count` and below 2^n_players."""
        min_count = min(min_count, 2**self.n_players)
        if self.budget < min_count:
            raise InputError(
                f"A budget of {self.budget:,} is too small for {self._name} with "
                f"{self.n_players:,} players. The minimum is {min_count:,}: set "
                f"{format_option('budget')}."
            )

    def iter_round_sizes(self, cost: int, min_count: int = 2) -> Iterator[int]:
        """Yield the sample count of each round, growing geometrically until the budget ends.

        Args:
            cost: The maximum coalitions per sample, excluding the empty and the grand one.
            min_count: The minimum sample count of the first round.
        """
        self.require_budget(2 + min_count * cost)
        self.evaluate_empty_and_grand()  # before sampling can exhaust the budget
        growth = 1.0 if self.prefers_large_batches else 0.25
        min_coalitions = LARGE_BATCH if self.prefers_large_batches else FIRST_ROUND_COALITIONS
        first_count = max(min_count, FIRST_ROUND_SAMPLES, min_coalitions // cost)
        count = max(min_count, min(first_count, self.count_affordable_samples(cost)))
        sample_count = 0
        while count > 0:
            self.set_expected_to_budget()
            yield count
            sample_count += count
            count = min(
                max(first_count // 2, int(growth * sample_count)),
                self.count_affordable_samples(cost),
            )

    def count_affordable_samples(self, cost: int) -> int:
        """Return the number of further samples of `cost` coalitions that are certain to fit."""
        requests_left = MAX_REQUESTS_PER_EVALUATION * self.budget - self.request_count
        if self.budget >= 2**self.n_players:
            return max(requests_left, 0) // cost
        if self.prefers_large_batches and self.evaluation_count > 0.98 * self.budget:
            return 0  # the remainder does not justify a batch
        return max(min(self.remaining_evaluations, requests_left), 0) // cost

    def __call__(self, masks: BoolArray) -> FloatArray:
        """Return the payoffs: bool (..., players) -> float (..., columns)."""
        flat_masks = masks.reshape(int(np.prod(masks.shape[:-1])), self.n_players)
        rows = self._lookup_or_evaluate(flat_masks)
        return self._values[rows.reshape(masks.shape[:-1])]

    def evaluate_with_decisive(self, masks: BoolArray) -> tuple[FloatArray, BoolArray]:
        """Return the payoffs, (coalitions, columns), and decisive flags, (coalitions, players).

        Every player is decisive if the payoff has no subcubes.
        """
        rows = self._lookup_or_evaluate(masks)
        if not self.has_subcubes:
            return self._values[rows], np.ones(masks.shape, dtype=bool)
        return self._values[rows], self._decisive[rows]

    def evaluate_with_states(self, masks: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the payoffs and the states of bool (coalitions, players), in large batches.

        States have shape (coalitions, state columns), with no columns if the payoff has none, and
        are rounded to single precision. Known subcubes are not looked up.
        """
        self.request_count += len(masks)
        keys = [row.tobytes() for row in np.packbits(masks, axis=1)]
        known = self._keys_with_states if self.has_states else self._rows
        uncached = {key: index for index, key in enumerate(keys) if key not in known}
        indices = list(uncached.values())
        for start in range(0, len(indices), LARGE_BATCH):
            batch = indices[start : start + LARGE_BATCH]
            evaluated = self._evaluate_batch(masks[batch], with_states=self.has_states)
            self._rows.update(
                zip((keys[index] for index in batch), evaluated.tolist(), strict=True)
            )
        self._keys_with_states.update(uncached)
        rows = np.array([self._rows[key] for key in keys], dtype=np.int64)
        states = self._states[rows].astype(float) if self.has_states else np.empty((len(rows), 0))
        return self._values[rows], states

    def score_states(self, states: FloatArray) -> FloatArray:
        """Return the payoff's approximation of its primary columns, (rows, columns)."""
        scores: FloatArray = np.asarray(cast("StatePayoff", self._payoff).score_states(states))
        return np.nan_to_num(scores.reshape(len(states), -1), nan=0.0, posinf=0.0, neginf=0.0)

    def _lookup_or_evaluate(self, masks: BoolArray) -> IntArray:
        """Return each coalition's row in `_values`, evaluating the cache misses."""
        self.request_count += len(masks)
        keys = [row.tobytes() for row in np.packbits(masks, axis=1)]
        uncached = {key: index for index, key in enumerate(keys) if key not in self._rows}
        pending = np.fromiter(uncached.values(), dtype=np.int64)
        while len(pending):
            batch, pending = np.split(pending, [self.max_batch_size])
            rows = self._index.find_subcubes(masks[batch])
            is_new = rows < 0
            if is_new.any():
                rows[is_new] = self._evaluate_batch(masks[batch[is_new]])
            self._rows.update(zip((keys[index] for index in batch), rows.tolist(), strict=True))
        return np.array([self._rows[key] for key in keys], dtype=np.int64)

    def _evaluate_batch(self, masks: BoolArray, with_states: bool = False) -> IntArray:
        if len(masks) > self.remaining_evaluations:
            raise AssertionError(f"{self._name} requested more evaluations than its budget")
        work = self.estimate_work(masks)
        self._work_per_evaluation = float(work.mean())
        self.report_progress()
        raw: object
        with self._restore_blas_threads():
            if with_states:
                raw, states = cast("StatePayoff", self._payoff).evaluate_with_states(masks)
                decisive = None
            else:
                raw, decisive = (
                    self._cells_method(masks) if self._cells_method else (self._payoff(masks), None)
                )
        values = _validate_payoffs(raw, masks)
        rows = np.arange(self.evaluation_count, self.evaluation_count + len(masks))
        if decisive is None:
            self._cells_method = None
        else:
            self._index.add_subcubes(masks, decisive)
            self._decisive = _ensure_capacity(self._decisive, rows[-1] + 1, self.n_players)
            self._decisive[rows] = decisive
        if with_states:
            self._states = _ensure_capacity(self._states, rows[-1] + 1, states.shape[1])
            self._states[rows] = states
        self._values = _ensure_capacity(self._values, rows[-1] + 1, values.shape[1])
        self._values[rows] = values
        self.evaluation_count += len(masks)
        self.work += float(work.sum())
        self.report_progress()
        if self._on_progress and not hasattr(self._on_progress, "report_sampling"):
            upper_bound = self.projected_budget
            expected = (
                upper_bound
                if self.expected_evaluations is None
                else min(self.expected_evaluations, upper_bound)
            )
            self._on_progress(self.evaluation_count, max(expected, self.evaluation_count))
        return rows


# A generator of successively better estimates. It has no stopping rule of its own: the budget ends
# `iter_round_sizes`, and `stopping.run_estimator` abandons the generator at the target precision.
Estimator = Callable[[BudgetedGame, Generator], Iterator[LazyEstimate]]


def _validate_payoffs(raw: object, masks: BoolArray) -> FloatArray:
    values = np.asarray(raw, dtype=float)
    if values.ndim not in (1, 2) or len(values) != len(masks):
        raise InputError(
            f"The payoff returned shape {values.shape} for {len(masks)} coalitions. "
            "It must return one number, or one row of numbers, per coalition."
        )
    values = values.reshape(len(masks), -1)
    is_invalid = ~np.isfinite(values).all(axis=1)
    if is_invalid.any():
        members = np.flatnonzero(masks[is_invalid.argmax()]).tolist()
        raise InputError(
            f"The payoff of the coalition of players {members} is not a finite number. "
            "Shapley values need a payoff for every coalition, the empty one included."
        )
    return values


def _ensure_capacity(array: np.ndarray, rows: int, columns: int) -> np.ndarray:
    if rows <= len(array):
        return array
    resized = np.empty((2 * rows, columns), dtype=array.dtype)
    if len(array):
        resized[: len(array)] = array
    return resized
