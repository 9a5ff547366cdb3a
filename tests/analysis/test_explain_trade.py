"""`explain-trade`, on a problem that can be solved on paper."""

import csv
import io

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain import BacktestProblem, InputError, MarketData
from tests.support import (
    CONSTRAINTS,
    OBJECTIVE,
    make_policy_dict,
    make_random_prices,
    replace_sections,
    run_cli,
    write_policy,
)

STOCKS = ["A", "B", "C"]
DATE = "2021-06-01"
FORECASTS = {"A": 0.06, "B": 0.01, "C": 0.02}
COVARIANCE = pd.DataFrame([[0.04, 0.02, 0], [0.02, 0.04, 0], [0, 0, 0.04]], STOCKS, STOCKS)
RISK = {
    "type": "FactorModelCovariance",
    "F": {"common": {"A": 0.02**0.5, "B": 0.02**0.5, "C": 0}},
    "d": {"A": 0.02, "B": 0.02, "C": 0.04},
}
BUDGETS = {
    "linear": {
        "type": "FactorMaxLimit",
        "factor_exposure": {"all": dict.fromkeys(STOCKS, 1)},
        "limit": 0.8,
    },
    "leverage": {"type": "LeverageLimit", "limit": 0.8},
}
EXPECTED_GRADIENT = {"alpha": 0.01, "risk": -0.024, "long_only": 0.018, "cap": 0, "budget": -0.004}
PRICES = make_random_prices(STOCKS)


def make_sections(budget="linear", objective=None, constraints=None, **sections):
    return {
        "objective": {"alpha": {"type": "ReturnsForecast", "r_hat": FORECASTS}, "risk": RISK}
        | (objective or {}),
        "constraints": {
            "long_only": {"type": "LongOnly"},
            "cap": {"type": "MaxWeights", "limit": 0.6},
            "budget": BUDGETS[budget],
        }
        | (constraints or {}),
        "data": {"cash_rate": 0},
    } | sections


def make_policy(**sections):
    return make_policy_dict(PRICES, **make_sections(**sections))


def explain_stocks(policy, *arguments, date=DATE, **options):
    result = portexplain.explain_trade(policy, *arguments, date=date, **options)
    return {stock.name: stock for stock in result.stocks}


def make_optimizer(*constraints, cost=None):
    objective = cvx.ReturnsForecast(pd.Series(FORECASTS)) - cvx.FullCovariance(COVARIANCE)
    budget = cvx.LeverageLimit(0.8)
    return cvx.SinglePeriodOptimization(
        objective if cost is None else objective - cost,
        [cvx.LongOnly(), cvx.MaxWeights(0.6), budget, *constraints],
    )


def make_simulator():
    returns = PRICES.pct_change().shift(-1).assign(cash=0.0)
    data = cvx.UserProvidedMarketData(returns, cash_key="cash", min_history=pd.Timedelta("90D"))
    return cvx.MarketSimulator(market_data=data)


@pytest.mark.parametrize("budget", BUDGETS)
def test_worked_example(budget, tmp_path):
    path = write_policy(tmp_path, PRICES, **make_sections(budget))
    result = run_cli("explain-trade", path, "--date", DATE, "--format", "json").json
    stocks = {stock["name"]: stock for stock in result["stocks"]}
    assert (result["schema"], result["date"]) == (1, DATE)
    assert [each["weight_before"] for each in stocks.values()] == [0, 0, 0]
    assert [each["weight_after"] for each in stocks.values()] == pytest.approx([0.6, 0, 0.2])
    assert stocks["B"]["gradient"] == pytest.approx(EXPECTED_GRADIENT, abs=1e-12)
    assert [each["entry_forecast"] for each in stocks.values()] == [
        None,
        pytest.approx(0.028),
        None,
    ]
    multipliers = {each["name"]: each["multiplier"] for each in result["constraints"]}
    assert multipliers == pytest.approx({"cap": 0.008, "long_only": 0.018, "budget": 0.004})
    assert all(each["active"] for each in result["constraints"])


