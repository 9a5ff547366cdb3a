"""The entry point of `auto`: the choice of design, and the rounds of paired sampling."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from portexplain.shapley.budgeted_game import LARGE_BATCH, BudgetedGame
from portexplain.shapley.exact import enumerate_subcubes
from portexplain.shapley.interface import InterimEstimate, LazyEstimate
from portexplain.shapley.surrogate.banded.estimator import estimate_by_bands
from portexplain.shapley.surrogate.paired import MIN_PAIRS, AdaptivePairedEstimator

# The pairs that a fit needs, plus the empty and the grand coalition.
MIN_BUDGET = 2 * MIN_PAIRS + 2
# The first evaluations estimate the number of subcubes.
MAX_PROBE_EVALUATIONS = 256
# Without a budget, enumerate up to this count: sampling to the precision can take as many.
MAX_DEFAULT_EXACT_EVALUATIONS = 2**14
# The pilot estimates the residual variance by size. A smaller one is too noisy, and is skipped.
MIN_PILOT_EVALUATIONS, PILOT_FRACTION = 120, 0.3
MAX_PILOT_EVALUATIONS = LARGE_BATCH
# The player counts from which `banded` is more accurate: per unit of work; per evaluation, if the
# payoff has states; and on any payoff, because the time to fit pairs then dominates.
MIN_BANDED_PLAYERS, MIN_BANDED_PLAYERS_ON_BUDGET, MAX_PAIRED_PLAYERS = 80, 101, 500
MIN_BANDED_BUDGET = 500
# Subcubes save nothing if, on average, more than this fraction of the players is decisive.
DENSE_FRACTION = 0.9


def estimate_auto(game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
    """Yield exact values if they are affordable, else estimates from pairs or size bands."""
    game.require_budget(max(MIN_BUDGET, game.n_players))
    paired = AdaptivePairedEstimator(game, rng)
    if _should_use_bands(game) and not game.has_subcubes:
        yield from estimate_by_bands(game, rng)
        return
    if 2**game.n_players > MIN_BUDGET:
        paired.sample_until(max(MIN_BUDGET, min(MAX_PROBE_EVALUATIONS, game.budget // 8)))
    if estimate := _enumerate_if_affordable(game, paired):
        yield estimate
    elif _should_use_bands(game) and paired.compute_decisive_fraction() > DENSE_FRACTION:
        yield from estimate_by_bands(game, rng)
    elif game.precision is None:
        yield from _sample_to_budget(game, paired)
    else:
        yield from _sample_to_precision(game, paired)


def _should_use_bands(game: BudgetedGame) -> bool:
    """Return whether the game is large enough for `banded`, given what its payoff offers."""
    game.evaluate_empty_and_grand()  # determines has_subcubes
    count = game.n_players
    if count > MAX_PAIRED_PLAYERS:
        return True
    if count < MIN_BANDED_PLAYERS or game.remaining_evaluations < MIN_BANDED_BUDGET:
        return False
    if not game.caps_work:
        return game.has_states and count >= MIN_BANDED_PLAYERS_ON_BUDGET
    return game.has_states or bool(game.estimate_work(np.eye(1, count, dtype=bool))[0] < 0.5)


def _enumerate_if_affordable(
    game: BudgetedGame, paired: AdaptivePairedEstimator
) -> InterimEstimate | None:
    coalition_count = 2**game.n_players
    # The subcube count is an estimate. If it is too low, the remaining third is used for sampling.
    max_evaluations = game.budget if coalition_count <= game.budget else game.budget * 2 // 3
    subcube_count = paired.estimate_subcube_count()
    if subcube_count > (max_evaluations if game.has_budget else MAX_DEFAULT_EXACT_EVALUATIONS):
        return None
    game.expected_evaluations = subcube_count
    estimate = enumerate_subcubes(game, max_evaluations)
    game.expected_evaluations = None
    return estimate


def _sample_to_budget(
    game: BudgetedGame, paired: AdaptivePairedEstimator
) -> Iterator[LazyEstimate]:
    game.expected_evaluations = game.projected_budget
    pilot = min(int(PILOT_FRACTION * game.budget), MAX_PILOT_EVALUATIONS)
    if pilot >= max(MIN_PILOT_EVALUATIONS, 4 * game.n_players):
        paired.sample_until(pilot)
        yield paired.compute_estimate(pilot=True)
    paired.sample_until(game.budget)
    yield paired.compute_estimate()


def _sample_to_precision(
    game: BudgetedGame, paired: AdaptivePairedEstimator
) -> Iterator[LazyEstimate]:
    """Each round costs a fit, so each overshoots the forecast evaluation count by 10%."""
    target = pilot_target = game.evaluation_count + int(
        np.clip(16 * game.n_players, 750, MAX_PILOT_EVALUATIONS)
    )
    while target < game.projected_budget:
        paired.sample_until(target)
        yield paired.compute_estimate(pilot=target == pilot_target)
        expected = game.expected_evaluations or game.projected_budget
        target = int(np.clip(1.1 * expected, 1.25 * target, 4 * target))
        game.expected_evaluations = max(expected, target)
    game.expected_evaluations = game.projected_budget
    paired.sample_until(game.projected_budget)
    yield paired.compute_estimate()
