import numpy as np
import pytest

from portexplain.shapley.api import shapley
from portexplain.shapley.sampling.regression import draw_coalitions
from portexplain.shapley.synthetic_games import (
    make_additive_game,
    make_unanimity_game,
)
from tests.shapley.support import (
    RecordingPayoff,
)

KERNELS = ["kernel", "kernel-paired", "kernel-unbiased"]


def compute_errors(game, name, budget, seeds):
    runs = [shapley(game.payoff, game.n_players, name, budget, seed) for seed in range(seeds)]
    return np.array(
        [[run.values - game.values, (run.high - run.low) / 2] for run in runs]
    ).swapaxes(0, 1)


@pytest.mark.parametrize("name", KERNELS)
def test_error_decreases_with_budget(name):
    game = make_unanimity_game(20)
    few, many = (np.mean(compute_errors(game, name, budget, 3)[0] ** 2) for budget in (400, 8000))
    assert many < few / 10


@pytest.mark.parametrize("name", KERNELS)
def test_intervals_cover_about_95_percent(name):
    error, half_width = compute_errors(make_unanimity_game(20), name, 600, 30)
    assert 0.92 < np.mean(np.abs(error) <= half_width) < 0.99


@pytest.mark.parametrize("name", KERNELS)
def test_budget_for_every_coalition_gives_exact_values(name):
    game = make_unanimity_game(7)
    np.testing.assert_allclose(shapley(game.payoff, 7, name, 128).values, game.values, atol=1e-12)


def test_sizes_follow_shapley_kernel():
    sizes = draw_coalitions(6, 20_000, np.random.default_rng(0)).sum(axis=1)
    kernel = np.array([0, 1 / 5, 1 / 8, 1 / 9, 1 / 8, 1 / 5])
    np.testing.assert_allclose(np.bincount(sizes) / 20_000, kernel / kernel.sum(), atol=0.01)


def test_pairing_evaluates_every_complement_and_cancels_pairwise_effects():
    game = make_unanimity_game(15, max_order=2)
    payoff = RecordingPayoff(game.payoff)
    np.testing.assert_allclose(
        shapley(payoff, 15, "kernel-paired", 200).values, game.values, atol=1e-9
    )
    assert {mask.tobytes() for mask in payoff.masks} == {mask.tobytes() for mask in ~payoff.masks}
    assert not np.allclose(shapley(game.payoff, 15, "kernel", 200).values, game.values, atol=0.01)


def test_additive_game_is_exact_by_regression_and_unbiased_by_known_covariance():
    game = make_additive_game(12)
    np.testing.assert_allclose(shapley(game.payoff, 12, "kernel", 80).values, game.values)
    error, _ = compute_errors(game, "kernel-unbiased", 12, 600)
    assert error.std() > 0.3
    assert np.abs(error.mean(axis=0)).max() < 4 * error.std(axis=0).max() / np.sqrt(600)
