"""Canonicalization preserves the value of the cvxpy expressions that custom terms may use."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.canonical import CanonicalizationError
from portexplain.engine.canonical.analysis import analyze_curvature, infer_value_exponents
from portexplain.engine.canonical.expressions import canonicalize_constraints, canonicalize_cost
from portexplain.engine.canonical.forms import AtomKind, VariableKind
from portexplain.engine.canonical.separable import SeparableVector

STOCK_COUNT = 4
RNG = np.random.default_rng(0)
W, Z = cp.Variable(STOCK_COUNT + 1), cp.Variable(STOCK_COUNT + 1)
VECTOR, MATRIX = RNG.uniform(0.1, 1, STOCK_COUNT), RNG.normal(size=(3, STOCK_COUNT))
VARIABLES = {
    variable.id: SeparableVector.from_variable(kind, STOCK_COUNT, np.arange(STOCK_COUNT + 1))
    for variable, kind in ((W, VariableKind.POSITION), (Z, VariableKind.TRADE))
}

COSTS = {
    "linear with cash": VECTOR @ W[:-1] - 3 * W[-1] + Z[-1] / 2,
    "shifted norm": cp.norm1(2 * W - 0.1),
    "short side": VECTOR @ cp.neg(W[:-1]),
    "dead zone": cp.sum(cp.pos(cp.multiply(VECTOR, cp.abs(Z[:-1])) - 0.2)),
    "elementwise maximum": cp.sum(cp.maximum(W[:-1], 0.1)),
    "power": cp.abs(3 * Z[:-1]) ** 1.5 @ VECTOR,
    "squares of a subset": cp.sum(cp.square(W[[0, 2]] - 0.3)),
    "squares with cash": cp.sum_squares(W - 0.2),
    "least squares": cp.sum_squares(MATRIX @ W[:-1] - 0.1),
    "row vector": cp.sum_squares(W[:-1] @ MATRIX.T),
    "quadratic form": cp.quad_form(Z[:-1], MATRIX.T @ MATRIX + np.eye(STOCK_COUNT)),
    "squared sum": cp.square(VECTOR @ cp.abs(W[:-1])),
    "hinges": cp.sum(cp.pos(MATRIX @ W[:-1] - 0.1)) + cp.abs(W[0] - Z[1]),
    "worst case": cp.max(cp.hstack([cp.sum_squares(W[:-1]), 2 * cp.norm1(Z[:-1])])),
}


def assign_random_values(seed):
    blocks = np.random.default_rng(seed).normal(0, 0.5, (2, STOCK_COUNT))
    Z.value = np.append(blocks[0], -blocks[0].sum())
    W.value = np.append(blocks[1], 1 - blocks[1].sum())
    return blocks


@pytest.mark.parametrize("name", COSTS)
def test_canonical_cost_equals_the_cvxpy_value(name):
    term = analyze_curvature(canonicalize_cost(COSTS[name], VARIABLES), np.ones(STOCK_COUNT, bool))
    for seed in range(5):
        assert term.cost.evaluate(assign_random_values(seed)) == pytest.approx(COSTS[name].value)


@pytest.mark.parametrize(
    "expression",
    [cp.log_sum_exp(W), cp.norm(W, 2), cp.norm1(W - Z), cp.sum(cp.Variable(2)), cp.abs(W[-1]) ** 3],
)
def test_unsupported_expression_raises_canonicalization_error(expression):
    with pytest.raises(CanonicalizationError):
        canonicalize_cost(expression, VARIABLES)


def test_stock_rows_become_bounds_and_the_cash_row_a_coupling_constraint():
    term = canonicalize_constraints([-W <= 0.1, 4 * cp.abs(Z[:-1]) <= VECTOR], VARIABLES)
    bounds = {(bound.variable, bound.kind): bound.location for bound in term.bounds}
    assert_allclose(bounds.pop((VariableKind.POSITION, AtomKind.LOWER_BOUND)), -0.1)
    assert_allclose(bounds.pop((VariableKind.TRADE, AtomKind.LOWER_BOUND)), -VECTOR / 4)
    assert_allclose(bounds.pop((VariableKind.TRADE, AtomKind.UPPER_BOUND)), VECTOR / 4)
    assert not bounds
    (cash,) = term.constraints
    assert cash.expression.evaluate(assign_random_values(0)) == pytest.approx(-W.value[-1] - 0.1)


def test_factor_model_is_strictly_convex_only_with_specific_variances():
    factors = cp.sum_squares(MATRIX @ W[:-1])
    for risk, is_definite in ((factors, False), (factors + cp.sum_squares(W[:-1]), True)):
        (atom,) = analyze_curvature(
            canonicalize_cost(risk, VARIABLES), np.ones(STOCK_COUNT, bool)
        ).cost.atoms
        assert atom.is_strictly_convex is is_definite


def canonicalize_with_probes(build_cost):
    probes = {value: canonicalize_cost(build_cost(value), VARIABLES) for value in (16.0, 1 / 16)}
    return infer_value_exponents(canonicalize_cost(build_cost(1.0), VARIABLES), probes).cost


def test_inferred_value_exponents_reproduce_the_cost():
    def build_cost(value):
        return cp.sum(cp.pos(value * cp.abs(Z[:-1]) - VECTOR)) + value**0.5 * W[0]

    blocks = assign_random_values(0)
    assert canonicalize_with_probes(build_cost).scale_to_value(2.7).evaluate(
        blocks
    ) == pytest.approx(build_cost(2.7).value)


def test_non_homogeneous_dependence_on_value_raises_canonicalization_error():
    with pytest.raises(CanonicalizationError, match="other than as a power"):
        canonicalize_with_probes(lambda value: (1 + value) * W[0])
