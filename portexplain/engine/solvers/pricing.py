"""Pricing: the subdifferential of the Lagrangian, and each stock's steepest descent rate.

A stock's plan can improve exactly when raising or lowering its positions over some run of
consecutive steps does, so those runs are the only directions examined. The rates depend on the plan
and the multipliers alone, so the absence of a positive one certifies stationarity.
"""

import numpy as np

from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.functions import get_atom_range
from portexplain.engine.solvers.linear_algebra import (
    add_scaled,
    compute_power,
    fill_vector,
    get_max,
    select_value,
)
from portexplain.engine.solvers.program import ABS, LINEAR, POWER, QUADRATIC, Program, Workspace

# Marks the breakpoints of a function without a multiplier, which cost nothing but still end a
# smooth piece. That only guides which stocks are freed together, so it is skipped where trading has
# a cost.
_NEGLIGIBLE_WEIGHT = 1e-200


@compile_function
def compute_subgradients(program: Program, work: Workspace) -> None:
    """Set the centre and radius of the Lagrangian's subdifferential in each entry of `work.x`."""
    marks_all_breakpoints = not _has_trade_breakpoints(program, work)
    for block in range(len(work.x)):
        slope, entries = work.subgradient_center[block], work.x[block]
        tie_slope = 0.0 if block % 2 else 2.0 * work.state.tie_weight
        for i in range(len(slope)):
            slope[i] = tie_slope * entries[i]
        fill_vector(work.subgradient_radius[block], 0.0)
    for p in get_atom_range(program, LINEAR, QUADRATIC):
        if not work.atoms[p].is_enabled:
            continue
        atom = program.atoms[p]
        lagrangian_weight = work.atoms[p].weight * work.functions[atom.function].multiplier_estimate
        if atom.kind == LINEAR and lagrangian_weight != 0.0:
            add_scaled(
                work.subgradient_center[atom.block],
                lagrangian_weight,
                program.vectors[atom.coefficients],
            )
        elif atom.kind == ABS and (lagrangian_weight != 0.0 or marks_all_breakpoints):
            _add_abs(
                program,
                work,
                p,
                lagrangian_weight if lagrangian_weight != 0.0 else _NEGLIGIBLE_WEIGHT,
            )
        elif atom.kind == POWER:
            _add_power(program, work, p, lagrangian_weight)
        elif atom.kind == QUADRATIC:
            _add_quadratic(program, work, p, lagrangian_weight)


@compile_function
def _has_trade_breakpoints(program: Program, work: Workspace) -> bool:
    found = False
    for p in get_atom_range(program, ABS, ABS):
        found |= (
            work.functions[program.atoms[p].function].multiplier_estimate != 0.0
            and program.atoms[p].block == 0
        )
    return found


@compile_function
def _add_abs(program: Program, work: Workspace, p: int, lagrangian_weight: float) -> None:
    atom, breakpoint_scale = program.atoms[p], work.atoms[p].breakpoint_scale
    coefficients, location = program.vectors[atom.coefficients], program.vectors[atom.location]
    entries = work.x[atom.block]
    slope = work.subgradient_center[atom.block]
    subgradient_radius = work.subgradient_radius[atom.block]
    for i in range(len(entries)):
        coefficient = lagrangian_weight * coefficients[i]
        breakpoint_value = location[i] * breakpoint_scale
        slope[i] += (coefficient if entries[i] > breakpoint_value else 0.0) - (
            coefficient if entries[i] < breakpoint_value else 0.0
        )
        subgradient_radius[i] += coefficient if entries[i] == breakpoint_value else 0.0


@compile_inline
def compute_power_slope(coefficient: float, distance: float, exponent: float) -> float:
    """Return the derivative of coefficient * |distance| ** exponent."""
    return (
        np.copysign(1.0, distance)
        * coefficient
        * exponent
        * compute_power(abs(distance), exponent - 1.0)
    )


