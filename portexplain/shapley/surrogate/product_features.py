"""The surrogate's features: products of one factor per player, whose Shapley values are known."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from portexplain.arrays import BoolArray, FloatArray

# A factor of exp(-20) approximates zero, so that one formula also covers required players.
LOG_BARRIER = 20.0
# Exact up to 126 players, and accurate to ten digits on these smooth products beyond that.
MAX_QUADRATURE_NODES = 64


@dataclass(frozen=True)
class ProductFeatures:
    """Feature f is exp(-rates[f] . x) if x satisfies signs[f], else 0.

    Arrays of coalitions may have any leading axes.
    """

    rates: FloatArray  # (features, players)
    signs: FloatArray  # (features, players): 1 if required, -1 if forbidden, else 0

    def __len__(self) -> int:
        return len(self.rates)

    def __add__(self, other: Self) -> Self:
        return type(self)(np.r_[self.rates, other.rates], np.r_[self.signs, other.signs])

    def __getitem__(self, rows: np.ndarray | list[int]) -> Self:
        return type(self)(self.rates[rows], self.signs[rows])

    def __call__(self, masks: BoolArray) -> FloatArray:
        """The features' values, (..., features)."""
        exponent = _multiply_rows(masks, self._log_ratio.T)
        exponent += self._log_absent.sum(axis=1)
        return np.exp(exponent, out=exponent)

    # A player's marginal is the feature's value times `_present_factors` or `_absent_factors`,
    # according to its membership, so sums of marginals are matrix products.

    def compute_marginals(
        self, masks: BoolArray, values: FloatArray, coefficients: FloatArray
    ) -> FloatArray:
        """Each player's marginal to one weighted sum of the features, (..., players)."""
        weights = coefficients[:, None]
        present = _multiply_rows(values, weights * self._present_factors)
        absent = _multiply_rows(values, weights * self._absent_factors)
        return np.where(masks, present, absent)

    def sum_marginals_over_players(
        self, masks: BoolArray, values: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """The sum of the players' marginals at `weights` (..., players), (..., features)."""
        sides = np.concatenate([weights * masks, weights * ~masks], axis=-1)
        return values * _multiply_rows(sides, np.c_[self._present_factors, self._absent_factors].T)

    def sum_marginals_over_coalitions(
        self, masks: BoolArray, values: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """The sum over coalitions of marginals at `weights`, (features, players)."""
        present, absent = values.T @ (weights * masks), values.T @ (weights * ~masks)
        return present * self._present_factors + absent * self._absent_factors

    @cached_property
    def shapley_values(self) -> FloatArray:
        """Each feature's Shapley values, (features, players).

        Gauss-Legendre quadrature of the multilinear extension's gradient along the diagonal (Owen,
        1972). For a product feature that gradient is also a product.
        """
        nodes, weights = np.polynomial.legendre.leggauss(
            min(self.rates.shape[1] // 2 + 1, MAX_QUADRATURE_NODES)
        )
        absent = np.exp(self._log_absent)
        step = absent * np.expm1(self._log_ratio)
        values = np.zeros_like(step)
        for q, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            factors = absent + q * step
            values += weight * factors.prod(axis=1, keepdims=True) / factors
        return values * step

    @cached_property
    def _log_absent(self) -> FloatArray:
        return np.where(self.signs > 0, -LOG_BARRIER, 0.0)

    @cached_property
    def _log_ratio(self) -> FloatArray:
        return np.where(self.signs == 0, -self.rates, LOG_BARRIER * self.signs)

    @cached_property
    def _present_factors(self) -> FloatArray:
        return -np.expm1(-self._log_ratio)

    @cached_property
    def _absent_factors(self) -> FloatArray:
        return np.expm1(self._log_ratio)


def _multiply_rows(rows: np.ndarray, matrix: FloatArray) -> FloatArray:
    """`rows @ matrix` as one product: numpy would loop over the leading axes, ten times slower."""
    product = rows.reshape(-1, len(matrix)).astype(float, copy=False) @ matrix
    return product.reshape(*rows.shape[:-1], matrix.shape[1])
