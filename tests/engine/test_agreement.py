"""The batch engine against cvxportfolio, on random policies drawn from every term."""

import inspect
import re

import cvxportfolio as cvx
import numpy as np
import pytest
from cvxportfolio.costs import Cost

from portexplain.engine.interface import InfeasibleError, UndefinedPayoffError
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.engine.verification import verify
from tests.engine.random_policies import (
    FEATURES,
    draw_coalitions,
    mark_slow_except,
    write_random_policy,
)
from tests.engine.scenario import Scenario

SEEDS = range(2 * len(FEATURES))
TIE_WITH_LARGE_MULTIPLIERS_SEED = 746
ALL_SEEDS = mark_slow_except([*range(len(FEATURES)), TIE_WITH_LARGE_MULTIPLIERS_SEED], range(1000))
DENSE_SEEDS = [range(start, len(FEATURES), 12) for start in (0, 3, 6, 9)]
# Some reference backtest must match every period return to this.
MAX_DIFFERENCE = 1e-6
MIN_COMPARED_COALITIONS = 2
# Seeds that differ by a multiple of len(FEATURES) test the same feature.
SEED_STRIDE, MAX_POLICIES_PER_SEED = 1000 * len(FEATURES), 5


def find_rejection(engine, coalition):
    """Return why the coalition has no backtest, or None if it has one."""
    try:
        engine.run(coalition)
    except UndefinedPayoffError as error:
        return error.cause
    except InfeasibleError as error:
        return error.summary.partition(":")[0]
    return None


def compare_engines(case, coalitions):
    """Assert that the engines agree on each row, and return the backtests that both accept."""
    engine, backtests = case.create_engine("batch"), []
    for row in range(len(coalitions)):
        coalition = coalitions.take([row])
        if rejection := find_rejection(engine, coalition):
            assert find_rejection(case.create_engine("cvxportfolio"), coalition) == rejection
        else:
            difference = verify(case.problem, engine, coalition).largest_difference
            backtests.append(engine.run(coalition))
            # Clarabel can be inaccurate at one scale of the objective, so another may confirm.
            references = (ReferenceEngine(case.problem, scale) for scale in (0.1, 10))
            errors = (each.run(coalition).returns - backtests[-1].returns for each in references)
            assert difference < MAX_DIFFERENCE or any(
                np.abs(error).max() < MAX_DIFFERENCE for error in errors
            )
    return backtests


@pytest.mark.parametrize("seed", ALL_SEEDS)
def test_period_returns_match_cvxportfolio(seed, tmp_path):
    compared_count = 0
    for policy_seed in range(seed, seed + MAX_POLICIES_PER_SEED * SEED_STRIDE, SEED_STRIDE):
        case = Scenario.load(write_random_policy(tmp_path, policy_seed))
        compared_count += len(compare_engines(case, draw_coalitions(case, policy_seed, rows=2)))
        if compared_count >= MIN_COMPARED_COALITIONS:
            break
    assert compared_count >= MIN_COMPARED_COALITIONS


@pytest.mark.parametrize(
    "seeds",
    mark_slow_except([DENSE_SEEDS[0]], DENSE_SEEDS)
    + [pytest.param(range(s, s + 10), marks=pytest.mark.slow) for s in range(100, 300, 10)],
)
def test_dense_policies_match_cvxportfolio_on_both_solvers(seeds, tmp_path):
    compared_count = dual_periods = active_set_periods = 0
    for seed in seeds:
        case = Scenario.load(write_random_policy(tmp_path, seed, is_dense=True))
        coalitions = draw_coalitions(case, seed, rows=3, presence=np.c_[[1, 0.5, 0.08]])
        for backtest in compare_engines(case, coalitions):
            compared_count += 1
            dual_periods += backtest.dual_periods[0]
            other_periods = backtest.dual_periods[0] + backtest.fallback_periods[0]
            active_set_periods += backtest.returns.size - other_periods
    assert compared_count >= MIN_COMPARED_COALITIONS * len(seeds)
    assert min(dual_periods, active_set_periods) >= len(seeds)


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_other_outputs_match_cvxportfolio(seed, tmp_path):
    case = Scenario.load(write_random_policy(tmp_path, seed))
    batch, reference = (case.run(engine, "BBB") for engine in ("batch", "cvxportfolio"))
    assert batch.relaxed_periods == reference.relaxed_periods
    for name in ("path", "costs", "profits"):
        np.testing.assert_allclose(getattr(batch, name), getattr(reference, name), atol=2e-6)
    for name in ("weights", "turnover", "max_leverage", "max_position"):
        np.testing.assert_allclose(getattr(batch, name), getattr(reference, name), atol=2e-4)


def list_cvxportfolio_terms():
    """Every cost, constraint and forecaster that it offers, less base classes and other names."""
    bases = (Cost, cvx.constraints.Constraint)
    terms = {
        name
        for name, member in inspect.getmembers(cvx, inspect.isclass)
        if issubclass(member, bases) and not member.__module__.endswith("base_constraints")
    }
    terms |= {name for name in vars(cvx.forecast) if name.startswith("Historical")}
    always_included = {"CashReturn"}
    other_names = {"TcostModel", "HcostModel", "FullSigma", "FactorModel"}
    return (terms | {"AnnualizedVolatility"}) - always_included - other_names


def test_random_policies_cover_every_term_and_setting(tmp_path):
    text = "".join(write_random_policy(tmp_path, seed).read_text() for seed in SEEDS)
    assert len(list_cvxportfolio_terms()) > 40
    assert list_cvxportfolio_terms() - set(re.findall(r'"type": "(\w+)"', text)) == set()
    keys = {"horizon", "terminal", "benchmark", "max", "file", "costs", "round_trades"}
    keys |= {"reject_trades_below", "max_fraction_liquidity", "excluded", "equal"}
    assert keys - set(re.findall(r'"(\w+)"', text)) == set()
