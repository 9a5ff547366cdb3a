"""`policy.python`: a function or an object, on the batch engine."""

import itertools
import pickle
from dataclasses import replace

import cvxportfolio as cvx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portexplain
from portexplain.config.python_policy import build_policy
from portexplain.data.adapter import MarketDataAdapter
from portexplain.engine.interface import Coalitions, OutputFlags, UndefinedPayoffError
from portexplain.engine.policy_function import engine as function_engine
from portexplain.engine.policy_function.calls import PolicyCalls
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.engine.selection import open_engine
from portexplain.errors import InputError
from tests.engine.scenario import Scenario, write_scenario
from tests.support import replace_sections

SOURCE = """
import cvxportfolio as cvx
import cvxpy as cp
import pandas as pd

SETTINGS = {"limit": 1.0}

def optimize(*constraints, risk=5, cost=None, **options):
    cost = cost or cvx.TransactionCost(a=SPREAD)
    objective = cvx.ReturnsForecast() - risk * cvx.FullCovariance() - 2 * cost
    limits = [cvx.LeverageLimit(1), *constraints]
    return cvx.SinglePeriodOptimization(objective, limits, **options)

strategy = optimize(cvx.LongOnly(), cvx.MaxWeights(0.4))
tracker = optimize(cvx.MaxWeights(0.4), benchmark=cvx.Uniform())
rule = cvx.Uniform()

def by_player(present):
    limits = [cvx.LongOnly()] * ("LongOnly" in present)
    return optimize(*limits, *[cvx.MaxWeights(0.4)] * ("MaxWeights" in present))

def by_count(present):
    return optimize(cvx.MaxWeights(len(present) / 10))

def by_stock(present):
    benchmark = cvx.Uniform() if "LongOnly" in present else cvx.AllCash()
    return optimize(risk=5 if "BBB" in present else 50, benchmark=benchmark)

def mixed(present):
    return optimize() if "LongOnly" in present else cvx.Uniform()

def unbounded(present):
    return optimize() if "LongOnly" in present else cvx.SinglePeriodOpt(cvx.ReturnsForecast())

def forecast_volume(present):
    return optimize(cost=cvx.TransactionCost(a=SPREAD, b=1, volume_hat=1e5))

class Cap(cvx.constraints.Constraint):
    def __init__(self, get_limit):
        self.get_limit = get_limit

    def compile_to_cvxpy(self, w_plus, **kwargs):
        return w_plus[:-1] <= self.get_limit()

def get_global_limit():
    return SETTINGS["limit"]

def by_closure(present):
    return optimize(Cap(lambda: 0.2 if "MaxWeights" in present else 0.5))

def by_global(present):
    SETTINGS["limit"] = 0.2 if "MaxWeights" in present else 0.5
    return optimize(Cap(get_global_limit))

import os
import settings

def get_limit(present):
    return 0.2 if "MaxWeights" in present else 0.3

def by_module(present):
    settings.limit = get_limit(present)
    return optimize(Cap(lambda: settings.limit))

def import_limit():
    import settings as imported
    return imported.limit

def by_import(present):
    settings.limit = get_limit(present)
    return optimize(Cap(import_limit))

def by_reflection(present):
    globals()["LIMIT"] = get_limit(present)
    return optimize(Cap(lambda: globals()["LIMIT"]))

def by_environment(present):
    os.environ["DESK_LIMIT"] = str(get_limit(present))
    return optimize(Cap(lambda: float(os.environ["DESK_LIMIT"])))

class Limits:
    @staticmethod
    def get_limit():
        return SETTINGS["limit"]

def by_static_method(present):
    SETTINGS["limit"] = get_limit(present)
    return optimize(Cap(lambda: Limits.get_limit()))

def make_function():
    limit = None
    def build_policy(present):
        nonlocal limit
        limit = get_limit(present)
        return optimize(Cap(lambda: limit))
    return build_policy

by_nonlocal = make_function()

custom = optimize(Cap(lambda: 0.3))
"""
PLAYERS = ["LongOnly", "MaxWeights"]
FLAGS = np.array([[1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 1, 0], [1, 1, 1, 1, 0, 1]], dtype=bool)
COALITIONS = Coalitions(FLAGS[:, :4], FLAGS[:, 4:], np.zeros(3, dtype=bool))
EQUIVALENT_YAML = {
    "objective": {
        "alpha": {"type": "ReturnsForecast"},
        "risk": {"type": "FullCovariance", "weight": 5},
        "trading": {"type": "TransactionCost", "a": 1e-4, "weight": 2},
    },
    "constraints": {
        "leverage": {"type": "LeverageLimit", "limit": 1},
        "LongOnly": {"type": "LongOnly"},
        "MaxWeights": {"type": "MaxWeights", "limit": 0.4},
    },
}


