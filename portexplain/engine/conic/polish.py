"""Solution polishing: from an interior-point iterate to the exact optimum on its active set.

Where a constraint is active with a zero multiplier, an interior-point method is accurate only to
the square root of its tolerance. An all-cash portfolio then holds 1e-6 of each stock, which is
enough to give it a Sharpe ratio.

The method is OSQP's: a regularized KKT solve with iterative refinement (Stellato et al.,
Mathematical Programming Computation 12, 2020, section 4). Second-order cones are handled by
sequential quadratic programming (Nocedal and Wright, Numerical Optimization, chapter 18).
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.conic.program import Cone, ConeProgram, Solution
from portexplain.engine.tolerances import POLISH_CONE_TOLERANCE, POLISH_KKT_TOLERANCE

# Keep the KKT matrix nonsingular under tied optima and linearly dependent rows.
_PRIMAL_REGULARIZATION, _DUAL_REGULARIZATION = 1e-7, 1e-10
_REFINEMENT_COUNT = 12
_MAX_ACTIVE_SET_ITERATIONS = 5
_MAX_SQP_ITERATIONS = 5
# An active cone whose slack is closer to the apex counts as nondifferentiable.
_MIN_APEX_DISTANCE = 1e-6
# Bounds the curvature of a cone, which is the reciprocal of its radius.
_MIN_CONE_RADIUS = 1e-9


def polish_solution(program: ConeProgram, start: Solution) -> Solution | None:
    """Return a solution near `start` that satisfies the KKT conditions, or None."""
    if not program.cones:
        return _polish_quadratic_program(program, start)
    if not all(_is_differentiable(cone, start) for cone in program.cones):
        return None
    solution = start
    for _ in range(_MAX_SQP_ITERATIONS):
        subproblem = _SqpSubproblem(program, solution)
        step = _polish_quadratic_program(subproblem.program, subproblem.start)
        if step is None:
            return None
        solution = subproblem.restore_solution(step)
        if _is_optimal(program, solution):
            return solution
    return None


def _is_differentiable(cone: Cone, solution: Solution) -> bool:
    """False at the apex, where market impact puts each stock that is not traded."""
    return cone.is_second_order and not (
        solution.slack[cone.rows.start] < _MIN_APEX_DISTANCE and solution.is_cone_active(cone)
    )


def _is_optimal(program: ConeProgram, solution: Solution) -> bool:
    """Test the KKT conditions that an SQP step satisfies only to first order."""
    gradient = program.P @ solution.x + program.q + program.A.T @ solution.dual
    if np.abs(gradient).max() > _compute_tolerance(solution.dual):
        return False
    for cone in program.cones:
        slack = solution.slack[cone.rows]
        margin = (slack[0] - np.linalg.norm(slack[1:])) / max(1.0, slack[0])
        violation = abs(margin) if solution.dual[cone.rows.start] > 0 else -margin
        if violation > POLISH_CONE_TOLERANCE:
            return False
    return True


def _polish_quadratic_program(program: ConeProgram, start: Solution) -> Solution | None:
    """Run a primal-dual active-set iteration from the active set of `start`."""
    is_inequality = program.is_inequality
    is_active = program.is_equality | (is_inequality & (start.dual > start.slack))
    for _ in range(_MAX_ACTIVE_SET_ITERATIONS):
        solution = _solve_kkt_system(program, start, is_active)
        if solution is None:
            return None
        is_violated = is_inequality & (solution.slack < -_compute_tolerance(solution.x))
        has_wrong_sign = is_inequality & (solution.dual < -_compute_tolerance(solution.dual))
        if not (is_violated | has_wrong_sign).any():
            slack = np.where(is_inequality, solution.slack.clip(0), solution.slack)
            return Solution(solution.x, slack, solution.dual)
        is_active = (is_active | is_violated) & ~has_wrong_sign
    return None


def _solve_kkt_system(
    program: ConeProgram, start: Solution, is_active: BoolArray
) -> Solution | None:
    """Return the optimum with the active rows as equalities; if not unique, one near `start`."""
    variable_count = len(program.q)
    regularization = np.repeat(
        [_PRIMAL_REGULARIZATION, -_DUAL_REGULARIZATION], [variable_count, int(is_active.sum())]
    )
    matrix = _build_kkt_matrix(program, is_active, regularization)
    factorization = splu(matrix)
    rhs = np.r_[-program.q, program.b[is_active]]

    def compute_residual(unknowns: FloatArray) -> FloatArray:
        return rhs - matrix @ unknowns + regularization * unknowns

    unknowns = np.r_[start.x, start.dual[is_active]]
    for _ in range(_REFINEMENT_COUNT):
        unknowns += factorization.solve(compute_residual(unknowns))
    x, dual = unknowns[:variable_count], np.zeros_like(program.b)
    dual[is_active] = unknowns[variable_count:]
    dual_residual, primal_residual = np.split(np.abs(compute_residual(unknowns)), [variable_count])
    dual_tolerance, primal_tolerance = _compute_tolerance(dual), _compute_tolerance(x)
    if dual_residual.max() > dual_tolerance or primal_residual.max(initial=0) > primal_tolerance:
        return None
    return Solution(x, np.where(is_active, 0, program.b - program.A @ x), dual)


def _build_kkt_matrix(
    program: ConeProgram, is_active: BoolArray, diagonal: FloatArray
) -> sparse.csc_array:
    """Return [[P, A'], [A, 0]] + diag(diagonal), with the active rows of A."""
    P, A, indices = program.P.tocoo(), program.A.tocoo(), np.arange(len(diagonal))
    is_kept = is_active[A.row]
    row = len(program.q) + np.cumsum(is_active)[A.row[is_kept]] - 1
    column, value = A.col[is_kept], A.data[is_kept]
    rows = np.concatenate([P.row, row, column, indices])
    columns = np.concatenate([P.col, column, row, indices])
    return sparse.csc_array((np.concatenate([P.data, value, value, diagonal]), (rows, columns)))


def _compute_tolerance(vector: FloatArray) -> float:
    return POLISH_KKT_TOLERANCE * float(np.abs(vector).max(initial=1))


class _SqpSubproblem:
    """The quadratic program whose solution is one Newton step on the KKT conditions.

    Each second-order cone is linearized to one row, and its curvature is added to the objective.

    Attributes:
        start: The point of linearization, in the rows of `program`.
    """

    def __init__(self, original: ConeProgram, solution: Solution) -> None:
        self._original = original
        linear_rows = self._linear_rows = np.flatnonzero(original.is_linear)
        self._head_rows = np.array([cone.rows.start for cone in original.cones])
        self._tail_rows = np.setdiff1d(np.flatnonzero(~original.is_linear), self._head_rows)
        self._tail_cones = self._head_rows.searchsorted(self._tail_rows) - 1
        row_map = self._build_row_map(solution.x)
        hessian = original.A.T @ (self._build_cone_hessian(solution) @ original.A)
        self.program = ConeProgram(
            P=sparse.csr_array(original.P + hessian),
            q=original.q - hessian @ solution.x,
            A=row_map @ original.A,
            b=row_map @ original.b,
            is_equality=np.r_[
                original.is_equality[linear_rows], np.zeros(len(original.cones), dtype=bool)
            ],
            cones=(),
        )
        leading_rows = np.r_[linear_rows, self._head_rows]
        self.start = Solution(solution.x, row_map @ solution.slack, solution.dual[leading_rows])

    def restore_solution(self, solution: Solution) -> Solution:
        """Map to the original rows, with each cone's multiplier normal to it at the new point."""
        slack, is_inequality = self._compute_slack(solution.x), self._original.is_inequality
        slack[is_inequality] = slack[is_inequality].clip(0)
        return Solution(solution.x, slack, self._build_row_map(solution.x).T @ solution.dual)

    def _compute_slack(self, x: FloatArray) -> FloatArray:
        return self._original.b - self._original.A @ x

    def _compute_normals(self, x: FloatArray) -> tuple[sparse.csr_array, FloatArray]:
        """Return each cone's unit vector along slack[1:], (cones, rows), and that slack's norm."""
        slack, cones = self._compute_slack(x), self._tail_cones
        tails = slack[self._tail_rows]
        radii = np.sqrt(np.bincount(cones, tails**2, len(self._head_rows))).clip(_MIN_CONE_RADIUS)
        entries = tails / radii[cones], (cones, self._tail_rows)
        return sparse.csr_array(entries, shape=(len(radii), len(slack))), radii

    def _build_row_map(self, x: FloatArray) -> sparse.csr_array:
        """Return the matrix that keeps the linear rows and projects each cone on its normal."""
        identity = sparse.eye_array(len(self._original.b), format="csr")
        cone_rows = identity[self._head_rows] - self._compute_normals(x)[0]
        return sparse.vstack([identity[self._linear_rows], cone_rows], format="csr")

    def _build_cone_hessian(self, solution: Solution) -> sparse.csr_array:
        """Return the sum over cones of multiplier times Hessian, with respect to the slack."""
        normals, radii = self._compute_normals(solution.x)
        scales, diagonal = (
            solution.dual[self._head_rows].clip(0) / radii,
            np.zeros(normals.shape[1]),
        )
        diagonal[self._tail_rows] = scales[self._tail_cones]
        return sparse.diags_array(diagonal) - normals.T @ sparse.diags_array(scales) @ normals
