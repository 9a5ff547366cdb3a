"""Follows Newton directions up to the first breakpoint, bound or clipped multiplier."""

import numpy as np

from portexplain.engine.solvers.active_set.free_directions import fix_variable
from portexplain.engine.solvers.active_set.newton import (
    compute_newton_step,
    compute_reduced_gradient,
    evaluate_power_slope,
)
from portexplain.engine.solvers.augmented_lagrangian import (
    compute_slope_tolerance,
    compute_unclipped_multiplier,
)
from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.functions import add_factored_product, get_atom_range
from portexplain.engine.solvers.linear_algebra import add_rows, clip_value, get_max, get_min
from portexplain.engine.solvers.program import POWER, QUADRATIC, Program, Record, Workspace
from portexplain.engine.tolerances import BREAKPOINT_SNAP_TOLERANCE


@compile_function
def minimize_on_subspace(program: Program, work: Workspace, max_steps: int) -> bool:
    """Minimise along the free directions. Return False if that takes more than `max_steps`."""
    while work.state.free_count and compute_reduced_gradient(
        program, work
    ) > 0.3 * compute_slope_tolerance(program, work):
        work.state.steps += 1
        if work.state.steps > max_steps:
            return False
        descent = compute_newton_step(program, work)
        _compute_search_direction(work)
        smooth = get_min(_run_ratio_test(work), 1.0)
        length, blocking_function = _find_blocking_function(work, smooth)
        if work.state.has_powers:
            damped = _backtrack_step(program, work, length, descent)
            work.state.has_overshot = damped < length
            if damped < length or length == 1.0:
                length, blocking_function, work.state.factored_count = damped, -1, 0
        _advance_functions(work, length, blocking_function)
        _advance_quadratics(program, work, length)
        _advance_variables(work, length)
        work.state.has_moved = True
    return True


@compile_function
def _compute_search_direction(work: Workspace) -> None:
    """Expand the reduced step by entry and by function. The direction is zero between steps."""
    for m in range(work.state.free_count):
        for block in range(len(work.x)):
            work.search_direction[block, work.free_stocks[m]] += (
                work.step[m] * work.free_directions[m, block]
            )
    for r in range(len(work.functions)):
        directional_derivative = 0.0
        for m in range(work.state.free_count):
            directional_derivative += work.step[m] * work.reduced_jacobian[m, r]
        work.functions[r].directional_derivative = directional_derivative


@compile_inline
def _get_blocking_breakpoint(work: Workspace, block: int, stock: int) -> float:
    return (
        work.upper_breakpoint[block, stock]
        if work.search_direction[block, stock] > 0
        else work.lower_breakpoint[block, stock]
    )


@compile_inline
def _compute_step_to_breakpoint(work: Workspace, block: int, stock: int) -> float:
    distance = _get_blocking_breakpoint(work, block, stock) - work.x[block, stock]
    return get_max(distance / work.search_direction[block, stock], 0.0)


@compile_function
def _run_ratio_test(work: Workspace) -> float:
    max_step_length = np.inf
    for m in range(work.state.free_count):
        for block in range(len(work.x)):
            if work.search_direction[block, work.free_stocks[m]] != 0.0:
                max_step_length = get_min(
                    max_step_length, _compute_step_to_breakpoint(work, block, work.free_stocks[m])
                )
    return max_step_length


@compile_inline
def _get_next_side(function: Record) -> int:
    return function.side + (1 if function.directional_derivative > 0.0 else -1)


@compile_function
def _find_blocking_function(work: Workspace, max_step_length: float) -> tuple[float, int]:
    """Shorten the step to where a multiplier estimate first starts or stops being clipped."""
    blocking = -1
    for r in range(len(work.functions)):
        function = work.functions[r]
        if (
            function.rho * function.directional_derivative == 0.0
            or abs(_get_next_side(function)) > 1
        ):
            continue
        bound = (
            function.dual_lower
            if function.side + _get_next_side(function) < 0
            else function.dual_upper
        )
        step_to_bound = get_max(
            (bound - compute_unclipped_multiplier(function))
            / (function.rho * function.directional_derivative),
            0.0,
        )
        if step_to_bound < max_step_length:
            max_step_length, blocking = step_to_bound, r
    return max_step_length, blocking


