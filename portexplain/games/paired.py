"""Paired resampling: how much market noise there is in a difference between backtests.

A backtest is reduced to columns that describe its metrics under resampling of the periods. Every
backtest is resampled alike, so a linear combination of backtests, such as a change or a Shapley
value, has that combination of their columns.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.interface import Backtests
from portexplain.games.bootstrap import JackknifeMetricInputs, ResampledMetricInputs, Resamples
from portexplain.games.confidence import (
    Bounds,
    compute_percentile_bounds,
    compute_studentized_bounds,
    estimate_block_length,
)
from portexplain.games.metrics import METRICS, MetricInputs, ReferenceReturns, compute_metrics
from portexplain.games.span import EvaluationSpan

# Each bound of a 95% range.
RANGE_CONFIDENCE = 0.975
PATH_RESAMPLE_COUNT = 400
# Longer windows are summed over consecutive periods, which bounds the memory per backtest.
MAX_INFLUENCE_COLUMNS = 256
# A standard deviation needs two periods after one is left out.
MIN_RESAMPLED_PERIODS = 3
# A range that excludes zero by less may do so through solver error.
MIN_SIGNIFICANT_MARGIN = 1e-6


class Timeline(NamedTuple):
    """The valuation dates of a backtest, (rows + 1,), and the row at which each period starts."""

    row_dates: pd.DatetimeIndex
    row_starts: IntArray

    @classmethod
    def from_span(cls, span: EvaluationSpan) -> Self:
        return cls(span.row_dates, span.row_starts)

    @property
    def period_count(self) -> int:
        return len(self.row_starts) - 1

    @property
    def period_ends(self) -> pd.DatetimeIndex:
        return self.row_dates[self.row_starts[1:]]

    def equals(self, other: Timeline) -> bool:
        return self.row_dates.equals(other.row_dates) and np.array_equal(
            self.row_starts, other.row_starts
        )


class PairedResampler:
    """Resamples backtests together: by period if their timelines agree, and otherwise by row.

    A metric with a standard error has a column of jackknife influence per period. Any other has a
    column per resample.

    Attributes:
        column_count: The width of `compute_columns`; 0 if the window is too short to resample.
    """

    def __init__(
        self,
        timelines: Sequence[Timeline],
        market_returns: FloatArray,
        metrics: Sequence[str],
        seed: int,
    ) -> None:
        """`market_returns`, by period at any frequency, sets the block length of path metrics."""
        self._timeline, self._seed = timelines[0], seed
        if not all(map(self._timeline.equals, timelines)):
            dates = reduce(pd.DatetimeIndex.union, (each.row_dates for each in timelines))
            self._timeline = Timeline(dates, np.arange(len(dates)))
        self._market_returns, period_count = market_returns, self._timeline.period_count
        step = math.ceil(period_count / MAX_INFLUENCE_COLUMNS)
        self._column_ends = self._timeline.period_ends[::-step][::-1]
        self._columns: dict[str, slice] = {}
        self.column_count = 0
        if min(each.period_count for each in timelines) >= MIN_RESAMPLED_PERIODS:
            for name in metrics:
                is_studentized = METRICS[name].has_standard_error
                width = len(self._column_ends) if is_studentized else PATH_RESAMPLE_COUNT
                self._columns[name] = slice(self.column_count, self.column_count + width)
                self.column_count += width

    @classmethod
    def from_spans(cls, spans: Sequence[EvaluationSpan], metrics: Sequence[str], seed: int) -> Self:
        finest = max(spans, key=lambda span: span.period_count)
        market_returns = finest.market.get_period_returns(finest.periods).mean(axis=1)
        return cls([*map(Timeline.from_span, spans)], market_returns, metrics, seed)

    def compute_columns(self, inputs: MetricInputs, timeline: Timeline) -> FloatArray:
        """Return (backtests, `column_count`) for backtests that were run on `timeline`."""
        columns = np.empty((len(inputs.returns), self.column_count))
        is_aligned = timeline.equals(self._timeline)
        resampled = None
        for name, part in self._columns.items():
            if METRICS[name].has_standard_error:
                if is_aligned:
                    influence, ends = compute_influence(inputs, name), timeline.period_ends
                else:
                    influence = _compute_row_influence(inputs, name, timeline.row_starts)
                    ends = timeline.row_dates[1:]
                cumulative = np.pad(influence.cumsum(axis=1), ((0, 0), (1, 0)))
                at_column_ends = cumulative[:, ends.searchsorted(self._column_ends, "right")]
                columns[:, part] = np.diff(at_column_ends, axis=1, prepend=0.0)
            else:
                resampled = resampled or ResampledMetricInputs(
                    inputs if is_aligned else self._align_path(inputs, timeline), self._resamples
                )
                columns[:, part] = METRICS[name].function(resampled).T
        return columns

    def compute_bounds(
        self, metric: str, values: FloatArray, payoffs: FloatArray, confidence: float
    ) -> Bounds | None:
        """Return simultaneous bounds on `values`, or None if the window is too short.

        Args:
            values: Linear combinations of the backtests' `metric`, (rows,).
            payoffs: The same combinations of any columns that end with those of `compute_columns`.
        """
        if not self.column_count:
            return None
        columns = payoffs[:, -self.column_count :][:, self._columns[metric]]
        if METRICS[metric].has_standard_error:
            return compute_studentized_bounds(values, columns, confidence, self._seed)
        return compute_percentile_bounds(values, columns, confidence, self._resamples.block_count)

    @cached_property
    def _resamples(self) -> Resamples:
        """Blocks are at least the cube root of the period count, to keep volatility clusters."""
        count, returns = self._timeline.period_count, self._market_returns
        block = max(count ** (1 / 3), estimate_block_length(returns) * count / len(returns))
        return Resamples.draw(
            PATH_RESAMPLE_COUNT, self._timeline.row_starts, self._seed, round(block)
        )

    def _align_path(self, inputs: MetricInputs, timeline: Timeline) -> MetricInputs:
        """Return the value path on the common timeline, constant where `timeline` has no row."""
        rows = timeline.row_dates.searchsorted(self._timeline.row_dates, "right") - 1
        rows = np.maximum(rows, 0)
        path, benchmark = inputs.backtests.path[:, rows], None
        if inputs.reference_returns.benchmark is not None:
            benchmark_path = inputs.reference_returns.benchmark_path[rows]
            benchmark = benchmark_path[1:] / benchmark_path[:-1] - 1
        values, count = path[:, self._timeline.row_starts], self._timeline.period_count
        backtests = replace(inputs.backtests, path=path, returns=values[:, 1:] / values[:, :-1] - 1)
        frequency = inputs.periods_per_year * count / inputs.period_count
        return MetricInputs(backtests, ReferenceReturns(np.zeros(count), benchmark, frequency))


class PairedChange(NamedTuple):
    """A change in a metric, and its 95% range, which is None if the window is too short.

    Attributes:
        is_significant: Whether it differs from zero at 95%, corrected for the number of backtests.
    """

    change: float
    low: float | None
    high: float | None
    is_significant: bool


def compute_paired_changes(
    runs: Sequence[tuple[MetricInputs, EvaluationSpan]], metrics: Sequence[str], seed: int = 0
) -> list[dict[str, PairedChange]]:
    """Return, by metric, the change from the first backtest in `runs` to each later one.

    Args:
        runs: Batches of backtests with `get_resampling_flags(metrics)`, and the span of each.
    """
    resampler = PairedResampler.from_spans([span for _, span in runs], metrics, seed)
    values = np.vstack([compute_metrics(inputs, metrics) for inputs, _ in runs])
    columns = np.vstack(
        [resampler.compute_columns(inputs, Timeline.from_span(span)) for inputs, span in runs]
    )

    @cache
    def compute_simultaneous_bounds(column: int) -> Bounds | None:
        changes = values[1:, column] - values[0, column]
        return resampler.compute_bounds(
            metrics[column], changes, columns[1:] - columns[0], RANGE_CONFIDENCE
        )

    def build_change(row: int, column: int) -> PairedChange:
        change = values[[row], column] - values[0, column]
        bounds = resampler.compute_bounds(
            metrics[column], change, columns[[row]] - columns[0], RANGE_CONFIDENCE
        )
        simultaneous = compute_simultaneous_bounds(column)
        if bounds is None or simultaneous is None:
            return PairedChange(change.item(), None, None, False)
        low, high = (side.item() for side in bounds)
        margin = max(min(low, simultaneous.low[row - 1]), -max(high, simultaneous.high[row - 1]))
        return PairedChange(change.item(), low, high, bool(margin > MIN_SIGNIFICANT_MARGIN))

    return [
        {name: build_change(row, column) for column, name in enumerate(metrics)}
        for row in range(1, len(values))
    ]


def compute_influence(inputs: MetricInputs, metric: str) -> FloatArray:
    """Return each period's part in the metric's error, (backtests, periods). A row sums to 0."""
    leave_one_out = METRICS[metric].function(JackknifeMetricInputs(inputs)).T
    return (leave_one_out.mean(axis=1, keepdims=True) - leave_one_out) * (
        1 - 1 / inputs.period_count
    )


def _compute_row_influence(inputs: MetricInputs, metric: str, row_starts: IntArray) -> FloatArray:
    """Split each period's influence among its rows, (backtests, rows).

    The split follows the same metric measured on rows, which pairs with any other frequency. The
    remainder, which is the noise of measuring on longer periods, goes to the period's last row.
    """
    period_influence, by_row = compute_influence(inputs, metric), inputs.reference_returns.by_row
    if by_row is None:
        return period_influence
    row_inputs = MetricInputs(_split_into_rows(inputs.backtests, row_starts), by_row)
    influence = compute_influence(row_inputs, metric)
    remainder = period_influence - np.add.reduceat(influence, row_starts[:-1], axis=1)
    influence[:, row_starts[1:] - 1] += remainder
    return influence


def _split_into_rows(backtests: Backtests, row_starts: IntArray) -> Backtests:
    """Return solvent `backtests` with each row as a period. Trading is spread evenly."""
    path, lengths = backtests.path, np.diff(row_starts)
    coefficients = backtests.transfer_coefficients

    def spread_over_rows(series: FloatArray | None) -> FloatArray | None:
        return None if series is None else np.repeat(series / lengths, lengths, axis=1)

    return replace(
        backtests,
        returns=path[:, 1:] / path[:, :-1] - 1,
        period_turnover=spread_over_rows(backtests.period_turnover),
        period_costs=spread_over_rows(backtests.period_costs),
        transfer_coefficients=None if coefficients is None else np.repeat(coefficients, lengths, 1),
    )
