"""From the `data` and `backtest` sections of a Spec to MarketData."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd

from portexplain.config import Spec
from portexplain.config.data_models import CashRate, Data, FileRef
from portexplain.data.alignment import AlignmentOptions
from portexplain.data.arguments import ArgumentTable
from portexplain.data.market import MarketData
from portexplain.data.raw import RawMarketData
from portexplain.data.share_prices import validate_share_prices
from portexplain.io import market_files
from portexplain.io.arguments import read_argument_table
from portexplain.io.sources import compute_download_digests, compute_file_digests


def load_market(spec: Spec) -> MarketData:
    """Read every data file that `spec` names, and align the data with its backtest window."""
    with ThreadPoolExecutor(1) as executor:
        file_digests = executor.submit(compute_file_digests, spec)
        raw = load_raw_data(spec)
        arguments: dict[Hashable, ArgumentTable] = {
            ref: read_argument_table(ref, ref.shape, raw.stocks)
            for ref in dict.fromkeys(ref for ref, _, _ in spec.list_argument_files())
        }
        market = MarketData.from_raw(raw, _build_alignment_options(spec), arguments)
    return replace(market, digests=file_digests.result() | (compute_download_digests(spec) or {}))


def load_raw_data(spec: Spec) -> RawMarketData:
    """Read and validate the sources in `spec.data`."""
    data, raw = spec.data, _read_primary_source(spec)
    notes = list(raw.notes)
    if data.volumes is not None:
        volumes = market_files.read_volumes(
            data.volumes, raw.stocks, data.since, _build_share_prices(raw)
        )
        raw = replace(raw, volumes=volumes.frame)
        notes += volumes.notes
    if data.membership is not None:
        raw = replace(raw, membership=market_files.read_membership(data.membership, raw.stocks))
    if isinstance(data.cash_rate, FileRef):
        raw = replace(raw, cash_rate=market_files.read_cash_rates(data.cash_rate))
    elif isinstance(data.cash_rate, CashRate):
        raw = replace(raw, cash_rate=data.cash_rate.fraction)
    elif raw.cash_returns is not None and not data.sample:
        notes.append(f"Cash earns the returns in column {raw.cash_returns.name}.")
    return replace(raw, notes=notes)


def _build_share_prices(raw: RawMarketData) -> pd.DataFrame | None:
    """Return the prices at which shares traded: unadjusted where the source has them."""
    if raw.kind != "prices":
        return raw.unadjusted_prices
    if raw.unadjusted_prices is None:
        return raw.table
    return raw.unadjusted_prices.reindex_like(raw.table).fillna(raw.table)


def _read_primary_source(spec: Spec) -> RawMarketData:
    data = spec.data
    if data.returns is not None:
        raw = market_files.read_returns(data.returns, data)
        return raw if data.prices is None else _add_share_prices(raw, data.prices, data)
    if data.prices is not None:
        return market_files.read_prices(data.prices, data)
    if data.sample is not None:
        return market_files.read_sample(data)
    from portexplain.io.yahoo import read_yahoo

    return read_yahoo(spec)


def _add_share_prices(raw: RawMarketData, ref: FileRef, data: Data) -> RawMarketData:
    """Read prices that only count shares, so a split in them is no error."""
    prices = market_files.read_quoted_prices(ref, raw.stocks, data.since)
    validate_share_prices(prices.frame, prices.source)
    notes = [*raw.notes, *prices.notes, "Returns drive the backtest, and prices only count shares."]
    return replace(raw, unadjusted_prices=prices.frame, notes=notes)


def _build_alignment_options(spec: Spec) -> AlignmentOptions:
    backtest = spec.backtest
    return AlignmentOptions(
        start=backtest.start,
        end=backtest.end,
        rebalance=backtest.rebalance,
        min_history=backtest.min_history,
        initial=backtest.initial,
        periods_per_year=backtest.periods_per_year,
        delisting_return=spec.data.delisting_return,
        since=spec.data.since,
        locate=spec.get_location,
    )
