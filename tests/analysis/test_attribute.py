import itertools

import numpy as np
import pytest

import portexplain
from portexplain import InputError
from tests.support import CONSTRAINTS, OBJECTIVE, REPO, make_random_prices, write_policy

BY_HAND = REPO / "sample_configs" / "by_hand.yaml"
TWELVE_STOCKS = [f"S{number}" for number in range(12)]


def get_shares(result, metric="return"):
    return {player.name: player.shares[metric].value for player in result.players}


def test_unheld_substitute_has_positive_share_and_finding():
    result = portexplain.attribute(BY_HAND)
    substitute = result.player("B")
    assert get_shares(result) == pytest.approx({"A": 0.18, "B": 0.06})
    assert (substitute.average_weight, substitute.profit) == pytest.approx((0, 0), abs=1e-9)
    assert substitute.leave_one_out["return"] == pytest.approx(0, abs=1e-9)
    assert substitute.add_one["return"] == pytest.approx(0.12)
    assert result.player("A").leave_one_out["return"] == pytest.approx(0.12)
    text = " ".join(result.sentences)
    assert "B (+6.00%) is never held" in text
    assert "Without A, the policy holds B at 100.0% on average" in text


def test_substitutes_have_negative_interaction():
    (pair,) = portexplain.attribute(BY_HAND, interactions=True).interactions
    assert pair.shares["return"].value == pytest.approx(0.24 - 0.24 - 0.12)


def test_inactive_constraint_has_finding(tmp_path):
    forecast = {"AAA": 0.002, "BBB": 0.002}
    objective = {
        "alpha": {"type": "ReturnsForecast", "r_hat": forecast},
        "risk": {"type": "FullCovariance", "weight": 5},
    }
    constraints = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0.7}}
    policy = write_policy(
        tmp_path, make_random_prices(list(forecast)), objective=objective, constraints=constraints
    )
    result = portexplain.attribute(policy, metrics=["volatility"])
    assert result.player("cap").binds == 0
    assert "cap never binds" in " ".join(result.sentences)
    assert (
        "cap (-" in result.select_sentences("terms")[0].split("help")[0]
    )  # less volatility is a help


@pytest.mark.parametrize(
    ("options", "attribution"),
    [
        ({"estimator": "exact"}, {}),
        ({"budget": 300}, {}),
        ({"budget": 300, "estimator": "owen-halved"}, {}),
        ({"budget": 300}, {"groups": {"low": TWELVE_STOCKS[:4], "high": TWELVE_STOCKS[4:9]}}),
        ({"budget": 300}, {"order": [TWELVE_STOCKS[:2]]}),
    ],
)
def test_breakdowns_sum_to_unchanged_shares(tmp_path, options, attribution):
    cap = {"cap": {"type": "MaxWeights", "limit": 0.1}}
    policy = write_policy(
        tmp_path,
        make_random_prices(TWELVE_STOCKS),
        constraints=CONSTRAINTS | cap,
        attribution=attribution,
    )
    result = portexplain.attribute(policy, flow=True, over_time=True, bootstrap=True, **options)
    (flow,) = result.flows
    by_period = {name: sum(series) for name, series in result.over_time.shares.items()}
    assert by_period == pytest.approx(get_shares(result), abs=1e-9)
    assert sum(flow.stocks.values()) + flow.cash + flow.costs == pytest.approx(by_period["cap"])
    plain = portexplain.attribute(policy, **options)
    for metric in result.metrics:
        actual = get_shares(result, metric.name)
        assert actual == pytest.approx(get_shares(plain, metric.name), abs=1e-8)
        assert metric.baseline + sum(actual.values()) == pytest.approx(metric.full)


def test_period_shares_and_bootstrap_range_match_closed_form():
    result = portexplain.attribute(BY_HAND, metrics=["sharpe"], over_time=True, bootstrap=True)
    assert result.over_time.shares["B"] == pytest.approx([0.04 * 6 / 2, -0.02 * 6 / 2])
    bootstrap_range = result.player("B").bootstrap["return"]  # the worst month twice, or the best
    assert (bootstrap_range.low, bootstrap_range.high) == pytest.approx(
        (-0.02 * 12 / 2, 0.04 * 12 / 2)
    )


def test_return_contributions_sum_to_return(tmp_path):
    result = portexplain.backtest(write_policy(tmp_path), without=["AAA", "cap"])
    metrics = {metric.name: metric.value for metric in result.metrics}
    profits = sum(holding.profit for holding in result.holdings)
    assert profits + result.cash_profit + result.costs_profit == pytest.approx(metrics["return"])
    assert metrics["costs"] == pytest.approx(2 * 1e-4 * metrics["turnover"])
    assert not any(result.weights["AAA"])
    assert "cap" not in result.binds


def test_member_shares_sum_to_group_share(tmp_path):
    groups = {"one": ["AAA", "CCC"], "two": ["BBB", "cap"]}
    result = portexplain.attribute(write_policy(tmp_path, attribution={"groups": groups}))
    assert {group.name: list(group.members) for group in result.groups} == groups
    for group in result.groups:
        total = sum(get_shares(result)[name] for name in group.members)
        assert group.shares["return"].value == pytest.approx(total)


