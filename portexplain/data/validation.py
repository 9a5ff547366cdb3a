"""Checks of market data. Each error names the source, the stock and the date."""

import datetime
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from portexplain.arrays import BoolArray
from portexplain.errors import InputError
from portexplain.formatting import format_count, format_list

# Mixing pence and pounds gives a price ratio of 100, times that day's move.
MAX_PRICE_RATIO = 50
MIN_SPLIT_RATIO = 1.2
SPLIT_RATIO_TOLERANCE = 0.06
# These keep the message on split-like moves within one screen.
MAX_DESCRIBED_MOVES, MAX_SUGGESTED_MOVES = 12, 40

# What replaces a reader option for a table that a cvxportfolio object holds.
_OBJECT_REMEDIES = {
    "extend": "cvxportfolio.estimator.DataEstimator(table, use_last_available_time=True)",
    "timezone": 'table.tz_convert("{}") on each table of the market data',
}

# The stock, the date in ISO format, and the (row, column) index.
type Cell = tuple[str, str, tuple[int, int]]


@dataclass(frozen=True)
class DataSource:
    """The origin of a table, for error messages."""

    label: str  # a path, or the name of a parameter
    file_name: str | None = None  # as the policy spells it
    options: tuple[tuple[str, str], ...] = ()  # the reader options that the policy gives
    is_in_memory: bool = False  # the policy is a dict, and the table a DataFrame or Series
    is_from_object: bool = False  # a cvxportfolio object holds the table, so it takes no options

    def make_error(self, message: str) -> InputError:
        return InputError(f"{self.label}: {message}")

    def format_option(self, key: str, value: str) -> str:
        """Return a reader option as a policy file spells it."""
        if self.is_from_object and key in _OBJECT_REMEDIES:
            return _OBJECT_REMEDIES[key].format(value)
        if self.is_in_memory:
            given = {**dict(self.options), key: value.strip('"')}
            items = (f'"{name}": {_format_python_scalar(text)}' for name, text in given.items())
            return "{" + ", ".join(['"file": table', *items]) + "}"
        if self.file_name is None:
            return f"`{key}: {value}`"
        options = {"file": self.file_name, **dict(self.options), key: value}
        pairs = (f"{name}: {_quote_scalar(text)}" for name, text in options.items())
        return "{" + ", ".join(pairs) + "}"


def _format_python_scalar(text: str) -> str:
    return "True" if text == "true" else json.dumps(text, ensure_ascii=False)


def _quote_scalar(text: str) -> str:
    """Quote `text` if YAML would not read it as one string inside braces."""
    is_plain = not re.search(r"[,\[\]{}]|: |:$| #|^[%@`*&!|>'#?]|^(null|~|)$", text)
    return text if is_plain or text.startswith('"') else json.dumps(text, ensure_ascii=False)


@dataclass(frozen=True)
class DataValidator:
    """Checks (dates, stocks) frames from one source, and raises InputError at the first fault."""

    source: DataSource
    accepted_jumps: Mapping[str, Sequence[datetime.date]] = field(default_factory=dict)

    def check_no_empty_columns(self, frame: pd.DataFrame, quantity: str) -> None:
        empty = list(frame.columns[np.isnan(frame.to_numpy()).all(axis=0)])
        if empty:
            raise self.source.make_error(
                f"there is no {quantity} for {format_list(empty)} from {format_date_range(frame)}. "
                "Fill it in, remove it, or leave it out of `data.universe`."
            )

    def check_cells(
        self, frame: pd.DataFrame, invalid: BoolArray, quantity: str, advice: str
    ) -> None:
        for stock, date, index in _iterate_cells(frame, invalid):
            raise self.source.make_error(
                f"the {quantity} of {stock} on {date} is {frame.iat[index]:.10g}. {advice}"
            )

    def check_jumps(self, price_ratios: pd.DataFrame) -> None:
        """Reject a ratio p[t] / p[t - 1] beyond MAX_PRICE_RATIO in either direction."""
        ratios = price_ratios.to_numpy()
        is_jump = (ratios > MAX_PRICE_RATIO) | (ratios < 1 / MAX_PRICE_RATIO)
        for stock, date, index in self._iterate_unaccepted(price_ratios, is_jump):
            raise self.source.make_error(
                f"{stock} is multiplied by {ratios[index]:.3g} on {date}, as when pence and pounds "
                f"are mixed. Use one unit throughout. {_format_accept_hint(stock, date)}"
            )

    def check_splits_adjusted(self, price_ratios: pd.DataFrame, splits: pd.DataFrame) -> None:
        """Reject a split that explains more than half of its day's log return."""
        split_ratios = splits.reindex_like(price_ratios).to_numpy()
        log_splits = np.log(np.where(split_ratios > 0, split_ratios, 1))
        log_returns = np.log(price_ratios.to_numpy())
        is_unadjusted = (np.abs(log_splits) > np.log(MIN_SPLIT_RATIO)) & (
            np.abs(log_returns + log_splits) < np.abs(log_returns) / 2
        )
        for stock, date, index in self._iterate_unaccepted(price_ratios, is_unadjusted):
            raise self.source.make_error(
                f"{stock} splits {split_ratios[index]:g} for 1 on {date} and its price is "
                f"multiplied by {price_ratios.iat[index]:.3g}, so the prices are not adjusted for "
                f"the split. Use adjusted prices. {_format_accept_hint(stock, date)}"
            )

    def check_split_like_moves(self, price_ratios: pd.DataFrame) -> None:
        """Reject every move within SPLIT_RATIO_TOLERANCE of a whole ratio of 2 or more."""
        ratios = price_ratios.to_numpy()
        min_size = 2 * (1 - SPLIT_RATIO_TOLERANCE)
        is_large = (ratios >= min_size) | (ratios <= 1 / min_size)
        moves = [
            (stock, date, float(ratios[index]))
            for stock, date, index in self._iterate_unaccepted(price_ratios, is_large)
            if _is_split_ratio(float(ratios[index]))
        ]
        if moves:
            raise self.source.make_error(self._describe_split_like_moves(moves))

    def _describe_split_like_moves(self, moves: list[tuple[str, str, float]]) -> str:
        described = [f"{stock} on {date} (x{ratio:.3g})" for stock, date, ratio in moves]
        accepted = {stock: list(map(str, dates)) for stock, dates in self.accepted_jumps.items()}
        for stock, date, _ in moves:
            accepted.setdefault(stock, []).append(date)
        is_short = sum(map(len, accepted.values())) <= MAX_SUGGESTED_MOVES
        if self.source.file_name is None:
            adjusted = "pass adjusted=True"
            accept = f"pass accept_jumps={accepted}" if is_short else "list them in accept_jumps"
        else:
            adjusted = f"write {self.source.format_option('adjusted', 'true')}"
            accept = "list them in `data.accept_jumps`"
            if is_short:
                accept = f"set `accept_jumps: {_format_accepted_jumps(accepted)}` in `data`"
        return (
            f"the prices may not be adjusted for splits. {format_count(len(moves), 'move')} by "
            f"about a whole ratio: {format_list(described, MAX_DESCRIBED_MOVES)}. Use adjusted "
            f"prices. If these are adjusted, {adjusted}; or, to accept only these moves, {accept}."
        )

    def _iterate_unaccepted(self, frame: pd.DataFrame, mask: BoolArray) -> Iterator[Cell]:
        for stock, date, index in _iterate_cells(frame, mask):
            if date not in map(str, self.accepted_jumps.get(stock, ())):
                yield stock, date, index


