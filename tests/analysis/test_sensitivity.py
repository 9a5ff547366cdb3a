"""`sensitivity`: each variant is the backtest of the edited policy."""

import copy
import csv
import io
import json

import cvxportfolio as cvx
import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain.engine.batch.engine import BatchEngine
from portexplain.engine.interface import SolverFailure
from portexplain.report.output import render
from tests.support import (
    CONSTRAINTS,
    OBJECTIVE,
    STOCKS,
    make_policy_dict,
    make_random_prices,
    run_cli,
    write_policy,
)

METRICS = ["sharpe", "return", "drawdown", "turnover", "costs", "transfer_coefficient"]
VOLUMES = make_random_prices(seed=1) * 2e4
VOLATILITY = {"type": "AnnualizedVolatility", "annualized_vol": 0.06}
IMPACT = OBJECTIVE | {"trading": {"type": "TransactionCost", "a": 1e-4, "b": 1}}
CAP = "policy.constraints.cap.limit"


def edit_document(document, path, value, is_factor=False):
    """Return a copy of a policy's dict with `value` at `path`, or multiplied by it there."""
    edited = container = copy.deepcopy(document)
    *parents, key = path.split(".")
    for name in parents:
        container = container[int(name) if isinstance(container, list) else name]
    if is_factor and isinstance(container[key], dict):
        value = {name: number * value for name, number in container[key].items()}
    elif is_factor:
        value = container[key] * value
    container[key] = value
    return edited


def run_backtest(policy, *arguments, **options):
    result = portexplain.backtest(policy, *arguments, metrics=METRICS, cache=False, **options)
    return {metric.name: metric.value for metric in result.metrics}


def assert_equal_to_backtests(document, tolerance=1e-7, **options):
    """Compare every variant with `backtest`, and return the parameters by path."""
    result = portexplain.sensitivity(document, metrics=METRICS, jobs=1, **options).to_dict()
    written = run_backtest(document)
    assert result["metrics"] == pytest.approx(written, abs=tolerance)
    for parameter in result["parameters"]:
        unit = parameter.get("unit")
        for variant in parameter["variants"]:
            value = f"{variant['value']}d" if unit == "days" else variant["value"]
            edited = edit_document(document, parameter["path"], value, unit == "factor")
            for name, expected in run_backtest(edited).items():
                assert variant[name]["value"] == pytest.approx(expected, abs=tolerance)
                change = expected - written[name]
                assert variant[name]["change"] == pytest.approx(change, abs=2 * tolerance)
                assert variant[name]["low"] <= variant[name]["change"] <= variant[name]["high"]
    return {parameter["path"]: parameter for parameter in result["parameters"]}


def list_values(parameter):
    return [variant["value"] for variant in parameter["variants"]]


