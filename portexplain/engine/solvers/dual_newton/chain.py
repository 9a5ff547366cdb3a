"""Each stock's problem over a horizon, for fixed portfolio-wide dual variables.

Link k says that position k + 1 (subproblem 2k + 2) is position k (subproblem 2k) plus trade k + 1
(subproblem 2k + 1). With a multiplier on each link the subproblems separate. A stock's multipliers
are found by Newton's method, whose Hessian is tridiagonal, with a line search of the stock's own.
"""

import numpy as np

from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.dual_newton.scalar import (
    CALLER_ROW,
    get_index_range,
    solve_subproblem,
)
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace
from portexplain.engine.solvers.linear_algebra import get_max
from portexplain.engine.solvers.program import Workspace
from portexplain.engine.tolerances import LINK_TOLERANCE, STALLED_LINK_TOLERANCE

# Stocks that iterate together: enough to vectorise, few enough that a slow one holds up little.
_TILE_SIZE = 16
_MAX_ITERATIONS = 100
_STALL_ITERATION = 30


@compile_function
def solve_chains(work: Workspace, dual: DualWorkspace) -> bool:
    """Set every block. Return False if some stock's links do not converge."""
    width = work.x.shape[1]
    for start in range(0, width, _TILE_SIZE):
        if not _solve_tile(work, dual, start, min(start + _TILE_SIZE, width)):
            return False
    return True


@compile_function
def _solve_tile(work: Workspace, dual: DualWorkspace, start: int, stop: int) -> bool:
    for iteration in range(_MAX_ITERATIONS):
        _solve_subproblems(work, dual, start, stop)
        tolerance = LINK_TOLERANCE if iteration < _STALL_ITERATION else STALLED_LINK_TOLERANCE
        is_converged = True
        for i in range(start, stop):
            search = dual.link_search[i]
            if iteration == 0 or not search.is_converged:
                residual = _compute_max_residual(work, dual, i)
                search.is_converged = residual <= tolerance
                if not search.is_converged:
                    is_converged = False
                    _update_multipliers(work, dual, i, residual, iteration == 0)
        if is_converged:
            return True
    return False


@compile_function
def _solve_subproblems(work: Workspace, dual: DualWorkspace, start: int, stop: int) -> None:
    slope, links = dual.scratch[CALLER_ROW], dual.link_multipliers
    for subproblem in range(len(dual.subproblems)):
        link, own = subproblem // 2, dual.slope[subproblem]
        outgoing = links[min(link, len(links) - 1)]
        incoming = links[max(link - 1, 0)]
        outgoing_sign = 1.0 * (link < len(links))
        incoming_sign = 1.0 * (subproblem % 2 == 0 and link > 0)
        for i in get_index_range(start, stop):
            slope[i] = own[i] + incoming_sign * incoming[i] - outgoing_sign * outgoing[i]
        solve_subproblem(work, dual, subproblem, slope, start, stop)


@compile_inline
def _compute_residual(work: Workspace, link: int, i: int) -> float:
    block = 2 * link + 1
    return work.x[block + 2, i] - work.x[block, i] - work.x[block + 1, i]


@compile_inline
def _compute_max_residual(work: Workspace, dual: DualWorkspace, i: int) -> float:
    residual = 0.0
    for link in range(len(dual.link_multipliers)):
        residual = get_max(residual, abs(_compute_residual(work, link, i)))
    return residual


@compile_function
def _update_multipliers(
    work: Workspace, dual: DualWorkspace, i: int, residual: float, is_first: bool
) -> None:
    search = dual.link_search[i]
    if is_first or not _continue_line_search(work, dual, i):
        _start_line_search(work, dual, i, residual)
    for link in range(len(dual.link_multipliers)):
        step = search.length * dual.link_step[link, i]
        dual.link_multipliers[link, i] = dual.link_start[link, i] + step


