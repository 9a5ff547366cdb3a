"""Custom terms: what they read selects how they are evaluated, and never changes the result."""

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from portexplain.engine import term_check
from portexplain.engine.canonical import expressions
from portexplain.engine.interface import Coalitions
from portexplain.engine.reference.engine import ReferenceEngine
from portexplain.engine.selection import open_engine
from portexplain.errors import InputError
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.execution import Execution
from portexplain.problem import BacktestProblem, Term
from tests.engine.scenario import make_scenario

FORECAST = pd.Series([2e-3, -1e-3, 1e-3, 5e-4], ["AAA", "BBB", "CCC", "DDD"])
# The coalition of the replay, and one that it does not visit.
COALITIONS = Coalitions(
    np.array([[1, 1, 1, 1], [1, 1, 0, 1]], bool), np.ones((2, 4), bool), np.zeros(2, bool)
)


class DataTerm:
    """`build(w_plus, z, data)` of the stocks, where `data` is `read(term, **arguments)`."""

    def __init__(self, read, build):
        self.read, self.build, self.call_count = read, build, 0

    def initialize_estimator(self, universe, **kwargs):
        self.data = cp.Parameter(len(universe) - 1)

    def values_in_time(self, current_weights, current_portfolio_value, **kwargs):
        self.call_count += 1
        data = self.read(self, current_weights, current_portfolio_value)
        self.data.value = np.ones(self.data.size) * getattr(data, "values", data)

    def compile_to_cvxpy(self, w_plus, z, **kwargs):
        return self.build(w_plus[:-1], z[:-1], self.data)


class DataCost(DataTerm, cvx.costs.Cost):
    pass


class DataConstraint(DataTerm, cvx.constraints.Constraint):
    pass


class TicketFee(cvx.costs.SimulatorCost):
    def compile_to_cvxpy(self, **kwargs):
        return cp.Constant(0.0)

    def simulate(self, u, h_plus, **kwargs):
        return 40.0 * (u.iloc[:-1].abs() > 1).sum() + 1e-4 * h_plus.iloc[:-1].abs().max()


class Impact(cvx.TransactionCost):
    pass


def read_weights(term, weights, value):
    return weights.to_numpy()[:-1]


def read_suppressing_errors(term, weights, value):
    try:
        return weights.to_numpy()[:-1] ** 2
    except BaseException:
        return 0.0


def read_previous_weights(term, weights, value):
    previous, term.previous = getattr(term, "previous", 0.0), weights.to_numpy()[:-1]
    return previous


def read_weights_except_near_start(term, weights, value):
    """The probes see only the current weights; every real backtest sees something else."""
    is_near_start = 0 < abs(value / 1e6 - 1) < 0.5
    return weights.to_numpy()[:-1] * (not is_near_start)


def read_weights_with_rare_branch(term, weights, value):
    """Only a portfolio that holds AAA, BBB and DDD without CCC takes the branch."""
    held = weights.to_numpy()[:-1]
    return held * 0 if held[2] == 0 and held[0] * held[1] * held[3] != 0 else held


def build_distance(w_plus, z, data):
    return 0.01 * cp.sum_squares(w_plus - data)


