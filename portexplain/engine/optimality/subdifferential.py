"""The subdifferential of a period's Lagrangian at a plan, by term and by multiplier.

Gradients are those of the objective that is maximized, so a positive one raises a weight. Arrays
named `blocks` have shape (2 * horizon, stocks): the trades and then the positions of each step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.canonical.forms import (
    TYPICAL_RETURN,
    Atom,
    AtomKind,
    CanonicalTerm,
    Composition,
    CouplingConstraint,
    OuterFunction,
    ScalarExpression,
)

# The fields of an interval of gradients: its center, the radius that breakpoints add, and the
# radius that the plan's error adds where a power's gradient is steep.
CENTER, RADIUS, ERROR = range(3)
LOWER, UPPER = range(2)


@dataclass(frozen=True)
class SolvedPeriod:
    """One portfolio's problem in one period, and its optimal plan.

    Attributes:
        terms: By index, each enabled term's weight and its form at each step.
        value: The portfolio's value, as a multiple of the initial value.
        is_free: The stocks that may trade, of shape (stocks,).
        is_relaxed: Whether the plan violates coupling constraints, and so has no multipliers.
    """

    terms: dict[int, tuple[float, Sequence[CanonicalTerm]]]
    value: float
    is_free: BoolArray
    blocks: FloatArray
    is_relaxed: bool

    def evaluate_objective(self) -> float:
        return -sum(
            weight * form.cost.scale_to_value(self.value).evaluate(self.blocks[2 * step :])
            for weight, steps in self.terms.values()
            for step, form in enumerate(steps)
        )

    def compute_objective_scale(self) -> float:
        """Return the order of magnitude of the objective's gradient."""
        costs = (
            cost * weight
            for weight, steps in self.terms.values()
            if (cost := steps[0].cost).atoms or cost.compositions
        )
        return sum(cost.compute_objective_scale() for cost in costs) or TYPICAL_RETURN


class DualVariable(NamedTuple):
    """The multiplier of a coupling constraint, or a subgradient of a composition's function."""

    term: int
    is_signed: bool
    is_multiplier: bool


class _Factor(NamedTuple):
    """`coefficient` times the dual variable at index `column`."""

    column: int
    coefficient: float

    def multiply_by(self, factor: float) -> _Factor:
        return _Factor(self.column, self.coefficient * factor)


