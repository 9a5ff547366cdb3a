"""Selects a problem's factor model: the file of `attribution.factors`, or else its risk model."""

from dataclasses import replace
from itertools import repeat

import numpy as np
import pandas as pd

from portexplain.analysis.performance.factors import FactorModel, compute_pseudoinverse
from portexplain.analysis.performance.profits import compute_row_growth
from portexplain.analysis.policy_source import find_spec
from portexplain.arrays import FloatArray
from portexplain.config.data_models import FileRef
from portexplain.config.terms import Term
from portexplain.data.arguments import ArgumentTable
from portexplain.data.labels import match_labels, normalize_label
from portexplain.data.market import MarketData
from portexplain.data.raw import ReturnsDated
from portexplain.io.arguments import read_argument_table
from portexplain.problem import BacktestProblem

# Files of factor returns often include the risk-free rate, which is no factor.
RISK_FREE_LABELS = ("rf", "cash")
MIN_ROWS_PER_COEFFICIENT = 2
# A larger median absolute return is in percent.
MAX_MEDIAN_RETURN = 0.2
# Factor returns are misdated if a shift by one row raises their adjusted R-squared by this much.
MAX_SHIFT_GAIN = 0.5
MIN_SHIFT_TEST_ROWS = 20


def find_factor_model(problem: BacktestProblem) -> FactorModel | None:
    """Call this, and read the model's loadings, within `problem.run_user_code()`."""
    spec = find_spec(problem)
    if spec is not None and spec.attribution.factors is not None:
        return read_factor_file(spec.attribution.factors, problem.market, spec.data.returns_dated)
    names = list(problem.strategy.terms)
    if spec is not None and spec.policy.has_terms:
        names = [name for name in names if _may_hold_factor_model(spec.terms[name])]
    if not names:
        return None
    from portexplain.analysis.performance.risk_model import find_risk_model

    return find_risk_model(problem, names)


def _may_hold_factor_model(term: Term) -> bool:
    parts = (part for part in term.iter_parts() if isinstance(part, Term))
    return any(part.type == "FactorModelCovariance" or part.code for part in parts)


def read_factor_file(ref: FileRef, market: MarketData, returns_dated: ReturnsDated) -> FactorModel:
    """Read exposures by stock or, from a dated table without the stocks, factor returns."""
    table = read_argument_table(ref, "exposures", market.stocks)
    frame, source, notes = table.frame, ref.path.name, tuple(table.notes)
    is_wide = isinstance(frame.index, pd.DatetimeIndex)
    if is_wide and 2 * len(match_labels(market.stocks, frame.columns)) <= len(market.stocks):
        frame = frame[[name for name in frame if normalize_label(name) not in RISK_FREE_LABELS]]
        row_returns = _align_factor_returns(replace(table, frame=frame), market, returns_dated)
        loadings = repeat(_estimate_betas(table, market, row_returns))
        return FactorModel(source, "returns", list(frame), loadings, row_returns, notes)
    exposures = replace(market, argument_tables={ref: table}).get_argument(ref, "exposures")
    assert isinstance(exposures, pd.DataFrame)
    names = list(map(str, exposures))
    by_date = exposures.to_numpy(float).reshape(-1, len(market.stocks), len(names)).mT
    return FactorModel(
        source, "exposures", names, by_date if len(by_date) > 1 else repeat(by_date[0]), notes=notes
    )


def _align_factor_returns(
    table: ArgumentTable, market: MarketData, returns_dated: ReturnsDated
) -> FloatArray:
    """Return shape (rows, factors). A finer table is compounded into the rows of the data."""
    frame, dates, make_error = table.frame, market.row_dates, table.source.make_error
    if frame.columns.empty:
        raise make_error("it has no factor. Add a column of returns for each.")
    is_end_dated = returns_dated == "end"
    required = dates[1:] if is_end_dated else dates[:-1]
    rows = dates.searchsorted(frame.index, side="left" if is_end_dated else "right") - 1
    in_window = (rows >= 0) & (rows < len(required))
    frame = frame[in_window]
    is_missing = frame.reindex(frame.index.union(required)).isna()
    for row, column in np.argwhere(is_missing):
        raise make_error(
            f"factor {frame.columns[column]} has no return on {is_missing.index[row]:%Y-%m-%d}. "
            "Factor returns need a row for each date of the market data within the window."
        )
    if np.median(frame.abs()) > MAX_MEDIAN_RETURN or (frame <= -1).any(axis=None):
        raise make_error(
            "its values are too large for factor returns as fractions. If they are percentages, "
            f"add {table.source.format_option('unit', 'percent')}."
        )
    return (1 + frame).groupby(rows[in_window]).prod().to_numpy() - 1


def _estimate_betas(table: ArgumentTable, market: MarketData, factors: FloatArray) -> FloatArray:
    """Regress each stock's excess returns on `factors` and a constant, where it is listed.

    Returns shape (factors, stocks), with zeros for a stock that is listed on too few rows.
    """
    regressors = np.column_stack([factors, np.ones(len(factors))])
    min_rows = MIN_ROWS_PER_COEFFICIENT * regressors.shape[1]
    if len(regressors) < min_rows:
        raise table.source.make_error(
            f"estimating exposures to its factors needs {min_rows} rows of returns, but the window "
            f"has {len(regressors)}. Use a longer window, fewer factors or a file of exposures."
        )
    returns = compute_row_growth(market)[1]
    excess = returns[:, :-1] - returns[:, -1:]
    listed = np.repeat(market.listed, np.diff(market.row_starts), axis=0)
    _validate_dating(table, regressors, (excess * listed).mean(axis=1))
    betas = np.zeros((regressors.shape[1], len(market.stocks)))
    masks, mask_indices = np.unique(listed.T, axis=0, return_inverse=True)
    for index, mask in enumerate(masks):
        if mask.sum() >= min_rows:
            stocks = mask_indices == index
            betas[:, stocks] = compute_pseudoinverse(regressors[mask]) @ excess[mask][:, stocks]
    return betas[:-1]


def _validate_dating(table: ArgumentTable, regressors: FloatArray, average: FloatArray) -> None:
    """Raise InputError if the factors explain the stocks' `average` return on an adjacent row."""
    row_count, coefficient_count = regressors.shape
    if row_count - coefficient_count < MIN_SHIFT_TEST_ROWS or not average.std():
        return
    pseudoinverse = compute_pseudoinverse(regressors)

    def compute_unexplained_fraction(shift: int) -> float:
        shifted = np.roll(average, shift)
        residuals = shifted - regressors @ (pseudoinverse @ shifted)
        return float(residuals.var(ddof=coefficient_count) / average.var(ddof=1))

    for shift, direction in ((1, "earlier"), (-1, "later")):
        if compute_unexplained_fraction(0) - compute_unexplained_fraction(shift) > MAX_SHIFT_GAIN:
            raise table.source.make_error(
                f"these factor returns match the stocks' returns of one row {direction}. Move them "
                f"one row {direction}: they are dated as `data.returns_dated` says, by default at "
                "the end of their period."
            )
