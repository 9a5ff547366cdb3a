"""Every use of cvxportfolio's private attributes and undocumented conventions, as of 1.5.1.

Review this module before raising cvxportfolio's upper bound in pyproject.toml. It imports
cvxportfolio, which is slow, so the package's other modules import it lazily.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from types import SimpleNamespace
from typing import Any

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
from cvxportfolio.constraints.constraints import MinMaxWeightsAtTimes
from cvxportfolio.estimator import DataEstimator, Estimator, SimulatorEstimator

from portexplain.arrays import FloatArray

# The attributes that a backtest overwrites, and the classes in which it does.
_RUN_STATE: dict[str, tuple[type, ...]] = {
    "_current_value": (Estimator,),
    "_cvxpy_expression": (cvx.costs.SimulatorCost,),
    "_index": (cvx.NoTrade,),
    "_universe_maybe_noncash": (DataEstimator,),
    "trading_calendar": (MinMaxWeightsAtTimes,),
    "trading_days": (cvx.ProportionalTradeToTargets,),
}


def get_subestimators(estimator: Any) -> Sequence[Any]:
    """Return the nested estimators that are not attributes, such as the operands of a sum."""
    return getattr(estimator, "__subestimators__", ())


def iterate_estimators(estimator: Any) -> Iterator[Any]:
    """Yield a cvxportfolio estimator and all the estimators nested in it, depth first."""
    yield estimator
    for nested in (*vars(estimator).values(), *get_subestimators(estimator)):
        if hasattr(nested, "values_in_time_recursive"):
            yield from iterate_estimators(nested)


def iterate_summands(cost: Any, coefficient: float = 1.0) -> Iterator[tuple[Any, float]]:
    """Yield (term, signed multiplier) for each term of nested sums and products, left to right."""
    if type(cost) is cvx.costs.SumCost:
        yield from iterate_summands(cost.left, coefficient)
        yield from iterate_summands(cost.right, coefficient)
    elif type(cost) is cvx.costs.MulCost:
        multiplier = float(getattr(cost.scalar, "current_value", cost.scalar))
        yield from iterate_summands(cost.cost, coefficient * multiplier)
    else:
        yield cost, coefficient


def get_settings(estimator: Any) -> dict[str, Any]:
    """Return the attributes of `estimator` that are not None and that no backtest overwrites."""
    is_builtin = type(estimator).__module__.startswith("cvxportfolio.")
    return {
        name: value
        for name, value in vars(estimator).items()
        if value is not None
        and not (isinstance(value, cp.Expression) and is_builtin)
        and not any(isinstance(estimator, base) for base in _RUN_STATE.get(name, ()))
    }


def evaluate_target_weights(policy: Any, arguments: dict[str, Any]) -> Any:
    """Return a policy's weights. FixedWeights would add and subtract the current ones."""
    method = getattr(policy.values_in_time_recursive, "__func__", None)
    if method is not cvx.FixedWeights.values_in_time_recursive:
        return policy.values_in_time_recursive(**arguments)
    try:
        Estimator.values_in_time_recursive(policy, **arguments)
    except cvx.errors.MissingTimesError:
        return arguments["current_weights"]
    return policy.target_weights.current_value


def unwrap_data(value: Any) -> tuple[Any, bool]:
    """Return what nested DataEstimators hold, and whether they use the last available time."""
    uses_last_time, depth = False, 0
    # An inner estimator that ignores the shape matches its data by position.
    while type(value) is DataEstimator and not (depth and value._ignore_shape_check):
        uses_last_time |= bool(value._use_last_available_time)
        value, depth = value.data, depth + 1
    return value, uses_last_time


