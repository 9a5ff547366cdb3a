"""Each stock's problem in one subproblem, for fixed dual variables. The loops have no branches."""

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace
from portexplain.engine.solvers.linear_algebra import clip_value, get_max, get_min, select_value
from portexplain.engine.solvers.program import Workspace

_TINY = 1e-100
# Of the slope tolerance. It keeps a solution clear of a breakpoint by more than rounding error.
_BREAKPOINT_MARGIN = 1e-3
_MAX_ROOT_ITERATIONS = 50
# Rows of DualWorkspace.scratch. The caller may use CALLER_ROW.
_SLOPE, _DERIVATIVE, _RADIUS, _PINNED_OFFSET, _PINNED_POSITION, _SIZE, CALLER_ROW = range(7)


@compile_inline
def get_index_range(start: int, stop: int) -> range:
    """Unsigned, since wrapping negative indices would keep a loop from vectorising."""
    return range(np.uint64(start), np.uint64(stop))


@compile_function
def solve_subproblem(
    work: Workspace, dual: DualWorkspace, subproblem: int, slope: FloatArray, start: int, stop: int
) -> None:
    """Set the subproblem's blocks and `dual.sensitivity`, for the stocks from `start` to `stop`."""
    net_slope, pinned_offset = dual.scratch[_SLOPE], dual.scratch[_PINNED_OFFSET]
    for i in get_index_range(start, stop):
        net_slope[i], pinned_offset[i] = slope[i], np.inf
    for group in range(len(dual.subproblems), dual.state.group_count):
        if dual.groups[group].subproblem == subproblem:
            _compute_subdifferential(dual, group, slope, start, stop)
            _choose_side(dual, group, start, stop)
    if not dual.subproblems[subproblem].has_impact:
        _invert_linear(dual, subproblem, start, stop)
    elif dual.state.exponent == 1.5:
        _invert_square_root(dual, subproblem, start, stop)
    else:
        _invert_power(dual, subproblem, start, stop)
    _apply_bounds(work, dual, subproblem, start, stop)


@compile_inline
def _get_signed(radius: float, difference: float) -> float:
    return select_value(difference > 0.0, radius, 0.0) - select_value(difference < 0.0, radius, 0.0)


@compile_function
def _compute_subdifferential(
    dual: DualWorkspace, group: int, slope: FloatArray, start: int, stop: int
) -> None:
    """The centre and radius of the objective's subdifferential at the group's breakpoint."""
    subproblem, offset, own = dual.groups[group].subproblem, dual.offset[group], dual.radius[group]
    derivative, radius = dual.scratch[_DERIVATIVE], dual.scratch[_RADIUS]
    curvature = dual.curvature[subproblem]
    spread = dual.radius[subproblem]
    impact_slope = dual.impact_slope[group]
    for i in get_index_range(start, stop):
        smooth = slope[i] + curvature[i] * offset[i] + impact_slope[i]
        derivative[i] = smooth + _get_signed(spread[i], offset[i])
        radius[i] = own[i] + select_value(offset[i] == 0.0, spread[i], 0.0)
    for other in range(len(dual.subproblems), dual.state.group_count):
        if other != group and dual.groups[other].subproblem == subproblem:
            other_offset, other_radius = dual.offset[other], dual.radius[other]
            for i in get_index_range(start, stop):
                derivative[i] += _get_signed(other_radius[i], offset[i] - other_offset[i])
                radius[i] += select_value(offset[i] == other_offset[i], other_radius[i], 0.0)


@compile_function
def _choose_side(dual: DualWorkspace, group: int, start: int, stop: int) -> None:
    """Pin a stock to the breakpoint, or add the absolute value's slope on the optimum's side."""
    scratch, margin = dual.scratch, _BREAKPOINT_MARGIN * dual.state.tolerance
    derivative, radius, net_slope = scratch[_DERIVATIVE], scratch[_RADIUS], scratch[_SLOPE]
    pinned_offset, pinned_position = scratch[_PINNED_OFFSET], scratch[_PINNED_POSITION]
    own, offset, position = dual.radius[group], dual.offset[group], dual.position[group]
    for i in get_index_range(start, stop):
        is_pinned = (abs(derivative[i]) <= radius[i] + margin) & (own[i] > 0.0)
        net_slope[i] -= _get_signed(own[i], derivative[i])
        pinned_offset[i] = select_value(is_pinned, offset[i], pinned_offset[i])
        pinned_position[i] = select_value(is_pinned, position[i], pinned_position[i])


