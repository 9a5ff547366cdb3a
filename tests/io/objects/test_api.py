"""Names, players, caching and errors of the API's functions on policy objects."""

import pickle
import runpy

import cvxportfolio as cvx
import numpy as np
import pandas as pd
import pytest
from cvxportfolio.estimator import DataEstimator

import portexplain
from portexplain import InputError
from portexplain.config import parse_spec
from portexplain.engine.batch.engine import BatchEngine
from portexplain.engine.factory import EngineFactory
from portexplain.io.objects.options import ObjectOptions
from portexplain.io.objects.policy import convert_policies
from portexplain.io.problem import load_problem
from tests.io.objects.support import (
    DATES,
    END,
    START,
    STOCKS,
    WindowMean,
    make_market_data,
    make_policy,
    make_signal,
    make_simulator,
    make_tables,
)
from tests.support import REPO

OPTIONS = {"start": START, "end": END, "jobs": 1}
HAND_WRITTEN = f"""
data: {{returns: returns.csv, returns_dated: start, volumes: volumes.csv}}
backtest:
  start: {START.date()}
  end: {END.date()}
  min_history: 30d
  costs:
    trading: {{type: TransactionCost, a: 0.0002, b: 1}}
    borrow: {{type: HoldingCost, short_fees: 3}}
policy:
  horizon: 2
  include_cash_return: false
  objective:
    alpha: {{type: ReturnsForecast, r_hat: {{file: signal.csv}}}}
    risk: {{type: FullCovariance, weight: 5}}
  constraints:
    LongOnly: {{type: LongOnly}}
    leverage: {{type: LeverageLimit, limit: 1}}
    cap: {{type: MaxWeights, limit: 0.3, planning_steps: [0]}}
"""


def list_term_players(policy, **options):
    game = portexplain.load_game(policy, make_simulator(), **OPTIONS, **options)
    return [name for name in game.players if name not in STOCKS]


def test_objects_give_the_shares_of_their_policy_file(tmp_path):
    for name, table in {**make_tables(), "signal": make_signal()}.items():
        table.to_csv(tmp_path / f"{name}.csv", index_label="Date")
    (tmp_path / "policy.yaml").write_text(HAND_WRITTEN)
    objective = cvx.ReturnsForecast(make_signal()) - 5 * cvx.FullCovariance()
    constraints, cap = [cvx.LongOnly(), cvx.LeverageLimit(1)], cvx.MaxWeights(0.3)
    policy = make_policy(
        [objective, objective], [[*constraints, cap], constraints], include_cash_return=False
    )
    result = portexplain.attribute(policy, make_simulator(), names={"cap": cap}, **OPTIONS)
    expected = portexplain.attribute(tmp_path / "policy.yaml", jobs=1)
    columns = ["sharpe", "return", "drawdown"]
    assert abs(result.player("cap").shares["return"].value) > 1e-3
    pd.testing.assert_frame_equal(
        result.to_frame()[columns], expected.to_frame()[columns], rtol=0, atol=1e-8
    )


def test_terms_are_named_by_class_and_the_leverage_limit_is_not_a_player():
    constraints = [cvx.MaxWeights(0.5), cvx.LeverageLimit(1), cvx.MaxWeights(0.3), cvx.LongOnly()]
    players = list_term_players(make_policy(constraints=constraints))
    assert players == ["MaxWeights", "MaxWeights_2", "LongOnly"]


def test_a_multi_period_policy_matches_names_by_content_after_a_backtest():
    risk, cap, leverage = cvx.FullCovariance(), cvx.MaxWeights(0.3), cvx.LeverageLimit(1)
    cost, constraints = cvx.StocksTransactionCost(), [cvx.MaxWeights(0.5), cap, leverage]
    objective = cvx.ReturnsForecast(WindowMean(20)) - 5 * risk - cost
    policy = make_policy(objective, constraints, planning_horizon=2)
    make_simulator().backtest(policy, DATES[-2])
    players = list_term_players(
        policy,
        names={"cap": cap, "risk": risk},
        optional=["risk", cost, leverage],
        mandatory="MaxWeights",
    )
    assert players == ["risk", "StocksTransactionCost", "cap", "LeverageLimit"]


