"""cvxportfolio's historical forecasts on plain arrays, computed once for all terms of a policy.

A forecast is a hashable description, and its value is a pure function of the period.
"""

import logging
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import pandas as pd
from cvxportfolio.errors import DataError, ForecastError
from cvxportfolio.forecast import HistoricalLowRankCovarianceSVD

from portexplain.arrays import FloatArray
from portexplain.data.adapter import get_volume_history
from portexplain.data.market import MarketData
from portexplain.engine.canonical import running_sums
from portexplain.engine.canonical.executors import MatrixExecutor, run_inline
from portexplain.engine.canonical.forms import pad_stock_axis
from portexplain.engine.canonical.quadratic_form import (
    QuadraticForm,
    embed_matrix,
    fit_factor_model,
    project_on_psd_cone,
)
from portexplain.engine.canonical.running_sums import History, RunningSum, Statistic, Window

type TableName = Literal["returns", "volumes"]

_MIN_RELIABLE_OBSERVATIONS = 5
_LOG = logging.getLogger(__name__)


class Forecast(Protocol):
    # Whether it is O(stocks^2) or more, and so is started ahead of time on other threads.
    is_dense: ClassVar[bool]

    def submit_period(self, store: ForecastStore, period: int) -> Future[Any]:
        """Read the running sums on this thread, and start what remains."""


class ForecastStore:
    """Holds the forecasts of the current period and of the executor's lookahead.

    Attributes:
        universe_starts: Shape (periods,). The period from which the universe has been constant.
    """

    def __init__(self, market: MarketData, executor: MatrixExecutor) -> None:
        self._market, self.executor = market, executor
        has_changed = market.starts_universe
        self.universe_starts = np.maximum.accumulate(np.arange(len(has_changed)) * has_changed)
        self._histories: dict[TableName, History] = {}
        self._sums: dict[tuple[TableName, Statistic, Window], RunningSum] = {}
        self._futures: dict[int, dict[Forecast, Future[Any]]] = {}
        self._has_warned = False

    def get_value(self, forecast: Forecast, period: int) -> Any:
        """Return the forecast for the stocks listed in `period`. It must not be modified."""
        end = min(period + self.executor.lookahead + 1, len(self.universe_starts))
        for stale in [other for other in self._futures if not period <= other < end]:
            del self._futures[stale]
        future = self.get_future(forecast, period)
        for upcoming in range(period + 1, end) if forecast.is_dense else ():
            self.get_future(forecast, upcoming)
        return future.result()

    def get_future(self, forecast: Forecast, period: int) -> Future[Any]:
        futures = self._futures.setdefault(period, {})
        if forecast not in futures:
            futures[forecast] = forecast.submit_period(self, period)
        return futures[forecast]

    def get_history(self, name: TableName) -> History:
        if name not in self._histories:
            market = self._market
            table = market.returns if name == "returns" else get_volume_history(market)
            if table is None:
                raise DataError("A forecast of volumes needs `data.volumes`.")
            self._histories[name] = History(table, market)
        return self._histories[name]

    def compute_sum(
        self, statistic: Statistic, window: Window, period: int, table: TableName = "returns"
    ) -> FloatArray:
        key = (table, statistic, window)
        if key not in self._sums:
            self._sums[key] = RunningSum(self.get_history(table), statistic, window)
        return self._sums[key].compute_total(period, self.universe_starts[period])

    def check_observation_counts(self, counts: FloatArray, period: int) -> None:
        """Raise ForecastError if a count is zero, and warn once if one is small."""
        min_count = counts.min()
        if min_count <= 0:
            raise ForecastError("A stock, or a pair of stocks, has no past observations.")
        if min_count < _MIN_RELIABLE_OBSERVATIONS and not self._has_warned:
            self._has_warned = True
            _LOG.warning(
                "A forecast on %s has fewer than %d observations of a stock or a pair of stocks.",
                self._market.dates[period].date(),
                _MIN_RELIABLE_OBSERVATIONS,
            )

    def discard_futures(self) -> None:
        """Drop all futures, since an abandoned iteration may have cancelled some."""
        self._futures = {}

    def clear_caches(self) -> None:
        """Free the running sums and the forecasts."""
        self._histories, self._sums, self._futures = {}, {}, {}


