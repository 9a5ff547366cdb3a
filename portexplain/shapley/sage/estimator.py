"""SAGE as an estimator of any payoff, whose coalitions are the vertices of the unit cube.

A payoff is the process plus independent noise at each vertex. Evaluated vertices enter the values
with their payoffs and the others with the posterior, so the intervals shrink to zero as the
vertices are exhausted, and the shares sum to the true total.
"""

from collections.abc import Iterator
from functools import partial
from math import comb

import numpy as np
from numpy.random import Generator
from scipy import sparse

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import compute_subcube_weights
from portexplain.shapley.interface import InterimEstimate, LazyEstimate
from portexplain.shapley.sage.posterior import Moments, Posterior, Prior, fit_posterior
from portexplain.shapley.statistics import compute_log_binomial


def estimate_sage(game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
    """Yield estimates from a Gaussian process on the half-differences of complementary pairs.

    With z = ±1 for present and absent, the kernel's main effects are the z_i and its pair terms the
    z_i z_j. A pair term is equal at a coalition and its complement, so its posterior is independent
    of the main effects', and it adds nothing to the shares.
    """
    n = game.n_players
    game.require_budget(2 + 2 * n)
    differences = [-game.total[None] / 2]
    masks = draw_vertex_pairs(n, max(game.projected_budget // 2, 1), rng)
    used_count = 1
    for count in game.iter_round_sizes(cost=2, min_count=n):
        new_masks = masks[used_count : used_count + count]
        used_count += len(new_masks)
        differences.append((game(new_masks) - game(~new_masks)) / 2)
        yield partial(
            _compute_estimate, masks[:used_count], np.vstack(differences), game.primary_columns
        )
        if used_count == len(masks):
            return


def _compute_estimate(
    masks: BoolArray, differences: FloatArray, primary_columns: slice
) -> InterimEstimate:
    n = masks.shape[1]
    weights = compute_vertex_weights(masks) - compute_vertex_weights(~masks)
    values = weights @ differences
    if len(masks) == 2 ** (n - 1):
        return InterimEstimate(values, exact=True)
    signs = np.where(masks, 1.0, -1.0)
    gram, cross = signs.T @ signs, signs.T @ differences
    unobserved_map = 2 * np.eye(n) - weights @ signs
    # A half-difference has half the noise variance of one vertex.
    residual_variance = 2 * compute_unobserved_variance(np.vstack([masks, ~masks]))
    squares = np.sum(differences**2, axis=0)
    scales = np.sqrt(np.where(squares > 0, squares, 1) / len(masks))
    half_width = np.zeros_like(values)
    primary_count = len(scales[primary_columns])
    for column, scale in enumerate(scales[:primary_count]):
        moments = Moments(gram, cross[:, column] / scale, squares[column] / scale**2, len(masks))
        posterior = fit_posterior([moments], _build_prior(n))
        linked_columns = slice(column, None if column == primary_count - 1 else column + 1)
        effects = posterior.covariance @ cross[:, linked_columns] / posterior.noise[0]
        values[:, linked_columns] += unobserved_map @ effects
        squared_error = np.sum((differences[:, linked_columns] - signs @ effects) ** 2, axis=0)
        relative = (
            np.sqrt(squared_error / squared_error[0])
            if squared_error[0]
            else np.ones(len(squared_error))
        )
        column_half_width = (
            compute_half_widths(posterior, unobserved_map, residual_variance)
            * scale
            * (squares[column] > 0)
        )
        half_width[:, linked_columns] = np.outer(column_half_width, relative)
    return InterimEstimate(values, half_width)


def _build_prior(n: int) -> Prior:
    """Return a hierarchical prior with one scale per player."""
    design = sparse.csr_array(sparse.hstack([np.ones((n, 1)), sparse.eye_array(n)]))
    return Prior(design, np.append(-np.log(n), np.zeros(n)), np.append(2.0, np.ones(n)))


def draw_vertex_pairs(n: int, count: int, rng: Generator) -> BoolArray:
    """Return one side each of up to `count` distinct complementary pairs, the empty one first.

    A pair's odds of inclusion in any prefix are proportional to its Shapley weight. At those odds,
    an unweighted fit balances its residuals as the unobserved vertices' Shapley weights require.
    """
    if n <= 1:
        return np.zeros((1, n), dtype=bool)
    sizes, ranks = [], []
    for size in range(1, n // 2 + 1):
        pairs = comb(n, size) // (2 if 2 * size == n else 1)
        log_pairs = compute_log_binomial(n, size) - np.log(2) * (2 * size == n)
        log_weight = -np.log(size * (n - size)) - compute_log_binomial(n, size)
        log_drawn = np.log(np.arange(min(pairs, count)) + rng.uniform(0.25, 0.75)) - log_pairs
        ranks.append(log_drawn - np.log1p(-np.exp(log_drawn)) - log_weight)
        sizes.append(np.full(len(log_drawn), size))
    ordered = np.concatenate(sizes)[np.argsort(np.concatenate(ranks))[: count - 1]]
    masks = np.zeros((1 + len(ordered), n), dtype=bool)
    for size in np.unique(ordered).tolist():
        rows = 1 + np.flatnonzero(ordered == size)
        masks[rows] = _draw_distinct_pairs(n, size, len(rows), rng)
    return masks


def compute_vertex_weights(masks: BoolArray) -> FloatArray:
    """Return each coalition's weight in each Shapley value, (players, coalitions)."""
    return compute_subcube_weights(masks, ~masks).T


def compute_unobserved_variance(masks: BoolArray) -> FloatArray:
    """Return each share's variance due to unit noise at every vertex not in `masks`."""
    n = masks.shape[1]
    total_variance = 2 * np.exp(-compute_log_binomial(n - 1, np.arange(n))).sum() / n**2
    return np.maximum(total_variance - np.sum(compute_vertex_weights(masks) ** 2, axis=1), 0)


def compute_half_widths(
    posterior: Posterior, unobserved_map: FloatArray, residual_variance: FloatArray
) -> FloatArray:
    """`unobserved_map`, (players, terms), maps coefficients to the unobserved vertices' term."""
    variance = posterior.compute_variance(unobserved_map) + posterior.noise[0] * residual_variance
    return posterior.compute_half_width(variance)


def _draw_distinct_pairs(n: int, size: int, count: int, rng: Generator) -> BoolArray:
    distinct: dict[bytes, BoolArray] = {}
    while len(distinct) < count:
        masks = rng.permuted(np.tile(np.arange(n) < size, (count + 16, 1)), axis=1)
        if 2 * size == n:
            masks ^= masks[:, :1]
        distinct.update((mask.tobytes(), mask) for mask in masks)
    return np.array(list(distinct.values())[:count])
