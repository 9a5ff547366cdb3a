"""The optimality (KKT) check that the solution of either solver must pass."""

from portexplain.engine.solvers.augmented_lagrangian import compute_slope_tolerance
from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.linear_algebra import clip_value
from portexplain.engine.solvers.program import HARD, SOFT, Program, Workspace
from portexplain.engine.tolerances import FEASIBILITY_TOLERANCE

# Past this the problem is probably unbounded, which is for the fallback solver to say.
_MAX_WEIGHT = 1e4


@compile_inline
def compute_complementarity_residual(
    multiplier: float, value: float, lower: float, upper: float, rho: float
) -> float:
    """Return |value|, less whatever a multiplier at `lower` or `upper` excuses."""
    return abs(clip_value(value, (lower - multiplier) / rho, (upper - multiplier) / rho))


@compile_function
def is_optimal(program: Program, work: Workspace) -> bool:
    """Test stationarity and complementarity, on newly evaluated functions and descent rates."""
    tolerance, failure_count = compute_slope_tolerance(program, work), 0
    for i in range(len(work.descent_rate)):
        failure_count += not work.descent_rate[i] <= tolerance
    for block in range(len(work.x)):
        entries = work.x[block]
        for i in range(len(entries)):
            failure_count += not abs(entries[i]) < _MAX_WEIGHT
    for r in range(len(work.functions)):
        definition, function = program.functions[r], work.functions[r]
        if function.is_enabled and (definition.kind == SOFT or definition.kind == HARD):
            residual = compute_complementarity_residual(
                function.multiplier_estimate,
                function.evaluated_value,
                function.dual_lower,
                function.dual_upper,
                function.rho,
            )
            failure_count += not residual <= 2.0 * FEASIBILITY_TOLERANCE * definition.magnitude
    return failure_count == 0
