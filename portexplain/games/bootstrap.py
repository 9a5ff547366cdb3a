"""Metrics under the circular block bootstrap (Politis and Romano, 1992) and the jackknife."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from portexplain.arrays import BoolArray, FloatArray, IntArray
from portexplain.games.metrics import MetricInputs
from portexplain.games.span import subtract_mean

# Coalitions handled at once, so that (resamples, coalitions) arrays stay in the processor's cache.
COALITIONS_PER_CHUNK = 64
# Replaces log(0) on the row of a bankruptcy: finite, and its expm1 is exactly -1.
BANKRUPTCY_LOG_RETURN = -100.0


@dataclass(frozen=True)
class Resamples:
    """Blocks of consecutive periods, which wrap round from the last period to the first."""

    starts: IntArray  # (resamples, blocks)
    block: int
    row_starts: IntArray  # (periods + 1,): where each period begins in a backtest's path

    @classmethod
    def draw(
        cls, count: int, row_starts: IntArray, seed: int, block: int | None = None
    ) -> Resamples:
        """Draw `count` resamples. By default `block` is the cube root of the period count."""
        periods = len(row_starts) - 1
        block = block or max(1, round(periods ** (1 / 3)))
        starts = np.random.default_rng(seed).integers(periods, size=(count, -(-periods // block)))
        return cls(starts, block, row_starts)

    @property
    def period_count(self) -> int:
        return len(self.row_starts) - 1

    @property
    def block_count(self) -> int:
        return int(self.starts.shape[1])

    @cached_property
    def periods(self) -> IntArray:
        """(resamples, periods)"""
        whole_blocks = (self.starts[:, :, None] + np.arange(self.block)) % self.period_count
        return whole_blocks.reshape(len(self.starts), -1)[:, : self.period_count]

    @cached_property
    def frequencies(self) -> FloatArray:
        """(resamples, periods): the fraction of each resample that a period makes up."""
        counts = [np.bincount(row, minlength=self.period_count) for row in self.periods]
        return np.array(counts) / self.period_count


class _ReweightedMetricInputs(MetricInputs):
    """Reduces to (samples, coalitions) where MetricInputs gives (coalitions,)."""

    def __init__(self, inputs: MetricInputs) -> None:
        super().__init__(inputs.backtests, inputs.reference_returns)

    @property
    def mean_turnover(self) -> FloatArray:
        assert self.backtests.period_turnover is not None, "needs OutputFlags.TRADING"
        return self.compute_mean(self.backtests.period_turnover)

    @property
    def mean_costs(self) -> FloatArray:
        assert self.backtests.period_costs is not None, "needs OutputFlags.TRADING"
        return self.compute_mean(self.backtests.period_costs)

    def compute_std(self, series: FloatArray) -> FloatArray:
        centred = subtract_mean(series, self.reference_returns.relative_lengths)
        square = self.compute_mean(centred**2)
        variance = square - self.compute_mean(centred) ** 2
        # A resample of one repeated value leaves only rounding error.
        return np.sqrt(np.where(variance > 1e-12 * square, variance, 0.0))


class JackknifeMetricInputs(_ReweightedMetricInputs):
    """Sample t omits period t. Only for metrics with `has_standard_error`."""

    def compute_mean(self, series: FloatArray | BoolArray) -> FloatArray:
        totals, lengths = series.sum(axis=1) - series.T, self.reference_returns.relative_lengths
        if lengths is None or self.period_count == 1:
            return totals / max(self.period_count - 1, 1)
        return totals / (self.period_count - lengths[:, None])

    def compute_tail_mean(self, series: FloatArray, count: int) -> FloatArray:
        """Use the mean shortfall below a fixed quantile, which is smooth in the weights."""
        quantile = np.sort(series, axis=1)[:, min(count, self.period_count - 1)]
        shortfall = self.compute_mean(np.minimum(series - quantile[:, None], 0.0))
        return quantile + shortfall * self.period_count / count


class ResampledMetricInputs(_ReweightedMetricInputs):
    """The samples are `resamples`."""

    def __init__(self, inputs: MetricInputs, resamples: Resamples) -> None:
        super().__init__(inputs)
        self.resamples = resamples

    def compute_mean(self, series: FloatArray | BoolArray) -> FloatArray:
        frequencies, lengths = self.resamples.frequencies, self.reference_returns.relative_lengths
        means = frequencies @ series.T
        return means if lengths is None else means / (frequencies @ lengths[:, None])

    def compute_tail_mean(self, series: FloatArray, count: int) -> FloatArray:
        tail_mean = super().compute_tail_mean
        return np.array(
            [tail_mean(series[:, periods], count) for periods in self.resamples.periods]
        )

    def compute_max_drawdown(self, numeraire: FloatArray | float) -> FloatArray:
        log_path = self._compute_log_path() - np.log(numeraire)
        periods = _summarize_periods(log_path.T, self.resamples.row_starts)
        drawdowns = [
            _compute_resampled_drawdown(
                periods.select_rows(np.s_[:, first : first + COALITIONS_PER_CHUNK]), self.resamples
            )
            for first in range(0, len(self.returns), COALITIONS_PER_CHUNK)
        ]
        return np.expm1(np.hstack(drawdowns))

    def _compute_log_path(self) -> FloatArray:
        """Return log(value), (coalitions, rows), continued past a bankruptcy at the cash return.

        A resample that omits the period of the bankruptcy then has a finite drawdown of its own.
        """
        path, row_starts = self.backtests.path, self.resamples.row_starts
        row_cash = (self.reference_returns.by_row or self.reference_returns).cash
        log_path = np.log(np.where(path > 0, path, 1.0))
        for coalition in np.flatnonzero(self.backtests.bankruptcy_row):
            row = self.backtests.bankruptcy_row[coalition]
            next_trade = row_starts[row_starts.searchsorted(row)]
            increments = np.zeros(path.shape[1])
            increments[row] = BANKRUPTCY_LOG_RETURN
            increments[next_trade + 1 :] = np.log1p(row_cash[next_trade:])
            log_path[coalition, row:] = log_path[coalition, row - 1] + increments[row:].cumsum()
        return log_path


class _PathSegment(NamedTuple):
    """The statistics of a segment of the log value path, from which drawdowns compose."""

    end: FloatArray
    low: FloatArray
    high: FloatArray
    drawdown: FloatArray

    def select_rows(self, index: IntArray | tuple[slice, ...]) -> _PathSegment:
        return _PathSegment(*(part[index] for part in self))

    def append_segment(self, later: _PathSegment) -> _PathSegment:
        later_low = self.end + later.low
        return _PathSegment(
            self.end + later.end,
            np.minimum(self.low, later_low),
            np.maximum(self.high, self.end + later.high),
            np.minimum(np.minimum(self.drawdown, later.drawdown), later_low - self.high),
        )


def _summarize_periods(log_path: FloatArray, row_starts: IntArray) -> _PathSegment:
    """Map `log_path`, (rows, coalitions), to statistics of shape (periods, coalitions)."""
    if len(row_starts) == len(log_path):  # each period is one row
        change = np.diff(np.ascontiguousarray(log_path), axis=0)
        loss = np.minimum(change, 0.0)
        return _PathSegment(change, loss, change - loss, loss)
    parts = []
    for first, last in pairwise(row_starts):
        segment = log_path[first : last + 1] - log_path[first]
        peak = np.maximum.accumulate(segment)
        parts.append((segment[-1], segment.min(axis=0), peak[-1], (segment - peak).min(axis=0)))
    return _PathSegment(*(np.array(part) for part in zip(*parts, strict=True)))


def _compute_resampled_drawdown(periods: _PathSegment, resamples: Resamples) -> FloatArray:
    """Join periods into each possible block once, and then blocks into resamples."""
    period_count, block = resamples.period_count, resamples.block
    by_size = {1: periods}
    for size in range(1, block):
        by_size[size + 1] = by_size[size].append_segment(
            periods.select_rows((np.arange(period_count) + size) % period_count)
        )
    blocks = (
        by_size[min(block, period_count - offset)].select_rows(starts)
        for offset, starts in zip(range(0, period_count, block), resamples.starts.T, strict=True)
    )
    return reduce(_PathSegment.append_segment, blocks).drawdown