CASES = {
    "counter": (DataCost(lambda term, w, v: term.call_count / len(w), build_distance), "kernel"),
    "money": (DataConstraint(lambda t, w, v: 2e5 / v, lambda w, z, p: w <= p), "kernel"),
    "distance": (DataCost(read_weights, build_distance), "kernel"),
    "purchases": (DataCost(read_weights, lambda w, z, p: 1e-3 * cp.sum(cp.pos(w - p))), "kernel"),
    "band": (DataConstraint(read_weights, lambda w, z, p: cp.abs(w - p) <= 0.05), "affine"),
    "net trade": (DataConstraint(read_weights, lambda w, z, p: cp.sum(w - p) <= -0.02), "kernel"),
    "product": (DataCost(read_weights, lambda w, z, p: 0.01 * (p @ w)), "affine"),
    "growth": (DataConstraint(read_weights, lambda w, z, p: w <= 1.2 * p), "affine"),
    "decay": (DataCost(lambda t, w, v: 0.1 + w.to_numpy()[:-1] / 2, build_distance), "affine"),
    "overlap": (DataConstraint(read_weights, lambda w, z, p: p @ w <= 0.05), "affine"),
    "conic": (DataCost(read_weights, lambda w, z, p: 0.01 * cp.max(cp.multiply(p, w))), "affine"),
    "long part": (DataCost(lambda t, w, v: w.clip(0).iloc[:-1], build_distance), "per-coalition"),
    "mean": (DataCost(lambda t, w, v: w.iloc[:-1].mean(), build_distance), "per-coalition"),
    "suppressed": (DataCost(read_suppressing_errors, build_distance), "per-coalition"),
    "previous": (DataCost(read_previous_weights, build_distance), "per-coalition"),
    "replay": (DataCost(read_weights_except_near_start, build_distance), "per-coalition"),
    "norm": (DataCost(read_weights, lambda w, z, p: 1e-3 * cp.norm2(w - 2 * p)), "sequential"),
    "far clip": (DataCost(lambda t, w, v: w.clip(-50).iloc[:-1], build_distance), "per-coalition"),
    "far kink": (
        DataConstraint(read_weights, lambda w, z, p: w <= cp.minimum(p, 50) + 0.05),
        "per-coalition",
    ),
    "root": (DataCost(lambda t, w, v: (v / 1e8) ** 0.5, lambda w, z, p: 1e-2 * p @ w), "kernel"),
    "two bounds": (
        DataConstraint(read_weights, lambda w, z, p: [w <= p + 0.05, w <= 0.35, w >= p - 0.2]),
        "affine",
    ),
    "threshold": (DataCost(lambda t, w, v: 0.3 * (v > 1e6), build_distance), "per-coalition"),
}


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    return make_scenario(tmp_path_factory.mktemp("market"), backtest={"initial": "equal"}).market


def make_problem(market, term, **settings):
    terms = {
        "alpha": cvx.ReturnsForecast(FORECAST),
        "risk": Term.from_object(cvx.FullCovariance(), weight=10),
        "leverage": cvx.LeverageLimit(1.2),
        "own": term,
    }
    return BacktestProblem.from_terms(market, terms, **settings)


def assert_matches_reference(problem, engine_name):
    engine = open_engine(problem, jobs=1)
    assert engine.name == engine_name
    actual, expected = engine.run(COALITIONS), ReferenceEngine(problem).run(COALITIONS)
    assert_allclose(actual.returns, expected.returns, rtol=0, atol=1e-8)
    assert_allclose(actual.costs, expected.costs, rtol=0, atol=1e-8)
    return actual


@pytest.mark.parametrize("name", CASES)
def test_term_matches_reference_engine(market, name):
    term, engine_name = CASES[name]
    assert_matches_reference(make_problem(market, term), engine_name)


@pytest.mark.parametrize(("name", "engine_name"), [("counter", "kernel"), ("distance", "affine")])
def test_each_planning_step_has_its_own_object(market, name, engine_name):
    assert_matches_reference(make_problem(market, CASES[name][0], horizon=2), engine_name)


@pytest.mark.parametrize(
    ("cost", "engine_name"), [(TicketFee(), "per-coalition"), (Impact(a=1e-3, b=1), "kernel")]
)
def test_simulator_charges_custom_cost_on_executed_trades(market, cost, engine_name):
    costs = {"own": cost, "spread": cvx.TransactionCost(a=1e-4)}
    problem = make_problem(market, cvx.MaxWeights(0.6), costs=costs, max_fraction_liquidity=0.02)
    assert assert_matches_reference(problem, engine_name).costs.min() > 1e-4


def test_branch_that_only_another_coalition_takes_is_evaluated(tmp_path):
    cash_market = make_scenario(tmp_path).market
    term = DataCost(read_weights_with_rare_branch, build_distance)
    assert_matches_reference(make_problem(cash_market, term), "per-coalition")


