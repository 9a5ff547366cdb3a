"""The outer iteration, on what the separable model leaves out.

That is the remainder of each full covariance, beyond its factors and diagonal, and each proximal
term. Both are linearised at an iterate, and the model's solution is the iterate's image. The fixed
point is found by Anderson acceleration (Walker and Ni, SIAM J. Numer. Anal. 49, 2011).
"""

import numpy as np

from portexplain.engine.solvers.augmented_lagrangian import compute_slope_tolerance
from portexplain.engine.solvers.compilation import compile_function
from portexplain.engine.solvers.dual_newton.function import compute_exposures, get_atom_weight
from portexplain.engine.solvers.dual_newton.newton import compute_dual_residual, maximize_dual
from portexplain.engine.solvers.dual_newton.scalar import CALLER_ROW
from portexplain.engine.solvers.dual_newton.setup import prepare_dual
from portexplain.engine.solvers.dual_newton.workspace import (
    ANDERSON_DEPTH,
    DualWorkspace,
    get_subproblem,
)
from portexplain.engine.solvers.functions import (
    add_factored_product,
    add_quadratic_product,
    get_atom_range,
)
from portexplain.engine.solvers.linear_algebra import (
    copy_vector,
    dot,
    factor_cholesky,
    fill_vector,
    get_max,
    get_max_abs,
    solve_cholesky,
)
from portexplain.engine.solvers.program import QUADRATIC, Program, Workspace

_MAX_ROUNDS = 500
# Errors are multiples of the final tolerance. A round solves its model to this part of the last.
_INEXACTNESS = 0.1
_INITIAL_ERROR = 1e9
_GRAM_REGULARIZATION = 1e-10


@compile_function
def solve_dual(program: Program, work: Workspace, dual: DualWorkspace) -> bool:
    """Take the blocks to the optimum, and leave each function's multiplier in its `multiplier`.

    The functions must be newly evaluated, and their `multiplier` is the warm start. Return False if
    the period does not fit or the iteration fails. The caller checks optimality.
    """
    if not prepare_dual(program, work, dual):
        return False
    error = _INITIAL_ERROR if _linearize_at_start(program, work, dual) else 0.0
    for round_index in range(_MAX_ROUNDS):
        _copy_multipliers(work, dual)
        dual.state.tolerance = compute_slope_tolerance(program, work)
        tolerance = get_max(_INEXACTNESS * error, 1.0)
        residual = maximize_dual(program, work, dual, tolerance)
        if not residual < np.inf:
            return False
        if error:
            error = _compute_image(program, work, dual, round_index % ANDERSON_DEPTH)
        is_stalled = residual > tolerance
        if error <= 1.0 and (is_stalled or compute_dual_residual(program, work, dual) <= 1.0):
            _copy_multipliers(work, dual)
            return True
        _extrapolate_iterate(program, work, dual, round_index)
    return False


@compile_function
def _copy_multipliers(work: Workspace, dual: DualWorkspace) -> None:
    for r in range(len(work.functions)):
        work.functions[r].multiplier_estimate = work.functions[r].multiplier = dual.variables[
            r
        ].value


@compile_function
def _linearize_at_start(program: Program, work: Workspace, dual: DualWorkspace) -> bool:
    """Start from the plan in the blocks. Return whether the model leaves anything out."""
    is_inexact, quadratic_count = False, len(work.base_gradient)
    for block in range(len(work.x)):
        copy_vector(work.x[block], dual.iterate[quadratic_count + block])
        is_inexact |= dual.subproblems[get_subproblem(block)].proximal_weight > 0.0
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        if not work.atoms[p].is_enabled:
            continue
        atom, q = program.atoms[p], p - program.kind_starts[QUADRATIC]
        compute_exposures(program, work, dual, p)
        for f in range(atom.factor_count):
            dual.variables[dual.atom_index[p] + f].value = dual.row_weights[f]
        copy_vector(
            work.center_gradient[q] if atom.matrix < 0 else work.base_gradient[q], dual.iterate[q]
        )
        if atom.matrix >= 0:
            add_factored_product(program, p, -2.0, work.operand, dual.iterate[q])
            is_inexact = True
    for index in range(len(dual.image) if is_inexact else 0):
        copy_vector(dual.iterate[index], dual.image[index])
    return is_inexact


