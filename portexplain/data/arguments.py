"""Tables given as term arguments: alignment with stocks, factors and dates; look-ahead check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray
from portexplain.data.argument_shape import ArgumentShape
from portexplain.data.history import ReturnHistory
from portexplain.data.labels import match_labels
from portexplain.data.validation import DataSource
from portexplain.errors import InputError
from portexplain.formatting import format_list, format_suggestion

type Argument = float | pd.Series | pd.DataFrame | FloatArray

# Weights with a larger absolute sum are probably in percent.
MAX_LEVERAGE = 20
# Real signals stay far below 0.3.
MAX_SIGNAL_CORRELATION = 0.95
MIN_DEGREES_OF_FREEDOM = 12
# A forecast expires this many of its usual intervals after its last row.
MAX_FORECAST_AGE = 3
# The rounding error that the weights of a fully invested portfolio may have in their sum.
WEIGHT_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class ArgumentTable:
    """The numbers of a term's argument, before alignment."""

    frame: pd.DataFrame  # indexed by label, by date, or by (date, label) with a column per field
    shape: ArgumentShape
    source: DataSource
    notes: Sequence[str] = ()
    field: str = ""  # the name of the values in a (dates, labels) table
    has_explicit_column: bool = False
    has_explicit_unit: bool = False
    can_expire: bool = False  # a return forecast, which must reach the end of the window
    is_extended: bool = False  # the user allows its last row to stay in force
    is_schedule: bool = False  # keeps its own dates, instead of being filled forward


def align_argument(
    table: ArgumentTable,
    shape: ArgumentShape,
    listed: pd.DataFrame,
    cash_key: str,
    factors: Sequence[str] | None = None,
) -> Argument:
    """Return `table` in the form that cvxportfolio takes for an argument of this `shape`.

    Args:
        listed: Boolean, (dates, stocks). A stock needs a value only while it is listed.
        cash_key: The label of cash among weights.
        factors: The order of the factors; by default the table's own.
    """
    if table.is_schedule and isinstance(table.frame.index, pd.DatetimeIndex):
        dates = table.frame.dropna(how="all").index
        listed = listed.reindex(dates, method="ffill", fill_value=False)
    aligner = _ArgumentAligner(table, listed)
    match shape:
        case "number":
            return aligner.align_scalar()
        case "stocks" | "factors" if aligner.is_scalar_series():
            return aligner.align_scalar()
        case "stocks":
            return aligner.align_by_stock()
        case "factors":
            return aligner.align_by_factor(factors)
        case "weights":
            return aligner.align_weights(cash_key)
        case "frame" | "series" | "array":
            return convert_unaligned(table.frame, shape)
    return aligner.align_matrices(shape, factors)


def convert_unaligned(frame: pd.DataFrame, shape: ArgumentShape) -> Argument:
    """Return a copy of `frame` as a DataFrame, a Series or an array."""
    table = frame if shape == "frame" or frame.shape[1] > 1 else frame.iloc[:, 0]
    return table.to_numpy(copy=True) if shape == "array" else table.copy()


