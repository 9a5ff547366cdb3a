"""The active-set and dual Newton solvers on plain arrays, against closed forms and Clarabel."""

from dataclasses import dataclass

import cvxpy as cp
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.batch.compiled_policy import PortfolioState, plan_trades
from portexplain.engine.canonical.forms import (
    EMPTY_ARRAY,
    Atom,
    AtomKind,
    CanonicalTerm,
    CouplingConstraint,
    OuterFunction,
    ScalarExpression,
    VariableKind,
    build_constant,
)
from portexplain.engine.canonical.quadratic_form import QuadraticForm
from portexplain.engine.solvers.dual_newton.workspace import MAX_HORIZON, allocate_dual_workspace
from portexplain.engine.solvers.functions import evaluate_functions
from portexplain.engine.solvers.optimality import is_optimal
from portexplain.engine.solvers.packing import pack_program
from portexplain.engine.solvers.pricing import compute_descent_rates, compute_subgradients
from portexplain.engine.solvers.program import SOLVED, SOLVED_RELAXED, allocate_workspace
from portexplain.engine.solvers.reduction import allocate_reduction

STOCK_COUNT = 24
ZEROS, ONES = np.zeros(STOCK_COUNT), np.ones(STOCK_COUNT)
RNG = np.random.default_rng(0)
ALPHA, HOLDINGS = RNG.normal(0, 1e-3, STOCK_COUNT), RNG.normal(0.02, 0.03, STOCK_COUNT)
FACTORS, SPECIFIC = RNG.normal(0, 0.006, (3, STOCK_COUNT)), RNG.uniform(1e-4, 4e-4, STOCK_COUNT)
SAMPLE = RNG.normal(0, 0.01, (80, STOCK_COUNT)) + RNG.normal(0, 0.01, (80, 1))
COVARIANCE, BENCHMARK = SAMPLE.T @ SAMPLE / len(SAMPLE), RNG.dirichlet(ONES)

on_each_solver = pytest.mark.parametrize("solver", ["active set", "dual Newton"])


def build_linear(coefficients):
    return ScalarExpression(
        (Atom(AtomKind.LINEAR, VariableKind.POSITION, coefficients, EMPTY_ARRAY),)
    )


def build_norm(layer, location=ZEROS):
    return ScalarExpression((Atom(AtomKind.ABS, layer, ONES, location),))


def build_quadratic(form, location=ZEROS):
    form = form.add_approximation()
    part = Atom(
        AtomKind.QUADRATIC,
        VariableKind.POSITION,
        EMPTY_ARRAY,
        location,
        is_strictly_convex=True,
        quadratic=form,
    )
    return ScalarExpression((part,))


def build_impact(exponent):
    return ScalarExpression(
        (
            Atom(
                AtomKind.POWER,
                VariableKind.TRADE,
                ONES,
                ZEROS,
                exponent=exponent,
                is_strictly_convex=True,
            ),
        )
    )


def build_limit(form, level, equality=False):
    return CanonicalTerm(
        constraints=(
            CouplingConstraint(form + ScalarExpression((build_constant(-level),)), equality),
        )
    )


FULL_RISK = build_quadratic(QuadraticForm.from_matrix(COVARIANCE))
TRACKING = build_quadratic(QuadraticForm.from_matrix(COVARIANCE), BENCHMARK)
# Each term for the solvers, and the same in cvxpy, in the positions x and the trades z.
TERMS = {
    "alpha": (CanonicalTerm(build_linear(-ALPHA)), lambda x, z: -ALPHA @ x),
    "factor risk": (
        CanonicalTerm(build_quadratic(QuadraticForm(FACTORS, SPECIFIC)) * 20),
        lambda x, z: 20 * (cp.sum_squares(FACTORS @ x) + SPECIFIC @ cp.square(x)),
    ),
    "full risk": (CanonicalTerm(FULL_RISK * 20), lambda x, z: 20 * cp.quad_form(x, COVARIANCE)),
    "risk error": (
        CanonicalTerm(
            build_norm(VariableKind.POSITION, BENCHMARK).compose(OuterFunction.SQUARE) * 2e-4
        ),
        lambda x, z: 2e-4 * cp.square(cp.norm1(x - BENCHMARK)),
    ),
    "spread": (
        CanonicalTerm(build_norm(VariableKind.TRADE) * 2e-4),
        lambda x, z: 2e-4 * cp.norm1(z),
    ),
    "impact": (
        CanonicalTerm(build_impact(1.5) * 3e-3),
        lambda x, z: 3e-3 * cp.sum(cp.abs(z) ** 1.5),
    ),
    "steep impact": (
        CanonicalTerm(build_impact(2.5) * 0.1),
        lambda x, z: 0.1 * cp.sum(cp.abs(z) ** 2.5),
    ),
    "leverage": (
        build_limit(build_norm(VariableKind.POSITION), 0.7),
        lambda x, z: cp.norm1(x) <= 0.7,
    ),
    "turnover": (build_limit(build_norm(VariableKind.TRADE), 0.3), lambda x, z: cp.norm1(z) <= 0.3),
    "neutral": (build_limit(build_linear(ONES), 0, equality=True), lambda x, z: cp.sum(x) == 0),
    "tracking": (
        build_limit(TRACKING, 4e-6),
        lambda x, z: cp.norm(np.linalg.cholesky(COVARIANCE / 4e-6).T @ (x - BENCHMARK)) <= 1,
    ),
    "long only": (
        CanonicalTerm(
            bounds=(Atom(AtomKind.LOWER_BOUND, VariableKind.POSITION, EMPTY_ARRAY, ZEROS),)
        ),
        lambda x, z: x >= 0,
    ),
}


