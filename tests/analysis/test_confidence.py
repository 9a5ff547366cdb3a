"""Paired ranges in a diff, and checks with `confidence`."""

import numpy as np
import pytest

import portexplain
from portexplain.analysis.checks import Threshold, evaluate_checks
from portexplain.analysis.significance import find_significant_rows
from portexplain.games.confidence import Bounds
from portexplain.games.metrics import METRICS, MetricInputs, get_resampling_flags
from portexplain.games.paired import compute_paired_changes
from portexplain.shapley.interface import Estimate
from tests.support import CONSTRAINTS, OBJECTIVE, make_random_prices, run_cli, write_policy

PRICES = make_random_prices(rows=180)
WINDOW = {"start": "2021-06-01", "end": "2021-08-30"}
TIGHTER_CAP = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.3}}
HIGHER_RISK = OBJECTIVE | {"risk": {"type": "FullCovariance", "weight": 15}}


def write_versions(directory, backtest=None, **new):
    old = write_policy(directory, PRICES, name="old.yaml", backtest=WINDOW)
    return old, write_policy(directory, PRICES, backtest=WINDOW | (backtest or {}), **new)


def get_width(bounds):
    return bounds.high - bounds.low


def test_range_of_return_change_is_close_to_normal_theory(tmp_path):
    result = portexplain.diff(*write_versions(tmp_path, constraints=TIGHTER_CAP), jobs=1)
    old, new = (np.diff(x) / x[:-1] for x in (result.curves.baseline, result.curves.full))
    standard_error = result.window.periods_per_year * (new - old).std() / len(old) ** 0.5
    metric = result.metric("return")
    assert get_width(metric.bootstrap) == pytest.approx(2 * 1.96 * standard_error, rel=0.25)
    assert metric.bootstrap.low + metric.bootstrap.high == pytest.approx(2 * metric.change)
    assert get_width(result.players[0].bootstrap["return"]) == pytest.approx(
        get_width(metric.bootstrap)
    )


def test_every_format_shows_the_ranges(tmp_path):
    paths = write_versions(tmp_path, constraints=TIGHTER_CAP, objective=HIGHER_RISK)
    document = run_cli("diff", *paths, "--format", "json").json
    total = document["metrics"]["sharpe"]["bootstrap"]
    assert total["low"] < total["high"]
    assert all("bootstrap" in player["drawdown"] for player in document["players"])
    assert sum("be told from noise" in sentence for sentence in document["sentences"]) == 1
    for name in ("table", "markdown", "html"):
        assert "Whole change" in run_cli("diff", *paths, "--format", name).out
    frame = portexplain.diff(*paths).to_frame()
    assert (frame["sharpe_total_bootstrap_low"] == total["low"]).all()
    assert (frame["sharpe_bootstrap_low"] < frame["sharpe"]).all()


@pytest.mark.parametrize(("estimator", "budget"), [("permutation", 24), ("sage", 24)])
def test_sampled_shares_have_ranges_close_to_the_exact_ones(tmp_path, estimator, budget):
    constraints = TIGHTER_CAP | {"leverage": {"type": "LeverageLimit", "limit": 0.8}}
    constraints["turnover"] = {"type": "TurnoverLimit", "delta": 0.05}
    constraints["cash"] = {"type": "MinCashBalance", "c_min": 3e5}
    paths = write_versions(tmp_path, constraints=constraints, objective=HIGHER_RISK)
    exact = portexplain.diff(*paths, split=True)
    sampled = portexplain.diff(*paths, split=True, estimator=estimator, budget=budget)
    assert not sampled.run.exact
    assert get_width(sampled.metric("sharpe").bootstrap) == pytest.approx(
        get_width(exact.metric("sharpe").bootstrap)
    )
    for player in sampled.players:
        expected = get_width(exact.player(player.name).bootstrap["return"])
        assert 0.3 < get_width(player.bootstrap["return"]) / expected < 3


def test_different_rebalance_pairs_the_rows(tmp_path):
    benchmark = {"benchmark": {"type": "Uniform"}}
    common = {"prices": PRICES, "policy": benchmark, "attribution": {"metrics": list(METRICS)}}
    old = write_policy(tmp_path, name="old.yaml", backtest=WINDOW, **common)
    new = write_policy(tmp_path, backtest=WINDOW | {"rebalance": "weekly"}, **common)
    result = portexplain.diff(old, new)
    assert all(m.bootstrap.low <= m.change <= m.bootstrap.high for m in result.metrics)
    # Unpaired, the range would be wider than that of either version's own return.
    years = (len(result.curves.dates) - 1) / 261
    own_width = 2 * 1.96 * result.metric("volatility").baseline / years**0.5
    assert 0 < get_width(result.metric("return").bootstrap) < 0.6 * own_width


def test_window_edit_and_its_total_have_no_range(tmp_path):
    paths = write_versions(tmp_path, {"start": "2021-07-01"}, constraints=TIGHTER_CAP)
    result = portexplain.diff(*paths)
    assert result.metric("sharpe").bootstrap is None
    assert not result.player("backtest.start").bootstrap
    assert get_width(result.player("policy.constraints.cap").bootstrap["sharpe"]) > 0
    assert any("because the window was edited" in sentence for sentence in result.sentences)


