"""Reads the loadings of a policy's `FactorModelCovariance`. This module imports cvxportfolio."""

from collections.abc import Iterable, Iterator
from typing import Any

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

from portexplain.analysis.performance.factors import FactorModel
from portexplain.arrays import BoolArray, FloatArray
from portexplain.data.market import MarketData
from portexplain.engine.canonical.context import EstimatorContext, is_time_invariant
from portexplain.engine.canonical.substitution import substitute_estimators
from portexplain.errors import PortexplainError
from portexplain.problem import BacktestProblem
from portexplain.problem.cvxportfolio_internals import (
    get_fitted_loadings,
    is_fitted_model,
    iterate_estimators,
    unwrap_data,
)
from portexplain.problem.object_content import list_overridden_methods, runs_custom_code


def find_risk_model(problem: BacktestProblem, term_names: Iterable[str]) -> FactorModel | None:
    """Return the first factor model within these terms. Call it in `problem.run_user_code()`."""
    for name in term_names:
        for model in iterate_estimators(problem.strategy.terms[name].build(problem.market)):
            is_factor_model = isinstance(model, cvx.FactorModelCovariance)
            if is_factor_model and not list_overridden_methods(model, cvx.FactorModelCovariance):
                return _convert_model(problem, name, model)
    return None


def _convert_model(problem: BacktestProblem, name: str, model: Any) -> FactorModel:
    market = problem.market
    if is_fitted_model(model):
        count = min(model.num_factors, len(market.stocks))
        fits = _iter_loadings(problem, name, model, _select_fit_periods(market))
        names = [f"PC{index + 1}" for index in range(count)]
        return FactorModel(name, "fitted", names, _align_components(fits, count))
    table = unwrap_data(model.F)[0]
    is_due = market.starts_universe | (not is_time_invariant(model.F))
    loadings = list(_iter_loadings(problem, name, model, is_due))
    labels = [f"Factor {index + 1}" for index in range(len(loadings[0]))]
    if isinstance(table, pd.DataFrame) and not isinstance(table.index, pd.DatetimeIndex):
        rows = table.loc[market.dates[0]] if isinstance(table.index, pd.MultiIndex) else table
        labels = list(map(str, rows.index))
    return FactorModel(name, "exposures", labels, loadings)


def _select_fit_periods(market: MarketData) -> BoolArray:
    """Mark each month's first trade and each entry of a stock, since daily fits barely differ."""
    months, listed = market.dates[:-1].to_numpy().astype("datetime64[M]"), market.listed
    return np.append(True, (months[1:] != months[:-1]) | (listed[1:] & ~listed[:-1]).any(axis=1))


def _iter_loadings(
    problem: BacktestProblem, name: str, model: Any, is_due: BoolArray
) -> Iterator[FloatArray]:
    """Yield (factors, stocks) for every period, updated in the first and wherever `is_due`."""
    market, context = problem.market, EstimatorContext(problem)
    is_fitted, is_custom = is_fitted_model(model), runs_custom_code(model)
    estimator = model if is_fitted else model.F
    if not is_custom:
        estimator = substitute_estimators(estimator)
    listed = np.empty(0, dtype=bool)
    for period in range(len(market.listed)):
        # The user's forecaster may keep state, so it sees every date.
        if is_due[period] or is_custom or period == 0:
            if is_custom:
                weights = np.zeros(len(market.stocks))
                arguments = context.get_portfolio_arguments(period, weights, value=1.0)
            else:
                arguments = context.get_policy_arguments(period)
            try:
                if not np.array_equal(listed, market.listed[period]):
                    listed = market.listed[period]
                    context.initialize_estimator(estimator, period)
                value = estimator.values_in_time_recursive(**arguments)
            except PortexplainError:
                raise
            except Exception as error:
                label = problem.strategy.get_location(name)
                raise context.describe_failure(label, period, error) from error
            value = np.atleast_2d(get_fitted_loadings(estimator) if is_fitted else value)
            loadings = np.zeros((len(value), len(market.stocks)))
            loadings[:, listed] = value
        yield loadings


def _align_components(fits: Iterable[FloatArray], count: int) -> Iterator[FloatArray]:
    """Give statistical factors, which any rotation leaves equivalent, one meaning over time.

    The first fit is ordered by variance, with signs that make each sum of loadings positive. Each
    later fit is rotated as close as possible to the one before. A factor is then scaled to a root
    mean square loading of 1, so that exposures read like betas.
    """
    previous_fit, rotated = None, np.empty(0)
    for fit in fits:
        if fit is not previous_fit:
            padded = np.pad(fit[:count], ((0, max(count - len(fit), 0)), (0, 0)))
            if previous_fit is None:
                rotated = padded[np.argsort(-np.linalg.norm(padded, axis=1), kind="stable")]
                rotated *= np.where(rotated.sum(axis=1, keepdims=True) < 0, -1.0, 1.0)
            else:
                rotated = orthogonal_procrustes(padded.T, rotated.T)[0].T @ padded
            stock_count = max(int(fit.any(axis=0).sum()), 1)
            scales = np.linalg.norm(rotated, axis=1, keepdims=True) / np.sqrt(stock_count)
            previous_fit, loadings = fit, rotated / np.where(scales > 0, scales, 1.0)
        yield loadings