def test_constraints_are_ranked_by_the_gain_of_their_removal():
    result = portexplain.explain_trade(make_policy(), date=DATE)
    assert [each.name for each in result.constraints] == ["long_only", "cap", "budget"]
    # Without the cap, w = (0.65, 0, 0.15), and without the budget, w = (0.6, 0, 0.25).
    assert [each.objective_gain for each in result.constraints[1:]] == pytest.approx([2e-4, 1e-4])


def test_sentences_explain_the_stock_and_idle_cash():
    result = portexplain.explain_trade(make_policy(), date=DATE, stocks=["B"])
    assert [stock.name for stock in result.stocks] == ["B"]
    assert result.sentences[:2] == (
        "B is not held: alpha (+1.00%) pulls it up; risk (-2.40%) pulls it down; long_only "
        "(+1.80%) holds it up; budget (-0.400%) holds it down. It would be bought at a forecast "
        "above 2.80%, and its forecast is 1.00%.",
        "Cash is 20.00% of the portfolio: without budget it would be 15.00%.",
    )


def test_idle_cash_without_a_binding_constraint_names_the_resisting_term():
    policy = make_policy(objective={"risk": RISK | {"weight": 10}})
    policy["policy"]["constraints"] = {}
    assert "mainly through risk" in portexplain.explain_trade(policy, date=DATE).sentences[0]


def test_entry_forecast_is_before_the_weight_and_includes_the_spread():
    halved = {name: value / 2 for name, value in FORECASTS.items()}
    objective = {
        "alpha": {"type": "ReturnsForecast", "r_hat": halved, "weight": 2},
        "trading": {"type": "TransactionCost", "a": {"A": 0, "B": 0.002, "C": 0}},
    }
    assert explain_stocks(make_policy(objective=objective))["B"].entry_forecast == pytest.approx(
        0.015
    )


def test_multipliers_that_are_not_unique_are_the_smallest_but_entry_uses_the_largest():
    objective = {"risk": RISK | {"weight": 0}}
    policy = make_policy(
        objective=objective, constraints={"cap": {"type": "MaxWeights", "limit": 0.4}}
    )
    result = portexplain.explain_trade(policy, date=DATE)
    multipliers = {each.name: each.multiplier for each in result.constraints}
    assert multipliers == pytest.approx({"budget": 0.01, "cap": 0.06, "long_only": 0})
    assert result.stocks[1].entry_forecast == pytest.approx(0.02)


def test_removal_that_is_unbounded_ranks_first():
    policy = make_policy(objective={"risk": RISK | {"weight": 0}})
    del policy["policy"]["constraints"]["cap"], policy["policy"]["constraints"]["long_only"]
    policy["policy"]["constraints"]["budget"] = BUDGETS["leverage"]
    result = portexplain.explain_trade(policy, date=DATE)
    assert result.to_dict()["constraints"][0]["objective_gain"] is None
    assert "would be unbounded" in result.sentences[-1]


@pytest.mark.parametrize("horizon", [1, 3])
def test_edited_policy_buys_just_above_the_entry_forecast(horizon):
    def make_edited(forecast):
        alpha = {"type": "ReturnsForecast", "r_hat": FORECASTS | {"B": forecast}, "decay": 0.9}
        objective = {"alpha": alpha, "trading": {"type": "TransactionCost", "a": 0.004}}
        return make_policy(
            objective=objective, policy={"horizon": horizon}, data={"cash_rate": 0.05}
        )

    stock = explain_stocks(make_edited(0.01))["B"]
    assert ("later_steps" in stock.gradient) == (horizon > 1)
    assert stock.gradient["cash"] == pytest.approx(-0.05 / 252, rel=0.1)
    below, above = (
        portexplain.backtest(make_edited(stock.entry_forecast + step)).weights["B"][0]
        for step in (-1e-7, 1e-7)
    )
    assert below == 0 < above


def test_weights_equal_those_of_the_backtest_on_a_later_date():
    policy = make_policy_dict(backtest={"round_trades": True})
    backtest, stocks = portexplain.backtest(policy), explain_stocks(policy, date="2021-06-08")
    period = backtest.dates.index("2021-06-08")
    for name, stock in stocks.items():
        assert stock.weight_after == pytest.approx(backtest.weights[name][period], abs=1e-12)
        assert sum(stock.gradient.values()) == pytest.approx(0, abs=1e-12)
        assert list(stock.gradient) == [*OBJECTIVE, *CONSTRAINTS, "cash"]


