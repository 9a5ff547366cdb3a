"""Maximises the dual function by a projected semismooth Newton method.

Qi and Sun, "A nonsmooth version of Newton's method", Mathematical Programming 58 (1993), with
Levenberg-Marquardt damping where the dual function is locally linear.
"""

import numpy as np

from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.dual_newton.function import (
    compute_hessian,
    evaluate_dual,
    get_atom_weight,
)
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace
from portexplain.engine.solvers.functions import get_atom_range
from portexplain.engine.solvers.linear_algebra import (
    clip_value,
    factor_cholesky,
    get_max,
    solve_cholesky,
)
from portexplain.engine.solvers.optimality import compute_complementarity_residual
from portexplain.engine.solvers.program import QUADRATIC, SQUARED, Program, Record, Workspace
from portexplain.engine.tolerances import FEASIBILITY_TOLERANCE

_MAX_ITERATIONS = 80
_MAX_LINE_SEARCH_STEPS = 50
# A residual this small that keeps failing to halve is rounding error.
_MAX_ROUNDING_RESIDUAL, _MAX_STALLS = 100.0, 3
# The Hessian is reused while an iteration shrinks the residual by this factor.
_REUSE_RATIO = 0.03
# In units of weight: a smaller gradient is damped as if it were this, since it may be rounding.
_MIN_DAMPED_GRADIENT = 1e-9
# Times a diagonal entry, this fixes a variable in the Newton system.
_FIXING_PENALTY = 1e18


@compile_function
def maximize_dual(
    program: Program, work: Workspace, dual: DualWorkspace, tolerance: float
) -> float:
    """Iterate until `compute_dual_residual` is within `tolerance`, or down to rounding error.

    Return that residual; infinity on failure.
    """
    if not evaluate_dual(program, work, dual):
        return np.inf
    previous_residual, stall_count = np.inf, 0
    for _ in range(_MAX_ITERATIONS):
        residual = compute_dual_residual(program, work, dual)
        stall_count += 0.5 * previous_residual < residual < _MAX_ROUNDING_RESIDUAL
        if not residual > tolerance or stall_count > _MAX_STALLS:
            return residual
        _select_free_variables(dual)
        if dual.state.free_count > len(dual.hessian):
            break
        if not dual.state.has_cholesky or residual > _REUSE_RATIO * previous_residual:
            _factor_newton_system(program, work, dual)
        previous_residual = residual
        _compute_step(dual)
        if not _search_line(program, work, dual):
            break
    return np.inf


@compile_function
def compute_dual_residual(program: Program, work: Workspace, dual: DualWorkspace) -> float:
    """Return the projected gradient's size; at 1 the optimality check holds with some margin."""
    slope_error, function_error = 0.0, 0.0
    for r in range(len(work.functions)):
        multiplier, magnitude = dual.variables[r], program.functions[r].magnitude
        if multiplier.lower == multiplier.upper:
            continue
        if program.functions[r].kind == SQUARED:
            slope_error += 10.0 * abs(multiplier.gradient) * work.functions[r].rho * magnitude
        else:
            error = compute_complementarity_residual(
                multiplier.value,
                multiplier.gradient,
                multiplier.lower,
                multiplier.upper,
                work.functions[r].rho,
            )
            function_error = get_max(function_error, error / magnitude)
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        weight, squares = get_atom_weight(program, work, dual, p), 0.0
        for f in range(program.atoms[p].factor_count if weight else 0):
            squares += dual.variables[dual.atom_index[p] + f].gradient ** 2
        slope_error += 2.0 * weight * program.atoms[p].loading_bound * np.sqrt(squares)
    return get_max(
        function_error / FEASIBILITY_TOLERANCE, slope_error / (0.4 * dual.state.tolerance)
    )


@compile_function
def _select_free_variables(dual: DualWorkspace) -> None:
    """All but those that a bound holds, and the exposures of a quadratic of zero weight."""
    count = 0
    for j in range(dual.state.variable_count):
        variable = dual.variables[j]
        may_rise = variable.value < variable.upper and variable.gradient >= 0.0
        may_fall = variable.value > variable.lower and variable.gradient <= 0.0
        is_free = (may_rise or may_fall) and variable.scale != 0.0 and variable.subproblem >= 0
        if is_free != variable.is_free:
            variable.is_free, dual.state.has_cholesky = is_free, False
        dual.free[count] = j
        count += is_free
    dual.state.free_count = count


