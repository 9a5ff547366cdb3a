"""The Newton direction in the free subspace, from an incrementally extended Cholesky factor."""

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.solvers.active_set.free_directions import get_breakpoint_side
from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.functions import get_atom_range, get_breakpoint
from portexplain.engine.solvers.linear_algebra import clip_value, compute_power, dot, get_max
from portexplain.engine.solvers.pricing import compute_power_slope
from portexplain.engine.solvers.program import POWER, QUADRATIC, Program, Workspace


@compile_inline
def get_weighted_coefficient(program: Program, work: Workspace, p: int, stock: int) -> float:
    atom = program.atoms[p]
    multiplier_estimate = work.functions[atom.function].multiplier_estimate
    return multiplier_estimate * work.atoms[p].weight * program.vectors[atom.coefficients, stock]


@compile_inline
def evaluate_power_slope(
    program: Program, work: Workspace, p: int, stock: int, shift: float
) -> float:
    """Return the slope of power atom `p` once the stock's entry has moved by `shift`."""
    atom = program.atoms[p]
    distance = work.x[atom.block, stock] - get_breakpoint(program, work, p, stock) + shift
    return compute_power_slope(
        get_weighted_coefficient(program, work, p, stock), distance, atom.exponent
    )


@compile_function
def compute_reduced_gradient(program: Program, work: Workspace) -> float:
    """Set the slope along each free direction, and return the largest in absolute value."""
    max_slope = 0.0
    for m in range(work.state.free_count):
        stock, slope = work.free_stocks[m], 0.0
        for r in range(len(work.functions)):
            slope += work.functions[r].multiplier_estimate * work.reduced_jacobian[m, r]
        for p in get_atom_range(program, POWER, QUADRATIC):
            atom = program.atoms[p]
            if work.atoms[p].is_enabled and work.free_directions[m, atom.block] != 0.0:
                slope += work.free_directions[m, atom.block] * _compute_nonlinear_slope(
                    program, work, p, stock
                )
        if work.state.tie_weight:
            for trade in range(0, len(work.x), 2):
                slope += (
                    2.0
                    * work.state.tie_weight
                    * work.x[trade, stock]
                    * work.free_directions[m, trade]
                )
        work.gradient[m] = slope
        max_slope = get_max(max_slope, abs(slope))
    return max_slope


@compile_function
def _compute_nonlinear_slope(program: Program, work: Workspace, p: int, stock: int) -> float:
    """Return what atom `p` adds to the slope beyond the reduced Jacobian."""
    if program.atoms[p].kind == POWER:
        return evaluate_power_slope(program, work, p, stock, 0.0)
    curvature = work.functions[program.atoms[p].function].curvature
    return (
        work.atoms[p].weight
        * curvature
        * work.gradient_delta[p - program.kind_starts[QUADRATIC], stock]
    )


@compile_function
def _update_power_curvature(program: Program, work: Workspace) -> None:
    """Evaluate the curvature halfway to each target slope, since at zero it is infinite."""
    for m in range(work.state.free_count):
        for block in range(len(work.x)):
            work.power_curvature[block, work.free_stocks[m]] = 0.0
    for m in range(work.state.free_count):
        stock = work.free_stocks[m]
        for block in range(len(work.x)):
            if work.free_directions[m, block] != 0.0:
                target_change = -work.gradient[m] / work.free_directions[m, block]
                work.power_curvature[block, stock] = _estimate_power_curvature(
                    program, work, block, stock, target_change
                )


@compile_function
def _estimate_power_curvature(
    program: Program, work: Workspace, block: int, stock: int, target_change: float
) -> float:
    curvature = 0.0
    for p in get_atom_range(program, POWER, POWER):
        exponent = program.atoms[p].exponent
        coefficient = get_weighted_coefficient(program, work, p, stock)
        if program.atoms[p].block == block and coefficient > 0.0:
            slope = abs(evaluate_power_slope(program, work, p, stock, 0.0))
            target_value = get_max(
                slope + get_breakpoint_side(program, work, p, stock) * target_change, 0.0
            )
            target_value = slope if work.state.has_overshot and slope > 0.0 else target_value
            midpoint_slope = get_max(0.5 * (slope + target_value), 1e-12 * work.state.scale)
            distance = compute_power(
                midpoint_slope / (coefficient * exponent), 1.0 / (exponent - 1.0)
            )
            curvature += (exponent - 1.0) * midpoint_slope / clip_value(distance, 1e-60, 1e3)
    return curvature


