"""A band's part of the Shapley values, by two-level Monte Carlo.

Giles, "Multilevel Monte Carlo path simulation" (2008). With g the surrogate of the payoff v, and
a an additive approximation of g,

    part(v) = part(a) + part(g - a) + part(v - g).

The first term is exact, the second is sampled on many coalitions without calling the payoff, and
the third on the coalitions that were evaluated. The sum is unbiased for any g that was fitted on
other coalitions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from portexplain.arrays import FloatArray
from portexplain.shapley.surrogate.banded.bands import CoalitionMatrix, SizeBand
from portexplain.shapley.surrogate.banded.ridge import TINY, fit_least_squares, fit_level
from portexplain.shapley.surrogate.banded.surrogate import Surrogate

# Maps states (rows, state columns) to their part of the payoffs, (rows, payoff columns).
StateScorer = Callable[[FloatArray], FloatArray]

CALIBRATION_DRAWS = 512
# The assumed cost of a payoff evaluation in surrogate evaluations, and the most of them to draw.
COST_RATIO, MAX_DRAW_RATIO = 40, 24
ELEMENTS_PER_CHUNK = 2**18


@dataclass(frozen=True)
class WeightedSum:
    """A sum of independent estimates of a band's part, each multiplied by a weight."""

    weight: float
    values: FloatArray  # (players, columns)
    variances: FloatArray  # (players, columns), of `values`

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.weight + other.weight, self.values + other.values, self.variances + other.variances
        )

    def rescale_weight(self, weight: float) -> Self:
        """Return the same estimate with a total weight of `weight`."""
        factor = weight / self.weight
        return type(self)(weight, factor * self.values, factor**2 * self.variances)


def sum_draws(band: SizeBand, coalitions: CoalitionMatrix, residuals: FloatArray) -> WeightedSum:
    """Return the sum of the draws' estimates for `residuals`, (rows, columns), of mean near 0."""
    weights = band.compute_weights(coalitions.sizes) * coalitions.likelihood_ratios
    terms = weights[:, None] * residuals
    draw_count = len(coalitions) // band.rows_per_draw
    if band.is_antithetic:
        terms = (terms[:draw_count] - terms[draw_count:]) / 2
        coalitions = coalitions.take_rows(slice(draw_count))
    # (x - p)^2 = (1 - 2p) (x - p) + p (1 - p), so one product gives both moments.
    fractions, squares = coalitions.fractions[:, None], terms**2
    products = coalitions.multiply_transposed(np.hstack([terms, (1 - 2 * fractions) * squares]))
    values, deviations = np.hsplit(products, 2)
    pooled = (fractions * (1 - fractions) * squares).sum(axis=0)
    return WeightedSum(draw_count, values, pooled + deviations)


class BandIntegrator:
    """Estimates a band's part of the Shapley values with one surrogate as the control variate."""

    def __init__(
        self, surrogate: Surrogate, score_states: StateScorer, column_count: int, rng: Generator
    ) -> None:
        """The surrogate's outputs are `column_count` payoff columns, then the states."""
        self._surrogate, self._band = surrogate, surrogate.gain.band
        self._score_states, self._column_count, self._rng = score_states, column_count, rng
        self._slopes, state_slopes = np.hsplit(surrogate.slopes[0], [column_count])
        coalitions = self._band.draw_coalitions(CALIBRATION_DRAWS + 2 * state_slopes.shape[1], rng)
        outputs = surrogate.predict_outputs(coalitions)
        scores = score_states(outputs[:, column_count:])
        regressors = self._compute_size_regressors(coalitions)
        if state_slopes.size:
            design = np.hstack([regressors, self._predict_additive(coalitions, state_slopes)])
            jacobian = fit_least_squares(design, scores - scores.mean(axis=0), 1e-3)
            self._slopes = self._slopes + state_slopes @ jacobian[regressors.shape[1] :]
        remainder = outputs[:, :column_count] + scores
        remainder -= self._predict_additive(coalitions, self._slopes)
        self._level = fit_level(regressors, remainder)
        calibration = sum_draws(self._band, coalitions, remainder - regressors @ self._level)
        self._remainder_variances = calibration.variances / calibration.weight

    def integrate_batch(
        self,
        coalitions: CoalitionMatrix,
        payoffs: FloatArray,
        importance: FloatArray,
        tilts: FloatArray,
    ) -> WeightedSum:
        """Return an estimate of weight 1.

        Args:
            coalitions: Fresh draws from the band, on which the surrogate was not fitted.
            payoffs: Shape (rows, columns).
            importance: Shape (players, primary columns). The weights of the variances.
            tilts: As in `SizeBand.draw_coalitions`, for the draws that call no payoff.
        """
        band, primary_count = self._band, importance.shape[1]
        residual = sum_draws(band, coalitions, payoffs - self._predict_payoffs(coalitions))
        residual_variance = (
            importance * residual.variances[:, :primary_count]
        ).sum() / residual.weight
        remainder_variance = (importance * self._remainder_variances[:, :primary_count]).sum()
        ratio = np.sqrt(COST_RATIO * remainder_variance / (residual_variance + TINY))
        remainder = self._sample_remainder(
            int(np.clip(ratio, 1, MAX_DRAW_RATIO) * residual.weight), tilts
        )
        factor = self._surrogate.gain.compute_size_factors(band.sizes).sum()
        additive = factor * (self._slopes - self._slopes.mean(axis=0)) / (band.player_count - 1)
        residual, remainder = residual.rescale_weight(1), remainder.rescale_weight(1)
        return WeightedSum(
            1,
            additive + remainder.values + residual.values,
            remainder.variances + residual.variances,
        )

    def measure_error(self, coalitions: CoalitionMatrix, payoffs: FloatArray) -> FloatArray:
        """Return the variance that the surrogate's residuals cause, summed over the players."""
        residuals = payoffs - self._predict_payoffs(coalitions)
        return sum_draws(self._band, coalitions, residuals).variances.sum(axis=0)

    def _sample_remainder(self, draw_count: int, tilts: FloatArray) -> WeightedSum:
        # The chunks must not depend on the number of columns, or the draws would.
        chunk = max(256, min(2048, ELEMENTS_PER_CHUNK // self._band.largest))
        total = WeightedSum(0, *np.zeros((2, *self._slopes.shape)))
        for start in range(0, draw_count, chunk):
            coalitions = self._band.draw_coalitions(
                min(chunk, draw_count - start), self._rng, tilts
            )
            remainder = self._predict_payoffs(coalitions)
            remainder -= self._predict_additive(coalitions, self._slopes)
            remainder -= self._compute_size_regressors(coalitions) @ self._level
            total += sum_draws(self._band, coalitions, remainder)
        return total

    def _predict_payoffs(self, coalitions: CoalitionMatrix) -> FloatArray:
        outputs = self._surrogate.predict_outputs(coalitions)
        direct, states = np.hsplit(outputs, [self._column_count])
        return direct + self._score_states(states)

    def _predict_additive(self, coalitions: CoalitionMatrix, slopes: FloatArray) -> FloatArray:
        factors = self._surrogate.gain.compute_size_factors(coalitions.sizes)
        return factors[:, None] * coalitions.multiply_coefficients(slopes)

    def _compute_size_regressors(self, coalitions: CoalitionMatrix) -> FloatArray:
        """A function of the size alone has no part in any player's value."""
        return np.vander(self._band.center_log_sizes(coalitions.sizes), 3, increasing=True)
