"""The price field of a file, and whether it is adjusted."""

import datetime
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from portexplain.io.fields.reader import FieldReader
from portexplain.io.parsing import headers

# A smaller relative change in an adjustment factor is rounding.
FACTOR_TOLERANCE = 1e-4
# A larger one shows in the price, whose move then tells a multiplier from a divisor.
MIN_VISIBLE_FACTOR_CHANGE = 0.2


class Prices(NamedTuple):
    frame: pd.DataFrame
    description: str
    is_adjusted: bool
    unadjusted: pd.DataFrame | None = None
    splits: pd.DataFrame | None = None


def choose_price_field(reader: FieldReader, preferred: Sequence[str] = headers.PRICE) -> str:
    """Return the field of prices, unless its heading says that it holds something else."""
    name = reader.panel.choose_field(preferred)
    key = headers.normalize_heading(name)
    if reader.ref.column is None and key in headers.RETURN + headers.PRICE_RETURN:
        raise reader.make_error(f"{name} holds returns. Name this file under `data.returns`.")
    if reader.ref.column is None and key in headers.VOLUME_FIELDS:
        raise reader.make_error(f"it has no column of prices; {name} belongs in `data.volumes`.")
    return name


def read_price_fields(
    reader: FieldReader, accepted_jumps: Mapping[str, Sequence[datetime.date]]
) -> Prices:
    frame = reader.read_expression()
    name = str(reader.ref.column) if frame is not None else choose_price_field(reader)
    factors = headers.PRICE_MULTIPLIER + headers.PRICE_DIVISOR
    is_adjusted = headers.find_preferred_name(reader.used_fields, factors) is not None
    if frame is None:
        frame = reader.read_field(name)
        is_adjusted = headers.normalize_heading(name) in headers.ADJUSTED
    if not is_adjusted and not reader.ref.adjusted:
        _check_no_adjusted_candidate(reader, name)
        _check_factors_constant(reader, name, frame, accepted_jumps)
    close_field, split_field = map(reader.find_field, (headers.UNADJUSTED, headers.SPLIT))
    unadjusted = None
    is_quoted = headers.normalize_heading(close_field or "") == "unadjclose"
    if close_field not in (None, name) and (is_adjusted or is_quoted or reader.ref.adjusted):
        unadjusted = reader.read_field(str(close_field))
        unadjusted = unadjusted.where(unadjusted > 0)
    splits = None if split_field is None else reader.read_field(split_field)
    return Prices(frame, name, is_adjusted, unadjusted, splits)


def _check_no_adjusted_candidate(reader: FieldReader, name: str) -> None:
    """Reject a plain close beside an unrecognised heading that may be the adjusted one."""
    if reader.ref.column is not None:
        return
    for other in reader.panel.columns:
        key = headers.normalize_heading(other)
        is_other_field = any(part in key for part in headers.OTHER_FIELD_PARTS)
        if other != name and "adj" in key and key not in headers.FIELDS and not is_other_field:
            raise reader.make_error(
                f"{other} may be an adjusted price or an adjustment factor. Name the prices to "
                f"read, as in {reader.format_option('column', other)} or `column: {name}`."
            )


def _check_factors_constant(
    reader: FieldReader,
    name: str,
    prices: pd.DataFrame,
    accepted_jumps: Mapping[str, Sequence[datetime.date]],
) -> None:
    """Reject prices beside an adjustment factor that changes: vendors differ on applying it."""
    divisor, multiplier = map(reader.find_field, (headers.PRICE_DIVISOR, headers.PRICE_MULTIPLIER))
    for factor_field in filter(None, (divisor, multiplier)):
        factors = reader.read_field(factor_field).reindex_like(prices)
        factors = factors.where(factors > 0).ffill()
        changes = (factors / factors.shift()).apply(np.log).where(prices.notna()).fillna(0)
        for stock in accepted_jumps.keys() & set(changes):
            changes.loc[changes.index.isin(pd.to_datetime(list(accepted_jumps[stock]))), stock] = 0
        sizes = changes.abs().to_numpy()
        if sizes.max(initial=0) <= FACTOR_TOLERANCE:
            continue
        row, column = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        previous, current = prices.iloc[:, column].ffill().to_numpy()[row - 1 : row + 1]
        expression = name + (f" / {divisor}" if divisor else "")
        expression += f" * {multiplier}" if multiplier else ""
        moves_with_price = (current > previous) == (changes.iat[row, column] > 0)
        if not divisor and sizes[row, column] > MIN_VISIBLE_FACTOR_CHANGE and moves_with_price:
            expression = f"{name} / {multiplier}"
        raise reader.make_error(
            f"{factor_field} of {prices.columns[column]} changes from "
            f"{factors.iat[row - 1, column]:g} to {factors.iat[row, column]:g} on "
            f"{prices.index[row]:%Y-%m-%d}, and {name} from {previous:g} to {current:g}. To apply "
            f"the factor, write {reader.format_option('column', expression)}. If {name} is "
            "already adjusted, add `adjusted: true` instead."
        )
