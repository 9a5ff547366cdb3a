"""The dual function: its minimiser for given dual variables, its gradient and its Hessian.

With d the distance from its centre, a quadratic of weight omega is modelled as
|G d|^2 + d' diag(D) d + the remainder's linearisation. The first term is the maximum over the
exposures e of 2 e' G d - e' e, which makes the whole separable by stock.
"""

from portexplain.arrays import FloatArray
from portexplain.engine.solvers.compilation import (
    compile_function,
    compile_inline,
    compile_reduction,
)
from portexplain.engine.solvers.dual_newton.chain import compute_coupled_sensitivity, solve_chains
from portexplain.engine.solvers.dual_newton.scalar import CALLER_ROW, solve_subproblem
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace, get_subproblem
from portexplain.engine.solvers.functions import evaluate_separable_atoms, get_atom_range
from portexplain.engine.solvers.linear_algebra import (
    add_rows,
    add_scaled,
    copy_vector,
    dot_rows,
    fill_vector,
    select_value,
)
from portexplain.engine.solvers.program import (
    ABS,
    LINEAR,
    OBJECTIVE,
    QUADRATIC,
    SQUARED,
    Program,
    Workspace,
)


@compile_function
def evaluate_dual(program: Program, work: Workspace, dual: DualWorkspace) -> bool:
    """Minimise the Lagrangian into the blocks, and set each variable's gradient."""
    _assemble_lagrangian(program, work, dual)
    if len(dual.subproblems) == 1:
        solve_subproblem(work, dual, 0, dual.slope[0], 0, work.x.shape[1])
    elif not solve_chains(work, dual):
        return False
    _compute_gradient(program, work, dual)
    return True


@compile_inline
def get_atom_weight(program: Program, work: Workspace, dual: DualWorkspace, p: int) -> float:
    """The atom's weight in the Lagrangian."""
    return work.atoms[p].weight * dual.variables[program.atoms[p].function].value


@compile_function
def _assemble_lagrangian(program: Program, work: Workspace, dual: DualWorkspace) -> None:
    for subproblem in range(len(dual.subproblems)):
        slope = dual.slope[subproblem]
        constant = dual.constant_slope[subproblem]
        curvature = dual.curvature[subproblem]
        weight = dual.subproblems[subproblem].proximal_weight
        center = dual.iterate[len(work.base_gradient) + subproblem + 1]
        for i in range(len(slope)):
            slope[i], curvature[i] = constant[i] - weight * center[i], weight
    for group in range(dual.state.group_count):
        copy_vector(dual.constant_radius[group], dual.radius[group])
    for p in get_atom_range(program, LINEAR, ABS):
        atom, weight = program.atoms[p], get_atom_weight(program, work, dual, p)
        if weight != 0.0 and program.functions[atom.function].kind != OBJECTIVE:
            is_linear = atom.kind == LINEAR
            target = (
                dual.slope[get_subproblem(atom.block)]
                if is_linear
                else dual.radius[dual.atom_index[p]]
            )
            add_scaled(target, weight, program.vectors[atom.coefficients])
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        weight = get_atom_weight(program, work, dual, p)
        if weight != 0.0:
            _add_quadratic(program, work, dual, p, weight)


@compile_function
def _add_quadratic(
    program: Program, work: Workspace, dual: DualWorkspace, p: int, weight: float
) -> None:
    atom = program.atoms[p]
    subproblem, diagonal = get_subproblem(atom.block), program.vectors[atom.coefficients]
    add_scaled(dual.curvature[subproblem], 2.0 * weight, diagonal)
    # At u = 0 the block is the origin for the first position, and otherwise zero.
    scale = 1.0 * (atom.block == 1)
    _add_model_gradient(
        program, work, dual, p, weight, scale, dual.origin[subproblem], dual.slope[subproblem]
    )


@compile_function
def _add_model_gradient(
    program: Program,
    work: Workspace,
    dual: DualWorkspace,
    p: int,
    weight: float,
    scale: float,
    point: FloatArray,
    target: FloatArray,
) -> None:
    """Add `weight` times the model's gradient at scale * point, for the current exposures."""
    atom, q, first = program.atoms[p], p - program.kind_starts[QUADRATIC], dual.atom_index[p]
    diagonal = program.vectors[atom.coefficients]
    center = work.center[q]
    remainder = dual.iterate[q]
    for i in range(len(target)):
        target[i] += weight * (2.0 * diagonal[i] * (scale * point[i] - center[i]) + remainder[i])
    for f in range(atom.factor_count):
        dual.row_weights[f] = 2.0 * weight * dual.variables[first + f].value
    add_rows(target, dual.jacobian, dual.indices[first:], dual.row_weights, atom.factor_count)


