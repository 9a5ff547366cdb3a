"""Within-group deviations, estimated from sampled splits.

A split is a partition of one group in two parts, each evaluated with the same outer coalition of
other groups. The group's own value cancels in the difference of the two payoffs, so every
evaluation informs the deviations.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.groups.surrogate import GroupModel, SplitSurrogate
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.statistics import compute_log_binomial, compute_t_quantile
from portexplain.shapley.surrogate.exponential_features import MAX_FEATURED_PLAYERS

MIN_EXTRA_SPLITS = 4  # per group, in addition to one per member
FIRST_ROUND_SPLITS = 1024
# One surrogate serves all groups below this many splits per member, and up to this many players.
MAX_JOINT_SPLITS_PER_MEMBER, MAX_JOINT_PLAYERS = 6, 1000
# Cached splits cost no evaluation, but add time to the fit.
MAX_SPLITS_PER_EVALUATION, MAX_CACHED_SPLITS = 2, 10_000

# The width of the Gaussian smoothing kernel, in the logarithm of either count.
BANDWIDTH = 0.3


@dataclass(frozen=True)
class _Splits:
    """The distinct splits of one group."""

    sides: BoolArray  # (splits, 2, players)
    weights: FloatArray  # (splits, members): a half-difference's weight in each deviation
    finite_population_correction: FloatArray  # (splits,): 1 - inclusion probability
    strata: tuple[IntArray, IntArray]  # each (splits,): the outer size, and the part's size - 1


class DeviationSampler:
    """Samples splits of every group of two or more members, round by round."""

    def __init__(self, game: BudgetedGame, groups: BoolArray, rng: Generator) -> None:
        self._game, self._rng = game, rng
        multi_member_groups = np.flatnonzero(groups.sum(axis=1) > 1)
        self._samplers = [_SplitSampler(groups, group) for group in multi_member_groups.tolist()]
        self._min_split_counts = np.array(
            [len(each.members) + MIN_EXTRA_SPLITS for each in self._samplers]
        )
        self._allocation = self._min_split_counts.astype(float)
        self._surrogate = SplitSurrogate(groups, game.primary_columns)
        self._group_models: list[GroupModel] = []
        # One surrogate gives only `MAX_FEATURED_PLAYERS` players their own features.
        if len(groups) <= MAX_FEATURED_PLAYERS and game.n_players > 2 * MAX_FEATURED_PLAYERS:
            self._group_models = [
                GroupModel(groups, each, game.primary_columns)
                for each in multi_member_groups.tolist()
            ]
        self._cached_estimate: InterimEstimate | None = None
        self.min_budget = 2 * int(self._min_split_counts.sum())
        self.is_finished = False
        self.is_active = np.zeros(game.n_players, dtype=bool)  # decisive in some split

    def run_round(self, max_evaluations: int) -> None:
        """Draw and evaluate one round of splits, within `max_evaluations`."""
        drawn = sum(each.count for each in self._samplers)
        growth = 1.0 if self._game.prefers_large_batches else 0.5
        target_count = max(FIRST_ROUND_SPLITS, self.min_budget // 2, int(growth * drawn))
        max_count = min(
            MAX_SPLITS_PER_EVALUATION * self._game.budget, self._game.budget + MAX_CACHED_SPLITS
        )
        count = min(target_count, max_evaluations // 2, max_count - drawn)
        counts = self._allocate_splits(count)
        self.is_finished = drawn > 0 and int(counts.sum()) < max(0.02 * drawn, 1)
        if not self.is_finished:
            new_splits = zip(self._samplers, counts.tolist(), strict=True)
            sides = np.vstack(
                [each.draw_splits(split_count, self._rng) for each, split_count in new_splits]
            )
            try:
                decisive = self._game.evaluate_with_decisive(sides.reshape(-1, sides.shape[-1]))[1]
            except KeyboardInterrupt:
                # The estimate so far must need no further evaluation.
                for each, split_count in zip(self._samplers, counts.tolist(), strict=True):
                    each.discard_last(split_count)
                raise
            self.is_active |= decisive.any(axis=0)
            self._cached_estimate = None

    def estimate_deviations(self) -> InterimEstimate:
        """Return the surrogate's deviations, corrected by the weighted sum of its residuals."""
        if self._cached_estimate is None:
            self._cached_estimate = self._compute_estimate()
        return self._cached_estimate

    @property
    def _is_per_group(self) -> bool:
        """Whether each group has its own surrogates: once its splits suffice, or if one is slow."""
        has_enough_splits = (
            sum(each.count for each in self._samplers)
            >= MAX_JOINT_SPLITS_PER_MEMBER * self._min_split_counts.sum()
        )
        return bool(self._group_models) and (
            has_enough_splits or self._game.n_players > MAX_JOINT_PLAYERS
        )

    def _allocate_splits(self, count: int) -> IntArray:
        """Divide `count` further splits between the groups."""
        drawn = np.array([each.count for each in self._samplers])
        if not (self._is_per_group and drawn.any()):
            return self._min_split_counts * count // self._min_split_counts.sum()
        self.estimate_deviations()  # updates `_allocation`
        targets = (drawn.sum() + count) * self._allocation / self._allocation.sum()
        deficits = (
            np.maximum(targets - drawn, 0)
            + 0.1 * count * self._min_split_counts / self._min_split_counts.sum()
        )
        return (count * deficits / (deficits.sum() + 1e-100)).astype(np.int64)

    def _compute_estimate(self) -> InterimEstimate:
        splits = [each.compute_distinct_splits() for each in self._samplers]
        estimate = self._estimate_per_group if self._is_per_group else self._estimate_jointly
        deviations, variance = estimate(splits)
        half_width = np.sqrt(variance)
        for sampler, each in zip(self._samplers, splits, strict=True):
            # A few large residuals dominate the variance, which lowers the degrees of freedom.
            half_width[sampler.members] *= compute_t_quantile(max(len(each.sides) // 4, 3))
        return InterimEstimate(deviations, half_width)

    def _estimate_jointly(self, splits: list[_Splits]) -> tuple[FloatArray, FloatArray]:
        sides = np.vstack([each.sides for each in splits])
        finite_population_correction = np.concatenate(
            [each.finite_population_correction for each in splits]
        )
        weights, start = np.zeros((len(sides), self._game.n_players)), 0
        for sampler, each in zip(self._samplers, splits, strict=True):
            weights[start : start + len(each.sides), sampler.members] = each.weights
            start += len(each.sides)
        return self._surrogate.estimate_with_control_variate(
            sides, self._game(sides), weights, finite_population_correction
        )[:2]

    def _estimate_per_group(self, splits: list[_Splits]) -> tuple[FloatArray, FloatArray]:
        """Fit a surrogate to each group, and allocate the next splits by its residuals."""
        game, residuals = self._game, []
        deviations, variance = np.zeros((2, game.n_players, len(game.total)))
        for sampler, each, model in zip(self._samplers, splits, self._group_models, strict=True):
            deviations[sampler.members], variance[sampler.members], split_residuals = (
                model.estimate_deviations(
                    each.sides,
                    game(each.sides),
                    each.weights,
                    each.finite_population_correction,
                    each.strata[0],
                )
            )
            residuals.append(split_residuals[:, game.primary_columns])
        scales = np.abs(deviations[:, game.primary_columns]).max(axis=0) + 1e-100
        relative = (variance[:, game.primary_columns] / scales**2).max(axis=1) + 1e-100
        for index, (sampler, each) in enumerate(zip(self._samplers, splits, strict=True)):
            errors = ((residuals[index] / scales) ** 2).sum(axis=1)
            errors *= each.finite_population_correction
            work = game.estimate_work(each.sides[:, 0]) + game.estimate_work(each.sides[:, 1])
            costs = work if game.caps_work else np.ones(len(work))
            sampler.reweight_strata(
                compute_stratum_scores(sampler.probabilities.shape, each.strata, errors, costs)
            )
            # In proportion to the draws that would bring its widest interval to a common width.
            self._allocation[index] = sampler.count * relative[sampler.members].max()
        return deviations, variance


class _SplitSampler:
    """Independent splits of one group, favouring small outer coalitions and unequal parts."""

    def __init__(self, groups: BoolArray, group: int) -> None:
        self.members = np.flatnonzero(groups[group])
        self._others = np.delete(groups, group, axis=0).astype(np.float32)
        size = len(self.members)
        self._part_probabilities = _normalize_weights(
            1 / np.sqrt(np.arange(1, size) * np.arange(size - 1, 0, -1))
        )
        outer_probabilities = _normalize_weights(1 / np.sqrt(np.arange(len(groups)) + 0.5))
        # The probability of each stratum: (other groups present, size of the part - 1).
        self.probabilities = self._initial_probabilities = np.outer(
            outer_probabilities, self._part_probabilities
        )
        self._rounds: list[tuple[int, FloatArray]] = []
        self._drawn = np.empty((0, len(self._others) + size), dtype=bool)

    @property
    def count(self) -> int:
        return len(self._drawn)

    def draw_splits(self, count: int, rng: Generator) -> BoolArray:
        """Return the two coalitions of each of `count` new splits, (count, 2, players)."""
        size, others = len(self.members), len(self._others)
        strata = rng.choice(self.probabilities.size, (count, 1), p=self.probabilities.ravel())
        outer_size, part_size = strata // (size - 1), 1 + strata % (size - 1)
        self._rounds.append((count, self.probabilities))
        outer_coalition = rng.permuted(np.arange(others) < outer_size, axis=1)
        part = rng.permuted(np.arange(size) < part_size, axis=1)
        new_splits = np.hstack([outer_coalition, part ^ part[:, :1]])
        self._drawn = np.vstack([self._drawn, new_splits])
        return self._expand_splits(new_splits)

    def reweight_strata(self, scores: FloatArray) -> None:
        """Draw strata in proportion to `scores`, (groups, part sizes), times the default."""
        self.probabilities = (
            0.9 * _normalize_weights(scores * self._part_probabilities)
            + 0.1 * self._initial_probabilities
        )

    def discard_last(self, count: int) -> None:
        self._rounds.pop()
        self._drawn = self._drawn[: self.count - count]

    def compute_distinct_splits(self) -> _Splits:
        """Return the distinct splits, weighted by Horvitz and Thompson's estimator (1952)."""
        size, others = len(self.members), len(self._others)
        keys = (row.tobytes() for row in np.packbits(self._drawn, axis=1))
        splits = self._drawn[list({key: row for row, key in enumerate(keys)}.values())]
        part = splits[:, others:]
        outer_size, part_size = splits[:, :others].sum(axis=1), part.sum(axis=1)
        # The rounds have different probabilities; a draw has their count-weighted mean.
        mean_probabilities = sum(
            count / self.count * probabilities for count, probabilities in self._rounds
        )
        stratum = np.asarray(mean_probabilities)[outer_size, part_size - 1]
        log_split_count = compute_log_binomial(others, outer_size)
        log_split_count += compute_log_binomial(size, part_size)
        probability = np.clip(2 * stratum * np.exp(-log_split_count), 1e-200, 1 - 1e-12)
        inclusion = -np.expm1(self.count * np.log1p(-probability))
        member_weights = np.where(part, 1 / part_size[:, None], -1 / (size - part_size[:, None]))
        weights = member_weights * (probability / inclusion / stratum / (others + 1))[:, None]
        return _Splits(
            self._expand_splits(splits), weights, 1 - inclusion, (outer_size, part_size - 1)
        )

    def _expand_splits(self, splits: BoolArray) -> BoolArray:
        outer_coalition, part = np.hsplit(splits, [len(self._others)])
        sides = np.repeat((outer_coalition @ self._others > 0)[:, None], 2, axis=1)
        sides[:, :, self.members] = np.stack([part, ~part], axis=1)
        return sides


def _normalize_weights(weights: FloatArray) -> FloatArray:
    return weights / weights.sum()


def compute_stratum_scores(
    shape: tuple[int, ...], strata: tuple[IntArray, IntArray], errors: FloatArray, costs: FloatArray
) -> FloatArray:
    """Return sqrt(mean error / mean cost) near each stratum, by Nadaraya-Watson smoothing.

    Args:
        shape: The number of groups, and the number of part sizes.
        strata: Each split's index on those two axes.
        errors: Shape (splits,). Squared residuals.
        costs: Shape (splits,). Positive.

    Returns:
        An array of `shape`, in which a part and its complement have the same score.
    """
    part_indices = np.arange(shape[1])
    row_kernel = _build_kernel(np.log(np.arange(shape[0]) + 0.3))
    column_kernel = _build_kernel(np.log1p(np.minimum(part_indices, part_indices[::-1])))

    def smooth_values(values: FloatArray) -> FloatArray:
        totals = np.zeros(shape)
        np.add.at(totals, strata, values)
        return row_kernel @ totals @ column_kernel

    return np.sqrt(smooth_values(errors + 1e-200) / smooth_values(costs))


def _build_kernel(positions: FloatArray) -> FloatArray:
    """The constant term gives a stratum without nearby splits the overall mean."""
    return np.exp(-0.5 * ((positions[:, None] - positions) / BANDWIDTH) ** 2) + 1e-5