@compile_function
def _invert_linear(dual: DualWorkspace, subproblem: int, start: int, stop: int) -> None:
    """Solve curvature * size = |slope| - spread."""
    slope, size = dual.scratch[_SLOPE], dual.scratch[_SIZE]
    spread = dual.radius[subproblem]
    curvature = dual.curvature[subproblem]
    sensitivity = dual.sensitivity[subproblem]
    for i in get_index_range(start, stop):
        excess, inverse = abs(slope[i]) - spread[i], 1.0 / (curvature[i] + _TINY)
        size[i] = get_max(excess, 0.0) * inverse
        sensitivity[i] = select_value(excess >= 0.0, inverse, 0.0)


@compile_function
def _invert_square_root(dual: DualWorkspace, subproblem: int, start: int, stop: int) -> None:
    """Solve curvature * size + impact * sqrt(size) = |slope| - spread, a quadratic in the root."""
    slope, size, impact = dual.scratch[_SLOPE], dual.scratch[_SIZE], dual.impact[subproblem]
    spread = dual.radius[subproblem]
    curvature = dual.curvature[subproblem]
    sensitivity = dual.sensitivity[subproblem]
    for i in get_index_range(start, stop):
        excess = get_max(abs(slope[i]) - spread[i], 0.0)
        discriminant = np.sqrt(impact[i] * impact[i] + 4.0 * curvature[i] * excess + _TINY)
        ratio = 2.0 * excess / ((impact[i] + discriminant) * discriminant)
        size[i], sensitivity[i] = (ratio * discriminant) ** 2, 2.0 * ratio


@compile_function
def _invert_power(dual: DualWorkspace, subproblem: int, start: int, stop: int) -> None:
    """Solve curvature * size + impact * size ** power = |slope| - spread.

    The left side is convex in log(size), so Newton's method converges from above.
    """
    power = dual.state.exponent - 1.0
    for i in get_index_range(start, stop):
        excess = abs(dual.scratch[_SLOPE, i]) - dual.radius[subproblem, i]
        curvature, impact = dual.curvature[subproblem, i] + _TINY, dual.impact[subproblem, i]
        size, sensitivity = 0.0, 0.0
        if excess > 0.0:
            size = get_min(excess / curvature, (excess / impact) ** (1.0 / power))
            for _ in range(_MAX_ROOT_ITERATIONS):
                linear, nonlinear = curvature * size, impact * size**power
                derivative = linear + power * nonlinear + _TINY
                step = (excess - linear - nonlinear) / derivative if size else 0.0
                sensitivity, size = size / derivative, size * np.exp(step)
                if abs(step) < 1e-8:
                    break
        dual.scratch[_SIZE, i], dual.sensitivity[subproblem, i] = size, sensitivity


@compile_function
def _apply_bounds(
    work: Workspace, dual: DualWorkspace, subproblem: int, start: int, stop: int
) -> None:
    """An entry at a breakpoint or a bound gets exactly that value, for the optimality check."""
    scratch, block = dual.scratch, subproblem + 1 if subproblem else 0
    slope, size, sensitivity = scratch[_SLOPE], scratch[_SIZE], dual.sensitivity[subproblem]
    pinned_offset, pinned_position = scratch[_PINNED_OFFSET], scratch[_PINNED_POSITION]
    offsets = scratch[_DERIVATIVE] if subproblem else work.x[0]
    positions, origin = work.x[subproblem + 1], dual.origin[subproblem]
    min_offset, max_offset = work.lower[block], work.upper[block]
    lower, upper = work.lower[subproblem + 1], work.upper[subproblem + 1]
    for i in get_index_range(start, stop):
        is_pinned = pinned_offset[i] < np.inf
        unbounded = select_value(
            is_pinned, pinned_offset[i], select_value(slope[i] > 0.0, -size[i], size[i])
        )
        offset = clip_value(unbounded, min_offset[i], max_offset[i])
        position = select_value(
            is_pinned & (offset == unbounded), pinned_position[i], origin[i] + offset
        )
        bounded = clip_value(position, lower[i], upper[i])
        is_free = (not is_pinned) & (offset == unbounded) & (bounded == position)
        offsets[i] = select_value(bounded == position, offset, bounded - origin[i])
        positions[i] = bounded
        sensitivity[i] = select_value(is_free & (lower[i] < upper[i]), sensitivity[i], 0.0)