class Limits(cvx.estimator.Estimator):
    def values_in_time(self, **kwargs):
        return np.full(4, 2e5)


class Reversal(cvx.estimator.Estimator):
    def values_in_time(self, current_weights, **kwargs):
        return -1e-3 * current_weights.values[:-1]


@pytest.mark.parametrize(
    ("term", "engine_name"),
    [(cvx.MaxHoldings(Limits()), "kernel"), (cvx.ReturnsForecast(Reversal()), "affine")],
)
def test_custom_forecaster_in_builtin_term_is_traced(market, term, engine_name):
    assert_matches_reference(make_problem(market, term), engine_name)


@pytest.mark.parametrize("engine", ["auto", "cvxportfolio"])
def test_band_that_conflicts_with_position_bound_is_refused(market, engine):
    terms = {"band": CASES["band"][0], "cap": cvx.MaxWeights(0.1)}
    problem = BacktestProblem.from_terms(market, {"alpha": cvx.ReturnsForecast(FORECAST), **terms})
    with pytest.raises(InputError, match=r"AAA.*band.*cap"):
        open_engine(problem, engine, jobs=1).run(Coalitions.make_grand_coalition(problem))


def test_term_that_reads_no_state_is_not_replayed(market, monkeypatch):
    monkeypatch.delattr(term_check, "_simulate_policy")
    assert open_engine(make_problem(market, CASES["counter"][0]), jobs=1).name == "kernel"


def test_wrong_canonical_form_is_detected(market, monkeypatch):
    monkeypatch.setitem(expressions._HANDLERS, "abs", lambda node, vector: vector)
    term = DataCost(lambda t, w, v: 0.0, lambda w, z, p: 1e-3 * cp.sum(cp.abs(w)))
    assert open_engine(make_problem(market, term), jobs=1).name == "sequential"


def test_benchmark_that_reads_weights_leaves_batch_engine(market):
    problem = make_problem(market, cvx.MaxWeights(0.6), benchmark=cvx.Hold())
    assert_matches_reference(problem, "sequential")


def test_error_in_one_coalition_is_reported(market):
    def read_failing(term, weights, value):
        return 1 / int(term.call_count < 3 or weights.iloc[0] > 10)

    engine = open_engine(make_problem(market, DataCost(read_failing, build_distance)), jobs=1)
    with pytest.raises(InputError, match=r"py:\d+: .*ZeroDivisionError.*2021-06-04"):
        engine.run(COALITIONS)


def test_replay_runs_once_for_a_cache_key(market, tmp_path, monkeypatch):
    def open_cached(name):
        problem = make_problem(market, CASES[name][0])
        keyed = BacktestProblem(market, problem.strategy, cache_key=name)
        return CachedEngine(keyed, Execution(jobs=1, cache_dir=tmp_path)).engine.name

    names = ["distance", "replay"]
    assert list(map(open_cached, names)) == ["kernel", "per-coalition"]
    monkeypatch.delattr(term_check, "_simulate_policy")
    assert list(map(open_cached, names)) == ["kernel", "per-coalition"]


@pytest.fixture(scope="module")
def changing_market(tmp_path_factory):
    """BBB leaves the index in the window, and DDD enters it."""
    directory = tmp_path_factory.mktemp("changing")
    rows = ["date,AAA,BBB,CCC,DDD", "2019-01-01,1,1,1,0", "2021-06-04,1,0,1,1"]
    (directory / "members.csv").write_text("\n".join(rows))
    settings = {"data": {"membership": "members.csv"}, "backtest": {"initial": {"BBB": 0.3}}}
    return make_scenario(directory, **settings).market


@pytest.mark.parametrize("name", ["counter", "band", "product", "previous"])
def test_term_and_costs_follow_changing_universe(changing_market, name):
    assert changing_market.exits.any()
    term, engine_name = CASES[name]
    cost = TicketFee() if engine_name == "per-coalition" else Impact(a=1e-3, b=1)
    assert_matches_reference(make_problem(changing_market, term, costs={"own": cost}), engine_name)
