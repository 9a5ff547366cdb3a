"""The shared valid and invalid inputs, through the command line."""

import json

import pytest

from tests.support import SHARED, needs_shared, run_cli

pytestmark = needs_shared
TOLERANCES = {"sharpe": 2e-5, "return": 2e-6, "drawdown": 1e-6}
SCREEN_WIDTH, SCREEN_HEIGHT = 80, 24


def parametrize_policies(kind):
    actual = sorted((SHARED / "inputs" / kind).glob("*/policy.yaml"))
    return pytest.mark.parametrize("policy", actual, ids=lambda path: path.parent.name)


@parametrize_policies("same")
def test_every_layout_gives_the_expected_shares(policy):
    expected = json.loads((policy.parent.parent / "expected.json").read_text())
    result = run_cli("attribute", policy, "--format", "json").json
    for metric, tolerance in TOLERANCES.items():
        shares = {player["name"]: player[metric]["value"] for player in result["players"]}
        expected_shares = {name: values[metric] for name, values in expected["players"].items()}
        assert shares == pytest.approx(expected_shares, abs=tolerance)
        for end in ("baseline", "full"):
            assert result["metrics"][metric][end] == pytest.approx(
                expected[end][metric], abs=tolerance
            )


@parametrize_policies("refused")
def test_invalid_input_exits_2_with_the_expected_words(policy):
    outcome = run_cli("attribute", policy)
    assert (outcome.code, outcome.out) == (2, "")
    message = outcome.err.replace(str(policy.parent), "")
    for word in (policy.parent / "message_names.txt").read_text().split():
        assert word in message


def assert_matches_clean_twin(outcome, policy):
    assert outcome.code == 0, outcome.err
    twin = run_cli("backtest", policy.parent / "clean" / "policy.yaml", "--format", "json")
    for metric, tolerance in TOLERANCES.items():
        expected = twin.json["metrics"][metric]["value"]
        assert outcome.json["metrics"][metric]["value"] == pytest.approx(expected, abs=tolerance)
    assert str(policy.parent) not in outcome.out


@parametrize_policies("ordinary")
def test_ordinary_input_gives_the_result_of_its_clean_twin(policy):
    assert_matches_clean_twin(run_cli("backtest", policy, "--format", "json"), policy)


@parametrize_policies("ambiguous")
def test_ambiguous_input_exits_2_or_gives_the_result_of_its_clean_twin(policy):
    outcome = run_cli("backtest", policy, "--format", "json")
    if outcome.code == 0 and (policy.parent / "clean").is_dir():
        assert_matches_clean_twin(outcome, policy)
        return
    assert (outcome.code, outcome.out) == (2, "")
    message = outcome.err.replace(str(policy.parent), "")
    for line in (policy.parent / "message_names.txt").read_text().splitlines():
        assert line in message
    assert sum(len(line) // SCREEN_WIDTH + 1 for line in message.splitlines()) <= SCREEN_HEIGHT
