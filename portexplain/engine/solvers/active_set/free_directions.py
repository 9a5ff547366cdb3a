"""The basis of the free subspace. A free direction shifts one stock over a run of steps."""

import numpy as np

from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.functions import get_atom_range, get_breakpoint
from portexplain.engine.solvers.linear_algebra import (
    add_scaled,
    fill_vector,
    find_argmax,
    get_max,
    get_min,
)
from portexplain.engine.solvers.pricing import find_best_run
from portexplain.engine.solvers.program import ABS, LINEAR, POWER, QUADRATIC, Program, Workspace


@compile_function
def release_variables(program: Program, work: Workspace, tolerance: float) -> int:
    """Free the stock of steepest descent, and every other descending one that should stay free.

    Return the number of stocks whose descent rate exceeds `tolerance`.
    """
    descending_count, smooth = 0, 0
    for i in range(len(work.descent_rate)):
        descends = not work.descent_rate[i] <= tolerance
        descending_count += descends
        smooth += descends & _is_differentiable(work, i)
    if descending_count == 0:
        return 0
    best = find_argmax(work.descent_rate)
    # The steep start of a power spreads a trade over many stocks.
    releases_all = work.state.has_powers
    for i in range(len(work.descent_rate)) if smooth or releases_all else range(best, best + 1):
        if work.descent_rate[i] > tolerance and (
            i == best or releases_all or _is_differentiable(work, i)
        ):
            _add_free_direction(program, work, i)
    if releases_all:
        work.state.factored_count = 0
    return descending_count


@compile_inline
def _is_differentiable(work: Workspace, stock: int) -> bool:
    position = work.x[1, stock]
    inside = (work.lower[1, stock] < position) & (position < work.upper[1, stock])
    return inside & (work.subgradient_radius[0, stock] + work.subgradient_radius[1, stock] == 0.0)


@compile_function
def _add_free_direction(program: Program, work: Workspace, stock: int) -> None:
    m = work.state.free_count
    if m == len(work.free_stocks):
        return
    work.state.free_count += 1
    work.free_stocks[m] = stock
    first, last, direction = find_best_run(work, stock)
    for block in range(len(work.x)):
        shifted = block == first or (first < block <= last and block % 2 == 1)
        work.free_directions[m, block] = (
            direction if shifted else -direction if block == last + 1 else 0.0
        )
        if work.free_directions[m, block] != 0.0:
            _find_smooth_piece(program, work, block, stock, work.free_directions[m, block])
    compute_jacobian_row(program, work, m)


@compile_function
def _find_smooth_piece(
    program: Program, work: Workspace, block: int, stock: int, direction: float
) -> None:
    """Set the nearest breakpoint or bound around an entry that leaves along `direction`."""
    entry = work.x[block, stock]
    lower, upper = work.lower[block, stock], work.upper[block, stock]
    for p in get_atom_range(program, ABS, POWER):
        atom = program.atoms[p]
        if (
            atom.block == block
            and work.atoms[p].is_enabled
            and program.vectors[atom.coefficients, stock]
        ):
            breakpoint_value = get_breakpoint(program, work, p, stock)
            if breakpoint_value < entry or (breakpoint_value == entry and direction > 0.0):
                lower = get_max(lower, breakpoint_value)
            else:
                upper = get_min(upper, breakpoint_value)
    work.lower_breakpoint[block, stock], work.upper_breakpoint[block, stock] = lower, upper


@compile_inline
def get_breakpoint_side(program: Program, work: Workspace, p: int, stock: int) -> float:
    is_above = work.lower_breakpoint[program.atoms[p].block, stock] >= get_breakpoint(
        program, work, p, stock
    )
    return 1.0 if is_above else -1.0


@compile_function
def compute_jacobian_row(program: Program, work: Workspace, m: int) -> None:
    """Set each function's derivative along free direction `m`, without its powers."""
    stock = work.free_stocks[m]
    fill_vector(work.reduced_jacobian[m], 0.0)
    for p in get_atom_range(program, LINEAR, QUADRATIC):
        atom = program.atoms[p]
        if not work.atoms[p].is_enabled or atom.kind == POWER:
            continue
        if atom.kind == QUADRATIC:
            slope = work.base_gradient[p - program.kind_starts[QUADRATIC], stock]
        else:
            slope = program.vectors[atom.coefficients, stock]
        if atom.kind == ABS:
            slope *= get_breakpoint_side(program, work, p, stock)
        work.reduced_jacobian[m, atom.function] += (
            work.atoms[p].weight * work.free_directions[m, atom.block] * slope
        )


@compile_function
def fix_variable(work: Workspace, block: int, stock: int) -> None:
    """Remove one free direction, so that none of the others shifts this entry."""
    leaving_index = -1
    for m in range(work.state.free_count - 1, -1, -1):
        if work.free_stocks[m] != stock or work.free_directions[m, block] == 0.0:
            continue
        if leaving_index < 0:
            leaving_index = m
            continue
        ratio = -work.free_directions[m, block] / work.free_directions[leaving_index, block]
        add_scaled(work.free_directions[m], ratio, work.free_directions[leaving_index])
        add_scaled(work.reduced_jacobian[m], ratio, work.reduced_jacobian[leaving_index])
        work.state.factored_count = min(work.state.factored_count, m)
    if leaving_index >= 0:
        _remove_free_direction(work, leaving_index)


@compile_function
def _remove_free_direction(work: Workspace, leaving_index: int) -> None:
    work.state.free_count -= 1
    for m in range(leaving_index, work.state.free_count):
        work.free_stocks[m] = work.free_stocks[m + 1]
        for block in range(work.free_directions.shape[1]):
            work.free_directions[m, block] = work.free_directions[m + 1, block]
        for r in range(work.reduced_jacobian.shape[1]):
            work.reduced_jacobian[m, r] = work.reduced_jacobian[m + 1, r]
    if leaving_index < work.state.factored_count:
        _downdate_cholesky(work, leaving_index)


@compile_function
def _downdate_cholesky(work: Workspace, leaving_index: int) -> None:
    """Delete a row of the Cholesky factor, and restore its shape by Givens rotations."""
    factor = work.cholesky
    work.state.factored_count -= 1
    size = work.state.factored_count
    for m in range(leaving_index, size):
        for column in range(m + 2):
            factor[m, column] = factor[m + 1, column]
    for column in range(leaving_index, size):
        length = np.sqrt(factor[column, column] ** 2 + factor[column, column + 1] ** 2)
        cosine, sine = factor[column, column] / length, factor[column, column + 1] / length
        for m in range(column, size):
            left, right = factor[m, column], factor[m, column + 1]
            factor[m, column] = cosine * left + sine * right
            factor[m, column + 1] = cosine * right - sine * left
