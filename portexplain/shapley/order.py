"""Asymmetric Shapley values: earlier tiers of players always join before later ones.

Frye, Rowat and Feige, "Asymmetric Shapley values" (2020). A tier's values are the Shapley values of
its players' subgame, with every earlier tier present and every later one absent.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray
from portexplain.shapley import registry
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import MAX_EXACT_EVALUATIONS
from portexplain.shapley.interface import (
    Estimate,
    InterimEstimate,
    LazyEstimate,
    OnProgress,
    Payoff,
)
from portexplain.shapley.stopping import run_estimator
from portexplain.shapley.subgames import (
    BudgetedSubgame,
    Subgame,
    SubgameEstimator,
    build_partition_masks,
)


def asymmetric_values(
    payoff: Payoff,
    n_players: int,
    tiers: Sequence[Sequence[int]],
    estimator: str = "auto",
    budget: int | None = None,
    seed: int = 0,
    precision: float | None = None,
    lead: int | None = None,
    on_progress: OnProgress | None = None,
) -> Estimate:
    """Return each player's share over the permutations that keep `tiers` in order.

    Args:
        tiers: Disjoint lists of player indices, earliest first. Unlisted players form a last tier.
        estimator: Used for each tier whose part of the budget does not cover every coalition.

    The other arguments are those of `api.shapley`.
    """
    registry.validate_estimator_name(estimator)
    masks = build_partition_masks(tiers, n_players, "tier")
    unlisted = ~masks.any(axis=0)
    if unlisted.any():
        masks = np.vstack([masks, unlisted])
    estimate_tiers = partial(_estimate_by_tier, masks, estimator)
    return run_estimator(
        estimate_tiers, estimator, payoff, n_players, budget, seed, precision, lead, on_progress
    )


def _estimate_by_tier(
    tiers: BoolArray, estimator: str, game: BudgetedGame, rng: Generator
) -> Iterator[LazyEstimate]:
    if estimator == "exact" and not game.has_budget:
        game.budget = MAX_EXACT_EVALUATIONS
    game.require_budget(len(tiers) + 1)
    tier_estimators = _create_tier_estimators(tiers, estimator, game, rng)
    while True:
        game.set_expected_to_budget()
        yield partial(_combine_tiers, tiers, tier_estimators, len(game.total))
        unfinished = [each for each in tier_estimators if not each.is_finished]
        if not unfinished:
            return
        if game.precision is not None:
            combined = _combine_tiers(tiers, tier_estimators, len(game.total))
            unfinished = [_select_least_precise(unfinished, combined, game)]
        for tier_estimator in unfinished:
            tier_estimator.run_round()


def _create_tier_estimators(
    tiers: BoolArray, estimator: str, game: BudgetedGame, rng: Generator
) -> list[SubgameEstimator]:
    """Start the smallest tiers first, so that their unused budget passes to the larger ones."""
    earlier = np.logical_or.accumulate(tiers) & ~tiers
    game(np.vstack([earlier, np.ones(game.n_players, dtype=bool)]))
    sizes, players = tiers.sum(axis=1), np.eye(game.n_players, dtype=bool)
    tier_estimators: dict[int, SubgameEstimator] = {}
    remaining_players = int(sizes.sum())
    for tier in np.argsort(sizes, kind="stable").tolist():
        size = int(sizes[tier])
        reserved = sum(each.reserved_budget for each in tier_estimators.values())
        unreserved = game.remaining_evaluations - reserved
        max_evaluations = (
            unreserved if estimator == "exact" else unreserved * size // remaining_players
        )
        equal_budget = unreserved // (len(tiers) - len(tier_estimators))
        if 2**size - 2 <= min(4 * max_evaluations, equal_budget):
            max_evaluations = max(max_evaluations, 2**size - 2)
        subgame = Subgame(game, players[tiers[tier]], earlier[tier])
        # Its empty and grand coalitions are already cached.
        budgeted = BudgetedSubgame(
            subgame, max_evaluations + 2, f"{estimator} on a tier of {size:,} players"
        )
        budgeted.has_budget |= estimator == "exact"
        tier_estimators[tier] = SubgameEstimator(budgeted, estimator, rng)
        remaining_players -= size
    return [tier_estimators[tier] for tier in range(len(tiers))]


def _combine_tiers(
    tiers: BoolArray, tier_estimators: list[SubgameEstimator], column_count: int
) -> InterimEstimate:
    estimates = [tier_estimator.compute_estimate() for tier_estimator in tier_estimators]
    values, half_width = np.zeros((2, tiers.shape[1], column_count))
    for tier, estimate in zip(tiers, estimates, strict=True):
        values[tier] = estimate.values
        half_width[tier] = np.nan if estimate.half_width is None else estimate.half_width
    exact = all(estimate.exact for estimate in estimates)
    return InterimEstimate(values, None if np.isnan(half_width).any() else half_width, exact)


def _select_least_precise(
    tier_estimators: list[SubgameEstimator], combined: InterimEstimate, game: BudgetedGame
) -> SubgameEstimator:
    max_share = np.maximum(np.abs(combined.values[:, game.primary_columns]).max(axis=0), 1e-300)

    def compute_relative_width(tier_estimator: SubgameEstimator) -> float:
        half_width = tier_estimator.compute_estimate().half_width
        if half_width is None:
            return np.inf
        return (half_width[:, game.primary_columns] / max_share).max()

    return max(tier_estimators, key=compute_relative_width)
