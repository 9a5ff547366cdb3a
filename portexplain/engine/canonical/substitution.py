"""Replaces the slow parts of a built-in cvxportfolio term by equivalents on plain arrays.

The result holds no state between dates, so it can be evaluated for any period. It takes two more
keyword arguments: `forecasts`, a ForecastStore, and `period`.
"""

from itertools import chain
from typing import Any

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
from cvxportfolio import forecast as cvx_forecast
from cvxportfolio.estimator import DataEstimator, Estimator, SimulatorEstimator

from portexplain.engine.canonical.forecasts import (
    Covariance,
    CovarianceForm,
    Forecast,
    ForecastStore,
    LowRankSvd,
    Moment,
    PrincipalComponents,
)
from portexplain.engine.canonical.quadratic_form import project_on_psd_cone
from portexplain.engine.canonical.running_sums import Window
from portexplain.problem.cvxportfolio_internals import (
    IndexedDataEstimator,
    get_subestimators,
    set_market_vector,
)

_MOMENT_KINDS: dict[type, Any] = {
    cvx_forecast.HistoricalMeanReturn: ("mean", "returns"),
    cvx_forecast.HistoricalMeanVolume: ("mean", "volumes"),
    cvx_forecast.HistoricalVariance: ("variance", "returns"),
    cvx_forecast.HistoricalStandardDeviation: ("standard_deviation", "returns"),
    cvx_forecast.HistoricalMeanError: ("standard_error", "returns"),
}


def substitute_estimators(estimator: Any) -> Any:
    """Rewrite `estimator` in place and return its replacement. It must hold no user class."""
    if isinstance(estimator, cvx_forecast.BaseForecast):
        is_simulated = isinstance(estimator, SimulatorEstimator)
        shared_type = _SimulatedForecast if is_simulated else _SharedForecast
        return shared_type(_describe_forecaster(estimator))
    for name, child in list(vars(estimator).items()):
        if isinstance(child, Estimator):
            setattr(estimator, name, substitute_estimators(child))
    for child in get_subestimators(estimator):
        substitute_estimators(child)
    if isinstance(estimator, cvx.FullCovariance | cvx.FactorModelCovariance):
        _substitute_risk_model(estimator)
    estimator.__class__ = _SUBCLASSES.get(type(estimator), type(estimator))
    return estimator


def _describe_forecaster(forecaster: Any) -> Forecast:
    if isinstance(forecaster, cvx_forecast.HistoricalLowRankCovarianceSVD):
        return LowRankSvd(forecaster.num_factors, forecaster.svd_iters, forecaster.svd)
    durations = (forecaster.half_life, forecaster.rolling)
    window = Window(
        *(d.to_timedelta64() if isinstance(d, pd.Timedelta) else None for d in durations)
    )
    if isinstance(forecaster, cvx_forecast.HistoricalCovariance):
        return Covariance(window, forecaster.kelly)
    kind, table = _MOMENT_KINDS[type(forecaster)]
    return Moment(kind, table, window, getattr(forecaster, "kelly", True))


def _substitute_risk_model(model: Any) -> None:
    """Share the factorization of a forecast `Sigma`. A constant one may have tied eigenvalues."""
    source = model.Sigma.data if hasattr(model, "Sigma") else None
    if not (isinstance(source, _SharedForecast) and isinstance(source.forecast, Covariance)):
        return
    if isinstance(model, cvx.FullCovariance):
        model.Sigma = _SharedForecast(CovarianceForm(source.forecast))
    else:
        components = PrincipalComponents(source.forecast, model.num_factors)
        model.F_and_d_Forecaster, model.Sigma = _SharedForecast(components), None


def install_fast_validation(expressions: list[Any]) -> None:
    """Speed up the validation of the unconstrained and nonnegative parameters in `expressions`."""
    for parameter in chain.from_iterable(item.parameters() for item in expressions):
        attributes = {name for name, value in parameter.attributes.items() if value}
        if type(parameter) is cp.Parameter and attributes <= {"nonneg"}:
            parameter.__class__ = _FastValidationParameter


class _FastValidationParameter(cp.Parameter):
    """Accepts a valid float array directly, and passes any other value to cvxpy."""

    def _validate_value(self, val: Any, sparse_path: bool = False) -> Any:
        is_array = isinstance(val, np.ndarray) and val.dtype == float and val.shape == self.shape
        # A NaN fails the comparison.
        if is_array and val.min() >= (0 if self.attributes["nonneg"] else -np.inf):
            return val
        return super()._validate_value(val, sparse_path)


class _SharedForecast(Estimator):
    def __init__(self, forecast: Forecast) -> None:
        self.forecast = forecast

    def values_in_time(self, forecasts: ForecastStore, period: int, **kwargs: Any) -> Any:
        return forecasts.get_value(self.forecast, period)


class _SimulatedForecast(_SharedForecast, SimulatorEstimator):
    """A forecast that cvxportfolio's simulator evaluates too, when it charges a cost."""

    simulate = _SharedForecast.values_in_time


class _CovarianceParameter(cp.Parameter):
    """Counts as a PSD constant in cvxportfolio's convexity checks, which reject a parameter."""

    def is_constant(self) -> bool:
        return True

    is_psd = is_hermitian = is_constant


class _UnfactoredCovariance(cvx.FullCovariance):
    """w' Sigma w, where cvxportfolio takes a square root of Sigma and squares it again."""

    def initialize_estimator(self, universe: pd.Index, **kwargs: Any) -> None:
        self._covariance = _CovarianceParameter((len(universe) - 1,) * 2)

    def values_in_time(self, **kwargs: Any) -> None:
        covariance = self.Sigma.current_value
        if not isinstance(self.Sigma, _SharedForecast):
            # cvxportfolio's eigh reads the lower triangle only.
            covariance = project_on_psd_cone(np.tril(covariance) + np.tril(covariance, -1).T)
        self._covariance.save_value(covariance)

    def compile_to_cvxpy(self, w_plus_minus_w_bm: cp.Variable, **kwargs: Any) -> cp.Expression:
        return cp.QuadForm(w_plus_minus_w_bm[:-1], self._covariance)


class _UnfactoredMarketNeutral(cvx.MarketNeutral):
    def values_in_time(self, **kwargs: Any) -> None:
        benchmark = np.asarray(self.benchmark.current_value)[:-1]
        set_market_vector(self, self.covariance_forecaster.current_value @ benchmark)


_SUBCLASSES = {
    DataEstimator: IndexedDataEstimator,
    cvx.FullCovariance: _UnfactoredCovariance,
    cvx.MarketNeutral: _UnfactoredMarketNeutral,
}
