"""Exact Shapley values, by recursive partitioning of the Boolean lattice into subcubes.

A subcube fixes some players as included and some as excluded, and leaves the rest free. One
evaluation with all its free players present gives the payoff on the part where the free decisive
players are included. The remainder splits into disjoint children: the j-th includes the first j - 1
of those players and excludes the j-th. If every player is decisive, the recursion visits all 2^n
coalitions.
"""

from collections.abc import Callable, Iterator
from math import lgamma

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.shapley.budgeted_game import LARGE_BATCH, MAX_REQUESTS_PER_EVALUATION, BudgetedGame
from portexplain.shapley.interface import InterimEstimate

# The limit when `exact` is requested by name without a budget; higher than that of sampling.
MAX_EXACT_EVALUATIONS = 2**20
MAX_PROBES = 32
# The estimated subcube count can be wrong by this factor in either direction.
SUBCUBE_COUNT_ERROR_FACTOR = 4


def estimate_exact(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Yield the exact values, or raise InputError if they exceed the budget."""
    if not game.has_budget:
        game.budget = MAX_EXACT_EVALUATIONS
    if game.budget < 2:  # too small to determine has_subcubes
        game.require_budget(2**game.n_players)
    subcube_count = probe_subcube_count(game, rng)
    error_factor = SUBCUBE_COUNT_ERROR_FACTOR if game.has_subcubes else 1
    estimate = None
    if subcube_count <= error_factor * game.budget:
        game.expected_evaluations = min(subcube_count, game.budget)
        estimate = enumerate_subcubes(game, game.budget)
    if estimate is None:
        raise _build_budget_error(game, subcube_count)
    yield estimate


def probe_subcube_count(game: BudgetedGame, rng: Generator) -> int:
    """Estimate the evaluations that exact values need. Enumeration reuses the probes."""
    game.evaluate_empty_and_grand()  # determines has_subcubes
    probe_count = min(MAX_PROBES, game.remaining_evaluations // 4)
    if not game.has_subcubes or probe_count == 0:
        return 2**game.n_players
    probabilities = np.sin(np.pi / 2 * (np.arange(probe_count) + 0.5) / probe_count) ** 2
    masks = rng.random((probe_count, game.n_players)) < probabilities[:, None]
    return estimate_subcube_count(masks, game.evaluate_with_decisive(masks)[1])


def estimate_subcube_count(masks: BoolArray, decisive: BoolArray) -> int:
    """Estimate the subcube count by inverse-probability weighting.

    `masks` and `decisive` have shape (coalitions, players), and the coalition sizes must follow the
    arcsine law. Such a coalition falls in a given subcube with probability B(a + 1/2, b + 1/2) /
    pi, for a included and b excluded decisive players. The mean reciprocal of that estimates the
    count.
    """
    if decisive.all():
        return 2 ** masks.shape[1]
    included, excluded = (decisive & masks).sum(axis=1), (decisive & ~masks).sum(axis=1)
    log_terms = [
        lgamma(a + b + 1) - lgamma(a + 0.5) - lgamma(b + 0.5)
        for a, b in zip(included, excluded, strict=True)
    ]
    count = np.pi * np.exp(np.minimum(log_terms, 600)).mean()  # beyond that a float overflows
    return min(round(count), 2 ** masks.shape[1])


def enumerate_subcubes(
    game: BudgetedGame,
    max_evaluations: int,
    weights: Callable[[BoolArray, BoolArray], FloatArray] | None = None,
) -> InterimEstimate | None:
    """Return the exact values, or None if they need more than `max_evaluations`.

    Args:
        max_evaluations: The limit on `game.evaluation_count`, earlier evaluations included.
        weights: Replaces `compute_subcube_weights`, for any other value that is linear in the game.
    """
    n, weights = game.n_players, weights or compute_subcube_weights
    values, baseline = np.zeros(()), game.empty_and_grand_values[0]
    included = excluded = np.zeros((1, n), dtype=bool)
    max_requests = game.request_count + MAX_REQUESTS_PER_EVALUATION * max_evaluations
    while len(included):
        # Depth-first order keeps the stack short.
        batch_size = (
            LARGE_BATCH
            if max_evaluations >= 2**n
            else min(LARGE_BATCH, max_evaluations - game.evaluation_count)
        )
        if batch_size <= 0 or game.request_count > max_requests:
            return None
        batch_included, batch_excluded = included[-batch_size:], excluded[-batch_size:]
        payoffs, decisive = game.evaluate_with_decisive(~batch_excluded)
        splits = decisive & ~batch_included & ~batch_excluded
        values = values + weights(batch_included | splits, batch_excluded).T @ (payoffs - baseline)
        child_included, child_excluded = _split_subcubes(batch_included, batch_excluded, splits)
        included = np.concatenate([included[:-batch_size], child_included])
        excluded = np.concatenate([excluded[:-batch_size], child_excluded])
    return InterimEstimate(values, exact=True)


def compute_subcube_weights(included: BoolArray, excluded: BoolArray) -> FloatArray:
    """Return the Shapley values of each subcube's indicator game, (subcubes, players).

    With a players included and b excluded, each included player gets (a-1)! b! / (a+b)! and each
    excluded one gets -a! (b-1)! / (a+b)!.
    """
    a, b = included.sum(axis=1, keepdims=True), excluded.sum(axis=1, keepdims=True)
    log_factorial = np.array([lgamma(k + 1) for k in range(included.shape[1] + 1)])
    factor = np.exp(log_factorial[a] + log_factorial[b] - log_factorial[a + b])
    return factor * (included / np.maximum(a, 1) - excluded / np.maximum(b, 1))


def _split_subcubes(
    included: BoolArray, excluded: BoolArray, splits: BoolArray
) -> tuple[BoolArray, BoolArray]:
    parent, player = np.nonzero(splits)
    columns = np.arange(splits.shape[1])
    earlier = splits[parent] & (columns < player[:, None])
    return included[parent] | earlier, excluded[parent] | (columns == player[:, None])


def _build_budget_error(game: BudgetedGame, subcube_count: int) -> InputError:
    count = f"{subcube_count:,}" if subcube_count < 10**12 else f"10^{len(str(subcube_count)) - 1}"
    if game.has_subcubes or subcube_count >= 10**12:
        count = f"about {count}" if subcube_count > game.budget else "more than that many"
    return InputError(
        f"Exact values exceed the budget: it is {game.budget:,} evaluations, and "
        f"{game.n_players:,} players need {count}. "
        f"Use {format_option('estimator', 'auto')}, fewer players or a larger "
        f"{format_option('budget')}."
    )