@compile_function
def _start_line_search(work: Workspace, dual: DualWorkspace, i: int, residual: float) -> None:
    """The damping bounds the step where the dual function is linear (Levenberg-Marquardt)."""
    link_count, search, direction = len(dual.link_step), dual.link_search[i], dual.tridiagonal[1]
    trust_radius = work.state.scale
    for link in range(link_count):
        direction[link] = _compute_residual(work, link, i)
        dual.link_start[link, i] = dual.link_multipliers[link, i]
        trust_radius = get_max(trust_radius, 4.0 * abs(dual.link_start[link, i]))
    _solve_tridiagonal(dual, i, residual / trust_radius)
    search.initial_derivative = 0.0
    for link in range(link_count):
        dual.link_step[link, i] = direction[link]
        search.initial_derivative += direction[link] * _compute_residual(work, link, i)
    search.length, search.shortest, search.longest = 1.0, 0.0, np.inf


@compile_function
def _continue_line_search(work: Workspace, dual: DualWorkspace, i: int) -> bool:
    """Choose the next step length by safeguarded Newton. Return False if this one will do."""
    search, derivative, curvature, previous = dual.link_search[i], 0.0, 0.0, 0.0
    for link in range(len(dual.link_step)):
        step = dual.link_step[link, i]
        derivative += step * _compute_residual(work, link, i)
        curvature += dual.sensitivity[2 * link, i] * (step - previous) ** 2
        curvature += dual.sensitivity[2 * link + 1, i] * step**2
        previous = step
    curvature += dual.sensitivity[len(dual.subproblems) - 1, i] * previous**2
    if derivative < -0.5 * search.initial_derivative:
        search.longest = search.length
    elif derivative > 0.5 * search.initial_derivative and search.longest < np.inf:
        search.shortest = search.length
    else:
        return False
    newton = search.length + derivative / curvature
    is_bracketed = search.shortest < newton < search.longest
    search.length = newton if is_bracketed else 0.5 * (search.shortest + search.longest)
    return True


@compile_function
def _solve_tridiagonal(dual: DualWorkspace, i: int, damping: float) -> None:
    """Thomas's algorithm on the stock's link Hessian, in place on dual.tridiagonal[1]."""
    ratios, vector, link_count = dual.tridiagonal[0], dual.tridiagonal[1], len(dual.link_step)
    upstream = dual.sensitivity[0, i]
    for link in range(link_count):
        own = upstream + dual.sensitivity[2 * link + 1, i] + damping
        shared = dual.sensitivity[2 * link + 2, i]
        inverse = 1.0 / (own + shared)
        ratios[link], upstream = shared * inverse, shared * own * inverse
        if link + 1 < link_count:
            vector[link + 1] += ratios[link] * vector[link]
        vector[link] *= inverse
    for link in range(link_count - 2, -1, -1):
        vector[link] += ratios[link] * vector[link + 1]


@compile_inline
def _get_link_coefficient(link: int, subproblem: int) -> float:
    return 1.0 * (subproblem == 2 * link + 2) - 1.0 * (subproblem // 2 == link)


@compile_function
def compute_coupled_sensitivity(work: Workspace, dual: DualWorkspace) -> None:
    """Set S - S A' (A S A')^-1 A S for each stock, with S its sensitivities and A its links."""
    vector, link_count = dual.tridiagonal[1], len(dual.link_step)
    for i in range(work.x.shape[1]):
        for subproblem in range(len(dual.subproblems)):
            own = dual.sensitivity[subproblem, i]
            for link in range(link_count):
                vector[link] = own * _get_link_coefficient(link, subproblem)
            if own:
                _solve_tridiagonal(dual, i, 1e-14 * own)
            for other in range(len(dual.subproblems)):
                response = 1.0 * (other == subproblem)
                for link in range(max(other // 2 - 1, 0), min(other // 2 + 1, link_count)):
                    response -= _get_link_coefficient(link, other) * vector[link]
                dual.coupled_sensitivity[subproblem, other, i] = (
                    dual.sensitivity[other, i] * response
                )
