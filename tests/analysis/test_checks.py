from xml.etree import ElementTree

import pytest

import portexplain
from tests.support import CONSTRAINTS, make_random_prices, run_cli, write_policy

SAMPLED = {"estimator": "permutation", "precision": 0.3, "metrics": ["sharpe"]}


def write_large_policy(directory, checks=()):
    constraints = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.1}}
    prices = make_random_prices([f"S{number}" for number in range(12)])
    return write_policy(directory, prices, constraints=constraints, checks=list(checks))


@pytest.mark.parametrize(
    ("check", "code"),
    [
        ({"metric": "sharpe", "min": -50}, 0),
        ({"metric": "sharpe", "min": 50}, 1),
        ({"metric": "turnover", "max": 0.01}, 1),
        ({"metric": "drawdown", "player": "*", "min": -0.5}, 0),
        ({"metric": "return", "player": "cap", "max": -9}, 1),
        ({"metric": "sharpe", "change": "total", "min": 50}, 0),
        ({"metric": "sharp", "min": 0}, 2),
        ({"metric": "sharpe", "player": "caps", "min": 0}, 2),
        ({"metric": "sharpe", "player": "long_only", "min": 0}, 2),
    ],
)
def test_check_sets_exit_code_with_cold_and_warm_cache(tmp_path, check, code):
    policy = write_policy(tmp_path, checks=[check])
    assert [run_cli("attribute", policy).code for _ in range(2)] == [code, code]


def test_zero_share_passes_zero_threshold(tmp_path):
    constraints = CONSTRAINTS | {"loose": {"type": "MaxWeights", "limit": 5}}
    check = {"metric": "sharpe", "player": "loose", "min": 0, "max": 0}
    policy = write_policy(tmp_path, constraints=constraints, checks=[check])
    assert portexplain.attribute(policy).exit_code == 0


def test_threshold_inside_interval_extends_sampling(tmp_path):
    first = portexplain.attribute(write_large_policy(tmp_path), **SAMPLED)
    truth = portexplain.attribute(write_large_policy(tmp_path), estimator="exact").players[0]
    rough, value = first.players[0].shares["sharpe"], truth.shares["sharpe"].value
    limit = max(rough.low, rough.high, key=lambda end: abs(end - value)) * 0.9 + value * 0.1
    assert rough.low < limit < rough.high
    policy = write_large_policy(tmp_path, [{"metric": "sharpe", "player": "S0", "min": limit}])
    result = portexplain.attribute(policy, **SAMPLED)
    assert result.run.backtests > first.run.backtests
    assert result.exit_code == (0 if value > limit else 1)


def test_exhausted_budget_leaves_check_inconclusive(tmp_path):
    options = ("--estimator", "permutation", "--budget", 100, "--format", "json")
    value = run_cli("attribute", write_large_policy(tmp_path), *options).json["players"][0][
        "sharpe"
    ]["value"]
    policy = write_large_policy(tmp_path, [{"metric": "sharpe", "player": "S0", "min": value}])
    outcome = run_cli("attribute", policy, *options)
    assert outcome.code == 3
    assert outcome.json["backtests"] <= 100
    assert "Check inconclusive" in outcome.err


def test_junit_has_a_case_for_each_player(tmp_path):
    checks = [{"metric": "drawdown", "player": "*", "min": -0.5}, {"metric": "sharpe", "min": 50}]
    run_cli("attribute", write_policy(tmp_path, checks=checks), "--junit", tmp_path / "checks.xml")
    suite = ElementTree.parse(tmp_path / "checks.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("6", "1")


@pytest.mark.parametrize(("offset", "code"), [(-0.01, 0), (0.01, 1)])
def test_group_check_evaluates_group_share(tmp_path, offset, code):
    attribution = {"groups": {"first": ["AAA"], "pair": ["BBB", "CCC"]}}
    _, pair = portexplain.attribute(write_policy(tmp_path, attribution=attribution)).groups
    share = pair.shares["sharpe"].value
    checks = [{"metric": "sharpe", "player": "pair", "min": share + offset}]
    policy = write_policy(tmp_path, attribution=attribution, checks=checks)
    result = portexplain.attribute(policy)
    assert result.checks[0].observed.value == pytest.approx(share)
    assert result.exit_code == code
    assert run_cli("diff", policy, policy).code == code


def test_check_on_excluded_player_names_players_flag(tmp_path):
    policy = write_policy(tmp_path, checks=[{"metric": "return", "player": "cap", "min": -9}])
    outcome = run_cli("attribute", policy, "--players", "stocks")
    assert outcome.code == 2
    assert "`cap`, which --players leaves out" in outcome.err