def test_stock_without_a_price_is_not_tradable():
    prices = PRICES.copy()
    prices.loc["2021-06-02", "C"] = np.nan
    policy = make_policy_dict(prices, **make_sections())
    result = portexplain.explain_trade(policy, date="2021-06-02", stocks="C")
    assert result.stocks[0].gradient["not_tradable"] != 0
    assert result.stocks[0].entry_forecast is None
    assert "has no price" in result.sentences[0]


def test_policy_object_is_explained():
    stocks = explain_stocks(make_optimizer(), make_simulator(), start=DATE, end="2021-06-10")
    assert stocks["B"].gradient["LongOnly"] == pytest.approx(0.018)
    assert stocks["B"].entry_forecast == pytest.approx(0.028)


class HoldingsPenalty(cvx.costs.Cost):
    """Charges each weight at a rate that grows with the square of the current weight."""

    def initialize_estimator(self, universe, **kwargs):
        self._rates = cp.Parameter(len(universe) - 1)

    def values_in_time(self, t, current_weights, **kwargs):
        self._rates.value = 0.01 * current_weights.to_numpy()[:-1] ** 2
        assert t <= pd.Timestamp("2021-06-03"), "evaluated after the date"

    def compile_to_cvxpy(self, w_plus, **kwargs):
        return w_plus[:-1] @ self._rates


def test_term_that_reads_the_holdings_is_evaluated_only_up_to_the_date():
    market = MarketData.from_frames(
        prices=PRICES, start=DATE, end="2021-06-15", min_history="90D", cash_rate=0
    )
    terms = {
        "alpha": cvx.ReturnsForecast(pd.Series(FORECASTS)),
        "risk": cvx.FullCovariance(COVARIANCE),
        "own": HoldingsPenalty(),
    }
    stock = explain_stocks(BacktestProblem.from_terms(market, terms), date="2021-06-03")["A"]
    assert stock.gradient["own"] == pytest.approx(-0.01 * stock.weight_before**2)
    assert sum(stock.gradient.values()) == pytest.approx(0, abs=1e-12)


class NormPenalty(cvx.costs.Cost):
    """A cost without a canonical form."""

    def compile_to_cvxpy(self, w_plus, **kwargs):
        return 0.005 * cp.norm2(w_plus[:-1])


def test_term_without_a_canonical_form_is_explained_on_cvxpy():
    policy, window = make_optimizer(cost=NormPenalty()), {"start": DATE, "end": "2021-06-04"}
    stocks = explain_stocks(policy, make_simulator(), date="2021-06-02", **window)
    weights = np.array([stock.weight_after for stock in stocks.values()])
    gradients = [stock.gradient["NormPenalty"] for stock in stocks.values()]
    assert gradients == pytest.approx(-0.005 * weights / np.linalg.norm(weights), abs=1e-7)
    assert max(abs(sum(stock.gradient.values())) for stock in stocks.values()) < 1e-8
    # At the margin, B takes the budget from C, and has no gradient of the norm at zero.
    expected = 0.04 * weights[0] - stocks["C"].gradient["LeverageLimit"]
    assert stocks["B"].entry_forecast == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("horizon", [1, 2])
def test_cvxpy_duals_agree_with_the_derived_ones(horizon):
    prices = make_random_prices()
    prices.loc["2021-06-03", "DDD"] = np.nan
    policy = make_policy_dict(prices, policy={"horizon": horizon, "benchmark": {"type": "Uniform"}})
    expected, actual = (
        portexplain.explain_trade(policy, date="2021-06-03", engine=engine)
        for engine in ("auto", "cvxportfolio")
    )
    columns = ["weight_after", "entry_forecast", "gradient_alpha", "gradient_risk", "gradient_cash"]
    pd.testing.assert_frame_equal(
        actual.to_frame()[columns], expected.to_frame()[columns], atol=1e-7
    )
    assert max(abs(sum(stock.gradient.values())) for stock in actual.stocks) < 1e-8
    gains = [
        {each.name: each.objective_gain for each in one.constraints} for one in (actual, expected)
    ]
    assert gains[0] == pytest.approx(gains[1], abs=1e-9)


