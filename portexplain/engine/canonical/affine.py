"""Terms whose coefficients and locations are affine, stock by stock, in the current weights."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.canonical.analysis import map_atoms
from portexplain.engine.canonical.forms import (
    Atom,
    AtomKind,
    CanonicalizationError,
    CanonicalTerm,
)


@dataclass(frozen=True, slots=True, eq=False)
class AffineAtom(Atom):
    """An atom at the current weights `anchor`, whose array moves by `slope` for each unit of them.

    That array is the coefficients of a linear atom, and the location of any other.
    """

    anchor: FloatArray = field(kw_only=True)
    slope: FloatArray = field(kw_only=True)

    def evaluate_at_weights(self, weights: FloatArray) -> Atom:
        name = _get_array_name(self)
        array = getattr(self, name) + self.slope * (weights - self.anchor)
        return Atom(**_get_fields(self) | {name: array})


def _get_array_name(atom: Atom) -> str:
    return "coefficients" if atom.kind is AtomKind.LINEAR else "location"


def _get_fields(atom: Atom) -> dict[str, Any]:
    return {each.name: getattr(atom, each.name) for each in fields(Atom)}


def fit_affine_term(
    term: CanonicalTerm, anchor: FloatArray, probe: CanonicalTerm, probe_weights: FloatArray
) -> CanonicalTerm:
    """Return the affine term through two evaluations: a hypothesis, which others must confirm.

    Args:
        anchor, probe_weights: The current weights of `term` and of `probe`, padded.

    Raises:
        CanonicalizationError: If no array moves, or the two differ in structure.
    """
    if [atom.kind for atom in term.iter_atoms()] != [atom.kind for atom in probe.iter_atoms()]:
        raise CanonicalizationError("its structure changes with the current weights")
    probe_atoms, step = probe.iter_atoms(), probe_weights - anchor

    def fit_atom(atom: Atom) -> Atom:
        name = _get_array_name(atom)
        before, after = getattr(atom, name), getattr(next(probe_atoms), name)
        if np.array_equal(before, after):
            return atom
        is_moving = (step != 0) & np.isfinite(before) & np.isfinite(after)
        slope = np.zeros(len(step))
        slope[is_moving] = (after[is_moving] - before[is_moving]) / step[is_moving]
        return AffineAtom(**_get_fields(atom), anchor=anchor, slope=slope)

    fitted = map_atoms(term, lambda atoms: tuple(map(fit_atom, atoms)))
    if not has_affine_atoms(fitted):
        raise CanonicalizationError("its dependence on the current weights is in no array")
    return fitted


def has_affine_atoms(term: CanonicalTerm) -> bool:
    return any(isinstance(atom, AffineAtom) for atom in term.iter_atoms())


def evaluate_at_weights(term: CanonicalTerm, weights: FloatArray) -> CanonicalTerm:
    """Return `term` for a portfolio of `weights`, of shape (padded_stock_count,)."""
    if not has_affine_atoms(term):
        return term

    def evaluate_atom(atom: Atom) -> Atom:
        return atom.evaluate_at_weights(weights) if isinstance(atom, AffineAtom) else atom

    return map_atoms(term, lambda atoms: tuple(map(evaluate_atom, atoms)))
