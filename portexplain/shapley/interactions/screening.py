"""A prediction of every pair's index, from a Gaussian process on a shared sample.

Near each coalition size the payoff is modelled as quadratic in the players, with coefficients that
vary smoothly with the size. Players with large main effects have larger prior interactions.
"""

import numpy as np
from numpy.random import Generator
from scipy import linalg

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.pair_sampler import PairSampler

MAX_COALITIONS = 1400  # the fit is cubic in them
# Length scales in the log odds of a player being present.
LENGTH_SCALE, MEAN_LENGTH_SCALE = 1.2, 0.4
PAIR_VARIANCE, NOISE_VARIANCE = 0.1, 0.1  # relative to that of the main effects
REWEIGHTING_PASSES = 3
PROBED_SIZES = 32


def screen_pairs(game: BudgetedGame, max_evaluations: int, rng: Generator) -> FloatArray:
    """Return predicted indices, (players, players, primary columns).

    It costs `max_evaluations` at most, plus two evaluations per player.
    """
    row_sums, magnitudes = _compute_boundary_effects(game)
    sides = PairSampler(game.n_players, rng).draw_pairs(min(max_evaluations, MAX_COALITIONS) // 2)
    masks = np.vstack([sides, ~sides])
    process = _QuadraticProcess(masks)
    predictions = [
        _with_row_sums(process.predict_indices(payoffs, player_weights), sums)
        for payoffs, player_weights, sums in zip(
            game(masks)[:, game.primary_columns].T, magnitudes.T, row_sums.T, strict=True
        )
    ]
    return np.stack(predictions, axis=-1)


def _compute_boundary_effects(game: BudgetedGame) -> tuple[FloatArray, FloatArray]:
    """Return the sum of each player's indices, and the magnitude of its two boundary marginals.

    The sum equals the marginal to the grand coalition minus that to the empty one.
    """
    singletons = np.eye(game.n_players, dtype=bool)
    first = (game(singletons) - game.empty_and_grand_values[0])[:, game.primary_columns]
    last = (game.empty_and_grand_values[1] - game(~singletons))[:, game.primary_columns]
    return last - first, _normalize_columns(first**2) + _normalize_columns(last**2)


class _QuadraticProcess:
    def __init__(self, masks: BoolArray) -> None:
        self._n = masks.shape[1]
        self._size = masks.sum(axis=1) - 1
        present = np.arange(1, self._n) / self._n
        self._variance = present * (1 - present)
        self._scores = (masks - present[self._size, None]) / np.sqrt(self._variance)[
            self._size, None
        ]
        log_odds = np.log(present / (1 - present))
        gaps = (log_odds[:, None] - log_odds[self._size]) ** 2 / 2  # (sizes, coalitions)
        self._size_kernel = np.exp(-gaps / LENGTH_SCALE**2)
        self._local_mean = _normalize_columns(np.exp(-gaps.T / MEAN_LENGTH_SCALE**2)).T

    def predict_indices(self, payoffs: FloatArray, player_weights: FloatArray) -> FloatArray:
        """Return the posterior mean indices, (players, players), up to one offset per player."""
        centered = payoffs - (self._local_mean @ payoffs)[self._size]
        deviation = np.sqrt(self._local_mean @ centered**2)
        if not deviation.any():
            return np.zeros((self._n, self._n))
        deviation += 0.01 * deviation.max()
        standardized = centered / deviation[self._size]
        size_weights = (deviation / self._variance) @ self._size_kernel / self._n
        weights = _average_normalized(
            np.ones(self._n), player_weights, *[self._compute_main_effects(standardized)] * 2
        )
        for _ in range(REWEIGHTING_PASSES):
            dual_coefficients = self._solve_kernel_system(standardized, weights)
            indices = (self._scores.T * (dual_coefficients * size_weights)) @ self._scores
            indices *= 2 * PAIR_VARIANCE * np.outer(weights, weights)
            np.fill_diagonal(indices, 0)
            main_effects = weights**2 * self._compute_main_effects(dual_coefficients)
            weights = _average_normalized(weights, main_effects, np.linalg.norm(indices, axis=1))
        return indices

    def _compute_main_effects(self, values: FloatArray) -> FloatArray:
        """Each player's squared local covariance with `values`, summed over typical sizes."""
        sizes = np.sort(self._size)[:: len(self._size) // PROBED_SIZES + 1]
        return np.sum((self._size_kernel[sizes] * values @ self._scores) ** 2, axis=0)

    def _solve_kernel_system(self, standardized: FloatArray, weights: FloatArray) -> FloatArray:
        # Single precision is twice as fast, and sufficient for screening.
        scaled = (self._scores * np.sqrt(weights)).astype(np.float32)
        overlap = scaled @ scaled.T
        kernel = 1 + overlap * (1 + PAIR_VARIANCE * overlap)
        kernel *= self._size_kernel.astype(np.float32)[self._size]
        np.fill_diagonal(kernel, 1.001 * np.diag(kernel) + NOISE_VARIANCE)
        factor = linalg.cho_factor(kernel.T, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, standardized.astype(np.float32), check_finite=False)


def _with_row_sums(indices: FloatArray, sums: FloatArray) -> FloatArray:
    """Add an offset for each player of a pair, so that the rows sum to `sums`."""
    n, missing = len(sums), sums - indices.sum(axis=1)
    parts = (missing - missing.sum() / (2 * n - 2)) / (n - 2)
    return indices + parts[:, None] + parts


def _average_normalized(*magnitudes: FloatArray) -> FloatArray:
    return _normalize_columns(np.sum([_normalize_columns(each) for each in magnitudes], axis=0))


def _normalize_columns(values: FloatArray) -> FloatArray:
    return values / np.maximum(values.sum(axis=0), 1e-300)
