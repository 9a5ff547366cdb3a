"""Partial coalitions that go bankrupt or are highly levered, from the engine to the reports."""

import numpy as np
import pytest

import portexplain
from portexplain import InputError
from portexplain.engine.interface import OutputFlags
from portexplain.games.bootstrap import ResampledMetricInputs, Resamples
from portexplain.games.metrics import METRICS, MetricInputs
from portexplain.report.output import render
from tests.support import make_random_prices, run_cli, write_policy

ENGINES = ["auto", "cvxportfolio"]
CRASH_DATE = "2021-06-09"
LONG_ONLY = {"type": "LongOnly", "optional": False}


def write_crash_policy(directory, limit=1, when_off=10, crash=0.7, constraints=None, **sections):
    """The policy buys only AAA, which is multiplied by `crash` on CRASH_DATE."""
    prices = make_random_prices(["AAA", "BBB"])
    prices.loc[CRASH_DATE:, "AAA"] *= crash
    leverage = {"type": "LeverageLimit", "limit": limit, "when_off": {"limit": when_off}}
    return write_policy(
        directory,
        prices,
        objective={"alpha": {"type": "ReturnsForecast", "r_hat": {"AAA": 0.02, "BBB": 0.01}}},
        constraints={"long_only": LONG_ONLY, "leverage": leverage} | (constraints or {}),
        **sections,
    )


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("rebalance", ["daily", "weekly"])
def test_bankrupt_coalition_is_scored(tmp_path, engine, rebalance):
    policy = write_crash_policy(tmp_path, backtest={"rebalance": rebalance, "end": "2021-06-30"})
    game = portexplain.load_game(policy, metrics=list(METRICS), engine=engine, jobs=1)
    backtests = game.run_backtests([True, True, False], OutputFlags.PROFITS | OutputFlags.DETAIL)
    row, returns = game.market.row_dates.get_loc(CRASH_DATE), backtests.returns[0]
    period = np.searchsorted(game.market.row_starts, row) - 1
    assert backtests.bankruptcy_row[0] == row
    assert backtests.path[0, :row].all() and not backtests.path[0, row:].any()
    assert returns[period] == -1
    assert returns[period + 1 :] == pytest.approx(game.market.period_cash[period + 1 :])
    assert not backtests.weights[0, period + 1 :].any()
    assert backtests.profits.sum() == pytest.approx(returns.sum())
    metrics = dict(zip(METRICS, game.compute_payoffs(backtests)[0], strict=True))
    assert np.isfinite(list(metrics.values())).all()
    for name in ("drawdown", "active_drawdown", "total_return", "cagr", "calmar"):
        assert metrics[name] == -1


def test_resampled_metrics_are_minus_one_only_with_bankruptcy_period(tmp_path):
    game = portexplain.load_game(write_crash_policy(tmp_path), engine="cvxportfolio", jobs=1)
    backtests = game.run_backtests([True, True, False])
    resamples = Resamples.draw(50, game.market.row_starts, seed=0)
    history = ResampledMetricInputs(MetricInputs(backtests, game.reference_returns), resamples)
    path = np.cumprod(np.insert(1 + backtests.returns[0][resamples.periods], 0, 1, axis=1), axis=1)
    assert 0 < np.sum(path[:, -1] == 0) < 50
    drawdown = (path / np.maximum.accumulate(path, axis=1)).min(axis=1) - 1
    assert METRICS["drawdown"].function(history)[:, 0] == pytest.approx(drawdown, abs=1e-9)
    assert METRICS["total_return"].function(history)[:, 0] == pytest.approx(path[:, -1] - 1)


@pytest.mark.parametrize("engine", ENGINES)
def test_first_finding_names_only_responsible_term(tmp_path, engine):
    policy = write_crash_policy(tmp_path, constraints={"cap": {"type": "MaxWeights", "limit": 20}})
    options = {"flow": True, "over_time": True, "bootstrap": True, "jobs": 1}
    result = portexplain.attribute(policy, metrics=["cagr", "drawdown"], engine=engine, **options)
    finding = result.sentences[0]
    assert result.to_dict()["run"]["bankrupt"] > 0
    assert "went bankrupt" in finding
    assert "without leverage: give it `optional: false`" in finding
    share = result.player("leverage").shares["return"].value
    flow = result.flows[0]
    assert sum(flow.stocks.values()) + flow.cash + flow.costs == pytest.approx(share)
    assert sum(result.over_time.shares["leverage"]) == pytest.approx(share)
    for name in ("table", "markdown", "html", "json"):
        assert "went bankrupt" in render(result, name)


def test_csv_warns_on_stderr(tmp_path):
    options = ("--engine", "cvxportfolio", "--jobs", 1, "--players", "terms", "--format", "csv")
    outcome = run_cli("attribute", write_crash_policy(tmp_path), *options, "--quiet")
    assert outcome.code == 0
    assert outcome.err.startswith("Warning: 1 partial coalition went bankrupt")


