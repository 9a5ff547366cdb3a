"""The multipliers of the portfolio-wide functions, and the weight of the exact l1 penalty.

The augmented Lagrangian replaces max { mu * f(x) } by a smooth function whose derivative is the
multiplier estimate clip(lambda + rho * f(x)). See Bertsekas, Constrained Optimization and Lagrange
Multiplier Methods (1982), chapter 3.
"""

import numpy as np

from portexplain.engine.canonical.forms import TYPICAL_RETURN
from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.linear_algebra import clip_value, get_max, get_min
from portexplain.engine.solvers.program import (
    HARD,
    OBJECTIVE,
    SOFT,
    SQUARED,
    Program,
    Record,
    Workspace,
)
from portexplain.engine.tolerances import (
    FEASIBILITY_TOLERANCE,
    OPTIMALITY_TOLERANCE,
    ROUNDING_TOLERANCE,
    VIOLATION_TOLERANCE,
)

# All relative to the objective's slopes and to each function's size.
_INITIAL_RHO = 1e5
PENALTY_WEIGHT = 1e3
FEASIBILITY_PENALTY_WEIGHT = 1.0  # without an objective to outweigh

GROWTH_FACTOR = 30.0
_MAX_RHO_SCALE = 1e9


@compile_function
def initialize_multipliers(program: Program, work: Workspace, penalty_weight: float) -> None:
    """Reset lambda, rho and the dual bounds. `penalty_weight` is relative to the objective."""
    _compute_scales(program, work, penalty_weight)
    work.state.rho_scale = 1.0
    for r in range(len(work.functions)):
        definition, function = program.functions[r], work.functions[r]
        bound_scale = work.state.l1_penalty_weight if definition.kind == HARD else 1.0
        function.dual_lower = definition.dual_lower * bound_scale
        function.dual_upper = definition.dual_upper * bound_scale
        function.value, function.multiplier = function.evaluated_value, 0.0
        function.rho = _INITIAL_RHO * work.state.scale / definition.magnitude**2
        if definition.kind == SQUARED:
            function.rho = 2.0 * definition.dual_upper
            function.dual_lower = -np.inf
            function.dual_upper = np.inf
        if definition.kind == OBJECTIVE:
            function.rho = 0.0
        if not function.is_enabled:
            function.value = 0.0
            function.rho = 0.0
            function.dual_lower = 0.0
            function.dual_upper = 0.0
        update_multiplier_estimate(work, function)
        function.curvature = function.multiplier_estimate if definition.kind == OBJECTIVE else 0.0


@compile_function
def _compute_scales(program: Program, work: Workspace, penalty_weight: float) -> None:
    objective_scale, max_slope, min_magnitude = 0.0, 0.0, np.inf
    for r in range(len(work.functions)):
        definition = program.functions[r]
        if work.functions[r].is_enabled and definition.kind == HARD:
            min_magnitude = get_min(min_magnitude, definition.magnitude)
        elif work.functions[r].is_enabled:
            objective_scale += definition.objective_scale
            max_slope = get_max(
                max_slope,
                definition.objective_scale
                if definition.kind == SQUARED
                else definition.dual_upper * definition.magnitude,
            )
    work.state.scale = objective_scale if objective_scale > 1e-12 else TYPICAL_RETURN
    work.state.penalty_scale = get_max(penalty_weight * work.state.scale, 10.0 * max_slope)
    # One penalty weight for all hard constraints, because their violations are added up as they
    # are.
    work.state.l1_penalty_weight = work.state.penalty_scale / min_magnitude


@compile_inline
def compute_unclipped_multiplier(function: Record) -> float:
    """Return the first-order multiplier estimate, lambda + rho * f(x)."""
    return function.multiplier + function.rho * function.value


@compile_function
def update_multiplier_estimate(work: Workspace, function: Record) -> None:
    """Project lambda + rho * f(x) onto the dual bounds, after either term has jumped.

    Invalidates the Cholesky factor if the estimate enters or leaves the interior of that interval,
    because only interior functions contribute to the Hessian.
    """
    unclipped = compute_unclipped_multiplier(function)
    side = -1 if unclipped <= function.dual_lower else 1 if unclipped >= function.dual_upper else 0
    if (side == 0) != (function.side == 0):
        work.state.factored_count = 0
    function.side = side
    function.multiplier_estimate = clip_value(unclipped, function.dual_lower, function.dual_upper)


@compile_function
def compute_slope_tolerance(program: Program, work: Workspace) -> float:
    """Return the largest slope that counts as zero; smaller while ties are being broken."""
    tolerance = OPTIMALITY_TOLERANCE * work.state.scale * (0.1 if work.state.tie_weight else 1.0)
    for r in range(len(work.functions)):
        tolerance += (
            ROUNDING_TOLERANCE
            * abs(work.functions[r].multiplier_estimate)
            * program.functions[r].magnitude
        )
    return tolerance


