"""Owen sampling of the multilinear extension.

A Shapley value is the integral over q of the mean marginal to a coalition that each other player
joins with probability q (Owen, 1972). The estimators are from Okhrati and Lipani, "A Multilinear
Sampling Algorithm to Estimate Shapley Values" (2021).
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.sampling.marginals import compute_flip_marginals, estimate_by_averaging

GOLDEN_STEP = (5**0.5 - 1) / 2


class BernoulliCoalitionSampler:
    """Coalitions whose q follows a randomly shifted golden-ratio sequence in [0, max_probability).

    Unlike a fixed grid of q it is unbiased, and every prefix has low discrepancy.
    """

    def __init__(self, rng: Generator, n_players: int, max_probability: float) -> None:
        self._rng, self._n_players, self._max_probability = rng, n_players, max_probability
        self._position = rng.random()

    def draw_coalitions(self, count: int) -> BoolArray:
        positions = (self._position + GOLDEN_STEP * np.arange(1, count + 1)) % 1
        self._position = positions[-1]
        return (
            self._rng.random((count, self._n_players)) < self._max_probability * positions[:, None]
        )


def estimate_owen(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Flip every player in each sampled coalition, with q in [0, 1)."""
    sampler = BernoulliCoalitionSampler(rng, game.n_players, max_probability=1.0)
    return estimate_by_averaging(
        game,
        game.n_players + 1,
        lambda count: compute_flip_marginals(game, sampler.draw_coalitions(count)),
    )


def estimate_halved_owen(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """As `estimate_owen`, with q in [0, 1/2) and each coalition paired with its complement."""
    sampler = BernoulliCoalitionSampler(rng, game.n_players, max_probability=0.5)

    def sample_marginals(count: int) -> FloatArray:
        masks = sampler.draw_coalitions(count)
        return compute_flip_marginals(game, np.stack([masks, ~masks])).mean(axis=0)

    return estimate_by_averaging(game, 2 * (game.n_players + 1), sample_marginals)
