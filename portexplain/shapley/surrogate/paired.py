"""Adaptive sampling of complementary pairs, with Neyman allocation over coalition sizes."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import estimate_subcube_count
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.pair_sampler import PairSampler
from portexplain.shapley.surrogate.control_variate import (
    estimate_with_control_variate,
    has_asymmetric_decisiveness,
    shrink_towards_unmasked,
)
from portexplain.shapley.surrogate.feature_selection import (
    MAX_TUNING_PAIRS,
    build_full_model,
    build_pilot_model,
)
from portexplain.shapley.surrogate.paired_sample import PairedSample, build_paired_sample
from portexplain.shapley.surrogate.ridge import TINY, FeatureModel

MIN_PAIRS = 16
# With more pairs an interrupted run fits the pilot model, which takes about a quarter of the time.
MAX_INTERRUPTED_FULL_FIT = 2_000
# In pairs x players. Beyond it even that takes seconds, and the last fit is reported instead.
MAX_INTERRUPTED_FIT_SIZE = 250_000
# Pairs in known subcubes cost no evaluation, but add time to the fit.
MAX_PAIRS_PER_EVALUATION = 2
# More than 1.96, because optional stopping favours low variance estimates and the residuals have
# heavy tails. benchmarks/estimator_coverage.py measures the coverage.
STANDARD_ERRORS_PER_HALF_WIDTH = 2.05
# With fewer pairs per player, tuning overfits, so the variance also uses holdout residuals.
HOLDOUT_PAIRS_PER_PLAYER = 12
# The allocation smooths the noise with this bandwidth in arcsin(sqrt(size / n)), and adds this
# fraction of its mean, so that a size with an underestimated variance is still sampled.
SMOOTHING_BANDWIDTH, NOISE_FLOOR = 0.06, 0.1


class AdaptivePairedEstimator:
    """Draws pairs, and estimates Shapley values from those drawn so far."""

    def __init__(self, game: BudgetedGame, rng: Generator) -> None:
        self._game, self._sampler = game, PairSampler(game.n_players, rng)
        self._pairs = np.empty((0, game.n_players), dtype=bool)  # the smaller sides
        self._cached_model: tuple[BoolArray, FeatureModel] | None = None
        self._last_fit: InterimEstimate | None = None

    def sample_until(self, evaluations: int) -> None:
        """Draw pairs until `game.evaluation_count` reaches `evaluations`."""
        game = self._game
        game.evaluate_empty_and_grand()  # before sampling can exhaust the budget
        max_pairs = min(
            MAX_PAIRS_PER_EVALUATION * evaluations, len(self._pairs) + self._sampler.remaining_pairs
        )
        while True:
            affordable_pairs = (min(evaluations, game.budget) - game.evaluation_count) // 2
            count = min(affordable_pairs, max_pairs - len(self._pairs), game.max_batch_size // 2)
            if count <= 0:
                return
            drawn = self._sampler.draw_pairs(count)
            game(np.stack([drawn, ~drawn], axis=1))
            self._pairs = np.r_[self._pairs, drawn]
            if len(self._pairs) >= MIN_PAIRS:
                game.latest_estimate = self._estimate_after_interrupt
            if game.prefers_large_batches and game.evaluation_count > 0.9 * evaluations:
                return  # the remainder does not justify a batch

    def estimate_subcube_count(self) -> int:
        masks = np.r_[self._pairs, ~self._pairs]
        return estimate_subcube_count(masks, self._game.evaluate_with_decisive(masks)[1])

    def compute_decisive_fraction(self) -> float:
        """Return the mean fraction of the players that is decisive in a sampled coalition."""
        return float(self._game.evaluate_with_decisive(np.r_[self._pairs, ~self._pairs])[1].mean())

    def compute_estimate(self, pilot: bool = False) -> InterimEstimate:
        """Return the estimate, and reallocate future pairs to the sizes with large residuals.

        A player that is decisive in no sampled coalition gets exactly zero.

        Args:
            pilot: Use the smaller, faster surrogate.
        """
        game, primary_columns = self._game, self._game.primary_columns
        values, variance = np.zeros((2, game.n_players, len(game.total)))
        sample, is_active = build_paired_sample(
            game, self._pairs, *self._sampler.compute_weights(self._pairs)
        )
        if is_active.any():
            model = (
                build_pilot_model(sample, primary_columns)
                if pilot
                else self._get_full_model(sample, is_active)
            )
            half_models = _build_half_models(
                build_pilot_model if pilot else build_full_model, sample, primary_columns
            )
            corrected = estimate_with_control_variate(model, sample, primary_columns, half_models)
            if has_asymmetric_decisiveness(sample):
                unmasked = estimate_with_control_variate(
                    model, sample.with_all_decisive(), primary_columns, half_models
                )
                corrected = shrink_towards_unmasked(corrected, unmasked, primary_columns)
            self._sampler.scale_size_rates(_estimate_noise_by_size(sample[1:], corrected.noise[1:]))
            gap = game.total - corrected.shares.sum(axis=0)
            values[is_active] = corrected.shares + gap * _compute_gap_fractions(
                corrected.variance, primary_columns
            )
            variance[is_active] = corrected.variance
        self._last_fit = InterimEstimate(values, STANDARD_ERRORS_PER_HALF_WIDTH * np.sqrt(variance))
        return self._last_fit

    def _estimate_after_interrupt(self) -> InterimEstimate:
        if self._last_fit and self._pairs.size > MAX_INTERRUPTED_FIT_SIZE:
            return self._last_fit
        return self.compute_estimate(pilot=len(self._pairs) > MAX_INTERRUPTED_FULL_FIT)

    def _get_full_model(self, sample: PairedSample, is_active: BoolArray) -> FeatureModel:
        if self._cached_model and np.array_equal(self._cached_model[0], is_active):
            return self._cached_model[1]
        model = build_full_model(sample, self._game.primary_columns)
        if len(sample) >= MAX_TUNING_PAIRS:
            self._cached_model = is_active, model
        return model


def _build_half_models(
    build_model: Callable[[PairedSample, slice], FeatureModel],
    sample: PairedSample,
    primary_columns: slice,
) -> list[FeatureModel]:
    """Return a model tuned on each half of a small sample, or none for a large sample."""
    pairs, _, players = sample.masks.shape
    if pairs >= HOLDOUT_PAIRS_PER_PLAYER * players:
        return []
    return [build_model(sample[half], primary_columns) for half in sample.split_halves()]


def _estimate_noise_by_size(sample: PairedSample, noise: FloatArray) -> FloatArray:
    """Return the residuals' relative standard deviation at each size, (n // 2,)."""
    n, sizes = sample.n_players, sample.sizes[:, 0, 0].astype(int)
    noise = noise * (sizes * (n - sizes))[:, None]  # relative to the base rates
    noise = (noise / (noise.mean(axis=0) + TINY)).mean(axis=1)
    angle = np.arcsin(np.sqrt(np.arange(1, n // 2 + 1) / n))
    kernel = np.exp(-0.5 * ((angle[:, None] - angle) / SMOOTHING_BANDWIDTH) ** 2)
    total, count = (kernel @ np.bincount(sizes - 1, each, n // 2) for each in (noise, None))
    return np.sqrt(total / (count + TINY) + NOISE_FLOOR)


def _compute_gap_fractions(variance: FloatArray, primary_columns: slice) -> FloatArray:
    """Divide the efficiency gap among the players in proportion to their variances."""
    weights = variance[:, primary_columns] + TINY
    weights = np.pad(weights, [(0, 0), (0, variance.shape[1] - weights.shape[1])], mode="edge")
    return weights / weights.sum(axis=0)