@dataclass
class Solution:
    status: int
    weights: np.ndarray
    multipliers: np.ndarray
    is_dual: bool
    program: object
    work: object


def solve_terms(solver, terms, horizon=1, present=ONES > 0, holdings=HOLDINGS):
    program = pack_program([(term,) * horizon for term in terms], [1.0] * len(terms), ONES > 0)
    counts, flags = np.zeros((4, 1), np.int64), np.zeros((0, 0), bool)
    portfolios = PortfolioState(
        indices=np.zeros((0, 0), np.int64),
        present=present[None].copy(),
        variants=np.ones((1, len(terms)), bool),
        requires_conic_solver=np.zeros(1, bool),
        weights=holdings[None].copy(),
        value=np.ones(1),
        bankruptcy_row=counts[0],
        target=np.zeros((1, STOCK_COUNT)),
        absent_trades=np.zeros((0, 0)),
        outside_trades=np.zeros((0, 0)),
        status=counts[1],
        multipliers=np.zeros((1, len(program.functions))),
        traded_count=counts[2] + 1000,  # the dual solver goes first
        dual_periods=counts[3],
        decisive_stocks=flags,
        decisive_variants=flags,
    )
    work = allocate_workspace(program, horizon)
    # A workspace for too long a horizon makes the dual solver decline.
    dual = allocate_dual_workspace(program, horizon if solver == "dual Newton" else MAX_HORIZON + 1)
    plan_trades(program, allocate_reduction(program, 0)[1], program, work, dual, portfolios)
    outputs = (
        portfolios.status[0],
        portfolios.target[0],
        portfolios.multipliers[0],
        bool(portfolios.dual_periods[0]),
    )
    return Solution(*outputs, program, work)


def solve_with_clarabel(names, horizon):
    positions = cp.Variable((horizon, STOCK_COUNT))
    pieces = [
        TERMS[name][1](
            positions[step], positions[step] - (positions[step - 1] if step else HOLDINGS)
        )
        for name in names
        for step in range(horizon)
    ]
    costs = [piece for piece in pieces if isinstance(piece, cp.Expression)]
    constraints = [piece for piece in pieces if isinstance(piece, cp.Constraint)]
    tolerances = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-9)
    cp.Problem(cp.Minimize(1e3 * sum(costs)), constraints).solve("CLARABEL", **tolerances)
    return positions.value[0]


@on_each_solver
@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize(
    "names",
    [
        ("factor risk", "spread", "impact", "leverage"),
        ("factor risk", "spread", "turnover"),
        ("full risk", "long only"),
        ("full risk", "risk error", "spread", "impact", "leverage"),
        ("factor risk", "steep impact", "neutral"),
        ("impact", "tracking", "long only"),
        ("spread", "tracking"),
    ],
    ids=", ".join,
)
def test_weights_match_clarabel(solver, horizon, names):
    names = ("alpha", *names)
    solution = solve_terms(solver, [TERMS[name][0] for name in names], horizon)
    assert (solution.status, solution.is_dual) == (SOLVED, solver == "dual Newton")
    assert_allclose(solution.weights, solve_with_clarabel(names, horizon), atol=2e-5)


@on_each_solver
def test_an_equality_has_its_closed_form_weights_and_multiplier(solver):
    solution = solve_terms(solver, [TERMS[name][0] for name in ("alpha", "full risk", "neutral")])
    precision = np.linalg.inv(40 * COVARIANCE)
    multiplier = (precision @ ALPHA).sum() / precision.sum()
    assert solution.is_dual == (solver == "dual Newton")
    assert_allclose(solution.weights, precision @ (ALPHA - multiplier), atol=1e-9)
    assert solution.multipliers[-1] == pytest.approx(multiplier, rel=1e-7)


@on_each_solver
def test_an_infeasible_tracking_limit_gets_the_least_tracking_error(solver):
    present = np.arange(STOCK_COUNT) < 5
    terms = [TERMS["alpha"][0], TERMS["impact"][0], build_limit(TRACKING, 1e-7)]
    solution = solve_terms(solver, terms, present=present, holdings=ZEROS)
    hedge = np.linalg.solve(COVARIANCE[:5, :5], COVARIANCE[:5] @ BENCHMARK)
    assert (solution.status, solution.is_dual) == (SOLVED_RELAXED, solver == "dual Newton")
    assert_allclose(solution.weights, np.pad(hedge, (0, STOCK_COUNT - 5)), atol=1e-9)


def test_the_dual_solver_leaves_ties_to_the_active_set_solver():
    terms = [CanonicalTerm(build_linear(-1e-3 * ONES)), TERMS["leverage"][0]]
    solution = solve_terms("dual Newton", terms, holdings=ZEROS)
    assert not solution.is_dual
    assert_allclose(solution.weights, 0.7 / STOCK_COUNT, atol=1e-9)


@numba.njit(_nrt=False)
def check_optimality(program, work):
    evaluate_functions(program, work, True)
    compute_subgradients(program, work)
    compute_descent_rates(work)
    return is_optimal(program, work)


@pytest.mark.parametrize("error", ["stationarity", "feasibility"])
def test_the_optimality_check_rejects_a_small_error(error):
    terms = [TERMS[name][0] for name in ("alpha", "full risk", "neutral")]
    solution = solve_terms("dual Newton", terms)
    assert check_optimality(solution.program, solution.work)
    # The first keeps the sum of the weights; the second is too small to change a slope.
    solution.work.x[:, :2] += [1e-8, -1e-8] if error == "stationarity" else 5e-12
    assert not check_optimality(solution.program, solution.work)
