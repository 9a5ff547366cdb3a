"""Packs one period's canonical terms into the arrays of a Program."""

from collections.abc import Sequence

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.canonical.forms import (
    Atom,
    AtomKind,
    CanonicalTerm,
    OuterFunction,
    ScalarExpression,
)
from portexplain.engine.solvers.program import (
    ATOM,
    FUNCTION,
    HARD,
    OBJECTIVE,
    SOFT,
    SQUARED,
    Program,
    allocate_aligned,
)

_COMPOSITION_KINDS = {
    OuterFunction.HINGE: (SOFT, 0.0),
    OuterFunction.ABS: (SOFT, -1.0),
    OuterFunction.SQUARE: (SQUARED, 0.0),
}


def is_supported_term(term: CanonicalTerm) -> bool:
    """Return whether the compiled solvers take the term; otherwise it needs the conic solver."""
    return all(
        composition.function in _COMPOSITION_KINDS
        and _is_supported_function(
            composition.arguments[0], composition.function is OuterFunction.HINGE
        )
        for composition in term.cost.compositions
    ) and all(
        _is_supported_function(constraint.expression, allows_quadratic=True)
        for constraint in term.constraints
    )


def _is_supported_function(expression: ScalarExpression, allows_quadratic: bool) -> bool:
    kinds = {atom.kind for atom in expression.atoms}
    return not (
        expression.compositions
        or AtomKind.POWER in kinds
        or (AtomKind.QUADRATIC in kinds and not allows_quadratic)
    )


def pack_program(
    variants: Sequence[Sequence[CanonicalTerm]],
    weights: Sequence[float],
    tradable: BoolArray,
    needs_cost_values: bool = False,
) -> Program:
    """Return the program of one period.

    Args:
        variants: Each term variant at each planned step. An unsupported one gives only its bounds.
        weights: Each variant's weight in the objective; 1 for a constraint.
        tradable: Shape (padded_stock_count,).
        needs_cost_values: Whether the costs' values are read, as the simulator's are.
    """
    builder = _ProgramBuilder(len(tradable), needs_cost_values)
    for variant, (steps, weight) in enumerate(zip(variants, weights, strict=True)):
        builder.add_bounds(variant, steps)
        if weight and all(map(is_supported_term, steps)):
            builder.add_functions(variant, steps, weight)
    return builder.build_program(tradable)


class _ProgramBuilder:
    def __init__(self, stocks: int, needs_cost_values: bool) -> None:
        self._needs_cost_values = needs_cost_values
        self.atoms: list[tuple[float, ...]] = []
        self.functions: list[tuple[float, ...]] = []
        self.vectors = [np.zeros(stocks)]
        self.matrices: list[FloatArray] = []
        # By identity, since the planned steps mostly share their arrays.
        self._indices: dict[int, int] = {}

    def add_bounds(self, variant: int, steps: Sequence[CanonicalTerm]) -> None:
        for step, term in enumerate(steps):
            for bound in term.bounds:
                self._add_atom(variant, 0, step, bound)

    def add_functions(self, variant: int, steps: Sequence[CanonicalTerm], weight: float) -> None:
        self._add_cost(variant, steps, weight)
        for step, term in enumerate(steps):
            for composition in term.cost.compositions:
                (kind, dual_lower) = _COMPOSITION_KINDS[composition.function]
                dual_upper = weight * composition.weight
                if dual_upper:
                    self._add_function(
                        variant,
                        step,
                        composition.arguments[0],
                        kind,
                        dual_lower * dual_upper,
                        dual_upper,
                    )
            for constraint in term.constraints:
                self._add_function(
                    variant, step, constraint.expression, HARD, -float(constraint.is_equality), 1.0
                )

    def build_program(self, tradable: BoolArray) -> Program:
        atoms = np.array(sorted(self.atoms), dtype=ATOM)
        width = len(tradable)
        matrices = self.matrices
        # A lone covariance, the usual case, is not copied.
        stacked = np.ascontiguousarray(matrices[0] if len(matrices) == 1 else matrices, dtype=float)
        return Program(
            atoms=atoms,
            kind_starts=np.searchsorted(atoms["kind"], np.arange(len(AtomKind) + 1)),
            functions=np.array(self.functions, dtype=FUNCTION),
            vectors=np.stack(self.vectors, out=allocate_aligned(len(self.vectors), width)),
            matrices=stacked.reshape(len(matrices), width, width),
            tradable=tradable,
        )

    def _add_cost(self, variant: int, steps: Sequence[CanonicalTerm], weight: float) -> None:
        first_cost = next((term.cost for term in steps if term.cost.atoms), None)
        if first_cost is None:
            return
        size = first_cost.estimate_gradient_magnitude()
        objective_scale = (first_cost * weight).compute_objective_scale()
        self.functions.append(
            (OBJECTIVE, variant, weight, weight, size or 1e-30, objective_scale, False)
        )
        for step, term in enumerate(steps):
            for atom in term.cost.atoms:
                self._add_atom(
                    variant, len(self.functions) - 1, step, atom, self._needs_cost_values
                )

    def _add_function(
        self,
        variant: int,
        step: int,
        expression: ScalarExpression,
        kind: int,
        dual_lower: float,
        dual_upper: float,
    ) -> None:
        is_quadratic = any(atom.kind is AtomKind.QUADRATIC for atom in expression.atoms)
        size = expression.compute_constraint_scale()
        objective_scale = dual_upper * size**2 if kind == SQUARED else 0.0
        self.functions.append(
            (kind, variant, dual_lower, dual_upper, size, objective_scale, is_quadratic)
        )
        for atom in expression.atoms:
            self._add_atom(variant, len(self.functions) - 1, step, atom)

    def _add_atom(
        self, variant: int, function: int, step: int, atom: Atom, needs_value: bool = True
    ) -> None:
        position = (atom.kind, variant, function, 2 * step + atom.variable)
        form = atom.quadratic
        coefficients = form.diagonal if atom.kind is AtomKind.QUADRATIC else atom.coefficients
        arrays = (self._add_vector(coefficients), self._add_vector(atom.location))
        numbers = (
            atom.weight,
            atom.exponent,
            atom.value_exponent,
            atom.location_value_exponent,
            atom.is_strictly_convex,
        )
        matrix = (
            -1
            if form.matrix is None
            else self._append_once(form.matrix, self.matrices, [form.matrix])
        )
        factors = (
            self._append_once(form.factors, self.vectors, list(form.factors)),
            len(form.factors),
        )
        loading_bound = np.linalg.norm(form.factors, axis=0).max() if len(form.factors) else 0.0
        self.atoms.append(
            (*position, *arrays, *numbers, matrix, *factors, loading_bound, needs_value)
        )

    def _add_vector(self, vector: FloatArray) -> int:
        return self._append_once(vector, self.vectors, [vector]) if np.count_nonzero(vector) else 0

    def _append_once(
        self, array: FloatArray, table: list[FloatArray], entries: list[FloatArray]
    ) -> int:
        """Append `entries` to `table` once for each `array`, and return the first one's index."""
        # Terms loaded from scratch disk hold different views of a matrix that they share.
        key = array.ctypes.data if table is self.matrices else id(array)
        if key not in self._indices:
            self._indices[key] = len(table)
            table += entries
        return self._indices[key]
