"""The user's own policies and terms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.selection import open_engine
from portexplain.errors import InputError
from tests.engine.scenario import ENGINES, Scenario, make_forecast, make_scenario, write_scenario
from tests.support import OBJECTIVE, replace_sections

SOURCE = """
import cvxportfolio as cvx
import cvxpy as cp

def uniform(present):
    return cvx.Uniform(1.0 if "full_size" in present else 0.5)

def optimizer(present):
    objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance() - cvx.TransactionCost(a=1e-4)
    limits = [cvx.LongOnly(), cvx.LeverageLimit(1), cvx.MaxWeights(0.4)]
    return cvx.SinglePeriodOptimization(objective, limits)

class Blank(cvx.policies.Policy):
    def values_in_time(self, current_weights, **kwargs):
        return current_weights.iloc[1:]

class Broken(cvx.policies.Policy):
    def values_in_time(self, t, current_weights, **kwargs):
        return current_weights * (1 // (t.day - 4)) ** 0

def blank(present):
    return Blank()

def broken(present):
    return Broken()

class Ridge(cvx.costs.Cost):
    def compile_to_cvxpy(self, w_plus, **kwargs):
        return cp.sum_squares(w_plus[:-1])

class Momentum(cvx.costs.Cost):
    def initialize_estimator(self, universe, **kwargs):
        self.held = cp.Parameter(len(universe) - 1)

    def values_in_time(self, current_weights, **kwargs):
        self.held.value = current_weights.values[:-1]

    def compile_to_cvxpy(self, w_plus, **kwargs):
        return self.held @ w_plus[:-1]

class Cap(cvx.constraints.Constraint):
    def compile_to_cvxpy(self, w_plus, **kwargs):
        return 2 * w_plus[:-1] <= 0.4
"""


@pytest.fixture
def directory(tmp_path):
    # Equal sources share one import, which would keep the path of the first test's.
    (tmp_path / "desk.py").write_text(f"{SOURCE}\n# {tmp_path.name}")
    return tmp_path


def make_rule_scenario(directory, function, **keys):
    path = write_scenario(directory, backtest={"costs": {"trading": OBJECTIVE["trading"]}})
    return Scenario.load(replace_sections(path, policy={"python": f"desk:{function}", **keys}))


def test_a_rule_based_policy_sees_its_players_and_never_trades_an_absent_stock(directory):
    case = make_rule_scenario(directory, "uniform", players=["full_size"])
    assert open_engine(case.problem, jobs=1).name == "vectorized"
    assert_allclose(case.run("cvxportfolio", "BBB").weights[0], [[0.25, 0, 0.25, 0.25]] * 4)
    assert_allclose(case.run("cvxportfolio", "full_size").weights[0], 0.125)


def test_python_optimizer_matches_equivalent_yaml(directory):
    from_python = make_rule_scenario(directory, "optimizer").run("cvxportfolio", "AAA", "CCC")
    from_yaml = make_scenario(directory).run("cvxportfolio", "AAA", "CCC")
    assert from_yaml.max_position[0] > 0.1
    assert_allclose(from_python.returns, from_yaml.returns, rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    ("function", "message"),
    [("blank", "2021-06-02.* AAA"), ("broken", r"desk.py:19.*ZeroDivisionError")],
)
def test_faulty_policy_raises_input_error(directory, function, message):
    with pytest.raises(InputError, match=message):
        make_rule_scenario(directory, function).run("cvxportfolio")


def test_custom_term_uses_batch_engine_if_replay_agrees(directory):
    case = make_scenario(
        directory, objective=OBJECTIVE | {"own": {"type": "desk:Ridge", "weight": 0.01}}
    )
    assert open_engine(case.problem, jobs=1).name == "kernel"


def test_a_custom_term_that_reads_the_holdings_stays_on_the_batch_engine(directory):
    own = {"type": "desk:Momentum", "weight": 0.01}
    case = make_scenario(directory, objective=OBJECTIVE | {"own": own})
    assert open_engine(case.problem, jobs=1).name == "affine"


@pytest.mark.parametrize("engine", ENGINES)
def test_no_trade_overrides_custom_per_stock_bound(directory, engine):
    case = make_scenario(
        directory,
        objective={"alpha": make_forecast(10, 10, 10, 10)},
        constraints={"own": {"type": "desk:Cap"}},
        backtest={"initial": "equal"},
    )
    result = case.run(engine, "AAA")
    assert_allclose(result.weights[0, 0], np.array([0.25, 0.2, 0.2, 0.2]))
    assert result.relaxed_periods[0] == 0
