"""Stratified sampling of marginals. A stratum is a player and a band of positions."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.sampling.marginals import (
    build_efficient_estimate,
    sample_position_marginals,
)
from portexplain.shapley.statistics import compute_t_quantile

# Samples per stratum before adaptive allocation: the minimum for a sample variance.
PILOT_SAMPLES = 2

# The probability that the error exceeds the Bernstein bound.
FAILURE_PROBABILITY = 0.05


class Strata:
    """Sums of sampled marginals by player and band. Construction draws the pilot sample."""

    def __init__(self, game: BudgetedGame, rng: Generator, bands: int) -> None:
        self._game, self._rng = game, rng
        n, columns = game.n_players, len(game.total)
        self._edges = np.arange(bands + 1) * n // bands
        self.weights = np.diff(self._edges) / n
        self.counts = np.zeros((n, bands), dtype=np.int64)
        self._sums, self._squares = np.zeros((2, n, bands, columns))
        self._low, self._high = np.full((n, columns), np.inf), np.full((n, columns), -np.inf)
        self.sample_marginals(np.full_like(self.counts, PILOT_SAMPLES))

    def sample_marginals(self, extra_counts: IntArray) -> None:
        """Draw `extra_counts[player, band]` further marginals in each stratum."""
        drawn = np.repeat(np.arange(extra_counts.size), extra_counts.ravel())
        players, bands = np.divmod(drawn, len(self.weights))
        positions = self._rng.integers(self._edges[bands], self._edges[bands + 1])
        marginals = sample_position_marginals(self._game, self._rng, players, positions)
        np.add.at(self._sums, (players, bands), marginals)
        np.add.at(self._squares, (players, bands), marginals**2)
        np.minimum.at(self._low, players, marginals)
        np.maximum.at(self._high, players, marginals)
        self.counts += extra_counts

    def predict_variances(self) -> FloatArray:
        """Return (players, bands) variances, relative to each primary column's squared range.

        A stratum's variance is predicted from the player's other bands and the band's other
        players. Allocating by its own sample variance would add samples only after a large
        marginal, which biases its mean.
        """
        primary_columns = self._game.primary_columns
        width = (self._high.max(axis=0) - self._low.min(axis=0))[primary_columns]
        observed = (
            self._compute_variances()[..., primary_columns] / np.where(width > 0, width, 1.0) ** 2
        ).mean(axis=2)
        if not observed.any():
            return observed
        # Shrink halfway to the mean, because a small sample can miss a player's large marginals.
        player_factor = (1 + _compute_leave_one_out_mean(observed, axis=1) / observed.mean()) / 2
        return player_factor * _compute_leave_one_out_mean(observed, axis=0)

    def compute_estimate(self) -> InterimEstimate:
        weights = (self.weights / self.counts)[..., None]
        means = (weights * self._sums).sum(axis=1)
        squared_weights = weights * self.weights[:, None]
        error = np.sqrt((squared_weights * self._compute_variances()).sum(axis=1))
        effective_count = 1 / squared_weights.sum(axis=1)
        half_width = (
            compute_t_quantile(int(self.counts.sum(axis=1).min()) - len(self.weights)) * error
        )
        return build_efficient_estimate(
            self._game, means, half_width, self._high - self._low, effective_count
        )

    def _compute_variances(self) -> FloatArray:
        counts = self.counts[..., None]
        return np.maximum(self._squares - self._sums**2 / counts, 0) / (counts - 1)


def _compute_leave_one_out_mean(table: FloatArray, axis: int) -> FloatArray:
    return (table.sum(axis=axis, keepdims=True) - table) / (table.shape[axis] - 1)


def _run_stratified_sampling(
    game: BudgetedGame, rng: Generator, allocate: Callable[[Strata, int], IntArray]
) -> Iterator[InterimEstimate]:
    """Yield an estimate per round; `allocate(strata, count)` assigns count * players samples.

    A band is one position if the pilot then takes at most half the budget, else several.
    """
    cost = 2 * game.n_players
    bands = int(np.clip(game.budget // 2 // (PILOT_SAMPLES * cost), 2, game.n_players))
    strata = None
    for count in game.iter_round_sizes(cost, min_count=PILOT_SAMPLES * bands):
        if strata is None:
            strata = Strata(game, rng, bands)
            count -= PILOT_SAMPLES * bands
        if count:
            strata.sample_marginals(allocate(strata, count))
        yield strata.compute_estimate()


def estimate_neyman(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Stratified sampling with Neyman allocation (Castro, Gomez, Molina and Tejada, 2017).

    Half of the samples are allocated uniformly, as a guard against underestimated variances, and
    half in proportion to the standard deviations.
    """
    return _run_stratified_sampling(game, rng, partial(_allocate_neyman, rng))


