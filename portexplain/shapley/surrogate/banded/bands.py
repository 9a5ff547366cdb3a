"""Ranges of coalition sizes, and random coalitions from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy import sparse

from portexplain.arrays import BoolArray, FloatArray, IntArray

# Between this fraction of the players and its complement, coalitions are drawn with their
# complements, which cancels interactions of even order. Further out, the larger side costs more
# than the cancellation saves.
ANTITHETIC_FRACTION = 0.3
BAND_RATIO = 2.0
# Below this fraction of ones, a sparse matrix product is faster than BLAS.
SPARSE_DENSITY = 0.08
# Bound on the relative variance that is ignored by treating disjoint coalitions as independent.
DISJOINT_COVARIANCE = 0.02


@dataclass(frozen=True)
class CoalitionMatrix:
    """Coalitions as the rows of a matrix of centred indicators, x - size / player_count."""

    indicators: BoolArray | sparse.csr_array  # (rows, players)
    sizes: IntArray  # (rows,)
    # (rows,): the probability under uniform sampling at that size, over the actual probability.
    likelihood_ratios: FloatArray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        stack = sparse.vstack if sparse.issparse(parts[0].indicators) else np.vstack
        sizes = np.concatenate([part.sizes for part in parts])
        ratios = np.concatenate([part.likelihood_ratios for part in parts])
        return cls(stack([part.indicators for part in parts]), sizes, ratios)

    def take_rows(self, rows: slice) -> Self:
        return type(self)(self.indicators[rows], self.sizes[rows], self.likelihood_ratios[rows])

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def player_count(self) -> int:
        return int(self.indicators.shape[1])

    @property
    def fractions(self) -> FloatArray:
        """Each row's size over the player count, (rows,)."""
        return self.sizes / self.player_count

    @cached_property
    def numeric(self) -> FloatArray | sparse.csr_array:
        """The uncentred indicators as floats."""
        return self.indicators.astype(float)

    def to_masks(self) -> BoolArray:
        indicators = self.indicators
        return indicators if isinstance(indicators, np.ndarray) else indicators.toarray()

    def multiply_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Map (players, columns) to (rows, columns)."""
        return self.numeric @ (coefficients - coefficients.mean(axis=0))

    def multiply_transposed(self, values: FloatArray) -> FloatArray:
        """Map (rows, columns) to (players, columns)."""
        product = self.numeric.T @ values
        return product - product.mean(axis=0)


@dataclass(frozen=True)
class SizeBand:
    """The coalitions of `smallest` to `largest` players, both included."""

    player_count: int
    smallest: int
    largest: int
    is_antithetic: bool = False

    @property
    def rows_per_draw(self) -> int:
        return 2 if self.is_antithetic else 1

    @cached_property
    def sizes(self) -> IntArray:
        return np.arange(self.smallest, self.largest + 1)

    @cached_property
    def mean_minority_size(self) -> float:
        """The mean over draws of min(size, player_count - size)."""
        return float(self.probabilities @ np.minimum(self.sizes, self.player_count - self.sizes))

    @cached_property
    def probabilities(self) -> FloatArray:
        """The probability of each size, under which equal residuals add equal variance."""
        density = 1 / np.sqrt(self.sizes * (self.player_count - self.sizes))
        return density / density.sum()

    def compute_weights(self, sizes: IntArray) -> FloatArray:
        """Return the importance weight of v(S) (x - p) for a coalition of each of `sizes`."""
        probabilities = self.probabilities[sizes - self.smallest]
        return self.player_count / (sizes * (self.player_count - sizes) * probabilities)

    def center_log_sizes(self, sizes: IntArray) -> FloatArray:
        """Return log(sizes) less its mean over the band."""
        return np.log(sizes) - self.probabilities @ np.log(self.sizes)

    def draw_coalitions(
        self, draw_count: int, rng: Generator, tilts: FloatArray | None = None
    ) -> CoalitionMatrix:
        """Return `draw_count` random coalitions, followed by their complements if antithetic.

        Args:
            tilts: Shape (players,), non-negative. At its size, a coalition's probability is
                proportional to 1 + the sum of the tilts of the players on its minority side: its
                members in a band of small sizes, and the others in a band of large ones. An
                antithetic band has no such side, and ignores them.
        """
        count = self.player_count
        if tilts is None or self.is_antithetic:
            tilts = np.zeros(count)
        sizes = rng.choice(self.sizes, draw_count, p=self.probabilities)
        is_large = 2 * self.smallest > count
        side_sizes = count - sizes if is_large else sizes
        sides = self._draw_subsets(side_sizes, rng, tilts)
        ratios = (1 + side_sizes * tilts.mean()) / (1 + sides @ tilts)
        if self.largest < 2 * SPARSE_DENSITY * count:
            return CoalitionMatrix(sides, sizes, ratios)
        masks = sides.toarray() ^ is_large
        if self.is_antithetic:
            masks, sizes = np.vstack([masks, ~masks]), np.r_[sizes, count - sizes]
        return CoalitionMatrix(masks, sizes, np.tile(ratios, self.rows_per_draw))

    def _draw_subsets(self, sizes: IntArray, rng: Generator, tilts: FloatArray) -> sparse.csr_array:
        """Cut several subsets from each permutation, so that a small one costs O(size)."""
        count, width = self.player_count, int(sizes.max())
        rows_each = min(count // width, 1 + int(DISJOINT_COVARIANCE * (count / width) ** 2))
        identity = np.tile(np.arange(count, dtype=np.int32), (-(-len(sizes) // rows_each), 1))
        slots = rng.permuted(identity, axis=1)[:, : rows_each * width].reshape(-1, width)
        slots, is_used = slots[: len(sizes)], np.arange(width) < sizes[:, None]
        if tilts.any():
            # The tilted law is a mixture: uniform, or uniform given one player drawn by its tilt.
            rows = np.flatnonzero(rng.random(len(sizes)) * (1 + sizes * tilts.mean()) > 1)
            forced = rng.choice(count, len(rows), p=tilts / tilts.sum())
            is_missing = ~((slots[rows] == forced[:, None]) & is_used[rows]).any(axis=1)
            slots[rows[is_missing], 0] = forced[is_missing]
        members = slots[is_used]
        offsets = np.r_[0, np.cumsum(sizes)].astype(np.int32)
        return sparse.csr_array(
            (np.ones(len(members), bool), members, offsets), (len(sizes), count)
        )


def partition_sizes(player_count: int, smallest: int) -> list[SizeBand]:
    """Return bands that cover the sizes from `smallest` to `player_count` - 1, in order."""
    middle = int(ANTITHETIC_FRACTION * player_count)
    band_count = int(np.ceil(np.log(middle / smallest) / np.log(BAND_RATIO)))
    edges = np.unique(np.geomspace(smallest, middle, band_count + 1).round().astype(int)).tolist()
    return [
        *(SizeBand(player_count, start, stop - 1) for start, stop in pairwise(edges)),
        SizeBand(player_count, middle, player_count - middle, is_antithetic=True),
        SizeBand(player_count, player_count - middle + 1, player_count - 1),
    ]