@compile_function
def compute_exposures(program: Program, work: Workspace, dual: DualWorkspace, p: int) -> None:
    """Set work.operand to d, the block's distance from the centre, and dual.row_weights to G d."""
    atom, distance = program.atoms[p], work.operand
    block, center = work.x[atom.block], work.center[p - program.kind_starts[QUADRATIC]]
    for i in range(len(block)):
        distance[i] = block[i] - center[i]
    indices = dual.indices[dual.atom_index[p] :]
    dot_rows(distance, dual.jacobian, indices, dual.row_weights, atom.factor_count)


@compile_function
def _compute_gradient(program: Program, work: Workspace, dual: DualWorkspace) -> None:
    evaluate_separable_atoms(program, work, True)
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        if not work.atoms[p].is_enabled:
            continue
        atom, scale = program.atoms[p], 2.0 * get_atom_weight(program, work, dual, p)
        compute_exposures(program, work, dual, p)
        value = 0.0
        for f in range(atom.factor_count):
            exposure, actual = dual.variables[dual.atom_index[p] + f], dual.row_weights[f]
            if scale == 0.0:
                exposure.value = actual
            exposure.gradient, exposure.scale = actual - exposure.value, scale
            value += exposure.value * (2.0 * actual - exposure.value)
        if atom.needs_value:
            value += _evaluate_separable_model(program, work, dual, p)
            work.functions[atom.function].evaluated_value += work.atoms[p].weight * value
    for r in range(len(work.functions)):
        function, multiplier = work.functions[r], dual.variables[r]
        if multiplier.lower < multiplier.upper:
            is_squared = program.functions[r].kind == SQUARED
            conjugate = multiplier.value / function.rho if is_squared else 0.0
            multiplier.gradient = function.evaluated_value - conjugate


@compile_reduction
def _evaluate_separable_model(
    program: Program, work: Workspace, dual: DualWorkspace, p: int
) -> float:
    """The diagonal term and the linearised remainder, at the distance in work.operand."""
    atom, q = program.atoms[p], p - program.kind_starts[QUADRATIC]
    diagonal = program.vectors[atom.coefficients]
    distance = work.operand
    remainder = dual.iterate[q]
    point = dual.iterate[len(work.base_gradient) + atom.block]
    center = work.center[q]
    base = work.center_gradient[q]
    total = 0.0
    for i in range(len(distance)):
        total += (diagonal[i] * distance[i] + remainder[i]) * distance[i]
        total -= 0.5 * (point[i] - center[i]) * (remainder[i] - base[i])
    return total


@compile_function
def compute_hessian(program: Program, work: Workspace, dual: DualWorkspace) -> None:
    """Set the lower triangle of dual.hessian to J S J' among the free variables."""
    _compute_function_jacobians(program, work, dual)
    has_links = len(dual.subproblems) > 1
    if has_links:
        compute_coupled_sensitivity(work, dual)
    scaled = dual.scratch[CALLER_ROW]
    for a in range(dual.state.free_count):
        jacobian, subproblem = dual.jacobian[dual.free[a]], dual.variables[dual.free[a]].subproblem
        start = 0
        while start <= a:
            other, stop = dual.variables[dual.free[start]].subproblem, start + 1
            while stop <= a and dual.variables[dual.free[stop]].subproblem == other:
                stop += 1
            sensitivity = (
                dual.coupled_sensitivity[subproblem, other] if has_links else dual.sensitivity[0]
            )
            for i in range(len(scaled)):
                scaled[i] = jacobian[i] * sensitivity[i]
            dot_rows(
                scaled, dual.jacobian, dual.free[start:], dual.hessian[a, start:], stop - start
            )
            start = stop


@compile_function
def _compute_function_jacobians(program: Program, work: Workspace, dual: DualWorkspace) -> None:
    for r in range(len(work.functions)):
        if dual.variables[r].is_free:
            fill_vector(dual.jacobian[r], 0.0)
    for p in get_atom_range(program, LINEAR, QUADRATIC):
        atom, weight = program.atoms[p], work.atoms[p].weight
        if not dual.variables[atom.function].is_free:
            continue
        jacobian, block = dual.jacobian[atom.function], work.x[atom.block]
        coefficients = program.vectors[atom.coefficients]
        if atom.kind == LINEAR:
            add_scaled(jacobian, weight, coefficients)
        elif atom.kind == QUADRATIC:
            _add_model_gradient(program, work, dual, p, weight, 1.0, block, jacobian)
        else:
            location = program.vectors[atom.location]
            breakpoint_scale = work.atoms[p].breakpoint_scale
            for i in range(len(block)):
                is_above = block[i] >= location[i] * breakpoint_scale
                jacobian[i] += select_value(is_above, weight, -weight) * coefficients[i]
