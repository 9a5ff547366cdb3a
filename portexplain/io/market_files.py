"""Readers of price, return, volume, cash rate and membership files."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from portexplain.config.data_models import Data, FileRef
from portexplain.data.cash_columns import (
    find_cash_column,
    is_certainly_cash,
    is_currency_label,
    may_be_cash,
)
from portexplain.data.raw import (
    RawMarketData,
    SourcedFrame,
    fill_membership,
    validate_cash_rates,
    validate_volumes,
)
from portexplain.data.validation import DataValidator
from portexplain.errors import InputError
from portexplain.formatting import format_list
from portexplain.io.fields.prices import Prices, choose_price_field, read_price_fields
from portexplain.io.fields.reader import FieldReader
from portexplain.io.fields.returns import Returns, check_magnitude, read_return_fields
from portexplain.io.fields.volumes import read_value_traded
from portexplain.io.index_history import read_index_history
from portexplain.io.market_indices import select_traded_stocks
from portexplain.io.parsing import headers
from portexplain.io.parsing.panel import UNNAMED
from portexplain.io.parsing.records import read_single_sheet
from portexplain.io.parsing.selection import (
    StockSelection,
    join_frames,
    read_selections,
    select_stocks,
)
from portexplain.io.parsing.sheet import format_option, make_file_error
from portexplain.io.sources import get_sample_path

COMPOUNDINGS_PER_YEAR = {"year": 1, "month": 12, "week": 52, "day": 252}
MAX_NOTES_PER_FILE = 6


def _read_fields(
    ref: FileRef,
    title: str,
    selections: Iterator[StockSelection],
    read_values: Callable[[FieldReader], tuple[pd.DataFrame, str]],
    skip_label: Callable[[str], bool] | None = None,
) -> SourcedFrame:
    """Read as `read_selections` does, and note what was converted or ignored.

    Args:
        skip_label: Whether a heading of a wide table is not a stock.
    """
    notes: list[str] = []

    def read_selection(selection: StockSelection) -> tuple[pd.DataFrame, str]:
        if skip_label is not None and UNNAMED in selection.panel.columns and ref.column is None:
            labels = selection.stock_by_label
            kept = {label: stock for label, stock in labels.items() if not skip_label(label)}
            if kept and (skipped := [label for label in labels if label not in kept]):
                names = format_list(skipped)
                notes.append(f"ignored {names}, which only `data.universe` can make a stock")
                selection = replace(selection, stock_by_label=kept)
        reader = FieldReader(ref, selection)
        result = read_values(reader)
        notes.extend(reader.list_notes())
        return result

    table = read_selections(ref, title, selections, read_selection)
    if not notes:
        return table
    summary = "; ".join(list(dict.fromkeys(notes))[:MAX_NOTES_PER_FILE])
    return replace(table, notes=[*table.notes, f"{title} in {ref.path.name}: {summary}."])


def _is_non_stock(label: str, fields: Sequence[str]) -> bool:
    """Return whether a heading of a wide table names an aggregate, or one of `fields`."""
    name = headers.normalize_heading(label)
    is_field = name in fields and len(name) > headers.MAX_WORD_TICKER_LENGTH
    return is_field or name in headers.AGGREGATE


def read_prices(ref: FileRef, data: Data) -> RawMarketData:
    parts: list[Prices] = []

    def read_values(reader: FieldReader) -> tuple[pd.DataFrame, str]:
        parts.append(read_price_fields(reader, data.accept_jumps))
        return parts[-1].frame, parts[-1].description

    def is_not_stock(label: str) -> bool:
        is_cash = is_certainly_cash(label) or (
            may_be_cash(label)
            and not label.isupper()
            and len(label) > headers.MAX_WORD_TICKER_LENGTH
        )
        return data.universe is None and (
            is_cash or _is_non_stock(label, headers.VOLUME_FIELDS + headers.RETURN)
        )

    index_notes: list[str] = []
    selections = select_traded_stocks(ref, data, index_notes)
    prices = _read_fields(ref, "Prices", selections, read_values, is_not_stock)
    raw = RawMarketData.from_prices(
        prices.frame,
        DataValidator(prices.source, data.accept_jumps),
        _join_optional([part.splits for part in parts]),
        is_adjusted=ref.adjusted or all(part.is_adjusted for part in parts),
        unadjusted_prices=_join_optional([part.unadjusted for part in parts]),
    )
    return replace(raw, notes=[*prices.notes, *index_notes, *raw.notes])


def read_quoted_prices(
    ref: FileRef, stocks: Sequence[str], since: datetime.date | None
) -> SourcedFrame:
    """Return the prices that count shares beside a file of returns, unadjusted if possible."""

    def read_values(reader: FieldReader) -> tuple[pd.DataFrame, str]:
        field = choose_price_field(reader, headers.UNADJUSTED + headers.ADJUSTED)
        return reader.read_field(field), field

    return _read_fields(ref, "Prices", select_stocks(ref, stocks, since), read_values)


def _join_optional(frames: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    present = [frame for frame in frames if frame is not None]
    return join_frames(present) if present else None


def read_returns(ref: FileRef, data: Data) -> RawMarketData:
    parts: list[Returns] = []
    is_truncated, has_blank_last_row = [], []

    def read_values(reader: FieldReader) -> tuple[pd.DataFrame, str]:
        part = read_return_fields(reader)
        parts.append(part)
        is_truncated.append(reader.selection.has_earlier_rows)
        has_blank_last_row.append(_has_blank_last_row(reader, part))
        return part.frame, part.description

    def is_not_stock(label: str) -> bool:
        return data.universe is None and _is_non_stock(label, headers.VOLUME_FIELDS)

    index_notes: list[str] = []
    selections = map(_add_cash_candidates, select_traded_stocks(ref, data, index_notes))
    returns = _read_fields(ref, "Returns", selections, read_values, is_not_stock)
    frame = returns.frame
    cash_column = find_cash_column(frame, returns.source)
    if data.universe is not None:
        unselected = set(frame) - {*data.universe, cash_column}
        frame = frame.drop(columns=list(unselected)) if unselected else frame
    validator = DataValidator(returns.source, _accept_total_losses(data, parts))
    if not all(part.has_unit for part in parts):
        validator.check_no_empty_columns(frame, "return")
        check_magnitude(ref, frame)
    if not data.has_explicit_returns_dated:
        _check_end_dated(ref, cash_column, all(has_blank_last_row), parts)
    raw = RawMarketData.from_returns(
        frame, validator, data.returns_dated, data.since, any(is_truncated)
    )
    dating = f"Returns are dated at the {data.returns_dated} of each period."
    return replace(raw, notes=[*returns.notes, dating, *index_notes, *raw.notes])


def _add_cash_candidates(selection: StockSelection) -> StockSelection:
    """Select the labels that may hold the cash return, even if the universe omits them."""
    labels = selection.stock_by_label
    candidates = filter(may_be_cash, selection.panel.labels)
    return replace(
        selection, stock_by_label=labels | {each: labels.get(each, each) for each in candidates}
    )


def _has_blank_last_row(reader: FieldReader, returns: Returns) -> bool:
    """Return whether no stock of the file, selected or not, has a return on its last date."""
    panel, frame = reader.panel, returns.frame
    last_row = frame.iloc[-1:].dropna(axis=1)
    if not all(map(may_be_cash, last_row)):
        return False
    stocks = [label for label in panel.labels if not may_be_cash(label)]
    try:
        values = panel.read_field(returns.description, stocks, panel.dates.unique[-1].item())
    except InputError:  # A cell that is not a number is not blank either.
        return False
    return bool(stocks) and bool(values.isna().all(axis=None))


def _accept_total_losses(data: Data, parts: Sequence[Returns]) -> dict[str, list[datetime.date]]:
    """Extend `accept_jumps` with delisting returns, which may be as low as -100%."""
    accepted = {stock: list(dates) for stock, dates in data.accept_jumps.items()}
    for losses in (part.total_losses for part in parts if part.total_losses is not None):
        for row, column in np.argwhere(losses.to_numpy()):
            accepted.setdefault(losses.columns[column], []).append(losses.index[row].date())
    return accepted


def _check_end_dated(
    ref: FileRef, cash_column: str | None, has_blank_last_row: bool, parts: Sequence[Returns]
) -> None:
    """Reject the default of `returns_dated` for a file that looks dated at each period's start."""
    if cash_column is not None and is_currency_label(cash_column):
        evidence = f"it has the cash column {cash_column}, as cvxportfolio's returns do"
    elif has_blank_last_row:
        evidence = "its last row is blank, as in cvxportfolio's returns"
    elif forward := [part.description for part in parts if part.is_forward]:
        evidence = f"the heading {forward[0]} suggests forward returns"
    else:
        return
    raise make_file_error(
        ref,
        f"{evidence}. Add `returns_dated: start` to `data` if each return runs from its date to "
        "the next, or `returns_dated: end` if it ends on its date, as with `pct_change()`.",
    )