@pytest.mark.parametrize("container", [list, iter])
def test_a_mandatory_stock_is_not_a_player(container):
    mandatory = container(["KO"])
    game = portexplain.load_game(make_policy(), make_simulator(), mandatory=mandatory, **OPTIONS)
    assert list(game.players) == ["MSFT", "AAPL", "XOM", "BA", "LongOnly"]


def test_diff_finds_the_edited_terms_only():
    forecast, simulator = cvx.ReturnsForecast(WindowMean(20)), make_simulator()
    old = make_policy(forecast - 5 * cvx.FullCovariance())
    cap = cvx.MaxWeights(0.3)
    new = make_policy(forecast - 9 * cvx.FullCovariance(), [*old.constraints[0], cap])
    result = portexplain.diff(old, new, simulator, names={"cap": cap}, **OPTIONS)
    assert {player.name for player in result.players} == {
        "policy.objective.FullCovariance",
        "policy.constraints.cap",
    }
    before, after = (
        np.mean(portexplain.backtest(policy, simulator, **OPTIONS).returns) for policy in (old, new)
    )
    assert result.to_frame()["return"].sum() == pytest.approx(252 * (after - before))


def test_select_takes_objects():
    result = portexplain.select(
        make_policy(), make_simulator(), start=DATES[40], max_drops=1, holdout=0.5, jobs=1
    )
    assert (result.choice_window.start, result.later_window.end) == (f"{DATES[40]:%F}", f"{END:%F}")


def test_equal_content_is_cached_and_edited_data_is_not(monkeypatch):
    def run_attribute(signal):
        risk_limit = cvx.FullCovariance() + cvx.DiagonalCovariance() <= 1e-4  # held as an object
        policy = make_policy(cvx.ReturnsForecast(signal), [cvx.LeverageLimit(1), risk_limit])
        return portexplain.attribute(policy, make_simulator(), players="terms", **OPTIONS)

    signal = make_signal()
    first = run_attribute(signal)
    with monkeypatch.context() as patch:
        patch.delattr(BatchEngine, "run")
        assert run_attribute(signal.copy()).to_dict() == first.to_dict()
    signal.iloc[-4] *= -1
    assert run_attribute(signal).metric("return").full != first.metric("return").full


class GlobalForecast:
    sign = 1

    def values_in_time(self, t, **kwargs):
        return GlobalForecast.sign * make_signal().loc[t]


def test_custom_code_is_not_cached(monkeypatch):
    policy, simulator = make_policy(cvx.ReturnsForecast(GlobalForecast())), make_simulator()
    options = {**OPTIONS, "start": DATES[-3], "players": "terms"}
    first = portexplain.attribute(policy, simulator, **options).metric("return").full
    monkeypatch.setattr(GlobalForecast, "sign", -1)
    assert portexplain.attribute(policy, simulator, **options).metric("return").full != first


def test_a_forecast_that_ends_early_needs_the_last_available_time():
    signal, simulator = make_signal().iloc[:-7], make_simulator()
    with pytest.raises(InputError, match=r"forecast ends on .*use_last_available_time=True"):
        portexplain.backtest(make_policy(cvx.ReturnsForecast(signal)), simulator, **OPTIONS)
    forecast = cvx.ReturnsForecast(DataEstimator(signal, use_last_available_time=True))
    result = portexplain.backtest(make_policy(forecast), simulator, **OPTIONS)
    assert any("is extended" in note for note in result.notes)


class FailingForecast:
    def values_in_time(self, **kwargs):
        raise KeyError("no model")


