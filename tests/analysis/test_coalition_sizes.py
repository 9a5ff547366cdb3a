import pytest

import portexplain
from tests.support import CONSTRAINTS, make_policy_dict, make_random_prices

TERMS = CONSTRAINTS | {"turnover": {"type": "TurnoverLimit", "delta": 0.1}}


@pytest.mark.parametrize(("stock_count", "budget"), [(4, None), (16, 200)])
def test_terms_with_all_stocks_equal_the_game_of_terms(stock_count, budget):
    prices = make_random_prices([f"S{index}" for index in range(stock_count)])
    policy = make_policy_dict(prices, constraints=TERMS)
    result = portexplain.attribute(policy, budget=budget, over_time=True, jobs=1)
    terms = portexplain.attribute(policy, players="terms", jobs=1)
    assert result.run.exact == (budget is None)
    for term in terms.players:
        for metric, share in term.shares.items():
            actual = result.player(term.name).with_all_stocks[metric]
            assert actual.value == pytest.approx(share.value, abs=1e-9)
    assert not any(term.with_all_stocks for term in terms.players)
    assert list(result.to_frame("with_all_stocks").index) == ["cap", "turnover"]
    assert result.run.backtests <= (budget or 64)


def test_substitutes_earn_their_shares_in_small_coalitions():
    objective = {
        "alpha": {
            "type": "ReturnsForecast",
            "r_hat": {"AAA": 0.04, "BBB": 0.03, "CCC": 0.02, "DDD": 0.01},
        }
    }
    constraints = {name: CONSTRAINTS[name] for name in ("long_only", "leverage")}
    policy = make_policy_dict(objective=objective, constraints=constraints)
    last = portexplain.attribute(policy, metrics=["return"], jobs=1).to_dict()["players"][3]
    # DDD is held only while the three others are absent: the integral of (1 - q)^3.
    share = last["return"]
    assert share["small_coalitions"]["value"] / share["value"] == pytest.approx(1 - 0.75**4)
