"""An Owen value is an equal part of the group's value plus a within-group deviation.

The groups' values are the Shapley values of the quotient game, whose players are the groups. A
group's deviations sum to zero, so members sum to their group however the two are estimated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from portexplain.arrays import BoolArray, FloatArray
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.shapley import registry
from portexplain.shapley.api import shapley
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import MAX_EXACT_EVALUATIONS
from portexplain.shapley.groups.exact import compute_exact_deviations, count_owen_coalitions
from portexplain.shapley.groups.sampled import DeviationSampler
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


@dataclass(frozen=True)
class OwenEstimate(Estimate):
    """`groups` has a row for each group, then one for each ungrouped player."""

    groups: Estimate


def owen_values(
    payoff: Payoff,
    n_players: int,
    groups: Sequence[Sequence[int]],
    estimator: str = "auto",
    budget: int | None = None,
    seed: int = 0,
    precision: float | None = None,
    lead: int | None = None,
    on_progress: OnProgress | None = None,
) -> OwenEstimate:
    """Return each player's share over the permutations that keep each group contiguous.

    Args:
        groups: Disjoint lists of player indices. Each unlisted player is a group of its own.
        estimator: Used for the quotient game. Only `auto` and `exact` attempt exact deviations.

    The other arguments are those of `api.shapley`.
    """
    registry.validate_estimator_name(estimator)
    masks = build_partition_masks(groups, n_players, "group")
    masks = np.vstack([masks, np.eye(n_players, dtype=bool)[~masks.any(axis=0)]])
    options = (budget, seed, precision, lead, on_progress)
    if len(masks) in (1, n_players):
        player_estimate = shapley(payoff, n_players, estimator, *options)
        quotient = _sum_by_group(player_estimate, masks)
    else:
        owen = _OwenEstimator(masks, estimator)
        player_estimate = run_estimator(owen.iter_estimates, estimator, payoff, n_players, *options)
        quotient = owen.quotient
    return OwenEstimate(
        **vars(player_estimate), groups=_build_group_estimate(quotient, player_estimate)
    )


class _OwenEstimator:
    def __init__(self, groups: BoolArray, estimator: str) -> None:
        self._groups, self._estimator = groups, estimator
        self.quotient = InterimEstimate(np.empty(0))  # as in the last combined estimate

    def iter_estimates(self, game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
        if self._estimator == "exact" and not game.has_budget:
            game.budget = MAX_EXACT_EVALUATIONS
        game.require_budget(2)
        deviations = self._try_exact_deviations(game, rng)
        if deviations is None:
            yield from self._sample_values(game, rng)
        else:
            # The deviations have already cached every coalition of the quotient game.
            quotient_game = BudgetedSubgame(
                Subgame(game, self._groups), game.budget, "exact Owen values"
            )
            yield self._combine_estimates(
                SubgameEstimator(quotient_game, "exact", rng).compute_estimate(), deviations
            )

    def _try_exact_deviations(self, game: BudgetedGame, rng: Generator) -> InterimEstimate | None:
        if self._estimator not in ("auto", "exact"):
            return None
        is_required = self._estimator == "exact"
        deviations = compute_exact_deviations(game, self._groups, is_required, rng)
        if deviations is None and is_required:
            raise InputError(
                f"Exact Owen values exceed the budget: it is {game.budget:,} evaluations, "
                f"and these groups need up to {count_owen_coalitions(self._groups):.3g}. "
                f"Use {format_option('estimator', 'auto')}, smaller groups or a larger "
                f"{format_option('budget')}."
            )
        return deviations

    def _sample_values(self, game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
        sampler = DeviationSampler(game, self._groups, rng)
        quotient = SubgameEstimator(
            self._build_quotient_game(game, sampler.min_budget), self._estimator, rng
        )
        sampler.run_round(game.remaining_evaluations - quotient.reserved_budget)
        while True:
            game.set_expected_to_budget()
            yield lambda: self._redistribute_null_values(
                self._combine_estimates(quotient.compute_estimate(), sampler.estimate_deviations()),
                sampler.is_active,
            )
            if quotient.is_finished and sampler.is_finished:
                return
            selected = self._select_next_samplers(quotient, sampler, game)
            if quotient in selected:
                quotient.run_round()
            if sampler in selected:
                sampler.run_round(game.remaining_evaluations - quotient.reserved_budget)

    def _build_quotient_game(self, game: BudgetedGame, reserved_budget: int) -> BudgetedGame:
        """Allot a third of the budget, or more if that makes it exact or most groups are small."""
        count, n = self._groups.shape
        game.require_budget(game.evaluation_count + reserved_budget + min(2**count, 4 * count))
        available = game.remaining_evaluations - reserved_budget
        max_evaluations = max(
            game.remaining_evaluations * count // (2 * n - count), game.remaining_evaluations // 3
        )
        if 2**count <= 0.6 * game.remaining_evaluations:
            max_evaluations = 2**count
        name = f"{self._estimator} on the game between {count:,} groups"
        return BudgetedSubgame(Subgame(game, self._groups), min(max_evaluations, available), name)

    def _select_next_samplers(
        self, quotient: SubgameEstimator, sampler: DeviationSampler, game: BudgetedGame
    ) -> list[object]:
        """Return both without a target precision, else the one with the wider interval."""
        if game.precision is None or quotient.is_finished or sampler.is_finished:
            return [each for each in (quotient, sampler) if not each.is_finished]
        groups, deviations = quotient.compute_estimate(), sampler.estimate_deviations()
        if groups.half_width is None or deviations.half_width is None:
            return [quotient, sampler]
        max_share = (
            np.abs(self._split_equally(groups.values) + deviations.values).max(axis=0) + 1e-300
        )
        relative_widths = [
            (half_width / max_share)[:, game.primary_columns].max()
            for half_width in (self._split_equally(groups.half_width), deviations.half_width)
        ]
        return [quotient if relative_widths[0] > relative_widths[1] else sampler]

    def _combine_estimates(
        self, quotient: InterimEstimate, deviations: InterimEstimate
    ) -> InterimEstimate:
        self.quotient = quotient
        values = self._split_equally(quotient.values) + deviations.values
        if quotient.half_width is None or deviations.half_width is None:
            return InterimEstimate(values, exact=quotient.exact and deviations.exact)
        return InterimEstimate(
            values, np.hypot(self._split_equally(quotient.half_width), deviations.half_width)
        )

    def _redistribute_null_values(
        self, estimate: InterimEstimate, is_active: BoolArray
    ) -> InterimEstimate:
        """Zero the never-decisive members, and spread their values over their group's others."""
        values = estimate.values.copy()
        for group in self._groups[self._groups @ is_active]:
            values[group & is_active] += values[group & ~is_active].sum(axis=0) / np.sum(
                group & is_active
            )
            values[group & ~is_active] = 0
        return replace(estimate, values=values)

    def _split_equally(self, by_group: FloatArray) -> FloatArray:
        return (by_group / self._groups.sum(axis=1, keepdims=True))[self._groups.argmax(axis=0)]


def _sum_by_group(player_estimate: Estimate, groups: BoolArray) -> InterimEstimate:
    """With one group, or only singletons, Owen values equal Shapley values."""
    values = groups @ player_estimate.values
    if len(groups) == 1 or player_estimate.exact:
        return InterimEstimate(values, np.zeros_like(values), exact=True)
    return InterimEstimate(
        values, None if player_estimate.high is None else groups @ player_estimate.high - values
    )


def _build_group_estimate(quotient: InterimEstimate, player_estimate: Estimate) -> Estimate:
    values, half_width = quotient.values, quotient.half_width
    return replace(
        player_estimate,
        values=values,
        low=None if half_width is None else values - half_width,
        high=None if half_width is None else values + half_width,
        stopped="exact" if quotient.exact else player_estimate.stopped,
    )
