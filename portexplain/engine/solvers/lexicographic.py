"""Solves one period: the least violation, then the objective, then the smallest trades.

Both orderings are exact for a finite weight. See Han and Mangasarian, "Exact penalty functions in
nonlinear programming" (1979), and Friedlander and Tseng, "Exact regularization of convex programs"
(2007).
"""

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.solvers.active_set.iteration import solve_active_set
from portexplain.engine.solvers.augmented_lagrangian import (
    FEASIBILITY_PENALTY_WEIGHT,
    GROWTH_FACTOR,
    PENALTY_WEIGHT,
    adapt_penalty_weight,
    compute_slope_tolerance,
    compute_total_violation,
    initialize_multipliers,
    recenter_multipliers,
    scale_penalty_weight,
)
from portexplain.engine.solvers.bounds import initialize_plan
from portexplain.engine.solvers.compilation import compile_function
from portexplain.engine.solvers.dual_newton.outer import solve_dual
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace
from portexplain.engine.solvers.functions import (
    evaluate_functions,
    get_atom_range,
    set_objective_enabled,
)
from portexplain.engine.solvers.optimality import is_optimal
from portexplain.engine.solvers.pricing import compute_descent_rates, compute_subgradients
from portexplain.engine.solvers.program import (
    FAILED,
    HARD,
    POWER,
    QUADRATIC,
    SOLVED,
    SOLVED_RELAXED,
    SQUARED,
    Program,
    Workspace,
)
from portexplain.engine.tolerances import TIE_WEIGHT_TOLERANCE, UNMOVED_TOLERANCE, WEIGHT_TOLERANCE

# Weights of the squared trades, relative to the objective's slopes.
_TIE_WEIGHTS = (1e-4, 1e-6)
_MAX_TIE_WEIGHT = 1.0
_DAMPING = 1e-6
_MAX_PENALTY_UPDATES = 10
_FINAL_GROWTH_FACTOR = 1e3


@compile_function
def solve_period(
    program: Program,
    work: Workspace,
    dual: DualWorkspace,
    warm_start: FloatArray,
    was_relaxed: bool,
) -> int:
    """Move `work.x` from a plan within the bounds to the optimum, and return its status.

    `work.state.uses_dual` selects the solver.

    Args:
        warm_start: Shape (function_count,): the multipliers from which the dual solver starts.
        was_relaxed: Whether the previous period was infeasible, as this one then probably is.
    """
    is_untested = _has_quadratic_constraint(program, work)
    if is_untested and was_relaxed:
        if _find_unique_relaxation(program, work, dual, warm_start):
            return SOLVED_RELAXED
        is_untested = False
    _start_solver(program, work, warm_start, PENALTY_WEIGHT)
    is_solved = _minimize_penalty(program, work, dual)
    if is_untested and (not is_solved or compute_total_violation(program, work)[2]):
        if _find_unique_relaxation(program, work, dual, warm_start):
            return SOLVED_RELAXED
        _start_solver(program, work, warm_start, PENALTY_WEIGHT)
        is_solved = is_solved and _minimize_penalty(program, work, dual)
    return _finalize_solution(program, work, dual) if is_solved else FAILED


@compile_function
def _has_quadratic_constraint(program: Program, work: Workspace) -> bool:
    found = False
    for r in range(len(work.functions)):
        found |= (
            work.functions[r].is_enabled
            and program.functions[r].kind == HARD
            and program.functions[r].is_quadratic
        )
    return found


@compile_function
def _find_unique_relaxation(
    program: Program, work: Workspace, dual: DualWorkspace, warm_start: FloatArray
) -> bool:
    """Minimise the violation alone, and return whether that settles the period.

    It does if a strictly convex constraint stays violated: one plan has the least violation, which
    a growing penalty would only approach. Otherwise the blocks return to the starting plan.
    """
    set_objective_enabled(program, work, False)
    _start_solver(program, work, warm_start, FEASIBILITY_PENALTY_WEIGHT)
    if _minimize_penalty(program, work, dual):
        is_quadratic = compute_total_violation(program, work)[2]
        if is_quadratic and _is_strictly_convex(program, work, False):
            return True
    set_objective_enabled(program, work, True)
    initialize_plan(work, work.holdings)
    return False


@compile_function
def _finalize_solution(program: Program, work: Workspace, dual: DualWorkspace) -> int:
    """From a first minimum, break ties and raise the penalty until the violation is least."""
    target_violation, is_quadratic = np.inf, False
    for attempt in range(_MAX_PENALTY_UPDATES):
        if attempt and not _minimize_penalty(program, work, dual):
            return FAILED
        if _is_still_violated(program, work, target_violation):
            # The larger penalty weight has not reduced the violation.
            return (
                SOLVED_RELAXED
                if is_quadratic
                else _confirm_relaxation(program, work, dual, target_violation)
            )
        target_violation = np.inf
        if adapt_penalty_weight(program, work, attempt == 0):
            continue
        if not _break_ties(program, work):
            return FAILED
        violation, resolution, is_quadratic = compute_total_violation(program, work)
        if violation == 0.0:
            return SOLVED
        target_violation = violation - resolution
        _copy_plan(work.x, work.saved_x)
        scale_penalty_weight(program, work, GROWTH_FACTOR)
    return FAILED


@compile_function
def _is_still_violated(program: Program, work: Workspace, target_violation: float) -> bool:
    return compute_total_violation(program, work)[0] > target_violation


