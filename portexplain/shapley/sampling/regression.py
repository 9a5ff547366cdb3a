"""KernelSHAP: Shapley values as a weighted linear regression of the payoff on membership.

Coalitions of size k are drawn in proportion to 1 / (k (n - k)), which makes the regression
unweighted. The coefficients must sum to the total, so each is total / n plus a deviation, and the
deviations are fitted on centred memberships.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import enumerate_subcubes
from portexplain.shapley.interface import InterimEstimate, LazyEstimate
from portexplain.shapley.statistics import RunningMean, compute_t_quantile

SGD_CHUNK_SIZE = 64


def estimate_kernel_shap(game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
    """KernelSHAP (Lundberg and Lee, 2017)."""
    return _run_regression_rounds(game, rng, paired=False)


def estimate_paired_kernel_shap(game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
    """KernelSHAP with each coalition paired with its complement (Covert and Lee, 2021)."""
    return _run_regression_rounds(game, rng, paired=True)


def estimate_unbiased_kernel_shap(game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
    """KernelSHAP with the regressors' exact covariance (Covert and Lee, 2021)."""
    n = game.n_players
    # On deviations that sum to zero, centred memberships have covariance I / (2 H(n - 1)).
    inverse_covariance = 2 * (1 / np.arange(1, n)).sum()
    mean = RunningMean()
    for count in game.iter_round_sizes(cost=1):
        masks = draw_coalitions(n, count, rng)
        weights = inverse_covariance * _center_masks(masks)
        mean.add_products(weights, _evaluate_centered_payoffs(game, masks))
        deviations = mean.compute_estimate()
        yield InterimEstimate(game.total / n + deviations.values, deviations.half_width)
    yield from _enumerate_if_affordable(game)


def draw_coalitions(n: int, count: int, rng: Generator) -> BoolArray:
    """Return (count, n) masks whose sizes follow the Shapley kernel."""
    sizes = np.arange(1, n)
    weight = 1 / (sizes * (n - sizes))
    drawn = rng.choice(sizes, size=count, p=weight / weight.sum())
    return rng.permuted(np.arange(n) < drawn[:, None], axis=1)


def _run_regression_rounds(
    game: BudgetedGame, rng: Generator, paired: bool
) -> Iterator[LazyEstimate]:
    n = game.n_players
    masks = np.empty((0, n), dtype=bool)
    targets = []
    for count in game.iter_round_sizes(cost=2 if paired else 1, min_count=n + 1):
        drawn = draw_coalitions(n, count, rng)
        if paired:
            # The complement's regressors are the negatives, so a pair is one observation.
            sides = _evaluate_centered_payoffs(game, np.stack([drawn, ~drawn], axis=1))
            targets.append((sides[:, 0] - sides[:, 1]) / 2)
        else:
            targets.append(_evaluate_centered_payoffs(game, drawn))
        masks = np.concatenate([masks, drawn])
        yield partial(_fit_regression, masks, tuple(targets), game.total)
    yield from _enumerate_if_affordable(game)


def _enumerate_if_affordable(game: BudgetedGame) -> Iterator[InterimEstimate]:
    """Yield the exact values, which the regression converges to, if every coalition fits."""
    if game.budget >= 2**game.n_players and (estimate := enumerate_subcubes(game, game.budget)):
        yield estimate


def _fit_regression(
    masks: BoolArray, targets: tuple[FloatArray, ...], total: FloatArray
) -> InterimEstimate:
    """Least squares, with sandwich standard errors on leave-one-out residuals."""
    count, n = masks.shape
    design, target = _center_masks(masks), np.concatenate(targets)
    gram = design.T @ design
    influence = design @ np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    deviations = influence.T @ target
    leverage = np.einsum("tp,tp->t", design, influence)[:, None]
    if leverage.sum() < n - 1.5 or leverage.max() > 1 - 1e-9:
        return InterimEstimate(
            total / n + deviations
        )  # too few distinct coalitions for an interval
    residuals = (target - design @ deviations) / (1 - leverage)
    error = np.sqrt((influence**2).T @ residuals**2)
    return InterimEstimate(total / n + deviations, compute_t_quantile(count - n + 1) * error)


def _center_masks(masks: BoolArray) -> FloatArray:
    return masks - masks.mean(axis=-1, keepdims=True)


def _evaluate_centered_payoffs(game: BudgetedGame, masks: BoolArray) -> FloatArray:
    """Return v(S) - v(empty) - |S| / n * total."""
    return (
        game(masks)
        - game.empty_and_grand_values[0]
        - masks.mean(axis=-1, keepdims=True) * game.total
    )


def estimate_sgd(game: BudgetedGame, rng: Generator) -> Iterator[InterimEstimate]:
    """Projected stochastic gradient descent on the regression (Simon and Vincent, 2020).

    It takes one step per coalition, projected to preserve the sum of the shares, and gives no
    interval. No step can overshoot, so the paper's second projection, on a ball, is omitted.
    """
    n = game.n_players
    values, step_count = None, 0
    for count in game.iter_round_sizes(cost=1, min_count=n):
        masks = draw_coalitions(n, count, rng)
        payoffs = game(masks) - game.empty_and_grand_values[0]
        rates = compute_learning_rates(n, step_count + np.arange(count))
        if values is None:
            values = np.tile(game.total / n, (n, 1))
        for start in range(0, count, SGD_CHUNK_SIZE):
            steps = slice(start, start + SGD_CHUNK_SIZE)
            values = apply_gradient_steps(values, masks[steps], payoffs[steps], rates[steps])
        step_count += count
        yield InterimEstimate(values)


def compute_learning_rates(n_players: int, steps: IntArray) -> FloatArray:
    """Return 1 / (curvature * step + offset), where the offset prevents overshooting."""
    curvature = 0.5 / (1 / np.arange(1, n_players)).sum()
    max_squared_gradient = n_players / 4
    return 1 / (curvature * steps + max_squared_gradient)


def apply_gradient_steps(
    values: FloatArray, masks: BoolArray, payoffs: FloatArray, rates: FloatArray
) -> FloatArray:
    """Return `values`, (players, columns), after one step for each row of `masks`.

    A step's residual is linear in the earlier steps, so one triangular system gives them all.
    """
    directions = masks - masks.mean(axis=1, keepdims=True)
    updates = directions.T * rates
    coupling = np.eye(len(masks)) + np.tril(masks @ updates, k=-1)
    return values + updates @ np.linalg.solve(coupling, payoffs - masks @ values)
