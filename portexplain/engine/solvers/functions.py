"""Evaluates the atoms and functions of a program at the plan `work.x`."""

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.solvers.compilation import compile_function, compile_inline
from portexplain.engine.solvers.linear_algebra import (
    add_rows,
    add_scaled,
    compute_power,
    copy_vector,
    dot,
    fill_vector,
    sum_powers,
    sum_weighted_distances,
)
from portexplain.engine.solvers.program import (
    ABS,
    CONSTANT,
    HARD,
    LINEAR,
    POWER,
    QUADRATIC,
    Program,
    Record,
    Workspace,
)


@compile_inline
def get_atom_range(program: Program, first: int, last: int) -> range:
    """Return the indices of the atoms whose kind lies from `first` to `last`."""
    return range(program.kind_starts[first], program.kind_starts[last + 1])


@compile_function
def enable_variants(program: Program, work: Workspace, variants: BoolArray, value: float) -> None:
    """Enable a coalition's atoms and functions, and scale them to its portfolio.

    Args:
        variants: Shape (variant_count,): which are enabled.
        value: The portfolio's value, as a multiple of its starting value.
    """
    for p in range(len(program.atoms)):
        atom, state = program.atoms[p], work.atoms[p]
        state.is_enabled = variants[atom.variant]
        state.weight = atom.weight * compute_power(value, atom.value_exponent)
        state.breakpoint_scale = compute_power(value, atom.location_value_exponent)
    for r in range(len(program.functions)):
        work.functions[r].is_enabled = work.functions[r].is_present = variants[
            program.functions[r].variant
        ]
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        center = work.center[p - program.kind_starts[QUADRATIC]]
        location = program.vectors[program.atoms[p].location]
        breakpoint_scale = work.atoms[p].breakpoint_scale
        for i in range(len(center)):
            center[i] = location[i] * breakpoint_scale


@compile_function
def set_objective_enabled(program: Program, work: Workspace, is_enabled: bool) -> None:
    """Disable the coalition's costs and soft constraints, or enable them again."""
    for r in range(len(work.functions)):
        work.functions[r].is_enabled = work.functions[r].is_present and (
            is_enabled or program.functions[r].kind == HARD
        )
    for p in get_atom_range(program, CONSTANT, QUADRATIC):
        work.atoms[p].is_enabled = work.functions[program.atoms[p].function].is_enabled


@compile_inline
def get_breakpoint(program: Program, work: Workspace, p: int, stock: int) -> float:
    return program.vectors[program.atoms[p].location, stock] * work.atoms[p].breakpoint_scale


@compile_function
def evaluate_functions(program: Program, work: Workspace, is_enabled: bool) -> None:
    """Set `evaluated_value` and the quadratics' gradients, where `is_enabled` matches."""
    evaluate_separable_atoms(program, work, is_enabled)
    for p in get_atom_range(program, QUADRATIC, QUADRATIC):
        if work.atoms[p].is_enabled == is_enabled:
            amount = work.atoms[p].weight * _evaluate_quadratic(program, work, p)
            work.functions[program.atoms[p].function].evaluated_value += amount


@compile_function
def evaluate_separable_atoms(program: Program, work: Workspace, is_enabled: bool) -> None:
    """Do as `evaluate_functions`, without the quadratics."""
    for r in range(len(work.functions)):
        if work.functions[r].is_enabled == is_enabled:
            work.functions[r].evaluated_value = work.functions[r].offset
    for p in get_atom_range(program, CONSTANT, POWER):
        atom, state = program.atoms[p], work.atoms[p]
        if state.is_enabled == is_enabled and atom.needs_value:
            block = work.x[atom.block]
            value = evaluate_separable_atom(atom, program.vectors, block, state.breakpoint_scale)
            work.functions[atom.function].evaluated_value += state.weight * value


@compile_inline
def evaluate_separable_atom(
    atom: Record, vectors: FloatArray, block: FloatArray, breakpoint_scale: float
) -> float:
    """Return the value of any atom but a quadratic, without its weight."""
    coefficients, location = vectors[atom.coefficients], vectors[atom.location]
    if atom.kind == CONSTANT:
        return 1.0
    if atom.kind == LINEAR:
        return dot(coefficients, block, len(block))
    if atom.kind == ABS:
        return sum_weighted_distances(coefficients, block, location, breakpoint_scale)
    return sum_powers(coefficients, block, location, breakpoint_scale, atom.exponent)


@compile_function
def _evaluate_quadratic(program: Program, work: Workspace, p: int) -> float:
    """Store the gradient of atom `p`, and return its value less that at its centre."""
    q = p - program.kind_starts[QUADRATIC]
    block = work.x[program.atoms[p].block]
    operand = work.operand
    base_gradient = work.base_gradient[q]
    center = work.center[q]
    center_gradient = work.center_gradient[q]
    copy_vector(center_gradient, base_gradient)
    fill_vector(work.gradient_delta[q], 0.0)
    for i in range(len(block)):
        operand[i] = 2.0 * (block[i] - center[i])
    add_quadratic_product(program, work, p, base_gradient)
    if not program.atoms[p].needs_value:
        return 0.0
    return 0.25 * (
        dot(operand, base_gradient, len(block)) + dot(operand, center_gradient, len(block))
    )


@compile_function
def add_quadratic_product(program: Program, work: Workspace, p: int, target: FloatArray) -> None:
    """Add Q @ work.operand to `target`. A dense Q costs only for the non-zero entries."""
    atom, operand = program.atoms[p], work.operand
    if atom.matrix < 0:
        add_factored_product(program, p, 1.0, operand, target)
        return
    count = 0
    for i in range(len(operand)):
        # Written either way and kept by counting, since a branch here would be mispredicted.
        work.row_indices[count], work.row_weights[count] = i, operand[i]
        count += operand[i] != 0.0
    add_rows(target, program.matrices[atom.matrix], work.row_indices, work.row_weights, count)


@compile_function
def add_factored_product(
    program: Program, p: int, weight: float, operand: FloatArray, target: FloatArray
) -> None:
    """Add weight * (factors' factors + diagonal) @ operand to `target`."""
    atom = program.atoms[p]
    diagonal = program.vectors[atom.coefficients]
    for i in range(len(target)):
        target[i] += weight * diagonal[i] * operand[i]
    for f in range(atom.first_factor, atom.first_factor + atom.factor_count):
        loadings = program.vectors[f]
        add_scaled(target, weight * dot(loadings, operand, len(operand)), loadings)