@compile_function
def _compute_image(
    program: Program, work: Workspace, dual: DualWorkspace, history_index: int
) -> float:
    """Record the image and its residual. Return the largest error in a slope that this implies."""
    quadratic_count, residuals = len(work.base_gradient), dual.residual_history[history_index]
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        atom = program.atoms[p]
        if work.atoms[p].is_enabled and atom.matrix >= 0:
            # By increments, since stocks that have not moved then cost nothing.
            block, previous = work.x[atom.block], dual.image[quadratic_count + atom.block]
            for i in range(len(block)):
                work.operand[i] = 2.0 * (block[i] - previous[i])
            image = dual.image[p - program.kind_starts[QUADRATIC]]
            add_quadratic_product(program, work, p, image)
            add_factored_product(program, p, -1.0, work.operand, image)
    for block in range(len(work.x)):
        copy_vector(work.x[block], dual.image[quadratic_count + block])
    error = 0.0
    for index in range(len(dual.image)):
        image, iterate = dual.image[index], dual.iterate[index]
        saved, residual = dual.image_history[history_index, index], residuals[index]
        for i in range(len(image)):
            saved[i], residual[i] = image[i], image[i] - iterate[i]
        weight = _get_residual_weight(program, work, dual, index)
        error += weight * get_max_abs(residual) if weight else 0.0
    _correct_quadratic_constraints(program, work, dual, history_index)
    return get_max(error / (0.5 * dual.state.tolerance), 1e-100)


@compile_function
def _correct_quadratic_constraints(
    program: Program, work: Workspace, dual: DualWorkspace, history_index: int
) -> None:
    """Add the second-order term that the model of a quadratic constraint lacks."""
    residuals = dual.residual_history[history_index]
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        atom = program.atoms[p]
        if work.atoms[p].is_enabled and atom.needs_value:
            shift = residuals[len(work.base_gradient) + atom.block]
            product = dot(shift, residuals[p - program.kind_starts[QUADRATIC]], len(shift))
            dual.variables[atom.function].gradient += 0.5 * work.atoms[p].weight * product


@compile_function
def _get_residual_weight(
    program: Program, work: Workspace, dual: DualWorkspace, index: int
) -> float:
    """The slope per unit of a function of the iterate."""
    if index >= len(work.base_gradient):
        return dual.subproblems[get_subproblem(index - len(work.base_gradient))].proximal_weight
    p = program.kind_starts[QUADRATIC] + index
    return get_atom_weight(program, work, dual, p) if program.atoms[p].matrix >= 0 else 0.0


@compile_function
def _extrapolate_iterate(
    program: Program, work: Workspace, dual: DualWorkspace, round_index: int
) -> None:
    """Set the iterate to the affine combination of images with the least residual."""
    count, latest = min(round_index + 1, ANDERSON_DEPTH), round_index % ANDERSON_DEPTH
    gram, mixture = dual.gram[0], dual.mixture
    _compute_gram(program, work, dual, count)
    is_degenerate = False
    for history_index in range(count):
        is_degenerate |= not gram[history_index, history_index] > 0.0
        gram[history_index, history_index] *= 1.0 + _GRAM_REGULARIZATION
        mixture[history_index] = 1.0
    factor_cholesky(gram, dual.gram[1], count)
    solve_cholesky(dual.gram[1], mixture, mixture, count)
    total = 0.0
    for history_index in range(count):
        mixture[history_index] = (
            1.0 * (history_index == latest) if is_degenerate else mixture[history_index]
        )
        total += mixture[history_index]
    for index in range(len(dual.iterate)):
        # Relative to the latest image, so that a function that never changes is free of rounding
        # error.
        iterate, image = dual.iterate[index], dual.image[index]
        copy_vector(image, iterate)
        for history_index in range(count):
            weight = mixture[history_index] / total
            earlier = dual.image_history[history_index, index]
            for i in range(len(iterate) if history_index != latest else 0):
                iterate[i] += weight * (earlier[i] - image[i])


@compile_function
def _compute_gram(program: Program, work: Workspace, dual: DualWorkspace, count: int) -> None:
    """Inner products of the residuals, each stock weighted by its current sensitivity."""
    gram, scaled = dual.gram[0], dual.scratch[CALLER_ROW]
    for history_index in range(count):
        fill_vector(gram[history_index], 0.0)
    for index in range(len(dual.iterate)):
        weight = _get_residual_weight(program, work, dual, index)
        if not weight:
            continue
        block = index - len(work.base_gradient)
        if block < 0:
            block = program.atoms[program.kind_starts[QUADRATIC] + index].block
        sensitivity = dual.sensitivity[get_subproblem(block)]
        for history_index in range(count):
            residual = dual.residual_history[history_index, index]
            for i in range(len(scaled)):
                scaled[i] = weight * weight * sensitivity[i] * residual[i]
            for other in range(history_index + 1):
                gram[history_index, other] += dot(
                    scaled, dual.residual_history[other, index], len(scaled)
                )
