"""Rewrites a term in the trades where it reads the current weights, and compares two forms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from portexplain.arrays import BoolArray, FloatArray
from portexplain.engine.canonical.affine import evaluate_at_weights
from portexplain.engine.canonical.forms import (
    Atom,
    AtomKind,
    CanonicalizationError,
    CanonicalTerm,
    ScalarExpression,
    VariableKind,
    pad_stock_axis,
)

# The first covers a fitted exponent, which has ten decimals, and the second covers rounding.
_RELATIVE_TOLERANCE, _ROUNDING_TOLERANCE = 1e-9, 1e-13
# A term that is exactly zero for one portfolio has no size to which rounding could be relative.
_MIN_VALUE_SCALE = 0.1
# The sizes of the trades at which two forms are compared, to reach both sides of a hinge.
_TRADE_SCALES = (0.0, 1e-3, 0.1, 10.0)


def rewrite_in_trades(term: CanonicalTerm, probe: CanonicalTerm) -> CanonicalTerm:
    """Exchange trades and positions in each atom that moves with the current weights.

    The result is a hypothesis, which `is_equivalent` must confirm. Bounds keep their variable,
    because a bound on a trade takes precedence over a bound on a position.

    Args:
        term: The term for a portfolio of cash, whose trades equal its positions.
        probe: The term for other current weights.

    Raises:
        CanonicalizationError: If no atom moves, or the two differ in structure.
    """
    try:
        rewritten = CanonicalTerm(
            _rewrite_expression(term.cost, probe.cost),
            tuple(
                replace(row, expression=_rewrite_expression(row.expression, other.expression))
                for row, other in zip(term.constraints, probe.constraints, strict=True)
            ),
            term.bounds,
        )
    except ValueError:
        raise CanonicalizationError("its structure changes with the current weights") from None
    pairs = zip(term.iter_atoms(), rewritten.iter_atoms(), strict=True)
    if all(before.variable is after.variable for before, after in pairs):
        raise CanonicalizationError(
            "it reads the current weights, and is no function of the trades"
        )
    return rewritten


def _rewrite_expression(expression: ScalarExpression, probe: ScalarExpression) -> ScalarExpression:
    # A linear atom has no location, so its shift appears in the constants.
    has_shift = _sum_constants(expression) != _sum_constants(probe)
    atoms = (
        _exchange_variable(atom)
        if (has_shift if atom.kind is AtomKind.LINEAR else _has_moved(atom, other))
        else atom
        for atom, other in zip(expression.atoms, probe.atoms, strict=True)
    )
    compositions = (
        replace(
            item,
            arguments=tuple(map(_rewrite_expression, item.arguments, other.arguments, strict=True)),
        )
        for item, other in zip(expression.compositions, probe.compositions, strict=True)
    )
    return ScalarExpression(tuple(atoms), tuple(compositions))


def _has_moved(atom: Atom, probe: Atom) -> bool:
    return not np.array_equal(atom.location, probe.location)


def _exchange_variable(atom: Atom) -> Atom:
    return replace(atom, variable=VariableKind(1 - atom.variable))


def _sum_constants(expression: ScalarExpression) -> float:
    return sum(atom.weight for atom in expression.atoms if atom.kind is AtomKind.CONSTANT)


def is_equivalent(
    shared: CanonicalTerm,
    actual: CanonicalTerm,
    listed: BoolArray,
    weights: FloatArray,
    value: float,
    ignores_constant: bool,
) -> bool:
    """Test whether two forms are the same function of the trades, for one portfolio.

    Args:
        shared: The form for all portfolios.
        actual: The term as evaluated for this portfolio.
        listed, weights: The stocks that may be held, and their current weights. Shape (stocks,).
        value: The portfolio's value, as a multiple of the initial value.
        ignores_constant: Whether the costs may differ by a constant, as in an objective.
    """
    weights = pad_stock_axis(weights)
    shared = evaluate_at_weights(shared, weights)
    layouts = [
        ([row.is_equality for row in term.constraints], [bound.kind for bound in term.bounds])
        for term in (shared, actual)
    ]
    if layouts[0] != layouts[1]:
        return False
    direction = pad_stock_axis(np.cos(np.arange(1, len(listed) + 1)) * listed)
    points = [np.array([size * direction, weights + size * direction]) for size in _TRADE_SCALES]
    rows = zip(shared.constraints, actual.constraints, strict=True)
    return (
        _has_equal_values(shared.cost.scale_to_value(value), actual.cost, points, ignores_constant)
        and all(
            _has_equal_values(row.expression.scale_to_value(value), other.expression, points, False)
            for row, other in rows
        )
        and all(
            np.allclose(
                bound.scale_to_value(value).compute_violation(points[0]),
                other.compute_violation(points[0]),
                rtol=_RELATIVE_TOLERANCE,
                atol=_ROUNDING_TOLERANCE,
            )
            for bound, other in zip(shared.bounds, actual.bounds, strict=True)
        )
    )


def _has_equal_values(
    first: ScalarExpression,
    second: ScalarExpression,
    points: Sequence[FloatArray],
    ignores_constant: bool,
) -> bool:
    values = np.array([[each.evaluate(point) for point in points] for each in (first, second)])
    differences = values[0] - values[1]
    if ignores_constant:
        differences -= differences[0]
    sizes = np.abs(values).max(axis=0)
    rounding = _ROUNDING_TOLERANCE * max(sizes.max(), _MIN_VALUE_SCALE)
    tolerances = _RELATIVE_TOLERANCE * (sizes + sizes[0]) + rounding
    return bool((np.abs(differences) <= tolerances).all())
