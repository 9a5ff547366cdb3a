"""Which players a solved period depends on.

A player is left unmarked only if the solution and its multipliers still meet the optimality
conditions after any joint flip of the unmarked players. Marks add up over the periods.
"""

import numpy as np

from portexplain.arrays import BoolArray
from portexplain.engine.solvers.augmented_lagrangian import (
    compute_slope_tolerance,
    compute_violation,
)
from portexplain.engine.solvers.bounds import gather_bounds
from portexplain.engine.solvers.compilation import compile_function
from portexplain.engine.solvers.functions import evaluate_functions, get_atom_range
from portexplain.engine.solvers.linear_algebra import fill_vector
from portexplain.engine.solvers.pricing import compute_descent_rates
from portexplain.engine.solvers.program import HARD, LOWER_BOUND, UPPER_BOUND, Program, Workspace
from portexplain.engine.tolerances import DECISIVE_TOLERANCE, WEIGHT_TOLERANCE


@compile_function
def mark_stocks(program: Program, work: Workspace, present: BoolArray, decisive: BoolArray) -> None:
    """Mark each stock that trades, and each absent one that must, would or might trade."""
    gather_bounds(program, work)  # as if every stock were present
    compute_descent_rates(work)
    indifference_threshold = _compute_indifference_threshold(program, work)
    for i in range(len(decisive)):
        decisive[i] |= (
            program.tradable[i] & ~present[i] & (work.descent_rate[i] > indifference_threshold)
        )
    for block in range(len(work.x)):
        entries, lower, upper = work.x[block], work.lower[block], work.upper[block]
        for i in range(len(decisive)):
            trades = (block % 2 == 0) & (abs(entries[i]) > WEIGHT_TOLERANCE)
            outside = (entries[i] < lower[i] - WEIGHT_TOLERANCE) | (
                entries[i] > upper[i] + WEIGHT_TOLERANCE
            )
            decisive[i] |= program.tradable[i] & (trades | outside)


@compile_function
def mark_variants(
    program: Program, work: Workspace, present: BoolArray, stocks: BoolArray, variants: BoolArray
) -> None:
    """Mark each constraint that is active, or would be if enabled. Follows `mark_stocks`."""
    evaluate_functions(program, work, False)
    for r in range(len(work.functions)):
        definition, function = program.functions[r], work.functions[r]
        if definition.kind == HARD and (
            function.multiplier_estimate != 0.0
            or compute_violation(definition, function) > -DECISIVE_TOLERANCE
        ):
            variants[definition.variant] = True
    _compute_unbounded_rates(work)
    indifference_threshold = _compute_indifference_threshold(program, work)
    for p in get_atom_range(program, LOWER_BOUND, UPPER_BOUND):
        variant = program.atoms[p].variant
        variants[variant] = variants[variant] or _is_bound_decisive(
            program, work, p, present, stocks, indifference_threshold
        )


@compile_function
def _compute_indifference_threshold(program: Program, work: Workspace) -> float:
    """Return the descent rate above which a stock may be tied, and so move either way."""
    return -10.0 * compute_slope_tolerance(program, work) - 2.0 * work.state.damping


@compile_function
def _compute_unbounded_rates(work: Workspace) -> None:
    """Compute the descent rates without bounds; infinite for a stock that is outside them."""
    outside = work.saved_x[0]
    fill_vector(outside, 0.0)
    for block in range(len(work.x)):
        entries, lower, upper = work.x[block], work.lower[block], work.upper[block]
        for i in range(len(outside)):
            is_outside = (entries[i] < lower[i] - WEIGHT_TOLERANCE) | (
                entries[i] > upper[i] + WEIGHT_TOLERANCE
            )
            outside[i] = 1.0 if is_outside else outside[i]
        fill_vector(lower, -np.inf)
        fill_vector(upper, np.inf)
    compute_descent_rates(work)
    for i in range(len(outside)):
        work.descent_rate[i] = np.inf if outside[i] else work.descent_rate[i]


@compile_function
def _is_bound_decisive(
    program: Program,
    work: Workspace,
    p: int,
    present: BoolArray,
    marked: BoolArray,
    indifference_threshold: float,
) -> bool:
    """Whether a stock that may be present in the cell is past the bound, or held back by it."""
    atom, state, count = program.atoms[p], work.atoms[p], 0
    entries, location = work.x[atom.block], program.vectors[atom.location]
    sign = 1.0 if atom.kind == UPPER_BOUND else -1.0
    for i in range(len(marked)):
        violation = sign * (entries[i] - location[i] * state.breakpoint_scale)
        is_held_back = (
            state.is_enabled
            & (work.descent_rate[i] > indifference_threshold)
            & (violation > -DECISIVE_TOLERANCE)
        )
        count += (
            program.tradable[i]
            & (present[i] | ~marked[i])
            & ((violation > WEIGHT_TOLERANCE) | is_held_back)
        )
    return count > 0
