import numpy as np
import pytest

from portexplain import load_game, load_spec
from portexplain.errors import InputError
from portexplain.shapley.api import shapley
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import probe_subcube_count
from portexplain.shapley.synthetic_games import (
    TopKPayoff,
    make_additive_game,
    make_airport_game,
    make_top_k_game,
    make_unanimity_game,
    make_voting_game,
)
from tests.shapley.support import (
    RecordingPayoff,
    compute_brute_force_values,
    enumerate_coalitions,
)
from tests.support import SHARED, needs_shared


class RandomTree:
    """A decision tree whose decisive flags mark its path and a random set of null players.

    Its subcubes therefore overlap, as a solver's do when its multipliers are tied.
    """

    def __init__(self, n, seed):
        rng, masks = np.random.default_rng(seed), enumerate_coalitions(n)
        self.values, self.decisive = np.empty((2**n, 2)), rng.random(masks.shape) < 0.2
        leaves = [(np.arange(2**n), list(range(n)))]
        while leaves:
            rows, unused = leaves.pop()
            self.values[rows] = rng.normal(size=2)
            if unused and rng.random() < 0.8:
                player = rng.choice(unused)
                self.decisive[rows, player] = True
                rest = [other for other in unused if other != player]
                leaves += [(rows[masks[rows, player] == side], rest) for side in (False, True)]

    def cells(self, masks):
        rows = masks @ 2 ** np.arange(masks.shape[1])
        return self.values[rows], self.decisive[rows]

    def __call__(self, masks):
        return self.cells(masks)[0]


@pytest.mark.parametrize(
    "make_game",
    [
        make_additive_game,
        make_unanimity_game,
        make_airport_game,
        make_voting_game,
    ],
)
def test_exact_values_match_closed_form(make_game):
    game = make_game(9)
    estimate = shapley(game.payoff, 9, "exact")
    assert (estimate.exact, estimate.evaluations) == (True, 512)
    for actual in (
        estimate.values,
        estimate.low,
        estimate.high,
        compute_brute_force_values(game.payoff, 9),
    ):
        np.testing.assert_allclose(actual, game.values, atol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_overlapping_subcubes_match_brute_force(seed):
    n = 2 + seed % 9
    tree = RandomTree(n, seed)
    np.testing.assert_allclose(
        shapley(tree, n, "exact").values, compute_brute_force_values(tree, n), atol=1e-12
    )


@pytest.mark.parametrize("name", ["exact", "auto"])
def test_subcubes_make_sixty_players_exact(name):
    game = make_top_k_game(60, k=2, null_count=30)
    estimate = shapley(game.payoff, 60, name)
    assert estimate.exact
    assert estimate.evaluations < 700
    np.testing.assert_allclose(estimate.values, game.values, atol=1e-12)
    assert not estimate.values[30:].any()


def test_subcube_count_estimate_is_within_factor_of_two():
    subcube_count = 1 + 20 + 190 + 1140  # the ways to hold at most three of twenty
    counts = [
        probe_subcube_count(BudgetedGame(TopKPayoff(20, k=3), 20), np.random.default_rng(seed))
        for seed in range(9)
    ]
    assert subcube_count / 2 < np.median(counts) < subcube_count * 2


def test_excessive_coalition_count_raises_before_enumeration():
    payoff = RecordingPayoff(make_airport_game(30).payoff)
    with pytest.raises(InputError, match="30 players need 1,073,741,824"):
        shapley(payoff, 30, "exact")
    assert len(payoff.masks) == 2


def test_excessive_subcube_count_raises_before_enumeration():
    evaluation_counts = []
    with pytest.raises(InputError, match=r"80 players need about 10\^"):
        shapley(
            TopKPayoff(80, 20),
            80,
            "exact",
            on_progress=lambda *r: evaluation_counts.append(r[0]),
        )
    assert max(evaluation_counts) < 40


def test_exhausted_budget_raises_without_being_exceeded():
    evaluation_counts = []
    with pytest.raises(InputError, match="exceed the budget"):
        shapley(
            TopKPayoff(20, 3),
            20,
            "exact",
            1000,
            on_progress=lambda *r: evaluation_counts.append(r[0]),
        )
    assert 900 < max(evaluation_counts) <= 1000


@needs_shared
def test_long_only_policy_with_thirty_players_is_exact():
    spec = load_spec(SHARED / "cases" / "all_74_long_only.yaml")
    stocks = tuple(load_game(spec, cache=False, jobs=1).players[:30])
    attribution = spec.attribution.model_copy(update={"stocks": stocks})
    game = load_game(spec.model_copy(update={"attribution": attribution}), cache=False, jobs=1)
    estimate = shapley(game, 30)
    assert estimate.exact
    sampled = shapley(lambda masks: game(masks), 30, "kernel-paired", budget=1000)
    half_width = (sampled.high - sampled.low) / 2
    assert np.mean(np.abs(estimate.values - sampled.values) <= half_width) > 0.85