@compile_function
def _factor_newton_system(program: Program, work: Workspace, dual: DualWorkspace) -> None:
    compute_hessian(program, work, dual)
    for a in range(dual.state.free_count):
        j = dual.free[a]
        variable = dual.variables[j]
        if j >= len(work.functions):
            dual.hessian[a, a] += 1.0 / variable.scale
        elif program.functions[j].kind == SQUARED:
            dual.hessian[a, a] += 1.0 / work.functions[j].rho
        else:
            magnitude = program.functions[j].magnitude
            trust_radius = work.state.scale / magnitude + 4.0 * abs(variable.value)
            gradient = get_max(abs(variable.gradient), _MIN_DAMPED_GRADIENT * magnitude)
            dual.hessian[a, a] += gradient / trust_radius
    factor_cholesky(dual.hessian, dual.cholesky, dual.state.free_count)
    dual.state.has_cholesky = True


@compile_function
def _compute_step(dual: DualWorkspace) -> None:
    """Ascend the quadratic model, fixing each multiplier that reaches a bound on the way."""
    count = dual.state.free_count
    for j in range(dual.state.variable_count):
        dual.variables[j].start, dual.variables[j].step = dual.variables[j].value, 0.0
    for a in range(count):
        dual.right_side[a] = dual.variables[dual.free[a]].gradient
    for _ in range(count + 1):
        solve_cholesky(dual.cholesky, dual.right_side, dual.solution, count)
        blocking = _advance_to_first_bound(dual)
        if blocking < 0:
            return
        dual.hessian[blocking, blocking] *= _FIXING_PENALTY
        variable = dual.variables[dual.free[blocking]]
        dual.right_side[blocking] = dual.hessian[blocking, blocking] * variable.step
        variable.is_free, dual.state.has_cholesky = False, False
        factor_cholesky(dual.hessian, dual.cholesky, count)


@compile_function
def _advance_to_first_bound(dual: DualWorkspace) -> int:
    """Move the steps towards dual.solution. Return the index of the bound met, or -1."""
    fraction, blocking, blocked_step = 1.0, -1, 0.0
    for a in range(dual.state.free_count):
        variable = dual.variables[dual.free[a]]
        target = dual.solution[a] / variable.scale
        allowed = clip_value(
            target, variable.lower - variable.start, variable.upper - variable.start
        )
        if variable.is_free and allowed != target:
            reach = (allowed - variable.step) / (target - variable.step)
            if reach < fraction:
                fraction, blocking, blocked_step = reach, a, allowed
    for a in range(dual.state.free_count):
        variable = dual.variables[dual.free[a]]
        if a == blocking:
            variable.step = blocked_step
        elif variable.is_free:
            variable.step += fraction * (dual.solution[a] / variable.scale - variable.step)
    return blocking


@compile_inline
def _get_step_ratio(dual: DualWorkspace, variable: Record) -> float:
    """An exposure's step shrinks as its multiplier grows, so that their product moves linearly."""
    if variable.function < 0:
        return 1.0
    multiplier = dual.variables[variable.function]
    return multiplier.start / multiplier.value if multiplier.value > multiplier.start else 1.0


@compile_function
def _compute_directional_derivative(dual: DualWorkspace) -> float:
    derivative = 0.0
    for a in range(dual.state.free_count):
        variable = dual.variables[dual.free[a]]
        directional_derivative = variable.step * _get_step_ratio(dual, variable) ** 2
        derivative += variable.gradient * variable.scale * directional_derivative
    return derivative


@compile_function
def _search_line(program: Program, work: Workspace, dual: DualWorkspace) -> bool:
    """Shorten a step that overshoots, by safeguarded secants on the directional derivative.

    Near the optimum, function values differ by less than their rounding error; derivatives do not.
    """
    initial = _compute_directional_derivative(dual)
    length, shortest, longest = 1.0, 0.0, np.inf
    derivative_at_shortest, derivative_at_longest = initial, 0.0
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        for a in range(dual.state.free_count):
            variable = dual.variables[dual.free[a]]
            value = variable.start + length * variable.step * _get_step_ratio(dual, variable)
            variable.value = clip_value(value, variable.lower, variable.upper)
        if not evaluate_dual(program, work, dual):
            return False
        derivative = _compute_directional_derivative(dual)
        if derivative < -0.5 * abs(initial):
            longest, derivative_at_longest = length, derivative
        elif derivative > 0.9 * abs(initial) and longest < np.inf:
            shortest, derivative_at_shortest = length, derivative
        else:
            return True
        secant = derivative_at_shortest / (derivative_at_shortest - derivative_at_longest)
        # After a short trial the derivative is flat and then steep, where secants crawl.
        fraction = clip_value(secant, 0.5 if shortest else 0.1, 0.9)
        length = shortest + fraction * (longest - shortest)
        dual.state.has_cholesky = False
    return False
