"""Synthetic games with known Shapley values, on which estimators are tested and compared."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import comb

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.interface import Estimate, Payoff


@dataclass(frozen=True)
class SyntheticGame:
    payoff: Payoff
    n_players: int
    values: FloatArray  # the exact Shapley values, (players, columns)


def make_additive_game(n_players: int, seed: int = 0) -> SyntheticGame:
    """Return a two-column game without interactions."""
    coefficients = np.random.default_rng(seed).normal(size=(n_players, 2))
    return SyntheticGame(lambda masks: 3 + masks @ coefficients, n_players, coefficients)


def make_unanimity_game(
    n_players: int, seed: int = 0, term_count: int | None = None, max_order: int = 5
) -> SyntheticGame:
    """Return a two-column sum of unanimity games, in which the last player is a null player.

    Args:
        term_count: The number of unanimity games; 3 * `n_players` by default.
        max_order: The maximum size of a unanimity game's carrier.
    """
    rng = np.random.default_rng(seed)
    carriers = np.zeros((term_count or 3 * n_players, n_players))
    for carrier in carriers:
        order = rng.integers(1, min(max_order, n_players - 1) + 1)
        carrier[rng.choice(n_players - 1, order, replace=False)] = 1
    orders = carriers.sum(axis=1)
    # These sum without rounding error, which on some CPUs depends on a row's index in the batch.
    coefficients = np.round(rng.normal(size=(len(carriers), 2)) * 2**30) / 2**30
    values = carriers.T @ (coefficients / orders[:, None])
    return SyntheticGame(
        lambda masks: 1 + (masks @ carriers.T == orders) @ coefficients, n_players, values
    )


def make_airport_game(n_players: int, seed: int = 0) -> SyntheticGame:
    """Return a game whose payoff is the maximum member cost (Littlechild and Owen, 1973)."""
    costs = np.random.default_rng(seed).exponential(size=n_players)
    order = np.argsort(costs)
    values = np.empty((n_players, 1))
    values[order, 0] = np.cumsum(np.diff(costs[order], prepend=0) / np.arange(n_players, 0, -1))
    return SyntheticGame(
        lambda masks: (masks * costs).max(axis=1, keepdims=True), n_players, values
    )


def make_voting_game(n_players: int, seed: int = 0) -> SyntheticGame:
    """Return a weighted majority game, solved by counting coalitions by size and total weight."""
    votes = np.random.default_rng(seed).integers(1, 10, size=n_players)
    quota = votes.sum() // 2 + 1
    values = np.empty((n_players, 1))
    for player in range(n_players):
        counts = np.zeros((n_players, votes.sum() + 1))
        counts[0, 0] = 1
        for vote in np.delete(votes, player):
            counts[1:, vote:] += counts[:-1, :-vote].copy()
        swings = counts[:, max(quota - votes[player], 0) : quota].sum(axis=1)
        values[player] = sum(
            swings[size] / (n_players * comb(n_players - 1, size)) for size in range(n_players)
        )
    return SyntheticGame(
        lambda masks: (masks @ votes >= quota)[:, None].astype(float), n_players, values
    )


class TopKPayoff:
    """A long-only portfolio of the first `k` players present, which reports its decisive players.

    The last `null_count` players are never held. The columns are the sum of the held players'
    returns over the square root of their count, and that sum.
    """

    def __init__(self, n_players: int, k: int, null_count: int = 0, seed: int = 0) -> None:
        self._k = k
        self._returns = np.random.default_rng(seed).normal(size=n_players)
        self._is_eligible = np.arange(n_players) < n_players - null_count

    def __call__(self, masks: BoolArray) -> FloatArray:
        return self.cells(masks)[0]

    def cells(self, masks: BoolArray) -> tuple[FloatArray, BoolArray]:
        candidates = masks & self._is_eligible
        decisive = (np.cumsum(candidates, axis=1) - candidates < self._k) & self._is_eligible
        held = masks & decisive
        total = held @ self._returns
        return np.column_stack([total / np.sqrt(np.maximum(held.sum(axis=1), 1)), total]), decisive

    def compute_shapley_values(self) -> FloatArray:
        """Integrate the multilinear extension by Gauss-Legendre quadrature: (players, 2)."""
        eligible_count = int(self._is_eligible.sum())
        nodes, weights = np.polynomial.legendre.leggauss(eligible_count // 2 + 1)
        values = np.zeros((len(self._returns), 2))
        for player in range(eligible_count):
            for q, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
                probabilities = np.full((2, eligible_count), q)
                probabilities[:, player] = 1, 0
                present, absent = self._compute_expected_payoffs(probabilities)
                values[player] += weight * (present - absent)
        return values

    def _compute_expected_payoffs(self, probabilities: FloatArray) -> FloatArray:
        """Return the means under independent membership, by recursion on the number held."""
        mass = np.zeros((len(probabilities), self._k + 1))
        mass[:, 0] = 1
        totals = np.zeros_like(mass)
        for present, value in zip(probabilities.T[:, :, None], self._returns, strict=False):
            moved_mass, moved_totals = present * mass[:, :-1], present * totals[:, :-1]
            mass[:, :-1] -= moved_mass
            mass[:, 1:] += moved_mass
            totals[:, :-1] -= moved_totals
            totals[:, 1:] += moved_totals + moved_mass * value
        scale = np.sqrt(np.maximum(np.arange(self._k + 1), 1))
        return np.column_stack([(totals / scale).sum(axis=1), totals.sum(axis=1)])


def make_top_k_game(n_players: int, k: int, null_count: int = 0, seed: int = 0) -> SyntheticGame:
    """Return a `TopKPayoff` with its Shapley values."""
    payoff = TopKPayoff(n_players, k, null_count, seed)
    return SyntheticGame(payoff, n_players, payoff.compute_shapley_values())


def compute_coverage(estimates: Iterable[Estimate], values: FloatArray) -> float:
    """Return the fraction of intervals that cover, among `values` over 1% of the maximum."""
    is_included = np.abs(values) > 0.01 * np.abs(values).max(axis=0)
    low, high = np.array([(each.low, each.high) for each in estimates]).swapaxes(0, 1)
    return float(((low <= values) & (values <= high))[:, is_included].mean())
