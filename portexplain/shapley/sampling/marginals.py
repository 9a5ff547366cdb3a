"""Marginal contributions, and estimates with 95% intervals from their means."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.statistics import RunningMean

# The assumed number of unobserved marginals as large as the observed range.
UNOBSERVED_MARGINAL_COUNT = 2.0
# The multiple of (efficiency gap / players) that is allowed for in each player's half-width.
EFFICIENCY_GAP_FACTOR = 4.0
# Fewer samples can coincide by chance, so their range is bounded below by their absolute mean.
MIN_RELIABLE_SAMPLES = 4


def compute_permutation_marginals(game: BudgetedGame, ranks: IntArray) -> FloatArray:
    """Return the marginals along permutations, (permutations, players, columns).

    `ranks`, (permutations, players), holds each player's position. A permutation costs players - 1
    coalitions.
    """
    prefixes = ranks[:, None, :] < np.arange(1, game.n_players)[:, None]
    marginals = np.diff(
        game(prefixes),
        axis=1,
        prepend=np.tile(game.empty_and_grand_values[0], (len(ranks), 1, 1)),
        append=np.tile(game.empty_and_grand_values[1], (len(ranks), 1, 1)),
    )
    return marginals[np.arange(len(ranks))[:, None], ranks]


def compute_flip_marginals(game: BudgetedGame, masks: BoolArray) -> FloatArray:
    """Return each player's marginal at `masks`: (..., players) -> (..., players, columns).

    A mask costs players + 1 coalitions: itself, and one with each player flipped.
    """
    flips = np.eye(game.n_players + 1, game.n_players, k=-1, dtype=bool)
    payoffs = game(masks[..., None, :] ^ flips)
    return np.where(masks, -1.0, 1.0)[..., None] * (payoffs[..., 1:, :] - payoffs[..., :1, :])


def sample_position_marginals(
    game: BudgetedGame, rng: Generator, players: IntArray, positions: IntArray
) -> FloatArray:
    """Return the marginal of players[k] to positions[k] random others, (samples, columns).

    A sample costs two coalitions.
    """
    samples = np.arange(len(players))
    keys = rng.random((len(players), game.n_players))
    keys[samples, players] = np.inf
    before = keys < np.sort(keys, axis=1)[samples, positions, None]
    payoffs = game(np.stack([before, before | np.isinf(keys)], axis=1))
    return payoffs[:, 1] - payoffs[:, 0]


def build_efficient_estimate(
    game: BudgetedGame,
    means: FloatArray,
    half_width: FloatArray,
    marginal_range: FloatArray,
    count: FloatArray | int,
) -> InterimEstimate:
    """Return `means` adjusted to sum to `game.total`, with widened 95% intervals.

    Args:
        means: Shape (players, columns). The mean marginals.
        half_width: Shape (players, columns). Their t intervals.
        marginal_range: Shape (players, columns). The range of the observed marginals.
        count: The sample count of each mean, a scalar or (players, 1).
    """
    gap = game.total - means.sum(axis=0)
    marginal_range = np.maximum(marginal_range, np.abs(means) * (count < MIN_RELIABLE_SAMPLES))
    tail_allowance = _compute_tail_allowance(marginal_range, count)
    # The part of the efficiency gap beyond the sum of the half-widths could be any player's.
    unexplained = np.maximum(np.abs(gap) - np.hypot(half_width, tail_allowance).sum(axis=0), 0)
    # A smaller gap also indicates unobserved marginals, even for a player with zero variance.
    gap_allowance = (
        EFFICIENCY_GAP_FACTOR * (1 + MIN_RELIABLE_SAMPLES / count) * np.abs(gap) / len(means)
    )
    widened = np.hypot(half_width, np.maximum(tail_allowance, gap_allowance))
    return InterimEstimate(
        means + gap * _compute_gap_fractions(half_width, game), widened + unexplained
    )


def _compute_tail_allowance(marginal_range: FloatArray, count: FloatArray | int) -> FloatArray:
    """Return the half-width to add for rare, large marginals that a t interval omits.

    A sample without them shows neither their mean nor their variance, so their size is taken as the
    player's range or the root mean square range, whichever is larger.
    """
    rms_range = np.sqrt((marginal_range**2).mean(axis=0))
    return UNOBSERVED_MARGINAL_COUNT * np.maximum(marginal_range, rms_range) / count


def _compute_gap_fractions(half_width: FloatArray, game: BudgetedGame) -> FloatArray:
    """Divide the efficiency gap in proportion to variance, so that a null player stays at 0."""
    variance = half_width[:, game.primary_columns] ** 2
    variance[:, ~variance.any(axis=0)] = 1.0
    source_columns = np.minimum(np.arange(half_width.shape[1]), variance.shape[1] - 1)
    return (variance / variance.sum(axis=0))[:, source_columns]


class MarginalStatistics:
    """The mean, variance and range of the samples so far."""

    def __init__(self) -> None:
        self.running_mean = RunningMean()
        self._low, self._high = np.array(np.inf), np.array(-np.inf)

    def add_samples(self, samples: FloatArray) -> None:
        """Add `samples`, (samples, players, columns)."""
        self.running_mean.add_samples(samples)
        self._low = np.minimum(self._low, samples.min(axis=0))
        self._high = np.maximum(self._high, samples.max(axis=0))

    def compute_estimate(self, game: BudgetedGame) -> InterimEstimate:
        """The interval assumes independence, which is conservative for low-discrepancy samples."""
        mean = self.running_mean.compute_estimate()
        assert mean.half_width is not None, "the first round has two samples"
        marginal_range = self._high - self._low
        return build_efficient_estimate(
            game, mean.values, mean.half_width, marginal_range, self.running_mean.count
        )


def estimate_by_averaging(
    game: BudgetedGame, cost: int, sample_marginals: Callable[[int], FloatArray]
) -> Iterator[InterimEstimate]:
    """Yield the mean of the sampled marginals after each round.

    Args:
        cost: The maximum coalitions per sample.
        sample_marginals: Maps a count to marginals, (count, players, columns).
    """
    statistics = MarginalStatistics()
    for count in game.iter_round_sizes(cost):
        statistics.add_samples(sample_marginals(count))
        yield statistics.compute_estimate(game)
