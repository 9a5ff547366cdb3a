import numpy as np
import pytest

import portexplain
from portexplain import InputError
from portexplain.games.protocol import Game
from tests.support import CONSTRAINTS, OBJECTIVE, STOCKS, make_random_prices, write_policy

OPTIONAL_RISK = OBJECTIVE | {"risk": OBJECTIVE["risk"] | {"optional": True}}


@pytest.mark.parametrize(
    ("players", "expected"),
    [
        ("all", ["DDD", "AAA", "risk", "cap"]),
        ("stocks", ["DDD", "AAA"]),
        ("terms", ["risk", "cap"]),
    ],
)
def test_players_option_selects_players(tmp_path, players, expected):
    policy = write_policy(tmp_path, objective=OPTIONAL_RISK, attribution={"stocks": ["DDD", "AAA"]})
    assert portexplain.load_game(policy, players=players).players == expected


def test_policy_game_satisfies_game_protocol(tmp_path):
    game = portexplain.load_game(write_policy(tmp_path))
    assert isinstance(game, Game)
    assert game(np.ones((2, len(game.players)), dtype=bool)).shape == (2, len(game.metrics))


def test_non_players_are_always_present(tmp_path):
    policy = write_policy(tmp_path)
    whole, terms = (portexplain.load_game(policy, players=each) for each in ("all", "terms"))
    assert whole.kinds == ["stock"] * 4 + ["constraint"]
    assert np.array_equal(terms([[False], [True]]), whole([[1, 1, 1, 1, 0], [1, 1, 1, 1, 1]]))


def test_flipping_players_that_are_not_decisive_changes_nothing(tmp_path):
    alpha = {"type": "ReturnsForecast", "r_hat": dict(zip(STOCKS, [2, 1, -1, -1], strict=True))}
    game = portexplain.load_game(write_policy(tmp_path, objective=OBJECTIVE | {"alpha": alpha}))
    grand_coalition = np.ones((1, 5), dtype=bool)
    values, decisive = game.cells(grand_coalition)
    assert decisive.tolist() == [[True, True, False, False, True]]
    assert game(grand_coalition & decisive) == pytest.approx(values, abs=1e-9)


def test_one_percent_cash_earns_its_daily_rate(tmp_path):
    game = portexplain.load_game(write_policy(tmp_path))
    sharpe, annual, drawdown = game(np.zeros((1, 5), dtype=bool))[0]
    assert (sharpe, drawdown) == (0, 0)
    assert annual / 252 == pytest.approx(0.000039, abs=1e-6)


def test_tracking_error_is_measured_against_the_benchmark(tmp_path):
    policy = write_policy(tmp_path, policy={"benchmark": {"type": "Uniform"}})
    game = portexplain.load_game(policy, metrics=["tracking_error"])
    equal_weight = make_random_prices().loc["2021-06-01":"2021-06-15"].pct_change().mean(axis=1)
    expected = equal_weight.std(ddof=0) * 252**0.5
    assert game(np.zeros((1, 5), dtype=bool))[0, 0] == pytest.approx(expected)


def test_an_unbounded_coalition_names_only_the_terms_that_would_bound_it(tmp_path):
    constraints = CONSTRAINTS | {
        "leverage": {"type": "LeverageLimit", "limit": 1, "optional": True},
        "floor": {"type": "MinWeights", "limit": -0.1},
    }
    del constraints["cap"]
    policy = write_policy(tmp_path, objective=OPTIONAL_RISK, constraints=constraints)
    with pytest.raises(InputError, match=r"without risk and leverage the .*unbounded") as error:
        portexplain.load_game(policy)([[1, 1, 1, 1, 0, 0, 0]])
    assert "optional: false" in str(error.value)


def test_unbounded_grand_coalition_error_names_policy(tmp_path):
    policy = write_policy(tmp_path, objective={"alpha": OBJECTIVE["alpha"]}, constraints={})
    with pytest.raises(InputError, match="the policy is unbounded on 2021-06-01"):
        portexplain.attribute(policy)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"attribution": {"stocks": ["AAB"]}}, r"policy.yaml:\d+: `AAB` .* `AAA`"),
        ({"attribution": {"metrics": ["sharp"]}}, r"policy.yaml:\d+: .*`sharpe`"),
        ({"constraints": {"AAA": {"type": "LongOnly"}}}, "both a term and a stock"),
    ],
)
def test_invalid_name_is_rejected(tmp_path, sections, message):
    with pytest.raises(InputError, match=message):
        portexplain.load_game(write_policy(tmp_path, **sections))


@pytest.mark.parametrize("masks", [np.ones((2, 4), dtype=bool), np.full((2, 5), 0.5)])
def test_invalid_masks_are_rejected(tmp_path, masks):
    with pytest.raises(InputError, match="masks"):
        portexplain.load_game(write_policy(tmp_path))(masks)


@pytest.mark.parametrize("metric", ["sharpe", "sortino", "information_ratio"])
def test_barely_invested_coalition_earns_little_of_its_stocks_ratio(metric, tmp_path):
    cap = {"type": "MaxWeights", "limit": {"AAA": 1e-4, "default": 0.3}, "optional": False}
    objective = {"alpha": {"type": "ReturnsForecast", "r_hat": 0.01}}
    policy = write_policy(tmp_path, objective=objective, constraints={"cap": cap})
    game = portexplain.load_game(policy, metrics=[metric], cache=False)
    ((actual,),) = game([[name == "AAA" for name in game.players]])
    others = [name for name in game.players if name != "AAA"]
    alone, whole = (
        portexplain.backtest(policy, without=each, cache=False) for each in (others, [])
    )
    cash = game.market.period_cash
    excess, policy_excess = (np.array(each.returns) - cash for each in (alone, whole))
    downside = np.sqrt(np.mean(np.minimum(policy_excess, 0) ** 2))
    floor = 0.01 * (downside if metric == "sortino" else policy_excess.std())
    assert actual == pytest.approx(excess.mean() / floor * np.sqrt(252))
    assert abs(actual) < 0.1 * abs(alone.to_dict()["metrics"][metric]["value"])