@compile_function
def _add_power(program: Program, work: Workspace, p: int, lagrangian_weight: float) -> None:
    atom, breakpoint_scale = program.atoms[p], work.atoms[p].breakpoint_scale
    coefficients, location = program.vectors[atom.coefficients], program.vectors[atom.location]
    entries, slope = work.x[atom.block], work.subgradient_center[atom.block]
    if atom.exponent == 1.5:  # the usual case, in a loop that vectorises
        for i in range(len(entries)):
            distance = entries[i] - location[i] * breakpoint_scale
            slope[i] += compute_power_slope(lagrangian_weight * coefficients[i], distance, 1.5)
        return
    for i in range(len(entries)):
        distance = entries[i] - location[i] * breakpoint_scale
        if distance != 0.0:
            slope[i] += compute_power_slope(
                lagrangian_weight * coefficients[i], distance, atom.exponent
            )


@compile_function
def _add_quadratic(program: Program, work: Workspace, p: int, lagrangian_weight: float) -> None:
    atom, q = program.atoms[p], p - program.kind_starts[QUADRATIC]
    is_quadratic = work.atoms[p].weight * work.functions[atom.function].curvature
    slope = work.subgradient_center[atom.block]
    base_gradient = work.base_gradient[q]
    gradient_delta = work.gradient_delta[q]
    for i in range(len(slope)):
        slope[i] += lagrangian_weight * base_gradient[i] + is_quadratic * gradient_delta[i]


@compile_inline
def get_rate_up(work: Workspace, block: int, stock: int) -> float:
    descent_rate = -work.subgradient_center[block, stock] - work.subgradient_radius[block, stock]
    return select_value(work.x[block, stock] < work.upper[block, stock], descent_rate, -np.inf)


@compile_inline
def get_rate_down(work: Workspace, block: int, stock: int) -> float:
    descent_rate = work.subgradient_center[block, stock] - work.subgradient_radius[block, stock]
    return select_value(work.x[block, stock] > work.lower[block, stock], descent_rate, -np.inf)


@compile_function
def compute_descent_rates(work: Workspace) -> None:
    """Set each stock's best rate over all runs of steps, by Kadane's maximum-subarray recursion."""
    descent_rate = work.descent_rate
    ascending_run_rate = work.ascending_run_rate
    descending_run_rate = work.descending_run_rate
    for i in range(len(descent_rate)):
        up = get_rate_up(work, 0, i) + get_rate_up(work, 1, i)
        down = get_rate_down(work, 0, i) + get_rate_down(work, 1, i)
        ascending_run_rate[i], descending_run_rate[i], descent_rate[i] = up, down, get_max(up, down)
    for trade in range(2, len(work.x), 2):
        for i in range(len(descent_rate)):
            ended = get_max(
                ascending_run_rate[i] + get_rate_down(work, trade, i),
                descending_run_rate[i] + get_rate_up(work, trade, i),
            )
            descent_rate[i] = ended if trade == 2 else get_max(descent_rate[i], ended)
        for i in range(len(descent_rate)):
            ascending_run_rate[i] = get_max(
                ascending_run_rate[i], get_rate_up(work, trade, i)
            ) + get_rate_up(work, trade + 1, i)
        for i in range(len(descent_rate)):
            descending_run_rate[i] = get_max(
                descending_run_rate[i], get_rate_down(work, trade, i)
            ) + get_rate_down(work, trade + 1, i)
    for i in range(len(descent_rate) if len(work.x) > 2 else 0):
        descent_rate[i] = get_max(
            descent_rate[i], get_max(ascending_run_rate[i], descending_run_rate[i])
        )


@compile_inline
def _get_rate(work: Workspace, block: int, stock: int, direction: float) -> float:
    return get_rate_up(work, block, stock) if direction > 0.0 else get_rate_down(work, block, stock)


@compile_function
def find_best_run(work: Workspace, stock: int) -> tuple[int, int, float]:
    """Return the first and last block of the stock's steepest run, and its direction."""
    blocks = len(work.x)
    best, run = -np.inf, (0, 1, 1.0)
    for direction in (1.0, -1.0):
        for first in range(0, blocks, 2):
            descent_rate = _get_rate(work, first, stock, direction)
            for last in range(first + 1, blocks, 2):
                descent_rate += _get_rate(work, last, stock, direction)
                undone = _get_rate(work, last + 1, stock, -direction) if last + 1 < blocks else 0.0
                if descent_rate + undone > best:
                    best, run = descent_rate + undone, (first, last, direction)
    return run
