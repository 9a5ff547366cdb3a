import numpy as np
import pytest

from portexplain.errors import InputError
from portexplain.shapley.budgeted_game import MAX_REQUESTS_PER_EVALUATION, BudgetedGame
from portexplain.shapley.statistics import RunningMean
from portexplain.shapley.subcubes import SubcubeIndex
from portexplain.shapley.synthetic_games import (
    TopKPayoff,
    make_additive_game,
)
from tests.shapley.support import (
    RecordingPayoff,
    enumerate_coalitions,
)


def draw_masks(count, n, seed=0, probability=0.5):
    return np.random.default_rng(seed).random((count, n)) < probability


def test_repeated_coalition_is_evaluated_once():
    game = make_additive_game(5)
    payoff, masks = RecordingPayoff(game.payoff), draw_masks(300, 5)
    budgeted = BudgetedGame(payoff, 5)
    for _ in range(2):
        np.testing.assert_allclose(budgeted(masks), game.payoff(masks))
    assert budgeted.evaluation_count == len(payoff.masks) == len(np.unique(masks, axis=0))


def test_known_subcube_needs_no_evaluation():
    top_k, masks = TopKPayoff(12, k=2, null_count=4), enumerate_coalitions(12)
    budgeted = BudgetedGame(top_k, 12)
    np.testing.assert_allclose(budgeted(masks), top_k(masks))
    assert budgeted.evaluation_count < len(masks) / 20


def test_decisive_flags_of_none_disable_subcubes():
    payoff = RecordingPayoff(None)
    payoff.cells = lambda masks: (masks.sum(axis=1), None)
    payoff.payoff = lambda masks: masks.sum(axis=1)
    budgeted = BudgetedGame(payoff, 6)
    values, decisive = budgeted.evaluate_with_decisive(enumerate_coalitions(6))
    assert decisive.all()
    assert not budgeted.has_subcubes
    assert values[-1] == 6


def test_index_returns_first_containing_subcube():
    masks, queries = draw_masks(700, 21), draw_masks(600, 21, seed=1)
    decisive = draw_masks(700, 21, seed=2, probability=0.6)
    index = SubcubeIndex(21)
    for part in np.split(np.arange(700), [3, 70, 71]):
        index.add_subcubes(masks[part], decisive[part])
    contains = ~((queries[:, None] ^ masks) & decisive).any(axis=2)
    expected = np.where(contains.any(axis=1), contains.argmax(axis=1), -1)
    assert (expected < 0).any()
    assert (expected > 512).any()
    np.testing.assert_array_equal(index.find_subcubes(queries), expected)


@pytest.mark.parametrize("budget", [20, 101, 3000])
def test_rounds_exhaust_budget_without_exceeding_it(budget):
    budgeted = BudgetedGame(make_additive_game(40).payoff, 40, budget)
    for seed, count in enumerate(budgeted.iter_round_sizes(cost=7)):
        budgeted(draw_masks(7 * count, 40, seed))
    assert budget - 7 < budgeted.evaluation_count <= budget


def test_rounds_end_at_request_limit():
    budgeted = BudgetedGame(make_additive_game(40).payoff, 40, budget=50)
    for count in budgeted.iter_round_sizes(cost=1):
        budgeted(np.zeros((count, 40), dtype=bool))
    assert budgeted.request_count == 50 * MAX_REQUESTS_PER_EVALUATION


def test_large_batch_size_limits_payoff_calls():
    payoff = RecordingPayoff(make_additive_game(40).payoff)
    payoff.batch_size = 4096
    budgeted = BudgetedGame(payoff, 40, budget=8000)
    for seed, count in enumerate(budgeted.iter_round_sizes(cost=1)):
        budgeted(draw_masks(count, 40, seed))
    assert len(payoff.batches) <= 4


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_non_finite_payoff_error_names_coalition(invalid_value):
    budgeted = BudgetedGame(lambda masks: np.where(masks[:, 0] & masks[:, 2], invalid_value, 1), 3)
    with pytest.raises(InputError, match=r"players \[0, 2\] is not a finite"):
        budgeted(enumerate_coalitions(3))


def test_wrong_payoff_shape_raises():
    with pytest.raises(InputError, match=r"shape \(\) for 8 coalitions"):
        BudgetedGame(lambda masks: masks.sum(), 3)(enumerate_coalitions(3))


def test_running_mean_equals_mean_of_all_its_samples():
    rng = np.random.default_rng(0)
    weights, payoffs = rng.normal(size=(4000, 3)), rng.normal(5, size=(4000, 2))
    samples, mean = weights[:, :, None] * payoffs[:, None], RunningMean()
    mean.add_samples(samples[:7])
    mean.add_products(weights[7:], payoffs[7:])
    error = samples.std(axis=0, ddof=1) / np.sqrt(4000)
    np.testing.assert_allclose(mean.compute_estimate().values, samples.mean(axis=0))
    np.testing.assert_allclose(mean.compute_estimate().half_width, 1.9606 * error, rtol=1e-4)
