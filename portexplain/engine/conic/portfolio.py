"""One period's canonical terms as a cone program over the tradable stocks.

An array named `blocks` has shape (2 * horizon, stock_count): the trades and then the post-trade
weights of each planning step.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.canonical.forms import (
    Atom,
    AtomKind,
    Composition,
    CouplingConstraint,
    OuterFunction,
    ScalarExpression,
)
from portexplain.engine.conic.builder import Affine, ConeProgramBuilder, QuadraticTerm
from portexplain.engine.conic.lexicographic import OBJECTIVE_SCALE, Formulation, solve_lexicographic
from portexplain.engine.conic.program import ConeProgram
from portexplain.engine.conic.solver import solve_program
from portexplain.engine.tolerances import (
    CONIC_WEIGHT_TOLERANCE,
    EIGENVALUE_TOLERANCE,
    FIXED_VARIABLE_TOLERANCE,
    UNRELAXED_VIOLATION_TOLERANCE,
    VIOLATION_TOLERANCE,
)

_TYPICAL_TRADE = 0.01


@dataclass(frozen=True)
class PortfolioProblem:
    """One coalition's optimization problem in one period.

    Attributes:
        costs: The cost to minimize at each planning step.
        objective_scale: The order of magnitude of the costs' gradient.
        constraints: Each coupling constraint with the index of its step.
        lower: The lower bounds, in the shape of `blocks`.
        upper: The upper bounds, likewise.
        start: Blocks within those bounds. Stocks that are not tradable keep these values.
        is_tradable: Shape (stock_count,).
    """

    costs: list[ScalarExpression]
    objective_scale: float
    constraints: list[tuple[int, CouplingConstraint]]
    lower: FloatArray
    upper: FloatArray
    start: FloatArray
    is_tradable: BoolArray

    @property
    def current_weights(self) -> FloatArray:
        return self.start[1] - self.start[0]

    def is_violated(self, blocks: FloatArray, tolerance: float = VIOLATION_TOLERANCE) -> bool:
        """Test the coupling constraints. `tolerance` is in units of weight."""
        for step, constraint in self.constraints:
            value = constraint.expression.evaluate(blocks[2 * step :])
            violation = abs(value) if constraint.is_equality else value
            if violation > tolerance * constraint.expression.compute_constraint_scale():
                return True
        return False


def solve_portfolio_problem(problem: PortfolioProblem) -> tuple[FloatArray, bool]:
    """Return the optimal blocks, and whether the coupling constraints were relaxed.

    Raises:
        ConicSolverError: If Clarabel fails; UnboundedProgramError if there is no optimum.
    """
    if not problem.is_tradable.any():
        return problem.start, problem.is_violated(problem.start)
    return solve_lexicographic(partial(_build_unrelaxed, problem), partial(_build_relaxed, problem))


def is_feasible(problem: PortfolioProblem) -> bool:
    """Test whether some blocks within the bounds satisfy all coupling constraints."""
    if not (problem.constraints and problem.is_tradable.any()):
        return not problem.is_violated(problem.start)
    model = _ConicModel(problem)
    program = model.builder.build_program(model.add_total_violation()).normalize_rows()
    return not problem.is_violated(model.extract_blocks(solve_program(program).x))


def _build_unrelaxed(problem: PortfolioProblem) -> Formulation[FloatArray]:
    model = _ConicModel(problem)
    model.add_constraints()
    return Formulation(
        model.builder.build_program(*model.add_objective()).normalize_rows(),
        model.build_tie_breaker(),
        model.extract_plan,
        lambda x: problem.is_violated(model.extract_plan(x), UNRELAXED_VIOLATION_TOLERANCE),
    )


def _build_relaxed(problem: PortfolioProblem) -> tuple[Formulation[FloatArray], ConeProgram]:
    model = _ConicModel(problem)
    violation = model.add_total_violation()
    formulation = Formulation(
        model.builder.build_program(*model.add_objective()),
        model.build_tie_breaker(),
        model.extract_plan,
        lambda x: problem.is_violated(model.extract_blocks(x)),
    )
    return formulation, model.builder.build_program(violation).normalize_rows()


class _ConicModel:
    """Translates canonical expressions to their epigraphs, which are tight at an optimum."""

    def __init__(self, problem: PortfolioProblem) -> None:
        self._problem, self.builder = problem, ConeProgramBuilder()
        tradable = problem.is_tradable
        self._blocks: list[Affine] = []
        previous = Affine.from_constant(problem.current_weights[tradable])
        for _ in problem.costs:
            positions = self.builder.add_variables(int(tradable.sum()))
            self._blocks += [positions - previous, positions]
            previous = positions
        for block, lower, upper in zip(self._blocks, problem.lower, problem.upper, strict=True):
            self._add_bounds(block, lower[tradable], upper[tradable])
        # The epigraphs of |block - location|, by block index and location.
        self._absolute_values: dict[tuple[int, bytes], Affine] = {}

    def extract_blocks(self, x: FloatArray) -> FloatArray:
        problem = self._problem
        blocks = problem.start.copy()
        blocks[:, problem.is_tradable] = [block.evaluate(x) for block in self._blocks]
        return np.clip(blocks, problem.lower, problem.upper)

    def extract_plan(self, x: FloatArray) -> FloatArray:
        """Return the blocks, without interior-point residue in the first step's weights."""
        blocks = self.extract_blocks(x)
        is_zero_trade, is_zero_weight = np.abs(blocks[:2]) < CONIC_WEIGHT_TOLERANCE
        weights = np.where(is_zero_weight, 0.0, blocks[1])
        blocks[1] = np.where(is_zero_trade, self._problem.current_weights, weights)
        return blocks

    def add_constraints(self) -> None:
        for step, constraint in self._problem.constraints:
            scale = constraint.expression.compute_constraint_scale()
            slack = self._add_expression(constraint.expression, step) * (-1 / scale)
            if constraint.is_equality:
                self.builder.require_zero(slack)
            else:
                self.builder.require_nonnegative(slack)

    def add_total_violation(self) -> Affine:
        """Return the l1 norm of the coupling constraints' violations, times OBJECTIVE_SCALE."""
        total = Affine.from_constant(0.0)
        for step, constraint in self._problem.constraints:
            function = OuterFunction.ABS if constraint.is_equality else OuterFunction.HINGE
            total += self._add_expression(constraint.expression.compose(function), step)
        return total * OBJECTIVE_SCALE

    def add_objective(self) -> tuple[Affine, list[QuadraticTerm]]:
        """Return the normalized cost. Its top-level quadratic atoms need no cone."""
        factor = 1 / self._problem.objective_scale
        linear, quadratics = Affine.from_constant(0.0), []
        for step, cost in enumerate(self._problem.costs):
            others = tuple(atom for atom in cost.atoms if atom.kind is not AtomKind.QUADRATIC)
            linear += self._add_expression(ScalarExpression(others, cost.compositions), step)
            for atom in cost.atoms:
                if atom.kind is AtomKind.QUADRATIC:
                    block_index = 2 * step + atom.variable
                    deviation, matrix, gradient, _ = self._reduce_quadratic(atom, block_index)
                    linear += deviation.apply_matrix(gradient * atom.weight)
                    quadratics.append((deviation, matrix * (atom.weight * factor)))
        return linear * factor, quadratics

    def build_tie_breaker(self) -> ConeProgram | None:
        if all(map(_is_strictly_convex, self._problem.costs)):
            return None
        squares = [(trades, OBJECTIVE_SCALE * np.eye(len(trades))) for trades in self._blocks[::2]]
        return self.builder.build_program(Affine.from_constant(0.0), squares)

    def _add_bounds(self, block: Affine, lower: FloatArray, upper: FloatArray) -> None:
        is_fixed = upper - lower < FIXED_VARIABLE_TOLERANCE
        has_lower, has_upper = np.isfinite(lower) & ~is_fixed, np.isfinite(upper) & ~is_fixed
        self.builder.require_zero(block[is_fixed] - lower[is_fixed])
        self.builder.require_nonnegative(block[has_lower] - lower[has_lower])
        self.builder.require_nonnegative(block[has_upper] * -1.0 + upper[has_upper])

    def _add_expression(self, expression: ScalarExpression, step: int) -> Affine:
        total = Affine.from_constant(0.0)
        for atom in expression.atoms:
            total += self._add_atom(atom, 2 * step + atom.variable) * atom.weight
        for composition in expression.compositions:
            total += self._add_composition(composition, step) * composition.weight
        return total

    def _add_atom(self, atom: Atom, block_index: int) -> Affine:
        if atom.kind is AtomKind.CONSTANT:
            return Affine.from_constant(1.0)
        if atom.kind is AtomKind.QUADRATIC:
            return self._add_quadratic(atom, block_index)
        tradable, start = self._problem.is_tradable, self._problem.start[block_index]
        if atom.kind is AtomKind.LINEAR:
            entries, fixed_entries = self._blocks[block_index], start
        else:
            entries = self._add_absolute_power(atom, block_index)
            fixed_entries = np.abs(start - atom.location) ** atom.exponent
        offset = atom.coefficients[~tradable] @ fixed_entries[~tradable]
        return entries.apply_matrix(atom.coefficients[tradable]) + offset

    def _add_absolute_power(self, atom: Atom, block_index: int) -> Affine:
        """Return the epigraph of |block - location| ** exponent, elementwise."""
        tradable = self._problem.is_tradable
        location = atom.location[tradable]
        deviation = self._blocks[block_index] - location
        if atom.kind is AtomKind.POWER:
            return self.builder.add_power_epigraph(deviation, atom.exponent, _TYPICAL_TRADE)
        if np.all(self._problem.lower[block_index, tradable] >= location):
            return deviation
        key = (block_index, location.tobytes())
        if key not in self._absolute_values:
            self._absolute_values[key] = self.builder.add_max_epigraph(deviation, deviation * -1.0)
        return self._absolute_values[key]

    def _reduce_quadratic(
        self, atom: Atom, block_index: int
    ) -> tuple[Affine, FloatArray, FloatArray, float]:
        """Return (d, M, g, c), for which the atom is d'Md + g'd + c in the tradable stocks."""
        tradable = self._problem.is_tradable
        fixed = np.where(tradable, 0.0, self._problem.start[block_index] - atom.location)
        product = atom.quadratic @ fixed
        deviation = self._blocks[block_index] - atom.location[tradable]
        matrix = atom.quadratic.get_submatrix(tradable)
        return deviation, matrix, 2 * product[tradable], float(product @ fixed)

    def _add_quadratic(self, atom: Atom, block_index: int) -> Affine:
        deviation, matrix, gradient, offset = self._reduce_quadratic(atom, block_index)
        if not matrix.any():
            return Affine.from_constant(offset)
        root = _compute_square_root(matrix, atom.is_strictly_convex)
        scale = 0.1 * float(matrix.diagonal().mean())
        squares = self.builder.add_squares_epigraph(deviation.apply_matrix(root), scale)
        return squares + deviation.apply_matrix(gradient) + offset

    def _add_composition(self, composition: Composition, step: int) -> Affine:
        arguments, function = composition.arguments, composition.function
        scale = max(argument.compute_constraint_scale() for argument in arguments)
        operands = [self._add_expression(argument, step) * (1 / scale) for argument in arguments]
        if function is OuterFunction.SQUARE:
            return self.builder.add_squares_epigraph(operands[0], 1.0) * scale**2
        if function is OuterFunction.HINGE:
            operands.append(Affine.from_constant(0.0))
        elif function is OuterFunction.ABS:
            operands.append(operands[0] * -1.0)
        return self.builder.add_max_epigraph(*operands) * scale


def _compute_square_root(matrix: FloatArray, is_definite: bool) -> FloatArray:
    """Return R with R'R = matrix. If `is_definite` it is triangular, and so half as dense."""
    if is_definite:
        return np.asarray(np.linalg.cholesky(matrix).T, dtype=float)
    values, vectors = np.linalg.eigh(matrix)
    is_nonzero = values > EIGENVALUE_TOLERANCE * values[-1]
    return (vectors[:, is_nonzero] * np.sqrt(values[is_nonzero])).T


def _is_strictly_convex(expression: ScalarExpression) -> bool:
    return any(atom.is_strictly_convex and atom.weight for atom in expression.atoms) or any(
        composition.function is OuterFunction.MAX
        and composition.weight
        and all(map(_is_strictly_convex, composition.arguments))
        for composition in expression.compositions
    )