@dataclass(frozen=True)
class Moment:
    """A statistic of each stock, of shape (n,). If `kelly`, the variance is E[r^2]."""

    kind: Literal["mean", "variance", "standard_deviation", "standard_error"]
    table: TableName
    window: Window
    kelly: bool = True
    is_dense: ClassVar[bool] = False

    def submit_period(self, store: ForecastStore, period: int) -> Future[FloatArray]:
        return run_inline(self._compute_value, store, period)

    def _compute_value(self, store: ForecastStore, period: int) -> FloatArray:
        def compute_sum(statistic: Statistic) -> FloatArray:
            return store.compute_sum(statistic, self.window, period, self.table)

        counts = compute_sum(running_sums.count_values)
        store.check_observation_counts(counts, period)
        if self.kind == "mean":
            return compute_sum(running_sums.sum_values) / counts
        variance = compute_sum(running_sums.sum_squares) / counts
        if not self.kelly:
            variance -= (compute_sum(running_sums.sum_values) / counts) ** 2
        variance = np.maximum(variance, 0.0)
        if self.kind == "variance":
            return variance
        return np.sqrt(variance / counts if self.kind == "standard_error" else variance)


@dataclass(frozen=True)
class Covariance:
    """The pairwise-complete covariance, projected on the PSD cone. If `kelly`, it is E[r r']."""

    window: Window
    kelly: bool
    is_dense: ClassVar[bool] = True

    def submit_period(self, store: ForecastStore, period: int) -> Future[FloatArray]:
        counts = store.compute_sum(running_sums.count_pairs, self.window, period)
        products = store.compute_sum(running_sums.sum_products, self.window, period)
        sums = None
        if not self.kelly:
            sums = store.compute_sum(running_sums.sum_pair_values, self.window, period)

        def compute_covariance() -> FloatArray:
            store.check_observation_counts(counts, period)
            covariance = products / counts
            if sums is not None:
                means = sums / counts
                covariance -= means.T * means
            elif counts.size == 1 and self.window.rolling is None:
                return covariance  # a sum of outer products, so already PSD
            return project_on_psd_cone(covariance)

        return store.executor.submit(compute_covariance)


@dataclass(frozen=True)
class CovarianceForm:
    """A covariance as the solvers take it: over all the padded stocks, and analyzed."""

    covariance: Covariance
    is_dense: ClassVar[bool] = True

    def submit_period(self, store: ForecastStore, period: int) -> Future[QuadraticForm]:
        future = store.get_future(self.covariance, period)
        listed = pad_stock_axis(store.get_history("returns").listed[period])

        def build_form(covariance: FloatArray) -> QuadraticForm:
            matrix = embed_matrix(covariance, np.flatnonzero(listed), len(listed))
            return QuadraticForm.from_matrix(matrix).analyze_matrix(listed)

        return store.executor.submit_after(future, build_form)


@dataclass(frozen=True)
class PrincipalComponents:
    """The loadings and specific variances that `fit_factor_model` gives for a covariance."""

    covariance: Covariance
    factor_count: int
    is_dense: ClassVar[bool] = True

    def submit_period(
        self, store: ForecastStore, period: int
    ) -> Future[tuple[FloatArray, FloatArray]]:
        future = store.get_future(self.covariance, period)
        return store.executor.submit_after(
            future, lambda matrix: fit_factor_model(matrix, self.factor_count)
        )


@dataclass(frozen=True)
class LowRankSvd:
    """The loadings and specific variances from the singular vectors of past returns."""

    factor_count: int
    iteration_count: int
    svd: str
    is_dense: ClassVar[bool] = True

    def submit_period(
        self, store: ForecastStore, period: int
    ) -> Future[tuple[FloatArray, FloatArray]]:
        rows = store.get_history("returns").get_rows(period)
        if self.svd == "numpy" and self.factor_count < min(rows.shape) and not np.isnan(rows).any():
            # With nothing to impute, the singular vectors are the eigenvectors of E[r r'].
            components = PrincipalComponents(Covariance(Window(), kelly=True), self.factor_count)
            return store.get_future(components, period)
        return store.executor.submit(
            HistoricalLowRankCovarianceSVD.build_low_rank_model,
            pd.DataFrame(rows),
            self.factor_count,
            self.iteration_count,
            self.svd,
        )
