"""Checks that a period fits the dual solver, and computes what does not depend on the duals."""

import numpy as np

from portexplain.engine.solvers.compilation import compile_function
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace, get_subproblem
from portexplain.engine.solvers.functions import get_atom_range
from portexplain.engine.solvers.linear_algebra import (
    add_scaled,
    clip_value,
    compute_power,
    copy_vector,
    fill_vector,
    get_max,
)
from portexplain.engine.solvers.program import (
    ABS,
    LINEAR,
    OBJECTIVE,
    POWER,
    QUADRATIC,
    Program,
    Workspace,
)

# Relative to the objective's slopes: the curvature lent to a later subproblem that has none.
_PROXIMAL_WEIGHT = 1e-2
# Relative multipliers of a quadratic constraint that is the only source of curvature.
_MIN_MULTIPLIER, _INITIAL_MULTIPLIER = 1e-5, 0.3


@compile_function
def prepare_dual(program: Program, work: Workspace, dual: DualWorkspace) -> bool:
    """Return False if the period is outside the solver's problem class."""
    if dual.origin.shape[1] != len(work.holdings):
        return False
    _reset_subproblems(work, dual)
    _reset_multipliers(program, work, dual)
    for p in get_atom_range(program, LINEAR, QUADRATIC):
        if work.atoms[p].is_enabled and not _add_atom(program, work, dual, p):
            return False
    for group in range(len(dual.subproblems), dual.state.group_count):
        _locate_breakpoints(program, work, dual, group)
    return _ensure_curvature(program, work, dual)


@compile_function
def _reset_subproblems(work: Workspace, dual: DualWorkspace) -> None:
    state = dual.state
    state.group_count, state.exponent, state.has_cholesky = len(dual.subproblems), 0.0, False
    copy_vector(work.holdings, dual.origin[0])
    for subproblem in range(len(dual.subproblems)):
        dual.subproblems[subproblem].has_impact = False
        fill_vector(dual.constant_slope[subproblem], 0.0)
        fill_vector(dual.impact[subproblem], 0.0)
        fill_vector(dual.constant_radius[subproblem], 0.0)
    for link in range(len(dual.link_multipliers)):
        fill_vector(dual.link_multipliers[link], 0.0)


@compile_function
def _reset_multipliers(program: Program, work: Workspace, dual: DualWorkspace) -> None:
    dual.state.variable_count = len(work.functions)
    for r in range(len(work.functions)):
        function, variable = work.functions[r], dual.variables[r]
        variable.subproblem, variable.scale, variable.is_free = -1, 1.0, False
        variable.function = -1
        variable.lower = function.dual_lower
        variable.upper = function.dual_upper
        variable.gradient = 0.0
        variable.value = clip_value(function.multiplier, function.dual_lower, function.dual_upper)


@compile_function
def _add_atom(program: Program, work: Workspace, dual: DualWorkspace, p: int) -> bool:
    atom = program.atoms[p]
    subproblem, multiplier = get_subproblem(atom.block), dual.variables[atom.function]
    is_cost = program.functions[atom.function].kind == OBJECTIVE
    weight = multiplier.value * work.atoms[p].weight
    coefficients = program.vectors[atom.coefficients]
    if not is_cost:
        if multiplier.subproblem not in (-1, subproblem):
            return False
        multiplier.subproblem = subproblem
    if atom.kind == LINEAR and is_cost:
        add_scaled(dual.constant_slope[subproblem], weight, coefficients)
    elif atom.kind == ABS:
        group = dual.atom_index[p] = _find_group(program, work, dual, p)
        if group < 0:
            return False
        if is_cost:
            add_scaled(dual.constant_radius[group], weight, coefficients)
        multiplier.lower = get_max(multiplier.lower, 0.0)
    elif atom.kind == POWER:
        if not _is_at_origin(program, p) or dual.state.exponent not in (0.0, atom.exponent):
            return False
        dual.state.exponent, dual.subproblems[subproblem].has_impact = atom.exponent, True
        add_scaled(dual.impact[subproblem], weight * atom.exponent, coefficients)
    elif atom.kind == QUADRATIC:
        _add_factors(program, dual, p)
    return True


