"""Plain payoff functions with exact Shapley values, on which estimators are compared."""

from functools import partial

import numpy as np

from portexplain.shapley.api import shapley
from portexplain.shapley.exact import compute_subcube_weights
from portexplain.shapley.synthetic_games import (
    SyntheticGame,
    make_airport_game,
    make_top_k_game,
    make_unanimity_game,
    make_voting_game,
)


def make_enumerated_game(evaluate_payoff, n):
    return SyntheticGame(evaluate_payoff, n, shapley(evaluate_payoff, n, "exact").values)


def select_first_column(game):
    return SyntheticGame(
        lambda masks: game.payoff(masks)[:, :1], game.n_players, game.values[:, :1]
    )


def make_facility_location_game(n, seed=0, clients=40):
    """Each client is served by the nearest open site."""
    rng = np.random.default_rng(seed)
    distance = np.linalg.norm(rng.random((clients, 1, 2)) - rng.random((n, 2)), axis=2)
    service = np.exp(-4 * distance)
    values = np.zeros((n, 1))
    for row in service:
        order = np.argsort(row)
        values[order, 0] += np.cumsum(np.diff(row[order], prepend=0) / np.arange(n, 0, -1))
    return SyntheticGame(
        lambda masks: sum((masks * row).max(axis=1) for row in service)[:, None], n, values
    )


def make_tree_ensemble_game(n, seed=0, trees=30, depth=5):
    """A prediction of random decision trees, whose splits favour a few features."""
    rng = np.random.default_rng(seed)
    split_weights = 1 / np.arange(1, n + 1)
    paths, leaves = [], []

    def grow_subtree(path, value):
        if np.count_nonzero(path) == depth:
            paths.append(path)
            leaves.append([value])
            return
        probabilities = split_weights * (path == 0)
        split = np.arange(n) == rng.choice(n, p=probabilities / probabilities.sum())
        for side in (1, -1):
            grow_subtree(path + side * split, value + rng.normal() * 0.7 ** np.count_nonzero(path))

    for _ in range(trees):
        grow_subtree(np.zeros(n), 0.0)
    paths, leaves = np.array(paths), np.array(leaves)
    values = compute_subcube_weights(paths > 0, paths < 0).T @ leaves
    return SyntheticGame(lambda masks: ((2.0 * masks - 1) @ paths.T == depth) @ leaves, n, values)


def make_neural_network_game(n, seed=0):
    """A prediction of a random two-layer network, with absent inputs set to zero."""
    rng = np.random.default_rng(seed)
    first = rng.normal(size=(n, 32)) * rng.normal(size=(n, 1)) * 2 / np.sqrt(n)
    second, last = rng.normal(size=(32, 16)) / 4, rng.normal(size=(16, 1))
    return make_enumerated_game(
        lambda masks: np.tanh(np.maximum(masks @ first, 0) @ second) @ last, n
    )


def make_explained_variance_game(n, seed=0):
    """The R-squared of a regression on the correlated features that are present."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(200, 3)) @ rng.normal(size=(3, n)) + rng.normal(size=(200, n))
    target = features @ rng.normal(size=n) + 2 * rng.normal(size=200)
    gram, moment = features.T @ features, features.T @ target

    def evaluate_payoff(masks):
        kept = np.where(masks[:, :, None] & masks[:, None, :], gram, np.eye(n))
        fitted = np.linalg.solve(kept, (masks * moment)[:, :, None])[:, :, 0]
        return (fitted @ moment / (target @ target))[:, None]

    return make_enumerated_game(evaluate_payoff, n)


def make_sharpe_game(n, seed=0):
    rng = np.random.default_rng(seed)
    returns = rng.normal(size=(n, 60)) + rng.normal(1, 0.4, (n, 1)) * rng.normal(size=60) + 0.1
    mean, covariance = returns.mean(axis=1), np.cov(returns)

    def evaluate_payoff(masks):
        risk = np.sqrt((masks @ covariance * masks).sum(axis=1))
        return (masks @ mean / np.maximum(risk, 1e-12))[:, None]

    return make_enumerated_game(evaluate_payoff, n)


def make_largest_component_game(n, seed=0):
    """The size of the largest connected part of a random graph on the nodes present."""
    edges = np.triu(np.random.default_rng(seed).random((n, n)) < 3 / n, 1)
    adjacency = edges | edges.T | np.eye(n, dtype=bool)

    def evaluate_payoff(masks):
        reachable = (adjacency & masks[:, :, None] & masks[:, None, :]).astype(float)
        for _ in range(n.bit_length()):
            reachable = np.minimum(reachable @ reachable, 1)
        return reachable.sum(axis=2).max(axis=1, keepdims=True)

    return make_enumerated_game(evaluate_payoff, n)


def make_sparse_unanimity_game(n, seed=0):
    return select_first_column(make_unanimity_game(n, seed, term_count=n, max_order=6))


def make_top_ten_game(n, seed=0):
    """A portfolio of the first ten players present, without decisive flags."""
    return select_first_column(make_top_k_game(n, k=10, seed=seed))


# Name -> (a function of the seed that makes the game, the budget).
GAMES = {
    f"{title}, {n}": (partial(make_game, n), budget)
    for title, make_game, n, budget in [
        ("largest component", make_largest_component_game, 12, 500),
        ("explained variance", make_explained_variance_game, 14, 1000),
        ("neural network", make_neural_network_game, 16, 1000),
        ("equal-weight Sharpe ratio", make_sharpe_game, 18, 1500),
        ("voting", make_voting_game, 15, 1000),
        ("voting", make_voting_game, 50, 2000),
        ("tree ensemble", make_tree_ensemble_game, 20, 1500),
        ("tree ensemble", make_tree_ensemble_game, 60, 2000),
        ("unanimity", make_sparse_unanimity_game, 30, 1500),
        ("unanimity", make_sparse_unanimity_game, 80, 4000),
        ("facility location", make_facility_location_game, 40, 1500),
        ("top ten", make_top_ten_game, 60, 2000),
        ("airport", make_airport_game, 100, 2000),
    ]
}