@pytest.mark.parametrize(
    ("metric", "subject"),
    [
        ("sharpe", {"change": "total"}),
        ("drawdown", {"change": "total"}),
        ("turnover", {"change": "policy.constraints"}),
        ("costs", {}),
    ],
)
def test_confidence_tolerates_only_a_violation_within_noise(tmp_path, metric, subject):
    def get_outcomes(*limits):
        checks = [{"metric": metric, **subject, **limit} for limit in limits]
        return portexplain.diff(
            *write_versions(tmp_path, constraints=TIGHTER_CAP, checks=checks)
        ).checks

    [probe] = get_outcomes({"min": -99, "confidence": 0.95})
    value, bounds = probe.observed.value, probe.bootstrap
    within, beyond = (value + factor * (bounds.high - value) for factor in (0.9, 1.1))
    outcomes = get_outcomes(
        {"min": within},
        {"min": within, "confidence": 0.95},
        {"min": beyond, "confidence": 0.95},
        {"min": beyond, "confidence": 0.999},
        {"max": value + 1.1 * (bounds.low - value), "confidence": 0.95},
    )
    assert [each.status for each in outcomes] == ["failed", "passed", "failed", "passed", "failed"]


def test_wildcard_widens_each_players_bound(tmp_path):
    check = {"metric": "return", "min": 0, "confidence": 0.95}
    checks = [check | {"player": "AAA"}, check | {"player": "*"}]
    result = portexplain.attribute(write_policy(tmp_path, PRICES, backtest=WINDOW, checks=checks))
    single, corrected = (each for each in result.checks if each.subject == "AAA")
    assert corrected.test_count == len(result.players)
    assert get_width(corrected.bootstrap) > 1.15 * get_width(single.bootstrap)


@pytest.mark.parametrize("engine", ["auto", "cvxportfolio"])
def test_period_trading_sums_to_the_totals(tmp_path, engine):
    game = portexplain.load_game(write_policy(tmp_path), engine=engine)
    result = game.run_backtests(np.ones(len(game.players), bool), get_resampling_flags(["costs"]))
    assert result.period_turnover.shape == result.returns.shape
    assert result.period_turnover.sum() == pytest.approx(result.turnover[0])
    assert result.period_costs == pytest.approx(2e-4 * result.period_turnover, abs=1e-9)


def test_paired_changes_match_the_diff(tmp_path):
    paths, runs = write_versions(tmp_path, constraints=TIGHTER_CAP), []
    for game in map(portexplain.load_game, paths):
        backtests = game.run_backtests(np.ones(len(game.players), bool))
        runs.append((MetricInputs(backtests, game.reference_returns), game.span))
    [changes] = compute_paired_changes(runs, ["sharpe", "drawdown"])
    for name, change in changes.items():
        metric = portexplain.diff(*paths).metric(name)
        expected = metric.change, metric.bootstrap.low, metric.bootstrap.high
        assert change[:3] == pytest.approx(expected, abs=1e-5)


def build_estimate(value, half_width):
    values = np.array([[value]])
    low, high = values - half_width, values + half_width
    return Estimate(values, low, high, np.zeros(1), values[0], "auto", 2, "budget")


class FixedResampler:
    def compute_bounds(self, metric, values, payoffs, confidence):
        return Bounds(values - 1, values + 1)


@pytest.mark.parametrize(
    ("value", "status"), [(-0.7, "passed"), (-0.9, "inconclusive"), (-1.3, "failed")]
)
def test_sampling_error_makes_a_borderline_test_inconclusive(value, status):
    threshold = Threshold("sharpe", "player", "A", 0.0, None, "", confidence=0.95)
    estimate = build_estimate(value, 0.2)
    [outcome] = evaluate_checks([threshold], estimate, ["A"], ["sharpe"], FixedResampler())
    assert outcome.status == status


@pytest.mark.parametrize(("half_width", "expected"), [(0.0, True), (0.05, False)])
def test_share_is_significant_only_beyond_its_sampling_error(half_width, expected):
    bounds = Bounds(np.array([0.02]), np.array([0.04]))
    assert find_significant_rows(build_estimate(0.03, half_width), 0, bounds) == [expected]


def test_bootstrap_gives_the_policy_a_range(tmp_path):
    policy = write_policy(tmp_path, PRICES, backtest=WINDOW)
    result = portexplain.attribute(policy, metrics=["sharpe", "turnover"], bootstrap=True)
    assert all(m.bootstrap.low < m.full < m.bootstrap.high for m in result.metrics)


def test_window_of_two_periods_reports_that_it_is_not_tested(tmp_path):
    checks = [{"metric": "return", "min": 99, "confidence": 0.95}]
    outcome = run_cli(
        "attribute", write_policy(tmp_path, backtest={"end": "2021-06-03"}, checks=checks)
    )
    assert outcome.code == 0
    assert "too few" in outcome.out


@pytest.mark.parametrize("confidence", [95, 1, 0.05])
def test_confidence_outside_its_range_is_an_input_error(tmp_path, confidence):
    checks = [{"metric": "return", "min": 0, "confidence": confidence}]
    outcome = run_cli("validate", write_policy(tmp_path, checks=checks))
    assert outcome.code == 2
    assert "such as 0.95" in outcome.err
