"""Properties that every classical sampler has."""

import re

import numpy as np
import pytest

from portexplain.errors import InputError
from portexplain.shapley.api import shapley
from portexplain.shapley.synthetic_games import (
    compute_coverage,
    make_additive_game,
    make_airport_game,
    make_top_k_game,
    make_unanimity_game,
    make_voting_game,
)
from tests.shapley.support import (
    RecordingPayoff,
    compute_brute_force_values,
)

KERNELS = ["mallows", "kendall", "spearman"]
WITH_INTERVAL = [
    "permutation",
    "permutation-improved",
    "antithetic",
    "stratified-neyman",
    "stratified-bernstein",
    *(f"{name}:{kernel}" for name in ("herding", "sbq") for kernel in KERNELS),
    "orthogonal",
    "sobol",
    "owen",
    "owen-halved",
]
SAMPLERS = ["sgd", *WITH_INTERVAL]


def compute_relative_error(name, game, budget, seeds):
    estimates = [shapley(game.payoff, game.n_players, name, budget, seed).values for seed in seeds]
    return np.sqrt(np.mean((np.array(estimates) - game.values) ** 2) / np.mean(game.values**2))


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize(
    "game",
    [make_unanimity_game(9), make_voting_game(7), make_airport_game(8)],
    ids=lambda g: g.n_players,
)
def test_converges_to_known_values(name, game):
    # A budget past 2^n only allows more draws.
    early = compute_relative_error(name, game, 90, range(4))
    late = compute_relative_error(name, game, 3000, [0])
    assert late < 0.1
    assert late < early / 2


@pytest.mark.parametrize("name", SAMPLERS)
def test_estimate_is_efficient_within_budget_and_batched(name):
    game = make_unanimity_game(40)
    payoff = RecordingPayoff(game.payoff)
    estimate = shapley(payoff, game.n_players, name, budget=1500)
    np.testing.assert_allclose(estimate.values.sum(axis=0), game.values.sum(axis=0), atol=1e-9)
    assert 1400 < len(payoff.masks) == estimate.evaluations <= 1500
    assert len(payoff.batches) < 25


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("n", [2, 3, 13])
def test_budget_error_reports_minimum_budget(name, n):
    game = make_additive_game(n)
    with pytest.raises(InputError) as error:
        shapley(game.payoff, n, name, budget=1)
    min_budget = int(re.search(r"minimum is (\d+)", str(error.value))[1])
    assert np.isfinite(shapley(game.payoff, n, name, budget=min_budget).values).all()
    with pytest.raises(InputError, match=f"minimum is {min_budget}"):
        shapley(game.payoff, n, name, budget=min_budget - 1)


@pytest.mark.parametrize("name", SAMPLERS)
def test_secondary_columns_use_last_primary_linear_map(name):
    game, other = make_unanimity_game(12), make_voting_game(12)

    def evaluate_with_parts(masks):
        metrics, part = game.payoff(masks), 50 * other.payoff(masks)
        return np.hstack([metrics, part, metrics[:, 1:] - part])

    alone = shapley(game.payoff, 12, name, budget=700).values
    shares = shapley(evaluate_with_parts, 12, name, budget=700, lead=2).values
    np.testing.assert_allclose(shares[:, :2], alone, atol=1e-9)
    np.testing.assert_allclose(shares[:, 2] + shares[:, 3], shares[:, 1], atol=1e-9)


@pytest.mark.parametrize("name", WITH_INTERVAL)
def test_intervals_are_calibrated_for_sparse_marginals(name):
    covered, overstated = [], []
    for game in (make_voting_game(20), make_airport_game(30), make_unanimity_game(20)):
        runs = [shapley(game.payoff, game.n_players, name, 1000, seed) for seed in range(6)]
        covered += [((run.low <= game.values) & (game.values <= run.high)).mean() for run in runs]
        reported_variance = np.mean([((run.high - run.values) / 1.96) ** 2 for run in runs])
        overstated.append(
            np.sqrt(reported_variance / np.mean([(r.values - game.values) ** 2 for r in runs]))
        )
    assert np.mean(covered) >= 0.94
    assert np.median(overstated) < 2.5


@pytest.mark.parametrize("name", ["owen", "owen-halved"])
def test_intervals_cover_with_unsampled_small_coalitions(name):
    game = make_airport_game(100)
    runs = [shapley(game.payoff, game.n_players, name, 1000, seed) for seed in range(40)]
    assert compute_coverage(runs, game.values) >= 0.92


def test_owen_intervals_cover_with_four_samples():
    game = make_airport_game(100, seed=4)
    runs = [shapley(game.payoff, game.n_players, "owen", 500, seed) for seed in range(200)]
    assert compute_coverage(runs, game.values) >= 0.92


def test_intervals_cover_with_zero_sample_variance():
    game = make_voting_game(15)
    runs = [
        shapley(game.payoff, game.n_players, "permutation-improved", 30, seed) for seed in range(40)
    ]
    agreeing = [run for run in runs if run.values.max() == 1]
    assert agreeing
    assert all(((run.low <= game.values) & (game.values <= run.high)).all() for run in agreeing)


@pytest.mark.parametrize("name", WITH_INTERVAL)
def test_null_player_has_zero_share(name):
    game = make_unanimity_game(12)
    assert not shapley(game.payoff, 12, name, budget=300).values[-1].any()


@pytest.mark.parametrize("name", WITH_INTERVAL)
def test_stops_at_precision_with_subcubes(name):
    game = make_top_k_game(12, k=4, null_count=2)
    estimate = shapley(game.payoff, game.n_players, name, precision=0.1)
    assert estimate.stopped == "precision"
    assert (np.abs(estimate.values - game.values) < 0.15 * np.abs(game.values).max(axis=0)).all()


def test_efficiency_gap_widens_every_interval():
    def evaluate_with_grand_bonus(masks):
        return masks @ np.linspace(0.1, 1, 30) + 6 * masks.all(axis=1)

    estimate = shapley(evaluate_with_grand_bonus, 30, "permutation", budget=122, seed=3)
    true_values = np.linspace(0.1, 1, 30)[:, None] + 6 / 30
    assert ((estimate.low <= true_values) & (true_values <= estimate.high)).all()


@pytest.mark.parametrize("name", WITH_INTERVAL)
def test_two_players_are_sampled_in_both_permutations(name):
    def compute_payoff(masks):
        return masks[:, 0] + 4.0 * masks.all(axis=1)

    estimate = shapley(compute_payoff, 2, name, budget=100)
    np.testing.assert_allclose(
        estimate.values, compute_brute_force_values(compute_payoff, 2), atol=0.25
    )


def test_sgd_has_no_interval():
    estimate = shapley(make_additive_game(8).payoff, 8, "sgd", budget=100)
    assert estimate.low is None
    assert estimate.high is None


@pytest.mark.parametrize("name", ["herding", "sbq"])
def test_default_kernel_is_mallows(name):
    game = make_unanimity_game(12)
    plain, *named = (
        shapley(game.payoff, 12, each, budget=200).values
        for each in [name, *(f"{name}:{kernel}" for kernel in KERNELS)]
    )
    assert [np.array_equal(plain, values) for values in named] == [True, False, False]
