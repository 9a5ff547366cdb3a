"""The rounds of the banded estimator, and the allocation of each round's work to the bands.

The allocation is that of Neyman with costs, draws in proportion to deviation / sqrt(work): see
Cochran, "Sampling Techniques" (1977), section 5.5.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from portexplain.arrays import FloatArray, IntArray
from portexplain.shapley.budgeted_game import BudgetedGame
from portexplain.shapley.interface import InterimEstimate, LazyEstimate
from portexplain.shapley.stopping import compute_relative_half_width
from portexplain.shapley.surrogate.banded.bands import partition_sizes
from portexplain.shapley.surrogate.banded.ridge import TINY
from portexplain.shapley.surrogate.banded.stratum import Stratum, estimate_rounding
from portexplain.shapley.surrogate.banded.surrogate import Prior
from portexplain.shapley.surrogate.paired import STANDARD_ERRORS_PER_HALF_WIDTH

# Per band, in each of the first two rounds: the fewest draws, and the work to spend on more.
PILOT_DRAWS, PILOT_WORK = 16, 12
MIN_BATCH_DRAWS = 8
# A round's work as a fraction of the work so far, and its bounds in absolute terms.
MIN_GROWTH, MAX_GROWTH = 0.06, 0.4
MAX_ROUND_WORK, MAX_ROUND_MASK_BYTES = 2000, 2**26
# With more players, leaving out each in turn waits until as much work has gone to sampling.
EARLY_LEAVE_ONE_OUT_PLAYERS = 512
# Variances are weighted by this power of themselves, because the widest interval ends the run.
IMPORTANCE_POWER = 3


def estimate_by_bands(game: BudgetedGame, rng: Generator) -> Iterator[LazyEstimate]:
    """Yield the shares after each round, until the game's limit is reached."""
    sampler = _BandedSampler(game, rng)
    estimate = sampler.run_pilot()
    while True:
        yield estimate
        needed_growth = _forecast_growth(game, estimate)
        max_growth = 1.0 if game.prefers_large_batches else MAX_GROWTH
        cost = sampler.cost * np.clip(needed_growth, MIN_GROWTH, max_growth)
        if not sampler.run_round(min(cost, MAX_ROUND_WORK)):
            return
        estimate = sampler.compute_estimate()


def _forecast_growth(game: BudgetedGame, estimate: InterimEstimate) -> float:
    """Return the cost still needed as a multiple of the cost so far, and report it."""
    if game.precision is None:
        game.set_expected_to_budget()
        return np.inf
    precision = compute_relative_half_width(estimate, game)
    precision_ratio = precision / game.precision
    if precision_ratio <= 1:  # a subgame whose parent needs more precision
        return np.inf
    # Errors fall faster than 1 / sqrt(cost) for as long as the surrogates improve.
    exponent = (
        2.0
        if game.evaluation_count > 100 * game.n_players
        else max(1.8 - np.log(precision_ratio) / 2, 1)
    )
    factor = float(precision_ratio**exponent)
    game.expected_evaluations = int(min(game.evaluation_count * factor, game.projected_budget))
    game.report_progress()
    return factor - 1


