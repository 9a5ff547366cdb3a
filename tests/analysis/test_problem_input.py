"""Analyses of a BacktestProblem that is built from DataFrames and cvxportfolio objects."""

import cvxportfolio as cvx
import numpy as np
import pytest

import portexplain
from portexplain.problem import Term
from tests.support import OBJECTIVE, make_random_prices, write_policy

TIMING = {"start": "2021-06-01", "end": "2021-06-15"}


def make_problem(**timing):
    market = portexplain.MarketData.from_frames(
        prices=make_random_prices(), cash_rate=0.01, min_history="90D", **TIMING | timing
    )
    terms = {
        "alpha": cvx.ReturnsForecast(),
        "risk": Term.from_object(cvx.FullCovariance(), weight=5),
        "long_only": Term.from_object(cvx.LongOnly(), is_optional=False),
        "leverage": Term.from_object(cvx.LeverageLimit(1), is_optional=False),
        "cap": cvx.MaxWeights(0.4),
    }
    return portexplain.BacktestProblem.from_terms(market, terms)


@pytest.fixture
def policy_file(tmp_path):
    """The policy of `make_problem`, as files."""
    return write_policy(tmp_path, objective={name: OBJECTIVE[name] for name in ("alpha", "risk")})


def get_shares(result):
    return {
        (player.name, metric): share.value
        for player in result.players
        for metric, share in player.shares.items()
    }


def test_attribution_equals_that_of_policy_file(policy_file):
    expected = portexplain.attribute(policy_file, flow=True)
    actual = portexplain.attribute(make_problem(), flow=True)
    assert get_shares(actual) == pytest.approx(get_shares(expected), abs=1e-8)
    assert (actual.window, actual.sentences) == (expected.window, expected.sentences)
    assert actual.provenance.policy_hashes == actual.provenance.data == {}


def test_attribution_writes_no_file(tmp_path, monkeypatch, cache_dir):
    monkeypatch.chdir(tmp_path)
    assert portexplain.attribute(make_problem()).players
    assert [*tmp_path.iterdir(), *cache_dir.iterdir()] == []


def test_backtest_and_game_equal_those_of_policy_file(policy_file):
    sources = make_problem(), policy_file
    actual, expected = (portexplain.backtest(source, without="cap") for source in sources)
    assert actual.returns == pytest.approx(expected.returns, abs=1e-10)
    masks = np.eye(5, dtype=bool)
    actual, expected = (portexplain.load_game(source)(masks) for source in sources)
    assert actual == pytest.approx(expected, abs=1e-8)


def test_window_reports_rebalancing_frequency_of_market():
    result = portexplain.backtest(make_problem(end="2021-07-01", rebalance="weekly"))
    assert result.window.rebalance == "weekly"


def test_select_and_diff_reject_problem():
    problem = make_problem()
    with pytest.raises(portexplain.InputError, match="needs a policy file"):
        portexplain.select(problem)
    with pytest.raises(portexplain.InputError, match="needs a policy file"):
        portexplain.diff(problem, problem)