class MarginSimulator(cvx.MarketSimulator):
    def simulate(self, *args, **kwargs):
        return super().simulate(*args, **kwargs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"simulator": None}, "needs its simulator"),
        ({"simulator": MarginSimulator(market_data=make_market_data())}, "overrides simulate"),
        ({"policy": cvx.Uniform}, "not the class Uniform"),
        ({"policy": "policy.yaml"}, "simulator applies only to a cvxportfolio policy object"),
        (
            {"policy": make_policy(cvx.ReturnsForecast(FailingForecast()))},
            r"test_api.py:\d+: .*FailingForecast raised KeyError",
        ),
        ({"start": "soon"}, "start must be a date"),
        ({"names": {"cap": cvx.MaxWeights(0.1)}}, r"names\['cap'\] is a MaxWeights that is not"),
        ({"optional": ["FullCovarience"]}, "Did you mean `FullCovariance`"),
        ({"optional": ["LongOnly"], "mandatory": [cvx.LongOnly()]}, "in both"),
        ({"initial": pd.Series({"TSLA": 1.0})}, "initial holds TSLA"),
        ({"initial": pd.Series({"KO": np.nan})}, "must be a finite amount"),
        ({"initial": pd.Series({"KO": 5.0}), "initial_value": 9.0}, "sum to 5"),
        ({"initial_value": 0}, "must be a positive amount"),
    ],
)
def test_invalid_argument(arguments, message):
    defaults = {"policy": make_policy(), "simulator": make_simulator(), **OPTIONS}
    with pytest.raises(InputError, match=message):
        portexplain.backtest(**defaults | arguments)


def test_the_sample_script_runs(capsys):
    runpy.run_path(str(REPO / "sample_configs" / "strategy.py"), run_name="__main__")
    first_words = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert {"AAPL", "cap", "policy.objective.FullCovariance"} <= set(first_words)


def test_a_class_without_an_importable_name_reaches_a_worker():
    class LocalForecast(WindowMean):
        pass

    policy = make_policy(cvx.ReturnsForecast(LocalForecast(20)))
    (spec,) = convert_policies([policy], ObjectOptions(make_simulator(), START, END))
    factory = pickle.loads(EngineFactory(load_problem(spec), uses_batch_engine=False).to_bytes())
    problem = factory.problem
    assert problem.strategy.terms["ReturnsForecast"].build(problem.market).r_hat.data.window == 20


@pytest.mark.parametrize(("steps", "message"), [("[2]", "the last is 1"), ("[-1]", "steps from 0")])
def test_planning_steps_outside_the_horizon_are_refused(steps, message):
    with pytest.raises(InputError, match=rf"cap.planning_steps: .*{message}"):
        parse_spec(HAND_WRITTEN.replace("[0]", steps))


def test_window_names_the_frequency_of_a_weekly_simulator():
    simulator = make_simulator(trading_frequency="weekly")
    window = portexplain.backtest(cvx.Uniform(), simulator, jobs=1).window
    assert (window.rebalance, window.periods_per_year) == ("weekly", 52)


def test_attribution_keyword_sets_the_absent_rule_and_groups():
    objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance()
    policy = cvx.SinglePeriodOptimization(objective, [cvx.LeverageLimit(1)], benchmark=cvx.Uniform)
    sectors = pd.Series({stock: f"sector {index % 2}" for index, stock in enumerate(STOCKS)})
    attribution = {"absent": "benchmark", "groups": sectors}
    result = portexplain.attribute(policy, make_simulator(), attribution=attribution, **OPTIONS)
    assert result.absent == "benchmark"
    assert {group.name for group in result.groups} == {"sector 0", "sector 1"}


def test_unknown_keyword_gets_a_suggestion():
    with pytest.raises(TypeError, match=r"'mandatroy'.*mandatory"):
        portexplain.backtest(make_policy(), make_simulator(), mandatroy=["LongOnly"])
