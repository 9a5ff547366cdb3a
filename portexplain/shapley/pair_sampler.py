"""Complementary pairs of coalitions, stratified by size and drawn without replacement."""

from math import comb

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray

# No run draws this many pairs of one size, and larger counts overflow a float.
MAX_PAIR_COUNT = 10**15


class PairSampler:
    """Represents each pair by its smaller side, whose size k runs from 1 to n // 2.

    Sizes are chosen by systematic sampling: size k arrives at regular intervals, at a rate of 1 /
    sqrt(k (n - k)) and with a random phase. Every prefix of the sample has those proportions.
    """

    def __init__(self, n_players: int, rng: Generator) -> None:
        self._n, self._rng = n_players, rng
        self._sizes = np.arange(1, n_players // 2 + 1)
        # At k = n / 2 both sides have that size, so there are half as many pairs.
        self._multiplicities = np.where(2 * self._sizes == n_players, 2, 1)
        coalitions = [min(comb(n_players, size), MAX_PAIR_COUNT) for size in self._sizes.tolist()]
        self._pair_counts = np.array(coalitions) // self._multiplicities
        self._base_rate = (
            1 / np.sqrt(self._sizes * (n_players - self._sizes)) / self._multiplicities
        )
        self._rate = self._base_rate
        self._phase = rng.random(len(self._sizes))
        self._drawn_counts = np.zeros(len(self._sizes), dtype=np.int64)
        self._seen: set[bytes] = set()

    @property
    def remaining_pairs(self) -> int:
        return sum((self._pair_counts - self._drawn_counts).tolist())

    def draw_pairs(self, count: int) -> BoolArray:
        """Return the next `count` pairs, or all that remain, (pairs, players)."""
        strata = np.empty(min(count, self.remaining_pairs), dtype=np.int64)
        arrival_times = np.where(
            self._drawn_counts < self._pair_counts,
            self._compute_arrival_times(self._drawn_counts),
            np.inf,
        )
        for index in range(len(strata)):
            strata[index] = stratum = arrival_times.argmin()
            self._drawn_counts[stratum] += 1
            exhausted = self._drawn_counts[stratum] == self._pair_counts[stratum]
            arrival_times[stratum] += np.inf if exhausted else 1 / self._rate[stratum]
        return self._draw_distinct(self._sizes[strata])

    def scale_size_rates(self, factors: FloatArray) -> None:
        """Set each size's target pair count to `factors`, (n // 2,), times its base count."""
        self._rate = self._base_rate * factors

    def compute_weights(self, masks: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return each pair's weight and finite population correction, both (pairs,).

        `masks` must be a prefix of the pairs drawn. The weighted sum of any function of a pair
        estimates the sum, over sizes k, of its mean at that size. The size n / 2 counts half.
        """
        strata = masks.sum(axis=1) - 1
        drawn = np.bincount(strata, minlength=len(self._sizes))
        # A size whose inclusion probability is below 1 is weighted by its reciprocal.
        probability = self._compute_arrival_times(drawn - 1).max() * self._rate
        expected = np.where(probability < 1, probability, drawn)
        return 1 / (self._multiplicities * expected)[strata], (1 - expected / self._pair_counts)[
            strata
        ]

    def _compute_arrival_times(self, drawn: np.ndarray) -> FloatArray:
        return (drawn + self._phase) / self._rate

    def _draw_distinct(self, sizes: np.ndarray) -> BoolArray:
        masks = np.empty((len(sizes), self._n), dtype=bool)
        pending = np.arange(len(sizes))
        while len(pending):
            candidates = self._rng.permuted(np.arange(self._n) < sizes[pending, None], axis=1)
            masks[pending] = candidates
            # A pair's key is the side without player 0.
            keys = [row.tobytes() for row in np.packbits(candidates ^ candidates[:, :1], axis=1)]
            repeats = []
            for index, key in zip(pending, keys, strict=True):
                if key in self._seen:
                    repeats.append(index)
                self._seen.add(key)
            pending = np.array(repeats, dtype=np.int64)
        return masks
