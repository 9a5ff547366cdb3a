"""The largest pairwise interaction indices, by enumeration or by three-stage sampling.

A pair's index is the mean of v(S + i + j) - v(S + i) - v(S + j) + v(S), with every size of S
equally likely: negative for substitutes and positive for complements. The largest of many noisy
estimates are biased upwards, so pairs are selected and measured on independent samples.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import beta

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.exact import enumerate_subcubes, probe_subcube_count
from portexplain.shapley.interactions.measurement import (
    compute_initial_size_probabilities,
    measure_pairs,
)
from portexplain.shapley.interactions.screening import screen_pairs
from portexplain.shapley.interface import OnProgress, Payoff
from portexplain.shapley.stopping import ROUNDING_TOLERANCE

DEFAULT_BUDGET = 6000
MIN_SAMPLING_BUDGET = 600
# Fractions of the budget; the confirmation stage gets the rest.
SCREENING_FRACTION, PILOT_FRACTION = 0.3, 0.25
CANDIDATES_PER_RESULT = 6
# Minimum evaluations per pair in each stage. A small budget keeps fewer pairs.
PILOT_COST, CONFIRMATION_COST = 10, 60


@dataclass(frozen=True)
class Interactions:
    """Pairs, strongest first, with 95% intervals."""

    pairs: IntArray  # (pairs, 2), the lower index first
    values: FloatArray  # (pairs, columns)
    low: FloatArray
    high: FloatArray
    exact: bool
    evaluations: int


def pair_interactions(
    payoff: Payoff,
    n_players: int,
    top: int = 10,
    budget: int | None = None,
    seed: int = 0,
    lead: int | None = None,
    on_progress: OnProgress | None = None,
) -> Interactions:
    """Return the `top` largest indices of each primary column, exactly if the budget allows.

    Pairs with a zero index are omitted. `budget` defaults to 6,000 evaluations. The other arguments
    are those of `api.shapley`.
    """
    budget = DEFAULT_BUDGET if budget is None else budget
    game = BudgetedGame(payoff, n_players, budget, lead, on_progress, "interactions")
    rng = np.random.default_rng(seed)
    game.require_budget(2 * n_players + MIN_SAMPLING_BUDGET)
    with game.limit_blas_threads():
        exact_result = compute_exact_indices(game, rng)
        if exact_result is None:
            pairs, values, half_width = _sample_top_pairs(game, top, rng)
            top = len(pairs)  # dropping any now would select on the confirmation sample
        else:
            pairs, values = exact_result
            half_width = np.zeros_like(values)
    order = _select_top_pairs(values[:, game.primary_columns], top, game)
    values, half_width = values[order], half_width[order]
    return Interactions(
        pairs[order],
        values,
        values - half_width,
        values + half_width,
        bool(exact_result),
        game.evaluation_count,
    )


def _sample_top_pairs(
    game: BudgetedGame, top: int, rng: Generator
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Screen all pairs by a model, rank them in a pilot, and confirm on new coalitions."""
    game.expected_evaluations = game.budget
    pairs = np.column_stack(np.triu_indices(game.n_players, 1))
    predictions = screen_pairs(game, int(SCREENING_FRACTION * game.remaining_evaluations), rng)[
        pairs[:, 0], pairs[:, 1]
    ]

    max_evaluations = int(PILOT_FRACTION / (1 - SCREENING_FRACTION) * game.remaining_evaluations)
    selected = _select_top_pairs(predictions, CANDIDATES_PER_RESULT * top, game)[
        : max_evaluations // PILOT_COST
    ]
    pairs, predictions = pairs[selected], predictions[selected]
    pilot = measure_pairs(
        game, pairs, max_evaluations, compute_initial_size_probabilities(game.n_players), rng
    )

    combined = (predictions + pilot.values[:, game.primary_columns]) / 2
    selected = _select_top_pairs(combined, top, game)[
        : game.remaining_evaluations // CONFIRMATION_COST
    ]
    confirmation = measure_pairs(
        game,
        pairs[selected],
        game.remaining_evaluations,
        pilot.adapt_size_probabilities(game.primary_columns),
        rng,
    )
    return pairs[selected], confirmation.values, confirmation.half_width


def _select_top_pairs(values: FloatArray, top: int, game: BudgetedGame) -> IntArray:
    """Return the rows among any column's `top` largest magnitudes, ordered by best rank."""
    magnitudes = np.abs(values)
    ranked = np.argsort(-magnitudes, axis=0, kind="stable")[:top]
    scale = np.maximum(
        np.abs(game.empty_and_grand_values[:, game.primary_columns]).max(axis=0),
        magnitudes.max(axis=0, initial=0),
    )
    rows = ranked[np.take_along_axis(magnitudes, ranked, axis=0) > ROUNDING_TOLERANCE * scale]
    return np.array(list(dict.fromkeys(rows.tolist())), dtype=np.int64)


def compute_exact_indices(game: BudgetedGame, rng: Generator) -> tuple[IntArray, FloatArray] | None:
    """Return the pairs of ever-decisive players and their indices, or None if over budget."""
    # A failed attempt must leave enough budget for sampling.
    max_evaluations = game.budget if game.budget >= 2**game.n_players else game.budget // 2
    if max_evaluations < 2**game.n_players and probe_subcube_count(game, rng) > max_evaluations:
        return None
    subcubes = []

    def record_subcubes(included: BoolArray, excluded: BoolArray) -> FloatArray:
        subcubes.append((included, excluded))
        return np.empty((len(included), 0))

    if enumerate_subcubes(game, max_evaluations, record_subcubes) is None:
        return None
    included, excluded = np.concatenate(subcubes, axis=1)
    payoffs = game(~excluded) - game.empty_and_grand_values[0]
    players = np.flatnonzero((included | excluded).any(axis=0))
    first, second = np.triu_indices(len(players), 1)
    included, excluded = included[:, players].astype(float), excluded[:, players].astype(float)
    indices = [
        _compute_index_matrix(included, excluded, column)[first, second] for column in payoffs.T
    ]
    return np.column_stack([players[first], players[second]]), np.column_stack(indices)


def _compute_index_matrix(
    included: FloatArray, excluded: FloatArray, payoffs: FloatArray
) -> FloatArray:
    """Weight each subcube by the probability that its other fixed players match it."""
    included_count, excluded_count = included.sum(axis=1), excluded.sum(axis=1)

    def sum_terms(
        first: FloatArray,
        second: FloatArray,
        others_included: FloatArray,
        others_excluded: FloatArray,
    ) -> FloatArray:
        probability = beta(np.maximum(others_included, 0) + 1, np.maximum(others_excluded, 0) + 1)
        return (first.T * (probability * payoffs)) @ second

    opposite_side = sum_terms(included, excluded, included_count - 1, excluded_count - 1)
    same_side = sum_terms(included, included, included_count - 2, excluded_count) + sum_terms(
        excluded, excluded, included_count, excluded_count - 2
    )
    return same_side - opposite_side - opposite_side.T
