from itertools import combinations
from math import comb

import numpy as np
import pytest

from portexplain.errors import InputError
from portexplain.shapley.interactions import pair_interactions
from portexplain.shapley.synthetic_games import (
    TopKPayoff,
    make_additive_game,
    make_unanimity_game,
)
from tests.shapley.support import (
    RecordingPayoff,
    enumerate_coalitions,
)


def compute_indices_by_definition(payoff, n):
    masks = enumerate_coalitions(n)
    payoffs = payoff(masks)
    weight = np.array([1 / ((n - 1) * comb(n - 2, size)) for size in range(n - 1)])
    indices = np.zeros((n, n, payoffs.shape[1]))
    for i, j in combinations(range(n), 2):
        rest = np.flatnonzero(~masks[:, i] & ~masks[:, j])
        both, neither = payoffs[rest + 2**i + 2**j], payoffs[rest]
        differences = both - payoffs[rest + 2**i] - payoffs[rest + 2**j] + neither
        indices[i, j] = weight[masks[rest].sum(axis=1)] @ differences
    return indices


def make_unanimity_indices(n, coefficients, seed=0):
    """Return a sum of unanimity games and its indices: 1 / (k - 1) per pair in a carrier of k."""
    rng = np.random.default_rng(seed)
    members, indices = np.zeros((len(coefficients), n)), np.zeros((n, n))
    for row, coefficient in zip(members, coefficients, strict=True):
        carrier = rng.choice(n, rng.integers(2, 5), replace=False)
        row[carrier] = 1
        indices[np.ix_(carrier, carrier)] += coefficient / (len(carrier) - 1)
    return (lambda masks: (masks @ members.T == members.sum(axis=1)) @ coefficients), np.triu(
        indices, 1
    )


@pytest.mark.parametrize("payoff", [make_unanimity_game(8).payoff, TopKPayoff(8, 3, null_count=2)])
def test_exact_indices_match_definition(payoff):
    actual = pair_interactions(payoff, 8, top=28)
    expected = compute_indices_by_definition(payoff, 8)
    indices = np.zeros_like(expected)
    indices[tuple(actual.pairs.T)] = actual.values
    assert actual.exact
    np.testing.assert_allclose(indices, expected, atol=1e-12)
    assert abs(actual.values[0, 0]) == pytest.approx(np.abs(expected[..., 0]).max())


def test_substitutes_are_negative_and_complements_positive():
    actual = pair_interactions(lambda x: 2.0 * (x[:, 0] | x[:, 1]) + (x[:, 2] & x[:, 3]), 5)
    assert actual.pairs.tolist() == [[0, 1], [2, 3]]
    np.testing.assert_allclose(actual.values[:, 0], [-2, 1])


@pytest.mark.parametrize("n", [0, 1, 6, 30])
def test_additive_game_has_no_pairs(n):
    actual = pair_interactions(make_additive_game(n).payoff, n, budget=1000)
    assert actual.pairs.shape == actual.values.shape == (0, 2)


def test_decisive_players_make_large_game_exact():
    actual = pair_interactions(TopKPayoff(500, 2, null_count=492), 500, top=3)
    expected = compute_indices_by_definition(TopKPayoff(8, 2), 8)
    assert actual.exact
    np.testing.assert_allclose(actual.values, expected[tuple(actual.pairs.T)], atol=1e-12)


@pytest.mark.parametrize(("n", "budget"), [(74, 4000), (500, 8000)])
def test_sampling_finds_strongest_pairs_within_its_budget(n, budget):
    payoff, true_values = make_unanimity_indices(n, 3 * (-0.8) ** np.arange(40))
    recorder = RecordingPayoff(payoff)
    actual = pair_interactions(recorder, n, budget=budget)
    assert not actual.exact
    assert len(recorder.masks) == actual.evaluations <= budget
    best = np.sort(np.abs(true_values), axis=None)[-10:].sum()
    assert np.abs(true_values[tuple(actual.pairs.T)]).sum() > 0.85 * best


def test_reported_pairs_have_no_selection_bias():
    payoff, true_values = make_unanimity_indices(24, np.random.default_rng(1).normal(size=600))
    errors = []
    for seed in range(20):
        actual = pair_interactions(payoff, 24, budget=1500, seed=seed)
        exact = true_values[tuple(actual.pairs.T)][:, None]
        errors += list(np.sign(exact) * (actual.values - exact) / (actual.high - actual.values))
    assert 0.88 < np.mean(np.abs(errors) <= 1) < 1
    assert abs(np.mean(errors)) < 0.12


def test_insufficient_budget_raises():
    with pytest.raises(InputError, match="too small for interactions"):
        pair_interactions(make_additive_game(30).payoff, 30, budget=100)
