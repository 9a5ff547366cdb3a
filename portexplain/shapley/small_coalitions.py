"""The part of each Shapley value that comes from small coalitions, from evaluations already made.

A Shapley value is the integral, over q from 0 to 1, of the player's mean marginal contribution when
each other player is present with probability q (Owen, 1972). This is the integral up to
`MAX_PRESENCE`, so a player that adds the same to every coalition gets that fraction of its value.
"""

from itertools import pairwise

import numpy as np
from scipy.special import betainc

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import compute_subcube_weights, enumerate_subcubes
from portexplain.shapley.interface import Estimate, InterimEstimate

MAX_PRESENCE = 0.25
# Sizes with less than this fraction of the total weight are not fitted.
MIN_RELATIVE_WEIGHT = 1e-4
BAND_GROWTH = 1.5
# A fit costs the cube of its players. Smaller shares are assumed to be the same at every size.
MAX_FITTED_PLAYERS = 500
MAX_ROWS_PER_BAND = 4096
# The prior's weight, in coalitions that contain the player.
RIDGE_PENALTY = 0.1
STANDARD_ERRORS_PER_HALF_WIDTH = 2.0


def estimate_small_coalition_parts(
    game: BudgetedGame, estimate: Estimate
) -> tuple[IntArray, InterimEstimate] | None:
    """Return player indices and their parts, (indices, primary columns). Evaluates no coalition.

    Returns None if too few small coalitions were sampled.

    Args:
        game, estimate: The game on which an estimator of Shapley values has run, and its result.
    """
    columns = game.primary_columns
    if not estimate.exact:
        masks, payoffs = game.list_evaluations()
        return _fit_parts(masks, payoffs[:, columns], estimate.values[:, columns])
    parts = enumerate_subcubes(game, 2**game.n_players, _compute_subcube_weights)
    assert parts is not None
    values = parts.values[:, columns]
    return np.arange(game.n_players), InterimEstimate(values, np.zeros_like(values), exact=True)


def _compute_subcube_weights(included: BoolArray, excluded: BoolArray) -> FloatArray:
    """Each Shapley weight is a beta integral over q, which becomes an incomplete one."""
    a, b = included.sum(axis=1, keepdims=True), excluded.sum(axis=1, keepdims=True)
    fractions = np.where(
        included,
        betainc(np.maximum(a, 1), b + 1, MAX_PRESENCE),
        betainc(a + 1, np.maximum(b, 1), MAX_PRESENCE),
    )
    return compute_subcube_weights(included, excluded) * fractions


def _fit_parts(
    masks: BoolArray, payoffs: FloatArray, shares: FloatArray
) -> tuple[IntArray, InterimEstimate] | None:
    """Regress what the additive game of `shares` leaves unexplained, in bands of sizes.

    With p(s) the weight of joining s others, m(s) the mean payoff at size s, and b(s) a player's
    centred slope at that size, its part is the sum over s of
    p(s) (m(s + 1) - m(s)) + b(s) (p(s - 1) (n - s) + p(s) s) / (n - 1).
    """
    count, sizes = masks.shape[1], masks.sum(axis=1)
    all_sizes = np.arange(count + 1)
    weights = np.append(betainc(all_sizes[1:], count - all_sizes[:-1], MAX_PRESENCE) / count, 0.0)
    previous = np.append(0.0, weights[:-1])
    slope_weights = (previous * (count - all_sizes) + weights * all_sizes) / (count - 1)
    slope_weights[[0, -1]] = 0.0
    magnitudes = np.abs(shares) / np.maximum(np.abs(shares).max(axis=0), np.finfo(float).tiny)
    ranked = np.argsort(-magnitudes.max(axis=1), kind="stable")
    reported = np.sort(ranked[:MAX_FITTED_PLAYERS])
    is_fitted = shares[reported].any(axis=1)  # a null player has no part
    fitted = reported[is_fitted]
    largest = int(np.flatnonzero(slope_weights > MIN_RELATIVE_WEIGHT * MAX_PRESENCE).max())
    if np.count_nonzero(sizes <= largest) < 2 * len(fitted):
        return None
    residuals = payoffs - np.column_stack([np.einsum("ij,j->i", masks, each) for each in shares.T])
    present_sizes, size_indices = np.unique(sizes, return_inverse=True)
    means = _compute_group_means(residuals, size_indices)
    mean_by_size = np.column_stack([np.interp(all_sizes, present_sizes, each) for each in means.T])
    # The null players' parts are zero, so the common term belongs to the others.
    common = (previous - weights) @ mean_by_size * count / max(shares.any(axis=1).sum(), 1)
    values, variances = MAX_PRESENCE * shares[reported], np.zeros_like(shares[reported])
    values[is_fitted] += common
    for first, stop in pairwise(_list_band_starts(sizes, largest, len(fitted))):
        rows = np.flatnonzero((first <= sizes) & (sizes < stop))[:MAX_ROWS_PER_BAND]
        slopes, slope_variances = _fit_slopes(
            masks[rows][:, fitted], residuals[rows], sizes[rows], slope_weights
        )
        values[is_fitted] += slope_weights[first:stop].sum() * slopes
        variances[is_fitted] += slope_weights[first:stop].sum() ** 2 * slope_variances
    return reported, InterimEstimate(values, STANDARD_ERRORS_PER_HALF_WIDTH * np.sqrt(variances))


def _list_band_starts(sizes: IntArray, largest: int, min_rows: int) -> list[int]:
    """Return geometrically growing sizes from 1 to `largest` + 1, each band with `min_rows`."""
    below = np.append(0, np.bincount(sizes, minlength=largest + 1).cumsum())
    starts = [1]
    for size in range(2, largest + 1):
        row_count = min(below[size] - below[starts[-1]], below[largest + 1] - below[size])
        if size >= BAND_GROWTH * starts[-1] and row_count >= max(min_rows, 1):
            starts.append(size)
    return [*starts, largest + 1]


def _fit_slopes(
    masks: BoolArray, payoffs: FloatArray, sizes: IntArray, size_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return centred ridge slopes and their sandwich variances, both (players, columns).

    Each size has its own intercept, and weighs as in `size_weights`, however often it was drawn.
    """
    _, groups, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    weights = size_weights[sizes] / (counts[groups] * sizes)
    scale = np.sqrt(weights / weights.mean())[:, None]
    design, targets = (
        (each - _compute_group_means(each, groups)[groups]) * scale
        for each in (masks.astype(float), payoffs)
    )
    gram = design.T @ design + RIDGE_PENALTY * np.eye(masks.shape[1])
    projection = np.linalg.solve(gram, design.T)
    slopes = projection @ targets
    if sizes.max() == 1 and len(sizes) >= masks.shape[1]:  # every single player: no sampling
        return slopes * (1 + RIDGE_PENALTY), np.zeros_like(slopes)
    leverage = np.einsum("ij,ji->i", design, projection) + 1 / counts[groups]
    errors = (targets - design @ slopes) / np.maximum(1 - leverage, RIDGE_PENALTY)[:, None]
    return slopes - slopes.mean(axis=0), projection**2 @ errors**2


def _compute_group_means(values: FloatArray, groups: IntArray) -> FloatArray:
    """Return the mean of `values`, (rows, columns), for each index in `groups`, (rows,)."""
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    return np.add.reduceat(values[order], counts.cumsum() - counts) / counts[:, None]
