"""The outer loop of the active-set method."""

import numpy as np

from portexplain.engine.solvers.active_set.free_directions import (
    compute_jacobian_row,
    release_variables,
)
from portexplain.engine.solvers.active_set.ratio_test import minimize_on_subspace
from portexplain.engine.solvers.augmented_lagrangian import (
    adopt_evaluated_values,
    compute_max_residual,
    compute_slope_tolerance,
    update_multipliers,
)
from portexplain.engine.solvers.compilation import compile_function
from portexplain.engine.solvers.functions import (
    evaluate_functions,
)
from portexplain.engine.solvers.optimality import is_optimal
from portexplain.engine.solvers.pricing import compute_descent_rates, compute_subgradients
from portexplain.engine.solvers.program import (
    Program,
    Workspace,
)
from portexplain.engine.tolerances import FEASIBILITY_TOLERANCE


@compile_function
def solve_active_set(program: Program, work: Workspace) -> bool:
    """Minimise the exact penalty function. Return True only if the result passes `is_optimal`."""
    max_steps = work.state.steps + 400 + 20 * work.x.size
    work.state.residual = np.inf
    needs_pricing = True
    while work.state.steps < max_steps and minimize_on_subspace(program, work, max_steps):
        work.state.steps += 1
        if needs_pricing:
            compute_subgradients(program, work)
            compute_descent_rates(work)
            if release_variables(program, work, compute_slope_tolerance(program, work)):
                if work.state.free_count > work.state.max_free_count:
                    return False
                work.state.residual = np.inf
                continue
        if compute_max_residual(program, work) > FEASIBILITY_TOLERANCE:
            needs_pricing = update_multipliers(program, work)
        elif work.state.has_moved or not needs_pricing:
            _reevaluate_functions(program, work)
            needs_pricing = True
        else:
            return is_optimal(program, work)
    return False


@compile_function
def _reevaluate_functions(program: Program, work: Workspace) -> None:
    """Recompute the values and the reduced Jacobian, which sheds accumulated rounding error."""
    evaluate_functions(program, work, True)
    adopt_evaluated_values(program, work)
    for m in range(work.state.free_count):
        compute_jacobian_row(program, work, m)
    work.state.has_moved = False
