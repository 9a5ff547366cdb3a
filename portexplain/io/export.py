"""Export of a policy's market data as CSV files that reproduce its backtests on any machine."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from portexplain.config import Spec
from portexplain.config.data_models import CashRate
from portexplain.data.raw import RawMarketData, SourcedFrame
from portexplain.io.load import load_raw_data
from portexplain.io.market_indices import find_indices_among_stocks


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, str]  # CSV text by the key of `data` that names it
    settings: dict[str, Any]  # the rest of the `data` section
    is_adjusted: bool = False  # whether the price file needs `adjusted: true`

    def build_data_section(self, directory: str) -> dict[str, Any]:
        """Return the `data` section that reads the files from `directory`."""
        section: dict[str, Any] = {key: f"{directory}/{key}.csv" for key in self.files}
        for key in {"returns", "cash_rate"}.intersection(section):
            section[key] = {"file": section[key], "unit": "fraction"}
        if "cash_rate" in section:
            section["cash_rate"]["per"] = "year"
        if self.is_adjusted:
            section["prices"] = {"file": section["prices"], "adjusted": True}
        return section | self.settings


def take_snapshot(spec: Spec) -> Snapshot:
    """Read the sources in `spec.data` and render them as wide CSV tables at full precision."""
    data, raw = spec.data, load_raw_data(spec)
    table = raw.table if raw.cash_returns is None else raw.table.assign(cash=raw.cash_returns)
    frames: dict[str, pd.DataFrame] = {raw.kind: table}
    settings: dict[str, Any] = {}
    if raw.unadjusted_prices is not None:
        frames["prices"] = _build_price_table(raw, raw.unadjusted_prices)
    if find_indices_among_stocks(raw.stocks):
        settings["indices"] = "trade"
    if data.delisting_return:
        settings["delisting_return"] = data.delisting_return
    if raw.volumes is not None:
        frames["volumes"] = raw.volumes
    if raw.membership is not None:
        frames["membership"] = raw.membership.frame
    if isinstance(raw.cash_rate, SourcedFrame):
        frames["cash_rate"] = raw.cash_rate.frame
    elif isinstance(data.cash_rate, CashRate):
        settings["cash_rate"] = dict(data.cash_rate)
    if raw.kind == "returns":
        settings["returns_dated"] = raw.returns_dated
    if data.accept_jumps:
        settings["accept_jumps"] = {stock: list(days) for stock, days in data.accept_jumps.items()}
    files = {key: format_csv(frame.rename_axis(index="Date")) for key, frame in frames.items()}
    return Snapshot(files, settings, raw.is_adjusted)


def _build_price_table(raw: RawMarketData, unadjusted_prices: pd.DataFrame) -> pd.DataFrame:
    """Return the closes alone beside returns, and otherwise both fields as yfinance writes them."""
    if raw.kind == "returns":
        return unadjusted_prices
    closes = unadjusted_prices.reindex_like(raw.table)
    closes = closes.where((closes > 0) & raw.table.notna())
    # A stock without any close counts shares at its adjusted price.
    closes = closes.fillna(raw.table.loc[:, closes.isna().all()])
    return pd.concat({"Adj Close": raw.table, "Close": closes}, axis=1, names=["Price", "Ticker"])


def format_csv(frame: pd.DataFrame) -> str:
    """Return every digit of `frame`. An index without a name is omitted."""
    return frame.to_csv(index=any(frame.index.names), lineterminator="\n")