def list_statuses(result):
    return [variant.status for _, variant in result.iter_variants()]


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of rows in each call of the batch engine."""
    sizes, run = [], BatchEngine.run

    def record_size(self, coalitions, *arguments):
        sizes.append(len(coalitions))
        return run(self, coalitions, *arguments)

    monkeypatch.setattr(BatchEngine, "run", record_size)
    return sizes


def test_every_limit_and_weight_equals_the_backtest_of_the_edited_policy():
    soft = {"type": "SoftConstraint", "constraint": {"type": "TurnoverLimit", "delta": 0.05}}
    alpha = {"type": "ReturnsForecast", "r_hat": pd.Series([0.004, 0.002, 0.001, -0.002], STOCKS)}
    document = make_policy_dict(
        objective=OBJECTIVE | {"alpha": alpha, "soft": soft | {"weight": 0.003}},
        constraints={
            "floor": {"type": "MinWeights", "limit": -0.01, "when_off": {"limit": -1}},
            "cap": {"type": "MaxWeights", "limit": {"AAA": 0.2, "default": 0.3}},
            "trades": {"type": "MaxTradeWeights", "limit": pd.Series(0.15, STOCKS)},
            "volatility": {"type": "FullCovariance", "max": VOLATILITY},
            "cash": {"type": "MinCashBalance", "c_min": 0},
        },
    )
    parameters = assert_equal_to_backtests(document)
    assert {path.split(".", 2)[2]: list_values(each) for path, each in parameters.items()} == {
        "alpha.weight": [0.9, 1.1],
        "risk.weight": [4.5, 5.5],
        "trading.weight": [0.9, 1.1],
        "soft.weight": [0.0027, 0.0033],
        "soft.constraint.delta": [0.045, 0.055],
        "floor.limit": [-0.011, -0.009],
        "cap.limit": [0.9, 1.1],
        "trades.limit": [0.9, 1.1],
        "volatility.max.annualized_vol": [0.054, 0.066],
    }
    sizes = [max(abs(v["sharpe"]["change"]) for v in p["variants"]) for p in parameters.values()]
    # The volatility limit binds, so only the weight of risk has no effect.
    assert sizes == sorted(sizes, reverse=True) and sizes[-2] > 1e-3


@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        ("policy.objective.trading.a", [0, 0.002]),
        ("policy.objective.alpha.r_hat.half_life", ["20d", "8w"]),
        ("policy.horizon", [2, 1]),
        ("policy.constraints.cap.limit.default", [0.05]),
        ("backtest.reject_trades_below", [30_000]),
    ],
)
def test_a_sweep_equals_the_backtests_of_the_edited_policy(parameter, values):
    alpha = {"type": "ReturnsForecast", "r_hat": {"type": "HistoricalMeanReturn"}}
    cap = {"type": "MaxWeights", "limit": {"AAA": 0.2, "default": 0.3}}
    objective = IMPACT | {"alpha": alpha}
    document = make_policy_dict(
        objective=objective, constraints=CONSTRAINTS | {"cap": cap}, data={"volumes": VOLUMES}
    )
    swept = assert_equal_to_backtests(document, parameter=parameter, values=values)[parameter]
    assert list_values(swept) == sorted(list_values(swept))
    assert any(abs(variant["sharpe"]["change"]) > 1e-4 for variant in swept["variants"])


def make_capacity_policy(**sections):
    return make_policy_dict(
        objective=IMPACT,
        constraints=CONSTRAINTS
        | {
            "cash": {"type": "MinCashBalance", "c_min": 3000},
            "holdings": {"type": "MaxHoldings", "limit": 5e5},
        },
        data={"volumes": VOLUMES},
        **sections,
    )


@pytest.mark.parametrize("engine", ["auto", pytest.param("cvxportfolio", marks=pytest.mark.slow)])
def test_capacity_equals_the_backtests_at_each_value(engine):
    settings = {"round_trades": True, "reject_trades_below": 200, "max_fraction_liquidity": 0.05}
    document = make_capacity_policy(backtest=settings if engine == "auto" else {})
    values, tolerance = ([1e4, 1e7, 1e9], 1e-7) if engine == "auto" else ([1e4], 2e-3)
    assert_equal_to_backtests(
        document, tolerance, parameter="backtest.value", values=values, engine=engine
    )


def test_the_variants_run_in_one_batch_and_a_rerun_reads_the_cache(batch_sizes):
    document, options = make_capacity_policy(), {"parameter": "backtest.value"}
    first = portexplain.sensitivity(document), portexplain.sensitivity(document, **options)
    assert batch_sizes == [15, 3]
    second = portexplain.sensitivity(document), portexplain.sensitivity(document, **options)
    assert batch_sizes == [15, 3] and first == second
    other = portexplain.sensitivity(document, step=0.5, **options)
    assert batch_sizes == [15, 3, 2] and other.parameters != first[1].parameters


def test_a_rule_moves_its_counts_by_whole_numbers():
    rule = {"type": "RankAndLongShort", "signal": {"type": "HistoricalMeanReturn"}, "num_long": 2}
    document = make_policy_dict(backtest={"costs": {"trading": IMPACT["trading"]}})
    document["data"]["volumes"], document["policy"] = VOLUMES, {"rule": rule}
    parameters = assert_equal_to_backtests(document)
    assert {path: list_values(each) for path, each in parameters.items()} == {
        "policy.rule.num_long": [1, 3],
        "policy.rule.num_short": [0, 2],
        "policy.rule.target_leverage": [0.9, 1.1],
    }
    assert_equal_to_backtests(document, parameter="backtest.value", values=[1e4, 1e8])


def test_the_weights_of_nested_risk_models_are_parameters():
    models = [{"type": "FullCovariance"}, {"type": "DiagonalCovariance", "weight": 2}]
    risk = {"type": "WorstCaseRisk", "riskmodels": models, "weight": 20}
    document = make_policy_dict(objective=OBJECTIVE | {"risk": risk})
    path = "policy.objective.risk.riskmodels.1.weight"
    assert list_values(assert_equal_to_backtests(document, 1e-5, parameter=path)[path]) == [
        1.8,
        2.2,
    ]


def test_cvxportfolio_objects_are_varied_like_a_file():
    def build_policy(limit):
        objective = cvx.ReturnsForecast() - 5 * cvx.FullCovariance()
        return cvx.SinglePeriodOptimization(objective, [cvx.LongOnly(), cvx.MaxWeights(limit)])

    returns = make_random_prices().pct_change().iloc[1:].assign(cash=0.0)
    data = cvx.UserProvidedMarketData(returns, cash_key="cash", min_history=pd.Timedelta("90D"))
    simulator, window = cvx.MarketSimulator(market_data=data), {"start": "2021-06-18"}
    result = portexplain.sensitivity(build_policy(0.2), simulator, metrics=METRICS, **window)
    (sweep,) = [each for each in result.parameters if each.path.endswith(".limit")]
    expected = run_backtest(build_policy(0.22), simulator, **window)
    assert sweep.variants[1].metrics["return"].value == pytest.approx(expected["return"], abs=1e-8)


def test_a_users_constraint_is_varied_and_no_python_refuses_it(tmp_path):
    (tmp_path / "limits.py").write_text(
        "import cvxportfolio as cvx\n"
        "class Cap(cvx.constraints.Constraint):\n"
        "    def __init__(self, size):\n"
        "        self.size = size\n"
        "    def compile_to_cvxpy(self, w_plus, **kwargs):\n"
        "        return w_plus[:-1] <= self.size\n"
    )

    def write_variant(size):
        cap = {"type": "limits:Cap", "size": size}
        return write_policy(tmp_path, name=f"{size}.yaml", constraints=CONSTRAINTS | {"cap": cap})

    result = portexplain.sensitivity(write_variant(0.2), metrics=["return"], jobs=1)
    assert result.parameters[0].path == "policy.constraints.cap.size"
    actual = result.parameters[0].variants[0].metrics["return"].value
    assert actual == pytest.approx(run_backtest(write_variant(0.18))["return"], abs=1e-8)
    assert "--no-python refuses" in run_cli("sensitivity", write_variant(0.2), "--no-python").err


def test_an_infeasible_or_invalid_variant_does_not_stop_the_others():
    document = make_policy_dict(constraints=CONSTRAINTS | {"invested": {"type": "NoCash"}})
    result = portexplain.sensitivity(document, parameter="cap", values=[0.3, 0.2, -0.1, 0.4])
    assert list_statuses(result) == ["infeasible", "infeasible", None, None]
    _, coupled, feasible, written = result.to_dict()["parameters"][0]["variants"]
    assert coupled == {
        "value": 0.2,
        "status": "infeasible",
        "reason": "the policy is infeasible on 2021-06-01: cap and invested cannot hold together",
    }
    expected = run_backtest(edit_document(document, CAP, 0.3))["sharpe"]
    assert feasible["sharpe"]["value"] == pytest.approx(expected, abs=1e-7)
    assert written["sharpe"]["change"] == written["sharpe"]["high"] == 0
    assert result.exit_code == 0 and result.sentences[0].startswith("Not scored: cap.limit at -0.1")
    invalid = portexplain.sensitivity(document, parameter="leverage.limit", values=[-1])
    assert invalid.parameters[0].variants[0].reason == "must be at least 0, found -1"
    assert all(render(invalid, name) for name in ("table", "markdown", "html"))


def test_an_unbounded_or_bankrupt_variant_says_so():
    document = make_policy_dict(constraints={})
    result = portexplain.sensitivity(document, parameter="risk.weight", values=[0, 1e-3, 10])
    assert list_statuses(result) == ["unbounded", "bankrupt", None]


def test_a_policy_that_is_infeasible_as_written_is_an_error():
    constraints = {"cap": {"type": "MaxWeights", "limit": 0.24}, "invested": {"type": "NoCash"}}
    with pytest.raises(portexplain.InputError, match="infeasible on 2021-06-01"):
        portexplain.sensitivity(make_policy_dict(constraints=constraints))


def test_a_solver_failure_is_not_scored(monkeypatch):
    run = BatchEngine.run

    def fail_at_one_weight(self, coalitions, *arguments):
        if any(term.weight == 7 for term in self.problem.strategy.terms.values()):
            raise SolverFailure("no progress", coalitions.take([0]), "2021-06-02")
        return run(self, coalitions, *arguments)

    monkeypatch.setattr(BatchEngine, "run", fail_at_one_weight)
    result = portexplain.sensitivity(make_policy_dict(), parameter="risk.weight", values=[6, 7, 8])
    assert list_statuses(result) == [None, "failed", None]
    assert result.parameters[0].variants[1].metrics == {} and result.exit_code == 4


def test_an_interruption_keeps_the_finished_variants(monkeypatch):
    run = BatchEngine.run

    def interrupt_at_horizon_3(self, *arguments):
        if self.problem.strategy.horizon == 3:
            raise KeyboardInterrupt
        return run(self, *arguments)

    monkeypatch.setattr(BatchEngine, "run", interrupt_at_horizon_3)
    result = portexplain.sensitivity(make_policy_dict(), parameter="policy.horizon", values=[2, 3])
    assert list_statuses(result) == [None, "interrupted"] and result.exit_code == 130


def test_the_findings_separate_effects_from_noise():
    document = make_policy_dict(
        constraints=CONSTRAINTS | {"loose": {"type": "MinWeights", "limit": -5}},
        backtest={"start": "2021-04-12", "end": "2021-07-02"},
    )
    text = " ".join(portexplain.sensitivity(document, metrics=["volatility", "sharpe"]).sentences)
    assert "Volatility is most sensitive to leverage.limit" in text
    assert "Volatility improves by more than market noise with leverage.limit at 0.9" in text
    assert "No change in Sharpe can be told from market noise" in text
    assert "No metric changes at the values scored for loose.limit." in text
    capacity = portexplain.sensitivity(make_policy_dict(), parameter="backtest.value")
    assert capacity.sentences[0].startswith("No metric depends on the portfolio's size")


def test_evaluate_scores_the_same_dates_as_backtest():
    document, dates = make_policy_dict(), "2021-06-04:2021-06-11"
    result = portexplain.sensitivity(
        document, parameter=CAP, values=[0.2], metrics=METRICS, evaluate=dates
    )
    actual = {name: each.value for name, each in result.parameters[0].variants[0].metrics.items()}
    expected = run_backtest(edit_document(document, CAP, 0.2), evaluate=dates)
    assert actual == pytest.approx(expected, abs=1e-7) and result.window.periods == 5


def test_a_short_window_has_no_ranges():
    result = portexplain.sensitivity(make_policy_dict(backtest={"end": "2021-06-03"}))
    assert result.to_dict()["parameters"][0]["variants"][0]["sharpe"]["low"] is None
    assert "too short to resample" in render(result, "table")


def test_the_command_writes_the_documented_json_csv_and_plot(tmp_path):
    policy, plot = write_policy(tmp_path), tmp_path / "tornado.svg"
    result = run_cli("sensitivity", policy, "--format", "json", "--step", 0.25, "--plot", plot).json
    cap = next(each for each in result["parameters"] if each["path"] == CAP)
    assert result["schema"] == 1 and list(cap) == ["path", "value", "variants"]
    assert cap["value"] == 0.4 and list_values(cap) == [0.3, 0.5]
    assert list(cap["variants"][0]) == ["value", "sharpe", "return", "drawdown"]
    assert list(cap["variants"][0]["sharpe"]) == ["value", "change", "low", "high"]
    assert "cap.limit at 0.3" in plot.read_text()
    sweep = run_cli("sensitivity", policy, "--parameter", CAP, "--values=0.5,0.3", "--format=csv")
    first, _ = csv.DictReader(io.StringIO(sweep.out))
    assert (first["path"], first["as_written"], first["value"]) == (CAP, "0.4", "0.3")
    change = cap["variants"][0]["sharpe"]["change"]
    assert float(first["sharpe_change"]) == pytest.approx(change, abs=1e-7)


def test_numpy_values_are_accepted():
    result = portexplain.sensitivity(make_policy_dict(), parameter=CAP, values=np.array([0.5, 0.3]))
    assert result.to_frame()["value"].tolist() == [0.3, 0.5]
    assert json.dumps(result.to_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--parameter", "policy.constraints.cap.limt"], f"Did you mean `{CAP}`?"),
        (["--parameter", "cap.limt"], "Did you mean `cap.limit`?"),
        (["--parameter", "policy.constraints"], "It holds policy.constraints.leverage.limit and"),
        (["--parameter", "backtest.reject_trades_below"], "is not set"),
        (["--values", "1,2"], "--values needs --parameter"),
        (["--parameter", CAP, "--values", "5%"], "expected a number, found `5%`"),
        (["--parameter", "policy.horizon", "--values", "1.5"], "expected a whole number"),
        (["--parameter", "backtest.value", "--values", "1,000,000"], "no thousands separator"),
        (["--parameter", CAP, "--values", ","], "--values is empty"),
        (["--parameter", CAP, "--values", "1", "--step", "0.2"], "Give only one"),
        (["--step", "0"], "must be a fraction above 0"),
    ],
)
def test_bad_options_name_the_cause(arguments, message, tmp_path):
    result = run_cli("sensitivity", write_policy(tmp_path), *arguments)
    assert result.code == 2 and message in " ".join(result.err.split())
