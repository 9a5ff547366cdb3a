"""Policies with exact Shapley values from stock cvxportfolio."""

import json

import pytest

import portexplain
from tests.support import SHARED, needs_shared

CASES = (
    "stocks_and_terms",
    "idle",
    "fully_invested",
    "held_frozen",
    "held_excluded",
    "long_short",
    "active_risk",
    "price_gaps",
    "listing",
    "paper_74",
    "market_impact",
    "multi_period",
    "monthly_vol_target",
    "planned/absent_benchmark",
    "planned/small_positions",
)
TOLERANCES = {"sharpe": 2e-5, "return": 2e-6, "drawdown": 1e-6}

pytestmark = [needs_shared, pytest.mark.parametrize("name", CASES)]


def load_expected(name):
    expected = json.loads((SHARED / "cases" / f"{name}.expected.json").read_text())
    errors = expected["reference_error"]
    return expected, {metric: TOLERANCES[metric] + 10 * errors[metric] for metric in TOLERANCES}


@pytest.mark.parametrize("engine", ["auto", pytest.param("cvxportfolio", marks=pytest.mark.slow)])
def test_every_share_matches(name, engine):
    expected, tolerances = load_expected(name)
    path = SHARED / "cases" / f"{name}.yaml"
    result = portexplain.attribute(path, estimator="exact", engine=engine, cache=False).to_dict()
    players = {player["name"]: player for player in result["players"]}
    assert players.keys() == expected["players"].keys()
    for metric, tolerance in tolerances.items():
        for end in ("baseline", "full"):
            actual = result["metrics"][metric][end]
            assert actual == pytest.approx(expected[end][metric], abs=tolerance)
        shares = {player: row[metric]["value"] for player, row in players.items()}
        expected_shares = {player: row[metric] for player, row in expected["players"].items()}
        assert shares == pytest.approx(expected_shares, abs=tolerance)


@pytest.mark.slow
def test_the_policy_as_written_matches_on_cvxportfolio(name):
    expected, tolerances = load_expected(name)
    path = SHARED / "cases" / f"{name}.yaml"
    game = portexplain.load_game(path, engine="cvxportfolio", cache=False, jobs=1)
    (actual,) = game([[True] * len(game.players)])
    for value, (metric, tolerance) in zip(actual, tolerances.items(), strict=True):
        assert value == pytest.approx(expected["full"][metric], abs=tolerance)
