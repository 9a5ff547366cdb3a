"""Each sampler's defining property. Every test shows that plain random sampling lacks it."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from portexplain.shapley import registry
from portexplain.shapley.api import shapley
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.sampling import quadrature, regression
from portexplain.shapley.sampling.permutation import map_to_sphere
from portexplain.shapley.sampling.stratified import compute_next_sample_bounds
from portexplain.shapley.synthetic_games import (
    make_additive_game,
    make_unanimity_game,
)

RANDOM_PERMUTATIONS, RANDOM_MARGINALS = "permutation-improved", "permutation"


class RecordingGame(BudgetedGame):
    """Records every request, repeats included, in its original shape."""

    def __init__(self, payoff, n, budget):
        super().__init__(payoff, n, budget)
        self.requests = []
        self.evaluate_empty_and_grand()
        self.requests.clear()

    def __call__(self, masks):
        self.requests.append(masks)
        return super().__call__(masks)


def record_requests(name, n, budget, seed=0, payoff=None):
    recording = RecordingGame(payoff or make_additive_game(n).payoff, n, budget)
    list(registry.load_estimator(name)(recording, np.random.default_rng(seed)))
    return recording.requests


def record_coalitions(name, n, budget, seed=0):
    return np.concatenate(
        [masks.reshape(-1, n) for masks in record_requests(name, n, budget, seed)]
    )


def record_permutations(name, n, count, seed=0):
    """Return ranks in the first permutations: the number of prefixes without the player."""
    return (~np.concatenate(record_requests(name, n, 2 + count * (n - 1), seed))).sum(axis=1)[
        :count
    ]


def count_stratum_samples(name, n, budget, payoff=None):
    """Return the number of marginals sampled for each player and position."""
    before, after = np.concatenate(record_requests(name, n, budget, payoff=payoff)).swapaxes(0, 1)
    counts = np.zeros((n, n), dtype=int)
    np.add.at(counts, ((before != after).argmax(axis=1), before.sum(axis=1)), 1)
    return counts


def draw_uniform_masks(n, count):
    return np.random.default_rng(0).random((count, n)) < 0.5


def has_size_distribution(masks, weights):
    seen = np.bincount(masks.sum(axis=1), minlength=len(weights))[np.flatnonzero(weights)]
    expected = weights[weights > 0] / weights.sum() * seen.sum()
    return stats.chisquare(seen, expected).pvalue > 0.001


def test_permutation_samples_sizes_uniformly():
    joined = np.concatenate(record_requests("permutation", 20, 3000))[:, 0]
    assert has_size_distribution(joined, np.ones(20))
    assert not has_size_distribution(draw_uniform_masks(19, len(joined)), np.ones(20))


def test_improved_permutation_yields_one_marginal_per_coalition():
    def compute_marginal_rate(name):
        return ((np.diff(record_coalitions(name, 40, 2000), axis=0)).sum(axis=1) == 1).mean()

    assert compute_marginal_rate("permutation-improved") > 0.95
    assert compute_marginal_rate(RANDOM_MARGINALS) < 0.55


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("antithetic", RANDOM_PERMUTATIONS),
        ("orthogonal", RANDOM_PERMUTATIONS),
        ("owen-halved", "owen"),
    ],
)
def test_paired_samplers_request_complements_and_are_exact_at_order_two(name, plain):
    game = make_unanimity_game(20, max_order=2)

    def has_complements(estimator):
        masks = record_coalitions(estimator, 20, 400)
        return set(map(bytes, masks)) == set(map(bytes, ~masks))

    def compute_error(estimator):
        return np.abs(shapley(game.payoff, 20, estimator, budget=400).values - game.values).max()

    assert has_complements(name)
    assert compute_error(name) < 1e-12
    assert not has_complements(plain)
    assert compute_error(plain) > 0.05


def test_orthogonal_permutations_are_nearly_uncorrelated():
    def compute_rms_correlation(name):
        rho = np.corrcoef(record_permutations(name, 30, 58))
        return np.sqrt(np.mean(rho[np.abs(rho) < 0.999] ** 2))

    independent = 1 / np.sqrt(29)
    assert compute_rms_correlation("orthogonal") < 0.5 * independent
    assert compute_rms_correlation("antithetic") > 0.9 * independent


def test_sobol_balances_precedence_of_first_two_players():
    def count_precedences(name):
        runs = [record_permutations(name, 12, 64, seed) for seed in range(5)]
        return {int((ranks[:, 0] < ranks[:, 1]).sum()) for ranks in runs}

    assert count_precedences("sobol") == {32}
    assert count_precedences(RANDOM_PERMUTATIONS) != {32}


def test_cube_maps_uniformly_onto_sphere():
    points = map_to_sphere(stats.qmc.Sobol(4, rng=0).random(2048))
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1)
    np.testing.assert_allclose(points.T @ points / 2048, np.eye(5) / 5, atol=2e-3)
    np.testing.assert_allclose((points**4).mean(axis=0), 3 / 35, atol=2e-3)


def test_kernels_match_their_definitions_and_average_zero_over_all_permutations():
    ranks = np.array(list(permutations(range(5))))
    tau = np.array([stats.kendalltau(ranks[37], other).statistic for other in ranks])
    mallows = np.exp(-4 * (1 - tau) / 2)
    rho = stats.spearmanr(ranks.T).statistic[37]
    np.testing.assert_allclose(quadrature.build_kendall_kernel(ranks)(37), tau, atol=1e-12)
    np.testing.assert_allclose(quadrature.build_spearman_kernel(ranks)(37), rho, atol=1e-12)
    np.testing.assert_allclose(
        quadrature.build_mallows_kernel(ranks)(37),
        (mallows - mallows.mean()) / (1 - mallows.mean()),
    )


@pytest.mark.parametrize("name", ["herding", "sbq"])
@pytest.mark.parametrize("kernel", ["mallows", "kendall", "spearman"])
def test_kernel_samplers_have_low_discrepancy_in_their_kernel(name, kernel):
    def compute_discrepancy(estimator, seed):
        get_kernel_row = getattr(quadrature, f"build_{kernel}_kernel")(
            record_permutations(estimator, 12, 40, seed)
        )
        return np.mean([get_kernel_row(index) for index in range(40)])

    independent = 1 / 40
    assert (
        max(compute_discrepancy(f"{name}:{kernel}", seed) for seed in range(3)) < 0.6 * independent
    )
    assert (
        min(compute_discrepancy(RANDOM_PERMUTATIONS, seed) for seed in range(3)) > 0.6 * independent
    )


def test_quadrature_weights_have_lower_error_than_equal_weights():
    # In this game a player adds 2 x rank + 1, which the Spearman kernel spans.
    def compute_squared_size(masks):
        return masks.sum(axis=1) ** 2

    weighted = shapley(compute_squared_size, 30, "sbq:spearman", budget=2 + 100 * 29).values
    ranks = (~np.concatenate(record_requests("sbq:spearman", 30, 2 + 100 * 29))).sum(axis=1)
    assert np.abs(weighted - 30).max() < 0.2 * np.abs(2 * ranks.mean(axis=0) + 1 - 30).max()


@pytest.mark.parametrize("name", ["stratified-neyman", "stratified-bernstein"])
def test_stratification_eliminates_variance_between_positions(name):
    def compute_error(estimator):
        values = shapley(lambda masks: masks.sum(axis=1) ** 2, 16, estimator, budget=2048).values
        return np.abs(values - 16).max()

    assert count_stratum_samples(name, 16, 2048).min() >= 2
    assert compute_error(name) < 1e-9
    assert count_stratum_samples(RANDOM_MARGINALS, 16, 2048).min() < 2
    assert compute_error(RANDOM_MARGINALS) > 0.5


def evaluate_noisy_small_coalitions(masks):
    """Marginals vary at the first four positions and are 0 at the others."""
    return np.sin(masks @ np.arange(1, 17.0) ** 2) * (masks.sum(axis=1) < 4)


def test_neyman_oversamples_high_variance_positions():
    def compute_sampling_ratio(name):
        by_position = count_stratum_samples(name, 16, 8000, evaluate_noisy_small_coalitions).sum(
            axis=0
        )
        return by_position[1:4].mean() / by_position[4:].mean()

    assert compute_sampling_ratio("stratified-neyman") > 3
    assert compute_sampling_ratio(RANDOM_MARGINALS) < 1.1


def compute_bernstein_bound(tau, m, variances):
    alpha = (4 / 17 * tau**2 / m).sum()
    beta = np.log(3 / 0.05) * (tau**2 / m**2).max()
    gamma = (tau**2 / m**2 * (2 * (m - 1) * variances + np.log(6 * len(m) / 0.05))).sum() + beta
    return alpha + (np.sqrt(beta) + np.sqrt(gamma)) ** 2


def test_bernstein_bound_is_tighter_than_with_uniform_positions():
    def compute_bounds(name):
        variances = np.where(np.arange(16) < 4, 0.05, 0)
        counts = count_stratum_samples(name, 16, 8000, evaluate_noisy_small_coalitions)
        # Normalised, because cache hits make the totals differ.
        return [compute_bernstein_bound(1 / 16, 400 * row / row.sum(), variances) for row in counts]

    assert max(compute_bounds("stratified-bernstein")) < min(compute_bounds(RANDOM_MARGINALS))


def test_bernstein_bounds_match_formula_for_each_possible_next_sample():
    rng = np.random.default_rng(0)
    tau, counts, variances = rng.dirichlet([5] * 4), rng.integers(2, 9, 4), rng.random(4) / 4
    np.testing.assert_allclose(
        compute_next_sample_bounds(tau, counts[None], variances[None])[0],
        [compute_bernstein_bound(tau, counts + one, variances) for one in np.eye(4)],
    )


@pytest.mark.parametrize("name", ["owen", "owen-halved"])
def test_owen_flips_every_player_at_low_discrepancy_sizes(name):
    n, count = 300, 40
    requested = record_coalitions(name, n, 2 + count * (n + 1)).reshape(-1, n + 1, n)[:count]
    assert (requested[:, 1:] ^ requested[:, :1] == np.eye(n)).all()

    def compute_discrepancy(fractions):
        return np.abs(np.sort(fractions) - (np.arange(count) + 0.5) / count).mean()

    random_fractions = np.random.default_rng(0).random((50, count))
    assert compute_discrepancy(requested[:, 0].mean(axis=1)) < 0.02
    assert np.mean([compute_discrepancy(each) for each in random_fractions]) > 0.04


def test_sgd_draws_coalitions_by_shapley_kernel():
    sizes = np.arange(1, 20)
    kernel = np.concatenate([[0], 1 / (sizes * (20 - sizes)), [0]])
    assert has_size_distribution(record_coalitions("sgd", 20, 1000), kernel)
    assert not has_size_distribution(draw_uniform_masks(20, 1000), kernel)


def test_sgd_takes_one_projected_gradient_step_for_each_coalition():
    rng = np.random.default_rng(0)
    masks = draw_uniform_masks(7, 30)
    marginals = rng.normal(size=(30, 2))
    start = rng.normal(size=(7, 2))
    rates, values = regression.compute_learning_rates(7, np.arange(30)), start
    for mask, gain, rate in zip(masks, marginals, rates, strict=True):
        values = values + rate * np.outer(mask, gain - mask @ values)
        values = values - (values.sum(axis=0) - start.sum(axis=0)) / 7
    np.testing.assert_allclose(
        regression.apply_gradient_steps(start, masks, marginals, rates), values, atol=1e-12
    )
