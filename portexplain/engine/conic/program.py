"""A convex cone program in Clarabel's standard form, and its transformations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.engine.tolerances import (
    MULTIPLIER_ABSOLUTE_TOLERANCE,
    MULTIPLIER_RELATIVE_TOLERANCE,
)


@dataclass(frozen=True)
class Cone:
    """The rows whose slacks lie in one nonlinear cone."""

    rows: slice
    clarabel_cone: Any
    is_second_order: bool


@dataclass(frozen=True)
class Solution:
    """A primal-dual point: the variables, and the slack and multiplier of each row."""

    x: FloatArray
    slack: FloatArray
    dual: FloatArray

    @cached_property
    def multiplier_tolerance(self) -> float:
        """Smaller multipliers count as zero. Objectives are scaled to make typical ones 1."""
        max_multiplier = float(np.abs(self.dual).max(initial=0))
        return max(MULTIPLIER_ABSOLUTE_TOLERANCE, MULTIPLIER_RELATIVE_TOLERANCE * max_multiplier)

    def is_cone_active(self, cone: Cone) -> bool:
        """Test whether `cone` has a nonzero multiplier."""
        slack, dual = self.slack[cone.rows], self.dual[cone.rows]
        if cone.is_second_order:
            margin = slack[0] - np.linalg.norm(slack[1:])
            return bool(dual[0] > max(margin, self.multiplier_tolerance))
        return bool(np.linalg.norm(dual) > np.sqrt(self.multiplier_tolerance))


@dataclass(frozen=True)
class ConeProgram:
    """Minimize x'Px/2 + q'x subject to constraints on the slack s = b - Ax.

    The slack is zero in the `is_equality` rows, lies in each of `cones`, and is nonnegative in
    the remaining rows.
    """

    P: sparse.csr_array
    q: FloatArray
    A: sparse.csr_array
    b: FloatArray
    is_equality: BoolArray
    cones: tuple[Cone, ...]

    @property
    def is_inequality(self) -> BoolArray:
        """The mask of the linear inequality rows."""
        mask = ~self.is_equality
        for cone in self.cones:
            mask[cone.rows] = False
        return mask

    @property
    def is_linear(self) -> BoolArray:
        """The mask of the rows that belong to none of `cones`."""
        return self.is_equality | self.is_inequality

    def evaluate_objective(self, x: FloatArray) -> float:
        return float(x @ (self.P @ x) / 2 + self.q @ x)

    def compute_row_norms(self) -> FloatArray:
        """Return each linear row's infinity norm, and 1 for a zero row or a row of a cone."""
        norms = np.ravel(abs(self.A).max(axis=1).toarray())
        return np.where(self.is_linear & (norms > 0), norms, 1)

    def normalize_rows(self) -> Self:
        """Return the program with unit rows, whose slacks and multipliers are comparable."""
        norms = self.compute_row_norms()
        return replace(self, A=sparse.diags_array(1 / norms).tocsr() @ self.A, b=self.b / norms)

    def scale_variables(self, scales: FloatArray) -> Self:
        """Return the program in the variables x / scales."""
        D = sparse.diags_array(scales, format="csr")
        return replace(self, P=D @ self.P @ D, q=self.q * scales, A=self.A @ D)

    def scale_objective(self, factor: float) -> Self:
        return replace(self, P=self.P * factor, q=self.q * factor)

    def with_sum_objective(self, columns: IntArray) -> Self:
        """Return the program that minimizes the sum of x[columns]."""
        return replace(self, P=sparse.csr_array(self.P.shape), q=self._build_indicator(columns))

    def with_squares_objective(self, columns: IntArray) -> Self:
        """Return the program that minimizes half the sum of squares of x[columns]."""
        P = sparse.diags_array(self._build_indicator(columns), format="csr")
        return replace(self, P=P, q=np.zeros_like(self.q))

    def with_objective_of(self, other: Self) -> Self:
        return replace(self, P=other.P, q=other.q)

    def with_bounds(self, columns: IntArray, lower: FloatArray, upper: FloatArray) -> Self:
        """Return the program with lower <= x[columns] <= upper. An infinite bound adds no row."""
        is_fixed = lower >= upper
        has_upper, has_lower = np.isfinite(upper), np.isfinite(lower) & ~is_fixed
        bounded = np.r_[columns[has_upper], columns[has_lower]]
        signs = np.r_[np.ones(has_upper.sum()), -np.ones(has_lower.sum())]
        rows = sparse.csr_array(
            (signs, (np.arange(len(bounded)), bounded)), shape=(len(bounded), len(self.q))
        )
        is_equality = np.r_[is_fixed[has_upper], np.zeros(has_lower.sum(), dtype=bool)]
        return self._append_rows(rows, np.r_[upper[has_upper], -lower[has_lower]], is_equality)

    def restrict_to_optimal_face(self, optimum: Solution) -> Self:
        """Return the program whose feasible set is the set of optima of this one.

        All optima have the same Px, and by complementary slackness the same slack in each row
        and cone with a nonzero multiplier.
        """
        is_active = optimum.dual > np.maximum(optimum.slack, optimum.multiplier_tolerance)
        is_fixed = self.is_equality | (self.is_inequality & is_active)
        inactive_cones = []
        for cone in self.cones:
            if optimum.is_cone_active(cone):
                is_fixed[cone.rows] = True
            else:
                inactive_cones.append(cone)
        # Recomputing b keeps `optimum` exactly feasible, whatever its primal residual was.
        b = self.A @ optimum.x + np.where(is_fixed, 0, optimum.slack)
        diagonal = self.P.diagonal()
        nonzero = np.flatnonzero(diagonal)
        rows = sparse.diags_array(1 / diagonal[nonzero]) @ self.P[nonzero]
        face = replace(self, b=b, is_equality=is_fixed, cones=tuple(inactive_cones))
        return face._append_rows(rows, rows @ optimum.x, np.ones(rows.shape[0], dtype=bool))

    def _append_rows(self, rows: sparse.csr_array, b: FloatArray, is_equality: BoolArray) -> Self:
        return replace(
            self,
            A=sparse.vstack([self.A, rows], format="csr"),
            b=np.r_[self.b, b],
            is_equality=np.r_[self.is_equality, is_equality],
        )

    def _build_indicator(self, columns: IntArray) -> FloatArray:
        indicator = np.zeros_like(self.q)
        indicator[columns] = 1
        return indicator