@compile_function
def adopt_evaluated_values(program: Program, work: Workspace) -> None:
    """Replace each running `value` by `evaluated_value`, unless they differ by rounding alone.

    A quadratic constraint is linearised here, so repeating this is Newton's method on it.
    """
    for r in range(len(work.functions)):
        definition, function = program.functions[r], work.functions[r]
        if not function.is_enabled or definition.kind == OBJECTIVE:
            continue
        if definition.is_quadratic:
            # A slow decay keeps the next steps short while the function's activity is unsettled.
            function.curvature = get_max(function.multiplier_estimate, 0.1 * function.curvature)
            work.state.factored_count = 0
        if (
            abs(function.evaluated_value - function.value)
            > 0.3 * FEASIBILITY_TOLERANCE * definition.magnitude
        ):
            function.value = function.evaluated_value
            update_multiplier_estimate(work, function)


@compile_function
def compute_max_residual(program: Program, work: Workspace) -> float:
    """Return the largest complementarity residual, in units of weight."""
    largest = 0.0
    for r in range(len(work.functions)):
        definition, function = program.functions[r], work.functions[r]
        if function.is_enabled and (definition.kind == SOFT or definition.kind == HARD):
            largest = get_max(
                largest,
                abs(function.multiplier_estimate - function.multiplier)
                / (function.rho * definition.magnitude),
            )
    return largest


@compile_function
def update_multipliers(program: Program, work: Workspace) -> bool:
    """Set lambda to its estimate. Return whether the residual had stalled, which increases rho.

    Where no free direction can reduce a violation, the multiplier grows by rho * f(x) a step until
    another variable is released.
    """
    largest = compute_max_residual(program, work)
    is_stalled = largest > 0.1 * work.state.residual
    work.state.residual = largest
    may_increase_rho = is_stalled and work.state.rho_scale < _MAX_RHO_SCALE
    recenter_multipliers(program, work, GROWTH_FACTOR if may_increase_rho else 1.0)
    return is_stalled


@compile_function
def recenter_multipliers(program: Program, work: Workspace, rho_scale: float) -> None:
    """Set lambda to its estimate, and multiply rho by `rho_scale`."""
    work.state.rho_scale *= rho_scale
    if rho_scale != 1.0:
        work.state.factored_count = 0
    for r in range(len(work.functions)):
        function = work.functions[r]
        if program.functions[r].kind == SOFT or program.functions[r].kind == HARD:
            function.multiplier = function.multiplier_estimate
            function.rho *= rho_scale
            update_multiplier_estimate(work, function)


@compile_function
def compute_violation(definition: Record, function: Record) -> float:
    """Return a hard constraint's violation in units of weight; negative where it is slack."""
    return (
        abs(function.evaluated_value) if definition.dual_lower < 0.0 else function.evaluated_value
    ) / definition.magnitude


@compile_function
def _is_violated(definition: Record, function: Record) -> bool:
    return (
        function.is_enabled
        and definition.kind == HARD
        and compute_violation(definition, function) > VIOLATION_TOLERANCE
    )


@compile_function
def _find_min_violated_magnitude(program: Program, work: Workspace) -> float:
    smallest = np.inf
    for r in range(len(work.functions)):
        if _is_violated(program.functions[r], work.functions[r]):
            smallest = get_min(smallest, program.functions[r].magnitude)
    return smallest


@compile_function
def compute_total_violation(program: Program, work: Workspace) -> tuple[float, float, bool]:
    """Return the hard constraints' total violation, its resolution, and if any is quadratic."""
    total, is_quadratic = 0.0, False
    for r in range(len(work.functions)):
        if _is_violated(program.functions[r], work.functions[r]):
            total += abs(work.functions[r].evaluated_value)
            is_quadratic |= program.functions[r].is_quadratic
    resolution = ROUNDING_TOLERANCE * total
    # Near its minimum, a quadratic violation changes with the square of the distance.
    if total != 0.0 and not is_quadratic:
        resolution += 10.0 * FEASIBILITY_TOLERANCE * _find_min_violated_magnitude(program, work)
    return total, resolution, is_quadratic


@compile_function
def adapt_penalty_weight(program: Program, work: Workspace, may_lower: bool) -> bool:
    """Fit the penalty weight to the violated constraints, and return whether it changed.

    A constraint in small units, such as a variance, needs a weight that costs the others precision.
    """
    factor = (
        work.state.penalty_scale
        / _find_min_violated_magnitude(program, work)
        / work.state.l1_penalty_weight
    )
    needs_rescaling = factor > 3.0 or (may_lower and 0.0 < factor < 1.0 / 3.0)
    if needs_rescaling:
        scale_penalty_weight(program, work, factor)
    return needs_rescaling


@compile_function
def scale_penalty_weight(program: Program, work: Workspace, factor: float) -> None:
    """Multiply the l1 penalty weight, and the hard constraints' multipliers, by `factor`."""
    work.state.l1_penalty_weight *= factor
    work.state.factored_count = 0
    for r in range(len(work.functions)):
        function = work.functions[r]
        if function.is_enabled and program.functions[r].kind == HARD:
            function.dual_lower *= factor
            function.dual_upper *= factor
            function.multiplier *= factor
            function.curvature *= factor
            update_multiplier_estimate(work, function)
