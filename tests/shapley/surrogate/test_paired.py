import numpy as np
import pytest

from portexplain.shapley.api import shapley
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.pair_sampler import PairSampler
from portexplain.shapley.surrogate import paired
from portexplain.shapley.surrogate.control_variate import (
    estimate_with_control_variate,
    has_asymmetric_decisiveness,
    shrink_towards_unmasked,
)
from portexplain.shapley.surrogate.paired_sample import build_paired_sample, flatten_pairs
from portexplain.shapley.surrogate.product_features import ProductFeatures
from portexplain.shapley.surrogate.ridge import FeatureModel
from portexplain.shapley.synthetic_games import (
    TopKPayoff,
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
    enumerate_coalitions,
)


def run_seeds(payoff, n, budget, seeds, name="auto", **options):
    return [shapley(payoff, n, name, budget, seed, **options) for seed in range(seeds)]


def compute_mse(estimates, true_values):
    return np.mean([(each.values - true_values) ** 2 for each in estimates])


def make_random_features(n, count=12):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 0, 0, 0, 0, 1], size=(count, n))
    return ProductFeatures(rng.normal(0.3, 0.5, size=(count, n)), signs)


def sample_all_pairs(payoff, n):
    sampler = PairSampler(n, np.random.default_rng(0))
    pairs = sampler.draw_pairs(2**n)
    return build_paired_sample(BudgetedGame(payoff, n), pairs, *sampler.compute_weights(pairs))[0]


def estimate_with_random_surrogate(sample):
    model = FeatureModel.from_single_family(
        make_random_features(sample.n_players), np.arange(12), np.ones(12)
    )
    return estimate_with_control_variate(model, sample, slice(None))


class AsymmetricTopKPayoff(TopKPayoff):
    """Marks every absent player decisive, which is valid, and has a non-smooth payoff."""

    def cells(self, masks):
        values, decisive = super().cells(masks)
        return np.abs(values), decisive | ~masks


def test_feature_shapley_values_match_brute_force():
    features = make_random_features(8)
    np.testing.assert_allclose(
        features.shapley_values.T, compute_brute_force_values(features, 8), atol=1e-12
    )


def test_feature_shapley_values_are_efficient_at_600_players():
    n = 600
    features = ProductFeatures(np.outer([0, 4, 30], np.full(n, 1 / n)), np.eye(3, n))
    boundary_values = features(np.repeat([[False], [True]], n, axis=1))
    np.testing.assert_allclose(
        features.shapley_values.sum(axis=1), boundary_values[1] - boundary_values[0], atol=1e-10
    )


def test_feature_marginals_match_finite_differences():
    features = make_random_features(6)
    masks = enumerate_coalitions(6)
    player = np.eye(6, dtype=bool)
    steps = features(masks[:, None] | player) - features(masks[:, None] & ~player)
    values, weights = features(masks), np.random.default_rng(1).normal(size=masks.shape)
    for actual, subscripts, operand in [
        (features.compute_marginals(masks, values, np.arange(12.0)), "cpf,f->cp", np.arange(12.0)),
        (features.sum_marginals_over_players(masks, values, weights), "cpf,cp->cf", weights),
        (features.sum_marginals_over_coalitions(masks, values, weights), "cpf,cp->fp", weights),
    ]:
        np.testing.assert_allclose(actual, np.einsum(subscripts, steps, operand), atol=1e-9)


@pytest.mark.parametrize("n", [8, 9])
def test_control_variate_is_exact_on_all_pairs_for_any_surrogate(n):
    game = make_top_k_game(n, k=2)
    sample = sample_all_pairs(game.payoff, n)
    assert flatten_pairs(sample.decisive).mean() < 0.7
    actual = estimate_with_random_surrogate(sample)
    np.testing.assert_allclose(actual.shares, game.values, atol=1e-10)
    assert actual.variance.max() < 1e-24


@pytest.mark.parametrize(("n", "budget"), [(2, None), (5, 32), (12, None), (10, 1024)])
def test_small_game_is_exact(n, budget):
    game = make_voting_game(n)
    estimate = shapley(game.payoff, n, budget=budget)
    assert estimate.exact
    np.testing.assert_allclose(estimate.values, game.values, atol=1e-12)


def test_underestimated_subcube_count_falls_back_to_sampling(monkeypatch):
    monkeypatch.setattr(paired, "estimate_subcube_count", lambda masks, decisive: 10)
    game = make_top_k_game(24, k=6)
    estimate = shapley(game.payoff, 24, budget=900)
    assert (estimate.stopped, estimate.evaluations <= 900) == ("budget", True)
    assert compute_coverage([estimate], game.values) > 0.85


@pytest.mark.parametrize(
    ("game", "factor"),
    [
        (make_airport_game(30), 20),
        (make_unanimity_game(16, term_count=8), 20),
        (make_top_k_game(30, 6), 10),
    ],
    ids=["airport", "unanimity", "top-k"],
)
def test_error_is_far_below_paired_kernel_shap(game, factor):
    auto_runs = run_seeds(game.payoff, game.n_players, 1000, 2)
    kernel_runs = run_seeds(
        lambda masks: game.payoff(masks), game.n_players, 1000, 2, "kernel-paired"
    )
    assert factor * compute_mse(auto_runs, game.values) < compute_mse(kernel_runs, game.values)