def write_python_policy(directory, policy, spread=1e-4, **sections):
    directory.mkdir(exist_ok=True)
    (directory / "desk.py").write_text(f"SPREAD = {spread}\n{SOURCE}")
    (directory / "settings.py").write_text("limit = 1.0")
    return replace_sections(write_scenario(directory, **sections), policy=policy)


def load_function(directory, name, **sections):
    policy = {"python": f"desk:{name}", "players": PLAYERS}
    return Scenario.load(write_python_policy(directory, policy, **sections)).problem


@pytest.mark.parametrize(
    "policy", [{"python": "desk:strategy"}, {"python": "desk:by_player", "players": PLAYERS}]
)
def test_python_policy_has_players_and_payoffs_of_yaml(tmp_path, policy):
    game, expected = (
        portexplain.load_game(write_python_policy(tmp_path / name, each), cache=False, jobs=1)
        for name, each in (("python", policy), ("yaml", EQUIVALENT_YAML))
    )
    masks = np.array(list(itertools.product([False, True], repeat=6)))
    assert (game.players, game.cached_engine.name) == (expected.players, "kernel")
    assert_allclose(game(masks), expected(masks), rtol=1e-7, atol=1e-9)


def test_named_object_matches_plain_cvxportfolio(tmp_path):
    case = Scenario.load(write_python_policy(tmp_path, {"python": "desk:tracker"}))
    policy = build_policy(case.spec.policy.python, frozenset(), "")
    policy.cvxpy_kwargs = {"solver": "CLARABEL", "tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13}
    costs = [cvx.TransactionCost(a=1e-4)]
    simulator = cvx.MarketSimulator(market_data=MarketDataAdapter(case.market), costs=costs)
    actual = open_engine(case.problem, jobs=1).run(Coalitions.make_grand_coalition(case.problem))
    assert_allclose(actual.returns[0], simulator.backtest(policy).returns, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", ["by_count", "by_stock", "mixed", "by_closure", "by_global"])
def test_varying_policy_matches_reference_engine(tmp_path, name):
    problem = load_function(tmp_path, name)
    engine, expected = open_engine(problem, jobs=1), ReferenceEngine(problem).run(COALITIONS)
    assert engine.name == "kernel"
    assert_allclose(engine.run(COALITIONS).returns, expected.returns, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "name", ["module", "import", "reflection", "environment", "static_method", "nonlocal"]
)
def test_each_backtest_sees_shared_state_of_its_own_call(tmp_path, monkeypatch, name):
    monkeypatch.setenv("DESK_LIMIT", "1")
    engine = open_engine(load_function(tmp_path, f"by_{name}"), jobs=1)
    coalitions = replace(COALITIONS, stocks=np.ones((3, 4), dtype=bool))
    weights = engine.run(coalitions.take([0, 1]), OutputFlags.DETAIL).weights
    assert_allclose(weights.max(axis=(1, 2)), [0.2, 0.3], atol=1e-6)


def test_releasing_stored_terms_changes_no_result(tmp_path, monkeypatch):
    problem = load_function(tmp_path, "by_count")
    expected = open_engine(problem, jobs=1).run(COALITIONS)
    monkeypatch.setattr(function_engine, "_MAX_STORED_TERMS", 1)
    assert_array_equal(open_engine(problem, jobs=1).run(COALITIONS).returns, expected.returns)


def test_tested_names_are_decisive(tmp_path):
    engine = open_engine(load_function(tmp_path, "by_stock"), jobs=1)
    backtests = engine.run(COALITIONS, OutputFlags.DECISIVE)
    assert backtests.decisive_stocks[:, 1].all()
    assert backtests.decisive_terms.tolist() == [[True, False]] * 3


def test_error_names_coalition_of_players(tmp_path):
    with pytest.raises(UndefinedPayoffError) as caught:
        open_engine(load_function(tmp_path, "unbounded"), jobs=1).run(COALITIONS)
    assert caught.value.coalition.terms.tolist() == [[False, True]]


@pytest.mark.parametrize(
    ("read", "call_count"),
    [
        (lambda present: "other" in present, 1),
        (lambda present: "a" in present and "b" in present, 3),
        (lambda present: {"a", "b"} <= present, 3),
        (lambda present: len({"a", "b"} & present), 4),
        (lambda present: isinstance(present, frozenset) and "c" in present, 2),
        (len, 9),
        (lambda present: {"a"}.issubset(present), 9),
        (lambda present: sorted(present - {"a"}), 9),
        (lambda present: sorted(present.union("z")), 9),
        (lambda present: frozenset("ab") == present, 9),
        (lambda present: "a" in present and len(set(present)), 9),
    ],
)
def test_call_is_shared_only_by_coalitions_that_it_cannot_distinguish(read, call_count):
    calls = []

    def build_policy(present):
        calls.append(None)
        return [read(present)]

    flags = np.array(list(itertools.product([True, False], repeat=3)))
    results = dict.fromkeys(range(8))
    for rows, result, _ in PolicyCalls(build_policy, list, "abc").iter_results(flags):
        results |= dict.fromkeys(rows.tolist(), result)
    assert list(results.values()) == [
        [read(frozenset(itertools.compress("abc", f)))] for f in flags
    ]
    assert len(calls) == call_count


def test_objective_costs_are_charged_unless_backtest_names_others(tmp_path):
    def compute_costs(name, **sections):
        problem = load_function(tmp_path, name, **sections)
        backtests = open_engine(problem, jobs=1).run(COALITIONS.take([0]))
        return backtests.costs[0] / (2 * backtests.turnover[0])

    assert compute_costs("by_player") == pytest.approx(1e-4)
    assert compute_costs("by_player", backtest={"costs": {}}) == 0
    assert compute_costs("forecast_volume") > 1.1e-4


def test_diff_charges_both_versions_the_old_objective_costs(tmp_path):
    old, new = (
        write_python_policy(tmp_path / name, {"python": "desk:strategy"}, spread)
        for name, spread in (("old", 1e-4), ("new", 0.0))
    )
    result = portexplain.diff(old, new, metrics=["costs"], cache=False, jobs=1)
    (total,) = result.metrics
    assert [player.name for player in result.players] == ["policy.python"]
    assert total.full >= total.baseline > 0


def test_file_benchmark_applies_to_absent_stocks_and_not_to_risk(tmp_path):
    policy = {"python": "desk:by_player", "players": PLAYERS, "benchmark": {"type": "Uniform"}}
    path = write_python_policy(tmp_path, policy, attribution={"absent": "benchmark"})
    problem = Scenario.load(path).problem
    actual = open_engine(problem, jobs=1).run(COALITIONS, OutputFlags.DETAIL)
    assert_allclose(actual.weights[1, :, 1], 0.25)
    assert_allclose(actual.returns, ReferenceEngine(problem).run(COALITIONS).returns, 0, 1e-8)


def test_named_object_with_custom_term_can_be_pickled(tmp_path):
    problem = Scenario.load(write_python_policy(tmp_path, {"python": "desk:custom"})).problem
    engine = open_engine(pickle.loads(pickle.dumps(problem)), jobs=1)
    assert problem.strategy.optional_names == ("Cap",)
    weights = engine.run(Coalitions.make_grand_coalition(problem), OutputFlags.DETAIL).weights
    assert weights.max() == pytest.approx(0.3)


def test_named_rule_runs_as_written(tmp_path):
    problem = Scenario.load(write_python_policy(tmp_path, {"python": "desk:rule"})).problem
    engine = open_engine(problem, jobs=1)
    weights = engine.run(Coalitions.make_grand_coalition(problem), OutputFlags.DETAIL).weights
    assert_allclose(weights, 0.25)


def test_named_object_rejects_players(tmp_path):
    with pytest.raises(InputError, match="desk:strategy is a policy object"):
        load_function(tmp_path, "strategy")
