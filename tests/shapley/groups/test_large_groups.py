"""Owen values of more than 200 players, where each group has surrogates of its own."""

from itertools import product
from math import comb

import numpy as np
import pytest

from portexplain.shapley.groups import owen_values
from portexplain.shapley.groups.surrogate import (
    _compute_feature_deviations,
    _compute_partial_deviations,
)
from portexplain.shapley.surrogate.exponential_features import DECAY_RATES, build_exponential_model

# Each group has members of two types, which makes exact values affordable.
GROUP_COUNT, TYPE_COUNTS = 6, (8, 27)
TYPES = np.repeat(np.arange(2 * GROUP_COUNT), TYPE_COUNTS * GROUP_COUNT)
GROUPS = np.arange(len(TYPES)).reshape(GROUP_COUNT, -1).tolist()
STRENGTHS = np.random.default_rng(0).lognormal(-1.5, 1, 2 * GROUP_COUNT)
RETURNS = np.random.default_rng(1).normal(size=(2 * GROUP_COUNT, 2)) * STRENGTHS[:, None]


def score_counts(counts):
    returns = counts @ RETURNS / (1 + counts @ STRENGTHS)[:, None]
    return np.column_stack([returns.min(axis=1), returns.sum(axis=1), returns])


class Game:
    def __call__(self, masks):
        return score_counts(masks @ np.eye(2 * GROUP_COUNT)[TYPES])

    def estimate_work(self, masks):
        return (3 + masks.sum(axis=1)) / (3 + len(TYPES))


@pytest.fixture(scope="module")
def expected():
    values = np.zeros((2 * GROUP_COUNT, 4))
    for index, step in enumerate(np.eye(2 * GROUP_COUNT)):
        group, peers = index // 2, (TYPE_COUNTS - np.eye(2, dtype=int)[index % 2]).tolist()
        inner = list(product(*(range(count + 1) for count in peers)))
        weights = [
            comb(peers[0], a) * comb(peers[1], b) / comb(sum(peers), a + b) for a, b in inner
        ]
        for outer_coalition in product((0, 1), repeat=GROUP_COUNT):
            if not outer_coalition[group]:
                counts = np.tile(np.outer(outer_coalition, TYPE_COUNTS).ravel(), (len(inner), 1))
                counts[:, 2 * group : 2 * group + 2] = inner
                marginals = weights @ (score_counts(counts + step) - score_counts(counts))
                values[index] += marginals / comb(GROUP_COUNT - 1, sum(outer_coalition))
    return values[TYPES] / GROUP_COUNT / sum(TYPE_COUNTS)


def test_partial_deviations_sum_to_deviations():
    groups = np.repeat(np.eye(4, dtype=bool), [5, 1, 2, 1], axis=1)
    features = build_exponential_model(
        np.random.default_rng(0).dirichlet(np.ones(9)), DECAY_RATES
    ).features
    parts = [
        _compute_partial_deviations(features, groups, range(*bounds)) for bounds in [(0, 1), (1, 4)]
    ]
    np.testing.assert_allclose(
        sum(parts)[:5], _compute_feature_deviations(features, groups)[:5], atol=1e-9
    )


def test_intervals_cover_and_secondary_columns_are_additive(expected):
    covered = []
    for seed in range(2):
        estimate = owen_values(Game(), len(TYPES), GROUPS, seed=seed, lead=2, precision=0.05)
        assert estimate.stopped == "precision"
        values = estimate.values
        np.testing.assert_allclose(values[:, 2:].sum(axis=1), values[:, 1], atol=1e-9)
        covered.append((estimate.low <= expected) & (expected <= estimate.high))
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize("budget", [700, 4000])
def test_budget_is_used_and_intervals_cover(expected, budget):
    estimate = owen_values(Game(), len(TYPES), GROUPS, budget=budget)
    assert 0.85 * budget < estimate.evaluations <= budget
    assert np.mean((estimate.low <= expected) & (expected <= estimate.high)) > 0.9
