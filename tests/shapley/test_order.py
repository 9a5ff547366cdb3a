from itertools import permutations, product

import numpy as np
import pytest

from portexplain.errors import InputError
from portexplain.shapley.api import shapley
from portexplain.shapley.order import asymmetric_values
from portexplain.shapley.synthetic_games import (
    TopKPayoff,
    make_additive_game,
    make_airport_game,
    make_unanimity_game,
)
from tests.shapley.support import (
    RecordingPayoff,
    average_over_permutations,
)


@pytest.mark.parametrize("payoff", [make_unanimity_game(7).payoff, TopKPayoff(7, 2, null_count=1)])
@pytest.mark.parametrize("estimator", ["auto", "exact"])
def test_values_match_mean_over_tier_ordered_permutations(payoff, estimator):
    estimate = asymmetric_values(payoff, 7, [[5, 1], [3]], estimator)
    orders = product(permutations([5, 1]), [(3,)], permutations([0, 2, 4, 6]))
    assert estimate.exact
    np.testing.assert_allclose(
        estimate.values, average_over_permutations(payoff, orders), atol=1e-12
    )


def test_no_tiers_give_shapley_values():
    game = make_unanimity_game(8)
    np.testing.assert_allclose(
        asymmetric_values(game.payoff, 8, []).values, game.values, atol=1e-12
    )


@pytest.mark.parametrize("estimator", ["auto", "kernel-paired", "permutation"])
def test_sampling_respects_budget_and_tier_totals(estimator):
    payoff = RecordingPayoff(make_airport_game(40).payoff)
    tiers = [range(3), range(3, 22)]
    estimate = asymmetric_values(payoff, 40, tiers, estimator, budget=900)
    assert estimate.stopped == "budget"
    assert 700 < len(payoff.masks) == estimate.evaluations <= 900
    steps = np.diff(payoff(np.arange(40) < np.array([[0], [3], [22], [40]])), axis=0)
    np.testing.assert_allclose(np.add.reduceat(estimate.values, [0, 3, 22]), steps, atol=1e-9)
    np.testing.assert_array_equal(estimate.low[:3], estimate.high[:3])


def test_sampled_tiers_stop_at_precision():
    game = make_unanimity_game(40, max_order=3)
    estimate = asymmetric_values(game.payoff, 40, [range(20)], "kernel-paired", precision=0.1)
    assert estimate.stopped == "precision"
    assert ((estimate.high - estimate.values) <= 0.1 * np.abs(estimate.values).max(axis=0)).all()


def test_first_tier_is_independent_of_later_tiers():
    top_k = TopKPayoff(30, 3)
    first = asymmetric_values(top_k, 30, [range(10)], budget=2000).values[:10]
    restricted = shapley(lambda masks: top_k(np.pad(masks, [(0, 0), (0, 20)])), 10, "exact")
    np.testing.assert_allclose(first, restricted.values, atol=1e-12)


def test_sampling_is_accurate_at_500_players():
    game = make_additive_game(500)
    tiers = [range(start, start + 100) for start in range(0, 400, 100)]
    estimate = asymmetric_values(game.payoff, 500, tiers, "kernel-paired", budget=2500)
    np.testing.assert_allclose(estimate.values, game.values, atol=1e-5)


@pytest.mark.parametrize(
    ("tiers", "budget", "message"),
    [
        ([[0, 1], [1]], None, "Player 1 is listed twice"),
        ([[30]], None, "players are 0 to 29"),
        ([[]], None, "is empty"),
        ([range(15)], 20, "A budget of 20 is too small"),
    ],
)
def test_invalid_tiers_or_budget_raise(tiers, budget, message):
    with pytest.raises(InputError, match=message):
        asymmetric_values(make_airport_game(30).payoff, 30, tiers, "kernel-paired", budget)
