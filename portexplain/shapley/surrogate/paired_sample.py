"""The evaluated pairs, with the weights that map their payoffs to Shapley values.

Player i's share of a game r is the sum over sizes k of the mean, over coalitions x of that size, of
r(x) / k if i is in x and -r(x) / (n - k) if not. Sample means estimate those means.

Where i is not decisive at x, the payoff's marginal is zero, so the residual's marginal is known: it
is minus the surrogate's. That replaces the noisy term above. Each edge of the Boolean lattice is
sampled from both of its endpoints, which makes its weight 1 / (n + 1) at either.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.surrogate.product_features import ProductFeatures

PAIR_CHUNK_SIZE = 512
# A player that is non-decisive in a smaller fraction of coalitions counts as always decisive.
MIN_NULL_FRACTION = 0.1


@dataclass(frozen=True)
class PairedSample:
    """Axes are (pairs, 2 sides, players or columns). Never-decisive players are omitted."""

    masks: BoolArray
    decisive: BoolArray
    payoffs: FloatArray  # minus the payoff of the empty coalition
    sizes: FloatArray  # (pairs, 2, 1): including the omitted players
    weights: FloatArray  # (pairs, 1, 1): one over the number of pairs drawn of that size
    finite_population_correction: (
        FloatArray  # (pairs, 1, 1): the fraction of that size's pairs not drawn
    )
    n_players: int

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, pairs: slice | BoolArray) -> Self:
        arrays = [getattr(self, field.name)[pairs] for field in fields(self)[:-1]]
        return type(self)(*arrays, self.n_players)  # type: ignore[call-arg]

    def with_all_decisive(self) -> Self:
        return replace(self, decisive=np.ones_like(self.decisive))

    def iter_blocks(self) -> Iterator[tuple[slice, Self]]:
        for start in range(0, len(self), PAIR_CHUNK_SIZE):
            pairs = slice(start, start + PAIR_CHUNK_SIZE)
            yield pairs, self[pairs]

    def split_halves(self) -> tuple[BoolArray, BoolArray]:
        """Return masks of the even and odd pairs. Pair 0, (empty, grand), is in both."""
        indices = np.arange(len(self))
        return indices % 2 == 0, (indices % 2 == 1) | (indices == 0)

    @cached_property
    def payoff_weights(self) -> FloatArray:
        """Each payoff's weight in each decisive player's share, (pairs, 2, players)."""
        members, others = np.maximum(self.sizes, 1), np.maximum(self.n_players - self.sizes, 1)
        return self.weights * np.where(self.masks, 1 / members, -1 / others) * self.decisive

    @property
    def rms_weights(self) -> FloatArray:
        """The root mean square of `payoff_weights` over membership, signed by side."""
        scale = np.sqrt(np.maximum(self.sizes * (self.n_players - self.sizes), 1))
        return self.weights / scale * np.array([[1], [-1]]) * self.decisive

    @cached_property
    def marginal_weights(self) -> FloatArray:
        """Each marginal's weight in a non-decisive player's share, (pairs, 2, players)."""
        return self.weights / (self.n_players + 1) * ~self.decisive

    @cached_property
    def whitening(self) -> FloatArray:
        """Maps a pair's residuals to two whose squares sum to the error they cause, (pairs, 2, 2).

        If the same players are decisive on both sides, only the residuals' difference matters, and
        the second row is zero.
        """
        others = self.n_players - self.sizes
        # Scaled so that a pair counts as one when all are decisive, whatever its size.
        squares = np.where(self.masks, others + 0.5, self.sizes + 0.5) ** 2
        squares = squares / (self.n_players * (self.sizes + 0.5) * (others + 0.5))
        first, second = (squares * self.decisive).sum(axis=2).T
        both = (squares[:, 0] * self.decisive.all(axis=1)).sum(axis=1)
        shared = both / np.maximum(first, 1e-100)
        whitening = np.zeros((len(self), 2, 2))
        whitening[:, 0] = np.sqrt(first)[:, None] * np.c_[np.ones(len(self)), -shared]
        whitening[:, 1, 1] = np.sqrt(np.maximum(second - shared * both, 0))
        return whitening / 2

    @cached_property
    def has_weight(self) -> BoolArray:
        """Whether each row of `whitening` is non-zero, (pairs, 2)."""
        return np.abs(self.whitening).max(axis=2) > 1e-5

    def whiten_rows(self, sides: FloatArray) -> FloatArray:
        """Map (pairs, 2, columns) to least-squares rows, omitting those of zero weight."""
        return (self.whitening @ sides)[self.has_weight]

    def remove_null_slopes(self, features: ProductFeatures, values: FloatArray) -> FloatArray:
        """Return the feature `values` without their slopes along non-decisive players.

        The payoff is constant in those directions, so the slopes would only add variance. Each is
        centred on the player's conditional probability of membership, which makes its expected
        share zero.
        """
        if self.decisive.all():
            return values
        probability = (self.sizes - self.masks + 0.5) / self.n_players
        offsets = (self.masks - probability) * ~self.decisive
        return values - features.sum_marginals_over_players(self.masks, values, offsets)


def build_paired_sample(
    game: BudgetedGame,
    smaller_sides: BoolArray,
    weights: FloatArray,
    finite_population_correction: FloatArray,
) -> tuple[PairedSample, BoolArray]:
    """Return the sample of cached pairs, and whether each player is decisive in any of them.

    Args:
        smaller_sides: Shape (pairs, players).
        weights, finite_population_correction: Shape (pairs,), from `PairSampler.compute_weights`.
    """
    n = game.n_players
    first = np.r_[np.zeros((1, n), dtype=bool), smaller_sides]
    masks = np.stack([first, ~first], axis=1)
    payoffs, decisive = game.evaluate_with_decisive(masks.reshape(-1, n))
    is_active = decisive.sum(axis=0) > 0
    decisive |= decisive.mean(axis=0) > 1 - MIN_NULL_FRACTION
    sample = PairedSample(
        masks=masks[:, :, is_active],
        decisive=decisive.reshape(masks.shape)[:, :, is_active],
        payoffs=(payoffs - payoffs[0]).reshape(len(masks), 2, -1),
        sizes=masks.sum(axis=2, keepdims=True).astype(float),
        weights=np.r_[1, weights][:, None, None],
        finite_population_correction=np.r_[0, finite_population_correction][:, None, None],
        n_players=n,
    )
    return sample, is_active


def flatten_pairs(array: np.ndarray) -> np.ndarray:
    """Reshape (pairs, 2, columns) to (2 * pairs, columns)."""
    return array.reshape(2 * len(array), array.shape[-1])


def compute_odd_part(sides: FloatArray) -> FloatArray:
    """Return half the difference within each pair. Shapley values depend only on this part."""
    return (sides[:, 0] - sides[:, 1]) / 2