@compile_function
def _fill_hessian_row(program: Program, work: Workspace, m: int) -> None:
    stock, entries = work.free_stocks[m], work.cholesky[m]
    for other in range(m + 1):
        entries[other] = (
            _compute_own_curvature(work, m, other) if work.free_stocks[other] == stock else 0.0
        )
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        atom = program.atoms[p]
        scaled = (
            2.0
            * work.atoms[p].weight
            * work.functions[atom.function].curvature
            * work.free_directions[m, atom.block]
        )
        if scaled == 0.0:
            continue
        if atom.matrix >= 0:
            _add_coupling(work, m, atom.block, scaled, program.matrices[atom.matrix, stock])
            continue
        for f in range(atom.first_factor, atom.first_factor + atom.factor_count):
            loadings = program.vectors[f]
            _add_coupling(work, m, atom.block, scaled * loadings[stock], loadings)
        specific = scaled * program.vectors[atom.coefficients, stock]
        for other in range(m + 1):
            if work.free_stocks[other] == stock:
                entries[other] += specific * work.free_directions[other, atom.block]
    for r in range(len(work.functions)):
        scaled = work.functions[r].rho * work.reduced_jacobian[m, r]
        if work.functions[r].side == 0 and scaled != 0.0:
            for other in range(m + 1):
                entries[other] += scaled * work.reduced_jacobian[other, r]


@compile_inline
def _add_coupling(work: Workspace, m: int, block: int, weight: float, by_stock: FloatArray) -> None:
    entries = work.cholesky[m]
    for other in range(m + 1):
        entries[other] += (
            weight
            * work.free_directions[other, block]
            * by_stock[np.uint64(work.free_stocks[other])]
        )


@compile_function
def _compute_own_curvature(work: Workspace, m: int, other: int) -> float:
    """Return the separable part of the Hessian between two free directions of one stock."""
    total = 0.0
    for block in range(len(work.x)):
        curvature = 0.0 if block % 2 else 2.0 * work.state.damping
        if work.state.has_powers:
            curvature += work.power_curvature[block, work.free_stocks[m]]
        total += curvature * work.free_directions[m, block] * work.free_directions[other, block]
    return total


@compile_function
def _substitute_forward(work: Workspace, vector: FloatArray, length: int) -> float:
    """Solve L y = vector in place, over the leading entries, and return y . y."""
    squares = 0.0
    for m in range(length):
        entries = work.cholesky[m]
        # Each entry waits for the one before it, but the reciprocal need not.
        vector[m] = (vector[m] - dot(entries, vector, m)) * (1.0 / entries[m])
        squares += vector[m] ** 2
    return squares


@compile_function
def _extend_cholesky(program: Program, work: Workspace) -> None:
    if work.state.has_powers and work.state.factored_count == 0:
        _update_power_curvature(program, work)
    for m in range(work.state.factored_count, work.state.free_count):
        _fill_hessian_row(program, work, m)
        diagonal = work.cholesky[m, m]
        pivot = diagonal - _substitute_forward(work, work.cholesky[m], m)
        work.cholesky[m, m] = np.sqrt(max(pivot, 1e-14 * diagonal, 1e-14 * work.state.scale))
    work.state.factored_count = work.state.free_count


@compile_function
def compute_newton_step(program: Program, work: Workspace) -> float:
    """Solve Hessian @ step = -gradient, and return the squared Newton decrement."""
    _extend_cholesky(program, work)
    free_count, step = work.state.free_count, work.step
    for m in range(free_count):
        step[m] = -work.gradient[m]
    descent = _substitute_forward(work, step, free_count)
    for m in range(free_count - 1, -1, -1):
        entries = work.cholesky[m]
        solved = step[m] * (1.0 / entries[m])
        step[m] = solved
        for column in range(m):
            step[column] -= entries[column] * solved
    return descent
