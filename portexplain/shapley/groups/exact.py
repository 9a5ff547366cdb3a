"""Exact within-group deviations, by enumerating the subcubes of one subgame per group."""

from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import beta

from portexplain.arrays import BoolArray, FloatArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import (
    SUBCUBE_COUNT_ERROR_FACTOR,
    compute_subcube_weights,
    enumerate_subcubes,
    probe_subcube_count,
)
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.subgames import BudgetedSubgame, Subgame


def count_owen_coalitions(groups: BoolArray) -> float:
    """Return the number of coalitions that split at most one of `groups`, (groups, players)."""
    splits = sum(2.0 ** min(size, 500) - 2 for size in groups.sum(axis=1).tolist())
    return 2.0 ** min(len(groups) - 1, 500) * (2 + splits)


def compute_exact_deviations(
    game: BudgetedGame, groups: BoolArray, is_required: bool, rng: Generator
) -> InterimEstimate | None:
    """Return each player's Owen value minus its group's mean, or None if over the budget.

    Args:
        groups: Shape (groups, players).
        is_required: If False, a failed attempt uses at most half of the budget.
    """
    fits_budget = count_owen_coalitions(groups) <= game.budget
    max_total = game.budget if fits_budget or is_required else game.budget // 2
    multi_member_groups = np.flatnonzero(groups.sum(axis=1) > 1)
    if not fits_budget and not _is_probably_affordable(
        game, groups, max_total * (SUBCUBE_COUNT_ERROR_FACTOR if is_required else 1), rng
    ):
        return None
    deviations = np.zeros((game.n_players, len(game.total)))
    for group in multi_member_groups.tolist():
        subgame = _build_member_subgame(game, groups, group)
        max_evaluations = (
            2**subgame.n_players if fits_budget else max_total - game.evaluation_count + 2
        )
        if max_evaluations <= 2:
            return None
        budgeted = BudgetedSubgame(subgame, max_evaluations, "exact Owen values")
        members = enumerate_subcubes(
            budgeted, max_evaluations, partial(_compute_member_weights, len(groups) - 1)
        )
        if members is None:
            return None
        deviations[groups[group]] = members.values - members.values.mean(axis=0)
    return InterimEstimate(deviations, exact=True)


def _is_probably_affordable(
    game: BudgetedGame, groups: BoolArray, max_evaluations: int, rng: Generator
) -> bool:
    game.evaluate_empty_and_grand()  # determines has_subcubes
    if not game.has_subcubes:
        return False
    sizes = groups.sum(axis=1)
    multi_member_groups = np.flatnonzero(sizes > 1)
    probe_budget = max(game.remaining_evaluations // (2 * len(multi_member_groups)), 2)
    subcube_count = 0
    for group in multi_member_groups[np.argsort(-sizes[multi_member_groups], kind="stable")]:
        subcube_count += probe_subcube_count(
            BudgetedSubgame(_build_member_subgame(game, groups, group), probe_budget, "Owen"), rng
        )
        if subcube_count > max_evaluations:
            return False
    return True


def _build_member_subgame(game: BudgetedGame, groups: BoolArray, group: int) -> Subgame:
    """Return the subgame whose players are the other groups, then the members of `group`."""
    members = np.eye(game.n_players, dtype=bool)[groups[group]]
    return Subgame(game, np.vstack([np.delete(groups, group, axis=0), members]))


def _compute_member_weights(
    outer_count: int, included: BoolArray, excluded: BoolArray
) -> FloatArray:
    """Return the probability of a subcube's outer part times its within-group Shapley weights."""
    probability = beta(
        included[:, :outer_count].sum(axis=1) + 1, excluded[:, :outer_count].sum(axis=1) + 1
    )
    return probability[:, None] * compute_subcube_weights(
        included[:, outer_count:], excluded[:, outer_count:]
    )