def get_constructor_arguments(estimator: Any) -> dict[str, Any]:
    """Return what a built-in estimator stores of each argument, among its other attributes."""
    stored = dict(vars(estimator))
    if isinstance(estimator, cvx.TransactionCost):
        if estimator.b is None:
            del stored["exponent"]
            return stored
        stored["volume_hat"] = estimator.market_volumes.volume_hat
        for name, key in (("sigma", "window_sigma_est"), ("volume_hat", "window_volume_est")):
            if type(stored[name].data) in (cvx.costs.SimpleSigmaEst, cvx.costs.SimpleVolumeEst):
                stored[key] = getattr(stored.pop(name).data, key)
    elif isinstance(estimator, cvx.HoldingCost):
        stored["periods_per_year"] = estimator.periods_per_year.periods_per_year
    elif isinstance(estimator, cvx.FactorModelCovariance) and is_fitted_model(estimator):
        stored |= {"F": None, "d": None, "Sigma_F": None}
    elif isinstance(estimator, cvx.ParticipationRateLimit):
        stored["max_fraction_of_volumes"] = estimator.max_participation_rate
    elif isinstance(estimator, cvx.MarketNeutral):
        stored |= vars(estimator.covariance_forecaster)
    elif isinstance(estimator, MinMaxWeightsAtTimes):
        stored["limit"] = estimator.base_limit
    return stored


def has_stored_tables(server: Any) -> bool:
    """Test whether a market data server serves its `returns`, `volumes` and `prices` unchanged."""
    base = cvx.data.market_data.MarketDataInMemory
    methods = ("serve", "trading_calendar", "_universe_mask_at_time", "_mask_dataframes")
    return isinstance(server, base) and all(
        getattr(type(server), name) is getattr(base, name) for name in methods
    )


def get_min_history(server: Any) -> pd.Timedelta:
    return server._min_history_timedelta


def remove_volume_forecast(cost: Any) -> Any:
    """Reset `volume_hat` in place, since a simulator refuses any other, and return `cost`."""
    if isinstance(volumes := getattr(cost, "market_volumes", None), cvx.costs.VolumeHatOrRealized):
        volumes.volume_hat = DataEstimator(cvx.forecast.HistoricalMeanVolume())
    return cost


def get_infinite_bound(constraint: Any) -> float:
    """Return the magnitude by which `constraint` represents the absence of a bound.

    Constraints that apply on some dates use 100 on the others, which would hide unboundedness.
    """
    return 100.0 if isinstance(constraint, cvx.NoTrade | MinMaxWeightsAtTimes) else np.inf


def has_cvxpy_parameter(estimator: Any) -> bool:
    """Test whether `estimator` is a DataEstimator that compiles to a cvxpy parameter."""
    return isinstance(estimator, DataEstimator) and bool(estimator._compile_parameter)


def set_per_stock_shape(estimator: DataEstimator) -> None:
    """Give the parameter one entry per stock, where cvxportfolio would infer it from the data."""
    estimator._parameter_shape = "universe_minus_cash"


def set_current_value(estimator: Estimator, value: Any) -> None:
    estimator._current_value = value


def set_market_vector(constraint: cvx.MarketNeutral, vector: FloatArray) -> None:
    """Set the vector that the weights must be orthogonal to, of shape (listed_stock_count,)."""
    constraint._market_vector.value = vector


def is_fitted_model(model: cvx.FactorModelCovariance) -> bool:
    return bool(model._fit)


def get_fitted_loadings(model: cvx.FactorModelCovariance) -> FloatArray:
    """Return the latest fit, of shape (factors, listed_stock_count)."""
    return np.asarray(model._factor_exposures_parameter.value)


def is_time_series(data: Any) -> bool:
    """Test whether a DataEstimator looks `data` up by date."""
    is_table = isinstance(data, pd.Series | pd.DataFrame)
    return is_table and isinstance(data.index.get_level_values(0), pd.DatetimeIndex)


