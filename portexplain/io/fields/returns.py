"""The return field of a file, as simple returns in fractions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from portexplain.config.data_models import FileRef
from portexplain.data import calendar
from portexplain.io.fields.reader import FieldReader
from portexplain.io.parsing import headers
from portexplain.io.parsing.panel import UNNAMED
from portexplain.io.parsing.sheet import format_option, make_file_error

FRENCH_MISSING_CODES = (-99.99, -999)
# Returns with a higher annual volatility, estimated from the median, are probably in percent.
MAX_ANNUAL_VOLATILITY = 3
# Returns that a heading scales to a lower one were probably fractions already.
MIN_ANNUAL_VOLATILITY = 0.005
# The ratio of a normal distribution's standard deviation to its median absolute deviation.
MAD_TO_STANDARD_DEVIATION = 1.48
MAX_MEDIAN_SAMPLE_SIZE = 500_000


class Returns(NamedTuple):
    frame: pd.DataFrame
    description: str
    has_unit: bool  # whether the user, the heading or the source states it
    is_forward: bool  # whether the heading says that each return follows its date
    total_losses: pd.DataFrame | None  # True where a delisting return is near -100%


def read_return_fields(reader: FieldReader) -> Returns:
    ref, panel = reader.ref, reader.panel
    unit = ref.unit or ("percent" if panel.block.is_ken_french else None)
    name = _choose_return_field(reader)
    frame = reader.read_field(name, unit)
    codes = np.array(FRENCH_MISSING_CODES) / (100 if unit == "percent" else 1)
    is_missing = np.isin(frame.to_numpy(), codes)
    frame = frame.mask(is_missing) if is_missing.any() else frame
    is_scaled = all(panel.find_heading_unit(name, each) for each in panel.columns[name].values())
    if is_scaled and unit is None and 0 < _estimate_volatility(frame) < MIN_ANNUAL_VOLATILITY:
        raise reader.make_error(
            f"by the unit of {name or 'its headings'}, a typical return is only "
            f"{_compute_typical_size(frame):.2g}. Say which is meant: "
            f"{reader.format_option('unit', 'fraction')}, or `unit: percent`."
        )
    key = headers.normalize_heading(name)
    if key in headers.LOG_RETURN:
        if unit is None and not is_scaled:
            check_magnitude(ref, frame)
        reader.notes.append(f"{name} converted from log returns to simple returns")
        frame = frame.apply(np.expm1)
    total_losses = None
    delisting_field = panel.find_field(headers.DELISTING_RETURN)
    if delisting_field not in (None, name) and key in ("ret", "retx"):
        delisting = reader.read_field(str(delisting_field), unit).reindex_like(frame)
        frame = frame.where(delisting.isna(), (1 + frame.fillna(0)) * (1 + delisting) - 1)
        total_losses = delisting.notna() & (frame < -0.9)
        reader.notes.append(f"{name} compounded with the delisting return {delisting_field}")
    is_forward = headers.FORWARD_RETURN_PATTERN.search(key) is not None
    return Returns(frame, name, unit is not None or is_scaled, is_forward, total_losses)


def _choose_return_field(reader: FieldReader) -> str:
    panel, preferred = reader.panel, headers.RETURN + headers.PRICE_RETURN
    if reader.ref.column is not None or UNNAMED in panel.columns or panel.find_field(preferred):
        return panel.choose_field(preferred)
    fields = panel.list_value_fields()
    candidates = [name for name in fields if headers.normalize_heading(name) not in headers.FIELDS]
    if not candidates and (price_field := panel.find_field(headers.PRICE)):
        raise reader.make_error(
            f"it has prices in {price_field}, but no column of returns. Name this file under "
            "`data.prices`."
        )
    if len(fields) > 1 and candidates:
        likely = [name for name in candidates if "ret" in name.casefold()]
        raise panel.make_column_error(list(panel.columns), (likely or candidates)[0])
    return panel.choose_field(preferred)


def _sample_values(returns: pd.DataFrame) -> np.ndarray:
    sample = returns.to_numpy()[:: 1 + returns.size // MAX_MEDIAN_SAMPLE_SIZE]
    return sample[~np.isnan(sample)]


def _compute_typical_size(returns: pd.DataFrame) -> float:
    sample = _sample_values(returns)
    return float(np.median(np.abs(sample))) if len(sample) else 0.0


def _estimate_volatility(returns: pd.DataFrame) -> float:
    dates = returns.index[returns.notna().any(axis=1)]
    if len(dates) < 2:
        return 0.0
    scale = MAD_TO_STANDARD_DEVIATION * np.sqrt(calendar.infer_rows_per_year(dates))
    return float(_compute_typical_size(returns) * scale)


def check_magnitude(ref: FileRef, returns: pd.DataFrame) -> None:
    """Reject values without a stated unit that are too large for fractions, naming the cause."""
    if _estimate_volatility(returns) <= MAX_ANNUAL_VOLATILITY:
        return
    median, sample = _compute_typical_size(returns), _sample_values(returns)
    percent = f"{format_option(ref, 'unit', 'percent')}, or `unit: fraction`"
    if (sample > 0).all() and np.median(np.abs(sample - 1)) < 0.1:
        advice = (
            "All values are near 1: subtract 1 from gross returns, or name a file of prices under "
            f"`data.prices`. If they are returns, say so with {percent}."
        )
    elif (sample > 0).all():
        advice = (
            "All values are positive, so they look like prices: name this file under "
            f"`data.prices`. If they are returns, say so with {percent}."
        )
    else:
        advice = f"Say what is meant: {percent}."
    raise make_file_error(
        ref,
        f"a typical return here is {median:.3g}, which as a fraction is {median:.0%} in one "
        f"period. {advice}",
    )
