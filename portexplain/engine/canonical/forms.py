"""The canonical form: one term at one planning step, as coefficient arrays over all stocks.

A term is a sum of atoms, each a function of the trades or of the positions, and of compositions
of such sums with an outer function. An argument named `blocks` has shape (2 or more, stock_count):
the trades and then the post-trade weights, as fractions of the portfolio's value.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.canonical.quadratic_form import QuadraticForm


class CanonicalizationError(Exception):
    """A term has no canonical form, so the policy needs the reference engine."""


class VariableKind(IntEnum):
    """The variable of an atom. Cash is eliminated: weights sum to one and trades to zero."""

    TRADE = 0
    POSITION = 1


class AtomKind(IntEnum):
    """The function of an atom, in its variable u, its coefficients c and its location k."""

    CONSTANT = 0  # 1
    LINEAR = 1  # c . u
    ABS = 2  # c . |u - k|
    POWER = 3  # c . |u - k| ** exponent
    QUADRATIC = 4  # (u - k)' Q (u - k)
    LOWER_BOUND = 5  # u >= k
    UPPER_BOUND = 6  # u <= k


class OuterFunction(Enum):
    """The outer function of a composition."""

    HINGE = auto()
    ABS = auto()
    SQUARE = auto()
    MAX = auto()


EMPTY_ARRAY = np.zeros(0)
EMPTY_QUADRATIC = QuadraticForm(np.zeros((0, 0)), EMPTY_ARRAY)
TYPICAL_RETURN = 1e-3
# An atom's gradient at typical trades and weights, relative to its coefficients.
_TYPICAL_GRADIENT_FACTORS = {AtomKind.POWER: 1e-3, AtomKind.QUADRATIC: 0.2}
# Whole SIMD registers, so that no compiled loop ends in a scalar remainder.
_PADDING_MULTIPLE = 16


def pad_stock_axis(array: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """Return a copy whose last axis is extended with `fill` to the width of canonical arrays."""
    stock_count = array.shape[-1]
    width = stock_count + -stock_count % _PADDING_MULTIPLE
    result = np.full((*array.shape[:-1], width), fill, dtype=array.dtype)
    result[..., :stock_count] = array
    return result


@dataclass(frozen=True, slots=True, eq=False)
class Atom:
    """`weight` times the function that `kind` names.

    At v times the initial portfolio value, the weight is multiplied by v ** value_exponent and the
    location by v ** location_value_exponent.
    """

    kind: AtomKind
    variable: VariableKind
    coefficients: FloatArray
    location: FloatArray
    weight: float = 1.0
    exponent: float = 1.0
    value_exponent: float = 0.0
    location_value_exponent: float = 0.0
    is_strictly_convex: bool = False  # in every listed stock
    quadratic: QuadraticForm = EMPTY_QUADRATIC  # replaces the coefficients of a QUADRATIC

    def scale_to_value(self, value: float) -> Atom:
        """Return the atom for a portfolio worth `value` times its initial value."""
        if not (self.value_exponent or self.location_value_exponent):
            return self
        return replace(
            self,
            weight=self.weight * value**self.value_exponent,
            location=self.location * value**self.location_value_exponent,
        )

    def evaluate(self, blocks: FloatArray) -> float:
        if self.kind is AtomKind.CONSTANT:
            return self.weight
        if self.kind is AtomKind.LINEAR:
            return self.weight * float(self.coefficients @ blocks[self.variable])
        deviation = blocks[self.variable] - self.location
        if self.kind is AtomKind.QUADRATIC:
            return self.weight * float(deviation @ (self.quadratic @ deviation))
        return self.weight * float(self.coefficients @ np.abs(deviation) ** self.exponent)

    def compute_violation(self, blocks: FloatArray) -> FloatArray:
        """Return each stock's signed violation of this bound, negative where it has slack."""
        deviation = blocks[self.variable] - self.location
        return deviation if self.kind is AtomKind.UPPER_BOUND else -deviation

    def compute_mean_coefficient(self) -> float:
        """Return |weight| times the mean nonzero |coefficient|, or diagonal entry of Q."""
        if self.kind is AtomKind.CONSTANT:
            return 0.0
        is_quadratic = self.kind is AtomKind.QUADRATIC
        sizes = np.abs(self.quadratic.get_variances() if is_quadratic else self.coefficients)
        return abs(self.weight) * float(sizes.sum()) / max(int(np.count_nonzero(sizes)), 1)


def build_constant(value: float) -> Atom:
    return Atom(AtomKind.CONSTANT, VariableKind.POSITION, EMPTY_ARRAY, EMPTY_ARRAY, value)


