"""SAGE on the unit cube, for inputs that are binary or continuous."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.shapley.interface import Estimate, OnProgress
from portexplain.shapley.sage.estimator import (
    compute_half_widths,
    compute_unobserved_variance,
    compute_vertex_weights,
    draw_vertex_pairs,
)
from portexplain.shapley.sage.kernel import (
    Kernel,
    build_additive_kernel,
    build_orthogonal_basis,
    fit_kernel,
)
from portexplain.shapley.sage.posterior import Moments, Posterior

POSITIONS = np.linspace(0, 1, 33)
DEFAULT_VERTEX_COUNT = 1024
POINTS_PER_CURVE = 24
MIN_POINTS_PER_CURVE = 2
MAX_TERMS = 200


@dataclass(frozen=True)
class Curve:
    """An input's share as a function of its final position in [0, 1]."""

    positions: FloatArray
    values: FloatArray  # (positions, columns)
    low: FloatArray
    high: FloatArray


@dataclass(frozen=True)
class Surface:
    estimate: Estimate
    curves: dict[int, Curve]  # by continuous input
    vertex_count: int


def explain_surface(
    function: Callable[[FloatArray], FloatArray],
    continuous: Sequence[bool],
    budget: int | None = None,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> Surface:
    """Return each input's share of function(ones) - function(zeros), and its effect curve.

    Args:
        function: Maps (points, inputs) to (points, columns). It is called on vertices, then on
            points with one continuous input in the interior.
        continuous: Whether each input accepts values between 0 and 1. Only those get a curve.
        budget: The maximum number of points. The shares are exact if every vertex fits.
    """
    rng = np.random.default_rng(seed)
    n, continuous_indices = len(continuous), np.flatnonzero(continuous).tolist()
    vertex_count, per_curve = _split_budget(n, len(continuous_indices), budget)
    sides = draw_vertex_pairs(n, vertex_count // 2, rng)
    vertices = np.vstack([sides, ~sides])
    points: FloatArray = np.vstack(
        [
            1.0 * vertices,
            *(_draw_interior_points(n, index, per_curve, rng) for index in continuous_indices),
        ]
    )
    outcomes = _evaluate_points(function, points, len(vertices), on_progress)

    bases = [
        build_orthogonal_basis(POSITIONS if each else POSITIONS[[0, -1]]) for each in continuous
    ]
    kernel = build_additive_kernel(bases, np.column_stack(np.triu_indices(n, 1)))
    fits = [_fit_column(kernel, points, column) for column in outcomes.T]
    values, half_widths = np.stack([fit.compute_shares(vertices) for fit in fits], axis=-1)
    exact = len(vertices) == 2**n
    estimate = Estimate(
        values=values,
        low=values - half_widths,
        high=values + half_widths,
        baseline=outcomes[0],
        full=outcomes[len(sides)],
        estimator="sage",
        evaluations=len(points),
        stopped="exact" if exact else "limit" if budget is None else "budget",
    )
    curves = {
        index: _compute_curve(fits, index, values[index], half_widths[index])
        for index in continuous_indices
    }
    return Surface(estimate, curves, len(vertices))


@dataclass(frozen=True)
class _ColumnFit:
    """The process of one column."""

    kernel: Kernel
    posterior: Posterior
    outcomes: FloatArray
    scale: float

    def compute_shares(self, vertices: BoolArray) -> FloatArray:
        """Return values and half-widths, (2, inputs). `vertices` are the first points observed."""
        n, weights = vertices.shape[1], compute_vertex_weights(vertices)
        observed = weights @ self.outcomes[: len(vertices)]
        if len(vertices) == 2**n:
            return np.array([observed, np.zeros(n)])
        modelled = np.vstack([self.compute_functionals(index, np.ones(1)) for index in range(n)])
        unobserved_map = modelled - weights @ self.kernel.compute_features(vertices.astype(float)).T
        half_widths = compute_half_widths(
            self.posterior, unobserved_map, compute_unobserved_variance(vertices)
        )
        values = observed + self.scale * unobserved_map @ self.posterior.mean
        return np.array([values, self.scale * half_widths])

    def compute_functionals(self, index: int, positions: FloatArray) -> FloatArray:
        """Maps the coefficients to an input's share at each position, (positions, terms).

        With no more than pairs, a Shapley value is the mean of the first and last marginals.
        """
        total = np.zeros((len(positions), len(self.kernel)))
        for others in 0.0, 1.0:
            points = np.full((1 + len(positions), len(self.kernel.bases)), others)
            points[:, index] = np.append(0, positions)
            features = self.kernel.compute_features(points).T
            total += (features[1:] - features[0]) / 2
        return total


def _fit_column(kernel: Kernel, points: FloatArray, outcomes: FloatArray) -> _ColumnFit:
    scale = float(outcomes.std())
    scaled = (outcomes - outcomes.mean()) / (scale or 1.0)

    def compute_moments(terms: Kernel) -> list[Moments]:
        features = terms.compute_features(points)
        return [Moments.from_features(features - features.mean(axis=1, keepdims=True), scaled)]

    max_terms = max(MAX_TERMS, 3 * len(kernel.bases))
    return _ColumnFit(*fit_kernel(kernel, compute_moments, max_terms), outcomes, scale)


def _compute_curve(
    fits: list[_ColumnFit], index: int, share: FloatArray, share_half_width: FloatArray
) -> Curve:
    """Add the process's nonlinear part to the line from zero to `share`."""
    values, half_widths = np.outer(POSITIONS, share), np.outer(POSITIONS, share_half_width)
    for column, fit in enumerate(fits):
        functionals = fit.compute_functionals(index, POSITIONS)
        nonlinear_part = functionals - np.outer(POSITIONS, functionals[-1])
        values[:, column] += fit.scale * nonlinear_part @ fit.posterior.mean
        model_half_width = fit.scale * fit.posterior.compute_half_width(
            fit.posterior.compute_variance(nonlinear_part)
        )
        half_widths[:, column] = np.hypot(half_widths[:, column], model_half_width)
    return Curve(POSITIONS, values, values - half_widths, values + half_widths)


def _split_budget(n: int, curves: int, budget: int | None) -> tuple[int, int]:
    """Return the number of vertices, and of interior points per curve."""
    if budget is None:
        return min(2**n, max(DEFAULT_VERTEX_COUNT, 8 * n)), POINTS_PER_CURVE
    min_vertices = min(2**n, 2 * n + 2)
    min_budget = min_vertices + MIN_POINTS_PER_CURVE * curves
    if budget < min_budget:
        raise InputError(
            f"A budget of {budget:,} is too small for sage with {n:,} players, {curves:,} of them "
            f"continuous. The minimum is {min_budget:,}: set {format_option('budget')}."
        )
    vertices = 2**n if 2**n + MIN_POINTS_PER_CURVE * curves <= budget else min_vertices
    spare = (budget - vertices) // max(curves, 1)
    per_curve = min(
        POINTS_PER_CURVE, max(MIN_POINTS_PER_CURVE, spare if vertices == 2**n else spare // 2)
    )
    return min(2**n, budget - per_curve * curves), per_curve


def _draw_interior_points(n: int, index: int, count: int, rng: Generator) -> FloatArray:
    """Space input `index` evenly, with the others at antithetic random vertices."""
    vertices = rng.random((count, n)) < rng.random((count, 1))
    vertices[1::2] = ~vertices[: count - count % 2 : 2]
    points = vertices.astype(float)
    points[:, index] = np.arange(1, count + 1) / (count + 1)
    return points


def _evaluate_points(
    function: Callable[[FloatArray], FloatArray],
    points: FloatArray,
    vertices: int,
    on_progress: OnProgress | None,
) -> FloatArray:
    outcomes = []
    for start, end in (0, vertices), (vertices, len(points)):
        if end > start:
            outcomes.append(np.reshape(function(points[start:end]), (end - start, -1)))
            if on_progress:
                on_progress(end, len(points))
    return np.vstack(outcomes)
