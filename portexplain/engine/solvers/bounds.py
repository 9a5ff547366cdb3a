"""Each stock's own bounds, propagated over the horizon, and a first plan within them."""

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.solvers.compilation import compile_function
from portexplain.engine.solvers.functions import get_atom_range
from portexplain.engine.solvers.linear_algebra import (
    clip_value,
    copy_vector,
    fill_vector,
    get_max,
    get_min,
)
from portexplain.engine.solvers.program import LOWER_BOUND, UPPER_BOUND, Program, Workspace
from portexplain.engine.tolerances import WEIGHT_TOLERANCE


@compile_function
def gather_bounds(program: Program, work: Workspace) -> None:
    """Set `work.lower` and `work.upper` to the tightest bounds among the enabled atoms."""
    for block in range(len(work.x)):
        fill_vector(work.lower[block], -np.inf)
        fill_vector(work.upper[block], np.inf)
    for p in get_atom_range(program, LOWER_BOUND, UPPER_BOUND):
        atom, breakpoint_scale = program.atoms[p], work.atoms[p].breakpoint_scale
        bound = program.vectors[atom.location]
        lower, upper = work.lower[atom.block], work.upper[atom.block]
        if work.atoms[p].is_enabled and atom.kind == LOWER_BOUND:
            for i in range(len(bound)):
                lower[i] = get_max(lower[i], bound[i] * breakpoint_scale)
        elif work.atoms[p].is_enabled:
            for i in range(len(bound)):
                upper[i] = get_min(upper[i], bound[i] * breakpoint_scale)


@compile_function
def propagate_bounds_forward(
    program: Program,
    work: Workspace,
    weights: FloatArray,
    present: BoolArray,
    absent_trades: FloatArray,
) -> bool:
    """Clip each position's bounds to what the trade bounds can reach, step by step.

    An absent stock has equal trade bounds. Return False if a lower bound is still above its upper.

    Args:
        weights: Shape (stock_count,): before the trade.
        present: Shape (stock_count,): the coalition's stocks.
        absent_trades: Shape (stock_count,): the others' trades at the first step. Later ones are 0.
    """
    conflict_count = 0
    for trade in range(0, len(work.x), 2):
        min_trade, max_trade = work.lower[trade], work.upper[trade]
        lower, upper = work.lower[trade + 1], work.upper[trade + 1]
        previous_min = work.lower[trade - 1] if trade else weights
        previous_max = work.upper[trade - 1] if trade else weights
        fixed_trades = program.vectors[0] if trade else absent_trades
        for i in range(len(weights)):
            may_trade = present[i] & program.tradable[i]
            min_trade[i] = min_trade[i] if may_trade else fixed_trades[i]
            max_trade[i] = max_trade[i] if may_trade else fixed_trades[i]
        for i in range(len(weights)):
            min_position = previous_min[i] + min_trade[i]
            max_position = previous_max[i] + max_trade[i]
            lower[i] = clip_value(lower[i], min_position, max_position)
            upper[i] = clip_value(upper[i], min_position, max_position)
        for i in range(len(weights)):
            conflict_count += (min_trade[i] > max_trade[i] + WEIGHT_TOLERANCE) | (
                lower[i] > upper[i] + WEIGHT_TOLERANCE
            )
    return conflict_count == 0


@compile_function
def initialize_plan(work: Workspace, weights: FloatArray) -> None:
    """Set `work.x` to the plan that trades least within the bounds, from `weights`."""
    _propagate_bounds_backward(work)
    copy_vector(weights, work.holdings)
    for trade in range(0, len(work.x), 2):
        before = work.x[trade - 1] if trade else weights
        trades, positions = work.x[trade], work.x[trade + 1]
        min_trade, max_trade = work.lower[trade], work.upper[trade]
        lower, upper = work.lower[trade + 1], work.upper[trade + 1]
        for i in range(len(weights)):
            forced_trade = clip_value(0.0, min_trade[i], max_trade[i])
            positions[i] = clip_value(before[i] + forced_trade, lower[i], upper[i])
        for i in range(len(weights)):
            trades[i] = clip_value(positions[i] - before[i], min_trade[i], max_trade[i])


@compile_function
def _propagate_bounds_backward(work: Workspace) -> None:
    """Exclude positions from which the next step's bounds are out of reach."""
    for trade in range(len(work.x) - 2, 0, -2):
        lower, upper = work.lower[trade - 1], work.upper[trade - 1]
        for i in range(len(lower)):
            lower[i] = get_max(lower[i], work.lower[trade + 1, i] - work.upper[trade, i])
            upper[i] = get_min(upper[i], work.upper[trade + 1, i] - work.lower[trade, i])
