"""The reference engine against unmodified cvxportfolio, and its handling of solver failures."""

import cvxportfolio as cvx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from portexplain.engine.conic import solver
from portexplain.engine.interface import SolverFailure
from tests.engine.scenario import DATES, make_random_volumes, make_scenario
from tests.support import OBJECTIVE, make_random_prices


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("horizon", [1, 2])
def test_grand_coalition_matches_unmodified_cvxportfolio(tmp_path, horizon):
    prices = make_random_prices()
    returns = prices.pct_change().shift(-1).assign(cash=1.01 ** (1 / 252) - 1)
    data = cvx.UserProvidedMarketData(
        returns,
        make_random_volumes(prices),
        prices,
        cash_key="cash",
        min_history=pd.Timedelta("90D"),
    )
    policy = cvx.MultiPeriodOptimization(
        cvx.ReturnsForecast() - 5 * cvx.FullCovariance() - cvx.TransactionCost(a=1e-4),
        [cvx.LongOnly(), cvx.LeverageLimit(1), cvx.MaxWeights(0.4)],
        planning_horizon=horizon,
        solver="CLARABEL",
        **dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12),
    )
    simulator = cvx.MarketSimulator(market_data=data, costs=[cvx.TransactionCost(a=1e-4)])
    expected = simulator.backtest(policy, DATES[0], DATES[-1])
    actual = make_scenario(tmp_path, objective=OBJECTIVE, policy={"horizon": horizon}).run(
        "cvxportfolio"
    )
    assert np.abs(expected.returns).min() > 1e-5
    assert_allclose(actual.returns[0], expected.returns, rtol=0, atol=1e-9)


def test_iteration_limit_causes_a_retry(tmp_path, monkeypatch):
    case = make_scenario(tmp_path)
    expected = case.run("cvxportfolio").returns
    monkeypatch.setattr(solver, "_ATTEMPT_SETTINGS", ({"max_iter": 2}, {}))
    assert_allclose(case.run("cvxportfolio").returns, expected, rtol=0, atol=1e-12)


def test_failure_of_every_attempt_raises_with_the_date_and_coalition(tmp_path, monkeypatch):
    monkeypatch.setattr(solver, "_ATTEMPT_SETTINGS", ({"max_iter": 2}, {"max_iter": 3}))
    with pytest.raises(SolverFailure, match=r"2021-06-02.*MaxIterations") as raised:
        make_scenario(tmp_path).run("cvxportfolio", "BBB")
    assert raised.value.coalition.stocks.tolist() == [[True, False, True, True]]


def test_progress_sums_to_the_backtest_count(tmp_path):
    case, increments = make_scenario(tmp_path), []
    case.create_engine("cvxportfolio").run(
        case.make_coalitions([], ["AAA"]), progress=increments.append
    )
    assert increments == [0.25] * 8
