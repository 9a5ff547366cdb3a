"""Clarabel at tight tolerances, with retries, rescaling and polishing.

A solution is accepted by its residuals and duality gap, not by Clarabel's status.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import clarabel
import numpy as np
from scipy import sparse

from portexplain.arrays import FloatArray
from portexplain.engine.conic.polish import polish_solution
from portexplain.engine.conic.program import ConeProgram, Solution
from portexplain.engine.tolerances import (
    CONIC_MAX_ERROR,
    CONIC_MAX_POLISH_ERROR,
    CONIC_TARGET_ERROR,
)

_BASE_SETTINGS = {
    "verbose": False,
    "max_threads": 1,  # so that results do not depend on the core count
    "tol_gap_abs": 1e-12,
    "tol_gap_rel": 1e-12,
    "tol_feas": 1e-12,
    "tol_ktratio": 1e-10,
    # At the defaults, a feasible program with a large penalty may be reported infeasible.
    "tol_infeas_abs": 1e-11,
    "tol_infeas_rel": 1e-11,
}
# Tried in order until an attempt reaches CONIC_TARGET_ERROR.
_ATTEMPT_SETTINGS: tuple[dict[str, Any], ...] = (
    {},
    {"equilibrate_max_iter": 30},
    {"equilibrate_enable": False, "max_step_fraction": 0.9},
    {"static_regularization_constant": 1e-11, "max_step_fraction": 0.8, "max_iter": 500},
)
# A larger linear coefficient makes the rest of the objective numerically negligible.
_MAX_PENALTY_WEIGHT = 1e5
# Bounds the rescaling of a cone whose slack is at the apex.
_MIN_CONE_SCALE = 1e-6


class ConicSolverError(Exception):
    """No attempt gave a solution. The message lists Clarabel's statuses."""


class UnboundedProgramError(ConicSolverError):
    """Clarabel found a certificate of dual infeasibility."""


_CERTIFICATE_ERRORS = {
    "PrimalInfeasible": ConicSolverError,
    "DualInfeasible": UnboundedProgramError,
}


@dataclass(frozen=True)
class _Attempt:
    status: str
    error: float  # the largest of the relative residuals and gap; infinite without an iterate
    solution: Solution


def solve_program(program: ConeProgram) -> Solution:
    """Return an optimum of `program`.

    Raises:
        UnboundedProgramError: If it is unbounded, and possibly if it is infeasible.
        ConicSolverError: If it is infeasible, or no attempt reaches CONIC_MAX_ERROR.
    """
    if program.q.max() > _MAX_PENALTY_WEIGHT:
        with suppress(ConicSolverError):
            return _solve_with_capped_penalty(program)
    return _solve_with_retries(program)


def _solve_with_capped_penalty(program: ConeProgram) -> Solution:
    """Solve with a smaller penalty weight. The result holds if it minimizes the penalty."""
    penalty = np.where(program.q > _MAX_PENALTY_WEIGHT, program.q / program.q.max(), 0)
    capped = np.where(penalty > 0, _MAX_PENALTY_WEIGHT * penalty, program.q)
    solution = _solve_with_retries(replace(program, q=capped))
    minimizer = _solve_with_retries(replace(program, P=0 * program.P, q=penalty))
    if penalty @ (solution.x - minimizer.x) > CONIC_TARGET_ERROR:
        raise ConicSolverError(f"the penalty is not exact at weight {_MAX_PENALTY_WEIGHT:g}")
    return solution


def _solve_with_retries(program: ConeProgram) -> Solution:
    attempts: list[_Attempt] = []
    best: _Attempt | None = None
    for settings in _ATTEMPT_SETTINGS:
        if best is not None and best.error <= CONIC_MAX_POLISH_ERROR:
            rescaled = _RescaledProgram(program, best.solution)
            attempt = _run_attempt(rescaled.program, settings)
            attempt = replace(attempt, solution=rescaled.restore_solution(attempt.solution))
        else:
            attempt = _run_attempt(program, settings)
            if attempt.status in _CERTIFICATE_ERRORS:
                raise _CERTIFICATE_ERRORS[attempt.status](attempt.status)
        attempts.append(attempt)
        best = min(attempts, key=lambda attempt: attempt.error)
        if best.error <= CONIC_TARGET_ERROR:
            break
    if best is not None and best.error <= CONIC_MAX_ERROR:
        return best.solution
    statuses = [attempt.status for attempt in attempts]
    if set(statuses) == {"AlmostDualInfeasible"}:
        raise UnboundedProgramError(statuses[-1])
    raise ConicSolverError(f"Clarabel ended with {', then '.join(statuses)}")