def write_python_policy(directory, expression):
    (directory / "strategy.py").write_text(
        "import cvxportfolio as cvx\nimport pandas as pd\n\n"
        f"def build(present):\n    return {expression}\n"
    )
    path = write_policy(directory, PRICES, data={"cash_rate": 0})
    return replace_sections(path, policy={"python": "strategy:build"})


def test_python_policy_is_explained_and_has_multipliers(tmp_path):
    path = write_python_policy(
        tmp_path,
        f"cvx.SinglePeriodOptimization(cvx.ReturnsForecast(pd.Series({FORECASTS})) - "
        f"cvx.FullCovariance(pd.DataFrame({COVARIANCE.to_dict()})), "
        "[cvx.MaxWeights(0.6), cvx.LongOnly(), cvx.LeverageLimit(0.8)])",
    )
    assert explain_stocks(path)["B"].entry_forecast == pytest.approx(0.028)
    for engine in ("cvxportfolio", "auto"):
        result = portexplain.backtest(path, metrics=["transfer_coefficient"], engine=engine)
        assert result.metrics[0].value == pytest.approx(0.939336, abs=1e-6)
    means = {name: each.mean for name, each in result.multipliers.constraints.items()}
    assert means == pytest.approx({"MaxWeights": 0.008, "LongOnly": 0.018, "LeverageLimit": 0.004})


def test_rule_is_rejected(tmp_path):
    result = run_cli(
        "explain-trade", write_python_policy(tmp_path, "cvx.Uniform()"), "--date", DATE
    )
    assert result.code == 2
    assert "is a rule, not an optimisation" in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"date": "2021-06-05"}, "The nearest are 2021-06-04 and 2021-06-07"),
        ({"date": "2021-06-15"}, "The nearest is 2021-06-14"),
        ({"date": "2020-01-01"}, "The nearest is 2021-06-01"),
        ({"date": "June"}, "must be a date such as"),
        ({"date": DATE, "stocks": ["D"]}, "is no stock of the universe"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        portexplain.explain_trade(make_policy(), **options)


def test_every_format_shows_the_entry_forecast(tmp_path):
    path = write_policy(tmp_path, PRICES, **make_sections())
    outputs = {
        name: run_cli("explain-trade", path, "--date", DATE, "--format", name).out
        for name in ("table", "markdown", "html", "csv")
    }
    row = list(csv.DictReader(io.StringIO(outputs.pop("csv"))))[1]
    assert (float(row["entry_forecast"]), float(row["gradient_risk"])) == pytest.approx(
        (0.028, -0.024)
    )
    assert all("2.80%" in text and "0.0180" in text for text in outputs.values())


def test_backtest_and_attribute_report_multipliers_over_time(tmp_path):
    path = write_policy(tmp_path, PRICES, **make_sections())
    for command in ("backtest", "attribute"):
        history = run_cli(command, path, "--format", "json").json["multipliers"]
        budget = history["constraints"]["budget"]
        assert budget["values"] == pytest.approx([0.004] * len(history["dates"]))
        assert budget["mean_cost"] == pytest.approx(0.004 * 252)
    assert "Multiplier of budget" in run_cli("backtest", path, "--format", "html").out
    assert portexplain.backtest(path).to_frame("multipliers")["cap"].mean() == pytest.approx(0.008)


def test_multipliers_over_time_equal_those_of_each_date():
    policy = make_policy_dict(policy={"horizon": 2})
    history = portexplain.backtest(policy).multipliers
    for each in portexplain.explain_trade(policy, date=history.dates[4]).constraints:
        assert history.constraints[each.name].values[4] == pytest.approx(each.multiplier, abs=1e-12)
    assert history.constraints["leverage"].values[4] > 0


@pytest.mark.parametrize("engine", ["auto", "cvxportfolio"])
def test_transfer_coefficient_of_the_worked_example(engine):
    result = portexplain.backtest(make_policy(), metrics=["transfer_coefficient"], engine=engine)
    assert result.metrics[0].value == pytest.approx(0.939336, abs=1e-6)
