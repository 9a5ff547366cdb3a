"""The explanation of a period against new solves of its problem, on seeded random policies."""

from dataclasses import replace

import numpy as np
import pytest

from portexplain.engine.canonical.forms import (
    Atom,
    AtomKind,
    ScalarExpression,
    VariableKind,
    build_constant,
)
from portexplain.engine.explanation.canonical_explanation import explain_on_solvers
from portexplain.engine.explanation.capture import capture_period
from portexplain.engine.interface import InfeasibleError, UndefinedPayoffError
from tests.engine.random_policies import FEATURES, mark_slow_except, write_random_policy
from tests.engine.scenario import Scenario

GRADIENT_TOLERANCE = 1e-8
FORECAST_STEP = 1e-6
MIN_PURCHASE = 1e-9
SEED_STRIDE = 100 * len(FEATURES)
CLARABEL_SEED = FEATURES.index("WorstCaseRisk")


def ignore_progress(count):
    pass


def explain_random_policy(directory, seed, is_dense=False, idle_stocks=False):
    """Explain a period of the first feasible policy that has the feature of `seed`."""
    for policy_seed in range(seed, seed + 20 * SEED_STRIDE, SEED_STRIDE):
        path = write_random_policy(directory, policy_seed, idle_stocks, is_dense)
        problem = Scenario.load(path).problem
        index, stocks = seed % 4, list(range(min(len(problem.market.stocks), 6)))
        try:
            captured, _ = capture_period(problem, index, 1, ignore_progress)
        except InfeasibleError, UndefinedPayoffError:
            continue
        return captured, explain_on_solvers(problem, index, stocks, 1, ignore_progress)
    pytest.fail(f"No policy from seed {seed} is feasible.")


def find_variant(captured, name):
    return [variant.name for variant in captured.variants].index(name)


def loosen_limits(form, step):
    bounds = tuple(
        replace(
            bound,
            location=bound.location + (step if bound.kind is AtomKind.UPPER_BOUND else -step),
            location_value_exponent=0,
        )
        for bound in form.bounds
    )
    offset = ScalarExpression((build_constant(-step),))
    rows = tuple(replace(row, expression=row.expression + offset) for row in form.constraints)
    return replace(form, bounds=bounds, constraints=rows)


def compute_loosened_objective(captured, name, step):
    """Return the optimal objective with all of a constraint's limits moved; -inf if infeasible."""
    variant, value = find_variant(captured, name), captured.portfolio.value[0]
    steps = tuple(
        loosen_limits(replace(form, bounds=[b.scale_to_value(value) for b in form.bounds]), step)
        for form in captured.period.terms[variant]
    )
    try:
        solution = captured.solve_plan({variant: steps})
    except InfeasibleError:
        return -np.inf
    return -np.inf if solution.is_relaxed else solution.evaluate_objective()


def count_violated_bounds(captured, solution):
    """Trade limits override position bounds, so such a problem is not the convex one."""
    return sum(
        (
            (
                bound.scale_to_value(solution.value).compute_violation(solution.blocks[2 * step :])
                > 1e-9
            )
            & solution.is_free
        ).sum()
        for _, steps in solution.terms.values()
        for step, form in enumerate(steps)
        for bound in form.bounds
    )


def compute_trade(captured, stock, shift):
    """Return the stock's trade when its forecast rises by `shift`, before the decay."""
    variant = find_variant(captured, "alpha")
    decay = captured.problem.strategy.terms["alpha"].build(captured.problem.market).decay
    is_stock = np.arange(len(captured.period.program.tradable)) == stock
    rise = Atom(AtomKind.LINEAR, VariableKind.POSITION, is_stock * -shift, is_stock * 0.0)
    steps = tuple(
        replace(form, cost=form.cost + ScalarExpression((rise,)) * decay**step)
        for step, form in enumerate(captured.period.terms[variant])
    )
    return captured.solve_plan({variant: steps}).blocks[0, stock]


def check_multipliers(captured, explanation):
    if count_violated_bounds(captured, captured.solve_plan()):
        return
    for constraint in explanation.constraints:
        forms = captured.period.terms[find_variant(captured, constraint.name)]
        scales = [row.expression.compute_constraint_scale() for f in forms for row in f.constraints]
        scale = min(scales, default=1.0)
        step = 1e-4 * scale
        looser, tighter = (
            compute_loosened_objective(captured, constraint.name, each) for each in (step, -step)
        )
        tolerance = 1e-7 / scale
        assert (looser - explanation.objective) / step - tolerance <= constraint.multiplier
        assert constraint.multiplier <= (explanation.objective - tighter) / step + tolerance
        assert constraint.objective_gain >= looser - explanation.objective - 1e-10


def check_entry_forecasts(captured, explanation):
    for stock, entry in explanation.entry_forecasts.items():
        trade = explanation.target_weights[stock] - explanation.weights_before[stock]
        if trade > MIN_PURCHASE:
            assert entry is None
        elif entry is None:
            assert compute_trade(captured, stock, 0.5) <= MIN_PURCHASE
        else:
            shift = entry - explanation.forecasts[stock]
            step = FORECAST_STEP
            assert compute_trade(captured, stock, shift - step) <= MIN_PURCHASE
            # Under market impact, the trade grows with the square of the margin.
            assert compute_trade(captured, stock, shift + step) > 1e-12


def check_explanation(captured, explanation):
    total = sum(explanation.gradients.values())
    assert np.abs(total).max() < GRADIENT_TOLERANCE
    check_multipliers(captured, explanation)
    check_entry_forecasts(captured, explanation)


@pytest.mark.parametrize("seed", mark_slow_except({*range(0, 60, 3), CLARABEL_SEED}, range(400)))
def test_explanation_matches_new_solves(seed, tmp_path):
    check_explanation(*explain_random_policy(tmp_path, seed))


@pytest.mark.parametrize("seed", mark_slow_except({1, 2, 4, 5}, range(120)))
def test_explanation_of_tied_stocks_matches_new_solves(seed, tmp_path):
    check_explanation(*explain_random_policy(tmp_path, seed, idle_stocks=True))


@pytest.mark.parametrize("seed", mark_slow_except({1, 2, CLARABEL_SEED, 14}, range(120)))
def test_explanation_of_dense_policy_matches_new_solves(seed, tmp_path):
    check_explanation(*explain_random_policy(tmp_path, seed, is_dense=True))
