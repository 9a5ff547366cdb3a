from itertools import permutations, product

import numpy as np
import pytest

from portexplain.errors import InputError
from portexplain.shapley.groups import owen_values
from portexplain.shapley.synthetic_games import (
    TopKPayoff,
    make_airport_game,
    make_unanimity_game,
)
from tests.shapley.support import (
    RecordingPayoff,
    average_over_permutations,
    compute_brute_force_values,
)


def compute_owen_by_definition(payoff, groups):
    orders = (order for each in permutations(groups) for order in product(*map(permutations, each)))
    return average_over_permutations(payoff, orders)


def make_grouped_unanimity_game(labels, seed=0):
    """Return a sum of unanimity games and its Owen values: equal by group, then by member."""
    rng, n = np.random.default_rng(seed), len(labels)
    members, values = np.zeros((2 * n, n)), np.zeros((n, 1))
    coefficients = rng.normal(size=(2 * n, 1))
    for row, coefficient in zip(members, coefficients, strict=True):
        carrier = rng.choice(n, rng.integers(1, 5), replace=False)
        row[carrier] = 1
        _, group, counts = np.unique(labels[carrier], return_inverse=True, return_counts=True)
        values[carrier, 0] += coefficient / len(counts) / counts[group]
    return (lambda masks: (masks @ members.T == members.sum(axis=1)) @ coefficients), values


def group_by_label(labels):
    return [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]


@pytest.mark.parametrize("payoff", [make_unanimity_game(8).payoff, TopKPayoff(8, 2, null_count=1)])
@pytest.mark.parametrize("estimator", ["auto", "exact"])
def test_exact_values_match_mean_over_group_contiguous_permutations(payoff, estimator):
    groups = [[6, 0, 3], [1, 7, 4], [2], [5]]
    estimate = owen_values(payoff, 8, groups[:2], estimator)
    assert estimate.exact
    assert estimate.groups.exact
    np.testing.assert_allclose(
        estimate.values, compute_owen_by_definition(payoff, groups), atol=1e-12
    )
    members = np.array([np.isin(np.arange(8), group) for group in groups])
    quotient_values = compute_brute_force_values(lambda masks: payoff(masks @ members), 4)
    np.testing.assert_allclose(estimate.groups.values, quotient_values, atol=1e-12)
    np.testing.assert_allclose(members @ estimate.values, quotient_values, atol=1e-12)


@pytest.mark.parametrize("groups", [[], [[3], [1]], [range(8)]])
def test_singletons_or_one_group_give_shapley_values(groups):
    game = make_unanimity_game(8)
    estimate = owen_values(game.payoff, 8, groups)
    np.testing.assert_allclose(estimate.values, game.values, atol=1e-12)
    first = game.values[list(groups[0]) if groups else [0]].sum(axis=0)
    np.testing.assert_allclose(estimate.groups.values[0], first, atol=1e-12)


def test_decisive_players_make_large_game_exact():
    top_k, groups = TopKPayoff(60, 2, null_count=52), group_by_label(np.arange(60) % 3)
    estimate = owen_values(top_k, 60, groups, budget=1000)
    is_active = compute_owen_by_definition(TopKPayoff(8, 2), group_by_label(np.arange(8) % 3))
    assert estimate.exact
    np.testing.assert_allclose(estimate.values, np.pad(is_active, [(0, 52), (0, 0)]), atol=1e-12)


@pytest.mark.parametrize("labels", [np.arange(48) % 4, np.minimum(np.arange(40), 24)])
def test_sampled_members_sum_to_their_group_and_intervals_cover(labels):
    (payoff, true_values) = make_grouped_unanimity_game(labels)
    groups = group_by_label(labels)
    covered = []
    for seed in range(4):
        recorder = RecordingPayoff(payoff)
        estimate = owen_values(recorder, len(labels), groups, budget=2000, seed=seed)
        assert len(recorder.masks) == estimate.evaluations <= 2000
        sums = [estimate.values[group].sum(axis=0) for group in groups]
        np.testing.assert_allclose(sums, estimate.groups.values, atol=1e-9)
        np.testing.assert_allclose(sum(sums), estimate.full - estimate.baseline, atol=1e-9)
        assert np.std(estimate.values - true_values) < 0.2 * np.std(true_values)
        covered.append((estimate.low <= true_values) & (true_values <= estimate.high))
    assert 0.88 < np.mean(covered) < 1


def test_sampled_null_member_has_zero_share():
    groups = group_by_label(np.arange(60) % 3)
    estimate = owen_values(TopKPayoff(60, 12, null_count=9), 60, groups, budget=600)
    assert not estimate.exact
    assert not estimate.values[-9:].any()
    sums = [estimate.values[group].sum(axis=0) for group in groups]
    np.testing.assert_allclose(sums, estimate.groups.values, atol=1e-9)


def test_sampling_stops_at_precision():
    labels = np.arange(60) % 4
    estimate = owen_values(
        make_grouped_unanimity_game(labels)[0], 60, group_by_label(labels), precision=0.1
    )
    assert estimate.stopped == "precision"
    assert (estimate.high - estimate.values).max() <= 0.1 * np.abs(estimate.values).max()


def test_secondary_columns_sum_to_last_primary_column():
    top_k = TopKPayoff(45, 6)

    def evaluate_with_parts(masks):
        total, part = top_k(masks).T
        return np.column_stack([total, part, total - part])

    estimate = owen_values(
        evaluate_with_parts, 45, group_by_label(np.arange(45) % 3), budget=800, lead=1
    )
    np.testing.assert_allclose(estimate.values[:, 1:].sum(axis=1), estimate.values[:, 0], atol=1e-9)


def test_sampling_is_accurate_at_500_players():
    labels = np.arange(500) % 8
    payoff, true_values = make_grouped_unanimity_game(labels)
    estimate = owen_values(payoff, 500, group_by_label(labels), budget=3000)
    assert np.corrcoef(estimate.values[:, 0], true_values[:, 0])[0, 1] > 0.7
    assert np.mean((estimate.low <= true_values) & (true_values <= estimate.high)) > 0.88


@pytest.mark.parametrize(
    ("estimator", "budget", "message"),
    [
        ("exact", 5000, "exceed the budget"),
        ("auto", 30, "too small"),
        ("owen-haved", None, "owen-halved"),
    ],
)
def test_invalid_estimator_or_budget_raises(estimator, budget, message):
    with pytest.raises(InputError, match=message):
        owen_values(
            make_airport_game(40).payoff, 40, group_by_label(np.arange(40) % 2), estimator, budget
        )