@dataclass(frozen=True, slots=True, eq=False)
class Composition:
    """`weight` times `function` of `arguments`. Only MAX takes more than one argument."""

    function: OuterFunction
    arguments: tuple[ScalarExpression, ...]
    weight: float = 1.0

    def evaluate(self, blocks: FloatArray) -> float:
        inner = max(argument.evaluate(blocks) for argument in self.arguments)
        values = {
            OuterFunction.HINGE: max(inner, 0.0),
            OuterFunction.ABS: abs(inner),
            OuterFunction.SQUARE: inner**2,
            OuterFunction.MAX: inner,
        }
        return self.weight * values[self.function]


@dataclass(frozen=True, slots=True, eq=False)
class ScalarExpression:
    """A scalar function of the trades and positions: the sum of its atoms and compositions."""

    atoms: tuple[Atom, ...] = ()
    compositions: tuple[Composition, ...] = ()

    def __add__(self, other: ScalarExpression) -> ScalarExpression:
        return ScalarExpression(self.atoms + other.atoms, self.compositions + other.compositions)

    def __mul__(self, factor: float) -> ScalarExpression:
        return ScalarExpression(
            tuple(replace(atom, weight=atom.weight * factor) for atom in self.atoms),
            tuple(replace(item, weight=item.weight * factor) for item in self.compositions),
        )

    def compose(self, function: OuterFunction) -> ScalarExpression:
        """Return function(self)."""
        return ScalarExpression(compositions=(Composition(function, (self,)),))

    def scale_to_value(self, value: float) -> ScalarExpression:
        """Return the expression for a portfolio worth `value` times its initial value."""
        return ScalarExpression(
            tuple(atom.scale_to_value(value) for atom in self.atoms),
            tuple(
                replace(item, arguments=tuple(arg.scale_to_value(value) for arg in item.arguments))
                for item in self.compositions
            ),
        )

    def evaluate(self, blocks: FloatArray) -> float:
        composed = sum(composition.evaluate(blocks) for composition in self.compositions)
        return composed + sum(atom.evaluate(blocks) for atom in self.atoms)

    def iter_atoms(self) -> Iterator[Atom]:
        """Yield the atoms, and then those nested in the compositions."""
        yield from self.atoms
        for composition in self.compositions:
            for argument in composition.arguments:
                yield from argument.iter_atoms()

    def estimate_gradient_magnitude(self) -> float:
        """Return the order of magnitude of the gradient at typical weights and trades."""
        magnitude = sum(
            atom.compute_mean_coefficient() * _TYPICAL_GRADIENT_FACTORS.get(atom.kind, 1.0)
            for atom in self.atoms
        )
        return magnitude + sum(
            item.weight * max(arg.estimate_gradient_magnitude() for arg in item.arguments)
            for item in self.compositions
            if item.function is OuterFunction.MAX
        )

    def compute_objective_scale(self) -> float:
        """Return this term's contribution to the scale that optimality tolerances refer to.

        Costs and soft constraints are capped at TYPICAL_RETURN, because their weight may be set
        far above every forecast in order to act as a constraint.
        """
        magnitude = self.estimate_gradient_magnitude()
        is_penalty = any(atom.kind in (AtomKind.ABS, AtomKind.POWER) for atom in self.atoms)
        return min(magnitude, TYPICAL_RETURN) if is_penalty else magnitude

    def compute_constraint_scale(self) -> float:
        """Return the order of magnitude of the gradient where the expression is 0; never 0."""
        quadratics = [atom for atom in self.atoms if atom.kind is AtomKind.QUADRATIC]
        others = [atom for atom in self.atoms if atom.kind is not AtomKind.QUADRATIC]
        curvature = sum(atom.compute_mean_coefficient() for atom in quadratics)
        offset = abs(sum(atom.weight for atom in others if atom.kind is AtomKind.CONSTANT))
        slope = sum(atom.compute_mean_coefficient() for atom in others)
        for composition in self.compositions:
            inner = max(argument.compute_constraint_scale() for argument in composition.arguments)
            if composition.function is OuterFunction.SQUARE:
                curvature += composition.weight * inner**2
            else:
                slope += composition.weight * inner
        return slope + 2 * (curvature * max(offset, 1e-4 * curvature)) ** 0.5 or 1.0


@dataclass(frozen=True, slots=True, eq=False)
class CouplingConstraint:
    """A constraint across stocks: expression == 0 if `is_equality`, else expression <= 0."""

    expression: ScalarExpression
    is_equality: bool


@dataclass(frozen=True, slots=True, eq=False)
class CanonicalTerm:
    """A term of a policy: a cost to minimize, or coupling constraints and per-stock bounds."""

    cost: ScalarExpression = ScalarExpression()
    constraints: tuple[CouplingConstraint, ...] = ()
    bounds: tuple[Atom, ...] = ()

    def iter_atoms(self) -> Iterator[Atom]:
        yield from self.cost.iter_atoms()
        for constraint in self.constraints:
            yield from constraint.expression.iter_atoms()
        yield from self.bounds
