"""Ridge regression on coalitions, by preconditioned conjugate gradients.

Hestenes and Stiefel, "Methods of conjugate gradients for solving linear systems" (1952). The
columns of a random design are nearly orthogonal, so a few iterations suffice and no matrix of
players by players is formed. All target columns share the penalties and the step lengths, which
makes the fit one linear map of the targets.
"""

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.shapley.surrogate.banded.bands import CoalitionMatrix

MAX_ITERATIONS = 8
# Iteration stops once a step removes less than this fraction of the remaining squared error.
MIN_IMPROVEMENT = 0.01
# Bounds on the fraction of the targets' variance that the prior attributes to the coefficients.
MIN_EXPLAINED, MAX_EXPLAINED = 0.01, 0.9
TINY = 1e-300


def predict_targets(
    coalitions: CoalitionMatrix, modulators: FloatArray, slopes: FloatArray
) -> FloatArray:
    """Return the sum over blocks b of modulators[:, b] * (coalitions @ slopes[b]).

    Args:
        modulators: Shape (rows, blocks).
        slopes: Shape (blocks, players, columns).
    """
    total = modulators[:, :1] * coalitions.multiply_coefficients(slopes[0])
    for modulator, block in zip(modulators.T[1:], slopes[1:], strict=True):
        total += modulator[:, None] * coalitions.multiply_coefficients(block)
    return total


def remove_span(regressors: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the least-squares residuals of (rows, columns) on a few (rows, regressors)."""
    return targets - regressors @ fit_least_squares(regressors, targets)


def fit_least_squares(
    regressors: FloatArray, targets: FloatArray, penalty: float = 1e-9
) -> FloatArray:
    """Return (regressors, columns) coefficients. `penalty` is relative to each regressor's norm."""
    gram = regressors.T @ regressors
    norms = np.sqrt(np.diag(gram))[:, None]
    norms[norms == 0] = 1
    correlation = gram / norms / norms.T + penalty * np.eye(len(gram))
    return np.linalg.solve(correlation, regressors.T @ targets / norms) / norms


def fit_level(regressors: FloatArray, targets: FloatArray) -> FloatArray:
    """As `fit_least_squares`, with no penalty on the first regressor, which must be all ones."""
    means = targets.mean(axis=0)
    coefficients = fit_least_squares(regressors, targets - means, 1e-3 / len(targets))
    coefficients[0] += means
    return coefficients


def fit_slopes(
    coalitions: CoalitionMatrix,
    modulators: FloatArray,
    regressors: FloatArray,
    targets: FloatArray,
    column_weights: FloatArray,
    player_variances: FloatArray,
) -> FloatArray:
    """Return the slopes of `predict_targets`, (blocks, players, columns).

    Args:
        modulators: Shape (rows, blocks).
        regressors: Shape (rows, regressors). Their coefficients are free, and are not returned.
        targets: Shape (rows, columns).
        column_weights: Shape (columns,). Each column's weight in the squared error that sets the
            penalties and step lengths.
        player_variances: Shape (players,), with mean 1. The slopes' relative prior variances.
    """

    def multiply_transposed(values: FloatArray) -> FloatArray:
        return np.stack([coalitions.multiply_transposed(m[:, None] * values) for m in modulators.T])

    def compute_inner_product(first: FloatArray, second: FloatArray) -> float:
        return float(np.einsum("bic,bic->c", first, second) @ column_weights)

    targets = remove_span(regressors, targets)
    gradient = multiply_transposed(targets)
    error = compute_inner_product(targets[None], targets[None])
    fractions = coalitions.fractions
    curvatures = fractions * (1 - fractions) @ modulators**2 + TINY
    # Method of moments: the gradient's squared norm exceeds that of noise by the explained part.
    noise = coalitions.player_count / len(coalitions)
    explained = (gradient**2).sum(axis=1) @ column_weights / curvatures / (error + TINY) - noise
    explained = np.clip(explained, MIN_EXPLAINED, MAX_EXPLAINED)
    ridge = curvatures * noise * (1 - min(explained.sum(), MAX_EXPLAINED)) / explained
    penalties = (ridge[:, None] / player_variances)[:, :, None]
    diagonal = curvatures[:, None, None] + penalties

    slopes, direction = np.zeros_like(gradient), gradient / diagonal
    norm = compute_inner_product(gradient, direction)
    for _ in range(MAX_ITERATIONS):
        change = remove_span(regressors, predict_targets(coalitions, modulators, direction))
        image = multiply_transposed(change) + penalties * direction
        step = norm / (compute_inner_product(direction, image) + TINY)
        slopes += step * direction
        error -= step * norm
        if step * norm <= MIN_IMPROVEMENT * error:
            break
        gradient -= step * image
        preconditioned = gradient / diagonal
        previous_norm, norm = norm, compute_inner_product(gradient, preconditioned)
        direction = preconditioned + norm / (previous_norm + TINY) * direction
    return slopes
