"""Running means, Student's t quantiles and log binomial coefficients."""

import numpy as np

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.interface import InterimEstimate


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t: standard errors per 95% half-width."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))


class RunningMean:
    """A mean and variance updated in batches (Chan, Golub and LeVeque, 1979)."""

    def __init__(self) -> None:
        self.count = 0
        self._mean = self._squares = np.zeros(())

    def add_samples(self, samples: FloatArray) -> None:
        """Add `samples`, (samples, players, columns)."""
        mean = samples.mean(axis=0)
        self._merge_moments(len(samples), mean, ((samples - mean) ** 2).sum(axis=0))

    def add_products(self, weights: FloatArray, payoffs: FloatArray) -> None:
        """Add the outer products of (samples, players) and (samples, columns), implicitly."""
        mean = weights.T @ payoffs / len(weights)
        squares = (weights**2).T @ payoffs**2 - len(weights) * mean**2
        self._merge_moments(len(weights), mean, np.maximum(squares, 0))

    def _merge_moments(self, added_count: int, mean: FloatArray, squares: FloatArray) -> None:
        count, shift = self.count + added_count, mean - self._mean
        self._squares = self._squares + squares + shift**2 * self.count * added_count / count
        self._mean = self._mean + shift * added_count / count
        self.count = count

    def compute_estimate(self) -> InterimEstimate:
        """Return the mean with its 95% t interval, which needs two samples."""
        if self.count < 2:
            return InterimEstimate(self._mean)
        error = np.sqrt(self._squares / (self.count - 1) / self.count)
        return InterimEstimate(self._mean, compute_t_quantile(self.count - 1) * error)


def compute_log_binomial(n: int, k: int | IntArray) -> FloatArray:
    """Return log(n choose k), which stays finite where the count overflows a float."""
    from scipy.special import gammaln

    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