def _allocate_neyman(rng: Generator, strata: Strata, count: int) -> IntArray:
    n = len(strata.counts)
    uniform = np.tile(strata.weights / n, (n, 1))
    neyman = uniform * np.sqrt(strata.predict_variances())
    fractions = (uniform + neyman / neyman.sum()) / 2 if neyman.any() else uniform
    deficits = np.maximum(fractions * (strata.counts.sum() + count * n) - strata.counts, 0)
    return _round_systematically(rng, deficits, count * n)


def _round_systematically(rng: Generator, weights: FloatArray, total: int) -> IntArray:
    """Return integers that sum to `total`, each within 1 of its proportional part."""
    points = (np.arange(total) + rng.random()) / total * weights.sum()
    indices = np.searchsorted(weights.cumsum()[:-1], points, side="right")
    return np.bincount(indices, minlength=weights.size).reshape(weights.shape)


def estimate_bernstein(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Stratified empirical Bernstein sampling with replacement (Burgess and Chapman, 2021).

    Each sample goes to the stratum where it reduces the bound on that player's error most. The
    observed range replaces the unknown width of the marginals' support, so the bound drives the
    allocation only and is not the reported interval.
    """
    return _run_stratified_sampling(game, rng, _allocate_bernstein)


def _allocate_bernstein(strata: Strata, count: int) -> IntArray:
    counts, variances = strata.counts.copy(), strata.predict_variances()
    players = np.arange(len(counts))
    for _ in range(count):
        bounds = compute_next_sample_bounds(strata.weights, counts, variances)
        counts[players, bounds.argmin(axis=1)] += 1
    return counts - strata.counts


def compute_next_sample_bounds(
    weights: FloatArray, counts: IntArray, variances: FloatArray
) -> FloatArray:
    """Return a player's squared bound after one more sample in each stratum, (players, strata).

    The bound is alpha + (sqrt(beta) + sqrt(gamma + beta))^2, for marginals of width 1. `weights`
    has shape (strata,), and `counts` and `variances` (players, strata).
    """
    alpha, beta, gamma = _compute_bound_terms(weights, counts, variances)
    next_alpha, next_beta, next_gamma = _compute_bound_terms(weights, counts + 1, variances)
    alpha = alpha.sum(axis=1, keepdims=True) - alpha + next_alpha
    gamma = gamma.sum(axis=1, keepdims=True) - gamma + next_gamma
    beta = np.maximum(_compute_leave_one_out_max(beta), next_beta)
    return alpha + (np.sqrt(beta) + np.sqrt(gamma + beta)) ** 2


def _compute_bound_terms(
    weights: FloatArray, counts: IntArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each stratum's term in alpha (a sum), beta (a maximum) and gamma (a sum)."""
    unit = weights**2 / counts
    gamma = (
        unit
        * (2 * (counts - 1) * variances + np.log(6 * len(weights) / FAILURE_PROBABILITY))
        / counts
    )
    return 4 / 17 * unit, np.log(3 / FAILURE_PROBABILITY) * unit / counts, gamma


def _compute_leave_one_out_max(rows: FloatArray) -> FloatArray:
    ordered = np.sort(rows, axis=1)
    return np.where(rows == ordered[:, -1:], ordered[:, -2:-1], ordered[:, -1:])
