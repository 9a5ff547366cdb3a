"""Positive semidefinite matrices: their factored representation, projection and factor models.

LAPACK is called through numpy, because scipy's wrappers hold the GIL.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse.linalg import ArpackError, eigsh

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.tolerances import SINGULAR_PIVOT_TOLERANCE

_MAX_APPROXIMATION_RANK = 6
_SUBSPACE_ITERATIONS = 3
# Lanczos iteration is faster than `eigh` from this order, for this few eigenpairs.
_LANCZOS_MIN_ORDER = 200
_LANCZOS_MAX_FRACTION = 0.1


@dataclass(frozen=True, slots=True, eq=False)
class QuadraticForm:
    """Q = factors' factors + diag(diagonal), unless there is a `matrix`.

    Then Q is that matrix, and the other two approximate it for the dual Newton solver.
    """

    factors: FloatArray  # (factor_count, stock_count)
    diagonal: FloatArray  # (stock_count,)
    matrix: FloatArray | None = None  # (stock_count, stock_count)
    definite: bool | None = None  # among the listed stocks; None until `analyze_matrix`

    @staticmethod
    def from_matrix(matrix: FloatArray) -> QuadraticForm:
        return QuadraticForm(np.zeros((0, len(matrix))), matrix.diagonal().copy(), matrix)

    def __matmul__(self, vector: FloatArray) -> FloatArray:
        if self.matrix is not None:
            return self.matrix @ vector
        return (self.factors @ vector) @ self.factors + self.diagonal * vector

    def __mul__(self, weight: float) -> QuadraticForm:
        """`weight` must not be negative."""
        if weight == 1:
            return self
        matrix = None if self.matrix is None else weight * self.matrix
        return QuadraticForm(weight**0.5 * self.factors, weight * self.diagonal, matrix)

    def __add__(self, other: QuadraticForm) -> QuadraticForm:
        if self.matrix is None and other.matrix is None:
            factors = np.vstack([self.factors, other.factors])
            return QuadraticForm(factors, self.diagonal + other.diagonal)
        stocks = np.arange(len(self.diagonal))
        return QuadraticForm.from_matrix(self.get_submatrix(stocks) + other.get_submatrix(stocks))

    def get_variances(self) -> FloatArray:
        """Return the diagonal of Q."""
        if self.matrix is not None:
            return self.matrix.diagonal()
        return np.square(self.factors).sum(axis=0) + self.diagonal

    def get_submatrix(self, stocks: BoolArray | IntArray) -> FloatArray:
        """Return the dense block of Q among `stocks`, which may be a view."""
        if self.matrix is not None:
            return self.matrix[_get_block_index(np.arange(len(self.matrix))[stocks])]
        factors = self.factors[:, stocks]
        return factors.T @ factors + np.diag(self.diagonal[stocks])

    def is_definite(self, stocks: BoolArray) -> bool:
        """Test the block among `stocks`, without forming it if the diagonal is sufficient."""
        threshold = SINGULAR_PIVOT_TOLERANCE * self.get_variances()[stocks].max()
        if self.matrix is None:
            stocks = stocks & (self.diagonal <= threshold)
            if stocks.sum() > len(self.factors):
                return False
        pivots = _compute_cholesky_pivots(self.get_submatrix(stocks))
        return pivots is not None and bool(np.all(pivots > threshold))

    def analyze_matrix(self, listed: BoolArray) -> QuadraticForm:
        """Return the form with `definite` set and, if it is dense, with its approximation."""
        if self.definite is not None:
            return self
        return replace(self.add_approximation(), definite=self.is_definite(listed))

    def add_approximation(self) -> QuadraticForm:
        """Return a dense form with its leading principal components as `factors`.

        Subspace iteration on the correlations, then the Nyström approximation, which leaves a
        non-negative diagonal (Halko, Martinsson and Tropp, SIAM Review 53, 2011, section 5.4).
        """
        if self.matrix is None:
            return self
        variances = self.matrix.diagonal()
        rank = min(_MAX_APPROXIMATION_RANK, int(np.count_nonzero(variances)) // 4)
        if rank == 0:
            return self
        precisions = np.divide(1, variances, out=np.zeros(len(variances)), where=variances > 0)
        scales = np.sqrt(precisions)[:, None]
        image = np.random.default_rng(0).standard_normal((len(variances), rank))
        for _ in range(_SUBSPACE_ITERATIONS + 1):
            basis = scales * np.linalg.qr(scales * image).Q
            image = self.matrix @ basis
        eigenvalues, rotation = np.linalg.eigh(basis.T @ image)
        factors = (image @ rotation / np.sqrt(np.maximum(eigenvalues, SINGULAR_PIVOT_TOLERANCE))).T
        residual = variances - np.square(factors).sum(axis=0)
        # The solver divides by the diagonal, which the components may leave near zero.
        return QuadraticForm(factors, np.maximum(residual, 0.02 * variances), self.matrix)


def embed_matrix(block: FloatArray, stocks: IntArray, stock_count: int) -> FloatArray:
    """Return the (stock_count, stock_count) matrix that is `block` among `stocks`, else zero."""
    matrix = np.zeros((stock_count, stock_count))
    matrix[_get_block_index(stocks)] = block
    return matrix


def _get_block_index(stocks: IntArray) -> tuple[Any, ...]:
    """Use slices for the leading stocks, which are several times faster than index arrays."""
    is_prefix = np.array_equal(stocks, np.arange(len(stocks)))
    return (slice(len(stocks)),) * 2 if is_prefix else np.ix_(stocks, stocks)


def project_on_psd_cone(matrix: FloatArray) -> FloatArray:
    """Set the negative eigenvalues of a symmetric (n, n) matrix to zero.

    Returns `matrix` itself if it has none beyond rounding error.
    """
    if _is_positive_semidefinite(matrix):
        return matrix
    values, vectors = np.linalg.eigh(matrix)
    root = vectors[:, values > 0] * np.sqrt(values[values > 0])
    return root @ root.T


def fit_factor_model(covariance: FloatArray, factor_count: int) -> tuple[FloatArray, FloatArray]:
    """Split a positive semidefinite (n, n) matrix into principal components and a diagonal.

    Returns:
        The loadings F, of shape (min(factor_count, n), n), and the specific variances, of shape
        (n,), which are the diagonal of covariance - F'F.
    """
    order = len(covariance)
    values, vectors = _compute_largest_eigenpairs(covariance, min(factor_count, order))
    loadings = (vectors * np.sqrt(np.maximum(values, 0.0))).T
    variances = covariance.diagonal()
    specific = variances - np.square(loadings).sum(axis=0)
    # Where the factors explain a stock in full, the subtraction leaves only rounding error.
    return loadings, np.where(specific > _compute_tolerance(covariance), specific, 0.0)


def _compute_cholesky_pivots(matrix: FloatArray) -> FloatArray | None:
    """Return the pivots of a symmetric matrix, or None if it is not positive definite."""
    try:
        # The transpose is in Fortran order, which numpy copies for LAPACK much faster.
        return np.linalg.cholesky(matrix.T, upper=True).diagonal() ** 2
    except np.linalg.LinAlgError:
        return None


def _compute_tolerance(matrix: FloatArray) -> float:
    """Return a bound on the rounding error of an eigenvalue."""
    return 16 * float(np.finfo(float).eps * matrix.trace())


def _is_positive_semidefinite(matrix: FloatArray) -> bool:
    if not np.all(matrix.diagonal() >= 0):
        return False
    shifted = matrix.copy()
    np.fill_diagonal(shifted, matrix.diagonal() + _compute_tolerance(matrix))
    return _compute_cholesky_pivots(shifted) is not None


def _compute_largest_eigenpairs(matrix: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    order = len(matrix)
    if order >= _LANCZOS_MIN_ORDER and count <= _LANCZOS_MAX_FRACTION * order:
        try:
            return eigsh(matrix, count, which="LA", rng=0)
        except ArpackError:  # a zero matrix, or no convergence
            pass
    values, vectors = np.linalg.eigh(matrix)
    return values[-count:], vectors[:, -count:]