@pytest.mark.parametrize(("when_off", "expected"), [(3, False), (3.1, True)])
def test_leverage_finding_starts_above_three_times(tmp_path, when_off, expected):
    result = portexplain.attribute(write_crash_policy(tmp_path, when_off=when_off, crash=1))
    assert result.run.bankrupt == 0
    assert (result.run.highly_levered > 0) == expected
    assert ("own leverage of 1.00 (up to 3.10)" in result.sentences[0]) == expected


def test_finding_names_terms_that_substitute_for_each_other(tmp_path):
    constraints = {
        "floor": {"type": "MinWeights", "limit": -5},
        "cap": {"type": "MaxWeights", "limit": 0.6},
    }
    policy = write_crash_policy(tmp_path, crash=1, constraints=constraints)
    cold, warm, uncached = (
        portexplain.attribute(policy, seed=seed, **options).sentences[0]
        for seed, options in [(0, {}), (1, {}), (0, {"cache": False, "jobs": 1})]
    )
    assert "without leverage and cap: give one of them" in cold
    assert cold == warm == uncached


def test_finding_omits_supersets_of_another_cause(tmp_path):
    # Leverage 4 needs `leverage` absent. A bankruptcy needs `cap` absent as well.
    policy = write_crash_policy(tmp_path, constraints={"cap": {"type": "MaxWeights", "limit": 2}})
    result = portexplain.attribute(policy)
    assert result.run.highly_levered > result.run.bankrupt > 0
    assert "That happens without leverage: give it" in result.sentences[0]


def test_finding_without_responsible_term(tmp_path):
    # The policy sells everything, but an absent stock stays frozen in the portfolio.
    prices = make_random_prices(["AAA", "BBB"])
    policy = write_policy(
        tmp_path,
        prices,
        objective={"alpha": {"type": "ReturnsForecast", "r_hat": {"AAA": -0.02, "BBB": -0.01}}},
        constraints={"long_only": LONG_ONLY, "cap": {"type": "MaxWeights", "limit": 2}},
        backtest={"initial": {"AAA": 0.5, "BBB": 0.5}},
    )
    finding = portexplain.attribute(policy).sentences[0]
    assert "No absent term is behind it" in finding
    assert "players='terms'" in finding
    assert "absent: excluded" in finding


@pytest.mark.parametrize("engine", ENGINES)
def test_bankrupt_policy_as_written_is_an_error(tmp_path, engine):
    with pytest.raises(InputError, match=f"the policy goes bankrupt on {CRASH_DATE}"):
        portexplain.attribute(write_crash_policy(tmp_path, limit=8), engine=engine, jobs=1)


@pytest.mark.parametrize("engine", ENGINES)
def test_backtest_gives_bankruptcy_date_and_verifies(tmp_path, engine):
    policy = write_crash_policy(tmp_path)
    result = portexplain.backtest(policy, without=["leverage"], verify=True, engine=engine, jobs=1)
    assert (result.bankrupt_on, result.verification.coalitions) == (CRASH_DATE, 1)
    for name in ("table", "markdown", "html"):
        assert f"bankrupt on {CRASH_DATE}" in render(result, name)


@pytest.mark.parametrize("engine", ENGINES)
def test_diff_joins_edits_of_bankrupt_hybrid(tmp_path, engine):
    def write_version(name, limit, cap):
        constraints = {"cap": {"type": "MaxWeights", "limit": cap, "optional": False}}
        return write_crash_policy(tmp_path, limit, constraints=constraints, name=name)

    old, new = write_version("old.yaml", 1, 9), write_version("new.yaml", 9, 1)
    result = portexplain.diff(old, new, shares=True, players="terms", engine=engine, jobs=1)
    (player,) = result.players
    assert f"bankrupt on {CRASH_DATE}" in player.joined_because
    assert "old.yaml, 1 partial coalition went bankrupt" in result.sentences[0]


@pytest.mark.parametrize("engine", ENGINES)
def test_benchmark_scores_bankrupt_coalitions(tmp_path, engine):
    prices = make_random_prices()
    prices.loc[CRASH_DATE:, "DDD"] *= 0.5
    forecasts = {"AAA": 0.04, "BBB": 0.03, "CCC": 0.02, "DDD": 0.01}
    policy = write_policy(
        tmp_path,
        prices,
        objective={"alpha": {"type": "ReturnsForecast", "r_hat": forecasts}},
        constraints={"long_only": LONG_ONLY, "leverage": {"type": "LeverageLimit", "limit": 3}},
        data={"prices": {"file": "prices.csv", "adjusted": True}},
    )
    options = (
        "--estimator",
        "antithetic",
        "--budget",
        15,
        "--metric",
        "total_return",
        "--format",
        "json",
    )
    outcome = run_cli("benchmark", policy, *options, "--engine", engine, "--jobs", 1)
    # DDD is bought only when alone, and then loses everything: a quarter of the orders.
    assert outcome.json["games"][0]["exact"]["total_return"][3] == pytest.approx(-0.25, abs=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_select_reports_bankruptcy_first(tmp_path, engine):
    policy = write_crash_policy(tmp_path)
    result = portexplain.select(policy, players="terms", holdout=0.2, engine=engine, jobs=1)
    assert result.bankrupt == 1
    assert "without leverage" in result.sentences[0]