class Subdifferential:
    """The gradient as intervals that are linear in the dual variables, of which the first is 1.

    Attributes:
        intervals: By term and dual variable, shape (3, blocks, stocks): CENTER, RADIUS and ERROR.
        active_bounds: By term, shape (2, blocks, stocks): its active LOWER and UPPER bounds.
        side_conditions: Coefficients by dual variable, of sums that must not be negative.
    """

    def __init__(self, period: SolvedPeriod, tolerance: float, power_tolerance: float) -> None:
        """
        Args:
            tolerance: An entry this close to a breakpoint or a bound has reached it.
            power_tolerance: The error allowed for in the argument of a power.
        """
        self._period, self._tolerance, self._power_tolerance = period, tolerance, power_tolerance
        self.variables = [DualVariable(-1, is_signed=False, is_multiplier=False)]
        self.intervals: dict[tuple[int, int], FloatArray] = {}
        self.active_bounds: dict[int, BoolArray] = {}
        self.side_conditions: list[dict[int, float]] = []
        for term, (weight, steps) in period.terms.items():
            for step, form in enumerate(steps):
                self._term, self._step, self._blocks = term, step, period.blocks[2 * step :]
                self._add_expression(form.cost.scale_to_value(period.value), _Factor(0, weight))
                for constraint in form.constraints:
                    self._add_constraint(constraint)
                for bound in form.bounds:
                    self._add_bound(bound.scale_to_value(period.value))

    def iter_active_constraints(self) -> Iterator[int]:
        """Yield each term that is at a limit in some step, possibly more than once."""
        yield from self.active_bounds
        yield from (variable.term for variable in self.variables if variable.is_multiplier)

    def _add_variable(self, is_signed: bool = False, is_multiplier: bool = False) -> _Factor:
        self.variables.append(DualVariable(self._term, is_signed, is_multiplier))
        return _Factor(len(self.variables) - 1, 1.0)

    def _add_bound(self, bound: Atom) -> None:
        """A position bound that trade limits put out of reach is violated, and counts as active."""
        is_active = bound.compute_violation(self._blocks) > -self._tolerance
        if (is_active := is_active & self._period.is_free).any():
            shape = 2, *self._period.blocks.shape
            masks = self.active_bounds.setdefault(self._term, np.zeros(shape, dtype=bool))
            side = UPPER if bound.kind is AtomKind.UPPER_BOUND else LOWER
            masks[side, 2 * self._step + bound.variable] |= is_active

    def _add_constraint(self, constraint: CouplingConstraint) -> None:
        expression = constraint.expression.scale_to_value(self._period.value)
        slack = -expression.evaluate(self._blocks)
        if constraint.is_equality or slack < self._compute_tolerance(expression):
            multiplier = self._add_variable(constraint.is_equality, is_multiplier=True)
            self._add_expression(expression, multiplier)

    def _compute_tolerance(self, expression: ScalarExpression) -> float:
        return self._tolerance * expression.compute_constraint_scale()

    def _add_expression(self, expression: ScalarExpression, factor: _Factor) -> None:
        if not factor.coefficient:
            return
        for atom in expression.atoms:
            if atom.kind is not AtomKind.CONSTANT:
                self._add_atom(atom, factor.multiply_by(atom.weight))
        for composition in expression.compositions:
            self._add_composition(composition, factor.multiply_by(composition.weight))

    def _add_atom(self, atom: Atom, factor: _Factor) -> None:
        key, block = (self._term, factor.column), 2 * self._step + atom.variable
        if key not in self.intervals:
            self.intervals[key] = np.zeros((3, *self._period.blocks.shape))
        center, radius, error = self.intervals[key][:, block]
        if atom.kind is AtomKind.LINEAR:
            center -= factor.coefficient * atom.coefficients
            return
        deviation = self._blocks[atom.variable] - atom.location
        if atom.kind is AtomKind.QUADRATIC:
            center -= 2 * factor.coefficient * (atom.quadratic @ deviation)
            return
        coefficients = factor.coefficient * atom.coefficients
        if atom.kind is AtomKind.ABS:
            is_at_breakpoint = np.abs(deviation) < self._tolerance
            center -= coefficients * np.sign(deviation) * ~is_at_breakpoint
            radius += coefficients * is_at_breakpoint
            return
        ends = deviation + self._power_tolerance * np.array([[-1.0], [1.0]])
        low, high = atom.exponent * np.sign(ends) * np.abs(ends) ** (atom.exponent - 1)
        center -= coefficients * (low + high) / 2
        error += coefficients * (high - low) / 2

    def _add_composition(self, composition: Composition, factor: _Factor) -> None:
        """Apply the chain rule. A breakpoint of the outer function adds dual variables."""
        arguments, function = composition.arguments, composition.function
        values = [argument.evaluate(self._blocks) for argument in arguments]
        tolerance = max(map(self._compute_tolerance, arguments))
        argument, value = arguments[int(np.argmax(values))], max(values)
        if function is OuterFunction.SQUARE:
            self._add_expression(argument, factor.multiply_by(2 * value))
        elif function is OuterFunction.MAX:
            pairs = zip(arguments, values, strict=True)
            self._add_maximum([each for each, at in pairs if at >= value - tolerance], factor)
        elif abs(value) >= tolerance:
            negative_slope = -1.0 if function is OuterFunction.ABS else 0.0
            self._add_expression(argument, factor.multiply_by(1.0 if value > 0 else negative_slope))
        else:
            is_signed = function is OuterFunction.ABS and _is_affine(argument)
            slope = self._add_variable(is_signed)
            self._add_expression(argument, slope)
            self.side_conditions += [
                {factor.column: factor.coefficient, slope.column: sign}
                for sign in ((-1.0, 1.0) if is_signed else (-1.0,))
            ]

    def _add_maximum(self, largest: list[ScalarExpression], factor: _Factor) -> None:
        if len(largest) == 1:
            self._add_expression(largest[0], factor)
            return
        remainder = {factor.column: factor.coefficient}
        for argument in largest:
            part = self._add_variable()
            self._add_expression(argument, part)
            remainder[part.column] = -1.0
        self.side_conditions += [remainder, {key: -each for key, each in remainder.items()}]


def _is_affine(expression: ScalarExpression) -> bool:
    return not expression.compositions and all(
        atom.kind in (AtomKind.CONSTANT, AtomKind.LINEAR) for atom in expression.atoms
    )
