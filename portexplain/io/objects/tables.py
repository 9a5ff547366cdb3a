"""Converts the data of a term's argument to the table that a policy file would name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from portexplain.config.catalog_types import NUMBER_OR_TABLE_KINDS, ArgumentKind
from portexplain.io.objects.market import ServerTables, mark_table
from portexplain.problem.cvxportfolio_internals import is_time_series

_VECTOR_KINDS = (ArgumentKind.STOCKS, ArgumentKind.WEIGHTS, ArgumentKind.SCHEDULE)
_EXPOSURE_KINDS = (ArgumentKind.EXPOSURES, ArgumentKind.LOADINGS)


class InexpressibleError(Exception):
    """No `{type: ...}` mapping describes the object exactly."""


def convert_table(
    data: Any, kind: ArgumentKind, server: ServerTables, factors: Sequence[str]
) -> pd.DataFrame:
    """Return an array, Series or DataFrame with text labels, and indexed by date if it has one.

    Args:
        factors: The factors of the term's exposures. cvxportfolio matches them by position.

    Raises:
        InexpressibleError: `data` does not have the shape that `kind` needs.
    """
    if isinstance(data, np.ndarray):
        data = _label_array(data, kind, server)
    if not isinstance(data, pd.Series | pd.DataFrame) or data.empty:
        raise InexpressibleError
    is_dated = is_time_series(data)
    if data.index.nlevels > 1 + is_dated or not data.index.is_unique:
        raise InexpressibleError
    if is_dated and data.index.nlevels == 2 and isinstance(data, pd.Series):
        data = data.unstack(sort=False)
    rank = data.ndim + data.index.nlevels - 1 - is_dated  # of the value on one date
    frame = data.to_frame("value") if isinstance(data, pd.Series) else data
    if is_dated:
        frame = server.index_by_date(frame)
    frame = frame.rename(columns=str).rename_axis(columns=None).astype(float)
    if rank == 2 or not is_dated:
        frame = frame.rename(index=str, level=frame.index.nlevels - 1)
    if frame.empty or np.isinf(frame.to_numpy()).any():
        raise InexpressibleError
    if rank == 0 and kind in NUMBER_OR_TABLE_KINDS:
        return mark_table(frame)
    if rank == 1:  # as (dates, labels), where an undated vector is one row
        vectors = _convert_vectors(frame if is_dated else frame.T, kind, server, factors)
        return mark_table(vectors if is_dated else vectors.T)
    if rank == 2:
        return mark_table(_convert_matrices(frame, kind, server, factors))
    raise InexpressibleError


def list_factors(table: pd.DataFrame, kind: ArgumentKind) -> list[str]:
    """Return the factors of a result of `convert_table`, or [] if it has none."""
    is_matrix = not isinstance(table.index, pd.DatetimeIndex)
    return list(table) if is_matrix and kind in _EXPOSURE_KINDS else []


def _label_array(array: np.ndarray, kind: ArgumentKind, server: ServerTables) -> Any:
    """Label the axes that run over the whole universe."""
    has_cash = kind in (ArgumentKind.WEIGHTS, ArgumentKind.SCHEDULE)
    assets = server.assets if has_cash else server.assets[:-1]
    axes: list[pd.Index] = [pd.RangeIndex(size) for size in array.shape]
    by_asset = {
        ArgumentKind.LOADINGS: [1],
        ArgumentKind.COVARIANCE: [0, 1],
        ArgumentKind.FACTORS: [],
        ArgumentKind.FACTOR_COVARIANCE: [],
    }.get(kind, [0])
    if array.ndim not in (1, 2):
        raise InexpressibleError
    for axis in by_asset:
        if axis >= array.ndim or array.shape[axis] != len(assets):
            raise InexpressibleError
        axes[axis] = assets
    return pd.Series(array, *axes) if array.ndim == 1 else pd.DataFrame(array, *axes)


def _convert_vectors(
    vectors: pd.DataFrame, kind: ArgumentKind, server: ServerTables, factors: Sequence[str]
) -> pd.DataFrame:
    if kind is ArgumentKind.FACTORS and len(factors) == vectors.shape[1]:
        return vectors.set_axis(list(factors), axis=1)
    if kind not in (*_VECTOR_KINDS, ArgumentKind.EXPOSURES):
        raise InexpressibleError
    return vectors[_select_stocks(vectors.columns, server)]


def _convert_matrices(
    frame: pd.DataFrame, kind: ArgumentKind, server: ServerTables, factors: Sequence[str]
) -> pd.DataFrame:
    """Return rows by stock, and for exposures and loadings a column per factor."""
    rows = frame.index.get_level_values(-1)
    if kind is ArgumentKind.COVARIANCE:
        stocks = _select_stocks(frame.columns, server)
        return frame.loc[rows.isin(stocks), stocks]
    if kind is ArgumentKind.EXPOSURES:
        return _name_factors(frame[rows.isin(_select_stocks(rows.unique(), server))])
    # The rows are factors, which must have one order on every date.
    labels = rows.unique()
    if len(rows) % len(labels) or (rows != np.tile(labels, len(rows) // len(labels))).any():
        raise InexpressibleError
    if kind is ArgumentKind.FACTOR_COVARIANCE and len(labels) == frame.shape[1] == len(factors):
        names = dict(zip(labels, factors, strict=True))
        return frame.set_axis(list(factors), axis=1).rename(names, level=frame.index.nlevels - 1)
    if kind is not ArgumentKind.LOADINGS:
        raise InexpressibleError
    frame = frame[_select_stocks(frame.columns, server)]
    if frame.index.nlevels == 1:
        return _name_factors(frame.T)
    values = frame.to_numpy().reshape(-1, len(labels), frame.shape[1]).transpose(0, 2, 1)
    dates = frame.index.get_level_values(0)[:: len(labels)]
    if len(dates.unique()) < len(dates):
        raise InexpressibleError
    index = pd.MultiIndex.from_product([dates, frame.columns])
    return _name_factors(pd.DataFrame(values.reshape(-1, len(labels)), index, labels))


def _name_factors(exposures: pd.DataFrame) -> pd.DataFrame:
    """Prefix factors that are only numbered, since a number is no heading."""
    if not exposures.columns.is_unique:
        raise InexpressibleError
    named = exposures.rename(columns=lambda name: f"factor_{name}" if name.isdecimal() else name)
    return named.rename_axis([None] * named.index.nlevels).rename_axis(columns=None)


def _select_stocks(labels: pd.Index, server: ServerTables) -> list[str]:
    """Return the simulator's stocks among `labels`. The weight of cash is always the remainder."""
    stocks = [stock for stock in map(str, server.assets[:-1]) if stock in labels]
    if not stocks or not labels.is_unique:
        raise InexpressibleError
    return stocks
