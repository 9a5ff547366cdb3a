import numpy as np
import pytest

from portexplain.errors import InputError
from portexplain.shapley.api import shapley
from portexplain.shapley.sage.estimator import draw_vertex_pairs
from portexplain.shapley.sage.kernel import build_orthogonal_basis
from portexplain.shapley.sage.surface import explain_surface
from portexplain.shapley.synthetic_games import (
    make_airport_game,
    make_top_k_game,
    make_unanimity_game,
)
from tests.shapley.support import (
    compute_brute_force_values,
)

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "values",
    [RNG.normal(size=3000), RNG.lognormal(0, 2, 3000), RNG.poisson(2, 50), RNG.random(99) < 0.1],
)
def test_every_basis_function_averages_zero_over_its_input(values):
    values = values.astype(float)
    basis = build_orthogonal_basis(values)
    functions = basis(values, np.arange(len(basis)))
    np.testing.assert_allclose(functions.mean(axis=1), 0, atol=1e-4)
    assert np.corrcoef(functions[0], values)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("n", [2, 5, 6])
def test_vertex_pairs_are_drawn_without_replacement(n):
    sides = draw_vertex_pairs(n, 100, np.random.default_rng(0))
    assert len(np.unique(np.vstack([sides, ~sides]), axis=0)) == 2 * len(sides) == 2**n


def test_main_effects_and_pairs_are_recovered_from_few_coalitions():
    game = make_unanimity_game(30, max_order=2)
    estimate = shapley(game.payoff, 30, "sage", budget=120)
    np.testing.assert_allclose(estimate.values, game.values, atol=1e-4)


def test_every_coalition_gives_exact_values():
    game = make_unanimity_game(7)
    estimate = shapley(game.payoff, 7, "sage", budget=128)
    assert estimate.exact
    np.testing.assert_allclose(estimate.values, game.values, atol=1e-12)


@pytest.mark.parametrize(
    "game", [make_unanimity_game(12), make_airport_game(30), make_top_k_game(40, 5)]
)
def test_posterior_intervals_cover_and_shares_sum_to_total(game):
    covered = []
    for seed in range(8):
        estimate = shapley(
            game.payoff, game.n_players, "sage", budget=25 * game.n_players, seed=seed
        )
        np.testing.assert_allclose(estimate.values.sum(axis=0), game.values.sum(axis=0), atol=1e-9)
        covered.append((estimate.low <= game.values) & (game.values <= estimate.high))
    assert 0.87 < np.mean(covered) < 1


def test_secondary_columns_sum_to_last_primary_column():
    game = make_unanimity_game(20)

    def evaluate_with_parts(masks):
        parts = game.payoff(masks)
        return np.column_stack([parts.sum(axis=1), parts])

    values = shapley(evaluate_with_parts, 20, "sage", budget=300, lead=1).values
    np.testing.assert_allclose(values[:, 1:].sum(axis=1), values[:, 0], atol=1e-9)


def evaluate_wave(x):
    return np.column_stack(
        [np.sin(3 * x[:, 0]) + x[:, 0] ** 2 * x[:, 1] + x[:, 1:4].prod(axis=1) / 5, 0 * x[:, 0]]
    )


@pytest.mark.parametrize(("n", "budget"), [(4, None), (10, 300)])
def test_surface_gives_shares_and_curve_of_each_continuous_input(n, budget):
    surface = explain_surface(evaluate_wave, np.arange(n) == 0, budget)
    estimate = surface.estimate
    true_values = compute_brute_force_values(lambda masks: evaluate_wave(1.0 * masks), n)
    assert estimate.exact == (budget is None)
    assert estimate.evaluations <= (budget or 16 + 24)
    np.testing.assert_allclose(estimate.values, true_values, atol=1e-12 if estimate.exact else 0.01)
    np.testing.assert_allclose(estimate.values.sum(axis=0), true_values.sum(axis=0), atol=1e-9)
    ((index, curve),) = surface.curves.items()
    expected = np.sin(3 * curve.positions) + curve.positions**2 / 2
    np.testing.assert_allclose(curve.values[:, 0], expected, atol=0.04)
    np.testing.assert_allclose(curve.values[[0, -1]], [[0, 0], estimate.values[index]], atol=1e-12)


def test_curve_fits_piecewise_linear_function():
    curve = explain_surface(lambda x: np.minimum(x, 0.4), [True]).curves[0]
    np.testing.assert_allclose(curve.values[:, 0], np.minimum(curve.positions, 0.4), atol=0.01)


def test_surface_rejects_insufficient_budget():
    with pytest.raises(InputError, match="The minimum is 18"):
        explain_surface(evaluate_wave, [True] * 4, budget=17)