@compile_function
def _is_at_origin(program: Program, p: int) -> bool:
    """Whether the atom's breakpoint is at u = 0 for every stock."""
    return program.atoms[p].location == 0 and program.atoms[p].block != 1


@compile_function
def _find_group(program: Program, work: Workspace, dual: DualWorkspace, p: int) -> int:
    """Return the group of an absolute value, which may be a new one; -1 if there are too many."""
    atom, count = program.atoms[p], dual.state.group_count
    if _is_at_origin(program, p):
        return get_subproblem(atom.block)
    for group in range(len(dual.subproblems), count):
        first = dual.groups[group].atom
        other = program.atoms[first]
        is_same = other.block == atom.block and other.location == atom.location
        if is_same and work.atoms[first].breakpoint_scale == work.atoms[p].breakpoint_scale:
            return group
    if count == len(dual.groups):
        return -1
    dual.groups[count].subproblem, dual.groups[count].atom = get_subproblem(atom.block), p
    dual.state.group_count += 1
    fill_vector(dual.constant_radius[count], 0.0)
    return count


@compile_function
def _add_factors(program: Program, dual: DualWorkspace, p: int) -> None:
    atom = program.atoms[p]
    first = dual.atom_index[p] = dual.state.variable_count
    dual.state.variable_count += atom.factor_count
    for f in range(atom.factor_count):
        exposure = dual.variables[first + f]
        exposure.subproblem = get_subproblem(atom.block)
        exposure.function = atom.function
        exposure.is_free = False
        exposure.lower, exposure.upper = -np.inf, np.inf
        copy_vector(program.vectors[atom.first_factor + f], dual.jacobian[first + f])


@compile_function
def _locate_breakpoints(program: Program, work: Workspace, dual: DualWorkspace, group: int) -> None:
    p, subproblem = dual.groups[group].atom, dual.groups[group].subproblem
    location = program.vectors[program.atoms[p].location]
    breakpoint_scale = work.atoms[p].breakpoint_scale
    offset, position, origin = dual.offset[group], dual.position[group], dual.origin[subproblem]
    is_trade = 1.0 * (program.atoms[p].block == 0)
    for i in range(len(offset)):
        offset[i] = location[i] * breakpoint_scale - (1.0 - is_trade) * origin[i]
        position[i] = location[i] * breakpoint_scale + is_trade * origin[i]
    impact, impact_slope = dual.impact[subproblem], dual.impact_slope[group]
    if not dual.subproblems[subproblem].has_impact:
        fill_vector(impact_slope, 0.0)
    elif dual.state.exponent == 1.5:
        for i in range(len(offset)):
            impact_slope[i] = np.copysign(impact[i] * np.sqrt(abs(offset[i])), offset[i])
    else:
        for i in range(len(offset)):
            size = impact[i] * compute_power(abs(offset[i]), dual.state.exponent - 1.0)
            impact_slope[i] = np.copysign(size, offset[i])


@compile_function
def _ensure_curvature(program: Program, work: Workspace, dual: DualWorkspace) -> bool:
    """The dual function is differentiable only if every subproblem is strictly convex.

    Return False if some step may have tied optima, which are for the active-set solver.
    """
    scale = work.state.scale
    for subproblem in range(len(dual.subproblems)):
        dual.subproblems[subproblem].proximal_weight = (
            _PROXIMAL_WEIGHT * scale if subproblem else 0.0
        )
    for step in range(len(work.x) // 2):
        has_curvature, constraint = False, -1
        for p in get_atom_range(program, POWER, QUADRATIC):
            atom = program.atoms[p]
            if not (
                work.atoms[p].is_enabled and atom.is_strictly_convex and atom.block // 2 == step
            ):
                continue
            if program.functions[atom.function].kind == OBJECTIVE:
                has_curvature = True
                dual.subproblems[get_subproblem(atom.block)].proximal_weight = 0.0
            elif constraint < 0:
                constraint = atom.function
        if has_curvature:
            continue
        if constraint < 0:
            return False
        multiplier = dual.variables[constraint]
        unit = scale / program.functions[constraint].magnitude
        multiplier.lower = min(_MIN_MULTIPLIER * unit, multiplier.upper)
        if multiplier.value <= multiplier.lower:
            multiplier.value = min(_INITIAL_MULTIPLIER * unit, multiplier.upper)
    return True