def read_volumes(
    ref: FileRef,
    stocks: Sequence[str],
    since: datetime.date | None,
    prices: pd.DataFrame | None = None,
) -> SourcedFrame:
    """Return the value traded, of shape (dates, stocks). `prices` convert a file of shares."""
    selections = select_stocks(ref, stocks, since)
    volumes = _read_fields(
        ref, "Volumes", selections, lambda reader: read_value_traded(reader, prices)
    )
    validate_volumes(volumes.frame, volumes.source)
    return volumes


def read_sample(data: Data) -> RawMarketData:
    """Read the returns and volumes that cvxportfolio ships."""
    start_dated = data.model_copy(update={"returns_dated": "start"})
    raw = read_returns(FileRef(file=get_sample_path("returns")), start_dated)
    volumes = read_volumes(FileRef(file=get_sample_path("volumes")), raw.stocks, data.since)
    note = f"Data: {data.sample}, the returns and volumes that cvxportfolio ships."
    return replace(raw, volumes=volumes.frame, notes=[note])


def read_cash_rates(ref: FileRef) -> SourcedFrame:
    """Return one column of annual rates, as fractions."""

    def read_values(selection: StockSelection) -> tuple[pd.DataFrame, str]:
        if len(selection.stock_by_label) > 1 and not selection.files:
            raise selection.panel.make_column_error(list(selection.stock_by_label))
        field = selection.panel.choose_field(("rate", *headers.PRICE))
        column = field or next(iter(selection.stock_by_label))
        if ref.per is None and (selection.panel.block.is_ken_french or column == "RF"):
            raise make_file_error(
                ref,
                f"{column} may be earned over a day or a month, as in Ken French's files, and not "
                f"a year. Say which: {format_option(ref, 'per', 'month')}, or day, week or year.",
            )
        return selection.read_field(field, ref.unit), column

    table = read_selections(ref, "Cash rate", select_stocks(ref), read_values)
    rates = table.frame.dropna()
    if rates.shape[1] > 1 or rates.empty:
        raise make_file_error(ref, "expected one rate a date.")
    if ref.per not in (None, "year"):
        rates = (1 + rates) ** COMPOUNDINGS_PER_YEAR[ref.per] - 1
    validate_cash_rates(rates.iloc[:, 0], table.source, ref.unit)
    return replace(table, frame=rates)


