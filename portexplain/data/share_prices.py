"""The prices at which amounts of money become share counts."""

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray
from portexplain.data.raw import RawMarketData
from portexplain.data.validation import DataSource, DataValidator


def validate_share_prices(prices: pd.DataFrame, source: DataSource) -> None:
    validator = DataValidator(source)
    validator.check_no_empty_columns(prices, "price")
    advice = "A price must be above zero; leave a missing one blank."
    validator.check_cells(prices, prices.to_numpy() <= 0, "price", advice)


def compute_share_prices(raw: RawMarketData, adjusted: FloatArray | None) -> FloatArray | None:
    """Return the unadjusted close on the dates of `raw.table`, or `adjusted` without one.

    Args:
        adjusted: The forward-filled prices of `raw.table`, or None if it holds returns.
    """
    if raw.unadjusted_prices is None:
        return adjusted
    dates, closes = raw.table.index, raw.unadjusted_prices.reindex(columns=raw.stocks)
    closes = closes.where(closes > 0)
    if adjusted is None:
        all_dates = closes.index.union(dates)
        return closes.reindex(all_dates).ffill(limit_area="inside").reindex(dates).to_numpy()
    closes = closes.reindex(dates).where(raw.table.notna())
    # A missing close keeps the latest adjustment factor, which changes only on corporate actions.
    factors: pd.DataFrame = (closes / adjusted).ffill().bfill().fillna(1.0)
    return np.where(closes.isna(), adjusted * factors.to_numpy(), closes.to_numpy())
