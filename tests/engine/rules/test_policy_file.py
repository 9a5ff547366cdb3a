"""`policy.rule`, from the file to the commands."""

import json

import cvxportfolio as cvx
import jsonschema
import numpy as np
import pytest
from numpy.testing import assert_allclose

from portexplain.config.schema import build_json_schema
from portexplain.engine import processes
from portexplain.engine.selection import open_engine
from portexplain.errors import InputError
from tests.engine.scenario import Scenario, write_scenario
from tests.support import replace_sections, run_cli

TARGET = {"AAA": 0.5, "BBB": 0.2}
SOURCE = """
import cvxportfolio as cvx

class StopLoss(cvx.policies.Policy):
    def __init__(self, floor):
        self.floor = floor

    def values_in_time(self, current_weights, current_portfolio_value, **kwargs):
        print("deciding")
        return 0 * current_weights + (0.2 if current_portfolio_value >= self.floor else 0.0)
"""


def write_rule(directory, rule, name="policy.yaml", **policy):
    (directory / "desk.py").write_text(f"{SOURCE}\n# {directory.name}")
    (directory / "dated.csv").write_text("Date,AAA,BBB\n2021-06-03,0.5,0.2\n2021-06-07,0.1,0.3\n")
    (directory / "weekend.csv").write_text("Date,AAA\n2021-06-05,0.5\n")
    costs = {"spread": {"type": "TransactionCost", "a": 1e-3}}
    path = write_scenario(directory, name=name, backtest={"costs": costs})
    return replace_sections(path, policy={"rule": rule, **policy})


# The weight of AAA after each of the four trades, to within its drift.
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("Hold", [0, 0, 0, 0]),
        ("SellAll", [0, 0, 0, 0]),
        ({"type": "Uniform", "leverage": 2}, [0.5] * 4),
        ({"type": "FixedWeights", "target_weights": TARGET}, [0.5] * 4),
        ({"type": "FixedWeights", "target_weights": {"file": "dated.csv"}}, [0, 0.5, 0.5, 0.1]),
        ({"type": "FixedTrades", "trades_weights": {"AAA": 0.1}}, [0.1, 0.2, 0.3, 0.4]),
        ({"type": "FixedTrades", "trades_weights": {"file": "dated.csv"}}, [0, 0.5, 0.5, 0.6]),
        (
            {"type": "PeriodicRebalance", "target": TARGET, "rebalancing_times": "2021-06-04"},
            [0, 0, 0.5, 0.5],
        ),
        (
            {
                "type": "ProportionalRebalance",
                "target": TARGET,
                "target_matching_times": "2021-06-04",
            },
            [0.25, 0.5, 0.5, 0.5],
        ),
        (
            {"type": "ProportionalTradeToTargets", "targets": {"file": "dated.csv"}},
            [0.5, 0.5, 0.1, 0.1],
        ),
        ({"type": "AdaptiveRebalance", "target": TARGET, "tracking_error": 0.1}, [0.5] * 4),
        ({"type": "AdaptiveRebalance", "target": TARGET, "tracking_error": 0.9}, [0] * 4),
        ({"type": "RankAndLongShort", "signal": {"AAA": -1, "default": 0}}, [-0.5] * 4),
    ],
)
def test_a_rule_of_the_catalog_trades_as_documented(tmp_path, rule, expected):
    case = Scenario.load(write_rule(tmp_path, rule))
    assert open_engine(case.problem, jobs=1).name == "vectorized"
    actual = case.run("batch", "BBB")
    assert_allclose(actual.weights[0, :, 0], expected, atol=0.02)
    assert_allclose(actual.returns, case.run("cvxportfolio", "BBB").returns, rtol=0, atol=1e-10)


def test_a_dated_file_of_weights_is_not_traded_between_its_rows(tmp_path):
    rule = {"type": "FixedWeights", "target_weights": {"file": "dated.csv"}}
    case = Scenario.load(write_rule(tmp_path, rule))
    policy = case.problem.strategy.rule.build_policy(frozenset())
    assert type(policy) is cvx.FixedWeights
    first, second = case.run("batch").weights[0, 1:3, 0]
    assert first == pytest.approx(0.5)
    assert abs(second - 0.5) > 1e-4


@pytest.mark.parametrize(
    ("rule", "policy", "message"),
    [
        ("Hold", {"horizon": 2}, "the `rule` is the whole policy; remove `horizon`"),
        ("LongOnly", {}, "LongOnly is a constraint.*PeriodicRebalance"),
        ("Hold", {"benchmark": "Hold"}, "put it under `policy.rule`"),
        (
            {"type": "FixedWeights", "target_weights": {"file": "weekend.csv"}},
            {},
            "2021-06-05 would never be traded.*2021-06-07",
        ),
        ({"type": "ProportionalTradeToTargets", "targets": TARGET}, {}, "expected a dated file"),
        (
            {"type": "PeriodicRebalance", "target": TARGET, "rebalancing_times": "2021-06-05"},
            {},
            "2021-06-05 is not a rebalancing date",
        ),
    ],
)
def test_an_invalid_rule_is_an_input_error(tmp_path, rule, policy, message):
    with pytest.raises(InputError, match=message):
        Scenario.load(write_rule(tmp_path, rule, **policy)).run("batch")


def test_the_schema_describes_rules(tmp_path):
    rule = {"type": "AdaptiveRebalance", "target": {"type": "Uniform"}, "tracking_error": 0.1}
    validator = jsonschema.Draft202012Validator(build_json_schema())
    assert validator.is_valid(json.loads(write_rule(tmp_path, rule).read_text()))
    assert not validator.is_valid(json.loads(write_rule(tmp_path, rule | {"band": 1}).read_text()))


def test_a_users_rule_passes_verification_and_its_prints_stay_out_of_the_result(tmp_path):
    path = write_rule(tmp_path, {"type": "desk:StopLoss", "floor": 999_900})
    result = run_cli("attribute", path, "--verify", 2, "--format", "json", "--jobs", 1)
    assert result.code == 0
    assert result.json["run"]["engine"] == "sequential"
    assert "because it applies a branch to the portfolio's weights or value" in result.err


@pytest.mark.slow
def test_worker_processes_give_the_same_returns(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MIN_SECONDS_FOR_POOL", -1)
    case = Scenario.load(write_rule(tmp_path, {"type": "desk:StopLoss", "floor": 999_900}))
    coalitions = case.make_coalitions([], ["AAA"], ["BBB", "CCC"])
    actual, expected = (open_engine(case.problem, jobs=jobs).run(coalitions) for jobs in (2, 1))
    np.testing.assert_array_equal(actual.returns, expected.returns)


def run_diff(old, new, *options):
    result = run_cli("diff", old, new, "--format", "json", "--jobs", 1, *options).json
    return [player["name"] for player in result["players"]]


def test_diff_splits_a_rule_by_argument_and_takes_a_change_of_form_whole(tmp_path):
    rule = {"type": "AdaptiveRebalance", "target": TARGET, "tracking_error": 0.1}
    old = write_rule(tmp_path, rule, "old.yaml")
    new = write_rule(tmp_path, rule | {"target": "Uniform", "tracking_error": 0.001}, "new.yaml")
    assert run_diff(old, new) == ["policy.rule"]
    assert sorted(run_diff(old, new, "--split")) == [
        "policy.rule.target",
        "policy.rule.tracking_error",
    ]
    costs = json.loads(old.read_text())["backtest"]["costs"]
    optimized = write_scenario(tmp_path, backtest={"costs": costs})
    assert run_diff(optimized, new) == ["policy.rule"]