def read_membership(ref: FileRef, stocks: Sequence[str]) -> SourcedFrame:
    """Return 1 or 0 for each of `stocks`, on every date that the file lists."""
    sheet = read_single_sheet(ref, stocks)
    if sheet and (history := read_index_history(sheet, stocks)):
        return fill_membership(history, stocks)
    file_dates = []

    def read_values(selection: StockSelection) -> tuple[pd.DataFrame, str]:
        file_dates.append(selection.panel.dates.unique)
        return _read_membership_flags(selection)

    flags = read_selections(
        ref, "Membership", select_stocks(ref, stocks, require_all=False), read_values
    )
    dates = pd.DatetimeIndex(np.unique(np.concatenate(file_dates)).astype("datetime64[ns]"))
    return fill_membership(replace(flags, frame=flags.frame.reindex(dates)), stocks)


def _read_membership_flags(selection: StockSelection) -> tuple[pd.DataFrame, str]:
    panel = selection.panel
    if panel.columns or panel.label_indices is None:
        field = panel.choose_field(headers.MEMBER)
        return selection.read_field(field, allow_booleans=True), field
    # The file has only dates and tickers: each row is a member.
    dates = pd.DatetimeIndex(panel.dates.unique[panel.dates.indices].astype("datetime64[ns]"))
    counts = pd.crosstab(dates, np.array(panel.labels)[panel.label_indices])[
        list(selection.stock_by_label)
    ]
    return counts.clip(upper=1).astype(float).where(counts > 0).rename(
        columns=selection.stock_by_label
    ), ""