class IndexedDataEstimator(DataEstimator):
    """Selects the universe's columns once per universe, instead of by label on every date."""

    _constant_value: Any

    def initialize_estimator(self, universe: pd.Index, **kwargs: Any) -> None:
        self._column_indices = self._constant_value = None
        data, assets = self.data, universe if self._data_includes_cash else universe[:-1]
        if (
            isinstance(data, pd.DataFrame)
            and isinstance(data.index, pd.DatetimeIndex)
            and not (self._ignore_shape_check or self._use_last_available_time)
            and assets.isin(data.columns).all()
        ):
            self._values, self._column_indices = data.to_numpy(), data.columns.get_indexer(assets)
        super().initialize_estimator(universe=universe, **kwargs)

    def _internal_values_in_time(self, t: pd.Timestamp, **kwargs: Any) -> Any:
        if self._column_indices is not None and t in self.data.index:
            row = self._values[self.data.index.get_loc(t)]
            return self.value_checker(row[self._column_indices])
        value = self._constant_value
        if value is None:
            value = super()._internal_values_in_time(t=t, **kwargs)
            if not (isinstance(self.data, Estimator) or is_time_series(self.data)):
                self._constant_value = value
        # MaxHoldings and its three relatives divide their parameter in place.
        return value if self.parameter is None else copy(value)


class _CopyingDataEstimator(DataEstimator):
    def _internal_values_in_time(self, t: pd.Timestamp, **kwargs: Any) -> Any:
        return copy(super()._internal_values_in_time(t=t, **kwargs))


MONEY_LIMIT_TYPES = (cvx.MaxHoldings, cvx.MinHoldings, cvx.MaxTrades, cvx.MinTrades)


def isolate_money_limits(estimator: Any) -> None:
    """Make MaxHoldings and its three relatives in `estimator` divide a copy of their limit.

    They divide it by the portfolio's value in place. A forecaster's array is read-only, or is
    shared with later dates and with other terms.
    """
    for nested in iterate_estimators(estimator):
        if isinstance(nested, MONEY_LIMIT_TYPES) and type(nested.limit) is DataEstimator:
            nested.limit.__class__ = _CopyingDataEstimator


class ExternallySolvedOptimization(cvx.MultiPeriodOptimization):
    """Gives a subclass the cvxpy model, which exists after `initialize_estimator`."""

    def get_objective_expression(self) -> cp.Expression:
        """Return the objective to maximize, summed over the planning steps."""
        return self._cvxpy_objective

    def get_step_variables(self) -> Iterator[tuple[cp.Variable, cp.Variable, cp.Variable]]:
        """Yield (w_plus, z, w_plus_minus_w_bm) of each planning step."""
        variables = self._w_plus_at_lags, self._z_at_lags, self._w_plus_minus_w_bm_at_lags
        return zip(*variables, strict=True)

    def get_weight_parameters(self) -> tuple[cp.Parameter, cp.Parameter]:
        """Return the parameters of the current weights and of the benchmark's weights."""
        return self._w_current, self._w_bm

    def set_solver(self, solve: Callable[[], None]) -> None:
        """Call `solve` instead of cvxpy. It must set the variables' values or raise."""
        self._problem = SimpleNamespace(solve=solve, status=cp.OPTIMAL)

    def clear_forecast_cache(self) -> None:
        self._cache.clear()


class DeterministicSimulator(cvx.MarketSimulator):
    """Sums delisted holdings in index order. cvxportfolio's set order varies between processes."""

    def _adjust_h_new_universe(self, h: pd.Series, new_universe: pd.Index) -> pd.Series:
        adjusted = h.reindex(new_universe, fill_value=0.0)
        adjusted.iloc[-1] += h[~h.index.isin(new_universe)].sum()
        return adjusted


class TotalSimulatorCost(SimulatorEstimator):
    """The sum of `costs`. Given separately, only the last cost of each class would be charged."""

    def __init__(self, costs: Sequence[Any]) -> None:
        self.__subestimators__ = tuple(costs)

    def simulate_recursive(self, **kwargs: Any) -> float:
        return sum(cost.simulate_recursive(**kwargs) for cost in self.__subestimators__)
