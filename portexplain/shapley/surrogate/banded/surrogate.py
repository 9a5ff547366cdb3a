"""A band's model of the outputs: additive in the players, times a gain that they share.

    outputs(S) = level(S) + gain(S) * sum over i of slopes_i (x_i - p),
    log gain(S) = size_exponent * log(size) + sum over i of strengths_i (x_i - p).

The gain describes substitution: a strong player reduces every other player's effect. The level is
a quadratic in the two terms of the log gain. The fit alternates ridge regression for the slopes
with Gauss-Newton steps for the gain, and shrinks both towards a neighbouring band's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.surrogate.banded.bands import CoalitionMatrix, SizeBand
from portexplain.shapley.surrogate.banded.ridge import (
    TINY,
    fit_least_squares,
    fit_level,
    fit_slopes,
    predict_targets,
    remove_span,
)

MAX_LOG_GAIN = 2.5
GAIN_STEPS = 2


@dataclass(frozen=True)
class Prior:
    """Coefficients that a band's are expected to be proportional to."""

    slopes: FloatArray  # (players, outputs)
    strengths: FloatArray  # (players, 1)


@dataclass(frozen=True)
class Gain:
    band: SizeBand
    size_exponent: float
    strengths: FloatArray  # (players, 1)

    def compute_size_factors(self, sizes: IntArray) -> FloatArray:
        """Return the gain of a coalition of average strength, for each of `sizes`."""
        return np.exp(self.size_exponent * self.band.center_log_sizes(sizes))

    def compute_features(self, coalitions: CoalitionMatrix) -> tuple[FloatArray, FloatArray]:
        """Return the slopes' modulators, (rows, blocks), and the level's regressors, (rows, 5)."""
        size = self.band.center_log_sizes(coalitions.sizes)
        strength = coalitions.multiply_coefficients(self.strengths)[:, 0].clip(
            -MAX_LOG_GAIN, MAX_LOG_GAIN
        )
        gain = np.exp(self.size_exponent * size + strength)
        regressors = np.column_stack(
            [np.ones(len(size)), size, size**2, size * strength, strength**2]
        )
        return gain[:, None], regressors


@dataclass(frozen=True)
class Surrogate:
    gain: Gain
    slopes: FloatArray  # (blocks, players, outputs)
    level: FloatArray  # (regressors, outputs)

    def predict_outputs(self, coalitions: CoalitionMatrix) -> FloatArray:
        """Return shape (rows, outputs)."""
        modulators, regressors = self.gain.compute_features(coalitions)
        return regressors @ self.level + predict_targets(coalitions, modulators, self.slopes)

    def to_prior(self) -> Prior:
        return Prior(self.slopes[0], self.gain.strengths)


def fit_surrogate(
    gain: Gain,
    coalitions: CoalitionMatrix,
    outputs: FloatArray,
    output_weights: FloatArray,
    priors: Sequence[Prior],
) -> Surrogate:
    """Fit a band's surrogate. Given the tuning, it is one linear map of each column of `outputs`.

    Args:
        gain: The starting point, such as the previous fit's.
        outputs: Shape (rows, outputs).
        output_weights: Shape (outputs,). Columns of weight 0 have no influence on the tuning.
        priors: At least one. The first gives the prior strengths.
    """
    means = outputs.mean(axis=0)
    outputs = outputs - means
    tuned = output_weights > 0
    scales = np.sqrt(output_weights[tuned])
    tuning_priors = [replace(prior, slopes=prior.slopes[:, tuned] * scales) for prior in priors]
    targets = outputs[:, tuned] * scales
    for _ in range(GAIN_STEPS):
        model = _fit_given_gain(gain, coalitions, targets, np.ones(len(scales)), tuning_priors)
        gain = _update_gain(model, coalitions, targets, priors[0].strengths)
    model = _fit_given_gain(gain, coalitions, outputs, output_weights, priors)
    model.level[0] += means
    return model


def _fit_given_gain(
    gain: Gain,
    coalitions: CoalitionMatrix,
    outputs: FloatArray,
    output_weights: FloatArray,
    priors: Sequence[Prior],
) -> Surrogate:
    """Fit a combination of the priors' slopes, and each player's deviation from it."""
    modulators, regressors = gain.compute_features(coalitions)
    candidates = np.stack(
        [modulators[:, :1] * coalitions.multiply_coefficients(p.slopes) for p in priors]
    )
    tuned = output_weights > 0
    scales = np.sqrt(output_weights[tuned])
    design = [(remove_span(regressors, each[:, tuned]) * scales).ravel() for each in candidates]
    mixture = fit_least_squares(
        np.column_stack(design), (outputs[:, tuned] * scales).reshape(-1, 1)
    )
    slopes = np.zeros((modulators.shape[1], *priors[0].slopes.shape))
    slopes[0] = np.tensordot(mixture[:, 0], [prior.slopes for prior in priors], 1)
    residuals = outputs - np.tensordot(mixture[:, 0], candidates, 1)
    variances = _estimate_player_variances(slopes[0], output_weights)
    change = fit_slopes(coalitions, modulators, regressors, residuals, output_weights, variances)
    slopes += change
    residuals -= predict_targets(coalitions, modulators, change)
    return Surrogate(gain, slopes, fit_level(regressors, residuals))


def _update_gain(
    model: Surrogate, coalitions: CoalitionMatrix, targets: FloatArray, prior_strengths: FloatArray
) -> Gain:
    """Take one Gauss-Newton step: regress each row's relative error in scale on its players."""
    gain = model.gain
    modulators, regressors = gain.compute_features(coalitions)
    additive = predict_targets(coalitions, modulators, model.slopes)
    residuals = targets - additive - regressors @ model.level
    norms = np.sqrt(np.einsum("ij,ij->i", additive, additive))[:, None]
    errors = np.einsum("ij,ij->i", residuals, additive)[:, None] / (norms + TINY)
    errors += norms * coalitions.multiply_coefficients(gain.strengths)
    shared = norms * np.c_[regressors[:, :2], coalitions.multiply_coefficients(prior_strengths)]
    variances = _estimate_player_variances(model.slopes[0], np.ones(targets.shape[1]))
    deviations = fit_slopes(coalitions, norms, shared, errors, np.ones(1), variances)[0]
    errors -= norms * coalitions.multiply_coefficients(deviations)
    _, exponent_step, prior_factor = fit_least_squares(shared, errors, 1 / len(coalitions))[:, 0]
    exponent = float(np.clip(gain.size_exponent + exponent_step, -3, 3))
    return Gain(gain.band, exponent, prior_factor * prior_strengths + deviations)


def _estimate_player_variances(slopes: FloatArray, output_weights: FloatArray) -> FloatArray:
    """Return relative prior variances with mean 1: larger for players with larger slopes."""
    squares = slopes**2 @ output_weights + TINY
    return 0.3 + 0.7 * squares / squares.mean()
