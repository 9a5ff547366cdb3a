"""Unbiased indices of given pairs, from second differences at shared random coalitions."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.statistics import compute_t_quantile

# Cache hits leave budget for another round, but each round costs three batches.
MAX_ROUNDS = 5


@dataclass(frozen=True)
class Measurement:
    """Second differences over sizes uniform on 0 to n. Sizes 0 and n are evaluated exactly."""

    boundary_sum: FloatArray  # (pairs, columns), at the empty plus the grand coalition
    differences: FloatArray  # (samples, pairs, columns)
    sizes: IntArray  # (samples,)
    probabilities: FloatArray  # of the sizes 1 to n - 1

    @property
    def samples(self) -> FloatArray:
        weighted = self.differences / self.probabilities[self.sizes - 1, None, None]
        return (self.boundary_sum + weighted) / (len(self.probabilities) + 2)

    @property
    def values(self) -> FloatArray:
        return self.samples.mean(axis=0)

    @property
    def half_width(self) -> FloatArray:
        """From the successive-difference variance estimator, as the sizes are stratified."""
        count = len(self.sizes)
        steps = np.diff(self.samples[np.argsort(self.sizes, kind="stable")], axis=0)
        return compute_t_quantile(count / 3) * np.sqrt(np.mean(steps**2, axis=0) / (2 * count))

    def adapt_size_probabilities(self, primary_columns: slice) -> FloatArray:
        """Return probabilities proportional to each size's smoothed difference magnitude."""
        n, squares = len(self.probabilities) + 1, self.differences[:, :, primary_columns] ** 2
        magnitudes = (squares / np.maximum(squares.sum(axis=(0, 1)), 1e-300)).sum(axis=(1, 2))
        if not magnitudes.any():
            return self.probabilities
        log_odds = np.log(np.arange(1, n) / np.arange(n - 1, 0, -1))
        kernel = np.exp(-((log_odds[:, None] - log_odds[self.sizes - 1]) ** 2))
        deviation = np.sqrt(kernel @ magnitudes / kernel.sum(axis=1))
        return 0.7 * deviation / deviation.sum() + 0.3 * self.probabilities


def compute_initial_size_probabilities(n: int) -> FloatArray:
    """Favour the sizes near 0 and n, where the differences are usually largest."""
    probabilities = 1 / np.sqrt(np.arange(1, n) * np.arange(n - 1, 0, -1))
    return probabilities / probabilities.sum()


def measure_pairs(
    game: BudgetedGame,
    pairs: IntArray,
    max_evaluations: int,
    probabilities: FloatArray,
    rng: Generator,
) -> Measurement:
    """Sample the second differences of `pairs`, (pairs, 2), within `max_evaluations`.

    `probabilities`, (players - 1,), gives the distribution of the coalition sizes 1 to n - 1.
    """
    n, max_total = game.n_players, game.evaluation_count + max_evaluations
    cost = 1 + len(np.unique(pairs)) + len(pairs)
    boundary_sum = _compute_second_differences(game, pairs, np.repeat([[False], [True]], n, axis=1))
    sizes, differences = [], []
    for _ in range(MAX_ROUNDS):
        count = (max_total - game.evaluation_count) // cost
        if count == 0:
            break
        quantiles = (np.arange(count) + rng.random(count)) / count
        sizes.append(1 + np.searchsorted(np.cumsum(probabilities)[:-1], quantiles))
        coalitions = rng.permuted(np.arange(n) < sizes[-1][:, None], axis=1)
        differences.append(_compute_second_differences(game, pairs, coalitions))
        if not len(pairs) or (game.prefers_large_batches and len(sizes) == 2):
            break
    return Measurement(
        boundary_sum.sum(axis=0), np.concatenate(differences), np.concatenate(sizes), probabilities
    )


def _compute_second_differences(
    game: BudgetedGame, pairs: IntArray, coalitions: BoolArray
) -> FloatArray:
    """Return (coalitions, pairs, columns). Later batches reuse the subcubes of earlier ones."""
    players, position = np.unique(pairs, return_inverse=True)
    first, second = position.reshape(pairs.shape).T
    flips = np.arange(game.n_players) == players[:, None]
    neither = game(coalitions)[:, None]
    single = game(coalitions[:, None] ^ flips)
    both = game(coalitions[:, None] ^ flips[first] ^ flips[second])
    same_side = coalitions[:, pairs[:, 0]] == coalitions[:, pairs[:, 1]]
    return np.where(same_side, 1, -1)[..., None] * (
        both - single[:, first] - single[:, second] + neither
    )
