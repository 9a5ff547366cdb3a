"""The transfer coefficient against its formula, and as a payoff of each game."""

import cvxportfolio as cvx
import numpy as np
import pytest

import portexplain
from portexplain import BacktestProblem, MarketData
from portexplain.problem import Rule, Strategy
from tests.engine.random_policies import DENSE_TICKERS
from tests.support import STOCKS, make_policy_dict, make_random_prices

METRICS = ["transfer_coefficient"]
FORECASTS = dict(zip(STOCKS, (3e-3, -1e-3, 2e-3, 1e-3), strict=True))
ALPHA = {"type": "ReturnsForecast", "r_hat": FORECASTS}


def compute_coefficient(policy, **options):
    return portexplain.backtest(policy, metrics=METRICS, **options).metrics[0].value


@pytest.mark.parametrize("risk", ["FullCovariance", "DiagonalCovariance", "FactorModelCovariance"])
def test_policy_without_constraints_or_costs_has_one(risk):
    policy = make_policy_dict(
        objective={"alpha": ALPHA, "risk": {"type": risk, "weight": 50}},
        constraints={},
        policy={"benchmark": {"type": "Uniform"}},
        data={"cash_rate": 0.05},
    )
    assert compute_coefficient(policy) == pytest.approx(1, abs=1e-9)


def test_volatility_limit_serves_as_the_risk_model():
    constraints = {"risk": {"type": "FullCovariance", "max": 1e-5}}
    policy = make_policy_dict(objective={"alpha": ALPHA}, constraints=constraints)
    assert compute_coefficient(policy) == pytest.approx(1, abs=1e-9)


def test_policy_without_a_risk_model_has_the_cosine():
    policy = make_policy_dict(objective={"alpha": ALPHA}, data={"cash_rate": 0})
    alpha, weights = np.array([*FORECASTS.values()]), np.array([0.4, 0, 0.4, 0.2])
    expected = alpha @ weights / np.linalg.norm(alpha) / np.linalg.norm(weights)
    assert compute_coefficient(policy) == pytest.approx(expected)


def test_rule_has_zero():
    market = MarketData.from_frames(
        prices=make_random_prices(), start="2021-06-01", end="2021-06-15", min_history="90D"
    )
    problem = BacktestProblem(market, Strategy(rule=Rule.from_object(cvx.Uniform())))
    values = {each.name: each.value for each in portexplain.backtest(problem).metrics}
    assert values["transfer_coefficient"] == 0 != values["return"]


@pytest.mark.parametrize("absent", ["frozen", "benchmark"])
def test_reduced_coalitions_agree_with_cvxportfolio(absent):
    policy = make_policy_dict(
        make_random_prices(DENSE_TICKERS),
        backtest={"initial": "equal", "end": "2021-06-04", "reject_trades_below": 2000},
        policy={"benchmark": {"type": "Uniform"}},
        attribution={"absent": absent},
    )
    game, reference = (
        portexplain.load_game(policy, metrics=METRICS, engine=engine)
        for engine in ("auto", "cvxportfolio")
    )
    masks = np.random.default_rng(0).random((3, len(game.players))) < [[0.15], [0.15], [0.9]]
    assert np.abs(game(masks)).min() > 1e-3
    assert game(masks) == pytest.approx(reference(masks), abs=1e-6)


def test_shares_sum_to_the_coefficient_of_the_backtest():
    policy = make_policy_dict()
    result = portexplain.attribute(policy, metrics=METRICS, bootstrap=True)
    total = sum(player.shares[METRICS[0]].value for player in result.players)
    assert total == pytest.approx(compute_coefficient(policy))


def test_diff_measures_each_version_by_its_own_risk_model():
    old = make_policy_dict(objective={"alpha": ALPHA})
    new = make_policy_dict(
        objective={"alpha": ALPHA, "risk": {"type": "FullCovariance", "weight": 30}},
        backtest={"rebalance": "weekly"},
    )
    metric = portexplain.diff(old, new, metrics=METRICS).metrics[0]
    expected = compute_coefficient(old), compute_coefficient(new)
    assert (metric.baseline, metric.full) == pytest.approx(expected)
