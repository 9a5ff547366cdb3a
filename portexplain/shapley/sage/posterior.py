"""The posterior of a Gaussian process's coefficients, tuned on the marginal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

from portexplain.arrays import FloatArray
from portexplain.shapley.statistics import compute_t_quantile

MAX_TUNING_ROUNDS = 12
NOISE_FLOOR = 1e-9  # of the mean square; smaller residuals are below rounding error
LOG_VARIANCE_RANGE = (-45.0, 6.0)


@dataclass(frozen=True)
class Moments:
    """The sufficient statistics of observations that share one noise variance."""

    gram: FloatArray
    cross: FloatArray
    squares: float
    count: int

    @classmethod
    def from_features(cls, features: FloatArray, outcomes: FloatArray) -> Moments:
        """`features` is (coefficients, observations)."""
        squares = float(outcomes @ outcomes)
        return cls(features @ features.T, features @ outcomes, squares, len(outcomes))

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.gram + other.gram,
            self.cross + other.cross,
            self.squares + other.squares,
            self.count + other.count,
        )

    @property
    def mean_square(self) -> float:
        # Outcomes are scaled to about 1, so the floor only keeps an all-zero set finite.
        return max(self.squares / self.count, 1e-12)


@dataclass(frozen=True)
class Prior:
    """The coefficients' log variances are `design @ hyperparameters`, which have normal priors."""

    design: sparse.csr_array
    center: FloatArray
    scale: FloatArray

    def compute_variances(self, hyperparameters: FloatArray) -> FloatArray:
        return np.exp(np.clip(self.design @ hyperparameters, *LOG_VARIANCE_RANGE))


@dataclass(frozen=True)
class Posterior:
    mean: FloatArray
    covariance: FloatArray
    noise: FloatArray  # the variance of each set of observations
    hyperparameters: FloatArray
    degrees_of_freedom: float  # observations minus effective parameters

    def compute_variance(self, functionals: FloatArray) -> FloatArray:
        """Return the variance of each row of `functionals` times the coefficients."""
        return np.maximum(np.sum(functionals @ self.covariance * functionals, axis=1), 0)

    def compute_half_width(self, variance: FloatArray) -> FloatArray:
        """Return the 95% half-width, from Student's t because the noise is estimated."""
        return compute_t_quantile(max(self.degrees_of_freedom, 2.0)) * np.sqrt(variance)


def fit_posterior(
    observed: Sequence[Moments], prior: Prior, start: Posterior | None = None
) -> Posterior:
    """Maximise the evidence by MacKay's fixed-point updates ("Bayesian Interpolation", 1992).

    Args:
        observed: One entry per set of observations, each with its own noise variance.
        start: A previous fit, whose hyperparameters and noise are the initial values.
    """
    hyperparameters = prior.center if start is None else start.hyperparameters
    noise = np.array([0.1 * m.mean_square for m in observed]) if start is None else start.noise
    for _ in range(MAX_TUNING_ROUNDS):
        variances = prior.compute_variances(hyperparameters)
        mean, covariance = _compute_conditional(observed, noise, variances)
        effective_parameters = np.clip(1 - np.diag(covariance) / variances, 1e-12, 1)
        degrees_of_freedom = sum(m.count for m in observed) - float(effective_parameters.sum())
        posterior = Posterior(mean, covariance, noise, hyperparameters, degrees_of_freedom)
        hyperparameters = _update_hyperparameters(
            prior, hyperparameters, mean**2, effective_parameters
        )
        noise = np.array(
            [_update_noise(m, old, posterior) for m, old in zip(observed, noise, strict=True)]
        )
        changes = np.concatenate(
            [hyperparameters - posterior.hyperparameters, np.log(noise / posterior.noise)]
        )
        if np.abs(changes).max() < 0.1:
            break
    return posterior


def _compute_conditional(
    observed: Sequence[Moments], noise: FloatArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray]:
    scale = np.outer(np.sqrt(variances), np.sqrt(variances))
    precision = scale * sum(m.gram / level for m, level in zip(observed, noise, strict=True))
    # The relative jitter outweighs rounding in the Gram matrix of collinear features.
    np.fill_diagonal(precision, np.diag(precision) * (1 + 1e-11) + 1)
    factor = linalg.cholesky(precision, lower=True, check_finite=False)
    linear_term = sum(m.cross / level for m, level in zip(observed, noise, strict=True))
    mean = np.sqrt(variances) * linalg.cho_solve((factor, True), np.sqrt(variances) * linear_term)
    lower, _ = linalg.lapack.dpotri(factor, lower=True)
    return mean, scale * (lower + np.tril(lower, -1).T)


def _update_noise(moments: Moments, noise: float, posterior: Posterior) -> float:
    mean = posterior.mean
    squared_error = float(moments.squares - 2 * mean @ moments.cross + mean @ moments.gram @ mean)
    effective_parameters = np.vdot(moments.gram, posterior.covariance) / noise
    # A few points can be interpolated by chance, so the noise estimate is bounded away from zero.
    small_sample_penalty = moments.mean_square * 0.25**moments.count
    level = (max(squared_error, 0) + small_sample_penalty) / max(
        moments.count - effective_parameters, 0.5
    )
    return max(level, NOISE_FLOOR * moments.mean_square)


def _update_hyperparameters(
    prior: Prior, hyperparameters: FloatArray, squares: FloatArray, effective_parameters: FloatArray
) -> FloatArray:
    """Minimise a convex surrogate that has the evidence's gradient at `hyperparameters`."""
    transposed = prior.design.T.tocsr()

    def compute_loss(trial: FloatArray) -> tuple[float, FloatArray]:
        logs = prior.design @ trial
        scaled_squares = np.exp(np.minimum(np.log(squares + 1e-300) - logs, 50))
        linear_term = (trial - prior.center) / prior.scale
        value = scaled_squares.sum() + effective_parameters @ logs + linear_term @ linear_term
        return value, transposed @ (
            effective_parameters - scaled_squares
        ) + 2 * linear_term / prior.scale

    options = {"maxiter": 40, "ftol": 1e-6}
    return optimize.minimize(
        compute_loss, hyperparameters, jac=True, method="L-BFGS-B", options=options
    ).x