def test_decisive_flags_reduce_error_and_zero_null_players():
    game = make_top_k_game(36, k=5, null_count=10)
    with_decisive, without_decisive = (
        run_seeds(f, 36, 800, 2) for f in (game.payoff, lambda masks: game.payoff(masks))
    )
    assert 2 * compute_mse(with_decisive, game.values) < compute_mse(without_decisive, game.values)
    assert not np.any(
        [with_decisive[0].values[26:], with_decisive[0].low[26:], with_decisive[0].high[26:]]
    )
    np.testing.assert_allclose(
        with_decisive[0].values.sum(axis=0), with_decisive[0].full - with_decisive[0].baseline
    )


@pytest.mark.parametrize("precision", [None, 0.15])
@pytest.mark.parametrize(
    "game", [make_voting_game(20), make_top_k_game(24, 6, 2)], ids=["voting", "top-k"]
)
def test_intervals_are_calibrated(game, precision):
    estimates = run_seeds(
        game.payoff, game.n_players, 3000 if precision else 600, 6, precision=precision
    )
    assert compute_coverage(estimates, game.values) >= 0.92
    reported_variance = np.mean([((each.high - each.low) / 2 / 1.96) ** 2 for each in estimates])
    assert reported_variance < 2.5 * compute_mse(estimates, game.values)


@pytest.mark.parametrize("per_player", [1, 4, 8])
@pytest.mark.parametrize(
    "game", [make_airport_game(60), make_voting_game(40)], ids=["airport", "voting"]
)
def test_intervals_cover_with_overparameterized_surrogate(game, per_player):
    estimates = run_seeds(game.payoff, game.n_players, per_player * game.n_players, 5)
    assert compute_coverage(estimates, game.values) >= 0.92


def test_asymmetric_decisiveness_is_detected_and_debiased():
    top_k = AsymmetricTopKPayoff(9, k=3)
    true_values, sample = compute_brute_force_values(top_k, 9), sample_all_pairs(top_k, 9)
    masked, unmasked = (
        estimate_with_random_surrogate(each) for each in (sample, sample.with_all_decisive())
    )
    assert has_asymmetric_decisiveness(sample)
    assert not has_asymmetric_decisiveness(sample_all_pairs(TopKPayoff(9, k=3), 9))
    assert np.abs(masked.shares - true_values).max() > 0.01
    np.testing.assert_allclose(
        shrink_towards_unmasked(masked, unmasked, slice(None)).shares, true_values, atol=1e-10
    )


def test_intervals_cover_with_asymmetric_decisiveness():
    top_k = AsymmetricTopKPayoff(14, k=4)
    assert (
        compute_coverage(run_seeds(top_k, 14, 1000, 5), compute_brute_force_values(top_k, 14))
        >= 0.9
    )


def test_secondary_columns_use_last_primary_linear_map():
    top_k = TopKPayoff(24, k=6)

    def evaluate_wide(masks):
        values, decisive = top_k.cells(masks)
        part = np.sin(9 * values[:, :1])
        return np.c_[values, part, values[:, 1:] - part], decisive

    wide = RecordingPayoff(None)
    wide.cells = evaluate_wide
    plain, both = shapley(top_k, 24, budget=600), shapley(wide, 24, budget=600, lead=2)
    np.testing.assert_allclose(both.values[:, :2], plain.values, atol=1e-8)
    np.testing.assert_allclose(both.values[:, 2:].sum(axis=1), both.values[:, 1], atol=1e-10)


def test_estimate_is_affine_equivariant():
    game, unit = make_top_k_game(20, k=6), np.array([1e-9, 1e9])
    plain = shapley(lambda masks: game.payoff(masks), 20, budget=500)
    scaled = shapley(lambda masks: (game.payoff(masks) + 100) * unit, 20, budget=500)
    np.testing.assert_allclose(scaled.values / unit, plain.values, atol=1e-6)


def test_constant_column_has_zero_shares():
    game = make_airport_game(20)
    estimate = shapley(lambda masks: np.c_[game.payoff(masks), np.ones(len(masks))], 20)
    assert estimate.stopped == "precision"
    assert not estimate.values[:, 1].any()
    assert compute_coverage([estimate], np.c_[game.values, np.zeros(20)]) > 0.8


def test_additive_game_is_recovered_from_few_evaluations():
    game = make_additive_game(40)
    np.testing.assert_allclose(shapley(game.payoff, 40, budget=400).values, game.values, atol=1e-4)


def test_large_batch_size_limits_payoff_calls():
    game = make_airport_game(250)
    payoff = RecordingPayoff(game.payoff)
    payoff.batch_size = 4096
    estimate = shapley(payoff, 250, budget=1000)
    assert len(payoff.batches) <= 3
    assert compute_coverage([estimate], game.values) >= 0.92
