"""The rules on which stocks and terms the findings name, and how."""

import re

import numpy as np
import pytest

import portexplain
from portexplain.analysis.attribute.findings import describe_findings
from portexplain.analysis.backtest import BacktestSummary
from portexplain.analysis.positions import classify_positions
from portexplain.results.performance import DrawdownEpisode
from portexplain.results.shares import Player
from portexplain.results.values import Share
from tests.report import examples
from tests.support import CONSTRAINTS, STOCKS, make_policy_dict, make_random_prices

DRAWDOWN = examples.METRICS[2]


def build_player(name, share, kind="stock", metric="sharpe", **fields):
    """`fields` hold values of `metric`; a tuple is a value and its sampling error."""

    def build_share(value):
        value, error = value if isinstance(value, tuple) else (value, 0.0)
        return Share(value=value, low=value - error, high=value + error)

    for field in fields.keys() & {"with_all_stocks", "small_coalitions"}:
        fields[field] = {metric: build_share(fields[field])}
    if kind == "stock":
        fields.setdefault("position", "held")
    return Player(name=name, kind=kind, shares={metric: build_share(share)}, **fields)


def describe_players(topic, *players, metric=examples.SHARPE, **fields):
    result = examples.build_attribution(metrics=(metric, examples.METRICS[1]))
    update = {"players": players, "metrics": result.metrics[:1], "bootstrap": None, **fields}
    baseline = BacktestSummary(None, {player.name: np.zeros(1) for player in players}, {})
    findings = describe_findings(result.model_copy(update=update), baseline, {})
    return " ".join(finding.text for finding in findings if finding.topic == topic)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0.5, -0.5, 0.0001, 0], ["held", "held", "negligible", "never_held"]),
        ([0.0001, 0.0001], ["held", "held"]),
        ([0.0005] + [0.002] * 499, ["held"] * 500),
    ],
)
def test_position_is_negligible_only_if_small_in_absolute_and_relative_terms(weights, expected):
    weights = np.tile(weights, (3, 1))
    assert classify_positions(weights, np.zeros_like(weights), None) == expected


def test_position_is_the_active_weight_under_absent_benchmark():
    benchmark = np.array([[0.25, 0.25, 0.5]])
    positions = classify_positions(np.array([[0.5, 0.0, 0.5]]), benchmark, benchmark)
    assert positions == ["held", "held", "never_held"]


def test_stock_capped_at_one_basis_point_is_no_driver():
    cap = {"type": "MaxWeights", "limit": {"AAA": 0.5, "BBB": 0.5, "CCC": 1e-4}, "optional": False}
    policy = make_policy_dict(
        make_random_prices(STOCKS[:3]),
        objective={"alpha": {"type": "ReturnsForecast", "r_hat": 0.001}},
        constraints={"long_only": CONSTRAINTS["long_only"], "cap": cap},
    )
    result = portexplain.attribute(policy, jobs=1)
    assert [player.position for player in result.players] == ["held", "held", "negligible"]
    drivers = " ".join(result.select_sentences("drivers"))
    assert "AAA" in drivers and "CCC" not in drivers


def test_substitutes_are_named_apart_from_held_stocks():
    players = [
        build_player("NEVER", 2.0, position="never_held"),
        build_player("TINY", -1.0, position="negligible"),
        build_player("GOOD", 0.3),
        build_player("BAD", -0.2),
        build_player("UNCLEAR", (0.4, 0.5)),
    ]
    assert describe_players("drivers", *players).endswith("GOOD (+0.30) helps; BAD (-0.20) hurts.")
    substitutes = describe_players("substitutes", *players)
    assert substitutes.startswith("NEVER (+2.00) and TINY (-1.00) are barely held")
    assert not re.search("help|hurt", substitutes)