def format_date_range(frame: pd.DataFrame) -> str:
    return f"{frame.index[0]:%Y-%m-%d} to {frame.index[-1]:%Y-%m-%d}"


def normalize_frame(frame: pd.DataFrame, source: DataSource) -> pd.DataFrame:
    """Return a float copy of a caller's frame, in the form that the file readers produce.

    The index becomes sorted local dates without time or zone, and the labels become strings.
    """
    if not isinstance(frame, pd.DataFrame):
        raise source.make_error(f"expected a DataFrame, not {type(frame).__name__}.")
    if not isinstance(frame.index, pd.DatetimeIndex):
        raise source.make_error(f"expected a DatetimeIndex, not {type(frame.index).__name__}.")
    if frame.empty:
        raise source.make_error(f"expected at least one row and column, not shape {frame.shape}.")
    if frame.index.hasnans:
        raise source.make_error("the index contains NaT.")
    dates = pd.DatetimeIndex(frame.index.tz_localize(None).normalize().as_unit("ns").to_numpy())
    labels = pd.Index([str(label) for label in frame.columns])
    for date in dates[dates.duplicated()]:
        raise source.make_error(f"the date {date:%Y-%m-%d} occurs more than once.")
    for label in labels[labels.duplicated()]:
        raise source.make_error(f"the column {label} occurs more than once.")
    try:
        values = frame.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise source.make_error(f"expected numeric values ({error}).") from error
    order = dates.argsort()
    normalized = pd.DataFrame(np.asfortranarray(values[order]), dates[order], labels, copy=False)
    is_infinite = np.isinf(normalized.to_numpy())
    DataValidator(source).check_cells(normalized, is_infinite, "value", "It must be finite.")
    return normalized


def _iterate_cells(frame: pd.DataFrame, mask: BoolArray) -> Iterator[Cell]:
    if mask.any():
        for row, column in np.argwhere(mask).tolist():
            yield frame.columns[column], f"{frame.index[row]:%Y-%m-%d}", (row, column)


def _is_split_ratio(price_ratio: float) -> bool:
    size = max(price_ratio, 1 / price_ratio)
    whole_ratios = np.maximum([np.floor(size), np.ceil(size)], 2)
    return bool(np.abs(size / whole_ratios - 1).min() <= SPLIT_RATIO_TOLERANCE)


def _format_accepted_jumps(dates_by_stock: Mapping[str, Sequence[str]]) -> str:
    """Return a YAML flow mapping."""
    entries = (
        f"{_quote_scalar(stock)}: [{', '.join(dates)}]" for stock, dates in dates_by_stock.items()
    )
    return f"{{{', '.join(entries)}}}"


def _format_accept_hint(stock: str, date: str) -> str:
    return f"If the move is real, add `accept_jumps: {{{stock}: {date}}}` to `data`."