class _BandedSampler:
    def __init__(self, game: BudgetedGame, rng: Generator) -> None:
        self._game, self._rng = game, rng
        count = game.n_players
        self._primary_count = len(game.total[game.primary_columns])
        self._exact_part = np.tile(game.total / count, (count, 1))
        self._importance = np.zeros((count, self._primary_count))
        self._singles: Prior | None = None
        self._leave_one_out: Prior | None = None
        if game.remaining_evaluations >= 3 * count:
            payoffs, self._singles = self._evaluate_single_flips(is_full=False)
            self._exact_part += (payoffs - payoffs.mean(axis=0)) / (count - 1)
        bands = partition_sizes(count, smallest=2 if self._singles else 1)
        self._strata = [
            Stratum(band, self._score_states, self._primary_count, rng) for band in bands
        ]
        for stratum in self._strata:
            masks = stratum.band.draw_coalitions(PILOT_DRAWS, rng).to_masks()
            costs = game.estimate_work(masks) if game.caps_work else np.ones(len(masks))
            stratum.work_per_draw = costs.sum() / PILOT_DRAWS
        self._costs = np.array([stratum.work_per_draw for stratum in self._strata])
        self._rows_per_draw = np.array([band.rows_per_draw for band in bands])

    @property
    def cost(self) -> float:
        """The cost so far, in the unit of the game's limit."""
        return self._game.work if self._game.caps_work else self._game.evaluation_count

    def run_pilot(self) -> InterimEstimate:
        """Evaluate one batch per band for training, and one for the first estimate."""
        draw_counts = np.maximum(PILOT_DRAWS, PILOT_WORK / self._costs)
        draw_counts *= min(
            1, self._game.remaining_evaluations / (2 * draw_counts @ self._rows_per_draw)
        )
        self._sample_bands(draw_counts.astype(int))
        self._importance += self._compute_column_weights(self._exact_part)
        self._update_surrogates()
        self._sample_bands(draw_counts.astype(int))
        return self.compute_estimate()

    def run_round(self, cost: float) -> bool:
        """Spend about `cost` more. Return False if no batch fits the remaining budget."""
        game, count = self._game, self._game.n_players
        is_due = count <= EARLY_LEAVE_ONE_OUT_PLAYERS or self.cost >= 2 * count
        if self._leave_one_out is None and is_due and game.remaining_evaluations >= 3 * count:
            self._leave_one_out = self._evaluate_single_flips(is_full=True)[1]
        draw_counts = self._allocate_draws(cost)
        draw_counts *= max(1, 2 * MIN_BATCH_DRAWS / draw_counts.max())
        # `remaining_evaluations` are certain to fit, whatever their work.
        max_rows = min(game.remaining_evaluations, MAX_ROUND_MASK_BYTES // count)
        draw_counts *= min(1, max_rows / (draw_counts @ self._rows_per_draw))
        # A count that was scaled to a whole number must not be truncated by rounding error.
        draw_counts = np.floor(draw_counts + 1e-6)
        draw_counts[draw_counts < MIN_BATCH_DRAWS] = 0
        if not draw_counts.any():
            return False
        self._update_surrogates()
        self._sample_bands(draw_counts.astype(int))
        return True

    def compute_estimate(self) -> InterimEstimate:
        parts, variances = np.sum([stratum.estimate_part() for stratum in self._strata], axis=0)
        values, primary_columns = self._exact_part + parts, self._game.primary_columns
        scales = self._compute_column_weights(values)
        relative = variances[:, primary_columns] * scales + TINY
        self._importance = (relative / relative.max()) ** IMPORTANCE_POWER * scales
        return InterimEstimate(values, STANDARD_ERRORS_PER_HALF_WIDTH * np.sqrt(variances))

    def _compute_column_weights(self, values: FloatArray) -> FloatArray:
        """Return the reciprocal square of each primary column's largest share."""
        largest = np.abs(values).max(axis=0) + estimate_rounding(self._game.empty_and_grand_values)
        return largest[self._game.primary_columns] ** -2

    def _allocate_draws(self, cost: float) -> FloatArray:
        """Return the draws per band that bring the totals closest to Neyman's allocation."""
        drawn = np.array([stratum.draw_count for stratum in self._strata])
        variances = [
            stratum.estimate_part()[1][:, self._game.primary_columns] for stratum in self._strata
        ]
        variances = drawn * (self._importance * variances).sum(axis=(1, 2)) + TINY
        # A tenth is spread evenly, as a guard against a variance that was underestimated.
        optimum = np.sqrt(variances * self._costs)
        optimum = 0.9 * optimum / optimum.sum() + 0.1 / len(optimum)
        deficits = np.maximum(optimum * (drawn @ self._costs + cost) - drawn * self._costs, 0)
        return deficits * cost / deficits.sum() / self._costs

    def _update_surrogates(self) -> None:
        """Fit from the smallest sizes up, so that cheap coalitions give the costly ones a prior."""
        below = self._singles
        for stratum in self._strata:
            is_large = 8 * stratum.band.largest > self._game.n_players
            priors = (below, self._leave_one_out if is_large else None)
            stratum.update_surrogate([prior for prior in priors if prior is not None])
            below = stratum.prior

    def _sample_bands(self, draw_counts: IntArray) -> None:
        batches = [
            (stratum, stratum.draw_batch(draw_count, self._importance))
            for stratum, draw_count in zip(self._strata, draw_counts.tolist(), strict=True)
            if draw_count
        ]
        masks = np.vstack([coalitions.to_masks() for _, coalitions in batches])
        payoffs, states = self._game.evaluate_with_states(masks)
        start = 0
        for stratum, coalitions in batches:
            rows = slice(start, start + len(coalitions))
            stratum.add_batch(coalitions, payoffs[rows], states[rows], self._importance)
            start = rows.stop

    def _evaluate_single_flips(self, is_full: bool) -> tuple[FloatArray, Prior]:
        """Flip each player in the empty or the grand coalition; return the payoffs and slopes."""
        count = self._game.n_players
        payoffs, states = self._game.evaluate_with_states(np.eye(count, dtype=bool) ^ is_full)
        outputs = np.hstack([payoffs - self._score_states(states), states])
        return payoffs, Prior(outputs - outputs.mean(axis=0), np.zeros((count, 1)))

    def _score_states(self, states: FloatArray) -> FloatArray:
        """Return the part of each payoff column that is modelled through the states."""
        scores = np.zeros((len(states), self._exact_part.shape[1]))
        if states.size:
            # Further columns use the last primary column's linear map, so that one gets no score.
            count = self._primary_count - (scores.shape[1] > self._primary_count)
            scores[:, :count] = self._game.score_states(states)[:, :count]
        return scores