def test_order_averages_over_consistent_permutations(tmp_path):
    policy = write_policy(tmp_path, attribution={"order": [["cap"], ["BBB", "DDD"]]})
    game, expected = portexplain.load_game(policy, metrics=["return"]), np.zeros(5)
    for second, last in itertools.product([(1, 3), (3, 1)], [(0, 2), (2, 0)]):
        order = [4, *second, *last]
        masks = [np.isin(np.arange(5), order[:size]) for size in range(6)]
        expected[order] += np.diff(game(masks)[:, 0]) / 4
    assert list(get_shares(portexplain.attribute(policy)).values()) == pytest.approx(expected)


def test_order_avoids_unbounded_coalition(tmp_path):
    objective = OBJECTIVE | {"risk": {"type": "FullCovariance", "weight": 50, "optional": True}}
    policy = write_policy(
        tmp_path, objective=objective, constraints={}, attribution={"order": [["risk"]]}
    )
    assert get_shares(portexplain.attribute(policy))["risk"] == pytest.approx(0)


@pytest.mark.parametrize(
    "content",
    [
        "ticker,sector\nAAA,Tech\n7203,Cars\nZZZ,Other\nCCC,Tech\n",
        "\ufeffName;Symbol;Sector\r\nA;aaa;Tech\r\nT;7203;Cars\r\nC;CCC;tech \r\nD;DDD;\r\n",
        "AAA,Tech\n7203,Cars\nCCC,Tech\n",
        "ticker,Tech,Cars\nAAA,1,0\n7203,0,1\nCCC,1,0\nDDD,0,0\n",
    ],
)
def test_groups_are_read_from_file(tmp_path, content):
    (tmp_path / "sectors.csv").write_bytes(content.encode())
    prices = make_random_prices(["AAA", "7203", "CCC", "DDD"])
    policy = write_policy(tmp_path, prices, attribution={"groups": {"file": "sectors.csv"}})
    result = portexplain.attribute(policy)
    groups = {group.name: group.members for group in result.groups}
    assert groups == {"Tech": ("AAA", "CCC"), "Cars": ("7203",)}
    assert "no group for DDD" in " ".join(result.notes)


def test_edited_groups_file_invalidates_cached_result(tmp_path):
    policy = write_policy(tmp_path, attribution={"groups": {"file": "sectors.csv"}})
    for stock in ("BBB", "CCC"):
        (tmp_path / "sectors.csv").write_text(f"ticker,sector\nAAA,Tech\n{stock},Tech\n")
        assert portexplain.attribute(policy).groups[0].members == ("AAA", stock)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("ticker,sector\nAAA,Tech\nAAA,Cars\n", r"sectors.csv:3: AAA is in both"),
        ("ticker,sector\nZZZ,Tech\n", "none of the stocks"),
        ("ticker,size,style\nAAA,large,value\n", "column"),
        ("ticker\nAAA\nBBB\n", "two or more columns"),
    ],
)
def test_ambiguous_groups_file_is_rejected(tmp_path, content, words):
    (tmp_path / "sectors.csv").write_text(content)
    with pytest.raises(InputError, match=words):
        portexplain.attribute(write_policy(tmp_path, attribution={"groups": "sectors.csv"}))


def test_game_without_players_reports_policy_metrics(tmp_path):
    policy = write_policy(tmp_path, attribution={"stocks": "none"})
    result = portexplain.attribute(policy, players="stocks", interactions=True, bootstrap=True)
    assert result.players == ()
    assert result.metrics[0].baseline == result.metrics[0].full != 0


def test_modified_spec_invalidates_cached_result():
    spec = portexplain.load_spec(BY_HAND)
    attribution = spec.attribution.model_copy(update={"stocks": ("B",)})
    assert len(portexplain.attribute(spec).players) == 2
    (player,) = portexplain.attribute(spec.model_copy(update={"attribution": attribution})).players
    assert player.name == "B"


def test_small_budget_omits_interactions(tmp_path):
    policy = write_policy(tmp_path, make_random_prices(TWELVE_STOCKS))
    result = portexplain.attribute(policy, budget=100, interactions=True)
    assert result.interactions == ()
    assert "Pairs are omitted" in " ".join(result.notes)


def test_liquidated_stock_is_not_reported_as_substitute(tmp_path):
    text = BY_HAND.read_text().replace("min_history", "initial: {B: 1}\n  min_history")
    policy = tmp_path / "policy.yaml"
    policy.write_text(text.replace("by_hand.csv", str(BY_HAND.with_suffix(".csv"))))
    text = " ".join(portexplain.attribute(policy).sentences)
    assert "closes out its initial position in B" in text
    assert "never held" not in text


def test_negative_verify_count_is_rejected():
    with pytest.raises(InputError, match="verify is -1"):
        portexplain.attribute(BY_HAND, verify=-1)