@compile_function
def _backtrack_step(program: Program, work: Workspace, length: float, descent: float) -> float:
    """Halve the step while the powers make the objective rise at its end."""
    for _ in range(40):
        slope = (length - 1.0) * descent
        for m in range(work.state.free_count):
            slope += work.step[m] * _compute_slope_model_error(program, work, m, length)
        if slope <= 0.5 * descent:
            break
        length *= 0.5
    return length


@compile_function
def _compute_slope_model_error(program: Program, work: Workspace, m: int, length: float) -> float:
    """Return the slope along free direction `m` after the step, less the quadratic model's."""
    stock, model_error = work.free_stocks[m], 0.0
    for block in range(len(work.x)):
        predicted = (
            work.power_curvature[block, stock] * length * work.search_direction[block, stock]
        )
        model_error -= work.free_directions[m, block] * predicted
    for p in get_atom_range(program, POWER, POWER):
        block = program.atoms[p].block
        after = evaluate_power_slope(
            program, work, p, stock, length * work.search_direction[block, stock]
        )
        model_error += work.free_directions[m, block] * (
            after - evaluate_power_slope(program, work, p, stock, 0.0)
        )
    return model_error


@compile_function
def _advance_functions(work: Workspace, length: float, blocking_function: int) -> None:
    for r in range(len(work.functions)):
        function = work.functions[r]
        function.value += length * function.directional_derivative
        if r == blocking_function:
            function.side = _get_next_side(function)
            work.state.factored_count = 0
        bound = function.dual_lower if function.side < 0 else function.dual_upper
        function.multiplier_estimate = (
            clip_value(
                compute_unclipped_multiplier(function), function.dual_lower, function.dual_upper
            )
            if function.side == 0
            else bound
        )


@compile_function
def _advance_quadratics(program: Program, work: Workspace, length: float) -> None:
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        atom = program.atoms[p]
        gradient_delta = work.gradient_delta[p - program.kind_starts[QUADRATIC]]
        if not work.atoms[p].is_enabled:
            continue
        if atom.matrix < 0:
            add_factored_product(
                program, p, 2.0 * length, work.search_direction[atom.block], gradient_delta
            )
            continue
        shifted = 0
        for m in range(work.state.free_count):
            work.row_indices[shifted] = work.free_stocks[m]
            work.row_weights[shifted] = (
                2.0 * length * work.step[m] * work.free_directions[m, atom.block]
            )
            shifted += work.row_weights[shifted] != 0.0
        add_rows(
            gradient_delta,
            program.matrices[atom.matrix],
            work.row_indices,
            work.row_weights,
            shifted,
        )


@compile_function
def _advance_variables(work: Workspace, length: float) -> None:
    """Take the step, and fix each entry that reaches the end of its smooth piece."""
    # Backwards, because fixing a variable removes free directions.
    for m in range(work.state.free_count - 1, -1, -1):
        stock = work.free_stocks[m]
        for block in range(len(work.x)):
            search_direction = work.search_direction[block, stock]
            if search_direction == 0.0:
                continue
            remaining_distance = (_compute_step_to_breakpoint(work, block, stock) - length) * abs(
                search_direction
            )
            if remaining_distance <= BREAKPOINT_SNAP_TOLERANCE * get_min(
                1.0, 1e3 * length * abs(search_direction)
            ):
                work.x[block, stock] = _get_blocking_breakpoint(work, block, stock)
                fix_variable(work, block, stock)
            else:
                work.x[block, stock] += length * search_direction
            work.search_direction[block, stock] = 0.0
