"""Annotates a canonical term with its strict convexity and its homogeneity in portfolio value."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.canonical.forms import (
    Atom,
    AtomKind,
    CanonicalizationError,
    CanonicalTerm,
    ScalarExpression,
)
from portexplain.engine.tolerances import HOMOGENEITY_TOLERANCE

type _Atoms = tuple[Atom, ...]


def analyze_curvature(term: CanonicalTerm, listed: BoolArray) -> CanonicalTerm:
    """Merge adjacent quadratic atoms, drop atoms of weight 0, and set `is_strictly_convex`.

    Args:
        listed: Shape (padded_stock_count,). The stocks in which strict convexity is tested.
    """

    def analyze_atoms(atoms: _Atoms) -> _Atoms:
        return tuple(_mark_strict_convexity(atom, listed) for atom in _merge_quadratics(atoms))

    return map_atoms(term, analyze_atoms)


def infer_value_exponents(
    term: CanonicalTerm, probes: Mapping[float, CanonicalTerm]
) -> CanonicalTerm:
    """Set each atom's degrees of homogeneity in the portfolio's value.

    Args:
        term: The term at the initial value.
        probes: The same term, by multiple of the initial value.

    Raises:
        CanonicalizationError: If a weight or a location is not a power of the value.
    """
    if len({len(list(version.iter_atoms())) for version in (term, *probes.values())}) > 1:
        raise CanonicalizationError("its structure changes with the portfolio's value")
    iterators = {value: probe.iter_atoms() for value, probe in probes.items()}

    def set_exponents(atom: Atom) -> Atom:
        probed = {value: next(iterator) for value, iterator in iterators.items()}
        coefficients = {value: _flatten_coefficients(other) for value, other in probed.items()}
        locations = {value: other.location for value, other in probed.items()}
        return replace(
            atom,
            value_exponent=_fit_exponent(_flatten_coefficients(atom), coefficients),
            location_value_exponent=_fit_exponent(atom.location, locations),
        )

    return map_atoms(term, lambda atoms: tuple(map(set_exponents, atoms)))


def _flatten_coefficients(atom: Atom) -> FloatArray:
    """Return a vector that is proportional to the atom's weight and coefficients."""
    if atom.kind is AtomKind.QUADRATIC:
        # The product with a generic vector represents the off-diagonal entries.
        product = atom.quadratic @ np.cos(np.arange(len(atom.location)))
        return atom.weight * np.append(atom.quadratic.get_variances(), product)
    return atom.weight * (np.ones(1) if atom.kind is AtomKind.CONSTANT else atom.coefficients)


def _fit_exponent(base: FloatArray, probes: Mapping[float, FloatArray]) -> float:
    """Return the k for which probes[value] equals base * value ** k at every value."""
    if all(np.array_equal(base, probe) for probe in probes.values()):
        return 0.0
    first_value, first_probe = next(iter(probes.items()))
    is_usable = np.isfinite(base) & (base != 0)
    if first_probe.shape == base.shape and is_usable.any():
        index = np.argmax(np.where(is_usable, np.abs(base), 0.0))
        ratio = first_probe[index] / base[index]
        exponent = round(float(np.log(ratio) / np.log(first_value)), 10) if ratio > 0 else 0.0
        if all(
            np.allclose(probe, base * value**exponent, rtol=HOMOGENEITY_TOLERANCE, atol=0)
            for value, probe in probes.items()
        ):
            return exponent
    raise CanonicalizationError("it depends on the portfolio's value other than as a power")


def map_atoms(term: CanonicalTerm, function: Callable[[_Atoms], _Atoms]) -> CanonicalTerm:
    """Apply `function` to every tuple of atoms, in the order of `CanonicalTerm.iter_atoms`."""

    def map_expression(expression: ScalarExpression) -> ScalarExpression:
        atoms = function(expression.atoms)
        compositions = tuple(
            replace(composition, arguments=tuple(map(map_expression, composition.arguments)))
            for composition in expression.compositions
        )
        return ScalarExpression(atoms, compositions)

    cost = map_expression(term.cost)
    constraints = tuple(
        replace(constraint, expression=map_expression(constraint.expression))
        for constraint in term.constraints
    )
    return CanonicalTerm(cost, constraints, function(term.bounds))


def _merge_quadratics(atoms: _Atoms) -> list[Atom]:
    """A factor model compiles to two quadratic atoms, of which only the sum is definite."""
    merged: list[Atom] = []
    for atom in atoms:
        if merged and _can_merge(merged[-1], atom):
            previous = merged.pop()
            form = previous.quadratic * previous.weight + atom.quadratic * atom.weight
            merged.append(replace(atom, quadratic=form, weight=1.0))
        elif atom.weight != 0:
            merged.append(atom)
    return merged


def _can_merge(first: Atom, second: Atom) -> bool:
    return (
        first.kind is second.kind is AtomKind.QUADRATIC
        and first.variable is second.variable
        and min(first.weight, second.weight) >= 0
        and first.value_exponent == second.value_exponent
        and first.location_value_exponent == second.location_value_exponent
        and np.array_equal(first.location, second.location)
    )


def _mark_strict_convexity(atom: Atom, listed: BoolArray) -> Atom:
    if atom.kind is AtomKind.POWER:
        return replace(atom, is_strictly_convex=bool(np.all(atom.coefficients[listed] != 0)))
    if atom.kind is AtomKind.QUADRATIC:
        form = atom.quadratic.analyze_matrix(listed)
        return replace(atom, quadratic=form, is_strictly_convex=bool(form.definite))
    return atom
