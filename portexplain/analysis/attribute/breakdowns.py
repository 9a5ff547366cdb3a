"""Shares by period, by source of return and over resampled periods.

Shapley values are linear in the payoff. Each breakdown therefore appends payoff columns to the
backtests that the estimate needs anyway, and reuses the linear map of the `return` column.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from portexplain.analysis.attribute.coalition_sizes import RecordingGame
from portexplain.analysis.options import AttributeOptions
from portexplain.analysis.records import format_dates
from portexplain.analysis.significance import find_significant_rows
from portexplain.arrays import FloatArray
from portexplain.games.bootstrap import ResampledMetricInputs, Resamples
from portexplain.games.confidence import compute_percentile_bounds
from portexplain.games.metrics import METRICS, MetricInputs, get_resampling_flags
from portexplain.games.paired import (
    MIN_RESAMPLED_PERIODS,
    RANGE_CONFIDENCE,
    PairedResampler,
    Timeline,
)
from portexplain.games.policy import ExtraPayoff, PolicyGame
from portexplain.results.attribution import Bootstrap, Flow, OverTime
from portexplain.results.values import Range
from portexplain.shapley.interface import Estimate

RESAMPLE_COUNT = 200
RANGE_QUANTILES = (0.025, 0.975)


class Breakdowns:
    """Extends a game with the breakdown columns that `options` requests.

    The payoff of `self.game` is the metrics, with `return` last, and then those columns. For
    `options.flow`, `base_game` must request per-stock profits from its engine. The last
    columns are those of `resampler`, for the `tested_metrics` of checks with `confidence`.
    """

    def __init__(
        self,
        base_game: PolicyGame,
        options: AttributeOptions,
        seed: int,
        tested_metrics: Sequence[str] = (),
    ) -> None:
        self._market, self._span, self._seed = base_game.market, base_game.span, seed
        self._resampled_metrics = base_game.metrics if options.bootstrap else []
        blocks: dict[str, tuple[int, ExtraPayoff]] = {}
        if options.over_time:
            blocks["periods"] = self._span.period_count, _compute_period_returns
        if options.flow:
            blocks["profits"] = len(self._market.stocks) + 2, _compute_return_contributions
        if self._resampled_metrics:
            blocks["resamples"] = (
                RESAMPLE_COUNT * len(self._resampled_metrics),
                self._compute_resampled_metrics,
            )
        self.resampler = PairedResampler.from_spans([self._span], tested_metrics, seed)
        if self.resampler.column_count:
            blocks["tests"] = (
                self.resampler.column_count,
                partial(self.resampler.compute_columns, timeline=Timeline.from_span(self._span)),
            )
        flags = base_game.output_flags | get_resampling_flags(
            [*self._resampled_metrics, *tested_metrics]
        )
        metrics = sorted(base_game.metrics, key=lambda name: name == "return")
        readings = [reading for _, reading in blocks.values()]
        self.game = RecordingGame(
            base_game.cached_engine, base_game.player_set, metrics, readings, flags
        )
        self._columns, start = {}, len(metrics)
        for name, (width, _) in blocks.items():
            self._columns[name] = slice(start, start + width)
            start += width

    def build_over_time(self, estimate: Estimate) -> OverTime | None:
        if "periods" not in self._columns:
            return None
        shares = estimate.values[:, self._columns["periods"]].tolist()
        return OverTime(
            dates=format_dates(self._span.dates[:-1]),
            shares=dict(zip(self.game.players, shares, strict=True)),
            years=self._span.years,
        )

    def build_flows(self, estimate: Estimate) -> tuple[Flow, ...]:
        """Return the return decomposition of each term, or of each stock if no term is a player."""
        if "profits" not in self._columns:
            return ()
        terms = [row for row, kind in enumerate(self.game.kinds) if kind != "stock"]
        flows = []
        for row in terms or range(len(self.game.players)):
            *profits, cash, costs = estimate.values[row, self._columns["profits"]].tolist()
            stocks = dict(zip(self._market.stocks, profits, strict=True))
            flows.append(Flow(player=self.game.players[row], stocks=stocks, cash=cash, costs=costs))
        return tuple(flows)

    @property
    def bootstrap(self) -> Bootstrap | None:
        if "resamples" not in self._columns:
            return None
        return Bootstrap(resamples=RESAMPLE_COUNT, block=self._resamples.block)

    def compute_share_ranges(self, estimate: Estimate) -> list[dict[str, Range]]:
        """Return, by player and metric, the central 95% of the share over the resamples."""
        ranges: list[dict[str, Range]] = [{} for _ in estimate.values]
        for name in self._resampled_metrics if ranges else ():
            shares, column = (
                self._select_resamples(estimate.values, name),
                self.game.metrics.index(name),
            )
            bounds = None
            if self._resamples.period_count >= MIN_RESAMPLED_PERIODS:
                bounds = compute_percentile_bounds(
                    estimate.values[:, column],
                    shares,
                    RANGE_CONFIDENCE,
                    self._resamples.block_count,
                )
            significant = find_significant_rows(estimate, column, bounds)
            for row, (low, high) in enumerate(np.quantile(shares, RANGE_QUANTILES, axis=1).T):
                ranges[row][name] = Range(low=low, high=high, significant=significant[row])
        return ranges

    def compute_policy_range(self, estimate: Estimate, metric: str) -> Range | None:
        """Return the central 95% of the policy's own `metric` over the resamples."""
        if metric not in self._resampled_metrics:
            return None
        low, high = np.quantile(self._select_resamples(estimate.full, metric), RANGE_QUANTILES)
        return Range(low=low, high=high)

    def _select_resamples(self, payoffs: FloatArray, metric: str) -> FloatArray:
        start = self._columns["resamples"].start
        start += RESAMPLE_COUNT * self._resampled_metrics.index(metric)
        return payoffs[..., start : start + RESAMPLE_COUNT]

    @cached_property
    def _resamples(self) -> Resamples:
        return Resamples.draw(RESAMPLE_COUNT, self._span.row_starts, self._seed)

    def _compute_resampled_metrics(self, history: MetricInputs) -> FloatArray:
        resampled = ResampledMetricInputs(history, self._resamples)
        return np.vstack([METRICS[name].function(resampled) for name in self._resampled_metrics]).T


def _compute_period_returns(history: MetricInputs) -> FloatArray:
    return history.returns * (history.periods_per_year / history.period_count)


def _compute_return_contributions(history: MetricInputs) -> FloatArray:
    assert history.backtests.profits is not None
    return history.backtests.profits * (history.periods_per_year / history.period_count)
