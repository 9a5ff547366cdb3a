"""Brute-force oracles and a recording payoff."""

from math import comb

import numpy as np


class RecordingPayoff:
    """A payoff that records every batch of coalitions."""

    def __init__(self, payoff):
        self.payoff, self.batches = payoff, []

    def __call__(self, masks):
        self.batches.append(masks.copy())
        return self.payoff(masks)

    @property
    def masks(self):
        return np.concatenate(self.batches)


def enumerate_coalitions(n):
    return (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)


def compute_brute_force_values(payoff, n):
    """Return each player's weighted marginal to every coalition, by the definition."""
    masks = enumerate_coalitions(n)
    payoffs = np.asarray(payoff(masks), dtype=float).reshape(2**n, -1)
    weight = np.array([1 / (n * comb(n - 1, size)) for size in range(n)])
    values = np.zeros((n, payoffs.shape[1]))
    for player in range(n):
        without = np.flatnonzero(~masks[:, player])
        marginals = payoffs[without + 2**player] - payoffs[without]
        values[player] = weight[masks[without].sum(axis=1)] @ marginals
    return values


def average_over_permutations(payoff, permutations):
    """Return the mean marginals. Each permutation is a sequence of blocks of players."""
    ranks = np.array([np.argsort(np.concatenate(order)) for order in permutations])
    count, n = ranks.shape
    masks = ranks[:, None, :] < np.arange(n + 1)[:, None]
    marginals = np.diff(np.reshape(payoff(masks.reshape(-1, n)), (count, n + 1, -1)), axis=1)
    return np.take_along_axis(marginals, ranks[:, :, None], axis=1).mean(axis=0)