def _run_attempt(program: ConeProgram, overrides: dict[str, Any]) -> _Attempt:
    attempt = _run_clarabel(program, overrides)
    if attempt.error <= CONIC_MAX_POLISH_ERROR and (
        polished := polish_solution(program, attempt.solution)
    ):
        return replace(attempt, error=0.0, solution=polished)
    return attempt


def _run_clarabel(program: ConeProgram, overrides: dict[str, Any]) -> _Attempt:
    settings = clarabel.DefaultSettings()
    for name, value in (_BASE_SETTINGS | overrides).items():
        setattr(settings, name, value)
    equalities = np.flatnonzero(program.is_equality)
    inequalities = np.flatnonzero(program.is_inequality)
    order = np.r_[equalities, inequalities, *(cone.rows for cone in program.cones)]
    cones = [clarabel.ZeroConeT(len(equalities)), clarabel.NonnegativeConeT(len(inequalities))]
    cones += [cone.clarabel_cone for cone in program.cones]
    result = clarabel.DefaultSolver(
        sparse.triu(program.P, format="csc"),
        program.q,
        program.A[order].tocsc(),
        program.b[order],
        cones,
        settings,
    ).solve()
    inverse_order = np.argsort(order)
    slack, dual = np.array(result.s)[inverse_order], np.array(result.z)[inverse_order]
    gap = abs(result.obj_val - result.obj_val_dual) / max(1.0, abs(result.obj_val))
    error = float(np.nan_to_num(np.max([result.r_prim, result.r_dual, gap]), nan=np.inf))
    return _Attempt(str(result.status), error, Solution(np.array(result.x), slack, dual))


class _RescaledProgram:
    """An equivalent program that is well scaled near `estimate`, where Clarabel has stalled.

    cvxpy bounds a variance t by the cone (1 + t, 1 - t, 2x). For t near 1e-5 the first two rows
    share their leading digits, which the solver loses to cancellation.
    """

    def __init__(self, program: ConeProgram, estimate: Solution) -> None:
        self._row_map, self._inverse_row_map = _build_cone_scalings(program, estimate.slack)
        program = replace(program, A=self._row_map @ program.A, b=self._row_map @ program.b)
        column_norms = np.ravel(abs(program.A).max(axis=0).toarray())
        self._variable_scales = np.maximum(1, np.abs(estimate.x)) / np.maximum(1, column_norms)
        program = program.scale_variables(self._variable_scales)
        self._row_norms = program.compute_row_norms()
        self.program = program.normalize_rows()

    def restore_solution(self, solution: Solution) -> Solution:
        return Solution(
            self._variable_scales * solution.x,
            self._inverse_row_map @ (solution.slack * self._row_norms),
            self._row_map.T @ (solution.dual / self._row_norms),
        )


def _build_cone_scalings(
    program: ConeProgram, slack: FloatArray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return an automorphism of the cones that maps `slack` to about 1, and its inverse."""
    diagonals, off_diagonals = np.ones((2, len(slack))), np.zeros((2, len(slack) - 1))
    for cone in program.cones:
        head = cone.rows.start
        if cone.is_second_order and cone.rows.stop - head > 2:
            first, second = slack[head : head + 2]
            total, difference = np.maximum([first + second, first - second], _MIN_CONE_SCALE)
            # A hyperbolic rotation multiplies s0 + s1 by exp(angle), and s0 - s1 by exp(-angle).
            angle, scale = np.log(difference / total) / 2, np.sqrt(total * difference)
            diagonals[:, cone.rows] = [[1 / scale], [scale]]
            diagonals[:, head : head + 2] *= np.cosh(angle)
            off_diagonals[:, head] = np.sinh(angle) / scale, -np.sinh(angle) * scale
    forward, inverse = (
        sparse.diags_array([off, main, off], offsets=[-1, 0, 1], format="csr")
        for main, off in zip(diagonals, off_diagonals, strict=True)
    )
    return forward, inverse
