"""The value traded, from a field in money or in shares."""

import numpy as np
import pandas as pd

from portexplain.data import calendar
from portexplain.io.fields.reader import FieldReader
from portexplain.io.parsing import headers
from portexplain.io.parsing.panel import UNNAMED
from portexplain.io.parsing.units import find_volume_unit

# An amount within this factor of shares times the close is in money.
MAX_AMOUNT_RATIO = 1.5
# Tushare counts `vol` in lots and `amount` in thousands.
LOT_SIZE = 100
THOUSAND = 1000
MAX_MONTHLY_ROWS_PER_YEAR = 13
CLOSE_FIELDS = (*headers.CLOSE, "unadjclose", *headers.ADJUSTED)


def read_value_traded(reader: FieldReader, prices: pd.DataFrame | None) -> tuple[pd.DataFrame, str]:
    """Return the value traded and a description of it.

    Args:
        prices: The policy's prices, which convert shares if this file has no price.
    """
    option: str | None = reader.ref.unit if reader.ref.unit in ("shares", "money") else None
    frame = reader.read_expression()
    if frame is not None:
        name = str(reader.ref.column)
        has_price = headers.find_preferred_name(reader.used_fields, CLOSE_FIELDS)
        counts_shares = headers.find_preferred_name(
            reader.used_fields, headers.SHARES_TRADED + headers.VOLUME
        )
        unit = option or ("shares" if counts_shares and not has_price else "money")
    else:
        name = _choose_volume_field(reader, option)
        frame = reader.read_field(name)
        if option is None and headers.normalize_heading(name) in headers.AMOUNT:
            return _convert_amount(reader, name, frame)
        unit = option or _infer_unit(reader, name)
    if unit == "money":
        reader.notes.append("read as money")
        return frame, name
    return _convert_shares(reader, name, frame, prices)


def _choose_volume_field(reader: FieldReader, option: str | None) -> str:
    money = headers.VALUE_TRADED + headers.AMOUNT
    shares = headers.SHARES_TRADED + headers.VOLUME + headers.ADJUSTED_VOLUME
    name = reader.panel.choose_field(shares + money if option == "shares" else money + shares)
    key = headers.normalize_heading(name)
    if reader.ref.column is None and key in headers.PRICE + headers.RETURN:
        raise reader.make_error(f"it has no column of volumes, only {name}.")
    if key in headers.TURNOVER_RATIO or (name and _is_percentage(reader, name)):
        other = reader.find_field(shares)
        if other is not None and reader.ref.column is None:
            return other
        if option is None:
            raise reader.make_error(
                f"{name} is a turnover ratio, not a volume. Name a `column` whose `unit` is shares "
                "or money."
            )
    return name


def _is_percentage(reader: FieldReader, name: str) -> bool:
    unit = reader.panel.find_heading_unit(name, next(iter(reader.panel.columns[name].values())))
    return unit is not None and unit.exponent < 0


def _infer_unit(reader: FieldReader, name: str) -> str:
    key = headers.normalize_heading(name)
    if name == UNNAMED:
        stated = {find_volume_unit(heading) for heading in reader.panel.block.preamble[-1]}
        return "shares" if stated - {None} == {"shares"} else "money"
    if unit := find_volume_unit(name):
        return unit
    if key in headers.VALUE_TRADED:
        return "money"
    if key in headers.VOLUME and _may_count_lots(reader):
        raise reader.make_error(
            f"{name} may count lots of {LOT_SIZE} shares, as in Tushare and CRSP's monthly files. "
            f"If so, write {reader.format_option('column', f'{name} * {LOT_SIZE}')}; otherwise "
            "add `unit: shares`."
        )
    is_beside_price = key in headers.VOLUME and reader.find_field(CLOSE_FIELDS) is not None
    if is_beside_price or key in headers.SHARES_TRADED + headers.ADJUSTED_VOLUME:
        return "shares"
    raise reader.make_error(
        f"{name} may count shares or money. Say which: {reader.format_option('unit', 'shares')}, "
        "or `unit: money`."
    )


def _is_tushare(reader: FieldReader) -> bool:
    return headers.find_preferred_name(reader.panel.block.preamble[-1], headers.TUSHARE) is not None


def _may_count_lots(reader: FieldReader) -> bool:
    dates = pd.DatetimeIndex(reader.panel.dates.unique)
    return _is_tushare(reader) or (
        reader.find_field(headers.CRSP_PRICE) is not None
        and len(dates) > 1
        and calendar.infer_rows_per_year(dates) <= MAX_MONTHLY_ROWS_PER_YEAR
    )


def _convert_shares(
    reader: FieldReader, name: str, shares: pd.DataFrame, prices: pd.DataFrame | None
) -> tuple[pd.DataFrame, str]:
    is_adjusted = headers.normalize_heading(name) in headers.ADJUSTED_VOLUME
    price_field = reader.find_field(headers.PRICE if is_adjusted else CLOSE_FIELDS)
    if price_field is not None:
        return shares * reader.read_field(price_field), f"{name} x {price_field}"
    if prices is None:
        raise reader.make_error(
            f"{name or 'it'} counts shares, and there is no price to convert them to money. Add "
            "`data.prices`, which may accompany `data.returns`."
        )
    reader.notes.append("read as shares, and multiplied by the policy's prices")
    return shares * prices.reindex_like(shares), name


def _convert_amount(
    reader: FieldReader, name: str, amounts: pd.DataFrame
) -> tuple[pd.DataFrame, str]:
    """Settle the unit of Amount or Turnover by comparing it with shares times the close."""
    if find_volume_unit(name) == "money" or reader.notes:  # The heading states the unit.
        return amounts, name
    share_field = reader.find_field(headers.SHARES_TRADED + headers.VOLUME)
    price_field = reader.find_field(CLOSE_FIELDS)
    ratio = np.nan
    if share_field is not None and price_field is not None:
        value = reader.read_field(share_field) * reader.read_field(price_field)
        ratio = float((amounts / value.where(value > 0)).median().median())

    def is_near(expected: float) -> bool:
        return expected / MAX_AMOUNT_RATIO < ratio < expected * MAX_AMOUNT_RATIO

    if is_near(1) or is_near(LOT_SIZE):
        reader.notes.append(f"read as money, which agrees with {share_field} x {price_field}")
        return amounts, name
    if _is_tushare(reader) and is_near(LOT_SIZE / THOUSAND):
        reader.notes.append("read in thousands, as Tushare writes it")
        return amounts * THOUSAND, name
    thousands = reader.format_option("column", f"{name} * {THOUSAND}")
    if np.isnan(ratio):
        raise reader.make_error(
            f"{name} may be an amount of money, thousands of it, shares or a turnover ratio. Write "
            f"{reader.format_option('unit', 'money')}, `unit: shares` or, for thousands, "
            f"{thousands}."
        )
    if is_near(LOT_SIZE / THOUSAND) or is_near(1 / THOUSAND):
        advice = f"If it is in thousands, write {thousands}"
    else:
        advice = (
            f"If it is a turnover ratio and {share_field} counts shares, write "
            f"{reader.format_option('column', str(share_field))}"
        )
    raise reader.make_error(
        f"{name} is typically {ratio:.3g} times {share_field} x {price_field}, so it may not be "
        f"an amount of money. {advice}; if it is money, add `unit: money`."
    )