@pytest.mark.parametrize(
    ("part", "expected"), [(0.6, True), (0.4, False), (-0.6, False), ((0.6, 0.2), False)]
)
def test_small_coalitions_are_mentioned_above_half_of_the_share(part, expected):
    text = describe_players("drivers", build_player("AAA", 1.0, small_coalitions=part))
    assert ("For AAA, most of the share comes from small coalitions" in text) == expected


def test_share_and_contribution_of_opposite_sign_are_explained():
    text = describe_players(
        "drivers",
        build_player("AAA", 1.0, contributions={"sharpe": 3.0}),
        build_player("BBB", -0.5, contributions={"sharpe": 0.5}),
    )
    assert "BBB contributed +0.50 but has a share of -0.50: the share is net of" in text


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (0.4, "cap (+0.200, or +0.400 with all stocks present) helps."),
        (0.201, "cap (+0.200) helps."),
        ((0.4, 0.3), "cap (+0.200) helps."),
        (-0.4, "the sign depends on the stocks for cap (+0.200, or -0.400 with all stocks"),
    ],
)
def test_effect_with_all_stocks_is_given_where_it_differs(effect, expected):
    term = build_player("cap", 0.2, "constraint", with_all_stocks=effect)
    assert expected in describe_players("terms", term)


def test_drawdown_has_dates_and_explains_a_positive_share_of_a_loss():
    dates = {"peak": "2022-01-06", "trough": "2022-02-02", "recovery": None}
    losses = {"AAA": -0.009, "BBB": -0.05, "CCC": 0.01}
    episode = DrawdownEpisode(**dates, depth=-0.049, contributions=losses, cash=0, costs=0)
    shares = {"AAA": 0.01, "BBB": -0.07, "CCC": 0.02}
    players = [build_player(name, share, metric="drawdown") for name, share in shares.items()]
    text = describe_players("drawdown", *players, metric=DRAWDOWN, drawdowns=(episode,))
    assert "from 2022-01-06 to 2022-02-02 (not yet recovered)" in text
    assert "came from BBB (-5.00%) and AAA (-0.90%). AAA lost in it yet has a positive" in text


@pytest.mark.parametrize("absent", ["frozen", "benchmark"])
def test_benchmark_is_compared_and_its_rule_suggested(absent):
    policy = make_policy_dict(
        policy={"benchmark": {"type": "Uniform"}}, attribution={"absent": absent}
    )
    result = portexplain.attribute(policy, players="stocks", jobs=1)
    text = " ".join(result.sentences)
    returns = re.search(r"policy returned (\S+)% and its benchmark (\S+)%", text).groups()
    expected = [100 * (curve[-1] - 1) for curve in (result.curves.full, result.curves.benchmark)]
    assert [*map(float, returns)] == pytest.approx(expected, abs=0.005)
    assert ("`absent: benchmark`" in text) == (absent == "frozen")
    assert ("Of the active positions" in text) == (absent == "benchmark")
    if absent == "benchmark":
        stock = result.players[0]
        assert stock.average_active_weight == pytest.approx(stock.average_weight - 0.25)


@pytest.mark.parametrize(("mean", "verdict"), [(0.0, "cannot"), (0.003, "can")])
def test_sharpe_range_matches_the_normal_approximation(mean, verdict):
    prices = make_random_prices(["AAA"], rows=600)
    noise = np.random.default_rng(1).normal(0, 0.01, 600)
    prices["AAA"] = np.cumprod(1 + mean + noise - noise.mean())
    policy = make_policy_dict(
        prices,
        objective={"alpha": {"type": "ReturnsForecast", "r_hat": 0.01}},
        backtest={"end": "2023-04-03"},
    )
    result = portexplain.backtest(policy, jobs=1)
    (sharpe,) = result.ratio_ranges
    assert sharpe.value == pytest.approx(result.metrics[0].value)
    half_width = 1.96 * (252 / result.window.periods) ** 0.5
    assert (sharpe.high - sharpe.low) / 2 == pytest.approx(half_width, rel=0.2)
    assert f"Sharpe ratio {verdict} be told from zero" in result.select_sentences("noise")[0]
