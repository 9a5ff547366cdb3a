"""The order of the lexicographic stages, on two-stock problems with closed-form solutions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.canonical.forms import (
    EMPTY_ARRAY,
    Atom,
    AtomKind,
    CouplingConstraint,
    ScalarExpression,
    VariableKind,
    build_constant,
)
from portexplain.engine.conic.portfolio import (
    PortfolioProblem,
    is_feasible,
    solve_portfolio_problem,
)
from portexplain.engine.conic.solver import UnboundedProgramError

CURRENT_WEIGHTS = np.array([0.3, 0.1])


def build_linear(coefficients, offset=0.0):
    atom = Atom(AtomKind.LINEAR, VariableKind.POSITION, np.array(coefficients), EMPTY_ARRAY)
    return ScalarExpression((atom, build_constant(offset)))


def build_problem(forecasts, min_total, max_total, min_weight=0.0):
    """Maximize forecasts . w subject to w >= min_weight and min_total <= sum(w) <= max_total."""
    rows = build_linear([-1.0, -1.0], min_total), build_linear([1.0, 1.0], -max_total)
    return PortfolioProblem(
        costs=[build_linear(forecasts) * -1.0],
        objective_scale=1.0,
        constraints=[(0, CouplingConstraint(row, is_equality=False)) for row in rows],
        lower=np.array([[-np.inf] * 2, [min_weight] * 2]),
        upper=np.full((2, 2), np.inf),
        start=np.array([np.zeros(2), CURRENT_WEIGHTS]),
        is_tradable=np.ones(2, dtype=bool),
    )


@pytest.mark.parametrize(
    ("forecasts", "min_total", "max_total", "expected_weights"),
    [
        pytest.param([1.0, 2.0], 0.0, 1.0, [0.0, 1.0], id="objective before trade size"),
        pytest.param([1.0, 1.0], 0.0, 1.0, [0.6, 0.4], id="tie"),
        pytest.param([1.0, 2.0], 1.0, 0.6, [0.0, 1.0], id="violation before objective"),
        pytest.param([-1.0, -1.0], 1.0, 0.6, [0.4, 0.2], id="tie under relaxation"),
    ],
)
def test_stages_are_violation_then_objective_then_trade_size(
    forecasts, min_total, max_total, expected_weights
):
    problem = build_problem(forecasts, min_total, max_total)
    (_, weights), is_relaxed = solve_portfolio_problem(problem)
    assert_allclose(weights, expected_weights, rtol=0, atol=1e-10)
    assert is_relaxed == (min_total > max_total)
    assert is_feasible(problem) == (min_total <= max_total)


def test_unbounded_objective_raises():
    with pytest.raises(UnboundedProgramError):
        solve_portfolio_problem(build_problem([1.0, 2.0], 0.0, 1.0, min_weight=-np.inf))