@compile_function
def _confirm_relaxation(
    program: Program, work: Workspace, dual: DualWorkspace, target_violation: float
) -> int:
    """Confirm the least violation under a much larger penalty weight.

    Between nearly parallel constraints a violation falls too slowly to show otherwise. Such
    multipliers hide the objective in rounding error, so the earlier plan is the one kept.
    """
    scale_penalty_weight(program, work, _FINAL_GROWTH_FACTOR)
    if not (
        _minimize_penalty(program, work, dual)
        and _is_still_violated(program, work, target_violation)
    ):
        return FAILED
    _copy_plan(work.saved_x, work.x)
    evaluate_functions(program, work, True)  # the decisive players are read from these
    compute_subgradients(program, work)
    return SOLVED_RELAXED


@compile_function
def _start_solver(
    program: Program, work: Workspace, warm_start: FloatArray, penalty_weight: float
) -> None:
    state = work.state
    state.free_count, state.factored_count, state.steps = 0, 0, 0
    state.tie_weight, state.damping = 0.0, 0.0
    state.has_moved, state.has_powers, state.has_overshot = False, False, False
    for p in get_atom_range(program, POWER, POWER):
        state.has_powers |= work.atoms[p].is_enabled
    evaluate_functions(program, work, True)
    initialize_multipliers(program, work, penalty_weight)
    for r in range(len(work.functions) if state.uses_dual else 0):
        work.functions[r].multiplier = warm_start[r]
    if _is_strictly_convex(program, work, True):
        return
    state.damping = _DAMPING * state.scale
    for r in range(len(work.functions)):
        if work.functions[r].is_enabled and program.functions[r].is_quadratic:
            work.functions[r].curvature = state.scale / program.functions[r].magnitude


@compile_function
def _is_strictly_convex(program: Program, work: Workspace, by_objective: bool) -> bool:
    """Test uniqueness, by the objective alone or also by the strongly active constraints."""
    for step in range(len(work.x) // 2):
        is_strict = False
        for p in get_atom_range(program, POWER, QUADRATIC):
            atom, definition = program.atoms[p], program.functions[program.atoms[p].function]
            slope = work.functions[atom.function].multiplier_estimate * definition.magnitude
            is_eligible = atom.is_strictly_convex and not (by_objective and definition.is_quadratic)
            is_strict |= is_eligible and atom.block // 2 == step and slope > 1e-7 * work.state.scale
        if not is_strict:
            return False
    return True


@compile_function
def _minimize_penalty(program: Program, work: Workspace, dual: DualWorkspace) -> bool:
    """Minimise the exact penalty function. True only if the result passes `is_optimal`."""
    if not work.state.uses_dual:
        return solve_active_set(program, work)
    if not solve_dual(program, work, dual):
        return False
    evaluate_functions(program, work, True)
    for r in range(len(work.functions)):
        function = work.functions[r]
        function.value = function.evaluated_value
        if program.functions[r].kind == SQUARED:
            function.multiplier_estimate = function.rho * function.evaluated_value
    compute_subgradients(program, work)
    compute_descent_rates(work)
    return is_optimal(program, work)


@compile_function
def _break_ties(program: Program, work: Workspace) -> bool:
    """Move from an optimum to the one with the smallest trades. Return False on failure.

    If the minimum of objective + weight * trades ** 2 also minimises the objective, it is that
    optimum. Otherwise the weight was too large to be exact, and a smaller one is tried.
    """
    if _is_strictly_convex(program, work, False) or _has_no_trades(work):
        return True
    if work.state.uses_dual:
        return False  # ties are for the active-set solver
    # With large multipliers, rounding error would hide the squared trades at a smaller weight.
    min_weight = compute_slope_tolerance(program, work) / (TIE_WEIGHT_TOLERANCE * work.state.scale)
    if min_weight > _MAX_TIE_WEIGHT:
        return False
    recenter_multipliers(program, work, 1.0 / work.state.rho_scale)
    if min_weight > _TIE_WEIGHTS[0]:
        _copy_plan(work.x, work.first_optimum)
        # An optimum that is regained after this regularisation has no tied one with smaller trades.
        return _solve_regularized(program, work, min_weight) and (
            _is_unmoved(work, work.saved_x) or _is_unmoved(work, work.first_optimum)
        )
    for weight in _TIE_WEIGHTS:
        if not _solve_regularized(program, work, weight):
            return False
        if _is_unmoved(work, work.saved_x):
            break
    return True


@compile_function
def _solve_regularized(program: Program, work: Workspace, weight: float) -> bool:
    """Minimise with `weight` on the squared trades, then without. Return False on failure.

    `work.saved_x` holds the plan from before the last minimisation.
    """
    for tie_weight in (weight * work.state.scale, 0.0):
        _copy_plan(work.x, work.saved_x)
        work.state.tie_weight, work.state.factored_count = tie_weight, 0
        work.state.damping = max(tie_weight, _DAMPING * work.state.scale)
        if not solve_active_set(program, work):
            return False
        if _is_unmoved(work, work.saved_x):
            break
    work.state.tie_weight, work.state.factored_count = 0.0, 0
    return True


@compile_function
def _has_no_trades(work: Workspace) -> bool:
    trade_count = 0
    for trade in range(0, len(work.x), 2):
        for i in range(work.x.shape[1]):
            trade_count += abs(work.x[trade, i]) > WEIGHT_TOLERANCE
    return trade_count == 0


@compile_function
def _copy_plan(source: FloatArray, target: FloatArray) -> None:
    for block in range(len(source)):
        for i in range(source.shape[1]):
            target[block, i] = source[block, i]


@compile_function
def _is_unmoved(work: Workspace, earlier: FloatArray) -> bool:
    moved_count = 0
    for block in range(len(work.x)):
        for i in range(work.x.shape[1]):
            moved_count += abs(earlier[block, i] - work.x[block, i]) > UNMOVED_TOLERANCE
    return moved_count == 0