@dataclass(frozen=True, eq=False)
class _ArgumentAligner:
    table: ArgumentTable
    listed: pd.DataFrame

    @property
    def stocks(self) -> list[str]:
        return list(self.listed)

    @property
    def is_dated(self) -> bool:
        return isinstance(self.table.frame.index, pd.DatetimeIndex | pd.MultiIndex)

    def is_scalar_series(self) -> bool:
        """A single column such as `limit` applies to all stocks; in capitals it may be a ticker."""
        frame = self.table.frame
        if not isinstance(frame.index, pd.DatetimeIndex) or frame.shape[1] > 1 or self.table.field:
            return False
        name = frame.columns[0]
        is_intentional = name != name.upper() or self.table.has_explicit_column
        return is_intentional and not match_labels(self.stocks, [name])

    def align_scalar(self) -> Argument:
        vectors = self._get_vectors()
        if vectors.shape[1] != 1:
            raise self._make_column_error(list(vectors), "one number a date")
        numbers = self._fill_unlisted(self._align_dates(vectors.ffill())).iloc[:, 0]
        return numbers if self.is_dated else float(numbers.iloc[0])

    def align_by_stock(self) -> Argument:
        vectors = self._align_dates(self._align_columns(self._get_vectors(), self.stocks).ffill())
        return self._drop_static_date_axis(self._fill_unlisted(vectors, self._get_required_mask()))

    def align_by_factor(self, factors: Sequence[str] | None) -> Argument:
        vectors = self._get_vectors()
        vectors = self._align_dates(self._align_columns(vectors, factors or list(vectors)).ffill())
        return self._drop_static_date_axis(self._fill_unlisted(vectors))

    def align_weights(self, cash_key: str) -> Argument:
        """Each row is a whole portfolio, so an omitted stock has weight 0."""
        given = self._get_vectors()
        known = match_labels([*self.stocks, cash_key], given).values()
        if unknown := [name for name in given if name not in known and given[name].any()]:
            hint = format_suggestion(unknown[0], self.stocks)
            raise self._make_error(
                f"it gives weight to {format_list(unknown)}, outside the universe.{hint}"
            )
        weights = self._align_columns(given, self.stocks).dropna(how="all").fillna(0)
        total = weights.abs().sum(axis=1).max()
        if total > MAX_LEVERAGE and not self.table.has_explicit_unit:
            example = self.table.source.format_option("unit", "percent")
            raise self._make_error(
                f"its weights add up to {total:g}. Say what is meant: {example}."
            )
        self._check_no_missing_weights(given.loc[weights.index])
        weights = self._align_dates(weights)
        return self._drop_static_date_axis(weights.assign(**{cash_key: 1 - weights.sum(axis=1)}))

    def _check_no_missing_weights(self, given: pd.DataFrame) -> None:
        """A blank cell is 0 only if its stock is unlisted or the rest of its row sums to 1."""
        labels = match_labels(self.stocks, given)
        is_partial = (given.sum(axis=1) - 1).abs() > WEIGHT_SUM_TOLERANCE
        is_missing = given[list(labels.values())].isna().to_numpy() & is_partial.to_numpy()[:, None]
        missing = pd.DataFrame(is_missing, given.index, list(labels))
        missing = self._align_dates(missing.reindex(columns=self.stocks, fill_value=False))
        for row, column in np.argwhere(missing.to_numpy(bool) & self._get_required_mask()):
            date_suffix = ""
            if self.is_dated:
                date_suffix = f" on {given.index.asof(missing.index[row]):%Y-%m-%d}"
            raise self._make_missing_error(self.stocks[column], date_suffix)

    def align_matrices(self, shape: ArgumentShape, factors: Sequence[str] | None) -> pd.DataFrame:
        frame = self.table.frame
        if not self.is_dated:
            return self._align_matrix(frame, shape, factors, self.listed.any())
        if not isinstance(frame.index, pd.MultiIndex):
            frame = frame.stack(future_stack=True).to_frame(self.table.field or "value")
        frame = frame.groupby(level=1).ffill()
        dates = frame.index.unique(0)
        effective_dates = self._align_dates(pd.DataFrame({"date": dates}, index=dates))["date"]
        aligned = {
            date: self._align_matrix(
                frame.loc[date], shape, factors, required, f" on {date:%Y-%m-%d}"
            )
            for date, required in self.listed.groupby(effective_dates).any().iterrows()
        }
        return pd.concat({date: aligned[source] for date, source in effective_dates.items()})

    def _align_matrix(
        self,
        matrix: pd.DataFrame,
        shape: ArgumentShape,
        factors: Sequence[str] | None,
        required: pd.Series,
        date_suffix: str = "",
    ) -> pd.DataFrame:
        stocks = self.stocks
        if shape == "factor_covariance":
            rows = columns = list(factors or matrix.columns)
        elif shape == "covariance":
            rows = columns = stocks
        else:
            if len(match_labels(stocks, matrix.columns)) > len(match_labels(stocks, matrix.index)):
                matrix = matrix.T
            rows, columns = stocks, list(factors or matrix.columns)
        aligned = self._align_columns(self._align_columns(matrix, columns).T, rows).T
        missing = aligned.isna().to_numpy()
        if rows is stocks:
            missing = missing & required.to_numpy()[:, None]
        if columns is stocks:
            missing = missing & required.to_numpy()
        for row, column in np.argwhere(missing):
            if rows is not columns and len(columns) > 1 and missing[row].all():
                raise self._make_error(
                    f"{rows[row]} has no category or exposures{date_suffix}. Add them."
                )
            raise self._make_missing_error(rows[row], f" under {columns[column]}{date_suffix}")
        aligned = aligned.fillna(0)
        if rows is columns:
            self._check_covariance(aligned.to_numpy(), date_suffix)
        return aligned.T if shape == "loadings" else aligned

    def _check_covariance(self, matrix: np.ndarray, date_suffix: str) -> None:
        tolerance = 1e-4 * np.abs(matrix).max()  # allows for rounding in a file
        if np.abs(matrix - matrix.T).max() > tolerance:
            raise self._make_error(f"the covariance{date_suffix} is not symmetric.")
        if np.linalg.eigvalsh(matrix)[0] < -tolerance * len(matrix):
            raise self._make_error(
                f"the covariance{date_suffix} gives some portfolio a negative variance."
            )

    def _get_vectors(self) -> pd.DataFrame:
        """Return shape (dates, labels); an undated table becomes a single row."""
        frame = self.table.frame
        if isinstance(frame.index, pd.DatetimeIndex):
            return frame
        if not self.is_dated:
            if len(frame) == 1 and (frame.shape[1] > 1 or frame.index[0] == "value"):
                return frame
            if frame.shape[1] == 1:
                return frame.T
        raise self._make_column_error(list(frame), "one column of values")

    def _align_dates(self, vectors: pd.DataFrame) -> pd.DataFrame:
        if not self.is_dated:
            return vectors
        first = self.listed.index[0]
        if not len(vectors) or vectors.index[0] > first:
            raise self._make_error(
                f"it has no row on or before the first trade, on {first:%Y-%m-%d}. "
                "A value holds from its own date onward, so add an earlier row or start later."
            )
        return vectors.reindex(self.listed.index, method="ffill")

    def _get_required_mask(self) -> np.ndarray:
        listed = self.listed.to_numpy()
        return listed if self.is_dated else listed.any(axis=0, keepdims=True)

    def _align_columns(self, frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        found = match_labels(columns, frame.columns)
        if not found:
            raise self._make_error(
                f"it has {format_list(list(frame))} but none of {format_list(columns)}."
            )
        return frame[list(found.values())].set_axis(list(found), axis=1).reindex(columns=columns)

    def _fill_unlisted(
        self, vectors: pd.DataFrame, required: np.ndarray | bool = True
    ) -> pd.DataFrame:
        for row, column in np.argwhere(vectors.isna().to_numpy() & required):
            date_suffix = f" on or before {vectors.index[row]:%Y-%m-%d}" if self.is_dated else ""
            raise self._make_missing_error(vectors.columns[column], date_suffix)
        return vectors.fillna(0)

    def _drop_static_date_axis(self, vectors: pd.DataFrame) -> pd.DataFrame | pd.Series:
        return vectors if self.is_dated else vectors.iloc[0].rename(None)

    def _make_missing_error(self, label: str, context: str) -> InputError:
        return self._make_error(
            f"there is no value for {label}{context}. Add one, even if it is 0."
        )

    def _make_column_error(self, columns: list[str], expected: str) -> InputError:
        example = self.table.source.format_option("column", columns[0])
        return self._make_error(
            f"expected {expected} but found {format_list(columns)}. Name one: {example}."
        )

    def _make_error(self, message: str) -> InputError:
        return self.table.source.make_error(message)


def check_expiry(
    table: ArgumentTable,
    stocks: Sequence[str],
    row_dates: pd.DatetimeIndex,
    last_trade: pd.Timestamp,
) -> list[str]:
    """Raise InputError if a dated forecast ends long before `last_trade`, or else return notes.

    Its age is counted both in days and in `row_dates`, so that a weekend does not expire it.
    """
    frame = table.frame
    if not table.can_expire or not isinstance(frame.index, pd.DatetimeIndex):
        return []
    labels = list(match_labels(stocks, frame.columns).values()) or list(frame)
    dates = frame.index[frame[labels].notna().any(axis=1)]
    if len(dates) < 2:
        return []
    last_date, interval = dates[-1], (dates[1:] - dates[:-1]).median()
    later_row_count = ((row_dates > last_date) & (row_dates <= last_trade)).sum()
    if min((last_trade - last_date) / interval, later_row_count) <= MAX_FORECAST_AGE:
        return []
    if table.is_extended:
        return [f"{table.source.file_name}: the forecast of {last_date:%Y-%m-%d} is extended."]
    raise table.source.make_error(
        f"this forecast ends on {last_date:%Y-%m-%d}, more than {MAX_FORECAST_AGE} of its usual "
        f"intervals before the last trade, on {last_trade:%Y-%m-%d}. Add rows, set an earlier "
        "`backtest.end`, or keep the last row in force with "
        f"{table.source.format_option('extend', 'true')}."
    )


def check_look_ahead(
    table: ArgumentTable,
    stocks: Sequence[str],
    histories: Sequence[ReturnHistory],
    window_dates: pd.DatetimeIndex,
) -> None:
    """Raise InputError if a dated signal nearly equals the return that it should forecast.

    The signal is correlated with the next return of each of `histories`, both within
    `window_dates` and over all dates.
    """
    if not isinstance(table.frame.index, pd.DatetimeIndex):
        return
    matches = match_labels(stocks, table.frame.columns)
    stock_indices = [index for index, stock in enumerate(stocks) if stock in matches]
    signal = table.frame[list(matches.values())]
    for history in histories if matches else ():
        for values, returns in _iterate_signal_return_pairs(signal, history, window_dates):
            correlation = _compute_pooled_correlation(values, returns[:, stock_indices])
            if abs(correlation) > MAX_SIGNAL_CORRELATION:
                raise table.source.make_error(
                    "this signal nearly equals the coming period's return (correlation "
                    f"{correlation:.3f}), which is look-ahead. A value dated t is used for the "
                    "trade at t, so it may depend only on prices up to t. Date each value on the "
                    "day that it became known, which usually means shifting it one period later."
                )


def _iterate_signal_return_pairs(
    signal: pd.DataFrame, history: ReturnHistory, window_dates: pd.DatetimeIndex
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Pair each signal value only with the period in which it is first used."""
    signal_rows = signal.index.searchsorted(history.dates, side="right") - 1
    is_new = np.diff(signal_rows, prepend=-1) > 0
    in_window = (history.dates >= window_dates[0]) & (history.dates < window_dates[-1])
    for rows in (is_new & in_window, is_new):
        yield signal.to_numpy()[signal_rows[rows]], history.returns[rows]


def _compute_pooled_correlation(signal: FloatArray, returns: FloatArray) -> float:
    """Return Pearson's correlation around each stock's own mean, so that a constant scores 0."""
    paired = ~np.isnan(signal) & ~np.isnan(returns)
    counts = paired.sum(axis=0)
    if np.maximum(counts - 1, 0).sum() < MIN_DEGREES_OF_FREEDOM:
        return 0.0
    normalized = []
    for values in (np.where(paired, signal, 0), np.where(paired, returns, 0)):
        deviations = (values - values.sum(axis=0) / np.maximum(counts, 1)) * paired
        norm = np.linalg.norm(deviations)
        if norm <= 1e-9 * np.linalg.norm(values):
            return 0.0
        normalized.append(deviations / norm)
    return float(np.vdot(*normalized))
