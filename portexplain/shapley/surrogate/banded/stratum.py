"""A band's training rows and its running estimate.

Each batch is first scored against the surrogate of the earlier batches, and only then joins the
training rows: the prequential scheme of Dawid, "Statistical theory: the prequential approach"
(1984). No batch is visited twice, so an estimate is ready after each.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from portexplain.arrays import FloatArray
from portexplain.shapley.surrogate.banded.bands import CoalitionMatrix, SizeBand
from portexplain.shapley.surrogate.banded.integration import (
    BandIntegrator,
    StateScorer,
    WeightedSum,
)
from portexplain.shapley.surrogate.banded.ridge import TINY
from portexplain.shapley.surrogate.banded.surrogate import Gain, Prior, fit_surrogate

# Further training rows improve the fit by less than they cost.
TRAINING_ROWS_PER_PLAYER = 16
MAX_TRAINING_MEMBERS = 2**23
# The growth in rows that triggers a new fit, before and after this many rows per player.
REFIT_GROWTH, MATURE_GROWTH, MATURE_ROWS_PER_PLAYER = 1.25, 1.7, 3
# A player's variance is pooled with the mean over players, which counts as this many appearances.
POOLED_APPEARANCES = 3
# Bounds on the factor by which a new surrogate discounts the earlier batches.
DISCOUNT_RANGE = 1e-4, 1.0


def estimate_rounding(values: FloatArray) -> FloatArray:
    """Return, for each column, a positive magnitude below which variation is rounding error."""
    return 1e-9 * np.abs(values).max(axis=0) + 1e-50


class Stratum:
    def __init__(
        self, band: SizeBand, score_states: StateScorer, primary_count: int, rng: Generator
    ) -> None:
        self.band = band
        self.draw_count = 0
        self.work_per_draw = 1.0
        self.prior: Prior | None = None
        self._score_states, self._primary_count, self._rng = score_states, primary_count, rng
        self._training: list[tuple[CoalitionMatrix, FloatArray, np.ndarray]] = []
        self._training_rows = self._fitted_rows = 0
        self._max_rows = min(
            TRAINING_ROWS_PER_PLAYER * band.player_count, MAX_TRAINING_MEMBERS // band.largest
        )
        self._integrator: BandIntegrator | None = None
        self._previous: BandIntegrator | None = None
        self._gain = Gain(band, 0.0, np.zeros((band.player_count, 1)))
        self._tilts = np.zeros(band.player_count)
        self._total: WeightedSum | None = None

    def update_surrogate(self, priors: Sequence[Prior]) -> None:
        """Fit the surrogate to the batches so far, unless they have hardly grown."""
        is_mature = self._fitted_rows >= MATURE_ROWS_PER_PLAYER * self.band.player_count
        if self._training_rows < (MATURE_GROWTH if is_mature else REFIT_GROWTH) * self._fitted_rows:
            return
        parts, payoff_parts, state_parts = zip(*self._training, strict=True)
        payoffs, states = np.vstack(payoff_parts), np.vstack(state_parts, dtype=float)
        outputs = np.hstack([payoffs - self._score_states(states), states])
        weights = np.zeros(outputs.shape[1])
        if states.size:
            weights[payoffs.shape[1] :] = (
                1 / (states.var(axis=0) + estimate_rounding(states) ** 2).sum()
            )
        else:
            primary_payoffs = payoffs[:, : self._primary_count]
            weights[: self._primary_count] = 1 / (
                primary_payoffs.var(axis=0) + estimate_rounding(primary_payoffs) ** 2
            )
        count = self.band.player_count
        priors = priors or [Prior(np.zeros((count, len(weights))), np.zeros((count, 1)))]
        coalitions = CoalitionMatrix.concatenate(parts)
        surrogate = fit_surrogate(self._gain, coalitions, outputs, weights, priors)
        self._gain = surrogate.gain
        self.prior, self._fitted_rows = surrogate.to_prior(), self._training_rows
        self._integrator = BandIntegrator(
            surrogate, self._score_states, payoffs.shape[1], self._rng
        )

    def draw_batch(self, draw_count: int, importance: FloatArray) -> CoalitionMatrix:
        """Draw coalitions, more often with the players whose variance here matters most."""
        if self._total is not None:
            variances = self.estimate_part()[1][:, : self._primary_count]
            scores = (importance * variances).sum(axis=1) + TINY
            # The optimal density is the square root of the sum of the members' scores.
            excess = (scores / scores.mean() - 1) / self.band.mean_minority_size
            self._tilts = np.sqrt(1 + np.maximum(excess, 0)) - 1
        return self.band.draw_coalitions(draw_count, self._rng, self._tilts)

    def add_batch(
        self,
        coalitions: CoalitionMatrix,
        payoffs: FloatArray,
        states: FloatArray,
        importance: FloatArray,
    ) -> None:
        """Score a batch if there is a surrogate, then keep it for training."""
        draw_count = len(coalitions) // self.band.rows_per_draw
        if self._integrator is not None:
            total = self._integrator.integrate_batch(
                coalitions, payoffs, importance, self._tilts
            ).rescale_weight(draw_count)
            if self._total is not None:
                discount = self._compare_surrogates(coalitions, payoffs, importance)
                total += self._total.rescale_weight(discount * self._total.weight)
            self._total, self._previous = total, self._integrator
        self.draw_count += draw_count
        if (free_rows := self._max_rows - self._training_rows) > 0:
            kept = slice(None if self.band.is_antithetic else free_rows)
            rows = coalitions.take_rows(kept)
            self._training.append((rows, payoffs[kept].copy(), states[kept].astype(np.float32)))
            self._training_rows += len(rows)

    def _compare_surrogates(
        self, coalitions: CoalitionMatrix, payoffs: FloatArray, importance: FloatArray
    ) -> float:
        """Return the new surrogate's squared error over the previous one's, on the same batch.

        Discounting earlier batches by it weights all batches by inverse variance. Weights from
        each batch's own variance would instead discount every outlier, and bias the estimate.
        """
        if self._previous is self._integrator:
            return 1.0
        new, old = (
            each.measure_error(coalitions, payoffs)[: self._primary_count] @ importance.sum(axis=0)
            for each in (self._integrator, self._previous)
            if each is not None
        )
        return float(np.clip(new / (old + TINY), *DISCOUNT_RANGE))

    def estimate_part(self) -> tuple[FloatArray, FloatArray]:
        """Return the band's part of the Shapley values and its variance, (players, columns)."""
        assert self._total is not None, "a batch has been scored"
        mean = self._total.rescale_weight(1)
        # A player who has hardly appeared has no residuals of its own to be judged by.
        appearances = self._total.weight * self.band.mean_minority_size / self.band.player_count
        pooling = POOLED_APPEARANCES / (POOLED_APPEARANCES + appearances)
        variances = np.maximum(mean.variances, 0)
        return mean.values, (1 - pooling) * variances + pooling * variances.mean(axis=0)
